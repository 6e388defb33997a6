/* The state of one kernel's code generation, and the building blocks that every skeleton uses.
 *
 * Values are LLVM vectors, or scalars where they are the same in all lanes; any function here takes a mix.
 * In registers, pred is i1; integers narrower than a byte are i8, extended; 8-bit and 4-bit floats are their
 * bits in an i8; c64 and c128 are their bits in an i64 and an i128; f16 and bf16 are half and bfloat on a
 * GPU, and their bits in an i16 on a CPU. Faults go to `fail`. */
#pragma once

#include "backend/codegen.h"

#include <llvm-c/Core.h>

typedef LLVMValueRef Value;

enum { GLOBAL_SPACE = 1, SHARED_SPACE = 3 }; /* a GPU's address spaces, as LLVM numbers them */

/* Memory that holds elements of one type. */
typedef struct Buffer {
    Value base;
    Type type;
    int element_bits; /* below 8 for packed elements, which can only be loaded; 0: `type_bytes` */
    int alignment;    /* of the base, in bytes */
    bool invariant;   /* nothing writes it while the kernel runs */
    bool streaming;   /* too large to stay in a cache: aligned stores may bypass it */
    bool long_runs;   /* it is written in order for long stretches, so its stores need not start at a line */
    int64_t span;     /* how many elements from the base on may be read without harm; 0: not known */
} Buffer;

typedef struct Emitter {
    Arena *arena;
    IndexPool *pool;
    const Target *target;
    const Options *options;
    const Instr *fusion;
    Launch launch;
    LLVMContextRef context;
    LLVMModuleRef module;
    LLVMBuilderRef builder;
    Value function;
    Buffer *operands, *results;
    Value scratch;       /* the tile's: shared memory aligned to 1024, or the thread's buffer aligned to 64 */
    const Index *tile;   /* which tile this is: the skeleton emits the work of one */
    const Index *thread; /* within the block; the constant 0 on a CPU */
    const Index
        *team;     /* in a loop's kernel, which group of `launch.threads` threads is "the block"; or NULL */
    Mapper mapper; /* fetches indices by emitting their loads */
    struct Memo *memo; /* the element emitter's */
    Kernel *kernel;    /* a GPU skeleton may set its flags; see `emit_tensor_map` */
} Emitter;

/* ---- kernel.c ---- */

/* Adds the function of a tiled fusion to the module, and fills in the rest of `kernel` from its symbol. The
 * emitter has its arena, target, options and LLVM objects. The tensor maps live in that arena. */
MUST_USE Status emit_kernel(Emitter *e, const BufferPlan *buffers, const Instr *fusion, Kernel *kernel);

/* For loop.c, which emits a loop that is one kernel and calls these for each `e->fusion` in it. */
void emit_loop(Emitter *e, const LoopPlan *plan, const Value *arguments);
void set_buffers(Emitter *e, const Value *pointers); /* operands, then results */
void emit_skeleton(Emitter *e);

void emit_cpu_tiles(Emitter *e, const Index *first, const Index *end); /* of a fusion of any kind */

/* Adds a tensor map to the GPU kernel's parameters, and gives its generic address. */
Value emit_tensor_map(Emitter *e, HloxTensorMap map);

/* ---- control.c: structured control flow. Each body is a scope. ---- */

/* A variable that lives in registers. It is how values leave loops and branches. */
Value emit_local(Emitter *e, LLVMTypeRef type);
Value local_get(Emitter *e, Value local);
void local_set(Emitter *e, Value local, Value value); /* splats a scalar if need be */

typedef struct Loop {
    const Index *counter; /* from, from + 1, ..., below `to`; a constant if there is just one value */
    LLVMBasicBlockRef head, exit;
    Value phi, limit;
} Loop;

/* The bounds are the same in all lanes. The loop is never unrolled. */
Loop loop_begin(Emitter *e, const Index *from, const Index *to);
Loop loop_times(Emitter *e, int64_t count);
void loop_end(Emitter *e, Loop *loop);

typedef struct Branch {
    LLVMBasicBlockRef otherwise, join;
    bool has_else;
} Branch;

Branch if_begin(Emitter *e, Value condition);  /* a scalar i1 */
Branch if_rarely(Emitter *e, Value condition); /* the same, with the body laid out of the way */
void if_else(Emitter *e, Branch *branch);
void if_end(Emitter *e, Branch *branch);

/* ---- values.c: LLVM types and vectors. ---- */

