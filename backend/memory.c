/* Loads and stores.
 *
 * An access has a pattern if its lanes lie at fixed distances from one address. A pattern that fills a range
 * of memory, in any order, is one wide access and a shuffle; a CPU also loads across small gaps. Any other
 * access is cut in halves, whose offsets often simplify to such patterns, down to single lanes.
 *
 * What a guard says of all lanes alike becomes a branch. For the rest, most vectors are not at an edge: they
 * take an unguarded path, and only the others go lane by lane. */
#include "backend/element.h"

#include <string.h>

enum {
    MAX_GAP_FACTOR = 4, /* a CPU loads a range up to this many times the lanes that it wants from it */
    MAX_INTERLEAVED = 8,
    MIN_STREAMED_BYTES = 16, /* x86 has no narrower vector store that bypasses the cache */
};

typedef struct Transfer {
    Buffer buffer;
    const Index *offset, *guard;
    int lanes;
    Value value; /* what a store writes, as it is in memory; NULL for a load */
} Transfer;

/* Lane i lies at start + places[i], and the places span [0, extent). */
typedef struct Pattern {
    const Index *start; /* NULL: there is no pattern */
    int64_t extent;
    int64_t *places;
    bool in_order; /* places[i] = i */
    bool dense;    /* no place is left out */
} Pattern;

static LLVMTypeRef memory_type(Emitter *e, Type type, int lanes) {
    return register_type(e, type == TYPE_PRED ? TYPE_U8 : type, lanes);
}

static int elements_per_byte(Buffer buffer) {
    return buffer.element_bits && buffer.element_bits < 8 ? 8 / buffer.element_bits : 1;
}

Buffer scratch_buffer(Emitter *e, Type type, int64_t offset_bytes) {
    int alignment = e->target->gpu ? 1024 : 64;
    Buffer bytes = {.base = e->scratch, .type = TYPE_U8};
    return (Buffer){.base = emit_address(e, bytes, index_constant(e->pool, offset_bytes)),
                    .type = type,
                    .alignment = (int)gcd64(alignment, offset_bytes)};
}

Value emit_address(Emitter *e, Buffer buffer, const Index *offset) {
    ENSURE(offset->lanes == 1);
    offset = index_div(e->pool, offset, elements_per_byte(buffer));
    int64_t constant = offset->kind == INDEX_SUM ? offset->constant : 0;
    const Index *parts[] = {index_offset(e->pool, offset, -constant), index_constant(e->pool, constant)};
    int bits = LLVMGetPointerAddressSpace(LLVMTypeOf(buffer.base)) == SHARED_SPACE ? 32 : 64;
    Value address = buffer.base;
    for (int i = 0; i < 2; i++) {
        if (index_never(parts[i])) continue;
        Value step = emit_index(e, parts[i], bits);
        address = LLVMBuildGEP2(e->builder, memory_type(e, buffer.type, 1), address, &step, 1, "");
    }
    return address;
}

void emit_prefetch(Emitter *e, int cache, Value address) {
    enum { READ = 0, EVERY_CACHE = 3, DATA = 1 };
    LLVMTypeRef type = LLVMTypeOf(address);
    Value arguments[] = {address, emit_integer(e, 32, READ), emit_integer(e, 32, EVERY_CACHE + 1 - cache),
                         emit_integer(e, 32, DATA)};
    emit_intrinsic(e, "llvm.prefetch", 1, &type, COUNT_OF(arguments), arguments);
}

static int alignment_at(Buffer buffer, const Index *offset) {
    int64_t bytes = type_bytes(buffer.type), base = buffer.alignment ? buffer.alignment : bytes;
    return (int)gcd64(base, gcd64(base, index_divisor(offset)) * bytes);
}

static int64_t lane_value(const Index *variable, void *lane) {
    (void)variable;
    return *(int *)lane;
}

static Pattern find_pattern(Emitter *e, const Index *offset, int lanes) {
    if (offset->varying) return (Pattern){0};
    const Index *first = index_of_lanes(e, offset, 0, 1), *distance = index_sub(e->pool, offset, first);
    if (distance->newest >= 0) return (Pattern){0};
    Pattern p = {.places = NEW_ARRAY(e->arena, int64_t, lanes), .in_order = true};
    int64_t lo = 0, hi = 0;
    for (int lane = 0; lane < lanes; lane++) {
        p.places[lane] = index_evaluate(distance, lane_value, &lane);
        lo = min64(lo, p.places[lane]);
        hi = max64(hi, p.places[lane]);
        p.in_order &= p.places[lane] == lane;
    }
    for (int lane = 0; lane < lanes; lane++) p.places[lane] -= lo;
    p.start = index_offset(e->pool, first, lo);
    p.extent = hi - lo + 1;
    p.dense = p.extent <= lanes;
    for (int64_t place = 0; p.dense && !p.in_order && place < p.extent; place++)
        p.dense = ints_find((Ints){lanes, p.places}, place) >= 0;
    return p;
}

