/* The loops of a rows fusion.
 *
 * A trip covers each thread's unrolled steps (`axis_place`), and along the lanes each step is a vector. Where
 * the trips do not divide the extent, a CPU runs a narrower last trip, and a GPU clamps the position and
 * discards the result. */
#include "backend/rows/rows.h"

const Index *rows_thread(const RowsEmitter *r, const SweepAxis *axis) {
    IndexPool *pool = r->e->pool;
    return index_mod(pool, index_div(pool, r->e->thread, axis->thread_stride), axis->threads);
}

/* A clamped thread reads, and discards, what another may be overwriting. In the shared memory of a merged
 * loop that counts as a race. */
static bool overwrites_shared_memory(const Emitter *e) {
    for (int i = 0; e->target->gpu && i < fusion_result_count(e->fusion); i++)
        if (fusion_in_place(e->fusion, i) >= 0 && LLVMTypeOf(e->results[i].base) == LLVMTypeOf(e->scratch))
            return true;
    return false;
}

/* Keeps `count` neighbours from `*start` on below `limit`, if they are wholly inside or outside. Else the
 * `lanes` of them that the point has are guarded. */
static void confine(Emitter *e, const Index **start, int count, int lanes, int64_t limit, Point *point) {
    IndexPool *pool = e->pool;
    const Index *inside = index_below(pool, index_add(pool, *start, index_lane(pool, lanes)), limit);
    point->real = index_and(pool, point->real, inside);
    if (index_always(inside)) return;
    if (limit % count || index_divisor(*start) % count || overwrites_shared_memory(e)) {
        point->readable = index_and(pool, point->readable, inside);
        return;
    }
    const Index *group =
        index_min(pool, index_div(pool, *start, count), index_constant(pool, limit / count - 1));
    *start = index_scale(pool, group, count);
}

/* The elements of a peeled row that lie in whole aligned vectors wherever the row starts. */
static int64_t middle_of(const SweepAxis *axis) {
    return (axis->extent - (axis->vector - 1)) / axis->vector * axis->vector;
}

/* The other loops have placed the row, so its start tells how many elements come before the middle. */
static void place_on_peeled(RowsEmitter *r, const Index *place, Point *point) {
    IndexPool *pool = r->e->pool;
    const SweepAxis *axis = &r->sweep->axes[r->sweep->lanes];
    const Trip *trip = &r->trips[r->sweep->lanes];
    const Index *head = index_mod(pool, index_scale(pool, point->position, -1), axis->vector);
    confine(r->e, &place, trip->width, trip->width,
            trip->leftover ? axis->extent - middle_of(axis) : middle_of(axis), point);
    if (trip->leftover)
        place = index_scale_add(pool, index_test(pool, index_sub(pool, place, head)), middle_of(axis), place);
    else
        place = index_add(pool, index_add(pool, head, place), index_lane(pool, trip->width));
    point->position = index_add(pool, point->position, place);
}

static void place_on_axis(RowsEmitter *r, int a, int step, Point *point) {
    IndexPool *pool = r->e->pool;
    const SweepAxis *axis = &r->sweep->axes[a];
    const Trip *trip = &r->trips[a];
    const Index *thread = rows_thread(r, axis), *lane = index_lane(pool, trip->width);
    int vector = (int)min64(trip->width, axis->vector); /* joined steps lie where they would alone */
    lane = index_scale_add(pool, index_div(pool, lane, vector), (int64_t)axis->threads * vector,
                           index_mod(pool, lane, vector));
    const Index *offset = index_scale(pool, axis_place(pool, axis, thread, step, trip->unroll), vector);
    const Index *local = index_add(pool, trip->first, offset),
                *global = index_add(pool, trip->global, offset);
    if (r->sweep->peeled && a == r->sweep->lanes) {
        place_on_peeled(r, local, point);
        return;
    }
    if (r->e->target->gpu && vector == trip->width) {
        const Index *origin = index_sub(pool, trip->global, trip->first);
        /* A thread's own steps stay neighbours where they can. */
        bool together =
            !axis->dealt &&
            gcd64(gcd64(axis->span, axis->extent), index_divisor(trip->first)) % trip->unroll == 0;
        int count = together ? trip->unroll : trip->width, within = together ? step : 0;
        local = index_offset(pool, local, -within);
        confine(r->e, &local, count, trip->width, min64(axis->span, axis->extent), point);
        global = index_add(pool, origin, local);
        confine(r->e, &global, count, trip->width, axis->extent, point);
        global = index_offset(pool, global, within);
        local = index_sub(pool, global, origin);
    }
    point->position = index_scale_add(pool, index_add(pool, global, lane), axis->stride, point->position);
    if (axis->row >= 0) point->row_in_tile[axis->row] = index_add(pool, local, lane);
}

