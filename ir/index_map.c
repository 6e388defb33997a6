/* The index map of each op. This is the only place where the compiler spells out what the ops that move,
 * reduce and contract data mean; the reference interpreter has its own reading of them. */
#include "ir/index_map.h"

#include <string.h>

static const Index **coord_new(IndexPool *pool, int rank) {
    const Index **at = NEW_ARRAY(index_pool_arena(pool), const Index *, rank);
    for (int d = 0; d < rank; d++) at[d] = index_constant(pool, 0);
    return at;
}

static const Index **coord_copy(IndexPool *pool, int rank, Coord at) {
    const Index **copy = NEW_ARRAY(index_pool_arena(pool), const Index *, rank);
    for (int d = 0; d < rank; d++) copy[d] = at[d];
    return copy;
}

static Read unguarded(IndexPool *pool, Coord at) {
    return (Read){at, index_constant(pool, 1)};
}

Coord coord_variables(IndexPool *pool, Ints dims) {
    const Index **at = coord_new(pool, dims.count);
    for (int d = 0; d < dims.count; d++)
        at[d] = index_variable(pool, arena_printf(index_pool_arena(pool), "d%d", d), 0, dims.at[d] - 1, NULL);
    return at;
}

const Shape *instr_array_shape(const Instr *instr) {
    return shape_is_tuple(instr->shape) && instr->shape->count ? instr->shape->elements[0] : instr->shape;
}

/* Works on the shortest runs of dimensions with equal products, so that a coordinate which may be out of
 * range, under a guard, does not carry into the others. */
Coord coord_reshape(IndexPool *pool, Ints from, Ints to, Coord at) {
    const Index **result = coord_new(pool, to.count);
    for (int i = 0, j = 0;;) {
        while (i < from.count && from.at[i] == 1) i++;
        while (j < to.count && to.at[j] == 1) j++;
        if (i == from.count || j == to.count) return result;
        int first = j;
        const Index *flat = at[i];
        int64_t merged = from.at[i++], split = to.at[j++];
        while (merged != split) {
            if (i < from.count && (merged < split || j == to.count)) {
                if (from.at[i] != 1) flat = index_scale_add(pool, flat, from.at[i], at[i]);
                merged *= from.at[i++];
            } else if (j < to.count) {
                split *= to.at[j++];
            } else {
                break;
            }
        }
        Coord digits = index_unflatten(pool, j - first, to.at + first, flat);
        memcpy(result + first, digits, (size_t)(j - first) * sizeof *digits);
    }
}

static Coord reverse_coord(IndexPool *pool, const Instr *instr, Coord at) {
    const Index **result = coord_copy(pool, instr->shape->rank, at);
    Ints dims = attr_ints(instr, ATTR_DIMENSIONS);
    for (int i = 0; i < dims.count; i++) {
        int64_t d = dims.at[i];
        result[d] = index_sub(pool, index_constant(pool, instr->shape->dims[d] - 1), at[d]);
    }
    return result;
}

static Coord view_coord(IndexPool *pool, const Instr *instr, Coord at) {
    const Shape *from = instr->operands[0]->shape;
    if (instr->op == OP_RESHAPE) return coord_reshape(pool, shape_dims(instr->shape), shape_dims(from), at);
    if (instr->op == OP_REVERSE) return reverse_coord(pool, instr, at);
    const Index **result = coord_new(pool, from->rank);
    Ints numbers = attr_ints(instr, instr->op == OP_SLICE ? ATTR_SLICE : ATTR_DIMENSIONS);
    for (int d = 0; d < from->rank; d++) {
        if (instr->op == OP_TRANSPOSE) {
            result[numbers.at[d]] = at[d];
        } else if (instr->op == OP_SLICE) {
            const int64_t *slice = numbers.at + 3 * (size_t)d;
            int64_t stride = instr->shape->dims[d] > 1 ? slice[2] : 0;
            result[d] = index_scale_add(pool, at[d], stride, index_constant(pool, slice[0]));
        } else if (from->dims[d] != 1) {
            result[d] = at[numbers.at[d]];
        }
    }
    return result;
}

/* Which of `count` elements, set `spacing` apart from 0 on, lies at `position`. Adds to `*guard` that one
 * does. */
