/* The CPU's stream kernel; ir/plan/cpu_stream.h has the idea. A panel of queries takes one block of keys from
 * scores to sums while they are in the first cache. */
#include "backend/stream.h"
#include "backend/cpu/pack.h"
#include "ir/plan/cpu_stream.h"

#include <math.h>

enum { MAX_AHEAD_BYTES = 512 };

/* Where the loops stand. */
typedef struct Nest {
    const CpuStream *plan;
    const Stream *s;
    const Index *b, *first_query, *queries;
    const Index *first_key, *keys;
    const Index *panel_start; /* within the tile */
} Nest;

static Spot scratch_at(Emitter *e, const Nest *nest, int64_t offset_bytes, const Index *offset) {
    return (Spot){scratch_buffer(e, nest->plan->type, offset_bytes),
                  offset ? offset : index_constant(e->pool, 0)};
}

static Spot query_panel(Emitter *e, const Nest *nest) {
    const CpuStream *plan = nest->plan;
    const Index *panel = index_div(e->pool, nest->panel_start, plan->panel_queries);
    return scratch_at(e, nest, plan->queries_offset, index_scale(e->pool, panel, plan->query_panel_size));
}

static Spot sums_at(Emitter *e, const Nest *nest, const Index *w, const Index *query) {
    return scratch_at(e, nest, nest->plan->sums_offset,
                      index_scale_add(e->pool, w, nest->plan->sums_pitch, query));
}

static Spot scores_at(Emitter *e, const Nest *nest, const Index *key, const Index *query) {
    return scratch_at(e, nest, nest->plan->scores_offset,
                      index_scale_add(e->pool, key, nest->plan->panel_queries, query));
}

static Loop loop_panels(Emitter *e, Nest *nest) {
    Loop panel = loop_vectors(e, nest->queries, (int)nest->plan->panel_queries);
    nest->panel_start = index_scale(e->pool, panel.counter, nest->plan->panel_queries);
    return panel;
}

/* ---- The operands ---- */

static Read read_query(Emitter *e, const void *context, const Index *query, const Index *run,
                       const Index *d) {
    (void)run;
    const Nest *nest = context;
    const Index *first = index_add(e->pool, nest->first_query, nest->panel_start);
    return stream_q(&e->mapper, nest->s, nest->b, index_add(e->pool, first, query), d);
}

static Read read_key(Emitter *e, const void *context, const Index *key, const Index *run, const Index *d) {
    (void)run;
    const Nest *nest = context;
    return stream_k(&e->mapper, nest->s, nest->b, emit_position(e, nest->first_key, key, nest->s->keys), d);
}

static Read read_value(Emitter *e, const void *context, const Index *key, const Index *run, const Index *w) {
    (void)run;
    const Nest *nest = context;
    return stream_v(&e->mapper, nest->s, nest->b, emit_position(e, nest->first_key, key, nest->s->keys), w);
}

static Block block_of(Emitter *e, const Nest *nest, Instr *instr, BlockReader read, const Index *count,
                      int64_t length) {
    return (Block){.instr = instr,
                   .read = read,
                   .context = nest,
                   .lanes = nest->plan->lanes,
                   .free_count = count,
                   .runs = index_constant(e->pool, 1),
                   .length = index_constant(e->pool, length)};
}

/* Gives the corner of the block of keys or of values. */
static Spot prepare_feed(Emitter *e, const Nest *nest, const StreamFeed *feed, Block block) {
    if (feed->in_place) return source_corner(e, block.instr, block.read, nest);
    block.to = scratch_at(e, nest, feed->offset_bytes, NULL);
    block.pitch = feed->along_keys ? feed->other_stride : feed->key_stride;
    (feed->along_keys ? pack_along_free : pack_along_k)(e, &block);
    return block.to;
}

