/* Reductions, windows and contractions computed on the spot: each lane folds its own element, in order. The
 * last inner dimensions are unrolled while they are short, and the others become loops. */
#include "backend/element.h"
#include "ir/build.h"

enum {
    MAX_UNROLLED = 16,
    MAX_NESTED_COPIES = 64, /* of the code that one such fold inside another unrolls to */
};

typedef struct Fold {
    Instr *instr;
    Coord at;
    const Index *guard;
    int lanes;
    int rank, first_unrolled;
    int64_t dims[MAX_RANK];
    const Index *inner[MAX_RANK];
    int count;   /* of results */
    Type *types; /* that they accumulate in */
    Value *totals;
    bool clear; /* no position of the window is padding */
} Fold;

static Value operand_element(Emitter *e, const Fold *f, int operand, Type type, const Index **present) {
    Instr *source = f->instr->operands[operand];
    Read read = op_read(&e->mapper, f->instr, operand, f->at, f->inner, f->guard);
    if (f->clear) read.guard = NULL;
    *present = index_and(e->pool, *present, read.guard);
    Value value = emit_element(e, source, read.at, index_and(e->pool, f->guard, read.guard));
    return emit_convert(e, value, source->shape->type, type);
}

static Value contraction_step(Emitter *e, const Fold *f, const Index **present) {
    Type type = f->types[0];
    Value a = operand_element(e, f, 0, type, present), b = operand_element(e, f, 1, type, present);
    if (type_is_float(type)) return emit_multiply_add(e, type, a, b, f->totals[0]);
    Value product = emit_binary(e, type == TYPE_PRED ? OP_AND : OP_MULTIPLY, type, a, b);
    return emit_binary(e, type == TYPE_PRED ? OP_OR : OP_ADD, type, f->totals[0], product);
}

static void reduction_step(Emitter *e, const Fold *f, const Index **present, Value *next) {
    Value *arguments = NEW_ARRAY(e->arena, Value, 2 * f->count);
    for (int i = 0; i < f->count; i++) {
        arguments[i] = f->totals[i];
        arguments[f->count + i] = operand_element(e, f, i, f->types[i], present);
    }
    if (f->types[0] != f->instr->operands[0]->shape->type)
        next[0] = emit_binary(e, OP_ADD, f->types[0], arguments[0], arguments[1]);
    else
        emit_apply(e, attr_callee(f->instr, ATTR_TO_APPLY), arguments, next);
}

/* Padding is skipped rather than read as zero, which an infinite weight would turn into NaN. */
static void step(Emitter *e, Fold *f) {
    Value *next = NEW_ARRAY(e->arena, Value, f->count);
    const Index *present = NULL;
    if (op_has(f->instr->op, CONTRACTS))
        next[0] = contraction_step(e, f, &present);
    else
        reduction_step(e, f, &present, next);
    for (int i = 0; i < f->count; i++)
        f->totals[i] = index_always(present)
                           ? next[i]
                           : emit_select(e, emit_condition(e, present), next[i], f->totals[i]);
}

static void fold_from(Emitter *e, Fold *f, int dim);

static void fold_in_loop(Emitter *e, Fold *f, int dim) {
    Value *locals = NEW_ARRAY(e->arena, Value, f->count);
    for (int i = 0; i < f->count; i++) {
        locals[i] = emit_local(e, register_type(e, f->types[i], f->lanes));
        local_set(e, locals[i], f->totals[i]);
    }
    Loop loop = loop_times(e, f->dims[dim]);
    f->inner[dim] = loop.counter;
    for (int i = 0; i < f->count; i++) f->totals[i] = local_get(e, locals[i]);
    fold_from(e, f, dim + 1);
    for (int i = 0; i < f->count; i++) local_set(e, locals[i], f->totals[i]);
    loop_end(e, &loop);
    for (int i = 0; i < f->count; i++) f->totals[i] = local_get(e, locals[i]);
}