static const Index *spaced_element(IndexPool *pool, const Index *position, int64_t count, int64_t spacing,
                                   const Index **guard) {
    const Index *inside = index_within(pool, position, 0, (count - 1) * spacing);
    const Index *on_grid = index_below(pool, index_mod(pool, position, spacing), 1);
    *guard = index_and(pool, *guard, index_and(pool, inside, on_grid));
    return count == 1 ? index_constant(pool, 0) : index_div(pool, position, spacing);
}

static Read read_pad(IndexPool *pool, const Instr *pad, int operand, Coord at) {
    const Shape *from = pad->operands[0]->shape;
    const int64_t *padding = attr_ints(pad, ATTR_PADDING).at;
    const Index **source = coord_new(pool, from->rank), *inside = index_constant(pool, 1);
    for (int d = 0; d < from->rank; d++, padding += 3) {
        /* Whoever reads a dimension without padding keeps it in range. */
        if (!padding[0] && !padding[1] && !padding[2])
            source[d] = at[d];
        else
            source[d] = spaced_element(pool, index_offset(pool, at[d], -padding[0]), from->dims[d],
                                       from->dims[d] > 1 ? padding[2] + 1 : 1, &inside);
    }
    return operand ? (Read){source, index_not(pool, inside)} : (Read){source, inside};
}

static Read read_concatenate(IndexPool *pool, const Instr *instr, int operand, Coord at) {
    int64_t d = attr_ints(instr, ATTR_DIMENSIONS).at[0], start = 0;
    for (int i = 0; i < operand; i++) start += instr->operands[i]->shape->dims[d];
    int64_t size = instr->operands[operand]->shape->dims[d];
    const Index **source = coord_copy(pool, instr->shape->rank, at);
    const Index *position = index_offset(pool, at[d], -start);
    source[d] = size == 1 ? index_constant(pool, 0) : position;
    const Index *after_start = operand ? index_test(pool, position) : NULL;
    const Index *before_end = operand < instr->operand_count - 1 ? index_below(pool, position, size) : NULL;
    return (Read){source, index_and(pool, after_start, before_end)};
}

/* Where a dynamic slice or update of extents `window` starts in dimension `d`. */
static const Index *dynamic_start(const Mapper *mapper, const Instr *instr, const Shape *window, int d) {
    IndexPool *pool = mapper->pool;
    int first = instr->op == OP_DYNAMIC_SLICE ? 1 : 2;
    int64_t last = instr->operands[0]->shape->dims[d] - window->dims[d];
    if (!last) return index_constant(pool, 0);
    bool one_vector = instr->operands[first]->shape->rank == 1;
    const Index **at = coord_new(pool, 1);
    at[0] = index_constant(pool, d);
    Instr *start = instr->operands[one_vector ? first : first + d];
    return mapper->fetch(mapper->context, start, at, index_constant(pool, 1), 0, last);
}

static Coord shifted_by_starts(const Mapper *mapper, const Instr *instr, const Shape *window, Coord at) {
    const Index **result = coord_new(mapper->pool, window->rank);
    for (int d = 0; d < window->rank; d++)
        result[d] = index_add(mapper->pool, dynamic_start(mapper, instr, window, d), at[d]);
    return result;
}

static Read read_update(const Mapper *mapper, const Instr *instr, int operand, Coord at) {
    IndexPool *pool = mapper->pool;
    const Shape *update = instr->operands[1]->shape;
    const Index **source = coord_copy(pool, update->rank, at), *inside = index_constant(pool, 1);
    for (int d = 0; d < update->rank; d++) {
        if (update->dims[d] == instr->shape->dims[d]) continue;
        const Index *position = index_sub(pool, at[d], dynamic_start(mapper, instr, update, d));
        source[d] = spaced_element(pool, position, update->dims[d], 1, &inside);
    }
    return operand ? (Read){source, inside} : (Read){at, index_not(pool, inside)};
}

/* What gather and scatter have in common: `windows`, the gather's result or the scatter's updates, holds a
 * window of `array` for each vector of `indices`. */
typedef struct Indexing {
    const Shape *array, *windows;
    Instr *indices;
    Ints window_dims, collapsed_dims, start_dims, array_batch_dims, indices_batch_dims;
    int64_t vector_dim;
} Indexing;

/* The element of the array for `at` in the windows. A start out of range is clamped if the windows' extents
 * `sizes` are given, and else turns the guard off. */
