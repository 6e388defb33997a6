/* A grid of N blocks that is smaller than its work stays resident, and each block takes every Nth job. N is
 * read from the launch, so the runtime may lower it to what the chip at hand holds at once. No result depends
 * on it. */
#include "backend/nvptx/pipeline.h"

static int bits_for(int64_t largest) {
    return largest > INT32_MAX ? 64 : 32;
}

const Index *known_below(Emitter *e, const Index *index, int64_t limit) {
    if (index->lo >= 0 && index->hi < limit) return index;
    return emit_variable(e, emit_index(e, index, bits_for(index->hi)), 0, limit - 1);
}

Rounds block_rounds(Emitter *e, int64_t jobs, int cluster) {
    IndexPool *pool = e->pool;
    const Index *one = index_constant(pool, 1);
    Rounds rounds = {jobs, index_div(pool, e->tile, cluster), one, one};
    if (e->launch.tiles / cluster == jobs) return rounds;
    if (e->launch.tiles <= e->target->processors) e->kernel->flags |= HLOX_RESIDENT;
    Value blocks = emit_intrinsic(e, "llvm.nvvm.read.ptx.sreg.nctaid.x", 0, NULL, 0, NULL);
    rounds.stride = index_div(pool, emit_variable(e, blocks, cluster, e->launch.tiles), cluster);
    Value later =
        emit_index(e, index_sub(pool, index_constant(pool, jobs - 1), rounds.first), bits_for(jobs));
    later = LLVMBuildUDiv(e->builder, later, emit_index(e, rounds.stride, bits_for(jobs)), "");
    rounds.count = index_offset(pool, emit_variable(e, later, 0, jobs - 1), 1);
    return rounds;
}

const Index *round_job(Emitter *e, Rounds rounds, const Index *round) {
    const Index *passed = index_product(e->pool, round, rounds.stride);
    return known_below(e, index_add(e->pool, rounds.first, passed), rounds.jobs);
}
