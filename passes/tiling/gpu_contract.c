/* Tiles a contraction for a GPU: of a few shapes for each engine, the one with the lowest estimated time.
 * Large tiles load less for each product; small ones fill the chip and waste less at the edges. */
#include "ir/plan/gpu/contract.h"
#include "passes/cost.h"
#include "passes/tiling/gpu.h"
#include "passes/tiling/tiling.h"

#include <math.h>

enum {
    THIN = 32,                    /* a free side this short goes to n, where tiles can be as narrow as 8 */
    SMALL_STAGE_BYTES = 16 << 10, /* below this, a stage is made twice as deep in k */
    USUAL_STAGES = 8,
    LONG_KERNEL_WAVES = 20,
    PREFETCH_BYTES = 128 << 10, /* for each block: what arrives in the few microseconds between two kernels */
    BAND_ROWS = 2048,           /* of the result: a square wave of tiles, whose operands share the L2 */
    MOST_SUMS_BESIDE_COMPUTING = 64, /* in a thread, if the producers need registers too */
};

static const double CACHE_SPEEDUP = 3.6;    /* of the L2 over memory, in bandwidth */
static const double COMPUTED_SLOWDOWN = 3;  /* of a tile filled by the element emitter over a copied one */
static const double DRAIN_OPERATIONS = 12;  /* for each result, besides the epilogue's own */
static const double DRAIN_SECONDS = 0.5e-6; /* of latency, for each tile */
static const double BLOCK_SECONDS = 5e-9;   /* to start a block */

typedef struct Candidate {
    Engine engine;
    int m, n, warps_m, warps_n, teams;
    double efficiency; /* of its inner loop, against the engine's best */
} Candidate;

static const Candidate candidates[] = {
    {ENGINE_WGMMA, 128, 256, 8, 1, 1, 1},    {ENGINE_WGMMA, 256, 128, 8, 1, 1, 0.97},
    {ENGINE_WGMMA, 128, 192, 8, 1, 1, 0.97}, {ENGINE_WGMMA, 128, 128, 4, 1, 2, 0.94},
    {ENGINE_WGMMA, 128, 128, 8, 1, 1, 0.9},  {ENGINE_WGMMA, 256, 64, 4, 1, 2, 0.75},
    {ENGINE_WGMMA, 128, 64, 4, 1, 2, 0.7},   {ENGINE_WGMMA, 128, 64, 8, 1, 1, 0.7},
    {ENGINE_WGMMA, 64, 128, 4, 1, 1, 0.72},  {ENGINE_WGMMA, 64, 64, 4, 1, 1, 0.5},
    {ENGINE_WGMMA, 128, 32, 8, 1, 1, 0.4},   {ENGINE_WGMMA, 64, 32, 4, 1, 1, 0.3},
    {ENGINE_WGMMA, 128, 16, 8, 1, 1, 0.2},   {ENGINE_WGMMA, 64, 16, 4, 1, 1, 0.15},
    {ENGINE_WGMMA, 128, 8, 8, 1, 1, 0.1},    {ENGINE_WGMMA, 64, 8, 4, 1, 1, 0.08},
    {ENGINE_MMA, 128, 128, 2, 4, 1, 0.8},    {ENGINE_MMA, 128, 64, 4, 2, 1, 0.6},
    {ENGINE_MMA, 64, 128, 2, 4, 1, 0.6},     {ENGINE_MMA, 64, 64, 2, 2, 1, 0.45},
    {ENGINE_MMA, 128, 64, 8, 1, 1, 0.5},     {ENGINE_MMA, 128, 32, 8, 1, 1, 0.35},
    {ENGINE_MMA, 64, 16, 4, 1, 1, 0.2},      {ENGINE_MMA, 32, 32, 2, 2, 1, 0.15},
    {ENGINE_FMA, 128, 128, 2, 4, 1, 0.8},    {ENGINE_FMA, 128, 64, 2, 4, 1, 0.7},
    {ENGINE_FMA, 64, 64, 2, 4, 1, 0.55},     {ENGINE_FMA, 128, 16, 8, 1, 1, 0.35},
    {ENGINE_FMA, 32, 32, 2, 4, 1, 0.25},     {ENGINE_FMA, 64, 8, 4, 1, 1, 0.2},
    {ENGINE_FMA, 16, 16, 1, 2, 1, 0.08},
};

typedef struct Problem {
    const Target *target;
    Engine engine;
    Type input, sum;
    int64_t batch, m, n, k;
    bool splits_lhs, computed[2], k_major[2];
    bool bulk; /* TMA loads both operands */
    double epilogue_operations;
} Problem;

