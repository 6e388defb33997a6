/* Every question about memory is put to the index expression of one symbolic element. */
#include "ir/plan/gpu/feed.h"

#include "ir/layout/storage.h"
#include "ir/plan/access.h"
#include "ir/plan/source.h"

enum { SMALLEST_ASYNC_BYTES = 4 };

const char *copy_name(Copy copy) {
    static const char *const names[COPY_COUNT] = {"compute", "async", "tma", "im2col"};
    return names[copy];
}

int tile_panel_columns(Tile tile) {
    return PANEL_BYTES / type_bytes(tile.type);
}

int64_t tile_bytes(Tile tile) {
    return ceil_div(tile.columns, tile_panel_columns(tile)) * tile.rows * PANEL_BYTES;
}

/* With one side known the result is linear, and its constant part ends up in the instruction's offset field.
 */
static const Index *xor_of_bits(IndexPool *pool, const Index *a, const Index *b) {
    if (index_is_constant(b)) return b->lo ? index_sub(pool, b, a) : a;
    if (index_is_constant(a)) return a->lo ? index_sub(pool, a, b) : b;
    return index_xor(pool, a, b);
}

const Index *tile_offset(IndexPool *pool, Tile tile, const Index *row, const Index *column) {
    int panel = tile_panel_columns(tile), chunk = CHUNK_BYTES / type_bytes(tile.type);
    const Index *offset = index_scale_add(pool, index_div(pool, column, panel), tile.rows, row);
    offset = index_scale_add(pool, offset, panel, index_mod(pool, column, chunk));
    for (int64_t bit = 1; bit < SWIZZLE_ROWS; bit *= 2) {
        const Index *of_column = index_mod(pool, index_div(pool, column, chunk * bit), 2);
        const Index *of_row = index_mod(pool, index_div(pool, row, bit), 2);
        offset = index_scale_add(pool, xor_of_bits(pool, of_column, of_row), chunk * bit, offset);
    }
    return offset;
}

Tile feed_tile(const Feed *feed) {
    return feed->k_major ? (Tile){feed->type, feed->free, feed->depth}
                         : (Tile){feed->type, feed->depth, feed->free};
}

const Index *feed_offset(IndexPool *pool, const Feed *feed, const Index *free, const Index *k) {
    return tile_offset(pool, feed_tile(feed), feed->k_major ? free : k, feed->k_major ? k : free);
}

bool feed_can_prefetch(const Feed *feed) {
    return feed->copy == COPY_TMA && !feed->view.moves;
}

bool feed_is_bulk(const Feed *feed) {
    return feed->copy == COPY_TMA || feed->copy == COPY_IM2COL;
}

int matrix_source(const Mapper *mapper, const Matrix *matrix, const Index *b, const Index *free,
                  const Index *k, const Index **offset, const Index **guard) {
    Read read = matrix->read(mapper, matrix->owner, b, free, k);
    *guard = read.guard;
    int operand = fusion_source(mapper, matrix->fusion, matrix->instr, read.at, offset, guard);
    if (operand >= 0) *guard = index_and(mapper->pool, read.guard, *guard);
    return operand;
}

static const Index *any_of(IndexPool *pool, int64_t count) {
    return index_variable(pool, "i", 0, count - 1, NULL);
}

static const Index *any_vector_of(IndexPool *pool, int64_t count, int vector) {
    return index_scale_add(pool, any_of(pool, ceil_div(count, vector)), vector, index_lane(pool, vector));
}

/* Whether the first step of `variable` moves to the neighbouring element. */
static bool runs_along(IndexPool *pool, const Index *offset, const Index *variable) {
    const Index *step = index_sub(pool, index_substitute(pool, offset, variable, index_constant(pool, 1)),
                                  index_substitute(pool, offset, variable, index_constant(pool, 0)));
    return index_is_constant(step) && (step->lo == 1 || step->lo == -1);
}

static bool is_aligned_vector(IndexPool *pool, const Index *offset, const Index *guard, int vector) {
    const Index *first = index_sub(pool, offset, index_lane(pool, vector));
    return guard->lanes == 1 && first->lanes == 1 && index_divisor(first) % vector == 0;
}

/* Of a computed matrix, the inputs vote with their sizes. */
static bool memory_runs_along_free(Walker *walker, const Matrix *matrix) {
    IndexPool *pool = walker->mapper.pool;
    const Index *free = any_of(pool, matrix->free), *k = any_of(pool, matrix->depth);
    Read read = matrix->read(&walker->mapper, matrix->owner, any_of(pool, matrix->batch), free, k);
    walk_operand(walker, matrix->instr, read.at, read.guard);
    int64_t votes = 0;
    for (int i = 0; i < walker->accesses.count; i++) {
        const Access *access = &walker->accesses.at[i];
        if (access->operand < 0) continue;
        const Shape *shape = matrix->fusion->operands[access->operand]->shape;
        const Index *offset = layout_offset(pool, shape, access->at);
        votes += shape_bytes(shape) * (runs_along(pool, offset, free) - runs_along(pool, offset, k));
    }
    return votes > 0;
}

/* An index that is read from memory differs between the lanes if the place it is read from does. */
static const Index *fetch_any(void *pool, Instr *value, Coord at, const Index *guard, int64_t lo,
                              int64_t hi) {
    (void)guard;
    int lanes = 1;
    for (int dim = 0; dim < value->shape->rank; dim++) lanes = (int)max64(lanes, at[dim]->lanes);
    return index_varying(pool, "data", lo, hi, lanes, value);
}

