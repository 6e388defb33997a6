/* The tiling of a contract fusion on a GPU. Besides the attributes of crew.h:
 *
 *   tile={m,n,k}
 *   swapped=true    the transposed product is computed
 *   phased=true     a convolution skips the holes of its dilated input (contraction.h)
 *   stages=N        tiles of each operand in shared memory
 *   blocks=N        of the grid; each takes every Nth tile
 *   group=N         tiles go down N rows before the next column, so that neighbours share operands
 *   cluster=N       blocks, one above the other, that load a tile of rhs together
 *   prefetch={l,r}  steps of each operand that are asked into the L2 while the kernel before still runs */
#pragma once

#include "ir/plan/gpu/crew.h"

typedef struct GpuContract {
    const Contraction *product;
    Crew crew;
    int m, n, k; /* of a tile */
    Ring ring;   /* feeds lhs, then rhs */
    Drain drain;
    int group;
    int64_t rows, columns; /* of the grid of tiles; a row has a tile for each block of a cluster */
    int64_t steps;         /* along k */
    int64_t prefetched[2];
    Launch launch;
} GpuContract;

Contraction contract_product(const Instr *fusion); /* as `swapped=` and `phased=` say */

/* Operands have one type, except that `align-contractions` may leave a dot of an f32 with a bf16. Tensor
 * cores multiply that in bf16, with the f32 as their lhs. */
Type contract_operand_type(const Instr *instr);
bool contract_has_wide(const Contraction *product, Side side);

/* The product must outlive the matrix. */
Matrix contract_operand_matrix(const Instr *fusion, const Contraction *product, Side side);
Matrix contract_result_matrix(const Instr *fusion, const Contraction *product);

MUST_USE Status gpu_contract_read(Arena *arena, const Target *target, const Instr *fusion, GpuContract *plan);
