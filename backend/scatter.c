/* The skeleton of a scatter fusion, for both targets; ir/plan/scatter.h has the method. A tile queues the
 * updates that it owns, so that the loads of several are in flight together: a warp applies them in batches,
 * and a CPU prefetches. */
#include "ir/plan/scatter.h"

#include "backend/emitter.h"
#include "ir/build.h"
#include "ir/layout/storage.h"

enum { BATCH = 8, SCANNED = 8 }; /* updates applied together; indices that a thread fetches together */
/* A CPU tests MASKED indices together, and prefetches the start of the update that is AHEAD further on. */
enum { MASKED = 32, AHEAD = 6, PREFETCHED_BYTES = 512 };

typedef struct Scatterer {
    Emitter *e;
    ScatterPlan plan;
    const Index *owner, *first_column;
    const Index *batch[MAX_RANK]; /* the tile's coordinates in the updates; 0 along the other dimensions */
} Scatterer;

static int result_of(const Scatterer *s, int leaf) {
    int r = 0;
    while (s->plan.count > 1 && attr_int(fusion_result(s->e->fusion, r), ATTR_INDEX, 0) != leaf) r++;
    return r;
}

/* A position along the owned dimension is (round * owners + owner) * group + member. */
static const Index *owner_of(const Scatterer *s, const Index *position) {
    return index_mod(s->e->pool, index_div(s->e->pool, position, s->plan.group), s->plan.owners);
}

static const Index *place_in_part(const Scatterer *s, const Index *position) {
    IndexPool *pool = s->e->pool;
    int64_t group = s->plan.group;
    return index_scale_add(pool, index_div(pool, position, group * s->plan.owners), group,
                           index_mod(pool, position, group));
}

static const Index *owned_position(const Scatterer *s, const Index *place) {
    IndexPool *pool = s->e->pool;
    const Index *groups =
        index_scale_add(pool, index_div(pool, place, s->plan.group), s->plan.owners, s->owner);
    return index_scale_add(pool, groups, s->plan.group, index_mod(pool, place, s->plan.group));
}

/* Where the tile keeps its elements while it updates them. */
static Buffer working_buffer(const Scatterer *s, int leaf) {
    if (!s->plan.staged) return s->e->results[result_of(s, leaf)];
    return scratch_buffer(s->e, s->plan.scatter->operands[leaf]->shape->type,
                          SCATTER_QUEUE_BYTES + scatter_staged_bytes(&s->plan, leaf));
}

static const Index *working_offset(const Scatterer *s, int leaf, Coord at) {
    IndexPool *pool = s->e->pool;
    if (!s->plan.staged) return layout_offset(pool, shape_leaf(s->e->fusion->shape, result_of(s, leaf)), at);
    const Index *offset = index_constant(pool, 0);
    for (int d = 0; d < s->plan.operand->rank; d++) {
        if (s->plan.batch_of[d] >= 0) continue;
        const Index *place = d == s->plan.owned ? place_in_part(s, at[d]) : at[d];
        offset = index_scale_add(pool, offset, scatter_part_extent(&s->plan, d), place);
    }
    return offset;
}

static void store_working(const Scatterer *s, int leaf, Coord at, const Index *guard, Value value) {
    emit_store(s->e, working_buffer(s, leaf), working_offset(s, leaf, at), guard, value);
}

static const Index **update_coord(const Scatterer *s, const Index *number) {
    const Index **at = arena_copy(s->e->arena, s->batch, MAX_RANK, sizeof(Index *));
    dims_fill(s->e->pool, s->plan.updates, s->plan.sequence, number, at);
    return at;
}

/* A loop of the threads and lanes over the `extent` positions of the tile's columns, below `limit`. A CPU
 * takes what whole vectors leave in a second, narrower piece, since its masked stores are slow. */
typedef struct Lanes {
    int vector;
    int64_t extent, limit;
    int64_t done;
    Loop loop;
    const Index *position, *guard;
} Lanes;

