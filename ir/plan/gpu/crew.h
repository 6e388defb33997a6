/* The threads of a block that multiplies matrices, and the shared memory between them.
 *
 * Producer warps fill rings of tiles. Consumer warps multiply them: they form teams, and a team is a grid of
 * warps that holds the sums of one tile in registers. While one team stores its results, the other
 * multiplies.
 *
 *   engine=fma|mma|wgmma   warps={m,n} of a team   teams=1|2   producers=WARPS   feeds="COPY COPY ..." */
#pragma once

#include "ir/plan/gpu/feed.h"
#include "ir/plan/launch.h"

typedef enum Engine { ENGINE_FMA, ENGINE_MMA, ENGINE_WGMMA, ENGINE_COUNT } Engine;

/* Whatever the engine, a warp holds its sums in blocks of 16 by 8, as mma.sync does. */
enum {
    GROUP_WARPS = 4,
    BLOCK_ROWS = 16,
    BLOCK_COLUMNS = 8,
    MMA_DEPTH_BYTES = 32,
    FMA_DEPTH = 8,
    SPLIT_PIECES = 3
};

typedef struct Crew {
    Engine engine;
    Type input, sum; /* an f32 input to a tensor core is read as TF32 */
    bool splits_lhs; /* it is f32, and is multiplied as SPLIT_PIECES of the input type */
    int warps_m, warps_n, teams, producers;
    int producer_registers, consumer_registers; /* of a thread, once traded; 0: they are not */
} Crew;

const char *engine_name(Engine engine);
/* The types in which the engine would multiply `operand`s into a `result`; false if it cannot. */
bool engine_types(Engine engine, Type operand, Type result, Type *input, Type *sum);
bool engine_transposes(Engine engine, Type input); /* its tiles need not be K-major */
int engine_depth(Engine engine, Type input);       /* a tile's k is a multiple of this */

MUST_USE Status crew_read(const Target *target, const Instr *fusion, Type operand, Type result, Crew *crew);
MUST_USE Status crew_check_product(const Instr *fusion, const Crew *crew, int m, int n, int k);
int crew_team_warps(const Crew *crew);
int crew_consumers(const Crew *crew); /* warps; they come first in the block */
int crew_threads(const Crew *crew);
/* Moves registers from the producers to teams that hold `sums` values each, if they need it. */
MUST_USE Status crew_share_registers(const Target *target, const Instr *fusion, Crew *crew, int64_t sums,
                                     bool bulk_only);

/* Plans the fusion's `number`th feed, whose type is set, as `feeds=` says, or else in the fastest way. */
MUST_USE Status crew_plan_feed(Arena *arena, const Target *target, const Crew *crew, int number, Feed *feed);

/* A queue of stages, each with one tile of each feed, and a barrier for "full" and one for "empty". */
typedef struct Ring {
    int stages, feed_count;
    Feed feeds[2];
    int cluster; /* blocks that fill each other's stages; at least 1 */
    int64_t offset_bytes, barriers_offset_bytes;
} Ring;

enum { BARRIER_BYTES = 8, MAX_STAGES = 16 };

int64_t ring_stage_bytes(const Ring *ring);
bool ring_is_bulk(const Ring *ring);

/* Lays out the rings and the drain in shared memory, and describes the launch. */
MUST_USE Status crew_place(const Target *target, const Instr *fusion, const Crew *crew, int ring_count,
                           Ring *rings, Drain *drain, Launch *launch);

/* An integer attribute, or a list of `count` of them, each from 1 to `most`. */
MUST_USE Status tiling_int(const Instr *fusion, AttrId id, int64_t otherwise, int64_t most, int *value);
MUST_USE Status tiling_ints(const Instr *fusion, AttrId id, int count, int64_t most, int *values);
