#include "ir/plan/gpu/stream.h"

/* A tile holds whole rows of q, k and v, and a thread its share of 16 rows of sums. */
enum { MAX_TILE = 1024, MAX_ROW_BYTES = 512 };
enum { MANY_KEYS = 128, COMBINING_THREADS = 256 };

static Read read_q(const Mapper *mapper, const void *stream, const Index *b, const Index *query,
                   const Index *d) {
    return stream_q(mapper, stream, b, query, d);
}

static Read read_k(const Mapper *mapper, const void *stream, const Index *b, const Index *key,
                   const Index *d) {
    return stream_k(mapper, stream, b, key, d);
}

static Read read_v(const Mapper *mapper, const void *stream, const Index *b, const Index *w,
                   const Index *key) {
    return stream_v(mapper, stream, b, key, w);
}

static Read read_result(const Mapper *mapper, const void *stream, const Index *b, const Index *query,
                        const Index *w) {
    return stream_result(mapper, stream, b, query, w);
}

Type gpu_stream_operand_type(const Stream *s) {
    Type q = s->q->shape->type, v = s->v->shape->type;
    if (s->is_chain) return q;
    if (q == TYPE_F64 || s->scores->shape->type == TYPE_F64 || s->logits->shape->type == TYPE_F64 ||
        v == TYPE_F64 || s->hero->shape->type == TYPE_F64)
        return TYPE_F64;
    return q == v && type_bits(q) == 16 ? q : TYPE_F32;
}

int gpu_stream_pieces(const Stream *s) {
    return s->is_chain && s->hero->op == OP_DOT && s->logits->shape->type == TYPE_F32 ? SPLIT_PIECES : 1;
}

/* All its products run on tensor cores, in one type. */
static bool chain_supported(const Stream *s) {
    Type type = s->q->shape->type, logits = s->logits->shape->type;
    for (const Stream *p = s; p; p = p->next)
        if (p->q->shape->type != type || p->k->shape->type != type || p->depth * 2 > MAX_ROW_BYTES ||
            type_accumulator(p->scores->shape->type) != TYPE_F32)
            return false;
    bool mixes = s->v->shape->type == type && (logits == type || (logits == TYPE_F32 && type == TYPE_BF16));
    return type_bits(type) == 16 && type_accumulator(s->hero->shape->type) == TYPE_F32 &&
           (s->hero->op == OP_REDUCE || mixes);
}

bool gpu_stream_supported(const Stream *s) {
    if (s->is_chain && !chain_supported(s)) return false;
    return type_is_float(s->scores->shape->type) && type_is_float(s->q->shape->type) &&
           max64(s->depth, s->width) * type_bytes(gpu_stream_operand_type(s)) <= MAX_ROW_BYTES;
}

bool gpu_stream_starves(const Stream *s) {
    return type_bytes(gpu_stream_operand_type(s)) > 2 && s->queries <= BLOCK_ROWS && s->keys >= MANY_KEYS;
}

static int padded_width(const Stream *s) {
    return (int)round_up(s->width, 2 * BLOCK_COLUMNS);
}

static int sum_bytes(const Stream *s) {
    return type_bytes(type_accumulator(gpu_stream_operand_type(s)));
}

/* A row of partial results ends in a sector for its shift and its sum. */
static int partial_columns(const Stream *s) {
    return padded_width(s) + SECTOR_BYTES / sum_bytes(s);
}

int64_t gpu_stream_workspace_bytes(const Stream *s, int64_t splits) {
    return splits > 1 ? splits * s->batch * s->queries * partial_columns(s) * sum_bytes(s) : 0;
}

int gpu_stream_query_stages(const Target *target, int64_t tile_bytes, bool resident) {
    return resident && tile_bytes <= target->scratch_bytes / 6 ? 2 : 1;
}

static Status add_feed(Arena *arena, const Target *target, GpuStream *plan, Ring *ring, Feed feed) {
    int number = 0;
    for (int i = 0; i < STREAM_RINGS; i++) number += plan->rings[i].feed_count;
    feed.type = plan->crew.input;
    feed.sharers = 1;
    ring->feeds[ring->feed_count] = feed;
    return crew_plan_feed(arena, target, &plan->crew, number, &ring->feeds[ring->feed_count++]);
}

static int padded_depth(const Crew *crew, const Stream *product) {
    return (int)round_up(product->depth, engine_depth(crew->engine, crew->input));
}

static Status read_rings(Arena *arena, const Target *target, const Instr *fusion, GpuStream *plan) {
    const Stream *s = plan->stream;
    Ring *rings = plan->rings;
    int stages;
    TRY(tiling_int(fusion, ATTR_STAGES, 1 + plan->overlaps, MAX_STAGES, &stages));
    if (plan->overlaps && stages < 2)
        return input_error(fusion->location, "fusion '%s': overlap needs at least two stages", fusion->name);
    plan->ring_count = s->hero->op == OP_DOT ? STREAM_RINGS : RING_V;
    for (int i = 0; i < plan->ring_count; i++) rings[i] = (Ring){.stages = stages, .cluster = 1};
    for (const Stream *p = s; p; p = p->next)
        TRY(add_feed(arena, target, plan, &rings[RING_Q],
                     (Feed){{fusion, p->q, s->batch, s->queries, p->depth, read_q, p},
                            .free = plan->queries,
                            .depth = padded_depth(&plan->crew, p)}));
    for (const Stream *p = s; p; p = p->next)
        TRY(add_feed(arena, target, plan, &rings[RING_K],
                     (Feed){{fusion, p->k, s->batch, s->keys, p->depth, read_k, p},
                            .free = plan->keys,
                            .depth = padded_depth(&plan->crew, p)}));
    if (plan->ring_count > RING_V)
        TRY(add_feed(arena, target, plan, &rings[RING_V],
                     (Feed){{fusion, s->v, s->batch, s->width, s->keys, read_v, s},
                            .free = plan->width,
                            .depth = plan->keys}));
    Ring *queries = &plan->rings[RING_Q];
    queries->stages = gpu_stream_query_stages(target, ring_stage_bytes(queries), !plan->drain.overlays);
    return OK;
}

