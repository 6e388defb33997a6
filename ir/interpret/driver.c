/* Runs computations instruction by instruction, and the ops that call computations on whole arrays.
 *
 * A value is a run of leaves, so tuples cost nothing. Leaves count their references, and a block that is no
 * longer used waits in a list of its size for the next one: loops and reducers run without allocating. */
#include "ir/custom_call.h"
#include "ir/interpret.h"
#include "ir/interpret/step.h"

typedef struct Block {
    _Alignas(16) struct Block *next; /* among the free blocks or the temporaries */
    int size_class, references;      /* 2^size_class bytes follow */
} Block;

struct Interpreter {
    Arena *arena;
    Table frames;
    Block *free_blocks[64], *temporaries;
};

struct Frame {
    Interpreter *interpreter;
    const Computation *computation;
    Step *steps;  /* by id */
    int *readers; /* by id: the uses that have not run yet */
    Array *arguments, *results;
    char *staged; /* scalar results on their way out */
    int argument_count;
};

static Block *block_create(Interpreter *in, int64_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow((size_t)count, size, &bytes) || bytes > (size_t)1 << 62) fail(out_of_memory());
    int size_class = bytes <= 16 ? 4 : 64 - __builtin_clzll(bytes - 1);
    Block *block = in->free_blocks[size_class];
    if (block)
        in->free_blocks[size_class] = block->next;
    else
        block = arena_alloc(in->arena, 1, sizeof(Block) + ((size_t)1 << size_class));
    *block = (Block){.size_class = size_class, .references = 1};
    return block;
}

static void block_release(Interpreter *in, Block *block) {
    if (!block || --block->references > 0) return;
    block->next = in->free_blocks[block->size_class];
    in->free_blocks[block->size_class] = block;
}

static void allocate(Interpreter *in, Array *arrays, int count) {
    for (int i = 0; i < count; i++) {
        arrays[i].block = block_create(in, arrays[i].count, arrays[i].width);
        arrays[i].data = (char *)(arrays[i].block + 1);
    }
}

/* `to` keeps its own shape. */
static void share(Array *to, const Array *from, int count) {
    for (int i = 0; i < count; i++) {
        to[i].data = from[i].data;
        to[i].block = from[i].block;
        if (to[i].block) to[i].block->references++;
    }
}

static void release(Interpreter *in, const Array *arrays, int count) {
    for (int i = 0; i < count; i++) block_release(in, arrays[i].block);
}

Arena *step_arena(const Step *step) {
    return step->interpreter->arena;
}

void *step_temporary(const Step *step, int64_t count, size_t size) {
    Block *block = block_create(step->interpreter, count, size);
    block->next = step->interpreter->temporaries;
    step->interpreter->temporaries = block;
    return memset(block + 1, 0, (size_t)count * size);
}

/* Describes the leaves of `shape` from `arrays` on, and returns their end. */
static Array *describe(Array *arrays, const Shape *shape) {
    if (!shape_is_tuple(shape)) {
        *arrays =
            (Array){.shape = shape, .width = (size_t)type_bytes(shape->type), .count = shape_elements(shape)};
        return arrays + 1;
    }
    for (int i = 0; i < shape->count; i++) arrays = describe(arrays, shape->elements[i]);
    return arrays;
}

static Array *describe_all(Arena *arena, int count, Instr *const *instrs, int *leaf_count) {
    *leaf_count = 0;
    for (int i = 0; i < count; i++) *leaf_count += shape_leaf_count(instrs[i]->shape);
    Array *arrays = NEW_ARRAY(arena, Array, *leaf_count), *next = arrays;
    for (int i = 0; i < count; i++) next = describe(next, instrs[i]->shape);
    return arrays;
}

static Step step_create(Interpreter *in, const Instr *instr, bool with_operands) {
    Step step = {.interpreter = in, .instr = instr};
    step.out = describe_all(in->arena, 1, (Instr *[]){(Instr *)instr}, &step.out_count);
    if (with_operands)
        step.in = describe_all(in->arena, instr->operand_count, instr->operands, &step.in_count);
    return step;
}

static int first_leaf_of_element(const Instr *instr) {
    int leaf = 0;
    for (int64_t i = attr_int(instr, ATTR_INDEX, 0); i-- > 0;)
        leaf += shape_leaf_count(instr->operands[0]->shape->elements[i]);
    return leaf;
}

