/* Makes the arena fit `--memory-limit` by computing values again instead of keeping them.
 * Before: the module has its copies.
 * After:  the arena and the threads' scratch fit the limit, or the module is refused with what is live at the
 * peak. Method: assign buffers on trial. Of the arrays that wait unused through the peak, drop those that
 * free the most bytes for each second of work, and compute them again before their next use. Repeat. */
#include "ir/plan/loop.h"
#include "passes/memory/assign.h"
#include "passes/passes.h"

#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>

enum {
    MAX_CHAIN = 8, /* kernels run again for one array */
    MAX_ROUNDS = 1000,
    PATIENCE = 100, /* rounds without a smaller arena */
    MAX_LISTED = 8,
};

typedef struct Candidate {
    const Frame *frame;
    Stored *stored;
    Instr *next_user;
    InstrList chain;    /* the fusions to run again */
    StoredList anchors; /* what they read that is kept */
    int64_t gain;
    double seconds;
} Candidate;

typedef struct Round {
    Arena *arena;
    const Target *target;
    Assignment trial;
    int peak;
    Instr **next_user; /* after the peak, by the id of what is stored */
    bool *fixed; /* cannot be dropped: it is in use at the peak, or later by something other than a kernel */
    bool *destroyed; /* by its last user */
} Round;

static int time_of(const Frame *frame, const Instr *instr) {
    return frame->steps[instr->id].time;
}

/* Assignment records which results overwrite operands; that must not outlast a trial. */
static Status assign_on_trial(Round *r, Module *module) {
    InstrList fusions = {0};
    LIST(Ints) before = {0};
    FOR_EACH_COMPUTATION (computation, module) {
        FOR_EACH_INSTR (instr, computation) {
            if (instr->op != OP_FUSION) continue;
            PUSH(r->arena, fusions, instr);
            PUSH(r->arena, before, attr_ints(instr, ATTR_IN_PLACE));
        }
    }
    TRY(assignment_create(r->arena, module, &r->trial));
    for (int i = 0; i < fusions.count; i++) {
        attr_remove(fusions.at[i], ATTR_IN_PLACE);
        if (before.at[i].count) attr_set_ints(fusions.at[i], ATTR_IN_PLACE, before.at[i]);
    }
    r->peak = r->trial.packing.peak_time;
    return OK;
}

static void note_uses(Round *r, const Frame *frame) {
    FOR_EACH_INSTR_BACKWARD (instr, frame->computation) {
        const Step *step = &frame->steps[instr->id];
        for (int i = 0; step->time && i < instr->operand_count; i++) {
            StoredList leaves = frame_leaves(frame, instr->operands[i]);
            bool in_place = ints_find(attr_ints(instr, ATTR_IN_PLACE), i) >= 0;
            for (int k = 0; k < leaves.count; k++) {
                int id = leaves.at[k]->id;
                r->destroyed[id] |= in_place || control_count(instr);
                if (step->end_time < r->peak) continue;
                r->fixed[id] |= step->time <= r->peak || shape_is_tuple(instr->operands[i]->shape);
                r->next_user[id] = instr;
            }
        }
    }
}

static bool can_repeat(const Stored *stored) {
    return stored->instr->op == OP_FUSION && !attr_find(stored->instr, ATTR_IN_PLACE);
}

/* Operands that are gone by then are computed again too, or else kept longer. */
static bool add_to_chain(Round *r, Candidate *c, Instr *fusion) {
    PUSH(r->arena, c->chain, fusion);
    c->seconds += r->target->launch_seconds + traffic_seconds(r->target, kernel_traffic(r->arena, fusion));
    for (int i = 0; i < fusion->operand_count; i++) {
        Stored *operand = frame_leaves(c->frame, fusion->operands[i]).at[0];
        if (instrs_contain(&c->chain, operand->instr)) continue;
        bool at_hand =
            operand->end >= time_of(c->frame, c->next_user) || group_of(&r->trial, operand)->read_only;
        if (!at_hand && operand->end < r->peak && can_repeat(operand) && c->chain.count < MAX_CHAIN) {
            if (!add_to_chain(r, c, operand->instr)) return false;
            continue;
        }
        if (!at_hand && (r->destroyed[operand->id] || operand->instr->op == OP_PARAMETER)) return false;
        if (!at_hand && operand->end < r->peak) c->gain -= operand->bytes;
        PUSH(r->arena, c->anchors, operand);
    }
    return true;
}

