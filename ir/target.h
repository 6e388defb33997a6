/* What passes and emitters know of a machine. They ask for capabilities and never compare names. */
#pragma once

#include "ir/status.h"

enum { SECTOR_BYTES = 32 }; /* the least that a GPU's load or store moves */

enum { WARP_THREADS = 32 }; /* for code that only a GPU reaches; the rest asks for `warp_size` */

typedef struct Target {
    const char *name;                     /* cpu, sm_80, sm_90 */
    const char *triple, *chip, *features; /* as LLVM spells them; the backend fills in a CPU's */
    const char *architecture;             /* as an executable spells it: x86_64, aarch64, nvptx64 */
    int min_chip, max_chip;               /* the GPUs that run its code, as 80; max 0: any later one */
    bool gpu;
    int vector_bytes;     /* a register, or a GPU thread's widest access */
    int vector_registers; /* of a core; on a GPU, 32-bit registers of a thread */
    int warp_size;        /* 1 on a CPU */
    int max_threads;      /* in a block; 1 on a CPU */
    int processors;       /* multiprocessors; on a CPU a nominal count, since no plan may depend on it */
    int64_t l1_bytes, l2_bytes;
    int64_t scratch_bytes; /* the most a tile may hold: shared memory, or a thread's buffer */
    bool has_fma, has_f16_convert;
    bool has_nan_extremes; /* minimum and maximum instructions that pass NaN on */
    bool has_mma, has_wgmma, has_tma, has_dependent_launch;
    bool spills_for_occupancy; /* left to itself, ptxas spills a few registers to fit one more block */
    double bytes_per_second, flops_per_second, matrix_flops_per_second, launch_seconds; /* the cost model */
} Target;

/* The named target; "cpu" has 32-byte vectors until the backend describes the real processor. Any chip's
 * name, as sm_89, gives the target for that chip. */
MUST_USE Status target_find(const char *name, Target *target);
/* The newest target whose code the chip can run, or null. */
const Target *target_for_chip(int chip);
/* 89 for "sm_89", and 90 for "sm_90a"; 0 if the name is no chip's. */
int target_named_chip(const char *name);

/* What the user allows or forbids. All zeros is the default. */
typedef struct Options {
    bool strict; /* no streamed reduction moves a scale or skips masked tiles */
    bool flush_subnormals;
    bool tf32;
    bool contract; /* elementwise multiplies and adds may become FMAs */
    bool cublas;
    bool forbid_copies;
    bool free_layouts; /* the compiler chooses the entry's layouts */
    bool row_major_results;
    int64_t memory_limit; /* bytes of the arena; 0: none */
    int ranks;            /* to partition for; 0: what the module needs */
    int threads;          /* for compiling; 0: all cores */
} Options;
