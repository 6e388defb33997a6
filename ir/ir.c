/* Editing the graph. Every edit takes constant time, or time linear in what it touches. */
#include "ir/ir.h"

#include <ctype.h>
#include <string.h>

/* For the doubly linked lists of instructions and of computations. */
#define LINK(owner, node, before)                                                                            \
    do {                                                                                                     \
        (node)->next = (before);                                                                             \
        (node)->previous = (before) ? (before)->previous : (owner)->last;                                    \
        *((node)->previous ? &(node)->previous->next : &(owner)->first) = (node);                            \
        *((before) ? &(before)->previous : &(owner)->last) = (node);                                         \
    } while (0)
#define UNLINK(owner, node)                                                                                  \
    do {                                                                                                     \
        *((node)->previous ? &(node)->previous->next : &(owner)->first) = (node)->next;                      \
        *((node)->next ? &(node)->next->previous : &(owner)->last) = (node)->previous;                       \
    } while (0)

/* Modules */

Module *module_create(Arena *arena, const char *name) {
    Arena *own = arena_child(arena);
    Module *module = NEW(own, Module);
    *module = (Module){.arena = own, .name = arena_string(own, name), .names = {own}};
    return module;
}

/* The table of names holds, for each, the last suffix that was tried after it. */
static int *claim(Module *module, const char *name, size_t length, bool *was_free) {
    void **slot = table_slot(&module->names, name, length);
    *was_free = !*slot;
    if (!*slot) *slot = NEW(module->arena, int);
    return *slot;
}

void module_claim_name(Module *module, const char *name) {
    bool was_free;
    claim(module, name, strlen(name), &was_free);
}

static size_t without_suffix(const char *name, size_t length) {
    size_t end = length;
    while (end && isdigit((unsigned char)name[end - 1])) end--;
    return end > 1 && end < length && name[end - 1] == '.' ? end - 1 : length;
}

const char *module_unique_name(Module *module, const char *stem) {
    size_t length = strlen(stem);
    bool was_free;
    int *suffix = claim(module, stem, length, &was_free);
    if (was_free) return arena_string(module->arena, stem);
    /* What is made from `dot.3` is `dot.3.1`, and what is made from that is `dot.3.2`: names stay short. */
    size_t shorter = without_suffix(stem, length);
    if (without_suffix(stem, shorter) < shorter) {
        length = shorter;
        suffix = claim(module, stem, length, &was_free);
    }
    for (;;) {
        const char *name = arena_printf(module->arena, "%.*s.%d", (int)length, stem, ++*suffix);
        claim(module, name, strlen(name), &was_free);
        if (was_free) return name;
    }
}

const char *module_header(const Module *module, const char *name) {
    for (int i = 0; i < module->header.count; i++)
        if (strcmp(module->header.at[i].name, name) == 0) return module->header.at[i].value;
    return NULL;
}

void module_set_header(Module *module, const char *name, const char *value) {
    HeaderAttr attr = {arena_string(module->arena, name), arena_string(module->arena, value)};
    int at = 0;
    while (at < module->header.count && strcmp(module->header.at[at].name, name) != 0) at++;
    if (at == module->header.count) PUSH(module->arena, module->header, attr);
    module->header.at[at] = attr;
    if (value) return;
    module->header.count--;
    for (; at < module->header.count; at++) module->header.at[at] = module->header.at[at + 1];
}

typedef LIST(Computation *) ComputationList;
enum { UNSEEN, OPEN, DONE };

/* Appends to `order`, callees first, what `start` reaches and no earlier walk did. */
static void order_callees(Arena *scratch, Computation *start, char *state, ComputationList *order) {
    ComputationList stack = {0};
    PUSH(scratch, stack, start);
    while (stack.count) {
        Computation *top = stack.at[stack.count - 1];
        if (state[top->id] != UNSEEN) {
            stack.count--;
            if (state[top->id] == OPEN) PUSH(scratch, *order, top);
            state[top->id] = DONE;
            continue;
        }
        state[top->id] = OPEN;
        FOR_EACH_INSTR_BACKWARD (instr, top) {
            for (int i = 0; i < instr->attrs.count; i++) {
                Callees callees = attr_callees(&instr->attrs.at[i]);
                for (int j = 0; j < callees.count; j++)
                    if (state[callees.at[j]->id] == UNSEEN) PUSH(scratch, stack, callees.at[j]);
            }
        }
    }
}

