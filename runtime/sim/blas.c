/* Computes C = alpha op(A) op(B) from the arguments alone, as cuBLAS's manual defines them: matrices are
 * column-major, so element (row, column) of batch b lies at b * stride + column * ld + row. Each column moves
 * by a driver call of its own, so a wrong size or stride is caught as an access out of bounds. */
#include "runtime/sim/blas.h"

#include <stdlib.h>

#include "runtime/sim/numbers.h"
#include "runtime/sim/sim.h"

struct cublasContext {
    CUstream stream;
};

typedef struct {
    const Type *type;
    int rows, columns, ld;
    long long stride;
    const void *base;
    unsigned char *elements; /* of one batch, without gaps */
} Matrix;

static const Type *find_type(int code) {
    static const TypeId ids[] = {[CUDA_R_32F] = T_f32, [CUDA_R_64F] = T_f64, [CUDA_R_16F] = T_f16,
                                 [CUDA_R_8I] = T_s8,   [CUDA_R_32I] = T_s32, [CUDA_R_16BF] = T_bf16};
    return code >= 0 && code <= CUDA_R_16BF && ids[code] ? &sim_types[ids[code]] : NULL;
}

/* The manual's table of the types that go together. */
static bool types_agree(int input, int output, int compute) {
    bool half = input == CUDA_R_16F || input == CUDA_R_16BF;
    switch (compute) {
    case CUBLAS_COMPUTE_32F:
        return output == CUDA_R_32F ? half || input == CUDA_R_32F || input == CUDA_R_8I
                                    : half && output == input;
    case CUBLAS_COMPUTE_32F_FAST_TF32: return input == CUDA_R_32F && output == CUDA_R_32F;
    case CUBLAS_COMPUTE_64F: return input == CUDA_R_64F && output == CUDA_R_64F;
    case CUBLAS_COMPUTE_32I: return input == CUDA_R_8I && output == CUDA_R_32I;
    default: return false;
    }
}

static bool move_batch(CUstream stream, const Matrix *matrix, int batch, bool upload) {
    const Driver *driver = sim_driver(80); /* every chip's table has the same copies */
    size_t width = type_bytes(matrix->type), column_bytes = width * (size_t)matrix->rows;
    for (long long column = 0; column < matrix->columns && column_bytes; column++) {
        CUdeviceptr there =
            (uintptr_t)matrix->base + width * (size_t)(batch * matrix->stride + column * matrix->ld);
        void *here = matrix->elements + (size_t)column * column_bytes;
        if (upload ? driver->cuMemcpyHtoDAsync(there, here, column_bytes, stream)
                   : driver->cuMemcpyDtoHAsync(here, there, column_bytes, stream))
            return false;
    }
    return !driver->cuStreamSynchronize(stream);
}

static double decode(const Type *type, const void *element) {
    uint64_t bits = 0;
    memcpy(&bits, element, type_bytes(type));
    return type->kind == KIND_FLOAT ? float_decode(type, bits)
                                    : (double)(int64_t)widen(type_width(type), bits);
}

static double element_of(const Matrix *matrix, bool transposed, size_t row, size_t column) {
    size_t position = transposed ? row * (size_t)matrix->rows + column : column * (size_t)matrix->rows + row;
    return decode(matrix->type, matrix->elements + position * type_bytes(matrix->type));
}

static void truncate_to_tf32(Matrix *matrix) {
    uint32_t *words = (uint32_t *)matrix->elements;
    for (size_t i = 0; i < (size_t)matrix->rows * (size_t)matrix->columns; i++) words[i] &= ~0x1FFFu;
}

