/* Runs passes: checks what each needs, times it, records what it gives, and names the pass that broke the
 * module. With HLOC_VERIFY set in the environment the module is verified after every pass, else after the
 * last. */
#include "passes/passes.h"
#include "passes/properties.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

/* Each row says why it goes there. */
static const Pass *const pipeline[] = {
    &inline_pass,             /* first: bitcasts need the layouts that it then drops */
    &partition_pass,          /* while the annotations are still on the ops they were written for */
    &expand_pass,             /* before simplify, which tidies what it builds */
    &simplify_pass,           /* before any decision is taken on the graph */
    &skip_fills_pass,         /* while each loop still updates its arrays once */
    &unroll_rotations_pass,   /* needs the trip counts that simplify finds */
    &sort_scatters_pass,      /* before the passes that cut up what it builds */
    &split_sorts_pass,        /* those of the scatters too */
    &split_reductions_pass,   /* so that the parts fuse with their neighbours like any rows */
    &chain_products_pass,     /* before anything is pinned, which would have to be stored */
    &align_contractions_pass, /* of the dots that are left */
    &split_contractions_pass, /* after, so that the runs share one copy */
    &fuse_pass,               /* decides what is stored */
    &assign_layouts_pass,     /* after fusion, since only stored values need one */
    &tile_pass,               /* needs to know which way memory runs */
    &carry_riders_pass,       /* once it is known which kernels have several tiles */
    &schedule_pass,           /* which copies are needed depends on the order */
    &insert_copies_pass,      /* after tiling, which decides what a kernel may overwrite */
    &recompute_pass,          /* copies take memory too */
    &merge_loops_pass,        /* once it is known what a loop runs, copies included */
    &assign_buffers_pass,     /* last: it needs every lifetime */
};

typedef LIST(const Pass *) PassList;

int pipeline_length(void) {
    return COUNT_OF(pipeline);
}

const Pass *pipeline_pass(int position) {
    return pipeline[position];
}

static Status find_pass(Arena *arena, const char *name, int *position) {
    const char **names = NEW_ARRAY(arena, const char *, pipeline_length());
    for (*position = 0; *position < pipeline_length(); ++*position) {
        names[*position] = pipeline[*position]->name;
        if (strcmp(name, names[*position]) == 0) return OK;
    }
    const char *near = nearest_word(name, names, pipeline_length());
    if (near) return input_error(NOWHERE, "there is no pass '%s'; did you mean '%s'?", name, near);
    return input_error(NOWHERE, "there is no pass '%s'; `hloc opt --list-passes` lists them", name);
}

static Status named_passes(Arena *arena, const char *list, PassList *passes) {
    char *rest = arena_printf(arena, "%s", list);
    for (char *name; (name = strtok_r(rest, ", ", &rest));) {
        int position;
        TRY(find_pass(arena, name, &position));
        PUSH(arena, *passes, pipeline[position]);
    }
    return OK;
}

/* Those after the last pass that has left its mark on the module. */
static Status remaining_passes(Arena *arena, unsigned properties, const char *stop_after, PassList *passes) {
    int first = 0, last = pipeline_length() - 1;
    if (stop_after) TRY(find_pass(arena, stop_after, &last));
    for (int i = 0; i < pipeline_length(); i++) {
        if (pipeline[i]->gives & ~properties) break;
        if (pipeline[i]->gives) first = i + 1;
    }
    for (int i = first; i <= last; i++) PUSH(arena, *passes, pipeline[i]);
    return OK;
}

static Status check_order(const Pass *pass, unsigned properties) {
    if (properties & pass->before)
        return input_error(NOWHERE, "pass '%s' cannot run on a module that has the property '%s'", pass->name,
                           property_name(properties & pass->before));
    unsigned missing = pass->needs & ~properties;
    for (int i = 0; i < pipeline_length(); i++)
        if (pipeline[i]->gives & missing)
            return input_error(NOWHERE, "pass '%s' needs the property '%s'; run '%s' before it", pass->name,
                               property_name(pipeline[i]->gives & missing), pipeline[i]->name);
    return OK;
}

/* The module was sound when the passes began, so a fault found now is hloc's. */
static Status verify_after(PassContext *context, const Module *module, const Pass *pass,
                           unsigned properties) {
    Status status = module_verify(module);
    /* The tiling pass and the backend both read every tiling, which checks it. */
    if (!status) status = properties_check(context, module, properties & ~(unsigned)TILED);
    if (status && status->kind == ERROR_INPUT) status->kind = ERROR_INTERNAL;
    return status_context(status, "after pass '%s'", pass->name);
}

static double now_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

Status pipeline_run(PassContext *context, Module *module, const PipelineRequest *request) {
    unsigned properties;
    if (request->passes && strcmp(request->passes, "none") == 0) {
        TRY(properties_read(module, &properties));
        const char *target = module_header(module, "target");
        bool foreign = target && strcmp(target, context->target->name) != 0;
        return properties_check(context, module, foreign ? 0 : properties);
    }
    TRY(properties_admit(context, module, &properties));

    PassList passes = {0};
    if (request->passes)
        TRY(named_passes(module->arena, request->passes, &passes));
    else
        TRY(remaining_passes(module->arena, properties, request->stop_after, &passes));

    bool verify_each = getenv("HLOC_VERIFY") != NULL;
    for (int i = 0; i < passes.count; i++) {
        const Pass *pass = passes.at[i];
        TRY(check_order(pass, properties));
        arena_reset(context->scratch);
        double start = now_seconds();
        Status status = pass->run(context, module);
        if (status)
            return status->kind == ERROR_INTERNAL ? status_context(status, "in pass '%s'", pass->name)
                                                  : status;
        double seconds = now_seconds() - start;
        properties |= pass->gives;
        properties_write(context, module, properties);
        if (request->observe) TRY(request->observe(request->context, pass, module, seconds));
        if (verify_each || i == passes.count - 1) TRY(verify_after(context, module, pass, properties));
    }
    arena_reset(context->scratch);
    return OK;
}
