/* Copies a tile's excerpts into shared memory, and answers for their operands from there.
 *
 * An excerpt keeps its alignment: whole chunks go by cp.async, which holds no registers, and any ends by
 * elements. */
#include "backend/nvptx/assembly.h"
#include "backend/rows/rows.h"
#include "ir/layout/storage.h"

/* One excerpt, for one tile. */
typedef struct Placed {
    const Excerpt *excerpt;
    Buffer memory, scratch;
    const Index *start, *copy; /* in the operand; which of its places in scratch it takes */
} Placed;

/* A loop's kernel may have the operand in shared memory already. */
static bool is_in_memory(const Emitter *e, const Excerpt *excerpt) {
    return LLVMGetPointerAddressSpace(LLVMTypeOf(e->operands[excerpt->operand].base)) == GLOBAL_SPACE;
}

static Placed place(const RowsEmitter *r, const Excerpt *excerpt, const Index *tile, const Index *round) {
    Emitter *e = r->e;
    const Index *start = excerpt->start;
    if (!index_is_constant(start)) start = index_substitute(e->pool, start, r->plan.tile_number, tile);
    Buffer memory = e->operands[excerpt->operand];
    memory.type = excerpt->type;
    memory.element_bits = 0;
    return (Placed){excerpt, memory, scratch_buffer(e, excerpt->type, excerpt->scratch_offset), start,
                    index_mod(e->pool, round, excerpt_copies(&r->plan, excerpt))};
}

static const Index *scratch_offset(IndexPool *pool, const Placed *p, const Index *offset) {
    return index_scale_add(pool, p->copy, p->excerpt->bytes / type_bytes(p->scratch.type),
                           excerpt_scratch_offset(pool, p->excerpt, p->start, offset));
}

static void copy_chunk(Emitter *e, const Placed *p, const Index *chunk, const Index *end) {
    const Index *wanted = index_below(e->pool, index_sub(e->pool, chunk, end), 0);
    if (index_never(wanted)) return;
    const Index *offset = index_scale(e->pool, chunk, EXCERPT_CHUNK_BYTES / type_bytes(p->scratch.type));
    Value to = LLVMBuildPtrToInt(e->builder, emit_address(e, p->scratch, scratch_offset(e->pool, p, offset)),
                                 integer_type(e, 32, 1), "");
    Value from = emit_address(e, p->memory, offset);
    Branch branch = index_always(wanted) ? (Branch){0} : if_begin(e, emit_condition(e, wanted));
    EMIT_PTX(e, "cp.async.cg.shared.global [$0], [$1], 16;", to, from);
    if (!index_always(wanted)) if_end(e, &branch);
}

/* Chunks `first` to `end`, dealt out to the threads. */
static void copy_chunks(Emitter *e, const Placed *p, const Index *first, const Index *end) {
    enum { UNROLL = 8 };
    IndexPool *pool = e->pool;
    int64_t threads = e->launch.threads;
    int64_t steps = ceil_div(p->excerpt->length * type_bytes(p->scratch.type) / EXCERPT_CHUNK_BYTES, threads);
    int64_t trips = ceil_div(steps, UNROLL);
    if (!trips) return;
    int64_t unroll = ceil_div(steps, trips);
    Loop loop = loop_times(e, trips);
    const Index *chunk =
        index_scale_add(pool, loop.counter, unroll * threads, index_add(pool, first, e->thread));
    for (int64_t step = 0; step < unroll; step++)
        copy_chunk(e, p, index_offset(pool, chunk, step * threads), end);
    loop_end(e, &loop);
}

static void copy_excerpt(Emitter *e, const Placed *p) {
    IndexPool *pool = e->pool;
    int64_t whole = shape_elements(e->fusion->operands[p->excerpt->operand]->shape) / p->excerpt->packed;
    int64_t per_chunk = EXCERPT_CHUNK_BYTES / type_bytes(p->scratch.type);
    const Index *lo = index_max(pool, p->start, index_constant(pool, 0));
    const Index *hi =
        index_min(pool, index_offset(pool, p->start, p->excerpt->length), index_constant(pool, whole));
    const Index *first = index_div(pool, index_offset(pool, lo, per_chunk - 1), per_chunk);
    const Index *end = index_div(pool, hi, per_chunk);
    copy_chunks(e, p, first, end);
    if (index_divisor(lo) % per_chunk == 0 && index_divisor(hi) % per_chunk == 0) return;

    /* A thread for each element of the chunk before those, and of the chunk after. */
    Branch ends = if_begin(e, emit_condition(e, index_below(pool, e->thread, 2 * per_chunk)));
    const Index *chunk =
        index_choose(pool, index_below(pool, e->thread, per_chunk), index_offset(pool, first, -1), end);
    const Index *offset = index_scale_add(pool, chunk, per_chunk, index_mod(pool, e->thread, per_chunk));
    const Index *inside = index_and(pool, index_test(pool, index_sub(pool, offset, lo)),
                                    index_below(pool, index_sub(pool, offset, hi), 0));
    emit_store(e, p->scratch, scratch_offset(pool, p, offset), inside,
               emit_load(e, p->memory, offset, inside));
    if_end(e, &ends);
}

void excerpts_fetch(RowsEmitter *r, const Index *tile, const Index *round) {
    for (int i = 0; i < r->plan.excerpts.count; i++) {
        const Excerpt *excerpt = r->plan.excerpts.at[i];
        if (!is_in_memory(r->e, excerpt) || (!index_never(round) && index_is_constant(excerpt->start)))
            continue;
        Placed p = place(r, excerpt, tile, round);
        copy_excerpt(r->e, &p);
    }
}

static Value read_excerpt(Emitter *e, void *placed, Instr *parameter, int leaf, Coord at,
                          const Index *guard) {
    (void)leaf;
    const Placed *p = placed;
    const Index *offset = layout_offset(e->pool, e->fusion->operands[parameter->parameter]->shape, at);
    int packed = p->excerpt->packed;
    offset = index_scale_add(e->pool, scratch_offset(e->pool, p, index_div(e->pool, offset, packed)), packed,
                             index_mod(e->pool, offset, packed));
    Buffer copy = p->scratch;
    copy.type = e->operands[parameter->parameter].type;
    copy.element_bits = e->operands[parameter->parameter].element_bits;
    return emit_load(e, copy, offset, guard);
}

void excerpts_await(RowsEmitter *r, const Index *tile, const Index *round) {
    Emitter *e = r->e;
    if (r->plan.excerpts.count) emit_ptx(e, "cp.async.wait_all;");
    for (int i = 0; i < r->plan.excerpts.count; i++) {
        const Excerpt *excerpt = r->plan.excerpts.at[i];
        Placed p = place(r, excerpt, tile, round);
        if (is_in_memory(e, excerpt))
            emit_supply(e, fusion_body(e->fusion)->parameters.at[excerpt->operand], read_excerpt,
                        arena_copy(e->arena, &p, 1, sizeof p));
    }
}