static Value shuffle(Emitter *e, Value value, int count, const int *sources) {
    if (value_lanes(value) == 1 || count == 1) return emit_lanes(e, value, sources[0], count);
    return emit_permute(e, value, NULL, count, sources);
}

static void set_flag(Emitter *e, Value instruction, const char *name, Value argument) {
    LLVMMetadataRef operand = argument ? LLVMValueAsMetadata(argument) : NULL;
    LLVMMetadataRef node = LLVMMDNodeInContext2(e->context, &operand, argument != NULL);
    LLVMSetMetadata(instruction, LLVMGetMDKindIDInContext(e->context, name, (unsigned)strlen(name)),
                    LLVMMetadataAsValue(e->context, node));
}

/* How many of `count` elements from `start` on one instruction takes. A GPU's access is a power of two and
 * aligned to its size; a CPU's may be anything, and LLVM cuts it to registers. */
static int piece_length(Emitter *e, Buffer buffer, const Index *start, int count) {
    if (!e->target->gpu) return count;
    int64_t most = min64(alignment_at(buffer, start), e->target->vector_bytes) / type_bytes(buffer.type);
    int length = 1;
    while (2 * (int64_t)length <= min64(most, count)) length *= 2;
    return length;
}

/* A line that bypasses the cache in pieces is written many times more slowly than one that is whole. */
static bool bypasses_cache(Buffer buffer, const Index *start, int bytes) {
    if (!buffer.streaming || bytes % MIN_STREAMED_BYTES || alignment_at(buffer, start) < MIN_STREAMED_BYTES)
        return false;
    int per_line = CACHE_LINE_BYTES / type_bytes(buffer.type);
    return buffer.long_runs || (bytes % CACHE_LINE_BYTES == 0 && index_divisor(start) % per_line == 0);
}

/* Stores `value`, or loads if that is NULL, `count` neighbouring elements. */
static Value transfer_range(Emitter *e, Buffer buffer, const Index *start, int count, Value value) {
    Value *pieces = NEW_ARRAY(e->arena, Value, count);
    int piece_count = 0;
    for (int done = 0, length; done < count; done += length) {
        const Index *offset = index_offset(e->pool, start, done);
        length = piece_length(e, buffer, offset, count - done);
        Value address = emit_address(e, buffer, offset), access;
        int alignment = alignment_at(buffer, offset), bytes = length * type_bytes(buffer.type);
        if (value) {
            access = LLVMBuildStore(e->builder, emit_lanes(e, value, done, length), address);
            if (bypasses_cache(buffer, offset, bytes))
                set_flag(e, access, "nontemporal", emit_integer(e, 32, 1));
        } else {
            access = LLVMBuildLoad2(e->builder, memory_type(e, buffer.type, length), address, "");
            if (buffer.invariant) set_flag(e, access, "invariant.load", NULL);
            pieces[piece_count++] = access;
        }
        LLVMSetAlignment(access, (unsigned)alignment);
    }
    return value ? NULL : piece_count == 1 ? pieces[0] : emit_join(e, piece_count, pieces);
}

/* Loads whole vectors over the pattern's range. The last one overlaps, so as to stay between the two ends. */
static Value load_pattern(Emitter *e, const Transfer *t, Pattern p) {
    int length = (int)min64(p.extent, t->lanes), count = (int)ceil_div(p.extent, length);
    int64_t overlap = (int64_t)count * length - p.extent;
    Value parts[MAX_GAP_FACTOR];
    for (int i = 0; i < count; i++) {
        const Index *start = index_offset(e->pool, p.start, min64((int64_t)i * length, p.extent - length));
        parts[i] = transfer_range(e, t->buffer, start, length, NULL);
    }
    if (p.in_order) return parts[0];
    int *sources = NEW_ARRAY(e->arena, int, t->lanes);
    for (int lane = 0; lane < t->lanes; lane++)
        sources[lane] = (int)(p.places[lane] + (p.places[lane] / length == count - 1 ? overlap : 0));
    return shuffle(e, count == 1 ? parts[0] : emit_join(e, count, parts), t->lanes, sources);
}