static Read indexed_element(const Mapper *mapper, const Indexing *x, const int64_t *sizes, Coord at,
                            const Index *guard) {
    IndexPool *pool = mapper->pool;
    int indices_rank = x->indices->shape->rank;
    const Index **vector = coord_new(pool, indices_rank + 1), **target = coord_new(pool, x->array->rank);
    for (int d = 0, i = 0; d < x->windows->rank; d++) {
        if (ints_find(x->window_dims, d) >= 0) continue;
        if (i == x->vector_dim) i++;
        vector[i++] = at[d];
    }
    const Index *in_range = index_constant(pool, 1);
    for (int d = 0, next_window_dim = 0; d < x->array->rank; d++) {
        int batch = ints_find(x->array_batch_dims, d), component = ints_find(x->start_dims, d);
        int64_t size = 1;
        if (batch >= 0) {
            target[d] = vector[x->indices_batch_dims.at[batch]];
        } else if (ints_find(x->collapsed_dims, d) < 0) {
            int64_t window_dim = x->window_dims.at[next_window_dim++];
            target[d] = at[window_dim];
            size = x->windows->dims[window_dim];
        }
        int64_t last = x->array->dims[d] - (sizes ? sizes[d] : size), margin = !sizes;
        if (component < 0 || (sizes && !last)) continue;
        const Index **where = coord_copy(pool, indices_rank + 1, vector);
        where[x->vector_dim] = index_constant(pool, component);
        const Index *start = mapper->fetch(mapper->context, x->indices, where, guard, -margin, last + margin);
        in_range = index_and(pool, in_range, index_within(pool, start, 0, last));
        target[d] = index_add(pool, target[d], start);
    }
    return (Read){target, in_range};
}

static Read read_gather(const Mapper *mapper, const Instr *gather, Coord at, const Index *guard) {
    Instr *indices = gather->operands[1];
    Indexing x = {gather->operands[0]->shape,
                  gather->shape,
                  indices,
                  attr_ints(gather, ATTR_OFFSET_DIMS),
                  attr_ints(gather, ATTR_COLLAPSED_SLICE_DIMS),
                  attr_ints(gather, ATTR_START_INDEX_MAP),
                  attr_ints(gather, ATTR_OPERAND_BATCHING_DIMS),
                  attr_ints(gather, ATTR_START_INDICES_BATCHING_DIMS),
                  attr_int(gather, ATTR_INDEX_VECTOR_DIM, indices->shape->rank)};
    return indexed_element(mapper, &x, attr_ints(gather, ATTR_SLICE_SIZES).at, at, guard);
}

Read scatter_target(const Mapper *mapper, const Instr *scatter, Coord at, const Index *guard) {
    int count = scatter->operand_count / 2;
    Instr *indices = scatter->operands[count];
    Indexing x = {scatter->operands[0]->shape,
                  scatter->operands[count + 1]->shape,
                  indices,
                  attr_ints(scatter, ATTR_UPDATE_WINDOW_DIMS),
                  attr_ints(scatter, ATTR_INSERTED_WINDOW_DIMS),
                  attr_ints(scatter, ATTR_SCATTER_DIMS_TO_OPERAND_DIMS),
                  attr_ints(scatter, ATTR_INPUT_BATCHING_DIMS),
                  attr_ints(scatter, ATTR_SCATTER_INDICES_BATCHING_DIMS),
                  attr_int(scatter, ATTR_INDEX_VECTOR_DIM, indices->shape->rank)};
    return indexed_element(mapper, &x, NULL, at, guard ? guard : index_constant(mapper->pool, 1));
}

static Coord reduce_coord(IndexPool *pool, const Instr *reduce, Coord at, Coord inner) {
    int rank = reduce->operands[0]->shape->rank;
    const Index **source = coord_new(pool, rank);
    Ints reduced = attr_ints(reduce, ATTR_DIMENSIONS);
    for (int d = 0; d < rank; d++) source[d] = ints_find(reduced, d) >= 0 ? *inner++ : *at++;
    return source;
}

static const Index *window_element(IndexPool *pool, WindowDim window, int64_t extent, const Index *at,
                                   const Index *inner, const Index **guard) {
    const Index *position = index_scale_add(pool, at, window.stride, index_constant(pool, -window.pad_low));
    position = index_scale_add(pool, inner, window.window_dilation, position);
    if (window.pad_low <= 0 && window.pad_high <= 0 && window.base_dilation == 1) return position;
    return spaced_element(pool, position, extent, window.base_dilation, guard);
}

