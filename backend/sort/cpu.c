/* What a CPU does better another way. A merge or a radix pass waits at every record for the one before; these
 * keep several chains going. */
#include "backend/sort/sort.h"

enum { RANKED_LANES = 16 };

/* Each record goes to the place that is the number of records before it: quadratic, but whole vectors of
 * comparisons and no branch. */
const Index *cpu_rank_sort(const Sorter *s, const Index *count) {
    Emitter *e = s->e;
    IndexPool *pool = e->pool;
    const Index *zero = index_constant(pool, 0), *one = index_constant(pool, 1);
    int lanes = (int)min64(RANKED_LANES, round_up(count->hi, 4));
    LLVMTypeRef type = integer_type(e, 64, lanes);
    Loop block = loop_begin(e, zero, index_div(pool, index_offset(pool, count, lanes - 1), lanes));
    const Index *first = index_scale(pool, block.counter, lanes),
                *place = index_add(pool, first, index_lane(pool, lanes));
    Value own = emit_load(e, s->records, record_offset(s, zero, place),
                          index_below(pool, index_sub(pool, place, count), 0));
    Value ranks = emit_local(e, type);
    local_set(e, ranks, LLVMConstNull(type));
    Loop other = loop_begin(e, zero, count);
    Value before = record_before(s, emit_splat(e, record_load(s, zero, other.counter), lanes), own);
    local_set(e, ranks,
              LLVMBuildAdd(e->builder, local_get(e, ranks), LLVMBuildZExt(e->builder, before, type, ""), ""));
    loop_end(e, &other);

    emit_store(e, s->counters, index_lane(pool, lanes), NULL,
               LLVMBuildTrunc(e->builder, local_get(e, ranks), integer_type(e, 32, lanes), ""));
    Loop lane =
        loop_begin(e, zero, index_min(pool, index_constant(pool, lanes), index_sub(pool, count, first)));
    const Index *rank = emit_variable(e, emit_load(e, s->counters, lane.counter, NULL), 0, count->hi - 1);
    record_store(s, one, rank, record_load(s, zero, index_add(pool, first, lane.counter)));
    loop_end(e, &lane);
    loop_end(e, &block);
    return one;
}

/* Each pass has two rows of counters: where each digit's records go on from the front, and from the back. */
static const Index *counter_of(const Sorter *s, const Index *pass, int end, const Index *digit) {
    IndexPool *pool = s->e->pool;
    return index_scale_add(pool, index_offset(pool, index_scale(pool, pass, 2), end), RADIX, digit);
}

/* Adds `step` to the counter, and gives what it was. */
static Value advance(const Sorter *s, const Index *pass, int end, Value record, int step) {
    Emitter *e = s->e;
    return emit_atomic(e, OP_ADD, s->counters, counter_of(s, pass, end, record_digit(s, record, pass)),
                       emit_integer(e, 32, step));
}

/* Visits the records from both ends towards the middle. */
static void from_both_ends(const Sorter *s, const Index *half, const Index *pass,
                           void (*visit)(const Sorter *s, const Index *half, const Index *pass, int end,
                                         Value record)) {
    Emitter *e = s->e;
    int64_t length = s->plan.length;
    Loop loop = loop_times(e, length / 2);
    Value front = record_load(s, half, loop.counter);
    Value back = record_load(s, half, index_sub(e->pool, index_constant(e->pool, length - 1), loop.counter));
    visit(s, half, pass, 0, front);
    visit(s, half, pass, 1, back);
    loop_end(e, &loop);
    if (length % 2) visit(s, half, pass, 0, record_load(s, half, index_constant(e->pool, length / 2)));
}

static void count_record(const Sorter *s, const Index *half, const Index *passes, int end, Value record) {
    (void)half;
    for (int pass = 0; pass < passes->lo; pass++)
        advance(s, index_constant(s->e->pool, pass), end, record, 1);
}

static void move_record(const Sorter *s, const Index *half, const Index *pass, int end, Value record) {
    Value place = advance(s, pass, end, record, end ? -1 : 1);
    record_store(s, index_not(s->e->pool, half), emit_variable(s->e, place, 0, s->plan.length - 1), record);
}

/* Turns a pass's counts into the first and the last place of each digit. */
static void find_places(const Sorter *s, const Index *pass) {
    Emitter *e = s->e;
    Value sum = emit_local(e, integer_type(e, 32, 1));
    local_set(e, sum, emit_integer(e, 32, 0));
    Loop digit = loop_times(e, RADIX);
    const Index *front = counter_of(s, pass, 0, digit.counter), *back = counter_of(s, pass, 1, digit.counter);
    Value count = LLVMBuildAdd(e->builder, emit_load(e, s->counters, front, NULL),
                               emit_load(e, s->counters, back, NULL), "");
    emit_store(e, s->counters, front, NULL, local_get(e, sum));
    local_set(e, sum, LLVMBuildAdd(e->builder, local_get(e, sum), count, ""));
    emit_store(e, s->counters, back, NULL,
               LLVMBuildSub(e->builder, local_get(e, sum), emit_integer(e, 32, 1), ""));
    loop_end(e, &digit);
}

/* One pass counts every digit. A byte in which all keys agree, as the high ones of small integers do, is
 * skipped. */
const Index *cpu_radix_sort(const Sorter *s) {
    enum { CLEARED = 16 };
    Emitter *e = s->e;
    IndexPool *pool = e->pool;
    int passes = s->plan.key_bits / 8;
    const Index *zero = index_constant(pool, 0);
    Loop clear = loop_times(e, (int64_t)2 * passes * RADIX / CLEARED);
    emit_store(e, s->counters, index_scale_add(pool, clear.counter, CLEARED, index_lane(pool, CLEARED)), NULL,
               emit_integer(e, 32, 0));
    loop_end(e, &clear);
    from_both_ends(s, zero, index_constant(pool, passes), count_record);

    Value current = emit_local(e, integer_type(e, 32, 1));
    local_set(e, current, emit_integer(e, 32, 0));
    Loop pass = loop_times(e, passes);
    const Index *half = emit_variable(e, local_get(e, current), 0, 1), *alike = zero;
    const Index *digit = record_digit(s, record_load(s, half, zero), pass.counter);
    for (int end = 0; end < 2; end++) {
        Value count = emit_load(e, s->counters, counter_of(s, pass.counter, end, digit), NULL);
        alike = index_add(pool, alike, emit_variable(e, count, 0, s->plan.length));
    }
    Branch differ = if_begin(e, emit_condition(e, index_below(pool, alike, s->plan.length)));
    find_places(s, pass.counter);
    from_both_ends(s, half, pass.counter, move_record);
    local_set(e, current, emit_index(e, index_not(pool, half), 32));
    if_end(e, &differ);
    loop_end(e, &pass);
    return emit_variable(e, local_get(e, current), 0, 1);
}
