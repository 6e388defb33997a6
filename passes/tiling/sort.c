/* Chooses how a sort or a topk is done, and where its records lie. */
#include "ir/plan/sort.h"

#include "passes/tiling/tiling.h"

enum {
    THREADS = 256, /* of a GPU's block, where the line does not decide that */
    RECORDS_PER_THREAD = 8,
    MOVED_PER_THREAD = 16, /* by a distribute */
    GROUP_LENGTH = 64,     /* the least that is worth a thread of its own in a selection */
};

static int threads_for(const Target *target, int64_t elements, int64_t each) {
    int threads = target->warp_size;
    while (threads < target->max_threads && threads * each < elements) threads *= 2;
    return threads;
}

/* With four groups for each element that is kept, the bound lets few others through. */
static bool choose_selection(const Target *target, SortPlan *plan) {
    int64_t threads = threads_for(target, plan->extent, GROUP_LENGTH), groups = max64(32, threads);
    while (groups < 4 * plan->kept) groups *= 2;
    if (plan->hero->op != OP_TOPK || groups * (target->gpu ? 2 : 4) > plan->extent) return false;
    plan->algorithm = SORT_SELECT;
    plan->tile = groups;
    plan->launch.threads = (int)min64(groups, target->max_threads);
    if (target->gpu)
        plan->vector =
            (int)gcd64(plan->extent, target->vector_bytes / max64(4, type_bytes(plan->shape->type)));
    while (plan->vector * groups > plan->extent) plan->vector /= 2;
    return true;
}

/* A block takes several lines if they are short, or lie side by side. A pass over a byte costs it as much as
 * two of merging. */
static void choose_for_gpu(const Target *target, SortPlan *plan) {
    const int64_t most_records = 4096 * sizeof(int64_t) / type_bytes(plan->record);
    int64_t pitch = power_of_two_above(plan->stretch);
    int64_t side_by_side = dims_size_after(plan->shape, plan->dim);
    int64_t abreast = min64(side_by_side, SECTOR_BYTES / type_bytes(plan->shape->type));
    int64_t lines = pitch < RADIX ? THREADS * RECORDS_PER_THREAD / 2 / pitch : 1;
    if (abreast * pitch <= most_records) lines = max64(lines, abreast);
    while (lines > 1 && plan->lines < lines * target->processors) lines /= 2;
    if (plan->stretch == plan->extent) plan->tile_lines = lines;
    if (plan->tile_lines == 1 && plan->key_bits && pitch >= RADIX &&
        2 * plan->key_digits <= __builtin_ctzll(pitch))
        plan->algorithm = SORT_RADIX;
    plan->launch.threads = threads_for(target, plan->tile_lines * plan->stretch, RECORDS_PER_THREAD);
}

static void choose(const Target *target, SortPlan *plan) {
    plan->launch.threads = target->gpu ? THREADS : 1;
    sort_measure(target, plan);
    if (plan->hero->op == OP_DISTRIBUTE) {
        int64_t steps = ceil_div(plan->stretch, THREADS), each = MOVED_PER_THREAD;
        while (steps % each) each--;
        plan->algorithm = SORT_RADIX;
        plan->tile = each * THREADS;
    } else if (plan->joins) {
        plan->tile = gcd64(plan->stretch, (int64_t)THREADS * RECORDS_PER_THREAD);
    } else if (choose_selection(target, plan)) {
        return;
    } else if (target->gpu) {
        choose_for_gpu(target, plan);
    } else if (plan->key_bits && plan->stretch >= (plan->most_ranked ? 6 : 4) * (int64_t)plan->key_bits) {
        plan->algorithm = SORT_RADIX;
    }
}

Status tile_sort(PassContext *context, Instr *fusion) {
    const Target *target = context->target;
    SortPlan plan = sort_describe(fusion_hero(fusion));
    choose(target, &plan);
    sort_measure(target, &plan);
    bool selects = target->gpu && plan.algorithm == SORT_SELECT; /* it seldom needs much of its room */
    if (plan.launch.scratch_bytes > target->scratch_bytes / (selects ? 2 : 1))
        reserve_workspace(context->scratch, fusion,
                          plan.launch.tiles * 2 * plan.capacity * type_bytes(plan.record));
    attr_set_text(fusion, ATTR_ALGORITHM, sort_algorithm_name(plan.algorithm));
    attr_set_ints(fusion, ATTR_TILE, INTS(plan.tile));
    attr_set_ints(fusion, ATTR_THREADS, INTS(plan.launch.threads));
    if (plan.vector > 1) attr_set_int(fusion, ATTR_VECTOR, plan.vector);
    if (plan.tile_lines > 1) attr_set_int(fusion, ATTR_GROUP, plan.tile_lines);
    return OK;
}
