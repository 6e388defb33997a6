/* PTX after decoding: each kernel is a flat array of instructions that carry their own handlers.
 *
 * Calls are inlined, so there is no call stack. Every operand is a register: literals and the addresses of
 * variables live in constant registers, which have negative numbers, and %tid and its like in the first few.
 */
#ifndef HLOC_RUNTIME_SIM_PROGRAM_H
#define HLOC_RUNTIME_SIM_PROGRAM_H

#include "runtime/sim/fault.h"
#include "runtime/sim/numbers.h"

#define M(name, spelling) M_##name,
typedef enum {
    M_NONE,
#include "runtime/sim/modifiers.def"
    MODIFIER_COUNT
} Modifier;
#undef M

/* Those with three components come first. */
#define SPECIAL_VECTORS(X)                                                                                   \
    X(tid) X(ntid) X(ctaid) X(nctaid) X(clusterid) X(nclusterid) X(cluster_ctaid) X(cluster_nctaid)
#define SPECIAL_SCALARS(X)                                                                                   \
    X(laneid)                                                                                                \
    X(warpid)                                                                                                \
    X(cluster_ctarank)                                                                                       \
    X(cluster_nctarank)                                                                                      \
    X(dynamic_smem_size) X(lanemask_eq) X(lanemask_lt) X(lanemask_le) X(lanemask_gt) X(lanemask_ge)

#define VECTOR_ID(name) REG_##name, REG_##name##_y, REG_##name##_z,
#define SCALAR_ID(name) REG_##name,
enum {
    REG_SINK, /* `_`, and any operand that was left out */
    SPECIAL_VECTORS(VECTOR_ID) SPECIAL_SCALARS(SCALAR_ID) REG_DYNAMIC_SHARED, /* where it starts */
    REG_CARRY,
    REG_CASE, /* the predicate of the branches that brx.idx becomes */
    SPECIAL_COUNT
};
#undef VECTOR_ID
#undef SCALAR_ID

typedef enum { SPACE_GENERIC, SPACE_GLOBAL, SPACE_SHARED, SPACE_LOCAL, SPACE_CONST, SPACE_PARAM } Space;

enum {
    SHARED_BASE = 1024,          /* the system keeps the first KiB, as on sm_90 */
    KERNEL_PARAM_BASE = 1 << 30, /* lower parameter addresses are a call's, and lie in local memory */
};

typedef struct {
    int reg;         /* a scalar, or the base of an address */
    int second;      /* the `q` of `p|q` */
    int count;       /* of `regs`: 1 for a scalar */
    const int *regs; /* the elements of a vector, or the coordinates in a tensor's address */
    bool negated;    /* `!p` */
    bool narrow;     /* an address in a 32-bit register */
    bool is_predicate;
    int64_t offset;
} Operand;

typedef struct Warp Warp;
typedef struct Instr Instr;

/* Runs an instruction for the `active` lanes. False means that they must wait and try again. */
typedef bool Handler(Warp *warp, const Instr *in, uint32_t active);

enum { MIN_OPERANDS = 5 };

struct Instr {
    Handler *run;          /* null for a branch */
    int reg[MIN_OPERANDS]; /* operands[i].reg */
    int guard;             /* REG_SINK if there is none */
    bool guard_negated;
    bool is_join;     /* some branch's lanes meet again here */
    int target, join; /* of a branch */
    const Type *type, *type2, *type3;
    const Operand *operands; /* padded to MIN_OPERANDS */
    int operand_count;
    Space space;
    Rounding rounding;
    Modifier comparison, operation;
    int variant; /* the opcode row's */
    int m, n, k;
    uint32_t unused_bytes; /* of a load that LLVM has widened, a bit for each */
    int line;
    const char *mnemonic;
    uint64_t modifiers[(MODIFIER_COUNT + 63) / 64];
};

static inline bool has(const Instr *in, Modifier modifier) {
    return in->modifiers[modifier / 64] >> (modifier % 64) & 1;
}

/* The first row that matches decodes an instruction. */
typedef struct {
    const char *name;
    Modifier needs[3];
    int kinds; /* of its first type; 0 for any or none */
    int min_operands, max_operands;
    Handler *run; /* null: a form that is not simulated, and must not be taken for the next row */
    int variant;
    int chip;                              /* the oldest that has it */
    Handler *(*specialize)(const Instr *); /* a faster handler for this very instruction, or null */
} Opcode;

/* Each ends with an empty row. */
extern const Opcode integer_opcodes[], float_opcodes[], convert_opcodes[], access_opcodes[], warp_opcodes[],
    barrier_opcodes[], copy_opcodes[], matrix_opcodes[];

typedef struct {
    unsigned offset, bytes;
} Parameter;

typedef struct Module Module;

typedef struct Kernel {
    const char *name;
    Module *module;
    Instr *code; /* the last is the only exit */
    int length;
    int register_count, constant_count;
    uint64_t *constants; /* register -1 - i holds constants[i] */
    Parameter *parameters;
    int parameter_count;
    unsigned parameter_bytes, local_bytes;
    unsigned static_shared_bytes, dynamic_shared_align, dynamic_shared_limit;
    unsigned required_block[3], max_block[3], required_cluster[3]; /* zero where the PTX says nothing */
    unsigned max_registers;
    bool allows_large_clusters;
    bool moves_registers;      /* it has setmaxnreg, so it starts with exactly max_registers */
    bool starts_early;         /* it has a griddepcontrol.wait */
    bool orders_global_memory; /* it has fences, so its blocks may talk to each other */
    struct Kernel *next;
} Kernel;

typedef struct Heap Heap;

typedef struct Variable {
    uint64_t address;
    struct Variable *next;
} Variable;

struct Module {
    Pool pool;
    Heap *heap;
    Variable *globals; /* allocated from the heap */
    Kernel *kernels;
    unsigned char *constant_bank;
    unsigned constant_bytes;
};

/* Fills a zeroed module, or raises the fault of `scratch`; then too it has to be released. */
void module_parse(Module *module, const char *text, int chip, Heap *heap, Pool *scratch);
void module_release(Module *module);

/* Gives each branch its immediate post-dominator as `join`. */
void kernel_find_joins(Kernel *kernel, Pool *scratch);

#endif
