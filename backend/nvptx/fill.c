/* The four ways in which a tile is filled. All leave the same bytes, with zeros where the matrix has ended.
 */
#include "backend/nvptx/pipeline.h"

enum {
    LOADS_IN_FLIGHT = 8, /* vectors that a thread computes before it stores any */
    COPIES_UNROLLED = 16,
    /* The driver's enumerations. */
    MAP_UINT8 = 0,
    MAP_UINT16 = 1,
    MAP_UINT32 = 2,
    MAP_UINT64 = 4,
    MAP_SWIZZLE_128 = 3,
    MAP_PROMOTE_256 = 3,
};

static void describe_pixels(const Feed *feed, HloxTensorMap *map) {
    Window window = attr_window(feed->matrix.convolution->instr);
    map->im2col = true;
    map->channels_per_pixel = (uint32_t)tile_panel_columns(feed_tile(feed));
    map->pixels_per_column = (uint32_t)(feed->free / feed->sharers);
    for (int i = 0; i < window.rank; i++) {
        const WindowDim *dim = &window.dims[window.rank - 1 - i];
        map->lower_corner[i] = (int32_t)-dim->pad_low;
        map->upper_corner[i] = (int32_t)(dim->pad_high - (dim->size - 1) * dim->window_dilation);
        map->element_strides[i + 1] = (uint32_t)dim->stride;
    }
}

Value feed_tensor_map(Emitter *e, const Feed *feed) {
    const TensorView *view = &feed->view;
    int bytes = type_bytes(feed->type);
    HloxTensorMap map = {.argument = (uint32_t)feed->operand,
                         .data_type = bytes == 1   ? MAP_UINT8
                                      : bytes == 2 ? MAP_UINT16
                                      : bytes == 4 ? MAP_UINT32
                                                   : MAP_UINT64,
                         .rank = (uint32_t)view->rank,
                         .swizzle = MAP_SWIZZLE_128,
                         .l2_promotion = MAP_PROMOTE_256,
                         .offset_bytes = (uint64_t)(view->start * bytes)};
    for (int i = 0; i < view->rank; i++) {
        map.dims[i] = (uint64_t)view->dims[i].extent;
        if (i) map.stride_bytes[i - 1] = (uint64_t)(view->dims[i].stride * bytes);
        map.box[i] = (uint32_t)view->dims[i].box;
        map.element_strides[i] = 1;
    }
    if (feed->copy == COPY_IM2COL) describe_pixels(feed, &map);
    return LLVMBuildPtrToInt(e->builder, emit_tensor_map(e, map), integer_type(e, 64, 1), "");
}

Corner feed_corner(Emitter *e, const Feed *feed, const Index *batch) {
    const Index *zero = index_constant(e->pool, 0), *offset, *guard;
    Corner corner = {batch, zero, zero, zero};
    if (feed->copy != COPY_TMA) return corner;
    ENSURE(matrix_source(&e->mapper, &feed->matrix, batch, zero, zero, &offset, &guard) == feed->operand);
    corner.rest = index_offset(e->pool, offset, -feed->view.first);
    return corner;
}

/* These give the instruction's coordinates, and return how many arguments they take. */
static int box_coordinates(Emitter *e, const Feed *feed, Corner corner, Value *arguments) {
    const Index *along[] = {[ALONG_COLUMNS] = feed->k_major ? corner.k : corner.free,
                            [ALONG_ROWS] = feed->k_major ? corner.free : corner.k,
                            [ALONG_REST] = corner.rest};
    for (int i = 0; i < feed->view.rank; i++) {
        const TensorDim *dim = &feed->view.dims[i];
        const Index *digit = index_div(e->pool, along[dim->along], dim->weight);
        if (!dim->top) digit = index_mod(e->pool, digit, dim->extent);
        if (dim->reversed) digit = index_sub(e->pool, index_constant(e->pool, dim->extent - 1), digit);
        arguments[i] = emit_index(e, digit, 32);
    }
    return feed->view.rank;
}

/* The first pixel is where the window starts; the position in the window comes after, as 16-bit offsets. */
static int pixel_coordinates(Emitter *e, const Feed *feed, Corner corner, Value *arguments) {
    const Matrix *matrix = &feed->matrix;
    const DimLabels *labels = attr_find(matrix->convolution->instr, ATTR_DIM_LABELS)->labels;
    const Index *zero = index_constant(e->pool, 0);
    Coord start = matrix->read(&e->mapper, matrix->owner, corner.batch, corner.free, zero).at;
    Coord at = matrix->read(&e->mapper, matrix->owner, corner.batch, corner.free, corner.k).at;
    int spatial = labels->spatial_count;
    arguments[0] = emit_index(e, at[labels->input_feature], 32);
    arguments[spatial + 1] = emit_index(e, start[labels->input_batch], 32);
    for (int i = 0; i < spatial; i++) {
        int dim = labels->input_spatial[spatial - 1 - i];
        arguments[1 + i] = emit_index(e, start[dim], 32);
        Value offset = emit_index(e, index_sub(e->pool, at[dim], start[dim]), 32);
        arguments[spatial + 2 + i] = LLVMBuildTrunc(e->builder, offset, integer_type(e, 16, 1), "");
    }
    return 2 * spatial + 2;
}

