/* Sorts a contraction's dimensions into axes. The reads themselves are `op_read`'s: an operand does not
 * depend on the other side's free axis, so that axis is left at zero. */
#include "ir/plan/contraction.h"

void axis_append(Axis *axis, Digit digit) {
    if (digit.extent == 1) return;
    axis->digits[axis->count++] = digit;
    axis->size *= digit.extent;
}

Digit axis_remove(Axis *axis, int position) {
    Axis rest = {.size = 1};
    Digit removed = axis->digits[position];
    for (int i = 0; i < axis->count; i++)
        if (i != position) axis_append(&rest, axis->digits[i]);
    *axis = rest;
    return removed;
}

static void sort_dot_dims(Contraction *c) {
    const Instr *dot = c->instr;
    int batch_end = attr_ints(dot, ATTR_LHS_BATCH_DIMS).count;
    int m_end = dot->operands[0]->shape->rank - attr_ints(dot, ATTR_LHS_CONTRACTING_DIMS).count;
    for (int dim = 0; dim < dot->shape->rank; dim++) {
        Axis *axis = dim < batch_end ? &c->batch : dim < m_end ? &c->m : &c->n;
        axis_append(axis, (Digit){dot->shape->dims[dim], dim, 1});
    }
}

/* Groups of either kind split the output features into equal runs. */
static void sort_convolution_dims(Contraction *c) {
    const Instr *conv = c->instr;
    int feature = attr_find(conv, ATTR_DIM_LABELS)->labels->output_feature;
    int64_t groups = attr_int(conv, ATTR_FEATURE_GROUP_COUNT, 1) * attr_int(conv, ATTR_BATCH_GROUP_COUNT, 1);
    int64_t group_features = conv->shape->dims[feature] / groups;
    axis_append(&c->batch, (Digit){groups, feature, group_features});
    axis_append(&c->n, (Digit){group_features, feature, 1});
    for (int dim = 0; dim < conv->shape->rank; dim++)
        if (dim != feature) axis_append(&c->m, (Digit){conv->shape->dims[dim], dim, 1});
}

Contraction contraction_of(Instr *instr) {
    Contraction c = {instr, {.size = 1}, {.size = 1}, {.size = 1}, {.size = 1}};
    if (instr->op == OP_DOT)
        sort_dot_dims(&c);
    else if (instr->op == OP_CONVOLUTION)
        sort_convolution_dims(&c);
    else
        for (int dim = 0; dim < instr->shape->rank; dim++)
            axis_append(&c.m, (Digit){instr->shape->dims[dim], dim, 1});
    int64_t inner[MAX_RANK];
    int count = op_inner_dims(instr, inner);
    for (int dim = 0; dim < count; dim++) axis_append(&c.k, (Digit){inner[dim], dim, 1});
    return c;
}

Contraction contraction_swapped(const Contraction *c) {
    return (Contraction){c->instr, c->batch, c->n, c->m, c->k, c->phased, !c->swapped};
}

static int output_dim(const Instr *conv, int spatial) {
    return attr_find(conv, ATTR_DIM_LABELS)->labels->output_spatial[spatial];
}

static int64_t phase_count(const Instr *instr, int spatial) {
    const WindowDim *w = &attr_window(instr).dims[spatial];
    bool plain = w->stride == 1 && w->window_dilation == 1;
    return plain && instr->shape->dims[output_dim(instr, spatial)] >= w->base_dilation ? w->base_dilation : 1;
}

static void take_every(Axis *axis, int dim, int64_t step) {
    Axis fewer = {.size = 1};
    for (int i = 0; i < axis->count; i++) {
        Digit digit = axis->digits[i];
        axis_append(&fewer, digit.dim == dim ? (Digit){ceil_div(digit.extent, step), dim, step} : digit);
    }
    *axis = fewer;
}

Contraction contraction_in_phases(const Contraction *c) {
    Contraction phased = *c;
    for (int d = 0; d < attr_window(c->instr).rank; d++) {
        int64_t phases = phase_count(c->instr, d);
        if (phases == 1) continue;
        phased.phased = true;
        axis_append(&phased.batch, (Digit){phases, output_dim(c->instr, d), 1});
        take_every(c->swapped ? &phased.n : &phased.m, output_dim(c->instr, d), phases);
        take_every(&phased.k, d, phases);
    }
    return phased;
}

static int operand_number(const Contraction *c, Side side) {
    return (side == RHS) != c->swapped;
}

Instr *contraction_operand(const Contraction *c, Side side) {
    return c->instr->operands[operand_number(c, side)];
}

const Axis *contraction_free_axis(const Contraction *c, Side side) {
    return side == LHS ? &c->m : &c->n;
}

int64_t contraction_flops(const Instr *instr) {
    int64_t inner[MAX_RANK], flops = shape_elements(instr->shape);
    int count = op_inner_dims(instr, inner);
    for (int dim = 0; dim <= count; dim++)
        if (__builtin_mul_overflow(flops, dim < count ? inner[dim] : 2, &flops)) return INT64_MAX;
    return flops;
}

Position axis_position(IndexPool *pool, const Axis *axis, const Index *flat) {
    int64_t extents[MAX_RANK + 1];
    for (int i = 0; i < axis->count; i++) extents[i] = axis->digits[i].extent;
    Coord digits = axis->count ? index_unflatten(pool, axis->count, extents, flat) : NULL;
    return (Position){digits, index_below(pool, flat, axis->size)};
}