static void fold_from(Emitter *e, Fold *f, int dim) {
    if (dim == f->rank) {
        step(e, f);
    } else if (dim < f->first_unrolled && f->dims[dim] > 1) {
        fold_in_loop(e, f, dim);
    } else {
        for (int64_t i = 0; i < f->dims[dim]; i++) {
            f->inner[dim] = index_constant(e->pool, i);
            fold_from(e, f, dim + 1);
        }
    }
}

/* That no lane's window meets padding, which holds if neither its first corner nor its last does. */
static const Index *window_is_clear(Emitter *e, Fold *f) {
    Window window = attr_window(f->instr);
    for (int d = 0; d < window.rank; d++)
        if (window.dims[d].base_dilation > 1) return index_constant(e->pool, 0);
    const Index *clear = NULL;
    for (int corner = 0; corner < 2; corner++) {
        for (int d = 0; d < f->rank; d++) f->inner[d] = index_constant(e->pool, corner * (f->dims[d] - 1));
        clear = index_and(e->pool, clear, op_read(&e->mapper, f->instr, 0, f->at, f->inner, f->guard).guard);
    }
    return guard_all_lanes(e, clear);
}

/* Masks and branches cost a CPU as much as the arithmetic, so windows away from the edges do without. */
static void fold_all(Emitter *e, Fold *f) {
    bool splits = !e->target->gpu && f->count == 1 && attr_window(f->instr).rank;
    const Index *clear = splits ? window_is_clear(e, f) : NULL;
    if (!clear || index_is_constant(clear)) {
        fold_from(e, f, 0);
        return;
    }
    Value start = f->totals[0];
    Choice choice = choice_begin(e, emit_condition(e, clear), true);
    f->clear = true;
    fold_from(e, f, 0);
    choice_else(e, &choice, f->totals[0]);
    f->clear = false;
    f->totals[0] = start;
    fold_from(e, f, 0);
    f->totals[0] = choice_end(e, &choice, f->totals[0]);
}

static void start_totals(Emitter *e, Fold *f) {
    const Instr *instr = f->instr;
    bool contracts = op_has(instr->op, CONTRACTS);
    bool sums = contracts || (f->count == 1 && reducer_op(attr_callee(instr, ATTR_TO_APPLY)) == OP_ADD);
    f->types = NEW_ARRAY(e->arena, Type, f->count);
    f->totals = NEW_ARRAY(e->arena, Value, f->count);
    for (int i = 0; i < f->count; i++) {
        Type type = shape_leaf(instr->shape, i)->type;
        f->types[i] = sums ? type_accumulator(type) : type;
        if (contracts)
            f->totals[i] = emit_number(e, f->types[i], 0);
        else
            f->totals[i] = emit_convert(e, emit_element(e, instr->operands[f->count + i], NULL, NULL), type,
                                        f->types[i]);
    }
}

Value *emit_inner_loop(Emitter *e, Instr *instr, Coord at, const Index *guard) {
    Fold *f = NEW(e->arena, Fold);
    *f = (Fold){instr, at, guard, coord_lanes(instr_array_shape(instr)->rank, at)};
    f->count = shape_leaf_count(instr->shape);
    f->rank = f->first_unrolled = op_inner_dims(instr, f->dims);
    start_totals(e, f);

    int64_t around = e->memo->unrolled, copies = 1, most = min64(MAX_UNROLLED, MAX_NESTED_COPIES / around);
    while (f->first_unrolled && f->dims[f->first_unrolled - 1] <= most / copies)
        copies *= max64(f->dims[--f->first_unrolled], 1);
    e->memo->unrolled = around * copies;
    fold_all(e, f);
    e->memo->unrolled = around;

    for (int i = 0; i < f->count; i++)
        f->totals[i] = emit_convert(e, f->totals[i], f->types[i], shape_leaf(instr->shape, i)->type);
    return f->totals;
}

/* ---- reduce-range, whose loop is as long as data decides ---- */

