/* Proves which keys a block of queries can see.
 *
 * A mask is a select that puts -inf, or a number so low that its exponential vanishes, into the logits. Its
 * condition is read as a conjunction of inequalities `margin >= 0`. One that is linear in the
 * key bounds the keys from one side: at the block's most generous query it gives the keys that anyone sees,
 * and at the least generous those that everyone sees.
 *
 * A finite fill hides a key only if the query sees another: a wholly masked row weighs all keys alike. */
#include "ir/build.h"
#include "ir/plan/stream.h"

#include <math.h>

enum {
    MAX_VISITS = 256,
    MODEST = 1 << 28, /* a few numbers below this add up without wrapping */
    MOST_QUERIES_TRIED = 1 << 17,
};
static const double HIDING_FILL = -1e29;
static const int64_t LARGEST = INT64_C(1)
                               << 40; /* of the integers that are followed, so that none overflows */

typedef struct KeyRange {
    const Index *from, *to; /* `to` is excluded */
} KeyRange;

typedef struct Prover {
    const Mapper *mapper;
    IndexPool *pool;
    const Stream *stream;
    KeyBlocks *blocks;
    const Index *first_query, *last_query;
    KeyRange by_all, by_any, by_any_despite_finite; /* the keys that are seen */
    bool complete;                                  /* nothing but the tests can hide a key */
    const Index *modest;                            /* what was read from data is; else nothing is proved */
    int visits;
    bool sure; /* a finite fill hides as well as -inf does */
} Prover;

static Coord operand_coord(const Prover *p, const Instr *instr, int operand, Coord at) {
    return op_read(p->mapper, instr, operand, at, NULL, NULL).at;
}

static bool splat_value(const Instr *instr, double *value) {
    const void *element = instr_splat(instr);
    if (element) *value = element_to_double(instr->shape->type, element);
    return element != NULL;
}

static int64_t lowest_integer(Type type) {
    return !type_is_signed(type)  ? 0
           : type_bits(type) > 32 ? -LARGEST
                                  : -(INT64_C(1) << (type_bits(type) - 1));
}

static int64_t highest_integer(Type type) {
    return type_bits(type) > 32 ? LARGEST : (INT64_C(1) << (type_bits(type) - type_is_signed(type))) - 1;
}

static const Index *integer_at(Prover *p, Instr *instr, Coord at);

static const Index *operand_integer(Prover *p, Instr *instr, int operand, Coord at) {
    return integer_at(p, instr->operands[operand], operand_coord(p, instr, operand, at));
}

static const Index *computed_integer(Prover *p, Instr *instr, Coord at) {
    double value;
    if (splat_value(instr, &value))
        return fabs(value) <= (double)LARGEST ? index_constant(p->pool, (int64_t)value) : NULL;
    if (instr->op == OP_IOTA) return at[attr_int(instr, ATTR_IOTA_DIMENSION, 0)];
    if (op_has(instr->op, VIEW) || instr->op == OP_CONVERT) return operand_integer(p, instr, 0, at);
    if (instr->op != OP_ADD && instr->op != OP_SUBTRACT) return NULL;
    const Index *a = operand_integer(p, instr, 0, at), *b = operand_integer(p, instr, 1, at);
    if (!a || !b) return NULL;
    return instr->op == OP_ADD ? index_add(p->pool, a, b) : index_sub(p->pool, a, b);
}

/* The exact value of an integer, or NULL. What is the same for the whole batch element may be read. */
static const Index *integer_at(Prover *p, Instr *instr, Coord at) {
    Type type = instr->shape->type;
    if (!type_is_integer(type) || ++p->visits > MAX_VISITS) return NULL;
    int64_t lo = lowest_integer(type), hi = highest_integer(type);
    const Index *value = computed_integer(p, instr, at);
    if (value && value->lo >= lo && value->hi <= hi) return value;
    if (!p->mapper->fetch || type_bits(type) > 32) return NULL;
    for (int dim = 0; dim < instr->shape->rank; dim++)
        if (index_depends_on(at[dim], p->blocks->query) || index_depends_on(at[dim], p->blocks->key))
            return NULL;
    value = p->mapper->fetch(p->mapper->context, instr, at, NULL, max64(lo, -MODEST), min64(hi, MODEST));
    p->modest = index_and(p->pool, p->modest, index_within(p->pool, value, 1 - MODEST, MODEST - 1));
    return value;
}

