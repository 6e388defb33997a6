/* The plan of a rows fusion: maps and reductions over a grid of tiles.
 *
 * The fusion's `rows={E...}` are the extents of its row axes, and `tile={T...}` says how much of each a tile
 * takes. A stage is an instruction with `rows={S...}`: row axis i is the digit (position / S[i]) mod E[i] of
 * its domain (links.h). A stage reads other stages in its own row only, so tiles are independent.
 *
 * A tile runs its sweeps in order. A sweep is one loop nest over a domain, shared by the stages with that
 * `sweep=` number. Its first stage describes the nest, outermost loop first:
 *
 *   loops={4096,2048}, strides={2048,1}   digits of the domain: each is a row axis, reduced, or a column
 *   lanes=1, vector=8                     the loop along which a thread's vector lies, and its width
 *   threads={1,128}, unroll={1,2}         how many threads share each loop, and the steps unrolled
 *   interior={1,4095,1,2047}              a range of each loop; trips inside all of them get their own code
 *   prefetch={0,4096}                     prefetch what sweep 0 reads 4096 positions further on
 *
 * A stage with `place=scratch` is kept for later sweeps; any other map is computed again where it is used.
 *
 * On a GPU, a parameter with `place=scratch` is read from an excerpt in shared memory, and with `blocks=N` on
 * the fusion each block takes every Nth tile. */
#pragma once

#include "ir/plan/access.h"
#include "ir/plan/launch.h"
#include "ir/plan/links.h"

enum { MAX_LOOPS = 2 * MAX_RANK, EXCERPT_CHUNK_BYTES = 16, EXCERPT_ALIGNMENT = 128 };

typedef struct SweepAxis {
    int64_t extent, stride; /* a digit of the domain */
    int row;                /* the row axis that it is, or -1 */
    bool reduced;
    int64_t span; /* the part of the extent that one tile covers */
    int threads, unroll, vector;
    bool dealt;        /* neighbouring threads take neighbouring places, rather than a thread's own steps */
    int thread_stride; /* its threads are the digit (thread / thread_stride) mod threads */
} SweepAxis;

typedef struct Stage {
    Instr *instr;
    const Shape *domain;
    Ints row_strides;   /* in the domain */
    Links to_result;    /* from the domain */
    SourceList sources; /* the stages that it reads, and parameters */
    bool in_place;      /* a dynamic-update-slice of which only the update is written */
    int leaves;         /* 1, or the arity of a reduce */
    int *results;       /* for each leaf, the fusion's result that it is, or -1 */
    int sweep;
    bool in_scratch;
    int64_t *scratch_offsets; /* in bytes, for each leaf */
    int64_t *partial_offsets; /* where the warps of a reduce meet; NULL if shuffles suffice */
    int minor_row;            /* the row axis that is contiguous in scratch; -1: the columns are */
    int reader_vector;        /* the width of the first sweep that reads it there */
} Stage;

typedef struct Sweep {
    LIST(Stage *) stages;
    int axis_count, lanes;
    SweepAxis axes[MAX_LOOPS];
    bool reduces;
    bool joined; /* the steps along its lanes are one long vector, so that they share a reduce-range's loop */
    bool peeled; /* rows start between vectors: their aligned middle goes by vectors, the ends singly */
    int inner;   /* the loops from here on are all reduced; the accumulators live around them */
    Ints interior, prefetch; /* as written; either may be empty */
} Sweep;

/* The range of an operand's memory that a tile reads. It may reach past the operand's ends. */
typedef struct Excerpt {
    int operand;
    Type type;          /* of the operand's elements, or u8 if they are packed; the rest counts these */
    int packed;         /* elements in each */
    const Index *start; /* in terms of the plan's `tile_number`; a constant if all tiles read the same */
    int64_t length;
    int swizzle; /* the most chunks that a thread reads in a row */
    int64_t scratch_offset, bytes;
} Excerpt;

