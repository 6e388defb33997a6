/* What the GPU's tilings of contractions and streams share. Each fills in the attributes that a user left
 * out. */
#pragma once

#include "ir/plan/gpu/crew.h"
#include "passes/pipeline.h"

/* The fastest engine for the types that the options and the instruction's precision allow. */
Engine gpu_engine(const PassContext *context, const Instr *hero, Type operand, Type result);
Engine gpu_settle_engine(const PassContext *context, Instr *fusion, Type operand, Type result);

void settle_int(Instr *fusion, AttrId id, int64_t value); /* unless it is there */
void settle_ints(Instr *fusion, AttrId id, Ints value);
void gpu_settle_feeds(Arena *arena, Instr *fusion, int ring_count, const Ring *rings);

/* A grid that stays resident where the target's multiprocessors are known; else one block for each tile. */
int64_t gpu_block_count(const Target *target, int64_t tiles, int cluster, int residents);
/* How many blocks share a multiprocessor, if each has one producer warp, `warps` consumers whose threads hold
 * `sums` registers of sums, and at least `bytes` of shared memory. Small tiles need each other to hide their
 * latency. */
int gpu_residents(const Target *target, int warps, int64_t sums, int64_t bytes);
int64_t gpu_scratch_share(const Target *target, int residents);

/* By id, the instructions of the streams that a GPU will run as such. They must stay as they are. */
bool *gpu_find_streams(const PassContext *context, Computation *computation, int64_t fewest_keys);

/* dot(x, convert(y)) => dot(x, y), for an f32 x and a bf16 y: tensor cores can do that exactly. Tells whether
 * the operands now differ in type. */
bool narrow_dot(Instr *dot);

/* A rewrite must promise this share of the time without it, since an estimate is only that. */
static const double WORTHWHILE = 0.85;

/* The time that a grid of so many blocks takes to draw the bytes from memory. */
double gpu_memory_seconds(const Target *target, double bytes, double blocks);

/* The estimated time of a contraction of operands in memory, with k cut into `splits` more of the batch. */
double gpu_contraction_seconds(const PassContext *context, Instr *instr, int64_t splits);
