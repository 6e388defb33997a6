/* Checks that a fusion's body is as fusion.h describes, which the tilers and the emitters take for granted.
 */
#include "ir/plan/access.h"

enum { DEEPEST_TREE = 2000 }; /* the emitters recurse along a body */

static bool is_computable(const Instr *instr) {
    Op op = instr->op;
    if (op == OP_TUPLE) return instr == instr->parent->root && !instr->use_count;
    if (op == OP_PARAMETER || op == OP_CONSTANT) return !shape_is_tuple(instr->shape);
    return op == OP_IOTA || op == OP_GET_TUPLE_ELEMENT ||
           (op_has(op, ELEMENTWISE | MOVES_DATA | HAS_BODY | CONTRACTS | SORTS) && !op_has(op, EXPANDED));
}

static Status check_instructions(Arena *arena, const Instr *fusion) {
    FusionKind kind = fusion_kind(fusion), wanted = kind == FUSION_STREAM ? FUSION_CONTRACT : kind;
    int heroes_left = kind == FUSION_STREAM ? 2 : kind != FUSION_ROWS;
    int scores = 0;
    FOR_EACH_INSTR (instr, fusion_body(fusion)) scores += attr_is(instr, ATTR_PLACE, "scores");
    heroes_left += kind == FUSION_STREAM && scores > 1;
    int *depths = NEW_ARRAY(arena, int, fusion_body(fusion)->id_limit);
    FOR_EACH_INSTR (instr, fusion_body(fusion)) {
        FusionKind around = fusion_kind_around(instr);
        bool misplaced = instr->op == OP_REDUCE && around == FUSION_CONTRACT && kind != FUSION_STREAM;
        if (!is_computable(instr) || misplaced ||
            (around != FUSION_ROWS && (around != wanted || !heroes_left--)))
            return instr_error(instr, "cannot be in this %s fusion", fusion_kind_name(kind));
        bool is_stage = attr_find(instr, ATTR_ROWS);
        if (is_stage && (kind != FUSION_ROWS || instr->op == OP_PARAMETER || instr->op == OP_TUPLE ||
                         (instr->op == OP_REDUCE && !shape_elements(instr->operands[0]->shape))))
            return instr_error(instr, "cannot be a stage, so it takes no rows=");
        for (int k = 0; k < instr->operand_count && !is_stage; k++)
            depths[instr->id] = (int)max64(depths[instr->id], depths[instr->operands[k]->id] + 1);
        if (depths[instr->id] > DEEPEST_TREE)
            return instr_error(instr, "ends a chain of more than %d instructions in one kernel",
                               DEEPEST_TREE);
    }
    if (heroes_left)
        return instr_error(fusion, "lacks the op that a %s fusion is built around", fusion_kind_name(kind));
    return OK;
}

static Status check_results(Arena *arena, const Instr *fusion) {
    const Instr *root = fusion_body(fusion)->root;
    bool *returned = NEW_ARRAY(arena, bool, root->parent->id_limit);
    if (root->op == OP_TUPLE && !root->operand_count) return instr_error(fusion, "has no result");
    for (int r = 0; r < (root->op == OP_TUPLE ? root->operand_count : 1); r++) {
        const Instr *result = fusion_result(fusion, r);
        if (shape_is_tuple(result->shape) || !shape_elements(result->shape) || returned[result->id])
            return instr_error(result,
                               "is a fusion's result, so it must be an array with elements, returned once");
        returned[result->id] = true;
    }
    return OK;
}

/* By id, whether an instruction is `source` or is computed from it. */
static bool *mark_dependents(Arena *arena, const Instr *source) {
    bool *marks = NEW_ARRAY(arena, bool, source->parent->id_limit);
    marks[source->id] = true;
    for (const Instr *instr = source->next; instr; instr = instr->next)
        for (int k = 0; k < instr->operand_count; k++) marks[instr->id] |= marks[instr->operands[k]->id];
    return marks;
}

/* Of a sort or a scatter, after which nothing may come. */
static Status check_own_results(Arena *arena, const Instr *fusion, const Instr *hero) {
    int count = fusion_result_count(fusion), leaves = shape_leaf_count(hero->shape);
    bool *returned = NEW_ARRAY(arena, bool, leaves), scatters = hero->op == OP_SCATTER;
    count -= !scatters && fusion_is_workspace(fusion, count - 1);
    for (int r = 0; r < count; r++) {
        const Instr *result = fusion_result(fusion, r);
        bool is_leaf = result->op == OP_GET_TUPLE_ELEMENT && result->operands[0] == hero;
        int64_t leaf = is_leaf ? attr_int(result, ATTR_INDEX, 0) : 0;
        if ((result != hero && !is_leaf) || returned[leaf] || fusion_is_workspace(fusion, r))
            return instr_error(result,
                               "is returned by a %s fusion, which stores only the results of '%s', each once",
                               fusion_kind_name(fusion_kind(fusion)), hero->name);
        returned[leaf] = true;
        int shared = fusion_in_place(fusion, r);
        if (scatters && shared >= 0 && hero->operands[leaf] != hero->parent->parameters.at[shared])
            return instr_error(fusion, "has in_place= on operand %d, which is not what '%s' updates", shared,
                               hero->name);
        if (scatters && (shared >= 0) != (fusion_in_place(fusion, 0) >= 0))
            return instr_error(fusion, "must update all its arrays in place, or none");
    }
    if (scatters && count != leaves)
        return instr_error(fusion, "must return every result of '%s'", hero->name);
    return OK;
}

