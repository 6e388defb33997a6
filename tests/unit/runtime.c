/* The runtime on the CPU and the simulator: control flow, graphs and gemms from command lists made here, and
 * sweeps that fail each allocation and each driver call in turn. The linker sends the allocator's calls here.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <stdlib.h>

#undef fail /* cmocka's, which its fail_msg uses too */
#include "frontend/compile.h"
#include "runtime/device.h"
#include "runtime/dlpack.h"
#include "runtime/sim/sim.h"

/* ---- An allocator and a driver that count, and fail when told to ---- */

static long allocations, failing_allocation, live_blocks;
static int inside_driver; /* what the simulator allocates is its own affair */

void *__real_malloc(size_t bytes);
void *__real_realloc(void *block, size_t bytes);
int __real_posix_memalign(void **block, size_t alignment, size_t bytes);
void __real_free(void *block);

static bool may_allocate(bool is_new) {
    if (inside_driver) return true;
    if (++allocations == failing_allocation) return false;
    live_blocks += is_new;
    return true;
}

void *__wrap_malloc(size_t bytes) {
    return may_allocate(true) ? __real_malloc(bytes) : NULL;
}

void *__real_calloc(size_t count, size_t bytes);
void *__wrap_calloc(size_t count, size_t bytes) {
    return may_allocate(true) ? __real_calloc(count, bytes) : NULL;
}

void *__wrap_realloc(void *block, size_t bytes) {
    return may_allocate(!block) ? __real_realloc(block, bytes) : NULL;
}

int __wrap_posix_memalign(void **block, size_t alignment, size_t bytes) {
    return may_allocate(true) ? __real_posix_memalign(block, alignment, bytes) : ENOMEM;
}

void __wrap_free(void *block) {
    live_blocks -= block && !inside_driver;
    __real_free(block);
}

typedef enum {
#define DRIVER_CALL(name, symbol, parameters) CALL_##name,
#include "runtime/cuda/driver.def"
#undef DRIVER_CALL
    CALL_COUNT
} Call;

static long calls[CALL_COUNT], successes[CALL_COUNT], all_calls, failing_call;

/* A failure to let go of something cannot be reported, so these are never failed. */
static bool lets_go(Call call) {
    return call == CALL_cuMemFree || call == CALL_cuMemFreeHost || call == CALL_cuModuleUnload ||
           call == CALL_cuStreamDestroy || call == CALL_cuEventDestroy || call == CALL_cuGraphDestroy ||
           call == CALL_cuGraphExecDestroy || call == CALL_cuDevicePrimaryCtxRelease ||
           call == CALL_cuCtxPopCurrent || call == CALL_cuGetErrorString || call == CALL_cuStreamEndCapture;
}

/* Every parameter of a driver call is an integer or a pointer, so one signature forwards them all. */
#define WORDS uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t f
typedef CUresult AnyCall(WORDS);

static CUresult forward(Call call, void (*function)(void), WORDS) {
    calls[call]++;
    if (!lets_go(call) && ++all_calls == failing_call) return CUDA_ERROR_UNKNOWN;
    inside_driver++;
    CUresult result = ((AnyCall *)function)(a, b, c, d, e, f);
    inside_driver--;
    successes[call] += !result;
    return result;
}

#define DRIVER_CALL(name, symbol, parameters)                                                                \
    static CUresult spy_##name(WORDS) {                                                                      \
        return forward(CALL_##name, (void (*)(void))sim_driver(80)->name, a, b, c, d, e, f);                 \
    }
#include "runtime/cuda/driver.def"
#undef DRIVER_CALL

/* It is for sm_80, which has no tensor maps: only their calls have more than six parameters. */
static const Driver *spy_driver(void) {
    static Driver driver;
    driver = *sim_driver(80);
#define DRIVER_CALL(name, symbol, parameters)                                                                \
    driver.name = (__typeof__(driver.name))(void (*)(void))spy_##name;
#include "runtime/cuda/driver.def"
#undef DRIVER_CALL
    memset(calls, 0, sizeof calls);
    memset(successes, 0, sizeof successes);
    all_calls = 0;
    return &driver;
}

static void assert_ok(hloc_error *error) {
    assert_string_equal(error ? hloc_error_message(error) : "", "");
}

