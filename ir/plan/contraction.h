/* Any dot or convolution as a batch of matrix products:
 *
 *   result(b, m, n) = sum over k of lhs(b, m, k) * rhs(b, k, n)
 *
 * Each of the four axes is a number written in digits, the most significant first. For a convolution, b is
 * the group, m the output's batch and position, n the output feature within the group, and k the window and
 * then the input feature. Where a read's guard is false, as in padding, the element counts as zero. */
#pragma once

#include "ir/index_map.h"

typedef struct Digit {
    int64_t extent; /* above 1 */
    int dim;        /* of the result; for k, of `op_inner_dims` */
    int64_t weight; /* one step of the digit is this many steps of the dimension */
} Digit;

/* A caller may reorder the digits, or move one from m or n to the batch. */
typedef struct Axis {
    int64_t size; /* the product of the extents */
    int count;
    Digit digits[MAX_RANK + 1];
} Axis;

typedef enum Side { LHS, RHS } Side;

typedef struct Contraction {
    Instr *instr;
    Axis batch, m, n, k;
    bool phased;  /* see `contraction_in_phases` */
    bool swapped; /* lhs is the instruction's second operand */
} Contraction;

Contraction contraction_of(Instr *instr);              /* a reduce is one with only m and k */
Contraction contraction_swapped(const Contraction *c); /* the transposed product: m and n trade places */
/* A convolution whose input is dilated by s multiplies mostly holes. This moves the output's position modulo
 * s, its phase, into the batch, and leaves in k only the taps that meet elements. Other contractions are
 * unchanged. */
Contraction contraction_in_phases(const Contraction *c);
Instr *contraction_operand(const Contraction *c, Side side);
const Axis *contraction_free_axis(const Contraction *c, Side side); /* m for lhs, n for rhs */
int64_t contraction_flops(const Instr *instr);                      /* products with padding included */

void axis_append(Axis *axis, Digit digit); /* as the least significant; drops an extent of 1 */
Digit axis_remove(Axis *axis, int position);

/* A position on an axis, digit by digit. It may lie past the end; then its guard is false. */
typedef struct Position {
    Coord digits;
    const Index *guard; /* never NULL */
} Position;

Position axis_position(IndexPool *pool, const Axis *axis, const Index *flat); /* `flat` is never negative */
Position axis_position_of_digits(IndexPool *pool, const Axis *axis, Coord digits);

/* The element of an operand, or of the result. The guard includes those of the positions. */
Read contraction_read(const Mapper *mapper, const Contraction *c, Side side, Position batch, Position free,
                      Position k);
Read contraction_write(const Mapper *mapper, const Contraction *c, Position batch, Position m, Position n);

/* Whether the phase has the tap at `k`. Where s does not divide the window, some have fewer than others. */
const Index *contraction_has_tap(IndexPool *pool, const Contraction *c, Position batch, Position k);

/* The same from flat positions. */
Read contraction_lhs(const Mapper *mapper, const Contraction *c, const Index *b, const Index *m,
                     const Index *k);
Read contraction_rhs(const Mapper *mapper, const Contraction *c, const Index *b, const Index *k,
                     const Index *n);
Read contraction_result(const Mapper *mapper, const Contraction *c, const Index *b, const Index *m,
                        const Index *n);
