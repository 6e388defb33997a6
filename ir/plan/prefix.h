/* The plan of a prefix fusion. With `tile={LINES,1}` the threads and lanes of a tile each run down a line of
 * their own. With `tile={LINES,STEP}` each line has a team of threads, which takes STEP elements at a time;
 * teams that share a tile are at most a warp. The number that lanes run along is threads times `vector=`.
 * `unroll={N}` steps are loaded together. A prefix with `place=registers` must not be regrouped, and so takes
 * the first form. */
#pragma once

#include "ir/plan/dims.h"
#include "ir/plan/launch.h"

enum { PREFIX_MOST_UNROLLED = 16 };

typedef struct PrefixPlan {
    Instr *prefix;
    const Shape *shape;
    int dim, count;                      /* count: of arrays scanned together */
    int64_t length, lines, side_by_side; /* how many lines the dimensions after `dim` make */
    bool in_order;

    bool along; /* a team shares a line */
    int team, vector, unroll;
    Launch launch; /* the scratch has 16 bytes for each warp and array */
} PrefixPlan;

PrefixPlan prefix_describe(Instr *prefix); /* all but the tiling */
/* On a GPU: the elements of a thread's widest access; whether the lines that lie side by side fill sectors;
 * and whether threads that each run down such lines are many enough, or done soon enough. */
int64_t prefix_vector(const Target *target, const PrefixPlan *plan);
bool prefix_is_wide(const PrefixPlan *plan);
bool prefix_fills_across(const Target *target, const PrefixPlan *plan, int64_t lines, int64_t length);
MUST_USE Status prefix_read(const Target *target, const Instr *fusion, PrefixPlan *plan);
