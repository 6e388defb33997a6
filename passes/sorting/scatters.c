/* Turns a GPU's scatter whose many updates may collide into a sort and a reduction of ranges.
 * Before: only core ops.
 * After:  the scatters that are left have few updates, or ones whose order cannot matter. Of those, many
 *         integers that go to few places are tallied in parts.
 * Method: the operand is seen as rows, and each update as one row with a key, the number of the row that it
 * goes to. A stable sort of the keys brings each row's updates together in their order, and a bisection finds
 * where they lie. Then either each row of the result is computed from its range, or, if few rows change,
 * each range becomes one update of a scatter with unique indices.
 *
 * One thread would take long over a popular row. If the body allows, each PIECE updates from the start of a
 * range are first combined into one partial, and so on upwards. The piece that starts at s has the slot
 * s / PIECE, which no other piece can have:
 *
 *   PIECE = 4   keys      0 0 1 1 1 1 1 1 1 1 1 2      row 1 is partials [0, 2), then updates [10, 11)
 *               pieces        |-------|-------|
 *               slots     0       1       2                                                                */
#include "ir/plan/scatter.h"
#include "ir/plan/sort.h"
#include "passes/cost.h"
#include "passes/passes.h"
#include "passes/sorting/sorting.h"

#include <math.h>

enum { PIECE = 64, LONGEST_RANGE = 4 * PIECE, MAX_LEVELS = 6 };

/* The scatter as one of whole rows. */
typedef struct RowScatter {
    Builder *b;
    Instr *scatter;
    ScatterPlan plan;
    Computation *body;
    int window_of[MAX_RANK];          /* for a dimension of the operand, that of the updates; or -1 */
    Dims operand_order, update_order; /* the dimensions within a row come last */
    int column_rank;
    int64_t rows, updates, width;
    bool overwrites, regroups;
    Instr *keys;                /* sorted */
    Instr **levels[MAX_LEVELS]; /* the sorted updates, and the partials of each level */
    int top;
} RowScatter;

typedef struct Ranges {
    Instr *starts, *ends;
} Ranges;

/* ---- What to do ---- */

static bool takes_updates(const Computation *body, int count) {
    for (int k = 0; k < count; k++)
        if ((count > 1 && body->root->op != OP_TUPLE) ||
            (count > 1 ? body->root->operands[k] : body->root) != body->parameters.at[count + k])
            return false;
    return true;
}

static void describe(RowScatter *s) {
    const Shape *operand = s->plan.operand, *updates = s->plan.updates;
    Ints window = attr_ints(s->scatter, ATTR_UPDATE_WINDOW_DIMS);
    DimSet indexed = dims_listed(attr_ints(s->scatter, ATTR_SCATTER_DIMS_TO_OPERAND_DIMS)), columns = 0;
    DimSet inserted = dims_listed(attr_ints(s->scatter, ATTR_INSERTED_WINDOW_DIMS));
    for (int d = 0, w = 0; d < operand->rank; d++) {
        s->window_of[d] = s->plan.batch_of[d] >= 0 || inserted & dim_bit(d) ? -1 : (int)window.at[w++];
        if (s->window_of[d] >= 0 && !(indexed & dim_bit(d)) &&
            updates->dims[s->window_of[d]] == operand->dims[d])
            columns |= dim_bit(d);
    }
    s->update_order = dims_except(updates->rank, window);
    for (int last = 0; last < 2; last++) {
        for (int d = 0; d < operand->rank; d++) {
            if (!!(columns & dim_bit(d)) != last) continue;
            dims_push(&s->operand_order, d);
            if (s->window_of[d] >= 0) dims_push(&s->update_order, s->window_of[d]);
        }
    }
    s->column_rank = __builtin_popcountll(columns);
    s->width = dims_size(operand, columns);
    s->rows = shape_elements(operand) / s->width;
    s->updates = shape_elements(updates) / s->width;
    s->overwrites = takes_updates(s->body, s->plan.count);
}

static double row_bytes(const RowScatter *s) {
    return (double)shape_bytes(s->scatter->shape) / (double)s->rows;
}

/* An owner looks through the indices and applies its updates a few at a time, each few after a wait for
 * memory. It is taken that one owner has a sixteenth of them, as the commonest word has of a text. */
