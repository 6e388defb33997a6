/* A GPU's stable ordering of a tile by one digit, and what is made of it: a radix sort within the block, and
 * a distribute. Each warp takes one part of the tile and has a row of counters of its own, so that elements
 * with equal digits keep their order. Places past the end have the last digit, and so stay at the end. */
#include "backend/sort/sort.h"

/* The rows of counters that follow the warps'. The last two are a distribute's. */
enum { STARTS, NEXT_IN_LINE, DISTANCES };
enum { DIGIT_BITS = 8, CLEARED = 4 };

static int warp_count(const Sorter *s) {
    return s->e->launch.threads / s->e->target->warp_size;
}

static const Index *counter(const Sorter *s, int64_t row, const Index *digit) {
    return index_offset(s->e->pool, digit, row * RADIX);
}

static const Index *own_counter(const Sorter *s, const Index *digit) {
    IndexPool *pool = s->e->pool;
    return index_scale_add(pool, index_div(pool, s->e->thread, s->e->target->warp_size), RADIX, digit);
}

static Value get(const Sorter *s, int row, const Index *digit) {
    return emit_load(s->e, s->counters, counter(s, warp_count(s) + row, digit), NULL);
}

static void set(const Sorter *s, int row, const Index *digit, Value value) {
    emit_store(s->e, s->counters, counter(s, warp_count(s) + row, digit), NULL, value);
}

static Value add(const Sorter *s, Value a, Value b) {
    return LLVMBuildAdd(s->e->builder, a, b, "");
}

static int64_t trip_count(const Sorter *s) {
    return ceil_div(s->plan.length, s->e->launch.threads);
}

/* Where the thread is in the tile, on one trip of its warp along its part. */
static const Index *own_place(const Sorter *s, const Index *trip) {
    Emitter *e = s->e;
    int warp_size = e->target->warp_size;
    trip = index_scale_add(e->pool, index_div(e->pool, e->thread, warp_size), trip_count(s), trip);
    return index_scale_add(e->pool, trip, warp_size, index_mod(e->pool, e->thread, warp_size));
}

static const Index *digit_or_last(const Sorter *s, const Index *exists, Value digit) {
    Emitter *e = s->e;
    return emit_variable(e, emit_select(e, emit_condition(e, exists), digit, emit_integer(e, 32, RADIX - 1)),
                         0, RADIX - 1);
}

static void clear_counters(const Sorter *s) {
    Emitter *e = s->e;
    const Index *lane = index_mod(e->pool, e->thread, e->target->warp_size);
    const Index *digits = index_scale_add(e->pool, lane, CLEARED, index_lane(e->pool, CLEARED));
    for (int first = 0; first < RADIX; first += CLEARED * e->target->warp_size)
        emit_store(e, s->counters, own_counter(s, index_offset(e->pool, digits, first)), NULL,
                   emit_integer(e, 32, 0));
    emit_warp_barrier(e);
}

static void count_digit(const Sorter *s, const Index *digit) {
    emit_atomic(s->e, OP_ADD, s->counters, own_counter(s, digit), emit_integer(s->e, 32, 1));
}

/* One warp replaces each counter of the row with the sum of those before it. */
static void sum_row(const Sorter *s, int row) {
    Emitter *e = s->e;
    int warp_size = e->target->warp_size, each = RADIX / warp_size;
    Shared lane = shared_begin(s, index_constant(e->pool, warp_size));
    const Index *digits = index_scale_add(e->pool, lane.number, each, index_lane(e->pool, each));
    Value own = get(s, row, digits), total = emit_integer(e, 32, 0),
          *before = NEW_ARRAY(e->arena, Value, each);
    for (int i = 0; i < each; i++) total = add(s, before[i] = total, emit_lanes(e, own, i, 1));
    Value through = total;
    for (int distance = 1; distance < warp_size; distance *= 2) {
        Value longer = add(s, through, emit_shuffle(e, SHUFFLE_UP, through, emit_integer(e, 32, distance)));
        through =
            emit_select(e, emit_condition(e, index_below(e->pool, lane.number, distance)), through, longer);
    }
    for (int i = 0; i < each; i++)
        before[i] = add(s, before[i], LLVMBuildSub(e->builder, through, total, ""));
    set(s, row, digits, emit_join(e, each, before));
    shared_end(s, &lane);
}

