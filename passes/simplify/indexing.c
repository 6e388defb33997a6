/* Ops whose indices are data, where those are known or few. A dynamic slice or a gather clamps its window,
 * and a scatter drops one that does not fit; every rule here keeps that. */
#include "passes/simplify/simplify.h"

static int64_t clamp_start(int64_t start, int64_t last) {
    return min64(max64(start, 0), last);
}

Instr *simplify_dynamic_slice(Builder *b, Instr *instr) {
    Instr *x = instr->operands[0];
    Ints sizes = shape_dims(instr->shape);
    if (is_op(x, OP_BROADCAST) && x->operands[0]->shape->rank == 0)
        return build_spread(b, x->operands[0], sizes);
    int64_t starts[MAX_RANK] = {0};
    for (int d = 0; d < sizes.count; d++)
        if (sizes.at[d] != x->shape->dims[d] &&
            (d + 1 >= instr->operand_count || !splat_integer(instr->operands[d + 1], &starts[d]) ||
             instr->operands[d + 1]->shape->rank))
            return NULL;
    for (int d = 0; d < sizes.count; d++) {
        int64_t start = clamp_start(starts[d], x->shape->dims[d] - sizes.at[d]);
        x = build_slice(b, x, d, start, start + sizes.at[d], 1);
    }
    return x;
}

Instr *simplify_dynamic_update_slice(Builder *b, Instr *instr) {
    (void)b;
    return shape_same_dims(instr->shape, instr->operands[1]->shape) ? instr->operands[1] : NULL;
}

/* Component `k` of every index vector, shaped like the other dimensions of `indices`, in a type that holds
 * any position in an array of `extent`. */
static Instr *index_component(Builder *b, const Instr *instr, Instr *indices, int k, int64_t extent) {
    int vector_dim = (int)attr_int(instr, ATTR_INDEX_VECTOR_DIM, 0);
    Dims others = dims_except(indices->shape->rank, INTS(vector_dim));
    Dims dims = dims_select(shape_dims(indices->shape), ints_of(&others));
    if (vector_dim < indices->shape->rank) indices = build_slice(b, indices, vector_dim, k, k + 1, 1);
    Type type = indices->shape->type;
    if (type_bits(type) < 64 && extent > INT32_MAX) type = TYPE_S64;
    return build_convert(b, build_reshape(b, indices, ints_of(&dims)),
                         type_bits(type) < 32 ? TYPE_S32 : type);
}

/* The scalar start, for each dimension of `x`, of the only window. */
static void window_starts(Builder *b, const Instr *instr, const Shape *x, Instr *indices, Ints index_map,
                          Instr **starts) {
    Type type = TYPE_S32;
    for (int k = 0; k < index_map.count; k++) {
        starts[index_map.at[k]] =
            build_reshape(b, index_component(b, instr, indices, k, shape_elements(x)), NO_INTS);
        type = starts[index_map.at[k]]->shape->type;
    }
    for (int d = 0; d < x->rank; d++)
        if (ints_find(index_map, d) < 0) starts[d] = build_integer(b, type, 0);
}

/* Whether the elements of `instr`, in row-major order, are first, first + step, ... */
static bool is_progression(const Instr *instr, int64_t *first, int64_t *step) {
    if (is_op(instr, OP_RESHAPE)) instr = instr->operands[0];
    Type type = instr->shape->type;
    int64_t count = shape_elements(instr->shape);
    if (type != TYPE_S32 && type != TYPE_S64) return false;
    *first = 0;
    *step = 1;
    if (is_op(instr, OP_IOTA))
        return instr->shape->dims[attr_int(instr, ATTR_IOTA_DIMENSION, 0)] == count && count <= INT32_MAX;
    if (!is_op(instr, OP_CONSTANT)) return false;
    for (int64_t i = 0; i < count; i++) {
        int64_t value = element_to_int(type, (const char *)instr->literal + i * type_bytes(type));
        if (value < 0 || value > INT32_MAX) return false;
        if (i == 0) *first = value;
        if (i == 1) *step = value - *first;
        if (value != *first + i * *step) return false;
    }
    return *step > 0;
}

