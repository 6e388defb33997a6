/* The stream kernel. A warp keeps 16 queries to itself: their scores against one block of keys, which become
 * the weights in place, their running maxima and sums, and their weighted values. While some warps are in the
 * softmax, others keep the tensor cores busy. A chain goes the same way, without the softmax. */
#include "backend/stream.h"
#include "backend/nvptx/combine.h"

enum { QUOTIENTS_AT_ONCE = 8 };

/* A tile of queries. */
typedef struct Job {
    const GpuStream *plan;
    const Index *round, *batch, *split, *query;
    KeyBlocks blocks;
    Loop loop;
    Branch exists;
} Job;

/* The blocks that the mask leaves are shared out evenly, however few they are. */
static void take_share(Emitter *e, Job *job) {
    IndexPool *pool = e->pool;
    KeyBlocks *blocks = &job->blocks;
    const Index *first = blocks->first, *count = index_sub(pool, blocks->end, first);
    const Index **bounds[] = {&blocks->first, &blocks->end};
    for (int i = 0; i < 2; i++) {
        const Index *passed = index_product(pool, count, index_offset(pool, job->split, i));
        *bounds[i] = known_below(e, index_add(pool, first, index_div(pool, passed, job->plan->splits)),
                                 ceil_div(job->plan->stream->keys, job->plan->keys) + 1);
    }
}

static Job jobs_begin(Emitter *e, const GpuStream *plan) {
    IndexPool *pool = e->pool;
    int group = plan->group;
    Rounds rounds = block_rounds(e, ceil_div(plan->tiles, group), 1);
    Job job = {plan, .loop = loop_begin(e, index_constant(pool, 0), index_scale(pool, rounds.count, group))};
    job.round = job.loop.counter;
    const Index *number = index_scale_add(pool, round_job(e, rounds, index_div(pool, job.round, group)),
                                          group, index_mod(pool, job.round, group));
    job.exists = if_begin(e, emit_condition(e, index_below(pool, number, plan->tiles)));
    number = known_below(e, number, plan->tiles);
    job.batch = index_div(pool, number, plan->query_blocks * plan->splits);
    job.split = index_mod(pool, index_div(pool, number, plan->query_blocks), plan->splits);
    /* Later queries see more under a causal mask, so they go first, or are paired with early ones. */
    const Index *place = index_mod(pool, number, plan->query_blocks), *early = index_div(pool, place, group);
    const Index *late = index_sub(pool, index_constant(pool, plan->query_blocks - 1), early);
    const Index *block = index_choose(pool, index_mod(pool, place, group), early, late);
    job.query = index_scale(pool, known_below(e, block, plan->query_blocks), plan->queries);
    job.blocks = stream_key_blocks(&e->mapper, plan->stream, job.batch, job.query, plan->queries, plan->keys);
    if (plan->splits > 1) take_share(e, &job);
    return job;
}

static void jobs_end(Emitter *e, Job *job) {
    if_end(e, &job->exists);
    loop_end(e, &job->loop);
}

/* Masks decide how many blocks of keys have passed through the rings. Only its phase matters, so it wraps. */
static Value counter_create(Emitter *e) {
    Value counter = emit_local(e, integer_type(e, 32, 1));
    local_set(e, counter, emit_integer(e, 32, 0));
    return counter;
}

static int64_t step_period(const GpuStream *plan) {
    return 2 * (int64_t)plan->rings[RING_K].stages;
}

static const Index *current_step(Emitter *e, const GpuStream *plan, Value counter) {
    return emit_variable(e, local_get(e, counter), 0, step_period(plan) - 1);
}

static const Index *step_before(Emitter *e, const GpuStream *plan, const Index *step) {
    return index_offset(e->pool, step, step_period(plan) - 1);
}

/* Gives the current step, and moves on. */
static const Index *next_step(Emitter *e, const GpuStream *plan, Value counter) {
    const Index *step = current_step(e, plan, counter);
    local_set(e, counter,
              emit_index(e, index_mod(e->pool, index_offset(e->pool, step, 1), step_period(plan)), 32));
    return step;
}

