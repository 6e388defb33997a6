/* Cuts the sum of a dot that has too few tiles to fill the machine into runs, which become a batch of their
 * own:
 *
 *   dot(x[m,k], y[k,n]) => convert(reduce(dot(x[m,s,k/s], y[s,k/s,n]) over s))
 *
 * On a GPU a convolution's input features are cut too, into groups; in a weight gradient they are the
 * examples.
 *
 * Before: only core ops.
 * After:  the same, but for the order of the sums, which is fixed here. Partial sums are not rounded. */
#include "ir/build.h"
#include "ir/plan/stream.h"
#include "passes/passes.h"
#include "passes/tiling/gpu.h"
#include "passes/tiling/tiling.h"

enum { FEW_SPLITS = 8, MOST_SPLITS = 256, LEAST_RUN = 128 };

typedef struct Split {
    int position; /* among the contracting dimensions */
    int64_t count;
} Split;

static Type partial_type(const Instr *instr) {
    return type_accumulator(instr->shape->type);
}

static double seconds_when_split(const PassContext *context, Instr *instr, int64_t count) {
    const Target *target = context->target;
    double partials = (double)count * (double)shape_elements(instr->shape) * type_bytes(partial_type(instr));
    /* A few partials are often added up by the kernel that uses their sum. */
    double launches = count <= FEW_SPLITS ? 0.5 : 1;
    return gpu_contraction_seconds(context, instr, count) + launches * target->launch_seconds +
           2 * partials / target->bytes_per_second;
}

/* A run should start where a copy can: on a chunk, or if the features of an image are cut, on a panel. */
static bool keeps_alignment(const Instr *instr, int64_t depth, int64_t extent, int64_t splits) {
    bool cuts_pixels = instr->op == OP_CONVOLUTION &&
                       attr_find(instr, ATTR_DIM_LABELS)->labels->input_feature == instr->shape->rank - 1;
    int64_t unit = (cuts_pixels ? PANEL_BYTES : CHUNK_BYTES) / type_bytes(instr->operands[0]->shape->type);
    return cuts_pixels ? extent / splits % unit == 0 : depth % unit || depth / splits % unit == 0;
}

static Split best_split(const PassContext *context, Instr *instr) {
    int64_t inner[MAX_RANK], depth = contraction_of(instr).k.size;
    int count = op_inner_dims(instr, inner);
    Split best = {0, 1};
    for (int position = 0; !context->target->gpu && instr->op == OP_DOT && position < count; position++) {
        int64_t splits = cpu_contraction_splits(instr, inner[position]);
        if (splits > best.count) best = (Split){position, splits};
    }
    if (!context->target->gpu) return best;
    double least = WORTHWHILE * gpu_contraction_seconds(context, instr, 1);
    for (int64_t splits = 2; splits <= min64(MOST_SPLITS, depth / LEAST_RUN); splits++) {
        int position = instr->op == OP_DOT ? 0 : count - 1;
        while (position < count && inner[position] % splits) position++;
        if (position == count || !keeps_alignment(instr, depth, inner[position], splits)) continue;
        double seconds = seconds_when_split(context, instr, splits);
        if (seconds >= least) continue;
        least = seconds;
        best = (Split){position, splits};
    }
    return best;
}

/* A dimension of `count` runs goes before what is left of `dim`. */
static Instr *cut(Builder *b, Instr *x, int64_t dim, int64_t count) {
    int64_t dims[MAX_RANK];
    for (int d = 0; d < x->shape->rank; d++)
        dims[d + (d >= dim)] = x->shape->dims[d] / (d == dim ? count : 1);
    dims[dim] = count;
    return build_reshape(b, x, (Ints){x->shape->rank + 1, dims});
}

/* Gives the operand with the runs as a dimension of their own, and its batch and contracting attributes. */
static Instr *split_operand(Builder *b, const Instr *dot, int operand, Split split, Attr *attrs) {
    Arena *arena = dot->parent->module->arena;
    AttrId batch_id = operand ? ATTR_RHS_BATCH_DIMS : ATTR_LHS_BATCH_DIMS;
    AttrId contracting_id = operand ? ATTR_RHS_CONTRACTING_DIMS : ATTR_LHS_CONTRACTING_DIMS;
    Ints batch = attr_ints(dot, batch_id), contracting = attr_ints(dot, contracting_id);
    int64_t dim = contracting.at[split.position];
    int64_t *new_batch = NEW_ARRAY(arena, int64_t, batch.count + 1),
            *new_contracting = NEW_ARRAY(arena, int64_t, contracting.count);
    new_batch[0] = dim;
    for (int i = 0; i < batch.count; i++) new_batch[i + 1] = batch.at[i] + (batch.at[i] >= dim);
    for (int i = 0; i < contracting.count; i++)
        new_contracting[i] = contracting.at[i] + (contracting.at[i] >= dim);
    attrs[0] = (Attr){batch_id, .ints = {batch.count + 1, new_batch}};
    attrs[1] = (Attr){contracting_id, .ints = {contracting.count, new_contracting}};
    return cut(b, dot->operands[operand], dim, split.count);
}

