/* The mathematical functions that are not emitted inline come from libclc. The build cuts out those that
 * backend/meson.build lists, as scalars and as vectors of 32 bytes, and they are embedded here as bitcode. A
 * function is compiled once for each unit that calls it. */
#include "backend/arithmetic/library.h"
#include "backend/arithmetic/math.h"
#include "ir/embed.h"

#include <llvm-c/BitReader.h>
#include <llvm-c/Linker.h>
#include <llvm-c/Target.h>
#include <string.h>

EMBED_FILE(library, LIBRARY_BITCODE);

static const char *const names[OP_COUNT] = {
    [OP_CBRT] = "cbrt",   [OP_EXP] = "exp",     [OP_EXPM1] = "expm1", [OP_LOG] = "log",
    [OP_LOG1P] = "log1p", [OP_ERF] = "erf",     [OP_SIN] = "sin",     [OP_COS] = "cos",
    [OP_TAN] = "tan",     [OP_TANH] = "tanh",   [OP_SINH] = "sinh",   [OP_COSH] = "cosh",
    [OP_ASIN] = "asin",   [OP_ACOS] = "acos",   [OP_ASINH] = "asinh", [OP_ACOSH] = "acosh",
    [OP_ATANH] = "atanh", [OP_ATAN2] = "atan2", [OP_POWER] = "pow",
};

/* By its mangled name: `_Z3powDv8_fS_` is pow(float8, float8). */
static Value declare(Math m, Op op, int arity, int lanes) {
    Emitter *e = m.e;
    if (!names[op]) fail(internal_error("%s is not defined on %s", op_name(op), type_name(m.type)));
    const char *scalar = m.type == TYPE_F32 ? "f" : "d";
    const char *first = lanes == 1 ? scalar : arena_printf(e->arena, "Dv%d_%s", lanes, scalar);
    const char *second = lanes == 1 ? scalar : "S_";
    const char *name =
        arena_printf(e->arena, "_Z%zu%s%s%s", strlen(names[op]), names[op], first, arity == 2 ? second : "");
    Value function = LLVMGetNamedFunction(e->module, name);
    if (function) return function;
    LLVMTypeRef type = register_type(e, m.type, lanes);
    return LLVMAddFunction(e->module, name,
                           LLVMFunctionType(type, (LLVMTypeRef[]){type, type}, arity, false));
}

static Value call_in_parts(Math m, Op op, Value a, Value b) {
    Emitter *e = m.e;
    int width = e->target->gpu || m.lanes == 1 ? 1 : 32 / type_bytes(m.type), arity = b ? 2 : 1;
    int count = (int)ceil_div(m.lanes, width);
    Value function = declare(m, op, arity, width), *parts = NEW_ARRAY(e->arena, Value, count);
    for (int part = 0; part < count; part++) {
        Value arguments[] = {a, b};
        for (int i = 0; i < arity; i++)
            arguments[i] = width == 1 ? emit_lanes(e, arguments[i], part, 1)
                                      : emit_resize(e, arguments[i], part * width, width);
        parts[part] = emit_call(e, function, arity, arguments);
    }
    return emit_lanes(e, emit_join(e, count, parts), 0, m.lanes);
}

/* libclc's hyperbolic functions index a table with a large or NaN argument, its pow overflows within for a
 * huge exponent, and several functions lose the sign of zero. The limits here are past where results still
 * change. */
Value library_function(Math m, Op op, Value a, Value b) {
    if (op == OP_POWER) return call_in_parts(m, op, a, float_clamp(m, b, -0x1p64, 0x1p64));
    Value result;
    if (op == OP_SINH || op == OP_COSH) {
        Value tame = choose(m, is_nan(m, a), real(m, 0), float_clamp(m, a, -720, 720));
        result = choose(m, is_nan(m, a), a, call_in_parts(m, op, tame, NULL));
    } else {
        result = call_in_parts(m, op, a, b);
    }
    bool keeps_zero = op == OP_EXPM1 || op == OP_ERF || op == OP_SIN || op == OP_TAN || op == OP_ASIN;
    return keeps_zero ? choose(m, test(m, a, LLVMRealOEQ, 0), a, result) : result;
}

Value library_fallback(Math m, Value hard, Value fast, Op op, Value a, Value b) {
    Emitter *e = m.e;
    Value result = emit_local(e, LLVMTypeOf(fast));
    local_set(e, result, fast);
    Branch branch = if_rarely(e, emit_any(e, hard));
    local_set(e, result, choose(m, hard, library_function(m, op, a, b), fast));
    if_end(e, &branch);
    return local_get(e, result);
}

static bool is_library_function(Value function) {
    size_t length;
    const char *name = LLVMGetValueName2(function, &length);
    return length > 2 && memcmp(name, "_Z", 2) == 0;
}

static void remove_attribute(Value function, const char *name) {
    LLVMRemoveStringAttributeAtIndex(function, LLVMAttributeFunctionIndex, name, strlen(name));
}

Status library_link(LLVMModuleRef module) {
    bool needed = false;
    for (Value f = LLVMGetFirstFunction(module); f; f = LLVMGetNextFunction(f))
        needed |= is_library_function(f);
    if (!needed) return OK;

    /* Read lazily, and linked as linkonce, only the functions that are called are ever parsed. */
    size_t size = (uintptr_t)library_end - (uintptr_t)library_start;
    LLVMMemoryBufferRef bitcode = LLVMCreateMemoryBufferWithMemoryRange(library_start, size, "libclc", false);
    LLVMModuleRef library;
    if (LLVMGetBitcodeModuleInContext2(LLVMGetModuleContext(module), bitcode, &library))
        return internal_error("cannot read the embedded libclc");
    LLVMSetTarget(library, LLVMGetTarget(module));
    LLVMSetModuleDataLayout(library, LLVMGetModuleDataLayout(module));
    for (Value f = LLVMGetFirstFunction(library); f; f = LLVMGetNextFunction(f))
        if (is_library_function(f)) LLVMSetLinkage(f, LLVMLinkOnceODRLinkage);
    if (LLVMLinkModules2(module, library)) return internal_error("cannot link libclc");

    for (Value f = LLVMGetFirstFunction(module); f; f = LLVMGetNextFunction(f)) {
        if (!is_library_function(f)) continue;
        if (LLVMIsDeclaration(f)) return internal_error("the embedded libclc lacks a function");
        LLVMSetLinkage(f, LLVMInternalLinkage);
        remove_attribute(f, "target-features");
        remove_attribute(f, "frame-pointer");
    }
    return OK;
}