/* A gather of evenly spaced elements along one dimension is a strided slice. */
static Instr *gather_progression(Builder *b, Instr *instr) {
    Instr *x = instr->operands[0], *indices = instr->operands[1];
    Ints index_map = attr_ints(instr, ATTR_START_INDEX_MAP), sizes = attr_ints(instr, ATTR_SLICE_SIZES);
    Ints collapsed = attr_ints(instr, ATTR_COLLAPSED_SLICE_DIMS);
    Dims batch = dims_except(instr->shape->rank, attr_ints(instr, ATTR_OFFSET_DIMS));
    int64_t first, step, count = shape_elements(indices->shape);
    if (index_map.count != 1 || !ints_equal(collapsed, index_map) || batch.count != 1 ||
        attr_ints(instr, ATTR_OPERAND_BATCHING_DIMS).count || !is_progression(indices, &first, &step))
        return NULL;
    int along = (int)index_map.at[0];
    if (first + (count - 1) * step >= x->shape->dims[along]) return NULL;
    for (int d = 0; d < x->shape->rank; d++)
        x = d == along ? build_slice(b, x, d, first, first + (count - 1) * step + 1, step)
                       : build_slice(b, x, d, 0, sizes.at[d], 1);
    Dims offsets = dims_except(x->shape->rank, collapsed), permutation = {0};
    for (int d = 0; d < x->shape->rank; d++)
        dims_push(&permutation, d == batch.at[0] ? along : offsets.at[d - (d > batch.at[0])]);
    return build_transpose(b, x, ints_of(&permutation));
}

/* The lists in which a gather and a scatter say the same things. */
typedef struct Indexing {
    AttrId index_map, collapsed, operand_batching, indices_batching;
} Indexing;

/* The dimension whose coordinate each element of `value` is, or -1. */
static int64_t counted_dimension(const Instr *value) {
    const Instr *iota = is_op(value, OP_BROADCAST) ? value->operands[0] : value;
    if (!is_counting_iota(iota)) return -1;
    int64_t counted = attr_int(iota, ATTR_IOTA_DIMENSION, 0);
    return iota == value ? counted : attr_ints(value, ATTR_DIMENSIONS).at[counted];
}

static void edit_list(Instr *instr, AttrId id, int at, int removed, Ints inserted) {
    Ints old = attr_ints(instr, id);
    Dims list = dims_copy((Ints){at, old.at});
    for (int i = 0; i < inserted.count; i++) dims_push(&list, inserted.at[i]);
    for (int i = at + removed; i < old.count; i++) dims_push(&list, old.at[i]);
    attr_set_ints(instr, id, ints_of(&list));
}

/* x[arange(n), labels]: an index component that only counts becomes a batching dimension, which shows that
 * each row stays in its row. Changes `instr` in place. */
