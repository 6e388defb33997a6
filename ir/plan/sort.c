#include "ir/plan/sort.h"

#include "ir/build.h"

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

/* A key that is masked with a constant has no more bytes than that. */
static int key_digits(const SortPlan *plan) {
    const void *mask = plan->key && plan->key->op == OP_AND ? instr_splat(plan->key->operands[1]) : NULL;
    int64_t bits = mask ? element_to_int(plan->key->shape->type, mask) : 0;
    return bits > 0 ? (71 - __builtin_clzll((uint64_t)bits)) / 8 : plan->key_bits / 8;
}

SortPlan sort_describe(Instr *hero) {
    const Shape *shape = hero->operands[0]->shape;
    bool is_sort = hero->op == OP_SORT, is_topk = hero->op == OP_TOPK;
    SortPlan plan = {hero,
                     shape,
                     is_sort ? (int)attr_ints(hero, ATTR_DIMENSIONS).at[0] : shape->rank - 1,
                     .tile = 1,
                     .tile_lines = 1,
                     .vector = 1,
                     .workspace = -1};
    plan.extent = shape->dims[plan.dim];
    plan.lines = dims_size(shape, dims_outside(shape, dim_bit(plan.dim)));
    plan.joins = attr_int(hero, ATTR_HALVES_ARE_SORTED, false);
    plan.stretch = attr_int(hero, ATTR_STRETCH, plan.extent);
    if (is_sort && !plan.joins) plan.stretch = min64(plan.stretch, plan.extent);
    if (is_sort) find_key(&plan);
    if (is_topk) plan.descending = attr_int(hero, ATTR_LARGEST, true);
    plan.total_order |= is_topk;
    if (plan.key || is_topk) {
        Type type = is_sort ? plan.key->shape->type : shape->type;
        plan.key_bits = type_is_float(type) && type_bits(type) < 16 ? 32 : 8 * type_bytes(type);
    }
    plan.key_digits = key_digits(&plan);
    plan.record = plan.key_bits > 32 ? TYPE_C128 : TYPE_U64;
    return plan;
}

const char *sort_algorithm_name(SortAlgorithm algorithm) {
    return (const char *const[]){"merge", "radix", "select"}[algorithm];
}

/* Ranking is quadratic. A GPU does it for more records where the rest of a selection waits for them. */
static int64_t most_ranked(const Target *target, const SortPlan *plan) {
    if (!plan->key_bits || (!target->gpu && plan->record != TYPE_U64)) return 0;
    return target->gpu && plan->algorithm != SORT_SELECT ? 32 : 256;
}

/* A distribute's scratch has its counters, the digits, and one array's elements at a time. */
static void measure_distribute(SortPlan *plan, int warps) {
    int64_t widest = 0;
    for (int k = 0; k < plan->hero->operand_count - 2; k++)
        widest = max64(widest, type_bytes(plan->hero->operands[k]->shape->type));
    plan->records_offset = (int64_t)(warps + 3) * RADIX * (int64_t)sizeof(int32_t);
    plan->launch.scratch_bytes = plan->records_offset + plan->length * (1 + widest);
}

void sort_measure(const Target *target, SortPlan *plan) {
    bool distributes = plan->hero->op == OP_DISTRIBUTE;
    int warps = plan->launch.threads / target->warp_size;
    plan->length = plan->joins || distributes ? plan->tile : plan->stretch;
    plan->kept = attr_int(plan->hero, ATTR_K, plan->length);
    plan->tiles_per_line = ceil_div(plan->extent, distributes ? plan->stretch : plan->length);
    plan->launch.tiles = ceil_div(plan->lines, plan->tile_lines) * plan->tiles_per_line;
    if (distributes) {
        measure_distribute(plan, warps);
        return;
    }
    plan->most_ranked = most_ranked(target, plan);
    plan->swizzled = target->gpu && plan->algorithm == SORT_MERGE && plan->workspace < 0 &&
                     plan->length > plan->most_ranked;
    plan->pitch = plan->tile_lines > 1 ? power_of_two_above(plan->length) : plan->length;
    plan->capacity = round_up(plan->tile_lines * plan->pitch, plan->swizzled ? SWIZZLED_RECORDS : 1);
    /* Only the groups whose best record is within the bound can hold candidates. */
    if (plan->algorithm == SORT_SELECT)
        plan->capacity =
            max64(plan->tile, plan->kept * ceil_div(plan->length, plan->tile * plan->vector) * plan->vector);
    int64_t rows = target->gpu ? warps + 1 : 2 * (plan->key_bits / 8);
    int64_t counters = plan->algorithm == SORT_RADIX ? rows * RADIX : 16;
    plan->records_offset = counters * (int64_t)sizeof(int32_t);
    plan->launch.scratch_bytes =
        plan->records_offset + (plan->workspace < 0 ? 2 * plan->capacity * type_bytes(plan->record) : 0);
}