static Problem problem_of(const Target *target, Engine engine, const Contraction *c) {
    Problem p = {target, engine, .batch = c->batch.size, .m = c->m.size, .n = c->n.size, .k = c->k.size};
    engine_types(engine, contract_operand_type(c->instr), c->instr->shape->type, &p.input, &p.sum);
    p.splits_lhs = engine != ENGINE_FMA && contract_has_wide(c, LHS);
    return p;
}

/* A thin side has to be n, and an f32 beside a bf16 has to be m. */
static bool needs_swap(const Contraction *c) {
    if (contract_has_wide(c, LHS) || contract_has_wide(c, RHS)) return contract_has_wide(c, RHS);
    return c->m.size <= THIN && c->m.size < c->n.size;
}

static int sum_registers(const Problem *p, int m, int n, int warps) {
    return m * n / (warps * WARP_THREADS) * type_bytes(p->sum) / 4;
}

/* Of a large batch of matrices that are one small tile each. */
static int residents_with(const Problem *p, const Candidate *c) {
    int warps = c->warps_m * c->warps_n;
    if (!p->bulk || p->m > c->m || p->n > c->n || p->batch <= p->target->processors || c->teams > 1) return 1;
    return gpu_residents(p->target, warps, sum_registers(p, c->m, c->n, warps), 2 * SMALL_STAGE_BYTES);
}

static bool fits_registers(const Problem *p, const Candidate *c) {
    int sums = sum_registers(p, c->m, c->n, c->warps_m * c->warps_n);
    if (p->splits_lhs && c->m > c->warps_m * BLOCK_ROWS) return false;
    bool roomy = p->engine == ENGINE_WGMMA && !p->computed[LHS] && !p->computed[RHS];
    return roomy || sums <= MOST_SUMS_BESIDE_COMPUTING;
}

static double tile_count(const Problem *p, const Candidate *c) {
    return (double)p->batch * (double)ceil_div(p->m, c->m) * (double)ceil_div(p->n, c->n);
}

static double seconds_with(const Problem *p, const Candidate *c) {
    const Target *target = p->target;
    double processors = target->processors, bytes = type_bytes(p->input), k = (double)p->k;
    double rate = p->engine == ENGINE_FMA || p->input == TYPE_F64
                      ? target->flops_per_second * 4 / bytes
                      : target->matrix_flops_per_second * 2 / bytes;
    if (p->splits_lhs) rate /= SPLIT_PIECES;
    double multiplying = 2.0 * c->m * c->n * k / (rate * c->efficiency / processors);
    double loaded = (p->computed[LHS] ? COMPUTED_SLOWDOWN * c->m : (double)min64(c->m, p->m)) +
                    (p->computed[RHS] ? COMPUTED_SLOWDOWN * c->n : (double)min64(c->n, p->n));
    double loading = loaded * k * bytes / (CACHE_SPEEDUP * target->bytes_per_second / processors);
    double share = fmin(1, c->warps_m * c->warps_n / 8.0); /* of the issue slots that one team can use */
    double draining = DRAIN_SECONDS + c->m * c->n * (DRAIN_OPERATIONS + p->epilogue_operations) /
                                          (share * target->flops_per_second / 2 / processors);
    double tiles = tile_count(p, c), waves = ceil(tiles / processors), steps = fmax(multiplying, loading);
    double between = fmax(steps, (steps + draining) / (c->teams * residents_with(p, c)));
    return fmin(tiles, processors) * BLOCK_SECONDS + (waves - 1) * between + steps + draining;
}

/* `tile`, unless it is empty, is the only shape that will do; then there may be no candidate. */
static const Candidate *best_candidate(const Problem *p, Ints tile) {
    const Candidate *best = NULL;
    for (const Candidate *c = candidates; c < candidates + COUNT_OF(candidates); c++) {
        if (c->engine != p->engine || !fits_registers(p, c)) continue;
        if (tile.count && (tile.count != 3 || tile.at[0] != c->m || tile.at[1] != c->n)) continue;
        if (!best || seconds_with(p, c) < seconds_with(p, best)) best = c;
    }
    return best;
}

double gpu_contraction_seconds(const PassContext *context, Instr *instr, int64_t splits) {
    Contraction whole = contraction_of(instr), c = contraction_in_phases(&whole);
    if (needs_swap(&c)) c = contraction_swapped(&c);
    Engine engine = gpu_engine(context, instr, contract_operand_type(instr), instr->shape->type);
    Problem p = problem_of(context->target, engine, &c);
    p.batch *= splits;
    p.k /= splits;
    double bytes = (double)(shape_bytes(instr->operands[0]->shape) + shape_bytes(instr->operands[1]->shape));
    const Candidate *best = best_candidate(&p, NO_INTS);
    return fmax(seconds_with(&p, best), gpu_memory_seconds(context->target, bytes, tile_count(&p, best)));
}

