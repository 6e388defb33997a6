/* Finds a sweep's loops from its loads and stores.
 *
 * The domain starts as one number, cut only where rows or a reduction begin. It is cut further wherever an
 * offset divides it, which uncovers dimensions, broadcasts and layouts alike. Cuts that no large array needs
 * are undone if they would leave vectors too short. The lanes go to the digit along which the sweep is
 * cheapest. */
#include "passes/tiling/nest.h"

#include "ir/layout/storage.h"
#include "ir/plan/access.h"
#include "passes/cost.h"

#include <math.h>
#include <stdlib.h>

static Walker *start_walk(RowsTiling *t) {
    Walker *walker = walker_create(t->pool);
    walker->stop = rows_in_scratch;
    walker->context = &t->plan;
    return walker;
}

static Coord point_in(const Nest *nest, const Shape *domain) {
    return index_unflatten(nest->pool, domain->rank, domain->dims, nest->position);
}

static void add_probe(const Nest *nest, ProbeList *probes, const Shape *shape, Read at, Probe probe) {
    probe.offset = probe.scratch ? index_flatten(nest->pool, shape->rank, shape->dims, at.at)
                                 : layout_offset(nest->pool, shape, at.at);
    probe.guard = at.guard;
    probe.element_bytes = type_bytes(shape->type);
    probe.bytes = (double)min64(shape_elements(shape), nest->elements) * probe.element_bytes;
    PUSH(index_pool_arena(nest->pool), *probes, probe);
}

static void add_reads(RowsTiling *t, const Nest *nest, const Walker *walker, ProbeList *probes) {
    for (const Access *a = walker->accesses.at; a < walker->accesses.at + walker->accesses.count; a++) {
        bool scratch = a->operand < 0;
        add_probe(nest, probes, scratch ? instr_array_shape(a->value) : access_shape(t->fusion, a),
                  (Read){a->at, a->guard}, (Probe){a->value, .scratch = scratch});
    }
    double most = 0;
    for (int p = 0; p < probes->count; p++)
        most = probes->at[p].scratch ? most : fmax(most, probes->at[p].bytes);
    for (int p = 0; p < probes->count; p++)
        probes->at[p].heavy = !probes->at[p].scratch && 8 * probes->at[p].bytes >= most;
}

void nest_probe(RowsTiling *t, Nest *nest) {
    Walker *walker = start_walk(t);
    nest->position = index_variable(t->pool, "position", 0, nest->elements - 1, NULL);
    for (int s = 0; s < nest->sweep.stages.count; s++) {
        const Stage *stage = nest->sweep.stages.at[s];
        Read write = walk_stage(walker, stage->instr, stage->in_place, point_in(nest, stage->domain));
        for (int leaf = 0; leaf < stage->leaves; leaf++) {
            if (stage->results[leaf] >= 0)
                add_probe(nest, &nest->probes, shape_leaf(t->fusion->shape, stage->results[leaf]), write,
                          (Probe){.write = true});
        }
    }
    add_reads(t, nest, walker, &nest->probes);
    nest->work = nest->probes.count;
    for (int i = 0; i < walker->computed.count; i++) {
        nest->work += instr_work(walker->computed.at[i]);
        const Shape *shape = instr_array_shape(walker->computed.at[i]);
        if (walker->computed.at[i]->op == OP_REDUCE_RANGE)
            nest->range_width = shape_elements(shape) / shape->dims[0];
    }
}

const Index *nest_digits_position(const Nest *nest, int width, const Index **variables) {
    const Index *position = index_constant(nest->pool, 0);
    for (int a = 0; a < nest->sweep.axis_count; a++) {
        const SweepAxis *axis = &nest->sweep.axes[a];
        int step = a == nest->sweep.lanes ? width : 1;
        variables[a] = index_variable(nest->pool, "digit", 0, max64(axis->extent / step - 1, 0), NULL);
        const Index *digit = index_scale_add(nest->pool, variables[a], step, index_lane(nest->pool, step));
        position = index_scale_add(nest->pool, digit, axis->stride, position);
    }
    return position;
}

