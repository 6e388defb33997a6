/* What each kernel would like of the layouts around it. A map wants its arrays to be contiguous in one and
 * the same direction, whichever that is. A hero also cares which: a dot runs along anything but its batch, a
 * convolution along its channels. */
#include "ir/plan/access.h"
#include "ir/plan/stream.h"
#include "passes/layouts/layouts.h"

#include <math.h>

static const double SLIGHT = 0.25, CLEAR = 1, STRONG = 2;
enum { MIN_CHANNELS = 8 }; /* fewer do not fill a vector */

static bool is_open(Slot *slot) {
    int long_dims = 0;
    slot = slot_class(slot);
    for (int d = 0; d < slot->shape->rank; d++) long_dims += slot->shape->dims[d] > 1;
    return !slot->fixed && long_dims > 1;
}

static Demand *demand_over(IndexPool *pool, const Launcher *launcher, const Shape *domain,
                           const double *reluctance) {
    Demand *demand = NEW(index_pool_arena(pool), Demand);
    *demand = (Demand){.rank = domain->rank,
                       .variables = coord_variables(pool, shape_dims(domain)),
                       .reluctance = reluctance,
                       .runs = launcher->runs};
    return demand;
}

static bool is_data(const Index *a) {
    return a->kind == INDEX_VAR && a->binding;
}

/* About how many values a coordinate takes, counting those that data decides as one. */
static double positions(const Index *a) {
    double count = is_data(a) ? 1 : (double)a->hi - (double)a->lo + 1;
    for (int i = 0; i < a->term_count; i++)
        if (is_data(a->terms[i].atom)) count -= (double)a->terms[i].atom->hi - (double)a->terms[i].atom->lo;
    return count < 1 ? 1 : count;
}

static void touch(Arena *arena, Demand *demand, Slot *slot, Coord at) {
    slot = slot_class(slot);
    double elements = 1, indices = 1, domain = 1;
    for (int d = 0; d < slot->shape->rank; d++) {
        elements *= fmin(positions(at[d]), (double)slot->shape->dims[d]);
        if (is_data(at[d]))
            indices = fmax(indices, (double)shape_elements(((const Instr *)at[d]->binding)->shape));
    }
    /* A gather takes a slice for each of its indices. */
    for (int d = 0; d < demand->rank; d++) domain *= positions(demand->variables[d]);
    double bytes = fmax(elements, fmin(elements * indices, domain)) * type_bytes(slot->shape->type);
    PUSH(arena, demand->touches, ((Touch){slot, at, bytes}));
    if (is_open(slot) && (!slot->demands.count || slot->demands.at[slot->demands.count - 1] != demand))
        PUSH(arena, slot->demands, demand);
}

static int newest_variable(const Access *access) {
    int newest = -1;
    for (int d = 0; d < access->value->shape->rank; d++) newest = (int)max64(newest, access->at[d]->newest);
    return newest;
}

/* Of several reads of an operand, takes the one outside the most inner loops. */
static void touch_accesses(const Launcher *launcher, Demand *demand, const Walker *walker) {
    Arena *arena = index_pool_arena(walker->mapper.pool);
    const Access **reads = NEW_ARRAY(arena, const Access *, launcher->fusion->operand_count);
    for (int i = 0; i < walker->accesses.count; i++) {
        const Access *access = &walker->accesses.at[i];
        if (access->result >= 0) touch(arena, demand, launcher->results[access->result], access->at);
        if (access->operand < 0) continue;
        const Access **best = &reads[access->operand];
        if (!*best || newest_variable(access) < newest_variable(*best)) *best = access;
    }
    for (int k = 0; k < launcher->fusion->operand_count; k++)
        if (reads[k]) touch(arena, demand, launcher->operands[k], reads[k]->at);
}

Coord view_source(IndexPool *pool, const Instr *fusion, Coord at) {
    const Instr *instr = fusion_body(fusion)->root;
    if (fusion->operand_count != 1 || attr_find(fusion, ATTR_IN_PLACE)) return NULL;
    for (; instr->op != OP_PARAMETER; instr = instr->operands[0]) {
        if (instr->op != OP_RESHAPE && instr->op != OP_TRANSPOSE && instr->op != OP_COPY) return NULL;
        at = op_read(&(Mapper){pool}, instr, 0, at, NULL, NULL).at;
    }
    return at;
}

static void add_rows(IndexPool *pool, const Launcher *launcher) {
    for (int r = 0; r < fusion_result_count(launcher->fusion); r++) {
        Instr *result = fusion_result(launcher->fusion, r);
        Instr *made = fusion_updates_slice(launcher->fusion, r) ? result->operands[1] : result;
        Demand *demand = demand_over(pool, launcher, made->shape, NULL);
        Walker *walker = walker_create(pool);
        Coord at = demand->variables;
        walk_operand(walker, made, at, NULL);
        Coord place = made == result ? at : op_write(&walker->mapper, result, at);
        touch_accesses(launcher, demand, walker);
        touch(index_pool_arena(pool), demand, launcher->results[r], place);
        demand->is_view = view_source(pool, launcher->fusion, at) && demand->touches.count == 2;
    }
}

static double *uniform_reluctance(Arena *arena, const Shape *shape, double value) {
    double *reluctance = NEW_ARRAY(arena, double, shape->rank);
    for (int d = 0; d < shape->rank; d++) reluctance[d] = value;
    return reluctance;
}

