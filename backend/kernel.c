/* Wraps a skeleton in a function with the calling convention of runtime/format.h. */
#include "backend/emitter.h"
#include "ir/layout/storage.h"

#include <string.h>

enum {
    BUFFER_ALIGNMENT = 16,
    STREAMING_BYTES = 16 << 20, /* a larger result leaves the last cache before it is read again */
    MAX_TENSOR_MAPS = 16,
    TENSOR_MAP_BYTES = 128,
};

void emit_skeleton(Emitter *e) {
    switch (fusion_kind(e->fusion)) {
    case FUSION_CONTRACT:
        if (e->target->gpu)
            emit_gpu_contract(e);
        else
            emit_cpu_contract(e, e->tile, index_offset(e->pool, e->tile, 1));
        break;
    case FUSION_STREAM:
        (e->kernel->combines ? emit_gpu_combine : e->target->gpu ? emit_gpu_stream : emit_cpu_stream)(e);
        break;
    case FUSION_ROWS: emit_rows(e); break;
    case FUSION_SCATTER: emit_scatter(e); break;
    case FUSION_SORT: emit_sort(e); break;
    case FUSION_PREFIX: emit_prefix(e); break;
    default: fail(internal_error("'%s' is of a kind that has no kernel", e->fusion->name));
    }
}

static int buffer_count(const Instr *fusion) {
    return fusion->operand_count + fusion_result_count(fusion);
}

static int argument_count(const Emitter *e, const LoopPlan *loop) {
    return loop ? loop->arguments.count + loop->self_counting : buffer_count(e->fusion);
}

static Buffer describe_buffer(Value base, const Shape *shape) {
    int bits = layout_element_bits(shape);
    return (Buffer){.base = base,
                    .type = shape->type,
                    .element_bits = bits < 8 ? bits : 0,
                    .alignment = BUFFER_ALIGNMENT};
}

void set_buffers(Emitter *e, const Value *pointers) {
    const Instr *fusion = e->fusion;
    e->operands = NEW_ARRAY(e->arena, Buffer, buffer_count(fusion));
    e->results = e->operands + fusion->operand_count;
    for (int i = 0; i < fusion->operand_count; i++) {
        e->operands[i] = describe_buffer(pointers[i], fusion->operands[i]->shape);
        e->operands[i].invariant = true;
    }
    for (int i = 0; i < fusion_result_count(fusion); i++) {
        const Shape *shape = shape_leaf(fusion->shape, i);
        int shared = fusion_in_place(fusion, i);
        e->results[i] = describe_buffer(pointers[fusion->operand_count + i], shape);
        e->results[i].streaming = !e->target->gpu && shared < 0 && shape_bytes(shape) >= STREAMING_BYTES;
        if (shared >= 0) e->operands[shared].invariant = false;
    }
}

static void begin_function(Emitter *e, const char *name, int count, LLVMTypeRef *parameters) {
    LLVMTypeRef type = LLVMFunctionType(LLVMVoidTypeInContext(e->context), parameters, count, false);
    e->function = LLVMAddFunction(e->module, name, type);
    set_attribute(e->function, LLVMAttributeFunctionIndex, "nounwind", 0);
    LLVMPositionBuilderAtEnd(e->builder, LLVMAppendBasicBlockInContext(e->context, e->function, "entry"));
}

/* ---- CPU ---- */

/* x86's streaming stores are not ordered with the store that tells another thread they are done. */
static void fence_streaming_stores(Emitter *e) {
    bool streams = false;
    for (int i = 0; i < fusion_result_count(e->fusion); i++) streams |= e->results[i].streaming;
    if (streams && strcmp(e->target->architecture, "x86_64") == 0)
        emit_intrinsic(e, "llvm.x86.sse.sfence", 0, NULL, 0, NULL);
}

