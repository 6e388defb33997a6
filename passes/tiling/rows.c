/* Tiles a rows fusion: puts its stages in sweeps, decides which of them go through scratch, finds the loops,
 * has the target's half size them, and writes it all down as ir/plan/rows.h reads it. */
#include "passes/tiling/nest.h"

#include "ir/build.h"
#include "passes/cost.h"
#include "passes/tiling/tiling.h"

enum { MOST_TURNED = 4 }; /* transposed inputs that go through scratch */

static bool is_result(const Stage *stage) {
    for (int leaf = 0; leaf < stage->leaves; leaf++)
        if (stage->results[leaf] >= 0) return true;
    return false;
}

static bool may_join(const Nest *nest, const Stage *stage) {
    for (int s = 0; s < nest->sweep.stages.count; s++) {
        const Stage *other = nest->sweep.stages.at[s];
        bool both_reduce = other->instr->op == OP_REDUCE && stage->instr->op == OP_REDUCE;
        if (!stages_share_domain(other, stage) || (both_reduce && !stages_reduce_alike(other, stage)))
            return false;
        if (other->in_scratch || stage->in_scratch) return false; /* turned: its loops run another way */
    }
    return true;
}

static void join_sweep(RowsTiling *t, Stage *stage, int sweep) {
    Arena *arena = index_pool_arena(t->pool);
    while (t->nests.count <= sweep) PUSH(arena, t->nests, NEW(arena, Nest));
    Nest *nest = t->nests.at[sweep];
    stage->sweep = sweep;
    PUSH(arena, nest->sweep.stages, stage);
    nest->pool = t->pool;
    nest->elements = shape_elements(stage->domain);
    nest->sweep.reduces |= stage->instr->op == OP_REDUCE;
}

static int earliest_sweep(const RowsTiling *t, const Stage *stage) {
    int sweep = 0;
    for (const Source *s = stage->sources.at; s < stage->sources.at + stage->sources.count; s++) {
        const Stage *read = t->plan.stage_of[s->value->id];
        if (read) sweep = (int)max64(sweep, read->sweep + !source_is_aligned(&t->plan, stage, s));
    }
    while (sweep < t->nests.count && !may_join(t->nests.at[sweep], stage)) sweep++;
    return sweep;
}

/* The sweep of the map's first reader, if that can take it from registers; else its own. */
static int latest_sweep(const RowsTiling *t, const Stage *map) {
    int aligned = INT32_MAX, limit = INT32_MAX;
    for (int r = 0; r < t->plan.stages.count && !map->in_scratch; r++) {
        const Stage *reader = t->plan.stages.at[r];
        for (const Source *s = reader->sources.at; s < reader->sources.at + reader->sources.count; s++) {
            if (t->plan.stage_of[s->value->id] != map) continue;
            int *first = source_is_aligned(&t->plan, reader, s) && !reader->in_scratch ? &aligned : &limit;
            *first = (int)min64(*first, reader->sweep);
        }
    }
    return aligned < limit ? aligned : map->sweep;
}

/* Stages start as early as they can; then maps wait for their readers, and emptied sweeps go. */
static void assign_sweeps(RowsTiling *t) {
    Stage **stages = t->plan.stages.at;
    int count = t->plan.stages.count, *numbers = NEW_ARRAY(index_pool_arena(t->pool), int, count + 1);
    t->nests.count = 0;
    for (int s = 0; s < count; s++) join_sweep(t, stages[s], earliest_sweep(t, stages[s]));
    for (int s = count - 1; s >= 0; s--) {
        stages[s]->sweep = latest_sweep(t, stages[s]);
        numbers[stages[s]->sweep + 1] = 1;
    }
    for (int w = 0; w < count; w++) numbers[w + 1] += numbers[w];
    t->nests.count = 0;
    for (int s = 0; s < count; s++) join_sweep(t, stages[s], numbers[stages[s]->sweep]);
    t->main = t->nests.at[0];
    for (int n = 1; n < t->nests.count; n++)
        if (t->nests.at[n]->elements > t->main->elements) t->main = t->nests.at[n];
}

/* A GPU's thread holds its part of a row in registers, or computes it again sooner than it could share it. */
static bool worth_keeping(const RowsTiling *t, const Stage *stage, bool aligned, int64_t *room) {
    int64_t columns = stage_columns(&t->plan, stage), bytes = columns * type_bytes(stage_type(stage, 0));
    if (stage->instr->op == OP_REDUCE) return true;
    if (!aligned)
        return !t->target->gpu || columns > 1 || is_result(stage) ||
               t->main->elements == shape_elements(stage->domain);
    if (t->target->gpu || bytes > *room) return false;
    *room -= bytes;
    return true;
}