/* Ends the last piece, and begins the next if there is one. */
static bool next_piece(const Scatterer *s, Lanes *l) {
    Emitter *e = s->e;
    if (l->done) loop_end(e, &l->loop);
    int64_t rest = l->extent - l->done;
    if (rest <= 0) return false;
    int vector = e->target->gpu ? l->vector : (int)min64(l->vector, rest);
    int64_t step = (int64_t)vector * e->launch.threads,
            trips = e->target->gpu ? ceil_div(rest, step) : rest / step;
    l->loop = loop_times(e, trips);
    const Index *first = index_scale_add(e->pool, l->loop.counter, e->launch.threads, e->thread);
    const Index *local =
        index_offset(e->pool, index_scale_add(e->pool, first, vector, index_lane(e->pool, vector)), l->done);
    l->position = index_add(e->pool, s->first_column, local);
    l->guard = index_and(e->pool, index_below(e->pool, local, l->extent),
                         index_below(e->pool, l->position, l->limit));
    l->done += trips * step;
    return true;
}

static void start_element(const Scatterer *s, int leaf, Coord at, const Index *guard) {
    if (fusion_in_place(s->e->fusion, result_of(s, leaf)) < 0)
        store_working(s, leaf, at, guard, emit_element(s->e, s->plan.scatter->operands[leaf], at, guard));
}

static void finish_element(const Scatterer *s, int leaf, Coord at, const Index *guard) {
    Value value = emit_load(s->e, working_buffer(s, leaf), working_offset(s, leaf, at), guard);
    emit_result(s->e, result_of(s, leaf), at, guard, value);
}

/* Visits the tile's part of each result. */
static void sweep_part(const Scatterer *s,
                       void (*visit)(const Scatterer *s, int leaf, Coord at, const Index *guard)) {
    Emitter *e = s->e;
    const ScatterPlan *plan = &s->plan;
    Shape part = *plan->operand; /* with only the owner's positions */
    int64_t *dims = arena_copy(e->arena, part.dims, (size_t)part.rank, sizeof(int64_t));
    if (plan->owned >= 0) dims[plan->owned] = scatter_part_extent(plan, plan->owned);
    part.dims = dims;
    const Index **at = NEW_ARRAY(e->arena, const Index *, part.rank);
    DimSet rest = dims_outside(&part, dim_bit(plan->column));
    for (int d = 0; d < part.rank; d++) {
        if (plan->batch_of[d] < 0) continue;
        at[d] = s->batch[plan->batch_of[d]];
        rest &= ~dim_bit(d);
    }
    DimSet inner = plan->column < 0 ? rest : dim_bit(plan->column);
    int64_t limit = dims_size(&part, inner), extent = plan->column < 0 ? limit : min64(plan->columns, limit);
    int vector =
        e->target->gpu || plan->column >= 0 ? plan->vector : (int)min64(e->target->vector_bytes / 4, limit);
    Loop outer = loop_times(e, dims_size(&part, rest & ~inner));
    dims_fill(e->pool, &part, rest & ~inner, outer.counter, at);
    for (Lanes lanes = {vector, extent, limit}; next_piece(s, &lanes);) {
        const Index **place = arena_copy(e->arena, (const void *)at, (size_t)part.rank, sizeof(Index *)),
                    *guard = lanes.guard;
        dims_fill(e->pool, &part, inner, lanes.position, place);
        if (plan->owned >= 0) {
            place[plan->owned] = owned_position(s, place[plan->owned]);
            guard = index_and(e->pool, guard,
                              index_below(e->pool, place[plan->owned], plan->operand->dims[plan->owned]));
        }
        for (int k = 0; k < plan->count; k++) visit(s, k, place, guard);
    }
    loop_end(e, &outer);
    if (e->target->gpu) emit_barrier(e);
}

