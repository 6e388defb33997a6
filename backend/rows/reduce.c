/* The reductions of a sweep. Each thread accumulates in registers; then lanes are folded, threads of a warp
 * meet by shuffles, and warps meet in shared memory, always in the same order. */
#include "backend/rows/rows.h"

#include "ir/build.h"
#include "ir/plan/access.h"

static bool is_reduce(const Stage *stage) {
    return stage->instr->op == OP_REDUCE;
}

/* pair[0..leaves) = body(pair[0..leaves), pair[leaves..)) */
static void combine(Emitter *e, const Stage *stage, Value *pair) {
    Value *results = NEW_ARRAY(e->arena, Value, stage->leaves);
    emit_apply(e, attr_callee(stage->instr, ATTR_TO_APPLY), pair, results);
    for (int leaf = 0; leaf < stage->leaves; leaf++) pair[leaf] = results[leaf];
}

static int accumulator_width(const RowsEmitter *r) {
    const SweepAxis *lanes = &r->sweep->axes[r->sweep->lanes];
    return lanes->reduced ? lanes->vector : r->trips[r->sweep->lanes].width;
}

/* Whether the reduced loops outside the kept ones are at their first trip, or at their last. */
static const Index *outer_loops_at(const RowsEmitter *r, bool last) {
    const Index *condition = index_constant(r->e->pool, 1);
    for (int a = 0; a < r->sweep->inner; a++) {
        int64_t trip = last ? r->sweep->axes[a].extent - 1 : 0;
        if (r->sweep->axes[a].reduced)
            condition =
                index_and(r->e->pool, condition, index_within(r->e->pool, r->trips[a].first, trip, trip));
    }
    return condition;
}

static Coord result_coord(const RowsEmitter *r, const Stage *stage, const Point *point) {
    return reduce_result_coord(r->e->pool, stage->instr, rows_coord(r, stage, point));
}

static void start_accumulators(RowsEmitter *r, const Stage *stage, const Point *point, Value *locals) {
    Emitter *e = r->e;
    const Index *resumed = index_not(e->pool, outer_loops_at(r, false));
    r->point = point;
    for (int leaf = 0; leaf < stage->leaves; leaf++) {
        locals[leaf] = emit_local(e, register_type(e, stage_type(stage, leaf), accumulator_width(r)));
        local_set(e, locals[leaf], emit_element(e, stage->instr->operands[stage->leaves + leaf], NULL, NULL));
    }
    if (index_never(resumed)) return;
    Branch branch = if_begin(e, emit_condition(e, resumed));
    const Index *offset = rows_scratch_offset(r, stage, point, result_coord(r, stage, point));
    for (int leaf = 0; leaf < stage->leaves; leaf++)
        local_set(e, locals[leaf], emit_load(e, rows_scratch(r, stage, leaf), offset, point->real));
    if_end(e, &branch);
}

void reduce_begin(RowsEmitter *r) {
    int count;
    const Point *points = rows_points(r, true, &count);
    r->accumulators = NEW_ARRAY(r->e->arena, Value *, r->sweep->stages.count);
    for (int s = 0; s < r->sweep->stages.count; s++) {
        const Stage *stage = r->sweep->stages.at[s];
        r->accumulators[s] = NEW_ARRAY(r->e->arena, Value, count * stage->leaves);
        for (int p = 0; p < count && is_reduce(stage); p++)
            start_accumulators(r, stage, &points[p], r->accumulators[s] + (size_t)p * stage->leaves);
    }
}

static bool sums_products(const RowsEmitter *r, const Stage *stage) {
    const Instr *term = stage->instr->operands[0];
    return stage->leaves == 1 && term->op == OP_MULTIPLY && !r->plan.stage_of[term->id] &&
           reducer_op(attr_callee(stage->instr, ATTR_TO_APPLY)) == OP_ADD;
}

