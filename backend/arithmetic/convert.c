/* Conversions between real types. Floats round once, to nearest even; into an integer they truncate and
 * saturate, with NaN as 0; integers wrap. A narrow float that the processor does not know is coded and
 * decoded with integer ops, from its FloatFormat, by way of f32. */
#include "backend/arithmetic/math.h"

#include <math.h>

enum { MANTISSA_BITS = 23, BIAS = 127 };

/* Adds what carries into the kept bits exactly when the `dropped` low bits round up. */
static Value add_rounding(Math m, Value bits, int dropped) {
    Value last_kept = word_and(m, shift_right(m, bits, dropped), word(m, 1));
    return word_add(m, bits, word_add(m, last_kept, word(m, (INT64_C(1) << (dropped - 1)) - 1)));
}

static int sign_bit(FloatFormat format) {
    return 1 << (format.exponent_bits + format.mantissa_bits);
}

static Value decode(Math m, FloatFormat format, Value code) {
    int sign = sign_bit(format), one = 1 << format.mantissa_bits;
    Value size = word_and(m, code, word(m, sign - 1));
    Value shifted = shift_left(m, size, MANTISSA_BITS - format.mantissa_bits);
    Value normal = as_real(m, word_add(m, shifted, word(m, (int64_t)(BIAS - format.bias) << MANTISSA_BITS)));
    Value tiny = real(m, ldexp(1, -format.bias)); /* without a mantissa, code 0 is the least power of two */
    if (format.mantissa_bits)
        tiny = multiply(m, LLVMBuildSIToFP(m.e->builder, size, LLVMTypeOf(normal), ""),
                        real(m, ldexp(1, 1 - format.bias - format.mantissa_bits)));
    Value value = choose(m, word_test(m, size, LLVMIntSLT, one), tiny, normal);
    if (format.specials == SPECIALS_IEEE)
        value = choose(m, word_test(m, size, LLVMIntSGE, sign - one),
                       as_real(m, word_or(m, shifted, as_word(m, real(m, INFINITY)))), value);
    if (format.specials == SPECIALS_NAN_ONES)
        value = choose(m, word_test(m, size, LLVMIntEQ, sign - 1), real(m, NAN), value);
    if (format.specials == SPECIALS_NAN_SIGN)
        value = choose(m, word_test(m, code, LLVMIntEQ, sign), real(m, NAN), value);
    if (!format.has_sign) return value;
    Value top =
        shift_left(m, word_and(m, code, word(m, sign)), 31 - format.exponent_bits - format.mantissa_bits);
    return as_real(m, word_or(m, as_word(m, value), top));
}

/* The code of |x|, as if the exponent had no upper bound. */
static Value encode_magnitude(Math m, FloatFormat format, Value x) {
    Value size = magnitude(m, x), bits = as_word(m, size);
    if (!format.mantissa_bits) { /* halves round up, as does all above code 0, which is 2^-127 */
        Value nearest = shift_right(m, word_add(m, bits, word(m, 1 << (MANTISSA_BITS - 1))), MANTISSA_BITS);
        return choose(m, word_test(m, bits, LLVMIntULE, 1 << (MANTISSA_BITS - 1)), word(m, 0), nearest);
    }
    int dropped = MANTISSA_BITS - format.mantissa_bits;
    Value normal = word_subtract(m, shift_right(m, add_rounding(m, bits, dropped), dropped),
                                 word(m, (int64_t)(BIAS - format.bias) << format.mantissa_bits));
    /* Next to this number, an f32 has the spacing of the format's subnormals. */
    Value rounder = real(m, ldexp(1, 1 - format.bias + dropped));
    Value subnormal = word_subtract(m, as_word(m, add(m, size, rounder)), as_word(m, rounder));
    return choose(m, test(m, size, LLVMRealOLT, ldexp(1, 1 - format.bias)), subnormal, normal);
}

