/* Most operands are read whole, which the graph alone shows. The others are counted from the index
 * expressions of their accesses. */
#include "ir/plan/traffic.h"

#include "ir/build.h"
#include "ir/layout/storage.h"
#include "ir/plan/contraction.h"

static int64_t saturating_add(int64_t a, int64_t b) {
    return a > INT64_MAX - b ? INT64_MAX : a + b;
}

static int64_t add_times(int64_t sum, int64_t part, int64_t times) {
    return __builtin_mul_overflow(part, times, &part) ? INT64_MAX : saturating_add(sum, part);
}

void traffic_add(Traffic *sum, Traffic part, int64_t times) {
    *sum = (Traffic){add_times(sum->bytes_read, part.bytes_read, times),
                     add_times(sum->bytes_written, part.bytes_written, times),
                     add_times(sum->flops, part.flops, times), sum->bound || part.bound,
                     sum->extra_work + part.extra_work * (double)times};
}

double traffic_seconds(const Target *target, Traffic traffic) {
    return ((double)traffic.bytes_read + (double)traffic.bytes_written) / target->bytes_per_second +
           ((double)traffic.flops + traffic.extra_work) / target->flops_per_second;
}

/* Waking the other threads takes about a microsecond, which the kernel must be able to win back. */
bool traffic_is_worth_threads(const Target *target, Traffic traffic) {
    return traffic_seconds(target, traffic) > 2e-6;
}

static double extra_work(const Instr *instr) {
    if (op_has(instr->op, EXPENSIVE)) return 16 * (double)shape_elements(instr->shape);
    return op_has(instr->op, SORTS) ? 64 * (double)shape_elements(instr->operands[0]->shape) : 0;
}

static int64_t instr_flops(const Instr *instr) {
    if (op_has(instr->op, CONTRACTS)) return contraction_flops(instr);
    if (op_has(instr->op, ELEMENTWISE)) return instr->op == OP_COPY ? 0 : shape_elements(instr->shape);
    if (instr->op == OP_SCATTER) return shape_elements(instr->operands[instr->operand_count - 1]->shape);
    if (instr->op == OP_REDUCE || instr->op == OP_REDUCE_RANGE || instr->op == OP_PREFIX)
        return shape_elements(instr->operands[0]->shape);
    if (instr->op != OP_REDUCE_WINDOW) return 0;
    int64_t window[MAX_RANK], flops = shape_elements(instr_array_shape(instr));
    for (int d = op_inner_dims(instr, window); d-- > 0;)
        if (__builtin_mul_overflow(flops, window[d], &flops)) return INT64_MAX;
    return flops;
}

/* Whether all of the result needs all of the operand. */
static bool needs_all(const Instr *instr, int operand) {
    switch (instr->op) {
    case OP_DYNAMIC_UPDATE_SLICE: return operand == 1;
    case OP_SLICE:
    case OP_PAD:
    case OP_DYNAMIC_SLICE:
    case OP_GATHER:
    case OP_SCATTER:
    case OP_REDUCE_WINDOW:
    case OP_REDUCE_RANGE:
    case OP_CONVOLUTION: return false;
    default: return true;
    }
}

static bool *find_whole(Arena *arena, const Computation *body) {
    bool *whole = NEW_ARRAY(arena, bool, body->id_limit);
    whole[body->root->id] = true;
    FOR_EACH_INSTR_BACKWARD (instr, body) {
        for (int i = 0; whole[instr->id] && i < instr->operand_count; i++)
            whole[instr->operands[i]->id] |= needs_all(instr, i);
    }
    return whole;
}

static int64_t touched_bytes(IndexPool *pool, const Shape *shape, AccessList accesses, bool *bound) {
    int bits = layout_element_bits(shape);
    if (bits >= 8) return footprint(pool, shape_dims(shape), accesses, bound) * (bits / 8);
    for (int i = 0; i < accesses.count; i++) { /* count the bytes that hold the packed elements */
        const Index *byte = index_div(pool, layout_offset(pool, shape, accesses.at[i].at), 8 / bits);
        accesses.at[i].at = arena_copy(index_pool_arena(pool), &byte, 1, sizeof(const Index *));
    }
    return footprint(pool, INTS(layout_storage_bytes(shape)), accesses, bound);
}

/* For each operand and then each result. */
static AccessList *accesses_by_buffer(IndexPool *pool, const Instr *fusion) {
    Arena *arena = index_pool_arena(pool);
    AccessList *lists = NEW_ARRAY(arena, AccessList, fusion->operand_count + fusion_result_count(fusion));
    AccessList all = fusion_accesses(pool, fusion);
    for (int i = 0; i < all.count; i++) {
        Access access = all.at[i];
        PUSH(arena, lists[access.operand >= 0 ? access.operand : fusion->operand_count + access.result],
             access);
    }
    return lists;
}