/* Turns each warp's counts into the places where its elements start. */
static void find_starts(const Sorter *s) {
    Emitter *e = s->e;
    sorter_wait(s);
    for (int writes = 0; writes < 2; writes++) {
        Shared digit = shared_begin(s, index_constant(e->pool, RADIX));
        Value sum = writes ? get(s, STARTS, digit.number) : emit_integer(e, 32, 0);
        for (int warp = 0; warp < warp_count(s); warp++) {
            Value own = emit_load(e, s->counters, counter(s, warp, digit.number), NULL);
            if (writes) emit_store(e, s->counters, counter(s, warp, digit.number), NULL, sum);
            sum = add(s, sum, own);
        }
        if (!writes) set(s, STARTS, digit.number, sum);
        shared_end(s, &digit);
        if (!writes) sum_row(s, STARTS);
    }
}

/* Where the element goes in the tile. All of the warp's threads ask together, trip by trip. */
static const Index *next_place(const Sorter *s, const Index *digit) {
    Emitter *e = s->e;
    Value start = emit_load(e, s->counters, own_counter(s, digit), NULL);
    Value peers = emit_match(e, emit_index(e, digit, 32), DIGIT_BITS), rank = emit_count_before(e, peers);
    emit_warp_barrier(e);
    emit_store(e, s->counters, own_counter(s, digit),
               index_below(e->pool, emit_variable(e, rank, 0, e->target->warp_size - 1), 1),
               add(s, start, emit_unary(e, OP_POPCNT, TYPE_U32, peers)));
    emit_warp_barrier(e);
    return emit_variable(e, add(s, start, rank), 0, trip_count(s) * e->launch.threads - 1);
}

const Index *gpu_radix_sort(const Sorter *s) {
    Emitter *e = s->e;
    IndexPool *pool = e->pool;
    int64_t length = s->plan.length;
    Loop pass = loop_times(e, s->plan.key_digits);
    const Index *half = index_mod(pool, pass.counter, 2);
    clear_counters(s);
    for (int moves = 0; moves < 2; moves++) {
        Loop trip = loop_times(e, trip_count(s));
        const Index *place = own_place(s, trip.counter), *exists = index_below(pool, place, length);
        Value record = record_load(s, half, index_clamp(pool, place, 0, length - 1));
        const Index *digit =
            digit_or_last(s, exists, emit_index(e, record_digit(s, record, pass.counter), 32));
        if (moves)
            emit_store(e, s->records, record_offset(s, index_not(pool, half), next_place(s, digit)), exists,
                       record);
        else
            count_digit(s, digit);
        loop_end(e, &trip);
        (moves ? sorter_wait : find_starts)(s);
    }
    loop_end(e, &pass);
    return index_constant(pool, s->plan.key_digits % 2);
}

/* ---- distribute ---- */

/* A digit's elements follow all those with lower digits, and its own in the stretches before the tile's. */
static void find_starts_in_line(const Sorter *s) {
    Emitter *e = s->e;
    IndexPool *pool = e->pool;
    Instr *counts = s->plan.hero->operands[s->plan.hero->operand_count - 1];
    Shared digit = shared_begin(s, index_constant(pool, RADIX));
    const Index *previous = index_offset(pool, index_mod(pool, e->tile, s->plan.tiles_per_line), -1);
    const Index *last = index_constant(pool, s->plan.tiles_per_line - 1),
                *follows = index_test(pool, previous);
    Value before = emit_element(e, counts, (const Index *[]){s->line, digit.number, previous}, follows);
    set(s, DISTANCES, digit.number,
        emit_select(e, emit_condition(e, follows), before, emit_integer(e, 32, 0)));
    set(s, NEXT_IN_LINE, digit.number,
        emit_element(e, counts, (const Index *[]){s->line, digit.number, last}, NULL));
    shared_end(s, &digit);
    sum_row(s, NEXT_IN_LINE);
    digit = shared_begin(s, index_constant(pool, RADIX));
    set(s, NEXT_IN_LINE, digit.number,
        add(s, get(s, NEXT_IN_LINE, digit.number), get(s, DISTANCES, digit.number)));
    shared_end(s, &digit);
}

/* From each digit's places in the tile to those in the line. The last warp's counters end where the digits
 * do. */
static void find_distances(const Sorter *s) {
    Emitter *e = s->e;
    Shared digit = shared_begin(s, index_constant(e->pool, RADIX));
    Value distance =
        LLVMBuildSub(e->builder, get(s, NEXT_IN_LINE, digit.number), get(s, STARTS, digit.number), "");
    set(s, DISTANCES, digit.number, distance);
    set(s, NEXT_IN_LINE, digit.number, add(s, distance, get(s, -1, digit.number)));
    shared_end(s, &digit);
}