static bool sorting_pays(const Target *target, const RowScatter *s) {
    enum { LAUNCHES = 3, OWNERS_AT_ONCE = 32 };
    const double seconds_per_index = 12e-9;
    double batches = (double)dims_size(s->plan.updates, s->plan.batch), updates = (double)s->updates;
    double owning = seconds_per_index * updates / fmin(batches, target->processors * OWNERS_AT_ONCE) +
                    memory_seconds(target, 2 * updates * row_bytes(s));
    double sorting = LAUNCHES * target->launch_seconds + memory_seconds(target, 100 * updates);
    return sorting < owning;
}

/* Whether the base is likely to lie in a buffer that may be updated where it is. */
static bool lies_ready(const Instr *base) {
    while (base->op == OP_RESHAPE) base = base->operands[0];
    const Module *module = base->parent->module;
    if (base->op != OP_PARAMETER)
        return base->op == OP_GET_TUPLE_ELEMENT || base->op == OP_SCATTER ||
               base->op == OP_DYNAMIC_UPDATE_SLICE;
    for (int a = 0; a < module->aliases.count; a++)
        if (module->aliases.at[a].parameter == base->parameter) return true;
    return base->parent != module->entry;
}

static bool changes_few_rows(const RowScatter *s) {
    double whole = 2 * (double)s->rows * row_bytes(s), search_bytes = SECTOR_BYTES;
    double changing = (double)s->updates * (2 * fmax(row_bytes(s), SECTOR_BYTES) + 2 * search_bytes);
    return changing + (lies_ready(s->scatter->operands[0]) ? 0 : whole) <
           whole + (double)s->rows * search_bytes;
}

/* ---- Keys ---- */

static Instr *as_rows(const RowScatter *s, Instr *x, const Dims *order) {
    return build_reshape(s->b, build_transpose(s->b, x, ints_of(order)),
                         INTS(shape_elements(x->shape) / s->width, s->width));
}

static Instr *from_rows(const RowScatter *s, Instr *x) {
    Dims turned = dims_select(shape_dims(s->plan.operand), ints_of(&s->operand_order)), back = turned;
    for (int d = 0; d < back.count; d++) back.at[s->operand_order.at[d]] = d;
    return build_transpose(s->b, build_reshape(s->b, x, ints_of(&turned)), ints_of(&back));
}

/* One component of the index vectors, for each update. */
static Instr *window_starts(const RowScatter *s, int component, Ints dims) {
    Instr *x = s->scatter->operands[s->plan.count];
    int vector_dim = (int)attr_int(s->scatter, ATTR_INDEX_VECTOR_DIM, 0);
    Dims own = dims_range(x->shape->rank - (vector_dim < x->shape->rank));
    if (vector_dim < x->shape->rank) x = build_slice(s->b, x, vector_dim, component, component + 1, 1);
    x = build_convert(s->b, x, type_bits(x->shape->type) > 32 ? TYPE_S64 : TYPE_S32);
    return build_broadcast(s->b, build_reshape(s->b, x, (Ints){own.count, dims.at}), dims, ints_of(&own));
}

/* An update whose window is out of range has the key that follows all rows. */
static Instr *build_keys(const RowScatter *s) {
    Builder *b = s->b;
    Dims sizes = dims_select(shape_dims(s->plan.updates), ints_of(&s->update_order));
    Ints dims = {sizes.count - s->column_rank, sizes.at};
    Instr *key = NULL, *fits = NULL;
    for (int i = 0; i < s->operand_order.count - s->column_rank; i++) {
        int d = (int)s->operand_order.at[i], along = (int)max64(s->window_of[d], s->plan.batch_of[d]);
        int component = ints_find(attr_ints(s->scatter, ATTR_SCATTER_DIMS_TO_OPERAND_DIMS), d);
        int64_t extent = s->plan.operand->dims[d];
        if (key) key = build_by(b, OP_MULTIPLY, key, extent);
        if (along >= 0) {
            Instr *count = build_iota(b, TYPE_S32, dims, ints_find(ints_of(&s->update_order), along));
            key = key ? build_binary(b, OP_ADD, key, count) : count;
        }
        if (component < 0) continue;
        Instr *start = window_starts(s, component, dims);
        Instr *natural = build_bitcast_convert(b, start, type_integer(type_bits(start->shape->type), false));
        int64_t last = extent - (along < 0 ? 1 : s->plan.updates->dims[along]);
        Instr *within = build_compare(b, "LE", natural, build_filled(b, natural, last));
        fits = fits ? build_binary(b, OP_AND, fits, within) : within;
        start = build_convert(b, start, TYPE_S32);
        key = key ? build_binary(b, OP_ADD, key, start) : start;
    }
    key = build_select(b, fits, key, build_filled(b, key, s->rows));
    Type narrowest = s->rows <= UINT8_MAX ? TYPE_U8 : s->rows <= UINT16_MAX ? TYPE_U16 : TYPE_U32;
    return build_reshape(b, build_convert(b, key, narrowest), INTS(s->updates));
}

