#include "passes/cost.h"

#include "ir/build.h"
#include "ir/index_map.h"

#include <math.h>

int64_t inner_elements(const Instr *instr) {
    int64_t dims[MAX_RANK], elements = 1;
    for (int d = op_inner_dims(instr, dims) - 1; d >= 0; d--) elements *= dims[d];
    return elements;
}

double body_work(const Computation *body) {
    double work = 0;
    FOR_EACH_INSTR (instr, body) work += instr_work(instr);
    return work;
}

double instr_work(const Instr *instr) {
    bool divides = instr->op == OP_DIVIDE || instr->op == OP_REMAINDER;
    if (divides && type_is_integer(instr->shape->type) && instr_splat(instr->operands[1]))
        return 4; /* a multiplication and shifts */
    switch (instr->op) {
    case OP_SQRT:
    case OP_RSQRT: return 8;
    case OP_EXP:
    case OP_LOG:
    case OP_TANH:
    case OP_LOGISTIC:
    case OP_ERF: return 16;
    case OP_DIVIDE: return 6;
    case OP_REDUCE:
    case OP_REDUCE_WINDOW:
        return (double)inner_elements(instr) * body_work(attr_callee(instr, ATTR_TO_APPLY));
    case OP_REDUCE_RANGE: /* it waits for its loads; longer ranges have been cut */
        return 50 + 16 * (double)min64(inner_elements(instr), 64);
    case OP_CONVOLUTION: return 2 * (double)inner_elements(instr);
    case OP_GATHER: return 2;
    case OP_COPY:
    case OP_STAGE:
    case OP_BITCAST_CONVERT: return 0;
    default:
        if (op_has(instr->op, EXPENSIVE)) return 50;
        return op_has(instr->op, ELEMENTWISE) ||
               (op_has(instr->op, MOVES_DATA) && !op_has(instr->op, VIEW) && instr->op != OP_DYNAMIC_SLICE);
    }
}

double memory_seconds(const Target *target, double bytes) {
    return bytes / target->bytes_per_second;
}

/* The target's rate counts a multiply-add as two, and few other operations pair up like that. */
double work_seconds(const Target *target, double operations) {
    return 2 * operations / target->flops_per_second;
}

/* A CPU's core alone gets more than its share of the bandwidth, and waking the others takes time. */
double kernel_seconds(const Target *target, Cost cost, double tasks) {
    double wake_seconds = target->gpu ? 0 : 1e-6, needed = target->processors / (target->gpu ? 1.0 : 2.0);
    double seconds = fmax(memory_seconds(target, cost.bytes), work_seconds(target, cost.operations));
    return target->launch_seconds + fmin(seconds * needed, seconds * fmax(1, needed / tasks) + wake_seconds);
}
