/* `hloc tune`: a descent from the compiler's own tilings, by measurement.
 *
 * The state is the text of the tiled module. A trial makes one move, such as doubling the second extent of
 * the tile, in every kernel that allows it, runs the whole program and times each kernel. Kernels that gained
 * keep the move. So the number of trials does not grow with the program, and each kernel is timed in its real
 * company. */
#include <math.h>

#include "backend/key.h"
#include "frontend/cli/reference.h"
#include "passes/tiling/tiling.h"

enum { DEFAULT_REPEAT = 5, MAX_SWEEPS = 4 };
static const double least_gain = 0.03; /* less may be noise */

/* Equal kernels are compiled once, so they move together. */
typedef struct Family {
    const char *name; /* of the first */
    bool moves;
    double first_seconds, seconds, trial_seconds, run_seconds;
} Family;

typedef struct Tuner {
    Cli *cli;
    Source source;
    Run first; /* its results are those that every trial must give */
    Table families_by_name;
    LIST(Family *) families;
    int move_count;
    const char *text;
} Tuner;

typedef struct Trial {
    Cli cli; /* with an arena of its own */
    Source source;
    HostFile file;
} Trial;

static Status trial_begin(Tuner *t, const char *text, Trial *trial) {
    *trial = (Trial){*t->cli, t->source, {.data = (void *)text, .bytes = strlen(text)}};
    trial->cli.arena = arena_child(t->cli->arena);
    trial->source.file = &trial->file;
    return source_parse(&trial->cli, &trial->source, t->source.compilation->target.name);
}

static Family *family_named(const Tuner *t, const char *name) {
    return table_get(&t->families_by_name, name, strlen(name));
}

static void find_families(Tuner *t) {
    Arena *arena = t->cli->arena;
    Table by_key = {arena};
    FOR_EACH_COMPUTATION (computation, t->source.compilation->module) {
        FOR_EACH_INSTR (fusion, computation) {
            if (fusion->op != OP_FUSION || family_named(t, fusion->name)) continue;
            Text key = {arena};
            kernel_key(&key, fusion);
            void **family = table_slot(&by_key, key.chars, key.length);
            if (!*family) {
                *family = arena_copy(arena, &(Family){fusion->name, .seconds = INFINITY}, 1, sizeof(Family));
                PUSH(arena, t->families, *family);
            }
            *table_slot(&t->families_by_name, fusion->name, strlen(fusion->name)) = *family;
            t->move_count = (int)max64(t->move_count, tiling_move_count(fusion));
        }
    }
}

/* Makes the move in the families marked for it, and unmarks those that refuse; then `*text` is not valid. */
static Status make_move(Tuner *t, int move, const char **text) {
    Trial trial;
    TRY(trial_begin(t, t->text, &trial));
    Compilation *c = trial.source.compilation;
    PassContext context = {&c->target, &c->request.options, arena_child(c->arena), &c->warnings};
    FOR_EACH_COMPUTATION (computation, c->module) {
        FOR_EACH_INSTR (fusion, computation) {
            Family *family = fusion->op == OP_FUSION ? family_named(t, fusion->name) : NULL;
            if (family && family->moves) family->moves = tiling_move(&context, fusion, move);
            arena_reset(context.scratch);
        }
    }
    TRY(compilation_print(c));
    *text = arena_string(t->cli->arena, c->output.chars);
    arena_destroy(trial.cli.arena);
    return OK;
}

static void add_time(void *tuner, const hloc_kernel_report *kernel) {
    Family *family = family_named(tuner, kernel->name);
    if (family) family->run_seconds += kernel->seconds;
}

/* Leaves each family's least time in `trial_seconds`. */
static Status measure(Tuner *t, Source *source, Run *run) {
    int64_t repeat = run->repeat ? run->repeat : DEFAULT_REPEAT;
    run->repeat = 1;
    TRY(source_optimize(run->cli, source));
    TRY(source_emit(run->cli, source, EMIT_EXECUTABLE));
    TRY(run_open(run, source->compilation->output.chars, source->compilation->output.length));
    TRY(run_execute(run, 1));
    for (int64_t i = 0; i < repeat; i++) {
        for (int k = 0; k < t->families.count; k++) t->families.at[k]->run_seconds = 0;
        TRY(run_again(run));
        hloc_report(run->executable, run->context, add_time, t);
        for (Family **f = t->families.at; f < t->families.at + t->families.count; f++)
            (*f)->trial_seconds = i ? fmin((*f)->trial_seconds, (*f)->run_seconds) : (*f)->run_seconds;
    }
    return OK;
}

static Status run_trial(Tuner *t, const char *text, bool *agrees) {
    Trial trial;
    Run run;
    TRY(trial_begin(t, text, &trial));
    TRY(run_begin(&trial.cli, &run));
    TRY(measure(t, &trial.source, &run));
    const char *difference = results_difference(&run, &t->first, trial.source.compilation->module);
    if (difference)
        fprintf(stderr, "warning: a trial is dropped, since its results differ: %s\n", difference);
    *agrees = !difference;
    arena_destroy(trial.cli.arena);
    return OK;
}

