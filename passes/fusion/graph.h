/* What the steps of the fusion pass know about one computation.
 *
 * Each instruction has a role. `choose_stages` decides which values are worth a loop of their own, and leaves
 * the rest to be computed wherever they are used. `merge_stages` gathers the stages into groups that can
 * share a tile. `outline_groups` makes a fusion of each group. */
#pragma once

#include "ir/plan/fusion.h"
#include "ir/plan/links.h"
#include "passes/cost.h"
#include "passes/pipeline.h"

/* The most instructions in a kernel, counted once for each index at which they are computed. It bounds the
 * emitter's recursion, the kernel's parameters, and the time that LLVM takes. */
enum { KERNEL_BUDGET = 400 };

typedef enum Role {
    ROLE_INLINED,
    ROLE_STAGE,
    ROLE_LEAF,    /* an element of a stage's tuple */
    ROLE_OUTSIDE, /* stays as it is: a parameter, a loop, a large constant */
} Role;

enum { MAX_INPUTS = 6 };

/* What it takes to compute a value afresh from the values that will probably be stored. */
typedef struct Recipe {
    double work; /* for each element */
    double input_bytes;
    int input_count;
    struct {
        const Instr *value;
        double bytes;
    } inputs[MAX_INPUTS];
    bool follows_contraction; /* it could be computed as a contraction's results are made */
} Recipe;

typedef struct Group Group;
typedef LIST(Group *) GroupList;

typedef struct Node {
    Role role;
    FusionKind kind;
    const char *reason; /* why it is a stage */
    bool in_place;
    bool in_stream; /* between the two contractions of a stream */
    Instr *updater; /* the stage that destroys this value, or NULL */
    Recipe recipe;

    /* Of a stage, once all are chosen. */
    SourceList sources;
    InstrList inlined;
    Group *group;
    Links rows;        /* from the domain of its group's first stage to its own */
    bool counted;      /* a mark for one search */
    const char *apart; /* why a user is in another kernel */
    bool exported;     /* of a stage or leaf: it is a result of its fusion */
} Node;

struct Group {
    Group *merged_into;
    InstrList stages; /* none for an instruction that stays outside */
    FusionKind kind;
    Links rows; /* the digits of the first stage's domain that all stages share */
    Cost cost;
    int size;
    GroupList users; /* some may since have been merged */
    int64_t level;   /* below that of every user */
    int visited;
    bool has_ranges; /* it computes a reduce-range */
};

typedef struct Graph {
    const Target *target;
    const Options *options;
    Arena *arena;
    Computation *computation;
    Node *nodes; /* by id; ids rise along the computation */
    int node_count;
} Graph;

static inline Node *node_of(const Graph *graph, const Instr *instr) {
    return &graph->nodes[instr->id];
}

/* The stage or outside instruction that a source comes from. */
static inline Instr *owner_of(const Graph *graph, Instr *value) {
    return node_of(graph, value)->role == ROLE_LEAF ? value->operands[0] : value;
}

bool is_stored(void *graph, const Instr *instr);
void store_value(Graph *graph, Instr *instr, const char *reason);

void assign_roles(Graph *graph); /* those that leave no choice; recipes; updates in place */
/* Whether computing the value `times` over, in `kernels` kernels, beats storing it. */
bool worth_repeating(const Graph *graph, const Instr *instr, double times, int kernels);
void choose_stages(Graph *graph);
void merge_stages(Graph *graph);
void outline_groups(Graph *graph);

void set_library_dots_apart(Graph *graph);
void outline_library_dots(Computation *computation);
