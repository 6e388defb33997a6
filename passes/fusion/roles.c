/* Marks what must be a stage or stay outside, and estimates what each other value costs to compute. */
#include "passes/fusion/graph.h"

#include "ir/build.h"
#include "ir/plan/scatter.h"
#include "ir/plan/stream.h"

#include <math.h>

enum {
    SMALL_CONSTANT = 16, /* elements that are copied into a kernel */
    SHORT_REDUCTION = 8, /* elements that are summed on the spot */
    MOST_REPEATED_WORK = 48,
    LONGEST_UPDATE_CHAIN = 4, /* of updates computed as selects, before one is done in place */
};

bool is_stored(void *graph, const Instr *instr) {
    return node_of(graph, instr)->role != ROLE_INLINED;
}

void store_value(Graph *graph, Instr *instr, const char *reason) {
    Node *node = node_of(graph, instr);
    if (node->role != ROLE_INLINED) return;
    node->role = instr->op == OP_CONSTANT ? ROLE_INLINED : ROLE_STAGE;
    node->reason = reason;
}

static Role fixed_role(const Graph *graph, const Instr *instr) {
    switch (instr->op) {
    case OP_CONSTANT: {
        bool small = shape_elements(instr->shape) <= SMALL_CONSTANT || instr_splat(instr);
        return small && !attr_find(instr, ATTR_PIN) ? ROLE_INLINED : ROLE_OUTSIDE;
    }
    case OP_GET_TUPLE_ELEMENT: {
        Role role = node_of(graph, instr->operands[0])->role;
        return role == ROLE_STAGE ? ROLE_LEAF : role;
    }
    case OP_REDUCE:
        return shape_is_tuple(instr->shape) || inner_elements(instr) > SHORT_REDUCTION ? ROLE_STAGE
                                                                                       : ROLE_INLINED;
    case OP_IOTA:
    case OP_REDUCE_RANGE:
    case OP_REDUCE_WINDOW: return ROLE_INLINED;
    default:
        if (fusion_kind_around(instr) != FUSION_ROWS) return ROLE_STAGE;
        return op_has(instr->op, ELEMENTWISE | MOVES_DATA | CONTRACTS) ? ROLE_INLINED : ROLE_OUTSIDE;
    }
}

static bool find_stream(Graph *graph, Instr *hero) {
    Stream stream;
    if (graph->options->strict || !stream_match(graph->arena, hero, &stream) ||
        !stream_supported(graph->target, &stream))
        return false;
    for (int i = 0; i < stream.interior.count; i++) {
        const Instr *instr = stream.interior.at[i];
        const Node *node = node_of(graph, instr);
        if (node->in_stream || node->kind == FUSION_STREAM || attr_find(instr, ATTR_PIN)) return false;
    }
    for (int i = 0; i < stream.interior.count; i++)
        *node_of(graph, stream.interior.at[i]) = (Node){.role = ROLE_INLINED, .in_stream = true};
    *node_of(graph, stream.output) = (Node){.role = ROLE_STAGE, .kind = FUSION_STREAM};
    return true;
}

static bool is_made_from(const Graph *graph, const Instr *value, const Instr *input) {
    const Recipe *recipe = &node_of(graph, value)->recipe;
    for (int i = 0; i < recipe->input_count && !is_stored((void *)graph, value); i++)
        if (recipe->inputs[i].value == input) return true;
    return value == input;
}

/* The bytes of the value's inputs, but for those that all its users read anyway, as in select(x < 0, y, x).
 */
static double own_input_bytes(const Graph *graph, const Instr *instr) {
    const Recipe *recipe = &node_of(graph, instr)->recipe;
    double bytes = recipe->input_bytes;
    for (int i = 0; i < recipe->input_count && instr->use_count <= MAX_INPUTS; i++) {
        bool shared = true;
        FOR_EACH_USE (use, instr) {
            bool reads = false;
            for (int k = 0; k < use->user->operand_count && op_has(use->user->op, ELEMENTWISE); k++)
                reads |= use->user->operands[k] != instr &&
                         is_made_from(graph, use->user->operands[k], recipe->inputs[i].value);
            shared &= reads;
        }
        if (shared) bytes -= recipe->inputs[i].bytes;
    }
    return bytes;
}

bool worth_repeating(const Graph *graph, const Instr *instr, double times, int kernels) {
    const Target *target = graph->target;
    const Recipe *recipe = &node_of(graph, instr)->recipe;
    double elements = (double)shape_elements(instr->shape), bytes = (double)shape_bytes(instr->shape);
    /* A mask or an outer product is far larger than what it is made from, and must not take memory. */
    if (recipe->input_bytes * 8 < bytes && (recipe->work <= 12 || (bytes > 1 << 20 && times <= 4)))
        return true;
    if (recipe->work <= 2 && kernels == 1) return true;
    double repeating =
        work_seconds(target, (times - 1) * elements * (recipe->work + recipe->input_count / 2.0)) +
        memory_seconds(target, (kernels - 1) * own_input_bytes(graph, instr));
    /* With luck it is written by the kernel of one of its users. */
    double storing = memory_seconds(target, fmax(kernels, 2) * bytes);
    /* Saving launches is no reason to let a running sum, such as a residual stream, keep all its terms. */
    if (kernels == 1 || recipe->input_bytes < 1.5 * bytes + 16) storing += target->launch_seconds / 4;
    return recipe->work <= MOST_REPEATED_WORK && repeating < storing;
}

static bool likely_stored(const Graph *graph, const Instr *instr) {
    if (is_stored((void *)graph, instr)) return true;
    return instr->use_count > 1 && !shape_is_tuple(instr->shape) && !op_has(instr->op, VIEW) &&
           instr->operand_count && !worth_repeating(graph, instr, 2, 2);
}

