/* Tiles a scatter. Every owner reads all the indices, so there are no more owners than the work repays. */
#include "ir/plan/scatter.h"

#include "passes/tiling/tiling.h"

enum {
    UNORDERED_THREADS = 256,
    SEPARATE_BYTES = 128,
    WARPS_PER_PROCESSOR = 32,
    CPU_REGISTERS = 4,
    STAGED_BYTES = 16 << 20
};

/* A result that leaves the caches would be read from memory to be filled, and again to be updated. It is
 * built in parts that stay in the cache instead, if there may be `most` owners. */
static void stage_if_large(const Target *target, ScatterPlan *plan, int64_t most) {
    ScatterPlan staged = *plan;
    while (scatter_staged_bytes(&staged, plan->count) > target->l2_bytes / 2) {
        staged.owners *= 2;
        if (staged.owners > min64(most, plan->operand->dims[plan->owned])) return;
    }
    if (shape_bytes(plan->scatter->shape) < STAGED_BYTES) return;
    plan->owners = staged.owners;
    attr_set_text(plan->scatter, ATTR_PLACE, "scratch");
}

/* A core's prefetchers pull in the lines around a row, so an owner takes a page of rows at a time. */
static void set_group(Instr *fusion, const ScatterPlan *plan) {
    enum { PAGE_BYTES = 4096, MIN_ROUNDS = 16 };
    int64_t row_bytes = dims_size_after(plan->operand, plan->owned) * type_bytes(plan->operand->type);
    int64_t group = 1, most = plan->operand->dims[plan->owned] / plan->owners / MIN_ROUNDS;
    while (2 * group * row_bytes <= PAGE_BYTES && 2 * group <= most) group *= 2;
    if (group > 1) attr_set_int(fusion, ATTR_GROUP, group);
}

Status tile_scatter(PassContext *context, Instr *fusion) {
    const Target *target = context->target;
    ScatterPlan plan = scatter_describe(fusion_hero(fusion));
    if (target->gpu && attr_is(plan.scatter, ATTR_PLACE, "scratch")) {
        int64_t each = shape_elements(plan.updates) / dims_size(plan.updates, plan.batch);
        attr_set_ints(
            fusion, ATTR_TILE,
            INTS(each < 32 * (int64_t)UNORDERED_THREADS ? UNORDERED_THREADS : 2 * UNORDERED_THREADS));
        attr_set_int(fusion, ATTR_VECTOR, gcd64(each, target->vector_bytes / 4));
        return OK;
    }
    if (target->gpu && scatter_ignores_order(plan.scatter) && fusion_in_place(fusion, 0) >= 0) {
        attr_set_ints(fusion, ATTR_TILE, INTS(UNORDERED_THREADS));
        attr_set_int(
            fusion, ATTR_VECTOR,
            gcd64(scatter_unordered_width(&plan), target->vector_bytes / type_bytes(plan.operand->type)));
        return OK;
    }
    int64_t bytes = type_bytes(plan.operand->type),
            width = dims_size(plan.updates, dim_bit(plan.last_window));
    int64_t vector = max64(1, target->vector_bytes / max64(bytes, 2));
    while (target->gpu && vector > 1 && (width % vector || width < vector * target->warp_size)) vector /= 2;
    if (!target->gpu) vector = min64(min64(CPU_REGISTERS * vector, width), 64);

    int64_t batches = dims_size(plan.updates, plan.batch), indices = dims_size(plan.updates, plan.sequence);
    int64_t work =
        shape_elements(plan.updates) + (fusion_in_place(fusion, 0) < 0 ? shape_elements(plan.operand) : 0);
    int64_t columns = plan.column < 0 ? 1 : target->gpu ? min64(width, vector * target->warp_size) : width;
    int64_t tiles = batches * (plan.column < 0 ? 1 : ceil_div(width, columns)), owners = 1;
    int64_t wanted = target->processors * (int64_t)(target->gpu ? WARPS_PER_PROCESSOR : 2);
    /* Two cores that write to one cache line slow each other down. */
    bool apart = plan.owned >= 0 && dims_size_after(plan.operand, plan.owned) * bytes >= SEPARATE_BYTES;
    int64_t most = target->gpu ? work / batches / 64 : apart ? work / batches / indices / 16 : 1;
    while (2 * owners <= min64(most, dims_size(plan.operand, dim_bit(plan.owned))) &&
           2 * owners * tiles <= wanted)
        owners *= 2;
    plan.owners = indices > INT32_MAX ? 1 : owners;
    plan.group = 1;
    if (!target->gpu && apart && indices <= INT32_MAX && !attr_find(fusion, ATTR_IN_PLACE))
        stage_if_large(target, &plan, work / batches / indices);
    attr_set_ints(fusion, ATTR_TILE, INTS(plan.owners, columns));
    if (!target->gpu && plan.owners > 1) set_group(fusion, &plan);
    attr_set_int(fusion, ATTR_VECTOR, vector);
    return OK;
}
