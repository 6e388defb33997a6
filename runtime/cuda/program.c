/* An executable on a GPU: the check of the chip, the driver's compilation of its PTX, and its constants.
 * All of it lives in the device's primary context, which other libraries in the process share. */
#include <inttypes.h>
#include <stdlib.h>

#include "runtime/cpu/pool.h"
#include "runtime/cuda/gpu.h"

enum { OLDEST_CHIP = 80, LOG_BYTES = 8192, DEFAULT_SHARED_BYTES = 48 << 10, PORTABLE_CLUSTER_BLOCKS = 8 };

hloc_error *cuda_enter(const CudaProgram *program) {
    return DRIVER(&program->driver, cuCtxPushCurrent, program->context);
}

hloc_error *cuda_leave(const CudaProgram *program, hloc_error *error) {
    CUcontext popped;
    CUresult result = program->driver.cuCtxPopCurrent(&popped);
    return error ? error : driver_error(&program->driver, result, "cuCtxPopCurrent");
}

static hloc_error *check_chip(const HloxImage *image, const GpuInfo *gpu) {
    const HloxProgram *program = image->program;
    const char *target = image_string(image, program->target);
    if ((uint32_t)gpu->chip < program->min_chip ||
        (program->max_chip && (uint32_t)gpu->chip > program->max_chip))
        return error_new(
            HLOC_ERROR_UNSUPPORTED, "the executable is for %s, and cannot run on %s, which is sm_%d%s",
            target, gpu->name, gpu->chip,
            gpu->chip < OLDEST_CHIP ? "" : "; compile it with --target sm_80, which runs on any later chip");
    for (size_t i = 0; i < image->counts[HLOX_KERNELS]; i++)
        if (image->kernels[i].scratch_bytes > (uint64_t)gpu->shared_bytes)
            return error_new(HLOC_ERROR_UNSUPPORTED,
                             "the executable, for %s, needs %" PRIu64
                             " bytes of shared memory, and %s has %d",
                             target, image->kernels[i].scratch_bytes, gpu->name, gpu->shared_bytes);
    return NULL;
}

static hloc_error *load_module(const HloxImage *image, CudaProgram *program, int64_t unit) {
    char log[LOG_BYTES] = "";
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *)(uintptr_t)(sizeof log - 1)};
    PASS_UP(cuda_enter(program));
    hloc_error *error = DRIVER(&program->driver, cuModuleLoadDataEx, &program->modules[unit],
                               image->code + image->units[unit].offset, 2, options, values);
    if (error && log[0]) {
        hloc_error *bare = error;
        error = error_new(hloc_error_get_kind(bare), "%s\n%s", hloc_error_message(bare), log);
        hloc_error_destroy(bare);
    }
    return cuda_leave(program, error);
}

/* A kernel for the thread pool, whose tiles are units of PTX. */
static void load_module_tiles(void *const *buffers, int64_t first, int64_t end, void *scratch) {
    (void)scratch;
    hloc_error **errors = buffers[2];
    for (int64_t unit = first; unit < end; unit++) errors[unit] = load_module(buffers[0], buffers[1], unit);
}

static hloc_error *load_modules(const HloxImage *image, CudaProgram *program) {
    int64_t count = (int64_t)image->counts[HLOX_UNITS];
    int threads = program->driver.describe_fault || count < 2 ? 1 : host_core_count();
    if (threads > count) threads = (int)count;
    hloc_error **errors = calloc((size_t)count + 1, sizeof(hloc_error *));
    if (!errors) return error_no_memory();
    Pool *pool = NULL;
    hloc_error *error = threads > 1 ? thread_pool_retain(threads, &pool) : NULL;
    void *buffers[] = {(void *)image, program, errors};
    if (!error)
        thread_pool_run(pool, &(PoolJob){load_module_tiles, buffers, count, threads, (char *)errors, 0});
    thread_pool_release(pool);
    for (int64_t unit = 0; unit < count; unit++) {
        if (error)
            hloc_error_destroy(errors[unit]);
        else
            error = errors[unit];
    }
    free(errors);
    return error;
}

