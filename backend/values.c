/* LLVM types, constants, and the shapes of vectors. */
#include "backend/emitter.h"

#include <string.h>

static LLVMTypeRef scalar_type(Emitter *e, Type type) {
    if (type == TYPE_PRED) return LLVMInt1TypeInContext(e->context);
    if (type == TYPE_F32) return LLVMFloatTypeInContext(e->context);
    if (type == TYPE_F64) return LLVMDoubleTypeInContext(e->context);
    if (type == TYPE_F16 && e->target->gpu) return LLVMHalfTypeInContext(e->context);
    if (type == TYPE_BF16 && e->target->gpu) return LLVMBFloatTypeInContext(e->context);
    ENSURE(type_bits(type) > 0);
    return LLVMIntTypeInContext(e->context, 8 * type_bytes(type));
}

static LLVMTypeRef with_lanes(LLVMTypeRef scalar, int lanes) {
    return lanes == 1 ? scalar : LLVMVectorType(scalar, lanes);
}

LLVMTypeRef register_type(Emitter *e, Type type, int lanes) {
    return with_lanes(scalar_type(e, type), lanes);
}

LLVMTypeRef integer_type(Emitter *e, int bits, int lanes) {
    return with_lanes(LLVMIntTypeInContext(e->context, bits), lanes);
}

int value_lanes(Value value) {
    LLVMTypeRef type = LLVMTypeOf(value);
    return LLVMGetTypeKind(type) == LLVMVectorTypeKind ? (int)LLVMGetVectorSize(type) : 1;
}

Value emit_integer(Emitter *e, int bits, int64_t number) {
    uint64_t mask = bits < 64 ? (UINT64_C(1) << bits) - 1 : UINT64_MAX;
    return LLVMConstInt(integer_type(e, bits, 1), (uint64_t)number & mask, bits > 64);
}

Value emit_permute(Emitter *e, Value a, Value b, int count, const int *from) {
    Value *mask = NEW_ARRAY(e->arena, Value, count);
    for (int i = 0; i < count; i++)
        mask[i] = from[i] < 0 ? LLVMGetPoison(integer_type(e, 32, 1)) : emit_integer(e, 32, from[i]);
    if (!b) b = LLVMGetPoison(LLVMTypeOf(a));
    return LLVMBuildShuffleVector(e->builder, a, b, LLVMConstVector(mask, count), "");
}

Value emit_splat(Emitter *e, Value value, int lanes) {
    if (value_lanes(value) == lanes) return value;
    ENSURE(value_lanes(value) == 1);
    Value empty = LLVMGetPoison(LLVMVectorType(LLVMTypeOf(value), lanes));
    Value first = LLVMBuildInsertElement(e->builder, empty, value, emit_integer(e, 32, 0), "");
    return LLVMBuildShuffleVector(e->builder, first, empty, LLVMConstNull(integer_type(e, 32, lanes)), "");
}

Value emit_resize(Emitter *e, Value value, int first, int lanes) {
    int *from = NEW_ARRAY(e->arena, int, lanes), have = value_lanes(value);
    for (int i = 0; i < lanes; i++) from[i] = first + i < have ? first + i : have;
    return emit_permute(e, value, LLVMConstNull(LLVMTypeOf(value)), lanes, from);
}

Value emit_lanes(Emitter *e, Value value, int first, int count) {
    int lanes = value_lanes(value);
    if (lanes == 1) return emit_splat(e, value, count);
    ENSURE(first + count <= lanes);
    if (count == 1) return LLVMBuildExtractElement(e->builder, value, emit_integer(e, 32, first), "");
    return count == lanes ? value : emit_resize(e, value, first, count);
}

static Value join_scalars(Emitter *e, int count, const Value *parts) {
    Value whole = LLVMGetPoison(LLVMVectorType(LLVMTypeOf(parts[0]), count));
    for (int i = 0; i < count; i++)
        whole = LLVMBuildInsertElement(e->builder, whole, parts[i], emit_integer(e, 32, i), "");
    return whole;
}

static Value widen_vector(Emitter *e, Value value, int lanes) {
    if (value_lanes(value) == 1) return emit_splat(e, value, lanes);
    return value_lanes(value) == lanes ? value : emit_resize(e, value, 0, lanes);
}

Value emit_join(Emitter *e, int count, const Value *parts) {
    if (count == 1) return parts[0];
    bool scalars = true;
    for (int i = 0; i < count; i++) scalars &= value_lanes(parts[i]) == 1;
    if (scalars) return join_scalars(e, count, parts);
    int half = (count + 1) / 2;
    Value low = emit_join(e, half, parts), high = emit_join(e, count - half, parts + half);
    int low_lanes = value_lanes(low), total = low_lanes + value_lanes(high);
    int width = (int)max64(low_lanes, value_lanes(high)), *from = NEW_ARRAY(e->arena, int, total);
    for (int i = 0; i < total; i++) from[i] = i < low_lanes ? i : width + i - low_lanes;
    return emit_permute(e, widen_vector(e, low, width), widen_vector(e, high, width), total, from);
}

