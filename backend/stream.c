#include "backend/stream.h"

typedef struct KnownTests {
    const KeyBlocks *blocks;
    const Index *query, *key;
} KnownTests;

static Value supply_value(Emitter *e, void *value, Instr *instr, int leaf, Coord at, const Index *guard) {
    (void)e, (void)instr, (void)leaf, (void)at, (void)guard;
    return value;
}

/* The logits may also use a mask's comparison at another place, where nothing is known of it. */
static Value supply_test(Emitter *e, void *context, Instr *compare, int leaf, Coord at, const Index *guard) {
    (void)leaf, (void)guard;
    const KnownTests *known = context;
    for (int i = 0; i < known->blocks->tests.count; i++) {
        const MaskTest *test = &known->blocks->tests.at[i];
        bool same = test->compare == compare;
        for (int dim = 0; same && dim < compare->shape->rank; dim++) {
            const Index *place = index_substitute(e->pool, test->at[dim], known->blocks->query, known->query);
            same = index_substitute(e->pool, place, known->blocks->key, known->key) == at[dim];
        }
        if (same) return emit_number(e, TYPE_PRED, test->value);
    }
    return NULL;
}

Value emit_stream_logits(Emitter *e, const Stream *s, const KeyBlocks *clear, const Index *b,
                         const Index *query, const Index *key, Type type, const Value *scores) {
    KnownTests known = {clear, query, key};
    Read read = stream_logits(&e->mapper, s, b, query, key);
    scope_begin(e);
    for (const Stream *p = s; p; p = p->next)
        emit_supply(e, p->scores, supply_value,
                    emit_convert(e, scores[p != s], type, p->scores->shape->type));
    for (int i = 0; clear && i < clear->tests.count; i++)
        emit_supply(e, clear->tests.at[i].compare, supply_test, &known);
    Value logits =
        emit_convert(e, emit_element(e, s->logits, read.at, read.guard), s->logits->shape->type, type);
    scope_end(e);
    const Index *exists = index_below(e->pool, key, s->keys);
    if (!clear && !index_always(exists))
        logits = emit_select(e, emit_condition(e, exists), logits, emit_number(e, type, stream_neutral(s)));
    return emit_splat(e, logits, value_lanes(*scores));
}

void emit_stream_result(Emitter *e, const Stream *s, const Index *b, const Index *query, const Index *w,
                        Type type, Value value) {
    Read write = stream_result(&e->mapper, s, b, query, w);
    value = emit_convert(e, value, type, s->hero->shape->type);
    scope_begin(e);
    if (s->late_sum) emit_supply(e, s->late_sum, supply_value, emit_number(e, s->late_sum->shape->type, 1));
    emit_epilogue(e, s->hero, write.at, write.guard, &value);
    scope_end(e);
}
