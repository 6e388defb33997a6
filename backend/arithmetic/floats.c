/* Elementwise ops on floats. A narrow type is widened to f32 and the result rounded back, which for the four
 * basic ops and the square root gives exactly what an op on the narrow type would. */
#include "backend/arithmetic/math.h"

#include <math.h>

bool float_constant(Value value, double *number) {
    if (!LLVMIsConstant(value)) return false;
    int lanes = value_lanes(value);
    Value first = lanes == 1 ? value : LLVMGetAggregateElement(value, 0);
    for (int i = 1; i < lanes; i++)
        if (LLVMGetAggregateElement(value, i) != first) return false;
    if (!first || !LLVMIsAConstantFP(first)) return false;
    LLVMBool rounded;
    *number = LLVMConstRealGetDouble(first, &rounded);
    return true;
}

/* x86's instruction: `a` if it wins strictly, else `b`. */
static Value winner(Math m, bool maximum, Value a, Value b) {
    return choose(m, LLVMBuildFCmp(m.e->builder, maximum ? LLVMRealOGT : LLVMRealOLT, a, b, ""), a, b);
}

/* The instruction's two orders differ only for NaN and for zeros, which bitwise ops settle without a blend.
 */
Value float_extreme(Math m, bool maximum, Value a, Value b) {
    if (m.e->target->has_nan_extremes) return call2(m, maximum ? "llvm.maximum" : "llvm.minimum", a, b);
    double bound;
    if (LLVMIsConstant(a) && !LLVMIsConstant(b)) return float_extreme(m, maximum, b, a);
    if (float_constant(b, &bound) && !isnan(bound)) {
        if (bound != 0 || !signbit(bound) != maximum) return winner(m, maximum, b, a);
        return choose(m, test(m, a, maximum ? LLVMRealOLE : LLVMRealOGE, 0), b, a);
    }
    Value first = as_word(m, winner(m, maximum, a, b)), second = as_word(m, winner(m, maximum, b, a));
    if (!maximum) return as_real(m, word_or(m, first, second));
    Value unordered = LLVMBuildFCmp(m.e->builder, LLVMRealUNO, a, b, "");
    Value nan =
        word_and(m, LLVMBuildSExt(m.e->builder, unordered, LLVMTypeOf(first), ""), word(m, INT64_MAX));
    return as_real(m, word_or(m, word_and(m, first, second), nan));
}

Value float_clamp(Math m, Value a, double lo, double hi) {
    return float_extreme(m, false, float_extreme(m, true, a, real(m, lo)), real(m, hi));
}

static Value contractible(Math m, Value value) {
    if (m.e->options->contract && LLVMIsAInstruction(value))
        LLVMSetFastMathFlags(value, LLVMFastMathAllowContract);
    return value;
}

/* A quotient of short significands is never close to a tie, so an approximate one rounds to the same narrow
 * number. f16 needs one step of Newton's method for that. */
static Value quotient(Math m, Value a, Value b) {
    if (!m.e->target->gpu || m.precision >= F32_PRECISION) return divide(m, a, b);
    if (m.precision <= BF16_PRECISION) return approximate(m, "llvm.nvvm.div.full", a, b);
    Value inverse = approximate(m, "llvm.nvvm.rcp.approx.ftz.f", b, NULL), q = multiply(m, a, inverse);
    Value rest = multiply_add(m, negate(m, q), b, a);
    return choose(m, test(m, rest, LLVMRealONE, 0), multiply_add(m, rest, inverse, q), q);
}

/* The steps of div.rn where nothing underflows or overflows: the rest is exact, and corrects the last bit.
 * Negating it keeps the sign of a zero. */
static Value modest_quotient(Math m, Value a, Value b) {
    Value inverse = approximate(m, "llvm.nvvm.rcp.approx.ftz.f", b, NULL);
    inverse = multiply_add(m, inverse, multiply_add(m, negate(m, b), inverse, real(m, 1)), inverse);
    Value q = multiply(m, a, inverse);
    return multiply_add(m, negate(m, multiply_add(m, b, q, negate(m, a))), inverse, q);
}

