#include "ir/plan/access.h"

#include "ir/build.h"
#include "ir/plan/links.h"

typedef enum Visit { COMPUTED, RECORDED, FETCHED } Visit;

static void **visit(Walker *walker, Visit how, const Instr *instr, Coord at, int64_t a, int64_t b) {
    int rank = instr_array_shape(instr)->rank;
    int64_t key[4 + MAX_RANK] = {how, instr->id, a, b};
    for (int d = 0; d < rank; d++) key[4 + d] = at[d]->id;
    return table_slot(&walker->seen, key, (size_t)(4 + rank) * sizeof key[0]);
}

static bool first_visit(Walker *walker, Visit how, Instr *instr, Coord at, const Index *guard) {
    void **slot = visit(walker, how, instr, at, guard->id, 0);
    bool first = !*slot;
    *slot = instr;
    return first;
}

static const Index *fetch(void *context, Instr *value, Coord at, const Index *guard, int64_t lo, int64_t hi) {
    Walker *walker = context;
    const void *known = instr_splat(value);
    if (known) {
        int64_t number = element_to_int(value->shape->type, known);
        if (number < 0 && !type_is_signed(value->shape->type)) number = INT64_MAX;
        return index_constant(walker->mapper.pool, min64(max64(number, lo), hi));
    }
    walk_operand(walker, value, at, guard);
    void **slot = visit(walker, FETCHED, value, at, lo, hi);
    if (!*slot) *slot = (void *)index_variable(walker->mapper.pool, value->name, lo, hi, value);
    return *slot;
}

Walker *walker_create(IndexPool *pool) {
    Walker *walker = NEW(index_pool_arena(pool), Walker);
    *walker = (Walker){.mapper = {pool, fetch, walker}, .seen = {index_pool_arena(pool)}};
    return walker;
}

static const Index *or_always(const Walker *walker, const Index *guard) {
    return guard ? guard : index_constant(walker->mapper.pool, 1);
}

static void record(Walker *walker, Access access) {
    PUSH(index_pool_arena(walker->mapper.pool), walker->accesses, access);
}

void walk_operand(Walker *walker, Instr *instr, Coord at, const Index *guard) {
    guard = or_always(walker, guard);
    bool is_parameter = instr->op == OP_PARAMETER;
    if (!is_parameter && !(walker->stop && walker->stop(walker->context, instr)))
        walk_element(walker, instr, at, guard);
    else if (!index_never(guard) && first_visit(walker, RECORDED, instr, at, guard))
        record(walker, (Access){instr, is_parameter ? instr->parameter : -1, -1, at, guard});
}

void walk_element(Walker *walker, Instr *instr, Coord at, const Index *guard) {
    IndexPool *pool = walker->mapper.pool;
    guard = or_always(walker, guard);
    if (!instr->operand_count || index_never(guard) || !first_visit(walker, COMPUTED, instr, at, guard))
        return;
    if (instr->op == OP_GET_TUPLE_ELEMENT) {
        walk_operand(walker, instr->operands[0], at, guard);
        return;
    }
    PUSH(index_pool_arena(pool), walker->computed, instr);
    int64_t dims[MAX_RANK];
    int rank = op_inner_dims(instr, dims);
    Coord inner = coord_variables(pool, (Ints){rank, dims});
    for (int k = 0; k < instr->operand_count; k++) {
        if (op_operand_is_index(instr, k)) continue;
        Read read = op_read(&walker->mapper, instr, k, at, inner, guard);
        walk_operand(walker, instr->operands[k], read.at, index_and(pool, guard, read.guard));
    }
}

bool walk_reads_elsewhere(const Walker *walker, const Instr *value, Coord allowed) {
    for (const Access *a = walker->accesses.at; a < walker->accesses.at + walker->accesses.count; a++) {
        if (a->value != value) continue;
        if (!allowed) return true;
        for (int d = 0; d < value->shape->rank; d++)
            if (a->at[d] != allowed[d]) return true;
    }
    return false;
}

Read walk_stage(Walker *walker, Instr *stage, bool in_place, Coord at) {
    const Index *always = or_always(walker, NULL);
    if (stage->op == OP_DYNAMIC_UPDATE_SLICE && in_place) {
        walk_operand(walker, stage->operands[1], at, always);
        return (Read){op_write(&walker->mapper, stage, at), always};
    }
    if (stage->op != OP_REDUCE) {
        walk_element(walker, stage, at, always);
        return (Read){at, always};
    }
    for (int k = 0; k < stage->operand_count; k++) walk_operand(walker, stage->operands[k], at, always);
    return (Read){reduce_result_coord(walker->mapper.pool, stage, at), always};
}

Coord reduce_result_coord(IndexPool *pool, const Instr *reduce, Coord at) {
    int rank = reduce->operands[0]->shape->rank, count = 0;
    const Index **kept = NEW_ARRAY(index_pool_arena(pool), const Index *, rank);
    for (int d = 0; d < rank; d++)
        if (ints_find(attr_ints(reduce, ATTR_DIMENSIONS), d) < 0) kept[count++] = at[d];
    return kept;
}

