/* The stages of a rows fusion, and the layout of those kept in scratch. */
#include "ir/plan/rows.h"

static bool is_source(void *context, const Instr *instr) {
    const RowsPlan *plan = context;
    return instr->op == OP_PARAMETER || plan->stage_of[instr->id];
}

static Stage *add_stage(IndexPool *pool, RowsPlan *plan, Instr *instr) {
    Arena *arena = index_pool_arena(pool);
    Stage *stage = NEW(arena, Stage);
    *stage = (Stage){.instr = instr,
                     .row_strides = attr_ints(instr, ATTR_ROWS),
                     .leaves = shape_leaf_count(instr->shape),
                     .sweep = (int)min64(attr_int(instr, ATTR_SWEEP, -1), INT32_MAX),
                     .in_scratch = attr_is(instr, ATTR_PLACE, "scratch"),
                     .minor_row = -1};
    stage->results = NEW_ARRAY(arena, int, stage->leaves);
    for (int leaf = 0; leaf < stage->leaves; leaf++) stage->results[leaf] = -1;
    PUSH(arena, plan->stages, stage);
    return stage;
}

static Status check_rider(IndexPool *pool, RowsPlan *plan, Instr *rider) {
    bool valid = !shape_is_tuple(rider->shape) && !rider->shape->rank && !is_source(plan, rider);
    SourceList sources = valid ? stage_sources(pool, rider, false, is_source, plan, NULL) : (SourceList){0};
    for (int i = 0; i < sources.count; i++)
        valid &= sources.at[i].value->op == OP_PARAMETER && !sources.at[i].value->shape->rank;
    return valid ? OK
                 : input_error(rider->location,
                               "rider '%s' must be a scalar made of scalar operands, and no stage",
                               rider->name);
}

static Status find_results(IndexPool *pool, RowsPlan *plan) {
    for (int r = 0; r < fusion_result_count(plan->fusion); r++) {
        Instr *result = fusion_result(plan->fusion, r);
        if (fusion_is_rider(plan->fusion, r)) {
            TRY(check_rider(pool, plan, result));
            continue;
        }
        Stage *stage = plan->stage_of[result->id];
        int leaf = stage && stage->instr != result ? (int)attr_int(result, ATTR_INDEX, 0) : 0;
        if (!stage || shape_is_tuple(result->shape) || stage->results[leaf] >= 0)
            return input_error(result->location,
                               "result '%s' must be an array with rows={...}, returned once", result->name);
        stage->results[leaf] = r;
        stage->in_place = fusion_updates_slice(plan->fusion, r);
    }
    return OK;
}

/* The row axes must be digits of the domain that do not overlap and that reach the result. */
static Status check_rows(const RowsPlan *plan, const Stage *stage) {
    const Instr *instr = stage->instr;
    if (stage->row_strides.count != plan->rows.count)
        return input_error(instr->location, "'%s' gives %d row strides, but its fusion has %d row axes",
                           instr->name, stage->row_strides.count, plan->rows.count);
    int64_t elements = shape_elements(stage->domain);
    for (int i = 0; i < plan->rows.count; i++) {
        int64_t extent = plan->rows.at[i], stride = stage->row_strides.at[i];
        bool valid = extent > 1 && stride > 0 && elements % stride == 0 && elements / stride % extent == 0 &&
                     links_follow(&stage->to_result, extent, stride);
        for (int j = 0; valid && j < i; j++) {
            int64_t other = stage->row_strides.at[j];
            valid = other % (stride * extent) == 0 || stride % (other * plan->rows.at[j]) == 0;
        }
        if (!valid)
            return input_error(instr->location,
                               "row axis %d (%lld at stride %lld) is not a separate, unreduced digit of %s",
                               i, (long long)extent, (long long)stride, shape_text(stage->domain).str);
    }
    return OK;
}

static int64_t result_stride(const RowsPlan *plan, const Stage *stage, int row) {
    return links_follow(&stage->to_result, plan->rows.at[row], stage->row_strides.at[row]);
}