static void multiply(const Matrix *a, int op_a, const Matrix *b, int op_b, int k, double alpha, Matrix *c) {
    unsigned char *next = c->elements;
    for (size_t column = 0; column < (size_t)c->columns; column++) {
        for (size_t row = 0; row < (size_t)c->rows; row++, next += type_bytes(c->type)) {
            double sum = 0;
            for (size_t i = 0; i < (size_t)k; i++)
                sum += element_of(a, op_a, row, i) * element_of(b, op_b, i, column);
            uint64_t bits = c->type->kind == KIND_FLOAT
                                ? float_encode(c->type, alpha * sum, ROUND_NEAREST_EVEN, false)
                                : (uint64_t)(int64_t)(alpha * sum);
            memcpy(next, &bits, type_bytes(c->type));
        }
    }
}

static int gemm(CublasHandle handle, int op_a, int op_b, int m, int n, int k, const void *alpha,
                const void *a, int a_type, int lda, long long stride_a, const void *b, int b_type, int ldb,
                long long stride_b, const void *beta, void *c, int c_type, int ldc, long long stride_c,
                int batch_count, int compute_type, int algorithm) {
    if ((op_a | op_b) & ~CUBLAS_OP_T || (m | n | k | batch_count) < 0) return CUBLAS_STATUS_INVALID_VALUE;
    if (a_type != b_type || !types_agree(a_type, c_type, compute_type) || algorithm != CUBLAS_GEMM_DEFAULT ||
        (compute_type == CUBLAS_COMPUTE_32I && (lda | ldb) % 4))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    const Type *scale = find_type(c_type == CUDA_R_64F || c_type == CUDA_R_32I ? c_type : CUDA_R_32F);
    if (decode(scale, beta) != 0) return CUBLAS_STATUS_NOT_SUPPORTED;
    Matrix matrices[3] = {{find_type(a_type), op_a ? k : m, op_a ? m : k, lda, stride_a, a},
                          {find_type(b_type), op_b ? n : k, op_b ? k : n, ldb, stride_b, b},
                          {find_type(c_type), m, n, ldc, stride_c, c}};
    int status = CUBLAS_STATUS_SUCCESS;
    for (Matrix *matrix = matrices; matrix < matrices + 3 && !status; matrix++) {
        if (matrix->ld < matrix->rows || matrix->ld < 1)
            status = CUBLAS_STATUS_INVALID_VALUE;
        else if (!(matrix->elements =
                       calloc((size_t)matrix->rows * (size_t)matrix->columns + 1, type_bytes(matrix->type))))
            status = CUBLAS_STATUS_ALLOC_FAILED;
    }
    for (int batch = 0; batch < batch_count && !status; batch++) {
        bool moved = move_batch(handle->stream, &matrices[0], batch, false) &&
                     move_batch(handle->stream, &matrices[1], batch, false);
        for (int i = 0; i < 2 && compute_type == CUBLAS_COMPUTE_32F_FAST_TF32; i++)
            truncate_to_tf32(&matrices[i]);
        if (moved) multiply(&matrices[0], op_a, &matrices[1], op_b, k, decode(scale, alpha), &matrices[2]);
        if (!moved || !move_batch(handle->stream, &matrices[2], batch, true))
            status = CUBLAS_STATUS_EXECUTION_FAILED;
    }
    for (int i = 0; i < 3; i++) free(matrices[i].elements);
    return status;
}

static int create(CublasHandle *handle) {
    return (*handle = calloc(1, sizeof **handle)) ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_ALLOC_FAILED;
}

static int destroy(CublasHandle handle) {
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

static int set_math_mode(CublasHandle handle, int mode) {
    (void)handle;
    return mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION ? CUBLAS_STATUS_NOT_SUPPORTED
                                                                    : CUBLAS_STATUS_SUCCESS;
}

static int set_stream(CublasHandle handle, CUstream stream) {
    handle->stream = stream;
    return CUBLAS_STATUS_SUCCESS;
}

static int set_workspace(CublasHandle handle, void *workspace, size_t bytes) {
    (void)handle, (void)bytes;
    return (uintptr_t)workspace % 256 ? CUBLAS_STATUS_INVALID_VALUE : CUBLAS_STATUS_SUCCESS;
}

const Cublas sim_cublas = {create, destroy, set_math_mode, set_stream, set_workspace, gemm};