/* Keeps the keys for which `stride * (key / run) + rest >= 0`. */
static void narrow(IndexPool *pool, KeyRange *range, int64_t stride, int64_t run, const Index *rest) {
    if (stride < 0)
        range->to = index_min(pool, range->to,
                              index_scale(pool, index_offset(pool, index_div(pool, rest, -stride), 1), run));
    else
        range->from = index_max(pool, range->from, index_scale(pool, index_div(pool, rest, stride), -run));
}

/* A bound on `a` over the block's queries, from above or below. Heads that share their keys are counted among
 * the queries, so a position may be a quotient or a remainder of the query. */
static const Index *extreme(const Prover *p, const Index *a, bool upper) {
    IndexPool *pool = p->pool;
    if (!index_depends_on(a, p->blocks->query)) return a;
    switch (a->kind) {
    case INDEX_VAR: return upper ? p->last_query : p->first_query;
    case INDEX_DIV: return index_div(pool, extreme(p, a->a, upper), a->constant);
    case INDEX_MOD: {
        const Index *least = extreme(p, a->a, false), *most = extreme(p, a->a, true);
        const Index *turns =
            index_sub(pool, index_div(pool, most, a->constant), index_div(pool, least, a->constant));
        return index_choose(pool, index_below(pool, turns, 1),
                            index_mod(pool, upper ? most : least, a->constant),
                            index_constant(pool, upper ? a->hi : a->lo));
    }
    case INDEX_SUM: {
        const Index *sum = index_constant(pool, a->constant);
        for (const IndexTerm *t = a->terms; t < a->terms + a->term_count; t++)
            sum = index_scale_add(pool, extreme(p, t->atom, upper == (t->coefficient > 0)), t->coefficient,
                                  sum);
        return sum;
    }
    default: return index_constant(pool, upper ? a->hi : a->lo);
    }
}

/* The margin must be linear in the keys, or else in their first digit alone: a chain may sum over grouped
 * heads too. */
static bool add_margin(Prover *p, const Index *margin, bool finite) {
    IndexPool *pool = p->pool;
    const Index *key = p->blocks->key;
    int64_t key_stride, run = 1;
    if (!index_stride(margin, key, &key_stride)) {
        int64_t first = p->stream->second.k.digits[0].extent;
        run = p->stream->keys / first;
        const Index *within = index_variable(pool, "within", 0, run - 1, NULL);
        key = index_variable(pool, "run", 0, first - 1, NULL);
        margin = index_substitute(pool, margin, p->blocks->key, index_scale_add(pool, key, run, within));
        if ((run > 1 && index_depends_on(margin, within)) || !index_stride(margin, key, &key_stride))
            return false;
    }
    if (!key_stride) return false;
    const Index *rest = index_scale_add(pool, key, -key_stride, margin);
    const Index *most = extreme(p, rest, true), *least = extreme(p, rest, false);
    narrow(pool, &p->by_all, key_stride, run, least);
    narrow(pool, &p->by_any, key_stride, run, most);
    if (!finite) narrow(pool, &p->by_any_despite_finite, key_stride, run, most);
    return true;
}

/* Brings the comparison to `low <= high` or `low < high`. A distance |x| as `low` bounds x from both sides.
 */
