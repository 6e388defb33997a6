/* Chooses which operands of a GPU's rows kernel go through shared memory, and how many blocks it has.
 *
 * An operand that is requested far more than its size gets an excerpt: a row too long for registers, or a
 * gain that every row reads. If all tiles read the same excerpt, a block takes several tiles and copies it
 * once. Such a block also copies its next tile while it works, since its barriers would else leave no load in
 * flight. */
#include "passes/tiling/nest.h"

#include "ir/plan/traffic.h"

#include <math.h>
#include <stdlib.h>

enum {
    LEAST_ROUNDS = 4,
    BUSY_COPYING = 384,  /* threads that keep a multiprocessor's memory busy, if they copy ahead */
    BUSY_LOADING = 1024, /* and if they do not */
    NOTICED_SHARE = 64,  /* requests below one part in this many of the kernel's bytes are let be */
    COPIED_SHARE = 16,   /* and what blocks copy again may come to one part in this many */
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
    LIST(Candidate) candidates;
} Choice;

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

/* Working in place saves more than an excerpt does: a buffer, and for a donated operand a copy. */
static bool hinders_overwriting(const Choice *c, const Excerpt *excerpt, const bool *overwrites) {
    int results = fusion_result_count(c->plan.fusion);
    for (int r = 0; r < results; r++)
        if (overwrites[excerpt->operand * results + r] && excerpt_exceeds_tile(&c->plan, excerpt, r))
            return true;
    return false;
}

/* An excerpt takes everything between its ends, which must not be more than the kernel reads anyway. */
static void find_candidates(Choice *c) {
    const Instr *fusion = c->plan.fusion;
    const double *requested = requested_bytes(c->pool, &c->plan);
    const Excerpt *excerpts = rows_find_excerpts(c->pool, &c->plan);
    Arena *arena = index_pool_arena(c->pool);
    const bool *overwrites = fusion_overwrites(arena, arena, fusion);
    for (int k = 0; k < fusion->operand_count; k++) {
        Candidate candidate = {&excerpts[k], (double)shape_bytes(fusion->operands[k]->shape), requested[k]};
        if (requested[k] * NOTICED_SHARE > c->bytes && excerpts[k].bytes <= c->target->scratch_bytes &&
            operand_allows_excerpt(fusion, k) && operand_is_read_whole(c->pool, fusion, k) &&
            !hinders_overwriting(c, &excerpts[k], overwrites))
            PUSH(arena, c->candidates, candidate);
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

static void write_choice(Choice *c, Instr *fusion, int64_t blocks) {
    if (blocks < c->plan.tiles) attr_set_int(fusion, ATTR_BLOCKS, blocks);
    choose(c, blocks);
    for (int i = 0; i < c->candidates.count; i++) {
        Instr *parameter = fusion_body(fusion)->parameters.at[c->candidates.at[i].excerpt->operand];
        if (c->candidates.at[i].chosen) attr_set_text(parameter, ATTR_PLACE, "scratch");
    }
}

Status choose_excerpts(RowsTiling *t) {
    Traffic traffic = kernel_traffic(index_pool_arena(t->pool), t->fusion);
    if (!is_bound_by_memory(t->target, traffic)) return OK;
    Choice c = {t->target, t->pool, .bytes = (double)(traffic.bytes_read + traffic.bytes_written)};
    TRY(rows_read(t->pool, t->target, t->fusion, &c.plan));
    if (c.plan.excerpts.count) return OK; /* the user's */
    find_candidates(&c);
    int64_t blocks = c.plan.launch.tiles;
    if (!attr_find(t->fusion, ATTR_BLOCKS)) {
        int64_t fewer = fewer_blocks(&c, BUSY_COPYING);
        choose(&c, fewer);
        if (2 * chosen_bytes(&c) < (double)traffic.bytes_read) fewer = fewer_blocks(&c, BUSY_LOADING);
        bool copies_too_often = (double)fewer * shared_bytes(&c) > 1.25 * c.bytes / COPIED_SHARE;
        if (copies_too_often && fewer < blocks && !t->large_blocks && !t->tile_given) {
            t->large_blocks = true;
            return OK;
        }
        if (choose(&c, fewer) - choose(&c, blocks) > c.bytes / COPIED_SHARE) blocks = fewer;
    }
    write_choice(&c, t->fusion, blocks);
    return OK;
}
