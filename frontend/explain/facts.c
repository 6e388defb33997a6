/* Gathers the facts of a planned module. Times are a roofline estimate from the target's description: a
 * launch, then the longer of moving the bytes and doing the operations. */
#include "frontend/explain/gather.h"

#include "backend/key.h"
#include "ir/plan/gemm.h"
#include "ir/plan/loop.h"
#include "ir/ranks/collective.h"
#include "ir/ranks/sharding.h"

#include <math.h>
#include <string.h>

enum { FACTS_VERSION = 1 };

/* What equal kernels share. */
typedef struct Figures {
    int first; /* the first event that runs it */
    Traffic traffic;
    Launch launch;
    bool uncertain; /* it is a loop whose trip count data decides */
} Figures;

typedef struct Gatherer {
    Arena *arena;
    const Compilation *compilation;
    Timeline timeline;
    const Frames *frames;
    Table figures; /* by kernel key */
    Text text;     /* for reuse */
} Gatherer;

static Text *fresh_text(Gatherer *g) {
    g->text.length = 0;
    text_add(&g->text, "");
    return &g->text;
}

/* Counts past 2^53 lose digits rather than overflow. */
static void put_count(json_t *object, const char *key, double count) {
    json_put(object, key, count < 0x1p63 ? json_integer((json_int_t)count) : json_real(fmin(count, 1e300)));
}

static void put_shape(Gatherer *g, json_t *object, const Shape *shape) {
    shape_print(fresh_text(g), shape, true);
    json_put_text(object, "shape", g->text.chars);
}

/* Text from metadata may hold anything, and will be shown on terminals. */
static void put_metadata(Gatherer *g, json_t *object, const char *key, const char *text) {
    char *shown = arena_string(g->arena, text);
    for (char *c = shown; c && *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f) *c = ' ';
    json_put_text(object, key, shown);
}

static Status measure(const Gatherer *g, Arena *scratch, const Instr *instr, Figures *figures) {
    const Target *target = &g->compilation->target;
    if (instr->op != OP_WHILE) {
        figures->traffic = kernel_traffic(scratch, instr);
        return kernel_has_code(instr) ? fusion_launch(scratch, target, instr, &figures->launch) : OK;
    }
    LoopPlan plan;
    TRY(loop_plan(scratch, target, &g->timeline.plan, instr, &plan));
    *figures = (Figures){figures->first, loop_traffic(scratch, &plan), plan.launch, plan.self_counting};
    return OK;
}

static Status find_figures(Gatherer *g, int time, const Figures **found) {
    const Instr *instr = g->timeline.events.at[time].instr;
    Figures *unshared = NULL, **slot = &unshared;
    if (instr->op == OP_FUSION) {
        kernel_key(fresh_text(g), instr);
        slot = (Figures **)table_slot(&g->figures, g->text.chars, g->text.length);
    }
    if (!*slot) {
        Figures *figures = *slot = NEW(g->arena, Figures);
        Arena *scratch = arena_child(g->arena);
        figures->first = time;
        TRY(measure(g, scratch, instr, figures));
        arena_destroy(scratch);
    }
    *found = *slot;
    return OK;
}

/* As in the report of a run. */
static const char *kind_name(const Instr *instr) {
    if (instr->op == OP_WHILE) return "loop";
    if (instr->op == OP_CUSTOM_CALL) return "call";
    if (instr->op != OP_FUSION) return op_name(instr->op);
    return fusion_calls_library(instr) ? "cublas" : fusion_kind_name(fusion_kind(instr));
}

/* Whether it only puts its operand's elements in another order. */
static bool is_copy(const Instr *instr) {
    if (instr->op != OP_FUSION) return instr->op == OP_COPY;
    FOR_EACH_INSTR (inner, fusion_body(instr)) {
        Op op = inner->op;
        if (op != OP_PARAMETER && op != OP_TUPLE && op != OP_COPY && op != OP_TRANSPOSE && op != OP_RESHAPE)
            return false;
    }
    return true;
}

