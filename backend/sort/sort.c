/* Makes the records, has them sorted, and fetches the results. */
#include "backend/sort/sort.h"

const Index *record_offset(const Sorter *s, const Index *half, const Index *place) {
    IndexPool *pool = s->e->pool;
    if (s->plan.workspace >= 0) half = index_scale_add(pool, s->e->tile, 2, half);
    if (s->plan.swizzled)
        place = index_xor(pool, place,
                          index_mod(pool, index_div(pool, place, SWIZZLED_RECORDS), SWIZZLED_RECORDS));
    return index_scale_add(pool, half, s->plan.capacity, place);
}

Value record_load(const Sorter *s, const Index *half, const Index *place) {
    return emit_load(s->e, s->records, record_offset(s, half, place), NULL);
}

void record_store(const Sorter *s, const Index *half, const Index *place, Value record) {
    emit_store(s->e, s->records, record_offset(s, half, place), NULL, record);
}

const Index *record_digit(const Sorter *s, Value record, const Index *pass) {
    Emitter *e = s->e;
    Value shift = emit_index(e, index_offset(e->pool, index_scale(e->pool, pass, 8), POSITION_BITS), 32);
    Value shifted =
        LLVMBuildLShr(e->builder, record, LLVMBuildZExt(e->builder, shift, LLVMTypeOf(record), ""), "");
    Value byte = LLVMBuildTrunc(e->builder, shifted, integer_type(e, 8, 1), "");
    return emit_variable(e, LLVMBuildZExt(e->builder, byte, integer_type(e, 32, 1), ""), 0, RADIX - 1);
}

void sorter_wait(const Sorter *s) {
    if (s->e->target->gpu) emit_barrier(s->e);
}

Shared shared_begin(const Sorter *s, const Index *count) {
    Emitter *e = s->e;
    int threads = e->launch.threads;
    Shared shared = {loop_begin(e, index_constant(e->pool, 0),
                                index_div(e->pool, index_offset(e->pool, count, threads - 1), threads))};
    const Index *number = index_scale_add(e->pool, shared.loop.counter, threads, e->thread);
    shared.branch =
        if_begin(e, emit_condition(e, index_below(e->pool, index_sub(e->pool, number, count), 0)));
    shared.number = emit_variable(e, emit_index(e, number, 32), 0, count->hi - 1);
    return shared;
}

void shared_end(const Sorter *s, Shared *shared) {
    if_end(s->e, &shared->branch);
    loop_end(s->e, &shared->loop);
    sorter_wait(s);
}

Value is_below(Emitter *e, const Index *a, const Index *b) {
    return emit_condition(e, index_below(e->pool, index_sub(e->pool, a, b), 0));
}

/* The element at a position, in an array of the operands' shape or the results'. Lines past the last one
 * repeat it, but do not exist. */
static Read element_at(const Sorter *s, const Shape *shape, const Index *position) {
    IndexPool *pool = s->e->pool;
    const SortPlan *plan = &s->plan;
    const Index *line = s->line;
    if (plan->tile_lines > 1) {
        line = index_add(pool, line, index_div(pool, position, plan->pitch));
        position = index_mod(pool, position, plan->pitch);
    }
    return (Read){line_element(pool, shape, plan->dim, index_clamp(pool, line, 0, plan->lines - 1), position),
                  index_below(pool, line, plan->lines)};
}

static Value operand_at(const Sorter *s, int operand, const Index *position, const Index *guard) {
    return emit_element(s->e, s->plan.hero->operands[operand], element_at(s, s->plan.shape, position).at,
                        guard);
}

const Index *record_position(const Sorter *s, Value record) {
    Value position = LLVMBuildTrunc(s->e->builder, record, integer_type(s->e, POSITION_BITS, 1), "");
    return emit_variable(s->e, position, 0, (s->plan.tile_lines - 1) * s->plan.pitch + s->plan.extent - 1);
}

Value record_before(const Sorter *s, Value a, Value b) {
    Emitter *e = s->e;
    if (s->plan.key_bits) return LLVMBuildICmp(e->builder, LLVMIntULT, a, b, "");
    const Index *positions[] = {record_position(s, a), record_position(s, b)};
    int count = 2 * s->plan.hero->operand_count;
    Value *arguments = NEW_ARRAY(e->arena, Value, count), before;
    for (int i = 0; i < count; i++) arguments[i] = operand_at(s, i / 2, positions[i % 2], NULL);
    emit_apply(e, attr_callee(s->plan.hero, ATTR_TO_APPLY), arguments, &before);
    return before;
}

