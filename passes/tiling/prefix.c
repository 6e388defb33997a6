/* Tiles a prefix: across the lines where they lie side by side or are short, else along each. */
#include "ir/plan/prefix.h"

#include "passes/tiling/tiling.h"

enum { BLOCK = 128, LARGEST_TEAM = 512, BYTES_IN_FLIGHT = 64, MOST_UNROLLED = 8, SHORTEST_ALONG = 8 };

static void tile_for_cpu(const Target *target, Instr *fusion, const PrefixPlan *plan) {
    int64_t lanes = target->vector_bytes / 4, vector = lanes;
    bool across =
        plan->in_order || plan->length < 2 * lanes || (plan->side_by_side >= lanes && plan->lines >= lanes);
    if (across && plan->side_by_side % (4 * lanes) == 0) vector *= 4;
    while (across && vector > plan->lines) vector /= 2;
    attr_set_ints(fusion, ATTR_TILE, across ? INTS(vector, 1) : INTS(1, vector));
    attr_set_int(fusion, ATTR_VECTOR, vector);
}

/* The team of a line is no larger than it takes to fill the chip: up to a warp, it needs no barrier. */
static int64_t team_size(const Target *target, const PrefixPlan *plan, int64_t vector) {
    int64_t team = 1;
    while (team * vector < plan->length && team < LARGEST_TEAM &&
           (team < target->warp_size || team * plan->lines < (int64_t)target->processors * 1024))
        team *= 2;
    return team;
}

static void tile_for_gpu(const Target *target, Instr *fusion, const PrefixPlan *plan) {
    int64_t widest = prefix_vector(target, plan), vector = gcd64(widest, plan->side_by_side), team = 1;
    bool across = prefix_is_wide(plan) ? prefix_fills_across(target, plan, plan->lines, plan->length)
                                       : plan->length < SHORTEST_ALONG && plan->length % 2;
    if (across || plan->in_order) {
        while (vector > 1 && plan->lines < vector * BLOCK * target->processors) vector /= 2;
        attr_set_ints(fusion, ATTR_TILE, INTS(BLOCK * vector, 1));
    } else {
        vector = plan->side_by_side > 1 ? 1 : gcd64(widest, plan->length);
        team = team_size(target, plan, vector);
        int64_t lines = team > target->warp_size ? 1 : BLOCK / team;
        attr_set_ints(fusion, ATTR_TILE, INTS(lines, team * vector));
    }
    attr_set_int(fusion, ATTR_VECTOR, vector);
    int64_t steps = ceil_div(plan->length, attr_ints(fusion, ATTR_TILE).at[1]);
    int64_t unroll = BYTES_IN_FLIGHT / (vector * plan->count * max64(4, type_bytes(plan->shape->type)));
    unroll = min64(steps, min64(MOST_UNROLLED, unroll * (across ? 2 : 1)));
    if (unroll > 1) attr_set_ints(fusion, ATTR_UNROLL, INTS(unroll));
}

Status tile_prefix(PassContext *context, Instr *fusion) {
    PrefixPlan plan = prefix_describe(fusion_hero(fusion));
    (context->target->gpu ? tile_for_gpu : tile_for_cpu)(context->target, fusion, &plan);
    return OK;
}
