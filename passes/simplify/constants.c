/* Constant folding, by the reference interpreter. A table in memory costs bytes that an iota or a broadcast
 * does not, and hides an index from the analyses of masks, so only what stays small is folded. */
#include "ir/interpret.h"
#include "passes/simplify/simplify.h"

#include <string.h>

enum {
    MAX_FOLDED_ELEMENTS = 1 << 18,
    SMALL_TABLE_BYTES = 4096,
    SMALL_INDEX_ELEMENTS = 8, /* integers made from an iota stay expressions beyond this */
};

const void *splat_element(const Instr *instr) {
    if (is_op(instr, OP_BROADCAST)) instr = instr->operands[0];
    return is_op(instr, OP_CONSTANT) && instr->shape->rank == 0 && !shape_is_tuple(instr->shape)
               ? instr->literal
               : NULL;
}

bool splat_is_real_zero(const Instr *instr) {
    const void *element = splat_element(instr);
    return element && !type_is_complex(instr->shape->type) &&
           element_to_double(instr->shape->type, element) == 0;
}

bool splat_integer(const Instr *instr, int64_t *value) {
    const void *element = splat_element(instr);
    Type type = instr->shape->type;
    if (!element || !(type_is_integer(type) || type == TYPE_PRED)) return false;
    *value = element_to_int(type, element);
    if (type == TYPE_U64 && *value < 0) *value = INT64_MAX;
    return true;
}

static const char *element_at(const Instr *constant, int64_t position) {
    return (const char *)constant->literal + position * type_bytes(constant->shape->type);
}

static Instr *spread_element(Builder *b, const Instr *constant, int64_t position, Ints dims) {
    const Shape *scalar = shape_array(builder_arena(b), constant->shape->type, NO_INTS);
    return build_spread(b, build_constant(b, scalar, element_at(constant, position)), dims);
}

static Instr *spread_integer(Builder *b, int64_t value, const Instr *like) {
    return build_spread(b, build_integer(b, like->shape->type, value), shape_dims(like->shape));
}

/* constant({c, c + 1, ...}) => iota + c */
static Instr *as_ramp(Builder *b, const Instr *constant, int64_t count) {
    Type type = constant->shape->type;
    if (!type_is_integer(type) || type_bits(type) < 32 || count <= SMALL_INDEX_ELEMENTS) return NULL;
    uint64_t first = (uint64_t)element_to_int(type, constant->literal);
    for (int64_t i = 1; i < count; i++)
        if ((uint64_t)element_to_int(type, element_at(constant, i)) != first + (uint64_t)i) return NULL;
    return build_binary(b, OP_ADD, build_iota(b, type, INTS(count), 0),
                        spread_element(b, constant, 0, INTS(count)));
}

static bool same_elements(const Instr *constant, int64_t i, int64_t j) {
    return !memcmp(element_at(constant, i), element_at(constant, j),
                   (size_t)type_bytes(constant->shape->type));
}

/* A matrix with one value in a band around its diagonal and another outside, as NumPy's `tril` makes. */
static Instr *as_band(Builder *b, const Instr *constant, int64_t rows, int64_t columns) {
    if (rows * columns <= SMALL_TABLE_BYTES || max64(rows, columns) > INT32_MAX) return NULL;
    int64_t below = 1, above = 1; /* the first diagonals outside the band */
    while (below < rows && same_elements(constant, 0, below * columns)) below++;
    while (above < columns && same_elements(constant, 0, above)) above++;
    int64_t outside = above < columns ? above : below < rows ? below * columns : 0;
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++)
            if (!same_elements(constant, i * columns + j, i - j < below && j - i < above ? 0 : outside))
                return NULL;
    Ints dims = INTS(rows, columns);
    Instr *diagonal =
        build_binary(b, OP_SUBTRACT, build_iota(b, TYPE_S32, dims, 0), build_iota(b, TYPE_S32, dims, 1));
    Instr *inside =
        build_binary(b, OP_AND, build_compare(b, "LT", diagonal, spread_integer(b, below, diagonal)),
                     build_compare(b, "GT", diagonal, spread_integer(b, -above, diagonal)));
    return build_select(b, inside, spread_element(b, constant, 0, dims),
                        spread_element(b, constant, outside, dims));
}

