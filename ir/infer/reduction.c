/* Shape rules of the ops that apply a computation to scalars, and of topk and distribute. */
#include "ir/infer/rules.h"

static Status check_same_dims(const Instr *instr, int count) {
    for (int i = 1; i < count; i++)
        TRY(check_array(instr, i, operand_shape(instr, i)->type, shape_dims(operand_shape(instr, 0))));
    return OK;
}

/* N arrays, then their N initial values. */
static Status check_reduction(Arena *arena, const Instr *instr) {
    int count = instr->operand_count / 2;
    REQUIRE(instr->operand_count % 2 == 0, "takes N arrays and N initial values, but has %d operand%s",
            instr->operand_count, count ? "s" : "");
    TRY(check_same_dims(instr, count));
    for (int i = 0; i < count; i++)
        TRY(check_array(instr, count + i, operand_shape(instr, i)->type, NO_INTS));
    return check_reducer(arena, instr, ATTR_TO_APPLY, count);
}

Status infer_reduce(Arena *arena, const Instr *instr, const Shape **shape) {
    TRY(check_reduction(arena, instr));
    const Shape *x = operand_shape(instr, 0);
    uint64_t reduced = 0;
    TRY(take_dims(instr, ATTR_DIMENSIONS, x->rank, &reduced));
    Dims dims = {0};
    for (int d = 0; d < x->rank; d++)
        if (!(reduced >> d & 1)) dims_add(&dims, x->dims[d]);
    return give_arrays(arena, instr, instr->operand_count / 2, &dims, shape);
}

Status infer_reduce_range(Arena *arena, const Instr *instr, const Shape **shape) {
    int count = instr->operand_count / 2 - 1;
    REQUIRE(count > 0 && instr->operand_count % 2 == 0,
            "takes N arrays, N bases, starts and ends, but has %d operands", instr->operand_count);
    TRY(check_same_dims(instr, count));
    const Shape *x = operand_shape(instr, 0), *base = operand_shape(instr, count);
    REQUIRE(x->rank && base->rank, "takes no scalars");
    TRY(check_range(instr, "an array of length", x->dims[0], 1, INT32_MAX));
    Dims dims = dims_of(x);
    dims.at[0] = base->dims[0];
    for (int i = 0; i < count; i++)
        TRY(check_array(instr, count + i, operand_shape(instr, i)->type, (Ints){dims.count, dims.at}));
    for (int i = 0; i < 2; i++) TRY(check_array(instr, 2 * count + i, TYPE_S32, INTS(dims.at[0])));
    TRY(check_reducer(arena, instr, ATTR_TO_APPLY, count));
    return give_arrays(arena, instr, count, &dims, shape);
}

Status infer_prefix(Arena *arena, const Instr *instr, const Shape **shape) {
    TRY(check_reduction(arena, instr));
    Dims dims = dims_of(operand_shape(instr, 0));
    TRY(single_dimension(instr, dims.count, &(int){0}));
    return give_arrays(arena, instr, instr->operand_count / 2, &dims, shape);
}

static Status window_dims(const Instr *instr, Dims *dims) {
    Window window = attr_window(instr);
    *dims = dims_of(operand_shape(instr, 0));
    TRY(check_count(instr, ATTR_WINDOW, window.rank, dims->count));
    for (int d = 0; d < window.rank; d++)
        TRY(window_extent(instr, &window.dims[d], dims->at[d], &dims->at[d]));
    return OK;
}

Status infer_reduce_window(Arena *arena, const Instr *instr, const Shape **shape) {
    TRY(check_reduction(arena, instr));
    Dims dims;
    TRY(window_dims(instr, &dims));
    return give_arrays(arena, instr, instr->operand_count / 2, &dims, shape);
}

/* The scalars of the first `count` operands, each `times` in a row. */
static const Shape **scalars_of(Arena *arena, const Instr *instr, int count, int times) {
    const Shape **scalars = NEW_ARRAY(arena, const Shape *, count *times);
    for (int i = 0; i < count * times; i++)
        scalars[i] = shape_array(arena, operand_shape(instr, i / times)->type, NO_INTS);
    return scalars;
}

