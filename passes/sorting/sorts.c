/* Spreads a GPU's long sorts and selections over the chip.
 * Before: only core ops.
 * After:  what a block sorts alone fits in its scratch, and a topk has lines enough or short ones.
 * Method: a longer sort becomes the cheaper of two chains of kernels. Any comparator: sort stretches of the
 * line, and merge neighbours until one is left. One key: for each of its bytes, from the lowest, tally each
 * stretch's digits, sum the tallies along the line, and distribute. A topk selects from parts of the line,
 * and again from what they give. */
#include "ir/plan/sort.h"
#include "passes/cost.h"
#include "passes/passes.h"
#include "passes/sorting/sorting.h"

enum {
    BLOCK_BYTES = 32 << 10, /* of the records that one block sorts */
    FIRST_STRETCH = 2048,   /* of a merge sort */
    LONGEST_ABREAST = 512,  /* a block takes shorter lines that lie side by side together */
    TILES_PER_PROCESSOR = 8,
};

static Instr **leaves_of(Builder *b, Instr *value, int room) {
    Instr **leaves = NEW_ARRAY(builder_arena(b), Instr *, shape_leaf_count(value->shape) + room);
    for (int k = 0; k < shape_leaf_count(value->shape); k++) leaves[k] = build_result(b, value, k);
    return leaves;
}

/* ---- Merging ---- */

static Instr **merge_passes(Builder *b, const SortPlan *plan, Instr **lines, int64_t first) {
    for (int64_t stretch = first; stretch / 2 < plan->extent; stretch *= 2) {
        Attr attrs[] = {{ATTR_DIMENSIONS, .ints = INTS(1)},
                        {ATTR_IS_STABLE, .integer = true},
                        {ATTR_STRETCH, .integer = stretch},
                        *attr_find(plan->hero, ATTR_TO_APPLY),
                        {ATTR_HALVES_ARE_SORTED, .integer = true}};
        int count = COUNT_OF(attrs) - (stretch == first);
        lines = leaves_of(b, build(b, OP_SORT, NULL, plan->hero->operand_count, lines, count, attrs), 0);
    }
    return lines;
}

/* ---- Distributing ---- */

/* The plan has bounded this tree's size. */
static Instr *build_key(Builder *b, const Instr *key, Instr *x) {
    if (key->op == OP_PARAMETER) return x;
    if (key->op == OP_CONSTANT)
        return build_spread(b, build_constant(b, key->shape, key->literal), shape_dims(x->shape));
    Instr *operands[3];
    for (int k = 0; k < key->operand_count; k++) operands[k] = build_key(b, key->operands[k], x);
    return build_like(b, key, key->shape->type, shape_dims(x->shape), operands);
}

/* A byte of the key, as of an unsigned integer that rises in the order wanted. */
static Instr *build_digits(Builder *b, const SortPlan *plan, Instr *x, int digit) {
    Instr *key = build_key(b, plan->key, x);
    Type type = key->shape->type, word = type_integer(plan->key_bits, true);
    if (type_is_float(type) && !plan->total_order) {
        Instr *zero = build_splat(b, key->shape, 0); /* -0 equals 0 */
        key = build_select(b, build_compare(b, "EQ", key, zero), zero, key);
    }
    key = type_is_float(type) ? build_bitcast_convert(b, key, word) : build_convert(b, key, word);
    if (type_is_float(type)) {
        Instr *signs = build_by(b, OP_SHIFT_RIGHT_ARITHMETIC, key, plan->key_bits - 1);
        key = build_binary(b, OP_XOR, key, build_by(b, OP_SHIFT_RIGHT_LOGICAL, signs, 1));
    }
    bool has_sign = 8 * (digit + 1) == plan->key_bits && (type_is_float(type) || type_is_signed(type));
    Instr *byte = build_convert(b, build_by(b, OP_SHIFT_RIGHT_LOGICAL, key, 8 * (int64_t)digit), TYPE_U8);
    return build_by(b, OP_XOR, byte, (has_sign ? RADIX / 2 : 0) ^ (plan->descending ? RADIX - 1 : 0));
}