static Status read_grid(const Instr *fusion, GpuStream *plan) {
    const Stream *s = plan->stream;
    int blocks;
    plan->query_blocks = ceil_div(s->queries, plan->queries);
    plan->tiles = s->batch * plan->query_blocks * plan->splits;
    TRY(tiling_int(fusion, ATTR_GROUP, 1, 2, &plan->group));
    int64_t most = min64(ceil_div(plan->tiles, plan->group), INT32_MAX);
    TRY(tiling_int(fusion, ATTR_BLOCKS, most, most, &blocks));
    int64_t depth = s->depth + (s->next ? s->next->depth : 0);
    int64_t loaded =
        s->batch * (plan->splits * s->queries * depth + plan->query_blocks * s->keys * (depth + s->width));
    plan->launch =
        (Launch){.tiles = blocks,
                 .requested_bytes = loaded * type_bytes(s->k->shape->type) + shape_bytes(fusion->shape)};
    plan->drain.overlays = blocks == plan->tiles;
    return OK;
}

static Status plan_combining(const Instr *fusion, GpuStream *plan) {
    const Stream *s = plan->stream;
    if (plan->splits == 1) return OK;
    plan->partial_columns = partial_columns(s);
    plan->combining_lanes = 1;
    while (plan->combining_lanes * PARTIALS_AT_ONCE < plan->splits) plan->combining_lanes *= 2;
    plan->launch.combining_threads = COMBINING_THREADS;
    plan->launch.combining_tiles =
        ceil_div(s->batch * s->queries * s->width * plan->combining_lanes, COMBINING_THREADS);
    int64_t needed = gpu_stream_workspace_bytes(s, plan->splits);
    if (fusion_workspace_bytes(fusion) >= needed && plan->launch.combining_tiles <= INT32_MAX) return OK;
    return input_error(fusion->location, "fusion '%s': splits=%d needs a workspace of %lld bytes",
                       fusion->name, plan->splits, (long long)needed);
}

Status gpu_stream_read(Arena *arena, const Target *target, const Instr *fusion, GpuStream *plan) {
    Stream *s = NEW(arena, Stream);
    if (!stream_match(arena, fusion_hero(fusion), s) || !gpu_stream_supported(s))
        return input_error(fusion->location, "fusion '%s' is no stream that %s can run", fusion->name,
                           target->name);
    *plan = (GpuStream){s};
    Crew *crew = &plan->crew;
    Type type = gpu_stream_operand_type(s);
    int tile[2];
    TRY(crew_read(target, fusion, type, type, crew));
    TRY(tiling_ints(fusion, ATTR_TILE, 2, MAX_TILE, tile));
    if (crew->warps_n != 1 || crew->teams != 1 || (crew->engine != ENGINE_FMA && type_bytes(type) != 2))
        return input_error(
            fusion->location,
            "fusion '%s': a stream needs one team with warps={M,1}, and 16-bit operands unless its "
            "engine is fma",
            fusion->name);
    plan->overlaps = attr_int(fusion, ATTR_OVERLAP, false) && crew->engine == ENGINE_WGMMA && !s->is_chain;
    plan->queries = tile[0], plan->keys = tile[1];
    plan->width = padded_width(s);
    TRY(crew_check_product(fusion, crew, plan->queries, plan->keys, padded_depth(crew, s)));
    TRY(crew_check_product(fusion, crew, plan->queries, plan->width, plan->keys));
    Matrix result = {fusion, s->hero, s->batch, s->queries, s->width, read_result, s};
    plan->drain = drain_plan(arena, &result, crew->sum, plan->width);
    TRY(tiling_int(fusion, ATTR_SPLITS, 1, s->is_chain ? 1 : MAX_SPLITS, &plan->splits));
    TRY(read_grid(fusion, plan));
    TRY(plan_combining(fusion, plan));
    TRY(read_rings(arena, target, fusion, plan));
    bool bulk = true;
    for (int i = 0; i < plan->ring_count; i++) bulk &= ring_is_bulk(&plan->rings[i]);
    TRY(crew_share_registers(
        target, fusion, crew,
        (int64_t)plan->queries * (plan->keys * plan->rings[RING_K].feed_count + plan->width), bulk));
    return crew_place(target, fusion, crew, plan->ring_count, plan->rings, &plan->drain, &plan->launch);
}

Status gpu_stream_launch(Arena *scratch, const Target *target, const Instr *fusion, Launch *launch) {
    GpuStream plan;
    TRY(gpu_stream_read(scratch, target, fusion, &plan));
    *launch = plan.launch;
    return OK;
}
