/* A contract fusion with `place=cublas` is a call of the library instead of a kernel. It holds a dot of its
 * operands and nothing else. It keeps its tiling, so deleting the attribute gives the generated kernel. */
#pragma once

#include "ir/plan/fusion.h"

/* C = op(A) op(B) in the column-major terms of BLAS; op(A) is m by k. Sizes are in elements. */
typedef struct GemmMatrix {
    int operand; /* of the fusion; -1 for C */
    bool transposed;
    int64_t leading, batch_stride;
} GemmMatrix;

typedef struct Gemm {
    int64_t m, n, k, batch_count;
    GemmMatrix a, b, c;
} Gemm;

/* Of a dot or a convolution: --tf32 leaves alone one that asks for precision. */
bool may_use_tf32(const Options *options, const Instr *product);
bool fusion_calls_library(const Instr *instr);
bool gemm_takes_types(const Instr *dot);
/* Refuses, with the reason, a fusion or layouts that the library cannot be told about. */
MUST_USE Status gemm_read(Arena *scratch, const Target *target, const Instr *fusion, Gemm *gemm);