/* The results should run along n, unless the operands decide. */
static void settle_product(Arena *arena, Instr *fusion) {
    if (attr_find(fusion, ATTR_TILE)) return;
    Contraction whole = contraction_of(fusion_hero(fusion)), c = contraction_in_phases(&whole);
    Contraction swapped = contraction_swapped(&c);
    Matrix result = contract_result_matrix(fusion, &c);
    if (c.phased) settle_int(fusion, ATTR_PHASED, true);
    if (needs_swap(&c) || (!needs_swap(&swapped) && result_runs_along_m(arena, &result)))
        settle_int(fusion, ATTR_SWAPPED, true);
}

static double epilogue_operations(const Instr *hero) {
    double operations = 0;
    for (const Instr *instr = hero->next; instr; instr = instr->next)
        if (op_has(instr->op, ELEMENTWISE) && shape_elements(instr->shape) == shape_elements(hero->shape))
            operations += instr_work(instr);
    return operations;
}

static Feed trial_feed(Arena *arena, const Problem *p, Matrix matrix, int free, int k, int sharers) {
    bool wide = p->splits_lhs && matrix.instr->shape->type == TYPE_F32;
    Feed feed = {matrix, wide ? TYPE_F32 : p->input, free, k, sharers};
    feed_plan(arena, &feed, engine_transposes(p->engine, p->input),
              p->target->has_tma ? COPY_IM2COL : COPY_ASYNC);
    return feed;
}

/* Computing producers have only one stage's loads in flight, so beside a thin side their stages are deep. */
static int64_t tile_depth(const Problem *p, const Candidate *c) {
    int depth = PANEL_BYTES / type_bytes(p->input);
    int64_t stage_bytes = 0;
    for (Side side = LHS; side <= RHS; side++) {
        Feed feed = {.type = p->input, side == LHS ? c->m : c->n, depth, .k_major = p->k_major[side]};
        stage_bytes += tile_bytes(feed_tile(&feed));
    }
    int64_t enough = p->computed[LHS] && c->n <= THIN ? p->target->scratch_bytes / 6 : SMALL_STAGE_BYTES;
    for (; stage_bytes < enough && p->k % (2 * depth) == 0 && !p->splits_lhs; stage_bytes *= 2) depth *= 2;
    return min64(depth, round_up(p->k, engine_depth(p->engine, p->input)));
}

static void settle_shape(const Problem *p, Instr *fusion) {
    Ints tile = attr_ints(fusion, ATTR_TILE);
    const Candidate *c = best_candidate(p, tile);
    if (!c) {
        int64_t warps_m =
            gcd64(tile.at[0] / BLOCK_ROWS, p->engine == ENGINE_WGMMA ? 2 * GROUP_WARPS : GROUP_WARPS);
        settle_ints(fusion, ATTR_WARPS, INTS(warps_m, 1));
        return;
    }
    settle_ints(fusion, ATTR_TILE, INTS(c->m, c->n, tile_depth(p, c)));
    if (c->teams > 1 && !attr_find(fusion, ATTR_WARPS)) settle_int(fusion, ATTR_TEAMS, c->teams);
    if (residents_with(p, c) > 1 && !attr_find(fusion, ATTR_FEEDS)) settle_int(fusion, ATTR_PRODUCERS, 1);
    settle_ints(fusion, ATTR_WARPS, INTS(c->warps_m, c->warps_n));
}

/* Computing a tile takes many threads, and the consumers of a thin side leave room for most. */
static int producer_warps(const Problem *p, Ints tile) {
    if (!p->computed[LHS] && !p->computed[RHS]) return GROUP_WARPS;
    if (tile.count > 1 && tile.at[1] <= THIN && p->engine != ENGINE_FMA && !p->splits_lhs)
        return 4 * GROUP_WARPS;
    return p->engine == ENGINE_WGMMA ? 2 * GROUP_WARPS : GROUP_WARPS;
}

/* A cluster takes microseconds longer to start, and pays only where loads bound a long kernel. */
static int cluster_size(Arena *arena, const Problem *p, const GpuContract *plan) {
    int64_t waves = p->batch * plan->rows * plan->columns / p->target->processors;
    bool pairs_up = plan->rows % 2 == 0 || plan->rows > LONG_KERNEL_WAVES;
    if (plan->crew.teams == 1 || waves < LONG_KERNEL_WAVES || plan->steps < USUAL_STAGES ||
        plan->n < plan->m || !pairs_up || !ring_is_bulk(&plan->ring))
        return 1;
    Feed shared = trial_feed(arena, p, plan->ring.feeds[RHS].matrix, plan->n, plan->k, 2);
    return feed_is_bulk(&shared) ? 2 : 1;
}

