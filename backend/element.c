/* The element emitter: the value of an instruction at an index, from the values of its operands at the
 * indices that its index map gives. Ops that only move data emit nothing but a changed index and guard. */
#include "backend/element.h"
#include "ir/build.h"
#include "ir/layout/storage.h"
#include "ir/plan/access.h"
#include "ir/plan/source.h"

typedef struct Supply {
    Supplier supply;
    void *context;
} Supply;

int coord_lanes(int rank, Coord at) {
    int lanes = 1;
    for (int d = 0; d < rank; d++) lanes = (int)max64(lanes, at[d]->lanes);
    return lanes;
}

static Key element_key(Subject subject, const Instr *instr, int64_t detail, Coord at) {
    Key key = memo_key(subject, instr, detail);
    for (int d = 0; d < instr_array_shape(instr)->rank; d++) key.words[key.count++] = at[d]->id;
    return key;
}

void emit_supply(Emitter *e, Instr *instr, Supplier supply, void *context) {
    Key key = memo_key(KNOWN_SUPPLIER, instr, 0);
    memo_keep(e, &key, NULL, arena_copy(e->arena, &(Supply){supply, context}, 1, sizeof(Supply)));
}

static const Supply *find_supply(Emitter *e, const Instr *instr) {
    Key key = memo_key(KNOWN_SUPPLIER, instr, 0);
    const Supply *supply = memo_find(e, &key, NULL);
    return supply && supply->supply ? supply : NULL;
}

static bool always_in_range(const Shape *shape, Coord at) {
    for (int d = 0; d < shape->rank; d++)
        if (shape->dims[d] != 1 && (at[d]->lo < 0 || at[d]->hi >= shape->dims[d])) return false;
    return true;
}

/* An element that surely exists needs no guard. A GPU keeps the conditions that bear on which one it is,
 * since there a needless load costs bandwidth and a guard next to nothing. */
static const Index *guard_needed(Emitter *e, const Shape *shape, Coord at, const Index *offset,
                                 const Index *guard) {
    if (!always_in_range(shape, at)) return guard;
    const Index *kept = NULL;
    for (const Index *conjunct; e->target->gpu && (conjunct = index_next_conjunct(&guard));)
        if (!index_unrelated(conjunct, offset) || conjunct == e->memo->in_range)
            kept = index_and(e->pool, kept, conjunct);
    return kept;
}

static Value load_element(Emitter *e, Buffer buffer, const Shape *shape, Coord at, const Index *guard) {
    const Index *offset = layout_offset(e->pool, shape, at);
    buffer.span = layout_span(shape);
    return emit_load(e, buffer, offset, guard_needed(e, shape, at, offset, guard));
}

static Value constant_table(Emitter *e, const Instr *constant, int alignment) {
    void **slot = table_slot(&e->memo->tables, (const void *)&constant, sizeof(const Instr *));
    if (*slot) return *slot;
    size_t size = (size_t)shape_elements(constant->shape) * (size_t)type_bytes(constant->shape->type);
    Value bytes = LLVMConstStringInContext2(e->context, constant->literal, size, true);
    Value table =
        LLVMAddGlobalInAddressSpace(e->module, LLVMTypeOf(bytes), "table", e->target->gpu ? GLOBAL_SPACE : 0);
    LLVMSetInitializer(table, bytes);
    LLVMSetGlobalConstant(table, true);
    LLVMSetLinkage(table, LLVMPrivateLinkage);
    LLVMSetAlignment(table, (unsigned)alignment);
    return *slot = table;
}

static Value constant_element(Emitter *e, const Instr *constant, Coord at, const Index *guard) {
    Shape shape = *constant->shape;
    shape.layout = NULL;
    const char *element = instr_splat(constant);
    const Index *offset = layout_offset(e->pool, &shape, at);
    if (!element && index_is_constant(offset) && always_in_range(&shape, at))
        element = (const char *)constant->literal + offset->lo * type_bytes(shape.type);
    if (element) return emit_constant(e, shape.type, element);
    Buffer table = {.type = shape.type, .alignment = 16, .invariant = true};
    table.base = constant_table(e, constant, table.alignment);
    return load_element(e, table, &shape, at, guard);
}

static Value iota_element(Emitter *e, const Instr *iota, Coord at) {
    int64_t d = attr_int(iota, ATTR_IOTA_DIMENSION, 0);
    int bits = iota->shape->dims[d] <= INT32_MAX ? 32 : 64;
    return emit_convert(e, emit_index(e, at[d], bits), type_integer(bits, true), iota->shape->type);
}

