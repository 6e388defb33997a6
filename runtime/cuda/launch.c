/* One launch: its pointers, its tensor maps, which hold addresses and so are encoded anew, and its shape. */
#include "runtime/cuda/gpu.h"

enum { FIRST_CHIP_WITH_DEPENDENT_LAUNCH = 90 };

static hloc_error *encode(const Driver *driver, const HloxTensorMap *map, void *buffer,
                          CUtensorMap *encoded) {
    void *address = (char *)buffer + map->offset_bytes;
    if (map->im2col)
        return DRIVER(driver, cuTensorMapEncodeIm2col, encoded, map->data_type, map->rank, address, map->dims,
                      map->stride_bytes, map->lower_corner, map->upper_corner, map->channels_per_pixel,
                      map->pixels_per_column, map->element_strides, map->interleave, map->swizzle,
                      map->l2_promotion, map->oob_fill);
    return DRIVER(driver, cuTensorMapEncodeTiled, encoded, map->data_type, map->rank, address, map->dims,
                  map->stride_bytes, map->box, map->element_strides, map->interleave, map->swizzle,
                  map->l2_promotion, map->oob_fill);
}

static CUlaunchConfig configure(const HloxKernel *kernel, unsigned blocks, CUstream stream,
                                CUlaunchAttribute *attributes) {
    CUlaunchConfig config = {
        blocks, 1, 1, kernel->block_threads, 1, 1, (unsigned)kernel->scratch_bytes, stream, attributes};
    if (kernel->cluster_blocks > 1)
        attributes[config.numAttrs++] = (CUlaunchAttribute){CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                                            {.clusterDim = {kernel->cluster_blocks, 1, 1}}};
    return config;
}

/* A resident block has a multiprocessor to itself, and one that had to wait for another would double the
 * time. */
hloc_error *cuda_size_grid(const CudaProgram *program, const HloxKernel *kernel, LoadedKernel *loaded) {
    loaded->blocks = (unsigned)kernel->tile_count;
    if (!(kernel->flags & HLOX_RESIDENT) || !loaded->blocks) return NULL;
    int room = program->gpu.multiprocessors;
    if (kernel->cluster_blocks > 1) {
        CUlaunchAttribute cluster;
        CUlaunchConfig config = configure(kernel, loaded->blocks, NULL, &cluster);
        PASS_UP(DRIVER(&program->driver, cuOccupancyMaxActiveClusters, &room, loaded->function, &config));
        room *= (int)kernel->cluster_blocks;
    }
    if (room > 0 && (unsigned)room < loaded->blocks) loaded->blocks = (unsigned)room;
    return NULL;
}

hloc_error *cuda_launch(hloc_context *context, const HloxCommand *command) {
    const HloxImage *image = &context->executable->image;
    if (command->op == HLOX_GEMM) return cuda_gemm(context, &image->gemms[command->detail]);
    const CudaProgram *program = cuda_program(context);
    const HloxKernel *kernel = &image->kernels[command->detail];
    CudaState *state = context->state;
    if (!kernel->tile_count) return NULL;

    void **parameter = state->parameters;
    for (uint32_t i = 0; i < command->slots.count; i++) *parameter++ = &context->arguments[i];
    for (uint32_t i = 0; i < kernel->tensor_maps.count; i++) {
        const HloxTensorMap *map = &image->tensor_maps[kernel->tensor_maps.first + i];
        PASS_UP(encode(&program->driver, map, context->arguments[map->argument], &state->tensor_maps[i]));
        *parameter++ = &state->tensor_maps[i];
    }

    const LoadedKernel *loaded = &program->kernels[command->detail];
    CUlaunchAttribute attributes[2];
    CUlaunchConfig config = configure(kernel, loaded->blocks, state->queue, attributes);
    if (kernel->flags & HLOX_DEPENDENT_LAUNCH && state->after_kernel &&
        program->gpu.chip >= FIRST_CHIP_WITH_DEPENDENT_LAUNCH)
        attributes[config.numAttrs++] =
            (CUlaunchAttribute){CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                {.programmaticStreamSerializationAllowed = 1}};
    state->after_kernel = true;
    return DRIVER(&program->driver, cuLaunchKernelEx, &config, loaded->function, state->parameters, NULL);
}
