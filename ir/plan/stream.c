/* Recognises a stream by following one symbolic element, weights(b, q, k), back through the index maps. Two
 * routes meet if they reach one instruction at equal coordinates, whatever views and converts lie on them. */
#include "ir/plan/stream.h"

#include "ir/build.h"
#include "ir/plan/gpu/stream.h"

#include <math.h>

enum {
    MAX_VISITS = 256,     /* of instructions while looking for the first dot */
    ENOUGH_QUERIES = 128, /* in one digit, to fill a block without the others */
};

typedef struct Element {
    Instr *instr;
    Coord at;
} Element;

typedef struct Matcher {
    Arena *arena;
    Mapper mapper;
    Stream *stream;
    Position batch, query, key; /* of variables */
    int visits;
    const Instr *known; /* of a chain's two products, the one that was found first */
    unsigned batched;   /* a bit for each digit of the queries that the keys depend on */
} Matcher;

static bool is_wide_float(Type type) {
    return type_is_float(type) && type_bits(type) >= 16;
}

/* For a value that every wide float holds. */
static bool is_splat_of(const Instr *instr, double value) {
    if (instr->op == OP_CONVERT && is_wide_float(instr->shape->type)) instr = instr->operands[0];
    const void *element = instr_splat(instr);
    return element && element_to_double(instr->shape->type, element) == value;
}

/* The operand that `instr` hands on, at most rounded, or -1. `spread` admits broadcasts that repeat it. */
static int passed_operand(const Instr *instr, bool spread) {
    switch (instr->op) {
    case OP_RESHAPE:
    case OP_TRANSPOSE: return 0;
    case OP_BROADCAST:
        return spread || shape_elements(instr->shape) == shape_elements(instr->operands[0]->shape) ? 0 : -1;
    case OP_CONVERT:
        return is_wide_float(instr->shape->type) && is_wide_float(instr->operands[0]->shape->type) ? 0 : -1;
    case OP_MAXIMUM:
        if (!type_is_float(instr->shape->type)) return -1;
        return is_splat_of(instr->operands[1], -INFINITY)   ? 0
               : is_splat_of(instr->operands[0], -INFINITY) ? 1
                                                            : -1;
    default: return -1;
    }
}

static Instr *source_of(Instr *instr, bool spread) {
    for (int operand; (operand = passed_operand(instr, spread)) >= 0;) instr = instr->operands[operand];
    return instr;
}

/* The test that nearly every dot fails, before any index is built. */
static bool may_be_weights(Instr *instr) {
    instr = source_of(instr, false);
    if (instr->op != OP_DIVIDE && instr->op != OP_MULTIPLY) return instr->op == OP_EXP;
    return source_of(instr->operands[0], false)->op == OP_EXP ||
           source_of(instr->operands[1], false)->op == OP_EXP;
}

static void claim(Matcher *m, Instr *instr) {
    if (!instrs_contain(&m->stream->interior, instr)) PUSH(m->arena, m->stream->interior, instr);
}

static Element operand_of(const Mapper *mapper, Element x, int operand) {
    return (Element){x.instr->operands[operand], op_read(mapper, x.instr, operand, x.at, NULL, NULL).at};
}

/* Claims `x` and moves to its operand. `path`, if given, records the step. */
static Element descend(Matcher *m, Element x, int operand, Path *path) {
    claim(m, x.instr);
    if (path) PUSH(m->arena, *path, ((Step){x.instr, operand}));
    return operand_of(&m->mapper, x, operand);
}

static Element skip_passing(Matcher *m, Element x, bool spread, Path *path) {
    for (int operand; (operand = passed_operand(x.instr, spread)) >= 0;) x = descend(m, x, operand, path);
    return x;
}

static bool same_element(Matcher *m, Element x, Element y) {
    if (x.instr != y.instr) return false;
    const Shape *shape = x.instr->shape;
    return index_flatten(m->mapper.pool, shape->rank, shape->dims, x.at) ==
           index_flatten(m->mapper.pool, shape->rank, shape->dims, y.at);
}

