/* Turns a warp's sums, which it holds in pairs, into vectors that run the way memory does. They pass through
 * shared memory in chunks of 16 rows, in a loop, so that the code of the epilogue exists only once. */
#include "backend/nvptx/pipeline.h"

enum { VECTORS_AT_ONCE = 4, ELEMENTS_AT_ONCE = 8, DRAIN_BARRIER = 3, RUN_BYTES = 32 };
enum { OF_BLOCK, OF_PAIR, OF_RUN, OF_QUAD, IN_RUN, DIGITS }; /* of a place by columns */

typedef struct Drainer {
    const Drain *drain;
    const Product *product;
    Buffer buffer;
    const Index *start; /* of the warp's tile, in elements */
    int abreast;        /* chunks side by side */
    int64_t extents[DIGITS];
} Drainer;

/* Rows are kept in the bit-reversed order of their holders, since a wide pair covers a chunk or half of one:
 * then the rows that are written in one wavefront are swizzled far enough apart. */
static const Index *place_by_rows(IndexPool *pool, const Drainer *d, const Index *holder,
                                  const Index *column) {
    const Index *kept = index_scale(pool, index_div(pool, holder, SWIZZLE_ROWS), SWIZZLE_ROWS);
    for (int bit = 1; bit < SWIZZLE_ROWS; bit *= 2)
        kept = index_scale_add(pool, index_mod(pool, index_div(pool, holder, bit), 2), SWIZZLE_ROWS / 2 / bit,
                               kept);
    return tile_offset(pool, (Tile){d->drain->type, DRAIN_ROWS, d->drain->columns}, kept, column);
}

/* Results that run along m are kept as runs of one sector down a column. The runs that the four lanes of a
 * quad write at once lie side by side, and so cover the banks. */
static const Index *place_by_columns(IndexPool *pool, const Drainer *d, const Index *row,
                                     const Index *column) {
    const Index *digits[] = {[OF_BLOCK] = index_div(pool, column, BLOCK_COLUMNS),
                             [OF_PAIR] = index_mod(pool, column, 2),
                             [OF_RUN] = index_div(pool, row, d->extents[IN_RUN]),
                             [OF_QUAD] = index_mod(pool, index_div(pool, column, 2), QUAD),
                             [IN_RUN] = index_mod(pool, row, d->extents[IN_RUN])};
    return index_flatten(pool, DIGITS, d->extents, digits);
}

static void write_pair(Emitter *e, const Drainer *d, const Index *holder, const Index *column, Value pair) {
    IndexPool *pool = e->pool;
    const Index *columns = index_add(pool, column, index_lane(pool, 2));
    const Index *place = d->drain->across
                             ? place_by_columns(pool, d, product_held_row(e, d->product, holder), columns)
                             : place_by_rows(pool, d, holder, columns);
    emit_store(e, d->buffer, index_add(pool, d->start, place), NULL,
               emit_convert(e, pair, d->product->crew->sum, d->drain->type));
}

static void write_chunk(Emitter *e, const Drainer *d, int chunk) {
    IndexPool *pool = e->pool;
    const Product *p = d->product;
    int blocks = d->drain->columns / BLOCK_COLUMNS;
    for (int j = 0; j < blocks; j++) {
        Value *sums = product_sums(p, chunk / d->abreast, chunk % d->abreast * blocks + j);
        const Index *column = index_sub(pool, product_column(e, p, j), product_block_column(e, p, 0));
        for (int half = 0; half < 2; half++, sums += 2)
            write_pair(e, d, product_holder(e, p, half), column,
                       emit_join(e, 2, (Value[]){local_get(e, sums[0]), local_get(e, sums[1])}));
    }
}

/* Registers cannot be indexed, so each chunk has its own stores, in a tree of branches. */
static void write_chosen_chunk(Emitter *e, const Drainer *d, const Index *chunk, int first, int end) {
    if (end - first == 1) {
        write_chunk(e, d, first);
        emit_warp_barrier(e);
        return;
    }
    int middle = (first + end) / 2;
    Branch branch = if_begin(e, emit_condition(e, index_below(e->pool, chunk, middle)));
    write_chosen_chunk(e, d, chunk, first, middle);
    if_else(e, &branch);
    write_chosen_chunk(e, d, chunk, middle, end);
    if_end(e, &branch);
}