static Mapper *mapper_create(Arena *arena) {
    Mapper *mapper = NEW(arena, Mapper);
    mapper->pool = mapper->context = index_pool_create(arena);
    mapper->fetch = fetch_any;
    return mapper;
}

/* The guard without `dropped`, which is one of its conditions or none of them. */
static const Index *guard_without(IndexPool *pool, const Index *guard, const Index *dropped) {
    const Index *rest = index_constant(pool, 1);
    for (const Index *condition; (condition = index_next_conjunct(&guard));)
        if (condition != dropped) rest = index_and(pool, rest, condition);
    return rest;
}

int64_t feed_columns(const Feed *feed) {
    return feed->k_major ? feed->matrix.depth : feed->matrix.free;
}

/* A copy may stop short at the end of a row. */
static bool plan_async(const Mapper *mapper, Feed *feed) {
    IndexPool *pool = mapper->pool;
    const Matrix *matrix = &feed->matrix;
    int bytes = type_bytes(feed->type);
    for (int vector = CHUNK_BYTES / bytes; vector * bytes >= SMALLEST_ASYNC_BYTES; vector /= 2) {
        const Index *free = any_vector_of(pool, matrix->free, feed->k_major ? 1 : vector);
        const Index *k = any_vector_of(pool, matrix->depth, feed->k_major ? vector : 1), *offset, *guard;
        feed->operand = matrix_source(mapper, matrix, any_of(pool, matrix->batch), free, k, &offset, &guard);
        if (feed->operand < 0 || matrix->fusion->operands[feed->operand]->shape->type != feed->type)
            return false;
        feed->vector = vector;
        guard = guard_without(pool, guard, index_below(pool, feed->k_major ? k : free, feed_columns(feed)));
        if (is_aligned_vector(pool, offset, guard, vector)) return true;
    }
    return false;
}

void feed_plan(Arena *arena, Feed *feed, bool transposable, Copy limit) {
    const Mapper *mapper = mapper_create(arena);
    bool along_free = memory_runs_along_free(walker_create(mapper->pool), &feed->matrix);
    feed->k_major = !along_free || !transposable;
    feed->across = along_free && !transposable;
    bool plain = feed->matrix.instr->shape->type == feed->type;
    if (plain && limit >= COPY_TMA && feed_view_boxes(mapper->pool, feed))
        feed->copy = COPY_TMA;
    else if (plain && limit >= COPY_IM2COL && feed_view_pixels(mapper, feed))
        feed->copy = COPY_IM2COL;
    else
        feed->copy = plain && limit >= COPY_ASYNC && plan_async(mapper, feed) ? COPY_ASYNC : COPY_COMPUTE;
    if (feed->copy == COPY_COMPUTE) feed->vector = CHUNK_BYTES / type_bytes(feed->type);
}

/* Where the largest of the fusion's results puts what it makes of the product's element. */
static const Index *result_offset(const Mapper *mapper, const Matrix *result, const Index *m, const Index *n,
                                  const Index **guard) {
    const Instr *fusion = result->fusion;
    int largest = 0;
    for (int i = 1; i < fusion_result_count(fusion); i++)
        if (!fusion_is_workspace(fusion, i) &&
            shape_bytes(shape_leaf(fusion->shape, i)) > shape_bytes(shape_leaf(fusion->shape, largest)))
            largest = i;
    Read write = result->read(mapper, result->owner, any_of(mapper->pool, result->batch), m, n);
    *guard = write.guard;
    Coord at = fusion_result_coord(mapper, result->instr, fusion_result(fusion, largest), write.at);
    return layout_offset(mapper->pool, shape_leaf(fusion->shape, largest), at);
}

bool result_runs_along_m(Arena *arena, const Matrix *result) {
    const Mapper *mapper = mapper_create(arena);
    const Index *m = any_of(mapper->pool, result->free), *guard;
    return runs_along(mapper->pool,
                      result_offset(mapper, result, m, any_of(mapper->pool, result->depth), &guard), m);
}

Drain drain_plan(Arena *arena, const Matrix *result, Type sum, int warp_columns) {
    const Mapper *mapper = mapper_create(arena);
    IndexPool *pool = mapper->pool;
    Type type = result->instr->shape->type;
    Drain drain = {.type = type_bytes(type) > 1 ? type : sum, .across = result_runs_along_m(arena, result)};
    drain.columns = (int)gcd64(warp_columns, PANEL_BYTES / type_bytes(drain.type));
    drain.vector =
        (int)min64(CHUNK_BYTES / type_bytes(drain.type), DRAIN_ROWS * drain.columns / WARP_THREADS);
    /* Without alignment, single elements of neighbouring threads make the longest runs. */
    for (; drain.vector > 1; drain.vector /= 2) {
        const Index *m = any_vector_of(pool, result->free, drain.across ? drain.vector : 1), *guard;
        const Index *n = any_vector_of(pool, result->depth, drain.across ? 1 : drain.vector);
        const Index *offset = result_offset(mapper, result, m, n, &guard);
        if (is_aligned_vector(pool, offset, guard, drain.vector)) break;
    }
    return drain;
}