static bool coord_uses(Coord at, int rank, const Index *variable) {
    for (int dim = 0; dim < rank; dim++)
        if (index_depends_on(at[dim], variable)) return true;
    return false;
}

static bool coord_uses_keys(const Matcher *m, Coord at, int rank) {
    for (int i = 0; i < m->stream->second.k.count; i++)
        if (coord_uses(at, rank, m->key.digits[i])) return true;
    return false;
}

/* The reduce, if `x` is `op` over all keys of `of`. */
static Instr *match_reduction(Matcher *m, Element x, Op op, double identity, Element of) {
    IndexPool *pool = m->mapper.pool;
    x = skip_passing(m, x, true, NULL);
    Instr *reduce = x.instr;
    if (reduce->op != OP_REDUCE || reduce->operand_count != 2 ||
        !is_splat_of(reduce->operands[1], identity) || reducer_op(attr_callee(reduce, ATTR_TO_APPLY)) != op ||
        coord_uses_keys(m, x.at, reduce->shape->rank))
        return NULL;
    const Axis *keys = &m->stream->second.k;
    const Index *key = index_constant(pool, 0);
    for (int i = 0; i < keys->count; i++)
        key = index_scale_add(pool, key, keys->digits[i].extent, m->key.digits[i]);
    int64_t inner[MAX_RANK], size = 1;
    int count = op_inner_dims(reduce, inner);
    for (int i = 0; i < count; i++) size *= inner[i];
    if (size != keys->size) return NULL;
    claim(m, reduce);
    Read read = op_read(&m->mapper, reduce, 0, x.at, index_unflatten(pool, count, inner, key), NULL);
    Element reduced = skip_passing(m, (Element){reduce->operands[0], read.at}, false, NULL);
    return same_element(m, reduced, of) ? reduce : NULL;
}

/* The sum, if `scaled` is its operand `numerator` over the sum of `exp`, as a quotient or by a reciprocal. */
static Instr *match_division(Matcher *m, Element scaled, int numerator, Element exp) {
    Element divisor = operand_of(&m->mapper, scaled, 1 - numerator);
    if (scaled.instr->op == OP_MULTIPLY) {
        divisor = skip_passing(m, divisor, true, NULL);
        if (divisor.instr->op != OP_DIVIDE || !is_splat_of(divisor.instr->operands[0], 1)) return NULL;
        divisor = descend(m, divisor, 1, NULL);
    } else if (scaled.instr->op != OP_DIVIDE || numerator != 0) {
        return NULL;
    }
    return match_reduction(m, divisor, OP_ADD, 0, exp);
}

static Position variables(IndexPool *pool, const Axis *axis) {
    const Index **digits = NEW_ARRAY(index_pool_arena(pool), const Index *, axis->count);
    for (int i = 0; i < axis->count; i++)
        digits[i] = index_variable(pool, "i", 0, axis->digits[i].extent - 1, NULL);
    return axis_position_of_digits(pool, axis, digits);
}

static bool match_late_division(Matcher *m, Element exp) {
    Stream *s = m->stream;
    Position width = variables(m->mapper.pool, &s->second.n);
    Element x = {s->hero, contraction_write(&m->mapper, &s->second, m->batch, m->query, width).at};
    while (x.instr->use_count == 1) {
        const Use *use = x.instr->uses;
        Op op = use->user->op;
        bool divides = op == OP_DIVIDE || op == OP_MULTIPLY;
        if (!divides && (op == OP_BROADCAST || passed_operand(use->user, false) != use->slot)) return false;
        claim(m, x.instr);
        x = (Element){use->user, op_write(&m->mapper, use->user, x.at)};
        if (!divides) continue;
        s->output = x.instr;
        s->late_sum = match_division(m, x, use->slot, exp);
        return s->late_sum != NULL;
    }
    return false;
}

