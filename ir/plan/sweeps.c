/* Reads and proves the tiling of a rows fusion: its sweeps, their loops and threads, and its scratch. */
#include "ir/plan/rows.h"

enum { MAX_VECTOR = 64, MAX_UNROLLED = 256, SCRATCH_ALIGNMENT = 64 };

int64_t axis_step(const SweepAxis *axis) {
    return (int64_t)axis->threads * axis->unroll * axis->vector;
}

const Index *axis_place(IndexPool *pool, const SweepAxis *axis, const Index *thread, int step, int unroll) {
    return axis->dealt ? index_offset(pool, thread, (int64_t)step * axis->threads)
                       : index_offset(pool, index_scale(pool, thread, unroll), step);
}

int64_t axis_trips(const SweepAxis *axis) {
    return ceil_div(min64(axis->span, axis->extent), axis_step(axis));
}

bool sweep_can_peel(const Sweep *sweep, int vector) {
    const SweepAxis *lanes = &sweep->axes[sweep->lanes];
    return lanes->row < 0 && lanes->stride == 1 && lanes->reduced == sweep->reduces &&
           lanes->extent % vector && lanes->extent >= 32 * (int64_t)vector;
}

static const Stage *first_reduce(const Sweep *sweep) {
    for (int s = 0; s < sweep->stages.count; s++)
        if (sweep->stages.at[s]->instr->op == OP_REDUCE) return sweep->stages.at[s];
    return NULL;
}

static bool overlaps(const SweepAxis *axis, int64_t extent, int64_t stride) {
    return axis->stride < stride * extent && stride < axis->stride * axis->extent;
}

bool axis_classify(const RowsPlan *plan, const Sweep *sweep, SweepAxis *axis) {
    axis->row = -1;
    axis->reduced = false;
    if (axis->extent == 1) return true;
    Ints strides = sweep->stages.at[0]->row_strides;
    for (int i = 0; i < plan->rows.count; i++) {
        if (!overlaps(axis, plan->rows.at[i], strides.at[i])) continue;
        axis->row = i;
        return axis->extent == plan->rows.at[i] && axis->stride == strides.at[i];
    }
    const Stage *reduce = first_reduce(sweep);
    if (!reduce || links_follow(&reduce->to_result, axis->extent, axis->stride)) return true;
    axis->reduced = true;
    for (int i = 0; i < reduce->to_result.count; i++)
        if (overlaps(axis, reduce->to_result.at[i].extent, reduce->to_result.at[i].from)) return false;
    return true;
}

/* The loops must be the digits of the domain, each once. */
static bool loops_cover(const Sweep *sweep, int64_t elements) {
    int64_t covered = 1;
    int used = 0;
    for (int a = 0; a < sweep->axis_count; a++) used += sweep->axes[a].extent == 1;
    for (; used < sweep->axis_count; used++) {
        const SweepAxis *axis = sweep->axes;
        while (axis < sweep->axes + sweep->axis_count && (axis->stride != covered || axis->extent == 1))
            axis++;
        if (axis == sweep->axes + sweep->axis_count || axis->extent < 1 || axis->extent > elements / covered)
            return false;
        covered *= axis->extent;
    }
    return covered == elements;
}

static bool is_power_of_two(int64_t n) {
    return n > 0 && (n & (n - 1)) == 0;
}