void reduce_step(RowsEmitter *r, int stage_in_sweep, const Point *point) {
    Emitter *e = r->e;
    const Stage *stage = r->sweep->stages.at[stage_in_sweep];
    int leaves = stage->leaves, width = r->trips[r->sweep->lanes].width,
        unused = accumulator_width(r) - width;
    const Value *locals = r->accumulators[stage_in_sweep] + (size_t)point->kept * leaves;
    Coord at = rows_coord(r, stage, point);
    Value *pair = NEW_ARRAY(e->arena, Value, 2 * leaves);
    for (int leaf = 0; leaf < leaves; leaf++)
        pair[leaf] = emit_lanes(e, local_get(e, locals[leaf]), 0, width);
    if (sums_products(r, stage)) {
        Instr *const *factors = stage->instr->operands[0]->operands;
        Value a = emit_element(e, factors[0], at, point->readable),
              b = emit_element(e, factors[1], at, point->readable);
        pair[0] = emit_multiply_add(e, stage_type(stage, 0), a, b, pair[0]);
    } else {
        for (int leaf = 0; leaf < leaves; leaf++)
            pair[leaves + leaf] = emit_element(e, stage->instr->operands[leaf], at, point->readable);
        combine(e, stage, pair);
    }
    for (int leaf = 0; leaf < leaves; leaf++) {
        Value before = local_get(e, locals[leaf]), after = emit_splat(e, pair[leaf], width);
        if (unused) after = emit_join(e, 2, (Value[]){after, emit_lanes(e, before, width, unused)});
        if (!index_always(point->real)) after = emit_select(e, emit_condition(e, point->real), after, before);
        local_set(e, locals[leaf], after);
    }
}

static void fold_within_warp(RowsEmitter *r, const Stage *stage, Value *pair) {
    Emitter *e = r->e;
    const Sweep *sweep = r->sweep;
    int leaves = stage->leaves;
    for (int half = sweep->axes[sweep->lanes].reduced ? accumulator_width(r) / 2 : 0; half; half /= 2) {
        for (int leaf = 0; leaf < leaves; leaf++) {
            Value all = emit_splat(e, pair[leaf], 2 * half);
            pair[leaf] = emit_lanes(e, all, 0, half);
            pair[leaves + leaf] = emit_lanes(e, all, half, half);
        }
        combine(e, stage, pair);
    }
    for (const SweepAxis *axis = sweep->axes; axis < sweep->axes + sweep->axis_count; axis++) {
        int end = (int)min64(e->target->warp_size, (int64_t)axis->thread_stride * axis->threads);
        for (int distance = axis->thread_stride; axis->reduced && distance < end; distance *= 2) {
            for (int leaf = 0; leaf < leaves; leaf++)
                pair[leaves + leaf] =
                    emit_shuffle(e, SHUFFLE_XOR, pair[leaf], emit_number(e, TYPE_S32, distance));
            combine(e, stage, pair);
        }
    }
}

/* Whether this thread is the first of those that share its accumulators: in its warp, or in the block. */
static const Index *leads(const RowsEmitter *r, bool in_warp) {
    IndexPool *pool = r->e->pool;
    const Index *first = index_constant(pool, 1);
    for (const SweepAxis *axis = r->sweep->axes; axis < r->sweep->axes + r->sweep->axis_count; axis++) {
        int among = in_warp ? axis->threads / axis_warps(axis, r->e->target->warp_size) : axis->threads;
        if (axis->reduced)
            first =
                index_and(pool, first, index_below(pool, index_mod(pool, rows_thread(r, axis), among), 1));
    }
    return first;
}

