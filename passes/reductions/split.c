/* Gives reductions the form in which they fuse and run best.
 * Before: only core ops.
 * After:  a dot that reuses nothing is a multiply and a reduce, and sums of narrow floats are taken in f32.
 *         Every reduce may be regrouped. A long one with too few rows to fill the machine is cut into parts,
 *         whose results a second one combines, in an order fixed here. A long prefix is cut likewise, and no
 *         concatenate is wider than a kernel can be. */
#include "passes/reductions/reductions.h"

#include "passes/cost.h"
#include "passes/passes.h"
#include "passes/rewrite/rewrite.h"
#include "passes/tiling/gpu.h"

#include <math.h>

enum {
    WIDEST_CONCATENATE = 32,
    LONG_STREAM = 256, /* keys, from which a GPU streams even a single query */
};

static void replace(Instr *instr, Instr *with) {
    const Attr *pin = attr_find(instr, ATTR_PIN);
    if (pin) attr_set(with, *pin);
    instr_replace_uses(instr, with);
    instr_remove(instr);
}

/* The same where `with` may be a tuple instruction, which no kernel could look through. */
static void replace_results(Instr *instr, Instr *with) {
    for (Use *use = instr->uses, *next; use && with->op == OP_TUPLE; use = next) {
        next = use->next;
        if (use->user->op == OP_GET_TUPLE_ELEMENT)
            instr_replace_uses(use->user, with->operands[attr_int(use->user, ATTR_INDEX, 0)]);
    }
    replace(instr, with);
}

static Instr *sum_widely(Instr *reduce) {
    Builder b = builder_before(reduce);
    Type wide = type_accumulator(reduce->shape->type);
    Instr *sum = build_reduce(&b, build_convert(&b, reduce->operands[0], wide),
                              build_convert(&b, reduce->operands[1], wide),
                              attr_ints(reduce, ATTR_DIMENSIONS), build_reducer(&b, OP_ADD, wide));
    return build_convert(&b, sum, reduce->shape->type);
}

/* A reduce's operand with neighbouring reduced dimensions merged, and neighbouring kept ones. */
typedef struct Runs {
    int count;
    int64_t sizes[MAX_RANK], leading[MAX_RANK]; /* `leading`: the first dimension of each */
    bool reduced[MAX_RANK];
} Runs;

/* The first dimension that the value had before it was flattened, if it was. */
static int64_t first_dimension(const Instr *value) {
    for (int steps = 0; steps < 8 && (op_has(value->op, ELEMENTWISE) || value->op == OP_RESHAPE); steps++)
        value = value->operands[value->operand_count - 1];
    for (int d = 0; d < value->shape->rank; d++)
        if (value->shape->dims[d] > 1) return value->shape->dims[d];
    return 1;
}

static Runs find_runs(const Instr *reduce) {
    const Shape *shape = reduce->operands[0]->shape;
    Runs runs = {0};
    for (int d = 0; d < shape->rank; d++) {
        bool reduced = ints_find(attr_ints(reduce, ATTR_DIMENSIONS), d) >= 0;
        if (shape->dims[d] == 1) continue;
        if (!runs.count || runs.reduced[runs.count - 1] != reduced) {
            runs.sizes[runs.count] = 1;
            runs.leading[runs.count] =
                shape->rank == 1 ? first_dimension(reduce->operands[0]) : shape->dims[d];
            runs.reduced[runs.count++] = reduced;
        }
        runs.sizes[runs.count - 1] *= shape->dims[d];
    }
    return runs;
}

/* Kept elements that are neighbours in memory go to one tile, so they count for less. */
static int64_t parts_wanted(const Target *target, const Instr *reduce, const Runs *runs) {
    int64_t elements = shape_elements(reduce->operands[0]->shape), length = inner_elements(reduce);
    int64_t tiles = elements / length,
            side = runs->reduced[runs->count - 1] ? 1 : runs->sizes[runs->count - 1];
    bool across = side >= 8;
    if (across) tiles = tiles / side * ceil_div(side, target->gpu ? 128 : 2048);
    int64_t enough = target->gpu ? (across ? 3 * target->processors : target->processors * 7 / 8)
                                 : target->processors / (across ? 1 : 2);
    int64_t ideal = target->processors * (!target->gpu ? 2
                                          : across     ? 16
                                                       : 32),
            least_tile = target->gpu ? 8192 : 16384;
    if (tiles >= enough || (target->gpu && elements / tiles <= 4 * least_tile)) return 1;
    /* Once the chip is full, more parts are not worth writing and reading many partial results. */
    if (target->gpu) ideal = max64(2 * enough, min64(ideal, tiles * (length / 256)));
    return min64(min64(ceil_div(ideal, tiles), elements / tiles / least_tile), length / 64);
}

