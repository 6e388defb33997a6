/* The excerpts of a rows fusion: for each operand with `place=scratch`, the range of its memory that a tile
 * reads. The range comes from the bounds of the reads' index expressions, so no read can fall outside it. */
#include "ir/plan/rows.h"

#include "ir/layout/storage.h"

enum { CHUNKS_PER_LINE = 8 }; /* of the 32 banks */

AccessList sweep_reads(IndexPool *pool, const RowsPlan *plan, const Sweep *sweep, const Index *position) {
    Walker *walker = walker_create(pool);
    walker->stop = rows_in_scratch;
    walker->context = (void *)plan;
    for (int s = 0; s < sweep->stages.count; s++) {
        const Stage *stage = sweep->stages.at[s];
        walk_stage(walker, stage->instr, stage->in_place,
                   index_unflatten(pool, stage->domain->rank, stage->domain->dims, position));
    }
    return walker->accesses;
}

Coord rows_origins(IndexPool *pool, const RowsPlan *plan, const Index *tile) {
    int64_t grid[MAX_RANK];
    for (int i = 0; i < plan->rows.count; i++) grid[i] = ceil_div(plan->rows.at[i], plan->tile.at[i]);
    Coord at = index_unflatten(pool, plan->rows.count, grid, tile);
    const Index **origins = NEW_ARRAY(index_pool_arena(pool), const Index *, plan->rows.count);
    for (int i = 0; i < plan->rows.count; i++) origins[i] = index_scale(pool, at[i], plan->tile.at[i]);
    return origins;
}

/* The steps of a short loop are taken one by one, so that the guards on them, as of a concatenate, decide. */
static bool is_taken_apart(const Sweep *sweep, int a) {
    const SweepAxis *axis = &sweep->axes[a];
    return axis->row < 0 && a != sweep->lanes && axis->unroll == axis->extent && axis->extent <= 4;
}

static int part_count(const Sweep *sweep) {
    int count = 1;
    for (int a = 0; a < sweep->axis_count; a++) count *= is_taken_apart(sweep, a) ? sweep->axes[a].unroll : 1;
    return count;
}

/* Any position in one part of the tile. `along_lanes` gets the variable of the lanes' loop. */
static const Index *anywhere_in_part(IndexPool *pool, const RowsPlan *plan, const Sweep *sweep, int part,
                                     const Index **along_lanes) {
    Coord origins = rows_origins(pool, plan, plan->tile_number);
    const Index *position = index_constant(pool, 0);
    for (int a = 0; a < sweep->axis_count; a++) {
        const SweepAxis *axis = &sweep->axes[a];
        const Index *digit = index_variable(pool, "digit", 0, min64(axis->span, axis->extent) - 1, NULL);
        if (a == sweep->lanes) *along_lanes = digit;
        if (axis->row >= 0) digit = index_add(pool, origins[axis->row], digit);
        if (is_taken_apart(sweep, a)) {
            digit = index_constant(pool, part % axis->unroll);
            part /= axis->unroll;
        }
        position = index_scale_add(pool, digit, axis->stride, position);
    }
    return position;
}

typedef struct TileOnly {
    IndexPool *pool;
    const Index *tile_number;
} TileOnly;

static const Index *least_but_for_tile(const Index *variable, void *context) {
    const TileOnly *only = context;
    return variable == only->tile_number ? NULL : index_constant(only->pool, variable->lo);
}

/* Widens the excerpt to take in a read. */
static void include(IndexPool *pool, const RowsPlan *plan, Excerpt *excerpt, const Index *offset) {
    if (!excerpt->start)
        excerpt->start =
            index_replace(pool, offset, least_but_for_tile, &(TileOnly){pool, plan->tile_number});
    const Index *distance = index_sub(pool, offset, excerpt->start);
    int64_t before = max64(0, -distance->lo);
    excerpt->start = index_offset(pool, excerpt->start, -before);
    excerpt->length = before + max64(excerpt->length, distance->hi + 1);
}

static void include_reads(IndexPool *pool, const RowsPlan *plan, const Sweep *sweep, int part,
                          Excerpt *excerpts) {
    const Index *along_lanes = NULL;
    AccessList reads =
        sweep_reads(pool, plan, sweep, anywhere_in_part(pool, plan, sweep, part, &along_lanes));
    for (const Access *read = reads.at; read < reads.at + reads.count; read++) {
        if (read->operand < 0) continue;
        Excerpt *excerpt = &excerpts[read->operand];
        const Index *offset = layout_offset(pool, access_shape(plan->fusion, read), read->at);
        include(pool, plan, excerpt, index_div(pool, offset, excerpt->packed));
        int64_t stride,
            bytes = (int64_t)sweep->axes[sweep->lanes].vector * type_bytes(excerpt->type) / excerpt->packed;
        if (!index_is_constant(along_lanes) && index_stride(offset, along_lanes, &stride) && stride == 1)
            excerpt->swizzle =
                (int)min64(CHUNKS_PER_LINE, max64(excerpt->swizzle, bytes / EXCERPT_CHUNK_BYTES));
    }
}

