/* Each kind of fusion has a function that chooses its tiling and writes it down as attributes. */
#pragma once

#include "ir/plan/launch.h"
#include "passes/pipeline.h"

MUST_USE Status tile_rows(PassContext *context, Instr *fusion);
MUST_USE Status tile_gpu_contract(PassContext *context, Instr *fusion);
MUST_USE Status tile_gpu_stream(PassContext *context, Instr *fusion);
MUST_USE Status tile_cpu_contract(PassContext *context, Instr *fusion);
MUST_USE Status tile_cpu_stream(PassContext *context, Instr *fusion);
MUST_USE Status tile_scatter(PassContext *context, Instr *fusion);
MUST_USE Status tile_sort(PassContext *context, Instr *fusion);
MUST_USE Status tile_prefix(PassContext *context, Instr *fusion);

/* Tiles a fusion of any kind, and checks the tiling. */
MUST_USE Status tile_fusion(PassContext *context, Instr *fusion);
/* Whether the kind's tiler fills in the rest around a tile that is given. */
bool tiler_completes(const Target *target, const Instr *fusion);
void withdraw_from_library(PassContext *context, Instr *fusion); /* if the library cannot run it */
/* Keeps the first `count` results, and adds an instruction of the body, which is stored with this shape. */
void set_last_result(Arena *scratch, Instr *fusion, int count, Instr *result, const Shape *shape);
/* Appends a result that nothing reads, or enlarges it, so that buffer assignment finds room for it. */
void reserve_workspace(Arena *scratch, Instr *fusion, int64_t bytes);

/* moves.c: the neighbours of a tiled fusion's tiling. After a move that is refused, the fusion is of no use.
 */
int tiling_move_count(const Instr *fusion);
bool tiling_move(PassContext *context, Instr *fusion, int move);

/* Into how many runs to cut a dot's sum so that a CPU's cores all have work: a divisor of `extent`. */
int64_t cpu_contraction_splits(const Instr *dot, int64_t extent);