/* `side` is 0 or 1 for an operand, 2 for the result. The weights' gradient, known by a window larger than its
 * result, has the network's channels as its batch. */
static const double *convolution_reluctance(Arena *arena, const Instr *conv, int side) {
    const DimLabels *labels = attr_find(conv, ATTR_DIM_LABELS)->labels;
    const Shape *shape = side == 2 ? conv->shape : conv->operands[side]->shape;
    int64_t window = 1, places = 1;
    for (int s = 0; s < labels->spatial_count; s++) {
        window *= attr_window(conv).dims[s].size;
        places *= conv->shape->dims[labels->output_spatial[s]];
    }
    const int features[] = {labels->input_feature, labels->kernel_output, labels->output_feature};
    const int others[] = {labels->input_batch, labels->kernel_input, labels->output_batch};
    bool gradient = side == 0 && window > places;
    int best = gradient ? others[side] : features[side], second = gradient ? features[side] : others[side];
    if (shape->dims[best] < MIN_CHANNELS) return NULL;
    double *reluctance = uniform_reluctance(arena, shape, STRONG);
    reluctance[best] = 0;
    if (side == 1 || window > places) reluctance[second] = side == 0 ? CLEAR : SLIGHT;
    return reluctance;
}

/* Of each axis, the last dimension is best. A stream reads along its depth, and reads and writes along its
 * width. */
static const double *dot_reluctance(Arena *arena, const Instr *fusion, Instr *dot, int side) {
    const Shape *shape = side == 2 ? dot->shape : dot->operands[side]->shape;
    Ints batch = attr_ints(dot, side == 1 ? ATTR_RHS_BATCH_DIMS : ATTR_LHS_BATCH_DIMS);
    Ints contracting = attr_ints(dot, side == 1 ? ATTR_RHS_CONTRACTING_DIMS : ATTR_LHS_CONTRACTING_DIMS);
    int lhs_end = dot->operands[0]->shape->rank - contracting.count;
    /* Axis 1 is an operand's k, and the result's m. Axis 0 is the other. */
    int last[2] = {-1, -1}, only = -1;
    Stream stream;
    if (fusion_kind(fusion) == FUSION_STREAM)
        only = !stream_match(arena, dot, &stream) || (side == 2 && stream.v == dot->operands[0]);
    double *reluctance = uniform_reluctance(arena, shape, STRONG);
    for (int d = 0; d < shape->rank; d++) {
        if (shape->dims[d] == 1 || (side == 2 ? d < batch.count : ints_find(batch, d) >= 0)) continue;
        int axis = side == 2 ? d < lhs_end : ints_find(contracting, d) >= 0;
        if (only == !axis) continue;
        if (last[axis] >= 0) reluctance[last[axis]] = CLEAR;
        reluctance[last[axis] = d] = side == 2 && axis && only < 0 ? SLIGHT : 0;
    }
    return reluctance;
}

static const double *hero_reluctance(Arena *arena, const Instr *fusion, Instr *hero, int side,
                                     const Shape *shape) {
    if (hero->op == OP_DOT) return dot_reluctance(arena, fusion, hero, side);
    if (hero->op == OP_CONVOLUTION) return convolution_reluctance(arena, hero, side);
    double *reluctance = uniform_reluctance(arena, shape, CLEAR);
    if (shape->rank) reluctance[shape->rank - 1] = 0;
    return reluctance;
}

static bool is_contraction(void *found, const Instr *instr) {
    *(bool *)found |= op_has(instr->op, CONTRACTS);
    return op_has(instr->op, CONTRACTS);
}

static void add_hero_operands(IndexPool *pool, const Launcher *launcher, Instr *hero) {
    for (int k = 0; k < hero->operand_count; k++) {
        Instr *operand = hero->operands[k];
        Demand *demand =
            demand_over(pool, launcher, operand->shape,
                        hero_reluctance(index_pool_arena(pool), launcher->fusion, hero, k, operand->shape));
        Walker *walker = walker_create(pool);
        bool is_interior = false; /* of a stream */
        walker->stop = is_contraction;
        walker->context = &is_interior;
        walk_operand(walker, operand, demand->variables, NULL);
        if (!is_interior) touch_accesses(launcher, demand, walker);
    }
}

static void add_hero_results(IndexPool *pool, const Launcher *launcher, Instr *hero) {
    const Shape *shape = instr_array_shape(hero);
    Demand *demand = demand_over(pool, launcher, shape,
                                 hero_reluctance(index_pool_arena(pool), launcher->fusion, hero, 2, shape));
    Walker *walker = walker_create(pool);
    walk_epilogue(walker, launcher->fusion, demand->variables);
    touch_accesses(launcher, demand, walker);
}

void demands_add(IndexPool *pool, const Launcher *launcher) {
    Instr *fusion = launcher->fusion, *hero = fusion_hero(fusion);
    bool matters = false;
    for (int k = 0; k < fusion->operand_count; k++) matters |= is_open(launcher->operands[k]);
    for (int r = 0; r < fusion_result_count(fusion); r++) matters |= is_open(launcher->results[r]);
    if (!matters) return;
    if (fusion_kind(fusion) == FUSION_ROWS) {
        add_rows(pool, launcher);
        return;
    }
    FOR_EACH_INSTR (instr, fusion_body(fusion))
        if (fusion_kind_around(instr) != FUSION_ROWS) add_hero_operands(pool, launcher, instr);
    add_hero_results(pool, launcher, hero);
}