static Status read_loops(const RowsPlan *plan, Sweep *sweep) {
    const Instr *lead = sweep->stages.at[0]->instr;
    Ints loops = attr_ints(lead, ATTR_LOOPS), strides = attr_ints(lead, ATTR_STRIDES);
    Ints threads = attr_ints(lead, ATTR_THREADS), unroll = attr_ints(lead, ATTR_UNROLL);
    int64_t lanes = attr_int(lead, ATTR_LANES, 0), vector = attr_int(lead, ATTR_VECTOR, 1), unrolled = 1;
    if (lanes < 0 || lanes >= loops.count || loops.count > MAX_LOOPS || strides.count != loops.count ||
        (threads.count && threads.count != loops.count) || (unroll.count && unroll.count != loops.count))
        return input_error(lead->location,
                           "'%s' leads a sweep, so it needs loops=, as many strides=, threads= "
                           "and unroll=, and lanes= naming one of them",
                           lead->name);
    if (!is_power_of_two(vector) || vector > MAX_VECTOR)
        return input_error(lead->location, "vector=%lld is not a power of two up to %d", (long long)vector,
                           MAX_VECTOR);
    sweep->axis_count = loops.count;
    sweep->lanes = (int)lanes;
    for (int a = 0; a < loops.count; a++) {
        int64_t team = threads.count ? threads.at[a] : 1, steps = unroll.count ? unroll.at[a] : 1;
        if (!is_power_of_two(team) || team > 1 << 16)
            return input_error(lead->location,
                               "loop %d has %lld threads, which is no power of two that a block can hold", a,
                               (long long)team);
        if (steps < 1 || steps > MAX_UNROLLED / unrolled)
            return input_error(lead->location, "a sweep unrolls from 1 to %d steps in all", MAX_UNROLLED);
        unrolled *= steps;
        sweep->axes[a] = (SweepAxis){loops.at[a], strides.at[a], .threads = (int)team, .unroll = (int)steps,
                                     .vector = a == lanes ? (int)vector : 1};
    }
    const Shape *domain = sweep->stages.at[0]->domain;
    if (!loops_cover(sweep, shape_elements(domain)))
        return input_error(lead->location, "the loops and strides do not visit each element of %s once",
                           shape_text(domain).str);
    for (int a = 0; a < loops.count; a++) {
        SweepAxis *axis = &sweep->axes[a];
        if (!axis_classify(plan, sweep, axis))
            return input_error(lead->location,
                               "loop %d (%lld at stride %lld) must be a whole row axis, or lie within the "
                               "reduced or the kept dimensions",
                               a, (long long)axis->extent, (long long)axis->stride);
        axis->span = axis->row < 0 ? axis->extent : plan->tile.at[axis->row];
        if (axis->span < axis->extent && axis->span % axis_step(axis) && axis->threads == 1 &&
            a == sweep->lanes)
            return input_error(
                lead->location,
                "a step of %lld does not divide the tile of %lld along row axis %d; a tile of %lld would do",
                (long long)axis_step(axis), (long long)axis->span, axis->row,
                (long long)round_up(axis->span, axis_step(axis)));
    }
    return OK;
}

/* Neither of these can change a result. */
static Status read_hints(const RowsPlan *plan, const Target *target, Sweep *sweep) {
    const Stage *lead = sweep->stages.at[0];
    Ints interior = sweep->interior = attr_ints(lead->instr, ATTR_INTERIOR);
    Ints prefetch = sweep->prefetch = attr_ints(lead->instr, ATTR_PREFETCH);
    if ((interior.count || prefetch.count) && target && target->gpu)
        return input_error(lead->instr->location, "interior= and prefetch= are for a CPU");
    for (int i = 0; i < interior.count; i++)
        if (interior.count != 2 * sweep->axis_count || interior.at[i] < 0 ||
            interior.at[i] > sweep->axes[i / 2].extent)
            return input_error(lead->instr->location, "interior= needs a start and an end within each loop");
    int64_t elements = shape_elements(lead->domain);
    if (prefetch.count &&
        (prefetch.count != 2 || prefetch.at[0] < 0 || prefetch.at[0] >= plan->sweeps.count ||
         prefetch.at[1] < 1 || prefetch.at[1] >= elements ||
         shape_elements(plan->sweeps.at[prefetch.at[0]]->stages.at[0]->domain) != elements))
        return input_error(lead->instr->location,
                           "prefetch= needs a sweep of this one's size, and a distance within it");
    return OK;
}