static Value encode(Math m, FloatFormat format, Value x) {
    int top = sign_bit(format), one = 1 << format.mantissa_bits;
    Value code = encode_magnitude(m, format, x);
    if (!format.has_sign)
        return choose(m, word_test(m, as_word(m, x), LLVMIntSGT, 0),
                      call2(m, "llvm.umin", code, word(m, top - 1)), word(m, top - 1));
    Value sign = word_and(m, shift_right_signed(m, as_word(m, x), 31), word(m, top));
    if (format.specials == SPECIALS_NAN_SIGN) {
        Value finite = choose(m, word_test(m, code, LLVMIntEQ, 0), code, word_or(m, code, sign));
        return choose(m, word_test(m, code, LLVMIntSGE, top), word(m, top), finite);
    }
    int largest = format.specials == SPECIALS_IEEE ? top - one : top - 1;
    code = word_or(m, call2(m, "llvm.umin", code, word(m, largest)), sign);
    if (format.specials == SPECIALS_NAN_ONES) return code;
    Value nan = format.specials == SPECIALS_IEEE ? word_or(m, code, word(m, one / 2))
                                                 : word_xor(m, sign, word(m, top));
    return choose(m, is_nan(m, x), nan, code);
}

/* The LLVM type by which the processor converts a narrow float, or NULL. */
static LLVMTypeRef native_type(Emitter *e, Type type, int lanes) {
    if (e->target->gpu && type_bits(type) == 16) return register_type(e, type, lanes);
    if (type != TYPE_F16 || !e->target->has_f16_convert) return NULL;
    LLVMTypeRef half = LLVMHalfTypeInContext(e->context);
    return lanes == 1 ? half : LLVMVectorType(half, lanes);
}

/* A GPU's conversion would first move the upper of a pair down, only to shift it up again. */
static Value widen_bf16_pairs(Math m, Value value) {
    Math pairs = {m.e, TYPE_S32, m.lanes / 2};
    Value both = as_word(pairs, value), *parts = NEW_ARRAY(m.e->arena, Value, m.lanes);
    Value lower = shift_left(pairs, both, 16), upper = word_and(pairs, both, word(pairs, -(1 << 16)));
    for (int i = 0; i < m.lanes; i++) parts[i] = emit_lanes(m.e, i % 2 ? upper : lower, i / 2, 1);
    return as_real(m, emit_join(m.e, m.lanes, parts));
}

static Value widen(Emitter *e, Value value, Type from) {
    Math m = {e, TYPE_F32, value_lanes(value)};
    if (e->target->gpu && from == TYPE_BF16 && m.lanes % 2 == 0) return widen_bf16_pairs(m, value);
    LLVMTypeRef native = native_type(e, from, m.lanes);
    if (native)
        return LLVMBuildFPExt(e->builder, LLVMBuildBitCast(e->builder, value, native, ""),
                              register_type(e, TYPE_F32, m.lanes), "");
    Value code = LLVMBuildZExt(e->builder, value, integer_type(e, 32, m.lanes), "");
    return from == TYPE_BF16 ? as_real(m, shift_left(m, code, 16)) : decode(m, type_float_format(from), code);
}

static Value narrow(Emitter *e, Value x, Type to) {
    Math m = {e, TYPE_F32, value_lanes(x)};
    LLVMTypeRef native = native_type(e, to, m.lanes), type = register_type(e, to, m.lanes);
    if (native) return LLVMBuildBitCast(e->builder, LLVMBuildFPTrunc(e->builder, x, native, ""), type, "");
    if (to != TYPE_BF16) return LLVMBuildTrunc(e->builder, encode(m, type_float_format(to), x), type, "");
    Value bits = as_word(m, x), quiet = word_or(m, bits, word(m, 1 << (MANTISSA_BITS - 1)));
    Value rounded = choose(m, is_nan(m, x), quiet, add_rounding(m, bits, 16));
    return LLVMBuildTrunc(e->builder, shift_right(m, rounded, 16), type, "");
}

/* f64 to f32 toward zero, with the last bit set if any was lost: rounding that again is as good as rounding
 * once. */
static Value round_to_odd(Emitter *e, Value x) {
    Math m = {e, TYPE_F32, value_lanes(x)};
    Value nearest = emit_convert(e, x, TYPE_F64, TYPE_F32),
          back = emit_convert(e, nearest, TYPE_F32, TYPE_F64);
    Value above = LLVMBuildFCmp(e->builder, LLVMRealOGT, magnitude(m, back), magnitude(m, x), "");
    Value inexact = LLVMBuildFCmp(e->builder, LLVMRealONE, back, x, "");
    Value bits = word_subtract(m, as_word(m, nearest), choose(m, above, word(m, 1), word(m, 0)));
    return as_real(m, word_or(m, bits, choose(m, inexact, word(m, 1), word(m, 0))));
}

