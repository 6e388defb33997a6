/* Gathers stages into kernels.
 *
 * A group's rows are the digits along which all its stages can be cut into independent tiles. Merging two
 * groups keeps the digits that every read between them links. The merge happens if what passes between stages
 * fits in scratch, and if the cost model says that the bytes and the launch saved outweigh the parallelism
 * lost. */
#include "passes/fusion/order.h"

#include <math.h>

enum {
    MOST_STAGES = 24,
    EPILOGUE_BUDGET = 120,
    MOST_EPILOGUE_STAGES = 6,
    SIBLINGS_TRIED = 6,
};

typedef struct Merger {
    Graph *graph;
    IndexPool *pool;
    Order order;
    Links *to_result;     /* by id */
    double typical_bytes; /* the mean over the stages */
} Merger;

/* Two groups, and how the first's rows are found in the second. */
typedef struct Pair {
    Group *a, *b;
    Links rows; /* from the domain of a's first stage to that of b's */
    bool linked, direct;
    double saved_bytes;
} Pair;

static Group *group_of(const Merger *m, Instr *value) {
    return node_of(m->graph, owner_of(m->graph, value))->group;
}

static int64_t domain_size(const Graph *graph, const Instr *stage) {
    return shape_elements(stage_domain(stage, node_of(graph, stage)->in_place));
}

static double bytes_read(const Graph *graph, const Instr *stage, const Instr *value) {
    double most = (double)domain_size(graph, stage) * type_bytes(value->shape->type);
    return fmin((double)shape_bytes(value->shape), most);
}

static void start_group(Merger *m, Instr *instr) {
    Graph *graph = m->graph;
    Node *node = node_of(graph, instr);
    Group *group = node->group = NEW(graph->arena, Group);
    *group = (Group){.kind = node->kind, .level = (int64_t)instr->id << 16};
    if (node->role == ROLE_OUTSIDE) {
        for (int k = 0; k < instr->operand_count; k++)
            if (is_stored(graph, instr->operands[k]))
                order_add(&m->order, group_of(m, instr->operands[k]), group);
        return;
    }
    PUSH(graph->arena, group->stages, instr);
    node->sources = stage_sources(m->pool, instr, node->in_place, is_stored, graph, &node->inlined);
    m->to_result[instr->id] = stage_result_links(m->pool, instr, node->in_place);
    node->rows = group->rows = links_domain(&m->to_result[instr->id]);
    double elements = (double)domain_size(graph, instr);
    group->cost = (Cost){node->in_place ? elements * type_bytes(instr_array_shape(instr)->type)
                                        : (double)shape_bytes(instr->shape),
                         elements};
    group->size = 1 + node->sources.count;
    for (int i = 0; i < node->inlined.count; i++) {
        const Instr *inlined = node->inlined.at[i];
        group->cost.operations +=
            instr_work(inlined) * fmin(elements, (double)shape_elements(instr_array_shape(inlined)));
        group->size += instr_work(inlined) > 0;
        group->has_ranges |= inlined->op == OP_REDUCE_RANGE;
    }
    for (const Source *s = node->sources.at; s < node->sources.at + node->sources.count; s++) {
        group->cost.bytes += bytes_read(graph, instr, s->value);
        order_add(&m->order, group_of(m, s->value), group);
    }
}

/* Whoever reads a value before it is updated in place must stay before the update, or it takes a copy. */
static void order_readers(Merger *m, Instr *stage) {
    const Node *node = node_of(m->graph, stage);
    for (const Source *s = node->sources.at; s < node->sources.at + node->sources.count; s++) {
        Instr *updater = node_of(m->graph, s->value)->updater;
        if (updater && updater->id > stage->id) order_add(&m->order, node->group, group_of(m, updater));
    }
}

/* From the domain of the stage's first companion to the elements that it reads of a source. */
static Links reach_source(const Merger *m, const Instr *stage, const Source *source) {
    return links_compose(&node_of(m->graph, stage)->rows, &source->links);
}

