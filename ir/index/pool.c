/* Interning, variables and sums.
 *
 * A sum holds each atom once, in order of id, with a coefficient that is not 0. A sum of one atom with
 * coefficient 1 is that atom, and whatever can take only one value is a constant. */
#include "ir/index/node.h"
#include "ir/status.h"

#include <string.h>

enum { FIRST_CAPACITY = 64, MAX_SIZE = 1 << 28 };

IndexPool *index_pool_create(Arena *arena) {
    IndexPool *pool = NEW(arena, IndexPool);
    *pool = (IndexPool){.arena = arena, .capacity = FIRST_CAPACITY, .lanes = {arena}, .divisions = {arena}};
    pool->slots = NEW_ARRAY(arena, Node *, pool->capacity);
    return pool;
}

Arena *index_pool_arena(const IndexPool *pool) {
    return pool->arena;
}

static uint64_t mix(uint64_t hash, int64_t value) {
    hash = (hash ^ (uint64_t)value) * 0x9e3779b97f4a7c15u;
    return hash ^ hash >> 29;
}

static uint64_t hash_of(const Index *a) {
    uint64_t hash = mix(mix(1, a->kind), a->constant);
    if (a->a) hash = mix(hash, a->a->id);
    if (a->b) hash = mix(hash, a->b->id);
    for (int i = 0; i < a->term_count; i++)
        hash = mix(mix(hash, a->terms[i].coefficient), a->terms[i].atom->id);
    return hash;
}

static bool same(const Index *a, const Index *b) {
    return a->kind == b->kind && a->constant == b->constant && a->a == b->a && a->b == b->b &&
           a->term_count == b->term_count &&
           (!a->term_count || !memcmp(a->terms, b->terms, (size_t)a->term_count * sizeof(IndexTerm)));
}

static Node **find_slot(const IndexPool *pool, const Index *shape, uint64_t hash) {
    for (size_t i = hash;; i++) {
        Node **slot = &pool->slots[i & (pool->capacity - 1)];
        if (!*slot || ((*slot)->hash == hash && same(&(*slot)->index, shape))) return slot;
    }
}

static void grow(IndexPool *pool) {
    Node **old = pool->slots;
    size_t count = pool->capacity;
    pool->capacity *= 4;
    pool->slots = NEW_ARRAY(pool->arena, Node *, pool->capacity);
    for (size_t i = 0; i < count; i++)
        if (old[i]) *find_slot(pool, &old[i]->index, old[i]->hash) = old[i];
}

/* A sum as far as it matters modulo some number. */
typedef struct Residue {
    int64_t modulus, constant;
    int count, steps_left;
    IndexTerm terms[16];
} Residue;

/* c (y mod m) counts as c y if the modulus divides c m. Returns false if the sum is too intricate. */
static bool add_residue(Residue *r, const Index *a, int64_t factor) {
    r->constant += constant_term(a) % r->modulus * factor;
    for (int i = 0; i < term_count(a); i++) {
        const Index *atom = term_at(a, i).atom;
        int64_t coefficient = term_at(a, i).coefficient % r->modulus * factor % r->modulus;
        if (!coefficient) continue;
        if (!r->steps_left--) return false;
        if (atom->kind == INDEX_MOD && atom->constant % r->modulus * coefficient % r->modulus == 0) {
            if (!add_residue(r, atom->a, coefficient)) return false;
            continue;
        }
        int k = 0;
        while (k < r->count && r->terms[k].atom != atom) k++;
        if (k == r->count) r->terms[r->count++] = (IndexTerm){0, atom};
        r->terms[k].coefficient += coefficient;
    }
    return true;
}

/* Terms may cancel once the remainders are opened: x + (-x) mod 8 is a multiple of 8. */
static int64_t divisor_modulo(const Index *sum, int64_t modulus) {
    Residue r = {modulus, .steps_left = COUNT_OF(r.terms)};
    if (!add_residue(&r, sum, 1)) return 1;
    int64_t divisor = gcd64(modulus, r.constant);
    for (int k = 0; k < r.count; k++)
        divisor = gcd64(divisor, r.terms[k].coefficient * (index_divisor(r.terms[k].atom) % modulus));
    return divisor;
}