static int prominence(Op op) {
    if (op == OP_WHILE || op == OP_PARAMETER || op == OP_TUPLE || op == OP_GET_TUPLE_ELEMENT) return 0;
    if (op == OP_CONSTANT || op == OP_BROADCAST || op == OP_RESHAPE) return 1;
    if (op_has(op, CONTRACTS)) return 5;
    if (op_has(op, EXPENSIVE) || op_has(op, VIEW)) return 3;
    return op_has(op, ELEMENTWISE) || op == OP_IOTA ? 2 : 4;
}

/* The few ops that say most about a kernel. */
static void put_ops(Gatherer *g, json_t *kernel, Instr *instr) {
    enum { MOST = 4 };
    bool present[OP_COUNT] = {0};
    InstrList steps = kernel_steps(g->arena, instr);
    for (int i = 0; i < steps.count; i++) {
        if (steps.at[i]->op != OP_FUSION)
            present[steps.at[i]->op] = true;
        else
            FOR_EACH_INSTR (inner, fusion_body(steps.at[i])) present[inner->op] = true;
    }
    Text *ops = fresh_text(g);
    for (int level = 5, count = 0; level > 1 || (level == 1 && !count); level--) {
        for (Op op = 0; op < OP_COUNT && count <= MOST; op++) {
            if (!present[op] || prominence(op) != level) continue;
            text_printf(ops, "%s%s", count ? ", " : "", count < MOST ? op_name(op) : "...");
            count++;
        }
    }
    json_put_text(kernel, "ops", ops->chars);
}

static void add_plan(Text *out, const Instr *instr) {
    for (const Attr *attr = instr->attrs.at; attr < instr->attrs.at + instr->attrs.count; attr++) {
        bool sorts = attr->id == ATTR_ALGORITHM && instr->op == OP_FUSION;
        if (!sorts && (attr->id < ATTR_PLACE || attr->id >= ATTR_REASON)) continue;
        text_printf(out, "%s%s=", out->length ? " " : "", attr_name(attr->id));
        attr_print_value(out, attr);
    }
}

static double peak_flops(const Compilation *c, const Instr *instr) {
    const Instr *hero = instr->op == OP_FUSION ? fusion_hero(instr) : instr;
    if (hero && attr_is(hero, ATTR_PLACE, "stream")) return c->target.matrix_flops_per_second;
    if (!hero || !op_has(hero->op, CONTRACTS)) return c->target.flops_per_second;
    Type type = hero->operands[0]->shape->type;
    if (c->target.gpu && type == TYPE_F32 && c->request.options.tf32)
        return c->target.matrix_flops_per_second / 2;
    bool on_matrix_units = !c->target.gpu || type_bits(type) < 32;
    return on_matrix_units ? c->target.matrix_flops_per_second : c->target.flops_per_second;
}

static void put_cost(const Compilation *c, json_t *kernel, const Event *event, const Figures *figures) {
    Traffic traffic = figures->traffic;
    double bytes = (double)traffic.bytes_read + (double)traffic.bytes_written;
    double moving = bytes / c->target.bytes_per_second;
    double computing = (double)traffic.flops / peak_flops(c, event->instr), working = fmax(moving, computing);
    put_count(kernel, "launches", event->launches * (figures->launch.combining_tiles ? 2 : 1));
    put_count(kernel, "bytes_read", event->launches * (double)traffic.bytes_read);
    put_count(kernel, "bytes_written", event->launches * (double)traffic.bytes_written);
    put_count(kernel, "bytes_requested",
              event->launches * fmax(bytes, (double)figures->launch.requested_bytes));
    put_count(kernel, "flops", event->launches * (double)traffic.flops);
    json_put(kernel, "seconds",
             json_real(fmin(event->launches * (c->target.launch_seconds + working), 1e300)));
    json_put_text(kernel, "held_by",
                  working < c->target.launch_seconds ? "launch"
                  : moving >= computing              ? "memory"
                                                     : "compute");
    if (traffic.bound) json_put(kernel, "bound", json_true());
    if (event->uncertain || figures->uncertain) json_put(kernel, "uncertain", json_true());
}

