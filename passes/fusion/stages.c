/* Decides, from the results backwards, which values are stored and which are computed where they are used.
 *
 * Each stage sends demands to its operands. An inlined instruction passes its demands on, so when a value's
 * turn comes it knows every stage that would compute it, at how many different indices, and how often. */
#include "passes/fusion/graph.h"

#include "ir/plan/access.h"
#include "ir/plan/contraction.h"

#include <math.h>

enum {
    MOST_INDICES = 27,      /* at which one stage computes a value: a 3x3x3 stencil */
    MOST_TWISTS = 4,        /* reshapes of rearranged data; each can double an index expression */
    UNROLLED_BROADCAST = 4, /* a broadcast this short is unrolled, and so repeats nothing */
    FEW_WIDENINGS = 8,      /* of a quantized operand on a GPU, which cost less than storing it wide */
};

typedef struct Demand {
    Instr *stage;
    uint64_t path;      /* equal for demands at the same index */
    double evaluations; /* of single elements */
    int twists;
    bool rearranged;          /* since the last reshape */
    const Instr *contraction; /* that has the value in an operand, or NULL */
} Demand;

typedef LIST(Demand) DemandList;

typedef struct Chooser {
    Graph *graph;
    DemandList *demands; /* by id */
    int *spent;          /* of each stage's budget */
    Table seen;
} Chooser;

static uint64_t extend_path(uint64_t path, const Instr *instr, int operand) {
    path = hash_bytes(path, (int[]){(int)instr->op, operand}, 2 * sizeof(int));
    path = hash_bytes(path, instr_array_shape(instr)->dims,
                      (size_t)instr_array_shape(instr)->rank * sizeof(int64_t));
    if (!op_has(instr->op, VIEW)) return hash_bytes(path, &instr->id, sizeof instr->id);
    Ints how = attr_ints(instr, instr->op == OP_SLICE ? ATTR_SLICE : ATTR_DIMENSIONS);
    return hash_bytes(path, how.at, (size_t)how.count * sizeof(int64_t));
}

/* A contraction reads one side again for each tile of the other. */
static double contraction_reads(const Graph *graph, Instr *instr, int operand) {
    Contraction c = contraction_of(instr);
    const Axis *own = operand ? &c.n : &c.m, *other = operand ? &c.m : &c.n;
    if (node_of(graph, instr)->in_stream && own->size < other->size)
        return (double)(c.batch.size * own->size * c.k.size);
    return (double)c.batch.size * (double)own->size * (double)c.k.size *
           (double)ceil_div(other->size, graph->target->gpu ? 128 : 256);
}

static Demand pass_on(const Graph *graph, Demand demand, Instr *instr, int operand) {
    double elements = (double)shape_elements(instr_array_shape(instr));
    double size = (double)shape_elements(instr_array_shape(instr->operands[operand]));
    if (node_of(graph, instr)->in_stream) demand.contraction = NULL; /* masks and biases join the scores */
    if (op_has(instr->op, ELEMENTWISE) || instr->op == OP_GET_TUPLE_ELEMENT) return demand;
    /* The indices of single elements, and the bases of ranges, are also read at the element's own index. */
    if (size == elements &&
        (instr->op == OP_GATHER ? operand == 1
                                : instr->op == OP_REDUCE_RANGE && !op_operand_is_index(instr, operand) &&
                                      operand >= shape_leaf_count(instr->shape)))
        return demand;
    if (instr->op == OP_RESHAPE) {
        demand.twists += demand.rearranged;
        demand.rearranged = false;
        return demand;
    }
    demand.path = extend_path(demand.path, instr, instr->op == OP_REDUCE ? 0 : operand);
    demand.rearranged = true;
    if (fusion_kind_around(instr) == FUSION_CONTRACT && instr->op != OP_REDUCE) {
        demand.evaluations = contraction_reads(graph, instr, operand);
        demand.contraction = instr;
    } else if (instr->op == OP_SCATTER && operand == instr->operand_count / 2) {
        /* Every owner looks through the indices. */
        demand.evaluations = attr_is(instr, ATTR_PLACE, "scratch") ? size : 16 * size;
    } else if (instr->op == OP_REDUCE_RANGE && op_operand_is_index(instr, operand)) {
        demand.evaluations *= size / elements; /* beside the loop, computing its bounds counts for nothing */
    } else if (instr->op == OP_BROADCAST ? elements <= UNROLLED_BROADCAST * size
                                         : instr->op == OP_CONCATENATE || instr->op == OP_REDUCE ||
                                               fusion_kind_around(instr) != FUSION_ROWS ||
                                               (instr->op == OP_DYNAMIC_UPDATE_SLICE && operand)) {
        demand.evaluations *= size / elements;
    } else {
        demand.evaluations *= (double)inner_elements(instr);
    }
    return demand;
}