/* Neighbouring threads lie along the lanes, then along the loops from the innermost out. */
static Status number_threads(RowsPlan *plan, const Target *target, Sweep *sweep) {
    int64_t threads = sweep->axes[sweep->lanes].threads;
    sweep->axes[sweep->lanes].thread_stride = 1;
    for (int a = sweep->axis_count - 1; a >= 0 && threads <= 1 << 16; a--) {
        if (a == sweep->lanes) continue;
        sweep->axes[a].thread_stride = (int)threads;
        threads *= sweep->axes[a].threads;
    }
    const Instr *lead = sweep->stages.at[0]->instr;
    if (target && (threads > target->max_threads || threads % target->warp_size))
        return input_error(lead->location, "a tile has %lld threads, but %s needs a multiple of %d up to %d",
                           (long long)threads, target->name, target->warp_size, target->max_threads);
    if (plan->launch.threads && plan->launch.threads != threads)
        return input_error(lead->location, "this sweep has %lld threads, but an earlier one has %d",
                           (long long)threads, plan->launch.threads);
    plan->launch.threads = (int)threads;
    return OK;
}

bool stages_reduce_alike(const Stage *a, const Stage *b) {
    Links kept = links_domain(&a->to_result), other = links_domain(&b->to_result);
    Links both = links_intersect(&kept, &other);
    return links_size(&both) == links_size(&kept) && links_size(&both) == links_size(&other);
}

/* Reduced loops outside the kept ones leave their accumulators in scratch between visits. */
static Status check_reductions(Sweep *sweep) {
    const Stage *reduce = first_reduce(sweep);
    sweep->reduces = reduce != NULL;
    for (sweep->inner = sweep->axis_count; sweep->inner && sweep->axes[sweep->inner - 1].reduced;)
        sweep->inner--;
    bool shared =
        false; /* several accumulators make one result, and each would resume from the whole of it */
    for (const SweepAxis *axis = sweep->axes; axis < sweep->axes + sweep->axis_count; axis++)
        shared |= axis->reduced && (axis->threads > 1 || axis->vector > 1);
    for (int s = 0; s < sweep->stages.count; s++) {
        const Stage *stage = sweep->stages.at[s];
        if (stage->instr->op != OP_REDUCE) continue;
        if (!stages_reduce_alike(stage, reduce))
            return input_error(stage->instr->location,
                               "'%s' and '%s' share a sweep but reduce different dimensions",
                               stage->instr->name, reduce->instr->name);
        for (int a = 0; a < sweep->inner; a++) {
            const SweepAxis *axis = &sweep->axes[a];
            if (axis->reduced && (!stage->in_scratch || shared || axis_step(axis) > 1 || a == sweep->lanes))
                return input_error(
                    stage->instr->location,
                    "reduced loop %d lies outside a kept one, so it must be "
                    "a plain loop, no reduced loop may have threads or lanes, and '%s' needs place=scratch",
                    a, stage->instr->name);
        }
    }
    return OK;
}

static Status check_order(const RowsPlan *plan, Stage *stage) {
    const Sweep *sweep = plan->sweeps.at[stage->sweep];
    if (!stages_share_domain(stage, sweep->stages.at[0]))
        return input_error(stage->instr->location,
                           "'%s' and '%s' share a sweep but not their domain and rows", stage->instr->name,
                           sweep->stages.at[0]->instr->name);
    for (const Source *s = stage->sources.at; s < stage->sources.at + stage->sources.count; s++) {
        Stage *read = plan->stage_of[s->value->id];
        if (!read) continue;
        bool in_order =
            read->sweep < stage->sweep || (read->sweep == stage->sweep && source_is_aligned(plan, stage, s));
        if (!in_order || (read->instr->op == OP_REDUCE && !read->in_scratch))
            return input_error(stage->instr->location,
                               "'%s' reads '%s', which must have an earlier sweep and place=scratch",
                               stage->instr->name, read->instr->name);
        if (read->sweep == stage->sweep || read->reader_vector) continue;
        read->minor_row = sweep->axes[sweep->lanes].row;
        read->reader_vector = sweep->axes[sweep->lanes].vector;
    }
    return OK;
}

