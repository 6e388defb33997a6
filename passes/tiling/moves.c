/* The neighbours of a tiling, for `hloc tune`: one extent of the tile, or of the loops within it, is doubled
 * or halved and the kind's tiler settles the rest around it; or the same for a rows kernel's blocks; or it
 * does without its excerpts; or a plain dot goes to the library, or comes back. */
#include "passes/tiling/tiling.h"

#include "ir/plan/gemm.h"

enum { CHANGE_PATH, NO_EXCERPTS, MORE_BLOCKS, FEWER_BLOCKS, FIRST_EXTENT };

int tiling_move_count(const Instr *fusion) {
    return FIRST_EXTENT + 2 * (attr_ints(fusion, ATTR_TILE).count + attr_ints(fusion, ATTR_LOOPS).count);
}

/* All but what says how the tile is to be read. */
static void forget_tiling(Instr *instr) {
    if (instr->op == OP_PARAMETER) attr_remove(instr, ATTR_PLACE);
    for (AttrId id = ATTR_SWEEP; id < ATTR_IN_PLACE; id++)
        if (id != ATTR_ROWS && id != ATTR_SWAPPED && id != ATTR_PHASED && id != ATTR_ENGINE)
            attr_remove(instr, id);
}

static bool change_path(PassContext *context, Instr *fusion) {
    if (fusion_calls_library(fusion)) {
        attr_remove(fusion, ATTR_PLACE);
        return true;
    }
    if (!context->options->cublas) return false;
    attr_set_text(fusion, ATTR_PLACE, "cublas");
    withdraw_from_library(context, fusion);
    return fusion_calls_library(fusion);
}

static bool drop_excerpts(Instr *fusion) {
    bool changed = false;
    for (int k = 0; k < fusion->operand_count; k++) {
        Instr *parameter = fusion_body(fusion)->parameters.at[k];
        changed |= attr_is(parameter, ATTR_PLACE, "scratch");
        attr_remove(parameter, ATTR_PLACE);
    }
    if (changed) attr_remove(fusion, ATTR_BLOCKS);
    return changed;
}

static bool change_blocks(Instr *fusion, bool more) {
    int64_t blocks = attr_int(fusion, ATTR_BLOCKS, 0);
    if (fusion_kind(fusion) != FUSION_ROWS || !blocks) return false;
    attr_set_int(fusion, ATTR_BLOCKS, more ? 2 * blocks : blocks / 2);
    return true;
}

static bool change_extent(PassContext *context, Instr *fusion, int move) {
    int position = move / 2, rank = attr_ints(fusion, ATTR_TILE).count;
    AttrId knob = position < rank ? ATTR_TILE : ATTR_LOOPS;
    if (knob == ATTR_LOOPS) position -= rank;
    Ints old = attr_ints(fusion, knob), rows = attr_ints(fusion, ATTR_ROWS);
    int64_t *extents = arena_copy(context->scratch, old.at, (size_t)old.count, sizeof(int64_t));
    extents[position] = move % 2 ? ceil_div(old.at[position], 2) : 2 * old.at[position];
    if (position < rows.count) extents[position] = min64(extents[position], rows.at[position]);
    if (extents[position] == old.at[position] || fusion_calls_library(fusion)) return false;
    if (knob == ATTR_TILE && tiler_completes(context->target, fusion)) {
        forget_tiling(fusion);
        FOR_EACH_INSTR (instr, fusion_body(fusion)) forget_tiling(instr);
    }
    attr_set_ints(fusion, knob, (Ints){old.count, extents});
    return true;
}

bool tiling_move(PassContext *context, Instr *fusion, int move) {
    if (move == CHANGE_PATH) return change_path(context, fusion);
    bool changed = move == NO_EXCERPTS   ? drop_excerpts(fusion)
                   : move < FIRST_EXTENT ? change_blocks(fusion, move == MORE_BLOCKS)
                                         : move < tiling_move_count(fusion) &&
                                               change_extent(context, fusion, move - FIRST_EXTENT);
    if (!changed) return false;
    Status refusal = tile_fusion(context, fusion);
    bool allowed = !refusal;
    status_destroy(refusal);
    return allowed;
}