static Value is_extreme_quotient(Math m, Value a, Value b) {
    Value tiny = word_and(m, test(m, a, LLVMRealONE, 0), test(m, magnitude(m, a), LLVMRealOLT, 0x1p-76));
    Value by_divisor = word_or(m, test(m, b, LLVMRealOLT, 0x1p-48), test(m, b, LLVMRealOGT, 0x1p48));
    return word_or(m, word_or(m, tiny, test(m, magnitude(m, a), LLVMRealOGT, 0x1p76)), by_divisor);
}

Value emit_quotients(Emitter *e, Value a, Value b) {
    Math m = {e, TYPE_F32, (int)max64(value_lanes(a), value_lanes(b))}, one = {e, TYPE_F32, 1};
    a = emit_splat(e, a, m.lanes), b = emit_splat(e, b, m.lanes);
    Value extreme = emit_number(e, TYPE_PRED, 0), result = emit_local(e, LLVMTypeOf(a));
    for (int i = 0; i < m.lanes; i++)
        extreme =
            word_or(one, extreme, is_extreme_quotient(one, emit_lanes(e, a, i, 1), emit_lanes(e, b, i, 1)));
    local_set(e, result, modest_quotient(m, a, b));
    Branch branch = if_rarely(e, extreme);
    local_set(e, result, divide(m, a, b));
    if_end(e, &branch);
    return local_get(e, result);
}

static Value square_root(Math m, Value a) {
    bool coarse = m.e->target->gpu && m.precision <= BF16_PRECISION;
    return coarse ? approximate(m, "llvm.nvvm.sqrt.approx.f", a, NULL) : call1(m, "llvm.sqrt", a);
}

static Value reciprocal_root(Math m, Value a) {
    if (m.e->target->gpu && m.type == TYPE_F32) return approximate(m, "llvm.nvvm.rsqrt.approx.f", a, NULL);
    return divide(m, real(m, 1), square_root(m, a));
}

/* While the quotient fits the significand, it is right or one too large, and the fused step is exact. */
static Value short_remainder(Math m, Value top, Value bottom) {
    Value q = negate(m, call1(m, "llvm.trunc", divide(m, top, bottom)));
    Value rest =
        emit_intrinsic(m.e, "llvm.fma", 1, (LLVMTypeRef[]){LLVMTypeOf(q)}, 3, (Value[]){q, bottom, top});
    return choose(m, test(m, rest, LLVMRealOLT, 0), add(m, rest, bottom), rest);
}

/* A longer quotient is taken off in steps, by the divisor times powers of two. */
static Value remainder_of(Math m, Value a, Value b) {
    Emitter *e = m.e;
    FloatFormat format = type_float_format(m.type);
    int step = format.mantissa_bits - 2;
    Value top = magnitude(m, a), bottom = magnitude(m, b), rest = emit_local(e, LLVMTypeOf(a));
    Value reach = multiply(m, bottom, real(m, ldexp(1, step)));
    local_set(e, rest, top);
    Branch lengthy = if_rarely(e, emit_any(e, LLVMBuildFCmp(e->builder, LLVMRealOGT, top, reach, "")));
    Value normal = choose(m, test(m, bottom, LLVMRealOLT, 1), multiply(m, bottom, real(m, 0x1p60)), bottom);
    Value digits = word_and(m, as_word(m, normal), word(m, (INT64_C(1) << format.mantissa_bits) - 1));
    Value unit = as_real(m, word_or(m, digits, as_word(m, real(m, ldexp(1, -step)))));
    Loop loop = loop_times(e, (2 * format.bias + format.mantissa_bits) / step + 1);
    Value now = local_get(e, rest),
          binade = as_real(m, word_and(m, as_word(m, now), as_word(m, real(m, INFINITY))));
    local_set(e, rest, short_remainder(m, now, winner(m, true, multiply(m, unit, binade), bottom)));
    loop_end(e, &loop);
    if_end(e, &lengthy);
    Value result = with_sign(m, short_remainder(m, local_get(e, rest), bottom), a);
    return choose(m, LLVMBuildFCmp(e->builder, LLVMRealOLT, top, bottom, ""), a, result);
}

