/* Merge sort. Runs double in each pass. A task merges a stretch of the output: on a CPU two whole runs, on a
 * GPU a few records, whose start in the two runs it finds by bisection. */
#include "backend/sort/sort.h"

enum { STRETCH = 8 };

/* Two neighbouring runs, [first, middle) and [middle, end). Without a half they are in the operands. */
typedef struct Runs {
    const Index *half, *first, *middle, *end;
} Runs;

static const Index *place_at(const Sorter *s, Value place) {
    return emit_variable(s->e, place, 0, max64(s->plan.capacity, s->plan.joins ? s->plan.extent : 0));
}

static Value record_in(const Sorter *s, const Runs *runs, const Index *place) {
    return runs->half ? record_load(s, runs->half, place) : make_record(s, place);
}

/* Where the first run stands once the output has reached `start`. It is at most 2^`pass` long. */
static const Index *bisect(const Sorter *s, const Runs *runs, const Index *start, const Index *pass) {
    Emitter *e = s->e;
    IndexPool *pool = e->pool;
    const Index *both = index_add(pool, start, runs->middle); /* the sum of the places in the two runs */
    Value low = emit_local(e, integer_type(e, 32, 1)), high = emit_local(e, integer_type(e, 32, 1));
    local_set(e, low, emit_index(e, index_max(pool, runs->first, index_sub(pool, both, runs->end)), 32));
    local_set(e, high, emit_index(e, index_min(pool, start, runs->middle), 32));
    Loop loop = loop_begin(e, index_constant(pool, 0), index_offset(pool, pass, 1));
    const Index *from = place_at(s, local_get(e, low)), *to = place_at(s, local_get(e, high));
    Branch open = if_begin(e, is_below(e, from, to));
    const Index *probe = index_div(pool, index_add(pool, from, to), 2);
    Value too_far = record_before(s, record_in(s, runs, index_offset(pool, index_sub(pool, both, probe), -1)),
                                  record_in(s, runs, probe));
    local_set(e, high, emit_select(e, too_far, emit_index(e, probe, 32), local_get(e, high)));
    local_set(e, low,
              emit_select(e, too_far, local_get(e, low), emit_index(e, index_offset(pool, probe, 1), 32)));
    if_end(e, &open);
    loop_end(e, &loop);
    return place_at(s, local_get(e, low));
}

/* A record of the second run goes first only if it is strictly before, which keeps the sort stable. */
static void merge_stretch(const Sorter *s, const Runs *runs, const Index *left, const Index *start,
                          const Index *end) {
    Emitter *e = s->e;
    IndexPool *pool = e->pool;
    LLVMBuilderRef b = e->builder;
    Value next = emit_local(e, integer_type(e, 32, 1));
    local_set(e, next, emit_index(e, left, 32));
    Loop loop = loop_begin(e, start, end);
    const Index *i = place_at(s, local_get(e, next)),
                *j = index_sub(pool, index_add(pool, loop.counter, runs->middle), i);
    const Index *last = index_offset(pool, runs->end, -1);
    Value from_first = record_load(s, runs->half, index_min(pool, i, last)),
          from_second = record_load(s, runs->half, index_min(pool, j, last));
    Value second_wins =
        LLVMBuildAnd(b, is_below(e, j, runs->end), record_before(s, from_second, from_first), "");
    Value takes_first = LLVMBuildAnd(b, is_below(e, i, runs->middle), LLVMBuildNot(b, second_wins, ""), "");
    record_store(s, index_not(pool, runs->half), loop.counter,
                 emit_select(e, takes_first, from_first, from_second));
    local_set(
        e, next,
        LLVMBuildAdd(b, local_get(e, next), LLVMBuildZExt(b, takes_first, integer_type(e, 32, 1), ""), ""));
    loop_end(e, &loop);
}