static Instr **new_values(const RowScatter *s) {
    return NEW_ARRAY(builder_arena(s->b), Instr *, s->plan.count);
}

/* Single elements move with their keys. Longer rows stay where they are, and are fetched by position. */
static void sort_updates(RowScatter *s) {
    Builder *b = s->b;
    InstrList operands = {0};
    Instr **updates = s->levels[0] = new_values(s);
    PUSH(builder_arena(b), operands, build_keys(s));
    for (int k = 0; k < s->plan.count; k++) {
        updates[k] = as_rows(s, s->scatter->operands[s->plan.count + 1 + k], &s->update_order);
        if (s->width == 1) PUSH(builder_arena(b), operands, build_reshape(b, updates[k], INTS(s->updates)));
    }
    if (s->width > 1) PUSH(builder_arena(b), operands, build_iota(b, TYPE_S32, INTS(s->updates), 0));
    /* The mask tells the sort how many bits the keys have. */
    Instr *sorted = build_sort_by_first(b, operands, power_of_two_above(s->rows + 1) - 1);
    s->keys = build_convert(b, build_element(b, sorted, 0), TYPE_S32);
    for (int k = 0; k < s->plan.count; k++)
        updates[k] = s->width > 1 ? build_rows_at(b, updates[k], build_element(b, sorted, 1))
                                  : build_reshape(b, build_element(b, sorted, 1 + k), INTS(s->updates, 1));
}

/* How many keys are below each limit. */
static Instr *bisect(const RowScatter *s, Instr *limits) {
    Builder *b = s->b;
    Instr *below = build_filled(b, limits, 0);
    for (int64_t open = s->updates; open; open /= 2) {
        Instr *key = build_rows_at(b, s->keys, build_by(b, OP_ADD, below, (open - 1) / 2));
        below = build_select(b, build_compare(b, "LT", key, limits),
                             build_by(b, OP_ADD, below, (open + 1) / 2), below);
    }
    return build_unary(b, OP_STAGE, below);
}

/* ---- Ranges ---- */

static Instr **reduce_ranges(const RowScatter *s, int level, Instr **bases, Ranges ranges) {
    int count = s->plan.count;
    InstrList operands = {0};
    for (int k = 0; k < 2 * count; k++)
        PUSH(builder_arena(s->b), operands, k < count ? s->levels[level][k] : bases[k - count]);
    PUSH(builder_arena(s->b), operands, ranges.starts);
    PUSH(builder_arena(s->b), operands, ranges.ends);
    Instr *reduced = build(s->b, OP_REDUCE_RANGE, NULL, operands.count, operands.at, 1,
                           attr_find(s->scatter, ATTR_TO_APPLY));
    Instr **results = new_values(s);
    for (int k = 0; k < count; k++) results[k] = build_result(s->b, reduced, k);
    return results;
}

static Instr **rows_at(const RowScatter *s, int level, Instr *positions) {
    Instr **rows = new_values(s);
    for (int k = 0; k < s->plan.count; k++) rows[k] = build_rows_at(s->b, s->levels[level][k], positions);
    return rows;
}

/* The slots, on the level where each stands for `unit` updates, of the ranges' whole pieces. */
static Ranges in_units(Builder *b, Ranges ranges, int64_t unit) {
    if (unit == 1) return ranges;
    Instr *first = build_by(b, OP_DIVIDE, ranges.starts, unit);
    Instr *length = build_binary(b, OP_SUBTRACT, ranges.ends, ranges.starts);
    return (Ranges){first, build_binary(b, OP_ADD, first, build_by(b, OP_DIVIDE, length, unit))};
}

/* `owners` has, for each slot, the range of the key at its far end: the only one that can have a piece there.
 */