static void size_excerpt(IndexPool *pool, const Shape *shape, Excerpt *excerpt) {
    int64_t per_chunk = EXCERPT_CHUNK_BYTES / type_bytes(excerpt->type),
            whole = shape_elements(shape) / excerpt->packed;
    if (!excerpt->start || excerpt->length >= whole) {
        excerpt->start = index_constant(pool, 0);
        excerpt->length = whole;
    }
    int64_t slack = index_divisor(excerpt->start) % per_chunk ? per_chunk - 1 : 0;
    excerpt->bytes = round_up((excerpt->length + slack) * type_bytes(excerpt->type), EXCERPT_ALIGNMENT);
}

bool operand_allows_excerpt(const Instr *fusion, int operand) {
    const Shape *shape = fusion->operands[operand]->shape;
    for (int r = 0; r < fusion_result_count(fusion); r++)
        if (fusion_updates_slice(fusion, r) && fusion_in_place(fusion, r) == operand) return false;
    return layout_span(shape) == shape_elements(shape) &&
           shape_elements(shape) % 8 * layout_element_bits(shape) % 8 == 0;
}

Excerpt *rows_find_excerpts(IndexPool *pool, const RowsPlan *plan) {
    const Instr *fusion = plan->fusion;
    Excerpt *excerpts = NEW_ARRAY(index_pool_arena(pool), Excerpt, fusion->operand_count);
    for (int k = 0; k < fusion->operand_count; k++) {
        const Shape *shape = fusion->operands[k]->shape;
        int packed = (int)max64(1, 8 / layout_element_bits(shape));
        excerpts[k] = (Excerpt){k, packed > 1 ? TYPE_U8 : shape->type, packed, .swizzle = 1};
    }
    for (int w = 0; w < plan->sweeps.count; w++)
        for (int part = 0; part < part_count(plan->sweeps.at[w]); part++)
            include_reads(pool, plan, plan->sweeps.at[w], part, excerpts);
    for (int k = 0; k < fusion->operand_count; k++)
        size_excerpt(pool, fusion->operands[k]->shape, &excerpts[k]);
    return excerpts;
}

int excerpt_copies(const RowsPlan *plan, const Excerpt *excerpt) {
    return plan->launch.tiles < plan->tiles && !index_is_constant(excerpt->start) ? 2 : 1;
}

bool excerpt_exceeds_tile(const RowsPlan *plan, const Excerpt *excerpt, int result) {
    int64_t share = stage_columns(plan, plan->stage_of[fusion_result(plan->fusion, result)->id]);
    for (int i = 0; i < plan->rows.count; i++) share *= min64(plan->tile.at[i], plan->rows.at[i]);
    return excerpt->length * excerpt->packed > share;
}

Status rows_read_excerpts(IndexPool *pool, const Target *target, RowsPlan *plan) {
    const Instr *fusion = plan->fusion;
    Excerpt *all = NULL;
    for (int k = 0; k < fusion->operand_count; k++) {
        const Instr *parameter = fusion_body(fusion)->parameters.at[k];
        if (!attr_is(parameter, ATTR_PLACE, "scratch")) continue;
        if ((target && !target->gpu) || !operand_allows_excerpt(fusion, k))
            return input_error(
                parameter->location,
                "'%s' cannot have place=scratch: that is for a GPU, and for an operand that is "
                "not padded or updated in place",
                parameter->name);
        if (!all) all = rows_find_excerpts(pool, plan);
        PUSH(index_pool_arena(pool), plan->excerpts, &all[k]);
        all[k].scratch_offset = plan->launch.scratch_bytes;
        plan->launch.scratch_bytes += min64(all[k].bytes, INT32_MAX) * excerpt_copies(plan, &all[k]);
    }
    return OK;
}

/* Threads that each read several chunks in a row would meet in a few banks. XORing a chunk's place with the
 * number of its line of banks spreads them. */
const Index *excerpt_scratch_offset(IndexPool *pool, const Excerpt *excerpt, const Index *start,
                                    const Index *offset) {
    int64_t per_chunk = EXCERPT_CHUNK_BYTES / type_bytes(excerpt->type), period = excerpt->swizzle;
    const Index *local = index_scale_add(pool, index_div(pool, start, per_chunk), -per_chunk, offset);
    if (period == 1) return local;
    const Index *line = index_div(pool, local, per_chunk * CHUNKS_PER_LINE);
    return swizzle_units(pool, local, per_chunk, period, index_mod(pool, line, period));
}