/* Where the element that has come to `place` in the tile goes. Wrong counts cannot take it out of its line.
 */
static Read destination(const Sorter *s, Buffer digits, const Index *first, const Index *place) {
    Emitter *e = s->e;
    Value digit = emit_convert(e, emit_load(e, digits, place, NULL), TYPE_U8, TYPE_U32);
    Value position =
        add(s, get(s, DISTANCES, emit_variable(e, digit, 0, RADIX - 1)), emit_index(e, place, 32));
    position = emit_binary(e, OP_MINIMUM, TYPE_U32, position, emit_integer(e, 32, s->plan.extent - 1));
    return (Read){
        line_element(e->pool, s->plan.shape, 1, s->line, emit_variable(e, position, 0, s->plan.extent - 1)),
        index_below(e->pool, index_add(e->pool, first, place), s->plan.extent)};
}

/* Each array is put in order in scratch, so that neighbouring threads store neighbouring elements. */
static void distribute_tile(const Sorter *s, const Index *first) {
    Emitter *e = s->e;
    IndexPool *pool = e->pool;
    const SortPlan *plan = &s->plan;
    Instr *const *operands = plan->hero->operands, *source = operands[plan->hero->operand_count - 2];
    int trips = (int)trip_count(s);
    Read *from = NEW_ARRAY(e->arena, Read, trips), *to = NEW_ARRAY(e->arena, Read, trips);
    const Index **digits = NEW_ARRAY(e->arena, const Index *, trips),
                **places = NEW_ARRAY(e->arena, const Index *, trips);
    for (int i = 0; i < trips; i++) {
        const Index *position = index_add(pool, first, own_place(s, index_constant(pool, i)));
        from[i] = (Read){line_element(pool, plan->shape, 1, s->line, position),
                         index_below(pool, position, plan->extent)};
        emit_loads_ahead(e, source, from[i].at, from[i].guard);
    }
    for (int i = 0; i < trips; i++) {
        Value digit = emit_element(e, source, from[i].at, from[i].guard);
        digits[i] = digit_or_last(s, from[i].guard, emit_convert(e, digit, TYPE_U8, TYPE_U32));
    }
    clear_counters(s);
    for (int i = 0; i < trips; i++) count_digit(s, digits[i]);
    find_starts(s);
    Buffer ordered_digits = scratch_buffer(e, TYPE_U8, plan->records_offset);
    for (int i = 0; i < trips; i++) {
        places[i] = next_place(s, digits[i]);
        emit_store(e, ordered_digits, places[i], NULL,
                   emit_convert(e, emit_index(e, digits[i], 32), TYPE_U32, TYPE_U8));
    }
    for (int r = 0; r < fusion_result_count(e->fusion); r++) {
        Instr *array = operands[attr_int(fusion_result(e->fusion, r), ATTR_INDEX, 0)];
        Buffer ordered = scratch_buffer(e, array->shape->type, plan->records_offset + plan->length);
        Value *values = NEW_ARRAY(e->arena, Value, trips);
        for (int i = 0; i < trips; i++) values[i] = emit_element(e, array, from[i].at, from[i].guard);
        for (int i = 0; i < trips; i++) emit_store(e, ordered, places[i], NULL, values[i]);
        sorter_wait(s);
        if (!r) find_distances(s);
        for (int i = 0; i < trips; i++) {
            const Index *place = index_offset(pool, e->thread, (int64_t)i * e->launch.threads);
            if (!r) to[i] = destination(s, ordered_digits, first, place);
            emit_result(e, r, to[i].at, to[i].guard, emit_load(e, ordered, place, NULL));
        }
        sorter_wait(s);
    }
}

void emit_distribute(const Sorter *s) {
    Emitter *e = s->e;
    int64_t length = s->plan.length;
    /* Left to itself, ptxas spills a few registers to fit one more block. */
    if (!e->team) set_text_attribute(e->function, LLVMAttributeFunctionIndex, "nvvm.minctasm", "1");
    find_starts_in_line(s);
    Loop loop = loop_begin(e, index_constant(e->pool, 0),
                           index_div(e->pool, index_offset(e->pool, s->count, length - 1), length));
    distribute_tile(s, index_scale_add(e->pool, loop.counter, length, s->first));
    loop_end(e, &loop);
}