/* The first instruction whose operands bring it different elements of the hero, judged at one of them. */
static const Instr *find_disagreement(IndexPool *pool, const Instr *hero, int64_t position) {
    const Shape *shape = instr_array_shape(hero);
    const Index **places = NEW_ARRAY(index_pool_arena(pool), const Index *, hero->parent->id_limit);
    places[hero->id] = index_constant(pool, position % shape_elements(shape));
    for (const Instr *instr = hero->next; instr; instr = instr->next) {
        if (!op_keeps_elements(instr->op) && instr->op != OP_GET_TUPLE_ELEMENT) continue;
        for (int k = 0; k < instr->operand_count; k++) {
            const Index *place = places[instr->operands[k]->id];
            if (!place) continue;
            if (instr->op == OP_TRANSPOSE) {
                const Shape *from = instr->operands[0]->shape;
                Coord at =
                    op_write(&(Mapper){pool}, instr, index_unflatten(pool, from->rank, from->dims, place));
                place = index_flatten(pool, instr->shape->rank, instr->shape->dims, at);
            }
            if (places[instr->id] && places[instr->id] != place) return instr;
            places[instr->id] = place;
        }
    }
    return NULL;
}

static Status check_epilogue(IndexPool *pool, const Instr *fusion, const Instr *hero) {
    enum { SAMPLES = 16, SCATTERING = 1000003 };
    const bool *follows = mark_dependents(index_pool_arena(pool), hero);
    bool *updates = NEW_ARRAY(index_pool_arena(pool), bool, hero->parent->id_limit), transposes = false;
    for (int r = 0; r < fusion_result_count(fusion); r++) {
        const Instr *result = fusion_result(fusion, r);
        updates[result->id] = fusion_updates_slice(fusion, r);
        if (!follows[result->id] && !fusion_is_workspace(fusion, r))
            return instr_error(result, "is returned by the kernel of '%s', but is not made from it",
                               hero->name);
    }
    const Instr *stray = NULL;
    for (const Instr *instr = hero->next; instr && !stray; instr = instr->next) {
        transposes |= instr->op == OP_TRANSPOSE && follows[instr->id];
        for (int k = 0; k < instr->operand_count && instr->op != OP_TUPLE; k++) {
            const Instr *operand = instr->operands[k];
            bool one_to_one = updates[instr->id]
                                  ? k == 1
                                  : instr->op == OP_GET_TUPLE_ELEMENT ||
                                        (op_keeps_elements(instr->op) &&
                                         shape_elements(operand->shape) == shape_elements(instr->shape));
            if (follows[operand->id] && !one_to_one) stray = instr;
        }
    }
    for (int64_t i = 0; i < SAMPLES && transposes && !stray; i++)
        stray = find_disagreement(pool, hero, 1 + i * i * SCATTERING);
    return stray ? instr_error(stray, "follows '%s' in its kernel, but does not take it element by element",
                               hero->name)
                 : OK;
}

static bool is_unmarked(void *marks, const Instr *instr) {
    return !((const bool *)marks)[instr->id];
}

/* Whether the kernel reads the base of an update in place for anything but the element that it replaces. */
static bool reads_overwritten(IndexPool *pool, const Instr *fusion, Instr *update, const Instr *base) {
    bool *reads = mark_dependents(index_pool_arena(pool), base);
    const Instr *hero = fusion_hero(fusion);
    bool scatters = update->op == OP_SCATTER;
    int uses = 0;
    for (int k = 0; k < update->operand_count; k++)
        uses += (scatters || k != 1) && reads[update->operands[k]->id];
    if (scatters || uses > 1) return uses > 1;
    for (int r = 0; r < fusion_result_count(fusion); r++)
        if (fusion_result(fusion, r) != update && reads[fusion_result(fusion, r)->id]) return true;
    if (hero && reads[hero->id]) return true;
    Walker *walker = walker_create(pool);
    walker->stop = is_unmarked;
    walker->context = reads;
    Coord at = coord_variables(pool, shape_dims(update->operands[1]->shape));
    return walk_reads_elsewhere(walker, base, walk_stage(walker, update, true, at).at);
}

Status fusion_check(Arena *scratch, const Instr *fusion) {
    TRY(check_instructions(scratch, fusion));
    TRY(check_results(scratch, fusion));
    IndexPool *pool = index_pool_create(scratch);
    FusionKind kind = fusion_kind(fusion);
    Instr *hero = fusion_hero(fusion);
    if (kind == FUSION_SCATTER || kind == FUSION_SORT)
        TRY(check_own_results(scratch, fusion, hero));
    else if (hero)
        TRY(check_epilogue(pool, fusion, hero));
    for (int r = 0; r < fusion_result_count(fusion); r++) {
        int shared = fusion_in_place(fusion, r);
        if (shared < 0 || (kind != FUSION_SCATTER && !fusion_updates_slice(fusion, r))) continue;
        Instr *update = kind == FUSION_SCATTER ? hero : fusion_result(fusion, r);
        if (reads_overwritten(pool, fusion, update, update->parent->parameters.at[shared]))
            return instr_error(fusion, "cannot update '%s' in place: it would read what it has overwritten",
                               fusion->operands[shared]->name);
    }
    return OK;
}
