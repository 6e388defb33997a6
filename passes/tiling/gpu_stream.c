/* Tiles a stream for a GPU: as many queries as there are warps to hold them, and as many keys as fit in the
 * registers and, twice over, in shared memory. Where those tiles would leave the chip idle, their keys are
 * split. */
#include "ir/plan/gpu/stream.h"
#include "passes/tiling/gpu.h"
#include "passes/tiling/tiling.h"

#include <math.h>

enum { USUAL_STAGES = 4, FEWEST_KEYS = 16 };

static const double EFFICIENCY = 0.6;   /* of the engine, beside a softmax */
static const double START_BLOCKS = 1.5; /* of keys: the time that a tile takes to get going and to end */

/* In order of preference. Warps have 16 queries each. */
typedef struct Candidate {
    int queries, keys;
} Candidate;

static const Candidate candidates[] = {{128, 128}, {128, 64}, {64, 128}, {64, 64}, {128, 32},
                                       {64, 32},   {32, 64},  {32, 32},  {16, 64}, {16, 32},
                                       {64, 16},   {32, 16},  {16, 16}};

typedef struct Problem {
    const Target *target;
    const Stream *stream;
    Engine engine;
    Type input, sum;
} Problem;

static int64_t scratch_bytes(const Problem *p, Candidate c, int stages, bool resident) {
    int64_t q_row = 0;
    for (const Stream *s = p->stream; s; s = s->next)
        q_row += round_up(s->depth * type_bytes(p->input), PANEL_BYTES);
    int64_t v_row = round_up(p->stream->width * type_bytes(p->input), PANEL_BYTES);
    int64_t bytes = gpu_stream_query_stages(p->target, c.queries * q_row, resident) * c.queries * q_row;
    bytes += stages * (c.keys * (q_row + v_row) + (int64_t)STREAM_RINGS * 2 * BARRIER_BYTES);
    return bytes + (resident ? c.queries / BLOCK_ROWS * DRAIN_BYTES : 0);
}

/* A thread holds half a row of each product and of the results, and the pieces of weights that are split. */
static int64_t sum_registers(const Problem *p, Candidate c) {
    const Stream *s = p->stream;
    int pieces = gpu_stream_pieces(s) > 1 ? c.keys * SPLIT_PIECES / 2 : 0;
    return (c.keys * (s->next ? 2 : 1) + pieces + s->width) / 2 * type_bytes(p->sum) / 4;
}

/* Only wgmma needs few registers besides. */
static bool fits_registers(const Problem *p, Candidate c) {
    static const int most_keys[ENGINE_COUNT] = {[ENGINE_FMA] = 32, [ENGINE_MMA] = 64, [ENGINE_WGMMA] = 128};
    return c.keys <= most_keys[p->engine] &&
           sum_registers(p, c) <= (p->engine == ENGINE_WGMMA || c.queries <= 64 ? 160 : 96);
}

/* Whether half the tile would do as well, or would put idle multiprocessors to work. */
static bool is_wasteful(const Problem *p, Candidate c, int fewest_queries) {
    const Stream *s = p->stream;
    bool underfills =
        c.queries > 64 && s->batch * ceil_div(s->queries, c.queries) < p->target->processors / 2;
    return (c.queries > fewest_queries && (c.queries / 2 >= s->queries || underfills)) ||
           (c.keys > FEWEST_KEYS && c.keys / 2 >= s->keys);
}

static Candidate best_candidate(const Problem *p) {
    int fewest_queries = p->engine == ENGINE_WGMMA ? GROUP_WARPS * BLOCK_ROWS : BLOCK_ROWS;
    for (const Candidate *c = candidates; c < candidates + COUNT_OF(candidates); c++)
        if (c->queries >= fewest_queries && !is_wasteful(p, *c, fewest_queries) && fits_registers(p, *c) &&
            scratch_bytes(p, *c, 2, p->target->max_chip != 0) <= p->target->scratch_bytes)
            return *c;
    return (Candidate){fewest_queries, FEWEST_KEYS};
}

static bool sight_depends_on_query(Arena *arena, const GpuStream *plan) {
    IndexPool *pool = index_pool_create(arena);
    const Index *block = index_variable(pool, "block", 0, plan->query_blocks - 1, NULL);
    KeyBlocks blocks = stream_key_blocks(&(Mapper){pool}, plan->stream, index_constant(pool, 0),
                                         index_scale(pool, block, plan->queries), plan->queries, plan->keys);
    return index_depends_on(index_sub(pool, blocks.end, blocks.first), block);
}

static double seconds_when_split(const Problem *p, Candidate c, int64_t splits) {
    const Target *target = p->target;
    const Stream *s = p->stream;
    double row = (double)(s->depth + s->width);
    double rate = EFFICIENCY *
                  (p->engine == ENGINE_FMA ? target->flops_per_second : target->matrix_flops_per_second) *
                  fmin(1, (double)c.queries / (GROUP_WARPS * BLOCK_ROWS)) / target->processors;
    double tiles = (double)(s->batch * ceil_div(s->queries, c.queries) * splits);
    double blocks = START_BLOCKS + (double)ceil_div(ceil_div(s->keys, c.keys), splits);
    double multiplying = ceil(tiles / target->processors) * blocks * 2 * c.queries * c.keys * row / rate;
    double loading =
        gpu_memory_seconds(target, (double)(s->batch * s->keys) * row * type_bytes(p->input), tiles);
    double combining =
        target->launch_seconds + 2 * (double)gpu_stream_workspace_bytes(s, splits) / target->bytes_per_second;
    return fmax(multiplying, loading) + (splits > 1 ? combining : 0);
}

