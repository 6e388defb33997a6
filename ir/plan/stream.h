/* A contraction, a softmax and a second contraction, run block by block over the keys so that the scores are
 * never stored:
 *
 *   scores(b, q, k) = sum over d of queries(b, q, d) * keys(b, k, d)
 *   logits(b, q, k) = any tree of maps over scores(b, q, k) and other inputs
 *   result(b, q, w) = sum over k of softmax_k(logits(b, q, .)) * values(b, k, w)
 *
 * A kernel keeps a running maximum and sum for each query. It must guard a running maximum of -inf.
 *
 * A chain is a stream without the softmax, which only a GPU runs. Its hero has `place=stream`, and takes the
 * logits as they are: it is a dot, or their sum or maximum over the keys. The logits may be made from two
 * products, which have `place=scores`. */
#pragma once

#include "ir/plan/contraction.h"
#include "ir/target.h"

/* One operand of an instruction: a step from a user towards what it reads. */
typedef struct Step {
    Instr *user;
    int operand;
} Step;

typedef LIST(Step) Path;

typedef struct Stream {
    Instr *hero;   /* the second dot, or a chain's reduce */
    Instr *scores; /* the first dot */
    Instr *logits;
    Instr *output;   /* the hero, or the division by the sum where that follows the hero */
    Instr *late_sum; /* in that case the sum: a kernel that normalizes the hero supplies it as 1. Else NULL */
    /* What cannot be stored: `scores`, and all from there to `output`, which is left out. Nothing else uses
     * any of these. In no particular order. */
    InstrList interior;
    Instr *q, *k, *v; /* the operands of the dots */
    int64_t batch, queries, keys, depth, width;

    Contraction second; /* lhs is the weights: m counts queries, k keys, n the width */
    int q_operand;      /* of `scores` */
    Path to_logits;     /* from the hero's weights */
    Path to_scores;     /* from the logits */

    bool is_chain;
    /* The same chain, with `scores`, `q`, `k` and `depth` of its other product; or NULL. */
    const struct Stream *next;
} Stream;

/* Whether `hero` is the hero of a stream. Works before fusion and inside a fusion's body. */
bool stream_match(Arena *arena, Instr *hero, Stream *stream);
/* Whether it ends a softmax that would be a stream if nothing else used its interior. */
bool stream_match_shared(Arena *arena, Instr *dot, Stream *stream);
/* If the reduce takes exp(logits - their maximum), and no mask hides a whole row: that exponential. It is
 * then zero under a mask's finite fill, as it is under -inf. In a chain, `place=weights` says so. */
Instr *stream_sure_weights(Arena *arena, Instr *reduce);
/* The logit of a key that plays no part. */
double stream_neutral(const Stream *stream);
/* Whether the target has a kernel for it that is worth using. */
bool stream_supported(const Target *target, const Stream *stream);

/* Elements of `q`, `k`, `v`, `logits` and `hero`. Positions may lie past the end: the guard says so. */
Read stream_q(const Mapper *mapper, const Stream *s, const Index *b, const Index *query, const Index *d);
Read stream_k(const Mapper *mapper, const Stream *s, const Index *b, const Index *key, const Index *d);
Read stream_v(const Mapper *mapper, const Stream *s, const Index *b, const Index *key, const Index *w);
Read stream_logits(const Mapper *mapper, const Stream *s, const Index *b, const Index *query,
                   const Index *key);
Read stream_result(const Mapper *mapper, const Stream *s, const Index *b, const Index *query, const Index *w);

/* A comparison in a mask, and the value it has wherever the mask lets the key through. */
typedef struct MaskTest {
    Instr *compare;
    Coord at; /* in terms of `query` and `key` below */
    bool value;
} MaskTest;

/* What a block of queries sees, in blocks of keys: first <= clear_first <= clear_end <= end. Blocks outside
 * [first, end) have no weight. In [clear_first, clear_end) every key exists and every test has its value. */
typedef struct KeyBlocks {
    const Index *first, *clear_first, *clear_end, *end;
    LIST(MaskTest) tests;
    /* If the logits of clear blocks are just f32 scores times a positive number, that; else 0. */
    double scale;
    const Index *query, *key; /* variables */
} KeyBlocks;

/* For the queries from `first_query` on. Bounds that data decides, such as a length, come through `fetch`;
 * if the mapper has none, they prove nothing. */
KeyBlocks stream_key_blocks(const Mapper *mapper, const Stream *s, const Index *b, const Index *first_query,
                            int64_t block_queries, int64_t block_keys);
bool stream_rows_see_keys(IndexPool *pool, const Stream *s); /* true only if no mask hides a whole row */