static void send(Chooser *c, Demand demand, Instr *instr) {
    /* A stream's reductions take the logits that it computes anyway. */
    if (instr->op == OP_REDUCE && node_of(c->graph, instr)->in_stream) return;
    for (int k = 0; k < instr->operand_count; k++) {
        Instr *operand = instr->operands[k];
        if (is_stored(c->graph, operand) || !operand->operand_count) continue;
        Demand next = pass_on(c->graph, demand, instr, k);
        uint64_t key[] = {(uint64_t)operand->id, (uint64_t)next.stage->id, next.path};
        void **slot = table_slot(&c->seen, key, sizeof key);
        if (!*slot) PUSH(c->graph->arena, c->demands[operand->id], next);
        *slot = operand;
    }
}

static int weight(const Instr *instr) {
    int inputs = 0;
    for (int k = 0; k < instr->operand_count; k++) inputs += instr->operands[k]->op != OP_CONSTANT;
    return op_has(instr->op, VIEW) || !inputs ? instr->op != OP_BROADCAST && inputs
                                              : (int)max64(1, inputs - 1);
}

static bool is_view(const Instr *instr) {
    return op_has(instr->op, VIEW) || instr->op == OP_DYNAMIC_SLICE || instr->op == OP_PAD;
}

/* A small part of a value that is updated in place is set aside first, so that the whole need not be kept. */
static bool outlives_its_base(const Graph *graph, const Instr *instr, const Demand *demand) {
    const Instr *base = instr->operands[0], *updater = node_of(graph, base)->updater;
    return updater && op_has(instr->op, MOVES_DATA) && demand->stage->id > updater->id &&
           shape_elements(instr->shape) * 2 <= shape_elements(base->shape);
}

static const char *limit_reached(const Chooser *c, const Instr *instr, const Demand *demand) {
    int budget = is_view(instr) ? 2 * KERNEL_BUDGET : KERNEL_BUDGET;
    if (c->spent[demand->stage->id] + weight(instr) > budget) return "its user's kernel would grow too large";
    if (instr->op == OP_RESHAPE && demand->twists >= MOST_TWISTS) return "its index would grow too intricate";
    if (outlives_its_base(c->graph, instr, demand))
        return "it is read from a buffer that is then updated in place";
    return NULL;
}

static bool widens(const Graph *graph, const Instr *instr, double times) {
    const Recipe *recipe = &node_of(graph, instr)->recipe;
    bool quantized = false;
    for (int i = 0; i < recipe->input_count; i++)
        quantized |= type_bits(instr_array_shape(recipe->inputs[i].value)->type) <= 8;
    return recipe->input_bytes * 1.5 < (double)shape_bytes(instr->shape) && recipe->work <= 16 &&
           !recipe->follows_contraction &&
           (!graph->target->gpu || times < (quantized ? FEW_WIDENINGS : 1.01));
}

/* A GPU's tiles fill several times faster from plain memory. A stream fills its few queries only once. */
static const char *contraction_objects(const Graph *graph, const Instr *instr, const Instr *contraction) {
    const Target *target = graph->target;
    if (node_of(graph, instr)->recipe.follows_contraction)
        return "it follows one contraction and feeds another";
    double bytes =
        (double)(shape_bytes(contraction->operands[0]->shape) + shape_bytes(contraction->operands[1]->shape));
    double seconds = fmax(memory_seconds(target, bytes),
                          (double)contraction_flops(contraction) / target->matrix_flops_per_second);
    if (node_of(graph, contraction)->in_stream)
        seconds = 16 * memory_seconds(target, (double)shape_bytes(instr->shape));
    if (!target->gpu || seconds < target->launch_seconds / 4) return NULL;
    return arena_printf(graph->arena, "%s loads its tiles faster from memory", contraction->name);
}