static hloc_error *prepare_kernels(const HloxImage *image, CudaProgram *program) {
    const Driver *driver = &program->driver;
    for (size_t i = 0; i < image->counts[HLOX_KERNELS]; i++) {
        const HloxKernel *kernel = &image->kernels[i];
        LoadedKernel *loaded = &program->kernels[i];
        const char *symbol = image_string(image, kernel->symbol);
        PASS_UP(error_within(
            DRIVER(driver, cuModuleGetFunction, &loaded->function, program->modules[kernel->unit], symbol),
            "kernel '%s'", symbol));
        /* Static shared memory counts against the default limit too, so ask well before reaching it. */
        if (kernel->scratch_bytes > DEFAULT_SHARED_BYTES / 2)
            PASS_UP(DRIVER(driver, cuFuncSetAttribute, loaded->function,
                           CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)kernel->scratch_bytes));
        if (kernel->cluster_blocks > PORTABLE_CLUSTER_BLOCKS)
            PASS_UP(DRIVER(driver, cuFuncSetAttribute, loaded->function,
                           CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
        PASS_UP(cuda_size_grid(program, kernel, loaded));
    }
    return NULL;
}

static hloc_error *upload_constants(hloc_executable *executable, const Driver *driver) {
    size_t bytes = executable->image.counts[HLOX_CONSTANTS];
    if (!bytes) return NULL;
    PASS_UP(error_within(cuda_allocate(executable, bytes, &executable->constants), "the constants"));
    CUstream stream;
    PASS_UP(DRIVER(driver, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING));
    hloc_error *error = DRIVER(driver, cuMemcpyHtoDAsync, device_address(executable->constants),
                               executable->image.constants, bytes, stream);
    if (!error) error = DRIVER(driver, cuStreamSynchronize, stream);
    CUresult destroyed = driver->cuStreamDestroy(stream);
    return error ? error : driver_error(driver, destroyed, "cuStreamDestroy");
}

hloc_error *cuda_load(hloc_executable *executable, const hloc_load_options *options) {
    const HloxImage *image = &executable->image;
    CudaProgram *program = executable->loaded = calloc(1, sizeof *program);
    if (!program || !(program->modules = calloc(image->counts[HLOX_UNITS] + 1, sizeof(CUmodule))) ||
        !(program->kernels = calloc(image->counts[HLOX_KERNELS] + 1, sizeof(LoadedKernel))))
        return error_no_memory();
    const Driver *driver = &program->driver;
    if (options->driver)
        program->driver = *options->driver;
    else
        PASS_UP(driver_open(&program->driver));
    PASS_UP(driver_describe(driver, options->gpu, &program->device, &program->gpu));
    PASS_UP(check_chip(image, &program->gpu));
    if (driver->cublas)
        program->cublas = *driver->cublas;
    else if (image->counts[HLOX_GEMMS])
        PASS_UP(cublas_open(&program->cublas));
    PASS_UP(cuda_plan_segments(image, program));
    PASS_UP(DRIVER(driver, cuDevicePrimaryCtxRetain, &program->context, program->device));
    PASS_UP(load_modules(image, program));
    PASS_UP(cuda_enter(program));
    hloc_error *error = prepare_kernels(image, program);
    return cuda_leave(program, error ? error : upload_constants(executable, driver));
}

/* Nothing can be done about a call that fails while letting go. */
void cuda_unload(hloc_executable *executable) {
    CudaProgram *program = executable->loaded;
    if (!program) return;
    if (program->context) {
        hloc_buffer_free(executable, executable->constants);
        hloc_error *error = cuda_enter(program);
        for (size_t i = 0; !error && i < executable->image.counts[HLOX_UNITS]; i++)
            if (program->modules[i]) program->driver.cuModuleUnload(program->modules[i]);
        hloc_error_destroy(error ? error : cuda_leave(program, NULL));
        program->driver.cuDevicePrimaryCtxRelease(program->device);
    }
    free(program->modules);
    free(program->kernels);
    free(program->segments);
    free(program);
}

hloc_error *cuda_allocate(const hloc_executable *executable, size_t bytes, void **buffer) {
    const CudaProgram *program = executable->loaded;
    CUdeviceptr address = 0;
    PASS_UP(cuda_enter(program));
    hloc_error *error = DRIVER(&program->driver, cuMemAlloc, &address, bytes ? bytes : 1);
    error = cuda_leave(program, error_within(error, "cannot allocate %zu bytes on the GPU", bytes));
    if (error && address) cuda_free(executable, (void *)(uintptr_t)address);
    *buffer = error ? NULL : (void *)(uintptr_t)address;
    return error;
}

void cuda_free(const hloc_executable *executable, void *buffer) {
    const CudaProgram *program = executable->loaded;
    hloc_error *error = cuda_enter(program);
    if (!error) error = cuda_leave(program, DRIVER(&program->driver, cuMemFree, device_address(buffer)));
    hloc_error_destroy(error);
}