static bool add_test(Prover *p, Instr *compare, Coord at, bool value, bool finite) {
    bool greater = attr_is(compare, ATTR_DIRECTION, "GT"), less = attr_is(compare, ATTR_DIRECTION, "LT");
    bool at_least = attr_is(compare, ATTR_DIRECTION, "GE"), at_most = attr_is(compare, ATTR_DIRECTION, "LE");
    if (!(greater || less || at_least || at_most)) return false;
    int lower = (greater || at_least) == value;
    Instr *bounded = compare->operands[lower];
    bool distance = bounded->op == OP_ABS;
    const Index *low = integer_at(p, distance ? bounded->operands[0] : bounded, at);
    const Index *high = integer_at(p, compare->operands[!lower], at);
    if (!low || !high ||
        (distance && (!index_is_constant(high) || low->lo == lowest_integer(bounded->shape->type))))
        return false;
    if ((greater || less) == value) high = index_offset(p->pool, high, -1);
    if (!add_margin(p, index_sub(p->pool, high, low), finite)) return false;
    if (distance) add_margin(p, index_add(p->pool, high, low), finite);
    PUSH(index_pool_arena(p->pool), p->blocks->tests, ((MaskTest){compare, at, value}));
    return true;
}

/* If `number` is one of two constants, of which just one equals `constant`: the condition that chooses, and
 * the value with which it chooses that one. */
static Instr *chooser(Prover *p, Instr *number, double constant, Coord *at, bool *value) {
    for (; op_has(number->op, VIEW); number = number->operands[0]) *at = operand_coord(p, number, 0, *at);
    double on_true = 1, on_false = 0;
    bool chosen =
        number->op == OP_SELECT
            ? splat_value(number->operands[1], &on_true) && splat_value(number->operands[2], &on_false)
            : number->op == OP_CONVERT && number->operands[0]->shape->type == TYPE_PRED;
    *value = on_true == constant;
    return chosen && *value != (on_false == constant) ? number->operands[0] : NULL;
}

static void require(Prover *p, Instr *condition, Coord at, bool value, bool finite);

/* Also sees through a mask kept as numbers, as in `tril(ones) == 0`. */
static void require_comparison(Prover *p, Instr *compare, Coord at, bool value, bool finite) {
    bool equal = attr_is(compare, ATTR_DIRECTION, "EQ"), when_equal;
    double constant;
    Instr *choice = NULL;
    if (!equal && !attr_is(compare, ATTR_DIRECTION, "NE")) {
        p->complete &= add_test(p, compare, at, value, finite);
        return;
    }
    if (!attr_is(compare, ATTR_COMPARE_TYPE, "TOTALORDER") &&
        type_bits(compare->operands[0]->shape->type) <= 32 && splat_value(compare->operands[1], &constant))
        choice = chooser(p, compare->operands[0], constant, &at, &when_equal);
    if (choice)
        require(p, choice, at, when_equal == (equal == value), finite);
    else
        p->complete = false;
}

/* Adds the tests that follow from `condition` having the value. */
static void require(Prover *p, Instr *condition, Coord at, bool value, bool finite) {
    double constant;
    Op op = ++p->visits > MAX_VISITS ? OP_COUNT : condition->op;
    if (splat_value(condition, &constant)) {
        p->complete &= (constant != 0) == value;
    } else if (op == OP_COMPARE) {
        require_comparison(p, condition, at, value, finite);
    } else if (op == OP_NOT || (op != OP_COUNT && op_has(op, VIEW))) {
        require(p, condition->operands[0], operand_coord(p, condition, 0, at), value != (op == OP_NOT),
                finite);
    } else if (op == (value ? OP_AND : OP_OR)) {
        require(p, condition->operands[0], at, value, finite);
        require(p, condition->operands[1], at, value, finite);
    } else {
        for (int taken = 1; op == OP_SELECT && taken <= 2; taken++) {
            if (!splat_value(condition->operands[3 - taken], &constant) || (constant != 0) == value) continue;
            require(p, condition->operands[0], at, taken == 1, finite);
            require(p, condition->operands[taken], at, value, finite);
            return;
        }
        p->complete = false;
    }
}