static void store_pattern(Emitter *e, const Transfer *t, Pattern p) {
    int *sources = NEW_ARRAY(e->arena, int, p.extent);
    for (int lane = 0; lane < t->lanes; lane++) sources[p.places[lane]] = lane;
    Value value = p.in_order ? t->value : shuffle(e, t->value, (int)p.extent, sources);
    transfer_range(e, t->buffer, p.start, (int)p.extent, value);
}

static bool is_wide(Emitter *e, const Transfer *t, Pattern p) {
    if (!p.start || p.dense) return p.dense;
    return !t->value && !e->target->gpu && t->lanes >= 4 && p.extent <= (int64_t)MAX_GAP_FACTOR * t->lanes;
}

static Value transfer(Emitter *e, Transfer t);

static Value transfer_in_parts(Emitter *e, const Transfer *t, int length) {
    int count = (int)ceil_div(t->lanes, length);
    Value *parts = NEW_ARRAY(e->arena, Value, count);
    Buffer buffer = t->buffer;
    buffer.long_runs = false;
    for (int i = 0; i < count; i++) {
        int first = i * length, lanes = (int)min64(length, t->lanes - first);
        const Index *offset = index_of_lanes(e, t->offset, first, lanes);
        const Index *guard = index_of_lanes(e, t->guard, first, lanes);
        Value value = t->value ? emit_lanes(e, t->value, first, lanes) : NULL;
        parts[i] = transfer(e, (Transfer){buffer, offset, guard, lanes, value});
        if (parts[i]) parts[i] = emit_splat(e, parts[i], lanes);
    }
    return t->value ? NULL : emit_join(e, count, parts);
}

static Value transfer_in_halves(Emitter *e, const Transfer *t) {
    int length = 1;
    while (2 * length < t->lanes && !t->offset->varying) length *= 2;
    return transfer_in_parts(e, t, length);
}

static Value transfer_unguarded(Emitter *e, Transfer t) {
    t.guard = NULL;
    if (t.lanes == 1 || (t.offset->lanes == 1 && !t.value))
        return transfer_range(e, t.buffer, t.offset, 1, t.value);
    Pattern p = find_pattern(e, t.offset, t.lanes);
    if (!is_wide(e, &t, p)) return transfer_in_halves(e, &t);
    if (!t.value) return load_pattern(e, &t, p);
    store_pattern(e, &t, p);
    return NULL;
}

static Value nothing(Emitter *e, const Transfer *t) {
    return t->value ? NULL : LLVMConstNull(memory_type(e, t->buffer.type, 1));
}

static Value zero_where_off(Emitter *e, const Transfer *t, Value loaded) {
    return emit_select(e, emit_condition(e, t->guard), loaded, nothing(e, t));
}

/* x86 masks 32-bit and 64-bit lanes in one instruction; for narrower ones LLVM branches on each. */
static bool has_masked_form(Emitter *e, const Transfer *t, Pattern p) {
    int bytes = type_bytes(t->buffer.type);
    return !e->target->gpu && p.in_order && (bytes == 4 || bytes == 8);
}

static Value transfer_masked(Emitter *e, const Transfer *t, Pattern p) {
    Value address = emit_address(e, t->buffer, p.start);
    Value mask = emit_splat(e, emit_condition(e, t->guard), t->lanes);
    LLVMTypeRef types[] = {memory_type(e, t->buffer.type, t->lanes), LLVMTypeOf(address)};
    Value call = t->value
                     ? emit_intrinsic(e, "llvm.masked.store", 2, types, 3, (Value[]){t->value, address, mask})
                     : emit_intrinsic(e, "llvm.masked.load", 2, types, 3,
                                      (Value[]){address, mask, LLVMConstNull(types[0])});
    LLVMAttributeRef aligned = LLVMCreateEnumAttribute(
        e->context, LLVMGetEnumAttributeKindForName("align", 5), (uint64_t)alignment_at(t->buffer, p.start));
    LLVMAddCallSiteAttribute(call, t->value ? 2 : 1, aligned);
    return t->value ? NULL : call;
}