Position axis_position_of_digits(IndexPool *pool, const Axis *axis, Coord digits) {
    const Index *guard = index_constant(pool, 1);
    for (int i = 0; i < axis->count; i++)
        guard = index_and(pool, guard, index_below(pool, digits[i], axis->digits[i].extent));
    return (Position){digits, guard};
}

static const Index **origin(IndexPool *pool, int rank) {
    const Index **at = NEW_ARRAY(index_pool_arena(pool), const Index *, rank);
    for (int dim = 0; dim < rank; dim++) at[dim] = index_constant(pool, 0);
    return at;
}

static void advance(IndexPool *pool, const Index **at, const Axis *axis, Position position) {
    for (int i = 0; i < axis->count; i++) {
        Digit digit = axis->digits[i];
        at[digit.dim] = index_scale_add(pool, position.digits[i], digit.weight, at[digit.dim]);
    }
}

/* Moves `inner` to the taps of the phase of `at`, and gives the condition that they lie in the window. */
static const Index *enter_phase(IndexPool *pool, const Contraction *c, Coord at, const Index **inner) {
    Window window = attr_window(c->instr);
    const Index *guard = index_constant(pool, 1);
    for (int d = 0; c->phased && d < window.rank; d++) {
        const Index *to_element =
            index_sub(pool, index_constant(pool, window.dims[d].pad_low), at[output_dim(c->instr, d)]);
        inner[d] = index_add(pool, inner[d], index_mod(pool, to_element, phase_count(c->instr, d)));
        guard = index_and(pool, guard, index_below(pool, inner[d], window.dims[d].size));
    }
    return guard;
}

/* The last positions exist only in some phases. */
static const Index *phase_has_position(IndexPool *pool, const Contraction *c, Coord at) {
    const Index *guard = index_constant(pool, 1);
    for (int d = 0; c->phased && d < attr_window(c->instr).rank; d++) {
        int dim = output_dim(c->instr, d);
        guard = index_and(pool, guard, index_below(pool, at[dim], c->instr->shape->dims[dim]));
    }
    return guard;
}

const Index *contraction_has_tap(IndexPool *pool, const Contraction *c, Position batch, Position k) {
    int64_t inner_dims[MAX_RANK];
    const Index **at = origin(pool, c->instr->shape->rank),
                **inner = origin(pool, op_inner_dims(c->instr, inner_dims));
    advance(pool, at, &c->batch, batch);
    advance(pool, inner, &c->k, k);
    return enter_phase(pool, c, at, inner);
}

Read contraction_read(const Mapper *mapper, const Contraction *c, Side side, Position batch, Position free,
                      Position k) {
    IndexPool *pool = mapper->pool;
    int64_t inner_dims[MAX_RANK];
    const Index **at = origin(pool, c->instr->shape->rank);
    const Index **inner = origin(pool, op_inner_dims(c->instr, inner_dims));
    advance(pool, at, &c->batch, batch);
    advance(pool, at, contraction_free_axis(c, side), free);
    advance(pool, inner, &c->k, k);
    const Index *guard = index_and(pool, index_and(pool, batch.guard, free.guard), k.guard);
    guard = index_and(pool, guard,
                      index_and(pool, enter_phase(pool, c, at, inner), phase_has_position(pool, c, at)));
    int operand = operand_number(c, side);
    Read read = op_read(mapper, c->instr, operand, at, inner, guard);
    /* Only a convolution's input has padding; a kernel is read whole. */
    read.guard = operand == 0 ? index_and(pool, guard, read.guard) : guard;
    return read;
}

Read contraction_write(const Mapper *mapper, const Contraction *c, Position batch, Position m, Position n) {
    IndexPool *pool = mapper->pool;
    const Index **at = origin(pool, c->instr->shape->rank);
    advance(pool, at, &c->batch, batch);
    advance(pool, at, &c->m, m);
    advance(pool, at, &c->n, n);
    const Index *guard = index_and(pool, index_and(pool, batch.guard, m.guard), n.guard);
    return (Read){at, index_and(pool, guard, phase_has_position(pool, c, at))};
}

static Read read_flat(const Mapper *mapper, const Contraction *c, Side side, const Index *b,
                      const Index *free, const Index *k) {
    IndexPool *pool = mapper->pool;
    return contraction_read(mapper, c, side, axis_position(pool, &c->batch, b),
                            axis_position(pool, contraction_free_axis(c, side), free),
                            axis_position(pool, &c->k, k));
}

Read contraction_lhs(const Mapper *mapper, const Contraction *c, const Index *b, const Index *m,
                     const Index *k) {
    return read_flat(mapper, c, LHS, b, m, k);
}

Read contraction_rhs(const Mapper *mapper, const Contraction *c, const Index *b, const Index *k,
                     const Index *n) {
    return read_flat(mapper, c, RHS, b, n, k);
}

Read contraction_result(const Mapper *mapper, const Contraction *c, const Index *b, const Index *m,
                        const Index *n) {
    IndexPool *pool = mapper->pool;
    return contraction_write(mapper, c, axis_position(pool, &c->batch, b), axis_position(pool, &c->m, m),
                             axis_position(pool, &c->n, n));
}
