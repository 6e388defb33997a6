/* The driver calls. Each function has the name of the call that it stands in for. The driver API has no
 * argument for its own state, so the devices are globals, behind one lock. */
#include "runtime/sim/blas.h"
#include "runtime/sim/sim.h"
#include "runtime/sim/tensor_map.h"
#include "runtime/sim/work.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define CHIPS(X)                                                                                             \
    X(80, 108, 163 << 10, 40)                                                                                \
    X(86, 82, 99 << 10, 24)                                                                                  \
    X(89, 128, 99 << 10, 24) X(90, 132, 227 << 10, 80) X(100, 148, 227 << 10, 180) X(120, 170, 99 << 10, 32)

#define CHIP_ROW(...) {__VA_ARGS__},
static const Chip chips[] = {CHIPS(CHIP_ROW)};
enum { CHIP_COUNT = sizeof chips / sizeof chips[0], MAX_CONTEXT_DEPTH = 16 };

struct CUctx_st {
    Device device;
    int references;
    bool is_running;
    CUresult failure; /* of a kernel: it fails all later work */
    char failure_text[sizeof((Fault){0}).text];
};

struct CUgraph_st {
    Pool pool;
    Work *first, **end;
    int references;
};

struct CUgraphExec_st {
    CUgraph graph;
};

struct CUstream_st {
    CUgraph capture;
};

struct CUevent_st {
    bool is_recorded;
    struct timespec time;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct CUctx_st contexts[CHIP_COUNT];
static _Thread_local CUcontext context_stack[MAX_CONTEXT_DEPTH];
static _Thread_local int context_depth;
static _Thread_local Fault fault;

static CUresult leave(CUresult result) {
    CUcontext context = context_depth ? context_stack[context_depth - 1] : NULL;
    if (context && context->is_running) {
        context->is_running = false;
        context->failure = result;
        memcpy(context->failure_text, fault.text, sizeof fault.text);
    }
    pthread_mutex_unlock(&lock);
    return result;
}

/* Starts a call that may fail from any depth, and that ends with `return leave(...)`. */
#define ENTER()                                                                                              \
    pthread_mutex_lock(&lock);                                                                               \
    if (setjmp(fault.escape)) return leave(fault.code)

static void require(bool holds, CUresult code, const char *cause) {
    if (!holds) fault_raise(&fault, code, "%s", cause);
}

static void *new_object(size_t bytes) {
    void *object = calloc(1, bytes);
    require(object, CUDA_ERROR_OUT_OF_MEMORY, "the simulator is out of memory");
    return object;
}

/* A device's handle is its chip's number. */
static int chip_index(CUdevice device) {
    for (int i = 0; i < CHIP_COUNT; i++)
        if (chips[i].number == device) return i;
    fault_raise(&fault, CUDA_ERROR_INVALID_DEVICE, "%d is no handle that cuDeviceGet gave", device);
}

static CUcontext current_context(void) {
    require(context_depth && context_stack[context_depth - 1]->references, CUDA_ERROR_INVALID_CONTEXT,
            "this thread has no current context");
    return context_stack[context_depth - 1];
}

/* The current device, with an empty workspace. */
static Device *working_device(void) {
    CUcontext context = current_context();
    require(!context->failure, context->failure, context->failure_text);
    context->device.workspace.fault = &fault;
    pool_reset(&context->device.workspace);
    return &context->device;
}

/* ---- Devices and contexts ---- */

static CUresult cuInit(unsigned flags) {
    return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

static CUresult cuGetErrorString(CUresult error, const char **text) {
    switch (error) {
    case CUDA_SUCCESS: *text = "no error"; break;
    case CUDA_ERROR_INVALID_VALUE: *text = "invalid argument"; break;
    case CUDA_ERROR_OUT_OF_MEMORY: *text = "out of memory"; break;
    case CUDA_ERROR_NO_BINARY_FOR_GPU: *text = "the code is not for this chip"; break;
    case CUDA_ERROR_INVALID_PTX: *text = "invalid PTX"; break;
    case CUDA_ERROR_ILLEGAL_ADDRESS: *text = "illegal address"; break;
    case CUDA_ERROR_ILLEGAL_INSTRUCTION: *text = "illegal instruction"; break;
    case CUDA_ERROR_MISALIGNED_ADDRESS: *text = "misaligned address"; break;
    case CUDA_ERROR_LAUNCH_FAILED: *text = "the kernel failed"; break;
    case CUDA_ERROR_NOT_SUPPORTED: *text = "not simulated"; break;
    default: *text = "wrong use of the driver";
    }
    return CUDA_SUCCESS;
}

static CUresult cuDriverGetVersion(int *version) {
    *version = 13000;
    return CUDA_SUCCESS;
}

static CUresult cuDeviceGetCount(int *count) {
    *count = 1;
    return CUDA_SUCCESS;
}

static CUresult get_device(CUdevice *device, int ordinal, int chip) {
    ENTER();
    require(!ordinal, CUDA_ERROR_INVALID_DEVICE, "the simulator has one device");
    *device = chip;
    return leave(CUDA_SUCCESS);
}

static CUresult cuDeviceGetName(char *name, int capacity, CUdevice device) {
    ENTER();
    snprintf(name, (size_t)capacity, "simulated sm_%d", chips[chip_index(device)].number);
    return leave(CUDA_SUCCESS);
}

/* The variable makes a smaller part of the same kind, as an H100 PCIe or a MIG instance is. */
static int multiprocessors(const Chip *chip) {
    const char *text = getenv("HLOC_SIM_MULTIPROCESSORS");
    long count = text ? strtol(text, NULL, 10) : 0;
    return count > 0 && count < chip->multiprocessors ? (int)count : chip->multiprocessors;
}

static CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ENTER();
    const Chip *chip = &chips[chip_index(device)];
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = multiprocessors(chip); break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = chip->number / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = chip->number % 10; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = (int)chip->shared_bytes; break;
    default: fault_raise(&fault, CUDA_ERROR_INVALID_VALUE, "unknown device attribute %d", attribute);
    }
    return leave(CUDA_SUCCESS);
}

static CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    ENTER();
    *bytes = (size_t)chips[chip_index(device)].memory_gib << 30;
    return leave(CUDA_SUCCESS);
}

static CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device) {
    ENTER();
    const Chip *chip = &chips[chip_index(device)];
    CUcontext context = *out = &contexts[chip - chips];
    context->device.chip = chip;
    context->device.heap.capacity_bytes = (uint64_t)chip->memory_gib << 30;
    context->references++;
    return leave(CUDA_SUCCESS);
}

static CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    ENTER();
    CUcontext context = &contexts[chip_index(device)];
    require(context->references, CUDA_ERROR_INVALID_CONTEXT,
            "the context is released more often than retained");
    if (!--context->references) {
        heap_release(&context->device.heap);
        pool_release(&context->device.workspace);
        *context = (struct CUctx_st){0};
    }
    return leave(CUDA_SUCCESS);
}

static CUresult cuCtxPushCurrent(CUcontext context) {
    ENTER();
    require(context && context->references && context_depth < MAX_CONTEXT_DEPTH, CUDA_ERROR_INVALID_CONTEXT,
            "the context is released, or contexts are pushed and never popped");
    context_stack[context_depth++] = context;
    return leave(CUDA_SUCCESS);
}

static CUresult cuCtxPopCurrent(CUcontext *context) {
    ENTER();
    require(context_depth, CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
    context_depth--;
    if (context) *context = context_stack[context_depth];
    return leave(CUDA_SUCCESS);
}

/* ---- Modules ---- */

static CUresult parse_into(Module *module, const char *text) {
    ENTER();
    require(module, CUDA_ERROR_OUT_OF_MEMORY, "the simulator is out of memory");
    Device *device = working_device();
    module_parse(module, text, device->chip->number, &device->heap, &device->workspace);
    return leave(CUDA_SUCCESS);
}

static CUresult cuModuleUnload(CUmodule module) {
    ENTER();
    require(module, CUDA_ERROR_INVALID_HANDLE, "there is no module");
    module_release((Module *)module);
    free(module);
    return leave(CUDA_SUCCESS);
}

static void write_jit_log(unsigned count, const CUjit_option *options, void **values) {
    char *log = NULL;
    size_t bytes = 0;
    for (unsigned i = 0; i < count; i++) {
        if (options[i] == CU_JIT_ERROR_LOG_BUFFER) log = values[i];
        if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) bytes = (uintptr_t)values[i];
    }
    if (log) snprintf(log, bytes, "%s", fault.text);
}

