/* The plan of a scatter fusion.
 *
 * Updates that collide must be applied in their order for the result to have the same bits on every run. So
 * each tile owns a part of the result, looks through all the indices, and applies the updates that fall in
 * its part. `tile={OWNERS,COLUMNS}`: position p along the owned dimension belongs to owner p mod OWNERS, or
 * (p / G) mod OWNERS with `group=G`, which spreads popular neighbours, and a tile takes COLUMNS of the
 * window's last dimension if that is a whole dimension of the operand. Each element of the batching
 * dimensions has tiles of its own. On a GPU a tile is one warp. If the scatter has `place=scratch`, a tile
 * builds its part there and stores it once.
 *
 * Where order cannot matter, `tile={N}` instead gives each of the N threads of a GPU's block one vector of
 * the updates. With `place=scratch` a block instead takes an element of the batching dimensions, and tallies
 * its updates there. */
#pragma once

#include "ir/plan/dims.h"
#include "ir/plan/launch.h"

enum {
    SCATTER_QUEUE = 1024,
    SCATTER_QUEUE_BYTES = 4 * SCATTER_QUEUE
}; /* updates that a tile collects before it applies them */

typedef struct ScatterPlan {
    Instr *scatter;
    int count; /* of operands that are updated */
    const Shape *operand, *updates;
    DimSet batch, sequence, window; /* of the updates */
    int batch_of[MAX_RANK]; /* for a batching dimension of the operand, that of the updates; else -1 */
    int owned;              /* an indexed dimension of the operand whose window is 1, or -1 */
    int last_window;        /* of the updates, or -1 */
    int column;             /* the operand's dimension that `last_window` spans whole, or -1 */
    bool windows_overlap;   /* other than exactly */

    bool unordered, staged;
    int64_t owners, group, columns, column_tiles;
    int vector;
    Launch launch;
} ScatterPlan;

ScatterPlan scatter_describe(Instr *scatter); /* all but the tiling */
/* Whether the indices are unique, or the updates are integers that atomic operations can combine. */
bool scatter_ignores_order(const Instr *scatter);
/* How many neighbouring updates share an index and need no atomic operation. */
int64_t scatter_unordered_width(const ScatterPlan *plan);
int64_t scatter_part_extent(const ScatterPlan *plan, int dim); /* of the operand, in one owner's part */
int64_t scatter_staged_bytes(const ScatterPlan *plan,
                             int leaves); /* of the parts of the first so many results */
MUST_USE Status scatter_read(const Target *target, const Instr *fusion, ScatterPlan *plan);
