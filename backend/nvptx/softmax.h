/* A softmax taken block by block, on scores that a warp holds as a product's sums. */
#pragma once

#include "backend/nvptx/pipeline.h"

/* All values are locals. The arrays have one for each of a thread's rows. */
typedef struct Softmax {
    Product scores, mixed;
    Value unit;    /* `scores` times this are the block's logits */
    Value *shifts; /* subtracted from the logits: the running maximum, or a little less */
    Value *sums;   /* over the thread's own columns */
    Value moved;   /* whether the last block changed a shift */
    Value *decays; /* if so, what `mixed` has yet to be multiplied by */
} Softmax;

int softmax_rows(const Softmax *s);

Softmax softmax_begin(Emitter *e, Product scores, Product mixed);
void softmax_weigh(Emitter *e, const Softmax *s);         /* turns the logits into weights, in place */
void softmax_decay(Emitter *e, const Softmax *s);         /* before those weights are added to `mixed` */
void softmax_end(Emitter *e, const Softmax *s);           /* divides `mixed` by the sums */
Value softmax_sum(Emitter *e, const Softmax *s, int row); /* over all its columns */

Value reduce_row(Emitter *e, const Product *p, int row, Op op); /* over the thread's own columns */
/* Over each run of `lanes` threads, a power of two. All of them get the result. */
Value reduce_lanes(Emitter *e, Op op, Type type, Value value, int lanes);