static void assert_refused(hloc_error *error, const char *cause) {
    assert_non_null(error);
    if (!strstr(hloc_error_message(error), cause)) assert_string_equal(hloc_error_message(error), cause);
    hloc_error_destroy(error);
}

/* ---- Executables made of commands alone ---- */

#if defined(__x86_64__)
#define HOST "x86_64"
#else
#define HOST "aarch64"
#endif

static const char words[][8] = {"", "f32", "nvptx64", HOST};
enum { F32 = 8, NVPTX = 16, NATIVE = 24 }; /* their offsets */
enum { WORDS_IN_LEAF = 16, LEAF_BYTES = 4 * WORDS_IN_LEAF };

typedef struct {
    const void *records;
    uint32_t record_bytes, count;
} Records;

#define RECORDS(array) ((Records){array, sizeof *(array), COUNT_OF(array)})

typedef struct {
    _Alignas(64) uint8_t file[4096];
    size_t bytes;
    hloc_executable *executable;
    hloc_context *context;
} Made;

/* The one parameter and the one result are f32[16]; the arena holds two more such arrays. */
static hloc_error *make(Made *made, bool gpu, Records sections[HLOX_TAG_COUNT]) {
    const HloxProgram program[] = {{.architecture = gpu ? NVPTX : NATIVE,
                                    .calling_convention = HLOX_CALLING_CONVENTION,
                                    .min_chip = 80,
                                    .parameter_count = 1,
                                    .result_count = 1,
                                    .arena_bytes = 512}};
    const int64_t dims[] = {WORDS_IN_LEAF};
    const HloxArray leaf = {.type = F32, .bits = 32, .alias = HLOX_NONE, .dims = {0, 1}, .bytes = LEAF_BYTES};
    const HloxArray arrays[] = {leaf, leaf};
    sections[HLOX_PROGRAM] = RECORDS(program);
    sections[HLOX_STRINGS] = (Records){words, 1, sizeof words};
    sections[HLOX_DIMS] = RECORDS(dims);
    sections[HLOX_ARRAYS] = RECORDS(arrays);

    *made = (Made){.bytes = 1024};
    HloxHeader *header = memcpy(made->file, HLOX_MAGIC, HLOX_MAGIC_BYTES);
    for (int tag = 0; tag < HLOX_TAG_COUNT; tag++) {
        size_t bytes = sections[tag].count * (size_t)sections[tag].record_bytes,
               offset = round_up_to(made->bytes, 64);
        if (!bytes) continue;
        ((HloxSection *)(header + 1))[header->section_count++] =
            (HloxSection){(uint16_t)tag, 0, sections[tag].record_bytes, offset, bytes};
        memcpy(made->file + offset, sections[tag].records, bytes);
        made->bytes = offset + bytes;
    }
    header->version = HLOX_VERSION;
    header->file_bytes = made->bytes;
    hlox_seal(made->file);
    PASS_UP(hloc_executable_load_memory(made->file, made->bytes, &(hloc_load_options){.driver = spy_driver()},
                                        &made->executable));
    PASS_UP(hloc_context_create(made->executable, NULL, &made->context));
    return hloc_allocate_unbound(made->context);
}

static void unmake(Made *made) {
    hloc_context_destroy(made->context);
    hloc_executable_destroy(made->executable);
}

static void run(Made *made, const void *input, void *output) {
    assert_ok(hloc_write(made->context, HLOC_PARAMETER, 0, input, LEAF_BYTES));
    assert_ok(hloc_run(made->context));
    assert_ok(hloc_read(made->context, HLOC_RESULT, 0, output, LEAF_BYTES));
}

static void add_launches(void *total, const hloc_kernel_report *kernel) {
    *(uint64_t *)total += kernel->launches;
}

static uint64_t launches(const Made *made) {
    uint64_t total = 0;
    hloc_report(made->executable, made->context, add_launches, &total);
    return total;
}

/* Each iteration rotates the array by one word, from one half of the arena into the other. A loop that data
 * ends goes on while the array's first word is not zero. */