static void combine_row(Emitter *e, Instr *instr, const Value *row, Value exists, Value *totals) {
    int count = shape_leaf_count(instr->shape);
    Value *arguments = NEW_ARRAY(e->arena, Value, 3 * count), *next = arguments + 2 * (ptrdiff_t)count;
    for (int k = 0; k < count; k++) {
        arguments[k] = totals[k];
        arguments[count + k] = row[k];
    }
    emit_apply(e, attr_callee(instr, ATTR_TO_APPLY), arguments, next);
    for (int k = 0; k < count; k++) totals[k] = emit_select(e, exists, next[k], totals[k]);
}

/* All lanes are in one row. Each trip loads several rows of the arrays before it combines them. */
static void fold_range(Emitter *e, Instr *instr, Coord at, const Index *guard, Value *totals) {
    enum { MOST_ROWS = 8, BYTES_IN_FLIGHT = 64 };
    IndexPool *pool = e->pool;
    const Shape *shape = instr->operands[0]->shape;
    int count = shape_leaf_count(instr->shape), lanes = coord_lanes(shape->rank, at), bytes = 0;
    Value *locals = NEW_ARRAY(e->arena, Value, count), *rows[MOST_ROWS], exists[MOST_ROWS];
    for (int k = 0; k < count; k++) {
        bytes += lanes * type_bytes(instr->operands[k]->shape->type);
        locals[k] = emit_local(e, register_type(e, instr->operands[k]->shape->type, lanes));
        local_set(e, locals[k], totals[k]);
    }
    int batch = e->target->gpu ? (int)max64(2, min64(MOST_ROWS, BYTES_IN_FLIGHT / bytes)) : 1;
    RowRange range = range_rows(&e->mapper, instr, at, guard);
    const Index *length = index_sub(pool, range.end, range.start);
    Loop loop =
        loop_begin(e, index_constant(pool, 0), index_div(pool, index_offset(pool, length, batch - 1), batch));
    for (int i = 0; i < batch; i++) {
        const Index **source = arena_copy(e->arena, (const void *)at, (size_t)shape->rank, sizeof(Index *));
        source[0] = index_offset(pool, index_scale_add(pool, loop.counter, batch, range.start), i);
        const Index *within =
            i ? index_below(pool, index_sub(pool, source[0], range.end), 0) : index_constant(pool, 1);
        exists[i] = emit_condition(e, e->memo->in_range = within);
        rows[i] = NEW_ARRAY(e->arena, Value, count);
        for (int k = 0; k < count; k++)
            rows[i][k] = emit_element(e, instr->operands[k], source, index_and(pool, guard, within));
    }
    for (int k = 0; k < count; k++) totals[k] = local_get(e, locals[k]);
    for (int i = 0; i < batch; i++) combine_row(e, instr, rows[i], exists[i], totals);
    for (int k = 0; k < count; k++) local_set(e, locals[k], totals[k]);
    loop_end(e, &loop);
    for (int k = 0; k < count; k++) totals[k] = local_get(e, locals[k]);
}

Value *emit_range_loop(Emitter *e, Instr *instr, Coord at, const Index *guard) {
    int count = shape_leaf_count(instr->shape), rank = instr->operands[0]->shape->rank, lanes = at[0]->lanes;
    Value *totals = NEW_ARRAY(e->arena, Value, count);
    if (lanes == 1) {
        for (int k = 0; k < count; k++) totals[k] = emit_element(e, instr->operands[count + k], at, guard);
        fold_range(e, instr, at, guard, totals);
        return totals;
    }
    /* Lanes in different rows each have a loop of their own. */
    Value **of_lanes = NEW_ARRAY(e->arena, Value *, lanes), *parts = NEW_ARRAY(e->arena, Value, lanes);
    for (int lane = 0; lane < lanes; lane++) {
        const Index **place = NEW_ARRAY(e->arena, const Index *, rank);
        for (int d = 0; d < rank; d++) place[d] = index_of_lanes(e, at[d], lane, 1);
        of_lanes[lane] = emit_range_loop(e, instr, place, index_of_lanes(e, guard, lane, 1));
    }
    for (int k = 0; k < count; k++) {
        for (int lane = 0; lane < lanes; lane++) parts[lane] = of_lanes[lane][k];
        totals[k] = emit_join(e, lanes, parts);
    }
    return totals;
}
