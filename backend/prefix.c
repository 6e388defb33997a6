/* The skeleton of a prefix fusion, for both targets. Along a line, a step is scanned within each vector, then
 * across the threads of a warp, then across the warps, and is added to what the steps before it carry. */
#include "ir/plan/prefix.h"

#include "backend/emitter.h"

typedef struct Scanner {
    Emitter *e;
    PrefixPlan plan;
    Value *carry; /* locals */
} Scanner;

static Value *new_values(const Scanner *s) {
    return NEW_ARRAY(s->e->arena, Value, s->plan.count);
}

static Value *combine(const Scanner *s, const Value *earlier, const Value *later) {
    int count = s->plan.count;
    Value *arguments = NEW_ARRAY(s->e->arena, Value, 2 * count), *results = new_values(s);
    for (int k = 0; k < count; k++) {
        arguments[k] = earlier[k];
        arguments[count + k] = later[k];
    }
    emit_apply(s->e, attr_callee(s->plan.prefix, ATTR_TO_APPLY), arguments, results);
    return results;
}

/* `later` with `earlier` before it, where the condition holds. */
static Value *combine_where(const Scanner *s, const Index *condition, const Value *earlier,
                            const Value *later) {
    Value *results = combine(s, earlier, later);
    for (int k = 0; k < s->plan.count; k++)
        results[k] = emit_select(s->e, emit_condition(s->e, condition), results[k], later[k]);
    return results;
}

static Value *last_lanes(const Scanner *s, const Value *values) {
    Value *last = new_values(s);
    for (int k = 0; k < s->plan.count; k++)
        last[k] = emit_lanes(s->e, values[k], value_lanes(values[k]) - 1, 1);
    return last;
}

static Value *shuffled(const Scanner *s, Shuffle how, const Value *values, int distance) {
    Value *moved = new_values(s);
    for (int k = 0; k < s->plan.count; k++)
        moved[k] = emit_shuffle(s->e, how, values[k], emit_integer(s->e, 32, distance));
    return moved;
}

static Value *scan_lanes(const Scanner *s, Value *values) {
    Emitter *e = s->e;
    int width = s->plan.vector, *from = NEW_ARRAY(e->arena, int, width);
    for (int distance = 1; distance < width; distance *= 2) {
        Value *earlier = new_values(s);
        for (int i = 0; i < width; i++) from[i] = (int)max64(0, i - distance);
        for (int k = 0; k < s->plan.count; k++)
            earlier[k] = emit_permute(e, emit_splat(e, values[k], width), NULL, width, from);
        values = combine_where(
            s, index_test(e->pool, index_offset(e->pool, index_lane(e->pool, width), -distance)), earlier,
            values);
    }
    return values;
}

/* Within each `width` neighbouring threads of a warp. */
static Value *scan_warp(const Scanner *s, Value *values, int width) {
    IndexPool *pool = s->e->pool;
    const Index *lane = index_mod(pool, s->e->thread, width);
    for (int distance = 1; distance < width; distance *= 2)
        values = combine_where(s, index_test(pool, index_offset(pool, lane, -distance)),
                               shuffled(s, SHUFFLE_UP, values, distance), values);
    return values;
}

static Value *from_lane(const Scanner *s, const Value *values, const Index *lane) {
    Value *moved = new_values(s);
    for (int k = 0; k < s->plan.count; k++)
        moved[k] = emit_shuffle(s->e, SHUFFLE_FROM, values[k], emit_index(s->e, lane, 32));
    return moved;
}

/* Adds `more` to what comes before, except at place 0. */
static void extend(const Scanner *s, Value **before, const Value *more, const Index *place) {
    Value *longer = combine(s, *before, more),
          is_first = emit_condition(s->e, index_below(s->e->pool, place, 1));
    for (int k = 0; k < s->plan.count; k++) longer[k] = emit_select(s->e, is_first, (*before)[k], longer[k]);
    *before = longer;
}

/* Each lane gets the total of the warp with its number. */
static Value *exchange_totals(const Scanner *s, const Value *in_warp, const Index *warp, const Index *lane) {
    Emitter *e = s->e;
    int warp_size = e->target->warp_size, warps = s->plan.team / warp_size;
    Value *totals = new_values(s);
    for (int step = 0; step < 2; step++) {
        for (int k = 0; k < s->plan.count; k++) {
            Buffer slots =
                scratch_buffer(e, s->plan.prefix->operands[k]->shape->type, 16 * (int64_t)warps * k);
            if (!step)
                emit_store(e, slots, warp, index_within(e->pool, lane, warp_size - 1, warp_size - 1),
                           in_warp[k]);
            if (step) totals[k] = emit_load(e, slots, index_clamp(e->pool, lane, 0, warps - 1), NULL);
        }
        emit_barrier(e);
    }
    return totals;
}

/* Given each thread's total, turns `before` into all that precedes the thread, and returns the team's total.
 */
