/* `hloc run`: settles the device and the target, compiles if it is given text, and runs. */
#include "frontend/cli/reference.h"

static Status parse_for_device(Run *run, Source *source) {
    Cli *cli = run->cli;
    const char *asked = cli->options[OPTION_TARGET], *own = "cpu";
    if (run->device == DEVICE_REF) return source_parse(cli, source, asked ? asked : own);
    if (run->device == DEVICE_SIM) own = "sm_90";
    Status no_gpu = OK;
    if (run->device == DEVICE_CUDA || (run->device == DEVICE_AUTO && !asked)) {
        const char *gpu = local_gpu_target(cli, run->device == DEVICE_CUDA ? &no_gpu : NULL);
        TRY(no_gpu);
        run->device = gpu ? DEVICE_CUDA : DEVICE_CPU;
        if (gpu) own = gpu;
    }
    if (asked || run->device == DEVICE_CPU) {
        TRY(source_parse(cli, source, asked ? asked : own));
        if (run->device != DEVICE_AUTO && source->compilation->target.gpu == (run->device == DEVICE_CPU))
            return cli_usage_error(cli, "--device %s cannot run --target %s", run_device_name(run->device),
                                   asked);
        return OK;
    }
    /* A dump that was planned for another GPU keeps its plan wherever that can run. */
    TRY(source_parse(cli, source, own));
    const char *planned = module_header(source->compilation->module, "target");
    if (planned && !strcmp(planned, "sm_80") && strcmp(own, planned) != 0)
        return source_parse(cli, source, planned);
    return OK;
}

static Status run_text(Run *run, Source *source) {
    Cli *cli = run->cli;
    TRY(parse_for_device(run, source));
    if (run->device == DEVICE_REF) {
        run->compile_seconds = source->seconds;
        return reference_run(run, source);
    }
    TRY(source_compile(cli, source));
    run->compile_seconds = source->seconds;
    TRY(run_open(run, source->compilation->output.chars, source->compilation->output.length));
    TRY(run_execute(run, 1));
    return cli->options[OPTION_CHECK] ? check_results(run, source) : OK;
}

static Status run_executable(Run *run, const Source *source) {
    Cli *cli = run->cli;
    if (cli->options[OPTION_CHECK])
        return cli_usage_error(cli, "--check needs the module's text, not an executable");
    TRY(source_blame(cli, source, run_open(run, source->file->data, source->file->bytes)));
    const char *asked = cli->options[OPTION_TARGET], *target = hloc_executable_target(run->executable);
    const Target *of_chip = target_for_chip(run->chip);
    bool judged = of_chip && run->device == DEVICE_SIM; /* by the loader, on that very chip */
    if (asked && !judged && strcmp(of_chip ? of_chip->name : asked, target) != 0)
        return source_blame(cli, source,
                            input_error(NOWHERE, "the executable is for %s, not %s", target, asked));
    return run_execute(run, 1);
}

static Status run_command(Cli *cli) {
    static const OptionId of_kernels[] = {OPTION_TRACE, OPTION_STOP_ON_NAN, OPTION_CHECK};
    Run run;
    Source source;
    TRY(run_begin(cli, &run));
    if (cli->options[OPTION_TARGET]) run.chip = target_named_chip(cli->options[OPTION_TARGET]);
    for (int i = 0; run.device == DEVICE_REF && i < COUNT_OF(of_kernels); i++)
        if (cli->options[of_kernels[i]])
            return cli_usage_error(cli, "%s is about kernels, and ref has none",
                                   cli_option_name(of_kernels[i]));
    TRY(source_read(cli, cli->operands.at[0], &source));
    TRY(source.is_executable ? run_executable(&run, &source) : run_text(&run, &source));
    return run_finish(&run);
}

const Subcommand run_subcommand = {
    .name = "run",
    .operands = "M.hlo|M.hlox [INPUT...] [OPTION...]",
    .summary = "Run a module or an executable, and report the bytes that it moved",
    .examples = "  hloc run model.hlo x.npy w.npy -o out.npz\n"
                "  hloc run model.hlox inputs.safetensors --repeat 100 --report report.json\n"
                "  hloc run model.hlo --random 0 --device sim --check\n",
    .groups = WRITES | RUNS | CHECKS | COMPILES | CACHES,
    .min_operands = 1,
    .max_operands = -1,
    .run = run_command,
};