static bool batch_counted_component(Builder *b, Instr *instr, Indexing lists) {
    int slot = instr->operand_count / 2, vector_dim = (int)attr_int(instr, ATTR_INDEX_VECTOR_DIM, 0);
    const Instr *indices = instr->operands[slot];
    Ints index_map = attr_ints(instr, lists.index_map), batching = attr_ints(instr, lists.operand_batching);
    if (!is_op(indices, OP_CONCATENATE) || attr_ints(indices, ATTR_DIMENSIONS).at[0] != vector_dim ||
        indices->operand_count != index_map.count || index_map.count < 2)
        return false;
    for (int k = 0; k < index_map.count; k++)
        if (indices->operands[k]->shape->dims[vector_dim] != 1) return false;
    for (int k = 0; k < index_map.count; k++) {
        int64_t counted = counted_dimension(indices->operands[k]), d = index_map.at[k];
        int collapsed = ints_find(attr_ints(instr, lists.collapsed), d), place = 0;
        if (counted < 0 || counted == vector_dim || collapsed < 0 ||
            indices->shape->dims[counted] != instr->operands[0]->shape->dims[d] ||
            ints_find(attr_ints(instr, lists.indices_batching), counted) >= 0)
            continue;
        Instr *others[MAX_RANK];
        for (int i = 0; i + 1 < index_map.count; i++) others[i] = indices->operands[i + (i >= k)];
        instr_set_operand(instr, slot, build_concatenate(b, index_map.count - 1, others, vector_dim));
        while (place < batching.count && batching.at[place] < d) place++;
        edit_list(instr, lists.index_map, k, 1, NO_INTS);
        edit_list(instr, lists.collapsed, collapsed, 1, NO_INTS);
        edit_list(instr, lists.operand_batching, place, 0, INTS(d));
        edit_list(instr, lists.indices_batching, place, 0, INTS(counted));
        attr_remove(instr, ATTR_INDICES_ARE_SORTED);
        return true;
    }
    return false;
}

static bool is_constant_along(const Instr *value, int64_t d) {
    return is_op(value, OP_BROADCAST) && ints_find(attr_ints(value, ATTR_DIMENSIONS), d) < 0;
}

static Instr *first_along(Builder *b, Instr *value, int64_t d, const Shape *shape) {
    return build_reshape(b, build_slice(b, value, (int)d, 0, 1, 1), shape_dims(shape));
}

/* sum(select(iota == index, value, 0)) has at most one term, as the gradient of a look-up often does. */
Instr *sum_of_one_hot(Builder *b, Instr *reduce) {
    Ints dimensions = attr_ints(reduce, ATTR_DIMENSIONS);
    Instr *term = reduce->operands[0], *init = reduce->operands[1];
    Instr *hot = is_op(term, OP_NEGATE) ? term->operands[0] : term;
    if (reducer_op(attr_callee(reduce, ATTR_TO_APPLY)) != OP_ADD || dimensions.count != 1 ||
        !is_op(hot, OP_SELECT) || !is_op(hot->operands[0], OP_COMPARE) ||
        !attr_is(hot->operands[0], ATTR_DIRECTION, "EQ") || !splat_is_real_zero(init) ||
        !splat_is_real_zero(hot->operands[2]))
        return NULL;
    int64_t d = dimensions.at[0];
    Instr **compared = hot->operands[0]->operands;
    int counting = counted_dimension(compared[1]) == d;
    if (counted_dimension(compared[counting]) != d || !is_constant_along(compared[!counting], d) ||
        !is_constant_along(hot->operands[1], d))
        return NULL;
    Instr *index = first_along(b, compared[!counting], d, reduce->shape);
    Ints dims = shape_dims(reduce->shape);
    Instr *lowest = build_spread(b, build_integer(b, index->shape->type, 0), dims);
    Instr *highest = build_spread(b, build_integer(b, index->shape->type, term->shape->dims[d] - 1), dims);
    Instr *found = build_binary(b, OP_AND, build_compare(b, "GE", index, lowest),
                                build_compare(b, "LE", index, highest));
    Instr *values[2];
    for (int i = 0; i < 2; i++) {
        values[i] = first_along(b, hot->operands[1 + i], d, reduce->shape);
        if (hot != term) values[i] = build_unary(b, OP_NEGATE, values[i]);
    }
    Instr *rest =
        build_binary(b, OP_ADD, build_spread(b, init, dims), values[1]); /* a zero, with the sum's sign */
    return build_binary(b, OP_ADD, rest, build_select(b, found, values[0], values[1]));
}