static Value *scan_team(const Scanner *s, Value *totals, Value **before) {
    IndexPool *pool = s->e->pool;
    int warp_size = s->e->target->warp_size, width = (int)min64(s->plan.team, warp_size),
        warps = s->plan.team / width;
    const Index *lane = index_mod(pool, s->e->thread, warp_size), *member = index_mod(pool, lane, width);
    const Index *last = index_offset(pool, index_sub(pool, lane, member), width - 1);
    Value *in_warp = scan_warp(s, totals, width), *scanned = in_warp;
    if (warps > 1) {
        const Index *warp = index_div(pool, s->e->thread, warp_size);
        scanned = scan_warp(s, exchange_totals(s, in_warp, warp, lane), (int)power_of_two_above(warps));
        extend(s, before, from_lane(s, scanned, index_clamp(pool, index_offset(pool, warp, -1), 0, warps)),
               warp);
        last = index_constant(pool, warps - 1);
    }
    extend(s, before, shuffled(s, SHUFFLE_UP, in_warp, 1), member);
    return from_lane(s, scanned, last);
}

static Read element_of(const Scanner *s, const Index *line, const Index *position) {
    IndexPool *pool = s->e->pool;
    const PrefixPlan *plan = &s->plan;
    const Index *guard =
        index_and(pool, index_below(pool, line, plan->lines), index_below(pool, position, plan->length));
    if (attr_int(plan->prefix, ATTR_IS_REVERSE, false))
        position = index_sub(pool, index_constant(pool, plan->length - 1), position);
    return (Read){line_element(pool, plan->shape, plan->dim, line, position), guard};
}

static Value *scan_step(const Scanner *s, Value *values) {
    const PrefixPlan *plan = &s->plan;
    Value *carried = new_values(s);
    for (int k = 0; k < plan->count; k++) carried[k] = local_get(s->e, s->carry[k]);
    Value *before = carried, *total = values;
    if (plan->along) {
        values = scan_lanes(s, values);
        total = last_lanes(s, values);
        if (plan->team > 1) total = scan_team(s, total, &before);
    }
    carried = combine(s, carried, total);
    for (int k = 0; k < plan->count; k++) local_set(s->e, s->carry[k], carried[k]);
    return plan->along ? combine(s, before, values) : carried;
}

/* `unroll` steps, of which the first takes `position`. Their loads come first, to be in flight together. */
static void emit_steps(const Scanner *s, const Index *line, const Index *position, int64_t stride) {
    Emitter *e = s->e;
    const PrefixPlan *plan = &s->plan;
    Read at[PREFIX_MOST_UNROLLED];
    Value *values = NEW_ARRAY(e->arena, Value, plan->unroll * plan->count), *next = values;
    for (int i = 0; i < plan->unroll; i++) {
        at[i] = element_of(s, line, index_offset(e->pool, position, i * stride));
        for (int k = 0; k < plan->count; k++)
            emit_loads_ahead(e, plan->prefix->operands[k], at[i].at, at[i].guard);
    }
    for (int i = 0; i < plan->unroll; i++)
        for (int k = 0; k < plan->count; k++)
            *next++ = emit_element(e, plan->prefix->operands[k], at[i].at, at[i].guard);
    for (Value *step = values; step < next; step += plan->count) {
        const Value *scanned = scan_step(s, step);
        for (int k = 0; k < plan->count; k++) step[k] = scanned[k];
    }
    emit_epilogues(e, plan->prefix, plan->unroll, at, values);
}

void emit_prefix(Emitter *e) {
    Scanner s = {e};
    Status status = prefix_read(e->target, e->fusion, &s.plan);
    if (status) fail(status);
    const PrefixPlan *plan = &s.plan;
    IndexPool *pool = e->pool;
    s.carry = new_values(&s);
    for (int k = 0; k < plan->count; k++) {
        Instr *init = plan->prefix->operands[plan->count + k];
        s.carry[k] = emit_local(e, register_type(e, init->shape->type, plan->along ? 1 : plan->vector));
        local_set(e, s.carry[k], emit_element(e, init, NULL, NULL));
    }
    const Index *lane = index_lane(pool, plan->vector), *first = index_constant(pool, 0);
    const Index *line = index_scale_add(pool, e->tile, e->launch.threads / plan->team,
                                        index_div(pool, e->thread, plan->team));
    if (plan->along)
        first = index_scale_add(pool, index_mod(pool, e->thread, plan->team), plan->vector, lane);
    else
        line = index_scale_add(pool, line, plan->vector, lane);
    int64_t step = plan->along ? (int64_t)plan->team * plan->vector : 1;
    Loop loop = loop_times(e, ceil_div(plan->length, step * plan->unroll));
    emit_steps(&s, line, index_scale_add(pool, loop.counter, step * plan->unroll, first), step);
    loop_end(e, &loop);
}