static Frame *frame_of(Interpreter *in, const Computation *computation) {
    void **slot = table_slot(&in->frames, (const void *)&computation, sizeof(void *));
    if (*slot) return *slot;
    Frame *frame = *slot = NEW(in->arena, Frame);
    *frame = (Frame){in, computation, NEW_ARRAY(in->arena, Step, computation->id_limit),
                     NEW_ARRAY(in->arena, int, computation->id_limit)};
    FOR_EACH_INSTR (instr, computation)
        frame->steps[instr->id] = step_create(in, instr, instr->op != OP_GET_TUPLE_ELEMENT);

    /* Parameters and tuple elements read their leaves where those already lie. */
    InstrList parameters = computation->parameters;
    frame->arguments = describe_all(in->arena, parameters.count, parameters.at, &frame->argument_count);
    for (int i = 0, leaf = 0; i < parameters.count; i++) {
        frame->steps[parameters.at[i]->id].in = frame->arguments + leaf;
        leaf += frame->steps[parameters.at[i]->id].out_count;
    }
    FOR_EACH_INSTR (instr, computation)
        if (instr->op == OP_GET_TUPLE_ELEMENT)
            frame->steps[instr->id].in =
                frame->steps[instr->operands[0]->id].out + first_leaf_of_element(instr);

    int result_count;
    frame->results = describe_all(in->arena, 1, &computation->root, &result_count);
    frame->staged = arena_alloc(in->arena, (size_t)result_count, MAX_ELEMENT_BYTES);
    return frame;
}

Frame *step_frame(const Step *step, const Computation *computation) {
    return frame_of(step->interpreter, computation);
}

static void run_step(const Step *step);

static void drop_reader(Frame *frame, const Instr *instr) {
    const Step *step = &frame->steps[instr->id];
    if (--frame->readers[instr->id] == 0) release(frame->interpreter, step->out, step->out_count);
}

/* Runs on `frame->arguments`. The caller releases the results, whose number is returned. */
static int frame_run(Frame *frame, Array *results) {
    const Instr *root = frame->computation->root;
    FOR_EACH_INSTR (instr, frame->computation) {
        const Step *step = &frame->steps[instr->id];
        for (int i = 0, leaf = 0; leaf < step->in_count; i++) {
            const Step *source = &frame->steps[instr->operands[i]->id];
            for (int j = 0; j < source->out_count; j++) step->in[leaf++] = source->out[j];
        }
        run_step(step);
        for (int i = 0; i < instr->operand_count; i++) drop_reader(frame, instr->operands[i]);
        frame->readers[instr->id] = instr->use_count + (instr == root) + 1;
        drop_reader(frame, instr);
    }
    share(results, frame->steps[root->id].out, frame->steps[root->id].out_count);
    drop_reader(frame, root);
    return frame->steps[root->id].out_count;
}

static void frame_call(Frame *frame, const Array *arguments, Array *results) {
    share(frame->arguments, arguments, frame->argument_count);
    frame_run(frame, results);
    release(frame->interpreter, frame->arguments, frame->argument_count);
}

void frame_apply(Frame *frame, char *const *arguments, char *const *results) {
    for (int i = 0; i < frame->argument_count; i++) {
        frame->arguments[i].data = arguments[i];
        frame->arguments[i].block = NULL;
    }
    size_t count = (size_t)frame_run(frame, frame->results);
    for (size_t i = 0; i < count; i++)
        memcpy(frame->staged + i * MAX_ELEMENT_BYTES, frame->results[i].data, frame->results[i].width);
    for (size_t i = 0; i < count; i++)
        memcpy(results[i], frame->staged + i * MAX_ELEMENT_BYTES, frame->results[i].width);
    release(frame->interpreter, frame->results, (int)count);
}

static Frame *callee_frame(const Step *step, AttrId id) {
    return step_frame(step, attr_callee(step->instr, id));
}

/* Replaces `values` by `next`, whose references they take over. */
static void advance(Interpreter *in, Array *values, const Array *next, int count) {
    release(in, values, count);
    share(values, next, count);
    release(in, next, count);
}

static void run_while(const Step *step) {
    Frame *condition = callee_frame(step, ATTR_CONDITION), *body = callee_frame(step, ATTR_BODY);
    share(step->out, step->in, step->out_count);
    for (;;) {
        frame_call(condition, step->out, condition->results);
        bool again = *condition->results->data;
        release(step->interpreter, condition->results, 1);
        if (!again) return;
        frame_call(body, step->out, body->results);
        advance(step->interpreter, step->out, body->results, step->out_count);
    }
}