static void constrain(Pair *pair, const Links *from_a, const Links *from_b) {
    Links back = links_invert(from_b), across = links_compose(from_a, &back);
    pair->rows = pair->linked ? links_intersect(&pair->rows, &across) : across;
    pair->linked = true;
}

static void follow_reads(Merger *m, Pair *pair, const Group *readers, const Group *writers) {
    for (int i = 0; i < readers->stages.count; i++) {
        const Instr *stage = readers->stages.at[i];
        const SourceList *sources = &node_of(m->graph, stage)->sources;
        for (const Source *s = sources->at; s < sources->at + sources->count; s++) {
            if (group_of(m, s->value) != writers) continue;
            const Instr *writer = owner_of(m->graph, s->value);
            Links read = reach_source(m, stage, s);
            Links written = links_compose(&node_of(m->graph, writer)->rows, &m->to_result[writer->id]);
            constrain(pair, readers == pair->a ? &read : &written, readers == pair->a ? &written : &read);
            pair->direct &= s->direct;
            pair->saved_bytes += bytes_read(m->graph, stage, s->value) * (s->value->use_count == 1 ? 2 : 1);
        }
    }
}

static const Source *find_source(const Graph *graph, const Group *group, const Instr *value, Instr **reader) {
    for (int i = 0; i < group->stages.count; i++) {
        *reader = group->stages.at[i];
        const SourceList *sources = &node_of(graph, *reader)->sources;
        for (const Source *s = sources->at; s < sources->at + sources->count; s++)
            if (s->value == value) return s;
    }
    return NULL;
}

/* Groups that only read the same value are lined up on it. */
static void follow_shared(Merger *m, Pair *pair, const Instr *shared) {
    Instr *a, *b;
    const Source *in_a = find_source(m->graph, pair->a, shared, &a),
                 *in_b = find_source(m->graph, pair->b, shared, &b);
    Links from_a = reach_source(m, a, in_a), from_b = reach_source(m, b, in_b);
    if (!pair->linked) constrain(pair, &from_a, &from_b);
    pair->saved_bytes += fmin(bytes_read(m->graph, a, shared), bytes_read(m->graph, b, shared));
}

/* Nothing in a kernel may make or read a buffer that another of its stages updates in place. */
static bool reads_updated(const Graph *graph, const Group *updates, const Group *others) {
    for (int i = 0; i < updates->stages.count; i++) {
        Instr *stage = updates->stages.at[i], *reader;
        if (node_of(graph, stage)->in_place &&
            (node_of(graph, owner_of(graph, stage->operands[0]))->group == others ||
             find_source(graph, others, stage, &reader) ||
             find_source(graph, others, stage->operands[0], &reader)))
            return true;
    }
    return false;
}

static Links rows_after(const Merger *m, const Pair *pair, const Instr *stage) {
    const Node *node = node_of(m->graph, stage);
    Links rows = node->group == pair->a ? links_domain(&pair->rows) : pair->rows;
    return links_compose(&rows, &node->rows);
}

/* A map that is read element for element can be taken from registers or computed again. */
static bool needs_scratch(const Merger *m, const Pair *pair, const Instr *reader, const Source *source) {
    const Instr *writer = owner_of(m->graph, source->value);
    const Group *group = node_of(m->graph, writer)->group;
    int64_t elements = domain_size(m->graph, reader);
    return (group == pair->a || group == pair->b) &&
           (writer->op == OP_REDUCE || domain_size(m->graph, writer) != elements ||
            !links_are_identity(&source->links, elements));
}

