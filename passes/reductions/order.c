/* Kernels deal a reduction's elements out to lanes that each start from the init. HLO lets them group the
 * elements in any way and repeat the init, but not change the order, so a reduce's body must be proved to
 * commute. And programs do come with a body that is not associative, or an init that is no identity. So the
 * body is also tried out here, and if regrouping changes its result, it is folded in order. */
#include "passes/reductions/reductions.h"

#include "ir/interpret.h"
#include "passes/rewrite/rewrite.h"

#include <math.h>
#include <string.h>

enum { TRIALS = 48, STEPS = 3, LANES = 2, DISTINCT_SAMPLES = 4 };

/* Few distinct values, so that there are ties. */
static void *draw_samples(Arena *arena, Type type, int count, int seed) {
    Type part = type_component(type);
    int parts = count * (part == type ? 1 : 2);
    char *samples = arena_alloc(arena, (size_t)parts, (size_t)type_bytes(part));
    for (int i = 0; i < parts; i++) {
        int64_t number = (int64_t)(hash_bytes(0, (int[]){seed, i}, 2 * sizeof(int)) >> 32) % DISTINCT_SAMPLES;
        char *sample = samples + (size_t)i * (size_t)type_bytes(part);
        if (type_is_float(part))
            element_from_double(part, sample, (double)(number + 1));
        else
            element_from_int(part, sample, part == TYPE_PRED ? number % 2 : number + 1);
    }
    return samples;
}

/* Reduces host arrays along their dimension 1. The results come with the inits after them, like `arrays`. */
static void **try_body(Arena *arena, Instr *instr, Ints dims, void *const *arrays) {
    Builder b = builder_before(instr);
    int count = instr->operand_count;
    Instr **inputs = arena_copy(arena, instr->operands, (size_t)count, sizeof(Instr *));
    void **results = arena_copy(arena, arrays, (size_t)count, sizeof(void *));
    for (int k = 0; k < count / 2; k++) {
        inputs[k] = build_spread(&b, inputs[count / 2 + k], dims);
        results[k] = arena_alloc(arena, (size_t)TRIALS * LANES, (size_t)type_bytes(inputs[k]->shape->type));
    }
    Status status =
        interpret_instr(reduce_like(&b, instr, inputs, INTS(1)), (const void *const *)arrays, results);
    if (status) fail(status);
    return results;
}

static bool agree(Type type, const char *these, const char *those) {
    Type part = type_component(type);
    size_t bytes = (size_t)TRIALS * (size_t)type_bytes(type);
    if (!type_is_float(part)) return memcmp(these, those, bytes) == 0;
    double rounding = fmin(0.125, ldexp(32, -type_float_format(part).mantissa_bits));
    for (size_t at = 0; at < bytes; at += (size_t)type_bytes(part)) {
        double a = element_to_double(part, these + at), b = element_to_double(part, those + at);
        if (a != b && !(isnan(a) && isnan(b)) && !(fabs(a - b) <= rounding * fmax(1, fmin(fabs(a), fabs(b)))))
            return false;
    }
    return true;
}

bool may_regroup(Arena *scratch, Instr *instr) {
    const Computation *body = attr_callee(instr, ATTR_TO_APPLY);
    if (reducer_op(body) != OP_COUNT) return true;
    if (instr->op == OP_REDUCE && !reducer_commutes(scratch, body)) return false;
    int arity = instr->operand_count / 2;
    void **samples = NEW_ARRAY(scratch, void *, instr->operand_count);
    for (int k = 0; k < instr->operand_count; k++) {
        const void *init = k < arity ? NULL : instr_splat(instr->operands[k]);
        samples[k] = init ? (void *)init
                          : draw_samples(scratch, instr->operands[k]->shape->type, TRIALS * STEPS * LANES, k);
    }
    void **in_order = try_body(scratch, instr, INTS(TRIALS, (int64_t)STEPS * LANES), samples);
    void **lanes = try_body(scratch, instr, INTS(TRIALS, STEPS, LANES), samples);
    void **regrouped = try_body(scratch, instr, INTS(TRIALS, LANES), lanes);
    for (int k = 0; k < arity; k++)
        if (!agree(instr->operands[k]->shape->type, in_order[k], regrouped[k])) return false;
    return true;
}