/* Gives the logits, if `exp` is the exponential of them less their maximum. */
static bool match_shift(Matcher *m, Element exp, Element *logits) {
    Stream *s = m->stream;
    Element shifted = skip_passing(m, descend(m, exp, 0, &s->to_logits), false, &s->to_logits);
    if (shifted.instr->op != OP_SUBTRACT) return false;
    *logits = descend(m, shifted, 0, &s->to_logits);
    /* The converts before the subtraction stay part of the logits, so that they round as written. */
    Element bare = skip_passing(m, *logits, false, NULL);
    return match_reduction(m, operand_of(&m->mapper, shifted, 1), OP_MAXIMUM, -INFINITY, bare) != NULL;
}

/* Moves from the hero's lhs to the logits, if it is their softmax. */
static bool match_softmax(Matcher *m, Element *logits) {
    Stream *s = m->stream;
    Element weights = *logits;
    Element scaled = skip_passing(m, weights, false, &s->to_logits), exp = scaled;
    if (scaled.instr->op == OP_EXP) {
        if (!match_late_division(m, exp)) return false;
    } else {
        int numerator = source_of(scaled.instr->operands[0], false)->op != OP_EXP;
        exp = skip_passing(m, descend(m, scaled, numerator, &s->to_logits), false, &s->to_logits);
        if (!match_division(m, scaled, numerator, exp)) return false;
    }
    return match_shift(m, exp, logits);
}

static bool keeps_position(const Instr *instr) {
    return op_has(instr->op, ELEMENTWISE) || passed_operand(instr, false) >= 0;
}

/* Finds the first dot under `x`, and claims the instructions between. Other dots are ordinary inputs. A
 * second route to the dot at another position ends the search. */
static bool reaches_scores(Matcher *m, Element x, Element *scores) {
    Stream *s = m->stream;
    if (++m->visits > MAX_VISITS) return false;
    bool eligible = !s->is_chain || (attr_is(x.instr, ATTR_PLACE, "scores") && x.instr != m->known);
    if (x.instr->op == OP_DOT && eligible && !scores->instr) *scores = x;
    bool reaches = x.instr == scores->instr;
    if (reaches && !same_element(m, x, *scores)) m->visits = MAX_VISITS + 1;
    for (int i = 0; keeps_position(x.instr) && i < x.instr->operand_count; i++) {
        bool on_path = !scores->instr;
        if (on_path) PUSH(m->arena, s->to_scores, ((Step){x.instr, i}));
        reaches |= reaches_scores(m, operand_of(&m->mapper, x, i), scores);
        if (on_path && !scores->instr) s->to_scores.count--;
    }
    if (reaches) claim(m, x.instr);
    return reaches;
}

/* Tells queries from keys. */
static bool match_sides(Matcher *m, Element scores) {
    Stream *s = m->stream;
    s->scores = scores.instr;
    int64_t inner[MAX_RANK];
    int count = op_inner_dims(scores.instr, inner);
    Coord depth = coord_variables(m->mapper.pool, (Ints){count, inner});
    Coord at[2];
    bool by_key[2];
    for (int i = 0; i < 2; i++) {
        at[i] = op_read(&m->mapper, scores.instr, i, scores.at, depth, NULL).at;
        by_key[i] = coord_uses_keys(m, at[i], scores.instr->operands[i]->shape->rank);
    }
    if (by_key[0] == by_key[1]) return false;
    s->q_operand = by_key[0];
    s->q = scores.instr->operands[s->q_operand];
    s->k = scores.instr->operands[!s->q_operand];
    s->depth = 1;
    for (int i = 0; i < count; i++) s->depth *= inner[i];
    for (int i = 0; i < s->second.m.count; i++)
        if (coord_uses(at[!s->q_operand], s->k->shape->rank, m->query.digits[i])) m->batched |= 1U << i;
    return true;
}

static int longest_digit(const Axis *axis) {
    int longest = 0;
    for (int i = 0; i < axis->count; i++)
        if (axis->digits[i].extent > axis->digits[longest].extent) longest = i;
    return longest;
}

