#include "passes/sorting/sorting.h"

Instr *build_filled(Builder *b, const Instr *like, int64_t number) {
    return build_spread(b, build_integer(b, like->shape->type, number), shape_dims(like->shape));
}

Instr *build_by(Builder *b, Op op, Instr *x, int64_t number) {
    bool neutral = op == OP_MULTIPLY || op == OP_DIVIDE ? number == 1
                   : op == OP_AND                       ? number == -1
                                                        : op != OP_REMAINDER && !number;
    return neutral ? x : build_binary(b, op, x, build_filled(b, x, number));
}

Instr *build_rows_at(Builder *b, Instr *x, Instr *positions) {
    Dims sizes = dims_copy(shape_dims(x->shape)), others = dims_except(x->shape->rank, INTS(0));
    sizes.at[0] = 1;
    Attr attrs[] = {{ATTR_OFFSET_DIMS, .ints = ints_of(&others)},
                    {ATTR_COLLAPSED_SLICE_DIMS, .ints = INTS(0)},
                    {ATTR_START_INDEX_MAP, .ints = INTS(0)},
                    {ATTR_INDEX_VECTOR_DIM, .integer = 1},
                    {ATTR_SLICE_SIZES, .ints = ints_of(&sizes)}};
    return build(b, OP_GATHER, NULL, 2, (Instr *[]){x, positions}, COUNT_OF(attrs), attrs);
}

Instr *build_sort_by_first(Builder *b, InstrList operands, int64_t mask) {
    Computation *less = computation_create(b->computation->module, "by_first", b->computation);
    for (int k = 0; k < 2 * operands.count; k++)
        instr_add_parameter(less, k % 2 ? "rhs" : "lhs",
                            shape_array(builder_arena(b), operands.at[k / 2]->shape->type, NO_INTS));
    Builder inside = {less};
    Instr *lhs = build_by(&inside, OP_AND, less->parameters.at[0], mask);
    less->root = build_compare(&inside, "LT", lhs, build_by(&inside, OP_AND, less->parameters.at[1], mask));
    Attr attrs[] = {{ATTR_DIMENSIONS, .ints = INTS(operands.at[0]->shape->rank - 1)},
                    {ATTR_IS_STABLE, .integer = true},
                    {ATTR_TO_APPLY, .callees = {1, &less}}};
    return build(b, OP_SORT, NULL, operands.count, operands.at, COUNT_OF(attrs), attrs);
}

Instr *build_tally(Builder *b, Instr *base, Instr *keys, Instr *updates, Computation *body) {
    Attr attrs[] = {{ATTR_UPDATE_WINDOW_DIMS, .ints = INTS(2)},
                    {ATTR_INSERTED_WINDOW_DIMS, .ints = INTS(1)},
                    {ATTR_SCATTER_DIMS_TO_OPERAND_DIMS, .ints = INTS(1)},
                    {ATTR_INPUT_BATCHING_DIMS, .ints = INTS(0)},
                    {ATTR_SCATTER_INDICES_BATCHING_DIMS, .ints = INTS(0)},
                    {ATTR_INDEX_VECTOR_DIM, .integer = 2},
                    {ATTR_TO_APPLY, .callees = {1, &body}},
                    {ATTR_PLACE, .text = "scratch"}};
    return build(b, OP_SCATTER, NULL, 3, (Instr *[]){base, keys, updates}, COUNT_OF(attrs), attrs);
}

typedef struct Rewriter {
    PassContext *context;
    RuleSet *rules;
} Rewriter;

static Instr *apply_rules(void *rewriter, Builder *b, Instr *instr) {
    const Rewriter *r = rewriter;
    if (instr->op == OP_GET_TUPLE_ELEMENT && instr->operands[0]->op == OP_TUPLE)
        return instr->operands[0]->operands[attr_int(instr, ATTR_INDEX, 0)];
    return r->rules(r->context, b, instr);
}

void rewrite_module(PassContext *context, Module *module, RuleSet *rules) {
    FOR_EACH_COMPUTATION (computation, module)
        rewrite_computation(computation, apply_rules, &(Rewriter){context, rules});
    module_remove_dead_computations(module);
}
