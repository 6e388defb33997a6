/* Reads a fusion's kind, hero and results. */
#include "ir/plan/fusion.h"

#include "ir/build.h"

static const char *const kind_names[FUSION_FOREIGN] = {"rows",    "contract", "stream",
                                                       "scatter", "sort",     "prefix"};

FusionKind fusion_kind(const Instr *fusion) {
    FusionKind kind = 0;
    while (kind < FUSION_FOREIGN && !attr_is(fusion, ATTR_KIND, kind_names[kind])) kind++;
    return kind;
}

const char *fusion_kind_name(FusionKind kind) {
    return kind < FUSION_FOREIGN ? kind_names[kind] : "foreign";
}

FusionKind fusion_kind_around(const Instr *instr) {
    Op op = instr->op;
    if (op_has(op, CONTRACTS))
        return attr_is(instr, ATTR_PLACE, "registers") || attr_find(instr, ATTR_ROWS) ? FUSION_ROWS
                                                                                      : FUSION_CONTRACT;
    if (op == OP_REDUCE && attr_is(instr, ATTR_PLACE, "stream")) return FUSION_CONTRACT;
    if (op == OP_SCATTER) return FUSION_SCATTER;
    if (op_has(op, SORTS)) return FUSION_SORT;
    return op == OP_PREFIX ? FUSION_PREFIX : FUSION_ROWS;
}

Computation *fusion_body(const Instr *fusion) {
    return attr_callee(fusion, ATTR_CALLS);
}

Instr *fusion_hero(const Instr *fusion) {
    FOR_EACH_INSTR_BACKWARD (instr, fusion_body(fusion)) {
        if (fusion_kind_around(instr) != FUSION_ROWS) return instr;
    }
    return NULL;
}

int fusion_result_count(const Instr *fusion) {
    return shape_leaf_count(fusion->shape);
}

Instr *fusion_result(const Instr *fusion, int result) {
    Instr *root = fusion_body(fusion)->root;
    return root->op == OP_TUPLE ? root->operands[result] : root;
}

int fusion_in_place(const Instr *fusion, int result) {
    Ints operands = attr_ints(fusion, ATTR_IN_PLACE);
    return result < operands.count ? (int)operands.at[result] : -1;
}

bool fusion_is_workspace(const Instr *fusion, int result) {
    return attr_is(fusion_result(fusion, result), ATTR_PLACE, "workspace");
}

bool fusion_is_rider(const Instr *fusion, int result) {
    return attr_is(fusion_result(fusion, result), ATTR_PLACE, "rider");
}

int64_t fusion_workspace_bytes(const Instr *fusion) {
    int last = fusion_result_count(fusion) - 1;
    return fusion_is_workspace(fusion, last) ? shape_bytes(shape_leaf(fusion->shape, last)) : 0;
}

bool fusion_updates_slice(const Instr *fusion, int result) {
    const Instr *update = fusion_result(fusion, result);
    return update->op == OP_DYNAMIC_UPDATE_SLICE && update->operands[0]->op == OP_PARAMETER &&
           update->operands[0]->parameter == fusion_in_place(fusion, result);
}

/* Carries the hero's coordinates forward along every path; the paths agree, so the first one wins. */
Coord fusion_result_coord(const Mapper *mapper, const Instr *hero, const Instr *result, Coord at) {
    Coord *coords = NEW_ARRAY(index_pool_arena(mapper->pool), Coord, hero->parent->id_limit);
    bool *reached = NEW_ARRAY(index_pool_arena(mapper->pool), bool, hero->parent->id_limit);
    coords[hero->id] = at;
    reached[hero->id] = true;
    for (const Instr *instr = hero; instr != result;) {
        instr = instr->next;
        ENSURE(instr);
        bool is_update = instr->op == OP_DYNAMIC_UPDATE_SLICE;
        if (is_update ? instr != result : !op_keeps_elements(instr->op) && instr->op != OP_GET_TUPLE_ELEMENT)
            continue;
        for (int k = is_update; k < instr->operand_count && !reached[instr->id]; k++) {
            int from = instr->operands[k]->id;
            if (!reached[from]) continue;
            bool same = instr->op == OP_GET_TUPLE_ELEMENT;
            coords[instr->id] = same ? coords[from] : op_write(mapper, instr, coords[from]);
            reached[instr->id] = true;
        }
    }
    ENSURE(reached[result->id]);
    return coords[result->id];
}

bool op_keeps_elements(Op op) {
    return op_has(op, ELEMENTWISE) || op == OP_RESHAPE || op == OP_TRANSPOSE;
}

Instr *fusion_from_copy(Instr *copy) {
    Computation *parent = copy->parent;
    Arena *arena = parent->module->arena;
    Instr *source = copy->operands[0];
    Computation *body =
        computation_create(parent->module, arena_printf(arena, "%s.body", copy->name), parent);
    Instr *parameter = instr_add_parameter(body, source->name, source->shape);
    body->root = instr_create(body, NULL, copy->name, OP_COPY, copy->shape, 1, &parameter);

    Instr *fusion = instr_create(parent, copy, copy->name, OP_FUSION, copy->shape, 1, &source);
    fusion->location = body->root->location = copy->location;
    for (int a = 0; a < copy->attrs.count; a++) attr_set(fusion, copy->attrs.at[a]);
    attr_set_text(fusion, ATTR_KIND, fusion_kind_name(FUSION_ROWS));
    attr_set_callee(fusion, ATTR_CALLS, body);
    int64_t elements = shape_elements(copy->shape);
    attr_set_ints(fusion, ATTR_ROWS, elements > 1 ? INTS(elements) : NO_INTS);
    attr_set_ints(body->root, ATTR_ROWS, elements > 1 ? INTS(1) : NO_INTS);
    instr_replace_uses(copy, fusion);
    instr_remove(copy);
    return fusion;
}
