/* The common f32 functions as short formulas without branches or tables. docs/numbers.md states their errors.
 *
 * The polynomials are minimax fits of the relative error, lowest power first. Adding ROUNDER to a small float
 * rounds it to an integer, which is then also the low bits of the sum: shifted left by 23, they are the
 * exponent field of a power of two. */
#include "backend/arithmetic/math.h"

#include <math.h>
#include <string.h>

#define ROUNDER 0x1.8p23
/* ln 2 in two parts; the first is so short that its small multiples are exact. */
#define LN2_HIGH 0.693359375
#define LN2_LOW (M_LN2 - LN2_HIGH)

enum { MANTISSA_BITS = 23, BIAS = 127 };

static Value horner(Math m, Value x, int count, const double *coefficients) {
    Value sum = real(m, coefficients[count - 1]);
    for (int i = count - 2; i >= 0; i--) sum = multiply_add(m, sum, x, real(m, coefficients[i]));
    return sum;
}

#define POLYNOMIAL(m, x, ...) horner(m, x, COUNT_OF(((double[]){__VA_ARGS__})), (double[]){__VA_ARGS__})

static Value at_most(Math m, Value x, double limit) {
    return float_extreme(m, false, x, real(m, limit));
}

static Value exponent_field(Math m, Value rounded) {
    return as_real(m, shift_left(m, as_word(m, rounded), MANTISSA_BITS));
}

Value approximate(Math m, const char *intrinsic, Value a, Value b) {
    LLVMTypeRef type = register_type(m.e, TYPE_F32, 1);
    int overloads = LLVMIntrinsicIsOverloaded(LLVMLookupIntrinsicID(intrinsic, strlen(intrinsic))) != 0;
    Value *lanes = NEW_ARRAY(m.e->arena, Value, m.lanes);
    for (int i = 0; i < m.lanes; i++) {
        Value operands[] = {emit_lanes(m.e, a, i, 1), b ? emit_lanes(m.e, b, i, 1) : NULL};
        lanes[i] = emit_intrinsic(m.e, intrinsic, overloads, &type, b ? 2 : 1, operands);
    }
    return emit_join(m.e, m.lanes, lanes);
}

static Value gpu_exp2(Math m, Value x) {
    return approximate(m, "llvm.nvvm.ex2.approx.ftz", x, NULL);
}

static Value gpu_reciprocal(Math m, Value x) {
    return approximate(m, "llvm.nvvm.rcp.approx.ftz.f", x, NULL);
}

/* The instruction flushes subnormal results, which bf16 has too: so square e^(x/2). */
static Value gpu_exp(Math m, Value x) {
    if (m.precision < F32_PRECISION) {
        Value root = gpu_exp2(m, multiply(m, x, real(m, M_LOG2E / 2)));
        return multiply(m, root, root);
    }
    double offset = ROUNDER + BIAS;
    /* The exponent, from -126 to 126. Saturating to [0, 1] is free, where a clamp takes two instructions. */
    Value share = approximate(m, "llvm.nvvm.saturate.f",
                              multiply_add(m, x, real(m, M_LOG2E / 252), real(m, 0.5)), NULL);
    Value rounded = multiply_add(m, share, real(m, 252), real(m, offset - 126));
    Value rest = multiply_add(m, x, real(m, M_LOG2E), subtract(m, real(m, offset), rounded));
    rest = multiply_add(m, x, real(m, M_LOG2E - (float)M_LOG2E), rest);
    return multiply(m, gpu_exp2(m, rest), exponent_field(m, rounded));
}

/* e^x = e^r * 2^n * 2^n with |r| <= ln 2. Two equal factors reach the subnormals and infinity by themselves.
 */
static Value exponential(Math m, Value x) {
    if (m.e->target->gpu) return gpu_exp(m, x);
    x = float_clamp(m, x, -170, 170);
    Value rounded = multiply_add(m, x, real(m, M_LOG2E / 2), real(m, ROUNDER + BIAS));
    Value n = subtract(m, rounded, real(m, ROUNDER + BIAS)), scale = exponent_field(m, rounded);
    Value r = multiply_add(m, n, real(m, -2 * LN2_LOW), multiply_add(m, n, real(m, -2 * LN2_HIGH), x));
    Value near = m.precision < F32_PRECISION
                     ? POLYNOMIAL(m, r, 1, 0.999981821, 0.499869555, 0.16681844, 0.0425810255, 0.00816592202)
                     : POLYNOMIAL(m, r, 1, 1, 0.500000358, 0.16666618, 0.041661229, 0.00833593495,
                                  0.00141047814, 0.000196297988);
    return multiply(m, multiply(m, near, scale), scale);
}

