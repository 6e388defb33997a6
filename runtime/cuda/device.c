/* A context on a GPU: its stream, transfers and timers. A transfer passes through the two halves of a pinned
 * buffer, so the host fills or empties one while the device moves the other. */
#include <stdlib.h>

#include "runtime/cuda/gpu.h"

enum { MIN_STAGING_BYTES = 4096, MAX_STAGING_BYTES = 8 << 20 };

static size_t staging_bytes(const HloxImage *image) {
    size_t bytes = MIN_STAGING_BYTES;
    for (size_t i = 0; i < image->counts[HLOX_ARRAYS]; i++)
        while (bytes < MAX_STAGING_BYTES && bytes / 2 < image->arrays[i].bytes) bytes *= 2;
    return bytes;
}

static hloc_error *create_objects(hloc_context *context, CudaState *state) {
    const Driver *driver = cuda_driver(context);
    PASS_UP(DRIVER(driver, cuStreamCreate, &state->own_stream, CU_STREAM_NON_BLOCKING));
    if (!context->stream) context->stream = state->own_stream;
    state->queue = context->stream;
    for (int i = 0; i < 2; i++) PASS_UP(DRIVER(driver, cuEventCreate, &state->events[i], 0));
    state->staging_bytes = staging_bytes(&context->executable->image);
    PASS_UP(DRIVER(driver, cuMemHostAlloc, (void **)&state->staging, state->staging_bytes, 0));
    return cuda_blas_open(context);
}

static hloc_error *cuda_open(hloc_context *context) {
    const hloc_executable *executable = context->executable;
    const CudaProgram *program = cuda_program(context);
    size_t maps = 0;
    for (size_t i = 0; i < executable->image.counts[HLOX_KERNELS]; i++)
        if (executable->image.kernels[i].tensor_maps.count > maps)
            maps = executable->image.kernels[i].tensor_maps.count;
    context->threads = 1;
    CudaState *state = context->state = calloc(1, sizeof *state);
    if (!state || !(state->parameters = calloc(executable->max_slots + maps + 1, sizeof(void *))) ||
        !(state->caches = calloc((size_t)program->segment_count + 1, sizeof(GraphCache))))
        return error_no_memory();
    PASS_UP(host_allocate(maps * sizeof(CUtensorMap), (void **)&state->tensor_maps));
    PASS_UP(cuda_enter(program));
    return cuda_leave(program, create_objects(context, state));
}

static void destroy_objects(hloc_context *context, CudaState *state) {
    const Driver *driver = cuda_driver(context);
    if (state->queue) driver->cuStreamSynchronize(state->queue);
    cuda_blas_close(context);
    for (size_t i = 0; state->caches && i < cuda_program(context)->segment_count; i++)
        for (int j = 0; j < GRAPHS_PER_SEGMENT; j++)
            if (state->caches[i].graphs[j]) driver->cuGraphExecDestroy(state->caches[i].graphs[j]);
    if (state->staging) driver->cuMemFreeHost(state->staging);
    for (int i = 0; i < 2; i++)
        if (state->events[i]) driver->cuEventDestroy(state->events[i]);
    if (state->own_stream) driver->cuStreamDestroy(state->own_stream);
}

static void cuda_close(hloc_context *context) {
    CudaState *state = context->state;
    if (!state) return;
    hloc_error *error = cuda_enter(cuda_program(context));
    if (!error) destroy_objects(context, state);
    hloc_error_destroy(error ? error : cuda_leave(cuda_program(context), NULL));
    host_free(state->tensor_maps);
    free(state->caches);
    free(state->parameters);
    free(state);
}

static hloc_error *upload(const Driver *driver, CudaState *state, CUdeviceptr to, const char *from,
                          size_t bytes) {
    size_t half = state->staging_bytes / 2;
    for (size_t done = 0, turn = 0; done < bytes; done += half, turn++) {
        size_t count = bytes - done < half ? bytes - done : half;
        uint8_t *stage = state->staging + turn % 2 * half;
        if (turn >= 2) PASS_UP(DRIVER(driver, cuEventSynchronize, state->events[turn % 2]));
        memcpy(stage, from + done, count);
        PASS_UP(DRIVER(driver, cuMemcpyHtoDAsync, to + done, stage, count, state->queue));
        PASS_UP(DRIVER(driver, cuEventRecord, state->events[turn % 2], state->queue));
    }
    return DRIVER(driver, cuStreamSynchronize, state->queue);
}

