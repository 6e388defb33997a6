/* The runs of one command: a warm-up, one profiled run for the table, and the timed ones. Results come from
 * the last. A command that asks for no times makes do with the profiled run, and so runs only once. */
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

#include "frontend/cli/run.h"
#include "runtime/sim/sim.h"

static const char *const device_names[DEVICE_COUNT] = {"auto", "cpu", "cuda", "sim", "ref"};

const char *run_device_name(RunDevice device) {
    return device_names[device];
}

Status run_begin(Cli *cli, Run *run) {
    *run = (Run){.cli = cli, .raw = cli->options[OPTION_RAW], .trace = {cli->arena}};
    int device = DEVICE_AUTO;
    TRY(cli_choice(cli, OPTION_DEVICE, device_names, DEVICE_COUNT, &device));
    run->device = (RunDevice)device;
    TRY(cli_integer(cli, OPTION_REPEAT, 1, 100000000, &run->repeat));
    TRY(cli_integer(cli, OPTION_THREADS, 1, INT_MAX, &run->threads));
    return cli_integer(cli, OPTION_GPU, 0, INT_MAX, &run->gpu);
}

void run_add_leaf(Run *run, LeafList *leaves, int number, const hloc_array *array) {
    if (!array->bits) return;
    Leaf leaf = {*array, number};
    if (run->raw) {
        int64_t *count = NEW(run->cli->arena, int64_t);
        *count = (int64_t)(array->bytes * 8 / (uint64_t)array->bits);
        leaf.array.rank = 1;
        leaf.array.dims = count;
        leaf.array.element_count = (uint64_t)*count;
        leaf.array.index_count = 0;
        leaf.array.plain = array->bits % 8 == 0 && leaf_value_bytes(&leaf.array) == array->bytes;
    }
    PUSH(run->cli->arena, *leaves, leaf);
}

static void destroy_executable(void *executable) {
    hloc_executable_destroy(executable);
}

static void destroy_context(void *context) {
    hloc_context_destroy(context);
}

Status run_load(Run *run, const void *data, size_t bytes, const hloc_load_options *options) {
    TRY(cli_status(hloc_executable_load_memory(data, bytes, options, &run->executable)));
    arena_defer(run->cli->arena, destroy_executable, run->executable);
    return OK;
}

Status run_open(Run *run, const void *data, size_t bytes) {
    if (run->device == DEVICE_REF)
        return input_error(NOWHERE, "ref interprets HLO text, and this is a compiled executable");
    TRY(run_load(run, data, bytes, &(hloc_load_options){.describe_only = true, .skip_weights_check = true}));
    const HloxImage *image = &run->executable->image;
    bool for_cpu = image_is_for_cpu(image);
    if (run->device == DEVICE_AUTO) run->device = for_cpu ? DEVICE_CPU : DEVICE_CUDA;
    if (for_cpu != (run->device == DEVICE_CPU))
        return input_error(NOWHERE, "the executable is for %s, and cannot run on --device %s",
                           hloc_executable_target(run->executable), run_device_name(run->device));
    TRY(ranks_check(run));
    hloc_load_options options = {.gpu = (int)run->gpu, .skip_weights_check = run->compile_seconds > 0};
    int chip = run->chip ? run->chip : (int)image->program->min_chip;
    if (run->device == DEVICE_SIM && !(options.driver = sim_driver(chip)))
        return input_error(NOWHERE, "the simulator has no sm_%d; `hloc devices` lists its chips", chip);
    double start = host_seconds();
    TRY(run_load(run, data, bytes, &options));
    run->load_seconds = host_seconds() - start;
    for (size_t i = 0; i < hloc_array_count(run->executable, HLOC_PARAMETER); i++)
        run_add_leaf(run, &run->parameters, (int)i, hloc_array_at(run->executable, HLOC_PARAMETER, i));
    for (size_t i = 0; i < hloc_array_count(run->executable, HLOC_RESULT); i++)
        run_add_leaf(run, &run->results, (int)i, hloc_array_at(run->executable, HLOC_RESULT, i));
    return OK;
}

static Status upload(Run *run, const Leaf *leaf) {
    const hloc_array *array = &leaf->array;
    void *packed = NULL;
    hloc_error *error = array->plain ? NULL : host_allocate(array->bytes, &packed);
    if (packed) error = hloc_pack(array, leaf->values, packed);
    if (!error)
        error = hloc_write(run->context, HLOC_PARAMETER, (size_t)leaf->number, packed ? packed : leaf->values,
                           array->bytes);
    host_free(packed);
    return cli_status(error);
}

