/* The skeleton of a rows fusion, for both targets: a CPU is a block of one thread. */
#pragma once

#include "backend/emitter.h"
#include "ir/plan/rows.h"

/* Where one loop of the nest stands. Its trip covers `unroll` steps of `width` lanes. */
typedef struct Trip {
    const Index *first;  /* the trip's first position within the tile's span */
    const Index *global; /* the same within the extent */
    int unroll, width;
    bool leftover; /* it takes the ends of a peeled row, and not its middle */
} Trip;

/* One unrolled step of the nest: a vector of elements of the domain. */
typedef struct Point {
    const Index *position;
    const Index *row_in_tile[MAX_RANK];
    const Index *readable; /* where loads are safe: a thread with nothing to do repeats its neighbour's */
    const Index *real;     /* where the point counts */
    int kept;              /* which of the accumulators it adds to */
} Point;

typedef struct RowsEmitter {
    Emitter *e;
    RowsPlan plan;
    Coord origins; /* of the tile, along each row axis */
    const Sweep *sweep;
    Trip trips[MAX_LOOPS];
    const Point *point;    /* being computed */
    Value **accumulators;  /* locals: for each stage of the sweep, by kept step and leaf */
    const Index **ahead;   /* for each operand, the offset to prefetch or NULL, */
    const Index *ahead_of; /* in terms of this position */
} RowsEmitter;

/* The points of the current trips. With `kept_only`, the reduced loops are left at 0. */
Point *rows_points(RowsEmitter *r, bool kept_only, int *count);
const Index *rows_thread(const RowsEmitter *r,
                         const SweepAxis *axis); /* its place among the loop's threads */
Coord rows_coord(const RowsEmitter *r, const Stage *stage, const Point *point); /* in the stage's domain */
const Index *rows_scratch_offset(const RowsEmitter *r, const Stage *stage, const Point *point, Coord at);
Buffer rows_scratch(const RowsEmitter *r, const Stage *stage, int leaf);

/* maps.c */
void rows_emit_trip(RowsEmitter *r);

/* excerpts.c. A block's tiles are its rounds; `excerpts_await` needs a barrier after it. */
void excerpts_fetch(RowsEmitter *r, const Index *tile, const Index *round);
void excerpts_await(RowsEmitter *r, const Index *tile, const Index *round);

/* prefetch.c: before a sweep, and at each point. */
void prefetch_begin(RowsEmitter *r);
void prefetch_at(RowsEmitter *r, const Point *point);

/* reduce.c: around the innermost reduced loops, and at each point. */
void reduce_begin(RowsEmitter *r);
void reduce_step(RowsEmitter *r, int stage_in_sweep, const Point *point);
void reduce_end(RowsEmitter *r);
