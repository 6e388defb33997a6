/* Spares a GPU's loop the launch that only counts its trips.
 * Before: the module is tiled.
 * After:  in a loop's body, a kernel that makes the next state's scalars from this state's is gone. A rows
 *         kernel of several tiles has those as results with `place=rider`, which its first thread computes.
 * Its other blocks may still be reading the old values, so the new ones alternate between two buffers. */
#include "ir/plan/launch.h"
#include "passes/passes.h"
#include "passes/tiling/tiling.h"

static bool is_rows(const Instr *instr) {
    return instr->op == OP_FUSION && fusion_kind(instr) == FUSION_ROWS;
}

static bool goes_only_to_next_state(const Instr *value) {
    FOR_EACH_USE (use, value) {
        const Instr *user = use->user;
        if (user->op == OP_GET_TUPLE_ELEMENT ? !goes_only_to_next_state(user) : user != value->parent->root)
            return false;
    }
    return value != value->parent->root && value->parent->root->op == OP_TUPLE;
}

/* It depends on no kernel and no kernel on it, so any can carry it. */
static bool can_ride(const Instr *fusion) {
    if (!is_rows(fusion) || attr_find(fusion, ATTR_IN_PLACE) || !goes_only_to_next_state(fusion))
        return false;
    for (int k = 0; k < fusion->operand_count; k++) {
        const Instr *operand = fusion->operands[k];
        if (operand->op != OP_GET_TUPLE_ELEMENT || operand->operands[0]->op != OP_PARAMETER) return false;
    }
    FOR_EACH_INSTR (instr, fusion_body(fusion)) {
        if (instr->op == OP_TUPLE) continue;
        if (!(op_has(instr->op, ELEMENTWISE) || !instr->operand_count) || instr->shape->rank) return false;
    }
    return true;
}

/* The last rows kernel with several tiles. A loop that has none is likely to become one kernel. */
static Instr *find_carrier(PassContext *context, const Computation *body) {
    FOR_EACH_INSTR_BACKWARD (instr, body) {
        Launch launch = {0};
        if (is_rows(instr)) status_destroy(fusion_launch(context->scratch, context->target, instr, &launch));
        if (launch.tiles > 1) return instr;
    }
    return NULL;
}

static Instr *parameter_for(Arena *scratch, Instr *fusion, Instr *operand) {
    Instr **operands = NEW_ARRAY(scratch, Instr *, fusion->operand_count + 1);
    for (int k = 0; k < fusion->operand_count; k++)
        if ((operands[k] = fusion->operands[k]) == operand) return fusion_body(fusion)->parameters.at[k];
    instr_move(operand, operand->operands[0]->next);
    operands[fusion->operand_count] = operand;
    instr_set_operands(fusion, fusion->operand_count + 1, operands);
    return instr_add_parameter(fusion_body(fusion), operand->name, operand->shape);
}

static void board(Arena *scratch, Instr *rider, Instr *carrier) {
    const Computation *body = fusion_body(rider);
    Instr **copies = NEW_ARRAY(scratch, Instr *, body->id_limit);
    FOR_EACH_INSTR (instr, body) {
        if (instr->op == OP_PARAMETER) {
            copies[instr->id] = parameter_for(scratch, carrier, rider->operands[instr->parameter]);
        } else if (instr->op != OP_TUPLE) {
            Instr *operands[3];
            for (int k = 0; k < instr->operand_count; k++) operands[k] = copies[instr->operands[k]->id];
            Instr *copy = copies[instr->id] = instr_clone(fusion_body(carrier), NULL, instr, operands);
            for (AttrId id = ATTR_PLACE; id < ATTR_IN_PLACE; id++) attr_remove(copy, id);
        }
    }
    Instr **values = NEW_ARRAY(scratch, Instr *, fusion_result_count(rider));
    for (int r = 0; r < fusion_result_count(rider); r++) {
        Instr *result = copies[fusion_result(rider, r)->id];
        int index = fusion_result_count(carrier);
        attr_set_text(result, ATTR_PLACE, "rider");
        set_last_result(scratch, carrier, index, result, shape_leaf(rider->shape, r));
        values[r] = instr_create(carrier->parent, carrier->next, result->name, OP_GET_TUPLE_ELEMENT,
                                 shape_leaf(rider->shape, r), 1, &carrier);
        attr_set_int(values[r], ATTR_INDEX, index);
    }
    if (!shape_is_tuple(rider->shape)) instr_replace_uses(rider, values[0]);
    FOR_EACH_USE (use, rider) instr_replace_uses(use->user, values[attr_int(use->user, ATTR_INDEX, 0)]);
    instr_move(carrier->parent->root, NULL);
    computation_renumber(fusion_body(carrier));
}

static Status carry_riders(PassContext *context, Module *module) {
    FOR_EACH_COMPUTATION (computation, module) {
        FOR_EACH_INSTR (loop, computation) {
            if (loop->op != OP_WHILE || !context->target->gpu || attr_is(loop, ATTR_PLACE, "kernel"))
                continue;
            Computation *body = attr_callee(loop, ATTR_BODY);
            Instr *carrier = find_carrier(context, body);
            FOR_EACH_INSTR (instr, body) {
                if (carrier && instr->uses && can_ride(instr)) board(context->scratch, instr, carrier);
            }
            if (carrier) computation_remove_dead_code(body);
            arena_reset(context->scratch);
        }
    }
    module_remove_dead_computations(module);
    return OK;
}

const Pass carry_riders_pass = {.name = "carry-riders",
                                .summary = "let a kernel of a GPU's loop count its trips on the side",
                                .run = carry_riders,
                                .needs = TILED,
                                .before = SCHEDULED};
