/* While loops over a flat tuple. The first four steps only redirect uses or append values; the last drops
 * what nobody reads any more. */
#include "ir/ranks/collective.h"
#include "passes/simplify/simplify.h"

#include <string.h>

enum { MAX_UNROLLED_TRIPS = 8, MAX_UNROLLED_INSTRUCTIONS = 1024, TINY_ELEMENTS = 16 };

typedef struct Loop {
    Builder *b;
    Arena *scratch;
    Instr *instr;
    Computation *condition, *body;
    int count;
    Instr **init, **next;                     /* each value before the loop, and at the end of the body */
    Instr **in_condition, **in_body, **after; /* its readers */
} Loop;

static void open_loop(Loop *loop) {
    loop->count = loop->instr->shape->count;
    loop->init = loop->instr->operands[0]->operands;
    loop->in_condition = element_readers(loop->scratch, loop->condition->parameters.at[0]);
    loop->in_body = element_readers(loop->scratch, loop->body->parameters.at[0]);
    loop->after = element_readers(loop->scratch, loop->instr);
    loop->next = loop->body->root->operands;
}

static bool is_read(const Instr *instr) {
    return instr->use_count || instr == instr->parent->root;
}

/* Which value `instr` reads from the state of its computation, or -1. */
static int state_index(const Instr *instr) {
    bool reads = instr->op == OP_GET_TUPLE_ELEMENT && instr->operands[0]->op == OP_PARAMETER;
    return reads ? (int)attr_int(instr, ATTR_INDEX, 0) : -1;
}

static bool is_invariant(const Loop *loop, int i) {
    return loop->next[i] == loop->in_body[i];
}

static Builder at_top(Computation *computation) {
    Instr *parameter = computation->parameters.at[0];
    return (Builder){computation, parameter->next, NULL};
}

/* Trip counts. */

static bool wide_constant(const Instr *instr, __int128 *value) {
    int64_t narrow;
    if (!type_is_integer(instr->shape->type) || !splat_integer(instr, &narrow)) return false;
    *value = narrow;
    return instr->shape->type != TYPE_U64 || narrow < INT64_MAX;
}

/* An unrolled body takes several steps. */
static bool counter_step(const Loop *loop, int i, __int128 *step) {
    *step = 0;
    for (const Instr *next = loop->next[i]; next != loop->in_body[i];) {
        __int128 part;
        if (next->op != OP_ADD && next->op != OP_SUBTRACT) return false;
        int slot = next->op == OP_ADD && wide_constant(next->operands[0], &part);
        if (!wide_constant(next->operands[!slot], &part)) return false;
        *step += next->op == OP_ADD ? part : -part;
        next = next->operands[slot];
    }
    return *step != 0;
}

/* For a counter that steps from a constant to a constant, and does not wrap around on the way. Else -1. */
static int64_t trip_count(const Loop *loop) {
    const Instr *test = loop->condition->root;
    int64_t always;
    if (splat_integer(test, &always)) return always ? -1 : 0;
    if (test->op != OP_COMPARE) return -1;
    int side = state_index(test->operands[0]) < 0, i = state_index(test->operands[side]);
    __int128 first, bound, step, trips;
    if (i < 0 || !wide_constant(test->operands[!side], &bound) || !wide_constant(loop->init[i], &first) ||
        !counter_step(loop, i, &step))
        return -1;
    const char *direction = attr_text(test, ATTR_DIRECTION);
    if (direction[0] == 'E') return first == bound;
    if (direction[0] == 'N') {
        trips = (bound - first) / step;
        if (trips < 0 || first + trips * step != bound) return -1;
    } else {
        int sign = (direction[0] == 'L') != side ? 1 : -1; /* 1 if the counter must stay below the bound */
        __int128 room = sign * (bound - first) + (direction[1] == 'E');
        if (room <= 0) return 0;
        if (sign * step < 0) return -1;
        trips = (room + sign * step - 1) / (sign * step);
    }
    Type type = loop->init[i]->shape->type;
    __int128 last = first + trips * step, limit = (__int128)1 << (type_bits(type) - type_is_signed(type));
    return last < limit && last >= (type_is_signed(type) ? -limit : 0) && trips <= INT64_MAX ? (int64_t)trips
                                                                                             : -1;
}

/* A few trips of elementwise work fuse into one kernel once they are written out. */
static bool is_worth_unrolling(const Loop *loop, int64_t trips) {
    if (trips < 0 || trips > MAX_UNROLLED_TRIPS) return false;
    if (trips <= 1) return true;
    int64_t size = 0;
    FOR_EACH_INSTR (instr, loop->body) {
        bool plumbing = instr->operand_count == 0 || instr == loop->body->root || state_index(instr) >= 0;
        bool aligned = op_has(instr->op, ELEMENTWISE) || instr->op == OP_BROADCAST || instr->op == OP_RESHAPE;
        if (!plumbing && !aligned &&
            !(op_has(instr->op, MOVES_DATA) && shape_elements(instr->shape) <= TINY_ELEMENTS))
            return false;
        size += trips;
    }
    return size <= MAX_UNROLLED_INSTRUCTIONS;
}

