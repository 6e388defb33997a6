/* What each op takes, and the checks that shape rules share. */
#include "ir/infer/rules.h"

#include <stdio.h>
#include <string.h>

typedef unsigned __int128 AttrSet;
_Static_assert(ATTR_PIN <= 128, "XLA's attributes must fit in an AttrSet");
#define A(id) ((AttrSet)1 << ATTR_##id)
#define COLLECTIVE(id, required, optional)                                                                   \
    [OP_##id] = {required, A(CHANNEL_ID) | (optional)},                                                      \
    [OP_##id##_START] = {required, A(CHANNEL_ID) | (optional)},                                              \
    [OP_##id##_DONE] = {0, A(CHANNEL_ID), .takes_tuples = true}

/* An op without a row takes arrays and no attributes of its own. */
static const struct {
    AttrSet required, optional;
    bool takes_tuples; /* and tokens */
} signatures[OP_COUNT] = {
    [OP_IOTA] = {A(IOTA_DIMENSION)},
    [OP_TUPLE] = {.takes_tuples = true},
    [OP_GET_TUPLE_ELEMENT] = {A(INDEX), .takes_tuples = true},
    [OP_REDUCE_PRECISION] = {A(EXPONENT_BITS) | A(MANTISSA_BITS)},
    [OP_COMPARE] = {A(DIRECTION), A(COMPARE_TYPE)},
    [OP_COPY] = {.takes_tuples = true},
    [OP_BROADCAST] = {0, A(DIMENSIONS)},
    [OP_TRANSPOSE] = {A(DIMENSIONS)},
    [OP_SLICE] = {A(SLICE)},
    [OP_REVERSE] = {A(DIMENSIONS)},
    [OP_PAD] = {0, A(PADDING)},
    [OP_CONCATENATE] = {A(DIMENSIONS)},
    [OP_DYNAMIC_SLICE] = {A(DYNAMIC_SLICE_SIZES)},
    [OP_GATHER] = {A(INDEX_VECTOR_DIM) | A(SLICE_SIZES),
                   A(OFFSET_DIMS) | A(COLLAPSED_SLICE_DIMS) | A(START_INDEX_MAP) | A(OPERAND_BATCHING_DIMS) |
                       A(START_INDICES_BATCHING_DIMS) | A(INDICES_ARE_SORTED)},
    [OP_REDUCE] = {A(DIMENSIONS) | A(TO_APPLY)},
    [OP_REDUCE_WINDOW] = {A(TO_APPLY), A(WINDOW)},
    [OP_REDUCE_RANGE] = {A(TO_APPLY)},
    [OP_PREFIX] = {A(DIMENSIONS) | A(TO_APPLY), A(IS_REVERSE)},
    [OP_SCATTER] = {A(INDEX_VECTOR_DIM) | A(TO_APPLY),
                    A(UPDATE_WINDOW_DIMS) | A(INSERTED_WINDOW_DIMS) | A(SCATTER_DIMS_TO_OPERAND_DIMS) |
                        A(INPUT_BATCHING_DIMS) | A(SCATTER_INDICES_BATCHING_DIMS) | A(INDICES_ARE_SORTED) |
                        A(UNIQUE_INDICES)},
    [OP_SORT] = {A(DIMENSIONS) | A(TO_APPLY), A(IS_STABLE) | A(STRETCH) | A(HALVES_ARE_SORTED)},
    [OP_DISTRIBUTE] = {A(STRETCH)},
    [OP_TOPK] = {A(K), A(LARGEST) | A(IS_STABLE)},
    [OP_DOT] = {0, A(LHS_BATCH_DIMS) | A(LHS_CONTRACTING_DIMS) | A(RHS_BATCH_DIMS) | A(RHS_CONTRACTING_DIMS) |
                       A(OPERAND_PRECISION) | A(ALGORITHM)},
    [OP_CONVOLUTION] = {A(DIM_LABELS), A(WINDOW) | A(FEATURE_GROUP_COUNT) | A(BATCH_GROUP_COUNT) |
                                           A(OPERAND_PRECISION) | A(ALGORITHM)},
    [OP_WHILE] = {A(CONDITION) | A(BODY), .takes_tuples = true},
    [OP_CONDITIONAL] = {A(BRANCHES), .takes_tuples = true},
    [OP_FUSION] = {A(KIND) | A(CALLS), A(ALGORITHM), .takes_tuples = true},
    [OP_CUSTOM_CALL] = {A(CUSTOM_CALL_TARGET), ~(AttrSet)0, .takes_tuples = true},
    COLLECTIVE(ALL_REDUCE, A(TO_APPLY), A(REPLICA_GROUPS) | A(USE_GLOBAL_DEVICE_IDS)),
    COLLECTIVE(ALL_GATHER, A(DIMENSIONS), A(REPLICA_GROUPS) | A(USE_GLOBAL_DEVICE_IDS)),
    COLLECTIVE(REDUCE_SCATTER, A(DIMENSIONS) | A(TO_APPLY), A(REPLICA_GROUPS) | A(USE_GLOBAL_DEVICE_IDS)),
    COLLECTIVE(ALL_TO_ALL, 0, A(REPLICA_GROUPS) | A(DIMENSIONS)),
    COLLECTIVE(COLLECTIVE_PERMUTE, A(SOURCE_TARGET_PAIRS), 0),
    COLLECTIVE(COLLECTIVE_BROADCAST, 0, A(REPLICA_GROUPS)),
    [OP_CALL] = {A(TO_APPLY), .takes_tuples = true},
    [OP_MAP] = {A(TO_APPLY), A(DIMENSIONS)},
    [OP_SCAN] = {A(DIMENSIONS) | A(NUM_CARRIES) | A(TO_APPLY), A(IS_REVERSE)},
    [OP_SELECT_AND_SCATTER] = {A(SELECT) | A(SCATTER), A(WINDOW)},
    [OP_FFT] = {A(FFT_TYPE) | A(FFT_LENGTH)},
    [OP_TRIANGULAR_SOLVE] = {0, A(LEFT_SIDE) | A(LOWER) | A(UNIT_DIAGONAL) | A(TRANSPOSE_A)},
    [OP_CHOLESKY] = {0, A(LOWER)},
    [OP_RNG_BIT_GENERATOR] = {A(ALGORITHM)},
    [OP_BATCH_NORM_TRAINING] = {A(EPSILON) | A(FEATURE_INDEX)},
    [OP_BATCH_NORM_INFERENCE] = {A(EPSILON) | A(FEATURE_INDEX)},
    [OP_BATCH_NORM_GRAD] = {A(EPSILON) | A(FEATURE_INDEX)},
    [OP_OPT_BARRIER] = {.takes_tuples = true},
    [OP_AFTER_ALL] = {.takes_tuples = true},
    [OP_ADD_DEPENDENCY] = {.takes_tuples = true},
    [OP_GET_DIMENSION_SIZE] = {A(DIMENSIONS)},
};

static ShapeRule *const rules[] = {
#define OP(id, spelling, arity, rule, traits) rule,
#include "ir/ops.def"
#undef OP
};

Status instr_error(const Instr *instr, const char *format, ...) {
    char problem[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    return input_error(instr->location, "%s '%s' %s", op_name(instr->op), instr->name, problem);
}

static Status check_attributes(const Instr *instr) {
    AttrSet missing = signatures[instr->op].required, allowed = missing | signatures[instr->op].optional;
    for (int i = 0; i < instr->attrs.count && instr->attrs.at[i].id < ATTR_PIN; i++) {
        AttrId id = instr->attrs.at[i].id;
        REQUIRE(allowed >> id & 1, "takes no attribute '%s'", attr_name(id));
        missing &= ~((AttrSet)1 << id);
    }
    for (AttrId id = 0; missing; id++, missing >>= 1)
        REQUIRE(!(missing & 1), "needs the attribute '%s'", attr_name(id));
    return OK;
}

static bool is_array(const Shape *shape) {
    return type_class(shape->type) != CLASS_OTHER;
}

Status infer_shape(Arena *arena, const Instr *instr, const Shape **shape) {
    int arity = op_arity(instr->op);
    REQUIRE(arity == VARIADIC || arity == instr->operand_count, "takes %d operand%s, but has %d", arity,
            arity == 1 ? "" : "s", instr->operand_count);
    if (!signatures[instr->op].takes_tuples) {
        REQUIRE(arity != VARIADIC || instr->operand_count, "needs at least one operand");
        for (int i = 0; i < instr->operand_count; i++)
            REQUIRE(is_array(operand_shape(instr, i)), "takes arrays, but '%s' is %s",
                    instr->operands[i]->name, TEXT(operand_shape(instr, i)));
    }
    TRY(check_attributes(instr));
    return rules[instr->op](arena, instr, shape);
}

Dims dims_of(const Shape *shape) {
    Dims dims = {0};
    for (int d = 0; d < shape->rank; d++) dims_add(&dims, shape->dims[d]);
    return dims;
}

void dims_add(Dims *dims, int64_t size) {
    if (dims->count < MAX_RANK) dims->at[dims->count] = size;
    dims->count++;
}

Status give_array(Arena *arena, const Instr *instr, Type type, const Dims *dims, const Shape **shape) {
    REQUIRE(dims->count <= MAX_RANK, "would have %d dimensions; the limit is %d", dims->count, MAX_RANK);
    *shape = shape_array(arena, type, (Ints){dims->count, dims->at});
    return OK;
}

Status give_arrays(Arena *arena, const Instr *instr, int count, const Dims *dims, const Shape **shape) {
    const Shape **arrays = NEW_ARRAY(arena, const Shape *, count);
    for (int i = 0; i < count; i++)
        TRY(give_array(arena, instr, operand_shape(instr, i)->type, dims, &arrays[i]));
    *shape = count == 1 ? arrays[0] : shape_tuple(arena, count, arrays);
    return OK;
}

const Shape *without_layouts(Arena *arena, const Shape *shape) {
    if (!shape_is_tuple(shape)) return shape->layout ? shape_with_type(arena, shape, shape->type) : shape;
    const Shape **elements = NEW_ARRAY(arena, const Shape *, shape->count);
    for (int i = 0; i < shape->count; i++) elements[i] = without_layouts(arena, shape->elements[i]);
    return shape_tuple(arena, shape->count, elements);
}

Status check_written_array(const Instr *instr) {
    REQUIRE(instr->shape && is_array(instr->shape), "needs an array's shape written before it");
    return OK;
}

Status check_class(const Instr *instr, int operand, unsigned classes) {
    const Instr *x = instr->operands[operand];
    REQUIRE(classes >> type_class(x->shape->type) & 1, "cannot take elements of type %s from '%s'",
            type_name(x->shape->type), x->name);
    return OK;
}

Status check_operand(const Instr *instr, int operand, const Shape *wanted) {
    const Instr *x = instr->operands[operand];
    REQUIRE(shape_compatible(x->shape, wanted), "needs %s as operand %d, but '%s' is %s", TEXT(wanted),
            operand, x->name, TEXT(x->shape));
    return OK;
}

Status check_array(const Instr *instr, int operand, Type type, Ints dims) {
    return check_operand(instr, operand, &(Shape){.type = type, .rank = dims.count, .dims = dims.at});
}

Status check_word(const Instr *instr, AttrId id, const char *const *words) {
    const char *word = attr_text(instr, id);
    int count = 0;
    for (; words[count]; count++)
        if (!word || strcmp(word, words[count]) == 0) return OK;
    const char *nearest = nearest_word(word, words, count);
    REQUIRE(!nearest, "has an unknown %s, '%.80s'; did you mean '%s'?", attr_name(id), word, nearest);
    char choices[128] = "";
    for (int i = 0; i < count; i++)
        snprintf(choices + strlen(choices), sizeof choices - strlen(choices), "%s%s", i ? ", " : "",
                 words[i]);
    return instr_error(instr, "has an unknown %s, '%.80s'; choose from %s", attr_name(id), word, choices);
}

Status check_count(const Instr *instr, AttrId id, int count, int wanted) {
    REQUIRE(count == wanted, "has %d entr%s in '%s', but needs %d", count, count == 1 ? "y" : "ies",
            attr_name(id), wanted);
    return OK;
}

Status check_range(const Instr *instr, const char *what, int64_t value, int64_t least, int64_t most) {
    REQUIRE(value >= least && value <= most, "has %s %" PRId64 ", outside the range %" PRId64 " to %" PRId64,
            what, value, least, most);
    return OK;
}

Status take_dims(const Instr *instr, AttrId id, int rank, uint64_t *taken) {
    Ints dims = attr_ints(instr, id);
    for (int i = 0; i < dims.count; i++) {
        int64_t d = dims.at[i];
        REQUIRE(d >= 0 && d < rank, "names dimension %" PRId64 " in '%s', but the rank is %d", d,
                attr_name(id), rank);
        REQUIRE(!(*taken >> d & 1), "names dimension %" PRId64 " a second time in '%s'", d, attr_name(id));
        *taken |= (uint64_t)1 << d;
    }
    return OK;
}

Status single_dimension(const Instr *instr, int rank, int *dimension) {
    Ints dims = attr_ints(instr, ATTR_DIMENSIONS);
    TRY(check_count(instr, ATTR_DIMENSIONS, dims.count, 1));
    TRY(take_dims(instr, ATTR_DIMENSIONS, rank, &(uint64_t){0}));
    *dimension = (int)dims.at[0];
    return OK;
}

Status check_callee(const Instr *instr, const Computation *callee, int count, const Shape *const *parameters,
                    const Shape *result) {
    REQUIRE(callee->parameters.count == count, "passes %d value%s to '%s', which takes %d", count,
            count == 1 ? "" : "s", callee->name, callee->parameters.count);
    for (int i = 0; i < count; i++) {
        const Shape *taken = callee->parameters.at[i]->shape;
        REQUIRE(shape_compatible(taken, parameters[i]), "passes %s as parameter %d of '%s', which takes %s",
                TEXT(parameters[i]), i, callee->name, TEXT(taken));
    }
    REQUIRE(!result || shape_compatible(callee->root->shape, result), "needs %s from '%s', which returns %s",
            TEXT(result), callee->name, TEXT(callee->root->shape));
    return OK;
}

Status check_reducer(Arena *arena, const Instr *instr, AttrId id, int count) {
    const Shape **scalars = NEW_ARRAY(arena, const Shape *, 2 * count);
    for (int i = 0; i < count; i++)
        scalars[i] = scalars[count + i] = shape_array(arena, operand_shape(instr, i)->type, NO_INTS);
    const Shape *result = count == 1 ? scalars[0] : shape_tuple(arena, count, scalars);
    return check_callee(instr, attr_callee(instr, id), 2 * count, scalars, result);
}

Status window_extent(const Instr *instr, const WindowDim *window, int64_t base, int64_t *extent) {
    TRY(check_range(instr, "window size", window->size, 1, MAX_ELEMENTS));
    TRY(check_range(instr, "stride", window->stride, 1, MAX_ELEMENTS));
    TRY(check_range(instr, "padding", window->pad_low, -MAX_ELEMENTS, MAX_ELEMENTS));
    TRY(check_range(instr, "padding", window->pad_high, -MAX_ELEMENTS, MAX_ELEMENTS));
    TRY(check_range(instr, "lhs_dilate", window->base_dilation, 1, MAX_ELEMENTS / max64(base, 1)));
    TRY(check_range(instr, "rhs_dilate", window->window_dilation, 1, MAX_ELEMENTS / window->size));
    int64_t padded = window->pad_low + (base ? (base - 1) * window->base_dilation + 1 : 0) + window->pad_high;
    int64_t span = (window->size - 1) * window->window_dilation + 1;
    *extent = padded < span ? 0 : (padded - span) / window->stride + 1;
    return OK;
}