void module_remove_dead_computations(Module *module) {
    Arena *scratch = arena_child(module->arena);
    char *live = NEW_ARRAY(scratch, char, module->id_limit);
    char *placed = NEW_ARRAY(scratch, char, module->id_limit);
    ComputationList order = {0};
    order_callees(scratch, module->entry, live, &order);
    order.count = 0;
    FOR_EACH_COMPUTATION (computation, module)
        if (live[computation->id]) order_callees(scratch, computation, placed, &order);
    module->first = module->last = NULL;
    Computation *end = NULL;
    for (int i = 0; i < order.count; i++) LINK(module, order.at[i], end);
    arena_destroy(scratch);
}

/* Computations */

Computation *computation_create(Module *module, const char *stem, Computation *before) {
    return computation_create_named(module, module_unique_name(module, stem), before);
}

Computation *computation_create_named(Module *module, const char *name, Computation *before) {
    Computation *computation = NEW(module->arena, Computation);
    computation->name = name;
    computation->id = module->id_limit++;
    computation->module = module;
    LINK(module, computation, before);
    return computation;
}

Computation *computation_clone(const Computation *computation) {
    Module *module = computation->module;
    Computation *itself = computation->previous ? computation->previous->next : module->first;
    Computation *clone = computation_create(module, computation->name, itself);
    clone->location = computation->location;
    Arena *scratch = arena_child(module->arena);
    Instr **clones = NEW_ARRAY(scratch, Instr *, computation->id_limit);
    InstrList operands = {0};
    FOR_EACH_INSTR (instr, computation) {
        operands.count = 0;
        for (int i = 0; i < instr->operand_count; i++)
            PUSH(scratch, operands, clones[instr->operands[i]->id]);
        clones[instr->id] = instr_clone(clone, NULL, instr, operands.at);
    }
    for (int i = 0; i < computation->parameters.count; i++)
        PUSH(module->arena, clone->parameters, clones[computation->parameters.at[i]->id]);
    if (computation->root) clone->root = clones[computation->root->id];
    arena_destroy(scratch);
    return clone;
}

static bool is_dead(const Instr *instr) {
    return instr->parent && !instr->use_count && instr->op != OP_PARAMETER && instr != instr->parent->root;
}

void computation_remove_dead_code(Computation *computation) {
    Arena *scratch = arena_child(computation->module->arena);
    InstrList work = {0};
    FOR_EACH_INSTR (instr, computation)
        if (is_dead(instr)) PUSH(scratch, work, instr);
    while (work.count) {
        Instr *instr = work.at[--work.count];
        if (!is_dead(instr)) continue;
        for (int i = 0; i < instr->operand_count; i++) PUSH(scratch, work, instr->operands[i]);
        instr_remove(instr);
    }
    arena_destroy(scratch);
}

void computation_sort(Computation *computation) {
    Arena *scratch = arena_child(computation->module->arena);
    char *state = NEW_ARRAY(scratch, char, computation->id_limit);
    InstrList stack = {0};
    FOR_EACH_INSTR_BACKWARD (instr, computation) PUSH(scratch, stack, instr);
    /* Moving each to the end once its operands are there leaves them in that order. */
    while (stack.count) {
        Instr *top = stack.at[stack.count - 1];
        if (state[top->id] != UNSEEN) {
            stack.count--;
            if (state[top->id] == OPEN) instr_move(top, NULL);
            state[top->id] = DONE;
            continue;
        }
        state[top->id] = OPEN;
        for (int i = top->operand_count - 1; i >= 0; i--) {
            Instr *operand = top->operands[i];
            ENSURE(operand->parent == computation && state[operand->id] != OPEN);
            if (state[operand->id] == UNSEEN) PUSH(scratch, stack, operand);
        }
    }
    arena_destroy(scratch);
}

void computation_renumber(Computation *computation) {
    computation->id_limit = 0;
    FOR_EACH_INSTR (instr, computation) instr->id = computation->id_limit++;
}

/* Instructions */