/* Where a warp leaves an accumulator. `warp` NULL means this thread's own; `warps` gets their number. */
static const Index *partial_slot(const RowsEmitter *r, Type type, const Point *point, const Index *warp,
                                 int *warps) {
    IndexPool *pool = r->e->pool;
    const Index *own = index_constant(pool, 0), *thread = own;
    int64_t threads = 1;
    *warps = 1;
    for (const SweepAxis *axis = r->sweep->axes; axis < r->sweep->axes + r->sweep->axis_count; axis++) {
        int spread = axis_warps(axis, r->e->target->warp_size);
        if (axis->reduced) {
            own = index_scale_add(pool, own, spread,
                                  index_div(pool, rows_thread(r, axis), axis->threads / spread));
            *warps *= spread;
        } else {
            thread = index_scale_add(pool, thread, axis->threads, rows_thread(r, axis));
            threads *= axis->threads;
        }
    }
    int width = r->sweep->axes[r->sweep->lanes].reduced ? 1 : accumulator_width(r);
    const Index *slot = index_offset(pool, warp ? warp : own, (int64_t)point->kept * *warps);
    /* A thread's lanes lie in pieces of one access, so that neighbouring threads meet in no bank. */
    int piece = (int)min64(width, max64(1, r->e->target->vector_bytes / type_bytes(type)));
    const Index *lane = index_lane(pool, width);
    slot = index_scale_add(pool, slot, width / piece, index_div(pool, lane, piece));
    return index_scale_add(pool, index_scale_add(pool, slot, threads, thread), piece,
                           index_mod(pool, lane, piece));
}

static Buffer partials(const RowsEmitter *r, const Stage *stage, int leaf) {
    return scratch_buffer(r->e, stage_type(stage, leaf), stage->partial_offsets[leaf]);
}

static void finish(RowsEmitter *r, const Stage *stage, const Point *point, Value *pair) {
    Emitter *e = r->e;
    for (int warp = 1, warps = stage->partial_offsets ? 2 : 1; warp < warps; warp++) {
        for (int leaf = 0; leaf < stage->leaves; leaf++) {
            const Index *slot =
                partial_slot(r, stage_type(stage, leaf), point, index_constant(e->pool, warp), &warps);
            pair[stage->leaves + leaf] = emit_load(e, partials(r, stage, leaf), slot, NULL);
        }
        combine(e, stage, pair);
    }
    Coord at = result_coord(r, stage, point);
    for (int leaf = 0; leaf < stage->leaves; leaf++) {
        if (stage->in_scratch)
            emit_store(e, rows_scratch(r, stage, leaf), rows_scratch_offset(r, stage, point, at), point->real,
                       pair[leaf]);
        if (stage->results[leaf] >= 0)
            emit_result(e, stage->results[leaf], at, index_and(e->pool, point->real, outer_loops_at(r, true)),
                        pair[leaf]);
    }
}

static bool repeats(const RowsEmitter *r) {
    for (int a = 0; a < r->sweep->inner; a++)
        if (axis_trips(&r->sweep->axes[a]) > 1) return true;
    return false;
}

/* The kept loop whose unrolled steps are all the accumulators, as many as each has lanes; or -1. */
static int square_axis(const RowsEmitter *r, int count) {
    const Sweep *sweep = r->sweep;
    if (r->e->target->gpu || !sweep->axes[sweep->lanes].reduced || count != accumulator_width(r) ||
        count == 1)
        return -1;
    for (int a = 0; a < sweep->axis_count; a++)
        if (!sweep->axes[a].reduced && r->trips[a].unroll == count) return a;
    return -1;
}

/* Folds `width` accumulators of `width` lanes into one, in pairs[0], whose lane i is the fold of accumulator
 * i. Each round halves their number by combining even with odd places: single lanes within groups of 16
 * bytes, and then whole groups, so that each shuffle is one instruction. */
