/* What the threads of a block do together: barriers, and shuffles within a warp. */
#include "backend/nvptx/assembly.h"

enum { WORD_BITS = 32, WHOLE_WARP = -1, LAST_LANE = 31 };

void emit_barrier(Emitter *e) {
    if (e->team) {
        Value arguments[] = {emit_index(e, index_offset(e->pool, e->team, 1), 32),
                             emit_integer(e, 32, e->launch.threads)};
        emit_intrinsic(e, "llvm.nvvm.barrier.cta.sync.aligned.count", 0, NULL, 2, arguments);
        return;
    }
    Value barrier = LLVMConstInt(LLVMInt32TypeInContext(e->context), 0, false);
    emit_intrinsic(e, "llvm.nvvm.barrier.cta.sync.aligned.all", 0, NULL, 1, &barrier);
}

void emit_await_launch(Emitter *e, int count, Value *pointers) {
    if (!e->target->has_dependent_launch) return;
    e->kernel->flags |= HLOX_DEPENDENT_LAUNCH;
    /* ptxas may move an ld.global.nc above the wait, but not above an exit; no grid has a second row. */
    emit_ptx(e, "{\n\t.reg .pred never;\n\t.reg .u32 rows;\n\tgriddepcontrol.wait;\n\t"
                "mov.u32 rows, %nctaid.y;\n\tsetp.ne.u32 never, rows, 1;\n\t@never exit;\n\t}");
    /* Blocks that wait would take room from a grid that fills the chip; its exit lets them in instead. */
    if (e->launch.tiles <= e->target->processors) emit_ptx(e, "griddepcontrol.launch_dependents;");
    /* LLVM may move an invariant load past anything but the making of its address. */
    for (int i = 0; i < count; i++)
        emit_assembly(e, (Assembly){"", 1, LLVMTypeOf(pointers[i]), &pointers[i], true});
}

static Value shuffle_word(Emitter *e, Shuffle how, Value word, Value distance) {
    static const char *const names[] = {[SHUFFLE_XOR] = "llvm.nvvm.shfl.sync.bfly.i32",
                                        [SHUFFLE_UP] = "llvm.nvvm.shfl.sync.up.i32",
                                        [SHUFFLE_DOWN] = "llvm.nvvm.shfl.sync.down.i32",
                                        [SHUFFLE_FROM] = "llvm.nvvm.shfl.sync.idx.i32"};
    LLVMTypeRef i32 = LLVMTypeOf(word);
    /* The last argument is the lane past which a thread keeps its own value. */
    Value arguments[] = {LLVMConstInt(i32, (unsigned long long)WHOLE_WARP, true), word, distance,
                         LLVMConstInt(i32, how == SHUFFLE_UP ? 0 : LAST_LANE, false)};
    return emit_intrinsic(e, names[how], 0, NULL, COUNT_OF(arguments), arguments);
}

static unsigned scalar_bits(LLVMTypeRef type) {
    switch (LLVMGetTypeKind(type)) {
    case LLVMHalfTypeKind:
    case LLVMBFloatTypeKind: return 16;
    case LLVMFloatTypeKind: return 32;
    case LLVMDoubleTypeKind: return 64;
    default: return LLVMGetIntTypeWidth(type);
    }
}

Value emit_shuffle(Emitter *e, Shuffle how, Value value, Value distance) {
    LLVMBuilderRef b = e->builder;
    LLVMTypeRef type = LLVMTypeOf(value), i32 = LLVMInt32TypeInContext(e->context);
    int lanes = value_lanes(value);
    unsigned bits =
        scalar_bits(LLVMGetTypeKind(type) == LLVMVectorTypeKind ? LLVMGetElementType(type) : type) *
        (unsigned)lanes;
    unsigned words = (bits + WORD_BITS - 1) / WORD_BITS;
    LLVMTypeRef exact = LLVMIntTypeInContext(e->context, bits),
                padded = LLVMIntTypeInContext(e->context, words * WORD_BITS);
    if (bits % WORD_BITS) value = LLVMBuildZExt(b, LLVMBuildBitCast(b, value, exact, ""), padded, "");
    value = LLVMBuildBitCast(b, value, LLVMVectorType(i32, words), "");
    for (unsigned i = 0; i < words; i++) {
        Value position = LLVMConstInt(i32, i, false);
        Value word = shuffle_word(e, how, LLVMBuildExtractElement(b, value, position, ""), distance);
        value = LLVMBuildInsertElement(b, value, word, position, "");
    }
    if (bits % WORD_BITS) value = LLVMBuildTrunc(b, LLVMBuildBitCast(b, value, padded, ""), exact, "");
    return LLVMBuildBitCast(b, value, type, "");
}

void emit_warp_barrier(Emitter *e) {
    emit_intrinsic(e, "llvm.nvvm.bar.warp.sync", 0, NULL, 1, (Value[]){emit_integer(e, 32, WHOLE_WARP)});
}

Value emit_ballot(Emitter *e, Value condition) {
    return emit_intrinsic(e, "llvm.nvvm.vote.ballot.sync", 0, NULL, 2,
                          (Value[]){emit_integer(e, 32, WHOLE_WARP), condition});
}

/* `match.any` takes a step for each distinct value, and so is slower than a vote on each bit. LLVM would test
 * each bit twice. */
Value emit_match(Emitter *e, Value word, int bits) {
    Text text = {e->arena};
    text_printf(&text, "{\n\t.reg .pred set;\n\t.reg .b32 voters, peers;\n\tmov.b32 peers, -1;\n");
    for (int bit = 0; bit < bits; bit++)
        text_printf(&text,
                    "\tand.b32 voters, $1, %d;\n\tsetp.ne.u32 set, voters, 0;\n"
                    "\tvote.sync.ballot.b32 voters, set, -1;\n\t@!set not.b32 voters, voters;\n"
                    "\tand.b32 peers, peers, voters;\n",
                    1 << bit);
    text_printf(&text, "\tmov.b32 $0, peers;\n\t}");
    Value peers;
    emit_assembly(
        e, (Assembly){text.chars, 1, LLVMTypeOf(word), &peers, .argument_count = 1, .arguments = &word});
    return peers;
}

Value emit_count_before(Emitter *e, Value threads) {
    Value before = emit_intrinsic(e, "llvm.nvvm.read.ptx.sreg.lanemask.lt", 0, NULL, 0, NULL);
    return emit_unary(e, OP_POPCNT, TYPE_U32, LLVMBuildAnd(e->builder, threads, before, ""));
}
