/* The contract kernel. A block takes its tiles one after the other. Its producers run ahead through the steps
 * of k, and on into the next tile, as far as the ring allows, so the consumers never wait for a tile's first
 * load. */
#include "ir/plan/gpu/contract.h"
#include "backend/nvptx/pipeline.h"

enum { FIRST_TURN_BARRIER = 1 };

/* Where a tile starts. */
typedef struct Job {
    const GpuContract *plan;
    const Index *batch, *m, *n;
} Job;

static Rounds job_rounds(Emitter *e, const GpuContract *plan) {
    return block_rounds(e, plan->product->batch.size * plan->rows * plan->columns, plan->ring.cluster);
}

/* Tiles are numbered down the columns of a band of `group` rows, band after band. The last band may be lower.
 */
static void place_in_bands(Emitter *e, const GpuContract *plan, const Index *number, const Index **row,
                           const Index **column) {
    IndexPool *pool = e->pool;
    int64_t band_tiles = plan->group * plan->columns, last_height = plan->rows % plan->group;
    const Index *band = index_div(pool, number, band_tiles), *within = index_mod(pool, number, band_tiles);
    *column = index_div(pool, within, plan->group);
    *row = index_mod(pool, within, plan->group);
    if (last_height) {
        const Index *in_last = index_test(pool, index_offset(pool, band, -(plan->rows / plan->group)));
        *column = index_choose(pool, in_last, index_div(pool, within, last_height), *column);
        *row = index_choose(pool, in_last, index_mod(pool, within, last_height), *row);
    }
    *row = known_below(e, index_scale_add(pool, band, plan->group, *row), plan->rows);
    *column = known_below(e, *column, plan->columns);
}

static Job job_at(Emitter *e, const GpuContract *plan, Rounds rounds, const Index *round) {
    IndexPool *pool = e->pool;
    int cluster = plan->ring.cluster;
    int64_t in_batch = plan->rows * plan->columns;
    const Index *number = round_job(e, rounds, round);
    const Index *row, *column;
    place_in_bands(e, plan, index_mod(pool, number, in_batch), &row, &column);
    row = index_scale_add(pool, row, cluster, index_mod(pool, e->tile, cluster));
    return (Job){plan, index_div(pool, number, in_batch), index_scale(pool, row, plan->m),
                 index_scale(pool, column, plan->n)};
}

static Corner job_corner(Emitter *e, Job job, Side side) {
    Corner corner = feed_corner(e, &job.plan->ring.feeds[side], job.batch);
    corner.free = side == LHS ? job.m : job.n;
    return corner;
}

static void prefetch(Emitter *e, const void *context, const Queue *queue, Worker worker) {
    (void)worker;
    const GpuContract *plan = context;
    for (Side side = LHS; side <= RHS; side++) {
        if (!plan->prefetched[side]) continue;
        Corner corner = job_corner(e, job_at(e, plan, job_rounds(e, plan), index_constant(e->pool, 0)), side);
        Loop steps = loop_times(e, plan->prefetched[side]);
        corner.k = index_scale(e->pool, steps.counter, plan->k);
        prefetch_in_bulk(e, &plan->ring.feeds[side], corner, queue->maps[side]);
        loop_end(e, &steps);
    }
}

static void produce(Emitter *e, const void *context, const Queue *queue, Worker worker) {
    const GpuContract *plan = context;
    Rounds rounds = job_rounds(e, plan);
    Loop jobs = loop_begin(e, index_constant(e->pool, 0), rounds.count);
    Job job = job_at(e, plan, rounds, jobs.counter);
    Corner corners[] = {job_corner(e, job, LHS), job_corner(e, job, RHS)};
    Loop steps = loop_times(e, plan->steps);
    corners[LHS].k = corners[RHS].k = index_scale(e->pool, steps.counter, plan->k);
    queue_fill(e, queue, worker, index_scale_add(e->pool, jobs.counter, plan->steps, steps.counter), corners);
    loop_end(e, &steps);
    loop_end(e, &jobs);
}