static void produce(Emitter *e, const void *context, const Queue *queues, Worker worker) {
    const GpuStream *plan = context;
    Value counter = counter_create(e);
    Job job = jobs_begin(e, plan);
    Corner corners[STREAM_RINGS][2];
    for (int i = 0; i < plan->ring_count; i++)
        for (int j = 0; j < plan->rings[i].feed_count; j++)
            corners[i][j] = feed_corner(e, &plan->rings[i].feeds[j], job.batch);
    corners[RING_Q][0].free = corners[RING_Q][1].free = job.query;
    queue_fill(e, &queues[RING_Q], worker, job.round, corners[RING_Q]);
    Loop keys = loop_begin(e, job.blocks.first, job.blocks.end);
    const Index *step = next_step(e, plan, counter);
    corners[RING_K][0].free = corners[RING_K][1].free = corners[RING_V][0].k =
        index_scale(e->pool, keys.counter, plan->keys);
    for (int i = RING_K; i < plan->ring_count; i++) queue_fill(e, &queues[i], worker, step, corners[i]);
    loop_end(e, &keys);
    jobs_end(e, &job);
}

/* A consumer in the middle of a job. */
typedef struct Visit {
    const Job *job;
    const Queue *queues;
    Worker worker;
    Value counter;
    int products;
    int lanes;                /* of scores, that are mapped together */
    Product scores[2], mixed; /* the first scores become the logits */
    Softmax softmax;
} Visit;

static Value supply_quotient(Emitter *e, void *context, Instr *divide, int leaf, Coord at,
                             const Index *guard) {
    (void)context, (void)leaf;
    Value dividend = emit_element(e, divide->operands[0], at, guard);
    return emit_quotients(e, dividend, emit_element(e, divide->operands[1], at, guard));
}

/* No term's steps can pass the branch of a division, so a chain gives several terms one. */
static void share_divisions(Emitter *e, Visit *v) {
    const Stream *s = v->job->plan->stream;
    for (int i = 0; s->is_chain && i < s->interior.count; i++) {
        if (s->interior.at[i]->op != OP_DIVIDE || s->interior.at[i]->shape->type != TYPE_F32) continue;
        emit_supply(e, s->interior.at[i], supply_quotient, NULL);
        v->lanes = (int)gcd64(QUOTIENTS_AT_ONCE, 2 * (int64_t)v->scores->column_blocks);
    }
}

/* The thread's `lanes` columns of a row, from column `first` of its own on. */
static void map_scores(Emitter *e, const Visit *v, const Index *block, const KeyBlocks *clear, int row,
                       int first) {
    IndexPool *pool = e->pool;
    const Job *job = v->job;
    const Product *p = v->scores;
    const Index *query = index_add(pool, job->query, product_row(e, p, row / 2, row % 2));
    const Index *lane = index_lane(pool, v->lanes);
    const Index *column = index_add(pool, product_column(e, p, first / 2), index_mod(pool, lane, 2));
    column = index_scale_add(pool, index_div(pool, lane, 2), BLOCK_COLUMNS, column);
    Value scores[2], parts[QUOTIENTS_AT_ONCE];
    for (int i = 0; i < v->products; i++) {
        for (int j = 0; j < v->lanes; j++) parts[j] = local_get(e, product_local(&p[i], row, first + j));
        scores[i] = emit_join(e, v->lanes, parts);
    }
    Value logits =
        emit_stream_logits(e, job->plan->stream, clear, job->batch, query,
                           index_scale_add(pool, block, job->plan->keys, column), p->crew->sum, scores);
    for (int j = 0; j < v->lanes; j++)
        local_set(e, product_local(p, row, first + j), emit_lanes(e, logits, j, 1));
}

static void scores_to_logits(Emitter *e, const Visit *v, const Index *block, const KeyBlocks *clear) {
    const Product *p = v->scores;
    bool only_scaled = clear && clear->scale > 0;
    if (v->softmax.unit)
        local_set(e, v->softmax.unit, emit_number(e, p->crew->sum, only_scaled ? clear->scale : 1));
    for (int first = 0; first < 2 * p->column_blocks && !only_scaled; first += v->lanes)
        for (int row = 0; row < 2 * p->row_blocks; row++) map_scores(e, v, block, clear, row, first);
}

