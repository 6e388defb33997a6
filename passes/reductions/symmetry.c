/* Proves that a reducer gives the same whichever side comes first. The body is evaluated on symbols, both
 * ways round, once for each outcome of its comparisons. Equal expressions are one term, and some of the cases
 * that are tried cannot occur, so the proof may fail for a body that commutes, but never holds for one that
 * does not. Values that compare equal count as the same, as do NaNs. */
#include "passes/reductions/reductions.h"

#include <string.h>

enum { MAX_CASES = 4096 };

/* A number for each expression. `b - a` is the odd one after `a - b`. A pred is always NO or YES. */
typedef int64_t Term;
enum { NO = 0, YES = 2, FIRST_TERM = 4 };

typedef enum { LESS, EQUAL, GREATER, UNORDERED } Order;
enum { IS_NAN = OP_COUNT, ORDER }; /* unknowns, beside the ops */

typedef struct Choice {
    Term unknown;
    int outcome, outcomes;
} Choice;

typedef struct Proof {
    Arena *arena;
    Table terms;
    Term next_term;
    LIST(Choice) choices; /* the case at hand */
} Proof;

static Term term(Proof *p, int64_t op, int64_t detail, Term x, Term y, Term z) {
    int64_t key[] = {op, detail, x, y, z};
    void **known = table_slot(&p->terms, key, sizeof key);
    if (!*known) *known = arena_copy(p->arena, &(Term){p->next_term += 2}, 1, sizeof(Term));
    return *(Term *)*known;
}

static int choose(Proof *p, Term unknown, int outcomes) {
    for (int i = 0; i < p->choices.count; i++)
        if (p->choices.at[i].unknown == unknown) return p->choices.at[i].outcome;
    PUSH(p->arena, p->choices, ((Choice){unknown, 0, outcomes}));
    return 0;
}

static bool next_case(Proof *p) {
    for (; p->choices.count; p->choices.count--) {
        Choice *last = &p->choices.at[p->choices.count - 1];
        if (++last->outcome < last->outcomes) return true;
    }
    return false;
}

static bool is_nan(Proof *p, Type type, Term x) {
    return type_is_float(type_component(type)) && choose(p, term(p, IS_NAN, 0, x & ~1, 0, 0), 2);
}

static Order order(Proof *p, Type type, Term x, Term y) {
    if (is_nan(p, type, x) || is_nan(p, type, y)) return UNORDERED;
    if (x == y) return EQUAL;
    if (type == TYPE_PRED) return x < y ? LESS : GREATER;
    Order ascending = choose(p, term(p, ORDER, 0, min64(x, y), max64(x, y), 0), 3);
    return x < y ? ascending : GREATER - ascending;
}

static bool holds(const Instr *compare, Order outcome) {
    static const char *const directions[] = {
        [LESS] = "LT LE NE", [EQUAL] = "EQ LE GE", [GREATER] = "GT GE NE", [UNORDERED] = "NE"};
    return strstr(directions[outcome], attr_text(compare, ATTR_DIRECTION));
}

static Term evaluate_step(Proof *p, const Instr *step, Term x, Term y, Term z) {
    Type type = step->shape->type, input = step->operand_count ? step->operands[0]->shape->type : type;
    bool plain = !attr_is(step, ATTR_COMPARE_TYPE, "TOTALORDER") && step->op != OP_REDUCE_PRECISION;
    if (step->op == OP_COMPARE && plain) return holds(step, order(p, input, x, y)) ? YES : NO;
    if (step->op == OP_SELECT) return x == YES ? y : z;
    if (step->op == OP_SUBTRACT) return term(p, OP_SUBTRACT, type, min64(x, y), max64(x, y), 0) + (x > y);
    if (step->op == OP_CONSTANT) {
        if (type == TYPE_PRED) return element_to_int(type, step->literal) ? YES : NO;
        int64_t words[2] = {0};
        memcpy(words, step->literal, (size_t)type_bytes(type));
        return term(p, OP_CONSTANT, type, words[0], words[1], 0);
    }
    if (type == TYPE_PRED && step->op == OP_NOT) return x ^ YES;
    if (type == TYPE_PRED && step->op == OP_AND) return x & y;
    if (type == TYPE_PRED && step->op == OP_OR) return x | y;
    if (step->op == OP_ABS && type_class(input) != CLASS_UNSIGNED) x &= ~1;
    bool swaps = op_has(step->op, COMMUTATIVE) && x > y;
    return term(p, step->op, plain ? (int64_t)type : -1 - step->id, swaps ? y : x, swaps ? x : y, z);
}

/* Parameter k stands for the argument k + `shift`, cyclically. */
static void evaluate(Proof *p, const Computation *body, int shift, Term *values) {
    FOR_EACH_INSTR (step, body) {
        if (step->op == OP_TUPLE) continue;
        Term in[3] = {0};
        for (int i = 0; i < step->operand_count; i++) in[i] = values[step->operands[i]->id];
        Term value = step->op == OP_PARAMETER
                         ? term(p, OP_PARAMETER, (step->parameter + shift) % body->parameters.count, 0, 0, 0)
                         : evaluate_step(p, step, in[0], in[1], in[2]);
        if (step->shape->type == TYPE_PRED && value >= FIRST_TERM) value = choose(p, value, 2) ? YES : NO;
        values[step->id] = value;
    }
}

bool reducer_commutes(Arena *scratch, const Computation *body) {
    Proof p = {scratch, {scratch}, FIRST_TERM};
    int arity = body->parameters.count / 2;
    Term *straight = NEW_ARRAY(scratch, Term, body->id_limit),
         *swapped = NEW_ARRAY(scratch, Term, body->id_limit);
    for (int cases = 0; cases < MAX_CASES; cases++) {
        evaluate(&p, body, 0, straight);
        evaluate(&p, body, arity, swapped);
        for (int k = 0; k < arity; k++) {
            const Instr *result = body->root->op == OP_TUPLE ? body->root->operands[k] : body->root;
            Type type = result->shape->type;
            Term x = straight[result->id], y = swapped[result->id];
            if (x != y && order(&p, type, x, y) != EQUAL && !(is_nan(&p, type, x) && is_nan(&p, type, y)))
                return false;
        }
        if (!next_case(&p)) return true;
    }
    return false;
}