static void run_conditional(const Step *step) {
    Callees branches = attr_callees(attr_find(step->instr, ATTR_BRANCHES));
    int64_t chosen = index_at(step->in, 0);
    if (step->in->shape->type == TYPE_PRED) chosen = !chosen;
    if (chosen < 0 || chosen >= branches.count) chosen = branches.count - 1;
    const Array *arguments = step->in + 1;
    for (int i = 0; i < chosen; i++) arguments += shape_leaf_count(step->instr->operands[i + 1]->shape);
    frame_call(step_frame(step, branches.at[chosen]), arguments, step->out);
}

/* Copies between `part` and the slice `at` of `whole` along `dimension`. */
static void copy_slice(const Array *whole, const Array *part, int dimension, int64_t at, bool into_whole) {
    int64_t run = 1, length = whole->shape->dims[dimension];
    for (int d = dimension + 1; d < whole->shape->rank; d++) run *= whole->shape->dims[d];
    for (int64_t i = 0; i < part->count; i += run) {
        char *outer = element_at(whole, i * length + at * run), *inner = element_at(part, i);
        memcpy(into_whole ? outer : inner, into_whole ? inner : outer, (size_t)run * part->width);
    }
}

/* The body takes a slice of each input, then the carries, and gives the outputs in the same way. */
static void run_scan(const Step *step) {
    Interpreter *in = step->interpreter;
    Frame *body = callee_frame(step, ATTR_TO_APPLY);
    int dimension = (int)attr_ints(step->instr, ATTR_DIMENSIONS).at[0];
    int carries = (int)attr_int(step->instr, ATTR_NUM_CARRIES, 0);
    int inputs = step->in_count - carries, outputs = step->out_count - carries;
    int64_t length = step->in->shape->dims[dimension];
    allocate(in, step->out, outputs);
    share(body->arguments + inputs, step->in + inputs, carries);
    for (int64_t trip = 0; trip < length; trip++) {
        int64_t at = attr_int(step->instr, ATTR_IS_REVERSE, 0) ? length - 1 - trip : trip;
        allocate(in, body->arguments, inputs);
        for (int i = 0; i < inputs; i++) copy_slice(&step->in[i], &body->arguments[i], dimension, at, false);
        frame_run(body, body->results);
        for (int i = 0; i < outputs; i++) copy_slice(&step->out[i], &body->results[i], dimension, at, true);
        release(in, body->arguments, inputs);
        release(in, body->results, outputs);
        advance(in, body->arguments + inputs, body->results + outputs, carries);
    }
    share(step->out + outputs, body->arguments + inputs, carries);
    release(in, body->arguments + inputs, carries);
}

static void eval_zeros(const Step *step) {
    for (int i = 0; i < step->out_count; i++)
        memset(step->out[i].data, 0, (size_t)step->out[i].count * step->out[i].width);
}

static void eval_dimension_size(const Step *step) {
    int64_t dimension = attr_ints(step->instr, ATTR_DIMENSIONS).at[0];
    element_from_int(step->out->shape->type, step->out->data, step->in->shape->dims[dimension]);
}

static Evaluator *const evaluators[OP_COUNT] = {
    [OP_IOTA] = eval_iota,
    [OP_ALLOCATE] = eval_zeros,
    [OP_BITCAST_CONVERT] = eval_bitcast_convert,
    [OP_BROADCAST] = eval_view,
    [OP_TRANSPOSE] = eval_view,
    [OP_SLICE] = eval_view,
    [OP_REVERSE] = eval_view,
    [OP_PAD] = eval_pad,
    [OP_CONCATENATE] = eval_concatenate,
    [OP_DYNAMIC_SLICE] = eval_dynamic_slice,
    [OP_DYNAMIC_UPDATE_SLICE] = eval_dynamic_update_slice,
    [OP_GATHER] = eval_gather,
    [OP_BITCAST] = eval_bitcast,
    [OP_REDUCE] = eval_reduce,
    [OP_REDUCE_WINDOW] = eval_reduce_window,
    [OP_REDUCE_RANGE] = eval_reduce_range,
    [OP_PREFIX] = eval_prefix,
    [OP_SCATTER] = eval_scatter,
    [OP_SORT] = eval_sort,
    [OP_DISTRIBUTE] = eval_distribute,
    [OP_TOPK] = eval_topk,
    [OP_DOT] = eval_dot,
    [OP_CONVOLUTION] = eval_convolution,
    [OP_MAP] = eval_map,
    [OP_SELECT_AND_SCATTER] = eval_select_and_scatter,
    [OP_FFT] = eval_fft,
    [OP_TRIANGULAR_SOLVE] = eval_triangular_solve,
    [OP_CHOLESKY] = eval_cholesky,
    [OP_RNG_BIT_GENERATOR] = eval_rng_bit_generator,
    [OP_BATCH_NORM_TRAINING] = eval_batch_norm,
    [OP_BATCH_NORM_INFERENCE] = eval_batch_norm,
    [OP_BATCH_NORM_GRAD] = eval_batch_norm,
    [OP_AFTER_ALL] = eval_zeros,
    [OP_GET_DIMENSION_SIZE] = eval_dimension_size,
};