/* Works out every probe's stride along every loop, whenever the loops have changed. */
static void measure(const Nest *nest, const ProbeList *probes) {
    const Index *variables[MAX_LOOPS], *position = nest_digits_position(nest, 1, variables);
    for (Probe *probe = probes->at; probe < probes->at + probes->count; probe++) {
        const Index *offset = index_substitute(nest->pool, probe->offset, nest->position, position);
        const Index *guard = index_substitute(nest->pool, probe->guard, nest->position, position);
        probe->guarded = 0;
        probe->strides = NEW_ARRAY(index_pool_arena(nest->pool), int64_t, nest->sweep.axis_count);
        for (int a = 0; a < nest->sweep.axis_count; a++) {
            if (index_is_constant(variables[a])) continue;
            if (index_depends_on(guard, variables[a])) probe->guarded |= (uint64_t)1 << a;
            if (!index_stride(offset, variables[a], &probe->strides[a])) probe->strides[a] = IRREGULAR;
        }
    }
}

bool probe_is_vector(const Nest *nest, const Probe *probe, int width) {
    const Index *variables[MAX_LOOPS], *lane = index_lane(nest->pool, width);
    const Index *offset = index_substitute(nest->pool, probe->offset, nest->position,
                                           nest_digits_position(nest, width, variables));
    int64_t stride;
    if (!index_stride(offset, lane, &stride) || llabs(stride) != 1) return false;
    const Index *lowest =
        index_substitute(nest->pool, offset, lane, index_constant(nest->pool, stride > 0 ? 0 : width - 1));
    return index_divisor(lowest) % width == 0;
}

/* Cuts the loop that holds the digit boundary at `stride`, if the cut is exact. */
static bool cut_at(Sweep *sweep, int64_t stride) {
    for (SweepAxis *axis = sweep->axes;
         axis < sweep->axes + sweep->axis_count && sweep->axis_count < MAX_LOOPS; axis++) {
        int64_t end = axis->stride * axis->extent;
        if (stride <= axis->stride || stride >= end || stride % axis->stride || end % stride) continue;
        for (SweepAxis *later = sweep->axes + sweep->axis_count++; later > axis; later--)
            later[0] = later[-1];
        axis[0].extent = end / stride;
        axis[0].stride = stride;
        axis[1].extent = stride / axis[1].stride;
        return true;
    }
    return false;
}

typedef struct CutSearch {
    const Sweep *sweep;
    const Index *const *variables;
    LIST(int64_t) strides;
    Arena *arena;
    int steps_left;
} CutSearch;

static void find_cuts(CutSearch *search, const Index *index) {
    if (!index || search->steps_left-- <= 0) return;
    for (int i = 0; i < index->term_count && index->kind == INDEX_SUM; i++)
        find_cuts(search, index->terms[i].atom);
    find_cuts(search, index->a);
    find_cuts(search, index->b);
    if (index->kind != INDEX_DIV && index->kind != INDEX_MOD && index->kind != INDEX_TEST) return;
    for (int a = 0; a < search->sweep->axis_count; a++) {
        int64_t stride;
        if (index_is_constant(search->variables[a]) ||
            !index_stride(index->a, search->variables[a], &stride) || !stride)
            continue;
        int64_t extent = search->sweep->axes[a].extent, period = extent;
        if (index->kind != INDEX_TEST) {
            period = index->constant / gcd64(index->constant, stride);
        } else if (llabs(stride) == 1 && index->a->hi - index->a->lo == extent - 1) {
            /* The test changes at one place. If that makes a few equal pieces, each can be unrolled. */
            int64_t piece = gcd64(extent, stride > 0 ? index->a->lo : index->a->hi + 1);
            if (extent / piece <= SHORT_LOOP) period = piece;
        }
        if (period < extent) PUSH(search->arena, search->strides, search->sweep->axes[a].stride * period);
    }
}