/* The plan has bounded this tree's size. */
static Value emit_key(Emitter *e, const Instr *instr, Value element) {
    if (instr->op == OP_PARAMETER) return element;
    if (instr->op == OP_CONSTANT) return emit_constant(e, instr->shape->type, instr->literal);
    Value operands[3];
    for (int k = 0; k < instr->operand_count; k++) operands[k] = emit_key(e, instr->operands[k], element);
    return emit_elementwise(e, instr, operands);
}

/* The key as an unsigned integer that rises in the order wanted. */
static Value unsigned_key(const Sorter *s, const Index *position, const Index *guard) {
    Emitter *e = s->e;
    const SortPlan *plan = &s->plan;
    Value key = operand_at(s, plan->key_operand, position, guard);
    Type type = (plan->key ? plan->key->shape : plan->shape)->type;
    if (plan->key) key = emit_key(e, plan->key, key);
    if (type_is_float(type) && !plan->total_order) {
        Value zero = emit_number(e, type, 0); /* -0 equals 0 */
        key = emit_select(e, emit_compare(e, "EQ", type, key, zero), zero, key);
    }
    if (type_is_float(type)) key = emit_order_key(e, type, key);
    key = LLVMBuildZExtOrBitCast(e->builder, emit_splat(e, key, position->lanes),
                                 integer_type(e, plan->key_bits, position->lanes), "");
    uint64_t flip = type_is_float(type) || type_is_signed(type) ? (uint64_t)1 << (plan->key_bits - 1) : 0;
    if (plan->descending) flip ^= UINT64_MAX >> (64 - plan->key_bits);
    return LLVMBuildXor(
        e->builder, key,
        emit_splat(e, LLVMConstInt(integer_type(e, plan->key_bits, 1), flip, false), position->lanes), "");
}

static const Index *in_line(const Sorter *s, const Index *position) {
    return s->plan.tile_lines > 1 ? index_constant(s->e->pool, 1)
                                  : index_below(s->e->pool, position, s->plan.extent);
}

void load_key_ahead(const Sorter *s, const Index *position) {
    if (s->plan.key_bits)
        emit_loads_ahead(s->e, s->plan.hero->operands[s->plan.key_operand],
                         element_at(s, s->plan.shape, position).at, in_line(s, position));
}

Value make_record(const Sorter *s, const Index *position) {
    Emitter *e = s->e;
    LLVMBuilderRef b = e->builder;
    int lanes = position->lanes, bits = type_bits(s->plan.record);
    LLVMTypeRef type = integer_type(e, bits, lanes);
    const Index *exists = in_line(s, position);
    Value record = LLVMBuildZExt(b, emit_index(e, position, POSITION_BITS), type, "");
    if (s->plan.key_bits) {
        Value key = LLVMBuildZExt(b, unsigned_key(s, position, exists), type, "");
        record = LLVMBuildOr(
            b, record, LLVMBuildShl(b, key, emit_splat(e, emit_integer(e, bits, POSITION_BITS), lanes), ""),
            "");
    }
    return emit_select(e, emit_condition(e, exists), record, LLVMConstAllOnes(type));
}

int record_lanes(const Sorter *s) {
    return s->e->target->gpu || s->plan.record != TYPE_U64 ? 1 : 8;
}

const Index *with_lanes(const Sorter *s, const Index *vector) {
    return index_scale_add(s->e->pool, vector, record_lanes(s), index_lane(s->e->pool, record_lanes(s)));
}

/* Counts through the first `length` places of each of the tile's lines, in the order of memory. */
static const Index *nth_place(const Sorter *s, const Index *number, int64_t length) {
    IndexPool *pool = s->e->pool;
    const SortPlan *plan = &s->plan;
    if (plan->tile_lines == 1) return number;
    if (dims_size_after(plan->shape, plan->dim) > 1)
        return index_scale_add(pool, index_mod(pool, number, plan->tile_lines), plan->pitch,
                               index_div(pool, number, plan->tile_lines));
    return index_scale_add(pool, index_div(pool, number, length), plan->pitch,
                           index_mod(pool, number, length));
}

