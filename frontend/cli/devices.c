/* `hloc devices`, and the choice of a target for this machine. */
#include <limits.h>

#include "frontend/cli/source.h"
#include "runtime/cuda/gpu.h"

static Status describe_gpu(int ordinal, GpuInfo *gpu) {
    Driver driver;
    CUdevice device;
    TRY(cli_status(driver_open(&driver)));
    return cli_status(driver_describe(&driver, ordinal, &device, gpu));
}

const char *local_gpu_target(Cli *cli, Status *why) {
    int64_t ordinal = 0;
    GpuInfo gpu = {0};
    Status status = cli_integer(cli, OPTION_GPU, 0, INT_MAX, &ordinal);
    if (status) fail(status);
    status = describe_gpu((int)ordinal, &gpu);
    const Target *target = status ? NULL : target_for_chip(gpu.chip);
    if (!status && !target)
        status = input_error(NOWHERE, "%s is sm_%d, and hloc needs sm_80 or later", gpu.name, gpu.chip);
    if (why)
        *why = status;
    else
        status_destroy(status);
    return target ? target->name : NULL;
}

static Status devices(Cli *cli) {
    for (int ordinal = 0;; ordinal++) {
        GpuInfo gpu = {0};
        Status status = describe_gpu(ordinal, &gpu);
        if (status && ordinal == 0) printf("cuda  unavailable: %s\n", status->message);
        status_destroy(status);
        if (status) break;
        const Target *target = target_for_chip(gpu.chip);
        printf("cuda  GPU %d: %s, sm_%d, %d multiprocessors, %zu MiB; target %s\n", ordinal, gpu.name,
               gpu.chip, gpu.multiprocessors, gpu.memory_bytes >> 20, target ? target->name : "none");
    }
    printf("cpu   native code, on %d threads\n", host_core_count());
    puts("sim   the PTX simulator; as sm_90 (the default), sm_80, sm_86, sm_89, sm_100 or sm_120");
    puts("ref   the reference interpreter");
    printf("auto  takes %s\n", local_gpu_target(cli, NULL) ? "cuda" : "cpu");
    return OK;
}

const Subcommand devices_subcommand = {
    .name = "devices",
    .operands = "",
    .summary = "List the devices that can run a module here",
    .examples = "  hloc devices\n",
    .run = devices,
};