/* A gather of one window is a dynamic slice. */
Instr *simplify_gather(Builder *b, Instr *instr) {
    Instr *x = instr->operands[0], *starts[MAX_RANK];
    Ints index_map = attr_ints(instr, ATTR_START_INDEX_MAP), sizes = attr_ints(instr, ATTR_SLICE_SIZES);
    if (is_op(x, OP_BROADCAST) && x->operands[0]->shape->rank == 0)
        return build_spread(b, x->operands[0], shape_dims(instr->shape));
    if (ints_find(sizes, 0) >= 0) return NULL;
    Indexing lists = {ATTR_START_INDEX_MAP, ATTR_COLLAPSED_SLICE_DIMS, ATTR_OPERAND_BATCHING_DIMS,
                      ATTR_START_INDICES_BATCHING_DIMS};
    if (batch_counted_component(b, instr, lists)) return instr;
    if (shape_elements(instr->operands[1]->shape) != index_map.count) return gather_progression(b, instr);
    window_starts(b, instr, x->shape, instr->operands[1], index_map, starts);
    return build_reshape(b, build_dynamic_slice(b, x, starts, sizes), shape_dims(instr->shape));
}

typedef struct Scatter {
    Instr *instr, *indices, **operands, **updates;
    int count; /* of operands */
    const Shape *shape;
    Ints index_map;
    Dims window_dims; /* the dimensions of the operand that the updates' window dimensions run along */
    Dims sizes;       /* of a window, for each dimension of the operand */
} Scatter;

static Instr *both(Builder *b, Instr *x, Instr *y) {
    return x ? build_binary(b, OP_AND, x, y) : y;
}

/* `values` holds the old values, then the updates. Each becomes select(hit, body(old, update), old). */
static void combine(Builder *b, const Scatter *s, Instr *hit, Instr **values) {
    Ints dims = shape_dims(values[0]->shape);
    Instr *combined = build_mapped(b, attr_callee(s->instr, ATTR_TO_APPLY), values, dims);
    for (int i = 0; i < s->count; i++)
        values[i] = build_select(b, build_spread(b, hit, dims), build_result(b, combined, i), values[i]);
}

/* One window => dynamic-update-slice. If the window does not fit, the clamped one is written back unchanged.
 */
static Instr *scatter_one_window(Builder *b, const Scatter *s, Instr **values) {
    Instr *starts[MAX_RANK], *fits = NULL;
    window_starts(b, s->instr, s->shape, s->indices, s->index_map, starts);
    for (int k = 0; k < s->index_map.count; k++) {
        int64_t d = s->index_map.at[k];
        Type type = starts[d]->shape->type;
        fits = both(b, fits, build_compare(b, "GE", starts[d], build_integer(b, type, 0)));
        fits = both(
            b, fits,
            build_compare(b, "LE", starts[d], build_integer(b, type, s->shape->dims[d] - s->sizes.at[d])));
    }
    for (int i = 0; i < s->count; i++) {
        values[i] = build_dynamic_slice(b, s->operands[i], starts, ints_of(&s->sizes));
        values[s->count + i] = build_reshape(b, s->updates[i], ints_of(&s->sizes));
    }
    combine(b, s, fits, values);
    for (int i = 0; i < s->count; i++)
        values[i] = build_dynamic_update_slice(b, s->operands[i], values[i], starts);
    return build_results(b, s->instr->shape, values);
}

/* Repeats `x` over the operand; its dimension i runs along `places[i]`, or has size 1 if that is -1. */
static Instr *spread_over(Builder *b, Instr *x, const Dims *places, const Shape *shape) {
    Dims kept = {0};
    for (int d = 0; d < x->shape->rank; d++)
        if (x->shape->dims[d] != 1) dims_push(&kept, places->at[d]);
    return build_broadcast(b, build_squeezed(b, x), shape_dims(shape), ints_of(&kept));
}

/* One element or whole row for each batch element => select(iota == index, body(x, update), x). This visits
 * all of x, so it is only for an x that is not in memory and would have to be written out anyway. */