static void add_level(RowScatter *s, Ranges owners, int64_t unit) {
    Builder *b = s->b;
    Ranges below = in_units(b, owners, unit);
    Instr *slots = build_iota(b, TYPE_S32, shape_dims(below.starts->shape), 0);
    Instr *start = build_binary(b, OP_ADD, build_by(b, OP_MULTIPLY, slots, PIECE),
                                build_by(b, OP_REMAINDER, below.starts, PIECE));
    Instr *end = build_by(b, OP_ADD, start, PIECE), *zeros = build_filled(b, start, 0);
    Instr *whole = build_binary(b, OP_AND, build_compare(b, "GE", start, below.starts),
                                build_compare(b, "LE", end, below.ends));
    start = build_select(b, whole, start, zeros);
    s->levels[s->top + 1] =
        reduce_ranges(s, s->top, rows_at(s, s->top, start),
                      (Ranges){build_by(b, OP_ADD, start, 1), build_select(b, whole, end, zeros)});
    s->top++;
    for (int k = 0; k < s->plan.count; k++)
        s->levels[s->top][k] = build_unary(b, OP_STAGE, s->levels[s->top][k]);
}

/* The bound of every `step`-th key. `bounds` has one for each row if `by_row`, else for each key. */
static Instr *sample(const RowScatter *s, Instr *bounds, bool by_row, int64_t step) {
    Instr *sampled = build_slice(s->b, by_row ? s->keys : bounds, 0, step - 1, s->updates, step);
    return by_row ? build_rows_at(s->b, bounds, sampled) : sampled;
}

static void add_levels(RowScatter *s, Ranges ranges, bool by_row) {
    for (int64_t unit = 1; s->regroups && s->updates / unit > LONGEST_RANGE; unit *= PIECE) {
        Instr *starts = sample(s, ranges.starts, by_row, unit * PIECE);
        add_level(s, (Ranges){starts, sample(s, ranges.ends, by_row, unit * PIECE)}, unit);
    }
}

/* Combines each base with what its range has on each level, from the top down. */
static Instr **reduce_all(const RowScatter *s, Instr **bases, Ranges ranges) {
    Builder *b = s->b;
    int64_t unit = 1;
    for (int level = 0; level < s->top; level++) unit *= PIECE;
    for (int level = s->top; level >= 0; level--, unit /= PIECE) {
        Ranges left = in_units(b, ranges, unit);
        if (level < s->top) {
            Instr *rest =
                build_by(b, OP_REMAINDER, build_binary(b, OP_SUBTRACT, left.ends, left.starts), PIECE);
            left.starts = build_binary(b, OP_SUBTRACT, left.ends, rest);
        }
        bases = reduce_ranges(s, level, bases, left);
    }
    return bases;
}

static Instr **compute_every_row(RowScatter *s, Instr **bases) {
    Builder *b = s->b;
    Instr *edges = bisect(s, build_iota(b, TYPE_S32, INTS(s->rows + 1), 0));
    Ranges ranges = {build_slice(b, edges, 0, 0, s->rows, 1), build_slice(b, edges, 0, 1, s->rows + 1, 1)};
    if (s->overwrites)
        ranges.starts = build_binary(b, OP_MAXIMUM, ranges.starts, build_by(b, OP_SUBTRACT, ranges.ends, 1));
    add_levels(s, ranges, true);
    return reduce_all(s, bases, ranges);
}

/* The first update of each row takes in the others; one that overwrites is the last, and needs none. */
static Instr **update_changed_rows(RowScatter *s, Instr **bases) {
    Builder *b = s->b;
    int count = s->plan.count, shift = s->overwrites ? -1 : 1;
    Instr *neighbours = build_pad(b, s->keys, build_integer(b, TYPE_S32, -1), 0, shift, -shift, 0);
    Instr *leads = build_compare(b, "NE", s->keys, neighbours), **updates = s->levels[0];
    if (!s->overwrites) {
        Ranges others = {build_by(b, OP_ADD, bisect(s, s->keys), 1),
                         bisect(s, build_by(b, OP_ADD, s->keys, 1))};
        Ranges of_leads = {others.starts, build_select(b, leads, others.ends, others.starts)};
        add_levels(s, others, false);
        updates = reduce_all(s, updates, of_leads);
    }
    InstrList operands = {0};
    for (int k = 0; k < count; k++) PUSH(builder_arena(b), operands, bases[k]);
    PUSH(builder_arena(b), operands, build_select(b, leads, s->keys, build_filled(b, s->keys, s->rows)));
    for (int k = 0; k < count; k++) PUSH(builder_arena(b), operands, updates[k]);
    Attr attrs[] = {{ATTR_UPDATE_WINDOW_DIMS, .ints = INTS(1)},
                    {ATTR_INSERTED_WINDOW_DIMS, .ints = INTS(0)},
                    {ATTR_SCATTER_DIMS_TO_OPERAND_DIMS, .ints = INTS(0)},
                    {ATTR_INDEX_VECTOR_DIM, .integer = 1},
                    {ATTR_UNIQUE_INDICES, .integer = true},
                    *attr_find(s->scatter, ATTR_TO_APPLY)};
    Instr *scatter = build(b, OP_SCATTER, NULL, operands.count, operands.at, COUNT_OF(attrs), attrs);
    for (int k = 0; k < count; k++) bases[k] = build_result(b, scatter, k);
    return bases;
}

