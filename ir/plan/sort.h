/* The plan of a sort or topk fusion. A tile is one line.
 *
 * What is sorted are records: an element's position, under its key if the comparator is just an order on one.
 * Positions make records distinct, and so every sort stable. The operands are fetched by position at the end.
 * Records move between two halves of a buffer, in scratch or, if that is too small, in a last result of the
 * fusion that has `place=workspace`. `threads={N}` share the line, and `algorithm=` is one of
 *
 *   merge    any comparator; a CPU ranks up to MOST_RANKED records with short keys instead
 *   radix    a byte of the key at a time
 *   select   topk: the k-th best of the best records of `tile={G}` groups bounds what is merged */
#pragma once

#include "ir/plan/dims.h"
#include "ir/plan/launch.h"

enum { RADIX = 256, POSITION_BITS = 32, MOST_RANKED = 256, MOST_SORTED = 1 << 30 };

typedef enum SortAlgorithm { SORT_MERGE, SORT_RADIX, SORT_SELECT } SortAlgorithm;

typedef struct SortPlan {
    Instr *hero;
    const Shape *shape; /* of the operands */
    int dim;
    int64_t length, lines, kept; /* kept: of each line in the result */
    int key_bits;                /* 0: there is no key, and the comparator is applied */
    int key_operand;
    const Instr *key; /* in a sort's comparator: computes the key from one of the operand's two parameters */
    bool descending, total_order;
    Type record; /* holds its bits */

    SortAlgorithm algorithm;
    int64_t groups, capacity; /* records in each half */
    int workspace;            /* the result, or -1 */
    int64_t records_offset;   /* in scratch, after the counters */
    Launch launch;
} SortPlan;

SortPlan sort_describe(Instr *hero); /* all but the tiling */
bool sort_can_rank(const Target *target, const SortPlan *plan);
const char *sort_algorithm_name(SortAlgorithm algorithm);
/* Fills in the capacity, the offset and the launch from the algorithm, groups, threads and workspace. */
void sort_measure(const Target *target, SortPlan *plan);
MUST_USE Status sort_read(const Target *target, const Instr *fusion, SortPlan *plan);
