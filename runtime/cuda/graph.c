/* Replays commands as CUDA graphs.
 *
 * A segment is a run of sibling commands in which the host decides nothing; loops of known trip count are
 * unrolled into it. A loop too long for that is driven by the host, which replays its body and never waits.
 * A graph holds addresses, so each segment keeps a few, by the hash of the context's pointers. Beyond
 * those, bindings that come back take over the oldest graph, by an update. A caller who binds new buffers for
 * every run gets plain launches, with which the GPU starts before the last one is issued. */
#include <stdlib.h>

#include "runtime/cuda/gpu.h"

enum { MAX_NODES = 4096, TOO_MANY = MAX_NODES + 1 };

/* The nodes that a command would add to a graph, or TOO_MANY if it cannot be in one. */
static uint64_t count_nodes(const HloxImage *image, const CudaProgram *program, uint32_t number) {
    const HloxCommand *command = &image->commands[number];
    if (command->op == HLOX_LAUNCH || command->op == HLOX_COPY || command->op == HLOX_ZERO) return 1;
    if (command->op == HLOX_GEMM)
        return program->driver.cublas ? TOO_MANY : 1; /* a stand-in runs on the host */
    if (command->op != HLOX_LOOP || command->detail != HLOX_NONE || command->trip_count > MAX_NODES)
        return TOO_MANY;
    uint64_t body = 0;
    uint32_t end = image_next_command(image, number);
    for (uint32_t i = number + 1 + image->numbers[command->blocks.first]; i < end;
         i = image_next_command(image, i))
        body += count_nodes(image, program, i);
    uint64_t nodes = (body ? body : 1) * command->trip_count + command->slots.count / 2;
    return nodes < TOO_MANY ? nodes : TOO_MANY;
}

static void plan_block(const HloxImage *image, CudaProgram *program, uint32_t first, uint32_t end) {
    while (first < end) {
        uint32_t next = first;
        uint64_t nodes = 0;
        for (uint64_t more; next < end && nodes + (more = count_nodes(image, program, next)) <= MAX_NODES;) {
            nodes += more;
            next = image_next_command(image, next);
        }
        if (nodes > 1) program->segments[first] = (Segment){next, program->segment_count++};
        if (next == first) {
            HloxRange blocks = image->commands[next++].blocks;
            for (uint32_t i = 0; i < blocks.count; next += image->numbers[blocks.first + i++])
                plan_block(image, program, next, next + image->numbers[blocks.first + i]);
        }
        first = next;
    }
}

hloc_error *cuda_plan_segments(const HloxImage *image, CudaProgram *program) {
    program->segments = calloc(image->counts[HLOX_COMMANDS] + 1, sizeof(Segment));
    if (!program->segments) return error_no_memory();
    plan_block(image, program, 0, (uint32_t)image->counts[HLOX_COMMANDS]);
    return NULL;
}

static hloc_error *discard(const Driver *driver, CUgraphExec *executable) {
    CUgraphExec old = *executable;
    *executable = NULL;
    return old ? DRIVER(driver, cuGraphExecDestroy, old) : NULL;
}

/* An update costs far less than an instantiation, but the driver may decline it. */
static hloc_error *install(const Driver *driver, CUgraph graph, CUgraphExec *executable) {
    if (*executable) {
        CUresult result = driver->cuGraphExecUpdate(*executable, graph, &(CUgraphExecUpdateResultInfo){0});
        if (result != CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE)
            return driver_error(driver, result, "cuGraphExecUpdate");
        PASS_UP(discard(driver, executable));
    }
    return DRIVER(driver, cuGraphInstantiateWithFlags, executable, graph, 0);
}

/* On the context's own stream, since the caller's may be one that cannot capture. */
static hloc_error *capture(hloc_context *context, uint32_t first, uint32_t end, CUgraphExec *executable) {
    const Driver *driver = cuda_driver(context);
    CudaState *state = context->state;
    PASS_UP(DRIVER(driver, cuStreamBeginCapture, state->own_stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    state->queue = state->own_stream;
    state->capturing = true;
    state->after_kernel = false;
    hloc_error *error = run_commands(context, first, end);
    state->queue = context->stream;
    state->capturing = false;
    CUgraph graph = NULL;
    CUresult result = driver->cuStreamEndCapture(state->own_stream, &graph);
    if (!error) error = driver_error(driver, result, "cuStreamEndCapture");
    if (!error) error = install(driver, graph, executable);

    result = graph ? driver->cuGraphDestroy(graph) : CUDA_SUCCESS;
    return error ? error : driver_error(driver, result, "cuGraphDestroy");
}

/* Once the cache is full, only bindings that come back are. */
static bool worth_capturing(GraphCache *cache, uint64_t bindings) {
    if (!cache->graphs[cache->next_graph]) return true;
    for (int i = 0; i < GRAPHS_PER_SEGMENT; i++) {
        if (cache->missed[i] != bindings) continue;
        cache->missed[i] = 0;
        return true;
    }
    cache->missed[cache->next_missed++ % GRAPHS_PER_SEGMENT] = bindings;
    return false;
}

hloc_error *cuda_replay(hloc_context *context, uint32_t *next) {
    const Driver *driver = cuda_driver(context);
    CudaState *state = context->state;
    Segment segment = cuda_program(context)->segments[*next];
    if (!segment.end || state->capturing) return NULL;
    GraphCache *cache = &state->caches[segment.number];
    unsigned entry = 0;
    while (entry < GRAPHS_PER_SEGMENT &&
           !(cache->graphs[entry] && cache->bindings[entry] == context->bindings))
        entry++;
    if (entry == GRAPHS_PER_SEGMENT) {
        if (!worth_capturing(cache, context->bindings)) return NULL;
        entry = cache->next_graph;
        cache->next_graph = (entry + 1) % GRAPHS_PER_SEGMENT;
        cache->bindings[entry] = context->bindings;
        hloc_error *error = capture(context, *next, segment.end, &cache->graphs[entry]);
        if (error) hloc_error_destroy(discard(driver, &cache->graphs[entry]));
        PASS_UP(error);
    }
    *next = segment.end;
    state->after_kernel = false;
    return DRIVER(driver, cuGraphLaunch, cache->graphs[entry], state->queue);
}
