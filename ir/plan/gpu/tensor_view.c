/* Describes a matrix to the tensor memory accelerator, if its address is linear in a few digits.
 *
 * The offset of q[b, i, h, d] seen as rows (h, i) and columns d is 2048 (row mod 512) + 128 (row / 512) +
 * column
 * + 1048576 b. Writing row = 512 high + low makes it linear, and gives four dimensions: column, low, high and
 * the rest. Whatever lies outside a dimension is read as zero, which serves ragged edges and padding. */
#include "ir/plan/gpu/feed.h"

#include "ir/layout/storage.h"
#include "ir/plan/source.h"

enum { MAX_BOX = 256, MAX_PIXEL_STEP = 8, MAX_DIGITS = 8 };

typedef struct Linear {
    IndexPool *pool;
    const Index *offset;
    int count;
    TensorDim dims[MAX_DIGITS]; /* columns, then rows; each from its least significant digit up */
    const Index *variables[MAX_DIGITS];
} Linear;

/* The divisor of an innermost quotient or remainder of the variable, or 0. */
static int64_t inner_divisor(const Index *a, const Index *variable) {
    if (!index_depends_on(a, variable)) return 0;
    int64_t divisor = 0;
    for (int i = 0; i < a->term_count && !divisor; i++) divisor = inner_divisor(a->terms[i].atom, variable);
    if (a->kind != INDEX_DIV && a->kind != INDEX_MOD) return divisor;
    divisor = inner_divisor(a->a, variable);
    return divisor ? divisor : a->constant;
}

static bool split_digit(Linear *l, int at) {
    TensorDim whole = l->dims[at];
    int64_t base = inner_divisor(l->offset, l->variables[at]);
    if (base < 2 || base >= whole.extent || whole.extent % base || l->count == MAX_DIGITS) return false;
    for (int i = l->count++; i > at; i--) l->dims[i] = l->dims[i - 1], l->variables[i] = l->variables[i - 1];
    l->dims[at].extent = base;
    l->dims[at].top = false;
    l->dims[at + 1].extent /= base;
    l->dims[at + 1].weight *= base;
    const Index *low = index_variable(l->pool, "low", 0, base - 1, NULL);
    const Index *high = index_variable(l->pool, "high", 0, whole.extent / base - 1, NULL);
    l->offset =
        index_substitute(l->pool, l->offset, l->variables[at], index_scale_add(l->pool, high, base, low));
    l->variables[at] = low;
    l->variables[at + 1] = high;
    return true;
}

/* Finds the strides, and leaves in `offset` what no digit accounts for. */
static bool linearize(Linear *l) {
    for (int i = 0; i < l->count; i++)
        while (!index_stride(l->offset, l->variables[i], &l->dims[i].stride))
            if (!split_digit(l, i)) return false;
    for (int i = 0; i < l->count; i++) {
        if (!index_stride(l->offset, l->variables[i], &l->dims[i].stride)) return false;
        l->offset = index_scale_add(l->pool, l->variables[i], -l->dims[i].stride, l->offset);
    }
    return true;
}

/* Joins each digit to the one below where memory goes straight on. */
static bool coalesce(const Linear *l, TensorView *view) {
    for (int i = 0; i < l->count; i++) {
        TensorDim dim = l->dims[i], *below = view->rank ? &view->dims[view->rank - 1] : NULL;
        if (below && below->along == dim.along && dim.stride == below->stride * below->extent) {
            below->extent *= dim.extent;
            below->top = dim.top;
        } else if (view->rank == MAX_TENSOR_RANK) {
            return false;
        } else {
            view->dims[view->rank++] = dim;
        }
    }
    return true;
}

/* TMA's strides are positive. A digit that runs backwards will do, if no box spans it. */
static bool turn_digits(TensorView *view) {
    for (TensorDim *dim = view->dims; dim < view->dims + view->rank; dim++) {
        if (dim->stride >= 0) continue;
        if (dim->box > 1) return false;
        view->start += dim->stride * (dim->extent - 1);
        dim->stride = -dim->stride;
        dim->reversed = true;
    }
    return view->start >= 0;
}

static bool meets_limits(TensorView *view, int bytes) {
    int chunk = CHUNK_BYTES / bytes;
    for (int i = 0; i < view->rank; i++) {
        TensorDim *dim = &view->dims[i];
        if (dim->extent == 1) dim->stride = i ? chunk : 1;
        if (i ? dim->stride <= 0 || dim->stride % chunk : dim->stride != 1) return false;
        if (dim->extent > INT32_MAX / 2 || dim->box > MAX_BOX) return false;
    }
    return view->start % chunk == 0;
}

/* A box is one panel wide. Its rows may run through several digits; its columns may not. */
static bool choose_boxes(TensorView *view, Tile tile, int rows) {
    int panel = tile_panel_columns(tile);
    const TensorDim *columns = &view->dims[0];
    int64_t run = tile.columns % panel ? tile.columns : panel;
    if (!columns->top && columns->extent % run) return false;
    for (int i = 0; i < view->rank; i++) {
        TensorDim *dim = &view->dims[i];
        dim->box = i ? 1 : panel;
        if (dim->along != ALONG_ROWS) continue;
        dim->box = dim->top || dim->extent % rows == 0 ? rows : (int)min64(dim->extent, MAX_BOX + 1);
        if (rows % dim->box) return false;
        rows /= dim->box;
    }
    return true;
}