static int64_t known_divisor(const Index *a) {
    if (a->kind == INDEX_MIN || a->kind == INDEX_MAX) return gcd64(index_divisor(a->a), index_divisor(a->b));
    if (a->kind != INDEX_SUM) return 1;
    int64_t divisor = gcd64(a->constant, 0);
    for (int i = 0; i < a->term_count; i++) {
        Wide step = (Wide)a->terms[i].coefficient * index_divisor(a->terms[i].atom);
        divisor = gcd64(divisor, fits(step) ? (int64_t)step : a->terms[i].coefficient);
    }
    for (int i = 0; i < a->term_count && divisor == 1; i++) {
        const Index *atom = a->terms[i].atom;
        if (atom->kind == INDEX_MOD && atom->constant <= 64 && a->terms[i].coefficient == 1)
            divisor = divisor_modulo(a, atom->constant);
    }
    return divisor;
}

static void inherit(Node *node, const Index *part) {
    if (!part) return;
    Index *index = &node->index;
    index->lanes = (int)max64(index->lanes, part->lanes);
    index->size = (int)min64(index->size + part->size, MAX_SIZE);
    index->newest = (int)max64(index->newest, part->newest);
    index->varying |= part->varying;
    node->variables |= node_of(part)->variables;
}

static Node *create(IndexPool *pool, Index shape) {
    Node *node = NEW(pool->arena, Node);
    *node = (Node){.index = shape, .pool = pool, .divisor = known_divisor(&shape)};
    node->index.id = pool->next_id++;
    node->index.lanes = node->index.size = 1;
    node->index.newest = shape.kind == INDEX_VAR ? node->index.id : -1;
    node->index.terms =
        shape.term_count ? arena_copy(pool->arena, shape.terms, shape.term_count, sizeof(IndexTerm)) : NULL;
    inherit(node, shape.a);
    inherit(node, shape.b);
    for (int i = 0; i < shape.term_count; i++) inherit(node, shape.terms[i].atom);
    return node;
}

const Index *index_intern(IndexPool *pool, Index shape) {
    if (shape.lo == shape.hi)
        shape = (Index){.kind = INDEX_SUM, .lo = shape.lo, .hi = shape.lo, .constant = shape.lo};
    uint64_t hash = hash_of(&shape);
    Node **slot = find_slot(pool, &shape, hash), *node = *slot;
    if (node) return &node->index;
    node = *slot = create(pool, shape);
    node->hash = hash;
    if (++pool->used * 2 > pool->capacity) grow(pool);
    return &node->index;
}

const Index *index_constant(IndexPool *pool, int64_t value) {
    return index_intern(pool, (Index){.lo = value, .hi = value});
}

const Index *index_varying(IndexPool *pool, const char *name, int64_t lo, int64_t hi, int lanes,
                           void *binding) {
    if (lo >= hi) return index_constant(pool, lo);
    Node *node = create(pool, (Index){.kind = INDEX_VAR, .lo = lo, .hi = hi, .name = name});
    node->index.binding = binding;
    node->index.lanes = lanes;
    node->index.varying = lanes > 1;
    node->variables = (uint64_t)1 << node->index.id % 64;
    return &node->index;
}

const Index *index_variable(IndexPool *pool, const char *name, int64_t lo, int64_t hi, void *binding) {
    return index_varying(pool, name, lo, hi, 1, binding);
}

const Index *index_lane(IndexPool *pool, int width) {
    if (width <= 1) return index_constant(pool, 0);
    void **slot = table_slot(&pool->lanes, &width, sizeof width);
    if (!*slot) {
        Index *lane = &node_of(index_variable(pool, "lane", 0, width - 1, NULL))->index;
        lane->constant = 1;
        lane->newest = -1;
        lane->lanes = width;
        *slot = lane;
    }
    return *slot;
}

void sum_begin(Sum *sum, IndexPool *pool, int64_t constant) {
    sum->pool = pool;
    sum->constant = constant;
    sum->count = 0;
    sum->capacity = COUNT_OF(sum->first_terms);
    sum->terms = sum->first_terms;
}