static void fold_square(Emitter *e, const Stage *stage, int width, Value **pairs) {
    int group = (int)min64(width, max64(1, 16 / type_bytes(stage_type(stage, 0)))), leaves = stage->leaves;
    int *from = NEW_ARRAY(e->arena, int, width);
    for (int round = 1; round < width; round *= 2) {
        for (size_t k = 0; k < (size_t)(width / round / 2); k++) {
            Value *pair = NEW_ARRAY(e->arena, Value, 2 * leaves);
            for (int odd = 0; odd < 2; odd++) {
                for (int i = 0; i < width; i++) {
                    int base = i / group * group, twice = 2 * (i % group) + odd;
                    from[i] = round < group ? twice / group * width + base + twice % group
                                            : 2 * base + odd * group + i % group;
                }
                for (int leaf = 0; leaf < leaves; leaf++)
                    pair[odd * leaves + leaf] =
                        emit_permute(e, pairs[2 * k][leaf], pairs[2 * k + 1][leaf], width, from);
            }
            combine(e, stage, pair);
            pairs[k] = pair;
        }
    }
}

static Value *read_accumulators(const RowsEmitter *r, int stage_in_sweep, int step) {
    int leaves = r->sweep->stages.at[stage_in_sweep]->leaves;
    Value *pair = NEW_ARRAY(r->e->arena, Value, 2 * leaves);
    for (int leaf = 0; leaf < leaves; leaf++)
        pair[leaf] = local_get(r->e, r->accumulators[stage_in_sweep][step * leaves + leaf]);
    return pair;
}

/* Short rows would spend longer on folding their lanes one row at a time than on everything else. */
static void finish_square(RowsEmitter *r, const SweepAxis *axis, Point point, int width) {
    Emitter *e = r->e;
    const Index *lane = index_lane(e->pool, width);
    /* The point's lanes, which ran along the reduced loop, now run along the kept one. */
    point.position = index_scale_add(e->pool, lane, axis->stride, index_of_lanes(e, point.position, 0, 1));
    if (axis->row >= 0) point.row_in_tile[axis->row] = index_add(e->pool, point.row_in_tile[axis->row], lane);
    Value **pairs = NEW_ARRAY(e->arena, Value *, width);
    for (int s = 0; s < r->sweep->stages.count; s++) {
        const Stage *stage = r->sweep->stages.at[s];
        if (!is_reduce(stage)) continue;
        for (int step = 0; step < width; step++) pairs[step] = read_accumulators(r, s, step);
        fold_square(e, stage, width, pairs);
        finish(r, stage, &point, pairs[0]);
    }
}

void reduce_end(RowsEmitter *r) {
    Emitter *e = r->e;
    int count, warps, stage_count = r->sweep->stages.count;
    const Point *points = rows_points(r, true, &count);
    if (square_axis(r, count) >= 0) {
        finish_square(r, &r->sweep->axes[square_axis(r, count)], points[0], count);
        return;
    }
    Value **pairs = NEW_ARRAY(e->arena, Value *, count * stage_count);
    bool warps_meet = false;
    for (int i = 0; i < count * stage_count; i++) {
        const Stage *stage = r->sweep->stages.at[i / count];
        if (!is_reduce(stage)) continue;
        pairs[i] = read_accumulators(r, i / count, i % count);
        fold_within_warp(r, stage, pairs[i]);
        for (int leaf = 0; leaf < stage->leaves && stage->partial_offsets; leaf++) {
            emit_store(e, partials(r, stage, leaf),
                       partial_slot(r, stage_type(stage, leaf), &points[i % count], NULL, &warps),
                       leads(r, true), pairs[i][leaf]);
            warps_meet = true;
        }
    }
    if (warps_meet) emit_barrier(e);
    const Index *leader = leads(r, false);
    Branch branch = index_always(leader) ? (Branch){0} : if_begin(e, emit_condition(e, leader));
    for (int i = 0; i < count * stage_count; i++)
        if (pairs[i]) finish(r, r->sweep->stages.at[i / count], &points[i % count], pairs[i]);
    if (!index_always(leader)) if_end(e, &branch);
    if (warps_meet && repeats(r)) emit_barrier(e);
}