static void choose_places(RowsTiling *t) {
    int64_t room = t->target->scratch_bytes / 4;
    for (int s = 0; s < t->plan.stages.count; s++) {
        const Stage *reader = t->plan.stages.at[s];
        for (const Source *source = reader->sources.at; source < reader->sources.at + reader->sources.count;
             source++) {
            Stage *read = t->plan.stage_of[source->value->id];
            if (read && read->sweep < reader->sweep && !read->in_scratch)
                read->in_scratch = worth_keeping(t, read, source_is_aligned(&t->plan, reader, source), &room);
        }
    }
}

/* A map that goes neither to scratch nor to memory needs no loop. Returns whether there was one. */
static bool drop_idle_stages(RowsTiling *t) {
    bool dropped = false;
    for (int s = 0; s < t->plan.stages.count; s++) {
        const Stage *stage = t->plan.stages.at[s];
        if (stage->in_scratch || is_result(stage)) continue;
        attr_remove(stage->instr, ATTR_ROWS);
        attr_set_text(stage->instr, ATTR_PLACE, "registers");
        dropped = true;
    }
    return dropped;
}

static void split_row_axis(RowsTiling *t, int row, int64_t minor) {
    Arena *arena = index_pool_arena(t->pool);
    for (int s = -1; s < t->plan.stages.count; s++) {
        Ints *list = s < 0 ? &t->plan.rows : &t->plan.stages.at[s]->row_strides;
        int64_t *split = NEW_ARRAY(arena, int64_t, list->count + 1);
        for (int i = 0; i <= list->count; i++) split[i] = list->at[i - (i > row)];
        if (s < 0) split[row + 1] = minor;
        split[row] = s < 0 ? split[row] / minor : split[row] * minor;
        *list = (Ints){list->count + 1, split};
        attr_set_ints(s < 0 ? t->fusion : t->plan.stages.at[s]->instr, ATTR_ROWS, *list);
    }
}

/* A cut that a large sweep makes inside a row axis becomes a cut of that axis for all. */
static void refine_rows(RowsTiling *t, Nest *nest) {
    nest_find_digits(t, nest, true);
    for (int a = 0; a < nest->sweep.axis_count; a++) {
        Ints strides = nest->sweep.stages.at[0]->row_strides;
        int64_t cut = nest->sweep.axes[a].stride;
        for (int i = 0; i < strides.count && strides.count < MAX_RANK; i++) {
            if (cut <= strides.at[i] || cut >= strides.at[i] * t->plan.rows.at[i]) continue;
            split_row_axis(t, i, cut / strides.at[i]);
            break;
        }
    }
}

static Status find_nests(RowsTiling *t) {
    do {
        TRY(rows_read_stages(t->pool, t->fusion, &t->plan));
        assign_sweeps(t);
        choose_places(t);
    } while (drop_idle_stages(t));
    for (int n = 0; n < t->nests.count; n++) {
        nest_probe(t, t->nests.at[n]);
        if (!t->tile_given && nest_is_heavy(t, t->nests.at[n])) refine_rows(t, t->nests.at[n]);
    }
    for (int n = 0; n < t->nests.count; n++) {
        nest_find_digits(t, t->nests.at[n], false);
        nest_choose_lanes(t, t->nests.at[n]);
    }
    return OK;
}

static bool is_long_row(const SweepAxis *axis) {
    return axis->row >= 0 && axis->extent >= 8;
}

/* Whether the probe jumps along `lanes` but runs along another row axis. */
static bool runs_across(const Nest *nest, const Probe *probe, int lanes) {
    int64_t stride = probe->strides[lanes];
    if (!probe->heavy || probe->write || (stride >= -1 && stride <= 1) ||
        probe->bytes < (double)nest->elements / 2)
        return false;
    for (int a = 0; a < nest->sweep.axis_count; a++)
        if (probe->strides[a] == 1 && is_long_row(&nest->sweep.axes[a])) return true;
    return false;
}

static bool any_runs_across(const Nest *nest, const ProbeList *probes, int lanes) {
    for (int p = 0; p < probes->count; p++)
        if (runs_across(nest, &probes->at[p], lanes)) return true;
    return false;
}

