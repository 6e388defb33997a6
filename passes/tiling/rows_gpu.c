/* Sizes a rows fusion for a GPU: 16-byte accesses, several in flight for each thread, blocks enough to fill
 * the chip, and rows that stay in registers from sweep to sweep where they fit. */
#include "passes/tiling/nest.h"

#include "ir/plan/traffic.h"

#include <math.h>

enum {
    LINE_BYTES = 128, /* of the cache, and of shared memory's banks */
    BLOCK = 128,
    TURNED_TILE = 64,
    HELD_ELEMENTS = 32, /* that a thread keeps of a row */
    UNROLLED_WORK = 2000,
    REUSED_SHARE = 12,
    MOST_STEPS = 8,
    MOST_JOINED = 4,
    BYTES_IN_FLIGHT = 64, /* for each thread */
};

/* The most bytes in an element of the kernel's largest arrays. A longer vector would take two accesses to
 * them, each of which would request every sector. */
static int widest_element(const RowsTiling *t) {
    double most = 0;
    int widest = 1;
    for (int pass = 0; pass < 2; pass++) {
        for (int n = 0; n < t->nests.count; n++) {
            const Nest *nest = t->nests.at[n];
            for (const Probe *probe = nest->probes.at; probe < nest->probes.at + nest->probes.count;
                 probe++) {
                if (!probe->heavy || !probe->strides[nest->sweep.lanes]) continue;
                most = fmax(most, probe->bytes);
                if (pass && 3 * probe->bytes >= most) widest = (int)max64(widest, probe->element_bytes);
            }
        }
    }
    return widest;
}

/* Whether the thread's other accesses fill the gaps between the lanes, as of a pixel's three colours. */
static bool is_interleaved(const RowsTiling *t, const Nest *nest, const Probe *probe, int width) {
    int64_t gap = probe->strides[nest->sweep.lanes];
    return gap > 1 && gap <= SHORT_LOOP &&
           (gap % 2 || width * gap * probe->element_bytes <= t->target->vector_bytes) &&
           (probe->write || operand_is_read_whole(t->pool, t->fusion, probe->value->parameter));
}

/* The widest vector that most of the bytes can use. */
static int widest_vector(const RowsTiling *t, const Nest *nest) {
    const Sweep *sweep = &nest->sweep;
    int64_t extent = sweep->axes[sweep->lanes].extent;
    for (int width = t->target->vector_bytes / widest_element(t); width > 1; width /= 2) {
        bool ragged_once = sweep->axis_count == 1 && !sweep->reduces && extent > 1 << 16;
        bool peeled = sweep_can_peel(sweep, width);
        bool too_wide = nest->range_width ? nest->range_width % width : nest->work * width > UNROLLED_WORK;
        if ((extent % width && !ragged_once && !peeled) || too_wide) continue;
        double balance = 0;
        for (const Probe *probe = nest->probes.at; probe < nest->probes.at + nest->probes.count; probe++) {
            if (!probe->heavy || !probe->strides[sweep->lanes]) continue;
            bool wide = peeled ? probe->offset == nest->position
                               : probe_is_vector(nest, probe, width) || is_interleaved(t, nest, probe, width);
            balance += wide ? probe->bytes : -probe->bytes;
        }
        if (balance > 0 && nest->elements / width >= WARP_THREADS) return width;
    }
    return 1;
}

