/* The loop nests of a rows fusion while they are being chosen. */
#pragma once

#include "ir/plan/rows.h"
#include "passes/pipeline.h"

/* One load or store of a sweep. */
typedef struct Probe {
    const Instr *value;          /* that is read; NULL for a store */
    const Index *offset, *guard; /* in terms of the nest's position */
    double bytes;                /* of the array, or as much of it as the sweep can reach */
    int64_t *strides;            /* along each loop */
    uint64_t guarded;            /* the loops on which the guard depends, as bits */
    int element_bytes;
    bool write, scratch;
    bool heavy; /* in memory, and among the largest */
} Probe;

typedef LIST(Probe) ProbeList;

enum { SHORT_LOOP = 4, NEARBY = 2048 };

/* In place of a stride: the offset is no multiple of the digit. */
#define IRREGULAR INT64_MIN

typedef struct Nest {
    Sweep sweep;
    IndexPool *pool;
    const Index *position; /* in the domain */
    int64_t elements;
    double work; /* for each element */
    /* Of the rows of a reduce-range in it, or 0. Each row has a loop of its own, and so would unrolled
     * copies. */
    int64_t range_width;
    ProbeList probes;
} Nest;

typedef struct RowsTiling {
    const Target *target;
    IndexPool *pool;
    Instr *fusion;
    RowsPlan plan;
    LIST(Nest *) nests;
    Nest *main; /* the largest */
    bool tile_given;
    bool large_blocks; /* fewer of them fill a GPU */
    int64_t tile[MAX_RANK];
    int64_t steps[MAX_RANK]; /* of the tile along each row axis, what a GPU's thread takes itself */
} RowsTiling;

/* nest.c: what the loads and stores say about the loops. */
void nest_probe(RowsTiling *t, Nest *nest);
ProbeList nest_probe_value(RowsTiling *t, const Nest *nest,
                           Instr *value); /* of one instruction of its domain */
void nest_find_digits(RowsTiling *t, Nest *nest, bool cut_rows);
void nest_choose_lanes(RowsTiling *t, Nest *nest); /* also orders the loops */
/* The position as a sum of new variables, one for each loop; the lanes' digit is width * variable + lane. */
const Index *nest_digits_position(const Nest *nest, int width, const Index **variables);
void nest_find_interior(Nest *nest); /* interior.c; for loops that have their sizes */
/* Whether vectors of this width along the lanes are contiguous and aligned. */
bool probe_is_vector(const Nest *nest, const Probe *probe, int width);
/* Whether it loads vectors along one loop, and the next step of another loop loads what this one does. */
bool probe_is_reused(const Nest *nest, const Probe *probe, int along, int lanes);
bool nest_is_heavy(const RowsTiling *t, const Nest *nest);
int64_t nest_columns(const Nest *nest); /* of its domain, in each row */
SweepAxis *nest_row_axis(Nest *nest, int row);
/* The sweep that reads from scratch, along another row axis, what this one writes; or NULL. */
Nest *nest_turned_reader(const RowsTiling *t, const Nest *nest);

/* A short loop whose steps lie nearby, or read the same elements, is unrolled whole so that they share. */
bool axis_is_short(const Nest *nest, const SweepAxis *axis);

/* Shrinks the tile until the stages in scratch take at most `bytes`, and sets each loop's span. */
void settle_tile(RowsTiling *t, int64_t bytes);

/* These set the tile and each loop's vector, threads and unrolling. */
void size_for_cpu(RowsTiling *t);
void size_for_gpu(RowsTiling *t);

double *requested_bytes(IndexPool *pool, const RowsPlan *plan); /* requests.c: of each operand */

/* excerpts.c: for a GPU's fusion whose sweeps are written down. It may instead ask for `large_blocks`, once.
 */
MUST_USE Status choose_excerpts(RowsTiling *t);