typedef LIST(Candidate) Candidates;

static void find_candidates(Round *r, const Frame *frame, Candidates *candidates) {
    note_uses(r, frame);
    for (int id = frame->first_id; id < frame->id_limit; id++) {
        Stored *stored = r->trial.liveness->stored.at[id];
        if (stored->instr->parent != frame->computation || stored->start >= r->peak ||
            stored->end == frame->end)
            continue;
        if (!r->next_user[id] || r->fixed[id] || !can_repeat(stored)) continue;
        Candidate c = {frame, stored, r->next_user[id], .gain = stored->bytes};
        if (add_to_chain(r, &c, stored->instr) && c.gain > 0) PUSH(r->arena, *candidates, c);
    }
}

static int best_first(const void *left, const void *right) {
    const Candidate *a = left, *b = right;
    double x = (double)a->gain / a->seconds, y = (double)b->gain / b->seconds;
    return x != y ? (x < y ? 1 : -1) : a->stored->id - b->stored->id;
}

/* What stands for `instr` once the chain has run again. */
static Instr *repeat(Round *r, const Candidate *c, Table *copies, Instr *instr) {
    const Instr *source = instr;
    while (source->op == OP_BITCAST || source->op == OP_GET_TUPLE_ELEMENT) source = source->operands[0];
    if (!instrs_contain(&c->chain, source)) return instr;
    Instr *copy = table_get(copies, &instr->id, sizeof instr->id);
    if (copy) return copy;
    Instr **operands = NEW_ARRAY(r->arena, Instr *, instr->operand_count);
    for (int i = 0; i < instr->operand_count; i++) operands[i] = repeat(r, c, copies, instr->operands[i]);
    copy = instr_clone(instr->parent, c->next_user, instr, operands);
    if (instr->op == OP_FUSION) {
        attr_set_callee(copy, ATTR_CALLS, computation_clone(fusion_body(instr)));
        attr_set_text(copy, ATTR_REASON, "computed again, to stay within the memory limit");
    }
    return *table_slot(copies, &instr->id, sizeof instr->id) = copy;
}

/* Instructions from `known` on are new in this round, and have no steps. */
static void apply(Round *r, const Candidate *c, int known) {
    Table copies = {r->arena};
    for (Instr *user = c->next_user; user; user = user->next) {
        for (int i = 0; user->id < known && time_of(c->frame, user) && i < user->operand_count; i++) {
            Instr *operand = user->operands[i];
            if (operand->id < known && !shape_is_tuple(operand->shape) &&
                frame_leaves(c->frame, operand).at[0] == c->stored)
                instr_set_operand(user, i, repeat(r, c, &copies, operand));
        }
    }
}

/* Drops arrays until `excess` bytes are gone from the peak, but none that another is computed from. */
static bool relieve_peak(Round *r, Module *module, int64_t excess) {
    const Liveness *l = r->trial.liveness;
    r->next_user = NEW_ARRAY(r->arena, Instr *, l->stored.count);
    r->fixed = NEW_ARRAY(r->arena, bool, l->stored.count);
    r->destroyed = NEW_ARRAY(r->arena, bool, l->stored.count);
    bool *dropped = NEW_ARRAY(r->arena, bool, l->stored.count);
    int *known = NEW_ARRAY(r->arena, int, module->id_limit);
    Candidates candidates = {0};
    for (int i = 0; i < l->frames.count; i++) {
        const Frame *frame = l->frames.at[i];
        known[frame->computation->id] = frame->computation->id_limit;
        if (frame->start <= r->peak && r->peak <= frame->end) find_candidates(r, frame, &candidates);
    }
    if (!candidates.count) return false;
    qsort(candidates.at, (size_t)candidates.count, sizeof(Candidate), best_first);
    for (const Candidate *c = candidates.at; c < candidates.at + candidates.count && excess > 0; c++) {
        bool clashes = r->fixed[c->stored->id];
        for (int i = 0; i < c->anchors.count; i++) clashes |= dropped[c->anchors.at[i]->id];
        if (clashes) continue;
        for (int i = 0; i < c->anchors.count; i++) r->fixed[c->anchors.at[i]->id] = true;
        dropped[c->stored->id] = true;
        apply(r, c, known[c->frame->computation->id]);
        excess -= c->gain;
    }
    return true;
}