static void add_use(Instr *user, int slot) {
    Instr *operand = user->operands[slot];
    ENSURE(operand);
    Use *use = &user->operand_uses[slot];
    *use = (Use){user, slot, NULL, operand->uses};
    if (use->next) use->next->previous = use;
    operand->uses = use;
    operand->use_count++;
}

static void drop_use(Instr *user, int slot) {
    Instr *operand = user->operands[slot];
    Use *use = &user->operand_uses[slot];
    *(use->previous ? &use->previous->next : &operand->uses) = use->next;
    if (use->next) use->next->previous = use->previous;
    operand->use_count--;
}

Instr *instr_create_named(Computation *computation, Instr *before, const char *name, Op op,
                          const Shape *shape, int operand_count, Instr *const *operands) {
    ENSURE(!before || before->parent == computation);
    Instr *instr = NEW(computation->module->arena, Instr);
    *instr =
        (Instr){.op = op, .id = computation->id_limit++, .name = name, .shape = shape, .parent = computation};
    instr_set_operands(instr, operand_count, operands);
    LINK(computation, instr, before);
    return instr;
}

Instr *instr_create(Computation *computation, Instr *before, const char *stem, Op op, const Shape *shape,
                    int operand_count, Instr *const *operands) {
    const char *name = module_unique_name(computation->module, stem ? stem : op_name(op));
    return instr_create_named(computation, before, name, op, shape, operand_count, operands);
}

Instr *instr_clone(Computation *computation, Instr *before, const Instr *instr, Instr *const *operands) {
    Instr *clone = instr_create(computation, before, instr->name, instr->op, instr->shape,
                                instr->operand_count, operands);
    for (int i = 0; i < instr->attrs.count; i++) attr_set(clone, instr->attrs.at[i]);
    clone->parameter = instr->parameter;
    clone->literal = instr->literal;
    clone->location = instr->location;
    return clone;
}

Instr *instr_add_parameter(Computation *computation, const char *stem, const Shape *shape) {
    /* It follows the previous parameter, so that it comes before whatever may use it. */
    InstrList *parameters = &computation->parameters;
    Instr *before = parameters->count ? parameters->at[parameters->count - 1]->next : computation->first;
    Instr *instr = instr_create(computation, before, stem, OP_PARAMETER, shape, 0, NULL);
    instr->parameter = parameters->count;
    PUSH(computation->module->arena, *parameters, instr);
    return instr;
}

void instr_set_operand(Instr *instr, int slot, Instr *operand) {
    ENSURE(slot >= 0 && slot < instr->operand_count);
    drop_use(instr, slot);
    instr->operands[slot] = operand;
    add_use(instr, slot);
}

void instr_set_operands(Instr *instr, int count, Instr *const *operands) {
    Arena *arena = instr->parent->module->arena;
    for (int i = 0; i < instr->operand_count; i++) drop_use(instr, i);
    instr->operands = arena_copy(arena, operands, (size_t)count, sizeof(Instr *));
    instr->operand_uses = NEW_ARRAY(arena, Use, count);
    instr->operand_count = count;
    for (int i = 0; i < count; i++) add_use(instr, i);
}

bool instrs_contain(const InstrList *list, const Instr *instr) {
    for (int i = 0; i < list->count; i++)
        if (list->at[i] == instr) return true;
    return false;
}

void instr_replace_uses(Instr *instr, Instr *with) {
    if (instr == with) return;
    for (Use *use = instr->uses, *next; use; use = next) {
        next = use->next;
        if (use->user != with) instr_set_operand(use->user, use->slot, with);
    }
    if (instr->parent->root == instr) instr->parent->root = with;
}

void instr_move(Instr *instr, Instr *before) {
    if (instr == before) return;
    UNLINK(instr->parent, instr);
    LINK(instr->parent, instr, before);
}

void instr_remove(Instr *instr) {
    Computation *computation = instr->parent;
    ENSURE(computation && !instr->use_count);
    for (int i = 0; i < instr->operand_count; i++) drop_use(instr, i);
    InstrList *parameters = &computation->parameters;
    if (instr->parameter < parameters->count && parameters->at[instr->parameter] == instr) {
        parameters->count--;
        for (int i = instr->parameter; i < parameters->count; i++) {
            parameters->at[i] = parameters->at[i + 1];
            parameters->at[i]->parameter = i;
        }
    }
    UNLINK(computation, instr);
    instr->parent = NULL;
}
