/* Any shift will do that keeps the weights in range, so a row's is raised only when a logit exceeds it by
 * more than SLACK. After the first blocks that is rare, and an element then costs a maximum, a multiply-add,
 * an ex2 and an add, with no shuffle and no rescaling.
 *
 * That multiply-add rounds shift * log2(e) on its own. The error is harmless beside 16-bit weights while the
 * shift is modest. Otherwise, as under a mask of -1e30, the shift is subtracted first. */
#include "backend/nvptx/softmax.h"

#include <math.h>

enum { CHAINS = 4 };

static const double SLACK = 5; /* weights stay below 149, and so within f16 */
static const double MODEST_SHIFT = 1024;

int softmax_rows(const Softmax *s) {
    return 2 * s->scores.row_blocks;
}

static Value local_of(Emitter *e, Type type, double number) {
    Value local = emit_local(e, register_type(e, type, 1));
    local_set(e, local, emit_number(e, type, number));
    return local;
}

static Value *row_locals(Emitter *e, const Softmax *s, double number) {
    Value *locals = NEW_ARRAY(e->arena, Value, softmax_rows(s));
    for (int row = 0; row < softmax_rows(s); row++) locals[row] = local_of(e, s->scores.crew->sum, number);
    return locals;
}

Softmax softmax_begin(Emitter *e, Product scores, Product mixed) {
    Softmax s = {scores, mixed, local_of(e, scores.crew->sum, 1), .moved = local_of(e, TYPE_PRED, 0)};
    s.shifts = row_locals(e, &s, -INFINITY);
    s.sums = row_locals(e, &s, 0);
    s.decays = row_locals(e, &s, 1);
    product_clear(e, &mixed);
    return s;
}

static void update(Emitter *e, Value local, Op op, Type type, Value operand) {
    local_set(e, local, emit_binary(e, op, type, local_get(e, local), operand));
}

static void update_row(Emitter *e, const Product *p, int row, Op op, Value operand) {
    for (int column = 0; column < 2 * p->column_blocks; column++)
        update(e, product_local(p, row, column), op, p->crew->sum, operand);
}

/* In several chains, so that each op need not wait for the last. */
Value reduce_row(Emitter *e, const Product *p, int row, Op op) {
    Value chains[CHAINS] = {0};
    int columns = 2 * p->column_blocks, count = columns < CHAINS ? 2 : CHAINS;
    for (int column = 0; column < columns; column++) {
        Value value = local_get(e, product_local(p, row, column)), *chain = &chains[column % count];
        *chain = *chain ? emit_binary(e, op, p->crew->sum, *chain, value) : value;
    }
    for (int half = count / 2; half; half /= 2)
        for (int i = 0; i < half; i++)
            chains[i] = emit_binary(e, op, p->crew->sum, chains[i], chains[i + half]);
    return chains[0];
}

Value reduce_lanes(Emitter *e, Op op, Type type, Value value, int lanes) {
    for (int distance = 1; distance < lanes; distance *= 2)
        value = emit_binary(e, op, type, value,
                            emit_shuffle(e, SHUFFLE_XOR, value, emit_integer(e, 32, distance)));
    return value;
}

static Value in_any_lane(Emitter *e, Value condition) {
    return emit_intrinsic(e, "llvm.nvvm.vote.any.sync", 0, NULL, 2,
                          (Value[]){emit_integer(e, 32, -1), condition});
}

/* exp(x * unit - shift). An f64 has had both applied already. */
static Value weight_of(Emitter *e, Type type, Value x, Value unit, Value shift) {
    if (type != TYPE_F32) return emit_unary(e, OP_EXP, type, x);
    Value factor = emit_binary(e, OP_MULTIPLY, type, unit, emit_number(e, type, M_LOG2E));
    Value offset = emit_binary(e, OP_MULTIPLY, type, shift, emit_number(e, type, -M_LOG2E));
    Value power = emit_multiply_add(e, type, x, factor, offset);
    return emit_intrinsic(e, "llvm.nvvm.ex2.approx.ftz", 1, (LLVMTypeRef[]){LLVMTypeOf(power)}, 1, &power);
}

