#include "passes/tiling/gpu.h"

#include "ir/plan/gemm.h"
#include "ir/plan/stream.h"

#include <math.h>

enum {
    SCHEDULERS = 4,
    LANE_REGISTERS = 512,   /* that each has, for one lane of all its warps */
    OTHER_REGISTERS = 88,   /* that a consumer uses beside its sums */
    DRIVER_BYTES = 1 << 10, /* of shared memory, that each block is charged */
};

static const double MOST_SHARES = 1.5; /* of the memory's bandwidth, that one multiprocessor can draw */

Engine gpu_engine(const PassContext *context, const Instr *hero, Type operand, Type result) {
    const Target *target = context->target;
    Engine engine = target->has_wgmma ? ENGINE_WGMMA : target->has_mma ? ENGINE_MMA : ENGINE_FMA;
    Type input, sum;
    if (operand == TYPE_F64 && target->has_mma) engine = ENGINE_MMA;
    if (!engine_types(engine, operand, result, &input, &sum)) return ENGINE_FMA;
    return input == TYPE_F32 && !may_use_tf32(context->options, hero) ? ENGINE_FMA : engine;
}

Engine gpu_settle_engine(const PassContext *context, Instr *fusion, Type operand, Type result) {
    for (Engine engine = 0; engine < ENGINE_COUNT; engine++)
        if (attr_is(fusion, ATTR_ENGINE, engine_name(engine))) return engine;
    Engine engine = gpu_engine(context, fusion_hero(fusion), operand, result);
    if (!attr_find(fusion, ATTR_ENGINE)) attr_set_text(fusion, ATTR_ENGINE, engine_name(engine));
    return engine;
}

void settle_int(Instr *fusion, AttrId id, int64_t value) {
    if (!attr_find(fusion, id)) attr_set_int(fusion, id, value);
}

void settle_ints(Instr *fusion, AttrId id, Ints value) {
    if (!attr_find(fusion, id)) attr_set_ints(fusion, id, value);
}

void gpu_settle_feeds(Arena *arena, Instr *fusion, int ring_count, const Ring *rings) {
    Text words = {arena};
    for (int i = 0; i < ring_count; i++)
        for (int j = 0; j < rings[i].feed_count; j++)
            text_printf(&words, "%s%s", words.length ? " " : "", copy_name(rings[i].feeds[j].copy));
    attr_set_text(fusion, ATTR_FEEDS, words.chars);
}

/* Code for sm_80 also runs on later chips of any size. */
int64_t gpu_block_count(const Target *target, int64_t tiles, int cluster, int residents) {
    int64_t most = target->max_chip ? (int64_t)residents * target->processors : INT32_MAX;
    return min64(tiles, most / cluster * cluster);
}

int64_t gpu_scratch_share(const Target *target, int residents) {
    return (target->scratch_bytes + DRIVER_BYTES) / residents - DRIVER_BYTES;
}

int gpu_residents(const Target *target, int warps, int64_t sums, int64_t bytes) {
    int residents = (int)max64(LANE_REGISTERS / (sums + OTHER_REGISTERS) * SCHEDULERS / (warps + 1), 1);
    while (residents > 1 && gpu_scratch_share(target, residents) < bytes) residents--;
    return residents;
}

bool *gpu_find_streams(const PassContext *context, Computation *computation, int64_t fewest_keys) {
    bool *marks = NEW_ARRAY(context->scratch, bool, computation->id_limit);
    FOR_EACH_INSTR (instr, computation) {
        Stream s;
        if (!context->target->gpu || context->options->strict || !stream_match(context->scratch, instr, &s) ||
            !stream_supported(context->target, &s) || s.keys < fewest_keys)
            continue;
        marks[instr->id] = true;
        for (int i = 0; i < s.interior.count; i++) marks[s.interior.at[i]->id] = true;
    }
    return marks;
}

double gpu_memory_seconds(const Target *target, double bytes, double blocks) {
    return bytes / target->bytes_per_second * fmax(1, target->processors / (MOST_SHARES * blocks));
}