Point *rows_points(RowsEmitter *r, bool kept_only, int *count) {
    const Sweep *sweep = r->sweep;
    const Index *always = index_constant(r->e->pool, 1);
    *count = 1;
    for (int a = 0; a < sweep->axis_count; a++)
        *count *= kept_only && sweep->axes[a].reduced ? 1 : r->trips[a].unroll;
    Point *points = NEW_ARRAY(r->e->arena, Point, *count);
    for (int p = 0; p < *count; p++) {
        points[p] = (Point){index_constant(r->e->pool, 0), .readable = always, .real = always};
        int lane_step = -1;
        for (int a = sweep->axis_count - 1, rest = p, weight = 1; a >= 0; a--) {
            if (kept_only && sweep->axes[a].reduced) continue;
            int step = rest % r->trips[a].unroll;
            rest /= r->trips[a].unroll;
            if (a == sweep->lanes)
                lane_step = step;
            else
                place_on_axis(r, a, step, &points[p]);
            if (sweep->axes[a].reduced) continue;
            points[p].kept += step * weight;
            weight *= r->trips[a].unroll;
        }
        if (lane_step >= 0) place_on_axis(r, sweep->lanes, lane_step, &points[p]);
    }
    return points;
}

Coord rows_coord(const RowsEmitter *r, const Stage *stage, const Point *point) {
    return index_unflatten(r->e->pool, stage->domain->rank, stage->domain->dims, point->position);
}

const Index *rows_scratch_offset(const RowsEmitter *r, const Stage *stage, const Point *point, Coord at) {
    return stage_scratch_offset(r->e->pool, &r->plan, stage, point->row_in_tile, at);
}

Buffer rows_scratch(const RowsEmitter *r, const Stage *stage, int leaf) {
    return scratch_buffer(r->e, stage_type(stage, leaf), stage->scratch_offsets[leaf]);
}

static void emit_loops(RowsEmitter *r, int a);

static const Index *origin_of(const RowsEmitter *r, const SweepAxis *axis) {
    return axis->row < 0 ? index_constant(r->e->pool, 0) : r->origins[axis->row];
}

/* The same number as a new variable, in a range that the code around it has made sure of. The simplifier goes
 * by ranges alone. */
static const Index *restate(Emitter *e, const Index *index, int64_t step, int64_t lo, int64_t hi) {
    if (index->lo >= lo && index->hi <= hi) return index;
    int64_t unit = gcd64(index_divisor(index), step);
    Value units = emit_index(e, index_div(e->pool, index, unit), 64);
    return index_scale(
        e->pool, emit_variable(e, units, ceil_div(max64(lo, index->lo), unit), min64(hi, index->hi) / unit),
        unit);
}

/* Runs the trips from `from` to `to`. A short last tile bounds its trips only at run time, so the position is
 * restated with its true range, on which the simplifier relies. */
static void emit_trips(RowsEmitter *r, int a, const Index *from, const Index *to, int unroll) {
    Emitter *e = r->e;
    const SweepAxis *axis = &r->sweep->axes[a];
    int64_t step = (int64_t)axis->threads * axis->vector * unroll;
    if (from == to || from->lo >= to->hi) return;
    bool once = index_is_constant(from) && index_is_constant(to) && to->lo == from->lo + 1;
    Loop loop = once ? (Loop){from} : loop_begin(e, from, to);
    const Index *first = index_scale(e->pool, loop.counter, step),
                *global = index_add(e->pool, origin_of(r, axis), first);
    if (!e->target->gpu) global = restate(e, global, step, 0, max64(0, axis->extent - step));
    bool joined = r->sweep->joined && a == r->sweep->lanes;
    r->trips[a] = (Trip){first, global, joined ? 1 : unroll, axis->vector * (joined ? unroll : 1)};
    emit_loops(r, a + 1);
    if (!once) loop_end(e, &loop);
}

