/* Reductions and dots lose their dimensions of size 1, a window that spans a whole dimension is seen for what
 * it is, and a large sliding one is made of smaller ones. */
#include "passes/reductions/reductions.h"
#include "passes/simplify/simplify.h"

#include <math.h>

enum { LARGE_WINDOW = 25 };

/* The op `op` with the body and inits of `instr`, on the inputs `inputs`; its results reshaped like
 * `instr`'s. */
static Instr *reduce_again(Builder *b, const Instr *instr, Op op, Instr **operands, Ints dimensions,
                           bool backward) {
    int n = instr->operand_count / 2;
    Attr attrs[] = {{ATTR_DIMENSIONS, .ints = dimensions},
                    *attr_find(instr, ATTR_TO_APPLY),
                    {ATTR_IS_REVERSE, .integer = 1}};
    Instr *result = build(b, op, NULL, 2 * n, operands, backward ? 3 : 2, attrs);
    Instr **results = NEW_ARRAY(builder_arena(b), Instr *, n);
    for (int i = 0; i < n; i++)
        results[i] = build_reshape(b, build_result(b, result, i), shape_dims(shape_leaf(instr->shape, 0)));
    return build_results(b, instr->shape, results);
}

/* A reduction of one element for each result is its body, applied once. */
static Instr *apply_once(Builder *b, const Instr *instr) {
    const Computation *body = attr_callee(instr, ATTR_TO_APPLY);
    if (scalar_body_obstacle(body)) return NULL;
    int n = instr->operand_count / 2;
    Ints dims = shape_dims(shape_leaf(instr->shape, 0));
    Instr **arguments = NEW_ARRAY(builder_arena(b), Instr *, instr->operand_count);
    for (int i = 0; i < n; i++) {
        arguments[i] = build_spread(b, instr->operands[n + i], dims);
        arguments[n + i] = build_reshape(b, instr->operands[i], dims);
    }
    Instr *result = build_mapped(b, body, arguments, dims);
    for (int i = 0; i < n; i++) arguments[i] = build_result(b, result, i);
    return build_results(b, instr->shape, arguments);
}

Instr *simplify_reduce(Builder *b, Instr *instr) {
    const Shape *x = instr->operands[0]->shape;
    Dims dimensions = squeezed_dimensions(shape_dims(x), attr_ints(instr, ATTR_DIMENSIONS));
    if (dimensions.count == 0) return apply_once(b, instr);
    if (ints_find(shape_dims(x), 1) < 0) return sum_of_one_hot(b, instr);
    Instr **operands =
        arena_copy(builder_arena(b), instr->operands, (size_t)instr->operand_count, sizeof(Instr *));
    for (int i = 0; i < instr->operand_count / 2; i++) operands[i] = build_squeezed(b, operands[i]);
    return reduce_again(b, instr, OP_REDUCE, operands, ints_of(&dimensions), false);
}

static bool ignores_order(Instr *instr) {
    const Computation *body = attr_callee(instr, ATTR_TO_APPLY);
    if (reducer_op(body) != OP_COUNT) return true;
    Arena *scratch = arena_child(body->module->arena);
    bool ignores =
        !scalar_body_obstacle(body) && reducer_commutes(scratch, body) && may_regroup(scratch, instr);
    arena_destroy(scratch);
    return ignores;
}

/* Windows that tile their dimensions whole are a reduce; one that grows from an end, as JAX prints cumsum, is
 * a prefix. */
static Instr *without_window(Builder *b, Instr *instr) {
    const Shape *x = instr->operands[0]->shape;
    Window window = attr_window(instr);
    Dims whole = {0}, growing = {0};
    bool backward = false;
    for (int d = 0; d < x->rank; d++) {
        const WindowDim *w = &window.dims[d];
        bool padded = w->pad_low || w->pad_high;
        if (w->base_dilation != 1 || w->window_dilation != 1 || w->reversed) return NULL;
        if (w->size == 1 && w->stride == 1 && !padded) continue;
        if (w->size != x->dims[d]) return NULL;
        if (padded &&
            (w->stride != 1 || (w->pad_low && w->pad_high) || w->pad_low + w->pad_high != w->size - 1))
            return NULL;
        dims_push(padded ? &growing : &whole, d);
        backward |= w->pad_high != 0;
    }
    if (growing.count == 0) return reduce_again(b, instr, OP_REDUCE, instr->operands, ints_of(&whole), false);
    if (growing.count > 1 || whole.count) return NULL;
    /* A reverse prefix meets the elements in the opposite order, which a body may notice. */
    if (backward && !ignores_order(instr)) return NULL;
    return reduce_again(b, instr, OP_PREFIX, instr->operands, ints_of(&growing), backward);
}

/* Whether parts of a window may be reduced on their own: that repeats the init, and rounds a sum's parts. */
static bool reduces_in_parts(const Instr *instr) {
    Op op = reducer_op(attr_callee(instr, ATTR_TO_APPLY));
    if (op != OP_ADD) return op == OP_MAXIMUM || op == OP_MINIMUM;
    return type_bits(instr->shape->type) >= 32 && splat_is_real_zero(instr->operands[1]);
}