/* Masks are linear in one digit of the queries, not in several run together, as grouped heads would be. */
static void keep_one_query_digit(Contraction *second) {
    int longest = longest_digit(&second->m);
    if (!second->m.count || second->m.digits[longest].extent < ENOUGH_QUERIES) return;
    for (int i = second->m.count - 1; i >= 0; i--)
        if (i != longest) axis_append(&second->batch, axis_remove(&second->m, i));
}

static bool is_private(const Stream *s) {
    for (int i = 0; i < s->interior.count; i++) {
        const Instr *instr = s->interior.at[i];
        if (instr == instr->parent->root || attr_find(instr, ATTR_PIN)) return false;
        FOR_EACH_USE (use, instr)
            if (use->user != s->output && !instrs_contain(&s->interior, use->user)) return false;
    }
    return !instrs_contain(&s->interior, s->v);
}

/* Digits of the queries that the keys depend on belong to the batch. */
static void settle_axes(const Matcher *m, Stream *s) {
    for (int i = s->second.m.count - 1; i >= 0; i--)
        if (m->batched >> i & 1) axis_append(&s->second.batch, axis_remove(&s->second.m, i));
    keep_one_query_digit(&s->second);
    /* So that a mask hides whole blocks of keys, their longest digit goes first. */
    for (int i = longest_digit(&s->second.k); s->is_chain && i > 0; i--)
        axis_append(&s->second.k, axis_remove(&s->second.k, 0));
    s->batch = s->second.batch.size;
    s->queries = s->second.m.size;
    s->keys = s->second.k.size;
    s->width = s->second.n.size;
}

static bool match_product(Matcher *m, Element logits) {
    Element scores = {0};
    m->stream->to_scores = (Path){0};
    return reaches_scores(m, logits, &scores) && m->visits <= MAX_VISITS && match_sides(m, scores);
}

/* Gives the hero's lhs. */
static Element begin_match(Matcher *m, Arena *arena, IndexPool *pool, Contraction second, Stream *s) {
    *s = (Stream){.hero = second.instr, .output = second.instr, .second = second};
    *m = (Matcher){arena,
                   {pool},
                   s,
                   variables(pool, &second.batch),
                   variables(pool, &second.m),
                   variables(pool, &second.k)};
    return (Element){contraction_operand(&second, LHS),
                     contraction_read(&m->mapper, &second, LHS, m->batch, m->query, m->key).at};
}

static bool match_weights(Arena *arena, Arena *scratch, Contraction second, bool is_chain, Stream *s) {
    Matcher m;
    Element logits = begin_match(&m, arena, index_pool_create(scratch), second, s);
    s->is_chain = is_chain;
    if ((!is_chain && !match_softmax(&m, &logits)) || !match_product(&m, logits)) return false;
    s->logits = logits.instr;
    s->v = contraction_operand(&second, RHS);
    Stream first = *s;
    m.known = s->scores;
    m.visits = 0;
    if (is_chain && match_product(&m, logits)) {
        Stream *other = arena_copy(arena, &first, 1, sizeof first);
        settle_axes(&m, other);
        s->next = other;
    } else if (s->interior.count == first.interior.count && m.visits <= MAX_VISITS) {
        *s = first;
    } else {
        return false; /* a second product is there, but does not suit */
    }
    settle_axes(&m, s);
    return true;
}

static bool match_either_side(Arena *arena, Instr *hero, bool is_chain, Stream *stream) {
    bool found = false;
    for (int operand = 0; operand < (hero->op == OP_DOT ? 2 : 1) && !found; operand++) {
        if (!is_chain && !may_be_weights(hero->operands[operand])) continue;
        Contraction second = contraction_of(hero);
        Arena *scratch = arena_child(arena);
        found =
            match_weights(arena, scratch, operand ? contraction_swapped(&second) : second, is_chain, stream);
        arena_destroy(scratch);
    }
    return found;
}

static Op hero_reducer(const Instr *hero) {
    return hero->op == OP_DOT ? OP_ADD : reducer_op(attr_callee(hero, ATTR_TO_APPLY));
}

