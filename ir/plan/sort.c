#include "ir/plan/sort.h"

#include <string.h>

/* Compares the two sides of a comparison: `even` reads parameter 2i wherever `odd` reads 2i + 1. */
typedef struct Mirror {
    int operand; /* i, once it is known */
    int steps_left;
} Mirror;

static bool mirrors(Mirror *m, const Instr *even, const Instr *odd) {
    if (m->steps_left-- <= 0 || even->op != odd->op || !shape_compatible(even->shape, odd->shape))
        return false;
    if (even->op == OP_CONSTANT)
        return memcmp(even->literal, odd->literal, (size_t)type_bytes(even->shape->type)) == 0;
    if (even->op == OP_PARAMETER) {
        if (m->operand < 0) m->operand = even->parameter / 2;
        return even->parameter == 2 * m->operand && odd->parameter == even->parameter + 1;
    }
    if (!op_has(even->op, ELEMENTWISE) || even->op == OP_REDUCE_PRECISION) return false;
    if (even->op == OP_COMPARE &&
        (!attr_is(odd, ATTR_DIRECTION, attr_text(even, ATTR_DIRECTION)) ||
         attr_is(even, ATTR_COMPARE_TYPE, "TOTALORDER") != attr_is(odd, ATTR_COMPARE_TYPE, "TOTALORDER")))
        return false;
    for (int k = 0; k < even->operand_count; k++)
        if (!mirrors(m, even->operands[k], odd->operands[k])) return false;
    return true;
}

static void find_key(SortPlan *plan) {
    const Instr *root = attr_callee(plan->hero, ATTR_TO_APPLY)->root;
    bool greater = attr_is(root, ATTR_DIRECTION, "GT");
    if (root->op != OP_COMPARE || (!greater && !attr_is(root, ATTR_DIRECTION, "LT"))) return;
    for (int side = 0; side < 2 && !plan->key; side++) {
        Mirror m = {-1, 200};
        if (!mirrors(&m, root->operands[side], root->operands[!side]) || m.operand < 0) continue;
        plan->key = root->operands[side];
        plan->key_operand = m.operand;
        plan->descending = greater != side;
        plan->total_order = attr_is(root, ATTR_COMPARE_TYPE, "TOTALORDER");
    }
}

SortPlan sort_describe(Instr *hero) {
    const Shape *shape = hero->operands[0]->shape;
    bool is_sort = hero->op == OP_SORT;
    SortPlan plan = {hero, shape, is_sort ? (int)attr_ints(hero, ATTR_DIMENSIONS).at[0] : shape->rank - 1,
                     .groups = 1, .workspace = -1};
    plan.length = shape->dims[plan.dim];
    plan.lines = dims_size(shape, dims_outside(shape, dim_bit(plan.dim)));
    plan.kept = instr_array_shape(hero)->dims[plan.dim];
    if (is_sort) find_key(&plan);
    if (!is_sort) plan.descending = attr_int(hero, ATTR_LARGEST, true);
    plan.total_order |= !is_sort;
    if (plan.key || !is_sort) {
        Type type = is_sort ? plan.key->shape->type : shape->type;
        plan.key_bits = type_is_float(type) && type_bits(type) < 16 ? 32 : 8 * type_bytes(type);
    }
    plan.record = plan.key_bits > 32 ? TYPE_C128 : TYPE_U64;
    return plan;
}

const char *sort_algorithm_name(SortAlgorithm algorithm) {
    return (const char *const[]){"merge", "radix", "select"}[algorithm];
}

bool sort_can_rank(const Target *target, const SortPlan *plan) {
    return !target->gpu && plan->key_bits && plan->record == TYPE_U64;
}

void sort_measure(const Target *target, SortPlan *plan) {
    /* Only the groups whose best record is within the bound can hold candidates. */
    int64_t candidates = max64(plan->groups, plan->kept * ceil_div(plan->length, plan->groups));
    plan->capacity = plan->algorithm == SORT_SELECT ? candidates : plan->length;
    int64_t rows = target->gpu ? plan->launch.threads / target->warp_size + 1 : 2 * (plan->key_bits / 8);
    int64_t counters = plan->algorithm == SORT_RADIX ? rows * RADIX : 16;
    plan->records_offset = counters * (int64_t)sizeof(int32_t);
    plan->launch.tiles = plan->lines;
    plan->launch.scratch_bytes =
        plan->records_offset + (plan->workspace < 0 ? 2 * plan->capacity * type_bytes(plan->record) : 0);
}

Status sort_read(const Target *target, const Instr *fusion, SortPlan *plan) {
    *plan = sort_describe(fusion_hero(fusion));
    Ints tile = attr_ints(fusion, ATTR_TILE), threads = attr_ints(fusion, ATTR_THREADS);
    while (plan->algorithm < SORT_SELECT &&
           !attr_is(fusion, ATTR_ALGORITHM, sort_algorithm_name(plan->algorithm)))
        plan->algorithm++;
    if (!attr_is(fusion, ATTR_ALGORITHM, sort_algorithm_name(plan->algorithm)) ||
        (plan->algorithm != SORT_MERGE && !plan->key_bits))
        return input_error(fusion->location,
                           "a sort needs algorithm=merge, or, if it compares one key, radix or select");
    if (threads.count != 1 || threads.at[0] < 1 || threads.at[0] > target->max_threads ||
        threads.at[0] % target->warp_size)
        return input_error(fusion->location, "a sort needs threads={N}, a multiple of %d up to %d",
                           target->warp_size, target->max_threads);
    if (tile.count != 1 || tile.at[0] < 1 ||
        (plan->algorithm == SORT_SELECT && (tile.at[0] < plan->kept || tile.at[0] > plan->length ||
                                            tile.at[0] % (target->gpu ? threads.at[0] : 8))))
        return input_error(fusion->location, "a sort needs tile={G}; to select, G lies between k and the "
                                             "length and is a multiple of the threads or of 8");
    if (plan->length > MOST_SORTED)
        return input_error(fusion->location, "a sorted dimension can be at most 2^30 long");
    plan->groups = tile.at[0];
    plan->launch.threads = (int)threads.at[0];
    int last = fusion_result_count(fusion) - 1;
    plan->workspace = fusion_is_workspace(fusion, last) ? last : -1;
    sort_measure(target, plan);
    if (plan->workspace >= 0 && shape_bytes(shape_leaf(fusion->shape, last)) <
                                    plan->lines * 2 * plan->capacity * type_bytes(plan->record))
        return input_error(fusion->location, "the workspace must hold %lld records for each line",
                           2 * (long long)plan->capacity);
    if (plan->launch.scratch_bytes > target->scratch_bytes)
        return input_error(fusion->location, "the records need %lld bytes of scratch, but %s has %lld",
                           (long long)plan->launch.scratch_bytes, target->name,
                           (long long)target->scratch_bytes);
    return OK;
}

Status sort_launch(Arena *scratch, const Target *target, const Instr *fusion, Launch *launch) {
    SortPlan *plan = NEW(scratch, SortPlan);
    TRY(sort_read(target, fusion, plan));
    *launch = plan->launch;
    return OK;
}