void emit_cpu_tiles(Emitter *e, const Index *first, const Index *end) {
    if (fusion_kind(e->fusion) == FUSION_CONTRACT) {
        emit_cpu_contract(e, first, end);
        return;
    }
    Loop loop = loop_begin(e, first, end);
    e->tile = loop.counter;
    emit_skeleton(e);
    loop_end(e, &loop);
}

static void emit_cpu_kernel(Emitter *e, const LoopPlan *whole_loop) {
    int count = argument_count(e, whole_loop);
    LLVMTypeRef pointer = LLVMPointerTypeInContext(e->context, 0), i64 = integer_type(e, 64, 1);
    begin_function(e, e->kernel->symbol, 4, (LLVMTypeRef[]){pointer, i64, i64, pointer});
    set_attribute(e->function, 4, "noalias", 0);
    Value *pointers = NEW_ARRAY(e->arena, Value, count);
    for (int i = 0; i < count; i++) {
        Value position = emit_integer(e, 64, i);
        Value entry =
            LLVMBuildInBoundsGEP2(e->builder, pointer, LLVMGetParam(e->function, 0), &position, 1, "");
        pointers[i] = LLVMBuildLoad2(e->builder, pointer, entry, "");
    }
    e->scratch = LLVMGetParam(e->function, 3);
    e->thread = index_constant(e->pool, 0);
    memo_create(e);
    if (whole_loop) {
        emit_loop(e, whole_loop, pointers);
        LLVMBuildRetVoid(e->builder);
        return;
    }

    set_buffers(e, pointers);
    int64_t tiles = max64(e->launch.tiles, 1);
    emit_cpu_tiles(e, emit_variable(e, LLVMGetParam(e->function, 1), 0, tiles - 1),
                   emit_variable(e, LLVMGetParam(e->function, 2), 1, tiles));
    fence_streaming_stores(e);
    LLVMBuildRetVoid(e->builder);
}

/* ---- GPU ---- */

Value emit_tensor_map(Emitter *e, HloxTensorMap map) {
    TensorMaps *maps = &e->kernel->tensor_maps;
    ENSURE(e->target->has_tma && maps->count < MAX_TENSOR_MAPS);
    PUSH(e->arena, *maps, map);
    return LLVMGetParam(e->function, buffer_count(e->fusion) + maps->count - 1);
}

static Value shared_memory(Emitter *e) {
    Value shared = LLVMGetNamedGlobal(e->module, "scratch");
    if (shared) return shared;
    shared = LLVMAddGlobalInAddressSpace(e->module, LLVMArrayType2(integer_type(e, 8, 1), 0), "scratch",
                                         SHARED_SPACE);
    LLVMSetAlignment(shared, 1024);
    return shared;
}

static const Index *special_register(Emitter *e, const char *intrinsic, int64_t count) {
    return emit_variable(e, emit_intrinsic(e, intrinsic, 0, NULL, 0, NULL), 0, max64(count, 1) - 1);
}

/* A function's parameters cannot change, and only the skeleton knows how many tensor maps it wants. So it
 * fills a draft that has the most, and its blocks and attributes then move to the real function. */
