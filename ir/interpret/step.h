/* What the interpreter's driver gives each family of ops. Faults are raised with `fail`. */
#pragma once

#include "ir/ir.h"

#include <string.h>

enum { MAX_ELEMENT_BYTES = 16 };

typedef struct Interpreter Interpreter;
typedef struct Frame Frame; /* the state of one computation; computations never call themselves */

/* A leaf's value, row-major. It does not change once its instruction has run. */
typedef struct Array {
    const Shape *shape;
    char *data;
    size_t width; /* of an element, in bytes */
    int64_t count;
    struct Block *block; /* holds `data` and counts its references; NULL if that is borrowed */
} Array;

/* One instruction, with the leaves of all its operands and of its result. */
typedef struct Step {
    Interpreter *interpreter;
    const Instr *instr;
    Array *in, *out;
    int in_count, out_count;
} Step;

static inline char *element_at(const Array *array, int64_t position) {
    return array->data + (size_t)position * array->width;
}

static inline void copy_element(const Array *to, int64_t target, const Array *from, int64_t source) {
    memcpy(element_at(to, target), element_at(from, source), to->width);
}

/* driver.c. Temporaries are zeroed, and last until the step ends. */
void *step_temporary(const Step *step, int64_t count, size_t size);
#define TEMPORARY(step, T, count) ((T *)step_temporary(step, count, sizeof(T)))
Arena *step_arena(const Step *step);
Frame *step_frame(const Step *step, const Computation *computation);
/* Applies a computation to scalars. The results may overwrite the arguments. */
void frame_apply(Frame *frame, char *const *arguments, char *const *results);

/* positions.c. A position counts elements in row-major order. */
typedef struct Positions {
    int64_t count;
    int64_t *at;
} Positions;

void row_major_strides(const Shape *shape, int64_t *strides);
bool next_coordinate(int rank, const int64_t *dims, int64_t *at); /* false when it wraps around to zeros */
/* Of each point of a box, in row-major order. */
Positions box_positions(const Step *step, int rank, const int64_t *dims, const int64_t *strides);
/* Of the points of `shape` that are zero outside `dimensions`; the last one listed runs fastest. */
Positions positions_along(const Step *step, const Shape *shape, Ints dimensions);
Positions positions_across(const Step *step, const Shape *shape, Ints dimensions); /* along all the others */
/* Where tap `tap` of the window at `at` falls in an input of extent `size`; -1 on padding. */
int64_t window_source(const WindowDim *window, int64_t size, int64_t at, int64_t tap);
int64_t index_at(const Array *indices, int64_t position); /* a u64 saturates */

/* elementwise.c */
typedef long double _Complex Complex;
Complex complex_load(Type type, const void *element);        /* of any type */
void complex_store(Type type, void *element, Complex value); /* a real type takes the real part */
int total_order(Type type, const void *a, const void *b);    /* negative, zero or positive */

/* The ops. Each fills `step->out`, which the driver has allocated. */
typedef void Evaluator(const Step *step);
Evaluator eval_elementwise, eval_bitcast_convert;
Evaluator eval_iota, eval_view, eval_pad, eval_concatenate, eval_dynamic_slice, eval_dynamic_update_slice;
Evaluator eval_bitcast, eval_gather, eval_scatter;
Evaluator eval_map, eval_reduce, eval_reduce_window, eval_reduce_range, eval_prefix, eval_select_and_scatter,
    eval_sort, eval_topk, eval_distribute;
Evaluator eval_dot, eval_convolution;
Evaluator eval_fft, eval_triangular_solve, eval_cholesky, eval_batch_norm, eval_rng_bit_generator;
