/* Reads the library's arguments off the index expressions: each of the three offsets must be linear in batch,
 * row and column, with one of the latter two contiguous. */
#include "ir/plan/gemm.h"

#include "ir/layout/storage.h"
#include "ir/plan/contraction.h"

#include <string.h>

bool may_use_tf32(const Options *options, const Instr *product) {
    const char *precision = attr_text(product, ATTR_OPERAND_PRECISION);
    return options->tf32 && !(precision && strcasestr(precision, "high"));
}

bool fusion_calls_library(const Instr *instr) {
    return instr->op == OP_FUSION && attr_is(instr, ATTR_PLACE, "cublas");
}

bool gemm_takes_types(const Instr *dot) {
    Type input = dot->operands[0]->shape->type, output = dot->shape->type;
    if (dot->operands[1]->shape->type != input) return false;
    if (input == TYPE_F16 || input == TYPE_BF16) return output == input || output == TYPE_F32;
    return output == input && (input == TYPE_F32 || input == TYPE_F64);
}

typedef struct Variables {
    const Index *batch, *row, *column;
} Variables;

static bool read_matrix(IndexPool *pool, const Shape *shape, Coord at, Variables v, GemmMatrix *matrix) {
    const Index *offset = layout_offset(pool, shape, at), *rest = offset;
    const Index *variables[] = {v.batch, v.row, v.column};
    int64_t strides[3] = {0};
    for (int i = 0; i < 3; i++) {
        if (!index_is_constant(variables[i]) && !index_stride(offset, variables[i], &strides[i]))
            return false;
        rest = index_scale_add(pool, variables[i], -strides[i], rest);
    }
    matrix->transposed = strides[1] != 1;
    matrix->batch_stride = strides[0];
    matrix->leading = strides[matrix->transposed ? 1 : 2];
    return rest == index_constant(pool, 0) && (strides[1] == 1 || strides[2] == 1) && strides[0] >= 0 &&
           matrix->leading > (matrix->transposed ? v.column : v.row)->hi && matrix->leading <= INT32_MAX;
}

static bool read_oriented(IndexPool *pool, const Instr *fusion, const Contraction *c, Gemm *gemm) {
    *gemm = (Gemm){c->m.size, c->n.size, c->k.size, c->batch.size};
    gemm->a.operand = contraction_operand(c, LHS)->parameter;
    gemm->b.operand = contraction_operand(c, RHS)->parameter;
    gemm->c.operand = -1;
    const Index *b = index_variable(pool, "b", 0, gemm->batch_count - 1, NULL),
                *m = index_variable(pool, "m", 0, gemm->m - 1, NULL);
    const Index *n = index_variable(pool, "n", 0, gemm->n - 1, NULL),
                *k = index_variable(pool, "k", 0, gemm->k - 1, NULL);
    const Mapper mapper = {pool};
    Coord result = contraction_write(&mapper, c, axis_position(pool, &c->batch, b),
                                     axis_position(pool, &c->m, m), axis_position(pool, &c->n, n))
                       .at;
    return (gemm->m | gemm->n | gemm->k | gemm->batch_count) <= INT32_MAX &&
           read_matrix(pool, fusion->shape, result, (Variables){b, m, n}, &gemm->c) && !gemm->c.transposed &&
           read_matrix(pool, fusion->operands[gemm->a.operand]->shape,
                       contraction_lhs(&mapper, c, b, m, k).at, (Variables){b, m, k}, &gemm->a) &&
           read_matrix(pool, fusion->operands[gemm->b.operand]->shape,
                       contraction_rhs(&mapper, c, b, k, n).at, (Variables){b, k, n}, &gemm->b);
}

Status gemm_read(Arena *scratch, const Target *target, const Instr *fusion, Gemm *gemm) {
    Instr *dot = fusion_body(fusion)->root;
    if (!target->gpu || dot->op != OP_DOT || dot->operands[0]->op != OP_PARAMETER ||
        dot->operands[1]->op != OP_PARAMETER || !gemm_takes_types(dot))
        return input_error(fusion->location,
                           "cuBLAS runs only a plain dot of floats on a GPU, which '%s' is not",
                           fusion->name);
    /* A result that runs along n is the product of the transposes, in the other order. */
    IndexPool *pool = index_pool_create(scratch);
    Contraction straight = contraction_of(dot), swapped = contraction_swapped(&straight);
    if (read_oriented(pool, fusion, &straight, gemm) || read_oriented(pool, fusion, &swapped, gemm))
        return OK;
    return input_error(fusion->location, "the layouts of '%s' are not matrices that cuBLAS can read",
                       fusion->name);
}
