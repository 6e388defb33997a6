#include "ir/plan/scatter.h"

#include "ir/build.h"

static void describe_batches(ScatterPlan *plan) {
    const Instr *scatter = plan->scatter;
    Ints in_operand = attr_ints(scatter, ATTR_INPUT_BATCHING_DIMS),
         in_indices = attr_ints(scatter, ATTR_SCATTER_INDICES_BATCHING_DIMS);
    int64_t vector_dim = attr_int(scatter, ATTR_INDEX_VECTOR_DIM, MAX_RANK), next = 0;
    for (int d = 0; d < plan->operand->rank; d++) plan->batch_of[d] = -1;
    for (int d = 0; d < plan->updates->rank; d++) {
        if (plan->window & dim_bit(d)) continue;
        next += next == vector_dim;
        int pair = ints_find(in_indices, next++);
        if (pair >= 0) plan->batch_of[in_operand.at[pair]] = d;
        *(pair >= 0 ? &plan->batch : &plan->sequence) |= dim_bit(d);
    }
}

ScatterPlan scatter_describe(Instr *scatter) {
    int count = scatter->operand_count / 2;
    Ints window = attr_ints(scatter, ATTR_UPDATE_WINDOW_DIMS);
    ScatterPlan plan = {scatter,
                        count,
                        scatter->operands[0]->shape,
                        scatter->operands[count + 1]->shape,
                        .window = dims_listed(window),
                        .owned = -1,
                        .last_window = -1,
                        .column = -1};
    describe_batches(&plan);
    DimSet indexed = dims_listed(attr_ints(scatter, ATTR_SCATTER_DIMS_TO_OPERAND_DIMS));
    DimSet inserted = dims_listed(attr_ints(scatter, ATTR_INSERTED_WINDOW_DIMS));
    for (int d = 0, w = 0; d < plan.operand->rank; d++) {
        if (plan.batch_of[d] >= 0) continue;
        int64_t extent = plan.operand->dims[d],
                size = inserted & dim_bit(d) ? 1 : plan.updates->dims[window.at[w++]];
        bool moves = indexed & dim_bit(d);
        if (moves && size == 1 && (plan.owned < 0 || extent > plan.operand->dims[plan.owned])) plan.owned = d;
        if (size == 1) continue;
        plan.windows_overlap |= moves && size < extent;
        plan.last_window = (int)window.at[w - 1];
        plan.column = size == extent ? d : -1;
    }
    return plan;
}

bool scatter_ignores_order(const Instr *scatter) {
    if (attr_int(scatter, ATTR_UNIQUE_INDICES, false)) return true;
    Type type = scatter->shape->type;
    Op op = reducer_op(attr_callee(scatter, ATTR_TO_APPLY));
    return type_is_integer(type) && type_bits(type) >= 32 && op != OP_COUNT && op != OP_MULTIPLY;
}

int64_t scatter_unordered_width(const ScatterPlan *plan) {
    bool runs = attr_int(plan->scatter, ATTR_UNIQUE_INDICES, false) &&
                dims_size_after(plan->updates, plan->last_window) == 1;
    return runs ? dims_size(plan->updates, dim_bit(plan->last_window)) : 1;
}

static Status read_tallied(const Target *target, const Instr *fusion, ScatterPlan *plan) {
    plan->owners = plan->group = plan->column_tiles = 1;
    plan->column = -1;
    plan->launch.tiles = dims_size(plan->updates, plan->batch);
    plan->launch.scratch_bytes = SCATTER_QUEUE_BYTES + scatter_staged_bytes(plan, 1);
    if (attr_int(plan->scatter, ATTR_UNIQUE_INDICES, false) ||
        plan->launch.scratch_bytes > target->scratch_bytes)
        return input_error(fusion->location,
                           "a GPU's scatter in scratch must fit there, and have no unique indices");
    return OK;
}