static void check_rotation(bool gpu, bool known, uint64_t trips) {
    enum { IN, OUT, A, B, A_HEAD, B_LAST, A_TAIL, B_FRONT, A_LAST, B_HEAD, A_FRONT, B_TAIL };
    enum { REST = LEAF_BYTES - 4, FAR = 256 };
    const HloxSlot slots[] = {
        {HLOX_IN_PARAMETER, 0, 0, LEAF_BYTES},
        {HLOX_IN_RESULT, 0, 0, LEAF_BYTES},
        {HLOX_IN_ARENA, 0, 0, LEAF_BYTES},
        {HLOX_IN_ARENA, 0, FAR, LEAF_BYTES},
        {HLOX_IN_ARENA, 0, 0, 4},
        {HLOX_IN_ARENA, 0, FAR + REST, 4},
        {HLOX_IN_ARENA, 0, 4, REST},
        {HLOX_IN_ARENA, 0, FAR, REST},
        {HLOX_IN_ARENA, 0, REST, 4},
        {HLOX_IN_ARENA, 0, FAR, 4},
        {HLOX_IN_ARENA, 0, 0, REST},
        {HLOX_IN_ARENA, 0, FAR + 4, REST},
    };
    const uint32_t numbers[] = {IN, A,      A,      OUT,    A_HEAD, B_LAST, A_TAIL, B_FRONT, 0,
                                2,  A_HEAD, B_HEAD, A_TAIL, B_TAIL, A_LAST, B_LAST, A_FRONT, B_FRONT};
    const HloxCommand commands[] = {
        {HLOX_COPY, .slots = {0, 2}},
        {HLOX_LOOP, .detail = known ? HLOX_NONE : A_HEAD, .slots = {10, 8}, .blocks = {8, 2},
         .trip_count = trips},
        {HLOX_COPY, .slots = {4, 2}},
        {HLOX_COPY, .slots = {6, 2}},
        {HLOX_COPY, .slots = {2, 2}},
    };
    Made made;
    assert_ok(make(&made, gpu,
                   (Records[HLOX_TAG_COUNT]){[HLOX_SLOTS] = RECORDS(slots),
                                             [HLOX_NUMBERS] = RECORDS(numbers),
                                             [HLOX_COMMANDS] = RECORDS(commands)}));
    uint32_t input[WORDS_IN_LEAF], output[WORDS_IN_LEAF];
    for (uint32_t i = 0; i < WORDS_IN_LEAF; i++) input[i] = i == trips ? 0 : i + 1;
    for (int repeat = 0; repeat < 2; repeat++) {
        run(&made, input, output);
        for (uint32_t i = 0; i < WORDS_IN_LEAF; i++)
            assert_int_equal(output[i], input[(i + trips) % WORDS_IN_LEAF]);
        assert_int_equal(launches(&made), 2 + 2 * trips + 4 * (trips % 2));
    }
    if (gpu && !known) { /* once for each test of the condition, and once at the end */
        long waits = calls[CALL_cuStreamSynchronize];
        assert_ok(hloc_run(made.context));
        assert_int_equal(calls[CALL_cuStreamSynchronize] - waits, trips + 2);
    }
    if (gpu && known) {
        long waits = calls[CALL_cuStreamSynchronize], captures = calls[CALL_cuStreamBeginCapture];
        long graphs = calls[CALL_cuGraphLaunch];
        assert_ok(hloc_run(made.context));
        assert_int_equal(calls[CALL_cuStreamSynchronize] - waits, 1);
        assert_int_equal(calls[CALL_cuStreamBeginCapture], captures);
        assert_int_equal(calls[CALL_cuGraphLaunch] - graphs, trips < 100 ? 1 : trips / 128 + trips % 128);
    }
    unmake(&made);
}

static void loops_swap_their_pairs(void **state) {
    (void)state;
    for (int gpu = 0; gpu < 2; gpu++) {
        for (uint64_t trips = 0; trips < 4; trips++) {
            check_rotation(gpu, true, trips);
            check_rotation(gpu, false, trips);
        }
        check_rotation(gpu, true, 5001); /* too long for one graph */
    }
}