static void write_cpu_records(const Sorter *s) {
    IndexPool *pool = s->e->pool;
    Loop loop = loop_times(s->e, ceil_div(s->plan.length, record_lanes(s)));
    const Index *place = with_lanes(s, loop.counter);
    emit_store(s->e, s->records, record_offset(s, index_constant(pool, 0), place),
               index_below(pool, place, s->plan.length), make_record(s, index_add(pool, s->first, place)));
    loop_end(s->e, &loop);
}

/* A loop in which a GPU's threads take several places at a time, so that their loads are in flight together.
 * Past the end they repeat the last place, which does not exist. */
enum { MOST_TOGETHER = 4 };

typedef struct Batch {
    Loop loop;
    int count;
    const Index *at[MOST_TOGETHER], *exists[MOST_TOGETHER];
} Batch;

static Batch batch_begin(const Sorter *s, int64_t length) {
    Emitter *e = s->e;
    int64_t total = s->plan.tile_lines * length, steps = ceil_div(total, e->launch.threads);
    Batch p = {.count = e->target->gpu ? (int)min64(steps, MOST_TOGETHER) : 1};
    p.loop = loop_times(e, ceil_div(steps, p.count));
    for (int i = 0; i < p.count; i++) {
        const Index *step = index_offset(e->pool, index_scale(e->pool, p.loop.counter, p.count), i);
        const Index *number = index_scale_add(e->pool, step, e->launch.threads, e->thread);
        p.exists[i] = index_below(e->pool, number, total);
        p.at[i] = nth_place(s, index_clamp(e->pool, number, 0, total - 1), length);
    }
    return p;
}

static void write_gpu_records(const Sorter *s) {
    Emitter *e = s->e;
    Batch p = batch_begin(s, s->plan.length);
    Value records[MOST_TOGETHER];
    for (int i = 0; i < p.count; i++) load_key_ahead(s, index_add(e->pool, s->first, p.at[i]));
    for (int i = 0; i < p.count; i++) records[i] = make_record(s, index_add(e->pool, s->first, p.at[i]));
    for (int i = 0; i < p.count; i++)
        emit_store(e, s->records, record_offset(s, index_constant(e->pool, 0), p.at[i]), p.exists[i],
                   records[i]);
    loop_end(e, &p.loop);
    sorter_wait(s);
}

/* Each record goes to the place that is the number of records before it. */
static const Index *gpu_rank_sort(const Sorter *s, const Index *half, const Index *count) {
    enum { TOGETHER = 4 };
    Emitter *e = s->e;
    IndexPool *pool = e->pool;
    int64_t lines = s->plan.tile_lines;
    Shared shared = shared_begin(s, index_scale(pool, count, lines));
    const Index *start = index_constant(pool, 0), *place = shared.number;
    if (lines > 1) {
        start = index_scale(pool, index_div(pool, place, s->plan.length), s->plan.pitch);
        place = index_add(pool, start, index_mod(pool, place, s->plan.length));
    }
    Value own = record_load(s, half, place), rank = emit_local(e, integer_type(e, 32, 1));
    local_set(e, rank, emit_index(e, start, 32));
    Loop loop = loop_begin(e, index_constant(pool, 0),
                           index_div(pool, index_offset(pool, count, TOGETHER - 1), TOGETHER));
    for (int i = 0; i < TOGETHER; i++) {
        const Index *other = index_offset(pool, index_scale(pool, loop.counter, TOGETHER), i);
        Value before = record_before(
            s,
            record_load(s, half,
                        index_add(pool, start, index_min(pool, other, index_offset(pool, count, -1)))),
            own);
        before = LLVMBuildAnd(e->builder, before, is_below(e, other, count), "");
        local_set(e, rank,
                  LLVMBuildAdd(e->builder, local_get(e, rank),
                               LLVMBuildZExt(e->builder, before, integer_type(e, 32, 1), ""), ""));
    }
    loop_end(e, &loop);
    record_store(s, index_not(pool, half), emit_variable(e, local_get(e, rank), 0, s->plan.capacity - 1),
                 own);
    shared_end(s, &shared);
    return index_not(pool, half);
}