/* Whole steps of a block, of which the longest, and so the most efficient, is LONGEST_STEP. */
static int64_t choose_stretch(const Target *target, const SortPlan *plan) {
    enum { SHORTEST_STEP = 1024, LONGEST_STEP = 4096, THREADS = 256 };
    int64_t parts = max64(1, (int64_t)target->processors * TILES_PER_PROCESSOR / plan->lines);
    int64_t least = plan->lines * plan->extent < (int64_t)target->processors * LONGEST_STEP ? SHORTEST_STEP
                                                                                            : LONGEST_STEP;
    parts = min64(parts, ceil_div(plan->extent, least));
    int64_t stretch = ceil_div(plan->extent, parts), steps = ceil_div(stretch, LONGEST_STEP);
    return steps * round_up(ceil_div(stretch, steps), THREADS);
}

static Instr *count_digits(Builder *b, Instr *digits, int64_t stretch) {
    int64_t lines = digits->shape->dims[0], extent = digits->shape->dims[1],
            parts = ceil_div(extent, stretch);
    Computation *add = build_reducer(b, OP_ADD, TYPE_S32);
    Instr *zero = build_integer(b, TYPE_S32, 0);
    digits = build_pad(b, digits, build_integer(b, TYPE_U8, RADIX - 1), 1, 0, parts * stretch - extent, 0);
    Instr *ones = build_spread(b, build_integer(b, TYPE_S32, 1), INTS(lines * parts, stretch, 1));
    Instr *tallies = build_tally(b, build_spread(b, zero, INTS(lines * parts, RADIX, 1)),
                                 build_reshape(b, digits, INTS(lines * parts, stretch)), ones, add);
    tallies = build_transpose(b, build_reshape(b, tallies, INTS(lines, parts, RADIX)), INTS(0, 2, 1));
    Attr attrs[] = {{ATTR_DIMENSIONS, .ints = INTS(2)}, {ATTR_TO_APPLY, .callees = {1, &add}}};
    return parts > 1 ? build(b, OP_PREFIX, NULL, 2, (Instr *[]){tallies, zero}, COUNT_OF(attrs), attrs)
                     : tallies;
}

/* The digits are built for each of their two users, since computing them costs less than storing them. */
static Instr **radix_passes(Builder *b, const Target *target, const SortPlan *plan, Instr **lines) {
    int count = plan->hero->operand_count;
    Attr stretch = {ATTR_STRETCH, .integer = choose_stretch(target, plan)};
    for (int digit = 0; digit < plan->key_digits; digit++) {
        lines[count] = build_digits(b, plan, lines[plan->key_operand], digit);
        lines[count + 1] =
            count_digits(b, build_digits(b, plan, lines[plan->key_operand], digit), stretch.integer);
        lines = leaves_of(b, build(b, OP_DISTRIBUTE, NULL, count + 2, lines, 1, &stretch), 2);
    }
    return lines;
}

/* A merge also waits for its bisections, and sorting the first stretches costs about four merges. */
static bool radix_is_faster(const Target *target, const SortPlan *plan) {
    if (!plan->key || (type_is_float(plan->key->shape->type) && type_bits(plan->key->shape->type) < 16))
        return false;
    double launch = target->launch_seconds,
           moving = memory_seconds(target, 2 * (double)shape_bytes(plan->hero->shape));
    double tallying =
        memory_seconds(target, (double)shape_bytes(plan->hero->operands[plan->key_operand]->shape));
    int merges = 64 - __builtin_clzll((uint64_t)(plan->extent - 1) / FIRST_STRETCH);
    return plan->key_digits * (4 * launch + moving + tallying) <
           (merges + 1) * 4 * launch + (merges + 4) * moving;
}