/* Vectors that a thread should have in flight from each array. */
static int64_t depth(const Nest *nest, int vector) {
    if (nest->range_width) /* only as many as are joined in one loop */
        return nest->range_width % ((int64_t)WARP_THREADS * vector)
                   ? 1
                   : gcd64(MOST_JOINED, nest->range_width / WARP_THREADS / vector);
    int bytes = 0;
    for (const Probe *probe = nest->probes.at; probe < nest->probes.at + nest->probes.count; probe++) {
        const Probe *first = nest->probes.at;
        while (first->value != probe->value) first++;
        if (probe->heavy && !probe->write && first == probe) bytes += vector * probe->element_bytes;
    }
    int64_t steps = min64(MOST_STEPS, power_of_two_above(ceil_div(BYTES_IN_FLIGHT, bytes ? bytes : 16)));
    int64_t copies = 1;
    for (const SweepAxis *axis = nest->sweep.axes; axis < nest->sweep.axes + nest->sweep.axis_count; axis++)
        copies *= axis_is_short(nest, axis) ? axis->extent : 1;
    while (steps > 1 && (nest->work * (double)(vector * steps) > UNROLLED_WORK ||
                         (copies > 1 && vector * steps * copies > HELD_ELEMENTS)))
        steps /= 2;
    return steps;
}

/* The most threads, from `most` down to `least`, that leave few idle when they share so many vectors. */
static int64_t threads_along(int64_t vectors, int64_t most, int64_t least) {
    int64_t threads = min64(most, power_of_two_above(vectors));
    int64_t tightest = round_up(vectors, min64(threads, power_of_two_above(least)));
    while (8 * round_up(vectors, threads) > 9 * tightest) threads /= 2;
    return threads;
}

static int64_t row_count(const RowsTiling *t) {
    return t->main->elements / nest_columns(t->main);
}

/* Of the `room` vectors of a tile, those along the lanes: at least a cache line, and what other rows cannot
 * take. */
static int64_t vectors_along(const RowsTiling *t, int vector, int64_t room) {
    int64_t extent = t->main->sweep.axes[t->main->sweep.lanes].extent;
    int64_t least =
        max64(min64(WARP_THREADS, LINE_BYTES / (vector * widest_element(t))), room / (row_count(t) / extent));
    return threads_along(ceil_div(extent, vector), room, least);
}

/* Gives the tile `room` rows in all, from the innermost row axis out; `skip` has its share already. */
static void spread_rows(RowsTiling *t, int64_t room, const SweepAxis *skip) {
    Sweep *sweep = &t->main->sweep;
    for (const SweepAxis *axis = sweep->axes + sweep->axis_count; axis-- > sweep->axes;) {
        if (axis->row < 0 || axis == skip) continue;
        bool whole = axis_is_short(t->main, axis);
        t->tile[axis->row] = whole ? axis->extent : min64(room, power_of_two_above(axis->extent));
        room /= whole ? 1 : t->tile[axis->row];
    }
}

/* Whether tiles of so many elements are enough for every multiprocessor to have several. */
static bool fills_chip(const RowsTiling *t, int64_t elements) {
    return t->main->elements / elements >= 4 * (int64_t)t->target->processors;
}

/* A team of threads takes each row. Returns the threads of a block, like the two below. */
static int64_t tile_along_rows(RowsTiling *t, int vector) {
    const Target *target = t->target;
    int64_t vectors = ceil_div(nest_columns(t->main), vector), passes = 0;
    for (int n = 0; n < t->nests.count; n++) passes += nest_is_heavy(t, t->nests.at[n]);
    /* A row that is read once needs only a warp. One that is read again should stay in registers; if it
     * cannot, smaller teams let one row load while another computes. */
    int64_t held = max64(1, min64(HELD_ELEMENTS / vector, 2 * depth(t->main, vector)));
    int64_t team = passes > 1 ? power_of_two_above(ceil_div(vectors, held)) : 1;
    team = min64(team, target->max_threads / 2);
    team = max64(team, min64(WARP_THREADS, power_of_two_above(vectors)));
    int64_t to_fill = (int64_t)target->processors * (passes > 1 ? 512 : 2048);
    while (team < target->max_threads && team < vectors && team * row_count(t) < to_fill) team *= 2;
    /* Of short rows it takes several, to have as many loads in flight. */
    int64_t block = t->large_blocks ? 4 * BLOCK : BLOCK, teams = max64(1, block / team), rows = 1;
    while (2 * rows * ceil_div(vectors, team) <= depth(t->main, vector) &&
           fills_chip(t, 2 * rows * teams * nest_columns(t->main)))
        rows *= 2;
    spread_rows(t, teams * rows, NULL);
    for (int i = 0; i < t->plan.rows.count; rows /= t->steps[i++]) t->steps[i] = gcd64(rows, t->tile[i]);
    return max64(team, block);
}

