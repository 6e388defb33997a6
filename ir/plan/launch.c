#include "ir/plan/launch.h"

typedef Status (*LaunchReader)(Arena *scratch, const Target *target, const Instr *fusion, Launch *launch);

/* By kind, for the CPU and for a GPU. */
static const LaunchReader readers[FUSION_FOREIGN + 1][2] = {
    [FUSION_ROWS] = {rows_launch, rows_launch},
    [FUSION_CONTRACT] = {cpu_contract_launch, gpu_contract_launch},
    [FUSION_STREAM] = {cpu_stream_launch, gpu_stream_launch},
    [FUSION_SCATTER] = {scatter_launch, scatter_launch},
    [FUSION_SORT] = {sort_launch, sort_launch},
    [FUSION_PREFIX] = {prefix_launch, prefix_launch},
};

bool fusion_combines(const Target *target, const Instr *fusion) {
    return target->gpu && fusion_kind(fusion) == FUSION_STREAM && attr_int(fusion, ATTR_SPLITS, 1) > 1;
}

Status fusion_launch(Arena *scratch, const Target *target, const Instr *fusion, Launch *launch) {
    FusionKind kind = fusion_kind(fusion);
    const Instr *hero = fusion_hero(fusion);
    FusionKind around = hero ? fusion_kind_around(hero) : FUSION_ROWS;
    if (!readers[kind][target->gpu] || around != (kind == FUSION_STREAM ? FUSION_CONTRACT : kind))
        return input_error(fusion->location, "%s has no %s kernel for what '%s' holds", target->name,
                           fusion_kind_name(kind), fusion->name);
    *launch = (Launch){0};
    return readers[kind][target->gpu](scratch, target, fusion, launch);
}