static Instr *reduce_over(Builder *b, const Instr *instr, Instr *x, const WindowDim *dims) {
    Attr attrs[] = {{ATTR_WINDOW, .window = {x->shape->rank, dims}}, *attr_find(instr, ATTR_TO_APPLY)};
    return build(b, OP_REDUCE_WINDOW, NULL, 2, (Instr *[]){x, instr->operands[1]}, COUNT_OF(attrs), attrs);
}

static const WindowDim SINGLE = {.size = 1, .stride = 1, .base_dilation = 1, .window_dilation = 1};

static Instr *slide(Builder *b, const Instr *instr, Instr *x, int d, int64_t size, int64_t dilation) {
    WindowDim *dims = NEW_ARRAY(builder_arena(b), WindowDim, x->shape->rank);
    for (int i = 0; i < x->shape->rank; i++) dims[i] = SINGLE;
    dims[d].size = size;
    dims[d].window_dilation = dilation;
    return reduce_over(b, instr, x, dims);
}

/* A long window along one dimension is a few short ones end to end, which its neighbours share, and a rest.
 */
static Instr *slide_in_two_steps(Builder *b, const Instr *instr, int d) {
    const WindowDim *w = &attr_window(instr).dims[d];
    int64_t part = (int64_t)sqrt((double)w->size), parts = w->size / part, rest = w->size % part;
    Instr *x = build_pad(b, instr->operands[0], instr->operands[1], d, w->pad_low, w->pad_high, 0);
    int64_t length = x->shape->dims[d];
    Instr *head = slide(b, instr, build_slice(b, x, d, 0, length - rest, 1), d, part, 1);
    head = slide(b, instr, head, d, parts, part);
    if (rest == 0) return head;
    Instr *tail = slide(b, instr, build_slice(b, x, d, parts * part, length, 1), d, rest, 1);
    return build_binary(b, reducer_op(attr_callee(instr, ATTR_TO_APPLY)), head, tail);
}

/* Overlapping windows share the work along each dimension in which they slide by single steps. */
static Instr *share_between_windows(Builder *b, const Instr *instr) {
    Window window = attr_window(instr);
    double elements = 1;
    int sliding = -1, changed = 0;
    for (int d = 0; d < window.rank; d++) {
        const WindowDim *w = &window.dims[d];
        elements *= (double)w->size;
        changed += w->size > 1 || w->stride > 1 || w->pad_low || w->pad_high || w->base_dilation > 1;
        if (sliding < 0 && w->size > 1 && w->stride == 1 && w->base_dilation == 1 &&
            w->window_dilation == 1 && instr->shape->dims[d] >= w->size)
            sliding = d;
    }
    if (sliding < 0 || elements < LARGE_WINDOW || !reduces_in_parts(instr)) return NULL;
    if (changed == 1) return slide_in_two_steps(b, instr, sliding);
    WindowDim *first = NEW_ARRAY(builder_arena(b), WindowDim, window.rank);
    WindowDim *second = NEW_ARRAY(builder_arena(b), WindowDim, window.rank);
    for (int d = 0; d < window.rank; d++) {
        first[d] = d == sliding ? SINGLE : window.dims[d];
        second[d] = d == sliding ? window.dims[d] : SINGLE;
    }
    return reduce_over(b, instr, reduce_over(b, instr, instr->operands[0], first), second);
}

Instr *simplify_reduce_window(Builder *b, Instr *instr) {
    Instr *result = without_window(b, instr);
    return result || shape_is_tuple(instr->shape) ? result : share_between_windows(b, instr);
}

Instr *simplify_dot(Builder *b, Instr *instr) {
    static const AttrId names[] = {ATTR_LHS_BATCH_DIMS, ATTR_LHS_CONTRACTING_DIMS, ATTR_RHS_BATCH_DIMS,
                                   ATTR_RHS_CONTRACTING_DIMS};
    Instr *x = instr->operands[0], *y = instr->operands[1];
    if (ints_find(shape_dims(x->shape), 1) < 0 && ints_find(shape_dims(y->shape), 1) < 0) return NULL;
    Dims dims = {0};
    for (int d = 0; d < instr->shape->rank; d++)
        if (instr->shape->dims[d] != 1) dims_push(&dims, instr->shape->dims[d]);
    Instr *operands[] = {build_squeezed(b, x), build_squeezed(b, y)};
    Instr *dot = build_like(b, instr, instr->shape->type, ints_of(&dims), operands);
    for (int i = 0; i < COUNT_OF(names); i++) {
        Dims squeezed =
            squeezed_dimensions(shape_dims(instr->operands[i / 2]->shape), attr_ints(instr, names[i]));
        attr_set_ints(dot, names[i], ints_of(&squeezed));
        if (i % 2 == 0 && squeezed.count == 0) attr_remove(dot, names[i]);
    }
    return build_reshape(b, dot, shape_dims(instr->shape));
}
