/* Every pass, in the order of the pipeline. */
#pragma once

#include "passes/pipeline.h"

extern const Pass inline_pass;
extern const Pass partition_pass;
extern const Pass expand_pass;
extern const Pass simplify_pass;
extern const Pass skip_fills_pass;
extern const Pass unroll_rotations_pass;
extern const Pass sort_scatters_pass;
extern const Pass split_sorts_pass;
extern const Pass split_reductions_pass;
extern const Pass chain_products_pass;
extern const Pass align_contractions_pass;
extern const Pass split_contractions_pass;
extern const Pass fuse_pass;
extern const Pass assign_layouts_pass;
extern const Pass tile_pass;
extern const Pass carry_riders_pass;
extern const Pass schedule_pass;
extern const Pass insert_copies_pass;
extern const Pass recompute_pass;
extern const Pass merge_loops_pass;
extern const Pass assign_buffers_pass;