static bool within_row(const RowsTiling *t, const Sweep *sweep, int64_t stride) {
    Ints strides = sweep->stages.at[0]->row_strides;
    for (int i = 0; i < strides.count; i++)
        if (stride > strides.at[i] && stride < strides.at[i] * t->plan.rows.at[i]) return true;
    return false;
}

static void cut_where_divided(RowsTiling *t, Nest *nest, bool cut_rows) {
    for (bool again = true; again;) {
        const Index *variables[MAX_LOOPS], *position = nest_digits_position(nest, 1, variables);
        CutSearch search = {&nest->sweep, variables, .arena = index_pool_arena(t->pool)};
        for (int pass = 0; pass < 2; pass++) {
            for (const Probe *probe = nest->probes.at; probe < nest->probes.at + nest->probes.count;
                 probe++) {
                if (probe->heavy == (pass == 1)) continue;
                search.steps_left = 256;
                find_cuts(&search, index_substitute(t->pool, probe->offset, nest->position, position));
                find_cuts(&search, index_substitute(t->pool, probe->guard, nest->position, position));
            }
        }
        again = false;
        for (int i = 0; i < search.strides.count && nest->sweep.axis_count < MAX_RANK; i++)
            if (cut_rows || !within_row(t, &nest->sweep, search.strides.at[i]))
                again |= cut_at(&nest->sweep, search.strides.at[i]);
    }
}

bool probe_is_reused(const Nest *nest, const Probe *probe, int along, int lanes) {
    if (probe->write || probe->scratch || probe->strides[lanes] != 1 || probe->strides[along] == IRREGULAR)
        return false;
    const Index *next = index_offset(nest->pool, probe->offset, probe->strides[along]);
    for (const Probe *other = nest->probes.at; other < nest->probes.at + nest->probes.count; other++)
        if (other->value == probe->value && other->offset == next) return true;
    return false;
}

/* Whether loops a and a + 1 are better as one. */
static bool worth_joining(const RowsTiling *t, const Nest *nest, int a) {
    int64_t inner = nest->sweep.axes[a + 1].extent, width = t->target->vector_bytes / 4;
    bool contiguous = false;
    for (const Probe *probe = nest->probes.at; probe < nest->probes.at + nest->probes.count; probe++) {
        /* A GPU's thread that steps along the outer loop keeps what it has read of a bias or a stencil. */
        if (t->target->gpu && inner >= width * t->target->warp_size && probe_is_reused(nest, probe, a, a + 1))
            return false;
        if (!probe->heavy) continue;
        for (int side = a; side <= a + 1; side++)
            if (probe->guarded >> side & 1 && nest->sweep.axes[side].extent <= SHORT_LOOP &&
                nest->sweep.axes[side].stride >= width)
                return false;
        if (probe->strides[a + 1] == IRREGULAR || probe->strides[a] != probe->strides[a + 1] * inner)
            return false;
        contiguous |= probe->strides[a + 1] == 1;
    }
    /* A thread of a GPU divides once; a CPU's loop would do so at every step. */
    return t->target->gpu || (contiguous && inner < 2 * width && inner % width);
}