static void add_input(Recipe *recipe, const Instr *value, double bytes) {
    int i = 0;
    while (i < recipe->input_count && recipe->inputs[i].value != value) i++;
    if (i == recipe->input_count && i < MAX_INPUTS) recipe->inputs[recipe->input_count++].value = value;
    double known = i < MAX_INPUTS ? recipe->inputs[i].bytes : 0;
    if (i < MAX_INPUTS) recipe->inputs[i].bytes = fmax(known, bytes);
    recipe->input_bytes += fmax(0, bytes - known);
}

static Recipe find_recipe(const Graph *graph, const Instr *instr) {
    Recipe recipe = {.work = instr_work(instr)};
    double elements = (double)shape_elements(instr_array_shape(instr)), inner = (double)inner_elements(instr);
    for (int k = 0; k < instr->operand_count; k++) {
        const Instr *operand = instr->operands[k];
        if (k && operand == instr->operands[k - 1]) continue;
        const Node *node = node_of(graph, operand);
        double size = fmax(1, (double)shape_elements(instr_array_shape(operand)));
        double share = fmin(1, elements * inner / size);
        if (likely_stored(graph, operand)) {
            add_input(&recipe, operand, share * (double)shape_bytes(operand->shape));
            recipe.follows_contraction |= node->kind == FUSION_CONTRACT;
            continue;
        }
        /* What is broadcast decides for itself whether it is computed over and over. */
        recipe.work += node->recipe.work * fmin(inner, size / elements);
        recipe.follows_contraction |= node->recipe.follows_contraction;
        double listed = 0;
        for (int i = 0; i < node->recipe.input_count; i++) {
            add_input(&recipe, node->recipe.inputs[i].value, share * node->recipe.inputs[i].bytes);
            listed += node->recipe.inputs[i].bytes;
        }
        recipe.input_bytes += share * (node->recipe.input_bytes - listed);
    }
    recipe.follows_contraction &= op_keeps_elements(instr->op);
    return recipe;
}

/* Whether the value will lie in a buffer that the program may overwrite. */
static bool is_writable(const Graph *graph, const Instr *value) {
    for (int chain = 0; !is_stored((void *)graph, value); value = value->operands[0]) {
        if (value->op != OP_RESHAPE && value->op != OP_DYNAMIC_UPDATE_SLICE) return false;
        if (++chain == LONGEST_UPDATE_CHAIN) return true;
    }
    while (value->op == OP_GET_TUPLE_ELEMENT) value = value->operands[0];
    const Module *module = graph->computation->module;
    if (value->op != OP_PARAMETER || graph->computation != module->entry) return value->op != OP_CONSTANT;
    for (int a = 0; a < module->aliases.count; a++)
        if (module->aliases.at[a].parameter == value->parameter) return true;
    return false;
}

/* An update whose base would have to be computed or copied first is better computed whole, in one pass. */
static void consider_in_place(Graph *graph, Instr *instr) {
    int bases = instr->op == OP_SCATTER ? instr->operand_count / 2 : instr->op == OP_DYNAMIC_UPDATE_SLICE;
    if (instr->op == OP_SCATTER && attr_is(instr, ATTR_PLACE, "scratch")) return;
    /* Only in place can a GPU apply all the updates at once. */
    bool at_once = instr->op == OP_SCATTER && graph->target->gpu && scatter_ignores_order(instr);
    for (int k = 0; k < bases; k++) {
        bool possible =
            at_once ? instr->operands[k]->op != OP_CONSTANT : is_writable(graph, instr->operands[k]);
        if (!possible || attr_find(instr, ATTR_PIN)) return;
        for (int j = 0; j < k; j++)
            if (instr->operands[j] == instr->operands[k]) return;
    }
    if (!bases || node_of(graph, instr)->in_stream) return;
    store_value(graph, instr, "it is updated in place");
    node_of(graph, instr)->in_place = true;
    for (int k = 0; k < bases; k++) {
        store_value(graph, instr->operands[k],
                    arena_printf(graph->arena, "%s updates it in place", instr->name));
        node_of(graph, instr->operands[k])->updater = instr;
    }
}

void assign_roles(Graph *graph) {
    FOR_EACH_INSTR (instr, graph->computation) {
        node_of(graph, instr)->role = fixed_role(graph, instr);
        node_of(graph, instr)->kind = fusion_kind_around(instr);
    }
    FOR_EACH_INSTR (instr, graph->computation) {
        Node *node = node_of(graph, instr);
        if (node->kind != FUSION_CONTRACT || node->in_stream || find_stream(graph, instr)) continue;
        if (attr_is(instr, ATTR_PLACE, "stream"))
            attr_remove(instr, ATTR_PLACE); /* it ends no chain after all */
        node->kind = fusion_kind_around(instr);
    }
    set_library_dots_apart(graph);
    store_value(graph, graph->computation->root, "it is a result");
    FOR_EACH_INSTR (instr, graph->computation) {
        if (attr_find(instr, ATTR_PIN)) store_value(graph, instr, "it is pinned");
        if (instr->op == OP_STAGE) {
            instr->op = OP_COPY;
            store_value(graph, instr, "it is marked as a stage");
        }
        if (node_of(graph, instr)->role != ROLE_OUTSIDE) continue;
        const char *reason = instr == graph->computation->root
                                 ? "it is a result"
                                 : arena_printf(graph->arena, "%s takes it from memory", instr->name);
        for (int k = 0; k < instr->operand_count; k++) store_value(graph, instr->operands[k], reason);
    }
    FOR_EACH_INSTR (instr, graph->computation) {
        consider_in_place(graph, instr);
        if (!is_stored(graph, instr)) node_of(graph, instr)->recipe = find_recipe(graph, instr);
    }
}