/* Rounds of interleaving within groups of 16 bytes, then of exchanging whole groups: on x86 and aarch64 each
 * shuffle is then one instruction. */
void emit_transpose(Emitter *e, Type type, int count, Value *rows) {
    int group = (int)min64(count, max64(1, 16 / type_bytes(type)));
    int *from = NEW_ARRAY(e->arena, int, count);
    Value *next = NEW_ARRAY(e->arena, Value, count);
    for (int i = 0; i < count; i++) rows[i] = emit_splat(e, rows[i], count);
    for (int round = 1; round < group; round *= 2) {
        for (int row = 0; row < count; row++) {
            int pair = row / group * group + row % group / 2, upper = row % 2 * group / 2;
            for (int i = 0; i < count; i++)
                from[i] = i % 2 * count + i / group * group + upper + i % group / 2;
            next[row] = emit_permute(e, rows[pair], rows[pair + group / 2], count, from);
        }
        memcpy(rows, next, count * sizeof(Value));
    }
    for (int bit = group; bit < count; bit *= 2) {
        for (int row = 0; row < count; row++) {
            for (int i = 0; i < count; i++) from[i] = (i & bit ? count : 0) + (i & ~bit) + (row & bit);
            next[row] = emit_permute(e, rows[row & ~bit], rows[row | bit], count, from);
        }
        memcpy(rows, next, count * sizeof(Value));
    }
}

Value emit_select(Emitter *e, Value condition, Value on_true, Value on_false) {
    int lanes = (int)max64(value_lanes(condition), max64(value_lanes(on_true), value_lanes(on_false)));
    on_true = emit_splat(e, on_true, lanes);
    on_false = emit_splat(e, on_false, lanes);
    return LLVMBuildSelect(e->builder, condition, on_true, on_false, "");
}

Value emit_constant(Emitter *e, Type type, const void *element) {
    if (type == TYPE_PRED) return emit_integer(e, 1, element_to_int(type, element));
    int bits = 8 * type_bytes(type);
    if (type_is_integer(type)) return emit_integer(e, bits, element_to_int(type, element));
    uint64_t words[2] = {0, 0};
    memcpy(words, element, type_bytes(type));
    Value pattern = LLVMConstIntOfArbitraryPrecision(integer_type(e, bits, 1), bits > 64 ? 2 : 1, words);
    return LLVMConstBitCast(pattern, scalar_type(e, type));
}

Value emit_number(Emitter *e, Type type, double number) {
    uint64_t element[2] = {0, 0};
    element_from_double(type_component(type), element, number);
    return emit_constant(e, type, element);
}

Value emit_call(Emitter *e, Value function, int count, Value *arguments) {
    Value call = LLVMBuildCall2(e->builder, LLVMGlobalGetValueType(function), function, arguments, count, "");
    LLVMSetInstructionCallConv(call, LLVMGetFunctionCallConv(function));
    return call;
}

Value emit_intrinsic(Emitter *e, const char *name, int overload_count, LLVMTypeRef *overloads, int count,
                     Value *arguments) {
    unsigned id = LLVMLookupIntrinsicID(name, strlen(name));
    if (!id) fail(internal_error("LLVM has no intrinsic '%s'", name));
    if (!LLVMIntrinsicIsOverloaded(id) != !overload_count)
        fail(internal_error("the intrinsic '%s' was given %d types", name, overload_count));
    return emit_call(e, LLVMGetIntrinsicDeclaration(e->module, id, overloads, overload_count), count,
                     arguments);
}

Value emit_pick_bytes(Emitter *e, Value a, Value b, int picks) {
    return emit_intrinsic(e, "llvm.nvvm.prmt", 0, NULL, 3, (Value[]){a, b, emit_integer(e, 32, picks)});
}

Value emit_any(Emitter *e, Value condition) {
    LLVMTypeRef type = LLVMTypeOf(condition);
    if (value_lanes(condition) == 1) return condition;
    return emit_intrinsic(e, "llvm.vector.reduce.or", 1, &type, 1, &condition);
}

void set_attribute(Value function, int position, const char *name, uint64_t number) {
    LLVMContextRef context = LLVMGetTypeContext(LLVMTypeOf(function));
    unsigned kind = LLVMGetEnumAttributeKindForName(name, strlen(name));
    ENSURE(kind);
    LLVMAddAttributeAtIndex(function, position, LLVMCreateEnumAttribute(context, kind, number));
}

void set_text_attribute(Value function, int position, const char *name, const char *text) {
    LLVMContextRef context = LLVMGetTypeContext(LLVMTypeOf(function));
    LLVMAddAttributeAtIndex(function, position,
                            LLVMCreateStringAttribute(context, name, strlen(name), text, strlen(text)));
}