typedef struct RowsPlan {
    const Instr *fusion;
    Ints rows, tile;
    LIST(Stage *) stages;
    Stage **stage_of; /* by instruction id; the get-tuple-elements of a reduce lead to it too */
    LIST(Sweep *) sweeps;
    LIST(Excerpt *) excerpts;
    int64_t tiles;            /* the launch has fewer if a block takes several */
    const Index *tile_number; /* a variable */
    Launch launch;
} RowsPlan;

/* Finds the stages and checks that they read within their rows. Needs no tiling. */
MUST_USE Status rows_read_stages(IndexPool *pool, const Instr *fusion, RowsPlan *plan);
MUST_USE Status rows_read_tile(RowsPlan *plan); /* needs only its `fusion` and `rows` */
/* The whole plan of a tiled fusion, checked against the target unless that is NULL. */
MUST_USE Status rows_read(IndexPool *pool, const Target *target, const Instr *fusion, RowsPlan *plan);

bool rows_in_scratch(void *plan, const Instr *instr); /* where a sweep's walk stops */
Type stage_type(const Stage *stage, int leaf);
int64_t stage_columns(const RowsPlan *plan, const Stage *stage); /* of its result, in each row */
/* Whether the stage can run in the same loops as a map that it reads, taking each element as it is made. */
bool source_is_aligned(const RowsPlan *plan, const Stage *stage, const Source *source);
/* Whether its sweep writes it to scratch along one row axis, to be read along another. */
bool stage_is_turned(const Sweep *sweep, const Stage *stage);
bool stages_share_domain(const Stage *a, const Stage *b);
bool stages_reduce_alike(const Stage *a, const Stage *b);
/* Marks the axis as a row axis, reduced or neither. False if the digit straddles two such parts. */
bool axis_classify(const RowsPlan *plan, const Sweep *sweep, SweepAxis *axis);
bool sweep_can_peel(const Sweep *sweep, int vector);
int64_t axis_step(const SweepAxis *axis); /* the positions that one trip of its loop covers */
/* The place within a trip of a thread's step, in vectors. */
const Index *axis_place(IndexPool *pool, const SweepAxis *axis, const Index *thread, int step, int unroll);
int64_t axis_trips(const SweepAxis *axis);            /* in one tile */
int axis_warps(const SweepAxis *axis, int warp_size); /* how many warps its threads are spread over */

/* Permutes each `period` pieces of `unit` elements, by XORing a piece's place among them with `phase`. */
const Index *swizzle_units(IndexPool *pool, const Index *offset, int64_t unit, int64_t period,
                           const Index *phase);
/* Where a stage's element `at` lies in scratch, given the position within the tile along each row axis. */
const Index *stage_scratch_offset(IndexPool *pool, const RowsPlan *plan, const Stage *stage,
                                  const Index *const *row_in_tile, Coord at);

/* ---- excerpts.c ---- */

AccessList sweep_reads(IndexPool *pool, const RowsPlan *plan, const Sweep *sweep, const Index *position);
Coord rows_origins(IndexPool *pool, const RowsPlan *plan, const Index *tile); /* along each row axis */
bool operand_allows_excerpt(const Instr *fusion, int operand);
Excerpt *rows_find_excerpts(IndexPool *pool, const RowsPlan *plan); /* what each operand's would be */
MUST_USE Status rows_read_excerpts(IndexPool *pool, const Target *target, RowsPlan *plan);
/* 2 if the next tile's arrives while this tile's is in use; else 1. */
int excerpt_copies(const RowsPlan *plan, const Excerpt *excerpt);
/* Whether it is longer than a tile's share of the result. If that result took its operand's place, it would
 * then take in elements that other tiles are writing. */
bool excerpt_exceeds_tile(const RowsPlan *plan, const Excerpt *excerpt, int result);
/* Where the operand's element, or byte of packed elements, `offset` lies in a copy of the excerpt that begins
 * at `start`. */
const Index *excerpt_scratch_offset(IndexPool *pool, const Excerpt *excerpt, const Index *start,
                                    const Index *offset);
