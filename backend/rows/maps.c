/* One trip of a sweep: every stage at every unrolled point. All loads come before any store, so that they are
 * in flight together, and so that a result may take the place of an operand. */
#include "backend/rows/rows.h"

/* The points that differ from the first only in their step along the row axis on which scratch is contiguous.
 * If they make a square with the lanes, it is turned in registers. Returns the distance between them, or 0.
 */
static int turn_distance(const RowsEmitter *r, const Stage *stage, const Point *points, int count) {
    const Sweep *sweep = r->sweep;
    int width = r->trips[sweep->lanes].width;
    if (!stage_is_turned(sweep, stage) || width == 1 || width & (width - 1)) return 0;
    int distance = 1, a = sweep->axis_count - 1;
    for (; sweep->axes[a].row != stage->minor_row; a--) distance *= r->trips[a].unroll;
    const SweepAxis *axis = &sweep->axes[a];
    bool whole_squares = !r->e->target->gpu || (axis->extent % width == 0 && axis->span % width == 0);
    for (int p = 0; p < count; p++) whole_squares &= points[p].real->lanes == 1;
    return r->trips[a].unroll == width && whole_squares ? distance : 0;
}

static void store_turned(RowsEmitter *r, const Stage *stage, const Point *points, const Value *values,
                         int distance) {
    Emitter *e = r->e;
    int width = r->trips[r->sweep->lanes].width, lane_row = r->sweep->axes[r->sweep->lanes].row;
    const Index *lane = index_lane(e->pool, width);
    Value *square = NEW_ARRAY(e->arena, Value, width);
    for (int i = 0; i < width; i++) square[i] = emit_splat(e, values[(size_t)i * distance], width);
    emit_transpose(e, stage_type(stage, 0), width, square);
    for (int i = 0; i < width; i++) {
        Point line = points[0];
        const Index *fixed = index_constant(e->pool, i);
        line.position = index_substitute(e->pool, line.position, lane, fixed);
        line.row_in_tile[lane_row] = index_substitute(e->pool, line.row_in_tile[lane_row], lane, fixed);
        line.row_in_tile[stage->minor_row] = index_add(e->pool, line.row_in_tile[stage->minor_row], lane);
        emit_store(e, rows_scratch(r, stage, 0),
                   rows_scratch_offset(r, stage, &line, rows_coord(r, stage, &line)), line.real, square[i]);
    }
}

static void keep(RowsEmitter *r, const Stage *stage, const Point *points, const Value *values, int count) {
    int distance = turn_distance(r, stage, points, count), width = r->trips[r->sweep->lanes].width;
    Store *stores = NEW_ARRAY(r->e->arena, Store, count);
    for (int p = 0; p < count; p++) {
        if (distance && p / distance % width == 0) store_turned(r, stage, points + p, values + p, distance);
        if (distance) continue;
        const Index *offset = rows_scratch_offset(r, stage, &points[p], rows_coord(r, stage, &points[p]));
        stores[p] = (Store){offset, points[p].real, values[p]};
    }
    if (!distance) emit_stores(r->e, rows_scratch(r, stage, 0), count, stores);
}

/* A transpose is all loads, so it is worth skipping those past the edge. */
static const Index *load_guard(const Stage *stage, const Point *point) {
    bool transposes = stage->instr->op != OP_REDUCE && stage->in_scratch && stage->minor_row >= 0;
    return transposes ? point->real : point->readable;
}

static void load_point(RowsEmitter *r, const Point *point) {
    for (int s = 0; s < r->sweep->stages.count; s++) {
        const Stage *stage = r->sweep->stages.at[s];
        Instr *instr = stage->instr;
        bool reduces = instr->op == OP_REDUCE;
        for (int leaf = 0; leaf < (reduces ? stage->leaves : 1); leaf++)
            emit_loads_ahead(r->e, reduces || stage->in_place ? instr->operands[reduces ? leaf : 1] : instr,
                             rows_coord(r, stage, point), load_guard(stage, point));
    }
}

void rows_emit_trip(RowsEmitter *r) {
    Emitter *e = r->e;
    int count, stage_count = r->sweep->stages.count;
    const Point *points = rows_points(r, false, &count);
    Value *values = NEW_ARRAY(e->arena, Value, count * stage_count);
    Coord *places = NEW_ARRAY(e->arena, Coord, count * stage_count);
    if (e->target->gpu && count > 1)
        for (int p = 0; p < count; p++) load_point(r, &points[p]);
    for (int p = 0; p < count; p++) {
        r->point = &points[p];
        prefetch_at(r, r->point);
        for (int s = 0, i = p; s < stage_count; s++, i += count) {
            const Stage *stage = r->sweep->stages.at[s];
            if (stage->instr->op == OP_REDUCE) {
                reduce_step(r, s, &points[p]);
                continue;
            }
            places[i] = rows_coord(r, stage, &points[p]);
            const Index *guard = load_guard(stage, &points[p]);
            values[i] =
                emit_element(e, stage->in_place ? stage->instr->operands[1] : stage->instr, places[i], guard);
            if (stage->in_place) places[i] = op_write(&e->mapper, stage->instr, places[i]);
        }
    }
    for (int s = 0, first = 0; s < stage_count; s++, first += count) {
        const Stage *stage = r->sweep->stages.at[s];
        if (stage->instr->op == OP_REDUCE) continue;
        if (stage->in_scratch) keep(r, stage, points, values + first, count);
        Read *writes = NEW_ARRAY(e->arena, Read, count);
        for (int p = 0; p < count; p++) writes[p] = (Read){places[first + p], points[p].real};
        if (stage->results[0] >= 0) emit_results(e, stage->results[0], count, writes, values + first);
    }
}