/* What whole trips leave of the lanes, in the last tile. */
static void emit_tail(RowsEmitter *r, int a) {
    Emitter *e = r->e;
    const SweepAxis *axis = &r->sweep->axes[a];
    int64_t last_origin = (axis->extent - 1) / axis->span * axis->span;
    int64_t rest = (axis->extent - last_origin) % axis_step(axis);
    if (!rest) return;
    Branch last = {0};
    if (last_origin)
        last = if_begin(e, emit_condition(e, index_test(e->pool, index_offset(e->pool, origin_of(r, axis),
                                                                              -last_origin))));
    while (rest) {
        int width = (int)min64(rest, axis->vector);
        r->trips[a] = (Trip){index_constant(e->pool, axis->extent - rest - last_origin),
                             index_constant(e->pool, axis->extent - rest), 1, width};
        emit_loops(r, a + 1);
        rest -= width;
    }
    if (last_origin) if_end(e, &last);
}

/* A long innermost loop's whole trips need no guard, and its last takes only the steps that are left. What
 * that one computes is not kept for later sweeps, whose loops need the registers. */
static void emit_gpu_axis(RowsEmitter *r, int a) {
    IndexPool *pool = r->e->pool;
    const SweepAxis *axis = &r->sweep->axes[a];
    bool peeled = r->sweep->peeled && a == r->sweep->lanes;
    int64_t step = axis_step(axis), length = peeled ? middle_of(axis) : min64(axis->span, axis->extent);
    bool shortened = a == r->sweep->axis_count - 1 && axis->row < 0 && length >= 2 * step;
    int64_t trips = shortened ? length / step : ceil_div(length, step);
    emit_trips(r, a, index_constant(pool, 0), index_constant(pool, trips), axis->unroll);
    if (trips * step < length) {
        const Index *first = index_constant(pool, trips * step);
        r->trips[a] = (Trip){first, first, (int)ceil_div(length % step, step / axis->unroll), axis->vector};
        scope_begin(r->e);
        emit_loops(r, a + 1);
        scope_end(r->e);
    }
    for (int64_t done = 0; peeled && done < axis->extent - length; done += axis->threads) {
        r->trips[a] = (Trip){index_constant(pool, done), index_constant(pool, done), 1, 1, .leftover = true};
        emit_loops(r, a + 1);
    }
}

static void emit_cpu_axis(RowsEmitter *r, int a) {
    IndexPool *pool = r->e->pool;
    const SweepAxis *axis = &r->sweep->axes[a];
    const Index *zero = index_constant(pool, 0);
    int64_t step = axis_step(axis), span = min64(axis->span, axis->extent);
    const Index *length = index_min(pool, index_constant(pool, span),
                                    index_sub(pool, index_constant(pool, axis->extent), origin_of(r, axis)));
    const Index *whole = index_div(pool, length, step);
    emit_trips(r, a, zero, whole, axis->unroll);
    if (a == r->sweep->lanes)
        emit_tail(r, a);
    else if (span % step || axis->extent % step)
        emit_trips(r, a, index_scale(pool, whole, step), length, 1);
}

/* In the interior the positions have narrower ranges, which makes guards vanish. */
static void emit_body(RowsEmitter *r) {
    Emitter *e = r->e;
    const int64_t *box = r->sweep->interior.at;
    int count = r->sweep->interior.count / 2;
    const Index *inside = index_constant(e->pool, 1);
    int64_t steps[MAX_LOOPS];
    for (int a = 0; a < count; a++, box += 2) {
        steps[a] = (int64_t)r->trips[a].unroll * r->trips[a].width;
        inside =
            index_and(e->pool, inside, index_within(e->pool, r->trips[a].global, box[0], box[1] - steps[a]));
    }
    if (index_is_constant(inside)) {
        rows_emit_trip(r);
        return;
    }
    Branch edge = if_rarely(e, emit_condition(e, index_not(e->pool, inside)));
    rows_emit_trip(r);
    if_else(e, &edge);
    const Index *anywhere[MAX_LOOPS];
    box = r->sweep->interior.at;
    for (int a = 0; a < count; a++, box += 2) {
        anywhere[a] = r->trips[a].global;
        r->trips[a].global = restate(e, anywhere[a], steps[a], box[0], box[1] - steps[a]);
    }
    rows_emit_trip(r);
    for (int a = 0; a < count; a++) r->trips[a].global = anywhere[a];
    if_end(e, &edge);
}