static int written_axis(const Nest *nest) {
    for (const Probe *probe = nest->probes.at; probe < nest->probes.at + nest->probes.count; probe++)
        for (int a = 0; a < nest->sweep.axis_count && probe->write && probe->heavy; a++)
            if (probe->strides[a] == 1 && is_long_row(&nest->sweep.axes[a])) return a;
    return -1;
}

/* Makes a stage in scratch of a value. A parameter cannot be a stage, nor can a result change its sweep's
 * direction, so those get a copy. */
static void turn(RowsTiling *t, Instr *value, Ints row_strides) {
    Instr *turned = value;
    if (value->op == OP_PARAMETER || t->plan.stage_of[value->id]) {
        Builder b = {value->parent, value->next, value};
        Instr *copy = build_unary(&b, OP_COPY, value);
        instr_replace_uses(value, copy);
        attr_set_ints(copy, ATTR_ROWS, row_strides);
        if (value->op == OP_PARAMETER) turned = copy;
        if (value->op != OP_PARAMETER && attr_find(value, ATTR_PIN)) {
            attr_set(copy, *attr_find(value, ATTR_PIN));
            attr_remove(value, ATTR_PIN);
        }
    }
    attr_set_ints(turned, ATTR_ROWS, row_strides);
    attr_set_text(turned, ATTR_PLACE, "scratch");
}

/* Where a map reads along one row axis and writes along another, what it reads gets a sweep of its own, and
 * is turned in scratch. Returns whether any was. */
static bool turn_inputs(RowsTiling *t, Nest *nest) {
    int lanes = written_axis(nest);
    if (nest->sweep.reduces || nest->elements < 256 || lanes < 0 ||
        !any_runs_across(nest, &nest->probes, lanes))
        return false;
    Computation *body = fusion_body(t->fusion);
    bool *aligned = NEW_ARRAY(index_pool_arena(t->pool), bool, body->id_limit);
    bool *strays = NEW_ARRAY(index_pool_arena(t->pool), bool, body->id_limit);
    InstrList found = {0};
    for (int s = 0; s < nest->sweep.stages.count; s++) {
        const Stage *stage = nest->sweep.stages.at[s];
        aligned[(stage->in_place ? stage->instr->operands[1] : stage->instr)->id] = true;
    }
    FOR_EACH_INSTR_BACKWARD (instr, body) {
        const Stage *stage = t->plan.stage_of[instr->id];
        if (!aligned[instr->id] || (stage && stage->in_scratch) || instr->op == OP_GET_TUPLE_ELEMENT)
            continue;
        /* Any other user, its own or of what is computed from it, would read it out of step with the tile. */
        bool only_aligned = instr->op != OP_REDUCE;
        FOR_EACH_USE (use, instr) {
            const Instr *user = use->user;
            const Stage *reader = t->plan.stage_of[user->id];
            only_aligned &= user == body->root || (reader && reader->in_place && use->slot == 1) ||
                            (aligned[user->id] && !strays[user->id] &&
                             (op_has(user->op, ELEMENTWISE) || user->op == OP_RESHAPE));
        }
        if (op_has(instr->op, ELEMENTWISE) || instr->op == OP_RESHAPE) {
            for (int k = 0; k < instr->operand_count; k++) aligned[instr->operands[k]->id] = true;
            strays[instr->id] = !only_aligned && !stage;
            continue;
        }
        ProbeList probes = nest_probe_value(t, nest, instr);
        if (only_aligned && found.count < MOST_TURNED && any_runs_across(nest, &probes, lanes))
            PUSH(index_pool_arena(t->pool), found, instr);
    }
    for (int i = 0; i < found.count; i++) turn(t, found.at[i], nest->sweep.stages.at[0]->row_strides);
    computation_renumber(body);
    return found.count > 0;
}

