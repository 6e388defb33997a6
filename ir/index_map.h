/* Each op's index map: which elements of its operands one element of its result is made from. */
#pragma once

#include "ir/index.h"
#include "ir/ir.h"

/* The index maps of dynamic-slice, dynamic-update-slice, gather and scatter depend on data. `fetch` gives
 * the integer `value[at]` clamped to [lo, hi], as an expression. It reads only where `guard` holds, and
 * lies in [lo, hi] everywhere. */
typedef struct Mapper {
    IndexPool *pool;
    const Index *(*fetch)(void *context, Instr *value, Coord at, const Index *guard, int64_t lo, int64_t hi);
    void *context;
} Mapper;

/* An element of an operand. Where `guard` is false it plays no part, and `at` may be out of range. */
typedef struct Read {
    Coord at;
    const Index *guard; /* the op's own condition alone; never NULL */
} Read;

/* The extents that an op loops over for each result element: a reduce's reduced dimensions in increasing
 * order, a reduce-window's window, a dot's contracting dimensions as listed, a convolution's window and
 * then its input features. For a reduce-range, the mean length if its ranges cover the array. None for the
 * other ops. Returns their number. */
int op_inner_dims(const Instr *instr, int64_t dims[MAX_RANK]);

/* What the result at `at`, wanted where `guard` holds, reads of an operand, at position `inner` of the inner
 * loop. For elementwise ops, those that move data, reduce, reduce-window, dot and convolution. The guards of
 * the data operands of pad, concatenate and dynamic-update-slice are disjoint and cover the result. Not for
 * the operands that hold indices, which are read through `fetch`. */
Read op_read(const Mapper *mapper, const Instr *instr, int operand, Coord at, Coord inner,
             const Index *guard);
bool op_operand_is_index(const Instr *instr, int operand);

/* Where the operand's element `at` lands in the result: for elementwise ops, reshape, transpose and reverse,
 * and for the update of a dynamic-update-slice. */
Coord op_write(const Mapper *mapper, const Instr *instr, Coord at);

/* The rows of its arrays that a reduce-range combines for the element `at`. */
typedef struct RowRange {
    const Index *start, *end;
} RowRange;

RowRange range_rows(const Mapper *mapper, const Instr *instr, Coord at, const Index *guard);

/* Where a scatter's update element `at` lands. The guard is false if its window is out of range. */
Read scatter_target(const Mapper *mapper, const Instr *scatter, Coord at, const Index *guard);

/* The element of an array of extents `to` that has the same row-major position as `at` has in `from`. */
Coord coord_reshape(IndexPool *pool, Ints from, Ints to, Coord at);
/* New variables that range over `dims`. */
Coord coord_variables(IndexPool *pool, Ints dims);
/* The shape that an instruction's coordinates index: its own, or its first element's if it has several. */
const Shape *instr_array_shape(const Instr *instr);
