/* Gives each fusion its tiling.
 * Before: every stored value has a layout.
 * After:  each fusion has `tile=` and the other attributes of its kind, proved by `fusion_launch`. A tiling
 * that the user wrote is kept, and is judged in the same way. */
#include "passes/tiling/tiling.h"

#include "ir/build.h"
#include "ir/plan/gemm.h"
#include "passes/passes.h"

typedef struct Tiler {
    Status (*run)(PassContext *context, Instr *fusion);
    bool completes;
} Tiler;

/* By kind, for the CPU and for a GPU. */
static const Tiler tilers[FUSION_FOREIGN + 1][2] = {
    [FUSION_ROWS] = {{tile_rows, true}, {tile_rows, true}},
    [FUSION_CONTRACT] = {{tile_cpu_contract}, {tile_gpu_contract, true}},
    [FUSION_STREAM] = {{tile_cpu_stream}, {tile_gpu_stream, true}},
    [FUSION_SCATTER] = {{tile_scatter}, {tile_scatter}},
    [FUSION_SORT] = {{tile_sort}, {tile_sort}},
    [FUSION_PREFIX] = {{tile_prefix}, {tile_prefix}},
};

bool tiler_completes(const Target *target, const Instr *fusion) {
    return tilers[fusion_kind(fusion)][target->gpu].completes;
}

void withdraw_from_library(PassContext *context, Instr *fusion) {
    Status refusal =
        fusion_calls_library(fusion) ? gemm_read(context->scratch, context->target, fusion, &(Gemm){0}) : OK;
    if (refusal) attr_remove(fusion, ATTR_PLACE);
    status_destroy(refusal);
}

void set_last_result(Arena *scratch, Instr *fusion, int count, Instr *result, const Shape *shape) {
    Computation *body = fusion_body(fusion);
    Instr **results = NEW_ARRAY(scratch, Instr *, count + 1);
    const Shape **shapes = NEW_ARRAY(scratch, const Shape *, count + 1);
    for (int r = 0; r <= count; r++) {
        results[r] = r < count ? fusion_result(fusion, r) : result;
        shapes[r] = r < count ? shape_leaf(fusion->shape, r) : shape;
    }
    Instr *old = body->root;
    body->root = build_tuple(&(Builder){body}, count + 1, results);
    if (old->op == OP_TUPLE) instr_remove(old);

    int64_t *in_place = NEW_ARRAY(scratch, int64_t, count + 1);
    for (int r = 0; r <= count; r++) in_place[r] = fusion_in_place(fusion, r);
    if (attr_find(fusion, ATTR_IN_PLACE)) attr_set_ints(fusion, ATTR_IN_PLACE, (Ints){count + 1, in_place});

    bool was_array = !shape_is_tuple(fusion->shape);
    fusion->shape = shape_tuple(body->module->arena, count + 1, shapes);
    if (!was_array) return;
    Instr *first =
        instr_create(fusion->parent, fusion->next, fusion->name, OP_GET_TUPLE_ELEMENT, shapes[0], 1, &fusion);
    attr_set_int(first, ATTR_INDEX, 0);
    instr_replace_uses(fusion, first);
}

void reserve_workspace(Arena *scratch, Instr *fusion, int64_t bytes) {
    int64_t present = fusion_workspace_bytes(fusion);
    if (present >= bytes) return;
    Computation *body = fusion_body(fusion);
    Arena *arena = body->module->arena;
    const Shape *shape =
        shape_with_order(arena, shape_array(arena, TYPE_U64, INTS(ceil_div(bytes, 8))), INTS(0));
    Instr *workspace = build_splat(&(Builder){body}, shape, 0);
    attr_set_text(workspace, ATTR_PLACE, "workspace");
    set_last_result(scratch, fusion, fusion_result_count(fusion) - (present > 0), workspace, shape);
    computation_remove_dead_code(body);
}

Status tile_fusion(PassContext *context, Instr *fusion) {
    withdraw_from_library(context, fusion);
    Tiler tiler = tilers[fusion_kind(fusion)][context->target->gpu];
    if (tiler.run && (tiler.completes || !attr_find(fusion, ATTR_TILE))) TRY(tiler.run(context, fusion));
    Launch launch;
    return fusion_launch(context->scratch, context->target, fusion, &launch);
}

static Status tile(PassContext *context, Module *module) {
    PassContext each = *context;
    each.scratch = arena_child(context->scratch);
    FOR_EACH_COMPUTATION (computation, module) {
        FOR_EACH_INSTR (instr, computation) {
            if (instr->op != OP_FUSION) continue;
            TRY(tile_fusion(&each, instr));
            arena_reset(each.scratch);
        }
    }
    return OK;
}

const Pass tile_pass = {.name = "tile",
                        .summary = "choose each kernel's grid, tile, threads and vectors",
                        .run = tile,
                        .needs = FUSED | HAS_LAYOUTS,
                        .gives = TILED,
                        .before = HAS_BUFFERS};