/* Small whole and half powers by products and a root; NULL for the others. */
static Value simple_power(Math m, Value x, Value exponent) {
    double y;
    if (!float_constant(exponent, &y) || !(y >= -2 && y <= 4) || 2 * y != floor(2 * y)) return NULL;
    int whole = (int)fabs(y);
    bool has_root = y != floor(y);
    if (has_root && whole > 2) return NULL;
    Value result = NULL;
    if (has_root) {
        /* pow gives +0 for -0, and +inf for -inf. */
        x = choose(m, test(m, x, LLVMRealOEQ, -INFINITY), real(m, INFINITY), add(m, x, real(m, 0)));
        result = y < 0 ? divide(m, real(m, 1), square_root(m, x)) : square_root(m, x);
    }
    if (y < 0 && whole == 2) return divide(m, divide(m, real(m, 1), x), x);
    if (y < 0 && whole == 1) return divide(m, result ? result : real(m, 1), x);
    for (int i = 0; i < whole; i++) result = result ? multiply(m, result, x) : x;
    return result ? result : real(m, 1);
}

static Value wide_logistic(Math m, Value x) {
    Value small = library_function(m, OP_EXP, negate(m, magnitude(m, x)), NULL);
    return divide(m, choose(m, test(m, x, LLVMRealOLT, 0), small, real(m, 1)), add(m, small, real(m, 1)));
}

static Value function_of(Math m, Op op, Value a, Value b) {
    Value result = op == OP_POWER ? simple_power(m, a, b) : NULL;
    if (!result && m.type == TYPE_F32) result = inline_function(m, op, a, b);
    if (result) return result;
    return op == OP_LOGISTIC ? wide_logistic(m, a) : library_function(m, op, a, b);
}

static Value compute(Math m, Op op, Value a, Value b) {
    switch (op) {
    case OP_ABS: return magnitude(m, a);
    case OP_NEGATE: return negate(m, a);
    case OP_SIGN: return choose(m, test(m, a, LLVMRealONE, 0), with_sign(m, real(m, 1), a), a);
    case OP_FLOOR: return call1(m, "llvm.floor", a);
    case OP_CEIL: return call1(m, "llvm.ceil", a);
    case OP_ROUND_AFZ: return call1(m, "llvm.round", a);
    case OP_ROUND_EVEN: return call1(m, "llvm.roundeven", a);
    case OP_IS_FINITE: return test(m, magnitude(m, a), LLVMRealOLT, INFINITY);
    case OP_SQRT: return square_root(m, a);
    case OP_RSQRT: return reciprocal_root(m, a);
    case OP_ADD: return contractible(m, add(m, a, b));
    case OP_SUBTRACT: return contractible(m, subtract(m, a, b));
    case OP_MULTIPLY: return contractible(m, multiply(m, a, b));
    case OP_DIVIDE: return quotient(m, a, b);
    case OP_REMAINDER: return remainder_of(m, a, b);
    case OP_MAXIMUM: return float_extreme(m, true, a, b);
    case OP_MINIMUM: return float_extreme(m, false, a, b);
    default: return function_of(m, op, a, b);
    }
}

/* A GPU does these on pairs of 16-bit floats at once. */
static bool is_packed_op(Op op) {
    return op == OP_ADD || op == OP_SUBTRACT || op == OP_MULTIPLY || op == OP_MAXIMUM || op == OP_MINIMUM;
}

Value float_elementwise(Emitter *e, Op op, Type type, Value a, Value b) {
    Math m = {e, type, value_lanes(a), type_float_format(type).mantissa_bits + 1};
    if (type_bits(type) == 16) {
        if (op == OP_ABS) return as_real(m, word_and(m, as_word(m, a), word(m, INT16_MAX)));
        if (op == OP_NEGATE) return as_real(m, word_xor(m, as_word(m, a), word(m, INT16_MIN)));
        if (e->target->gpu && is_packed_op(op)) return compute(m, op, a, b);
    }
    m.type = type_accumulator(type);
    /* The coarsest formulas are too close to the ties of the 8-bit types. */
    if (type_bits(type) <= 8) m.precision = F32_PRECISION;
    a = emit_convert(e, a, type, m.type);
    if (b) b = emit_convert(e, b, type, m.type);
    Value result = compute(m, op, a, b);
    return op == OP_IS_FINITE ? result : emit_convert(e, result, m.type, type);
}