static const Index *element_offset(Emitter *e, Operand tile, const Index *free, const Index *k) {
    const Index *start = index_div(e->pool, tile.offset_bytes, type_bytes(tile.feed->type));
    return index_add(e->pool, start, feed_offset(e->pool, tile.feed, free, k));
}

Value operand_load(Emitter *e, Operand tile, const Index *free, const Index *k) {
    return emit_load(e, scratch_buffer(e, tile.feed->type, 0), element_offset(e, tile, free, k), NULL);
}

const Index *operand_offset_bytes(Emitter *e, Operand tile, const Index *free, const Index *k) {
    return index_scale(e->pool, element_offset(e, tile, free, k), type_bytes(tile.feed->type));
}

/* A block copies one box for each panel: its share of the rows. Gives where that starts within the tile. */
static Corner box_in_tile(Emitter *e, const Feed *feed, int first_column) {
    const Index *share = index_mod(e->pool, e->tile, feed->sharers);
    const Index *row = index_scale(e->pool, share, feed_tile(feed).rows / feed->sharers);
    const Index *column = index_constant(e->pool, first_column);
    return (Corner){.free = feed->k_major ? row : column, .k = feed->k_major ? column : row};
}

static Corner moved_by(IndexPool *pool, Corner corner, Corner step) {
    return (Corner){corner.batch, index_add(pool, corner.free, step.free), index_add(pool, corner.k, step.k),
                    corner.rest};
}

void fill_in_bulk(Emitter *e, Operand tile, Corner corner, Value map, Value barrier) {
    const Feed *feed = tile.feed;
    Tile shape = feed_tile(feed);
    bool pixels = feed->copy == COPY_IM2COL, shared = feed->sharers > 1;
    int rank = feed->view.rank;
    Text text = {e->arena};
    text_printf(&text, "cp.async.bulk.tensor.%dd.shared::cluster.global%s.mbarrier::complete_tx::bytes%s",
                rank, pixels ? ".im2col" : "", shared ? ".multicast::cluster" : "");
    text_printf(&text, " [$0], [$1, %s], [$2]", operand_list(e, 4, rank));
    if (pixels) text_printf(&text, ", %s", operand_list(e, 4 + rank, rank - 2));
    text_printf(&text, "%s;", shared ? ", $3" : "");
    for (int first = 0; first < shape.columns; first += tile_panel_columns(shape)) {
        Corner box = box_in_tile(e, feed, first);
        Value arguments[4 + 2 * MAX_TENSOR_RANK] = {
            shared_address(e, operand_offset_bytes(e, tile, box.free, box.k)), map, barrier,
            emit_integer(e, 16, (1 << feed->sharers) - 1)};
        int count = (pixels ? pixel_coordinates : box_coordinates)(e, feed, moved_by(e->pool, corner, box),
                                                                   arguments + 4);
        emit_assembly(e, (Assembly){text.chars, .argument_count = 4 + count, .arguments = arguments});
    }
}

void prefetch_in_bulk(Emitter *e, const Feed *feed, Corner corner, Value map) {
    Tile shape = feed_tile(feed);
    const char *text = arena_printf(e->arena, "cp.async.bulk.prefetch.tensor.%dd.L2.global [$0, %s];",
                                    feed->view.rank, operand_list(e, 1, feed->view.rank));
    for (int first = 0; first < shape.columns; first += tile_panel_columns(shape)) {
        Value arguments[1 + MAX_TENSOR_RANK] = {map};
        int count =
            box_coordinates(e, feed, moved_by(e->pool, corner, box_in_tile(e, feed, first)), arguments + 1);
        emit_assembly(e, (Assembly){text, .argument_count = 1 + count, .arguments = arguments});
    }
}

/* One thread's vector within a tile. */
typedef struct Piece {
    const Index *free, *k; /* the one along the tile's columns holds the lane, if there is one */
    const Index *exists;
} Piece;

static int64_t piece_count(const Feed *feed) {
    return (int64_t)feed->free * feed->depth / feed->vector;
}