static void make_logits(Emitter *e, const Visit *v, const Index *block) {
    IndexPool *pool = e->pool;
    const KeyBlocks *blocks = &v->job->blocks;
    const Index *clear = index_and(pool, index_test(pool, index_sub(pool, block, blocks->clear_first)),
                                   index_below(pool, index_sub(pool, block, blocks->clear_end), 0));
    if (index_is_constant(clear)) {
        scores_to_logits(e, v, block, index_always(clear) ? blocks : NULL);
    } else {
        Branch branch = if_begin(e, emit_condition(e, clear));
        scores_to_logits(e, v, block, blocks);
        if_else(e, &branch);
        scores_to_logits(e, v, block, NULL);
        if_end(e, &branch);
    }
}

static void weigh(Emitter *e, const Visit *v, const Index *block) {
    make_logits(e, v, block);
    softmax_weigh(e, &v->softmax);
}

static void begin_scores(Emitter *e, const Visit *v, const Index *step) {
    queue_wait(e, &v->queues[RING_K], step);
    for (int i = 0; i < v->products; i++)
        product_set(e, &v->scores[i], queue_operand(e, &v->queues[RING_Q], v->job->round, i),
                    queue_operand(e, &v->queues[RING_K], step, i));
}

static const Index *make_scores(Emitter *e, const Visit *v) {
    const Index *step = next_step(e, v->job->plan, v->counter);
    begin_scores(e, v, step);
    for (int i = 0; i < v->products; i++) product_finish(e, &v->scores[i]);
    queue_release(e, &v->queues[RING_K], v->worker, step);
    return step;
}

static void begin_mixing(Emitter *e, const Visit *v, const Index *step) {
    product_add_sums(e, &v->mixed, v->scores, queue_operand(e, &v->queues[RING_V], step, 0));
}

static void end_mixing(Emitter *e, const Visit *v, const Index *step) {
    product_finish(e, &v->mixed);
    queue_release(e, &v->queues[RING_V], v->worker, step);
}

static const Index *weigh_block(Emitter *e, const Visit *v, const Index *block) {
    const Index *step = make_scores(e, v);
    weigh(e, v, block);
    product_round(e, v->scores);
    queue_wait(e, &v->queues[RING_V], step);
    return step;
}

static void visit_in_order(Emitter *e, const Visit *v) {
    Loop keys = loop_begin(e, v->job->blocks.first, v->job->blocks.end);
    const Index *step = weigh_block(e, v, keys.counter);
    softmax_decay(e, &v->softmax);
    begin_mixing(e, v, step);
    end_mixing(e, v, step);
    loop_end(e, &keys);
}

/* The tensor cores mix one block's values while the next block is weighed. */
static void visit_overlapped(Emitter *e, const Visit *v) {
    IndexPool *pool = e->pool;
    const GpuStream *plan = v->job->plan;
    const KeyBlocks *blocks = &v->job->blocks;
    Branch any =
        if_begin(e, emit_condition(e, index_below(pool, index_sub(pool, blocks->first, blocks->end), 0)));
    weigh_block(e, v, blocks->first);
    Loop keys = loop_begin(e, index_offset(pool, blocks->first, 1), blocks->end);
    const Index *step = next_step(e, plan, v->counter), *previous = step_before(e, plan, step);
    begin_scores(e, v, step);
    begin_mixing(e, v, previous);
    product_await_previous(e, v->scores);
    queue_release(e, &v->queues[RING_K], v->worker, step);
    weigh(e, v, keys.counter);
    /* This wait also ends a basic block; else ptxas would move the end of the mixing above the weighing. */
    queue_wait(e, &v->queues[RING_V], step);
    end_mixing(e, v, previous);
    product_round(e, v->scores);
    softmax_decay(e, &v->softmax);
    loop_end(e, &keys);
    const Index *last = step_before(e, plan, current_step(e, plan, v->counter));
    begin_mixing(e, v, last);
    end_mixing(e, v, last);
    if_end(e, &any);
}

static void store_results(Emitter *e, void *context, int count, Coord rows, Coord columns, Value *values) {
    const Job *job = context;
    for (int i = 0; i < count; i++)
        emit_stream_result(e, job->plan->stream, job->batch, index_add(e->pool, job->query, rows[i]),
                           columns[i], job->plan->drain.type, values[i]);
}