bool operand_is_read_whole(IndexPool *pool, const Instr *fusion, int operand) {
    const Computation *body = fusion_body(fusion);
    if (find_whole(index_pool_arena(pool), body)[body->parameters.at[operand]->id]) return true;
    const Shape *shape = fusion->operands[operand]->shape;
    bool bound = false;
    return touched_bytes(pool, shape, accesses_by_buffer(pool, fusion)[operand], &bound) ==
               shape_bytes(shape) &&
           !bound;
}

/* Then even an access of a fixed size may be dropped, or turn out not to need its index. */
static bool follows_indices(const Computation *body) {
    FOR_EACH_INSTR (instr, body) {
        for (int i = 0; i < instr->operand_count; i++)
            if (instr->op == OP_SCATTER || instr->op == OP_REDUCE_RANGE ||
                (op_has(instr->op, MOVES_DATA) && op_operand_is_index(instr, i) &&
                 !instr_splat(instr->operands[i])))
                return true;
    }
    return false;
}

static Traffic fusion_traffic(Arena *arena, const Instr *fusion) {
    const Computation *body = fusion_body(fusion);
    const bool *whole = find_whole(arena, body);
    bool scatters = fusion_kind(fusion) == FUSION_SCATTER;
    IndexPool *pool = index_pool_create(arena);
    AccessList *accesses = NULL;
    Traffic traffic = {.bound = follows_indices(body)};
    for (int i = 0, count = fusion->operand_count + fusion_result_count(fusion); i < count; i++) {
        int result = i - fusion->operand_count;
        const Shape *shape = result < 0 ? fusion->operands[i]->shape : shape_leaf(fusion->shape, result);
        bool all = result < 0 ? whole[body->parameters.at[i]->id]
                              : !fusion_updates_slice(fusion, result) &&
                                    !(scatters && fusion_in_place(fusion, result) >= 0);
        /* Packed elements may share their bytes with padding. */
        all &= layout_element_bits(shape) >= 8 || shape_bytes(shape) == layout_storage_bytes(shape);
        if (!all && !accesses) accesses = accesses_by_buffer(pool, fusion);
        int64_t bytes = all ? shape_bytes(shape) : touched_bytes(pool, shape, accesses[i], &traffic.bound);
        /* An excerpt takes all that lies between the reads. */
        if (result < 0 && attr_is(body->parameters.at[i], ATTR_PLACE, "scratch") &&
            bytes < shape_bytes(shape)) {
            bytes = shape_bytes(shape);
            traffic.bound = true;
        }
        int64_t *total = result < 0 ? &traffic.bytes_read : &traffic.bytes_written;
        *total = saturating_add(*total, bytes);
        /* A scatter reads back what it began its result with, and any kernel its workspace. */
        if (result >= 0 && scatters && all)
            traffic.bytes_read += min64(
                bytes,
                shape_elements(fusion_hero(fusion)->operands[fusion_hero(fusion)->operand_count - 1]->shape) *
                    type_bytes(shape->type));
        if (result >= 0 && fusion_is_workspace(fusion, result)) {
            traffic.bytes_read += bytes;
            traffic.bound = true;
        }
    }
    FOR_EACH_INSTR (instr, body)
        traffic_add(&traffic, (Traffic){.flops = instr_flops(instr), .extra_work = extra_work(instr)}, 1);
    return traffic;
}

Traffic take_combining_traffic(Arena *scratch, const Instr *fusion, Traffic *whole) {
    Arena *arena = arena_child(scratch);
    IndexPool *pool = index_pool_create(arena);
    Walker *after = walker_create(pool);
    walk_epilogue(after, fusion, coord_variables(pool, shape_dims(fusion_hero(fusion)->shape)));
    int64_t workspace = fusion_workspace_bytes(fusion);
    Traffic second = {workspace, whole->bytes_written - workspace, .bound = true};
    whole->bytes_read -= workspace;
    whole->bytes_written = workspace;
    for (int i = 0; i < fusion->operand_count; i++) {
        AccessList reads = {0};
        for (const Access *a = after->accesses.at; a < after->accesses.at + after->accesses.count; a++)
            if (a->operand == i) PUSH(arena, reads, *a);
        if (reads.count)
            second.bytes_read += touched_bytes(pool, fusion->operands[i]->shape, reads, &second.bound);
    }
    arena_destroy(arena);
    return second;
}

Traffic kernel_traffic(Arena *scratch, const Instr *instr) {
    Traffic traffic = {.bytes_written = instr->op == OP_ALLOCATE ? 0 : shape_bytes(instr->shape)};
    if (instr->op == OP_FUSION) {
        Arena *arena = arena_child(scratch);
        traffic = fusion_traffic(arena, instr);
        arena_destroy(arena);
        return traffic;
    }
    for (int i = 0; i < instr->operand_count; i++)
        traffic.bytes_read = saturating_add(traffic.bytes_read, shape_bytes(instr->operands[i]->shape));
    if (instr->op == OP_COPY) traffic.bytes_read = traffic.bytes_written = layout_storage_bytes(instr->shape);
    return traffic;
}
