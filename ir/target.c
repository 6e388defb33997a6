/* The targets. The GPUs' figures are those of an A100 and an H100 SXM. */
#include "ir/target.h"

#include <stdlib.h>
#include <string.h>

static const Target targets[] = {
    {.name = "cpu",
     .vector_bytes = 32,
     .vector_registers = 16,
     .warp_size = 1,
     .max_threads = 1,
     .processors = 8,
     .l1_bytes = 32 << 10,
     .l2_bytes = 512 << 10,
     .scratch_bytes = 1 << 20,
     .has_fma = true,
     .has_f16_convert = true,
     .bytes_per_second = 30e9,
     .flops_per_second = 90e9,
     .matrix_flops_per_second = 170e9,
     .launch_seconds = 1e-7},
    {.name = "sm_80",
     .triple = "nvptx64-nvidia-cuda",
     .chip = "sm_80",
     .features = "+ptx83",
     .architecture = "nvptx64",
     .min_chip = 80,
     .gpu = true,
     .vector_bytes = 16,
     .vector_registers = 255,
     .warp_size = WARP_THREADS,
     .max_threads = 1024,
     .processors = 108,
     .l1_bytes = 192 << 10,
     .l2_bytes = 40 << 20,
     .scratch_bytes = 99 << 10, /* sm_86 and sm_89 run this code too, and allow a block no more */
     .has_fma = true,
     .has_f16_convert = true,
     .has_nan_extremes = true,
     .has_mma = true,
     .spills_for_occupancy = true,
     .bytes_per_second = 1.6e12,
     .flops_per_second = 19e12,
     .matrix_flops_per_second = 280e12,
     .launch_seconds = 2.5e-6},
    {.name = "sm_90",
     .triple = "nvptx64-nvidia-cuda",
     .chip = "sm_90a",
     .features = "+ptx83",
     .architecture = "nvptx64",
     .min_chip = 90,
     .max_chip = 90,
     .gpu = true,
     .vector_bytes = 16,
     .vector_registers = 255,
     .warp_size = WARP_THREADS,
     .max_threads = 1024,
     .processors = 132,
     .l1_bytes = 256 << 10,
     .l2_bytes = 50 << 20,
     .scratch_bytes = 227 << 10,
     .has_fma = true,
     .has_f16_convert = true,
     .has_nan_extremes = true,
     .has_mma = true,
     .has_wgmma = true,
     .has_tma = true,
     .has_dependent_launch = true,
     .bytes_per_second = 3e12,
     .flops_per_second = 60e12,
     .matrix_flops_per_second = 700e12,
     .launch_seconds = 2e-6},
};

const Target *target_for_chip(int chip) {
    for (const Target *t = targets + COUNT_OF(targets) - 1; t->gpu; t--)
        if (chip >= t->min_chip && (!t->max_chip || chip <= t->max_chip)) return t;
    return NULL;
}

int target_named_chip(const char *name) {
    if (strncmp(name, "sm_", 3) != 0) return 0;
    size_t digits = strspn(name + 3, "0123456789");
    const char *rest = name + 3 + digits;
    return digits <= 3 && (!*rest || !strcmp(rest, "a")) ? (int)strtol(name + 3, NULL, 10) : 0;
}

Status target_find(const char *name, Target *target) {
    const Target *found = strcmp(name, "cpu") ? target_for_chip(target_named_chip(name)) : targets;
    if (!found)
        return input_error(NOWHERE,
                           "there is no target '%s'; choose cpu, sm_80 or sm_90, or name a later chip", name);
    *target = *found;
    return OK;
}