static double scratch_per_row(Merger *m, const Pair *pair) {
    double bytes = 0;
    InstrList counted = {0};
    for (const Group *group = pair->a; group; group = group == pair->a ? pair->b : NULL) {
        for (int i = 0; i < group->stages.count; i++) {
            const Node *node = node_of(m->graph, group->stages.at[i]);
            for (const Source *s = node->sources.at; s < node->sources.at + node->sources.count; s++) {
                Instr *writer = owner_of(m->graph, s->value);
                if (node_of(m->graph, writer)->counted || !needs_scratch(m, pair, group->stages.at[i], s))
                    continue;
                node_of(m->graph, writer)->counted = true;
                PUSH(m->graph->arena, counted, writer);
                bytes += (double)shape_bytes(writer->shape);
            }
        }
    }
    for (int i = 0; i < counted.count; i++) node_of(m->graph, counted.at[i])->counted = false;
    return bytes / (double)links_size(&pair->rows);
}

static Instr *largest_stage(const Graph *graph, const Group *group) {
    Instr *largest = group->stages.at[0];
    for (int i = 1; i < group->stages.count; i++)
        if (domain_size(graph, group->stages.at[i]) > domain_size(graph, largest))
            largest = group->stages.at[i];
    return largest;
}

/* Rows that lie side by side in memory make tiles of narrow strips: fewer of them, and slower. */
static double seconds_with_rows(const Graph *graph, Cost cost, const Instr *largest, const Links *rows) {
    double tasks = (double)links_size(rows);
    for (int i = 0; i < rows->count; i++) {
        /* A GPU needs whole cache lines; a CPU's prefetcher needs several pages. */
        int64_t run = graph->target->gpu ? 64 : 4096, width = rows->at[i].to, covered = width;
        for (int j = 0; j < rows->count; j++) covered *= rows->at[j].to >= width ? rows->at[j].extent : 1;
        if (width >= run / 4 || covered == domain_size(graph, largest)) continue;
        tasks /= (double)min64(rows->at[i].extent, run / width);
        cost.bytes *= 1.3;
        cost.operations *= 1.3;
    }
    return kernel_seconds(graph->target, cost, tasks);
}

static double group_seconds(const Graph *graph, const Group *group) {
    const Instr *largest = largest_stage(graph, group);
    return seconds_with_rows(graph, group->cost, largest, &node_of(graph, largest)->rows);
}

static Cost merged_cost(const Pair *pair) {
    const Cost *a = &pair->a->cost, *b = &pair->b->cost;
    return (Cost){fmax(a->bytes + b->bytes - pair->saved_bytes, fmax(a->bytes, b->bytes) / 2),
                  a->operations + b->operations};
}

static const char *rows_objection(Merger *m, const Pair *pair) {
    const Graph *graph = m->graph;
    if (pair->a->size + pair->b->size > KERNEL_BUDGET ||
        pair->a->stages.count + pair->b->stages.count > MOST_STAGES)
        return "the kernel would grow too large";
    if (scratch_per_row(m, pair) > (double)graph->target->scratch_bytes / (graph->target->gpu ? 8 : 4))
        return "what passes between them does not fit in a tile";
    const Instr *in_a = largest_stage(graph, pair->a), *in_b = largest_stage(graph, pair->b);
    const Instr *largest = domain_size(graph, in_a) >= domain_size(graph, in_b) ? in_a : in_b;
    Links rows = rows_after(m, pair, largest);
    if (seconds_with_rows(graph, merged_cost(pair), largest, &rows) >
        group_seconds(graph, pair->a) + group_seconds(graph, pair->b))
        return "together they would have too few independent tiles";
    return NULL;
}

static const char *epilogue_objection(const Merger *m, const Pair *pair) {
    const Instr *hero = pair->a->stages.at[0], *stage = pair->b->stages.at[0];
    FusionKind kind = pair->a->kind;
    if ((kind != FUSION_CONTRACT && kind != FUSION_STREAM && kind != FUSION_PREFIX) ||
        shape_is_tuple(hero->shape))
        return arena_printf(m->graph->arena, "nothing can follow a %s in its kernel", op_name(hero->op));
    int64_t elements = shape_elements(hero->shape);
    if (pair->b->stages.count > 1 || stage->op == OP_REDUCE || !pair->direct ||
        domain_size(m->graph, stage) != elements || links_size(&pair->rows) != elements)
        return "that does not take it element by element";
    if (pair->b->has_ranges) return "that has loops as long as data decides, which need threads of their own";
    if (pair->a->size + pair->b->size > EPILOGUE_BUDGET || pair->a->stages.count > MOST_EPILOGUE_STAGES)
        return "the kernel would grow too large";
    return NULL;
}