static Status read_algorithm(const Instr *fusion, SortPlan *plan) {
    while (plan->algorithm < SORT_SELECT &&
           !attr_is(fusion, ATTR_ALGORITHM, sort_algorithm_name(plan->algorithm)))
        plan->algorithm++;
    bool distributes = plan->hero->op == OP_DISTRIBUTE, stretches = attr_find(plan->hero, ATTR_STRETCH);
    bool suits = plan->algorithm == SORT_MERGE   ? !distributes
                 : plan->algorithm == SORT_RADIX ? distributes || (plan->key_bits && !plan->joins)
                                                 : plan->key_bits && !stretches;
    if (suits && attr_is(fusion, ATTR_ALGORITHM, sort_algorithm_name(plan->algorithm))) return OK;
    if (stretches)
        return input_error(fusion->location, "'%s' needs algorithm=%s", plan->hero->name,
                           distributes ? "radix" : "merge");
    return input_error(fusion->location,
                       "a sort needs algorithm=merge, or, if it compares one key, radix or select");
}

static Status check_tile(const Target *target, const Instr *fusion, const SortPlan *plan) {
    enum { MOST_PER_THREAD = 32, MOST_LINES = 4096 };
    int64_t threads = plan->launch.threads, kept = attr_int(plan->hero, ATTR_K, plan->extent);
    bool selects = plan->algorithm == SORT_SELECT;
    if (plan->tile < 1 || (selects && (plan->tile < kept || plan->tile > plan->extent / plan->vector ||
                                       plan->tile % (target->gpu ? threads : 8))))
        return input_error(fusion->location, "a sort needs tile={G}; to select, G lies between k and the "
                                             "length in vectors and is a multiple of the threads or of 8");
    if (plan->joins && plan->stretch % plan->tile)
        return input_error(fusion->location, "a tile of %lld does not divide the stretch",
                           (long long)plan->tile);
    if (plan->hero->op == OP_DISTRIBUTE &&
        (!target->gpu || plan->workspace >= 0 || plan->stretch % plan->tile || plan->tile % threads ||
         plan->tile > threads * MOST_PER_THREAD))
        return input_error(fusion->location,
                           "a distribute needs a GPU, no workspace, and a tile that divides its stretch and "
                           "is 1 to %d times its threads",
                           MOST_PER_THREAD);
    bool may_share = target->gpu && plan->algorithm == SORT_MERGE && !attr_find(plan->hero, ATTR_STRETCH);
    if (plan->tile_lines != 1 && (!may_share || plan->tile_lines < 1 ||
                                  plan->tile_lines > min64(MOST_LINES, MOST_SORTED / 2 / plan->extent)))
        return input_error(fusion->location, "group= is for up to %d short, whole lines that a GPU merges",
                           MOST_LINES);
    return OK;
}

Status sort_read(const Target *target, const Instr *fusion, SortPlan *plan) {
    *plan = sort_describe(fusion_hero(fusion));
    Ints tile = attr_ints(fusion, ATTR_TILE), threads = attr_ints(fusion, ATTR_THREADS);
    TRY(read_algorithm(fusion, plan));
    if (threads.count != 1 || threads.at[0] < 1 || threads.at[0] > target->max_threads ||
        threads.at[0] % target->warp_size)
        return input_error(fusion->location, "a sort needs threads={N}, a multiple of %d up to %d",
                           target->warp_size, target->max_threads);
    if (plan->extent > MOST_SORTED)
        return input_error(fusion->location, "a sorted dimension can be at most 2^30 long");
    int64_t vector = target->gpu && plan->algorithm == SORT_SELECT ? attr_int(fusion, ATTR_VECTOR, 1) : 1;
    if (vector < 1 || vector > 16)
        return input_error(fusion->location, "a selection needs a vector= from 1 to 16");
    plan->vector = (int)vector;
    plan->tile = tile.count == 1 ? tile.at[0] : 0;
    plan->tile_lines = attr_int(fusion, ATTR_GROUP, 1);
    plan->launch.threads = (int)threads.at[0];
    int last = fusion_result_count(fusion) - 1;
    plan->workspace = fusion_is_workspace(fusion, last) ? last : -1;
    TRY(check_tile(target, fusion, plan));
    sort_measure(target, plan);
    if (plan->workspace >= 0 && shape_bytes(shape_leaf(fusion->shape, last)) <
                                    plan->launch.tiles * 2 * plan->capacity * type_bytes(plan->record))
        return input_error(fusion->location, "the workspace must hold %lld records for each tile",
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
