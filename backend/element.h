/* What the files of the element emitter share. Skeletons use emitter.h alone. */
#pragma once

#include "backend/emitter.h"

typedef struct Scope {
    struct Scope *outer;
    bool closed;
} Scope;

/* Something emitted, which may be used again while its scope is open, wherever its guard is implied. */
typedef struct Known {
    const Scope *scope;
    const Index *guard;
    void *value;
    struct Known *older;
} Known;

typedef struct Memo {
    Scope *scope;
    Table known;           /* lists of Known, newest first */
    Table tables;          /* the global of each constant array */
    int64_t unrolled;      /* how many copies of the current code the inner loops around it make */
    const Index *in_range; /* within a reduce-range, that the row being loaded is wanted */
} Memo;

typedef enum Subject {
    KNOWN_INDEX,
    KNOWN_CONDITION,
    KNOWN_ALL_LANES,
    KNOWN_ANY_LANE,
    KNOWN_ELEMENT,
    KNOWN_FETCH,
    KNOWN_LOADED,
    KNOWN_SUPPLIER,
} Subject;

typedef struct Key {
    int count;
    int64_t words[MAX_RANK + 4];
} Key;

/* ---- memo.c ---- */

Key memo_key(Subject subject, const void *object, int64_t detail);
void *memo_find(Emitter *e, const Key *key, const Index *guard);
void memo_keep(Emitter *e, const Key *key, const Index *guard, const void *value);

/* A branch whose two arms are scopes that each give a value, or both NULL. */
typedef struct Choice {
    LLVMBasicBlockRef otherwise, join, ends[2];
    Value values[2];
} Choice;

Choice choice_begin(Emitter *e, Value condition, bool likely);
void choice_else(Emitter *e, Choice *choice, Value value);
Value choice_end(Emitter *e, Choice *choice, Value value);

/* ---- indices.c ---- */

static inline int index_lanes(const Index *index) {
    return index ? index->lanes : 1;
}

/* A guard as the conjunction of what is the same in all lanes and the rest. Neither is NULL. */
typedef struct GuardParts {
    const Index *uniform, *per_lane;
} GuardParts;

GuardParts guard_parts(Emitter *e, const Index *guard);

/* ---- element.c and inner.c ---- */

int coord_lanes(int rank, Coord at);
const Index *fetch_index(void *emitter, Instr *value, Coord at, const Index *guard, int64_t lo, int64_t hi);
/* A reduction, window or contraction at one element: a value for each of its results. */
Value *emit_inner_loop(Emitter *e, Instr *instr, Coord at, const Index *guard);
Value *emit_range_loop(Emitter *e, Instr *instr, Coord at, const Index *guard); /* of a reduce-range */
