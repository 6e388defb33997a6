#include "ir/plan/gpu/contract.h"

enum { MAX_TILE = 1024, MAX_CLUSTER = 4 };

static Read read_lhs(const Mapper *mapper, const void *product, const Index *b, const Index *m,
                     const Index *k) {
    return contraction_lhs(mapper, product, b, m, k);
}

static Read read_rhs(const Mapper *mapper, const void *product, const Index *b, const Index *n,
                     const Index *k) {
    return contraction_rhs(mapper, product, b, k, n);
}

static Read read_result(const Mapper *mapper, const void *product, const Index *b, const Index *m,
                        const Index *n) {
    return contraction_result(mapper, product, b, m, n);
}

Contraction contract_product(const Instr *fusion) {
    Contraction c = contraction_of(fusion_hero(fusion));
    if (attr_int(fusion, ATTR_PHASED, false)) c = contraction_in_phases(&c);
    return attr_int(fusion, ATTR_SWAPPED, false) ? contraction_swapped(&c) : c;
}

Type contract_operand_type(const Instr *instr) {
    Type first = instr->operands[0]->shape->type;
    return instr->operands[1]->shape->type == TYPE_BF16 && first == TYPE_F32 ? TYPE_BF16 : first;
}

bool contract_has_wide(const Contraction *product, Side side) {
    return contraction_operand(product, side)->shape->type != contract_operand_type(product->instr);
}

Matrix contract_operand_matrix(const Instr *fusion, const Contraction *product, Side side) {
    bool is_input = product->instr->op == OP_CONVOLUTION && (side == RHS) == product->swapped;
    return (Matrix){fusion,
                    contraction_operand(product, side),
                    product->batch.size,
                    contraction_free_axis(product, side)->size,
                    product->k.size,
                    side == LHS ? read_lhs : read_rhs,
                    product,
                    is_input ? product : NULL};
}

Matrix contract_result_matrix(const Instr *fusion, const Contraction *product) {
    return (Matrix){fusion,      product->instr, product->batch.size, product->m.size, product->n.size,
                    read_result, product};
}

static Status read_ring(Arena *arena, const Target *target, const Instr *fusion, GpuContract *plan) {
    Ring *ring = &plan->ring;
    TRY(tiling_int(fusion, ATTR_STAGES, 2, MAX_STAGES, &ring->stages));
    TRY(tiling_int(fusion, ATTR_CLUSTER, 1, target->has_tma ? MAX_CLUSTER : 1, &ring->cluster));
    ring->feed_count = 2;
    for (Side side = LHS; side <= RHS; side++) {
        ring->feeds[side] =
            (Feed){contract_operand_matrix(fusion, plan->product, side), .depth = plan->k,
                   .free = side == LHS ? plan->m : plan->n, .sharers = side == RHS ? ring->cluster : 1};
        ring->feeds[side].type = side == LHS && plan->crew.splits_lhs ? TYPE_F32 : plan->crew.input;
        TRY(crew_plan_feed(arena, target, &plan->crew, (int)side, &ring->feeds[side]));
    }
    if (ring->cluster > 1 && !feed_is_bulk(&ring->feeds[RHS]))
        return input_error(fusion->location, "fusion '%s': a cluster needs its rhs fed by TMA", fusion->name);
    /* wgmma holds one stage while the next is begun. */
    if (ring->stages < 2 && plan->steps > 1 && plan->crew.engine == ENGINE_WGMMA)
        return input_error(fusion->location, "fusion '%s': wgmma needs at least two stages", fusion->name);
    return OK;
}

static Status read_prefetch(const Instr *fusion, GpuContract *plan) {
    Ints steps = attr_ints(fusion, ATTR_PREFETCH);
    for (int side = 0; side < steps.count; side++) {
        if (steps.count != 2 || steps.at[side] < 0 || steps.at[side] > plan->steps ||
            (steps.at[side] && !feed_can_prefetch(&plan->ring.feeds[side])))
            return input_error(fusion->location,
                               "fusion '%s': prefetch= needs a number of steps for each operand, which is 0 "
                               "unless TMA reads that at a fixed place",
                               fusion->name);
        plan->prefetched[side] = steps.at[side];
    }
    return OK;
}

static Status read_grid(const Instr *fusion, GpuContract *plan) {
    const Contraction *product = plan->product;
    int cluster = plan->ring.cluster, blocks;
    plan->rows = ceil_div(product->m.size, (int64_t)plan->m * cluster);
    plan->columns = ceil_div(product->n.size, plan->n);
    int64_t tiles = product->batch.size * plan->rows * plan->columns * cluster;
    int64_t most = min64(tiles, INT32_MAX / cluster * cluster);
    TRY(tiling_int(fusion, ATTR_BLOCKS, most, most, &blocks));
    TRY(tiling_int(fusion, ATTR_GROUP, 1, min64(plan->rows, INT32_MAX), &plan->group));
    if (blocks % cluster)
        return input_error(fusion->location, "fusion '%s' has %d blocks, which clusters of %d do not divide",
                           fusion->name, blocks, cluster);
    int64_t lhs_bytes = product->m.size * type_bytes(contraction_operand(product, LHS)->shape->type);
    int64_t rhs_bytes = product->n.size * type_bytes(contraction_operand(product, RHS)->shape->type);
    int64_t loaded = (lhs_bytes * plan->columns + rhs_bytes * plan->rows) * product->k.size;
    plan->launch = (Launch){.tiles = blocks,
                            .cluster = cluster > 1 ? cluster : 0,
                            .requested_bytes = product->batch.size * loaded + shape_bytes(fusion->shape)};
    plan->drain.overlays = blocks == tiles;
    return OK;
}

Status gpu_contract_read(Arena *arena, const Target *target, const Instr *fusion, GpuContract *plan) {
    Instr *hero = fusion_hero(fusion);
    Contraction *product = NEW(arena, Contraction);
    *product = contract_product(fusion);
    *plan = (GpuContract){product};
    Crew *crew = &plan->crew;
    int tile[3];
    TRY(crew_read(target, fusion, contract_operand_type(hero), hero->shape->type, crew));
    crew->splits_lhs = crew->engine != ENGINE_FMA && contract_has_wide(product, LHS);
    if (crew->engine != ENGINE_FMA && contract_has_wide(product, RHS))
        return input_error(
            fusion->location,
            "fusion '%s': on tensor cores the wider operand must be the lhs; change swapped=", fusion->name);
    TRY(tiling_ints(fusion, ATTR_TILE, 3, MAX_TILE, tile));
    TRY(crew_check_product(fusion, crew, tile[0], tile[1], tile[2]));
    plan->m = tile[0], plan->n = tile[1], plan->k = tile[2];
    plan->steps = ceil_div(product->k.size, plan->k);
    TRY(read_ring(arena, target, fusion, plan));
    TRY(read_prefetch(fusion, plan));
    Matrix result = contract_result_matrix(fusion, product);
    plan->drain = drain_plan(arena, &result, crew->sum, plan->n / crew->warps_n);
    TRY(read_grid(fusion, plan));
    TRY(crew_share_registers(target, fusion, crew, (int64_t)plan->m * plan->n, ring_is_bulk(&plan->ring)));
    return crew_place(target, fusion, crew, 1, &plan->ring, &plan->drain, &plan->launch);
}

Status gpu_contract_launch(Arena *scratch, const Target *target, const Instr *fusion, Launch *launch) {
    GpuContract plan;
    TRY(gpu_contract_read(scratch, target, fusion, &plan));
    *launch = plan.launch;
    return OK;
}