/* Two copies, so one graph, whose result goes to each of several buffers in turn. */
static void graphs_follow_the_bindings(void **state) {
    (void)state;
    enum { BUFFERS = 6, ROUNDS = 5 };
    const HloxSlot slots[] = {{HLOX_IN_PARAMETER, 0, 0, LEAF_BYTES},
                              {HLOX_IN_ARENA, 0, 0, LEAF_BYTES},
                              {HLOX_IN_RESULT, 0, 0, LEAF_BYTES}};
    const uint32_t numbers[] = {0, 1, 2};
    const HloxCommand commands[] = {{HLOX_COPY, .slots = {0, 2}}, {HLOX_COPY, .slots = {1, 2}}};
    Made made;
    assert_ok(make(&made, true,
                   (Records[HLOX_TAG_COUNT]){[HLOX_SLOTS] = RECORDS(slots),
                                             [HLOX_NUMBERS] = RECORDS(numbers),
                                             [HLOX_COMMANDS] = RECORDS(commands)}));
    void *buffers[BUFFERS];
    for (int i = 0; i < BUFFERS; i++)
        assert_ok(hloc_buffer_allocate(made.executable, LEAF_BYTES, &buffers[i]));
    for (uint32_t turn = 0; turn < BUFFERS * ROUNDS; turn++) {
        uint32_t input[WORDS_IN_LEAF] = {turn + 1}, output[WORDS_IN_LEAF];
        assert_ok(hloc_bind(made.context, HLOC_RESULT, 0, buffers[turn % BUFFERS]));
        run(&made, input, output);
        assert_int_equal(output[0], turn + 1);
    }
    assert_int_equal(calls[CALL_cuGraphInstantiateWithFlags], 4);
    assert_true(successes[CALL_cuGraphExecUpdate] > 0);
    for (int i = 0; i < BUFFERS; i++) hloc_buffer_free(made.executable, buffers[i]);
    unmake(&made);
}

static void a_selector_out_of_range_takes_the_last_branch(void **state) {
    (void)state;
    const HloxSlot slots[] = {{HLOX_IN_PARAMETER, 0, 0, LEAF_BYTES},
                              {HLOX_IN_RESULT, 0, 0, LEAF_BYTES},
                              {HLOX_IN_PARAMETER, 0, 0, 4}};
    const uint32_t numbers[] = {0, 1, 1, 1};
    const HloxCommand commands[] = {{HLOX_BRANCH, .detail = 2, .blocks = {2, 2}},
                                    {HLOX_ZERO, .slots = {1, 1}},
                                    {HLOX_COPY, .slots = {0, 2}}};
    for (int gpu = 0; gpu < 2; gpu++) {
        Made made;
        assert_ok(make(&made, gpu,
                       (Records[HLOX_TAG_COUNT]){[HLOX_SLOTS] = RECORDS(slots),
                                                 [HLOX_NUMBERS] = RECORDS(numbers),
                                                 [HLOX_COMMANDS] = RECORDS(commands)}));
        for (int32_t selector = -1; selector < 3; selector++) {
            int32_t input[WORDS_IN_LEAF] = {selector, 7}, output[WORDS_IN_LEAF];
            run(&made, input, output);
            assert_int_equal(output[1], selector ? 7 : 0);
            assert_int_equal(launches(&made), 1);
        }
        unmake(&made);
    }
}

/* Two batches of a transposed 2 by 2 A, whose columns lie 3 apart, times one B that both share. */
static void gemm_arguments_reach_the_library(void **state) {
    (void)state;
    const HloxSlot slots[] = {
        {HLOX_IN_PARAMETER, 0, 0, 48}, {HLOX_IN_PARAMETER, 0, 48, 16}, {HLOX_IN_RESULT, 0, 0, LEAF_BYTES}};
    const uint32_t numbers[] = {0, 1, 2};
    const HloxGemm gemms[] = {{F32, F32, .transpose_a = 1, .m = 2, .n = 2, .k = 2, .batch_count = 2, .lda = 3,
                               .ldb = 2, .ldc = 4, .stride_a = 6, .stride_c = 8}};
    const HloxCommand commands[] = {{HLOX_ZERO, .slots = {2, 1}},
                                    {HLOX_GEMM, .operand_count = 2, .slots = {0, 3}}};
    Made made;
    assert_ok(make(&made, true,
                   (Records[HLOX_TAG_COUNT]){[HLOX_SLOTS] = RECORDS(slots),
                                             [HLOX_NUMBERS] = RECORDS(numbers),
                                             [HLOX_GEMMS] = RECORDS(gemms),
                                             [HLOX_COMMANDS] = RECORDS(commands)}));
    const float input[] = {1, 2, 99, 3, 4, 99, 5, 6, 99, 7, 8, 99, 1, 10, 100, 1000};
    const float expected[] = {21, 43, 0, 0, 2100, 4300, 0, 0, 65, 87, 0, 0, 6500, 8700, 0, 0};
    float output[WORDS_IN_LEAF];
    run(&made, input, output);
    assert_memory_equal(output, expected, sizeof expected);
    unmake(&made);
}