/* The current values and then the updates of one element, as the body takes them. */
static Value *load_arguments(const Scatterer *s, Coord update, Coord target, const Index *guard) {
    Emitter *e = s->e;
    int count = s->plan.count;
    Value *arguments = NEW_ARRAY(e->arena, Value, 2 * count);
    for (int k = 0; k < count; k++) {
        arguments[k] = emit_load(e, working_buffer(s, k), working_offset(s, k, target), guard);
        arguments[count + k] = emit_element(e, s->plan.scatter->operands[count + 1 + k], update, guard);
    }
    return arguments;
}

/* Applies updates in order. One that hits the place of an earlier one takes that one's result. */
static void apply_elements(const Scatterer *s, int count, const Coord *updates, const Coord *targets,
                           const Index *guard) {
    Emitter *e = s->e;
    Value *arguments[BATCH], *results[BATCH], places[BATCH];
    for (int i = 0; i < count; i++) arguments[i] = load_arguments(s, updates[i], targets[i], guard);
    for (int i = 0; i < count; i++) {
        const Index *place = index_of_lanes(e, working_offset(s, 0, targets[i]), 0, 1);
        places[i] =
            count > 1 ? emit_index(e, place, shape_elements(s->plan.operand) < 1 << 28 ? 32 : 64) : NULL;
        for (int j = 0; j < i; j++) {
            Value same = LLVMBuildICmp(e->builder, LLVMIntEQ, places[i], places[j], "");
            for (int k = 0; k < s->plan.count; k++)
                arguments[i][k] = emit_select(e, same, results[j][k], arguments[i][k]);
        }
        results[i] = NEW_ARRAY(e->arena, Value, s->plan.count);
        emit_apply(e, attr_callee(s->plan.scatter, ATTR_TO_APPLY), arguments[i], results[i]);
    }
    for (int i = 0; i < count; i++)
        for (int k = 0; k < s->plan.count; k++) store_working(s, k, targets[i], guard, results[i][k]);
}

/* The tile's columns of the windows of some updates, which are known to be in range. */
static void apply_windows(const Scatterer *s, int count, const Index *const *numbers) {
    Emitter *e = s->e;
    const ScatterPlan *plan = &s->plan;
    DimSet last = dim_bit(plan->last_window);
    Coord updates[BATCH], targets[BATCH];
    /* Fetched here, the indices are not fetched again within the loops. */
    for (int i = 0; i < count; i++)
        scatter_target(&e->mapper, plan->scatter, update_coord(s, numbers[i]), NULL);
    int64_t limit = dims_size(plan->updates, last);
    Loop outer = loop_times(e, dims_size(plan->updates, plan->window & ~last));
    for (Lanes lanes = {plan->vector, plan->column < 0 ? limit : min64(plan->columns, limit), limit};
         next_piece(s, &lanes);) {
        for (int i = 0; i < count; i++) {
            const Index **at = update_coord(s, numbers[i]);
            dims_fill(e->pool, plan->updates, plan->window & ~last, outer.counter, at);
            dims_fill(e->pool, plan->updates, last, lanes.position, at);
            updates[i] = at;
            targets[i] = scatter_target(&e->mapper, plan->scatter, at, NULL).at;
        }
        apply_elements(s, count, updates, targets, lanes.guard);
    }
    loop_end(e, &outer);
    if (e->target->gpu && plan->windows_overlap) emit_barrier(e);
}

static Value is_owned(const Scatterer *s, const Index *number) {
    Emitter *e = s->e;
    const Index *exists = index_below(e->pool, number, dims_size(s->plan.updates, s->plan.sequence));
    Read target = scatter_target(&e->mapper, s->plan.scatter, update_coord(s, number), exists);
    const Index *owned = index_and(e->pool, exists, target.guard);
    if (s->plan.owners > 1) {
        const Index *owner = owner_of(s, target.at[s->plan.owned]);
        owned = index_and(e->pool, owned, index_within(e->pool, index_sub(e->pool, owner, s->owner), 0, 0));
    }
    return emit_condition(e, owned);
}

static void apply_in_turn(const Scatterer *s) {
    Loop loop = loop_times(s->e, dims_size(s->plan.updates, s->plan.sequence));
    Branch owned = if_begin(s->e, is_owned(s, loop.counter));
    apply_windows(s, 1, &loop.counter);
    if_end(s->e, &owned);
    loop_end(s->e, &loop);
}