static Value elementwise_element(Emitter *e, Instr *instr, Coord at, const Index *guard) {
    Value operands[3];
    ENSURE(instr->operand_count <= COUNT_OF(operands));
    for (int i = 0; i < instr->operand_count; i++)
        operands[i] = emit_element(e, instr->operands[i], at, guard);
    return instr->op == OP_COPY ? operands[0] : emit_elementwise(e, instr, operands);
}

static const Instr *under_views(const Instr *instr) {
    while (op_has(instr->op, VIEW) || instr->op == OP_CONVERT) instr = instr->operands[0];
    return instr;
}

/* Whether to branch around an operand of a pad, concatenate or update, rather than compute it under a mask.
 * A GPU's plain loads are better predicated, since several can then be in flight. */
static bool worth_a_branch(Emitter *e, const Instr *instr, const Instr *operand, GuardParts wanted) {
    const Instr *source = under_views(operand);
    if (source->op == OP_IOTA || !operand->shape->rank || (!source->shape->rank && !source->operand_count))
        return false;
    if (source->operand_count) return true;
    return !e->target->gpu && (!index_always(wanted.uniform) || instr->operand_count > 3);
}

/* The operand's element where `read.guard` holds, and `otherwise` elsewhere; if that is NULL, anything. */
static Value overlay(Emitter *e, const Instr *instr, Instr *operand, Read read, const Index *guard,
                     Value otherwise) {
    GuardParts wanted = guard_parts(e, read.guard);
    const Index *any = worth_a_branch(e, instr, operand, wanted) ? guard_any_lane(e, read.guard) : NULL;
    bool branches = !index_always(any);
    Choice choice = branches ? choice_begin(e, emit_condition(e, any), false) : (Choice){0};
    const Index *mask = branches ? wanted.per_lane : read.guard;
    Value value = emit_element(e, operand, read.at, index_and(e->pool, guard, mask));
    if (otherwise && !index_always(mask)) value = emit_select(e, emit_condition(e, mask), value, otherwise);
    if (!branches) return value;
    choice_else(e, &choice, value);
    return choice_end(e, &choice, otherwise ? otherwise : LLVMConstNull(LLVMTypeOf(value)));
}

/* Of an op whose operands each give a part of the result. The last goes first: it is a pad's filler, which
 * then needs no condition. */
static Value pieced_element(Emitter *e, Instr *instr, Coord at, const Index *guard) {
    int count = instr->op == OP_CONCATENATE ? instr->operand_count : 2;
    Value value = NULL;
    for (int i = count - 1; i >= 0; i--) {
        Read read = op_read(&e->mapper, instr, i, at, NULL, guard);
        if (index_never(index_and(e->pool, guard, read.guard))) continue;
        if (index_implies(e->pool, guard, read.guard))
            return emit_element(e, instr->operands[i], read.at, guard);
        if (!instr->operands[i]->shape->rank) read.guard = index_constant(e->pool, 1);
        value = overlay(e, instr, instr->operands[i], read, guard, value);
    }
    return value ? value : LLVMConstNull(register_type(e, instr->shape->type, 1));
}

static Value leaf_element(Emitter *e, Instr *instr, int leaf, Coord at, const Index *guard);

/* All results of one inner loop come together, and are kept for those who ask for the others. */
static Value inner_element(Emitter *e, Instr *instr, int leaf, Coord at, const Index *guard) {
    Value *values = (instr->op == OP_REDUCE_RANGE ? emit_range_loop : emit_inner_loop)(e, instr, at, guard);
    for (int other = 0; other < shape_leaf_count(instr->shape); other++) {
        Key key = element_key(KNOWN_ELEMENT, instr, other, at);
        memo_keep(e, &key, guard, values[other]);
    }
    return values[leaf];
}

static Value compute_element(Emitter *e, Instr *instr, int leaf, Coord at, const Index *guard) {
    if (op_has(instr->op, ELEMENTWISE)) return elementwise_element(e, instr, at, guard);
    switch (instr->op) {
    case OP_PARAMETER:
        return load_element(e, e->operands[instr->parameter], e->fusion->operands[instr->parameter]->shape,
                            at, guard);
    case OP_CONSTANT: return constant_element(e, instr, at, guard);
    case OP_IOTA: return iota_element(e, instr, at);
    case OP_TUPLE: return emit_element(e, instr->operands[leaf], at, guard);
    case OP_GET_TUPLE_ELEMENT:
        return leaf_element(e, instr->operands[0], (int)attr_int(instr, ATTR_INDEX, 0), at, guard);
    case OP_PAD:
    case OP_CONCATENATE:
    case OP_DYNAMIC_UPDATE_SLICE: return pieced_element(e, instr, at, guard);
    case OP_REDUCE:
    case OP_REDUCE_WINDOW:
    case OP_REDUCE_RANGE:
    case OP_DOT:
    case OP_CONVOLUTION: return inner_element(e, instr, leaf, at, guard);
    default:
        return emit_element(e, instr->operands[0], op_read(&e->mapper, instr, 0, at, NULL, guard).at, guard);
    }
}

