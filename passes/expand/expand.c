/* Rewrites the rare ops of HLO with the common ones, so that each target has only those to implement.
 * After:  the module is in the core. No op has the trait EXPANDED. Nothing computes on an empty array or a
 *         complex number. Elementwise operands have the result's dimensions. Bodies are elementwise ops on
 *         scalars, and a reduction's init may be applied any number of times. A contraction's operands have
 *         one type. Loops and branches take and give flat tuples. Tokens are gone, since no op has a side
 *         effect; one among the entry's results is an `allocate()`.
 * Method: callers first, so that a rule still finds a reducer as it was written. */
#include "passes/expand/expand.h"
#include "ir/custom_call.h"
#include "passes/passes.h"
#include "passes/simplify/simplify.h"

static Instr *first_operand(Builder *b, Instr *instr) {
    (void)b;
    return instr->operands[0];
}

/* Only `skip-fills` can tell that nobody will read it. */
static Instr *expand_allocate(Builder *b, Instr *instr) {
    return instr->shape->type == TYPE_TOKEN ? NULL : build_zeros(b, instr->shape);
}

static Instr *expand_dimension_size(Builder *b, Instr *instr) {
    return build_integer(b, instr->shape->type,
                         instr->operands[0]->shape->dims[attr_ints(instr, ATTR_DIMENSIONS).at[0]]);
}

static Instr *expand_map(Builder *b, Instr *instr) {
    return build_mapped(b, scalar_body(instr, ATTR_TO_APPLY), instr->operands, shape_dims(instr->shape));
}

/* Select and clamp may have scalars among their operands. */
static Instr *spread_scalars(Builder *b, Instr *instr) {
    bool changed = false;
    for (int i = 0; i < instr->operand_count; i++) {
        Instr *spread = build_spread(b, instr->operands[i], shape_dims(instr->shape));
        changed |= spread != instr->operands[i];
        instr_set_operand(instr, i, spread);
    }
    return changed ? instr : NULL;
}

static Instr *expand_custom_call(Builder *b, Instr *instr) {
    switch (custom_call_kind(instr)) {
    case CUSTOM_ANNOTATION: return instr->operands[0];
    case CUSTOM_UNINITIALIZED: return build_zeros(b, instr->shape);
    case CUSTOM_TOPK: {
        const Shape *values = instr->shape->elements[0];
        Attr attrs[] = {{ATTR_K, .integer = values->dims[values->rank - 1]}, {ATTR_LARGEST, .integer = 1}};
        return build(b, OP_TOPK, instr->shape, 1, instr->operands, COUNT_OF(attrs), attrs);
    }
    case CUSTOM_SOLVER: fail(custom_call_refusal(instr));
    case CUSTOM_OTHER: break;
    }
    return NULL;
}

static Rule *const rules[OP_COUNT] = {
    [OP_ALLOCATE] = expand_allocate,
    [OP_GET_TUPLE_ELEMENT] = simplify_element,
    [OP_SELECT] = spread_scalars,
    [OP_CLAMP] = spread_scalars,
    [OP_BITCAST_CONVERT] = expand_bitcast_convert,
    [OP_MULHI] = expand_mulhi,
    [OP_REDUCE] = expand_reduction,
    [OP_REDUCE_WINDOW] = expand_reduction,
    [OP_PREFIX] = expand_reduction,
    [OP_DOT] = expand_contraction,
    [OP_CONVOLUTION] = expand_contraction,
    [OP_WHILE] = expand_while,
    [OP_CONDITIONAL] = expand_conditional,
    [OP_CUSTOM_CALL] = expand_custom_call,
    [OP_MAP] = expand_map,
    [OP_SCAN] = expand_scan,
    [OP_SELECT_AND_SCATTER] = expand_select_and_scatter,
    [OP_FFT] = expand_fft,
    [OP_TRIANGULAR_SOLVE] = expand_triangular_solve,
    [OP_CHOLESKY] = expand_cholesky,
    [OP_RNG_BIT_GENERATOR] = expand_rng_bit_generator,
    [OP_BATCH_NORM_TRAINING] = expand_batch_norm,
    [OP_BATCH_NORM_INFERENCE] = expand_batch_norm,
    [OP_BATCH_NORM_GRAD] = expand_batch_norm,
    [OP_OPT_BARRIER] = first_operand,
    [OP_ADD_DEPENDENCY] = first_operand,
    [OP_GET_DIMENSION_SIZE] = expand_dimension_size,
};