static void evaluate(const Step *step, Evaluator *evaluator) {
    Interpreter *in = step->interpreter;
    const Block *older = in->temporaries;
    if (!evaluator)
        fail(input_error(step->instr->location, "the device ref cannot run %s", op_name(step->instr->op)));
    allocate(in, step->out, step->out_count);
    evaluator(step);
    while (in->temporaries != older) {
        Block *block = in->temporaries;
        in->temporaries = block->next;
        block_release(in, block);
    }
}

static void run_custom_call(const Step *step) {
    switch (custom_call_kind(step->instr)) {
    case CUSTOM_ANNOTATION: share(step->out, step->in, step->out_count); break;
    case CUSTOM_UNINITIALIZED: evaluate(step, eval_zeros); break;
    case CUSTOM_TOPK: evaluate(step, eval_topk); break;
    case CUSTOM_SOLVER:
    case CUSTOM_OTHER: fail(custom_call_refusal(step->instr));
    }
}

static void run_step(const Step *step) {
    Op op = step->instr->op;
    switch (op) {
    case OP_PARAMETER:
    case OP_TUPLE:
    case OP_GET_TUPLE_ELEMENT:
    case OP_COPY:
    case OP_STAGE:
    case OP_RESHAPE:
    case OP_OPT_BARRIER:
    case OP_ADD_DEPENDENCY: share(step->out, step->in, step->out_count); break;
    case OP_CONSTANT: step->out->data = (char *)step->instr->literal; break;
    case OP_CALL: frame_call(callee_frame(step, ATTR_TO_APPLY), step->in, step->out); break;
    case OP_FUSION: frame_call(callee_frame(step, ATTR_CALLS), step->in, step->out); break;
    case OP_WHILE: run_while(step); break;
    case OP_CONDITIONAL: run_conditional(step); break;
    case OP_SCAN: run_scan(step); break;
    case OP_CUSTOM_CALL: run_custom_call(step); break;
    default: evaluate(step, !evaluators[op] && op_has(op, ELEMENTWISE) ? eval_elementwise : evaluators[op]);
    }
}

typedef struct Request {
    Interpreter interpreter;
    const Module *module; /* or */
    const Instr *instr;
    const void *const *arguments;
    void *const *results;
} Request;

static void borrow(Array *arrays, int count, const void *const *data) {
    for (int i = 0; i < count; i++)
        arrays[i].data = arrays[i].count && arrays[i].width ? (char *)data[i] : "";
}

static void deliver(const Array *arrays, int count, void *const *data) {
    for (int i = 0; i < count; i++)
        if (arrays[i].count && arrays[i].width)
            memmove(data[i], arrays[i].data, (size_t)arrays[i].count * arrays[i].width);
}

static Status serve(void *argument) {
    Request *request = argument;
    if (request->module) {
        Frame *frame = frame_of(&request->interpreter, request->module->entry);
        borrow(frame->arguments, frame->argument_count, request->arguments);
        deliver(frame->results, frame_run(frame, frame->results), request->results);
    } else {
        Step step = step_create(&request->interpreter, request->instr, true);
        borrow(step.in, step.in_count, request->arguments);
        if (step.instr->op == OP_GET_TUPLE_ELEMENT) step.in += first_leaf_of_element(step.instr);
        run_step(&step);
        deliver(step.out, step.out_count, request->results);
    }
    return OK;
}

static Status interpret(Request *request) {
    Arena *arena = arena_create();
    if (!arena) return out_of_memory();
    request->interpreter = (Interpreter){.arena = arena, .frames = {arena}};
    Status status = guarded(serve, request);
    arena_destroy(arena);
    return status;
}

Status interpret_module(const Module *module, const void *const *arguments, void *const *results) {
    return interpret(&(Request){.module = module, .arguments = arguments, .results = results});
}

Status interpret_instr(const Instr *instr, const void *const *operands, void *const *results) {
    return interpret(&(Request){.instr = instr, .arguments = operands, .results = results});
}
