/* Stores an operand of a large contraction in a form that a GPU can copy into its tiles without looking at
 * it. Otherwise threads would gather or convert each tile, once for every tile of the other operand.
 *
 * Before: only core ops.
 * After:  such an operand is pinned: in the tensor cores' type, its rows padded to whole chunks, and running
 *         along k where they cannot transpose. A convolution's input features are padded with zeros to whole
 *         copies, or stored last if they were given first. A bf16 that was widened to meet an f32 is left
 *         narrow: the one dot whose operands differ in type. */
#include "ir/build.h"
#include "passes/passes.h"
#include "passes/tiling/gpu.h"

enum {
    LEAST_REUSE = 512, /* products that each element takes part in */
    LEAST_ELEMENTS = 1 << 16,
    LEAST_FLOPS = 1 << 22,
    LEAST_ROW = 64, /* shorter rows are likely to be run together */
    SMALLEST_COPY_BYTES = 8,
};

static bool is_given(const Instr *instr) {
    return instr->op == OP_PARAMETER && instr->parent == instr->parent->module->entry;
}

static int minor_dim(const Instr *instr) {
    if (!is_given(instr)) return instr->shape->rank - 1;
    return (int)instr->parent->module->parameter_shapes.at[instr->parameter]->layout->minor_to_major.at[0];
}

static const Layout *padded_layout(Arena *arena, const Shape *shape, int minor, int64_t unit) {
    int64_t order[MAX_RANK] = {minor};
    for (int dim = shape->rank - 1, count = 1; dim >= 0; dim--)
        if (dim != minor) order[count++] = dim;
    Layout *layout = NEW(arena, Layout);
    layout->minor_to_major = ints_copy(arena, (Ints){shape->rank, order});
    if (shape->dims[minor] % unit == 0) return layout;
    Ints tile = ints_copy(arena, INTS(unit));
    layout->tile_count = 1;
    layout->tiles = arena_copy(arena, &tile, 1, sizeof tile);
    return layout;
}

/* `x` as `type`, stored along `minor`. One copy serves all who want the same. */
static Instr *stored_as(Instr *user, Instr *x, Type type, int minor) {
    FOR_EACH_USE (use, x) {
        const Attr *pin = attr_find(use->user, ATTR_PIN);
        bool copies = use->user->op == OP_COPY || use->user->op == OP_CONVERT;
        if (pin && copies && use->user->shape->type == type && pin->layout->minor_to_major.at[0] == minor)
            return use->user;
    }
    Arena *arena = x->parent->module->arena;
    Builder b = {x->parent, x->next, user};
    Instr *stored = type == x->shape->type ? build_unary(&b, OP_COPY, x) : build_convert(&b, x, type);
    attr_set(stored, (Attr){ATTR_PIN,
                            .layout = padded_layout(arena, x->shape, minor, CHUNK_BYTES / type_bytes(type))});
    return stored;
}

static void align_dot_operand(Instr *dot, int operand, Engine engine, Type input) {
    Ints contracting = attr_ints(dot, operand ? ATTR_RHS_CONTRACTING_DIMS : ATTR_LHS_CONTRACTING_DIMS);
    if (!contracting.count) return;
    Instr *x = dot->operands[operand], *transpose = x->op == OP_TRANSPOSE ? x : NULL;
    int64_t k = contracting.at[contracting.count - 1];
    if (transpose) {
        k = attr_ints(transpose, ATTR_DIMENSIONS).at[k];
        x = transpose->operands[0];
    }
    int minor = engine_transposes(engine, input) ? minor_dim(x) : (int)k;
    int64_t row = x->shape->dims[minor];
    bool fine =
        x->shape->type == input && minor == minor_dim(x) && row * type_bytes(input) % CHUNK_BYTES == 0;
    if (fine || row < LEAST_ROW || shape_elements(x->shape) < LEAST_ELEMENTS || attr_find(x, ATTR_PIN))
        return;
    Builder b = builder_before(dot);
    Instr *stored = stored_as(dot, x, input, minor);
    instr_set_operand(dot, operand,
                      transpose ? build_transpose(&b, stored, attr_ints(transpose, ATTR_DIMENSIONS))
                                : stored);
}

static void align_dot(Instr *dot, Engine engine, Type input) {
    Contraction c = contraction_of(dot);
    bool widens = dot->operands[0]->shape->type != input;
    if (widens && min64(c.m.size, c.n.size) < LEAST_REUSE) return;
    if (c.n.size >= LEAST_REUSE) align_dot_operand(dot, 0, engine, input);
    if (c.m.size >= LEAST_REUSE) align_dot_operand(dot, 1, engine, input);
    /* The operands of a dot have one type, even if only one was worth storing. */
    Builder b = builder_before(dot);
    for (int i = 0; i < 2; i++)
        if (dot->operands[!i]->shape->type == input)
            instr_set_operand(dot, i, build_convert(&b, dot->operands[i], input));
}