/* Redirecting. */

static bool redirect(Instr *reader, Instr *with) {
    bool was_read = is_read(reader);
    instr_replace_uses(reader, with);
    return was_read;
}

static bool sink(Instr *reader, const Instr *value) {
    Builder inside = builder_before(reader);
    return is_read(reader) && redirect(reader, build_repeated(&inside, value));
}

static bool is_cheap_tree(const Instr *instr, int *budget) {
    if (is_free_to_repeat(instr)) return true;
    bool cheap = op_has(instr->op, ELEMENTWISE | VIEW) && !op_has(instr->op, EXPENSIVE) &&
                 !is_pinned(instr) && --*budget >= 0;
    for (int k = 0; k < instr->operand_count && cheap; k++) cheap = is_cheap_tree(instr->operands[k], budget);
    return cheap;
}

/* JAX moves a large mask out of a scan, where it would be stored, and nothing could be proved of it. */
static bool is_mask(const Instr *instr) {
    enum { FEWEST_ELEMENTS = 1 << 16, MOST_OPS = 24 };
    return is_cheap_tree(instr, &(int){MOST_OPS}) && shape_elements(instr->shape) >= FEWEST_ELEMENTS;
}

/* An invariant value is known after the loop; if it is a constant or a mask, inside as well. */
static bool forward_invariants(Loop *loop) {
    bool changed = false;
    for (int i = 0; i < loop->count; i++) {
        if (!is_invariant(loop, i)) continue;
        changed |= redirect(loop->after[i], loop->init[i]);
        if (!is_free_to_repeat(loop->init[i]) && !is_mask(loop->init[i])) continue;
        changed |= sink(loop->in_condition[i], loop->init[i]);
        changed |= sink(loop->in_body[i], loop->init[i]);
    }
    return changed;
}

/* Two values are equal if they start equal and take the same step, as JAX's pairs of counters do. */
static bool merge_duplicates(Loop *loop) {
    Table seen = {loop->scratch};
    bool changed = false;
    for (int i = 0; i < loop->count; i++) {
        const Instr *next = loop->next[i];
        int key[] = {loop->init[i]->id, -1, is_invariant(loop, i) ? -1 : next->id};
        if (is_op(next, OP_ADD) && next->operands[0] == loop->in_body[i])
            key[1] = OP_ADD, key[2] = next->operands[1]->id;
        void **slot = table_slot(&seen, key, sizeof key);
        if (!*slot) {
            *slot = &loop->in_body[i];
            continue;
        }
        ptrdiff_t first = (Instr **)*slot - loop->in_body;
        changed |= redirect(loop->in_condition[i], loop->in_condition[first]);
        changed |= redirect(loop->in_body[i], loop->in_body[first]);
        changed |= redirect(loop->after[i], loop->after[first]);
    }
    return changed;
}

/* Hoisting. */

typedef struct Invariant {
    bool is_invariant, hoisted, needed; /* needed: it is hoisted, or something hoisted reads it */
    int64_t bytes_read;                 /* to compute it inside the loop */
    Instr *outside;
} Invariant;

/* Real work moves out. Cheap work moves only if its result is smaller than what it reads, so that views,
 * masks and widened weights are never stored. */
static Invariant classify(const Loop *loop, const Instr *instr, const Invariant *facts) {
    int64_t bytes = shape_bytes(instr->shape), read = 0;
    int i = state_index(instr);
    if (i >= 0) return (Invariant){is_invariant(loop, i), .bytes_read = bytes};
    if (instr->op == OP_PARAMETER || instr->op == OP_TUPLE || instr->op == OP_CUSTOM_CALL ||
        op_is_collective(instr->op) || op_has(instr->op, CONTROL | EXPANDED))
        return (Invariant){0};
    for (int j = 0; j < instr->operand_count; j++) {
        const Invariant *operand = &facts[instr->operands[j]->id];
        if (!operand->is_invariant) return (Invariant){0};
        if (j == 0 || instr->operands[j] != instr->operands[j - 1])
            read = min64(read + operand->bytes_read, INT64_MAX / 4);
    }
    if (op_has(instr->op, VIEW)) return (Invariant){true, .bytes_read = min64(read, bytes)};
    bool is_work = op_has(instr->op, EXPENSIVE | HAS_BODY | CONTRACTS) || instr->op == OP_GET_TUPLE_ELEMENT;
    bool shrinks = op_has(instr->op, ELEMENTWISE) && bytes < read && instr->shape->rank > 0;
    bool hoisted =
        !shape_is_tuple(instr->shape) && (is_work || shrinks || (is_pinned(instr) && instr->operand_count));
    return (Invariant){true, hoisted, hoisted, hoisted ? bytes : read};
}