/* Neighbours in a line that lie far apart in memory would each take a sector in every access. */
static bool runs_across_memory(const SortPlan *plan) {
    return dims_size_after(plan->shape, plan->dim) > 2 && plan->extent > LONGEST_ABREAST;
}

static Instr *along_memory(Builder *b, const SortPlan *plan, Instr *lines) {
    if (!runs_across_memory(plan)) return lines;
    if (!op_has(lines->op, SORTS) && lines->op != OP_GET_TUPLE_ELEMENT)
        lines = build_unary(b, OP_COPY, lines);
    attr_set(lines, (Attr){ATTR_PIN,
                           .layout = shape_with_order(builder_arena(b), lines->shape, INTS(1, 0))->layout});
    return lines;
}

static Instr *split_sort(Builder *b, const Target *target, const SortPlan *plan, bool fits) {
    const Instr *sort = plan->hero;
    Dims order = dims_except(plan->shape->rank, INTS(plan->dim)), back = dims_range(plan->shape->rank);
    dims_push(&order, plan->dim);
    for (int d = 0; d < order.count; d++) back.at[order.at[d]] = d;
    Dims turned = dims_select(shape_dims(plan->shape), ints_of(&order));
    Instr **lines = NEW_ARRAY(builder_arena(b), Instr *, sort->operand_count + 2);
    for (int k = 0; k < sort->operand_count; k++)
        lines[k] = along_memory(b, plan,
                                build_reshape(b, build_transpose(b, sort->operands[k], ints_of(&order)),
                                              INTS(plan->lines, plan->extent)));
    if (!fits && radix_is_faster(target, plan))
        lines = radix_passes(b, target, plan, lines);
    else
        lines = merge_passes(b, plan, lines, fits ? plan->extent : FIRST_STRETCH);
    for (int k = 0; k < sort->operand_count; k++)
        lines[k] = build_transpose(b, build_reshape(b, along_memory(b, plan, lines[k]), ints_of(&turned)),
                                   ints_of(&back));
    return build_results(b, sort->shape, lines);
}

/* ---- Selecting ---- */

static Instr *topk_like(Builder *b, const Instr *topk, Instr *x) {
    Attr attrs[] = {*attr_find(topk, ATTR_K), {ATTR_LARGEST, .integer = attr_int(topk, ATTR_LARGEST, true)}};
    return build(b, OP_TOPK, NULL, 1, &x, COUNT_OF(attrs), attrs);
}

static Instr *finish_topk(Builder *b, const Instr *topk, Instr *values, Instr *positions) {
    Ints dims = shape_dims(instr_array_shape(topk));
    return build_tuple(b, 2, (Instr *[]){build_reshape(b, values, dims), build_reshape(b, positions, dims)});
}

/* What is left after the whole parts goes to the second selection as it is. Equal candidates stay in the
 * order of their positions. */
static Instr *select_twice(Builder *b, const SortPlan *plan, Instr *x, int64_t parts) {
    int64_t lines = plan->lines, k = attr_int(plan->hero, ATTR_K, 0), part = plan->extent / parts / 8 * 8;
    Instr *cut = build_reshape(b, build_slice(b, x, 1, 0, parts * part, 1), INTS(lines, parts, part));
    Instr **best = leaves_of(b, topk_like(b, plan->hero, cut), 0);
    Instr *offsets = build_by(b, OP_MULTIPLY, build_iota(b, TYPE_S32, INTS(lines, parts, k), 1), part);
    best[1] = build_binary(b, OP_ADD, best[1], offsets);
    for (int i = 0; i < 2; i++) {
        best[i] = build_reshape(b, best[i], INTS(lines, parts * k));
        if (parts * part == plan->extent) continue;
        Instr *all = i ? build_iota(b, TYPE_S32, shape_dims(x->shape), 1) : x;
        best[i] = build_concatenate(
            b, 2, (Instr *[]){best[i], build_slice(b, all, 1, parts * part, plan->extent, 1)}, 1);
    }
    Instr **chosen = leaves_of(b, topk_like(b, plan->hero, best[0]), 0);
    int64_t candidates = best[1]->shape->dims[1];
    Instr *firsts = build_by(b, OP_MULTIPLY, build_iota(b, TYPE_S32, INTS(lines, k), 0), candidates);
    Instr *places = build_reshape(b, build_binary(b, OP_ADD, firsts, chosen[1]), INTS(lines * k));
    return finish_topk(b, plan->hero, chosen[0],
                       build_rows_at(b, build_reshape(b, best[1], INTS(lines * candidates)), places));
}