static const char *objection(Merger *m, const Pair *pair) {
    if (pair->b->kind != FUSION_ROWS) return "that starts a kernel of its own";
    const char *why = pair->a->kind == FUSION_ROWS ? rows_objection(m, pair) : epilogue_objection(m, pair);
    if (why) return why;
    if (reads_updated(m->graph, pair->a, pair->b) || reads_updated(m->graph, pair->b, pair->a))
        return "one of them updates in place what the other reads";
    return order_allows_merge(&m->order, pair->a, pair->b) ? NULL : "another kernel must run between them";
}

/* Every stage must see all the rows, which fails only where links were forgotten. */
static bool rows_reach_all(const Merger *m, const Pair *pair, const Group *group) {
    for (int i = 0; i < group->stages.count; i++) {
        Links rows = rows_after(m, pair, group->stages.at[i]);
        if (links_size(&rows) != links_size(&pair->rows) || rows.count == MAX_LINKS) return false;
    }
    return true;
}

/* Returns why not, or NULL once it is done. */
static const char *merge(Merger *m, const Pair *pair) {
    const char *why = objection(m, pair);
    if (why) return why;
    Group *a = pair->a, *b = pair->b;
    if (!rows_reach_all(m, pair, a) || !rows_reach_all(m, pair, b)) return "their indices are too intricate";
    for (int i = 0; i < b->stages.count; i++) PUSH(m->graph->arena, a->stages, b->stages.at[i]);
    for (int i = 0; i < a->stages.count; i++) {
        Node *node = node_of(m->graph, a->stages.at[i]);
        node->rows = rows_after(m, pair, a->stages.at[i]);
        node->group = a;
    }
    a->rows = links_domain(&pair->rows);
    a->cost = merged_cost(pair);
    a->size += b->size;
    a->has_ranges |= b->has_ranges;
    order_merge(&m->order, a, b);
    return NULL;
}

static Pair pair_up(Merger *m, Group *a, Group *b) {
    Pair pair = {a, b, .direct = true};
    follow_reads(m, &pair, b, a);
    follow_reads(m, &pair, a, b);
    return pair;
}

/* A mere reshape of a value that is stored anyway will share its buffer. */
static bool is_alias(const Graph *graph, const Instr *stage) {
    return stage->op == OP_RESHAPE && is_stored((void *)graph, stage->operands[0]) &&
           stage->operands[0]->use_count > 1;
}

/* Small groups wait until the large ones have merged: joined early, they might come to stand between two. */
static bool is_small(const Merger *m, const Group *group) {
    return group->kind == FUSION_ROWS && 64 * group->cost.bytes < m->typical_bytes;
}

/* Heroes first, the latest of them first; then the producers that are as large as the stage; then the rest.
 */
static void merge_with_producers(Merger *m, Instr *stage, bool small_too) {
    const Graph *graph = m->graph;
    const Node *node = node_of(graph, stage);
    for (int round = 0; round < 3 && !is_alias(graph, stage); round++) {
        for (int i = node->sources.count - 1; i >= 0; i--) {
            Instr *value = node->sources.at[i].value, *writer = owner_of(graph, value);
            Group *group = group_of(m, value);
            if (!group->stages.count || group == node->group) continue;
            if (!small_too && is_small(m, group) && is_small(m, node->group)) continue;
            bool large = domain_size(graph, writer) >= domain_size(graph, stage);
            if (round != (group->kind != FUSION_ROWS ? 0 : large ? 1 : 2)) continue;
            Pair pair = pair_up(m, group, node->group);
            const char *why = merge(m, &pair);
            if (why && !node_of(graph, writer)->apart)
                node_of(graph, writer)->apart =
                    arena_printf(graph->arena, "%s reads it, but %s", stage->name, why);
        }
    }
}