static const char *reason_to_store(Chooser *c, const Instr *instr) {
    const Graph *graph = c->graph;
    const DemandList *demands = &c->demands[instr->id];
    const Recipe *recipe = &node_of(graph, instr)->recipe;
    const Instr *contraction = NULL;
    double evaluations = 0;
    int kernels = 0, most_indices = 0;
    for (const Demand *d = demands->at; d < demands->at + demands->count; d++) {
        const char *limit = limit_reached(c, instr, d);
        if (limit) return limit;
        int key[] = {instr->id, d->stage->id}, **count = (int **)table_slot(&c->seen, key, sizeof key);
        if (!*count) *count = NEW(graph->arena, int);
        kernels += ++**count == 1;
        most_indices = (int)max64(most_indices, **count);
        evaluations += d->evaluations;
        if (d->contraction) contraction = d->contraction;
    }
    if (most_indices > MOST_INDICES && recipe->input_count && recipe->work > 0)
        return arena_printf(graph->arena, "it is read at %d different indices", most_indices);
    if (is_view(instr)) return NULL;
    double times = evaluations / (double)shape_elements(instr->shape);
    if (contraction) {
        if (widens(graph, instr, times)) return NULL;
        const char *objection = contraction_objects(graph, instr, contraction);
        if (objection) return objection;
    }

    if ((times < 1.01 && demands->count <= MOST_INDICES) || worth_repeating(graph, instr, times, kernels))
        return NULL;
    return arena_printf(graph->arena, "computing it %.3g times over, for %d %s, would cost more", times,
                        kernels, kernels == 1 ? "user" : "users");
}

static Walker *stopping_walker(Graph *graph, IndexPool *pool) {
    Walker *walker = walker_create(pool);
    walker->stop = is_stored;
    walker->context = graph;
    return walker;
}

/* An update in place must not read what it may already have overwritten. Either what it reads is stored
 * first, or, if it changes most of the array anyway, it writes a new one. */
static void resolve_hazards(Graph *graph, IndexPool *pool, Instr *stage) {
    Node *node = node_of(graph, stage);
    bool is_scatter = stage->op == OP_SCATTER;
    int bases = is_scatter ? stage->operand_count / 2 : 1;
    /* The indices come first, since the place of each element is made from them. */
    for (int k = stage->operand_count - 1; k >= bases; k--) {
        Instr *operand = stage->operands[k];
        Walker *walker = stopping_walker(graph, pool);
        Coord at = coord_variables(pool, shape_dims(operand->shape));
        Coord allowed = !is_scatter && k == 1 ? op_write(&walker->mapper, stage, at) : NULL;

        walk_operand(walker, operand, at, NULL);
        for (int b = 0; b < bases; b++) {
            if (!walk_reads_elsewhere(walker, stage->operands[b], allowed)) continue;
            if (is_stored(graph, operand) ||
                (allowed && 2 * shape_elements(operand->shape) > shape_elements(stage->shape)))
                node->in_place = false;
            else
                store_value(graph, operand,
                            arena_printf(graph->arena, "%s overwrites what it is made from", stage->name));
        }
    }
    if (!node->in_place) node->reason = "it reads the elements around those that it replaces";
}

void choose_stages(Graph *graph) {
    int ids = graph->computation->id_limit;
    Chooser c = {
        graph, NEW_ARRAY(graph->arena, DemandList, ids), NEW_ARRAY(graph->arena, int, ids), {graph->arena}};
    FOR_EACH_INSTR_BACKWARD (instr, graph->computation) {
        const Node *node = node_of(graph, instr);
        bool has_choice = node->role == ROLE_INLINED && !node->in_stream && !shape_is_tuple(instr->shape);
        const char *reason = has_choice && instr->operand_count ? reason_to_store(&c, instr) : NULL;
        if (reason) store_value(graph, instr, reason);
        if (node->role == ROLE_STAGE) {
            c.spent[instr->id] = weight(instr);
            send(&c, (Demand){instr, 0, (double)shape_elements(instr_array_shape(instr))}, instr);
            continue;
        }
        const DemandList *demands = &c.demands[instr->id];
        for (const Demand *d = demands->at; d < demands->at + demands->count; d++) {
            c.spent[d->stage->id] += weight(instr);
            send(&c, *d, instr);
        }
    }
    IndexPool *pool = index_pool_create(graph->arena);
    FOR_EACH_INSTR (instr, graph->computation) {
        if (node_of(graph, instr)->in_place) resolve_hazards(graph, pool, instr);
    }
}
