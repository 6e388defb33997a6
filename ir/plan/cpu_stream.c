/* Reads and checks the tiling of a stream on a CPU, and lays out its scratch. */
#include "ir/plan/cpu_stream.h"

#include "ir/plan/access.h"
#include "ir/plan/cpu_contract.h"
#include "ir/plan/trace.h"

#include <stdlib.h>

Type cpu_stream_type(const Stream *s) {
    bool wide = s->scores->shape->type == TYPE_F64 || s->logits->shape->type == TYPE_F64 ||
                s->hero->shape->type == TYPE_F64;
    return wide ? TYPE_F64 : TYPE_F32;
}

/* Whether vectors along `a` would be closer together in memory than along `b`. */
static bool closer_along(const Index *offset, const Index *a, const Index *b) {
    if (!offset || index_is_constant(a) || index_is_constant(b)) return !index_is_constant(a);
    return llabs(typical_stride(offset, a)) < llabs(typical_stride(offset, b));
}

static StreamFeed plan_feed(CpuStream *plan, const Instr *value, Trace trace, const Index *key,
                            const Index *other, bool reused) {
    StreamFeed feed = {.along_keys = closer_along(trace.offset, key, other)};
    bool regular = trace.offset && !trace.gathered && index_stride(trace.offset, key, &feed.key_stride) &&
                   index_stride(trace.offset, other, &feed.other_stride);
    feed.in_place = regular && trace.exact && value->shape->type == plan->type && !reused;
    if (regular && feed.other_stride == 1) feed.source_stride = feed.key_stride;
    if (feed.in_place) return feed;
    int64_t extent = other->hi + 1;
    int64_t pitch =
        spread_pitch(round_up(feed.along_keys ? plan->block_keys : extent, plan->lanes), plan->type);
    feed.key_stride = feed.along_keys ? 1 : pitch;
    feed.other_stride = feed.along_keys ? pitch : 1;
    feed.offset_bytes =
        reserve_scratch(&plan->launch, plan->type, pitch * (feed.along_keys ? extent : plan->block_keys));
    return feed;
}

static void plan_feeds(Arena *arena, const Instr *fusion, CpuStream *plan) {
    const Mapper *mapper = &walker_create(index_pool_create(arena))->mapper;
    const Stream *s = &plan->stream;
    Coord at = coord_variables(mapper->pool, INTS(s->batch, s->queries, s->keys, s->depth, s->width));
    const Index *b = at[0], *query = at[1], *key = at[2], *d = at[3], *w = at[4];
    plan->turns_queries = closer_along(
        trace_source(mapper, fusion, s->q, stream_q(mapper, s, b, query, d).at).offset, d, query);
    plan->turns_result =
        closer_along(trace_result(mapper, fusion, stream_result(mapper, s, b, query, w).at), w, query);
    /* Rows that lie far apart crowd into a few of the cache's sets, so what several panels read is packed. */
    bool reused = plan->block_queries > 2 * plan->panel_queries;
    plan->keys = plan_feed(plan, s->k, trace_source(mapper, fusion, s->k, stream_k(mapper, s, b, key, d).at),
                           key, d, reused);
    plan->values = plan_feed(
        plan, s->v, trace_source(mapper, fusion, s->v, stream_v(mapper, s, b, key, w).at), key, w, reused);
}

void cpu_stream_derive(Arena *arena, const Target *target, const Instr *fusion, CpuStream *plan) {
    const Stream *s = &plan->stream;
    Type type = plan->type = cpu_stream_type(s);
    int lanes = plan->lanes = target->vector_bytes / type_bytes(type);
    plan->panel_queries = (int64_t)plan->vectors * lanes;
    plan->query_blocks = ceil_div(s->queries, plan->block_queries);
    plan->launch = (Launch){.tiles = s->batch * plan->query_blocks, .threads = 1};
    plan_feeds(arena, fusion, plan);

    Launch *launch = &plan->launch;
    int64_t width = round_up(s->width, lanes);
    plan->query_panel_size = round_up(s->depth, lanes) * plan->panel_queries;
    plan->sums_pitch = spread_pitch(plan->block_queries, type);
    plan->queries_offset = reserve_scratch(launch, type, round_up(s->depth, lanes) * plan->block_queries);
    plan->scores_offset = reserve_scratch(launch, type, plan->block_keys * plan->panel_queries);
    plan->sums_offset = reserve_scratch(launch, type, width * plan->sums_pitch);
    plan->maxima_offset = reserve_scratch(launch, type, plan->block_queries);
    plan->totals_offset = reserve_scratch(launch, type, plan->block_queries);
    plan->turned_offset = reserve_scratch(launch, type, lanes * width);
}

Status cpu_stream_read(Arena *arena, const Target *target, const Instr *fusion, CpuStream *plan) {
    Ints tile = attr_ints(fusion, ATTR_TILE), unroll = attr_ints(fusion, ATTR_UNROLL);
    *plan = (CpuStream){0};
    if (!stream_match(arena, fusion_hero(fusion), &plan->stream) || plan->stream.is_chain)
        return input_error(fusion->location, "'%s' does not hold a contraction, a softmax and a contraction",
                           fusion->name);
    if (!extents_within(tile, 2, MAX_TILE_EXTENT) || !extents_within(unroll, 2, MAX_REGISTER_TILE))
        return input_error(fusion->location,
                           "'%s' needs tile={QUERIES,KEYS}, and unroll={ROWS,VECTORS} of at most %d each",
                           fusion->name, MAX_REGISTER_TILE);
    plan->block_queries = tile.at[0];
    plan->block_keys = tile.at[1];
    plan->rows = (int)unroll.at[0];
    plan->vectors = (int)unroll.at[1];
    cpu_stream_derive(arena, target, fusion, plan);
    if (plan->block_queries % plan->panel_queries || plan->block_keys % plan->rows ||
        plan->block_keys % plan->lanes)
        return input_error(
            fusion->location,
            "the tile of '%s' must have a multiple of %lld queries, and keys that %d and %d divide",
            fusion->name, (long long)plan->panel_queries, plan->rows, plan->lanes);
    return check_scratch(target, fusion, &plan->launch);
}

Status cpu_stream_launch(Arena *scratch, const Target *target, const Instr *fusion, Launch *launch) {
    CpuStream plan;
    TRY(cpu_stream_read(scratch, target, fusion, &plan));
    const Stream *s = &plan.stream;
    *launch = plan.launch;
    double keys = (double)s->keys * (double)(s->depth * type_bytes(s->k->shape->type) +
                                             s->width * type_bytes(s->v->shape->type));
    double requested =
        (double)launch->tiles * keys + (double)(shape_bytes(s->q->shape) + shape_bytes(fusion->shape));
    launch->requested_bytes = requested < 0x1p62 ? (int64_t)requested : INT64_MAX;
    return OK;
}
