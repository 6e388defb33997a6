/* Replays commands as CUDA graphs.
 *
 * A segment is a run of sibling commands in which the host decides nothing; loops of known trip count are
 * unrolled into it. A loop too long for that is driven by the host, which replays a few hundred nodes of it
 * at a time and never waits. A graph holds addresses, so each segment keeps a few, by the hash of the
 * context's pointers. Beyond those, bindings that come back take over the oldest graph, by an update. A
 * caller who binds new buffers for every run gets plain launches, with which the GPU starts before the last
 * one is issued. */
#include <stdlib.h>

#include "runtime/cuda/gpu.h"

enum { MAX_NODES = 4096, TOO_MANY = MAX_NODES + 1, NODES_OF_LONG_LOOP = 256 };

static uint64_t count_nodes(const HloxImage *image, const CudaProgram *program, uint32_t number);

/* Of one iteration; TOO_MANY unless the command is a loop of known trip count. */
static uint64_t count_trip_nodes(const HloxImage *image, const CudaProgram *program, uint32_t number) {
    if (image->commands[number].op != HLOX_LOOP || image->commands[number].detail != HLOX_NONE)
        return TOO_MANY;
    uint64_t nodes = 0;
    uint32_t end = image_next_command(image, number);
    for (uint32_t i = image_loop_body(image, number); i < end; i = image_next_command(image, i))
        nodes += count_nodes(image, program, i);
    return nodes ? nodes : 1;
}

/* The nodes that a command would add to a graph, or TOO_MANY if it cannot be in one. */
static uint64_t count_nodes(const HloxImage *image, const CudaProgram *program, uint32_t number) {
    const HloxCommand *command = &image->commands[number];
    if (command->op == HLOX_LAUNCH || command->op == HLOX_COPY || command->op == HLOX_ZERO) return 1;
    if (command->op == HLOX_GEMM)
        return program->driver.cublas ? TOO_MANY : 1; /* a stand-in runs on the host */
    if (command->op != HLOX_LOOP || command->detail != HLOX_NONE || command->trip_count > MAX_NODES)
        return TOO_MANY;
    uint64_t nodes =
        count_trip_nodes(image, program, number) * command->trip_count + command->slots.count / 2;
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
            uint32_t trips = (uint32_t)(NODES_OF_LONG_LOOP / count_trip_nodes(image, program, first)) & ~1u;
            if (trips)
                program->segments[first] =
                    (Segment){image_next_command(image, first), program->segment_count++, trips};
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
static hloc_error *capture(hloc_context *context, uint32_t first, CUgraphExec *executable) {
    Segment segment = cuda_program(context)->segments[first];
    const Driver *driver = cuda_driver(context);
    CudaState *state = context->state;
    PASS_UP(DRIVER(driver, cuStreamBeginCapture, state->own_stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    state->queue = state->own_stream;
    state->capturing = true;
    state->after_kernel = false;
    hloc_error *error =
        segment.trips ? run_trips(context, first, segment.trips) : run_commands(context, first, segment.end);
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

/* The graph of the segment at `first` for the present bindings, or null if it is not worth making. */
static hloc_error *find_graph(hloc_context *context, uint32_t first, CUgraphExec *graph) {
    CudaState *state = context->state;
    Segment segment = cuda_program(context)->segments[first];
    GraphCache *cache = &state->caches[segment.number];
    for (int i = 0; i < GRAPHS_PER_SEGMENT; i++)
        if (cache->bindings[i] == context->bindings && (*graph = cache->graphs[i])) return NULL;
    *graph = NULL;
    if (!segment.trips && !worth_capturing(cache, context->bindings)) return NULL;
    unsigned entry = cache->next_graph;
    cache->next_graph = (entry + 1) % GRAPHS_PER_SEGMENT;
    cache->bindings[entry] = context->bindings;
    hloc_error *error = capture(context, first, &cache->graphs[entry]);
    if (error) hloc_error_destroy(discard(cuda_driver(context), &cache->graphs[entry]));
    *graph = cache->graphs[entry];
    return error;
}

static hloc_error *launch_graph(hloc_context *context, CUgraphExec graph) {
    CudaState *state = context->state;
    state->after_kernel = false;
    return DRIVER(cuda_driver(context), cuGraphLaunch, graph, state->queue);
}

hloc_error *cuda_replay(hloc_context *context, uint32_t *next) {
    Segment segment = cuda_program(context)->segments[*next];
    if (!segment.end || segment.trips || ((CudaState *)context->state)->capturing) return NULL;
    CUgraphExec graph;
    PASS_UP(find_graph(context, *next, &graph));
    if (!graph) return NULL;
    *next = segment.end;
    return launch_graph(context, graph);
}

hloc_error *cuda_replay_trips(hloc_context *context, uint32_t loop, uint64_t *done) {
    uint32_t trips = cuda_program(context)->segments[loop].trips;
    if (!trips) return NULL;
    CUgraphExec graph;
    PASS_UP(find_graph(context, loop, &graph));
    for (; context->executable->image.commands[loop].trip_count - *done >= trips; *done += trips)
        PASS_UP(launch_graph(context, graph));
    return NULL;
}