/* (e^x - 1) * 2^shift, from e^x = (1 + p) * 2^n. Both powers of two must be normal numbers. */
static Value scaled_expm1(Math m, Value x, int shift) {
    double offset = ROUNDER + BIAS + shift;
    Value rounded = multiply_add(m, x, real(m, M_LOG2E), real(m, offset));
    Value n = subtract(m, rounded, real(m, offset)), scale = exponent_field(m, rounded);
    Value r = multiply_add(m, n, real(m, -LN2_LOW), multiply_add(m, n, real(m, -LN2_HIGH), x));
    Value tail = POLYNOMIAL(m, r, 0.49999997, 0.166665465, 0.0416674353, 0.00836625881, 0.00138706493);
    Value p = multiply_add(m, multiply(m, r, r), tail, r);
    return multiply_add(m, scale, p, subtract(m, scale, real(m, ldexp(1, shift))));
}

static Value exponential_minus_one(Math m, Value x) {
    Value half = scaled_expm1(m, float_clamp(m, x, -20, 89), -1);
    return choose(m, test(m, magnitude(m, x), LLVMRealOLT, 0x1p-25), x, add(m, half, half));
}

static Value gpu_tanh(Math m, Value x) {
    if (m.precision <= BF16_PRECISION) {
        Value exact = call1(m, "llvm.tanh", x); /* tanh.approx, once it is allowed to be one */
        if (LLVMIsAInstruction(exact)) LLVMSetFastMathFlags(exact, LLVMFastMathApproxFunc);
        return exact;
    }
    Value size = magnitude(m, x), square = multiply(m, x, x);
    Value sum = add(m, gpu_exp2(m, multiply(m, size, real(m, 2 * M_LOG2E))), real(m, 1));
    Value far = multiply_add(m, gpu_reciprocal(m, sum), real(m, -2), real(m, 1));
    Value tail = POLYNOMIAL(m, square, -0.333325982, 0.133131266, -0.0522122309, 0.0156132001);
    Value near = multiply_add(m, multiply(m, tail, square), size, size);
    return with_sign(m, choose(m, test(m, size, LLVMRealOLT, 0.6), near, far), x);
}

/* tanh x = q / (q + 2), where q = e^2x - 1. */
static Value hyperbolic_tangent(Math m, Value x) {
    if (m.e->target->gpu) return gpu_tanh(m, x);
    Value size = at_most(m, magnitude(m, x), 10), q = scaled_expm1(m, add(m, size, size), 0);
    Value sign = word_and(m, as_word(m, x), word(m, INT32_MIN));
    return as_real(m, word_or(m, as_word(m, divide(m, q, add(m, q, real(m, 2)))), sign));
}

/* The exponential's argument is never positive, so that small results keep their digits. */
static Value logistic(Math m, Value x) {
    Value small = exponential(m, negate(m, magnitude(m, x))), sum = add(m, small, real(m, 1));
    Value top = choose(m, test(m, x, LLVMRealOLT, 0), small, real(m, 1));
    if (!m.e->target->gpu) return divide(m, top, sum);
    Value inverse = gpu_reciprocal(m, sum), quotient = multiply(m, top, inverse);
    if (m.precision < F32_PRECISION) return quotient;
    return multiply_add(m, multiply_add(m, negate(m, quotient), sum, top), inverse, quotient);
}

/* 2^r for |r| <= 1/2. */
static Value exp2_near_zero(Math m, Value r) {
    if (m.e->target->gpu) return gpu_exp2(m, r);
    return POLYNOMIAL(m, r, 1, 0.693147182, 0.240226477, 0.0555035993, 0.00961850584, 0.00133908063,
                      0.000153264642);
}

/* 2^x within 3 ulp for x in [-126, 127], and 0 for x = -127. */
static Value short_exp2(Math m, Value x) {
    if (m.e->target->gpu) return gpu_exp2(m, x);
    Value rounded = add(m, x, real(m, ROUNDER + BIAS));
    Value r = subtract(m, x, subtract(m, rounded, real(m, ROUNDER + BIAS)));
    Value near = POLYNOMIAL(m, r, 1, 0.693147004, 0.240222469, 0.0555071123, 0.00967129413, 0.00132694084);
    return multiply(m, near, exponent_field(m, rounded));
}

Value emit_softmax_weight(Emitter *e, Type type, Value x) {
    if (type != TYPE_F32) return emit_unary(e, OP_EXP, type, x);
    Math m = {e, type, value_lanes(x), F32_PRECISION};
    return short_exp2(m, float_extreme(m, true, multiply(m, x, real(m, M_LOG2E)), real(m, -BIAS)));
}