static Value float_to_float(Emitter *e, Value x, Type from, Type to) {
    LLVMTypeRef type = register_type(e, to, value_lanes(x));
    if (type_bits(from) < 32) return emit_convert(e, widen(e, x, from), TYPE_F32, to);
    if (type_bits(to) < 32) return narrow(e, from == TYPE_F64 ? round_to_odd(e, x) : x, to);
    return LLVMBuildFPCast(e->builder, x, type, "");
}

static Value float_to_integer(Emitter *e, Value x, Type from, Type to) {
    Math m = {e, type_accumulator(from), value_lanes(x)}, result = {e, to, m.lanes};
    x = emit_convert(e, x, from, m.type);
    if (to == TYPE_PRED) return test(m, x, LLVMRealUNE, 0);
    bool is_signed = type_is_signed(to);
    int bits = type_bits(to) - is_signed;
    double limit = ldexp(1, bits);
    LLVMTypeRef type = register_type(e, to, m.lanes);
    x = float_extreme(m, true, choose(m, is_nan(m, x), real(m, 0), x), real(m, is_signed ? -limit : -0.0));
    if (bits <= 16) {
        x = float_extreme(m, false, x, real(m, limit - 1));
        return LLVMBuildTrunc(e->builder, LLVMBuildFPToSI(e->builder, x, integer_type(e, 32, m.lanes), ""),
                              type, "");
    }
    Value inside = (is_signed ? LLVMBuildFPToSI : LLVMBuildFPToUI)(e->builder, x, type, "");
    return choose(m, test(m, x, LLVMRealOGE, limit), word(result, (int64_t)(UINT64_MAX >> (64 - bits))),
                  inside);
}

/* Each byte of the words as the low byte of a 16-bit float whose high byte is `top`. */
static Value under_byte(Math words, Value bytes, int top, Type to) {
    Emitter *e = words.e;
    Value *pairs = NEW_ARRAY(e->arena, Value, 2 * words.lanes);
    for (int i = 0; i < 2 * words.lanes; i++)
        pairs[i] = emit_pick_bytes(e, emit_lanes(e, bytes, i / 2, 1), emit_integer(e, 32, top),
                                   i % 2 ? 0x4342 : 0x4140);
    return as_real((Math){e, to, 4 * words.lanes}, emit_join(e, 2 * words.lanes, pairs));
}

/* Bytes to 16-bit floats on a GPU, four at a time: a byte goes into the significand of a power of two, which
 * is then taken off. bf16 has room for seven bits, so the sign goes into what is taken off. */
static Value bytes_to_halves(Emitter *e, Value a, Type from, Type to) {
    enum { F16_1024 = 0x64, BF16_128 = 0x43, SIGNS = (int32_t)0x80808080 };
    Math m = {e, to, value_lanes(a)}, words = {e, TYPE_S32, m.lanes / 4};
    Value bytes = as_word(words, a);
    bool is_signed = type_is_signed(from);
    if (to == TYPE_F16)
        return subtract(
            m, under_byte(words, word_xor(words, bytes, word(words, is_signed ? SIGNS : 0)), F16_1024, to),
            real(m, is_signed ? 1024 + 128 : 1024));
    Value low = under_byte(words, word_and(words, bytes, word(words, ~SIGNS)), BF16_128, to);
    if (!is_signed) return subtract(m, low, real(m, 128));
    return subtract(m, low, under_byte(words, word_and(words, bytes, word(words, SIGNS)), BF16_128, to));
}

static bool suits_bytes_to_halves(Type from, Type to, int lanes) {
    return lanes % 4 == 0 && type_bytes(from) == 1 &&
           (to == TYPE_F16 || (to == TYPE_BF16 && from != TYPE_U8));
}

