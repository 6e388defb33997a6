/* From the command line's options to a request, and from the compiler's errors back to the file. */
#include "frontend/cli/source.h"

#include <limits.h>

#include "frontend/cli/reference.h"

Status source_blame(Cli *cli, const Source *source, Status status) {
    if (status) {
        cli->blamed_path = strcmp(source->path, "-") ? source->path : "<stdin>";
        cli->blamed_text = source->is_executable ? NULL : source->file;
    }
    return status;
}

Status source_read(Cli *cli, const char *path, Source *source) {
    *source = (Source){.path = path};
    TRY(cli_read(cli, path, &source->file));
    const char *extension = strrchr(path, '.');
    source->is_executable = image_has_magic(source->file->data, source->file->bytes) ||
                            (extension && !strcmp(extension, ".hlox"));
    return OK;
}

static Status after_pass(void *context, const Pass *pass, const Module *module, double seconds) {
    Cli *cli = context;
    (void)module;
    if (cli->options[OPTION_TIME_PASSES])
        fprintf(stderr, "%10.3f ms  %s\n", 1e3 * seconds, pass->name);
    else
        cli_progress(cli, "compiling: %s is done", pass->name);
    return OK;
}

static Status read_request(Cli *cli, CompileRequest *request) {
    static const char *const libraries[] = {"none", "cublas"};
    const char *const *given = cli->options;
    int library = 0;
    int64_t threads = 0, memory_limit = 0;
    TRY(cli_choice(cli, OPTION_LIBRARY, libraries, COUNT_OF(libraries), &library));
    TRY(cli_integer(cli, OPTION_THREADS, 1, INT_MAX, &threads));
    TRY(cli_integer(cli, OPTION_MEMORY_LIMIT, 1, INT64_MAX, &memory_limit));
    int64_t ranks = ranks_started() > 1 ? ranks_started() : 0;
    TRY(cli_integer(cli, OPTION_RANKS, 1, HLOX_MAX_RANK_COUNT, &ranks));
    *request = (CompileRequest){
        .target = given[OPTION_TARGET],
        .cpu = given[OPTION_CPU],
        .custom_calls = given[OPTION_CUSTOM_CALL],
        .options = {.strict = given[OPTION_STRICT],
                    .flush_subnormals = given[OPTION_FLUSH_SUBNORMALS],
                    .tf32 = given[OPTION_TF32],
                    .contract = given[OPTION_CONTRACT],
                    .cublas = library == 1,
                    .forbid_copies = given[OPTION_FORBID_COPIES],
                    .free_layouts = given[OPTION_FREE_LAYOUTS],
                    .row_major_results = given[OPTION_ROW_MAJOR_RESULTS],
                    .memory_limit = memory_limit,
                    .ranks = (int)ranks,
                    .threads = (int)threads},
        .pipeline = {.passes = given[OPTION_PASSES],
                     .stop_after = given[OPTION_STOP_AFTER],
                     .observe = after_pass,
                     .context = cli},
        .dump_dir = given[OPTION_DUMP_DIR],
    };
    Target target;
    Status unknown = request->target ? target_find(request->target, &target) : OK;
    cli->wrong_usage = unknown;
    return unknown;
}

/* Ends a step that began at `start`. */
static Status finish_step(Cli *cli, Source *source, double start, Status status) {
    source->seconds += host_seconds() - start;
    cli_clear_progress(cli);
    Text *warnings = source->compilation ? &source->compilation->warnings : NULL;
    if (warnings && warnings->length) {
        fputs(warnings->chars, stderr);
        source->warned = true;
        *warnings = (Text){warnings->arena};
    }
    return source_blame(cli, source, status);
}

static void destroy_compilation(void *compilation) {
    compilation_destroy(compilation);
}

static Status bind_weights(Cli *cli, Source *source) {
    const Module *module = source->compilation->module;
    Run run = {.cli = cli};
    reference_list_parameters(&run, module);
    TRY(inputs_read_some(&run, cli->options[OPTION_BIND]));
    const void **values = NEW_ARRAY(cli->arena, const void *, module->parameter_shapes.count);
    for (int i = 0; i < run.parameters.count; i++)
        if (run.parameters.at[i].values)
            values[run.parameters.at[i].array.parameter] = run.parameters.at[i].values;
    return source_blame(cli, source, compilation_bind(source->compilation, values));
}

Status source_parse(Cli *cli, Source *source, const char *target) {
    if (source->is_executable)
        return source_blame(cli, source,
                            input_error(NOWHERE, "this is a compiled executable, and HLO text is needed"));
    CompileRequest request;
    TRY(read_request(cli, &request));
    if (target) request.target = target;
    Status no_gpu = OK;
    if (!request.target && !request.cpu)
        request.default_target = local_gpu_target(cli, cli->options[OPTION_GPU] ? &no_gpu : NULL);
    TRY(no_gpu);
    source->seconds = 0;
    double start = host_seconds();
    Status status = compilation_create((const char *)source->file->data, source->file->bytes, &request,
                                       &source->compilation);
    if (!status) arena_defer(cli->arena, destroy_compilation, source->compilation);
    TRY(finish_step(cli, source, start, status));
    return cli->options[OPTION_BIND] ? bind_weights(cli, source) : OK;
}

Status source_optimize(Cli *cli, Source *source) {
    double start = host_seconds();
    return finish_step(cli, source, start, compilation_optimize(source->compilation));
}

Status source_emit(Cli *cli, Source *source, Emit what) {
    double start = host_seconds();
    cli_progress(cli, "generating code");
    Status status = compilation_emit(source->compilation, what);
    if (cli->options[OPTION_TIME_PASSES])
        fprintf(stderr, "%10.3f ms  code generation\n", 1e3 * (host_seconds() - start));
    return finish_step(cli, source, start, status);
}