/* The fewest that make a block's share of the keys as short as it can be, with all blocks running at once. */
static int64_t best_splits(const Problem *p, const GpuStream *plan) {
    Candidate c = {plan->queries, plan->keys};
    int64_t key_blocks = ceil_div(p->stream->keys, c.keys);
    int64_t most = min64(min64(p->target->processors / plan->tiles, key_blocks), MAX_SPLITS);
    if (most < 2 || p->stream->is_chain) return 1;
    int64_t splits = ceil_div(key_blocks, ceil_div(key_blocks, most));
    return seconds_when_split(p, c, splits) < WORTHWHILE * seconds_when_split(p, c, 1) ? splits : 1;
}

static Status read_with_workspace(Arena *arena, const Problem *p, Instr *fusion, GpuStream *plan) {
    int splits;
    TRY(tiling_int(fusion, ATTR_SPLITS, 1, MAX_SPLITS, &splits));
    reserve_workspace(arena, fusion, gpu_stream_workspace_bytes(p->stream, splits));
    return gpu_stream_read(arena, p->target, fusion, plan);
}

/* Gives the blocks that share a multiprocessor. Computing the keys or the values takes many threads. */
static int settle_producers(const Problem *p, Instr *fusion, const GpuStream *plan) {
    Candidate c = {plan->queries, plan->keys};
    int consumers = crew_consumers(&plan->crew), residents = 1;
    bool bulk = true, computes = false;
    for (int i = 0; i < plan->ring_count; i++) {
        bulk &= ring_is_bulk(&plan->rings[i]);
        computes |= i != RING_Q && plan->rings[i].feeds->copy == COPY_COMPUTE;
    }
    if (bulk && plan->tiles > p->target->processors && !attr_find(fusion, ATTR_PRODUCERS))
        residents = gpu_residents(p->target, consumers, sum_registers(p, c), scratch_bytes(p, c, 2, true));
    bool has_room = p->engine == ENGINE_WGMMA && consumers == GROUP_WARPS && sum_registers(p, c) <= 128;
    settle_int(fusion, ATTR_PRODUCERS,
               residents > 1          ? 1
               : computes && has_room ? 2 * GROUP_WARPS
                                      : GROUP_WARPS);
    return residents;
}

static void settle_grid(Arena *arena, const Problem *p, Instr *fusion, const GpuStream *plan) {
    int residents = settle_producers(p, fusion, plan);
    bool crowded = gpu_block_count(p->target, plan->tiles, 1, residents) < plan->tiles;
    settle_int(fusion, ATTR_GROUP, crowded && sight_depends_on_query(arena, plan) ? 2 : 1);
    int64_t group = max64(attr_int(fusion, ATTR_GROUP, 1), 1);
    settle_int(fusion, ATTR_BLOCKS, gpu_block_count(p->target, ceil_div(plan->tiles, group), 1, residents));
    bool resident = attr_int(fusion, ATTR_BLOCKS, 1) < plan->tiles;
    int64_t key_blocks = ceil_div(ceil_div(p->stream->keys, plan->keys), plan->splits);
    int stages = resident ? USUAL_STAGES : (int)min64(USUAL_STAGES, key_blocks);
    while (stages > 1 && scratch_bytes(p, (Candidate){plan->queries, plan->keys}, stages, resident) >
                             gpu_scratch_share(p->target, residents))
        stages--;
    settle_int(fusion, ATTR_STAGES, stages);
    if (p->engine == ENGINE_WGMMA && !p->stream->is_chain && key_blocks > 1 &&
        attr_int(fusion, ATTR_STAGES, 1) > 1)
        settle_int(fusion, ATTR_OVERLAP, true);
}

Status tile_gpu_stream(PassContext *context, Instr *fusion) {
    Arena *arena = context->scratch;
    Stream stream;
    if (!fusion_hero(fusion) || !stream_match(arena, fusion_hero(fusion), &stream) ||
        !gpu_stream_supported(&stream))
        return OK; /* reading the tiling will say so */
    Type type = gpu_stream_operand_type(&stream);
    if (type_bytes(type) > 2 && !attr_find(fusion, ATTR_ENGINE))
        attr_set_text(fusion, ATTR_ENGINE, engine_name(ENGINE_FMA));
    Problem p = {context->target, &stream, gpu_settle_engine(context, fusion, type, type)};
    engine_types(p.engine, type, type, &p.input, &p.sum);
    Candidate best = best_candidate(&p);
    settle_ints(fusion, ATTR_TILE, INTS(best.queries, best.keys));
    Ints tile = attr_ints(fusion, ATTR_TILE);
    settle_ints(fusion, ATTR_WARPS, INTS(tile.count ? max64(tile.at[0] / BLOCK_ROWS, 1) : 1, 1));
    GpuStream plan;
    TRY(read_with_workspace(arena, &p, fusion, &plan));
    int64_t splits = attr_find(fusion, ATTR_BLOCKS) ? 1 : best_splits(&p, &plan);
    if (splits > 1) {
        settle_int(fusion, ATTR_SPLITS, splits);
        TRY(read_with_workspace(arena, &p, fusion, &plan));
    }
    settle_grid(arena, &p, fusion, &plan);
    TRY(gpu_stream_read(arena, context->target, fusion, &plan));
    gpu_settle_feeds(arena, fusion, plan.ring_count, plan.rings);
    return OK;
}