/* Away from zero, erf x = 1 - 2^q with q a polynomial. */
static Value error_function(Math m, Value x) {
    Value size = at_most(m, magnitude(m, x), 4);
    Value tail = POLYNOMIAL(m, multiply(m, size, size), 0.128379151, -0.376125067, 0.112819605, -0.0267720427,
                            0.00500137592, -0.000603366003);
    Value q = POLYNOMIAL(m, size, -0.000208058686, -1.62720037, -0.918738186, -0.150400966, 0.0322887935,
                         -0.00444630627, 0.000288386509);
    Value far = subtract(m, real(m, 1), short_exp2(m, q));
    return with_sign(m, choose(m, test(m, size, LLVMRealOLT, 0.875), multiply_add(m, tail, size, size), far),
                     x);
}

/* The exponent n, still in its field, for which x / 2^n lies in [2/3, 4/3). */
static Value nearest_exponent(Math m, Value x) {
    return word_and(m, word_subtract(m, as_word(m, x), word(m, 0x3F2AAAAB)), word(m, -(1 << MANTISSA_BITS)));
}

static Value exponent_value(Math m, Value field) {
    return LLVMBuildSIToFP(m.e->builder, shift_right_signed(m, field, MANTISSA_BITS),
                           register_type(m.e, TYPE_F32, m.lanes), "");
}

typedef struct Split {
    Value fraction, exponent; /* x = (1 + fraction) * 2^exponent, with |fraction| <= 1/3 */
} Split;

static Split split_positive(Math m, Value x) {
    Value subnormal = test(m, x, LLVMRealOLT, 0x1p-126);
    x = choose(m, subnormal, multiply(m, x, real(m, 0x1p23)), x);
    Value field = nearest_exponent(m, x);
    return (Split){subtract(m, as_real(m, word_subtract(m, as_word(m, x), field)), real(m, 1)),
                   subtract(m, exponent_value(m, field), choose(m, subnormal, real(m, 23), real(m, 0)))};
}

static Value log_of_split(Math m, Split x) {
    Value f = x.fraction;
    Value tail = POLYNOMIAL(m, f, -0.499999374, 0.333332002, -0.250077486, 0.200110734, -0.164170295,
                            0.139971361, -0.153835982, 0.140205666);
    return multiply_add(m, x.exponent, real(m, M_LN2), multiply_add(m, multiply(m, tail, f), f, f));
}

/* `usual`, unless x is zero, negative, infinite or NaN. */
static Value log_edges(Math m, Value x, Value usual) {
    Value edge = choose(m, test(m, x, LLVMRealOEQ, 0), real(m, -INFINITY), real(m, NAN));
    usual = choose(m, test(m, x, LLVMRealOEQ, INFINITY), x, usual);
    return choose(m, test(m, x, LLVMRealOGT, 0), usual, edge);
}

static Value logarithm(Math m, Value x) {
    if (m.e->target->gpu && m.precision <= BF16_PRECISION)
        return multiply(m, approximate(m, "llvm.nvvm.lg2.approx.f", x, NULL), real(m, M_LN2));
    return log_edges(m, x, log_of_split(m, split_positive(m, x)));
}

/* The fraction is x / 2^n + (2^-n - 1), which never rounds 1 + x. 2^-n itself may be subnormal. */
static Value logarithm_plus_one(Math m, Value x) {
    Value sum = add(m, x, real(m, 1)), field = nearest_exponent(m, sum);
    Value four_scales = as_real(m, word_subtract(m, as_word(m, real(m, 4)), field));
    Value fraction = add(m, as_real(m, word_subtract(m, as_word(m, x), field)),
                         multiply_add(m, four_scales, real(m, 0.25), real(m, -1)));
    Value usual = log_edges(m, sum, log_of_split(m, (Split){fraction, exponent_value(m, field)}));
    return choose(m, test(m, x, LLVMRealOEQ, 0), x, usual);
}

