/* A set of an array's dimensions, counted through as one number. */
#pragma once

#include "ir/index_map.h"

typedef uint64_t DimSet; /* bit d stands for dimension d */

static inline DimSet dim_bit(int64_t d) {
    return d < 0 ? 0 : (DimSet)1 << d;
}

DimSet dims_listed(Ints dims);
DimSet dims_outside(const Shape *shape, DimSet set);
int64_t dims_size(const Shape *shape, DimSet set);
/* Of the dimensions that follow `d`: how many lines along `d` lie side by side in row-major order. */
static inline int64_t dims_size_after(const Shape *shape, int d) {
    return dims_size(shape, ~(dim_bit(d + 1) - 1));
}

/* Sets the coordinates in `set` to the digits of `flat`, row-major. */
void dims_fill(IndexPool *pool, const Shape *shape, DimSet set, const Index *flat, const Index **at);
/* The element at `position` along `dim`, in the line that the other dimensions number. */
Coord line_element(IndexPool *pool, const Shape *shape, int dim, const Index *line, const Index *position);