static const Index *rank_sort(const Sorter *s, const Index *half, const Index *count) {
    return s->e->target->gpu ? gpu_rank_sort(s, half, count) : cpu_rank_sort(s, count);
}

const Index *compare_records(const Sorter *s, const Index *half, const Index *count) {
    Emitter *e = s->e;
    const Index *few = index_below(e->pool, count, s->plan.most_ranked + 1);
    if (index_is_constant(few)) return (index_always(few) ? rank_sort : merge_sort)(s, half, count);
    Value result = emit_local(e, integer_type(e, 32, 1));
    Branch branch = if_begin(e, emit_condition(e, few));
    local_set(e, result, emit_index(e, rank_sort(s, half, count), 32));
    if_else(e, &branch);
    local_set(e, result, emit_index(e, merge_sort(s, half, count), 32));
    if_end(e, &branch);
    return emit_variable(e, local_get(e, result), 0, 1);
}

static const Index *sort_records(const Sorter *s) {
    bool gpu = s->e->target->gpu;
    if (s->plan.joins) return merge_halves(s);
    if (s->plan.algorithm == SORT_SELECT) return select_records(s);
    (gpu ? write_gpu_records : write_cpu_records)(s);
    if (s->plan.algorithm == SORT_RADIX) return gpu ? gpu_radix_sort(s) : cpu_radix_sort(s);
    return compare_records(s, index_constant(s->e->pool, 0), s->count);
}

static void write_results(const Sorter *s, const Index *half) {
    Emitter *e = s->e;
    IndexPool *pool = e->pool;
    const SortPlan *plan = &s->plan;
    Batch p = batch_begin(s, plan->kept);
    const Index *positions[MOST_TOGETHER];
    Read at[MOST_TOGETHER];
    for (int i = 0; i < p.count; i++) {
        const Index *place =
            plan->tiles_per_line > 1 ? index_min(pool, p.at[i], index_offset(pool, s->count, -1)) : p.at[i];
        positions[i] = record_position(s, record_load(s, half, place));
        at[i] = element_at(s, instr_array_shape(plan->hero), index_add(pool, s->first, p.at[i]));
        at[i].guard = index_and(pool, at[i].guard, p.exists[i]);
        if (plan->tiles_per_line > 1)
            at[i].guard = index_and(pool, at[i].guard,
                                    index_below(pool, index_add(pool, s->first, p.at[i]), plan->extent));
    }
    for (int r = 0; r < fusion_result_count(e->fusion); r++) {
        if (r == plan->workspace) continue;
        int leaf = (int)attr_int(fusion_result(e->fusion, r), ATTR_INDEX, 0);
        Value values[MOST_TOGETHER];
        for (int i = 0; i < p.count; i++)
            values[i] = leaf == plan->hero->operand_count
                            ? emit_index(e, element_at(s, plan->shape, positions[i]).at[plan->dim], 32)
                            : operand_at(s, leaf, positions[i], NULL);
        emit_results(e, r, p.count, at, values);
    }
    loop_end(e, &p.loop);
    sorter_wait(s);
}

void emit_sort(Emitter *e) {
    Sorter s = {e};
    const SortPlan *plan = &s.plan;
    Status status = sort_read(e->target, e->fusion, &s.plan);
    if (status) fail(status);
    bool distributes = plan->hero->op == OP_DISTRIBUTE;
    int64_t share = distributes ? plan->stretch : plan->length;
    s.line = index_scale(e->pool, index_div(e->pool, e->tile, plan->tiles_per_line), plan->tile_lines);
    s.first = index_scale(e->pool, index_mod(e->pool, e->tile, plan->tiles_per_line), share);
    s.count =
        index_clamp(e->pool, index_sub(e->pool, index_constant(e->pool, plan->extent), s.first), 1, share);
    s.counters = scratch_buffer(e, TYPE_S32, 0);
    s.records = scratch_buffer(e, plan->record, plan->records_offset);
    if (plan->workspace >= 0)
        s.records = (Buffer){e->results[plan->workspace].base, plan->record, .alignment = 16};
    if (distributes)
        emit_distribute(&s);
    else
        write_results(&s, sort_records(&s));
}