/* Has a product's micro-kernels prefetch the next block of keys or values, each panel a part of every key. */
static void fetch_ahead(Emitter *e, const Nest *nest, bool of_keys, Micro *micro, MicroCall *call) {
    const CpuStream *plan = nest->plan;
    const Stream *s = nest->s;
    int64_t stride = (of_keys ? plan->keys : plan->values).source_stride,
            extent = of_keys ? s->depth : s->width;
    micro->ahead_bytes = 0;
    if (!stride || s->keys <= plan->block_keys) return;
    Nest next = *nest;
    next.first_key = index_min(e->pool, index_offset(e->pool, nest->first_key, plan->block_keys),
                               index_constant(e->pool, s->keys - 1));
    Spot corner =
        of_keys ? source_corner(e, s->k, read_key, &next) : source_corner(e, s->v, read_value, &next);
    int64_t bytes = type_bytes(corner.buffer.type),
            part = ceil_div(extent, plan->block_queries / plan->panel_queries);
    corner = spot_moved(e, corner, index_div(e->pool, nest->panel_start, plan->panel_queries), part);
    micro->ahead_bytes = (int)min64(round_up(part * bytes, LINE_BYTES / 2), MAX_AHEAD_BYTES);
    call->ahead = spread_ahead(e, micro, corner, index_constant(e->pool, stride * bytes), plan->block_keys,
                               of_keys ? plan->block_keys : s->width, call->steps->hi);
}

static void begin_tile(Emitter *e, Nest *nest) {
    const CpuStream *plan = nest->plan;
    Loop panel = loop_panels(e, nest);
    Block block = block_of(e, nest, nest->s->q, read_query, index_constant(e->pool, plan->panel_queries),
                           nest->s->depth);
    block.to = query_panel(e, nest);
    block.pitch = plan->panel_queries;
    if (plan->turns_queries)
        pack_turned(e, &block, scratch_at(e, nest, plan->turned_offset, NULL));
    else
        pack_along_free(e, &block);
    loop_end(e, &panel);

    Loop vector = loop_times(e, plan->block_queries / plan->lanes);
    const Index *query = loop_lanes(e, &vector, plan->lanes);
    spot_store(e, scratch_at(e, nest, plan->maxima_offset, query), emit_number(e, plan->type, -INFINITY));
    spot_store(e, scratch_at(e, nest, plan->totals_offset, query), emit_number(e, plan->type, 0));
    Loop w = loop_times(e, nest->s->width);
    spot_store(e, sums_at(e, nest, w.counter, query), emit_number(e, plan->type, 0));
    loop_end(e, &w);
    loop_end(e, &vector);
}

/* ---- The softmax, for one vector of a panel ---- */

static Value vector_local(Emitter *e, const Nest *nest, Value initial) {
    Value local = emit_local(e, register_type(e, nest->plan->type, nest->plan->lanes));
    local_set(e, local, initial);
    return local;
}

/* Turns scores into logits, and raises `maximum`. A NaN need not reach that: it will be in the total. */
static void emit_logits(Emitter *e, const Nest *nest, const KeyBlocks *clear, const Index *in_panel,
                        Value maximum) {
    Type type = nest->plan->type;
    const Index *query =
        index_add(e->pool, index_add(e->pool, nest->first_query, nest->panel_start), in_panel);
    Loop key = loop_up_to(e, nest->keys);
    Spot spot = scores_at(e, nest, key.counter, in_panel);
    Value logits = emit_stream_logits(e, nest->s, clear, nest->b, query,
                                      emit_position(e, nest->first_key, key.counter, nest->s->keys), type,
                                      (Value[]){spot_load(e, spot)});
    spot_store(e, spot, logits);
    Value highest = local_get(e, maximum);
    local_set(e, maximum, emit_select(e, emit_compare(e, "GT", type, logits, highest), logits, highest));
    loop_end(e, &key);
}

static void scale_sums(Emitter *e, const Nest *nest, const Index *query, Op op, Value factor) {
    Loop w = loop_times(e, nest->s->width);
    Spot spot = sums_at(e, nest, w.counter, query);
    spot_store(e, spot, emit_binary(e, op, nest->plan->type, spot_load(e, spot), factor));
    loop_end(e, &w);
}