void settle_tile(RowsTiling *t, int64_t bytes) {
    double per_row = 0;
    for (int s = 0; s < t->plan.stages.count; s++) {
        const Stage *stage = t->plan.stages.at[s];
        for (int leaf = 0; leaf < stage->leaves && stage->in_scratch; leaf++)
            per_row += (double)(stage_columns(&t->plan, stage) * type_bytes(stage_type(stage, leaf)));
    }
    for (int i = 0; i < t->plan.rows.count && t->tile_given; i++)
        t->tile[i] = attr_ints(t->fusion, ATTR_TILE).at[i];
    while (!t->tile_given && t->plan.rows.count) {
        double rows = 1;
        int largest = 0;
        for (int i = 0; i < t->plan.rows.count; i++) {
            rows *= (double)t->tile[i];
            if (t->tile[i] > t->tile[largest]) largest = i;
        }
        if (rows * per_row <= (double)bytes || rows == 1) break;
        t->tile[largest] = power_of_two_above(t->tile[largest]) / 2;
    }
    for (int n = 0; n < t->nests.count; n++) {
        Sweep *sweep = &t->nests.at[n]->sweep;
        for (SweepAxis *axis = sweep->axes; axis < sweep->axes + sweep->axis_count; axis++)
            axis->span = axis->row < 0 ? axis->extent : t->tile[axis->row];
    }
}

static void write_nest(const RowsTiling *t, const Sweep *sweep) {
    int64_t loops[MAX_LOOPS], strides[MAX_LOOPS], threads[MAX_LOOPS], unroll[MAX_LOOPS];
    bool unrolled = false;
    for (int a = 0; a < sweep->axis_count; a++) {
        loops[a] = sweep->axes[a].extent;
        strides[a] = sweep->axes[a].stride;
        threads[a] = sweep->axes[a].threads;
        unroll[a] = sweep->axes[a].unroll;
        unrolled |= unroll[a] > 1;
    }
    Instr *lead = sweep->stages.at[0]->instr;
    attr_set_ints(lead, ATTR_LOOPS, (Ints){sweep->axis_count, loops});
    attr_set_ints(lead, ATTR_STRIDES, (Ints){sweep->axis_count, strides});
    attr_set_int(lead, ATTR_LANES, sweep->lanes);
    attr_set_int(lead, ATTR_VECTOR, sweep->axes[sweep->lanes].vector);
    if (t->target->gpu) attr_set_ints(lead, ATTR_THREADS, (Ints){sweep->axis_count, threads});
    if (sweep->interior.count) attr_set_ints(lead, ATTR_INTERIOR, sweep->interior);
    if (sweep->prefetch.count) attr_set_ints(lead, ATTR_PREFETCH, sweep->prefetch);
    attr_remove(lead, ATTR_UNROLL);
    if (unrolled) attr_set_ints(lead, ATTR_UNROLL, (Ints){sweep->axis_count, unroll});
    for (int s = 0; s < sweep->stages.count; s++) {
        const Stage *stage = sweep->stages.at[s];
        attr_set_int(stage->instr, ATTR_SWEEP, stage->sweep);
        attr_set_text(stage->instr, ATTR_PLACE, stage->in_scratch ? "scratch" : "memory");
    }
}

static bool has_sweeps(const Instr *fusion) {
    FOR_EACH_INSTR (instr, fusion_body(fusion)) {
        if (attr_find(instr, ATTR_SWEEP)) return true;
    }
    return false;
}

static void size_and_write(RowsTiling *t) {
    for (int i = 0; i < t->plan.rows.count; i++) t->tile[i] = t->steps[i] = 1;
    for (int n = 0; n < t->nests.count; n++) {
        Sweep *sweep = &t->nests.at[n]->sweep;
        for (SweepAxis *axis = sweep->axes; axis < sweep->axes + sweep->axis_count; axis++)
            axis->threads = axis->unroll = axis->vector = 1;
    }
    (t->target->gpu ? size_for_gpu : size_for_cpu)(t);
    attr_set_ints(t->fusion, ATTR_TILE, (Ints){t->plan.rows.count, t->tile});
    for (int n = 0; n < t->nests.count; n++) write_nest(t, &t->nests.at[n]->sweep);
}

Status tile_rows(PassContext *context, Instr *fusion) {
    if (has_sweeps(fusion)) return OK;
    RowsTiling t = {context->target, index_pool_create(context->scratch), fusion,
                    .tile_given = attr_find(fusion, ATTR_TILE)};
    t.plan = (RowsPlan){.fusion = fusion, .rows = attr_ints(fusion, ATTR_ROWS)};
    if (t.tile_given) TRY(rows_read_tile(&t.plan));
    computation_renumber(fusion_body(fusion));
    TRY(find_nests(&t));
    if (t.nests.count == 1 && turn_inputs(&t, t.main)) TRY(find_nests(&t));
    size_and_write(&t);
    if (!t.target->gpu) return OK;
    TRY(choose_excerpts(&t));
    if (!t.large_blocks) return OK;
    size_and_write(&t);
    return choose_excerpts(&t);
}