void nest_find_digits(RowsTiling *t, Nest *nest, bool cut_rows) {
    Sweep *sweep = &nest->sweep;
    sweep->axis_count = 1;
    sweep->axes[0] = (SweepAxis){nest->elements, 1, .threads = 1, .unroll = 1, .vector = 1};
    for (int i = 0; i < t->plan.rows.count; i++) {
        cut_at(sweep, sweep->stages.at[0]->row_strides.at[i]);
        cut_at(sweep, sweep->stages.at[0]->row_strides.at[i] * t->plan.rows.at[i]);
    }
    for (int s = 0; s < sweep->stages.count; s++) {
        const Links *kept = &sweep->stages.at[s]->to_result;
        for (const Link *link = kept->at; link < kept->at + kept->count; link++) {
            cut_at(sweep, link->from);
            cut_at(sweep, link->from * link->extent);
        }
    }
    Sweep required = *sweep;
    cut_where_divided(t, nest, cut_rows);
    measure(nest, &nest->probes);
    for (int a = sweep->axis_count - 2; a >= 0; a--) {
        bool is_required = false;
        for (int r = 0; r < required.axis_count; r++)
            is_required |= required.axes[r].stride == sweep->axes[a].stride;
        if (is_required || !worth_joining(t, nest, a)) continue;
        sweep->axes[a + 1].extent *= sweep->axes[a].extent;
        for (int later = a + 1; later < sweep->axis_count; later++)
            sweep->axes[later - 1] = sweep->axes[later];
        sweep->axis_count--;
        measure(nest, &nest->probes);
    }
    for (int a = 0; a < sweep->axis_count; a++) axis_classify(&t->plan, sweep, &sweep->axes[a]);
}

ProbeList nest_probe_value(RowsTiling *t, const Nest *nest, Instr *value) {
    Walker *walker = start_walk(t);
    ProbeList probes = {0};
    walk_operand(walker, value, point_in(nest, value->shape), NULL);
    add_reads(t, nest, walker, &probes);
    measure(nest, &probes);
    return probes;
}

/* Whether a CPU gets by with whole vectors and shuffles: it loads across small gaps, and joins the stores of
 * unrolled loops that fill them. */
static bool is_shuffled(const Nest *nest, const Probe *probe, int64_t stride) {
    if (stride == IRREGULAR || llabs(stride) > 4) return false;
    int64_t filled = 1;
    for (int a = 0; a < nest->sweep.axis_count; a++)
        if (probe->strides[a] > 0 && probe->strides[a] < stride && !nest->sweep.axes[a].reduced)
            filled *= nest->sweep.axes[a].extent;
    return !probe->write || filled == stride;
}

/* Instructions for each element, were the lanes along this loop. */
static double lanes_cost(const RowsTiling *t, const Nest *nest, int lanes) {
    const Sweep *sweep = &nest->sweep;
    const SweepAxis *axis = &sweep->axes[lanes];
    int64_t width = t->target->gpu ? t->target->warp_size : t->target->vector_bytes / 4;
    double used = (double)axis->extent / (double)ceil_div(axis->extent, width), reduced = 1;
    if (t->target->gpu && axis->extent > 4) used = (double)width; /* the warp goes on into the next loop */
    for (int a = 0; a < sweep->axis_count; a++)
        reduced *= sweep->axes[a].reduced ? (double)sweep->axes[a].extent : 1;
    double cost = nest->work / used + (axis->reduced ? 8 / reduced : 0);
    for (const Probe *probe = nest->probes.at; probe < nest->probes.at + nest->probes.count; probe++) {
        int64_t stride = probe->strides[lanes];
        if ((stride >= -1 && stride <= 1) || (probe->scratch && axis->row >= 0)) continue;
        bool hoisted = true;
        for (int a = 0; a < sweep->axis_count; a++) hoisted &= !sweep->axes[a].reduced || !probe->strides[a];
        bool far = stride != IRREGULAR && llabs(stride) * probe->element_bytes >= 64;
        double each =
            (stride == IRREGULAR ? 0.5 : 1) * (probe->heavy && far ? 3 : 1) * (probe->write ? 1.5 : 1);
        if (!t->target->gpu && axis->extent >= width && is_shuffled(nest, probe, stride))
            each = (double)llabs(stride) / used;
        cost += each / (hoisted ? reduced : 1);
    }
    return cost;
}

/* Outer loops first: kept before reduced, the lanes last of their kind, and else as the largest array lies.
 */