static void check_malformed(HloxSlot slot, HloxCommand command, const char *cause) {
    const HloxSlot slots[] = {slot};
    const uint32_t numbers[] = {0, 1};
    const HloxCommand commands[] = {command};
    Made made;
    assert_refused(make(&made, false,
                        (Records[HLOX_TAG_COUNT]){[HLOX_SLOTS] = RECORDS(slots),
                                                  [HLOX_NUMBERS] = RECORDS(numbers),
                                                  [HLOX_COMMANDS] = RECORDS(commands)}),
                   cause);
}

static void the_loader_checks_references(void **state) {
    (void)state;
    const HloxSlot good = {HLOX_IN_ARENA, 0, 0, 4};
    const HloxCommand zero = {HLOX_ZERO, .slots = {0, 1}};
    check_malformed((HloxSlot){HLOX_IN_ARENA, 0, 510, 4}, zero, "slot 0");
    check_malformed((HloxSlot){HLOX_IN_RESULT, 1, 0, 4}, zero, "slot 0");
    check_malformed((HloxSlot){HLOX_IN_PARAMETER, 0, UINT64_MAX, 4}, zero, "slot 0");
    check_malformed(good, (HloxCommand){HLOX_ZERO, .slots = {1, 1}}, "command 0");
    check_malformed(good, (HloxCommand){HLOX_LAUNCH}, "command 0");
    check_malformed(good, (HloxCommand){HLOX_ZERO, .name = 999, .slots = {0, 1}}, "command 0");
    check_malformed(good, (HloxCommand){HLOX_LOOP, .blocks = {0, 2}}, "do not nest");
}

/* A file from before a field was added has shorter records. */
static void short_records_are_extended(void **state) {
    (void)state;
    const struct {
        uint32_t space, leaf;
        uint64_t offset, bytes;
    } slots[] = {{HLOX_IN_PARAMETER, 0, 0, LEAF_BYTES}, {HLOX_IN_RESULT, 0, 0, LEAF_BYTES}};
    const uint32_t numbers[] = {0, 1};
    const HloxCommand commands[] = {{HLOX_COPY, .slots = {0, 2}}};
    Made made;
    assert_ok(make(&made, false,
                   (Records[HLOX_TAG_COUNT]){[HLOX_SLOTS] = RECORDS(slots),
                                             [HLOX_NUMBERS] = RECORDS(numbers),
                                             [HLOX_COMMANDS] = RECORDS(commands)}));
    _Alignas(16) float input[WORDS_IN_LEAF] = {1, 2, 3}, output[WORDS_IN_LEAF];
    run(&made, input, output);
    assert_memory_equal(output, input, sizeof input);

    DlpackTensor tensor = {input, DLPACK_CPU, 0, 1, 2, 32, 1, (int64_t[]){WORDS_IN_LEAF}, (int64_t[]){1}};
    assert_ok(hloc_bind_dlpack(made.context, HLOC_PARAMETER, 0, &tensor));
    assert_ptr_equal(hloc_bound_buffer(made.context, HLOC_PARAMETER, 0), input);
    tensor.strides = (int64_t[]){2};
    assert_refused(hloc_bind_dlpack(made.context, HLOC_PARAMETER, 0, &tensor), "not contiguous");
    tensor.code = 0;
    assert_refused(hloc_bind_dlpack(made.context, HLOC_PARAMETER, 0, &tensor), "another element type");
    assert_refused(hloc_bind(made.context, HLOC_PARAMETER, 0, input + 1), "aligned to 16");
    assert_refused(hloc_bind(made.context, HLOC_RESULT, 1, output), "there is no result 1");
    assert_refused(hloc_read(made.context, HLOC_RESULT, 0, output, 4), "has 64 bytes, not 4");
    assert_ok(hloc_bind(made.context, HLOC_RESULT, 0, NULL));
    assert_refused(hloc_run(made.context), "result 0 has no buffer");
    unmake(&made);
}