static CUresult cuModuleLoadDataEx(CUmodule *out, const void *image, unsigned count, CUjit_option *options,
                                   void **values) {
    Module *module = calloc(1, sizeof *module);
    CUresult result = parse_into(module, image);
    if (result) write_jit_log(count, options, values);
    if (!result)
        *out = (CUmodule)module;
    else if (module)
        cuModuleUnload((CUmodule)module);
    return result;
}

static CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    ENTER();
    require(module, CUDA_ERROR_INVALID_HANDLE, "there is no module");
    Kernel *kernel = ((Module *)module)->kernels;
    while (kernel && strcmp(kernel->name, name) != 0) kernel = kernel->next;
    if (!kernel) fault_raise(&fault, CUDA_ERROR_NOT_FOUND, "the module has no kernel %s", name);
    *function = (CUfunction)kernel;
    return leave(CUDA_SUCCESS);
}

static CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    ENTER();
    Kernel *kernel = (Kernel *)function;
    const Chip *chip = current_context()->device.chip;
    if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) {
        kernel->allows_large_clusters = value;
    } else {
        require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CUDA_ERROR_INVALID_VALUE,
                "unknown function attribute");
        if (value < 0 || (unsigned)value + kernel->static_shared_bytes > chip->shared_bytes)
            fault_raise(&fault, CUDA_ERROR_INVALID_VALUE,
                        "kernel %s: %u + %d bytes of shared memory are past the limit of %u on sm_%d",
                        kernel->name, kernel->static_shared_bytes, value, chip->shared_bytes, chip->number);
        kernel->dynamic_shared_limit = (unsigned)value;
    }
    return leave(CUDA_SUCCESS);
}

/* As if no two blocks could share a multiprocessor. */
static CUresult cuOccupancyMaxActiveClusters(int *count, CUfunction function, const CUlaunchConfig *config) {
    ENTER();
    const Chip *chip = current_context()->device.chip;
    require(function && chip->number >= 90 && config->numAttrs &&
                config->attrs->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
            CUDA_ERROR_INVALID_VALUE, "the launch has no clusters");
    *count = multiprocessors(chip) / (int)config->attrs->value.clusterDim.x;
    return leave(CUDA_SUCCESS);
}

/* ---- Memory ---- */

static CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    ENTER();
    require(bytes, CUDA_ERROR_INVALID_VALUE, "an allocation cannot be empty");
    *address = heap_allocate(&working_device()->heap, bytes, &fault)->address;
    return leave(CUDA_SUCCESS);
}

static CUresult cuMemFree(CUdeviceptr address) {
    ENTER();
    require(heap_free(&current_context()->device.heap, address), CUDA_ERROR_INVALID_VALUE,
            "no allocation starts at that address");
    return leave(CUDA_SUCCESS);
}

static CUresult cuMemHostAlloc(void **pinned, size_t bytes, unsigned flags) {
    (void)flags;
    ENTER();
    current_context();
    *pinned = new_object(bytes + 1);
    return leave(CUDA_SUCCESS);
}

static CUresult cuMemFreeHost(void *pinned) {
    free(pinned);
    return CUDA_SUCCESS;
}

/* ---- Streams, events and graphs ---- */

static void run_now(Device *device, const Work *work) {
    current_context()->is_running = work->kind == WORK_LAUNCH;
    work_run(device, work);
    current_context()->is_running = false;
}

static CUgraph capture_of(CUstream stream) {
    if (stream && stream->capture) stream->capture->pool.fault = &fault;
    return stream ? stream->capture : NULL;
}

static void submit(Device *device, CUstream stream, const Work *work) {
    CUgraph graph = capture_of(stream);
    if (!graph) {
        run_now(device, work);
        return;
    }
    *graph->end = memcpy(pool_take(&graph->pool, sizeof *work), work, sizeof *work);
    graph->end = &(*graph->end)->next;
}

static CUresult enqueue(CUstream stream, const Work *work) {
    ENTER();
    submit(working_device(), stream, work);
    return leave(CUDA_SUCCESS);
}

static CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    return enqueue(stream, &(Work){WORK_UPLOAD, .to = to, .host_from = from, .bytes = bytes});
}

static CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return enqueue(stream, &(Work){WORK_DOWNLOAD, .host_to = to, .from = from, .bytes = bytes});
}

static CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return enqueue(stream, &(Work){WORK_COPY, .to = to, .from = from, .bytes = bytes});
}

static CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    return enqueue(stream, &(Work){WORK_FILL, .to = to, .value = value, .bytes = bytes});
}

static CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters,
                                 void **extra) {
    ENTER();
    Device *device = working_device();
    const Kernel *kernel = (const Kernel *)function;
    require(kernel && kernel->module->heap == &device->heap, CUDA_ERROR_INVALID_HANDLE,
            "the kernel is not of the current context");
    require(!extra, CUDA_ERROR_NOT_SUPPORTED, "parameters in `extra` are not simulated");
    CUgraph graph = capture_of(config->hStream);
    Launch launch =
        launch_prepare(device->chip, config, kernel, parameters, graph ? &graph->pool : &device->workspace);
    submit(device, config->hStream, &(Work){WORK_LAUNCH, launch});
    return leave(CUDA_SUCCESS);
}

static CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    (void)flags;
    ENTER();
    working_device();
    *stream = new_object(sizeof **stream);
    return leave(CUDA_SUCCESS);
}

static void release_graph(CUgraph graph) {
    if (--graph->references) return;
    pool_release(&graph->pool);
    free(graph);
}

static CUresult cuGraphDestroy(CUgraph graph) {
    ENTER();
    require(graph, CUDA_ERROR_INVALID_VALUE, "there is no graph");
    release_graph(graph);
    return leave(CUDA_SUCCESS);
}

static CUresult cuStreamDestroy(CUstream stream) {
    if (capture_of(stream)) cuGraphDestroy(stream->capture);
    free(stream);
    return CUDA_SUCCESS;
}

static void forbid_capture(CUstream stream) {
    require(!capture_of(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is being captured");
}

static CUresult cuStreamSynchronize(CUstream stream) {
    ENTER();
    working_device();
    forbid_capture(stream);
    return leave(CUDA_SUCCESS);
}

static CUresult cuEventCreate(CUevent *event, unsigned flags) {
    (void)flags;
    ENTER();
    working_device();
    *event = new_object(sizeof **event);
    return leave(CUDA_SUCCESS);
}

static CUresult cuEventDestroy(CUevent event) {
    free(event);
    return CUDA_SUCCESS;
}

/* As on a GPU, an event that is recorded during a capture has no time. */
static CUresult cuEventRecord(CUevent event, CUstream stream) {
    ENTER();
    working_device();
    event->is_recorded = !capture_of(stream);
    clock_gettime(CLOCK_MONOTONIC, &event->time);
    return leave(CUDA_SUCCESS);
}

static CUresult cuEventSynchronize(CUevent event) {
    (void)event;
    return cuStreamSynchronize(NULL);
}

/* This is how long the host took to interpret, and says nothing about a GPU. */
static CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    ENTER();
    require(start->is_recorded && end->is_recorded, CUDA_ERROR_INVALID_HANDLE,
            "an event was not recorded, or only in a capture");
    *milliseconds = (float)((double)(end->time.tv_sec - start->time.tv_sec) * 1e3 +
                            (double)(end->time.tv_nsec - start->time.tv_nsec) / 1e6);
    return leave(CUDA_SUCCESS);
}

static CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    (void)mode;
    ENTER();
    working_device();
    require(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the default stream cannot be captured");
    require(!stream->capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is being captured already");
    CUgraph graph = stream->capture = new_object(sizeof *graph);
    graph->end = &graph->first;
    graph->references = 1;
    return leave(CUDA_SUCCESS);
}

static CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    ENTER();
    require(stream && stream->capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
    *graph = stream->capture;
    stream->capture = NULL;
    return leave(CUDA_SUCCESS);
}

static CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                            unsigned long long flags) {
    (void)flags;
    ENTER();
    require(graph, CUDA_ERROR_INVALID_VALUE, "there is no graph");
    *executable = new_object(sizeof **executable);
    (*executable)->graph = graph;
    graph->references++;
    return leave(CUDA_SUCCESS);
}

static bool same_nodes(const Work *a, const Work *b) {
    while (a && b && a->kind == b->kind && a->bytes == b->bytes) a = a->next, b = b->next;
    return !a && !b;
}

static CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo *info) {
    ENTER();
    require(executable && graph && info, CUDA_ERROR_INVALID_VALUE, "there is no graph");
    require(same_nodes(executable->graph->first, graph->first), CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE,
            "the graphs have different nodes");
    graph->references++;
    release_graph(executable->graph);
    executable->graph = graph;
    return leave(CUDA_SUCCESS);
}