/* What the report counts as temporary besides the arena. */
static int64_t other_temporary_bytes(PassContext *context, const Module *module) {
    int64_t scratch = 0, tally = 0;
    FOR_EACH_COMPUTATION (computation, module) {
        FOR_EACH_INSTR (instr, computation) {
            Launch launch = {0};
            if (instr->op == OP_FUSION)
                status_destroy(fusion_launch(context->scratch, context->target, instr, &launch));
            if (instr->op == OP_WHILE) tally = PLACE_ALIGNMENT + LOOP_TALLY_BYTES;
            scratch = max64(scratch, round_up(launch.scratch_bytes, 64));
        }
    }
    cpu_set_t cores;
    int threads = context->options->threads;
    if (!threads) threads = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
    return tally + (context->target->gpu ? 0 : scratch * threads);
}

static int largest_first(const void *left, const void *right) {
    const Stored *a = *(Stored *const *)left, *b = *(Stored *const *)right;
    return a->bytes != b->bytes ? (a->bytes < b->bytes ? 1 : -1) : a->id - b->id;
}

static void describe_peak(const Round *r, Text *out, Location *where) {
    const Liveness *l = r->trial.liveness;
    StoredList live = {0};
    for (int i = 0; i < l->stored.count; i++) {
        Stored *stored = l->stored.at[i];
        const Group *group = group_of(&r->trial, stored);
        if (stored->start > r->peak || stored->end < r->peak) continue;
        if (stored->start == r->peak) *where = stored->instr->location;
        if (!group->read_only && group->result < 0) PUSH(r->arena, live, stored);
    }
    if (live.count) qsort(live.at, (size_t)live.count, sizeof(Stored *), largest_first);
    *out = (Text){out->arena};
    text_add(out, live.count ? "; live at the peak:" : "");
    for (int i = 0; i < min64(live.count, MAX_LISTED); i++)
        text_printf(out, "%s '%s' %s (%" PRId64 " bytes)", i ? "," : "", live.at[i]->instr->name,
                    shape_text(shape_leaf(live.at[i]->instr->shape, live.at[i]->leaf)).str,
                    live.at[i]->bytes);
    if (live.count > MAX_LISTED) text_printf(out, " and %d smaller arrays", live.count - MAX_LISTED);
}

static Status recompute(PassContext *context, Module *module) {
    int64_t limit = context->options->memory_limit, least = INT64_MAX;
    if (!limit) return OK;
    int64_t others = other_temporary_bytes(context, module);
    PassContext inner = *context;
    inner.scratch = arena_child(context->scratch);
    Text peak = {context->scratch};
    Location where = NOWHERE;
    for (int round = 0, last_gain = 0; round < MAX_ROUNDS && round - last_gain < PATIENCE; round++) {
        Round r = {inner.scratch, context->target};
        TRY(assign_on_trial(&r, module));
        int64_t bytes = r.trial.packing.arena_bytes + others;
        if (bytes <= limit) return OK;
        if (bytes < least) {
            least = bytes, last_gain = round;
            describe_peak(&r, &peak, &where);
        }
        if (!relieve_peak(&r, module, bytes - limit)) break;
        FOR_EACH_COMPUTATION (computation, module) computation_remove_dead_code(computation);
        module_remove_dead_computations(module);
        TRY(insert_copies_pass.run(&inner, module)); /* an array that lives longer may now be in the way */
        arena_reset(inner.scratch);
    }
    return resource_error(where,
                          "the memory limit is %" PRId64 " bytes, but the least plan found needs %" PRId64
                          ", %" PRId64 " of them scratch%s",
                          limit, least, others, peak.chars);
}

const Pass recompute_pass = {.name = "recompute",
                             .summary =
                                 "compute values again rather than keep them, until --memory-limit is met",
                             .run = recompute,
                             .needs = HAS_COPIES,
                             .before = HAS_BUFFERS};
