/* The skeleton of a sort fusion, for both targets; ir/plan/sort.h has the method. */
#pragma once

#include "backend/emitter.h"
#include "ir/plan/sort.h"

typedef struct Sorter {
    Emitter *e;
    SortPlan plan;
    Buffer records, counters;
    const Index *line, *first, *count; /* the tile's first line, and the part that it has of each */
} Sorter;

/* `half` is 0 or 1. */
const Index *record_offset(const Sorter *s, const Index *half, const Index *place);
Value record_load(const Sorter *s, const Index *half, const Index *place);
void record_store(const Sorter *s, const Index *half, const Index *place, Value record);
/* A position counts along the tile's line; with several lines, `pitch` for each. Past the end of the line
 * lies a record that comes after every other. */
Value make_record(const Sorter *s, const Index *position);
void load_key_ahead(const Sorter *s, const Index *position); /* as `emit_loads_ahead` */
const Index *record_position(const Sorter *s, Value record);
Value record_before(const Sorter *s, Value a, Value b);
const Index *record_digit(const Sorter *s, Value record, const Index *pass); /* a byte of the key */

/* A loop in which the threads share the numbers below `count`; each body runs for one. */
typedef struct Shared {
    Loop loop;
    Branch branch;
    const Index *number;
} Shared;

Shared shared_begin(const Sorter *s, const Index *count);
void shared_end(const Sorter *s, Shared *shared); /* the threads wait for each other */
void sorter_wait(const Sorter *s);
Value is_below(Emitter *e, const Index *a, const Index *b);

int record_lanes(const Sorter *s); /* that a CPU makes at once */
const Index *with_lanes(const Sorter *s, const Index *vector);

/* These sort `count` records of each line in `half`, or all in half 0, and return the half in which they end
 * up. */
const Index *compare_records(const Sorter *s, const Index *half, const Index *count); /* ranks or merges */
const Index *merge_sort(const Sorter *s, const Index *half, const Index *count);
const Index *cpu_rank_sort(const Sorter *s, const Index *count); /* of 64-bit records with keys, in half 0 */
const Index *cpu_radix_sort(const Sorter *s);
const Index *gpu_radix_sort(const Sorter *s);

/* These also make the records. */
const Index *merge_halves(const Sorter *s);
const Index *select_records(const Sorter *s);

void emit_distribute(const Sorter *s);