static Value leaf_element(Emitter *e, Instr *instr, int leaf, Coord at, const Index *guard) {
    const Shape *shape = shape_leaf(instr->shape, leaf);
    if (index_never(guard)) return LLVMConstNull(register_type(e, shape->type, 1));
    if (!guard) guard = index_constant(e->pool, 1);
    if (instr->op == OP_TUPLE) return compute_element(e, instr, leaf, at, guard);
    /* What is the same in all lanes is computed once, if any of them wants it. */
    if (coord_lanes(shape->rank, at) == 1)
        guard = shape->rank ? guard_any_lane(e, guard) : index_constant(e->pool, 1);
    const Supply *supply = find_supply(e, instr);
    Value value = supply ? supply->supply(e, supply->context, instr, leaf, at, guard) : NULL;
    if (value) return value;
    Key key = element_key(KNOWN_ELEMENT, instr, leaf, at);
    value = memo_find(e, &key, guard);
    if (!value) memo_keep(e, &key, guard, value = compute_element(e, instr, leaf, at, guard));
    return value;
}

Value emit_element(Emitter *e, Instr *instr, Coord at, const Index *guard) {
    return leaf_element(e, instr, 0, at, guard);
}

static void load_ahead(Emitter *e, Instr *instr, Coord at, const Index *guard) {
    if (shape_is_tuple(instr->shape) || find_supply(e, instr)) return;
    Key value = element_key(KNOWN_ELEMENT, instr, 0, at), visit = element_key(KNOWN_LOADED, instr, 0, at);
    if (memo_find(e, &value, guard) || memo_find(e, &visit, guard)) return;
    memo_keep(e, &visit, guard, instr);
    if (instr->op == OP_PARAMETER) emit_element(e, instr, at, guard);
    for (int k = 0; k < instr->operand_count && op_has(instr->op, ELEMENTWISE | VIEW); k++)
        load_ahead(e, instr->operands[k], op_read(&e->mapper, instr, k, at, NULL, guard).at, guard);
}

void emit_loads_ahead(Emitter *e, Instr *instr, Coord at, const Index *guard) {
    bool branches = false;
    for (const Instr *other = instr; other && e->target->gpu && !branches; other = other->previous)
        branches = (other->op == OP_DIVIDE || op_has(other->op, EXPENSIVE)) && other->shape->rank;
    if (branches) load_ahead(e, instr, at, guard ? guard : index_constant(e->pool, 1));
}

/* The value as an index expression, if it is integer arithmetic on iotas that cannot wrap; else NULL. A
 * gather by such indices is as good as a slice. */
static const Index *known_integer(Emitter *e, Instr *instr, Coord at, int depth) {
    enum { MAX_DEPTH = 8, MAX_VALUE = 1 << 30 };
    Type type = instr->shape->type;
    if (depth > MAX_DEPTH || !type_is_integer(type) || type_bits(type) < 32) return NULL;
    const Index *value = NULL;
    const void *splat = instr->op == OP_CONSTANT ? instr_splat(instr) : NULL;
    if (splat) {
        value = index_constant(e->pool, max64(element_to_int(type, splat), -INT64_MAX));
    } else if (instr->op == OP_IOTA) {
        value = at[attr_int(instr, ATTR_IOTA_DIMENSION, 0)];
    } else if (op_has(instr->op, VIEW) || instr->op == OP_CONVERT) {
        value =
            known_integer(e, instr->operands[0], op_read(&e->mapper, instr, 0, at, NULL, NULL).at, depth + 1);
    } else if (instr->op == OP_ADD || instr->op == OP_SUBTRACT || instr->op == OP_MULTIPLY) {
        const Index *a = known_integer(e, instr->operands[0], at, depth + 1);
        const Index *b = a ? known_integer(e, instr->operands[1], at, depth + 1) : NULL;
        if (b && instr->op == OP_MULTIPLY)
            value = index_product(e->pool, a, b);
        else if (b)
            value = index_scale_add(e->pool, b, instr->op == OP_ADD ? 1 : -1, a);
    }
    return value && value->lo >= (type_is_signed(type) ? -MAX_VALUE : 0) && value->hi <= MAX_VALUE ? value
                                                                                                   : NULL;
}