/* Turns logits into weights, and brings the total and the sums so far to the new maximum. */
static void emit_weights(Emitter *e, const Nest *nest, const Index *in_panel, Value before, Value maximum) {
    Type type = nest->plan->type;
    Value zero = emit_number(e, type, 0), total = vector_local(e, nest, zero);
    Value shift =
        emit_select(e, emit_compare(e, "EQ", type, maximum, emit_number(e, type, -INFINITY)), zero, maximum);
    Loop key = loop_up_to(e, nest->keys);
    Spot spot = scores_at(e, nest, key.counter, in_panel);
    Value weight = emit_softmax_weight(e, type, emit_binary(e, OP_SUBTRACT, type, spot_load(e, spot), shift));
    spot_store(e, spot, weight);
    local_set(e, total, emit_binary(e, OP_ADD, type, local_get(e, total), weight));
    loop_end(e, &key);

    const Index *query = index_add(e->pool, nest->panel_start, in_panel);
    Value factor = emit_softmax_weight(e, type, emit_binary(e, OP_SUBTRACT, type, before, shift));
    spot = scratch_at(e, nest, nest->plan->totals_offset, query);
    spot_store(e, spot, emit_multiply_add(e, type, spot_load(e, spot), factor, local_get(e, total)));
    Branch changed = if_begin(e, emit_any(e, emit_compare(e, "NE", type, before, maximum)));
    scale_sums(e, nest, query, OP_MULTIPLY, factor);
    if_end(e, &changed);
}

static const Index *within_blocks(Emitter *e, const Index *block, const Index *first, const Index *end) {
    return index_and(e->pool, index_test(e->pool, index_sub(e->pool, block, first)),
                     index_below(e->pool, index_sub(e->pool, block, end), 0));
}

static void emit_softmax(Emitter *e, const Nest *nest, const KeyBlocks *blocks, const Index *key_block) {
    Loop vector = loop_times(e, nest->plan->vectors);
    const Index *in_panel = loop_lanes(e, &vector, nest->plan->lanes);
    Spot maxima =
        scratch_at(e, nest, nest->plan->maxima_offset, index_add(e->pool, nest->panel_start, in_panel));
    Value before = spot_load(e, maxima), maximum = vector_local(e, nest, before);
    const Index *clear = within_blocks(e, key_block, blocks->clear_first, blocks->clear_end);
    if (blocks->tests.count && !index_never(clear)) {
        Branch branch = if_begin(e, emit_condition(e, clear));
        emit_logits(e, nest, blocks, in_panel, maximum);
        if_else(e, &branch);
        emit_logits(e, nest, NULL, in_panel, maximum);
        if_end(e, &branch);
    } else {
        emit_logits(e, nest, NULL, in_panel, maximum);
    }
    spot_store(e, maxima, local_get(e, maximum));
    emit_weights(e, nest, in_panel, before, local_get(e, maximum));
    loop_end(e, &vector);
}

/* ---- The loops ---- */

static void emit_panel(Emitter *e, const Nest *nest, const Index *key_block, Spot keys, Spot values) {
    const CpuStream *plan = nest->plan;
    const Stream *s = nest->s;
    const Index *zero = index_constant(e->pool, 0);
    KeyBlocks blocks =
        stream_key_blocks(&e->mapper, s, nest->b, index_add(e->pool, nest->first_query, nest->panel_start),
                          plan->panel_queries, plan->block_keys);
    Branch seen = if_begin(e, emit_condition(e, within_blocks(e, key_block, blocks.first, blocks.end)));
    Micro micro = {.type = plan->type,
                   .sum_type = plan->type,
                   .rows = plan->rows,
                   .vectors = plan->vectors,
                   .lanes = plan->lanes,
                   .tall_row = plan->keys.key_stride,
                   .tall_step = plan->keys.other_stride,
                   .wide_step = plan->panel_queries,
                   .sums_row = plan->panel_queries,
                   .step_divisor = s->depth,
                   .unroll = s->depth % 2 ? 1 : 2};
    MicroCall call = {.tall = keys,
                      .wide = query_panel(e, nest),
                      .sums = scores_at(e, nest, zero, zero),
                      .steps = index_constant(e->pool, s->depth),
                      .accumulate = zero};
    fetch_ahead(e, nest, true, &micro, &call);
    emit_micro_rows(e, &micro, &call, zero, nest->keys, (int)(s->keys % plan->rows));

    emit_softmax(e, nest, &blocks, key_block);

    micro.tall_row = plan->values.other_stride;
    micro.tall_step = plan->values.key_stride;
    micro.sums_row = plan->sums_pitch;
    micro.step_divisor = gcd64(plan->block_keys, s->keys);
    micro.unroll = micro.step_divisor % 2 ? 1 : 2;
    call = (MicroCall){.tall = values,
                       .wide = call.sums,
                       .sums = sums_at(e, nest, zero, nest->panel_start),
                       .steps = nest->keys,
                       .accumulate = index_constant(e->pool, 1)};
    fetch_ahead(e, nest, false, &micro, &call);
    emit_micro_rows(e, &micro, &call, zero, index_constant(e->pool, s->width), (int)(s->width % plan->rows));
    if_end(e, &seen);
}