static bool goes_before(const Nest *nest, const Probe *guide, int a, int b) {
    const SweepAxis *axes = nest->sweep.axes;
    if (axes[a].reduced != axes[b].reduced) return axes[b].reduced;
    if (a == nest->sweep.lanes || b == nest->sweep.lanes) return b == nest->sweep.lanes;
    bool regular = guide && guide->strides[a] && guide->strides[b] && guide->strides[a] != IRREGULAR &&
                   guide->strides[b] != IRREGULAR;
    return regular ? llabs(guide->strides[a]) > llabs(guide->strides[b]) : a < b;
}

void nest_choose_lanes(RowsTiling *t, Nest *nest) {
    Sweep *sweep = &nest->sweep;
    double least = INFINITY;
    for (int a = sweep->axis_count - 1; a >= 0; a--) {
        double cost = lanes_cost(t, nest, a);
        if (cost >= least * 0.95) continue;
        least = cost;
        sweep->lanes = a;
    }
    const Probe *guide = NULL;
    for (const Probe *probe = nest->probes.at; probe < nest->probes.at + nest->probes.count; probe++)
        if (probe->heavy && (!guide || probe->bytes > guide->bytes)) guide = probe;
    int order[MAX_LOOPS];
    for (int a = 0; a < sweep->axis_count; a++) {
        int place = a;
        for (; place > 0 && goes_before(nest, guide, a, order[place - 1]); place--)
            order[place] = order[place - 1];
        order[place] = a;
    }
    Sweep before = *sweep;
    for (int a = 0; a < sweep->axis_count; a++) {
        sweep->axes[a] = before.axes[order[a]];
        if (order[a] == before.lanes) sweep->lanes = a;
    }
    measure(nest, &nest->probes);
}

/* Whether the steps of loop `a` read the same elements of a large array, in the same order or in reverse, or
 * fill the gaps between one another's lanes. */
static bool steps_share(const Nest *nest, int a) {
    for (const Probe *probe = nest->probes.at; probe < nest->probes.at + nest->probes.count; probe++) {
        int64_t step = probe->strides[a], gap = probe->strides[nest->sweep.lanes];
        if (!probe->value || step == IRREGULAR ||
            shape_elements(instr_array_shape(probe->value)) < nest->elements)
            continue;
        if ((step <= 0 && gap == 1) || (step == 1 && gap == nest->sweep.axes[a].extent)) return true;
    }
    return false;
}

bool axis_is_short(const Nest *nest, const SweepAxis *axis) {
    int a = (int)(axis - nest->sweep.axes);
    return axis->extent <= SHORT_LOOP && !axis->reduced && a != nest->sweep.lanes && nest->work < 200 &&
           (axis->stride <= NEARBY || (!nest->sweep.reduces && steps_share(nest, a)));
}

bool nest_is_heavy(const RowsTiling *t, const Nest *nest) {
    return 4 * nest->elements >= t->main->elements;
}

int64_t nest_columns(const Nest *nest) {
    int64_t columns = 1;
    for (int a = 0; a < nest->sweep.axis_count; a++)
        columns *= nest->sweep.axes[a].row < 0 ? nest->sweep.axes[a].extent : 1;
    return columns;
}

SweepAxis *nest_row_axis(Nest *nest, int row) {
    SweepAxis *axis = nest->sweep.axes;
    while (axis->row != row) axis++;
    return axis;
}

Nest *nest_turned_reader(const RowsTiling *t, const Nest *nest) {
    int row = nest->sweep.axes[nest->sweep.lanes].row;
    for (int n = 0; n < t->nests.count && row >= 0 && !nest->sweep.reduces && nest_is_heavy(t, nest); n++) {
        Nest *reader = t->nests.at[n];
        int other = reader->sweep.axes[reader->sweep.lanes].row;
        for (int s = 0; s < reader->sweep.stages.count && other >= 0 && other != row; s++) {
            const SourceList *sources = &reader->sweep.stages.at[s]->sources;
            for (int i = 0; i < sources->count; i++) {
                const Stage *read = t->plan.stage_of[sources->at[i].value->id];
                if (read && read->in_scratch && t->nests.at[read->sweep] == nest) return reader;
            }
        }
    }
    return NULL;
}