/* Appends the tile's own among MASKED updates. A branch on each would go wrong at every one that it owns. */
static void queue_by_mask(const Scatterer *s, Buffer queue, Value length, const Index *first) {
    Emitter *e = s->e;
    LLVMBuilderRef b = e->builder;
    Value owned = emit_splat(e, is_owned(s, index_add(e->pool, first, index_lane(e->pool, MASKED))), MASKED);
    LLVMTypeRef word = integer_type(e, MASKED, 1);
    Value bits = emit_local(e, word);
    local_set(e, bits, LLVMBuildBitCast(b, owned, word, ""));
    const Index *start = emit_variable(e, local_get(e, length), 0, SCATTER_QUEUE - MASKED);
    const Index *count = emit_variable(e, emit_unary(e, OP_POPCNT, TYPE_U32, local_get(e, bits)), 0, MASKED);
    local_set(e, length, emit_index(e, index_add(e->pool, start, count), 32));
    Loop each = loop_begin(e, index_constant(e->pool, 0), count);
    Value left = local_get(e, bits), never_zero = emit_integer(e, 1, 1);
    local_set(e, bits, LLVMBuildAnd(b, left, LLVMBuildSub(b, left, emit_integer(e, MASKED, 1), ""), ""));
    Value lane = emit_intrinsic(e, "llvm.cttz", 1, &word, 2, (Value[]){left, never_zero});
    emit_store(e, queue, index_add(e->pool, start, each.counter), NULL,
               LLVMBuildAdd(b, emit_index(e, first, 32), lane, ""));
    loop_end(e, &each);
}

/* The start of an update's window, and of its place in the result. The hardware follows on from there. */
static void prefetch_update(const Scatterer *s, const Index *number) {
    Emitter *e = s->e;
    const ScatterPlan *plan = &s->plan;
    int bytes = type_bytes(plan->operand->type);
    int64_t end = min64(dims_size(plan->updates, plan->window), PREFETCHED_BYTES / bytes);
    for (int64_t position = 0; position < end; position += CACHE_LINE_BYTES / bytes) {
        const Index **at = update_coord(s, number);
        dims_fill(e->pool, plan->updates, plan->window, index_constant(e->pool, position), at);
        Coord target = scatter_target(&e->mapper, plan->scatter, at, NULL).at;
        for (int k = 0; k < plan->count; k++) {
            prefetch_element(e, plan->scatter->operands[plan->count + 1 + k], at);
            if (!plan->staged)
                emit_prefetch(e, 1, emit_address(e, working_buffer(s, k), working_offset(s, k, target)));
        }
    }
}

static const Index *queued_update(const Scatterer *s, Buffer queue, const Index *slot) {
    int64_t indices = dims_size(s->plan.updates, s->plan.sequence);
    return emit_variable(s->e, emit_load(s->e, queue, slot, NULL), 0, indices - 1);
}

static void apply_with_prefetch(const Scatterer *s) {
    Emitter *e = s->e;
    IndexPool *pool = e->pool;
    int64_t indices = dims_size(s->plan.updates, s->plan.sequence), blocks = ceil_div(indices, MASKED);
    Buffer queue = scratch_buffer(e, TYPE_S32, 0);
    Value length = emit_local(e, integer_type(e, 32, 1));
    local_set(e, length, emit_integer(e, 32, 0));
    Loop block = loop_times(e, blocks);
    queue_by_mask(s, queue, length, index_scale(pool, block.counter, MASKED));
    const Index *queued = emit_variable(e, local_get(e, length), 0, SCATTER_QUEUE);
    const Index *goes_on = index_and(pool, index_below(pool, queued, SCATTER_QUEUE - MASKED),
                                     index_below(pool, block.counter, blocks - 1));
    Branch full = if_begin(e, emit_condition(e, index_not(pool, goes_on)));
    Loop each = loop_begin(e, index_constant(pool, 0), queued);
    prefetch_update(s, queued_update(s, queue,
                                     index_min(pool, index_offset(pool, each.counter, AHEAD),
                                               index_offset(pool, queued, -1))));
    const Index *number = queued_update(s, queue, each.counter);
    apply_windows(s, 1, &number);
    loop_end(e, &each);
    local_set(e, length, emit_integer(e, 32, 0));
    if_end(e, &full);
    loop_end(e, &block);
}