/* A table that follows a rule becomes the rule, which takes no memory and which the analyses of masks can
 * read.
 */
Instr *simplify_constant(Builder *b, Instr *instr) {
    if (instr->shape->rank == 0) return NULL;
    if (instr_splat(instr)) return spread_element(b, instr, 0, shape_dims(instr->shape));
    Dims dims = {0};
    for (int d = 0; d < instr->shape->rank; d++)
        if (instr->shape->dims[d] > 1) dims_push(&dims, instr->shape->dims[d]);
    Instr *rule = dims.count == 1   ? as_ramp(b, instr, dims.at[0])
                  : dims.count == 2 ? as_band(b, instr, dims.at[0], dims.at[1])
                                    : NULL;
    return rule ? build_reshape(b, rule, shape_dims(instr->shape)) : NULL;
}

bool is_counting_iota(const Instr *instr) {
    Type type = instr->shape->type;
    if (!is_op(instr, OP_IOTA) || !type_is_integer(type) || instr->shape->rank == 0) return false;
    uint64_t last = (uint64_t)instr->shape->dims[attr_int(instr, ATTR_IOTA_DIMENSION, 0)] - 1;
    return last >> (type_bits(type) - type_is_signed(type) - 1) <= 1;
}

static int64_t host_bytes(const Shape *shape) {
    return shape_elements(shape) * type_bytes(shape->type);
}

/* The elements that folding would compute, or -1 if it should not be done. */
static int64_t folding_work(const Instr *instr) {
    if (!op_has(instr->op, ELEMENTWISE | MOVES_DATA | HAS_BODY | CONTRACTS) || instr->op == OP_BROADCAST ||
        shape_is_tuple(instr->shape))
        return -1;
    int64_t count = shape_elements(instr->shape), largest = count, stored_bytes = 0;
    bool from_iota = false;
    for (int i = 0; i < instr->operand_count; i++) {
        const Instr *operand = instr->operands[i];
        if (!is_free_to_repeat(operand)) return -1;
        const Instr *source = operand->op == OP_BROADCAST ? operand->operands[0] : operand;
        from_iota |= source->op == OP_IOTA;
        if (source->op == OP_CONSTANT) stored_bytes += host_bytes(source->shape);
        largest = max64(largest, shape_elements(operand->shape));
    }
    if (largest > MAX_FOLDED_ELEMENTS || host_bytes(instr->shape) > max64(stored_bytes, SMALL_TABLE_BYTES))
        return -1;
    if (from_iota && !type_is_float(instr->shape->type) && count > SMALL_INDEX_ELEMENTS) return -1;
    if (instr->op == OP_SORT) return 20 * largest;
    bool windowed = op_has(instr->op, CONTRACTS) || instr->op == OP_REDUCE_WINDOW;
    if (op_has(instr->op, HAS_BODY) &&
        (op_has(instr->op, EXPANDED) || scalar_body_obstacle(attr_callee(instr, ATTR_TO_APPLY))))
        return -1;
    return windowed ? count * largest : largest * instr->operand_count;
}

/* The depth is at most three: the op, a broadcast, and what that repeats. */
static const void *evaluate(Arena *scratch, const Instr *instr) {
    if (instr->op == OP_CONSTANT) return instr->literal;
    const void **operands = NEW_ARRAY(scratch, const void *, instr->operand_count);
    for (int i = 0; i < instr->operand_count; i++) operands[i] = evaluate(scratch, instr->operands[i]);
    void *result = arena_alloc(scratch, (size_t)host_bytes(instr->shape), 1);
    Status status = interpret_instr(instr, operands, &result);
    if (status) fail(status);
    return result;
}

Instr *fold_constant(Builder *b, Instr *instr, int64_t *budget) {
    int64_t work = folding_work(instr);
    if (work < 0 || (work > *budget && work > SMALL_INDEX_ELEMENTS)) return NULL;
    *budget -= work;
    Arena *scratch = arena_child(builder_arena(b));
    const Shape *shape = shape_with_type(builder_arena(b), instr->shape, instr->shape->type);
    Instr *constant = build_constant(b, shape, evaluate(scratch, instr));
    arena_destroy(scratch);
    return constant;
}
