/* Turns the work of the entry, its loops and its branches into fusions, one for each kernel.
 * Before: only core ops.
 * After:  the module is as ir/plan/fusion.h describes it.
 * Method: see graph.h. */
#include "passes/fusion/graph.h"

#include "ir/build.h"
#include "passes/passes.h"

/* Gives an op with several results one get-tuple-element for each, and no other user. */
static void take_apart(Arena *arena, Instr *instr) {
    Builder b = {instr->parent, instr->next, instr};
    InstrList users = {0};
    FOR_EACH_USE (use, instr) {
        if (use->user->op == OP_GET_TUPLE_ELEMENT) PUSH(arena, users, use->user);
    }
    int count = instr->shape->count;
    Instr **leaves = NEW_ARRAY(arena, Instr *, count);
    for (int u = 0; u < users.count; u++) {
        Instr *user = users.at[u], **leaf = &leaves[attr_int(user, ATTR_INDEX, 0)];
        if (*leaf) {
            instr_replace_uses(user, *leaf);
            instr_remove(user);
        } else {
            *leaf = user;
        }
    }
    for (int leaf = count - 1; leaf >= 0; leaf--) {
        b.before = instr->next;
        if (!leaves[leaf]) leaves[leaf] = build_element(&b, instr, leaf);
        if (leaves[leaf] != instr->next) instr_move(leaves[leaf], instr->next);
    }
    if (instr->use_count == count && instr != instr->parent->root) return;
    b.before = leaves[count - 1]->next;
    instr_replace_uses(instr, build_tuple(&b, count, leaves));
    for (int leaf = 0; leaf < count; leaf++) instr_set_operand(leaves[leaf], 0, instr);
}

static void fuse_computation(PassContext *context, Computation *computation) {
    Arena *arena = arena_child(context->scratch);
    InstrList tuples = {0};
    computation_remove_dead_code(computation);
    FOR_EACH_INSTR (instr, computation) {
        if (shape_is_tuple(instr->shape) && op_has(instr->op, HAS_BODY | SORTS)) PUSH(arena, tuples, instr);
    }
    for (int i = 0; i < tuples.count; i++) take_apart(arena, tuples.at[i]);
    computation_renumber(computation);
    Graph graph = {context->target,
                   context->options,
                   arena,
                   computation,
                   NEW_ARRAY(arena, Node, computation->id_limit),
                   computation->id_limit};
    assign_roles(&graph);
    choose_stages(&graph);
    merge_stages(&graph);
    outline_groups(&graph);
    outline_library_dots(computation);
    arena_destroy(arena);
}

static Status fuse(PassContext *context, Module *module) {
    LIST(Computation *) work = {0};
    bool *listed = NEW_ARRAY(context->scratch, bool, module->id_limit);
    PUSH(context->scratch, work, module->entry);
    for (int next = 0; next < work.count; next++) {
        fuse_computation(context, work.at[next]);
        FOR_EACH_INSTR (instr, work.at[next]) {
            for (int a = 0; op_has(instr->op, CONTROL) && a < instr->attrs.count; a++) {
                Callees callees = attr_callees(&instr->attrs.at[a]);
                for (int c = 0; c < callees.count; c++) {
                    if (!listed[callees.at[c]->id]) PUSH(context->scratch, work, callees.at[c]);
                    listed[callees.at[c]->id] = true;
                }
            }
        }
    }
    module_remove_dead_computations(module);
    return OK;
}

const Pass fuse_pass = {.name = "fuse",
                        .summary = "group the work into kernels, and decide which values are stored",
                        .run = fuse,
                        .needs = CORE,
                        .gives = FUSED,
                        .before = FUSED};