/* The row axis along which a thread's steps would load the most bytes alike; or NULL. `*steps` gets how many
 * it takes to make those a small part of what it moves. */
static const SweepAxis *reuse_axis(const Nest *nest, int64_t *steps) {
    const Sweep *sweep = &nest->sweep;
    const SweepAxis *best = NULL;
    int64_t most = 0;
    for (int a = 0; a < sweep->axis_count; a++) {
        int64_t reused = 0, moved = 0;
        for (const Probe *probe = nest->probes.at; probe < nest->probes.at + nest->probes.count; probe++) {
            reused += probe_is_reused(nest, probe, a, sweep->lanes) ? probe->element_bytes : 0;
            moved += probe->strides[a] && probe->strides[sweep->lanes] ? probe->element_bytes : 0;
        }
        if (sweep->axes[a].row < 0 || sweep->axes[a].extent <= SHORT_LOOP || reused <= most) continue;
        best = &sweep->axes[a];
        most = reused;
        *steps = power_of_two_above(ceil_div(REUSED_SHARE * reused, max64(moved, 1)));
    }
    return best;
}

/* A thread of a map takes one vector from each of several rows. Returns false if it would gain nothing. */
static bool tile_for_reuse(RowsTiling *t, int vector) {
    Nest *nest = t->main;
    const SweepAxis *lanes = &nest->sweep.axes[nest->sweep.lanes];
    int64_t steps = 1, along = vectors_along(t, vector, BLOCK);
    const SweepAxis *rows = reuse_axis(nest, &steps);
    if (!rows || nest->range_width || nest_columns(nest) > 1 || lanes->extent % vector ||
        along < WARP_THREADS / 4)
        return false;
    steps = min64(max64(steps, depth(nest, vector)), MOST_STEPS);
    while (steps > 1 && (nest->work * (double)(vector * steps) > UNROLLED_WORK ||
                         steps * BLOCK / along > rows->extent || !fills_chip(t, steps * BLOCK * vector)))
        steps /= 2;
    if (steps == 1) return false;
    spread_rows(t, BLOCK / along, lanes);
    t->tile[lanes->row] = along * vector;
    t->tile[rows->row] *= steps;
    t->steps[rows->row] = steps;
    return true;
}

/* Neighbouring threads take neighbouring rows; with columns, other warps share those. */
static int64_t tile_across_rows(RowsTiling *t, int vector) {
    const SweepAxis *lanes = &t->main->sweep.axes[t->main->sweep.lanes];
    int64_t columns = nest_columns(t->main), vectors = row_count(t) / vector,
            enough = 2 * (int64_t)t->target->processors;
    int64_t block = columns > 1 ? 2 * BLOCK : BLOCK, room = block * depth(t->main, vector);
    if (columns > 1) room = max64(WARP_THREADS, block / power_of_two_above(ceil_div(columns, 8)));
    while (room > (columns > 1 ? 8 : block) && vectors < room * enough * (columns > 1 ? 1 : 4)) room /= 2;
    int64_t along = vectors_along(t, vector, room);
    t->tile[lanes->row] = along * vector;
    spread_rows(t, room / along, lanes);
    return block;
}