const Index *fetch_index(void *emitter, Instr *instr, Coord at, const Index *guard, int64_t lo, int64_t hi) {
    Emitter *e = emitter;
    const Index *index = known_integer(e, instr, at, 0);
    if (index) return index_clamp(e->pool, index, lo, hi);
    Key key = element_key(KNOWN_FETCH, instr, lo, at);
    key.words[key.count++] = hi;
    index = memo_find(e, &key, guard);
    if (index) return index;

    Type type = instr->shape->type;
    bool is_signed = type_is_signed(type);
    Type wide = type_integer(type_bits(type) <= 32 && hi <= INT32_MAX ? 32 : 64, is_signed);
    if (!is_signed) lo = max64(lo, 0);
    Value value = emit_convert(e, emit_element(e, instr, at, guard), type, wide);
    value = emit_binary(e, OP_MINIMUM, wide, value, emit_integer(e, type_bits(wide), hi));
    value = emit_binary(e, OP_MAXIMUM, wide, value, emit_integer(e, type_bits(wide), lo));
    memo_keep(e, &key, guard, index = emit_variable(e, value, lo, hi));
    return index;
}

int element_source(Emitter *e, Instr *instr, Coord at, const Index **offset, const Index **guard) {
    for (const Instr *step = instr; step; step = instr_shows_operand(step) ? step->operands[0] : NULL)
        if (find_supply(e, step)) return -1;
    return fusion_source(&e->mapper, e->fusion, instr, at, offset, guard);
}

static bool has_inner_loop(void *context, const Instr *instr) {
    (void)context;
    return op_has(instr->op, HAS_BODY | CONTRACTS);
}

void prefetch_element(Emitter *e, Instr *instr, Coord at) {
    Walker *walker = walker_create(e->pool);
    walker->mapper = e->mapper;
    walker->stop = has_inner_loop;
    walk_operand(walker, instr, at, NULL);
    for (int i = 0; i < walker->accesses.count; i++) {
        const Access *read = &walker->accesses.at[i];
        if (read->operand < 0 || shape_bytes(read->value->shape) <= e->target->l1_bytes) continue;
        const Index *offset = layout_offset(e->pool, access_shape(e->fusion, read), read->at);
        emit_prefetch(e, 1, emit_address(e, e->operands[read->operand], offset));
    }
}

void emit_results(Emitter *e, int result, int count, const Read *at, const Value *values) {
    const Shape *shape = shape_leaf(e->fusion->shape, result);
    Store *stores = NEW_ARRAY(e->arena, Store, count);
    for (int i = 0; i < count; i++)
        stores[i] = (Store){layout_offset(e->pool, shape, at[i].at), at[i].guard, values[i]};
    emit_stores(e, e->results[result], count, stores);
}

void emit_result(Emitter *e, int result, Coord at, const Index *guard, Value value) {
    emit_results(e, result, 1, &(Read){at, guard}, &value);
}

static Value supply_hero(Emitter *e, void *values, Instr *hero, int leaf, Coord at, const Index *guard) {
    (void)e, (void)hero, (void)at, (void)guard;
    return ((Value *)values)[leaf];
}

/* Opens no scope, so that what several elements need, such as a bias, is loaded once. Everything is computed
 * before the first store, since a result may take the place of an operand. */
void emit_epilogues(Emitter *e, Instr *hero, int count, const Read *at, const Value *values) {
    int results = fusion_result_count(e->fusion) - (fusion_workspace_bytes(e->fusion) > 0);
    int leaves = shape_leaf_count(hero->shape);
    Value *computed = NEW_ARRAY(e->arena, Value, count * results);
    Coord *places = NEW_ARRAY(e->arena, Coord, count * results);
    const Supply *earlier = find_supply(e, hero);
    for (int i = 0, k = 0; i < count; i++, values += leaves) {
        emit_supply(e, hero, supply_hero, (void *)values);
        for (int r = 0; r < results; r++, k++) {
            Instr *result = fusion_result(e->fusion, r);
            Instr *made = fusion_updates_slice(e->fusion, r) ? result->operands[1] : result;
            places[k] = fusion_result_coord(&e->mapper, hero, made, at[i].at);
            computed[k] = emit_element(e, made, places[k], at[i].guard);
            if (made != result) places[k] = op_write(&e->mapper, result, places[k]);
        }
    }
    emit_supply(e, hero, earlier ? earlier->supply : NULL, earlier ? earlier->context : NULL);
    for (int k = 0; k < count * results; k++)
        emit_result(e, k % results, places[k], at[k / results].guard, computed[k]);
}

void emit_epilogue(Emitter *e, Instr *hero, Coord at, const Index *guard, const Value *values) {
    emit_epilogues(e, hero, 1, &(Read){at, guard}, values);
}