static int64_t *reserve(Arena *arena, RowsPlan *plan, const Stage *stage, double elements) {
    int64_t *offsets = NEW_ARRAY(arena, int64_t, stage->leaves);
    for (int leaf = 0; leaf < stage->leaves; leaf++) {
        offsets[leaf] = plan->launch.scratch_bytes;
        int64_t bytes =
            (elements < 1e12 ? (int64_t)elements : (int64_t)1e12) * type_bytes(stage_type(stage, leaf));
        plan->launch.scratch_bytes += round_up(bytes, SCRATCH_ALIGNMENT);
    }
    return offsets;
}

/* A slot for each accumulator lane of each thread that is left after the shuffles; 0 if one warp has them
 * all. */
static int64_t partial_slots(const Sweep *sweep, int warp_size) {
    int64_t slots = 1;
    bool crosses_warps = false;
    for (const SweepAxis *axis = sweep->axes; axis < sweep->axes + sweep->axis_count; axis++) {
        slots *= axis->reduced ? axis_warps(axis, warp_size) : axis_step(axis);
        crosses_warps |= axis->reduced && axis_warps(axis, warp_size) > 1;
    }
    return crosses_warps ? slots : 0;
}

int axis_warps(const SweepAxis *axis, int warp_size) {
    return (int)(axis->threads / min64(axis->threads, max64(1, warp_size / axis->thread_stride)));
}

static void place_in_scratch(Arena *arena, RowsPlan *plan, int warp_size) {
    double rows = 1;
    for (int i = 0; i < plan->tile.count; i++) rows *= (double)plan->tile.at[i];
    for (int s = 0; s < plan->stages.count; s++) {
        Stage *stage = plan->stages.at[s];
        const Sweep *sweep = plan->sweeps.at[stage->sweep];
        if (!stage->reader_vector) {
            stage->minor_row = sweep->axes[sweep->lanes].row;
            stage->reader_vector = sweep->axes[sweep->lanes].vector;
        }
        if (stage->in_scratch)
            stage->scratch_offsets = reserve(arena, plan, stage, rows * (double)stage_columns(plan, stage));
        int64_t slots = stage->instr->op == OP_REDUCE ? partial_slots(sweep, warp_size) : 0;
        if (slots) stage->partial_offsets = reserve(arena, plan, stage, (double)slots);
    }
}

/* A warp should touch neighbouring memory. But a thread's own steps must be neighbours if it turns them in
 * its registers, and may as well be if its warp lies along other loops. */
static void deal_steps(Sweep *sweep, int warp_size) {
    for (int a = 0; a < sweep->axis_count; a++) {
        SweepAxis *axis = &sweep->axes[a];
        bool turned = false;
        for (int s = 0; s < sweep->stages.count; s++)
            turned |=
                stage_is_turned(sweep, sweep->stages.at[s]) && sweep->stages.at[s]->minor_row == axis->row;
        axis->dealt = a == sweep->lanes || (axis->threads > 1 && axis->thread_stride < warp_size && !turned);
    }
}

static bool can_join_steps(const RowsPlan *plan, const Sweep *sweep) {
    const SweepAxis *lanes = &sweep->axes[sweep->lanes];
    bool has_range = false;
    FOR_EACH_INSTR (instr, fusion_body(plan->fusion)) has_range |= instr->op == OP_REDUCE_RANGE;
    return has_range && plan->sweeps.count == 1 && !sweep->reduces && is_power_of_two(lanes->unroll) &&
           lanes->unroll * lanes->vector <= MAX_VECTOR &&
           gcd64(lanes->span, lanes->extent) % axis_step(lanes) == 0 &&
           lanes->extent % min64(lanes->span, lanes->extent) == 0;
}