static void drain(const Scatterer *s, Buffer queue, const Index *queued) {
    Emitter *e = s->e;
    int64_t indices = dims_size(s->plan.updates, s->plan.sequence);
    const Index *done = index_constant(e->pool, 0), *numbers[BATCH];
    emit_barrier(e);
    for (int count = s->plan.windows_overlap || indices < 4 * (int64_t)BATCH ? 1 : BATCH; count;
         count = count > 1) {
        const Index *batches = index_div(e->pool, queued, count);
        Loop loop = loop_begin(e, done, batches);
        for (int i = 0; i < count; i++) {
            const Index *slot = index_offset(e->pool, index_scale(e->pool, loop.counter, count), i);
            numbers[i] = queued_update(s, queue, slot);
        }
        apply_windows(s, count, numbers);
        loop_end(e, &loop);
        done = index_scale(e->pool, batches, count);
    }
    emit_barrier(e);
}

static void apply_through_queue(const Scatterer *s) {
    Emitter *e = s->e;
    LLVMBuilderRef b = e->builder;
    int64_t warp = e->target->warp_size, indices = dims_size(s->plan.updates, s->plan.sequence);
    int scanned = (int)min64(SCANNED, ceil_div(indices, warp));
    int64_t step = scanned * warp, steps = ceil_div(indices, step);
    Buffer queue = scratch_buffer(e, TYPE_S32, 0);
    Value length = emit_local(e, integer_type(e, 32, 1)), owned[SCANNED];
    local_set(e, length, emit_integer(e, 32, 0));
    Loop loop = loop_times(e, steps);
    const Index *first = index_scale_add(e->pool, loop.counter, step, e->thread);
    for (int i = 0; i < scanned; i++) owned[i] = is_owned(s, index_offset(e->pool, first, i * warp));
    for (int i = 0; i < scanned; i++) {
        Value voters = emit_ballot(e, owned[i]), queued = local_get(e, length);
        Branch branch = if_begin(e, owned[i]);
        const Index *slot =
            emit_variable(e, LLVMBuildAdd(b, queued, emit_count_before(e, voters), ""), 0, SCATTER_QUEUE - 1);
        emit_store(e, queue, slot, NULL, emit_index(e, index_offset(e->pool, first, i * warp), 32));
        if_end(e, &branch);
        local_set(e, length, LLVMBuildAdd(b, queued, emit_unary(e, OP_POPCNT, TYPE_U32, voters), ""));
    }
    const Index *queued = emit_variable(e, local_get(e, length), 0, SCATTER_QUEUE);
    const Index *goes_on = index_and(e->pool, index_below(e->pool, queued, SCATTER_QUEUE - step),
                                     index_below(e->pool, loop.counter, steps - 1));
    Branch full = if_begin(e, emit_condition(e, index_not(e->pool, goes_on)));
    drain(s, queue, queued);
    local_set(e, length, emit_integer(e, 32, 0));
    if_end(e, &full);
    loop_end(e, &loop);
}

