/* The IR: a module of computations, each a list of instructions in SSA form, operands before their users.
 * The module's arena owns everything. Removed instructions are unlinked and left where they lie. */
#pragma once

#include "ir/shape.h"

typedef struct Instr Instr;
typedef struct Computation Computation;
typedef struct Module Module;
typedef LIST(Instr *) InstrList;

/* Ops. `prefix` is hloc's own: the inclusive running reduction of N arrays along `dimensions={d}`, from the
 * far end if `is_reverse`; it has reduce's operands and body, and results shaped like its inputs. So is
 * `reduce-range(N arrays, N bases, starts, ends)`: row r of a result is that of its base, combined in order
 * with the rows of its array from starts[r] to before ends[r], both clamped. Rows lie along dimension 0.
 *
 * A sort with `stretch=S` sorts each S elements of a line alone. `distribute(N arrays, digits, counts)` is a
 * stable sort of lines, along dimension 1 of two, by u8 digits. It is promised that counts[line, digit, p] of
 * them lie in the first p + 1 stretches; for the last digit, that any number does. */

enum { VARIADIC = -1, RADIX = 256 };
enum { MAX_CALL_DEPTH = 256 }; /* the verifier's limit on computations that call one another */

typedef enum Trait {
    ELEMENTWISE = 1 << 0, /* once expanded, all operands have the result's dimensions */
    COMMUTATIVE = 1 << 1,
    EXPENSIVE = 1 << 2,  /* worth storing rather than computing twice */
    MOVES_DATA = 1 << 3, /* each result element is an element of an operand */
    VIEW = 1 << 4,       /* of its one operand, at an index that no data decides */
    HAS_BODY = 1 << 5,   /* applies a computation to scalars */
    CONTRACTS = 1 << 6,
    CONTROL = 1 << 7,
    EXPANDED = 1 << 8, /* rewritten into the core before fusion */
    SORTS = 1 << 9,
} Trait;

typedef enum Op {
#define OP(id, spelling, arity, rule, traits) OP_##id,
#include "ir/ops.def"
#undef OP
    OP_COUNT
} Op;

const char *op_name(Op op);
int op_arity(Op op);
bool op_has(Op op, unsigned traits); /* any of them */

/* Attributes. */

typedef enum AttrId {
#define ATTR(id, spelling, form) ATTR_##id,
#include "ir/attrs.def"
#undef ATTR
    ATTR_COUNT
} AttrId;

typedef enum AttrForm {
    FORM_INT,          /* integer */
    FORM_BOOL,         /* integer */
    FORM_REAL,         /* real */
    FORM_INTS,         /* ints */
    FORM_SLICE,        /* ints: start, limit, stride of each dimension */
    FORM_PADDING,      /* ints: low, high, interior of each dimension */
    FORM_WORD,         /* text */
    FORM_STRING,       /* text, without quotes or escapes */
    FORM_RAW,          /* text, as it was written */
    FORM_WINDOW,       /* window */
    FORM_DIM_LABELS,   /* labels */
    FORM_LAYOUT,       /* layout */
    FORM_COMPUTATION,  /* callees, one */
    FORM_COMPUTATIONS, /* callees */
} AttrForm;

typedef struct WindowDim {
    int64_t size, stride, pad_low, pad_high, base_dilation, window_dilation;
    bool reversed;
} WindowDim;

typedef struct Window {
    int rank;
    const WindowDim *dims;
} Window;

typedef struct DimLabels {
    int spatial_count;
    int input_batch, input_feature, input_spatial[MAX_RANK];
    int kernel_input, kernel_output, kernel_spatial[MAX_RANK];
    int output_batch, output_feature, output_spatial[MAX_RANK];
} DimLabels;

typedef struct Callees {
    int count;
    Computation **at;
} Callees;

typedef struct Attr {
    AttrId id;
    union {
        int64_t integer;
        double real;
        Ints ints;
        const char *text;
        Window window;
        const DimLabels *labels;
        const Layout *layout;
        Callees callees;
    };
} Attr;

/* The graph. */

typedef struct Use {
    Instr *user;
    int slot; /* which of the user's operands */
    struct Use *previous, *next;
} Use;

struct Instr {
    Op op;
    int id; /* unique in its computation and below its `id_limit`, to index side tables */
    const char *name;
    const Shape *shape;
    int operand_count;
    Instr **operands; /* changed only through the functions below */
    Use *operand_uses;
    Use *uses; /* one for each operand slot that holds this; being the root is not a use */
    int use_count;
    LIST(Attr) attrs;    /* sorted by id */
    int parameter;       /* a parameter's number */
    const void *literal; /* a constant's elements as on the host, row-major whatever its layout */
    Location location;
    Computation *parent; /* NULL once removed */
    Instr *previous, *next;
};

struct Computation {
    const char *name;
    int id; /* below the module's `id_limit` */
    Instr *first, *last, *root;
    InstrList parameters; /* by number */
    int id_limit;
    Location location;
    Module *module;
    Computation *previous, *next;
};

/* From `input_output_alias`: the result's leaf may overwrite the parameter's leaf. */
typedef struct Alias {
    int result_leaf, parameter, parameter_leaf;
} Alias;

/* A header attribute that has no field here, as written. Passes keep their facts in these. */
typedef struct HeaderAttr {
    const char *name, *value;
} HeaderAttr;