static void settle_grid(Arena *arena, const Problem *p, Instr *fusion, const GpuContract *plan) {
    bool given = attr_find(fusion, ATTR_BLOCKS) || attr_find(fusion, ATTR_GROUP);
    if (!given && cluster_size(arena, p, plan) > 1) settle_int(fusion, ATTR_CLUSTER, 2);
    int cluster = (int)attr_int(fusion, ATTR_CLUSTER, 1);
    int64_t rows = ceil_div(p->m, (int64_t)plan->m * cluster);
    int64_t tiles = p->batch * rows * plan->columns * cluster;
    const Crew *crew = &plan->crew;
    int64_t barrier_bytes = (int64_t)MAX_STAGES * 2 * BARRIER_BYTES,
            drain_bytes = (int64_t)crew_consumers(crew) * DRAIN_BYTES;
    int residents = crew->producers > 1
                        ? 1
                        : gpu_residents(p->target, crew_consumers(crew),
                                        sum_registers(p, plan->m, plan->n, crew_team_warps(crew)),
                                        2 * ring_stage_bytes(&plan->ring) + drain_bytes + barrier_bytes);
    settle_int(fusion, ATTR_BLOCKS, gpu_block_count(p->target, tiles, cluster, residents));
    int64_t blocks = attr_int(fusion, ATTR_BLOCKS, 1);
    /* A wave that spans whole rows of tiles is as square as it can be. */
    bool narrow = plan->columns * plan->n <= BAND_ROWS;
    settle_int(fusion, ATTR_GROUP, narrow ? 1 : min64(rows, max64(BAND_ROWS / plan->m / cluster, 1)));
    int64_t room =
        gpu_scratch_share(p->target, residents) - barrier_bytes - (blocks < tiles ? drain_bytes : 0);
    int64_t stages = min64(room / ring_stage_bytes(&plan->ring), USUAL_STAGES);
    settle_int(fusion, ATTR_STAGES, max64(min64(stages, plan->steps * ceil_div(tiles, blocks)), 1));
}

/* The entry's parameters, weights above all, are in memory already, and probably not in the cache. */
static void settle_prefetch(const Target *target, Instr *fusion, const GpuContract *plan) {
    int64_t steps[2] = {0};
    for (Side side = LHS; side <= RHS; side++) {
        const Feed *feed = &plan->ring.feeds[side];
        if (feed_can_prefetch(feed) && fusion->operands[feed->operand]->op == OP_PARAMETER)
            steps[side] = min64(plan->steps, ceil_div(PREFETCH_BYTES, tile_bytes(feed_tile(feed))));
    }
    bool follows_a_kernel = false;
    for (int i = 0; i < fusion->operand_count; i++)
        follows_a_kernel |= fusion->operands[i]->op != OP_PARAMETER;
    if (target->has_dependent_launch && follows_a_kernel && (steps[LHS] || steps[RHS]))
        settle_ints(fusion, ATTR_PREFETCH, (Ints){2, steps});
}

Status tile_gpu_contract(PassContext *context, Instr *fusion) {
    Arena *arena = context->scratch;
    const Instr *hero = fusion_hero(fusion);
    if (!hero || !op_has(hero->op, CONTRACTS)) return OK;
    Engine engine = gpu_settle_engine(context, fusion, contract_operand_type(hero), hero->shape->type);
    settle_product(arena, fusion);
    Contraction c = contract_product(fusion);
    Problem p = problem_of(context->target, engine, &c);
    p.epilogue_operations = epilogue_operations(hero);
    p.bulk = true;
    for (Side side = LHS; side <= RHS; side++) {
        Matrix matrix = contract_operand_matrix(fusion, &c, side);
        Feed feed = trial_feed(arena, &p, matrix, PANEL_BYTES, PANEL_BYTES / type_bytes(p.input), 1);
        p.computed[side] = feed.copy == COPY_COMPUTE;
        p.k_major[side] = feed.k_major;
        p.bulk &= feed_is_bulk(&feed);
    }
    settle_shape(&p, fusion);
    settle_int(fusion, ATTR_PRODUCERS, producer_warps(&p, attr_ints(fusion, ATTR_TILE)));
    GpuContract plan;
    TRY(gpu_contract_read(arena, context->target, fusion, &plan));
    settle_grid(arena, &p, fusion, &plan);
    TRY(gpu_contract_read(arena, context->target, fusion, &plan));
    gpu_settle_feeds(arena, fusion, 1, &plan.ring);
    settle_prefetch(context->target, fusion, &plan);
    return OK;
}