static int64_t identity_of(Op op, Type integer) {
    int64_t largest = type_is_signed(integer) ? INT64_MAX >> (64 - type_bits(integer)) : -1;
    return op == OP_AND ? -1 : op == OP_MINIMUM ? largest : op == OP_MAXIMUM ? ~largest : 0;
}

/* Atomic operations on few places in memory wait for each other, so each block tallies a part of the updates
 * in its scratch. */
static Instr *tally_in_parts(const Target *target, RowScatter *s) {
    enum { MOST_BYTES = 32 << 10, LEAST_PART = 4096, REUSE = 4, TILES_PER_PROCESSOR = 4 };
    Builder *b = s->b;
    int64_t part = max64(ceil_div(s->updates, (int64_t)target->processors * TILES_PER_PROCESSOR),
                         max64(REUSE * s->rows, LEAST_PART / s->width));
    part = round_up(part, 16);
    int64_t parts = ceil_div(s->updates, part), missing = parts * part - s->updates;
    if (shape_bytes(s->scatter->shape) > MOST_BYTES || parts < REUSE) return NULL;
    Instr *keys = build_keys(s), *updates = as_rows(s, s->scatter->operands[2], &s->update_order);
    Instr *base = as_rows(s, s->scatter->operands[0], &s->operand_order);
    Op op = reducer_op(s->body);
    Instr *identity = build_integer(b, base->shape->type, identity_of(op, base->shape->type));
    keys = build_pad(b, keys, build_integer(b, keys->shape->type, s->rows), 0, 0, missing, 0);
    updates =
        build_reshape(b, build_pad(b, updates, identity, 0, 0, missing, 0), INTS(parts, part, s->width));
    Instr *start = build_spread(b, identity, INTS(parts, s->rows, s->width));
    Instr *tallies = build_tally(b, start, build_reshape(b, keys, INTS(parts, part)), updates, s->body);
    Instr *total = build_reduce(b, tallies, identity, INTS(0), s->body);
    return from_rows(s, build_binary(b, op, base, total));
}

static Instr *sort_scatter(void *pass_context, Builder *b, Instr *instr) {
    PassContext *context = pass_context;
    if (instr->op != OP_SCATTER) return NULL;
    if (!context->target->gpu) attr_remove(instr, ATTR_PLACE); /* a dump may have been made for a GPU */
    if (!context->target->gpu || attr_find(instr, ATTR_PLACE) ||
        attr_int(instr, ATTR_UNIQUE_INDICES, false) ||
        !attr_ints(instr, ATTR_SCATTER_DIMS_TO_OPERAND_DIMS).count)
        return NULL;
    RowScatter s = {b, instr, scatter_describe(instr), attr_callee(instr, ATTR_TO_APPLY)};
    describe(&s);
    if (max64(s.rows, s.updates) > MOST_SORTED) return NULL;
    if (scatter_ignores_order(instr)) return tally_in_parts(context->target, &s);
    if (!sorting_pays(context->target, &s)) return NULL;
    s.regroups = !context->options->strict && reducer_op(s.body) != OP_COUNT;
    sort_updates(&s);
    Instr **values = new_values(&s);
    for (int k = 0; k < s.plan.count; k++) values[k] = as_rows(&s, instr->operands[k], &s.operand_order);
    bool few = (s.regroups || s.overwrites) && changes_few_rows(&s);
    values = (few ? update_changed_rows : compute_every_row)(&s, values);
    for (int k = 0; k < s.plan.count; k++) values[k] = from_rows(&s, values[k]);
    return build_results(b, instr->shape, values);
}

static Status sort_scatters(PassContext *context, Module *module) {
    rewrite_module(context, module, sort_scatter);
    return OK;
}

const Pass sort_scatters_pass = {.name = "sort-scatters",
                                 .summary = "sort a GPU's colliding updates, and combine each row's once",
                                 .run = sort_scatters,
                                 .needs = CORE,
                                 .before = FUSED};