/* Loads the chunk's `number`th vector, and says where in the chunk it belongs. */
static Value read_vector(Emitter *e, const Drainer *d, const Index *number, const Index **row,
                         const Index **column) {
    IndexPool *pool = e->pool;
    const Drain *drain = d->drain;
    const Index *place = index_scale_add(pool, number, drain->vector, index_lane(pool, drain->vector));
    if (drain->across) {
        Coord digits = index_unflatten(pool, DIGITS, d->extents, place);
        *row = index_scale_add(pool, digits[OF_RUN], d->extents[IN_RUN], digits[IN_RUN]);
        *column = index_scale_add(pool, digits[OF_BLOCK], BLOCK_COLUMNS,
                                  index_scale_add(pool, digits[OF_QUAD], 2, digits[OF_PAIR]));
    } else {
        const Index *holder = index_div(pool, place, drain->columns);
        *row = product_held_row(e, d->product, holder);
        *column = index_mod(pool, place, drain->columns);
        place = place_by_rows(pool, d, holder, *column);
    }
    return emit_load(e, d->buffer, index_add(pool, d->start, place), NULL);
}

static void read_chunk(Emitter *e, const Drainer *d, const Index *chunk, Sink sink, void *context) {
    IndexPool *pool = e->pool;
    const Drain *drain = d->drain;
    const Product *p = d->product;
    const Index *top = index_scale_add(pool, index_div(pool, chunk, d->abreast),
                                       (int64_t)p->crew->warps_m * BLOCK_ROWS, product_block_row(e, p, 0));
    const Index *left = index_scale_add(pool, index_mod(pool, chunk, d->abreast), drain->columns,
                                        product_block_column(e, p, 0));
    int rounds = DRAIN_ROWS * drain->columns / drain->vector / WARP_THREADS;
    int count = (int)min64(rounds, drain->vector > 1 ? VECTORS_AT_ONCE : ELEMENTS_AT_ONCE);
    const Index *rows[ELEMENTS_AT_ONCE], *columns[ELEMENTS_AT_ONCE];
    Value values[ELEMENTS_AT_ONCE];
    Loop loop = loop_times(e, rounds / count);
    for (int i = 0; i < count; i++) {
        const Index *round = index_offset(pool, index_scale(pool, loop.counter, count), i);
        const Index *row, *column;
        values[i] =
            read_vector(e, d, index_scale_add(pool, round, WARP_THREADS, p->worker.lane), &row, &column);
        rows[i] = index_add(pool, top, row);
        columns[i] = index_add(pool, left, column);
    }
    sink(e, context, count, rows, columns, values);
    loop_end(e, &loop);
}

void emit_drain(Emitter *e, const Drain *drain, const Product *p, Sink sink, void *context) {
    IndexPool *pool = e->pool;
    int team_warps = crew_team_warps(p->crew);
    const Index *warp = index_scale_add(pool, p->worker.team, team_warps, p->worker.warp);
    int run = RUN_BYTES / type_bytes(drain->type);
    Drainer d = {drain,
                 p,
                 scratch_buffer(e, drain->type, drain->offset_bytes),
                 index_scale(pool, warp, DRAIN_BYTES / type_bytes(drain->type)),
                 p->column_blocks * BLOCK_COLUMNS / drain->columns,
                 {drain->columns / BLOCK_COLUMNS, 2, DRAIN_ROWS / run, QUAD, run}};
    if (drain->overlays) emit_meet(e, index_constant(pool, DRAIN_BARRIER), team_warps);
    int chunks = p->row_blocks * d.abreast;
    Loop loop = loop_times(e, chunks);
    write_chosen_chunk(e, &d, loop.counter, 0, chunks);
    read_chunk(e, &d, loop.counter, sink, context);
    emit_warp_barrier(e);
    loop_end(e, &loop);
}