/* A loop over the lanes, through a copy on the stack: short code for a path that a CPU seldom takes. */
static Value transfer_in_loop(Emitter *e, const Transfer *t) {
    LLVMTypeRef type = memory_type(e, t->buffer.type, t->lanes);
    Buffer copy = {.base = emit_local(e, type), .type = t->buffer.type};
    local_set(e, copy.base, t->value ? t->value : LLVMConstNull(type));
    const Index *lane = index_lane(e->pool, t->lanes);
    Loop loop = loop_times(e, t->lanes);
    Branch wanted = if_begin(e, emit_condition(e, index_substitute(e->pool, t->guard, lane, loop.counter)));
    const Index *offset = index_substitute(e->pool, t->offset, lane, loop.counter);
    if (t->value)
        transfer_range(e, t->buffer, offset, 1, transfer_range(e, copy, loop.counter, 1, NULL));
    else
        transfer_range(e, copy, loop.counter, 1, transfer_range(e, t->buffer, offset, 1, NULL));
    if_end(e, &wanted);
    loop_end(e, &loop);
    return t->value ? NULL : local_get(e, copy.base);
}

static bool may_read_anywhere(Emitter *e, const Transfer *t) {
    return !t->value && !e->target->gpu && t->buffer.span;
}

/* Lanes that are off read element 0, which saves a branch on each. */
static Value load_redirected(Emitter *e, Transfer t) {
    int bits = t.buffer.span <= INT32_MAX ? 32 : 64;
    Value wanted = emit_index(e, t.offset, bits);
    Value safe = emit_select(e, emit_condition(e, t.guard), wanted, emit_integer(e, bits, 0));
    t.offset = emit_variable(e, safe, 0, t.buffer.span - 1);
    return zero_where_off(e, &t, transfer_unguarded(e, t));
}

static Value transfer_at_edge(Emitter *e, const Transfer *t, Pattern p) {
    if (has_masked_form(e, t, p)) return transfer_masked(e, t, p);
    if (!p.start && may_read_anywhere(e, t)) return load_redirected(e, *t);
    if (!e->target->gpu && t->lanes > 4 && !t->offset->varying && !t->guard->varying)
        return transfer_in_loop(e, t);
    return transfer_in_parts(e, t, 1);
}

/* The guard differs from lane to lane. */
static Value transfer_partly(Emitter *e, Transfer t) {
    if (!t.value && t.offset->lanes == 1) {
        Transfer once = {t.buffer, t.offset, guard_any_lane(e, t.guard), 1};
        return zero_where_off(e, &t, transfer(e, once));
    }
    Pattern p = find_pattern(e, t.offset, t.lanes);
    if (!t.value && has_masked_form(e, &t, p)) return transfer_masked(e, &t, p);
    if (t.guard->newest < 0) return transfer_in_halves(e, &t);
    if (t.offset->varying && may_read_anywhere(e, &t)) return load_redirected(e, t);
    bool may_overread = p.start && may_read_anywhere(e, &t);
    bool scalar_anyway = !is_wide(e, &t, p) || piece_length(e, t.buffer, p.start, t.lanes) == 1;
    if (e->target->gpu && scalar_anyway) return transfer_in_parts(e, &t, 1);

    const Index *whole = may_overread ? index_within(e->pool, p.start, 0, t.buffer.span - p.extent)
                                      : guard_all_lanes(e, t.guard);
    if (index_never(whole)) return transfer_at_edge(e, &t, p);
    Choice choice = choice_begin(e, emit_condition(e, whole), true);
    Value value = transfer_unguarded(e, t);
    choice_else(e, &choice, may_overread ? zero_where_off(e, &t, value) : value);
    return choice_end(e, &choice, transfer_at_edge(e, &t, p));
}

static Value transfer(Emitter *e, Transfer t) {
    if (index_never(t.guard)) return nothing(e, &t);
    if (index_always(t.guard)) return transfer_unguarded(e, t);
    GuardParts parts = guard_parts(e, t.guard);
    if (index_always(parts.uniform)) return transfer_partly(e, t);
    t.guard = parts.per_lane;
    Choice choice = choice_begin(e, emit_condition(e, parts.uniform), false);
    choice_else(e, &choice, transfer(e, t));
    return choice_end(e, &choice, nothing(e, &t));
}

/* The `bits` low bits of each lane of `words`, from bit `position` up, in an i8 that is extended as in a
 * register. */
