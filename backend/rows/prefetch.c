/* A sweep with `prefetch={S,D}` asks, at each of its points, for the memory that sweep S reads D positions
 * further on. With D a tile long, the next tile arrives while this one is worked on in the cache. */
#include "backend/rows/rows.h"

#include "ir/layout/storage.h"

static const Index *offset_at(IndexPool *pool, const Index *offset, const Index *position, int64_t value) {
    return index_substitute(pool, offset, position, index_constant(pool, value));
}

/* For each large operand that the sweep reads at places which no data decides, the offset of its foremost
 * read, moved ahead. */
void prefetch_begin(RowsEmitter *r) {
    Emitter *e = r->e;
    r->ahead = NULL;
    if (!r->sweep->prefetch.count) return;
    const Sweep *source = r->plan.sweeps.at[r->sweep->prefetch.at[0]];
    int64_t elements = shape_elements(source->stages.at[0]->domain), distance = r->sweep->prefetch.at[1];
    r->ahead = NEW_ARRAY(e->arena, const Index *, e->fusion->operand_count);
    r->ahead_of = index_variable(e->pool, "position", 0, elements - 1, NULL);
    AccessList reads = sweep_reads(e->pool, &r->plan, source, r->ahead_of);
    int64_t *foremost = NEW_ARRAY(e->arena, int64_t, e->fusion->operand_count);
    for (const Access *a = reads.at; a < reads.at + reads.count; a++) {
        if (a->operand < 0 || 4 * shape_elements(a->value->shape) < elements) continue;
        const Index *offset = layout_offset(e->pool, access_shape(e->fusion, a), a->at);
        const Index *start = offset_at(e->pool, offset, r->ahead_of, 0);
        const Index *step = index_sub(e->pool, offset_at(e->pool, offset, r->ahead_of, distance), start);
        if (!index_is_constant(start) || !index_is_constant(step) || !step->lo ||
            (r->ahead[a->operand] && foremost[a->operand] >= start->lo))
            continue;
        foremost[a->operand] = start->lo;
        r->ahead[a->operand] = index_add(e->pool, offset, step);
    }
}

void prefetch_at(RowsEmitter *r, const Point *point) {
    Emitter *e = r->e;
    for (int k = 0; r->ahead && k < e->fusion->operand_count; k++) {
        int per_line = CACHE_LINE_BYTES / type_bytes(e->operands[k].type);
        for (int lane = 0; r->ahead[k] && lane < point->position->lanes; lane += per_line) {
            const Index *position = index_of_lanes(e, point->position, lane, 1);
            emit_prefetch(e, 1,
                          emit_address(e, e->operands[k],
                                       index_substitute(e->pool, r->ahead[k], r->ahead_of, position)));
        }
    }
}
