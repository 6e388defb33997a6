/* A stream whose keys are split. Each block leaves its rows of weighted values in the workspace, with the
 * shift and the sum of their weights. A second launch brings a row's partials to their largest shift, adds
 * them up in a fixed order, and runs the epilogue. */
#include "backend/nvptx/combine.h"

#include "backend/stream.h"

#include <math.h>

typedef struct Partials {
    const GpuStream *plan;
    const Index *split, *batch, *query;
} Partials;

static Buffer workspace(const Emitter *e, const GpuStream *plan) {
    Buffer buffer = e->results[fusion_result_count(e->fusion) - 1];
    buffer.type = plan->crew.sum;
    return buffer;
}

/* The shift and the sum follow the last column. */
static const Index *partial_offset(IndexPool *pool, Partials p, const Index *column) {
    const GpuStream *plan = p.plan;
    const int64_t extents[] = {plan->stream->batch, plan->stream->queries, plan->splits,
                               plan->partial_columns};
    return index_flatten(pool, COUNT_OF(extents), extents,
                         (const Index *[]){p.batch, p.query, p.split, column});
}

static void store_pair(Emitter *e, Partials p, const Index *column, const Index *guard, Value pair) {
    IndexPool *pool = e->pool;
    emit_store(e, workspace(e, p.plan), partial_offset(pool, p, index_add(pool, column, index_lane(pool, 2))),
               index_and(pool, guard, index_below(pool, p.query, p.plan->stream->queries)), pair);
}

void store_partials(Emitter *e, const GpuStream *plan, const Softmax *s, const Index *split,
                    const Index *batch, const Index *first_query) {
    IndexPool *pool = e->pool;
    const Product *mixed = &s->mixed;
    const Index *leads_quad = index_below(pool, index_mod(pool, mixed->worker.lane, QUAD), 1);
    for (int row = 0; row < softmax_rows(s); row++) {
        Partials p = {plan, split, batch,
                      index_add(pool, first_query, product_row(e, mixed, row / 2, row % 2))};
        Value scale[] = {local_get(e, s->shifts[row]), softmax_sum(e, s, row)};
        store_pair(e, p, index_constant(pool, plan->width), leads_quad, emit_join(e, 2, scale));
        for (int j = 0; j < mixed->column_blocks; j++)
            store_pair(e, p, product_column(e, mixed, j), NULL, product_pair(e, mixed, row, j));
    }
}

/* `lanes` neighbouring threads share an element, so that each has all its loads in flight at once. */
void emit_gpu_combine(Emitter *e) {
    IndexPool *pool = e->pool;
    GpuStream plan;
    Status status = gpu_stream_read(e->arena, e->target, e->fusion, &plan);
    if (status) fail(status);
    const Stream *s = plan.stream;
    Type type = plan.crew.sum;
    int lanes = plan.combining_lanes, count = (int)ceil_div(plan.splits, lanes);
    const Index *thread = index_scale_add(pool, e->tile, e->launch.threads, e->thread);
    Coord at = index_unflatten(pool, 4, (int64_t[]){s->batch, s->queries, s->width, lanes}, thread);
    const Index *exists = index_below(pool, at[0], s->batch);

    Value values[PARTIALS_AT_ONCE], shifts[PARTIALS_AT_ONCE], sums[PARTIALS_AT_ONCE];
    Value lowest = emit_number(e, type, -INFINITY), top = lowest;
    for (int i = 0; i < count; i++) {
        Partials p = {&plan, index_offset(pool, at[3], (int64_t)i * lanes), at[0], at[1]};
        const Index *guard = index_and(pool, exists, index_below(pool, p.split, plan.splits));
        const Index *last = index_offset(pool, index_lane(pool, 2), plan.width);
        Value pair = emit_load(e, workspace(e, &plan), partial_offset(pool, p, last), guard);
        values[i] = emit_load(e, workspace(e, &plan), partial_offset(pool, p, at[2]), guard);
        shifts[i] = emit_select(e, emit_condition(e, guard), emit_lanes(e, pair, 0, 1), lowest);
        sums[i] = emit_lanes(e, pair, 1, 1);
        top = emit_binary(e, OP_MAXIMUM, type, top, shifts[i]);
    }
    top = reduce_lanes(e, OP_MAXIMUM, type, top, lanes);

    Value value = emit_number(e, type, 0), sum = value;
    for (int i = 0; i < count; i++) {
        Value weight = emit_unary(e, OP_EXP, type, emit_binary(e, OP_SUBTRACT, type, shifts[i], top));
        value = emit_multiply_add(e, type, weight, values[i], value);
        sum = emit_multiply_add(e, type, weight, sums[i], sum);
    }
    value = emit_binary(e, OP_DIVIDE, type, reduce_lanes(e, OP_ADD, type, value, lanes),
                        reduce_lanes(e, OP_ADD, type, sum, lanes));
    Branch stores = if_begin(e, emit_condition(e, index_and(pool, exists, index_below(pool, at[3], 1))));
    emit_stream_result(e, s, at[0], at[1], at[2], type, value);
    if_end(e, &stores);
}