static Status check_reads(const RowsPlan *plan, const Stage *stage) {
    for (const Source *s = stage->sources.at; s < stage->sources.at + stage->sources.count; s++) {
        const Stage *read = plan->stage_of[s->value->id];
        if (read && read->in_place)
            return input_error(stage->instr->location, "'%s' reads '%s', which is updated in place",
                               stage->instr->name, read->instr->name);
        for (int i = 0; read && i < plan->rows.count; i++) {
            if (links_follow(&s->links, plan->rows.at[i], stage->row_strides.at[i]) !=
                result_stride(plan, read, i))
                return input_error(stage->instr->location,
                                   "'%s' reads '%s' outside its own row along row axis %d",
                                   stage->instr->name, read->instr->name, i);
        }
    }
    return OK;
}

Status rows_read_stages(IndexPool *pool, const Instr *fusion, RowsPlan *plan) {
    Computation *body = fusion_body(fusion);
    *plan = (RowsPlan){.fusion = fusion, .rows = attr_ints(fusion, ATTR_ROWS)};
    if (plan->rows.count > MAX_RANK) return input_error(fusion->location, "more than %d row axes", MAX_RANK);
    plan->stage_of = NEW_ARRAY(index_pool_arena(pool), Stage *, body->id_limit);
    FOR_EACH_INSTR (instr, body) {
        if (fusion_kind_around(instr) != FUSION_ROWS || op_has(instr->op, CONTROL | EXPANDED))
            return input_error(instr->location, "a rows fusion cannot hold a %s", op_name(instr->op));
        if (attr_find(instr, ATTR_ROWS) && instr->op != OP_PARAMETER) {
            plan->stage_of[instr->id] = add_stage(pool, plan, instr);
        } else if (instr->op == OP_GET_TUPLE_ELEMENT) {
            plan->stage_of[instr->id] = plan->stage_of[instr->operands[0]->id];
        }
    }
    TRY(find_results(pool, plan));
    for (int s = 0; s < plan->stages.count; s++) {
        Stage *stage = plan->stages.at[s];
        if (shape_is_tuple(stage->instr->shape) && stage->instr->op != OP_REDUCE)
            return input_error(stage->instr->location, "only a reduce can be a stage with several results");
        stage->domain = stage_domain(stage->instr, stage->in_place);
        stage->to_result = stage_result_links(pool, stage->instr, stage->in_place);
        stage->sources = stage_sources(pool, stage->instr, stage->in_place, is_source, plan, NULL);
        TRY(check_rows(plan, stage));
        TRY(check_reads(plan, stage));
    }
    return OK;
}

bool rows_in_scratch(void *plan, const Instr *instr) {
    const Stage *stage = ((const RowsPlan *)plan)->stage_of[instr->id];
    return stage && stage->in_scratch;
}

Type stage_type(const Stage *stage, int leaf) {
    return shape_leaf(stage->instr->shape, leaf)->type;
}

int64_t stage_columns(const RowsPlan *plan, const Stage *stage) {
    int64_t columns = shape_elements(instr_array_shape(stage->instr));
    for (int i = 0; i < plan->rows.count; i++) columns /= plan->rows.at[i];
    return columns;
}

bool stages_share_domain(const Stage *a, const Stage *b) {
    return shape_elements(a->domain) == shape_elements(b->domain) &&
           ints_equal(a->row_strides, b->row_strides);
}

bool source_is_aligned(const RowsPlan *plan, const Stage *stage, const Source *source) {
    const Stage *read = plan->stage_of[source->value->id];
    return read->instr->op != OP_REDUCE && stages_share_domain(stage, read) &&
           links_are_identity(&source->links, shape_elements(stage->domain));
}

/* The position in the result with the row digits taken out. */
static const Index *column_of(IndexPool *pool, const RowsPlan *plan, const Stage *stage, Coord at) {
    const Shape *shape = instr_array_shape(stage->instr);
    const Index *position = index_flatten(pool, shape->rank, shape->dims, at);
    const Index *column = index_constant(pool, 0);
    for (int64_t stride = 1, weight = 1, elements = shape_elements(shape); stride < elements;) {
        int64_t end = elements, skip = 1;
        for (int i = 0; i < plan->rows.count; i++) {
            int64_t row_stride = result_stride(plan, stage, i);
            if (row_stride < stride || row_stride >= end) continue;
            end = row_stride;
            skip = plan->rows.at[i];
        }
        const Index *digit = index_mod(pool, index_div(pool, position, stride), end / stride);
        column = index_scale_add(pool, digit, weight, column);
        weight *= end / stride;
        stride = end * skip;
    }
    return column;
}