/* Each thread turns a square of vector x vector elements in its registers. */
static int64_t tile_turned(RowsTiling *t, Nest *writer, Nest *reader) {
    SweepAxis *in = &writer->sweep.axes[writer->sweep.lanes], *out = &reader->sweep.axes[reader->sweep.lanes];
    int64_t vector = min64(8, min64(in->vector, out->vector));
    for (int n = 0; n < t->nests.count; n++) {
        Sweep *sweep = &t->nests.at[n]->sweep;
        sweep->axes[sweep->lanes].vector = (int)min64(vector, sweep->axes[sweep->lanes].vector);
    }
    /* A side is at least a line of banks. If the array's are shorter, the tile makes up for it elsewhere. */
    int64_t side = max64(TURNED_TILE, LINE_BYTES / widest_element(t)), area = 1;
    const SweepAxis *sides[] = {in, out};
    for (int i = 0; i < 2; i++)
        area *= t->tile[sides[i]->row] = min64(side, power_of_two_above(sides[i]->extent));
    for (int i = 0; i < 2 + t->plan.rows.count; i++) {
        int row = i < 2 ? sides[i]->row : t->plan.rows.count + 1 - i;
        for (; area < side * side && t->tile[row] < t->plan.rows.at[row] && fills_chip(t, 2 * area);
             area *= 2)
            t->tile[row] *= 2;
    }
    return min64(2 * BLOCK, max64(WARP_THREADS, area / (vector * vector)));
}

static void give_threads(SweepAxis *axis, int64_t most, int64_t *threads) {
    int64_t share = min64(min64(most, *threads), power_of_two_above(ceil_div(axis->span, axis_step(axis))));
    axis->threads *= (int)share;
    *threads /= share;
}

/* The rows that the tile took for the sake of filling a block come before the columns. The lanes get at first
 * only as many as are busy, and of a reduction only a warp if other loops have work that needs no barrier. */
static void share_threads(Sweep *sweep, int64_t threads) {
    SweepAxis *lanes = &sweep->axes[sweep->lanes], *end = sweep->axes + sweep->axis_count;
    int64_t busy = threads_along(axis_trips(lanes), threads, WARP_THREADS);
    if (lanes->row >= 0) give_threads(lanes, busy, &threads);
    for (SweepAxis *axis = end; axis-- > sweep->axes;)
        if (axis->row >= 0 && axis != lanes) give_threads(axis, threads, &threads);
    if (lanes->reduced) give_threads(lanes, WARP_THREADS, &threads);
    for (SweepAxis *axis = end; axis-- > sweep->axes && lanes->reduced;)
        if (!axis->reduced) give_threads(axis, threads_along(axis_trips(axis), threads, 1), &threads);
    give_threads(lanes, busy / lanes->threads, &threads);
    for (SweepAxis *axis = end; axis-- > sweep->axes;)
        if (axis != lanes) give_threads(axis, threads, &threads);
    give_threads(lanes, threads, &threads);
    sweep->axes[0].threads *= (int)threads;
}

/* Without a loop, what a thread has loaded or computed is still in its registers in the next sweep. */
static void unroll(Nest *nest, int64_t threads) {
    Sweep *sweep = &nest->sweep;
    int vector = sweep->axes[sweep->lanes].vector;
    double elements = 1;
    for (const SweepAxis *axis = sweep->axes; axis < sweep->axes + sweep->axis_count; axis++)
        elements *= (double)ceil_div(min64(axis->span, axis->extent), axis->threads);
    /* The largest blocks leave each thread only 64 registers. */
    bool whole = elements <= (threads > 512 ? HELD_ELEMENTS / 2.0 : HELD_ELEMENTS) &&
                 elements * nest->work <= UNROLLED_WORK;
    int64_t room = whole ? HELD_ELEMENTS : depth(nest, vector);
    for (SweepAxis *axis = sweep->axes + sweep->axis_count; axis-- > sweep->axes;) {
        int64_t steps = ceil_div(axis_trips(axis), ceil_div(axis_trips(axis), room)); /* of equal trips */
        axis->unroll *= (int)steps;
        room /= whole ? 1 : steps;
    }
}

/* Warps that share a reduction leave every accumulator of every thread in scratch. */
static void fit_accumulators(const RowsTiling *t, SweepAxis *lanes, int64_t accumulators) {
    int64_t bytes = 0;
    for (int s = 0; s < t->plan.stages.count; s++) {
        const Stage *stage = t->plan.stages.at[s];
        for (int leaf = 0; leaf < stage->leaves && stage->instr->op == OP_REDUCE; leaf++)
            bytes += type_bytes(stage_type(stage, leaf));
    }
    while (lanes->vector > 1 && bytes * accumulators * lanes->vector > t->target->scratch_bytes / 2)
        lanes->vector /= 2;
}