/* ---- Sweeps over the life of a compiled executable ---- */

static const char MODULE[] = "HloModule sweep\n"
                             "ENTRY main {\n"
                             "  x = f32[4] parameter(0)\n"
                             "  c = f32[4] constant({1, 20, 300, 4000})\n"
                             "  y = f32[4] add(x, c)\n"
                             "  ROOT r = (f32[4], f32[4]) tuple(y, x)\n"
                             "}\n";

static hloc_error *use(const Text *file, hloc_executable **executable, hloc_context **context) {
    float values[4] = {1, 2, 3, 4};
    PASS_UP(hloc_executable_load_memory(file->chars, file->length,
                                        &(hloc_load_options){.driver = spy_driver()}, executable));
    PASS_UP(hloc_context_create(*executable, NULL, context));
    PASS_UP(hloc_allocate_unbound(*context));
    PASS_UP(hloc_write(*context, HLOC_PARAMETER, 0, values, sizeof values));
    long before = allocations;
    PASS_UP(hloc_profile(*context));
    PASS_UP(hloc_run(*context));
    assert_int_equal(allocations, before);
    PASS_UP(hloc_read(*context, HLOC_RESULT, 0, values, sizeof values));
    assert_true(values[0] == 2 && values[3] == 4004);
    return NULL;
}

static void assert_all_released(void) {
    static const Call pairs[][2] = {
        {CALL_cuMemAlloc, CALL_cuMemFree},
        {CALL_cuMemHostAlloc, CALL_cuMemFreeHost},
        {CALL_cuStreamCreate, CALL_cuStreamDestroy},
        {CALL_cuEventCreate, CALL_cuEventDestroy},
        {CALL_cuModuleLoadDataEx, CALL_cuModuleUnload},
        {CALL_cuCtxPushCurrent, CALL_cuCtxPopCurrent},
        {CALL_cuStreamBeginCapture, CALL_cuGraphDestroy},
        {CALL_cuGraphInstantiateWithFlags, CALL_cuGraphExecDestroy},
        {CALL_cuDevicePrimaryCtxRetain, CALL_cuDevicePrimaryCtxRelease},
    };
    for (int i = 0; i < COUNT_OF(pairs); i++)
        assert_int_equal(successes[pairs[i][0]], successes[pairs[i][1]]);
    assert_int_equal(live_blocks, 0);
}

static void sweep(const char *target, long *failing, const long *count) {
    Compilation *compilation;
    assert_null(compilation_create(MODULE, strlen(MODULE),
                                   &(CompileRequest){.target = target, .options.threads = 1}, &compilation));
    assert_null(compilation_optimize(compilation));
    assert_null(compilation_emit(compilation, EMIT_EXECUTABLE));
    for (long nth = 1, reached = 1; reached; nth++) {
        hloc_executable *executable = NULL;
        hloc_context *context = NULL;
        allocations = live_blocks = 0;
        *failing = nth;
        hloc_error *error = use(&compilation->output, &executable, &context);
        *failing = 0;
        reached = *count >= nth;
        assert_true(reached ? error != NULL : !error && nth > 10);
        hloc_error_destroy(error);
        hloc_context_destroy(context);
        hloc_executable_destroy(executable);
        assert_all_released();
    }
    compilation_destroy(compilation);
}

static void each_allocation_may_fail(void **state) {
    (void)state;
    sweep("cpu", &failing_allocation, &allocations);
    sweep("sm_80", &failing_allocation, &allocations);
}

static void each_driver_call_may_fail(void **state) {
    (void)state;
    sweep("sm_80", &failing_call, &all_calls);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(loops_swap_their_pairs),
        cmocka_unit_test(graphs_follow_the_bindings),
        cmocka_unit_test(a_selector_out_of_range_takes_the_last_branch),
        cmocka_unit_test(gemm_arguments_reach_the_library),
        cmocka_unit_test(the_loader_checks_references),
        cmocka_unit_test(short_records_are_extended),
        cmocka_unit_test(each_allocation_may_fail),
        cmocka_unit_test(each_driver_call_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