static bool any_moves(const Tuner *t) {
    for (int i = 0; i < t->families.count; i++)
        if (t->families.at[i]->moves) return true;
    return false;
}

static Status try_move(Tuner *t, int move, bool *gained) {
    const char *text;
    bool agrees;
    for (int i = 0; i < t->families.count; i++) t->families.at[i]->moves = t->families.at[i]->seconds > 0;
    TRY(make_move(t, move, &text)); /* only to learn who allows it */
    if (!any_moves(t)) return OK;
    TRY(make_move(t, move, &text));
    TRY(run_trial(t, text, &agrees));
    for (Family **f = t->families.at; f < t->families.at + t->families.count; f++) {
        bool stayed = !(*f)->moves;
        (*f)->moves &=
            agrees && (*f)->trial_seconds > 0 && (*f)->trial_seconds < (*f)->seconds * (1 - least_gain);
        if (stayed || (*f)->moves) (*f)->seconds = fmin((*f)->seconds, (*f)->trial_seconds);
    }
    if (!any_moves(t)) return OK;
    *gained = true;
    return make_move(t, move, &t->text);
}

static void print_summary(const Tuner *t) {
    double before = 0, after = 0;
    fprintf(stderr, "%-32s %12s %12s\n", "kernel", "before, us", "after, us");
    for (Family *const *f = t->families.at; f < t->families.at + t->families.count; f++) {
        before += (*f)->first_seconds, after += (*f)->trial_seconds;
        if ((*f)->trial_seconds < (*f)->first_seconds * (1 - least_gain))
            fprintf(stderr, "%-32s %12.1f %12.1f\n", (*f)->name, 1e6 * (*f)->first_seconds,
                    1e6 * (*f)->trial_seconds);
    }
    fprintf(stderr, "%-32s %12.1f %12.1f\n", "all", 1e6 * before, 1e6 * after);
}

static Status begin(Tuner *t) {
    Cli *cli = t->cli;
    if (cli->operands.count == 1 && !cli->options[OPTION_RANDOM]) cli->options[OPTION_RANDOM] = "0";
    TRY(run_begin(cli, &t->first));
    if (t->first.device == DEVICE_SIM || t->first.device == DEVICE_REF)
        return cli_usage_error(cli, "%s says nothing about time; tune on cpu or cuda",
                               run_device_name(t->first.device));
    if (t->first.device == DEVICE_CUDA && !cli->options[OPTION_GPU]) cli->options[OPTION_GPU] = "0";
    TRY(source_read(cli, cli->operands.at[0], &t->source));
    TRY(source_parse(cli, &t->source, t->first.device == DEVICE_CPU ? "cpu" : NULL));
    Compilation *c = t->source.compilation;
    const char *properties = module_header(c->module, "properties");
    if (properties && strstr(properties, "scheduled"))
        return source_blame(
            cli, &t->source,
            input_error(
                NOWHERE,
                "this dump is planned past its tilings; tune the module, or a dump up to the pass 'tile'"));
    c->request.pipeline.stop_after = "tile";
    TRY(source_optimize(cli, &t->source));

    TRY(compilation_print(c));
    t->text = c->output.chars;
    find_families(t);
    c->request.pipeline.stop_after = NULL;
    TRY(measure(t, &t->source, &t->first));
    for (Family **f = t->families.at; f < t->families.at + t->families.count; f++)
        (*f)->first_seconds = (*f)->seconds = (*f)->trial_seconds;
    return OK;
}

static Status tune(Cli *cli) {
    Tuner t = {cli, .families_by_name = {cli->arena}};
    TRY(begin(&t));
    bool gained = true, agrees;
    for (int sweep = 0; gained && sweep < MAX_SWEEPS; sweep++) {
        gained = false;
        for (int move = 0; move < t.move_count; move++) TRY(try_move(&t, move, &gained));
    }
    TRY(run_trial(&t, t.text, &agrees));
    if (!agrees) return internal_error("the tuned module does not give the results of the original");
    if (!cli->options[OPTION_QUIET]) print_summary(&t);
    return cli_write(cli, cli->options[OPTION_OUTPUT] ? cli->options[OPTION_OUTPUT] : "-", t.text,
                     strlen(t.text));
}

const Subcommand tune_subcommand = {
    .name = "tune",
    .operands = "M.hlo [INPUT...] [OPTION...]",
    .summary = "Time other tilings on this machine, and write the best into the module",
    .examples = "  hloc tune model.hlo -o tuned.hlo\n"
                "  hloc tune model.hlo inputs.npz --library cublas --repeat 20 -o tuned.hlo\n",
    .groups = WRITES | RUNS | COMPILES,
    .min_operands = 1,
    .max_operands = -1,
    .run = tune,
};
