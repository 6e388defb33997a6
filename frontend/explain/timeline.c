/* Reads lifetimes off the buffer plan, so that they are those of the module as it stands, edits included. */
#include "frontend/explain/gather.h"

#include "ir/plan/gemm.h"
#include "ir/plan/loop.h"

#include <stdlib.h>

static Array *array_at(const Timeline *t, Place place) {
    return t->by_value[place.value];
}

static const char *leaf_name(Arena *arena, const Instr *instr, int leaf) {
    if (!shape_is_tuple(instr->shape)) return instr->name;
    if (instr->op == OP_FUSION) return fusion_result(instr, leaf)->name;
    return arena_printf(arena, "%s{%d}", instr->name, leaf);
}

/* Whether the instruction is a loop that hands the leaf back untouched. */
static bool is_invariant(const Timeline *t, const Instr *instr, int leaf) {
    if (instr->op != OP_WHILE) return false;
    const Computation *body = attr_callee(instr, ATTR_BODY);
    return places_of(&t->plan, body->root).at[leaf].value ==
           places_of(&t->plan, body->parameters.at[0]).at[leaf].value;
}

static void define(Timeline *t, const Instr *instr, int writer) {
    Places places = places_of(&t->plan, instr);
    int start = writer < 0 ? 0 : writer;
    for (int i = 0; i < places.count; i++) {
        if (is_invariant(t, instr, i)) {
            t->by_value[places.at[i].value] = array_at(t, places_of(&t->plan, instr->operands[0]).at[i]);
            continue;
        }
        Array *array = t->by_value[places.at[i].value] = NEW(t->arena, Array);
        *array = (Array){
            leaf_name(t->arena, instr, i), shape_leaf(instr->shape, i), places.at[i], writer, start, start};
        array->number = t->arrays.count;
        PUSH(t->arena, t->arrays, array);
    }
}

/* Loops, branches and their parameters only hand arrays on. */
static void hand_on(Timeline *t, const Instr *from, const Instr *to) {
    Places sources = places_of(&t->plan, from), places = places_of(&t->plan, to);
    for (int i = 0; i < places.count; i++)
        if (place_equal(sources.at[i], places.at[i]))
            t->by_value[places.at[i].value] = array_at(t, sources.at[i]);
}

static void keep_alive(Timeline *t, const Instr *instr) {
    Places places = places_of(&t->plan, instr);
    for (int i = 0; i < places.count; i++) {
        Array *array = array_at(t, places.at[i]);
        array->last = (int)max64(array->last, t->events.count - 1);
    }
}

static void walk(Timeline *t, const Computation *computation, Event context);

static void walk_control(Timeline *t, Instr *control, Event context) {
    bool is_loop = control->op == OP_WHILE, is_counted = is_loop && attr_find(control, ATTR_TRIP_COUNT);
    context.within = control;
    context.uncertain |= !is_counted;
    if (is_counted) context.launches *= (double)attr_int(control, ATTR_TRIP_COUNT, 1);
    keep_alive(t, control->operands[0]);
    if (is_loop) hand_on(t, control->operands[0], control);
    for (int i = 0; i < control_count(control); i++) {
        if (!control_runs(control, i)) continue;
        const Computation *inner = control_computation(control, i);
        hand_on(t, control_operand(control, i), inner->parameters.at[0]);
        walk(t, inner, context);
        keep_alive(t, inner->root);
        if (!is_loop || i == 1) hand_on(t, inner->root, control);
    }
    if (is_loop) keep_alive(t, control->operands[0]);
}

static void walk(Timeline *t, const Computation *computation, Event context) {
    FOR_EACH_INSTR (instr, computation) {
        if (instr->op == OP_CONSTANT || (instr->op == OP_PARAMETER && !context.within)) define(t, instr, -1);
        if (!instr_writes_buffers(instr) && !loop_is_kernel(instr)) {
            if (control_count(instr)) walk_control(t, instr, context);
            continue;
        }
        context.instr = instr;
        PUSH(t->arena, t->events, context);
        if (instr->op == OP_ALLOCATE)
            t->events.at[t->events.count - 1].launches = 0; /* it only begins a life */
        for (int i = 0; i < instr->operand_count; i++) keep_alive(t, instr->operands[i]);
        define(t, instr, t->events.count - 1);
    }
}

static int by_place_then_time(const void *a, const void *b) {
    const Array *x = *(Array *const *)a, *y = *(Array *const *)b;
    if (x->place.offset != y->place.offset) return x->place.offset < y->place.offset ? -1 : 1;
    return x->number - y->number;
}

/* An array that is written over another in place takes over its place, and the rest of its life. */
static void take_turns(Timeline *t) {
    LIST(Array *) tenants = {0};
    for (int i = 0; i < t->arrays.count; i++)
        if (t->arrays.at[i]->place.space == SPACE_ARENA && t->arrays.at[i]->place.bytes)
            PUSH(t->arena, tenants, t->arrays.at[i]);
    if (tenants.count) qsort(tenants.at, (size_t)tenants.count, sizeof(Array *), by_place_then_time);
    for (int i = 1; i < tenants.count; i++) {
        Array *earlier = tenants.at[i - 1], *later = tenants.at[i];
        if (earlier->place.offset != later->place.offset || earlier->last < later->first) continue;
        if (earlier->place.bytes == later->place.bytes) later->last = (int)max64(later->last, earlier->last);
        earlier->last = later->first - 1;
    }
}

Status timeline_create(Arena *arena, const Module *module, Timeline *t) {
    *t = (Timeline){arena};
    TRY(buffer_plan_read(arena, module, &t->plan));
    t->by_value = NEW_ARRAY(arena, Array *, t->plan.definitions.count);
    walk(t, module->entry, (Event){.launches = 1});
    keep_alive(t, module->entry->root);
    Places results = places_of(&t->plan, module->entry->root);
    for (int i = 0; i < results.count; i++) array_at(t, results.at[i])->is_result = true;
    take_turns(t);
    return OK;
}

int64_t timeline_peak(const Timeline *t, int *time) {
    int64_t *changes = NEW_ARRAY(t->arena, int64_t, t->events.count + 1), live = 0, peak = 0;
    for (int i = 0; i < t->arrays.count; i++) {
        const Array *array = t->arrays.at[i];
        if (array->place.space != SPACE_ARENA || array->writer < 0) continue;
        changes[array->first] += array->place.bytes;
        changes[array->last + 1] -= array->place.bytes;
    }
    *time = 0;
    for (int i = 0; i < t->events.count; i++) {
        live += changes[i];
        if (live > peak) *time = i;
        peak = max64(peak, live);
    }
    return peak;
}

InstrList kernel_steps(Arena *arena, Instr *kernel) {
    InstrList steps = {0};
    PUSH(arena, steps, kernel);
    if (kernel->op == OP_WHILE) control_add_steps(arena, kernel, &steps);
    return steps;
}

bool kernel_has_code(const Instr *kernel) {
    return kernel->op == OP_WHILE || (kernel->op == OP_FUSION && !fusion_calls_library(kernel));
}