static Instr *expand_instr(void *context, Builder *b, Instr *instr) {
    (void)context;
    Instr *result = expand_empty(b, instr);
    if (!result && rules[instr->op]) result = rules[instr->op](b, instr);
    return result ? result : expand_complex(b, instr);
}

/* In a body, both sides of a conditional can be computed: no op traps. */
static Instr *speculate(void *context, Builder *b, Instr *instr) {
    (void)context;
    if (instr->op != OP_CONDITIONAL) return NULL;
    Callees branches = attr_callees(attr_find(instr, ATTR_BRANCHES));
    Instr *selector = instr->operands[0];
    InstrList results = {0};
    for (int i = branches.count; i-- > 0;) {
        InstrList leaves = {0};
        build_leaves(b, build_inlined(b, branches.at[i], &instr->operands[i + 1], NULL), &leaves);
        Instr *chosen = selector->shape->type == TYPE_PRED
                            ? selector
                            : build_compare(b, "EQ", selector, build_integer(b, TYPE_S32, i));
        for (int j = 0; j < results.count; j++)
            if (!is_void(leaves.at[j]->shape))
                leaves.at[j] = build_select(b, build_spread(b, chosen, shape_dims(leaves.at[j]->shape)),
                                            leaves.at[j], results.at[j]);
        results = leaves;
    }
    return build_nested(b, instr->shape, &(Instr *const *){results.at});
}

/* In a body, one element of a short table is a choice between its halves, each of which clamps. */
static Instr *bisect_table(void *context, Builder *b, Instr *instr) {
    enum { MAX_ENTRIES = 1024 };
    (void)context;
    if (instr->op != OP_DYNAMIC_SLICE || shape_elements(instr->shape) != 1 ||
        shape_elements(instr->operands[0]->shape) > MAX_ENTRIES)
        return NULL;
    Instr *table = instr->operands[0], *starts[MAX_RANK], *halves[2];
    int d = 0;
    while (d < table->shape->rank && table->shape->dims[d] == 1) d++;
    if (d == table->shape->rank) return table;
    for (int i = 0; i < table->shape->rank; i++) {
        Instr *start = instr->operands[i + 1];
        starts[i] = build_convert(b, start, type_integer(64, type_is_signed(start->shape->type)));
    }
    int64_t bounds[] = {0, table->shape->dims[d] / 2, table->shape->dims[d]};
    Instr *middle = build_integer(b, starts[d]->shape->type, bounds[1]),
          *low = build_compare(b, "LT", starts[d], middle);
    for (int i = 0; i < 2; i++) {
        if (i) starts[d] = build_binary(b, OP_SUBTRACT, starts[d], middle);
        halves[i] = build_dynamic_slice(b, build_slice(b, table, d, bounds[i], bounds[i + 1], 1), starts,
                                        shape_dims(instr->shape));
    }
    return build_select(b, build_spread(b, low, shape_dims(instr->shape)), halves[0], halves[1]);
}

Computation *scalar_body(const Instr *instr, AttrId id) {
    Computation *body = attr_callee(instr, id);
    if (!scalar_body_obstacle(body)) return body;
    rewrite_computation(body, speculate, NULL);
    rewrite_computation(body, expand_instr, NULL);
    FOR_EACH_INSTR (step, body) attr_remove(step, ATTR_PIN);
    simplify_computation(body);
    if (rewrite_computation(body, bisect_table, NULL)) simplify_computation(body);
    const Instr *obstacle = scalar_body_obstacle(body);
    if (obstacle)
        fail(input_error(obstacle->location,
                         "%s '%s' applies '%s', which may hold only elementwise ops on scalars, but '%s' is "
                         "a %s of shape %s",
                         op_name(instr->op), instr->name, body->name, obstacle->name, op_name(obstacle->op),
                         shape_text(obstacle->shape).str));
    return body;
}

static Status run_expand(PassContext *context, Module *module) {
    (void)context;
    pack_entry(module);
    /* Computations that rules create go before their caller, and so are still to come. */
    for (Computation *computation = module->last; computation; computation = computation->previous) {
        rewrite_computation(computation, expand_instr, NULL);
        FOR_EACH_INSTR (instr, computation)
            if (op_has(instr->op, HAS_BODY)) scalar_body(instr, ATTR_TO_APPLY);
    }
    module_remove_dead_computations(module);
    return OK;
}

const Pass expand_pass = {.name = "expand",
                          .summary = "rewrites rare ops, complex numbers and nested tuples into the core",
                          .run = run_expand,
                          .needs = INLINED,
                          .gives = CORE,
                          .before = FUSED};