Status rows_read_tile(RowsPlan *plan) {
    const Instr *fusion = plan->fusion;
    plan->tile = attr_ints(fusion, ATTR_TILE);
    if (plan->tile.count != plan->rows.count)
        return input_error(fusion->location, "tile= needs %d numbers, one for each row axis",
                           plan->rows.count);
    plan->tiles = 1;
    for (int i = 0; i < plan->rows.count; i++) {
        if (plan->tile.at[i] < 1 || plan->tile.at[i] > INT32_MAX)
            return input_error(fusion->location, "a tile of %lld along row axis %d is not from 1 to 2^31 - 1",
                               (long long)plan->tile.at[i], i);
        plan->tiles *= ceil_div(plan->rows.at[i], plan->tile.at[i]);
    }
    plan->launch.tiles = attr_int(fusion, ATTR_BLOCKS, plan->tiles);
    if (plan->launch.tiles < 1 || plan->launch.tiles > plan->tiles)
        return input_error(fusion->location, "blocks=%lld is not from 1 to the %lld tiles",
                           (long long)plan->launch.tiles, (long long)plan->tiles);
    return OK;
}

static Status group_sweeps(Arena *arena, RowsPlan *plan) {
    for (int s = 0; s < plan->stages.count; s++) {
        Stage *stage = plan->stages.at[s];
        if (stage->sweep < 0 || stage->sweep >= plan->stages.count || (stage->in_scratch && stage->in_place))
            return input_error(stage->instr->location,
                               "stage '%s' needs a sweep= below %d, and no scratch if it is in place",
                               stage->instr->name, plan->stages.count);
        while (plan->sweeps.count <= stage->sweep) PUSH(arena, plan->sweeps, NEW(arena, Sweep));
        PUSH(arena, plan->sweeps.at[stage->sweep]->stages, stage);
    }
    for (int w = 0; w < plan->sweeps.count; w++)
        if (!plan->sweeps.at[w]->stages.count)
            return input_error(plan->fusion->location, "sweep %d has no stage", w);
    return OK;
}

Status rows_read(IndexPool *pool, const Target *target, const Instr *fusion, RowsPlan *plan) {
    Arena *arena = index_pool_arena(pool);
    TRY(rows_read_stages(pool, fusion, plan));
    TRY(rows_read_tile(plan));
    TRY(group_sweeps(arena, plan));
    for (int w = 0; w < plan->sweeps.count; w++) {
        Sweep *sweep = plan->sweeps.at[w];
        TRY(read_loops(plan, sweep));
        TRY(read_hints(plan, target, sweep));
        TRY(number_threads(plan, target, sweep));
        TRY(check_reductions(sweep));
        sweep->joined = target && target->gpu && can_join_steps(plan, sweep);
        sweep->peeled = target && target->gpu && sweep_can_peel(sweep, sweep->axes[sweep->lanes].vector);
        for (int s = 0; s < sweep->stages.count; s++) TRY(check_order(plan, sweep->stages.at[s]));
    }
    plan->tile_number = index_variable(pool, "tile", 0, plan->tiles - 1, NULL);
    TRY(rows_read_excerpts(pool, target, plan));
    if (!target) return OK;
    place_in_scratch(arena, plan, target->warp_size);
    for (int w = 0; w < plan->sweeps.count; w++) deal_steps(plan->sweeps.at[w], target->warp_size);
    if (plan->launch.scratch_bytes > target->scratch_bytes)
        return input_error(
            fusion->location, "a tile needs %lld bytes of scratch, but %s has %lld; take a smaller tile",
            (long long)plan->launch.scratch_bytes, target->name, (long long)target->scratch_bytes);
    if (target->gpu && plan->launch.tiles > INT32_MAX)
        return input_error(fusion->location, "%lld tiles are more than a grid holds",
                           (long long)plan->launch.tiles);
    return OK;
}

Status rows_launch(Arena *scratch, const Target *target, const Instr *fusion, Launch *launch) {
    RowsPlan plan;
    TRY(rows_read(index_pool_create(scratch), target, fusion, &plan));
    *launch = plan.launch;
    return OK;
}