/* sin x = (-1)^n sin(x - n pi), and cos x the same with n + 1/2. Three parts of pi suffice below 2^17. */
static Value sine_or_cosine(Math m, Op op, Value x) {
    if (!m.e->target->has_fma) return NULL;
    Value size = magnitude(m, x), rounded;
    if (op == OP_SIN)
        rounded = multiply_add(m, size, real(m, M_1_PI), real(m, ROUNDER));
    else
        rounded = add(m, multiply_add(m, size, real(m, M_1_PI), real(m, 0.5)), real(m, ROUNDER));
    Value n = subtract(m, rounded, real(m, ROUNDER)), sign = shift_left(m, as_word(m, rounded), 31);
    if (op == OP_SIN)
        sign = word_xor(m, sign, word_and(m, as_word(m, x), word(m, INT32_MIN)));
    else
        n = subtract(m, n, real(m, 0.5));
    Value r = multiply_add(m, n, real(m, -0x1.921fb6p+1), size);
    r = multiply_add(m, n, real(m, 0x1.ee59dap-49), multiply_add(m, n, real(m, 0x1.777a5cp-24), r));
    Value square = multiply(m, r, r);
    Value tail = POLYNOMIAL(m, square, -0.166666582, 0.00833303016, -0.000198068417, 2.59946614e-06);
    Value usual = float_clamp(m, multiply_add(m, multiply(m, tail, square), r, r), -1, 1);
    usual = as_real(m, word_xor(m, as_word(m, usual), sign));
    return library_fallback(m, test(m, size, LLVMRealOGE, 0x1p17), usual, op, x, NULL);
}

/* 2^(y log2 x) for x >= 0. The product needs some 32 bits, so it is formed in f64. */
static Value positive_power(Math m, Value x, Value y) {
    Emitter *e = m.e;
    Math wide = {e, TYPE_F64, m.lanes};
    Split split = split_positive(m, x);
    Value ordinary = word_and(m, test(m, x, LLVMRealOGT, 0), test(m, x, LLVMRealOLT, INFINITY));
    Value edge = choose(m, test(m, x, LLVMRealOEQ, 0), real(m, -INFINITY), x);
    Value exponent = emit_convert(e, choose(m, ordinary, split.exponent, edge), TYPE_F32, TYPE_F64);
    Value f = emit_convert(e, split.fraction, TYPE_F32, TYPE_F64);
    Value slope =
        POLYNOMIAL(wide, f, 1.4426950408923287, -0.72134751956930798, 0.48089834396257791,
                   -0.3606739786156099, 0.2885394416342757, -0.24043366040025504, 0.20607597734669314,
                   -0.18080606387597381, 0.16089115853573152, -0.1374611043869679, 0.12356338839322512,
                   -0.16610526565651595, 0.1575399654602897);
    Value t = multiply(wide, multiply_add(wide, slope, f, exponent), emit_convert(e, y, TYPE_F32, TYPE_F64));
    t = float_clamp(wide, t, -250, 250);
    Value rounded = add(m, emit_convert(e, t, TYPE_F64, TYPE_F32), real(m, ROUNDER + 2 * BIAS));
    Value n = emit_convert(e, subtract(m, rounded, real(m, ROUNDER + 2 * BIAS)), TYPE_F32, TYPE_F64);
    Value near = exp2_near_zero(m, emit_convert(e, subtract(wide, t, n), TYPE_F64, TYPE_F32));
    Value both = as_word(m, rounded), first = shift_right(m, both, 1), second = word_subtract(m, both, first);
    return multiply(m, multiply(m, near, exponent_field(m, first)), exponent_field(m, second));
}

/* With the special cases of C's pow. */
static Value power(Math m, Value x, Value y) {
    Value size = magnitude(m, x), result = positive_power(m, size, y), half = multiply(m, y, real(m, 0.5));
    Value one = word_or(m, test(m, y, LLVMRealOEQ, 0), test(m, x, LLVMRealOEQ, 1));
    Value whole = LLVMBuildFCmp(m.e->builder, LLVMRealOEQ, call1(m, "llvm.floor", y), y, "");
    Value odd =
        word_and(m, whole, LLVMBuildFCmp(m.e->builder, LLVMRealUNE, call1(m, "llvm.floor", half), half, ""));
    Value negative = word_and(m, test(m, x, LLVMRealOLT, 0), test(m, x, LLVMRealOGT, -INFINITY));
    result = choose(m, test(m, size, LLVMRealOEQ, 1), size, result);
    result = choose(m, odd, with_sign(m, result, x), result);
    result = choose(m, word_and(m, negative, LLVMBuildNot(m.e->builder, whole, "")), real(m, NAN), result);
    return choose(m, one, real(m, 1), result);
}

Value inline_function(Math m, Op op, Value a, Value b) {
    switch (op) {
    case OP_EXP: return exponential(m, a);
    case OP_EXPM1: return exponential_minus_one(m, a);
    case OP_LOG: return logarithm(m, a);
    case OP_LOG1P: return logarithm_plus_one(m, a);
    case OP_TANH: return hyperbolic_tangent(m, a);
    case OP_LOGISTIC: return logistic(m, a);
    case OP_ERF: return error_function(m, a);
    case OP_SIN:
    case OP_COS: return sine_or_cosine(m, op, a);
    case OP_POWER: return power(m, a, b);
    default: return NULL;
    }
}