static void run_softmax(Emitter *e, Visit *v) {
    const GpuStream *plan = v->job->plan;
    v->softmax = softmax_begin(e, *v->scores, v->mixed);
    (plan->overlaps ? visit_overlapped : visit_in_order)(e, v);
    queue_release(e, &v->queues[RING_Q], v->worker, v->job->round);
    if (plan->splits > 1) {
        store_partials(e, plan, &v->softmax, v->job->split, v->job->batch, v->job->query);
    } else {
        softmax_end(e, &v->softmax);
        emit_drain(e, &plan->drain, &v->mixed, store_results, (void *)v->job);
    }
}

static void run_dot(Emitter *e, Visit *v) {
    const GpuStream *plan = v->job->plan;
    product_clear(e, &v->mixed);
    Loop keys = loop_begin(e, v->job->blocks.first, v->job->blocks.end);
    const Index *step = make_scores(e, v);
    make_logits(e, v, keys.counter);
    queue_wait(e, &v->queues[RING_V], step);
    if (gpu_stream_pieces(plan->stream) > 1) {
        product_add_pieces(e, &v->mixed, v->scores, queue_operand(e, &v->queues[RING_V], step, 0));
    } else {
        product_round(e, v->scores);
        begin_mixing(e, v, step);
    }
    end_mixing(e, v, step);
    loop_end(e, &keys);
    queue_release(e, &v->queues[RING_Q], v->worker, v->job->round);
    emit_drain(e, &plan->drain, &v->mixed, store_results, (void *)v->job);
}

/* Each thread keeps the totals of its own columns in the first column of `mixed`. */
static void run_reduce(Emitter *e, Visit *v) {
    IndexPool *pool = e->pool;
    const Job *job = v->job;
    const Stream *s = job->plan->stream;
    Type type = job->plan->crew.sum;
    Op op = stream_neutral(s) == 0 ? OP_ADD : OP_MAXIMUM;
    int rows = 2 * v->mixed.row_blocks;
    for (int row = 0; row < rows; row++)
        local_set(e, product_local(&v->mixed, row, 0), emit_number(e, type, stream_neutral(s)));
    Loop keys = loop_begin(e, job->blocks.first, job->blocks.end);
    make_scores(e, v);
    make_logits(e, v, keys.counter);
    for (int row = 0; row < rows; row++) {
        Value total = product_local(&v->mixed, row, 0);
        local_set(e, total, emit_binary(e, op, type, local_get(e, total), reduce_row(e, v->scores, row, op)));
    }
    loop_end(e, &keys);
    queue_release(e, &v->queues[RING_Q], v->worker, job->round);
    for (int row = 0; row < rows; row++) {
        Value total = reduce_lanes(e, op, type, local_get(e, product_local(&v->mixed, row, 0)), QUAD);
        Branch leads =
            if_begin(e, emit_condition(e, index_below(pool, index_mod(pool, v->worker.lane, QUAD), 1)));
        emit_stream_result(e, s, job->batch,
                           index_add(pool, job->query, product_row(e, &v->mixed, row / 2, row % 2)),
                           index_constant(pool, 0), type, total);
        if_end(e, &leads);
    }
}

static void consume(Emitter *e, const void *context, const Queue *queues, Worker worker) {
    const GpuStream *plan = context;
    const Stream *s = plan->stream;
    Value counter = counter_create(e);
    Job job = jobs_begin(e, plan);
    Visit v = {&job, queues, worker, counter, plan->rings[RING_K].feed_count, .lanes = 2};
    for (int i = 0; i < v.products; i++)
        v.scores[i] = product_create(e, &plan->crew, worker, plan->queries, plan->keys);
    v.mixed = product_create(e, &plan->crew, worker, plan->queries, plan->width);
    share_divisions(e, &v);
    queue_wait(e, &queues[RING_Q], job.round);
    (!s->is_chain ? run_softmax : s->hero->op == OP_DOT ? run_dot : run_reduce)(e, &v);
    jobs_end(e, &job);
}

void emit_gpu_stream(Emitter *e) {
    GpuStream plan;
    Status status = gpu_stream_read(e->arena, e->target, e->fusion, &plan);
    if (status) fail(status);
    emit_crew(e, &plan.crew, plan.ring_count, plan.rings, &plan, (Roles){NULL, produce, consume});
}