/* Looks for masks in a term that enters the logits multiplied by `scale`, which is positive. */
static void find_masks(Prover *p, Instr *term, Coord at, double scale) {
    double constant;
    Op op = ++p->visits > MAX_VISITS || !type_is_float(term->shape->type) ? OP_COUNT : term->op;
    if (term == p->stream->scores || op == OP_TANH) return;
    if (splat_value(term, &constant) && constant * scale > HIDING_FILL / 1024) return;
    if (op != OP_COUNT && (op_has(op, VIEW) || (op == OP_CONVERT && type_bits(term->shape->type) >= 16))) {
        find_masks(p, term->operands[0], operand_coord(p, term, 0, at), scale);
        return;
    }
    for (int i = 0; i < 2; i++) {
        if (op == OP_ADD) find_masks(p, term->operands[i], at, scale);
        if ((op == OP_MULTIPLY || (op == OP_DIVIDE && i == 0)) &&
            splat_value(term->operands[1 - i], &constant) && constant > 0 && isfinite(constant)) {
            find_masks(p, term->operands[i], at, op == OP_MULTIPLY ? scale * constant : scale / constant);
            return;
        }
        if (op == OP_SELECT && splat_value(term->operands[2 - i], &constant) &&
            constant * scale <= HIDING_FILL) {
            require(p, term->operands[0], at, i == 0, isfinite(constant) && !p->sure);
            find_masks(p, term->operands[1 + i], at, scale);
            return;
        }
    }
    p->complete &= op == OP_ADD;
}

/* Looks for masks in a factor of a chain's terms: where they hide a key, it is zero. The shift under an
 * exponential may be anything, so a finite fill proves that only for `place=weights`. */
static void find_zeros(Prover *p, Instr *factor, Coord at) {
    double constant;
    Op op = ++p->visits > MAX_VISITS || !type_is_float(factor->shape->type) ? OP_COUNT : factor->op;
    if (op == OP_COUNT) return;
    if (op_has(op, VIEW) || op == OP_CONVERT || op == OP_NEGATE || op == OP_MULTIPLY || op == OP_DIVIDE)
        for (int i = 0; i < (op == OP_MULTIPLY ? 2 : 1); i++)
            find_zeros(p, factor->operands[i], operand_coord(p, factor, i, at));
    for (int i = 0; i < 2 && op == OP_SELECT; i++) {
        if (!splat_value(factor->operands[2 - i], &constant) || constant != 0) continue;
        require(p, factor->operands[0], at, i == 0, false);
        find_zeros(p, factor->operands[1 + i], at);
        return;
    }
    if (op != OP_EXP) return;
    Instr *power = factor->operands[0];
    while (power->op == OP_CONVERT && type_bits(power->shape->type) >= 16) power = power->operands[0];
    p->sure = attr_is(factor, ATTR_PLACE, "weights");
    find_masks(p, power->op == OP_SUBTRACT ? power->operands[0] : power, at, 1);
}

/* Where every select on the way from the scores is a mask that lets the key through. */
static double plain_scale(const Stream *s) {
    double scale = s->scores->shape->type == TYPE_F32, constant;
    for (int i = 0; i < s->to_scores.count; i++) {
        Step step = s->to_scores.at[i];
        Op op = step.user->op;
        bool scales = op == OP_MULTIPLY || (op == OP_DIVIDE && step.operand == 0);
        if (scales && splat_value(step.user->operands[1 - step.operand], &constant))
            scale = op == OP_MULTIPLY ? scale * constant : scale / constant;
        else if (op != OP_SELECT && !op_has(op, VIEW))
            return 0;
    }
    return scale > 1 / (double)LARGEST && scale < (double)LARGEST ? scale : 0;
}

static const Index *blocks_up_to(IndexPool *pool, const Index *key, int64_t block_keys) {
    return index_div(pool, index_offset(pool, key, block_keys - 1), block_keys);
}

