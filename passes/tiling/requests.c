/* Estimates what a GPU's rows kernel requests of each operand, by playing through the loads of the first
 * tile's first trip. Its first warp and its last stand for all. */
#include "passes/tiling/nest.h"

#include "ir/layout/storage.h"

/* One read of a sweep, as a function of the position. */
typedef struct Load {
    IndexPool *pool;
    Table *seen; /* the requests so far */
    const Sweep *sweep;
    int operand, element_bits;
    const Index *position, *offset, *guard;
    int first_thread; /* of the warp */
    int64_t at;
} Load;

static int64_t value_at(const Index *variable, void *context) {
    const Load *load = context;
    return variable == load->position ? load->at : variable->lo;
}

/* The byte that is read for a position, or -1. */
static int64_t address_at(Load *load, int64_t position) {
    load->at = position;
    return index_evaluate(load->guard, value_at, load)
               ? index_evaluate(load->offset, value_at, load) * load->element_bits / 8
               : -1;
}

/* Where a thread's vector starts, at one of the unrolled points of the first trip of the first tile. */
static int64_t position_of(const Load *load, int thread, int point) {
    const Sweep *sweep = load->sweep;
    int64_t position = 0;
    for (int a = 0; a < sweep->axis_count; point /= sweep->axes[a++].unroll) {
        const SweepAxis *axis = &sweep->axes[a];
        const Index *own =
            index_constant(load->pool, (load->first_thread + thread) / axis->thread_stride % axis->threads);
        int64_t digit =
            axis_place(load->pool, axis, own, point % axis->unroll, axis->unroll)->lo * axis->vector;
        position += digit % min64(axis->span, axis->extent) * axis->stride;
    }
    return position;
}

/* How often a warp repeats its first trip's loads. Those that inner loops leave alone are hoisted. */
static double repeats(Load *load) {
    double count = 1;
    for (const SweepAxis *axis = load->sweep->axes + load->sweep->axis_count; axis-- > load->sweep->axes;)
        if (axis_trips(axis) > 1 &&
            (count > 1 || address_at(load, axis_step(axis) * axis->stride) != address_at(load, 0)))
            count *= (double)min64(axis->span, axis->extent) / (double)axis_step(axis);
    return count;
}

/* The sectors of one instruction of a warp; 0 if it has those values in its registers. */
static int new_sectors(Load *load, int point, int64_t shift) {
    int64_t key[WARP_THREADS + 3] = {[WARP_THREADS] = load->operand, [WARP_THREADS + 2] = load->first_thread};
    for (int a = 0; a < load->sweep->axis_count; a++) /* what a loop loads is gone when it ends */
        if (axis_trips(&load->sweep->axes[a]) > 1)
            key[WARP_THREADS + 1] = 1 + load->sweep->stages.at[0]->sweep;
    int sectors = 0;
    for (int thread = 0; thread < WARP_THREADS; thread++) {
        key[thread] = address_at(load, position_of(load, thread, point) + shift);
        int first = 0;
        while (floor_div(key[first], SECTOR_BYTES) != floor_div(key[thread], SECTOR_BYTES)) first++;
        sectors += first == thread && key[thread] >= 0;
    }
    void **seen = table_slot(load->seen, key, sizeof key);
    if (*seen) return 0;
    *seen = load;
    return sectors;
}

static double sectors_of_warp(Load *load) {
    const SweepAxis *lanes = &load->sweep->axes[load->sweep->lanes];
    int points = 1, sectors = 0;
    for (int a = 0; a < load->sweep->axis_count; a++) points *= load->sweep->axes[a].unroll;
    for (int point = 0; point < points; point++) {
        int64_t chunk = INT64_MIN; /* the lanes within one are loaded together */
        for (int64_t shift = 0; shift < lanes->vector * lanes->stride; shift += lanes->stride) {
            int64_t own =
                floor_div(address_at(load, position_of(load, 0, point) + shift), EXCERPT_CHUNK_BYTES);
            if (own != chunk) sectors += new_sectors(load, point, shift);
            chunk = own;
        }
    }
    return sectors * repeats(load);
}

double *requested_bytes(IndexPool *pool, const RowsPlan *plan) {
    double *requested = NEW_ARRAY(index_pool_arena(pool), double, plan->fusion->operand_count);
    double warps = (double)plan->tiles * plan->launch.threads / WARP_THREADS;
    Table seen = {index_pool_arena(pool)};
    for (int w = 0; w < plan->sweeps.count; w++) {
        const Sweep *sweep = plan->sweeps.at[w];
        const Index *position =
            index_variable(pool, "position", 0, shape_elements(sweep->stages.at[0]->domain) - 1, NULL);
        AccessList reads = sweep_reads(pool, plan, sweep, position);
        for (const Access *read = reads.at; read < reads.at + reads.count; read++) {
            if (read->operand < 0) continue;
            const Shape *shape = access_shape(plan->fusion, read);
            Load load = {pool,
                         &seen,
                         sweep,
                         read->operand,
                         layout_element_bits(shape),
                         position,
                         layout_offset(pool, shape, read->at),
                         read->guard};
            double first = sectors_of_warp(&load);
            load.first_thread = plan->launch.threads - WARP_THREADS;
            double last = load.first_thread ? sectors_of_warp(&load) : first;
            requested[read->operand] += (first + last) / 2 * warps * SECTOR_BYTES;
        }
    }
    return requested;
}