static bool takes_siblings(const Graph *graph, const Instr *stage) {
    return node_of(graph, stage)->group->kind == FUSION_ROWS && !is_alias(graph, stage);
}

static void merge_with_siblings(Merger *m, InstrList *readers, Instr *stage) {
    const Graph *graph = m->graph;
    const Node *node = node_of(graph, stage);
    for (const Source *s = node->sources.at; s < node->sources.at + node->sources.count; s++) {
        InstrList *earlier = &readers[s->value->id];
        if (16 * bytes_read(graph, stage, s->value) < node->group->cost.bytes) continue;
        for (int i = earlier->count - 1; i >= 0 && i >= earlier->count - SIBLINGS_TRIED; i--) {
            if (group_of(m, earlier->at[i]) == node->group) continue;
            Pair pair = pair_up(m, group_of(m, earlier->at[i]), node->group);
            follow_shared(m, &pair, s->value);
            merge(m, &pair);
        }
        PUSH(graph->arena, *earlier, stage);
    }
}

/* Whether it reads across the lines of an array of some size. A tile can turn those in only one direction. */
static bool transposes(const Graph *graph, const Group *group) {
    enum { NOTICED_BYTES = 16 << 10 };
    for (int i = 0; i < group->stages.count; i++) {
        const SourceList *sources = &node_of(graph, group->stages.at[i])->sources;
        for (const Source *s = sources->at; s < sources->at + sources->count; s++)
            for (const Link *link = s->links.at; link < s->links.at + s->links.count; link++)
                if (link->from == 1 && link->to > 1 && shape_bytes(s->value->shape) > NOTICED_BYTES)
                    return true;
    }
    return false;
}

/* Small kernels of equal size share a launch, though they share no data. */
static void merge_with_strangers(Merger *m, Table *latest, Instr *stage) {
    const Graph *graph = m->graph;
    Group *group = node_of(graph, stage)->group;
    if (stage != group->stages.at[0] || group_seconds(graph, group) > 1.5 * graph->target->launch_seconds ||
        transposes(graph, group))
        return;
    int64_t key[] = {domain_size(graph, stage), links_size(&group->rows)};
    Instr **other = (Instr **)table_slot(latest, key, sizeof key);
    if (*other && group_of(m, *other) != group) {
        Pair pair = pair_up(m, group_of(m, *other), group);
        if (!pair.linked) constrain(&pair, &pair.a->rows, &pair.b->rows);
        merge(m, &pair);
    }
    *other = stage;
}

void merge_stages(Graph *graph) {
    int ids = graph->computation->id_limit;
    Merger m = {graph, index_pool_create(graph->arena), {graph->arena}, NEW_ARRAY(graph->arena, Links, ids)};
    InstrList stages = {0}, *readers = NEW_ARRAY(graph->arena, InstrList, ids);
    Table latest = {graph->arena};
    FOR_EACH_INSTR (instr, graph->computation) {
        Role role = node_of(graph, instr)->role;
        if (role == ROLE_STAGE || role == ROLE_OUTSIDE) start_group(&m, instr);
        if (role == ROLE_STAGE) PUSH(graph->arena, stages, instr);
    }
    for (int i = 0; i < stages.count; i++) {
        order_readers(&m, stages.at[i]);
        m.typical_bytes += node_of(graph, stages.at[i])->group->cost.bytes / stages.count;
    }
    for (int i = 0; i < stages.count; i++) merge_with_producers(&m, stages.at[i], false);
    for (int i = 0; i < stages.count; i++) merge_with_producers(&m, stages.at[i], true);
    for (int i = 0; i < stages.count; i++)
        if (takes_siblings(graph, stages.at[i])) merge_with_siblings(&m, readers, stages.at[i]);
    for (int i = 0; i < stages.count; i++)
        if (takes_siblings(graph, stages.at[i])) merge_with_strangers(&m, &latest, stages.at[i]);
}