bool stage_is_turned(const Sweep *sweep, const Stage *stage) {
    int lane_row = sweep->axes[sweep->lanes].row;
    return stage->in_scratch && stage->minor_row >= 0 && lane_row >= 0 && lane_row != stage->minor_row;
}

/* Scratch has the row axes that are read and written along innermost, then the columns, then the other row
 * axes. Gives the stride of each row axis and of the columns, and returns the size. */
static int64_t scratch_strides(const RowsPlan *plan, const Stage *stage, int64_t *strides, int64_t *columns) {
    const Sweep *writer = plan->sweeps.at[stage->sweep];
    int inner[] = {stage->minor_row, stage_is_turned(writer, stage) ? writer->axes[writer->lanes].row : -1};
    int64_t size = 1;
    for (int k = 0; k < COUNT_OF(inner) && inner[k] >= 0; size *= plan->tile.at[inner[k++]])
        strides[inner[k]] = size;
    *columns = size;
    size *= stage_columns(plan, stage);
    for (int i = plan->rows.count - 1; i >= 0; i--) {
        if (i == inner[0] || i == inner[1]) continue;
        strides[i] = size;
        size *= plan->tile.at[i];
    }
    return size;
}

/* How far apart in scratch two threads write whose numbers differ by this power of two; 0 if not known. */
static int64_t thread_distance(const Sweep *writer, const int64_t *strides, int apart) {
    for (const SweepAxis *axis = writer->axes; axis < writer->axes + writer->axis_count; axis++)
        if (axis->row >= 0 && apart >= axis->thread_stride && apart < axis->thread_stride * axis->threads)
            return strides[axis->row] * (apart / axis->thread_stride) *
                   (axis->dealt ? axis->vector : axis->unroll);
    return 0;
}

const Index *swizzle_units(IndexPool *pool, const Index *offset, int64_t unit, int64_t period,
                           const Index *phase) {
    const Index *number = index_div(pool, offset, unit);
    number = index_scale_add(pool, index_div(pool, number, period), period,
                             index_xor(pool, index_mod(pool, number, period), phase));
    return index_scale_add(pool, number, unit, index_mod(pool, offset, unit));
}

/* Threads that write whole lines of banks apart would all hit one bank. So each bit of a thread's number that
 * picks a line is XORed into a bit of the place within the line that no other such bit picks. That only
 * permutes the vectors which a reader finds in a line. */
static const Index *swizzle(IndexPool *pool, const Sweep *writer, const Stage *stage, const int64_t *strides,
                            int64_t size, const Index *offset) {
    enum { BANK_BYTES = 4, BANKS = 32 };
    int64_t bytes = type_bytes(stage_type(stage, 0)), line = BANK_BYTES * BANKS / bytes;
    int64_t unit = max64(stage->reader_vector, BANK_BYTES / bytes), places = line / unit, taken = 0;
    if (places < 2 || size % line) return offset;
    for (int apart = 1; apart < places; apart *= 2)
        taken |= thread_distance(writer, strides, apart) / unit % places;
    const Index *phase = index_constant(pool, 0);
    for (int apart = 1; apart < places; apart *= 2) {
        int64_t distance = thread_distance(writer, strides, apart), spare = ~taken & (taken + 1);
        if (!distance || distance % line || spare >= places) continue;
        phase = index_scale_add(pool, index_mod(pool, index_div(pool, offset, distance), 2), spare, phase);
        taken |= spare;
    }
    if (index_never(phase)) return offset;
    return swizzle_units(pool, offset, unit, places, phase);
}

const Index *stage_scratch_offset(IndexPool *pool, const RowsPlan *plan, const Stage *stage,
                                  const Index *const *row_in_tile, Coord at) {
    const Sweep *writer = plan->sweeps.at[stage->sweep];
    int64_t strides[MAX_RANK], columns, size = scratch_strides(plan, stage, strides, &columns);
    const Index *offset = index_scale(pool, column_of(pool, plan, stage, at), columns);
    for (int i = 0; i < plan->rows.count; i++)
        offset = index_scale_add(pool, row_in_tile[i], strides[i], offset);
    return stage_is_turned(writer, stage) ? swizzle(pool, writer, stage, strides, size, offset) : offset;
}
