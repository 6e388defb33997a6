/* Chooses which operands of a GPU's rows kernel go through shared memory, and how many blocks it has.
 *
 * A warp's loads are played through to learn how many sectors it requests of each operand. One that is
 * requested far more than its size gets an excerpt: a row too long for registers, or a gain that every row
 * reads. If all tiles read the same excerpt, a block takes several tiles and copies it once. Such a block
 * also copies its next tile while it works, since its barriers would else leave no load in flight. */
#include "passes/tiling/nest.h"

#include "ir/layout/storage.h"
#include "ir/plan/traffic.h"

#include <math.h>
#include <stdlib.h>

enum {
    SECTOR_BYTES = 32,
    WARP = 32,
    LEAST_ROUNDS = 4,
    /* Threads that keep a multiprocessor's share of the memory busy, if they copy ahead and if they do not.
     */
    BUSY_COPYING = 384,
    BUSY_LOADING = 1024,
    NOTICED_SHARE = 64, /* requests below one part in this many of the kernel's bytes are let be */
    COPIED_SHARE = 16,  /* and what blocks copy again may come to one part in this many */
};

typedef struct Candidate {
    const Excerpt *excerpt;
    double bytes, requested; /* of the operand; by loads straight from memory */
    bool chosen;
} Candidate;

typedef struct Choice {
    const Target *target;
    IndexPool *pool;
    RowsPlan plan;
    double bytes; /* that the kernel must move */
    Table requests;
    LIST(Candidate) candidates;
} Choice;

