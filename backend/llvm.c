/* Drives LLVM. The emitters write vector code much as it should run, so a few cleaning passes do. */
#include "backend/llvm.h"
#include "backend/arithmetic/library.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/ErrorHandling.h>
#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <pthread.h>
#include <string.h>

static const char pipeline[] =
    "function(sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm),early-cse)";

/* LLVM's handler of fatal errors takes no argument of ours, and must not return. */
static _Thread_local Unit *current_unit;

static void on_fatal_error(const char *reason) {
    if (current_unit) current_unit->broken = true;
    fail(internal_error("LLVM: %s", reason));
}

static void on_diagnostic(LLVMDiagnosticInfoRef info, void *context) {
    Unit *unit = context;
    if (LLVMGetDiagInfoSeverity(info) != LLVMDSError || unit->diagnostic) return;
    char *text = LLVMGetDiagInfoDescription(info);
    unit->diagnostic = internal_error("LLVM: %s", text);
    LLVMDisposeMessage(text);
}

#define INITIALIZE(Family)                                                                                   \
    LLVMInitialize##Family##TargetInfo();                                                                    \
    LLVMInitialize##Family##Target();                                                                        \
    LLVMInitialize##Family##TargetMC();                                                                      \
    LLVMInitialize##Family##AsmPrinter()

static void initialize(void) {
    INITIALIZE(X86);
    INITIALIZE(AArch64);
    INITIALIZE(NVPTX);
    /* CPUs reorder instructions themselves, and the emitters' own order needs the fewest registers. */
    LLVMParseCommandLineOptions(2, (const char *[]){"hloc", "-enable-misched=false"}, NULL);
    LLVMInstallFatalErrorHandler(on_fatal_error);
}

static void unit_destroy(void *object) {
    Unit *unit = object;
    current_unit = NULL;
    status_destroy(unit->diagnostic);
    if (unit->broken) return;
    if (unit->builder) LLVMDisposeBuilder(unit->builder);
    if (unit->machine) LLVMDisposeTargetMachine(unit->machine);
    if (unit->context) LLVMContextDispose(unit->context); /* and its module */
}

/* Takes over LLVM's message. */
static Status llvm_error(const char *what, char *message) {
    Status status = internal_error("%s: %.2000s", what, message);
    LLVMDisposeMessage(message);
    return status;
}

Unit *unit_create(Arena *arena, const Target *target) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialize);
    ENSURE(target->triple);
    Unit *unit = NEW(arena, Unit);
    arena_defer(arena, unit_destroy, unit);
    current_unit = unit;

    LLVMTargetRef family;
    char *message;
    if (LLVMGetTargetFromTriple(target->triple, &family, &message)) fail(llvm_error("LLVM", message));
    unit->machine = LLVMCreateTargetMachine(family, target->triple, target->chip, target->features,
                                            LLVMCodeGenLevelLess, LLVMRelocPIC, LLVMCodeModelDefault);
    unit->context = LLVMContextCreate();
    LLVMContextSetDiagnosticHandler(unit->context, on_diagnostic, unit);
    unit->builder = LLVMCreateBuilderInContext(unit->context);
    unit->module = LLVMModuleCreateWithNameInContext("hloc", unit->context);
    LLVMSetTarget(unit->module, target->triple);
    LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(unit->machine);
    LLVMSetModuleDataLayout(unit->module, layout);
    LLVMDisposeTargetData(layout);
    return unit;
}

static Status verify(Unit *unit) {
    char *message;
    if (LLVMVerifyModule(unit->module, LLVMReturnStatusAction, &message))
        return llvm_error("the generated LLVM IR is invalid", message);
    LLVMDisposeMessage(message);
    return OK;
}

static Status optimize(Unit *unit) {
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    LLVMErrorRef error = LLVMRunPasses(unit->module, pipeline, unit->machine, options);
    LLVMDisposePassBuilderOptions(options);
    if (!error) return OK;
    char *message = LLVMGetErrorMessage(error);
    Status status = internal_error("LLVM: %s", message);
    LLVMDisposeErrorMessage(message);
    return status;
}

/* `or disjoint` is a sum only where its operands share no bit, which may be known in just one branch. The
 * NVPTX backend hoists it from there, and its strength reduction then takes it for that sum anywhere. */
static void restore_sums(Unit *unit, LLVMBasicBlockRef block) {
    for (LLVMValueRef next, old = LLVMGetFirstInstruction(block); old; old = next) {
        next = LLVMGetNextInstruction(old);
        if (LLVMGetInstructionOpcode(old) != LLVMOr || !LLVMGetIsDisjoint(old) ||
            LLVMGetTypeKind(LLVMTypeOf(old)) != LLVMIntegerTypeKind)
            continue;
        LLVMPositionBuilderBefore(unit->builder, old);
        LLVMValueRef sum = LLVMBuildNUWAdd(unit->builder, LLVMGetOperand(old, 0), LLVMGetOperand(old, 1), "");
        if (LLVMIsAInstruction(sum)) LLVMSetNSW(sum, true);
        LLVMReplaceAllUsesWith(old, sum);
        LLVMInstructionEraseFromParent(old);
    }
}

static void prepare_for_nvptx(Unit *unit) {
    for (LLVMValueRef function = LLVMGetFirstFunction(unit->module); function;
         function = LLVMGetNextFunction(function))
        for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(function); block;
             block = LLVMGetNextBasicBlock(block))
            restore_sums(unit, block);
}

static CodeUnit keep(Arena *arena, const char *bytes, size_t size) {
    return (CodeUnit){memcpy(arena_alloc(arena, size + 1, 1), bytes, size), size};
}

static void release_message(void *message) {
    LLVMDisposeMessage(message);
}

static void release_buffer(void *buffer) {
    LLVMDisposeMemoryBuffer(buffer);
}

static Status generate(Unit *unit, bool as_text, Arena *arena, CodeUnit *code) {
    char *message;
    LLVMMemoryBufferRef buffer;
    if (LLVMTargetMachineEmitToMemoryBuffer(unit->machine, unit->module,
                                            as_text ? LLVMAssemblyFile : LLVMObjectFile, &message, &buffer))
        return llvm_error("LLVM", message);
    arena_defer(arena, release_buffer, buffer);
    *code = keep(arena, LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer));
    return OK;
}

Status unit_compile(Unit *unit, const Target *target, CodeForm form, Arena *arena, CodeUnit *code) {
    TRY(verify(unit));
    TRY(optimize(unit));
    TRY(library_link(unit->module)); /* which is optimized already */
    if (target->gpu) prepare_for_nvptx(unit);
    if (form == CODE_LLVM) {
        char *text = LLVMPrintModuleToString(unit->module);
        arena_defer(arena, release_message, text);
        *code = keep(arena, text, strlen(text));
    } else {
        TRY(generate(unit, target->gpu || form == CODE_ASSEMBLY, arena, code));
    }
    Status status = unit->diagnostic;
    unit->diagnostic = NULL;
    return status;
}