/* Steps along the lanes share one loop of a reduce-range, and so its indices. No thread is left idle for it.
 */
static void join_steps(Nest *nest, int64_t threads) {
    SweepAxis *lanes = &nest->sweep.axes[nest->sweep.lanes];
    int64_t vectors = lanes->span / lanes->vector, in_tile = vectors;
    for (const SweepAxis *axis = nest->sweep.axes; axis < nest->sweep.axes + nest->sweep.axis_count; axis++)
        in_tile *= axis == lanes ? 1 : axis->span;
    lanes->unroll =
        (int)gcd64(depth(nest, lanes->vector), max64(1, min64(vectors / WARP_THREADS, in_tile / threads)));
}

static void size_nest(RowsTiling *t, Nest *nest, int64_t threads) {
    Sweep *sweep = &nest->sweep;
    SweepAxis *lanes = &sweep->axes[sweep->lanes];
    if (lanes->span < lanes->extent || lanes->row >= 0)
        lanes->vector = (int)gcd64(lanes->vector, lanes->span);
    Nest *reader = nest_turned_reader(t, nest);
    int64_t copies = 1;
    for (SweepAxis *axis = sweep->axes + sweep->axis_count; axis-- > sweep->axes && !reader;)
        if (axis_is_short(nest, axis) && axis->span == axis->extent && (copies *= axis->extent) <= 4)
            axis->unroll = (int)axis->extent;
    for (SweepAxis *axis = sweep->axes; axis < sweep->axes + sweep->axis_count && nest_is_heavy(t, nest);
         axis++)
        if (axis->row >= 0) axis->unroll = (int)max64(axis->unroll, gcd64(t->steps[axis->row], axis->span));
    if (reader) nest_row_axis(nest, reader->sweep.axes[reader->sweep.lanes].row)->unroll = lanes->vector;
    if (sweep->reduces && !lanes->reduced) fit_accumulators(t, lanes, threads * min64(copies, 4));
    if (nest->range_width && lanes->row >= 0) join_steps(nest, threads);
    share_threads(sweep, threads);
    if (!nest->range_width && (!reader || lanes->vector == 1)) unroll(nest, threads);
}

void size_for_gpu(RowsTiling *t) {
    Nest *writer = NULL, *reader = NULL;
    for (int n = 0; n < t->nests.count; n++) {
        Nest *nest = t->nests.at[n];
        SweepAxis *lanes = &nest->sweep.axes[nest->sweep.lanes];
        lanes->vector = nest_is_heavy(t, nest) ? widest_vector(t, nest) : 1;
        /* A sweep that touches only scratch, or other types, keeps each thread on the elements that it had.
         */
        const SweepAxis *first = &t->main->sweep.axes[t->main->sweep.lanes];
        if (nest->elements == t->main->elements && first->stride == lanes->stride &&
            (lanes->extent % first->vector == 0 || sweep_can_peel(&nest->sweep, first->vector)))
            lanes->vector = (int)max64(lanes->vector, first->vector);
        if (!reader && (reader = nest_turned_reader(t, nest))) writer = nest;
    }
    const SweepAxis *lanes = &t->main->sweep.axes[t->main->sweep.lanes];
    int64_t threads = reader && nest_columns(t->main) == 1 ? tile_turned(t, writer, reader)
                      : lanes->row < 0                     ? tile_along_rows(t, lanes->vector)
                      : tile_for_reuse(t, lanes->vector)   ? BLOCK
                                                           : tile_across_rows(t, lanes->vector);
    if (t->main->elements <= WARP_THREADS) threads = WARP_THREADS;
    settle_tile(t, t->target->scratch_bytes / 4);
    for (int n = 0; n < t->nests.count; n++) size_nest(t, t->nests.at[n], threads);
}
