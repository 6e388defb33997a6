/* Finds the distinct kernels, deals them into units, and compiles the units in parallel. The deal depends
 * only on the kernels, so the code is the same however many threads take part. */
#include "backend/emitter.h"
#include "backend/key.h"
#include "backend/llvm.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

enum {
    MAX_UNITS = 16,
    UNIT_WEIGHT = 60,       /* less work than this does not repay setting up LLVM once more */
    STACK_BYTES = 64 << 20, /* the element emitter recurses through a fusion's body */
};

typedef struct Work {
    const Target *target;
    const Options *options;
    const BufferPlan *buffers;
    CodeForm form;
    Code *code;
    InstrList fusions; /* one for each kernel */
    struct Job *jobs;  /* one for each unit */
    atomic_int next_job;
} Work;

typedef struct Job {
    Work *work;
    int unit;
    Arena *scratch; /* for LLVM's objects and the emitter's */
    Arena *output;
    Status status;
} Job;

/* A rough guess at the time that a kernel takes to compile; 10 is a millisecond. */
static int64_t kernel_weight(const Instr *fusion) {
    if (loop_is_kernel(fusion)) return 150;
    int64_t weight = fusion_kind(fusion) == FUSION_ROWS ? 15 : 100;
    FOR_EACH_INSTR (instr, fusion_body(fusion)) {
        weight += op_has(instr->op, EXPENSIVE | HAS_BODY) ? 12 : op_has(instr->op, VIEW) ? 0 : 2;
    }
    return weight;
}

typedef struct Weighed {
    int64_t weight;
    int kernel;
} Weighed;

static int heavier_first(const void *a, const void *b) {
    const Weighed *x = a, *y = b;
    return x->weight != y->weight ? (x->weight < y->weight ? 1 : -1) : x->kernel - y->kernel;
}

/* Each kernel, heaviest first, goes to the lightest unit. */
static void deal_kernels(Arena *arena, Work *work) {
    Code *code = work->code;
    Weighed *order = NEW_ARRAY(arena, Weighed, code->kernel_count);
    int64_t total = 0, load[MAX_UNITS] = {0};
    for (int i = 0; i < code->kernel_count; i++) {
        order[i] = (Weighed){kernel_weight(work->fusions.at[i]), i};
        total += order[i].weight;
    }
    /* The count grows as a cube root, since the kernels of a unit share functions. */
    int count = 1;
    while (count < MAX_UNITS && total >= (int64_t)2 * count * count * count * UNIT_WEIGHT) count *= 2;
    code->unit_count = work->form == CODE_LOADABLE ? (int)min64(count, code->kernel_count) : 1;
    if (code->kernel_count) qsort(order, code->kernel_count, sizeof *order, heavier_first);
    for (int i = 0; i < code->kernel_count; i++) {
        int lightest = 0;
        for (int unit = 1; unit < code->unit_count; unit++)
            if (load[unit] < load[lightest]) lightest = unit;
        code->kernels[order[i].kernel].unit = lightest;
        load[lightest] += order[i].weight;
    }
}

/* "fusion.3" becomes "k7_fusion_3": PTX allows no dots, and the number makes it unique. */
static const char *kernel_symbol(Arena *arena, int number, const Instr *fusion) {
    char *symbol = arena_printf(arena, "k%d_%.60s", number, fusion->name);
    for (char *c = symbol; *c; c++)
        if (!((*c >= 'a' && *c <= 'z') || (*c >= 'A' && *c <= 'Z') || (*c >= '0' && *c <= '9'))) *c = '_';
    return symbol;
}

static void find_kernels(Arena *arena, InstrList fusions, Work *work) {
    Code *code = work->code;
    Arena *scratch = arena_child(arena);
    Table seen = {scratch};
    Text key = {scratch};
    code->kernels = NEW_ARRAY(arena, Kernel, 2 * fusions.count);
    code->kernel_of = NEW_ARRAY(arena, int, fusions.count);
    for (int i = 0; i < fusions.count; i++) {
        key.length = 0;
        kernel_key(&key, fusions.at[i]);
        void **slot = table_slot(&seen, key.chars, key.length);
        if (!*slot) {
            *slot = &code->kernels[code->kernel_count];
            for (int launch = 0; launch <= fusion_combines(work->target, fusions.at[i]); launch++) {
                int number = code->kernel_count++;
                code->kernels[number] =
                    (Kernel){.symbol = kernel_symbol(arena, number, fusions.at[i]), .combines = launch};
                PUSH(arena, work->fusions, fusions.at[i]);
            }
        }
        code->kernel_of[i] = (int)((Kernel *)*slot - code->kernels);
    }
    arena_destroy(scratch);
}

static Status compile_unit(void *argument) {
    Job *job = argument;
    Work *work = job->work;
    Unit *unit = unit_create(job->scratch, work->target);
    Arena *arena = arena_child(job->scratch);
    for (int i = 0; i < work->code->kernel_count; i++) {
        Kernel *kernel = &work->code->kernels[i];
        if (kernel->unit != job->unit) continue;
        Emitter e = {.arena = arena,
                     .target = work->target,
                     .options = work->options,
                     .context = unit->context,
                     .module = unit->module,
                     .builder = unit->builder};
        TRY(emit_kernel(&e, work->buffers, work->fusions.at[i], kernel));
        TensorMaps *maps = &kernel->tensor_maps;
        if (maps->count) maps->at = arena_copy(job->output, maps->at, maps->count, sizeof *maps->at);
        maps->capacity = maps->count;
        arena_reset(arena);
    }
    return unit_compile(unit, work->target, work->form, job->output, &work->code->units[job->unit]);
}

static void *run_jobs(void *argument) {
    Work *work = argument;
    for (int i; (i = atomic_fetch_add(&work->next_job, 1)) < work->code->unit_count;) {
        work->jobs[i].status = guarded(compile_unit, &work->jobs[i]);
        arena_reset(work->jobs[i].scratch);
    }
    return NULL;
}

static int thread_count(const Options *options) {
    if (options->threads > 0) return options->threads;
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

static void run_in_threads(Work *work) {
    pthread_t threads[MAX_UNITS];
    pthread_attr_t attributes;
    int wanted = (int)min64(thread_count(work->options), work->code->unit_count), started = 0;
    if (pthread_attr_init(&attributes) == 0) {
        pthread_attr_setstacksize(&attributes, STACK_BYTES);
        while (started < wanted && pthread_create(&threads[started], &attributes, run_jobs, work) == 0)
            started++;
        pthread_attr_destroy(&attributes);
    }
    if (!started) run_jobs(work);
    for (int i = 0; i < started; i++) pthread_join(threads[i], NULL);
}

Status codegen(Arena *arena, const Target *target, const Options *options, const BufferPlan *buffers,
               InstrList fusions, CodeForm form, Code *code) {
    *code = (Code){0};
    Work work = {.target = target, .options = options, .buffers = buffers, .form = form, .code = code};
    find_kernels(arena, fusions, &work);
    deal_kernels(arena, &work);
    code->units = NEW_ARRAY(arena, CodeUnit, code->unit_count);
    work.jobs = NEW_ARRAY(arena, Job, code->unit_count);
    for (int i = 0; i < code->unit_count; i++)
        work.jobs[i] = (Job){&work, i, arena_child(arena), arena_child(arena)};
    run_in_threads(&work);

    Status first = OK;
    for (int i = 0; i < code->unit_count; i++) {
        if (first)
            status_destroy(work.jobs[i].status);
        else
            first = work.jobs[i].status;
    }
    return first;
}