static void replay(const struct CUgraph_st *graph) {
    for (const Work *work = graph->first; work; work = work->next) run_now(working_device(), work);
}

static CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    ENTER();
    require(executable, CUDA_ERROR_INVALID_VALUE, "there is no graph");
    forbid_capture(stream);
    replay(executable->graph);
    return leave(CUDA_SUCCESS);
}

static CUresult cuGraphExecDestroy(CUgraphExec executable) {
    CUresult result = cuGraphDestroy(executable ? executable->graph : NULL);
    free(executable);
    return result;
}

/* ---- Tensor maps ---- */

static CUresult encode_tensor_map(CUtensorMap *map, const TensorMapRequest *request) {
    ENTER();
    require(current_context()->device.chip->number >= 90, CUDA_ERROR_NOT_SUPPORTED, "tensor maps need sm_90");
    tensor_map_encode(map, request, &fault);
    return leave(CUDA_SUCCESS);
}

static CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, uint32_t rank,
                                       void *address, const uint64_t *dims, const uint64_t *stride_bytes,
                                       const uint32_t *box, const uint32_t *steps,
                                       CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                       CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    return encode_tensor_map(map, &(TensorMapRequest){type, rank, address, dims, stride_bytes, box, steps,
                                                      NULL, NULL, interleave, swizzle, promotion, fill});
}

static CUresult cuTensorMapEncodeIm2col(CUtensorMap *map, CUtensorMapDataType type, uint32_t rank,
                                        void *address, const uint64_t *dims, const uint64_t *stride_bytes,
                                        const int *lower_corner, const int *upper_corner, uint32_t channels,
                                        uint32_t pixels, const uint32_t *steps,
                                        CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                        CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    const uint32_t box[] = {channels, pixels};
    return encode_tensor_map(map, &(TensorMapRequest){type, rank, address, dims, stride_bytes, box, steps,
                                                      lower_corner, upper_corner, interleave, swizzle,
                                                      promotion, fill});
}

/* ---- The tables ---- */

static void read_counters(DriverCounters *totals) {
    pthread_mutex_lock(&lock);
    *totals = context_depth ? context_stack[context_depth - 1]->device.counters : (DriverCounters){0};
    pthread_mutex_unlock(&lock);
}

static const char *describe_fault(void) {
    return *fault.text ? fault.text : NULL;
}

/* The tables differ only in cuDeviceGet. */
#define DEFINE_GET(number, ...)                                                                              \
    static CUresult get_sm_##number(CUdevice *device, int ordinal) {                                         \
        return get_device(device, ordinal, number);                                                          \
    }
CHIPS(DEFINE_GET)

static Driver drivers[CHIP_COUNT];

static void fill_drivers(void) {
#define LIST_GET(number, ...) get_sm_##number,
    CUresult (*const getters[])(CUdevice *, int) = {CHIPS(LIST_GET)};
    for (int i = 0; i < CHIP_COUNT; i++) {
        CUresult (*cuDeviceGet)(CUdevice *, int) = getters[i];
#define DRIVER_CALL(name, symbol, parameters) drivers[i].name = name;
#include "runtime/cuda/driver.def"
        drivers[i].read_counters = read_counters;
        drivers[i].describe_fault = describe_fault;
        drivers[i].cublas = &sim_cublas;
    }
}

const Driver *sim_driver(int chip) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_drivers);
    for (int i = 0; i < CHIP_COUNT; i++)
        if (chips[i].number == chip) return &drivers[i];
    return NULL;
}