LLVMTypeRef register_type(Emitter *e, Type type, int lanes); /* a scalar for 1 lane */
LLVMTypeRef integer_type(Emitter *e, int bits, int lanes);
int value_lanes(Value value);
Value emit_integer(Emitter *e, int bits, int64_t number);
/* Lane i is lane `from[i]` of `a` and then `b`, which may be NULL; -1 leaves it poison. */
Value emit_permute(Emitter *e, Value a, Value b, int count, const int *from);
Value emit_resize(Emitter *e, Value vector, int first, int lanes); /* zeros past the vector's end */
/* Lane j of row i becomes lane i of row j. `count`, of both rows and lanes, is a power of two. */
void emit_transpose(Emitter *e, Type type, int count, Value *rows);
/* On a GPU: byte i of the i32 is the byte of `a` and then `b` that hexadecimal digit i of `picks` names. */
Value emit_pick_bytes(Emitter *e, Value a, Value b, int picks);
Value emit_any(Emitter *e, Value condition);                     /* a scalar: whether it holds in some lane */
Value emit_splat(Emitter *e, Value value, int lanes);            /* unchanged if it has them already */
Value emit_lanes(Emitter *e, Value value, int first, int count); /* a scalar if `count` is 1 */
Value emit_join(Emitter *e, int count, const Value *parts);      /* scalars or vectors, end to end */
Value emit_select(Emitter *e, Value condition, Value on_true, Value on_false);
Value emit_constant(Emitter *e, Type type, const void *element);
Value emit_number(Emitter *e, Type type, double number);
/* Checks the name. `overloads` are the types that an overloaded intrinsic is declared with. */
Value emit_intrinsic(Emitter *e, const char *name, int overload_count, LLVMTypeRef *overloads, int count,
                     Value *arguments);
Value emit_call(Emitter *e, Value function, int count, Value *arguments);
/* `position` is LLVMAttributeFunctionIndex, or a parameter's number plus one. */
void set_attribute(Value function, int position, const char *name, uint64_t number);
void set_text_attribute(Value function, int position, const char *name, const char *text);

/* ---- arithmetic/: HLO's elementwise ops, with XLA's edge values. ---- */

Value emit_elementwise(Emitter *e, const Instr *instr, const Value *operands);
Value emit_binary(Emitter *e, Op op, Type type, Value a, Value b);
Value emit_unary(Emitter *e, Op op, Type type, Value a);
Value emit_convert(Emitter *e, Value value, Type from, Type to);
Value emit_multiply_add(Emitter *e, Type type, Value a, Value b, Value c); /* fused, for floats */
/* On a GPU, a / b in f32, correctly rounded, with one branch for all lanes. Fast for a positive `b`. */
Value emit_quotients(Emitter *e, Value a, Value b);
/* e^x for x <= 0, in f32 or f64, with an error that is small next to 1 rather than next to the result. */
Value emit_softmax_weight(Emitter *e, Type type, Value x);
Value emit_compare(Emitter *e, const char *direction, Type type, Value a, Value b); /* "LT", "EQ", ... */
/* A float as a signed integer that compares in its total order; as wide as the float, or i32 below 16 bits.
 */
Value emit_order_key(Emitter *e, Type type, Value a);
/* A body of elementwise ops on scalars, applied lane by lane. It has a result for each leaf of its root. */
void emit_apply(Emitter *e, const Computation *body, const Value *arguments, Value *results);

/* ---- indices.c and memory.c: index expressions as code, and the only loads and stores. ---- */

/* A scalar integer that is known to lie in [lo, hi]. */
const Index *emit_variable(Emitter *e, Value value, int64_t lo, int64_t hi);
Value emit_index(Emitter *e, const Index *index, int bits);         /* as i32 or i64 */
Value emit_condition(Emitter *e, const Index *condition);           /* as i1 */
Value emit_address(Emitter *e, Buffer buffer, const Index *offset); /* the same in all lanes */
/* Conditions that are the same in all lanes: that the guard holds in every lane, and in at least one. */
const Index *guard_all_lanes(Emitter *e, const Index *guard);
const Index *guard_any_lane(Emitter *e, const Index *guard);
/* Lanes `first` to `first + count - 1` of an expression, as one of `count` lanes. Accepts NULL. */
const Index *index_of_lanes(Emitter *e, const Index *index, int first, int count);
enum { CACHE_LINE_BYTES = 64 };
void emit_prefetch(Emitter *e, int cache, Value address); /* into a CPU's cache 1 or 2; any address will do */
Buffer scratch_buffer(Emitter *e, Type type, int64_t offset_bytes);

/* `offset` is in elements; its form decides between a scalar, a contiguous, a strided and a scattered access,
 * and gives the alignment. Where `guard` is false nothing is touched, and a load gives zero bits. */