static int64_t checked(Wide value) {
    if (!fits(value)) fail(input_error(NOWHERE, "an array index does not fit in 64 bits"));
    return (int64_t)value;
}

static void add_term(Sum *sum, const Index *atom, Wide coefficient) {
    int at = sum->count;
    while (at > 0 && sum->terms[at - 1].atom->id >= atom->id) at--;
    size_t tail = (size_t)(sum->count - at) * sizeof(IndexTerm);
    if (tail && sum->terms[at].atom == atom) {
        sum->terms[at].coefficient = checked(coefficient + sum->terms[at].coefficient);
        if (sum->terms[at].coefficient) return;
        memmove(&sum->terms[at], &sum->terms[at + 1], tail - sizeof(IndexTerm));
        sum->count--;
        return;
    }
    if (sum->count == sum->capacity) {
        sum->capacity *= 2;
        IndexTerm *terms = NEW_ARRAY(sum->pool->arena, IndexTerm, sum->capacity);
        sum->terms = memcpy(terms, sum->terms, (size_t)sum->count * sizeof(IndexTerm));
    }
    memmove(&sum->terms[at + 1], &sum->terms[at], tail);
    sum->terms[at] = (IndexTerm){checked(coefficient), atom};
    sum->count++;
}

void sum_add(Sum *sum, const Index *a, int64_t factor) {
    if (!factor) return;
    sum->constant = checked(sum->constant + (Wide)constant_term(a) * factor);
    for (int i = 0; i < term_count(a); i++)
        add_term(sum, term_at(a, i).atom, (Wide)term_at(a, i).coefficient * factor);
}

const Index *sum_finish(Sum *sum) {
    while (sum_join_digits(sum)) continue;
    if (sum->count == 1 && sum->terms[0].coefficient == 1 && !sum->constant) return sum->terms[0].atom;
    Range range = {sum->constant, sum->constant};
    for (int i = 0; i < sum->count; i++) range_add(&range, sum->terms[i]);
    return index_intern(sum->pool, (Index){.kind = INDEX_SUM,
                                           .lo = saturate(range.lo),
                                           .hi = saturate(range.hi),
                                           .constant = sum->constant,
                                           .term_count = sum->count,
                                           .terms = sum->terms});
}

const Index *index_scale_add(IndexPool *pool, const Index *a, int64_t factor, const Index *b) {
    Sum sum;
    sum_begin(&sum, pool, 0);
    sum_add(&sum, a, factor);
    sum_add(&sum, b, 1);
    return sum_finish(&sum);
}

const Index *index_add(IndexPool *pool, const Index *a, const Index *b) {
    return index_scale_add(pool, a, 1, b);
}

const Index *index_sub(IndexPool *pool, const Index *a, const Index *b) {
    return index_scale_add(pool, b, -1, a);
}

const Index *index_offset(IndexPool *pool, const Index *a, int64_t constant) {
    if (!constant) return a;
    Sum sum;
    sum_begin(&sum, pool, constant);
    sum_add(&sum, a, 1);
    return sum_finish(&sum);
}

const Index *index_scale(IndexPool *pool, const Index *a, int64_t factor) {
    if (factor == 1) return a;
    Sum sum;
    sum_begin(&sum, pool, 0);
    sum_add(&sum, a, factor);
    return sum_finish(&sum);
}

const Index *index_flatten(IndexPool *pool, int rank, const int64_t *dims, Coord at) {
    Sum sum;
    sum_begin(&sum, pool, 0);
    int64_t stride = 1;
    for (int i = rank - 1; i >= 0; i--) {
        sum_add(&sum, at[i], stride);
        if (i) stride = checked((Wide)stride * dims[i]);
    }
    return sum_finish(&sum);
}

Coord index_unflatten(IndexPool *pool, int rank, const int64_t *dims, const Index *flat) {
    const Index **at = NEW_ARRAY(pool->arena, const Index *, rank);
    for (int i = rank - 1; i > 0; i--) {
        at[i] = index_mod(pool, flat, max64(dims[i], 1));
        flat = index_div(pool, flat, max64(dims[i], 1));
    }
    if (rank) at[0] = flat;
    return at;
}
