/* The plan of a sort fusion: a sort, a topk or a distribute.
 *
 * What is sorted are records: an element's position, under its key if the comparator is just an order on one.
 * Positions make records distinct, and so every sort stable. The operands are fetched by position at the end.
 * Records move between two halves of a buffer, in scratch or, if that is too small, in a last result of the
 * fusion that has `place=workspace`. `threads={N}` share a tile, which is one line or one stretch of it, and
 * `algorithm=` is one of
 *
 *   merge    any comparator; a few records with keys are ranked by counting instead. On a GPU a tile may
 *            take `group=` lines
 *   radix    a byte of the key at a time
 *   select   topk: the k-th best of the best records of `tile={G}` groups bounds what is merged. On a GPU
 *            the groups are dealt `vector=` elements at a time
 *
 * A sort whose halves are sorted merges them, and each tile makes `tile={N}` elements of the result. A
 * distribute is one pass of a radix sort: a tile moves one stretch, `tile={N}` elements at a time. */
#pragma once

#include "ir/plan/dims.h"
#include "ir/plan/launch.h"

enum { POSITION_BITS = 32, MOST_SORTED = 1 << 30, SWIZZLED_RECORDS = 16 };

typedef enum SortAlgorithm { SORT_MERGE, SORT_RADIX, SORT_SELECT } SortAlgorithm;

typedef struct SortPlan {
    Instr *hero;
    const Shape *shape; /* of the operands */
    int dim;
    int64_t lines, extent, stretch; /* each stretch of a line's extent is sorted alone */
    bool joins;                     /* the halves of each stretch are sorted already */
    int key_bits;                   /* 0: there is no key, and the comparator is applied */
    int key_digits;                 /* the bytes of it that can differ */
    int key_operand;
    const Instr *key; /* in a sort's comparator: computes the key from one of the operand's two parameters */
    bool descending, total_order;
    Type record; /* holds its bits */

    SortAlgorithm algorithm;
    int64_t tile, tile_lines;
    int vector;
    int workspace; /* the result, or -1 */

    int64_t length, kept; /* the elements that a tile takes of a line at once, and those that it returns */
    int64_t tiles_per_line;
    int64_t pitch, capacity; /* in each half: from one line's records to the next's, and all of them */
    int64_t most_ranked;
    bool swizzled;          /* records change places within each SWIZZLED_RECORDS, to avoid bank conflicts */
    int64_t records_offset; /* in scratch, after the counters */
    Launch launch;
} SortPlan;

SortPlan sort_describe(Instr *hero); /* all but the tiling */
const char *sort_algorithm_name(SortAlgorithm algorithm);
/* Fills in the last group of fields from the one before it and the threads. */
void sort_measure(const Target *target, SortPlan *plan);
MUST_USE Status sort_read(const Target *target, const Instr *fusion, SortPlan *plan);