static Value needs_subtraction(Emitter *e, const Softmax *s) {
    const Crew *crew = s->scores.crew;
    Value needed = emit_number(e, TYPE_PRED, type_bytes(crew->input) > 2);
    for (int row = 0; row < softmax_rows(s); row++) {
        Value size = emit_unary(e, OP_ABS, crew->sum, local_get(e, s->shifts[row]));
        needed =
            LLVMBuildOr(e->builder, needed,
                        emit_compare(e, "GT", crew->sum, size, emit_number(e, crew->sum, MODEST_SHIFT)), "");
    }
    return needed;
}

/* `pending` gets the shifts that the weights are still to be given. A row that has seen nothing has none. */
static void raise_shifts(Emitter *e, const Softmax *s, const Value *tops, Value *pending) {
    Type type = s->scores.crew->sum;
    Value zero = emit_number(e, type, 0), one = emit_number(e, type, 1);
    for (int row = 0; row < softmax_rows(s); row++) {
        Value before = local_get(e, s->shifts[row]);
        Value after =
            emit_binary(e, OP_MAXIMUM, type, before, reduce_lanes(e, OP_MAXIMUM, type, tops[row], QUAD));
        Value shift =
            emit_select(e, emit_compare(e, "EQ", type, after, emit_number(e, type, -INFINITY)), zero, after);
        Value decay = weight_of(e, type, emit_binary(e, OP_SUBTRACT, type, before, shift), one, zero);
        local_set(e, s->shifts[row], after);
        local_set(e, pending[row], shift);
        local_set(e, s->decays[row], decay);
        update(e, s->sums[row], OP_MULTIPLY, type, decay);
    }
    Branch subtracts = if_begin(e, in_any_lane(e, needs_subtraction(e, s)));
    for (int row = 0; row < softmax_rows(s); row++) {
        update_row(e, &s->scores, row, OP_MULTIPLY, local_get(e, s->unit));
        update_row(e, &s->scores, row, OP_SUBTRACT, local_get(e, pending[row]));
        local_set(e, pending[row], zero);
    }
    local_set(e, s->unit, one);
    if_end(e, &subtracts);
}

void softmax_weigh(Emitter *e, const Softmax *s) {
    Type type = s->scores.crew->sum;
    Value *tops = NEW_ARRAY(e->arena, Value, softmax_rows(s)), *pending = row_locals(e, s, 0);
    Value stale = needs_subtraction(e, s);
    for (int row = 0; row < softmax_rows(s); row++) {
        Value shift = local_get(e, s->shifts[row]),
              limit = emit_binary(e, OP_ADD, type, shift, emit_number(e, type, SLACK));
        tops[row] = emit_binary(e, OP_MULTIPLY, type, reduce_row(e, &s->scores, row, OP_MAXIMUM),
                                local_get(e, s->unit));
        stale = LLVMBuildOr(e->builder, stale, emit_compare(e, "GT", type, tops[row], limit), "");
        local_set(e, pending[row], shift);
    }
    local_set(e, s->moved, in_any_lane(e, stale));
    Branch moves = if_begin(e, local_get(e, s->moved));
    raise_shifts(e, s, tops, pending);
    if_end(e, &moves);
    for (int row = 0; row < softmax_rows(s); row++) {
        for (int column = 0; column < 2 * s->scores.column_blocks; column++) {
            Value local = product_local(&s->scores, row, column);
            local_set(
                e, local,
                weight_of(e, type, local_get(e, local), local_get(e, s->unit), local_get(e, pending[row])));
        }
        update(e, s->sums[row], OP_ADD, type, reduce_row(e, &s->scores, row, OP_ADD));
    }
}

void softmax_decay(Emitter *e, const Softmax *s) {
    Branch moved = if_begin(e, local_get(e, s->moved));
    for (int row = 0; row < softmax_rows(s); row++)
        update_row(e, &s->mixed, row, OP_MULTIPLY, local_get(e, s->decays[row]));
    emit_warp_barrier(e); /* keeps this a branch; as selects it would cost more than it saves */
    if_end(e, &moved);
}

Value softmax_sum(Emitter *e, const Softmax *s, int row) {
    return reduce_lanes(e, OP_ADD, s->scores.crew->sum, local_get(e, s->sums[row]), QUAD);
}

void softmax_end(Emitter *e, const Softmax *s) {
    Type type = s->scores.crew->sum;
    for (int row = 0; row < softmax_rows(s); row++)
        update_row(e, &s->mixed, row, OP_MULTIPLY,
                   emit_binary(e, OP_DIVIDE, type, emit_number(e, type, 1), softmax_sum(e, s, row)));
}