static Value extract_bits(Emitter *e, Value words, int word_bits, const Index *position, Type type) {
    int bits = type_bits(type), lanes = (int)max64(value_lanes(words), position->lanes);
    LLVMTypeRef word = integer_type(e, word_bits, lanes);
    const Index *above = index_sub(e->pool, index_constant(e->pool, word_bits - bits), position);
    Value up = LLVMBuildIntCast2(e->builder, emit_splat(e, emit_index(e, above, 32), lanes), word, false, "");
    Value top = LLVMBuildShl(e->builder, emit_splat(e, words, lanes), up, "");
    Value low = LLVMBuildBinOp(e->builder, type_is_signed(type) ? LLVMAShr : LLVMLShr, top,
                               emit_splat(e, emit_integer(e, word_bits, word_bits - bits), lanes), "");
    return LLVMBuildIntCast2(e->builder, low, integer_type(e, 8, lanes), false, "");
}

/* A GPU has no vector shifts, so it spreads each word's eight 4-bit elements over two, four at a time. */
static Value spread_nibbles(Emitter *e, Value words, Type type) {
    int count = value_lanes(words);
    Value *parts = NEW_ARRAY(e->arena, Value, 2 * count), *part = parts;
    for (int i = 0; i < count; i++) {
        Value alternate[2];
        for (int odd = 0; odd < 2; odd++) {
            Value shifted =
                LLVMBuildLShr(e->builder, emit_lanes(e, words, i, 1), emit_integer(e, 32, odd ? 4 : 0), "");
            alternate[odd] = LLVMBuildAnd(e->builder, shifted, emit_integer(e, 32, 0x0f0f0f0f), "");
            if (!type_is_signed(type)) continue;
            Value signs = LLVMBuildAnd(e->builder, shifted, emit_integer(e, 32, 0x08080808), "");
            alternate[odd] =
                LLVMBuildAdd(e->builder, LLVMBuildMul(e->builder, signs, emit_integer(e, 32, 0xf0 / 8), ""),
                             alternate[odd], "");
        }
        *part++ = emit_pick_bytes(e, alternate[0], alternate[1], 0x5140);
        *part++ = emit_pick_bytes(e, alternate[0], alternate[1], 0x7362);
    }
    return LLVMBuildBitCast(e->builder, emit_join(e, 2 * count, parts), integer_type(e, 8, 8 * count), "");
}

/* The first element of a byte is at its low end. Whole aligned words are loaded as such, and shifts are done
 * in 32 bits, where each lane can have its own. */
static Value load_packed(Emitter *e, Transfer t) {
    Type type = t.buffer.type;
    int bits = t.buffer.element_bits, per_word = 32 / bits;
    Pattern p = find_pattern(e, t.offset, t.lanes);
    bool words = p.in_order && t.lanes % per_word == 0 && index_divisor(p.start) % per_word == 0 &&
                 index_lanes(t.guard) == 1 && t.buffer.alignment >= 4;
    if (!words) per_word = 8 / bits;
    const Index *position = index_scale(e->pool, index_mod(e->pool, t.offset, per_word), bits);
    if (words && bits == 4 && e->target->gpu) {
        Buffer as_words = {t.buffer.base, TYPE_U32, .alignment = t.buffer.alignment,
                           .invariant = t.buffer.invariant};
        const Index *offset = index_add(e->pool, index_div(e->pool, p.start, per_word),
                                        index_lane(e->pool, t.lanes / per_word));
        return spread_nibbles(e, emit_splat(e, emit_load(e, as_words, offset, t.guard), t.lanes / per_word),
                              type);
    }
    t.offset = index_div(e->pool, t.offset, per_word);
    t.buffer.type = words ? TYPE_U32 : TYPE_U8;
    t.buffer.element_bits = 0;
    t.buffer.span /= per_word;
    Value loaded = transfer(e, t);
    loaded = LLVMBuildZExtOrBitCast(e->builder, loaded, integer_type(e, 32, value_lanes(loaded)), "");
    return extract_bits(e, loaded, 32, position, type);
}

Value emit_load(Emitter *e, Buffer buffer, const Index *offset, const Index *guard) {
    Transfer t = {buffer, offset, guard, (int)max64(offset->lanes, index_lanes(guard))};
    if (elements_per_byte(buffer) > 1) return load_packed(e, t);
    Value value = transfer(e, t);
    if (buffer.type == TYPE_PRED)
        return LLVMBuildICmp(e->builder, LLVMIntNE, value, LLVMConstNull(LLVMTypeOf(value)), "");
    if (type_bits(buffer.type) < 8 && type_is_signed(buffer.type))
        return extract_bits(e, value, 8, index_constant(e->pool, 0), buffer.type);
    return value;
}