/* Whether each row of the window is a run of whole chunks, as the patches of a vision transformer are. */
static bool has_aligned_rows(const Instr *conv, int64_t pixel_bytes) {
    const DimLabels *labels = attr_find(conv, ATTR_DIM_LABELS)->labels;
    const Instr *image = conv->operands[0];
    int last = labels->spatial_count - 1;
    if (last < 0 || minor_dim(image) != labels->input_feature ||
        labels->input_spatial[last] != labels->input_feature - 1)
        return false;
    WindowDim w = attr_window(conv).dims[last];
    int64_t pixels = gcd64(gcd64(w.size, w.stride), image->shape->dims[labels->input_spatial[last]]);
    return !w.pad_low && !w.pad_high && w.base_dilation == 1 && w.window_dilation == 1 &&
           pixels * pixel_bytes % CHUNK_BYTES == 0;
}

static bool pad_features(Instr *conv, Type input) {
    const DimLabels *labels = attr_find(conv, ATTR_DIM_LABELS)->labels;
    const Shape *image = conv->operands[0]->shape;
    int64_t features = image->dims[labels->input_feature], bytes = features * type_bytes(input);
    int64_t padded =
        round_up(bytes, bytes <= SMALLEST_COPY_BYTES ? SMALLEST_COPY_BYTES : CHUNK_BYTES) / type_bytes(input);
    double reuse = (double)contraction_flops(conv) / 2 / (double)shape_elements(image);
    if (image->type != input || padded == features || padded > 2 * features || reuse < LEAST_REUSE ||
        shape_elements(image) < LEAST_ELEMENTS || attr_int(conv, ATTR_FEATURE_GROUP_COUNT, 1) != 1 ||
        has_aligned_rows(conv, bytes))
        return false;
    Builder b = builder_before(conv);
    const int dims[] = {labels->input_feature, labels->kernel_input},
              minors[] = {labels->input_feature, labels->kernel_output};
    for (int i = 0; i < 2; i++) {
        Instr *wide =
            build_pad(&b, conv->operands[i], build_scalar(&b, input, 0), dims[i], 0, padded - features, 0);
        int64_t unit = i ? CHUNK_BYTES / type_bytes(input) : 1;
        attr_set(wide, (Attr){ATTR_PIN, .layout = padded_layout(conv->parent->module->arena, wide->shape,
                                                                minors[i], unit)});
        instr_set_operand(conv, i, wide);
    }
    return true;
}

/* A window's taps shift the runs of an operand that is given channels first, so no copy can take them. The
 * layouts of other operands are still open. In a weight gradient, the image's channels are its batch. */
static void turn_channels_last(Instr *conv, Engine engine, Type input) {
    const DimLabels *labels = attr_find(conv, ATTR_DIM_LABELS)->labels;
    int64_t taps = 1, places = 1;
    for (int s = 0; s < labels->spatial_count; s++) {
        taps *= attr_window(conv).dims[s].size;
        places *= conv->shape->dims[labels->output_spatial[s]];
    }
    bool along_k = !engine_transposes(engine, input);
    const int k_dims[] = {labels->input_feature, labels->kernel_input},
              free_dims[] = {labels->input_batch, labels->kernel_output};
    for (int i = 0; i < 2 && taps > 1 && shape_elements(conv->operands[0]->shape) >= LEAST_ELEMENTS; i++) {
        Instr *x = conv->operands[i];
        int wanted = along_k || (i == 0 && taps <= places) ? k_dims[i] : free_dims[i];
        bool fine = minor_dim(x) == k_dims[i] || (minor_dim(x) == free_dims[i] && !along_k);
        if (is_given(x) && !fine && x->shape->type == input &&
            x->shape->dims[wanted] * type_bytes(input) % CHUNK_BYTES == 0)
            instr_set_operand(conv, i, stored_as(conv, x, input, wanted));
    }
}

bool narrow_dot(Instr *dot) {
    if (dot->op != OP_DOT || dot->shape->type != TYPE_F32) return false;
    for (int i = 0; i < 2; i++) {
        Instr *y = dot->operands[i];
        if (y->op == OP_CONVERT && y->shape->type == TYPE_F32 && y->operands[0]->shape->type == TYPE_BF16 &&
            !attr_find(y, ATTR_PIN))
            instr_set_operand(dot, i, y->operands[0]);
    }
    return dot->operands[0]->shape->type != dot->operands[1]->shape->type;
}

static Status align_contractions(PassContext *context, Module *module) {
    if (!context->target->gpu) return OK;
    bool narrows = context->target->has_mma && !context->options->strict && !context->options->cublas;
    FOR_EACH_COMPUTATION (computation, module) {
        const bool *streams = gpu_find_streams(context, computation, 0);
        FOR_EACH_INSTR (instr, computation) {
            if (!op_has(instr->op, CONTRACTS) || streams[instr->id]) continue;
            if (narrows && contraction_flops(instr) >= LEAST_FLOPS && narrow_dot(instr)) continue;
            Type operand = instr->operands[0]->shape->type, input, sum;
            Engine engine = gpu_engine(context, instr, operand, instr->shape->type);
            if (engine == ENGINE_FMA || operand == TYPE_F64 ||
                !engine_types(engine, operand, instr->shape->type, &input, &sum))
                continue;
            if (instr->op == OP_DOT)
                align_dot(instr, engine, input);
            else if (!pad_features(instr, input))
                turn_channels_last(instr, engine, input);
        }
        computation_sort(computation);
        computation_remove_dead_code(computation);
    }
    return OK;
}

const Pass align_contractions_pass = {.name = "align-contractions",
                                      .summary =
                                          "store awkward operands of large contractions as a GPU copies them",
                                      .run = align_contractions,
                                      .needs = CORE,
                                      .before = FUSED};