static Coord everywhere(Walker *walker, const Shape *shape) {
    return coord_variables(walker->mapper.pool, shape_dims(shape));
}

static const Instr *producer(const Instr *value) {
    return value->op == OP_GET_TUPLE_ELEMENT ? value->operands[0] : value;
}

static bool is_stage(void *context, const Instr *instr) {
    (void)context;
    return attr_find(producer(instr), ATTR_ROWS);
}

static void walk_rows(Walker *walker, const Instr *fusion) {
    int count = fusion_result_count(fusion);
    walker->stop = is_stage;
    for (int r = 0; r < count; r++) {
        if (!fusion_is_rider(fusion, r)) continue;
        walk_element(walker, fusion_result(fusion, r), NULL, NULL);
        record(walker, (Access){fusion_result(fusion, r), -1, r, NULL, or_always(walker, NULL)});
    }
    FOR_EACH_INSTR (stage, fusion_body(fusion)) {
        if (!attr_find(stage, ATTR_ROWS)) continue;
        bool in_place = false;
        for (int r = 0; r < count; r++)
            in_place |= fusion_result(fusion, r) == stage && fusion_updates_slice(fusion, r);
        Read write = walk_stage(walker, stage, in_place, everywhere(walker, stage_domain(stage, in_place)));
        for (int r = 0; r < count; r++) {
            Instr *result = fusion_result(fusion, r);
            if (result == stage || (is_stage(NULL, result) && producer(result) == stage))
                record(walker, (Access){result, -1, r, write.at, write.guard});
        }
    }
}

static bool is_hero(void *hero, const Instr *instr) {
    return instr == hero;
}

void walk_epilogue(Walker *walker, const Instr *fusion, Coord at) {
    Instr *hero = fusion_hero(fusion);
    walker->stop = is_hero;
    walker->context = hero;
    for (int r = 0; r < fusion_result_count(fusion); r++) {
        Instr *result = fusion_result(fusion, r);
        if (fusion_is_workspace(fusion, r)) {
            record(walker,
                   (Access){result, -1, r, everywhere(walker, result->shape), or_always(walker, NULL)});
            continue;
        }
        bool in_place = fusion_updates_slice(fusion, r);
        Instr *value = in_place ? result->operands[1] : result;
        Coord place = fusion_result_coord(&walker->mapper, hero, value, at);
        walk_operand(walker, value, place, NULL);
        if (in_place) place = op_write(&walker->mapper, result, place);
        record(walker, (Access){result, -1, r, place, or_always(walker, NULL)});
    }
    walker->stop = NULL;
}

static void walk_scatter(Walker *walker, const Instr *fusion, Instr *scatter) {
    int count = scatter->operand_count / 2;
    Coord update = everywhere(walker, scatter->operands[count + 1]->shape);
    Read target = scatter_target(&walker->mapper, scatter, update, NULL);
    for (int r = 0; r < count; r++) {
        Read place = target;
        if (fusion_in_place(fusion, r) < 0)
            place = (Read){everywhere(walker, scatter->operands[r]->shape), or_always(walker, NULL)};
        walk_operand(walker, scatter->operands[count + 1 + r], update, NULL);
        walk_operand(walker, scatter->operands[r], place.at, place.guard);
        record(walker, (Access){fusion_result(fusion, r), -1, r, place.at, place.guard});
    }
}

void walk_hero(Walker *walker, Instr *hero, Coord at) {
    if (op_has(hero->op, CONTRACTS)) {
        walk_element(walker, hero, at, NULL);
        return;
    }
    for (int k = 0; k < hero->operand_count; k++)
        walk_operand(walker, hero->operands[k], everywhere(walker, hero->operands[k]->shape), NULL);
}

AccessList fusion_accesses(IndexPool *pool, const Instr *fusion) {
    Walker *walker = walker_create(pool);
    Instr *hero = fusion_hero(fusion);
    if (!hero) {
        walk_rows(walker, fusion);
    } else if (hero->op == OP_SCATTER) {
        walk_scatter(walker, fusion, hero);
    } else {
        Coord at = everywhere(walker, instr_array_shape(hero));
        walk_hero(walker, hero, at);
        walk_epilogue(walker, fusion, at);
    }
    AccessList memory = {0};
    for (const Access *a = walker->accesses.at; a < walker->accesses.at + walker->accesses.count; a++)
        if (a->operand >= 0 || a->result >= 0) PUSH(index_pool_arena(pool), memory, *a);
    return memory;
}

const Shape *access_shape(const Instr *fusion, const Access *access) {
    if (access->operand >= 0) return fusion->operands[access->operand]->shape;
    return shape_leaf(fusion->shape, access->result);
}