static Status download(Run *run, Leaf *leaf) {
    const hloc_array *array = &leaf->array;
    void *buffer = hloc_bound_buffer(run->context, HLOC_RESULT, (size_t)leaf->number), *values;
    if (run->device != DEVICE_CPU) {
        TRY(cli_allocate(run->cli, array->bytes, &buffer));
        TRY(cli_status(hloc_read(run->context, HLOC_RESULT, (size_t)leaf->number, buffer, array->bytes)));
    }
    leaf->values = buffer;
    if (array->plain) return OK;
    TRY(cli_allocate(run->cli, leaf_value_bytes(array), &values));
    leaf->values = values;
    return cli_status(hloc_unpack(array, buffer, values));
}

/* Padding that no kernel writes would otherwise show what the memory held before. */
static Status clear_padding(Run *run, const Leaf *leaf) {
    const hloc_array *array = hloc_array_at(run->executable, HLOC_RESULT, (size_t)leaf->number);
    if (array->donor >= 0 ||
        (array->bits >= 8 && array->element_count * (uint64_t)array->bits == 8 * array->bytes))
        return OK;
    void *zeros;
    TRY(cli_allocate(run->cli, array->bytes, &zeros));
    memset(zeros, 0, array->bytes);
    return cli_status(hloc_write(run->context, HLOC_RESULT, (size_t)leaf->number, zeros, array->bytes));
}

/* A single run on the CPU reads its inputs where they lie. Timed runs get copies, on huge pages. */
static Status prepare_buffers(Run *run) {
    bool *in_place = NEW_ARRAY(run->cli->arena, bool, run->parameters.count);
    for (int i = 0; i < run->parameters.count; i++) {
        const Leaf *leaf = &run->parameters.at[i];
        in_place[i] =
            run->device == DEVICE_CPU && !run->repeat && leaf->array.plain && !run->donated[leaf->number];
        if (in_place[i])
            TRY(cli_status(
                hloc_bind(run->context, HLOC_PARAMETER, (size_t)leaf->number, (void *)leaf->values)));
    }
    TRY(cli_status(hloc_allocate_unbound(run->context)));
    for (int i = 0; i < run->parameters.count; i++)
        if (!in_place[i] && !run->donated[run->parameters.at[i].number])
            TRY(upload(run, &run->parameters.at[i]));
    for (int i = 0; i < run->results.count; i++) TRY(clear_padding(run, &run->results.at[i]));
    return OK;
}

static Status run_once(Run *run, bool profiled, bool timed) {
    for (int i = 0; i < run->parameters.count; i++)
        if (run->donated[run->parameters.at[i].number]) TRY(upload(run, &run->parameters.at[i]));
    double start = host_seconds();
    TRY(profiled ? watch_profile(run) : cli_status(hloc_run(run->context)));
    if (timed) PUSH(run->cli->arena, run->seconds, host_seconds() - start);
    return OK;
}

Status run_execute(Run *run, int first_input_operand) {
    Cli *cli = run->cli;
    TRY(ranks_join(run));
    TRY(cli_status(hloc_context_create(
        run->executable,
        &(hloc_context_options){.ranks = run->ranks ? *run->ranks : NULL, .threads = (int)run->threads},
        &run->context)));
    arena_defer(cli->arena, destroy_context, run->context);
    TRY(inputs_read(run, first_input_operand));
    run->donated = NEW_ARRAY(cli->arena, bool, hloc_array_count(run->executable, HLOC_PARAMETER));
    for (int i = 0; i < run->results.count; i++)
        if (run->results.at[i].array.donor >= 0) run->donated[run->results.at[i].array.donor] = true;
    TRY(prepare_buffers(run));

    bool real = run->device != DEVICE_SIM;
    int64_t timed_runs = run->repeat ? run->repeat : real && cli->options[OPTION_REPORT];
    if (run->repeat && real) TRY(run_once(run, false, false));
    TRY(run_once(run, true, !timed_runs));
    for (int64_t i = 0; i < timed_runs; i++) {
        cli_progress(cli, "run %" PRId64 " of %" PRId64, i + 1, timed_runs);
        TRY(run_once(run, false, true));
    }
    cli_clear_progress(cli);
    for (int i = 0; i < run->results.count; i++) TRY(download(run, &run->results.at[i]));
    return run->ranks ? ranks_collect(run) : OK;
}

Status run_again(Run *run) {
    return run_once(run, true, false);
}

Status run_finish(Run *run) {
    const char *const *options = run->cli->options;
    if (run->rank) return OK;
    if (options[OPTION_OUTPUT])
        TRY(results_write(run, options[OPTION_OUTPUT]));
    else if (!options[OPTION_REPORT] || strcmp(options[OPTION_REPORT], "-") != 0)
        results_print(run);
    if (options[OPTION_REPORT]) TRY(report_write(run));
    if (options[OPTION_TRACE])
        TRY(cli_write(run->cli, options[OPTION_TRACE], run->trace.chars, run->trace.length));
    if (!options[OPTION_QUIET] && run->executable) report_print(run);
    return OK;
}
