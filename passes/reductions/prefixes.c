/* A GPU's threads scan a line in steps, one after another. So where the lines are too few to fill the chip,
 * they are cut into parts: each part is scanned alone, and then joined by the total of the parts before it.
 */
#include "ir/plan/prefix.h"
#include "passes/reductions/reductions.h"
#include "passes/rewrite/rewrite.h"

enum {
    LEAST_ELEMENTS = 1 << 16, /* fewer are scanned in the time that two more launches take */
    PART_ALONG = 8192,
    LEAST_PART_ACROSS = 32,
};

/* The length of a part, or 0 to leave the lines whole. */
static int64_t part_wanted(const Target *target, const PrefixPlan *plan) {
    int64_t elements = plan->lines * plan->length, part = LEAST_PART_ACROSS;
    if (!prefix_is_wide(plan))
        return plan->lines < target->processors / 2 && plan->length >= LEAST_ELEMENTS ? PART_ALONG : 0;
    if (elements < LEAST_ELEMENTS || prefix_fills_across(target, plan, plan->lines, plan->length)) return 0;
    while (prefix_fills_across(target, plan, elements / (2 * part), INT64_MAX)) part *= 2;
    return part;
}

/* A divisor of the length that is near `wanted` and holds whole vectors, or else `wanted`. */
static int64_t choose_part(int64_t length, int64_t wanted) {
    for (int64_t part = wanted; part >= wanted / 4; part -= 8)
        if (length % part == 0) return part;
    return wanted;
}

static Instr *prefix_like(Builder *b, const Instr *prefix, Instr *x, int dimension) {
    Instr *like =
        build_like(b, prefix, x->shape->type, shape_dims(x->shape), (Instr *[]){x, prefix->operands[1]});
    attr_set_ints(like, ATTR_DIMENSIONS, INTS(dimension));
    return like;
}

Instr *split_prefix(const Target *target, Instr *prefix) {
    PrefixPlan plan = prefix_describe(prefix);
    int d = plan.dim, rank = plan.shape->rank;
    if (!target->gpu || plan.count > 1 || attr_is(prefix, ATTR_PLACE, "registers") || rank == MAX_RANK)
        return NULL;
    int64_t part = part_wanted(target, &plan);
    if (!part || part >= plan.length) return NULL;
    part = choose_part(plan.length, part);
    int64_t parts = ceil_div(plan.length, part), missing = parts * part - plan.length;
    Dims dims = {0}, others = dims_except(rank + 1, INTS(d + 1));
    for (int i = 0; i <= rank; i++)
        dims_push(&dims, i == d ? parts : i == d + 1 ? part : plan.shape->dims[i - (i > d)]);

    Builder b = builder_before(prefix);
    Computation *body = attr_callee(prefix, ATTR_TO_APPLY);
    bool backwards = attr_int(prefix, ATTR_IS_REVERSE, false);
    Instr *init = prefix->operands[1], *padded = build_pad(&b, prefix->operands[0], init, d, 0, missing, 0);
    Instr *cut = build_reshape(&b, padded, ints_of(&dims)), *alone = prefix_like(&b, prefix, cut, d + 1),
          *totals;
    /* With the totals known beforehand, the scan can join its parts as it stores them, but cannot drop
     * padding. */
    if (reducer_op(body) != OP_COUNT && !missing) {
        totals = build_reduce(&b, cut, init, INTS(d + 1), body);
    } else {
        Dims kept = dims_select(ints_of(&dims), ints_of(&others));
        int64_t last = backwards ? 0 : part - 1;
        totals = build_reshape(&b, build_slice(&b, alone, d + 1, last, last + 1, 1), ints_of(&kept));
    }
    int64_t shift = backwards ? -1 : 1;
    Instr *before = prefix_like(&b, prefix, build_pad(&b, totals, init, d, shift, -shift, 0), d);
    Instr *in_parts = split_prefix(target, before);
    before = build_broadcast(&b, in_parts ? in_parts : before, ints_of(&dims), ints_of(&others));
    Instr *joined = build_mapped(&b, body, (Instr *[]){before, alone}, ints_of(&dims));
    return build_slice(&b, build_reshape(&b, joined, shape_dims(padded->shape)), d, 0, plan.length, 1);
}
