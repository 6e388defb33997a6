/* A GPU as a device, through a table of driver calls: libcuda's or the simulator's. */
#pragma once

#include "runtime/cuda/blas.h"
#include "runtime/cuda/driver.h"
#include "runtime/device.h"

typedef struct {
    char name[128];
    int chip; /* compute capability, as 90 */
    int multiprocessors;
    int shared_bytes; /* the most that a block may have */
    size_t memory_bytes;
} GpuInfo;

/* Fills the table from libcuda, which then stays loaded. */
MUST_CHECK hloc_error *driver_open(Driver *driver);
MUST_CHECK hloc_error *driver_describe(const Driver *driver, int ordinal, CUdevice *device, GpuInfo *gpu);
/* Null for CUDA_SUCCESS. */
MUST_CHECK hloc_error *driver_error(const Driver *driver, CUresult result, const char *call);

#define DRIVER(driver, call, ...) driver_error(driver, (driver)->call(__VA_ARGS__), #call)

/* Sibling commands that need nothing from the host, and so can be replayed as one graph. */
typedef struct {
    uint32_t end;    /* 0 if no segment starts at this command */
    uint32_t number; /* among the segments */
    uint32_t trips;  /* if not 0, the segment is this many iterations of the one loop in it */
} Segment;

typedef struct {
    CUfunction function;
    unsigned blocks; /* of its grid on this chip */
} LoadedKernel;

typedef struct {
    Driver driver;
    Cublas cublas; /* filled in only if there is a gemm */
    CUdevice device;
    GpuInfo gpu;
    CUcontext context;
    CUmodule *modules;
    LoadedKernel *kernels;
    Segment *segments; /* one for each command */
    uint32_t segment_count;
} CudaProgram;

enum { GRAPHS_PER_SEGMENT = 4 }; /* two nested loops that swap their buffers need four */

typedef struct {
    CUgraphExec graphs[GRAPHS_PER_SEGMENT];
    uint64_t bindings[GRAPHS_PER_SEGMENT];
    uint64_t missed[GRAPHS_PER_SEGMENT]; /* bindings that recently found no graph */
    unsigned next_graph, next_missed;
} GraphCache;

typedef struct {
    CUstream own_stream;
    CUstream queue; /* where work goes now: the context's stream, or its own while capturing */
    bool capturing;
    bool after_kernel; /* the latest work on `queue` is one of hloc's kernels */
    CUevent events[2]; /* for timing, and for the halves of `staging` */
    DriverCounters counted_before;
    uint8_t *staging; /* pinned */
    size_t staging_bytes;
    void **parameters;
    CUtensorMap *tensor_maps;
    GraphCache *caches; /* one for each segment */
    CublasHandle cublas;
    void *cublas_workspace;
} CudaState;

static inline CudaProgram *cuda_program(const hloc_context *context) {
    return context->executable->loaded;
}

static inline const Driver *cuda_driver(const hloc_context *context) {
    return &cuda_program(context)->driver;
}

static inline CUdeviceptr device_address(const void *pointer) {
    return (CUdeviceptr)(uintptr_t)pointer;
}

/* Make the program's context current on this thread, and undo that; `cuda_leave` passes `error` through. */
MUST_CHECK hloc_error *cuda_enter(const CudaProgram *program);
MUST_CHECK hloc_error *cuda_leave(const CudaProgram *program, hloc_error *error);

/* program.c */
MUST_CHECK hloc_error *cuda_load(hloc_executable *executable, const hloc_load_options *options);
void cuda_unload(hloc_executable *executable);
MUST_CHECK hloc_error *cuda_allocate(const hloc_executable *executable, size_t bytes, void **buffer);
void cuda_free(const hloc_executable *executable, void *buffer);

/* launch.c */
MUST_CHECK hloc_error *cuda_size_grid(const CudaProgram *program, const HloxKernel *kernel,
                                      LoadedKernel *loaded);
MUST_CHECK hloc_error *cuda_launch(hloc_context *context, const HloxCommand *command);

/* graph.c */
MUST_CHECK hloc_error *cuda_plan_segments(const HloxImage *image, CudaProgram *program);
MUST_CHECK hloc_error *cuda_replay(hloc_context *context, uint32_t *next);
MUST_CHECK hloc_error *cuda_replay_trips(hloc_context *context, uint32_t loop, uint64_t *done);

/* blas.c */
MUST_CHECK hloc_error *cuda_blas_open(hloc_context *context);
void cuda_blas_close(hloc_context *context);
MUST_CHECK hloc_error *cuda_gemm(hloc_context *context, const HloxGemm *gemm);