static void replace_draft(Emitter *e, int buffers, LLVMTypeRef *parameters) {
    Value draft = e->function;
    int count = buffers + e->kernel->tensor_maps.count;
    LLVMTypeRef type = LLVMFunctionType(LLVMVoidTypeInContext(e->context), parameters, count, false);
    e->function = LLVMAddFunction(e->module, e->kernel->symbol, type);
    LLVMSetFunctionCallConv(e->function, LLVMPTXKernelCallConv);
    for (LLVMBasicBlockRef block; (block = LLVMGetFirstBasicBlock(draft));) {
        LLVMRemoveBasicBlockFromParent(block);
        LLVMAppendExistingBasicBlock(e->function, block);
    }
    int attribute_count = (int)LLVMGetAttributeCountAtIndex(draft, LLVMAttributeFunctionIndex);
    LLVMAttributeRef *attributes = NEW_ARRAY(e->arena, LLVMAttributeRef, attribute_count);
    LLVMGetAttributesAtIndex(draft, LLVMAttributeFunctionIndex, attributes);
    for (int i = 0; i < attribute_count; i++)
        LLVMAddAttributeAtIndex(e->function, LLVMAttributeFunctionIndex, attributes[i]);
    for (int i = 0; i < count; i++)
        LLVMReplaceAllUsesWith(LLVMGetParam(draft, i), LLVMGetParam(e->function, i));
    LLVMDeleteFunction(draft);

    unsigned by_value = LLVMGetEnumAttributeKindForName("byval", strlen("byval"));
    LLVMTypeRef map = LLVMArrayType2(integer_type(e, 8, 1), TENSOR_MAP_BYTES);
    for (int position = buffers + 1; position <= count; position++) {
        LLVMAddAttributeAtIndex(e->function, position, LLVMCreateTypeAttribute(e->context, by_value, map));
        set_attribute(e->function, position, "align", 64);
        set_text_attribute(e->function, position, "nvvm.grid_constant", "");
    }
}

static void emit_gpu_kernel(Emitter *e, const LoopPlan *whole_loop) {
    int buffers = argument_count(e, whole_loop), most = buffers + MAX_TENSOR_MAPS;
    LLVMTypeRef *parameters = NEW_ARRAY(e->arena, LLVMTypeRef, most);
    for (int i = 0; i < most; i++)
        parameters[i] = LLVMPointerTypeInContext(e->context, i < buffers ? GLOBAL_SPACE : 0);
    begin_function(e, "draft", most, parameters);
    set_text_attribute(e->function, LLVMAttributeFunctionIndex, "nvvm.reqntid",
                       arena_printf(e->arena, "%d", e->launch.threads));
    if (e->target->spills_for_occupancy)
        set_text_attribute(e->function, LLVMAttributeFunctionIndex, "nvvm.minctasm", "1");
    if (e->options->flush_subnormals)
        set_text_attribute(e->function, LLVMAttributeFunctionIndex, "denormal-fp-math-f32",
                           "preserve-sign,preserve-sign");
    Value *pointers = NEW_ARRAY(e->arena, Value, most);
    LLVMGetParams(e->function, pointers);
    /* A kernel that multiplies matrices first sets its barriers up. */
    bool awaits_later =
        !whole_loop && !e->kernel->combines &&
        (fusion_kind(e->fusion) == FUSION_CONTRACT || fusion_kind(e->fusion) == FUSION_STREAM);
    if (!awaits_later) emit_await_launch(e, buffers, pointers);
    if (!whole_loop) set_buffers(e, pointers);
    e->scratch = shared_memory(e);
    memo_create(e);

    e->tile = special_register(e, "llvm.nvvm.read.ptx.sreg.ctaid.x", e->launch.tiles);
    e->thread = special_register(e, "llvm.nvvm.read.ptx.sreg.tid.x", e->launch.threads);
    if (whole_loop)
        emit_loop(e, whole_loop, pointers);
    else
        emit_skeleton(e);
    LLVMBuildRetVoid(e->builder);
    replace_draft(e, buffers, parameters);
}

Status emit_kernel(Emitter *e, const BufferPlan *buffers, const Instr *fusion, Kernel *kernel) {
    LoopPlan *loop = loop_is_kernel(fusion) ? NEW(e->arena, LoopPlan) : NULL;
    TRY(loop ? loop_plan(e->arena, e->target, buffers, fusion, loop)
             : fusion_launch(e->arena, e->target, fusion, &kernel->launch));
    if (loop) kernel->launch = loop->launch;
    if (kernel->combines)
        kernel->launch = (Launch){kernel->launch.combining_tiles, kernel->launch.combining_threads};
    e->fusion = fusion;
    e->kernel = kernel;
    e->launch = kernel->launch;
    e->pool = index_pool_create(e->arena);
    (e->target->gpu ? emit_gpu_kernel : emit_cpu_kernel)(e, loop);
    return OK;
}
