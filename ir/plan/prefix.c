#include "ir/plan/prefix.h"

PrefixPlan prefix_describe(Instr *prefix) {
    PrefixPlan plan = {prefix, prefix->operands[0]->shape, (int)attr_ints(prefix, ATTR_DIMENSIONS).at[0],
                       prefix->operand_count / 2};
    plan.length = plan.shape->dims[plan.dim];
    plan.lines = dims_size(plan.shape, dims_outside(plan.shape, dim_bit(plan.dim)));
    plan.side_by_side = dims_size_after(plan.shape, plan.dim);
    plan.in_order = attr_is(prefix, ATTR_PLACE, "registers");
    return plan;
}

int64_t prefix_vector(const Target *target, const PrefixPlan *plan) {
    return target->vector_bytes / max64(2, type_bytes(plan->shape->type));
}

bool prefix_is_wide(const PrefixPlan *plan) {
    return plan->side_by_side * type_bytes(plan->shape->type) >= SECTOR_BYTES;
}

bool prefix_fills_across(const Target *target, const PrefixPlan *plan, int64_t lines, int64_t length) {
    enum { THREADS_PER_PROCESSOR = 128, SHORT = 128 };
    int64_t vector = gcd64(prefix_vector(target, plan), plan->side_by_side);
    return length <= SHORT || lines >= vector * target->processors * THREADS_PER_PROCESSOR;
}

Status prefix_read(const Target *target, const Instr *fusion, PrefixPlan *plan) {
    *plan = prefix_describe(fusion_hero(fusion));
    Ints tile = attr_ints(fusion, ATTR_TILE), unroll = attr_ints(fusion, ATTR_UNROLL);
    int64_t vector = attr_int(fusion, ATTR_VECTOR, 1), steps = unroll.count ? unroll.at[0] : 1;
    if (tile.count != 2 || min64(tile.at[0], tile.at[1]) < 1 || max64(tile.at[0], tile.at[1]) > INT32_MAX ||
        vector < 1 || vector > 64)
        return input_error(fusion->location, "a prefix needs tile={LINES,STEP}, and a vector= from 1 to 64");
    if (unroll.count > 1 || steps < 1 || steps > PREFIX_MOST_UNROLLED)
        return input_error(fusion->location, "a prefix takes unroll={N}, from 1 to %d", PREFIX_MOST_UNROLLED);
    int64_t size = tile.at[0] * tile.at[1], threads = size / vector;
    plan->along = tile.at[1] > 1;
    if (tile.at[plan->along] % vector || threads > target->max_threads || threads % target->warp_size)
        return input_error(fusion->location,
                           "a tile of %lld is not vector=%lld times a multiple of %d threads, up to %d",
                           (long long)size, (long long)vector, target->warp_size, target->max_threads);
    if (plan->along && plan->in_order)
        return input_error(fusion->location,
                           "a prefix with place=registers runs in order, so it needs tile={LINES,1}");
    plan->team = plan->along ? (int)(tile.at[1] / vector) : 1;
    if (tile.at[0] > 1 && target->warp_size % plan->team)
        return input_error(fusion->location,
                           "teams of %d threads cannot share a tile, since they do not divide a warp",
                           plan->team);
    plan->vector = (int)vector;
    plan->unroll = (int)steps;
    int64_t warps = plan->team > target->warp_size ? threads / target->warp_size : 0;
    plan->launch =
        (Launch){ceil_div(plan->lines, tile.at[0]), (int)threads, .scratch_bytes = 16 * warps * plan->count};
    return OK;
}

Status prefix_launch(Arena *scratch, const Target *target, const Instr *fusion, Launch *launch) {
    PrefixPlan *plan = NEW(scratch, PrefixPlan);
    TRY(prefix_read(target, fusion, plan));
    *launch = plan->launch;
    return OK;
}