static Instr *select_by_sorting(Builder *b, const SortPlan *plan, Instr *x) {
    Instr *operands[] = {x, build_iota(b, TYPE_S32, shape_dims(x->shape), 1)};
    Instr *sort = build_sort_by_first(b, (InstrList){.at = operands, .count = 2}, -1);
    Instr *compare = attr_callee(sort, ATTR_TO_APPLY)->root;
    attr_set_text(compare, ATTR_DIRECTION, plan->descending ? "GT" : "LT");
    if (type_is_float(x->shape->type)) attr_set_text(compare, ATTR_COMPARE_TYPE, "TOTALORDER");
    for (int i = 0; i < 2; i++)
        operands[i] = build_slice(b, build_element(b, sort, i), 1, 0, attr_int(plan->hero, ATTR_K, 0), 1);
    return finish_topk(b, plan->hero, operands[0], operands[1]);
}

/* A block sorts about 4 k records to select k. It reads LEAST_PART elements in the time of a launch. */
static Instr *split_topk(Builder *b, const Target *target, const SortPlan *plan, int64_t in_block) {
    enum { LEAST_PART = 8192, LEAST_PARTS = 4, REDUCTION = 16 };
    int64_t k = attr_int(plan->hero, ATTR_K, 0);
    int64_t parts =
        min64(2 * (int64_t)target->processors / plan->lines, plan->extent / max64(LEAST_PART, REDUCTION * k));
    bool sorts = 4 * k > in_block || REDUCTION * k > plan->extent;
    if (!sorts && parts < LEAST_PARTS) return NULL;
    Instr *x = build_reshape(b, plan->hero->operands[0], INTS(plan->lines, plan->extent));
    return sorts ? select_by_sorting(b, plan, x) : select_twice(b, plan, x, parts);
}

/* A dump that was made for a GPU may be compiled on for a CPU. */
static Instr *distribute_by_sorting(Builder *b, const Instr *distribute) {
    int count = distribute->operand_count - 2;
    InstrList operands = {0};
    for (int k = 0; k <= count; k++)
        PUSH(builder_arena(b), operands, distribute->operands[k ? k - 1 : count]);
    return build_results(b, distribute->shape, leaves_of(b, build_sort_by_first(b, operands, -1), 0) + 1);
}

static Instr *split(void *context, Builder *b, Instr *instr) {
    const Target *target = ((PassContext *)context)->target;
    if (instr->op == OP_DISTRIBUTE && !target->gpu) return distribute_by_sorting(b, instr);
    if (!target->gpu || !op_has(instr->op, SORTS) || attr_find(instr, ATTR_STRETCH)) return NULL;
    SortPlan plan = sort_describe(instr);
    int64_t in_block = BLOCK_BYTES / type_bytes(plan.record);
    bool fits = plan.extent <= in_block;
    if (plan.extent > MOST_SORTED) return NULL;
    if (instr->op == OP_TOPK) return fits ? NULL : split_topk(b, target, &plan, in_block);
    bool turns = runs_across_memory(&plan) && plan.lines >= target->processors;
    return !fits || turns ? split_sort(b, target, &plan, fits) : NULL;
}

static Status split_sorts(PassContext *context, Module *module) {
    rewrite_module(context, module, split);
    return OK;
}

const Pass split_sorts_pass = {.name = "split-sorts",
                               .summary = "spread a GPU's long sorts and selections over the chip",
                               .run = split_sorts,
                               .needs = CORE,
                               .before = FUSED};