static Instr *partial_dots(Builder *b, const Instr *dot, Split split) {
    Attr attrs[5];
    Instr *operands[2];
    for (int i = 0; i < 2; i++) operands[i] = split_operand(b, dot, i, split, &attrs[2 * i]);
    const Attr *precision = attr_find(dot, ATTR_OPERAND_PRECISION);
    if (precision) attrs[4] = *precision;
    int64_t dims[MAX_RANK] = {split.count};
    for (int dim = 0; dim < dot->shape->rank; dim++) dims[dim + 1] = dot->shape->dims[dim];
    const Shape *shape =
        shape_array(dot->parent->module->arena, partial_type(dot), (Ints){dot->shape->rank + 1, dims});
    return build(b, OP_DOT, shape, 2, operands, precision ? 5 : 4, attrs);
}

/* Each run of the kernel's input features gets output features of its own. */
static Instr *partial_convolutions(Builder *b, const Instr *conv, Split split) {
    const DimLabels *labels = attr_find(conv, ATTR_DIM_LABELS)->labels;
    const Shape *kernel = conv->operands[1]->shape;
    int64_t order[MAX_RANK], dims[MAX_RANK];
    for (int dim = 0, place = 0; dim < kernel->rank; dim++) {
        if (dim == labels->kernel_output) order[place++] = labels->kernel_input;
        order[place++] = dim + (dim >= labels->kernel_input);
        dims[dim] = kernel->dims[dim];
    }
    dims[labels->kernel_input] /= split.count;
    dims[labels->kernel_output] *= split.count;
    Instr *runs = build_transpose(b, cut(b, conv->operands[1], labels->kernel_input, split.count),
                                  (Ints){kernel->rank + 1, order});
    Instr *operands[] = {conv->operands[0], build_reshape(b, runs, (Ints){kernel->rank, dims})};
    Instr *partials = instr_clone(b->computation, b->before, conv, operands);
    attr_set_int(partials, ATTR_FEATURE_GROUP_COUNT, split.count);
    for (int dim = 0; dim < kernel->rank; dim++)
        dims[dim] = conv->shape->dims[dim] * (dim == labels->output_feature ? split.count : 1);
    partials->shape =
        shape_array(conv->parent->module->arena, partial_type(conv), (Ints){kernel->rank, dims});
    return cut(b, partials, labels->output_feature, split.count);
}

static void split_sum(Instr *instr, Split split) {
    Builder b = builder_before(instr);
    bool is_dot = instr->op == OP_DOT;
    Instr *partials = (is_dot ? partial_dots : partial_convolutions)(&b, instr, split);
    int64_t runs = is_dot ? 0 : attr_find(instr, ATTR_DIM_LABELS)->labels->output_feature;
    Type type = partial_type(instr);
    Instr *sum =
        build_reduce(&b, partials, build_scalar(&b, type, 0), INTS(runs), build_reducer(&b, OP_ADD, type));
    instr_replace_uses(instr, build_convert(&b, sum, instr->shape->type));
    instr_remove(instr);
}

static bool may_split(const PassContext *context, Instr *instr) {
    if (!op_has(instr->op, CONTRACTS) || attr_is(instr, ATTR_PLACE, "scores") ||
        instr->shape->type == TYPE_PRED || attr_find(instr, ATTR_PIN) ||
        attr_int(instr, ATTR_FEATURE_GROUP_COUNT, 1) * attr_int(instr, ATTR_BATCH_GROUP_COUNT, 1) > 1)
        return false;
    Stream stream;
    bool streams = !context->options->strict && stream_match(context->scratch, instr, &stream) &&
                   stream_supported(context->target, &stream);
    return !streams && max64(instr->shape->rank, max64(instr->operands[0]->shape->rank,
                                                       instr->operands[1]->shape->rank)) < MAX_RANK;
}

static Status split_contractions(PassContext *context, Module *module) {
    FOR_EACH_COMPUTATION (computation, module) {
        FOR_EACH_INSTR (instr, computation) {
            if (!may_split(context, instr)) continue;
            Split split = best_split(context, instr);
            if (split.count > 1) split_sum(instr, split);
        }
    }
    return OK;
}

const Pass split_contractions_pass = {
    .name = "split-contractions",
    .summary = "cut long sums of small contractions into runs that fill the machine",
    .run = split_contractions,
    .needs = CORE,
    .before = FUSED};
