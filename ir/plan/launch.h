/* Reads a fusion's tiling. Each kind has a function that checks the tiling against the fusion and the target,
 * and refuses it with the reason: a user may have written it. */
#pragma once

#include "ir/plan/fusion.h"

typedef struct Launch {
    int64_t tiles;           /* blocks of the grid, or tasks for the CPU's threads */
    int threads;             /* of a block; 1 on a CPU */
    int cluster;             /* blocks in a cluster; 0: none */
    int64_t scratch_bytes;   /* shared memory of a block, or a CPU thread's buffer */
    int64_t requested_bytes; /* loaded and stored, re-reads across tiles included; 0: nothing is read twice */
    int64_t combining_tiles; /* of a second launch, which combines the first one's partial results; 0: none */
    int combining_threads;
} Launch;

MUST_USE Status fusion_launch(Arena *scratch, const Target *target, const Instr *fusion, Launch *launch);
bool fusion_combines(const Target *target, const Instr *fusion); /* whether it has a second launch */

/* One for each kind, called by `fusion_launch`. */
MUST_USE Status rows_launch(Arena *scratch, const Target *target, const Instr *fusion, Launch *launch);
MUST_USE Status gpu_contract_launch(Arena *scratch, const Target *target, const Instr *fusion,
                                    Launch *launch);
MUST_USE Status gpu_stream_launch(Arena *scratch, const Target *target, const Instr *fusion, Launch *launch);
MUST_USE Status cpu_contract_launch(Arena *scratch, const Target *target, const Instr *fusion,
                                    Launch *launch);
MUST_USE Status cpu_stream_launch(Arena *scratch, const Target *target, const Instr *fusion, Launch *launch);
MUST_USE Status scatter_launch(Arena *scratch, const Target *target, const Instr *fusion, Launch *launch);
MUST_USE Status sort_launch(Arena *scratch, const Target *target, const Instr *fusion, Launch *launch);
MUST_USE Status prefix_launch(Arena *scratch, const Target *target, const Instr *fusion, Launch *launch);