static Value integer_to_float(Emitter *e, Value a, Type from, Type to) {
    if (from == TYPE_PRED) return emit_select(e, a, emit_number(e, to, 1), emit_number(e, to, 0));
    if (e->target->gpu && suits_bytes_to_halves(from, to, value_lanes(a)))
        return bytes_to_halves(e, a, from, to);
    /* f32 would round first where a narrow type with its range is still finite. */
    bool rounds_twice =
        type_bits(from) > 16 && type_bits(to) < 32 && type_float_format(to).exponent_bits == 8;
    Math m = {e, to == TYPE_F64 || rounds_twice ? TYPE_F64 : TYPE_F32, value_lanes(a)};
    Value x;
    if (e->target->gpu && m.type == TYPE_F32 && type_bits(from) <= 16) {
        /* A GPU adds eight times as fast as it converts. */
        Value rounder = real(m, 0x1.8p23);
        x = subtract(m, as_real(m, word_add(m, emit_convert(e, a, from, TYPE_S32), as_word(m, rounder))),
                     rounder);
    } else {
        x = (type_is_signed(from) ? LLVMBuildSIToFP : LLVMBuildUIToFP)(e->builder, a,
                                                                       register_type(e, m.type, m.lanes), "");
    }
    return emit_convert(e, x, m.type, to);
}

Value emit_convert(Emitter *e, Value value, Type from, Type to) {
    if (from == to) return value;
    ENSURE(!type_is_complex(from) && !type_is_complex(to));
    if (type_is_float(from))
        return type_is_float(to) ? float_to_float(e, value, from, to) : float_to_integer(e, value, from, to);
    if (type_is_float(to)) return integer_to_float(e, value, from, to);
    int lanes = value_lanes(value);
    if (to == TYPE_PRED) return word_test((Math){e, from, lanes}, value, LLVMIntNE, 0);
    return integer_wrap(
        e, to, LLVMBuildIntCast2(e->builder, value, register_type(e, to, lanes), type_is_signed(from), ""));
}

/* As XLA does: the significand is rounded in place, and what the smaller exponent cannot hold as a normal
 * number becomes zero or infinity. */
Value reduce_precision(Emitter *e, Type type, Value a, int exponent_bits, int mantissa_bits) {
    Math m = {e, type_bits(type) < 16 ? TYPE_F32 : type, value_lanes(a)};
    FloatFormat format = type_float_format(m.type), own = type_float_format(type);
    Value x = emit_convert(e, a, type, m.type);
    if (mantissa_bits >= own.mantissa_bits) mantissa_bits = format.mantissa_bits;
    if (m.type != type && mantissa_bits < own.mantissa_bits) { /* its subnormals are normal in f32 */
        Value rounder = real(m, ldexp(1, 1 - own.bias + MANTISSA_BITS - mantissa_bits)),
              size = magnitude(m, x);
        Value rounded = with_sign(m, subtract(m, add(m, size, rounder), rounder), x);
        x = choose(m, test(m, size, LLVMRealOLT, ldexp(1, 1 - own.bias)), rounded, x);
    }
    int width = type_bits(m.type), dropped = format.mantissa_bits - mantissa_bits;
    int64_t unit = INT64_C(1) << format.mantissa_bits, sizes = INT64_MAX >> (64 - width),
            infinity = sizes & -unit;
    Value original = as_word(m, x), bits = original;
    if (dropped > 0) bits = word_and(m, add_rounding(m, bits, dropped), word(m, -(INT64_C(1) << dropped)));
    if (exponent_bits < own.exponent_bits) {
        int64_t bias = (1 << (exponent_bits - 1)) - 1;
        Value exponent = word_and(m, bits, word(m, infinity)), zero = word_and(m, bits, word(m, ~sizes));
        bits = choose(m, word_test(m, exponent, LLVMIntSGT, (format.bias + bias) * unit),
                      word_or(m, zero, word(m, infinity)), bits);
        bits = choose(m, word_test(m, exponent, LLVMIntSLE, (format.bias - bias) * unit), zero, bits);
    }
    Value nan = word_test(m, word_and(m, original, word(m, sizes)), LLVMIntSGT, infinity);
    return emit_convert(e, as_real(m, choose(m, nan, original, bits)), m.type, type);
}