const Index *merge_sort(const Sorter *s, const Index *half, const Index *count) {
    Emitter *e = s->e;
    IndexPool *pool = e->pool;
    LLVMBuilderRef b = e->builder;
    Value last = emit_index(e, index_offset(pool, count, -1), 32), one = emit_integer(e, 32, 1);
    const Index *passes = emit_variable(
        e, LLVMBuildSub(b, emit_integer(e, 32, 32), emit_unary(e, OP_CLZ, TYPE_U32, last), ""), 0, 30);
    Loop pass = loop_begin(e, index_constant(pool, 0), passes);
    const Index *longest = e->target->gpu ? index_constant(pool, __builtin_ctz(STRETCH)) : passes;
    Value stretch_bits = emit_index(e, index_min(pool, index_offset(pool, pass.counter, 1), longest), 32);
    Value width = LLVMBuildShl(b, one, emit_index(e, pass.counter, 32), "");
    const Index *run = place_at(s, width),
                *stretch = emit_variable(e, LLVMBuildShl(b, one, stretch_bits, ""), 2, 1 << 30);

    /* Several lines lie a power of two apart, so no run holds records of two. */
    int64_t pitch = s->plan.pitch;
    Value last_place = emit_index(e, index_offset(pool, count, (s->plan.tile_lines - 1) * pitch - 1), 32);
    Shared task = shared_begin(
        s, emit_variable(e, LLVMBuildAdd(b, LLVMBuildLShr(b, last_place, stretch_bits, ""), one, ""), 1,
                         s->plan.capacity));
    Value first_output = LLVMBuildShl(b, emit_index(e, task.number, 32), stretch_bits, "");
    const Index *start = place_at(s, first_output);
    const Index *end =
        s->plan.tile_lines > 1 ? index_scale_add(pool, index_div(pool, start, pitch), pitch, count) : count;
    Runs runs = {index_mod(pool, index_add(pool, pass.counter, half), 2),
                 place_at(s, LLVMBuildAnd(b, first_output,
                                          LLVMBuildNeg(b, LLVMBuildAdd(b, width, width, ""), ""), ""))};
    runs.middle = index_min(pool, index_add(pool, runs.first, run), end);
    runs.end = index_min(pool, index_scale_add(pool, run, 2, runs.first), end);
    const Index *left = e->target->gpu ? bisect(s, &runs, start, pass.counter) : runs.first;
    merge_stretch(s, &runs, left, start, index_min(pool, index_add(pool, start, stretch), end));
    shared_end(s, &task);
    loop_end(e, &pass);
    return index_mod(pool, index_add(pool, passes, half), 2);
}

static const Index *bits_of(const Sorter *s, int64_t length) {
    return index_constant(s->e->pool, 64 - __builtin_clzll((uint64_t)length));
}

/* Finds by bisection which records of the two halves make the tile's part of the result, and merges those. */
const Index *merge_halves(const Sorter *s) {
    Emitter *e = s->e;
    IndexPool *pool = e->pool;
    const SortPlan *plan = &s->plan;
    const Index *zero = index_constant(pool, 0), *one = index_constant(pool, 1);
    Runs halves = {NULL, index_scale(pool, index_div(pool, s->first, plan->stretch), plan->stretch)};
    halves.middle = index_clamp(pool, index_offset(pool, halves.first, plan->stretch / 2), 0, plan->extent);
    halves.end = index_clamp(pool, index_offset(pool, halves.first, plan->stretch), 0, plan->extent);
    Shared side = shared_begin(s, index_constant(pool, 2));
    const Index *edge = index_add(pool, s->first, index_product(pool, side.number, s->count));
    emit_store(e, s->counters, side.number, NULL,
               emit_index(e, bisect(s, &halves, edge, bits_of(s, plan->stretch / 2)), 32));
    shared_end(s, &side);

    /* Even if the comparator is no order, the tile takes its count of records, and all of them exist. */
    const Index *left = place_at(s, emit_load(e, s->counters, zero, NULL));
    const Index *right = index_sub(pool, index_add(pool, s->first, halves.middle), left);
    const Index *taken = index_sub(pool, place_at(s, emit_load(e, s->counters, one, NULL)), left);
    Runs runs = {zero, zero, index_min(pool, index_max(pool, taken, zero), s->count), s->count};
    Shared each = shared_begin(s, s->count);
    const Index *in_second = index_sub(pool, each.number, runs.middle);
    Value position =
        emit_select(e, is_below(e, in_second, zero), emit_index(e, index_add(pool, left, each.number), 32),
                    emit_index(e, index_add(pool, right, in_second), 32));
    record_store(s, zero, each.number, make_record(s, emit_variable(e, position, 0, plan->extent - 1)));
    shared_end(s, &each);

    Shared task = shared_begin(s, index_div(pool, index_offset(pool, s->count, STRETCH - 1), STRETCH));
    const Index *start = index_scale(pool, task.number, STRETCH);
    merge_stretch(s, &runs, bisect(s, &runs, start, bits_of(s, plan->length)), start,
                  index_min(pool, index_offset(pool, start, STRETCH), s->count));
    shared_end(s, &task);
    return one;
}