Value emit_load(Emitter *e, Buffer buffer, const Index *offset, const Index *guard);
void emit_store(Emitter *e, Buffer buffer, const Index *offset, const Index *guard, Value value);
/* Combines one integer with what is there, and returns what was. Atomic among a GPU's threads only. */
Value emit_atomic(Emitter *e, Op op, Buffer buffer, const Index *offset, Value value);

typedef struct Store {
    const Index *offset, *guard;
    Value value;
} Store;

/* In any order. Strided stores that fill one another's gaps are shuffled into a contiguous one. */
void emit_stores(Emitter *e, Buffer buffer, int count, const Store *stores);

/* ---- element.c: the element emitter. ---- */

void memo_create(Emitter *e); /* sets `memo` and `mapper` */

/* What was emitted in a scope is reused until the scope ends. A skeleton that makes its own blocks, or
 * overwrites what it has read, brackets that with these. */
void scope_begin(Emitter *e);
void scope_end(Emitter *e);

/* The value of an instruction of the fusion's body at `at`, computed from the fusion's operands. It has as
 * many lanes as `at` and `guard`, or fewer if it does not vary. Where `guard` is false, `at` may be out of
 * range, nothing is loaded and the value is arbitrary but not poison. Reductions and windows are computed
 * on the spot; one with several results is asked for through its get-tuple-elements. */
Value emit_element(Emitter *e, Instr *instr, Coord at, const Index *guard);

/* On a GPU, emits now the loads that the element takes through maps and views. Call it for all the elements
 * of a trip before computing any: a division or a root has a branch, and no later load could pass that. */
void emit_loads_ahead(Emitter *e, Instr *instr, Coord at, const Index *guard);

/* Until the scope ends, `supply` answers for `instr`: this is how a stage hands on its values. `leaf` is 0
 * unless the instruction has several results. `supply` may return NULL to have it computed as usual. */
typedef Value (*Supplier)(Emitter *e, void *context, Instr *instr, int leaf, Coord at, const Index *guard);
void emit_supply(Emitter *e, Instr *instr, Supplier supply, void *context);

/* If `instr` at `at` is just an element of one of the fusion's operands, seen through views, gives the
 * operand's number, the offset in it and the guard under which it is read (elsewhere the value is zero bits).
 * Else returns -1. For skeletons that copy or prefetch memory without looking at it. */
int element_source(Emitter *e, Instr *instr, Coord at, const Index **offset, const Index **guard);

/* On a CPU, prefetches what the element, which must exist and have one lane, reads of large operands. */
void prefetch_element(Emitter *e, Instr *instr, Coord at);

/* Stores a result's element. */
void emit_result(Emitter *e, int result, Coord at, const Index *guard, Value value);
void emit_results(Emitter *e, int result, int count, const Read *at,
                  const Value *values); /* as `emit_stores` */
/* Given the hero's element at `at`, one value for each of its leaves, computes and then stores what each of
 * the fusion's results makes of it. */
void emit_epilogue(Emitter *e, Instr *hero, Coord at, const Index *guard, const Value *values);
/* The same for `count` elements, with all loads before any store. `values` has the leaves of each in turn. */
void emit_epilogues(Emitter *e, Instr *hero, int count, const Read *at, const Value *values);

/* ---- nvptx/threads.c ---- */

/* Lets the kernel start while the one before it ends, and waits here until that has ended. Memory may be
 * touched only after this, and through the pointers as it leaves them. */
void emit_await_launch(Emitter *e, int count, Value *pointers);
void emit_barrier(Emitter *e); /* of the block */
void emit_warp_barrier(Emitter *e);
/* Sets of a warp's threads, as i32 masks: those whose condition holds; those with this thread's i32. */
Value emit_ballot(Emitter *e, Value condition);
Value emit_match(Emitter *e, Value word, int bits); /* in its low bits */
Value emit_count_before(Emitter *e, Value threads); /* how many of them precede this one */
typedef enum Shuffle { SHUFFLE_XOR, SHUFFLE_UP, SHUFFLE_DOWN, SHUFFLE_FROM } Shuffle;
/* Of any type and number of lanes; every thread of the warp must take part. `distance` is an i32. */
Value emit_shuffle(Emitter *e, Shuffle how, Value value, Value distance);

/* ---- The skeletons. `kernel.c` sets the emitter up and calls the one for the fusion's kind. ---- */

void emit_rows(Emitter *e);
void emit_scatter(Emitter *e);
void emit_sort(Emitter *e);
void emit_prefix(Emitter *e);
void emit_gpu_contract(Emitter *e);
void emit_gpu_stream(Emitter *e);
void emit_gpu_combine(Emitter *e); /* a stream's second launch */
void emit_cpu_contract(Emitter *e, const Index *first_tile, const Index *end_tile); /* it ignores `tile` */
void emit_cpu_stream(Emitter *e);