typedef struct Probe {
    IndexPool *pool;
    const Index *free, *k;
    bool fetches;
    bool gathers; /* data decides the address anew within a tile */
} Probe;

static const Index *probe_fetch(void *context, Instr *value, Coord at, const Index *guard, int64_t lo,
                                int64_t hi) {
    (void)guard;
    Probe *probe = context;
    probe->fetches = true;
    for (int dim = 0; dim < value->shape->rank; dim++)
        probe->gathers |= index_depends_on(at[dim], probe->free) || index_depends_on(at[dim], probe->k);
    return index_variable(probe->pool, "data", lo, hi, value);
}

bool feed_view_boxes(IndexPool *pool, Feed *feed) {
    const Matrix *matrix = &feed->matrix;
    const Index *free = index_variable(pool, "free", 0, matrix->free - 1, NULL);
    const Index *k = index_variable(pool, "k", 0, matrix->depth - 1, NULL), *guard;
    const Index *b = index_variable(pool, "b", 0, matrix->batch - 1, NULL);
    Linear l = {pool, .count = 2, .variables = {feed->k_major ? k : free, feed->k_major ? free : k}};
    for (int i = 0; i < 2; i++)
        l.dims[i] = (TensorDim){l.variables[i]->hi + 1, .along = i ? ALONG_ROWS : ALONG_COLUMNS, .weight = 1,
                                .top = true};
    Probe probe = {pool, free, k};
    feed->operand =
        matrix_source(&(Mapper){pool, probe_fetch, &probe}, matrix, b, free, k, &l.offset, &guard);
    if (feed->operand < 0 || matrix->fusion->operands[feed->operand]->shape->type != feed->type) return false;

    TensorView view = {.moves = probe.fetches};
    if (probe.gathers || !index_always(guard) || !linearize(&l) || !coalesce(&l, &view) || l.offset->lo < 0)
        return false;
    view.start = view.first = l.offset->lo;
    if (!index_is_constant(l.offset)) {
        if (view.rank == MAX_TENSOR_RANK) return false;
        int64_t stride = index_divisor(index_offset(pool, l.offset, -view.start));
        view.dims[view.rank++] =
            (TensorDim){(l.offset->hi - view.start) / stride + 1, stride, ALONG_REST, stride, true};
    }
    Tile tile = feed_tile(feed);
    if (tile.rows % (feed->sharers * SWIZZLE_ROWS) || !choose_boxes(&view, tile, tile.rows / feed->sharers) ||
        !turn_digits(&view) || !meets_limits(&view, type_bytes(feed->type)))
        return false;
    feed->view = view;
    return true;
}

/* The corners of the pixels' bounding box, and a filter's offsets, share 16 bits, or 15 among three. */
static bool window_fits(Window window) {
    int64_t limit = INT64_C(1) << (16 / window.rank - 1);
    for (int i = 0; i < window.rank; i++) {
        const WindowDim *dim = &window.dims[i];
        int64_t reach = (dim->size - 1) * dim->window_dilation, upper = dim->pad_high - reach;
        if (dim->base_dilation != 1 || dim->stride > MAX_PIXEL_STEP || reach >= 2 * limit ||
            dim->pad_low > limit || -dim->pad_low >= limit || upper < -limit || upper >= limit)
            return false;
    }
    return true;
}

bool feed_view_pixels(const Mapper *mapper, Feed *feed) {
    const Matrix *matrix = &feed->matrix;
    if (!matrix->convolution || !feed->k_major) return false;
    const Instr *conv = matrix->convolution->instr;
    const DimLabels *labels = attr_find(conv, ATTR_DIM_LABELS)->labels;
    int spatial = labels->spatial_count, panel = tile_panel_columns(feed_tile(feed));
    if (spatial < 1 || spatial > MAX_TENSOR_RANK - 2 || !window_fits(attr_window(conv)) ||
        attr_int(conv, ATTR_BATCH_GROUP_COUNT, 1) != 1 || feed->depth % panel ||
        matrix->depth % feed->depth || conv->operands[1]->shape->dims[labels->kernel_input] % panel ||
        feed->free % (feed->sharers * SWIZZLE_ROWS))
        return false;
    /* The engine walks the pixels with the last spatial dimension fastest and the batch slowest. */
    for (int i = 0; i < spatial; i++)
        if (labels->output_spatial[i] < (i ? labels->output_spatial[i - 1] : labels->output_batch))
            return false;

    const Shape *shape = matrix->instr->shape;
    Coord at = coord_variables(mapper->pool, shape_dims(shape));
    const Index *offset, *guard = NULL;
    feed->operand = fusion_source(mapper, matrix->fusion, matrix->instr, at, &offset, &guard);
    if (feed->operand < 0 || matrix->fusion->operands[feed->operand]->shape->type != feed->type ||
        !index_always(guard))
        return false;
    TensorView view = {.rank = spatial + 2};
    for (int i = 0; i < view.rank; i++) {
        int dim = i == 0        ? labels->input_feature
                  : i > spatial ? labels->input_batch
                                : labels->input_spatial[spatial - i];
        view.dims[i].extent = shape->dims[dim];
        if (!index_stride(offset, at[dim], &view.dims[i].stride)) return false;
        offset = index_scale_add(mapper->pool, at[dim], -view.dims[i].stride, offset);
    }
    view.start = offset->lo;
    if (!index_is_constant(offset) || !meets_limits(&view, type_bytes(feed->type))) return false;
    feed->view = view;
    return true;
}