/* A divisor near `wanted`, best one that keeps the dimensions whole and leaves whole vectors; else 0. */
static int64_t choose_parts(int64_t wanted, int64_t size, int64_t leading) {
    int64_t best = 0;
    double least = INFINITY;
    for (int64_t parts = max64(2, wanted / 3); parts <= wanted * 2; parts++) {
        double penalty = fabs(log2((double)parts / (double)wanted)) +
                         (leading % parts && parts % leading ? 1 : 0) + (size / parts % 8 ? 1 : 0);
        if (size % parts || penalty >= least) continue;
        least = penalty;
        best = parts;
    }
    return best;
}

Instr *reduce_like(Builder *b, const Instr *like, Instr **inputs, Ints dimensions) {
    Attr attrs[] = {{ATTR_DIMENSIONS, .ints = dimensions}, *attr_find(like, ATTR_TO_APPLY)};
    return build(b, OP_REDUCE, NULL, like->operand_count, inputs, COUNT_OF(attrs), attrs);
}

static void split_reduce(PassContext *context, Instr *reduce) {
    Runs runs = find_runs(reduce);
    if (!runs.count || runs.count == MAX_RANK || !shape_elements(reduce->operands[0]->shape)) return;
    int64_t wanted = parts_wanted(context->target, reduce, &runs);
    int cut = -1;
    for (int r = 0; r < runs.count; r++)
        if (runs.reduced[r] && (cut < 0 || (runs.sizes[cut] < wanted && runs.sizes[r] > runs.sizes[cut])))
            cut = r;
    if (cut < 0 || (wanted = min64(wanted, runs.sizes[cut])) < 2) return;
    int64_t parts = choose_parts(wanted, runs.sizes[cut], runs.leading[cut]);
    int64_t part = parts ? runs.sizes[cut] / parts : round_up(ceil_div(runs.sizes[cut], wanted), 8);
    parts = ceil_div(runs.sizes[cut], part);

    int64_t dims[MAX_RANK], reduced[MAX_RANK], partial[MAX_RANK];
    int rank = 0, reduced_count = 0, place = 0;
    for (int r = 0; r < runs.count; r++) {
        if (r == cut) dims[rank++] = parts;
        if (runs.reduced[r]) reduced[reduced_count++] = rank;
        dims[rank++] = r == cut ? part : runs.sizes[r];
        if (r < cut && !runs.reduced[r]) place++;
    }
    Builder b = builder_before(reduce);
    int arity = reduce->operand_count / 2;
    Instr **inputs =
        arena_copy(context->scratch, reduce->operands, (size_t)reduce->operand_count, sizeof(Instr *));
    for (int k = 0; k < arity; k++) {
        int64_t missing = parts * part - runs.sizes[cut];
        if (missing)
            inputs[k] = build_pad(&b, build_reshape(&b, inputs[k], (Ints){runs.count, runs.sizes}),
                                  inputs[arity + k], cut, 0, missing, 0);
        inputs[k] = build_reshape(&b, inputs[k], (Ints){rank, dims});
    }
    Instr *first = reduce_like(&b, reduce, inputs, (Ints){reduced_count, reduced});

    /* The partials take the result's dimensions, with the parts where the cut was. */
    const Shape *result = instr_array_shape(reduce);
    int64_t before = 1;
    for (int d = 0; d < place; d++) before *= instr_array_shape(first)->dims[d];
    for (place = 0; before > 1; place++) before /= result->dims[place];
    for (int d = 0; d <= result->rank; d++) partial[d] = d == place ? parts : result->dims[d - (d > place)];
    for (int k = 0; k < arity; k++)
        inputs[k] = build_reshape(&b, build_result(&b, first, k), (Ints){result->rank + 1, partial});
    instr_set_operands(reduce, reduce->operand_count, inputs);
    attr_set_ints(reduce, ATTR_DIMENSIONS, INTS(place));
}

/* Rows that are short strips side by side, as a group normalization's are, leave a GPU's vectors and sectors
 * half empty. Their columns are reduced first. */
