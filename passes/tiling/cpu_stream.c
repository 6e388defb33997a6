/* Chooses a stream's tiling on a CPU (ir/plan/cpu_stream.h). */
#include "ir/plan/cpu_stream.h"
#include "ir/plan/cpu_contract.h"
#include "passes/tiling/tiling.h"

#include <math.h>

enum { BLOCK_QUERIES = 192, BLOCK_KEYS = 96, WANTED_TILES = 16 };

/* The cycles of the two products' steps for one key and all queries. */
static double key_cycles(const Stream *s, int lanes, int rows, int vectors) {
    int64_t whole = s->width / rows;
    double scores = (double)s->depth * micro_step_cycles(rows, vectors) / rows;
    double sums =
        (double)whole * micro_step_cycles(rows, vectors) + micro_step_cycles((int)(s->width % rows), vectors);
    return (double)ceil_div(s->queries, (int64_t)vectors * lanes) * (scores + sums + 8.0 * vectors);
}

static void choose_registers(const Target *target, int lanes, CpuStream *plan) {
    double best = INFINITY;
    for (int vectors = 1; vectors <= MAX_MICRO_VECTORS; vectors++) {
        for (int rows = micro_most_rows(target, TYPE_F32, vectors); rows >= 1; rows--) {
            double cycles = key_cycles(&plan->stream, lanes, rows, vectors);
            if (cycles >= best) continue;
            best = cycles;
            plan->rows = rows;
            plan->vectors = vectors;
        }
    }
}

Status tile_cpu_stream(PassContext *context, Instr *fusion) {
    const Target *target = context->target;
    CpuStream plan = {0};
    const Stream *s = &plan.stream;
    if (!stream_match(context->scratch, fusion_hero(fusion), &plan.stream) || s->is_chain)
        return OK; /* the plan's reader says so */
    int lanes = target->vector_bytes / type_bytes(cpu_stream_type(s));
    choose_registers(target, lanes, &plan);
    int64_t panel = (int64_t)plan.vectors * lanes, panels = ceil_div(s->queries, panel);
    int64_t key_unit = (int64_t)plan.rows * lanes / gcd64(plan.rows, lanes);
    int64_t blocks =
        max64(ceil_div(s->queries, BLOCK_QUERIES), min64(panels, ceil_div(WANTED_TILES, s->batch)));
    int64_t block_panels = ceil_div(panels, blocks),
            key_units = ceil_div(min64(s->keys, BLOCK_KEYS), key_unit);
    for (;; block_panels = ceil_div(block_panels, 2), key_units = ceil_div(key_units, 2)) {
        plan.block_queries = block_panels * panel;
        plan.block_keys = key_units * key_unit;
        cpu_stream_derive(context->scratch, target, fusion, &plan);
        if (plan.launch.scratch_bytes <= target->l2_bytes / 2 || (block_panels == 1 && key_units == 1)) break;
    }
    attr_set_ints(fusion, ATTR_TILE, INTS(plan.block_queries, plan.block_keys));
    attr_set_ints(fusion, ATTR_UNROLL, INTS(plan.rows, plan.vectors));
    return OK;
}
