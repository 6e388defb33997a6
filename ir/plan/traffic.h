/* What one launch of a kernel moves and computes. */
#pragma once

#include "ir/plan/access.h"

typedef struct Traffic {
    int64_t bytes_read, bytes_written; /* distinct bytes of its operands and results, padding apart */
    int64_t flops;                     /* each arithmetic op once for each element; a multiply-add is two */
    bool bound;                        /* the bytes are an upper bound */
    double extra_work; /* in simple operations: what expensive functions and sorting take beyond `flops` */
} Traffic;

void traffic_add(Traffic *sum, Traffic part, int64_t times);          /* saturates */
double traffic_seconds(const Target *target, Traffic traffic);        /* on the whole machine */
bool traffic_is_worth_threads(const Target *target, Traffic traffic); /* of a CPU */

/* Of a fusion. Anything else that writes buffers is taken to move all of its operands and results. */
Traffic kernel_traffic(Arena *scratch, const Instr *instr);
/* Of a fusion's second launch: the workspace and the epilogue. Leaves that of the first in `whole`. */
Traffic take_combining_traffic(Arena *scratch, const Instr *fusion, Traffic *whole);

bool operand_is_read_whole(IndexPool *pool, const Instr *fusion, int operand); /* true only if it surely is */

/* How many distinct elements of an array the accesses touch. If data decides that, or counting would take too
 * long, it is an upper bound and `*bound` is set. */
int64_t footprint(IndexPool *pool, Ints dims, AccessList accesses, bool *bound);