/* A copy has no metadata of its own, so what it copies speaks for it. */
static void put_origin(Gatherer *g, json_t *kernel, const Instr *instr) {
    if (instr->location.line) json_put_int(kernel, "line", instr->location.line);
    if (!attr_find(instr, ATTR_METADATA) && is_copy(instr) && instr->operand_count)
        instr = instr->operands[0];
    put_metadata(g, kernel, "python", python_line(g->frames, instr));
    put_metadata(g, kernel, "op_name", python_name(g->arena, instr));
}

/* A copy in all but name: a kernel that writes a whole array anew in order to change a part of it. */
static void put_rewriting(Gatherer *g, json_t *kernel, const Instr *fusion) {
    for (int r = 0; r < fusion_result_count(fusion); r++) {
        const Instr *result = fusion_result(fusion, r);
        if (result->op != OP_DYNAMIC_UPDATE_SLICE && result->op != OP_SCATTER) continue;
        if (result->operands[0]->op != OP_PARAMETER || fusion_in_place(fusion, r) >= 0) continue;
        const Instr *base = fusion->operands[result->operands[0]->parameter];
        bool is_lent = places_of(&g->timeline.plan, base).at[0].space == SPACE_PARAMETER;
        json_put_text(kernel, "note",
                      arena_printf(g->arena, "it rewrites all of '%s' to change a part%s", base->name,
                                   is_lent ? ", because that is a parameter that was not donated" : ""));
        return;
    }
}

/* All of its arrays, or with a `writer` only those that it writes. */
static void put_arrays_of(const Timeline *t, json_t *list, const Instr *instr, int writer) {
    Places places = places_of(&t->plan, instr);
    for (int i = 0; i < places.count; i++) {
        const Array *array = t->by_value[places.at[i].value];
        if (writer < 0 || array->writer == writer) json_put_int(list, NULL, array->number);
    }
}

static Status put_kernel(Gatherer *g, json_t *kernel, int time) {
    const Event *event = &g->timeline.events.at[time];
    Instr *instr = event->instr;
    const Figures *figures;
    TRY(find_figures(g, time, &figures));
    json_put_text(kernel, "name", instr->name);
    json_put_text(kernel, "kind", kind_name(instr));
    if (is_copy(instr)) json_put(kernel, "copy", json_true());
    json_put_int(kernel, "like", figures->first);
    put_ops(g, kernel, instr);
    put_shape(g, kernel, instr->shape);
    if (event->within) json_put_text(kernel, "within", event->within->name);
    put_cost(g->compilation, kernel, event, figures);
    if (op_is_collective(instr->op))
        put_count(kernel, "bytes_sent", event->launches * (double)collective_bytes_sent(g->arena, instr));
    add_plan(fresh_text(g), instr);
    json_put_text(kernel, "tiling", g->text.chars);
    json_put_int(kernel, "tiles", figures->launch.tiles);
    json_put_int(kernel, "threads", figures->launch.threads);
    json_put_int(kernel, "scratch_bytes", figures->launch.scratch_bytes);
    const char *reason = attr_text(instr, ATTR_REASON);
    put_metadata(g, kernel, "reason",
                 reason ? reason
                 : op_is_collective(instr->op)
                     ? "the program asks for it"
                     : arena_printf(g->arena, "%s leaves its results in memory", op_name(instr->op)));
    if (instr->op == OP_FUSION) put_rewriting(g, kernel, instr);
    put_origin(g, kernel, instr);
    json_t *reads = json_put(kernel, "reads", json_array());
    for (int i = 0; i < instr->operand_count; i++) put_arrays_of(&g->timeline, reads, instr->operands[i], -1);
    put_arrays_of(&g->timeline, json_put(kernel, "writes", json_array()), instr, time);
    return OK;
}