static void store_results(Emitter *e, void *context, int count, Coord rows, Coord columns, Value *values) {
    const Job *job = context;
    const Contraction *product = job->plan->product;
    Read *writes = NEW_ARRAY(e->arena, Read, count);
    for (int i = 0; i < count; i++) {
        writes[i] = contraction_result(&e->mapper, product, job->batch, index_add(e->pool, job->m, rows[i]),
                                       index_add(e->pool, job->n, columns[i]));
        values[i] = emit_convert(e, values[i], job->plan->drain.type, product->instr->shape->type);
    }
    emit_epilogues(e, product->instr, count, writes, values);
}

/* Teams multiply strictly in turn: one that ran a whole ring ahead would mistake an old phase for its own. */
static void pass_turn(Emitter *e, const GpuContract *plan, Rounds rounds, const Index *round, bool takes) {
    if (plan->crew.teams == 1) return;
    IndexPool *pool = e->pool;
    const Index *needed = takes ? index_test(pool, index_offset(pool, round, -1))
                                : index_below(pool, index_sub(pool, round, rounds.count), 0);
    const Index *barrier = index_offset(pool, index_mod(pool, round, plan->crew.teams), FIRST_TURN_BARRIER);
    Branch branch = if_begin(e, emit_condition(e, needed));
    (takes ? emit_meet : emit_arrive)(e, barrier, 2 * crew_team_warps(&plan->crew));
    if_end(e, &branch);
}

/* An asynchronous product is still reading a stage while the next is begun, and lets go of it one step late.
 */
static void multiply(Emitter *e, const GpuContract *plan, const Queue *queue, const Product *sums,
                     Rounds rounds, const Index *round) {
    IndexPool *pool = e->pool;
    const Index *first = index_scale(pool, round, plan->steps);
    bool lags = product_is_async(sums);
    pass_turn(e, plan, rounds, round, true);
    if (lags) {
        queue_wait(e, queue, first);
        product_set(e, sums, queue_operand(e, queue, first, LHS), queue_operand(e, queue, first, RHS));
    } else {
        product_clear(e, sums);
    }
    if (plan->steps > lags) {
        Loop steps = loop_begin(e, index_constant(pool, lags), index_constant(pool, plan->steps));
        const Index *step = index_add(pool, first, steps.counter);
        queue_wait(e, queue, step);
        product_add(e, sums, queue_operand(e, queue, step, LHS), queue_operand(e, queue, step, RHS));
        if (lags) product_await_previous(e, NULL);
        queue_release(e, queue, sums->worker, index_offset(pool, step, -lags));
        loop_end(e, &steps);
    }
    pass_turn(e, plan, rounds, index_offset(pool, round, 1), false);
    product_finish(e, sums);
    if (lags) queue_release(e, queue, sums->worker, index_offset(pool, first, plan->steps - 1));
}

static void consume(Emitter *e, const void *context, const Queue *queue, Worker worker) {
    IndexPool *pool = e->pool;
    const GpuContract *plan = context;
    int teams = plan->crew.teams;
    Product sums = product_create(e, &plan->crew, worker, plan->m, plan->n);
    Rounds rounds = job_rounds(e, plan);
    const Index *turns =
        index_div(pool, index_offset(pool, index_sub(pool, rounds.count, worker.team), teams - 1), teams);
    Loop jobs = loop_begin(e, index_constant(pool, 0), turns);
    const Index *round = index_scale_add(pool, jobs.counter, teams, worker.team);
    multiply(e, plan, queue, &sums, rounds, round);
    Job job = job_at(e, plan, rounds, round);
    emit_drain(e, &plan->drain, &sums, store_results, &job);
    loop_end(e, &jobs);
}

void emit_gpu_contract(Emitter *e) {
    GpuContract plan;
    Status status = gpu_contract_read(e->arena, e->target, e->fusion, &plan);
    if (status) fail(status);
    emit_crew(e, &plan.crew, 1, &plan.ring, &plan,
              (Roles){plan.prefetched[LHS] || plan.prefetched[RHS] ? prefetch : NULL, produce, consume});
}