static Instr *scatter_by_select(Builder *b, const Scatter *s, Instr **values) {
    Ints batching = attr_ints(s->instr, ATTR_INPUT_BATCHING_DIMS),
         paired = attr_ints(s->instr, ATTR_SCATTER_INDICES_BATCHING_DIMS);
    Ints update_window = attr_ints(s->instr, ATTR_UPDATE_WINDOW_DIMS);
    for (int i = 0; i < s->count; i++)
        if (!is_op(s->operands[i], OP_BROADCAST)) return NULL;
    for (int d = 0; d < s->shape->rank; d++) {
        bool single = ints_find(s->index_map, d) >= 0 || ints_find(batching, d) >= 0;
        if (s->sizes.at[d] != (single ? 1 : s->shape->dims[d])) return NULL;
    }
    Dims batch = dims_except(s->indices->shape->rank, INTS(attr_int(s->instr, ATTR_INDEX_VECTOR_DIM, 0))),
         places = {0};
    for (int i = 0; i < batch.count; i++) {
        int pair = ints_find(paired, batch.at[i]);
        if (pair < 0 && s->indices->shape->dims[batch.at[i]] != 1) return NULL;
        batch.at[i] = pair < 0 ? -1 : batching.at[pair];
    }
    for (int d = 0, next = 0; d < s->updates[0]->shape->rank; d++)
        dims_push(&places, ints_find(update_window, d) >= 0 ? s->window_dims.at[ints_find(update_window, d)]
                                                            : batch.at[next++]);

    Instr *hit = NULL;
    for (int k = 0; k < s->index_map.count; k++) {
        Instr *index =
            spread_over(b, index_component(b, s->instr, s->indices, k, s->shape->dims[s->index_map.at[k]]),
                        &batch, s->shape);
        Instr *position = build_iota(b, index->shape->type, shape_dims(s->shape), (int)s->index_map.at[k]);
        hit = both(b, hit, build_compare(b, "EQ", position, index));
    }
    for (int i = 0; i < s->count; i++) {
        values[i] = s->operands[i];
        values[s->count + i] = spread_over(b, s->updates[i], &places, s->shape);
    }
    combine(b, s, hit, values);
    return build_results(b, s->instr->shape, values);
}

Instr *simplify_scatter(Builder *b, Instr *instr) {
    Indexing lists = {ATTR_SCATTER_DIMS_TO_OPERAND_DIMS, ATTR_INSERTED_WINDOW_DIMS, ATTR_INPUT_BATCHING_DIMS,
                      ATTR_SCATTER_INDICES_BATCHING_DIMS};
    if (batch_counted_component(b, instr, lists)) return instr;
    int n = instr->operand_count / 2;
    Scatter s = {instr,
                 instr->operands[n],
                 instr->operands,
                 instr->operands + n + 1,
                 n,
                 instr->operands[0]->shape,
                 attr_ints(instr, ATTR_SCATTER_DIMS_TO_OPERAND_DIMS)};
    if (s.index_map.count == 0 || scalar_body_obstacle(attr_callee(instr, ATTR_TO_APPLY))) return NULL;
    for (int d = 0; d < s.shape->rank; d++) {
        bool single = ints_find(attr_ints(instr, ATTR_INSERTED_WINDOW_DIMS), d) >= 0 ||
                      ints_find(attr_ints(instr, ATTR_INPUT_BATCHING_DIMS), d) >= 0;
        dims_push(&s.sizes,
                  single
                      ? 1
                      : s.updates[0]
                            ->shape->dims[attr_ints(instr, ATTR_UPDATE_WINDOW_DIMS).at[s.window_dims.count]]);
        if (!single) dims_push(&s.window_dims, d);
    }
    Instr **values = NEW_ARRAY(builder_arena(b), Instr *, instr->operand_count);
    if (shape_elements(s.indices->shape) == s.index_map.count) return scatter_one_window(b, &s, values);
    return scatter_by_select(b, &s, values);
}
