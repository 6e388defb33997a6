/* Chooses how a sort or a topk is done, and where its records lie. */
#include "ir/plan/sort.h"

#include "passes/tiling/tiling.h"

Status tile_sort(PassContext *context, Instr *fusion) {
    const Target *target = context->target;
    SortPlan plan = sort_describe(fusion_hero(fusion));
    int64_t threads = target->warp_size, groups = target->gpu ? 256 : 32;
    while (threads < target->max_threads && threads * 8 < plan.length) threads *= 2;
    while (groups < (target->gpu ? max64(threads, 4 * plan.kept) : 4 * plan.kept)) groups *= 2;
    if (plan.hero->op == OP_TOPK && 4 * groups <= plan.length) {
        plan.algorithm = SORT_SELECT;
        plan.groups = groups;
    } else if (plan.key_bits && plan.length >= (target->gpu                    ? 128
                                                : sort_can_rank(target, &plan) ? 6
                                                                               : 4) *
                                                   (int64_t)plan.key_bits) {
        plan.algorithm = SORT_RADIX;
    }
    plan.launch.threads = (int)threads;
    sort_measure(target, &plan);
    if (plan.launch.scratch_bytes > target->scratch_bytes / (target->gpu ? 2 : 1))
        reserve_workspace(context->scratch, fusion, plan.lines * 2 * plan.capacity * type_bytes(plan.record));
    attr_set_text(fusion, ATTR_ALGORITHM, sort_algorithm_name(plan.algorithm));
    attr_set_ints(fusion, ATTR_TILE, INTS(plan.groups));
    attr_set_ints(fusion, ATTR_THREADS, INTS(threads));
    return OK;
}