static void take_result(Emitter *e, const void *context, const Index *w, const Index *query, Value value) {
    const Nest *nest = context;
    emit_stream_result(e, nest->s, nest->b, emit_position(e, nest->first_query, query, nest->s->queries),
                       emit_position(e, index_constant(e->pool, 0), w, nest->s->width), nest->plan->type,
                       value);
}

static void finish_tile(Emitter *e, const Nest *nest) {
    const CpuStream *plan = nest->plan;
    Loop vector = loop_vectors(e, nest->queries, plan->lanes);
    const Index *query = loop_lanes(e, &vector, plan->lanes);
    scale_sums(e, nest, query, OP_DIVIDE, spot_load(e, scratch_at(e, nest, plan->totals_offset, query)));
    loop_end(e, &vector);
    Sums sums = {scratch_at(e, nest, plan->sums_offset, NULL),
                 plan->sums_pitch,
                 plan->lanes,
                 index_constant(e->pool, nest->s->width),
                 nest->queries,
                 take_result,
                 nest};
    if (plan->turns_result)
        unpack_columns(e, &sums, scratch_at(e, nest, plan->turned_offset, NULL));
    else
        unpack_rows(e, &sums);
}

void emit_cpu_stream(Emitter *e) {
    IndexPool *pool = e->pool;
    CpuStream plan;
    Status status = cpu_stream_read(e->arena, e->target, e->fusion, &plan);
    if (status) fail(status);
    const Stream *s = &plan.stream;
    Nest nest = {.plan = &plan, .s = s, .b = index_div(pool, e->tile, plan.query_blocks)};
    /* Under a causal mask the last queries have the most work, so they go first. */
    const Index *from_end = index_mod(pool, e->tile, plan.query_blocks);
    nest.first_query = index_scale_add(pool, from_end, -plan.block_queries,
                                       index_constant(pool, (plan.query_blocks - 1) * plan.block_queries));
    nest.queries = block_extent(e, nest.first_query, plan.block_queries, s->queries);
    begin_tile(e, &nest);

    KeyBlocks blocks =
        stream_key_blocks(&e->mapper, s, nest.b, nest.first_query, plan.block_queries, plan.block_keys);
    Loop key_block = loop_begin(e, blocks.first, blocks.end);
    nest.first_key = index_scale(pool, key_block.counter, plan.block_keys);
    nest.keys = block_extent(e, nest.first_key, plan.block_keys, s->keys);
    Spot keys = prepare_feed(e, &nest, &plan.keys, block_of(e, &nest, s->k, read_key, nest.keys, s->depth));
    Spot values =
        prepare_feed(e, &nest, &plan.values, block_of(e, &nest, s->v, read_value, nest.keys, s->width));
    Loop panel = loop_panels(e, &nest);
    emit_panel(e, &nest, key_block.counter, keys, values);
    loop_end(e, &panel);
    loop_end(e, &key_block);
    finish_tile(e, &nest);
}