void emit_store(Emitter *e, Buffer buffer, const Index *offset, const Index *guard, Value value) {
    ENSURE(elements_per_byte(buffer) == 1);
    int lanes = (int)max64(offset->lanes, index_lanes(guard)), bits = type_bits(buffer.type);
    value = lanes == 1 && value_lanes(value) > 1 ? emit_lanes(e, value, 0, 1) : emit_splat(e, value, lanes);
    if (buffer.type == TYPE_PRED) value = LLVMBuildZExt(e->builder, value, integer_type(e, 8, lanes), "");
    if (bits < 8 && type_is_signed(buffer.type))
        value =
            LLVMBuildAnd(e->builder, value, emit_splat(e, emit_integer(e, 8, (1 << bits) - 1), lanes), "");
    transfer(e, (Transfer){buffer, offset, guard, lanes, value});
}

Value emit_atomic(Emitter *e, Op op, Buffer buffer, const Index *offset, Value value) {
    if (!e->target->gpu) {
        Value before = emit_load(e, buffer, offset, NULL);
        emit_store(e, buffer, offset, NULL, emit_binary(e, op, buffer.type, before, value));
        return before;
    }
    bool is_signed = type_is_signed(buffer.type);
    LLVMAtomicRMWBinOp how = op == OP_ADD   ? LLVMAtomicRMWBinOpAdd
                             : op == OP_AND ? LLVMAtomicRMWBinOpAnd
                             : op == OP_OR  ? LLVMAtomicRMWBinOpOr
                             : op == OP_XOR ? LLVMAtomicRMWBinOpXor
                             : op == OP_MAXIMUM
                                 ? (is_signed ? LLVMAtomicRMWBinOpMax : LLVMAtomicRMWBinOpUMax)
                                 : (is_signed ? LLVMAtomicRMWBinOpMin : LLVMAtomicRMWBinOpUMin);
    return LLVMBuildAtomicRMW(e->builder, how, emit_address(e, buffer, offset), value,
                              LLVMAtomicOrderingMonotonic, false);
}

/* Finds the stores that fill the gaps between the lanes of store `first`, one for each place in a gap. */
static bool find_interleaved(Emitter *e, int count, const Store *stores, int first, int stride,
                             int *members) {
    for (int place = 0; place < stride; place++) {
        const Index *wanted = index_offset(e->pool, stores[first].offset, place);
        int i = 0;
        while (i < count && (stores[i].offset != wanted || stores[i].guard != stores[first].guard)) i++;
        if (i == count) return false;
        members[place] = i;
    }
    return true;
}

static void store_interleaved(Emitter *e, Buffer buffer, const Store *stores, int stride,
                              const int *members) {
    Store first = stores[members[0]];
    int lanes = first.offset->lanes, total = lanes * stride, *sources = NEW_ARRAY(e->arena, int, total);
    Value parts[MAX_INTERLEAVED];
    for (int place = 0; place < stride; place++)
        parts[place] = emit_splat(e, stores[members[place]].value, lanes);
    for (int i = 0; i < total; i++) sources[i] = i % stride * lanes + i / stride;
    const Index *offset =
        index_add(e->pool, index_of_lanes(e, first.offset, 0, 1), index_lane(e->pool, total));
    emit_store(e, buffer, offset, first.guard, shuffle(e, emit_join(e, stride, parts), total, sources));
}

void emit_stores(Emitter *e, Buffer buffer, int count, const Store *stores) {
    bool *done = NEW_ARRAY(e->arena, bool, count);
    for (int i = 0; i < count; i++) {
        int64_t stride;
        int members[MAX_INTERLEAVED];
        if (done[i] || index_lanes(stores[i].guard) > 1 ||
            !index_stride(stores[i].offset, index_lane(e->pool, stores[i].offset->lanes), &stride) ||
            stride < 2 || stride > MAX_INTERLEAVED ||
            !find_interleaved(e, count, stores, i, (int)stride, members))
            continue;
        store_interleaved(e, buffer, stores, (int)stride, members);
        for (int place = 0; place < stride; place++) done[members[place]] = true;
    }
    for (int i = 0; i < count; i++)
        if (!done[i]) emit_store(e, buffer, stores[i].offset, stores[i].guard, stores[i].value);
}