static void reduce_strips_last(PassContext *context, Instr *reduce) {
    enum { NARROW = 32, LONG = 64 };
    Runs runs = find_runs(reduce);
    if (!context->target->gpu || runs.count < 3 || !shape_elements(reduce->operands[0]->shape)) return;
    int64_t width = runs.sizes[runs.count - 1];
    if (!runs.reduced[runs.count - 1] || width >= NARROW || inner_elements(reduce) / width < LONG) return;
    const Shape *shape = reduce->operands[0]->shape;
    int64_t outer[MAX_RANK], strip[MAX_RANK];
    int first = shape->rank, outer_count = 0, arity = reduce->operand_count / 2;
    for (int64_t taken = 1; taken < width;) taken *= shape->dims[--first];
    Ints all = attr_ints(reduce, ATTR_DIMENSIONS);
    for (int i = 0; i < all.count; i++)
        if (all.at[i] < first) outer[outer_count++] = all.at[i];
    for (int i = 0, k = 0; i < all.count; i++)
        if (all.at[i] >= first) strip[k++] = all.at[i] - outer_count;
    Builder b = builder_before(reduce);
    Instr **inputs =
        arena_copy(context->scratch, reduce->operands, (size_t)reduce->operand_count, sizeof(Instr *));
    Instr *columns = reduce_like(&b, reduce, inputs, (Ints){outer_count, outer});
    for (int k = 0; k < arity; k++) inputs[k] = build_result(&b, columns, k);
    instr_set_operands(reduce, reduce->operand_count, inputs);
    attr_set_ints(reduce, ATTR_DIMENSIONS, (Ints){all.count - outer_count, strip});
    split_reduce(context, columns);
}

static void narrow_concatenate(PassContext *context, Instr *concatenate) {
    Builder b = builder_before(concatenate);
    while (concatenate->operand_count > WIDEST_CONCATENATE) {
        InstrList parts = {0};
        for (int k = 0; k < concatenate->operand_count; k += WIDEST_CONCATENATE) {
            int count = (int)min64(WIDEST_CONCATENATE, concatenate->operand_count - k);
            PUSH(context->scratch, parts,
                 build_concatenate(&b, count, concatenate->operands + k,
                                   (int)attr_ints(concatenate, ATTR_DIMENSIONS).at[0]));
        }
        instr_set_operands(concatenate, parts.count, parts.at);
    }
}

static bool is_narrow_sum(const Instr *instr) {
    return instr->op == OP_REDUCE && type_accumulator(instr->shape->type) != instr->shape->type &&
           reducer_op(attr_callee(instr, ATTR_TO_APPLY)) == OP_ADD;
}

static Status split_reductions(PassContext *context, Module *module) {
    FOR_EACH_COMPUTATION (computation, module) {
        const bool *streams = gpu_find_streams(context, computation, LONG_STREAM);
        FOR_EACH_INSTR (instr, computation) {
            if (instr->op == OP_REDUCE) prefer_first_nan(instr);
            if (instr->op == OP_DOT && !streams[instr->id] && reuses_little(instr))
                replace(instr, dot_as_reduce(instr));
            else if (instr->op == OP_CONVOLUTION && is_like_window(context->target, instr))
                attr_set_text(instr, ATTR_PLACE, "registers");
            else if (is_narrow_sum(instr))
                replace(instr, sum_widely(instr));
            else if (instr->op == OP_PREFIX && !may_regroup(context->scratch, instr))
                attr_set_text(instr, ATTR_PLACE, "registers");
            else if (instr->op == OP_REDUCE && !may_regroup(context->scratch, instr))
                replace_results(instr, reduce_in_order(instr));
        }
        streams = gpu_find_streams(context, computation, LONG_STREAM);
        FOR_EACH_INSTR (instr, computation) {
            if (instr->op == OP_REDUCE && !streams[instr->id]) {
                reduce_strips_last(context, instr);
                split_reduce(context, instr);
            }
            if (instr->op == OP_CONCATENATE) narrow_concatenate(context, instr);
            Instr *in_parts = instr->op == OP_PREFIX ? split_prefix(context->target, instr) : NULL;
            if (in_parts) replace(instr, in_parts);
        }
        computation_remove_dead_code(computation);
    }
    module_remove_dead_computations(module);
    return OK;
}

const Pass split_reductions_pass = {.name = "split-reductions",
                                    .summary =
                                        "make thin dots reductions, and cut long reductions into parts",
                                    .run = split_reductions,
                                    .needs = CORE,
                                    .before = FUSED};