static Read read_window(IndexPool *pool, const Instr *instr, Coord at, Coord inner) {
    const Shape *from = instr->operands[0]->shape;
    Window window = attr_window(instr);
    const Index **source = coord_new(pool, from->rank), *inside = index_constant(pool, 1);
    for (int d = 0; d < from->rank; d++)
        source[d] = window_element(pool, window.dims[d], from->dims[d], at[d], inner[d], &inside);
    return (Read){source, inside};
}

RowRange range_rows(const Mapper *mapper, const Instr *instr, Coord at, const Index *guard) {
    Instr *const *bounds = instr->operands + instr->operand_count - 2;
    int64_t length = instr->operands[0]->shape->dims[0];
    return (RowRange){mapper->fetch(mapper->context, bounds[0], at, guard, 0, length),
                      mapper->fetch(mapper->context, bounds[1], at, guard, 0, length)};
}

/* Data decides how far a range goes, so a new variable stands for that. */
static Read read_range(const Mapper *mapper, const Instr *instr, int operand, Coord at, const Index *guard) {
    if (operand >= shape_leaf_count(instr->shape)) return unguarded(mapper->pool, at);
    const Index **source = coord_copy(mapper->pool, instr->operands[0]->shape->rank, at);
    RowRange range = range_rows(mapper, instr, at, guard ? guard : index_constant(mapper->pool, 1));
    int64_t last = instr->operands[0]->shape->dims[0] - 1;
    const Index *further = index_variable(mapper->pool, "further", 0, last, NULL);
    source[0] = index_clamp(mapper->pool, index_add(mapper->pool, range.start, further), 0, last);
    return unguarded(mapper->pool, source);
}

static Coord dot_coord(IndexPool *pool, const Instr *dot, int operand, Coord at, Coord inner) {
    Ints batch = attr_ints(dot, operand ? ATTR_RHS_BATCH_DIMS : ATTR_LHS_BATCH_DIMS);
    Ints contracting = attr_ints(dot, operand ? ATTR_RHS_CONTRACTING_DIMS : ATTR_LHS_CONTRACTING_DIMS);
    int rank = dot->operands[operand]->shape->rank;
    int next_free = operand ? dot->operands[0]->shape->rank - contracting.count : batch.count;
    const Index **source = coord_new(pool, rank);
    for (int d = 0; d < rank; d++) {
        int b = ints_find(batch, d), c = ints_find(contracting, d);
        source[d] = b >= 0 ? at[b] : c >= 0 ? inner[c] : at[next_free++];
    }
    return source;
}

static Read read_convolution(IndexPool *pool, const Instr *conv, int operand, Coord at, Coord inner) {
    const DimLabels *labels = attr_find(conv, ATTR_DIM_LABELS)->labels;
    const Shape *from = conv->operands[operand]->shape;
    Window window = attr_window(conv);
    const Index **source = coord_new(pool, from->rank), *inside = index_constant(pool, 1);
    const Index *feature = at[labels->output_feature], *channel = inner[labels->spatial_count];
    if (operand) {
        source[labels->kernel_output] = feature;
        source[labels->kernel_input] = channel;
        for (int s = 0; s < labels->spatial_count; s++) {
            const Index *last = index_constant(pool, window.dims[s].size - 1);
            source[labels->kernel_spatial[s]] =
                window.dims[s].reversed ? index_sub(pool, last, inner[s]) : inner[s];
        }
        return (Read){source, inside};
    }
    /* Each group of output features reads its own share of the input's features, or of its batch. */
    const int grouped[] = {labels->input_feature, labels->input_batch};
    const int64_t groups[] = {attr_int(conv, ATTR_FEATURE_GROUP_COUNT, 1),
                              attr_int(conv, ATTR_BATCH_GROUP_COUNT, 1)};
    source[labels->input_feature] = channel;
    source[labels->input_batch] = at[labels->output_batch];
    for (int i = 0; i < 2; i++) {
        if (groups[i] == 1) continue;
        const Index *group = index_div(pool, feature, conv->shape->dims[labels->output_feature] / groups[i]);
        source[grouped[i]] =
            index_scale_add(pool, group, from->dims[grouped[i]] / groups[i], source[grouped[i]]);
    }
    for (int s = 0; s < labels->spatial_count; s++) {
        int d = labels->input_spatial[s];
        source[d] = window_element(pool, window.dims[s], from->dims[d], at[labels->output_spatial[s]],
                                   inner[s], &inside);
    }
    return (Read){source, inside};
}

