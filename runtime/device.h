/* Executables and contexts from the inside, and the few things that they ask of a device.
 * Device addresses travel as `void *`, also where the host cannot follow them. */
#pragma once

#include "runtime/host.h"
#include "runtime/image.h"

typedef struct Device Device;

struct hloc_executable {
    HostFile file; /* empty if the caller's memory is used in place */
    HloxImage image;
    hloc_array *arrays;             /* one for each of the image's */
    const hloc_array **array_list;  /* pointers to them, for custom calls */
    hloc_custom_call *custom_calls; /* one for each of the image's calls */
    uint32_t max_slots;             /* of any command */
    size_t scratch_bytes;           /* of each CPU thread */
    const Device *device;           /* null if only described */
    void *loaded;                   /* the device's own */
    void *constants;                /* on the device */
    int gpu;
};

/* What a run leaves for the report, for each command. */
typedef struct {
    uint64_t entries;   /* into the block that starts here, if data decides them */
    uint64_t odd_exits; /* from this loop, each with a copy back, if data decides them */
} CommandTally;

typedef struct {
    double seconds;
    hloc_counters counted;
    uint64_t self_counted[3]; /* summed; see HLOX_SELF_COUNTING */
} CommandProfile;

/* What the observer of a profiled run is told, before each launch and again when its results are complete. */
typedef struct {
    const HloxCommand *command;
    bool done;
    double start_seconds, seconds;
} Launched;

/* libhloc-ranks extends this. */
struct hloc_ranks {
    const hloc_executable *executable;
    hloc_error *(*run)(hloc_ranks *ranks, hloc_context *context, const HloxCommand *collective);
};

struct hloc_context {
    const hloc_executable *executable;
    void *state; /* the device's own */
    void *stream;
    hloc_ranks *ranks;
    int threads;
    void *arena;
    void **owned; /* device memory to free */
    size_t owned_count;

    void **leaves;     /* parameters, then results; a result with a donor uses the donor's entry */
    bool resolved;     /* `pointers` agree with `leaves` */
    void **pointers;   /* one for each slot */
    uint64_t bindings; /* a hash of `pointers` */
    void **arguments;  /* the pointers of the command at hand */

    CommandTally *tallies;
    CommandProfile *profiles;
    bool profiling;
    hloc_error *(*observer)(void *user, const Launched *launch); /* an error ends the run */
    void *observer_user;
};

struct Device {
    /* `unload` and `close` accept what a failed `load` or `open` left. */
    hloc_error *(*load)(hloc_executable *executable, const hloc_load_options *options);
    void (*unload)(hloc_executable *executable);
    hloc_error *(*allocate)(const hloc_executable *executable, size_t bytes, void **buffer);
    void (*free)(const hloc_executable *executable, void *buffer);

    hloc_error *(*open)(hloc_context *context);
    void (*close)(hloc_context *context);
    /* These two wait for the copy, and so for all earlier work. */
    hloc_error *(*write)(hloc_context *context, void *to, const void *from, size_t bytes);
    hloc_error *(*read)(hloc_context *context, void *to, const void *from, size_t bytes);

    /* Calls run_commands on the whole program, between whatever the device needs before and after. */
    hloc_error *(*run)(hloc_context *context);
    /* A launch or a gemm, on `context->arguments`. */
    hloc_error *(*launch)(hloc_context *context, const HloxCommand *command);
    hloc_error *(*copy)(hloc_context *context, void *to, const void *from, size_t bytes); /* null: zeros */
    /* Optional: runs some commands from `*next` on as a whole, and moves `*next` past them. */
    hloc_error *(*replay)(hloc_context *context, uint32_t *next);
    /* Optional: runs an even number of the first iterations of a loop of known trip count. */
    hloc_error *(*replay_trips)(hloc_context *context, uint32_t loop, uint64_t *done);
    /* Optional, around the work of a profiled command; without them the host's clock times it. */
    hloc_error *(*start_timer)(hloc_context *context);
    hloc_error *(*stop_timer)(hloc_context *context, CommandProfile *profile);
};

extern const Device cpu_device, cuda_device;

/* How many threads a context takes when asked for `wanted`; 0 asks for the default. */
int cpu_thread_count(const hloc_executable *executable, int wanted);

/* Runs the sibling commands [first, end). */
MUST_CHECK hloc_error *run_commands(hloc_context *context, uint32_t first, uint32_t end);
/* Runs `count` iterations of a loop, without its condition. */
MUST_CHECK hloc_error *run_trips(hloc_context *context, uint32_t loop, uint64_t count);

/* The entry of `context->leaves` that holds a leaf's buffer. */
static inline size_t leaf_entry(const hloc_executable *executable, hloc_role role, size_t leaf) {
    if (role == HLOC_PARAMETER) return leaf;
    size_t entry = executable->image.program->parameter_count + leaf;
    return executable->arrays[entry].donor < 0 ? entry : (size_t)executable->arrays[entry].donor;
}

static inline const char *role_name(hloc_role role) {
    return role == HLOC_PARAMETER ? "parameter" : "result";
}