static Status read_unordered(const Target *target, const Instr *fusion, ScatterPlan *plan) {
    int64_t threads = attr_ints(fusion, ATTR_TILE).at[0];
    plan->staged = attr_is(plan->scatter, ATTR_PLACE, "scratch");
    if (!target->gpu || !scatter_ignores_order(plan->scatter) ||
        (fusion_in_place(fusion, 0) < 0) != plan->staged)
        return input_error(
            fusion->location,
            "only a GPU's scatter in place or in scratch, in which order cannot matter, takes tile={N}");
    if (threads < 1 || threads > target->max_threads || threads % target->warp_size)
        return input_error(fusion->location, "a block cannot have %lld threads", (long long)threads);
    int64_t vector = attr_int(fusion, ATTR_VECTOR, 1);
    if (vector < 1 || vector > 64 || (!plan->staged && scatter_unordered_width(plan) % vector))
        return input_error(fusion->location, "with tile={N}, vector= is at most 64 and divides %lld",
                           (long long)scatter_unordered_width(plan));
    plan->unordered = true;
    plan->vector = (int)vector;
    plan->launch = (Launch){ceil_div(shape_elements(plan->updates), threads * vector), (int)threads};
    return plan->staged ? read_tallied(target, fusion, plan) : OK;
}

int64_t scatter_part_extent(const ScatterPlan *plan, int dim) {
    int64_t extent = plan->batch_of[dim] >= 0 ? 1 : plan->operand->dims[dim];
    return dim == plan->owned ? ceil_div(extent, plan->owners * plan->group) * plan->group : extent;
}

int64_t scatter_staged_bytes(const ScatterPlan *plan, int leaves) {
    enum { ALIGNMENT = 64 };
    int64_t elements = 1, bytes = 0;
    for (int d = 0; d < plan->operand->rank; d++) elements *= scatter_part_extent(plan, d);
    for (int k = 0; k < leaves; k++)
        bytes += round_up(elements * type_bytes(plan->scatter->operands[k]->shape->type), ALIGNMENT);
    return bytes;
}

static Status read_staged(const Target *target, const Instr *fusion, ScatterPlan *plan) {
    plan->staged = true;
    plan->launch.scratch_bytes = SCATTER_QUEUE_BYTES + scatter_staged_bytes(plan, plan->count);
    if (target->gpu || attr_find(fusion, ATTR_IN_PLACE))
        return input_error(plan->scatter->location,
                           "place=scratch is for a CPU's scatter that is not in place");
    if (plan->launch.scratch_bytes <= target->scratch_bytes) return OK;
    return input_error(fusion->location,
                       "an owner's part needs %lld bytes of scratch, but %s has %lld; take more owners",
                       (long long)plan->launch.scratch_bytes, target->name, (long long)target->scratch_bytes);
}

Status scatter_read(const Target *target, const Instr *fusion, ScatterPlan *plan) {
    *plan = scatter_describe(fusion_hero(fusion));
    Ints tile = attr_ints(fusion, ATTR_TILE);
    int64_t vector = attr_int(fusion, ATTR_VECTOR, 1);
    if (tile.count == 1) return read_unordered(target, fusion, plan);
    if (tile.count != 2 || tile.at[0] < 1 || tile.at[1] < 1 || tile.at[1] > INT32_MAX || vector < 1 ||
        vector > 64)
        return input_error(fusion->location,
                           "a scatter needs tile={OWNERS,COLUMNS} and a vector= from 1 to 64");
    plan->owners = tile.at[0];
    plan->columns = tile.at[1];
    plan->vector = (int)vector;
    int64_t most = dims_size(plan->operand, dim_bit(plan->owned));
    plan->group = attr_int(fusion, ATTR_GROUP, 1);
    if (plan->group < 1 || plan->owners > most / plan->group)
        return input_error(fusion->location, "%lld owners cannot share %lld positions in groups of %lld",
                           (long long)plan->owners, (long long)most, (long long)plan->group);
    if (dims_size(plan->updates, plan->sequence) > INT32_MAX && (target->gpu || plan->owners > 1))
        return input_error(fusion->location,
                           "a scatter on a GPU, or with several owners, takes at most 2^31 - 1 indices");
    plan->column_tiles = ceil_div(dims_size(plan->operand, dim_bit(plan->column)), plan->columns);
    plan->launch =
        (Launch){dims_size(plan->updates, plan->batch) * plan->column_tiles * plan->owners, target->warp_size,
                 .scratch_bytes = target->gpu || plan->owners > 1 ? SCATTER_QUEUE_BYTES : 0};
    return attr_is(plan->scatter, ATTR_PLACE, "scratch") ? read_staged(target, fusion, plan) : OK;
}

Status scatter_launch(Arena *scratch, const Target *target, const Instr *fusion, Launch *launch) {
    ScatterPlan *plan = NEW(scratch, ScatterPlan);
    TRY(scatter_read(target, fusion, plan));
    *launch = plan->launch;
    return OK;
}