static void emit_loops(RowsEmitter *r, int a) {
    bool accumulates = r->sweep->reduces && a == r->sweep->inner;
    if (accumulates) reduce_begin(r);
    if (a == r->sweep->axis_count)
        emit_body(r);
    else
        (r->e->target->gpu ? emit_gpu_axis : emit_cpu_axis)(r, a);
    if (accumulates) reduce_end(r);
}

/* The plan has proved that a stage is read within the reader's own row. */
static Value read_scratch(Emitter *e, void *context, Instr *instr, int leaf, Coord at, const Index *guard) {
    const RowsEmitter *r = context;
    const Stage *stage = r->plan.stage_of[instr->id];
    return emit_load(e, rows_scratch(r, stage, leaf), rows_scratch_offset(r, stage, r->point, at), guard);
}

static void note_long_runs(RowsEmitter *r) {
    enum { LONG_RUN_BYTES = 1024 };
    const SweepAxis *lanes = &r->sweep->axes[r->sweep->lanes];
    for (Buffer *result = r->e->results; result < r->e->results + fusion_result_count(r->e->fusion); result++)
        result->long_runs = min64(lanes->span, lanes->extent) * type_bytes(result->type) >= LONG_RUN_BYTES;
}

static void emit_sweeps(RowsEmitter *r, const Index *tile) {
    Emitter *e = r->e;
    r->origins = rows_origins(e->pool, &r->plan, tile);
    for (int w = 0; w < r->plan.sweeps.count; w++) {
        r->sweep = r->plan.sweeps.at[w];
        prefetch_begin(r);
        note_long_runs(r);
        if (w && e->target->gpu) emit_barrier(e);
        emit_loops(r, 0);
        for (int s = 0; s < r->sweep->stages.count; s++)
            if (r->sweep->stages.at[s]->in_scratch)
                emit_supply(e, r->sweep->stages.at[s]->instr, read_scratch, r);
    }
}

/* One barrier starts a round: its excerpts have arrived, and the round before is done with scratch. */
static void emit_round(RowsEmitter *r, const Index *round) {
    Emitter *e = r->e;
    int64_t tiles = r->plan.tiles, blocks = r->plan.launch.tiles;
    const Index *tile = restate(e, index_scale_add(e->pool, round, blocks, e->tile), 1, 0, tiles - 1);
    excerpts_await(r, tile, round);
    if (e->target->gpu && (r->plan.excerpts.count || (blocks < tiles && r->plan.launch.scratch_bytes)))
        emit_barrier(e);
    if (blocks < tiles && r->plan.excerpts.count) {
        const Index *next = index_offset(e->pool, tile, blocks);
        Branch more = if_begin(e, emit_condition(e, index_below(e->pool, next, tiles)));
        excerpts_fetch(r, restate(e, next, 1, 0, tiles - 1), index_offset(e->pool, round, 1));
        if_end(e, &more);
    }
    emit_sweeps(r, tile);
}

static void emit_riders(Emitter *e) {
    for (int result = 0; result < fusion_result_count(e->fusion); result++) {
        if (!fusion_is_rider(e->fusion, result)) continue;
        const Index *first = index_below(e->pool, index_add(e->pool, e->tile, e->thread), 1);
        emit_result(e, result, NULL, first, emit_element(e, fusion_result(e->fusion, result), NULL, NULL));
    }
}

void emit_rows(Emitter *e) {
    RowsEmitter *r = NEW(e->arena, RowsEmitter);
    r->e = e;
    Status status = rows_read(e->pool, e->target, e->fusion, &r->plan);
    if (status) fail(status);
    const Index *zero = index_constant(e->pool, 0);
    const Index *later = index_sub(e->pool, index_constant(e->pool, r->plan.tiles - 1), e->tile);
    excerpts_fetch(r, e->tile, zero);
    emit_riders(e);
    Loop rounds =
        loop_begin(e, zero, index_offset(e->pool, index_div(e->pool, later, r->plan.launch.tiles), 1));
    emit_round(r, rounds.counter);
    loop_end(e, &rounds);
}