struct Module {
    Arena *arena;
    const char *name;
    Computation *first, *last, *entry; /* callees before their callers */
    int id_limit;
    /* The entry's binding layouts: from `entry_computation_layout`, else from its parameters and root as
     * parsed. Every array leaf has a layout. No pass changes their structure. */
    LIST(const Shape *) parameter_shapes;
    const Shape *result_shape;
    LIST(Alias) aliases;
    LIST(HeaderAttr) header;
    const char *frames; /* the stack-frame tables (FileNames and so on) as written, or NULL */
    Location location;  /* of the header */
    Table names;        /* every name in use, so that new ones are unique in the module */
};

/* The current instruction, but not its successor, may be removed in the loop's body. */
#define FOR_EACH_INSTR(instr, computation)                                                                   \
    for (Instr *instr = (computation)->first, *instr##_next; (instr) && (instr##_next = (instr)->next, 1);   \
         (instr) = instr##_next)
#define FOR_EACH_INSTR_BACKWARD(instr, computation)                                                          \
    for (Instr *instr = (computation)->last, *instr##_next;                                                  \
         (instr) && (instr##_next = (instr)->previous, 1); (instr) = instr##_next)
#define FOR_EACH_USE(use, instr) for (Use *use = (instr)->uses; use; (use) = (use)->next)
#define FOR_EACH_COMPUTATION(computation, module)                                                            \
    for (Computation *computation = (module)->first; computation; (computation) = (computation)->next)

/* The module lives in a child of `arena`. */
Module *module_create(Arena *arena, const char *name);
const char *module_unique_name(Module *module, const char *stem);  /* `stem` if it is free, else `stem.N` */
void module_claim_name(Module *module, const char *name);          /* no new name will be this one */
const char *module_header(const Module *module, const char *name); /* NULL if absent */
void module_set_header(Module *module, const char *name, const char *value); /* NULL removes it */
void module_remove_dead_computations(Module *module); /* also restores callees before callers */

/* Goes before `before` in the module's list, or last if that is NULL. */
Computation *computation_create(Module *module, const char *stem, Computation *before);
Computation *computation_create_named(Module *module, const char *name, Computation *before); /* as it is */
Computation *computation_clone(const Computation *computation); /* goes next to it, and shares its callees */
void computation_remove_dead_code(Computation *computation);    /* keeps parameters */
void computation_sort(Computation *computation);     /* restores operands before users, moving little */
void computation_renumber(Computation *computation); /* makes ids 0, 1, 2, ... in list order */

bool instrs_contain(const InstrList *list, const Instr *instr);

/* A new instruction before `before`, or last if that is NULL. `stem` NULL names it after its op. */
Instr *instr_create(Computation *computation, Instr *before, const char *stem, Op op, const Shape *shape,
                    int operand_count, Instr *const *operands);
/* The same with exactly this name, which only has to be unique in the computation. It is not copied. */
Instr *instr_create_named(Computation *computation, Instr *before, const char *name, Op op,
                          const Shape *shape, int operand_count, Instr *const *operands);
/* With `instr`'s attributes, literal and location, and a name made from its name. Not for parameters. */
Instr *instr_clone(Computation *computation, Instr *before, const Instr *instr, Instr *const *operands);
Instr *instr_add_parameter(Computation *computation, const char *stem,
                           const Shape *shape); /* numbered next */
void instr_set_operand(Instr *instr, int slot, Instr *operand);
void instr_set_operands(Instr *instr, int count, Instr *const *operands);
void instr_replace_uses(Instr *instr, Instr *with); /* also as the root; spares the uses by `with` itself */
void instr_move(Instr *instr, Instr *before);       /* within its computation; NULL: to the end */
void instr_remove(Instr *instr);                    /* it must have no uses; later parameters move down */

/* Absent attributes read as `otherwise`, as empty, or as NULL. */
const Attr *attr_find(const Instr *instr, AttrId id);
int64_t attr_int(const Instr *instr, AttrId id, int64_t otherwise);
Ints attr_ints(const Instr *instr, AttrId id);
const char *attr_text(const Instr *instr, AttrId id);
bool attr_is(const Instr *instr, AttrId id, const char *word);
Window attr_window(const Instr *instr);
Computation *attr_callee(const Instr *instr, AttrId id);
Callees attr_callees(const Attr *attr); /* none unless its form holds computations */
const char *attr_name(AttrId id);
AttrForm attr_form(AttrId id);

/* These copy ints, text, windows and lists of callees into the module. */
void attr_set(Instr *instr, Attr attr);
void attr_set_int(Instr *instr, AttrId id, int64_t value);
void attr_set_ints(Instr *instr, AttrId id, Ints value);
void attr_set_text(Instr *instr, AttrId id, const char *value);
void attr_set_callee(Instr *instr, AttrId id, Computation *value);
void attr_remove(Instr *instr, AttrId id);

/* Checks operands and attributes, and gives the shape they imply, without layouts. Where they leave a part
 * open, such as a reshape's dimensions or a dot's type, `instr->shape` supplies it. */
MUST_USE Status infer_shape(Arena *arena, const Instr *instr, const Shape **shape);
MUST_USE Status module_verify(const Module *module);
/* An input error at the instruction; the message continues "OP 'NAME' ". */
MUST_USE Status instr_error(const Instr *instr, const char *format, ...) PRINTF_LIKE(2);
void module_print(Text *out, const Module *module);
void instr_print(Text *out, const Instr *instr);       /* one line, without indent or newline */
void instr_print_brief(Text *out, const Instr *instr); /* without metadata or large literals */
void attr_print_value(Text *out, const Attr *attr);