static void apply_unordered(const Scatterer *s) {
    Emitter *e = s->e;
    const ScatterPlan *plan = &s->plan;
    const Index *number = index_scale_add(e->pool, e->tile, e->launch.threads, e->thread);
    const Index *exists = index_below(e->pool, number, shape_elements(plan->updates) / plan->vector);
    number = index_scale_add(e->pool, number, plan->vector, index_lane(e->pool, plan->vector));
    Coord at = index_unflatten(e->pool, plan->updates->rank, plan->updates->dims, number);
    Read target = scatter_target(&e->mapper, plan->scatter, at, exists);
    Branch branch =
        if_begin(e, emit_condition(e, index_and(e->pool, exists, index_of_lanes(e, target.guard, 0, 1))));
    if (attr_int(plan->scatter, ATTR_UNIQUE_INDICES, false))
        apply_elements(s, 1, &at, &target.at, NULL);
    else
        emit_atomic(e, reducer_op(attr_callee(plan->scatter, ATTR_TO_APPLY)), e->results[0],
                    working_offset(s, 0, target.at), emit_element(e, plan->scatter->operands[2], at, NULL));
    if_end(e, &branch);
}

/* The block's updates go into scratch by atomic operations, after several vectors of them have been loaded.
 */
static void tally(const Scatterer *s) {
    enum { TOGETHER = 2 };
    Emitter *e = s->e;
    const ScatterPlan *plan = &s->plan;
    DimSet own = plan->sequence | plan->window;
    int64_t count = dims_size(plan->updates, own), step = (int64_t)e->launch.threads * plan->vector;
    Read targets[TOGETHER];
    Value values[TOGETHER];
    Loop loop = loop_times(e, ceil_div(count, step * TOGETHER));
    const Index *first = index_scale_add(e->pool, e->thread, plan->vector, index_lane(e->pool, plan->vector));
    for (int i = 0; i < TOGETHER; i++) {
        const Index *number =
            index_offset(e->pool, index_scale_add(e->pool, loop.counter, step * TOGETHER, first), i * step);
        const Index *exists = index_below(e->pool, number, count),
                    **at = update_coord(s, index_constant(e->pool, 0));
        dims_fill(e->pool, plan->updates, own, number, at);
        targets[i] = scatter_target(&e->mapper, plan->scatter, at, exists);
        targets[i].guard = index_and(e->pool, exists, targets[i].guard);
        values[i] = emit_splat(e, emit_element(e, plan->scatter->operands[2], at, exists), plan->vector);
    }
    for (int n = 0; n < TOGETHER * plan->vector; n++) {
        int i = n / plan->vector, lane = n % plan->vector;
        Branch branch = if_begin(e, emit_condition(e, index_of_lanes(e, targets[i].guard, lane, 1)));
        emit_atomic(e, reducer_op(attr_callee(plan->scatter, ATTR_TO_APPLY)), working_buffer(s, 0),
                    index_of_lanes(e, working_offset(s, 0, targets[i].at), lane, 1),
                    emit_lanes(e, values[i], lane, 1));
        if_end(e, &branch);
    }
    loop_end(e, &loop);
    emit_barrier(e);
}

void emit_scatter(Emitter *e) {
    Scatterer *s = NEW(e->arena, Scatterer);
    s->e = e;
    Status status = scatter_read(e->target, e->fusion, &s->plan);
    if (status) fail(status);
    const ScatterPlan *plan = &s->plan;
    if (plan->unordered && !plan->staged) {
        apply_unordered(s);
        return;
    }
    int64_t grid[] = {dims_size(plan->updates, plan->batch), plan->owners, plan->column_tiles};
    Coord tile = index_unflatten(e->pool, COUNT_OF(grid), grid, e->tile);
    for (int d = 0; d < MAX_RANK; d++) s->batch[d] = index_constant(e->pool, 0);
    dims_fill(e->pool, plan->updates, plan->batch, tile[0], s->batch);
    s->owner = tile[1];
    s->first_column = index_scale(e->pool, tile[2], plan->columns);
    bool starts = false;
    for (int r = 0; r < plan->count; r++) {
        e->results[r].streaming &= plan->staged; /* else it is read again at once */
        starts |= fusion_in_place(e->fusion, r) < 0;
    }
    if (starts) sweep_part(s, start_element);
    (plan->unordered    ? tally
     : e->target->gpu   ? apply_through_queue
     : plan->owners > 1 ? apply_with_prefetch
                        : apply_in_turn)(s);
    if (plan->staged) sweep_part(s, finish_element);
}