/* One read of a sweep, as a function of the position. */
typedef struct Load {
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
static int64_t position_of(IndexPool *pool, const Sweep *sweep, int thread, int point) {
    int64_t position = 0;
    for (int a = 0; a < sweep->axis_count; point /= sweep->axes[a++].unroll) {
        const SweepAxis *axis = &sweep->axes[a];
        const Index *own = index_constant(pool, thread / axis->thread_stride % axis->threads);
        int64_t digit = axis_place(pool, axis, own, point % axis->unroll, axis->unroll)->lo * axis->vector;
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
static int new_sectors(Choice *c, Load *load, int point, int64_t shift) {
    int64_t key[WARP + 3] = {[WARP] = load->operand, [WARP + 2] = load->first_thread};
    for (int a = 0; a < load->sweep->axis_count; a++) /* what a loop loads is gone when it ends */
        if (axis_trips(&load->sweep->axes[a]) > 1) key[WARP + 1] = 1 + load->sweep->stages.at[0]->sweep;
    int sectors = 0;
    for (int thread = 0; thread < WARP; thread++) {
        key[thread] =
            address_at(load, position_of(c->pool, load->sweep, load->first_thread + thread, point) + shift);
        int first = 0;
        while (floor_div(key[first], SECTOR_BYTES) != floor_div(key[thread], SECTOR_BYTES)) first++;
        sectors += first == thread && key[thread] >= 0;
    }
    void **seen = table_slot(&c->requests, key, sizeof key);
    if (*seen) return 0;
    *seen = c;
    return sectors;
}

static double requested_bytes(Choice *c, Load *load) {
    const SweepAxis *lanes = &load->sweep->axes[load->sweep->lanes];
    int points = 1, sectors = 0;
    for (int a = 0; a < load->sweep->axis_count; a++) points *= load->sweep->axes[a].unroll;
    for (int point = 0; point < points; point++) {
        int64_t chunk = INT64_MIN; /* the lanes within one are loaded together */
        for (int64_t shift = 0; shift < lanes->vector * lanes->stride; shift += lanes->stride) {
            int64_t own = floor_div(
                address_at(load, position_of(c->pool, load->sweep, load->first_thread, point) + shift),
                EXCERPT_CHUNK_BYTES);
            if (own != chunk) sectors += new_sectors(c, load, point, shift);
            chunk = own;
        }
    }
    return (double)sectors * SECTOR_BYTES * repeats(load) * (double)c->plan.tiles * c->plan.launch.threads /
           WARP;
}

static double *requests_by_operand(Choice *c) {
    const Instr *fusion = c->plan.fusion;
    double *requested = NEW_ARRAY(index_pool_arena(c->pool), double, fusion->operand_count);
    for (int w = 0; w < c->plan.sweeps.count; w++) {
        const Sweep *sweep = c->plan.sweeps.at[w];
        const Index *position =
            index_variable(c->pool, "position", 0, shape_elements(sweep->stages.at[0]->domain) - 1, NULL);
        AccessList reads = sweep_reads(c->pool, &c->plan, sweep, position);
        for (const Access *read = reads.at; read < reads.at + reads.count; read++) {
            if (read->operand < 0) continue;
            const Shape *shape = access_shape(fusion, read);
            Load load = {sweep,
                         read->operand,
                         layout_element_bits(shape),
                         position,
                         layout_offset(c->pool, shape, read->at),
                         read->guard};
            /* The first warp and the last stand for all. */
            double first = requested_bytes(c, &load);
            load.first_thread = c->plan.launch.threads - WARP;
            requested[read->operand] += (first + (load.first_thread ? requested_bytes(c, &load) : first)) / 2;
        }
    }
    return requested;
}

static bool is_reread(const Choice *c, const Candidate *candidate) {
    return (candidate->requested - candidate->bytes) * NOTICED_SHARE > c->bytes;
}

static double worth(const Candidate *candidate) {
    return (candidate->requested - candidate->bytes) / (double)candidate->excerpt->bytes;
}

static int worthiest_first(const void *a, const void *b) {
    const Candidate *one = a, *other = b;
    if (worth(one) != worth(other)) return worth(one) > worth(other) ? -1 : 1;
    return one->excerpt->operand - other->excerpt->operand;
}

/* An excerpt takes everything between its ends, which must not be more than the kernel reads anyway. */
static void find_candidates(Choice *c) {
    const Instr *fusion = c->plan.fusion;
    const double *requested = requests_by_operand(c);
    const Excerpt *excerpts = rows_find_excerpts(c->pool, &c->plan);
    for (int k = 0; k < fusion->operand_count; k++) {
        Candidate candidate = {&excerpts[k], (double)shape_bytes(fusion->operands[k]->shape), requested[k]};
        if (requested[k] * NOTICED_SHARE > c->bytes && excerpts[k].bytes <= c->target->scratch_bytes &&
            operand_allows_excerpt(fusion, k) && operand_is_read_whole(c->pool, fusion, k))
            PUSH(index_pool_arena(c->pool), c->candidates, candidate);
    }
    if (c->candidates.count)
        qsort(c->candidates.at, (size_t)c->candidates.count, sizeof(Candidate), worthiest_first);
}

/* Shared memory is taken from the L1 cache, and 512 threads should still fit on a multiprocessor. */
static int64_t room(const Choice *c) {
    return min64(c->target->scratch_bytes, c->target->l1_bytes * 7 / 8 * c->plan.launch.threads / 512) -
           c->plan.launch.scratch_bytes;
}

static double chosen_bytes(const Choice *c) {
    double bytes = 0;
    for (int i = 0; i < c->candidates.count; i++)
        bytes += c->candidates.at[i].chosen ? c->candidates.at[i].bytes : 0;
    return bytes;
}

/* Marks the candidates that are worth an excerpt with this many blocks, and returns the bytes spared. */
static double choose(Choice *c, int64_t blocks) {
    int64_t left = room(c);
    double spared = 0;
    c->plan.launch.tiles = blocks;
    for (Candidate *candidate = c->candidates.at; candidate < c->candidates.at + c->candidates.count;
         candidate++) {
        const Excerpt *excerpt = candidate->excerpt;
        int64_t bytes = excerpt->bytes * excerpt_copies(&c->plan, excerpt);
        double copied = (double)excerpt->length * type_bytes(excerpt->type) *
                        (double)(index_is_constant(excerpt->start) ? blocks : c->plan.tiles);
        bool spares = is_reread(c, candidate) && copied < 0.75 * candidate->requested;
        bool runs_ahead = excerpt_copies(&c->plan, excerpt) == 2 && copied < 1.02 * candidate->requested;
        candidate->chosen = bytes <= left && (spares || runs_ahead);
        left -= candidate->chosen ? bytes : 0;
        spared += candidate->chosen && spares ? candidate->requested - copied : 0;
    }
    /* A block of one tile waits for its copies before all else, which small operands are not worth. */
    if (blocks < c->plan.tiles || 8 * chosen_bytes(c) > c->bytes) return spared;
    for (int i = 0; i < c->candidates.count; i++) c->candidates.at[i].chosen = false;
    return 0;
}

/* Of the excerpts that all tiles share, and each block would copy. */
static double shared_bytes(const Choice *c) {
    double bytes = 0;
    for (const Candidate *candidate = c->candidates.at; candidate < c->candidates.at + c->candidates.count;
         candidate++)
        if (index_is_constant(candidate->excerpt->start) && is_reread(c, candidate) &&
            candidate->excerpt->bytes <= room(c))
            bytes += (double)candidate->excerpt->bytes;
    return bytes;
}

/* As many blocks as can afford those copies, but never too few to fill the chip. */
static int64_t fewer_blocks(const Choice *c, int busy_threads) {
    int64_t least = c->target->processors * ceil_div(busy_threads, c->plan.launch.threads);
    double affordable =
        fmin(c->bytes / COPIED_SHARE / fmax(shared_bytes(c), 1), (double)c->plan.tiles / LEAST_ROUNDS);
    int64_t even = llround(affordable / c->target->processors) * c->target->processors;
    return min64(c->plan.tiles, max64(least, even));
}

/* Requests matter only to a kernel that takes longer than its launch, and mostly waits for memory. */
static bool is_bound_by_memory(const Target *target, Traffic traffic) {
    double moving = traffic_seconds(target, (Traffic){traffic.bytes_read, traffic.bytes_written});
    return 2 * moving > target->launch_seconds && traffic_seconds(target, traffic) < 4 * moving;
}

Status choose_excerpts(RowsTiling *t) {
    Arena *arena = index_pool_arena(t->pool);
    Traffic traffic = kernel_traffic(arena, t->fusion);
    if (!is_bound_by_memory(t->target, traffic)) return OK;
    Choice c = {t->target, t->pool, .bytes = (double)(traffic.bytes_read + traffic.bytes_written),
                .requests = {arena}};
    TRY(rows_read(t->pool, t->target, t->fusion, &c.plan));
    if (c.plan.excerpts.count) return OK; /* the user's */
    find_candidates(&c);
    int64_t blocks = c.plan.launch.tiles, fewer = fewer_blocks(&c, BUSY_COPYING);
    choose(&c, fewer);
    if (2 * chosen_bytes(&c) < (double)traffic.bytes_read) fewer = fewer_blocks(&c, BUSY_LOADING);
    bool copies_too_often = (double)fewer * shared_bytes(&c) > 1.25 * c.bytes / COPIED_SHARE;
    if (copies_too_often && fewer < blocks && !t->large_blocks && !t->tile_given &&
        !attr_find(t->fusion, ATTR_BLOCKS)) {
        t->large_blocks = true;
        return OK;
    }
    if (!attr_find(t->fusion, ATTR_BLOCKS) && choose(&c, fewer) - choose(&c, blocks) > c.bytes / COPIED_SHARE)
        attr_set_int(t->fusion, ATTR_BLOCKS, blocks = fewer);
    choose(&c, blocks);
    for (const Candidate *candidate = c.candidates.at; candidate < c.candidates.at + c.candidates.count;
         candidate++)
        if (candidate->chosen)
            attr_set_text(fusion_body(t->fusion)->parameters.at[candidate->excerpt->operand], ATTR_PLACE,
                          "scratch");
    return OK;
}