static void put_array(Gatherer *g, json_t *entry, const Array *array) {
    json_put_text(entry, "name", array->name);
    put_shape(g, entry, array->shape);
    bool is_input = array->writer < 0;
    json_put_text(entry, "role",
                  array->place.space == SPACE_CONSTANT ? "constant"
                  : is_input                           ? "parameter"
                  : array->is_result                   ? "result"
                                                       : "temporary");
    place_print(fresh_text(g), array->place);
    json_put_text(entry, "place", g->text.chars);
    json_put_int(entry, "bytes", array->place.bytes);
    if (array->place.space == SPACE_ARENA) json_put_int(entry, "offset", array->place.offset);
    if (!is_input) json_put_int(entry, "writer", array->writer);
    json_put_int(entry, "first", array->first);
    json_put_int(entry, "last", array->last);
}

static void put_totals(Gatherer *g, json_t *facts, json_t *kernels) {
    static const char *const sums[] = {"launches", "bytes_read", "bytes_written", "flops", "bytes_sent"};
    const Module *module = g->compilation->module;
    double parameters = 0, constants = 0, seconds = 0;
    for (int i = 0; i < COUNT_OF(sums); i++) {
        double sum = 0;
        FOR_EACH_JSON (kernel, kernels) sum += json_number_at(kernel, sums[i]);
        put_count(facts, sums[i], sum);
    }
    FOR_EACH_JSON (kernel, kernels) seconds += json_number_at(kernel, "seconds");
    json_put(facts, "seconds", json_real(fmin(seconds, 1e300)));
    for (int i = 0; i < module->parameter_shapes.count; i++)
        parameters += (double)shape_bytes(module->parameter_shapes.at[i]);
    const InstrList *literals = &g->timeline.plan.constants;
    for (int i = 0; i < literals->count; i++) constants += (double)shape_bytes(literals->at[i]->shape);
    put_count(facts, "parameter_bytes", parameters);
    put_count(facts, "constant_bytes", constants);
    json_put_int(facts, "result_bytes", shape_bytes(module->result_shape));
    put_count(facts, "floor_bytes", parameters + (double)shape_bytes(module->result_shape));
    json_put_int(facts, "arena_bytes", g->timeline.plan.arena_bytes);
    int time;
    json_put_int(facts, "peak_bytes", timeline_peak(&g->timeline, &time));
    json_put_int(facts, "peak_kernel", time);
}

Status facts_gather(Arena *arena, const Compilation *compilation, json_t **result) {
    const Target *target = &compilation->target;
    json_t *facts = *result = json_own(arena, json_object());
    Arena *scratch = arena_child(arena);
    Gatherer g = {scratch, compilation, .figures = {scratch}, .text = {scratch}};
    g.frames = frames_read(scratch, compilation->module);
    TRY(timeline_create(scratch, compilation->module, &g.timeline));

    json_put_int(facts, "version", FACTS_VERSION);
    json_put_text(facts, "module", compilation->module->name);
    json_put_text(facts, "target", target->name);
    json_put_int(facts, "ranks", module_rank_count(compilation->module));
    put_count(facts, "bytes_per_second", target->bytes_per_second);
    put_count(facts, "flops_per_second", target->flops_per_second);
    put_count(facts, "matrix_flops_per_second", target->matrix_flops_per_second);
    json_t *kernels = json_put(facts, "kernels", json_array()),
           *arrays = json_put(facts, "arrays", json_array());
    for (int i = 0; i < g.timeline.events.count; i++)
        TRY(put_kernel(&g, json_put(kernels, NULL, json_object()), i));
    for (int i = 0; i < g.timeline.arrays.count; i++)
        put_array(&g, json_put(arrays, NULL, json_object()), g.timeline.arrays.at[i]);
    put_totals(&g, facts, kernels);
    arena_destroy(scratch);
    return OK;
}

Status facts_read(Arena *arena, const char *text, size_t length, json_t **facts) {
    *facts = length ? json_loadb(text, length, 0, NULL) : NULL;
    if (*facts) json_own(arena, *facts);
    if (json_number_at(*facts, "version") == FACTS_VERSION) return OK;
    return input_error(NOWHERE,
                       "this executable holds no facts that this release can explain; give the HLO text");
}
