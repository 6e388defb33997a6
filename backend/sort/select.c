/* Top-k. The line is dealt out to groups, a vector at a time so that loads are contiguous. The k-th best of
 * the groups' best records is a bound that at least k records reach, and usually few more. Only those, the
 * candidates, are sorted. */
#include "backend/sort/sort.h"

static Value better(const Sorter *s, Value a, Value b) {
    return emit_select(s->e, record_before(s, a, b), a, b);
}

/* A CPU's lanes are groups. A GPU's lie within one. */
static const Index *member(const Sorter *s, const Index *group, const Index *round) {
    IndexPool *pool = s->e->pool;
    return index_scale_add(pool, index_scale_add(pool, round, s->plan.tile, group), s->plan.vector,
                           index_lane(pool, s->plan.vector));
}

static void find_best_records(const Sorter *s) {
    enum { TOGETHER = 4 };
    Emitter *e = s->e;
    const SortPlan *plan = &s->plan;
    Shared shared = shared_begin(s, index_constant(e->pool, plan->tile / record_lanes(s)));
    const Index *group = with_lanes(s, shared.number);
    LLVMTypeRef type = register_type(e, plan->record, record_lanes(s));
    Value best = emit_local(e, type);
    local_set(e, best, LLVMConstAllOnes(type));
    /* A GPU takes several whole rounds together, which need no guards, and then the rest. */
    int64_t round = plan->tile * plan->vector, together = e->target->gpu ? TOGETHER : 1, done = 0;
    for (; done * round < plan->extent; together = 1) {
        int64_t trips =
            together > 1 ? plan->extent / (round * together) : ceil_div(plan->extent, round) - done;
        if (!trips) continue;
        Loop loop = loop_times(e, trips);
        const Index *positions[TOGETHER];
        for (int i = 0; i < together; i++) {
            positions[i] = member(
                s, group, index_offset(e->pool, index_scale(e->pool, loop.counter, together), done + i));
            load_key_ahead(s, positions[i]);
        }
        for (int i = 0; i < together; i++) {
            Value records = make_record(s, positions[i]);
            for (int lane = 0; lane < plan->vector; lane++)
                local_set(e, best,
                          better(s, emit_lanes(e, records, lane, record_lanes(s)), local_get(e, best)));
        }
        loop_end(e, &loop);
        done += trips * together;
    }
    record_store(s, index_constant(e->pool, 0), group, local_get(e, best));
    shared_end(s, &shared);
}

static const Index *next_place(const Sorter *s, Value step) {
    Value place = emit_atomic(s->e, OP_ADD, s->counters, index_constant(s->e->pool, 0), step);
    return emit_variable(s->e, place, 0, s->plan.capacity);
}

/* Goes through the line again. A record that is not kept is overwritten by the next. */
static void find_cpu_candidates(const Sorter *s, Value bound) {
    Emitter *e = s->e;
    int lanes = record_lanes(s);
    Loop loop = loop_times(e, ceil_div(s->plan.extent, lanes));
    Value records = make_record(s, with_lanes(s, loop.counter));
    Value wanted = LLVMBuildNot(e->builder, record_before(s, emit_splat(e, bound, lanes), records), "");
    Branch any = if_rarely(e, emit_any(e, wanted));
    for (int lane = 0; lane < lanes; lane++) {
        Value step = LLVMBuildZExt(e->builder, emit_lanes(e, wanted, lane, 1), integer_type(e, 32, 1), "");
        record_store(s, index_constant(e->pool, 0), next_place(s, step), emit_lanes(e, records, lane, 1));
    }
    if_end(e, &any);
    loop_end(e, &loop);
}

/* Reads again only the k groups whose best records lead in `half`, and writes to the other half. */
static void find_gpu_candidates(const Sorter *s, const Index *half, Value bound) {
    Emitter *e = s->e;
    IndexPool *pool = e->pool;
    const SortPlan *plan = &s->plan;
    Shared shared =
        shared_begin(s, index_constant(pool, plan->kept * ceil_div(plan->extent, plan->tile * plan->vector)));
    const Index *leader =
        record_position(s, record_load(s, half, index_mod(pool, shared.number, plan->kept)));
    const Index *group = index_mod(pool, index_div(pool, leader, plan->vector), plan->tile);
    Value records = make_record(s, member(s, group, index_div(pool, shared.number, plan->kept)));
    for (int lane = 0; lane < plan->vector; lane++) {
        Value record = emit_lanes(e, records, lane, 1);
        Branch wanted = if_begin(e, LLVMBuildNot(e->builder, record_before(s, bound, record), ""));
        record_store(s, index_not(pool, half), next_place(s, emit_integer(e, 32, 1)), record);
        if_end(e, &wanted);
    }
    shared_end(s, &shared);
}

/* The candidates come in any order, since they are sorted next. */
const Index *select_records(const Sorter *s) {
    Emitter *e = s->e;
    const Index *zero = index_constant(e->pool, 0);
    find_best_records(s);
    const Index *half = compare_records(s, zero, index_constant(e->pool, s->plan.tile));
    Value bound = record_load(s, half, index_constant(e->pool, s->plan.kept - 1));
    emit_store(e, s->counters, zero, index_below(e->pool, e->thread, 1), emit_integer(e, 32, 0));
    sorter_wait(s);
    if (e->target->gpu)
        find_gpu_candidates(s, half, bound);
    else
        find_cpu_candidates(s, bound);
    const Index *count =
        emit_variable(e, emit_load(e, s->counters, zero, NULL), s->plan.kept, s->plan.capacity);
    return compare_records(s, e->target->gpu ? index_not(e->pool, half) : zero, count);
}