static hloc_error *download(const Driver *driver, CudaState *state, char *to, CUdeviceptr from,
                            size_t bytes) {
    size_t half = state->staging_bytes / 2;
    for (size_t done = 0, turn = 0;; done += half, turn++) {
        size_t count = bytes - done < half ? bytes - done : half;
        uint8_t *stage = state->staging + turn % 2 * half;
        PASS_UP(DRIVER(driver, cuMemcpyDtoHAsync, stage, from + done, count, state->queue));
        if (turn) {
            PASS_UP(DRIVER(driver, cuEventSynchronize, state->events[(turn - 1) % 2]));
            memcpy(to + done - half, state->staging + (turn - 1) % 2 * half, half);
        }
        if (done + count == bytes) {
            PASS_UP(DRIVER(driver, cuStreamSynchronize, state->queue));
            memcpy(to + done, stage, count);
            return NULL;
        }
        PASS_UP(DRIVER(driver, cuEventRecord, state->events[turn % 2], state->queue));
    }
}

static hloc_error *cuda_write(hloc_context *context, void *to, const void *from, size_t bytes) {
    const CudaProgram *program = cuda_program(context);
    PASS_UP(cuda_enter(program));
    return cuda_leave(program, upload(&program->driver, context->state, device_address(to), from, bytes));
}

static hloc_error *cuda_read(hloc_context *context, void *to, const void *from, size_t bytes) {
    const CudaProgram *program = cuda_program(context);
    ((CudaState *)context->state)->after_kernel = false;
    PASS_UP(cuda_enter(program));
    return cuda_leave(program, download(&program->driver, context->state, to, device_address(from), bytes));
}

static hloc_error *cuda_copy(hloc_context *context, void *to, const void *from, size_t bytes) {
    const Driver *driver = cuda_driver(context);
    CudaState *state = context->state;
    if (!bytes || to == from) return NULL;
    state->after_kernel = false;
    if (!from) return DRIVER(driver, cuMemsetD8Async, device_address(to), 0, bytes, state->queue);
    return DRIVER(driver, cuMemcpyDtoDAsync, device_address(to), device_address(from), bytes, state->queue);
}

static hloc_error *cuda_run(hloc_context *context) {
    const CudaProgram *program = cuda_program(context);
    CudaState *state = context->state;
    state->after_kernel = false;
    PASS_UP(cuda_enter(program));
    hloc_error *error = run_commands(context, 0, (uint32_t)context->executable->image.counts[HLOX_COMMANDS]);
    if (!error && context->stream == state->own_stream)
        error = DRIVER(&program->driver, cuStreamSynchronize, context->stream);
    return cuda_leave(program, error);
}

static hloc_error *cuda_start_timer(hloc_context *context) {
    const Driver *driver = cuda_driver(context);
    CudaState *state = context->state;
    if (driver->read_counters) driver->read_counters(&state->counted_before);
    return DRIVER(driver, cuEventRecord, state->events[0], state->queue);
}

/* A simulator's clock says nothing about a GPU's, so it gives counts instead. */
static hloc_error *cuda_stop_timer(hloc_context *context, CommandProfile *profile) {
    const Driver *driver = cuda_driver(context);
    CudaState *state = context->state;
    state->after_kernel = false;
    PASS_UP(DRIVER(driver, cuEventRecord, state->events[1], state->queue));
    PASS_UP(DRIVER(driver, cuEventSynchronize, state->events[1]));
    if (!driver->read_counters) {
        float milliseconds;
        PASS_UP(DRIVER(driver, cuEventElapsedTime, &milliseconds, state->events[0], state->events[1]));
        profile->seconds += 1e-3 * milliseconds;
        return NULL;
    }
    DriverCounters now, before = state->counted_before;
    driver->read_counters(&now);
    profile->counted.bytes_read += now.bytes_read - before.bytes_read;
    profile->counted.bytes_written += now.bytes_written - before.bytes_written;
    profile->counted.sectors_read += now.sectors_read - before.sectors_read;
    profile->counted.sectors_written += now.sectors_written - before.sectors_written;
    profile->counted.bank_conflicts += now.bank_conflicts - before.bank_conflicts;
    profile->counted.mma_flops += now.mma_flops - before.mma_flops;
    return NULL;
}

const Device cuda_device = {
    .load = cuda_load,
    .unload = cuda_unload,
    .allocate = cuda_allocate,
    .free = cuda_free,
    .open = cuda_open,
    .close = cuda_close,
    .write = cuda_write,
    .read = cuda_read,
    .run = cuda_run,
    .launch = cuda_launch,
    .copy = cuda_copy,
    .replay = cuda_replay,
    .replay_trips = cuda_replay_trips,
    .start_timer = cuda_start_timer,
    .stop_timer = cuda_stop_timer,
};