int op_inner_dims(const Instr *instr, int64_t dims[MAX_RANK]) {
    int count = 0;
    if (instr->op == OP_REDUCE) {
        const Shape *from = instr->operands[0]->shape;
        for (int d = 0; d < from->rank; d++)
            if (ints_find(attr_ints(instr, ATTR_DIMENSIONS), d) >= 0) dims[count++] = from->dims[d];
    } else if (instr->op == OP_REDUCE_RANGE) {
        dims[count++] =
            ceil_div(instr->operands[0]->shape->dims[0], max64(1, instr_array_shape(instr)->dims[0]));
    } else if (instr->op == OP_DOT) {
        Ints contracting = attr_ints(instr, ATTR_LHS_CONTRACTING_DIMS);
        for (; count < contracting.count; count++)
            dims[count] = instr->operands[0]->shape->dims[contracting.at[count]];
    } else if (instr->op == OP_REDUCE_WINDOW || instr->op == OP_CONVOLUTION) {
        Window window = attr_window(instr);
        for (; count < window.rank; count++) dims[count] = window.dims[count].size;
        if (instr->op == OP_CONVOLUTION)
            dims[count++] =
                instr->operands[1]->shape->dims[attr_find(instr, ATTR_DIM_LABELS)->labels->kernel_input];
    }
    return count;
}

bool op_operand_is_index(const Instr *instr, int operand) {
    switch (instr->op) {
    case OP_GATHER:
    case OP_DYNAMIC_SLICE: return operand >= 1;
    case OP_DYNAMIC_UPDATE_SLICE: return operand >= 2;
    case OP_REDUCE_RANGE: return operand >= instr->operand_count - 2;
    case OP_SCATTER: return operand == instr->operand_count / 2;
    default: return false;
    }
}

Read op_read(const Mapper *mapper, const Instr *instr, int operand, Coord at, Coord inner,
             const Index *guard) {
    IndexPool *pool = mapper->pool;
    if (op_has(instr->op, ELEMENTWISE)) return unguarded(pool, at);
    if (op_has(instr->op, VIEW)) return unguarded(pool, view_coord(pool, instr, at));
    if (op_has(instr->op, HAS_BODY) && operand >= instr->operand_count / 2) return unguarded(pool, at);
    switch (instr->op) {
    case OP_PAD: return read_pad(pool, instr, operand, at);
    case OP_CONCATENATE: return read_concatenate(pool, instr, operand, at);
    case OP_DYNAMIC_SLICE: return unguarded(pool, shifted_by_starts(mapper, instr, instr->shape, at));
    case OP_DYNAMIC_UPDATE_SLICE: return read_update(mapper, instr, operand, at);
    case OP_GATHER: return read_gather(mapper, instr, at, guard ? guard : index_constant(pool, 1));
    case OP_REDUCE: return unguarded(pool, reduce_coord(pool, instr, at, inner));
    case OP_REDUCE_WINDOW: return read_window(pool, instr, at, inner);
    case OP_REDUCE_RANGE: return read_range(mapper, instr, operand, at, guard);
    case OP_DOT: return unguarded(pool, dot_coord(pool, instr, operand, at, inner));
    case OP_CONVOLUTION: return read_convolution(pool, instr, operand, at, inner);
    default: fail(internal_error("%s '%s' has no index map", op_name(instr->op), instr->name));
    }
}

Coord op_write(const Mapper *mapper, const Instr *instr, Coord at) {
    IndexPool *pool = mapper->pool;
    if (op_has(instr->op, ELEMENTWISE)) return at;
    switch (instr->op) {
    case OP_RESHAPE:
        return coord_reshape(pool, shape_dims(instr->operands[0]->shape), shape_dims(instr->shape), at);
    case OP_REVERSE: return reverse_coord(pool, instr, at);
    case OP_DYNAMIC_UPDATE_SLICE: return shifted_by_starts(mapper, instr, instr->operands[1]->shape, at);
    case OP_TRANSPOSE: {
        const Index **result = coord_new(pool, instr->shape->rank);
        Ints permutation = attr_ints(instr, ATTR_DIMENSIONS);
        for (int d = 0; d < permutation.count; d++) result[d] = at[permutation.at[d]];
        return result;
    }
    default: fail(internal_error("the index map of %s '%s' has no inverse", op_name(instr->op), instr->name));
    }
}
