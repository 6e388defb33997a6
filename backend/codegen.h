/* Turns tiled fusions into code. This is all that the rest of hloc sees of LLVM. */
#pragma once

#include "ir/plan/loop.h"
#include "runtime/format.h"

/* Replaces the nominal "cpu" target by a real processor: the named one, or the host if `cpu` is NULL. Its
 * `features` are then exactly those that the code may need. */
MUST_USE Status codegen_describe_cpu(const char *cpu, Target *target);

typedef enum CodeForm {
    CODE_LOADABLE, /* ELF objects, or PTX */
    CODE_LLVM,     /* one unit of LLVM IR, as text */
    CODE_ASSEMBLY, /* one unit of assembly text, which on a GPU is PTX */
} CodeForm;

typedef struct CodeUnit {
    const char *bytes; /* followed by a NUL that `size` does not count */
    size_t size;
} CodeUnit;

typedef LIST(HloxTensorMap) TensorMaps;

typedef struct Kernel {
    int unit;
    const char *symbol;
    bool combines; /* it is the second launch of the kernel before it */
    Launch launch;
    uint32_t flags; /* a GPU's; whether to wake threads is the writer's decision */
    TensorMaps tensor_maps;
} Kernel;

typedef struct Code {
    int unit_count, kernel_count;
    CodeUnit *units;
    Kernel *kernels; /* the distinct ones, in order of first use */
    int *kernel_of;  /* for each fusion */
} Code;

/* `fusions` may also hold loops that are one kernel; only those need `buffers`. The fusions are tiled, and
 * their `in_place=` names every operand whose buffer a result shares. Every buffer is aligned to 16 bytes.
 * The code lives in `arena`, and is the same for any `options->threads`. */
MUST_USE Status codegen(Arena *arena, const Target *target, const Options *options, const BufferPlan *buffers,
                        InstrList fusions, CodeForm form, Code *code);