/* A window is always folded in order. */
Instr *reduce_in_order(Instr *reduce) {
    Builder b = builder_before(reduce);
    const Shape *shape = reduce->operands[0]->shape;
    WindowDim dims[MAX_RANK];
    for (int d = 0; d < shape->rank; d++) {
        bool reduced = ints_find(attr_ints(reduce, ATTR_DIMENSIONS), d) >= 0;
        dims[d] =
            (WindowDim){reduced ? shape->dims[d] : 1, .stride = 1, .base_dilation = 1, .window_dilation = 1};
    }
    Attr attrs[] = {{ATTR_WINDOW, .window = {shape->rank, dims}}, *attr_find(reduce, ATTR_TO_APPLY)};
    Instr *window =
        build(&b, OP_REDUCE_WINDOW, NULL, reduce->operand_count, reduce->operands, COUNT_OF(attrs), attrs);
    Instr **results = NEW_ARRAY(builder_arena(&b), Instr *, reduce->operand_count / 2);
    for (int k = 0; k < reduce->operand_count / 2; k++)
        results[k] = build_reshape(&b, build_result(&b, window, k), shape_dims(instr_array_shape(reduce)));
    return build_results(&b, reduce->shape, results);
}

/* The one dimension along which the value counts up from 0, or -1. */
static int64_t counted_dimension(const Instr *value) {
    if (value->op == OP_IOTA) return attr_int(value, ATTR_IOTA_DIMENSION, 0);
    int64_t inner = value->op == OP_BROADCAST ? counted_dimension(value->operands[0]) : -1;
    return inner < 0 ? -1 : attr_ints(value, ATTR_DIMENSIONS).at[inner];
}

/* Whether the second of two results is the position of one of the elements met so far, or 0. */
static bool carries_position(const Instr *reduce) {
    const Computation *body = attr_callee(reduce, ATTR_TO_APPLY);
    Ints dimensions = attr_ints(reduce, ATTR_DIMENSIONS);
    if (reduce->operand_count != 4 || body->root->op != OP_TUPLE || dimensions.count != 1) return false;
    const Instr *chosen = body->root->operands[1];
    const void *start = instr_splat(reduce->operands[3]);
    Type type = chosen->shape->type;
    return type_is_integer(type) && type_bits(type) >= 32 && start && !element_to_int(type, start) &&
           counted_dimension(reduce->operands[1]) == dimensions.at[0] && chosen->op == OP_SELECT &&
           chosen->operands[1] == body->parameters.at[1] && chosen->operands[2] == body->parameters.at[3];
}

/* An argmax keeps its first argument if that is a NaN, and so finds the first NaN only if it runs in order.
 * The test `a != a` is narrowed to `a != a && (b == b || i <= j)`, which in order is the same. */
void prefer_first_nan(Instr *reduce) {
    if (!carries_position(reduce) || !type_is_float(reduce->operands[0]->shape->type)) return;
    Computation *body = computation_clone(attr_callee(reduce, ATTR_TO_APPLY));
    Instr *const *p = body->parameters.at;
    FOR_EACH_INSTR (test, body) {
        if (test->op != OP_COMPARE || test->operands[0] != p[0] || test->operands[1] != p[0] ||
            !attr_is(test, ATTR_DIRECTION, "NE"))
            continue;
        for (int k = 0; k < body->parameters.count; k++)
            if (p[k] != body->first) instr_move(p[k], body->first);
        Builder b = {body, test->next, test};
        Instr *ahead =
            build_binary(&b, OP_OR, build_compare(&b, "EQ", p[2], p[2]), build_compare(&b, "LE", p[1], p[3]));
        instr_replace_uses(test, build_binary(&b, OP_AND, test, ahead));
        attr_set_callee(reduce, ATTR_TO_APPLY, body);
        return;
    }
}