static Piece piece_at(IndexPool *pool, const Feed *feed, const Index *number, const Index *lane) {
    Tile tile = feed_tile(feed);
    int chunk = CHUNK_BYTES / type_bytes(tile.type), in_row = tile.columns / chunk;
    /* Neighbouring chunks go down this many rows. Those along a part of a panel would share banks. */
    int down = feed->across ? tile.rows : tile.columns % tile_panel_columns(tile) ? SWIZZLE_ROWS : 1;
    Coord digits =
        index_unflatten(pool, 4, (int64_t[]){tile.rows / down, in_row, down, chunk / feed->vector}, number);
    const Index *row = index_scale_add(pool, digits[0], down, digits[2]);
    const Index *column =
        index_scale_add(pool, digits[1], chunk, index_scale_add(pool, digits[3], feed->vector, lane));
    return (Piece){feed->k_major ? row : column, feed->k_major ? column : row,
                   index_below(pool, number, piece_count(feed))};
}

/* The last operand says how many bytes are read. The rest of the piece gets zeros. */
static void copy_piece(Emitter *e, Operand tile, Corner corner, const Index *number) {
    IndexPool *pool = e->pool;
    const Feed *feed = tile.feed;
    Piece piece = piece_at(pool, feed, number, index_constant(pool, 0));
    Branch branch = {0};
    if (!index_always(piece.exists)) branch = if_begin(e, emit_condition(e, piece.exists));
    const Index *free = index_add(pool, corner.free, piece.free), *k = index_add(pool, corner.k, piece.k);
    const Index *offset, *guard;
    ENSURE(matrix_source(&e->mapper, &feed->matrix, corner.batch, free, k, &offset, &guard) == feed->operand);
    int bytes = feed->vector * type_bytes(feed->type);
    const Index *size = index_constant(pool, feed->vector);
    if (feed_columns(feed) % feed->vector)
        size = index_min(pool, size,
                         index_sub(pool, index_constant(pool, feed_columns(feed)), feed->k_major ? k : free));
    bool whole = index_always(guard) && index_is_constant(size) && size->lo == feed->vector;
    Value from = LLVMBuildPtrToInt(e->builder, emit_address(e, e->operands[feed->operand], offset),
                                   integer_type(e, 64, 1), "");
    const char *text = arena_printf(e->arena, "cp.async.%s.shared.global [$0], [$1], %d%s;",
                                    bytes == CHUNK_BYTES ? "cg" : "ca", bytes, whole ? "" : ", $2");
    EMIT_PTX(e, text, shared_address(e, operand_offset_bytes(e, tile, piece.free, piece.k)), from,
             emit_select(e, emit_condition(e, guard),
                         emit_index(e, index_scale(pool, size, type_bytes(feed->type)), 32),
                         emit_integer(e, 32, 0)));
    if (!index_always(piece.exists)) if_end(e, &branch);
}

static Value compute_piece(Emitter *e, const Feed *feed, Corner corner, Piece piece) {
    IndexPool *pool = e->pool;
    const Matrix *matrix = &feed->matrix;
    Read read = matrix->read(&e->mapper, matrix->owner, corner.batch,
                             index_add(pool, corner.free, piece.free), index_add(pool, corner.k, piece.k));
    Value value = emit_element(e, matrix->instr, read.at, index_and(pool, read.guard, piece.exists));
    value = emit_convert(e, value, matrix->instr->shape->type, feed->type);
    if (!index_always(read.guard))
        value = emit_select(e, emit_condition(e, read.guard), value, emit_number(e, feed->type, 0));
    return emit_splat(e, value, feed->vector);
}

static void compute_pieces(Emitter *e, Operand tile, Corner corner, int count, Coord numbers) {
    IndexPool *pool = e->pool;
    const Feed *feed = tile.feed;
    Piece pieces[LOADS_IN_FLIGHT];
    Value values[LOADS_IN_FLIGHT];
    for (int i = 0; i < count; i++) {
        pieces[i] = piece_at(pool, feed, numbers[i], index_lane(pool, feed->vector));
        values[i] = compute_piece(e, feed, corner, pieces[i]);
    }
    for (int i = 0; i < count; i++)
        emit_store(e, scratch_buffer(e, feed->type, 0), element_offset(e, tile, pieces[i].free, pieces[i].k),
                   pieces[i].exists, values[i]);
}

void fill_by_threads(Emitter *e, Operand tile, Corner corner, const Index *thread, int threads) {
    IndexPool *pool = e->pool;
    bool async = tile.feed->copy == COPY_ASYNC;
    int64_t rounds = ceil_div(piece_count(tile.feed), threads);
    int64_t passes = ceil_div(rounds, async ? COPIES_UNROLLED : LOADS_IN_FLIGHT);
    int unrolled = (int)ceil_div(rounds, passes);
    Loop loop = loop_times(e, passes);
    const Index *numbers[COPIES_UNROLLED];
    for (int i = 0; i < unrolled; i++) {
        const Index *round = index_offset(pool, index_scale(pool, loop.counter, unrolled), i);
        numbers[i] = index_scale_add(pool, round, threads, thread);
        if (async) copy_piece(e, tile, corner, numbers[i]);
    }
    if (!async) compute_pieces(e, tile, corner, unrolled, numbers);
    loop_end(e, &loop);
}