static void append_values(Loop *loop, InstrList inside, const Invariant *facts) {
    InstrList init = {0}, next = {0};
    for (int i = 0; i < loop->count; i++) PUSH(loop->scratch, init, loop->init[i]);
    for (int i = 0; i < inside.count; i++) PUSH(loop->scratch, init, facts[inside.at[i]->id].outside);
    Instr *tuple = build_tuple(loop->b, init.count, init.at), *state = loop->body->parameters.at[0];
    instr_set_operand(loop->instr, 0, tuple);
    loop->instr->shape = loop->condition->parameters.at[0]->shape = state->shape = tuple->shape;
    Builder top = at_top(loop->body);
    InstrList readers = {0};
    for (int i = 0; i < inside.count; i++) {
        PUSH(loop->scratch, readers, build_element(&top, state, loop->count + i));
        instr_replace_uses(inside.at[i], readers.at[i]);
    }
    for (int i = 0; i < init.count; i++)
        PUSH(loop->scratch, next, i < loop->count ? loop->next[i] : readers.at[i - loop->count]);
    loop->body->root = build_tuple(&(Builder){loop->body, NULL, loop->body->root}, next.count, next.at);
}

static bool hoist_invariants(Loop *loop) {
    Invariant *facts = NEW_ARRAY(loop->scratch, Invariant, loop->body->id_limit);
    FOR_EACH_INSTR (instr, loop->body) facts[instr->id] = classify(loop, instr, facts);
    FOR_EACH_INSTR_BACKWARD (instr, loop->body)
        for (int j = 0; facts[instr->id].needed && j < instr->operand_count && state_index(instr) < 0; j++)
            facts[instr->operands[j]->id].needed = true;
    InstrList hoisted = {0}, operands = {0};
    FOR_EACH_INSTR (instr, loop->body) {
        Invariant *fact = &facts[instr->id];
        if (!fact->needed) continue;
        operands.count = 0;
        for (int j = 0; j < instr->operand_count; j++)
            PUSH(loop->scratch, operands, facts[instr->operands[j]->id].outside);
        int i = state_index(instr);
        fact->outside =
            i >= 0 ? loop->init[i] : instr_clone(loop->b->computation, loop->b->before, instr, operands.at);
        if (fact->hoisted) PUSH(loop->scratch, hoisted, instr);
    }
    if (hoisted.count) append_values(loop, hoisted, facts);
    return hoisted.count > 0;
}

/* A value lives if it is read after the loop, by the condition, or in updating one that lives. */
static bool drop_dead_values(Loop *loop) {
    bool *keep = NEW_ARRAY(loop->scratch, bool, loop->count),
         *seen = NEW_ARRAY(loop->scratch, bool, loop->body->id_limit);
    InstrList work = {0};
    for (int i = 0; i < loop->count; i++)
        if (is_read(loop->after[i]) || is_read(loop->in_condition[i]))
            PUSH(loop->scratch, work, loop->in_body[i]);
    while (work.count) {
        Instr *instr = work.at[--work.count];
        if (seen[instr->id]) continue;
        seen[instr->id] = true;
        int i = state_index(instr);
        if (i >= 0) keep[i] = true;
        if (i >= 0) PUSH(loop->scratch, work, loop->next[i]);
        for (int j = 0; j < instr->operand_count; j++) PUSH(loop->scratch, work, instr->operands[j]);
    }
    if (!memchr(keep, false, (size_t)loop->count)) return false;
    instr_set_operand(loop->instr, 0, build_kept(loop->b, loop->init, loop->count, keep));
    loop->body->root =
        build_kept(&(Builder){loop->body, NULL, loop->body->root}, loop->next, loop->count, keep);
    computation_remove_dead_code(loop->body);
    keep_elements(loop->condition->parameters.at[0], loop->in_condition, keep);
    keep_elements(loop->body->parameters.at[0], loop->in_body, keep);
    keep_elements(loop->instr, loop->after, keep);
    return true;
}

static Instr *edit_loop(Loop *loop) {
    open_loop(loop);
    int64_t trips = trip_count(loop);
    if (is_worth_unrolling(loop, trips)) {
        Instr *state = loop->instr->operands[0];
        for (int64_t i = 0; i < trips; i++) state = build_inlined(loop->b, loop->body, &state, NULL);
        return state;
    }
    attr_remove(loop->instr, ATTR_TRIP_COUNT);
    if (trips >= 0) attr_set_int(loop->instr, ATTR_TRIP_COUNT, trips);
    bool changed = forward_invariants(loop);
    changed |= merge_duplicates(loop);
    changed |= drop_dead_values(loop);
    return changed || hoist_invariants(loop) ? loop->instr : NULL;
}

Instr *simplify_while(Builder *b, Instr *instr) {
    Loop loop = {b, NULL, instr, attr_callee(instr, ATTR_CONDITION), attr_callee(instr, ATTR_BODY)};
    if (instr->operands[0]->op != OP_TUPLE || loop.body->root->op != OP_TUPLE || !is_read_by_element(instr) ||
        !is_read_by_element(loop.condition->parameters.at[0]) ||
        !is_read_by_element(loop.body->parameters.at[0]))
        return NULL;
    loop.scratch = arena_child(builder_arena(b));
    Instr *result = edit_loop(&loop);
    arena_destroy(loop.scratch);
    computation_remove_dead_code(loop.condition);
    computation_remove_dead_code(loop.body);
    return result;
}
