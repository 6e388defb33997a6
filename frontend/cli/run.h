/* Running an executable from the command line. None of this needs the compiler, so `hloc run` and the
 * programs of `--emit program` share it. */
#pragma once

#include "frontend/cli/cli.h"
#include "runtime/device.h"

typedef enum RunDevice {
    DEVICE_AUTO,
    DEVICE_CPU,
    DEVICE_CUDA,
    DEVICE_SIM,
    DEVICE_REF,
    DEVICE_COUNT
} RunDevice;

/* A parameter or result that files hold: any but a token. */
typedef struct Leaf {
    hloc_array array; /* as the files hold it: under --raw, one dimension over the whole buffer */
    int number;       /* among all leaves of its role */
    const void *values;
} Leaf;

typedef LIST(Leaf) LeafList;

typedef struct Run Run;

struct Run {
    Cli *cli;
    RunDevice device;
    int chip; /* that --target names, which the simulator then is; or 0 */
    bool raw;
    int64_t repeat; /* 0 without --repeat */
    int64_t threads, gpu;
    LeafList parameters, results;
    bool *donated; /* by the number of a parameter leaf */
    hloc_executable *executable;
    hloc_context *context;
    hloc_ranks **ranks; /* null in a run of one process */
    int rank;
    double compile_seconds; /* 0 if an executable was loaded */
    double load_seconds;
    LIST(double) seconds;
    Text trace;
    double trace_start;
    /* If set, called before and after each launch of the profiled run. */
    Status (*inspect)(Run *run, const HloxCommand *command, bool done);
    void *inspector;
};

/* execute.c */
MUST_USE Status run_begin(Cli *cli, Run *run); /* reads the options */
const char *run_device_name(RunDevice device);
void run_add_leaf(Run *run, LeafList *leaves, int number, const hloc_array *array);
MUST_USE Status run_load(Run *run, const void *data, size_t bytes, const hloc_load_options *options);
/* Loads the executable on the run's device, or under `auto` on the one that it was compiled for. */
MUST_USE Status run_open(Run *run, const void *data, size_t bytes);
/* Reads the inputs, runs, and reads the results back. */
MUST_USE Status run_execute(Run *run, int first_input_operand);
/* One more profiled run, on the original inputs. */
MUST_USE Status run_again(Run *run);
/* Writes or prints the results and the reports. */
MUST_USE Status run_finish(Run *run);

/* inputs.c: fills in each parameter's values, from the operands or from --random. */
MUST_USE Status inputs_read(Run *run, int first_operand);
/* The same for those parameters only that the keys of one file name. */
MUST_USE Status inputs_read_some(Run *run, const char *path);
const char *leaf_shape_text(Arena *arena, const char *type, int rank, const int64_t *dims);

/* ranks.c. The first two do nothing for a program of one rank. */
MUST_USE Status ranks_check(Run *run); /* before loading; also picks this rank's GPU */
MUST_USE Status ranks_join(Run *run);
int ranks_started(void);
void leaf_make_whole(Leaf *leaf);
MUST_USE Status leaf_keep_shard(Run *run, Leaf *leaf); /* the reverse, with a copy of its values */
MUST_USE Status ranks_collect(Run *run);               /* and leaves the other ranks */

/* results.c */
MUST_USE Status results_write(Run *run, const char *path);
void results_print(Run *run);

/* report.c */
MUST_USE Status report_write(Run *run);
void report_print(Run *run);

/* watch.c: the observer of the profiled run, for --trace, --stop-on-nan and `inspect`. */
MUST_USE Status watch_profile(Run *run);

static inline int leaf_element_bytes(const hloc_array *array) {
    return (array->bits + 7) / 8;
}

static inline uint64_t leaf_value_bytes(const hloc_array *array) {
    return array->element_count * (uint64_t)leaf_element_bytes(array);
}