static Prover prove(const Mapper *mapper, const Stream *s, const Index *b, const Index *first_query,
                    int64_t block_queries, KeyBlocks *blocks) {
    IndexPool *pool = mapper->pool;
    /* With a single query its variable would be a constant, so it ranges over at least two. */
    *blocks = (KeyBlocks){.query = index_variable(pool, "query", 0, max64(s->queries - 1, 1), NULL),
                          .key = index_variable(pool, "key", 0, s->keys - 1, NULL)};
    KeyRange all = {index_constant(pool, 0), index_constant(pool, s->keys)};
    const Index *last_query = index_offset(pool, first_query, min64(block_queries, s->queries) - 1);
    Prover p = {mapper, pool, s, blocks, first_query, last_query, all, all, all};
    p.modest = index_constant(pool, 1);
    Coord at = stream_logits(mapper, s, b, blocks->query, blocks->key).at;
    if (stream_neutral(s) == 0) {
        find_zeros(&p, s->logits, at);
    } else {
        p.complete = true;
        find_masks(&p, s->logits, at, 1);
    }
    return p;
}

static const Index *share_a_key(const Prover *p) {
    return index_test(p->pool, index_offset(p->pool, index_sub(p->pool, p->by_all.to, p->by_all.from), -1));
}

static int64_t query_value(const Index *variable, void *query) {
    (void)variable;
    return *(const int64_t *)query;
}

/* Ranges prove this of a causal mask. A window is tried query by query. */
bool stream_rows_see_keys(IndexPool *pool, const Stream *s) {
    Coord row = coord_variables(pool, INTS(s->batch, s->queries));
    Prover p = prove(&(Mapper){pool}, s, row[0], row[1], 1, &(KeyBlocks){0});
    const Index *sees = share_a_key(&p);
    if (!p.complete || index_is_constant(sees)) return p.complete && index_always(sees);
    if (s->queries > MOST_QUERIES_TRIED || (s->batch > 1 && index_depends_on(sees, row[0]))) return false;
    for (int64_t query = 0; query < s->queries; query++)
        if (!index_evaluate(sees, query_value, &query)) return false;
    return true;
}

KeyBlocks stream_key_blocks(const Mapper *mapper, const Stream *s, const Index *b, const Index *first_query,
                            int64_t block_queries, int64_t block_keys) {
    IndexPool *pool = mapper->pool;
    KeyBlocks blocks;
    Prover p = prove(mapper, s, b, first_query, block_queries, &blocks);
    KeyRange seen = p.by_any_despite_finite;
    if (p.complete) {
        blocks.scale = s->is_chain ? 0 : plain_scale(s);
        const Index *all_see = share_a_key(&p);
        bool has_finite_fill = seen.from != p.by_any.from || seen.to != p.by_any.to;
        if (has_finite_fill && !index_always(all_see) && stream_rows_see_keys(pool, s))
            all_see = index_constant(pool, 1);
        seen.from = index_choose(pool, all_see, p.by_any.from, seen.from);
        seen.to = index_choose(pool, all_see, p.by_any.to, seen.to);
    }
    seen.from = index_product(pool, p.modest, seen.from);
    seen.to = index_choose(pool, p.modest, seen.to, index_constant(pool, s->keys));
    p.by_all.to = index_product(pool, p.modest, p.by_all.to);
    blocks.first = index_div(pool, index_clamp(pool, seen.from, 0, s->keys), block_keys);
    blocks.end =
        index_max(pool, blocks.first, blocks_up_to(pool, index_clamp(pool, seen.to, 0, s->keys), block_keys));
    const Index *clear_first = blocks_up_to(pool, index_clamp(pool, p.by_all.from, 0, s->keys), block_keys);
    const Index *clear_end = index_div(pool, index_clamp(pool, p.by_all.to, 0, s->keys), block_keys);
    blocks.clear_first = index_min(pool, index_max(pool, clear_first, blocks.first), blocks.end);
    blocks.clear_end = index_min(pool, index_max(pool, clear_end, blocks.clear_first), blocks.end);
    return blocks;
}