static Status check_comparator(Arena *arena, const Instr *instr, AttrId id, int count) {
    return check_callee(instr, attr_callee(instr, id), 2 * count, scalars_of(arena, instr, count, 2),
                        &(Shape){.type = TYPE_PRED});
}

Status infer_select_and_scatter(Arena *arena, const Instr *instr, const Shape **shape) {
    Type type = operand_shape(instr, 0)->type;
    Dims dims;
    TRY(window_dims(instr, &dims));
    TRY(check_array(instr, 1, type, (Ints){dims.count, dims.at}));
    TRY(check_array(instr, 2, type, NO_INTS));
    TRY(check_comparator(arena, instr, ATTR_SELECT, 1));
    TRY(check_reducer(arena, instr, ATTR_SCATTER, 1));
    return infer_same(arena, instr, shape);
}

Status infer_sort(Arena *arena, const Instr *instr, const Shape **shape) {
    Dims dims = dims_of(operand_shape(instr, 0));
    TRY(check_same_dims(instr, instr->operand_count));
    TRY(single_dimension(instr, dims.count, &(int){0}));
    TRY(check_comparator(arena, instr, ATTR_TO_APPLY, instr->operand_count));
    TRY(check_range(instr, "a stretch of", attr_int(instr, ATTR_STRETCH, 1), 1, INT32_MAX));
    REQUIRE(!attr_int(instr, ATTR_HALVES_ARE_SORTED, false) || attr_int(instr, ATTR_STRETCH, 1) % 2 == 0,
            "has sorted halves, so it needs an even stretch=");
    return give_arrays(arena, instr, instr->operand_count, &dims, shape);
}

Status infer_distribute(Arena *arena, const Instr *instr, const Shape **shape) {
    int count = instr->operand_count - 2;
    Dims dims = dims_of(operand_shape(instr, 0));
    int64_t stretch = attr_int(instr, ATTR_STRETCH, 0);
    REQUIRE(count > 0 && dims.count == 2, "takes N arrays of rank 2, digits and counts");
    TRY(check_same_dims(instr, count));
    TRY(check_range(instr, "lines of length", dims.at[1], 1, INT32_MAX));
    TRY(check_range(instr, "a stretch of", stretch, 1, INT32_MAX));
    TRY(check_array(instr, count, TYPE_U8, (Ints){dims.count, dims.at}));
    TRY(check_array(instr, count + 1, TYPE_S32, INTS(dims.at[0], RADIX, ceil_div(dims.at[1], stretch))));
    return give_arrays(arena, instr, count, &dims, shape);
}

Status infer_topk(Arena *arena, const Instr *instr, const Shape **shape) {
    const Shape *x = operand_shape(instr, 0);
    TRY(check_class(instr, 0, PREDS | INTEGERS | FLOATS));
    TRY(check_range(instr, "an operand of rank", x->rank, 1, MAX_RANK));
    TRY(check_range(instr, "rows of length", x->dims[x->rank - 1], 0, INT32_MAX));
    TRY(check_range(instr, "k", attr_int(instr, ATTR_K, 0), 0, x->dims[x->rank - 1]));
    Dims dims = dims_of(x);
    dims.at[x->rank - 1] = attr_int(instr, ATTR_K, 0);
    Ints kept = {dims.count, dims.at};
    const Shape *results[] = {shape_array(arena, x->type, kept), shape_array(arena, TYPE_S32, kept)};
    *shape = shape_tuple(arena, 2, results);
    return OK;
}

Status infer_map(Arena *arena, const Instr *instr, const Shape **shape) {
    const Computation *body = attr_callee(instr, ATTR_TO_APPLY);
    Type type = body->root->shape->type;
    if (type_class(type) == CLASS_OTHER) type = operand_shape(instr, 0)->type;
    TRY(check_same_dims(instr, instr->operand_count));
    TRY(check_callee(instr, body, instr->operand_count, scalars_of(arena, instr, instr->operand_count, 1),
                     &(Shape){.type = type}));
    *shape = shape_with_type(arena, operand_shape(instr, 0), type);
    return OK;
}