static bool ends_chain(const Instr *hero) {
    if (hero->op != OP_REDUCE || hero->operand_count != 2) return hero->op == OP_DOT;
    Op op = hero_reducer(hero);
    return (op == OP_ADD || op == OP_MAXIMUM) && is_splat_of(hero->operands[1], op == OP_ADD ? 0 : -INFINITY);
}

bool stream_match_shared(Arena *arena, Instr *dot, Stream *stream) {
    return dot->op == OP_DOT && is_wide_float(dot->shape->type) &&
           match_either_side(arena, dot, false, stream);
}

bool stream_match(Arena *arena, Instr *hero, Stream *stream) {
    bool found = attr_is(hero, ATTR_PLACE, "stream") ? is_wide_float(hero->shape->type) && ends_chain(hero) &&
                                                           match_either_side(arena, hero, true, stream)
                                                     : stream_match_shared(arena, hero, stream);
    return found && is_private(stream);
}

Instr *stream_sure_weights(Arena *arena, Instr *reduce) {
    if (reduce->op != OP_REDUCE || reduce->operand_count != 2) return NULL;
    IndexPool *pool = index_pool_create(arena);
    Matcher m;
    Stream s;
    Element logits, exp = begin_match(&m, arena, pool, contraction_of(reduce), &s);
    exp = skip_passing(&m, exp, false, &s.to_logits);
    if (exp.instr->op != OP_EXP || !match_shift(&m, exp, &logits) || !match_product(&m, logits)) return NULL;
    s.logits = logits.instr;
    settle_axes(&m, &s);
    return stream_rows_see_keys(pool, &s) ? exp.instr : NULL;
}

double stream_neutral(const Stream *s) {
    return s->is_chain && hero_reducer(s->hero) == OP_ADD ? 0 : -INFINITY;
}

static Coord follow(const Mapper *mapper, const Path *path, Coord at) {
    for (int i = 0; i < path->count; i++)
        at = op_read(mapper, path->at[i].user, path->at[i].operand, at, NULL, NULL).at;
    return at;
}

Read stream_logits(const Mapper *mapper, const Stream *s, const Index *b, const Index *query,
                   const Index *key) {
    Read read = contraction_lhs(mapper, &s->second, b, query, key);
    return (Read){follow(mapper, &s->to_logits, read.at), read.guard};
}

static Read scores_operand(const Mapper *mapper, const Stream *s, int operand, Read logits, const Index *d) {
    IndexPool *pool = mapper->pool;
    int64_t inner[MAX_RANK];
    int count = op_inner_dims(s->scores, inner);
    Coord at = follow(mapper, &s->to_scores, logits.at);
    Read read = op_read(mapper, s->scores, operand, at, index_unflatten(pool, count, inner, d), NULL);
    return (Read){read.at, index_and(pool, logits.guard, index_below(pool, d, s->depth))};
}

Read stream_q(const Mapper *mapper, const Stream *s, const Index *b, const Index *query, const Index *d) {
    Read logits = stream_logits(mapper, s, b, query, index_constant(mapper->pool, 0));
    return scores_operand(mapper, s, s->q_operand, logits, d);
}

Read stream_k(const Mapper *mapper, const Stream *s, const Index *b, const Index *key, const Index *d) {
    Read logits = stream_logits(mapper, s, b, index_constant(mapper->pool, 0), key);
    return scores_operand(mapper, s, !s->q_operand, logits, d);
}

Read stream_v(const Mapper *mapper, const Stream *s, const Index *b, const Index *key, const Index *w) {
    return contraction_rhs(mapper, &s->second, b, key, w);
}

Read stream_result(const Mapper *mapper, const Stream *s, const Index *b, const Index *query,
                   const Index *w) {
    return contraction_result(mapper, &s->second, b, query, w);
}

bool stream_supported(const Target *target, const Stream *stream) {
    if (target->gpu) return gpu_stream_supported(stream) && !gpu_stream_starves(stream);
    return !stream->is_chain && type_is_float(stream->scores->shape->type) &&
           type_is_float(stream->hero->shape->type) && stream->depth <= 512 && stream->width <= 512;
}
