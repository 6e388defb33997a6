/* Editing the flat tuples that go into and come out of loops and branches. */
#include "passes/simplify/simplify.h"

bool is_read_by_element(const Instr *tuple) {
    if (!shape_is_tuple(tuple->shape) || tuple == tuple->parent->root) return false;
    for (int i = 0; i < tuple->shape->count; i++)
        if (shape_is_tuple(tuple->shape->elements[i])) return false;
    FOR_EACH_USE (use, tuple)
        if (!is_op(use->user, OP_GET_TUPLE_ELEMENT)) return false;
    return true;
}

/* The readers move up to the tuple, so that any of them can stand in for another. */
Instr **element_readers(Arena *arena, Instr *tuple) {
    Instr **readers = NEW_ARRAY(arena, Instr *, tuple->shape->count);
    for (Use *use = tuple->uses, *next; use; use = next) {
        Instr *reader = use->user, **first = &readers[attr_int(reader, ATTR_INDEX, 0)];
        next = use->next;
        if (*first) {
            instr_replace_uses(reader, *first);
            instr_remove(reader);
        } else {
            *first = reader;
        }
    }
    for (int i = tuple->shape->count; i-- > 0;) {
        if (!readers[i]) readers[i] = build_element(&(Builder){tuple->parent, tuple->next, tuple}, tuple, i);
        instr_move(readers[i], tuple->next);
    }
    return readers;
}

void keep_elements(Instr *tuple, Instr *const *readers, const bool *keep) {
    Arena *arena = tuple->parent->module->arena;
    const Shape **elements = NEW_ARRAY(arena, const Shape *, tuple->shape->count);
    int count = 0;
    for (int i = 0; i < tuple->shape->count; i++) {
        if (!keep[i] && readers[i]->parent) instr_remove(readers[i]);
        if (!keep[i]) continue;
        if (readers[i]->parent) attr_set_int(readers[i], ATTR_INDEX, count);
        elements[count++] = tuple->shape->elements[i];
    }
    tuple->shape = shape_tuple(arena, count, elements);
}

Instr *build_kept(Builder *b, Instr *const *values, int count, const bool *keep) {
    InstrList kept = {0};
    for (int i = 0; i < count; i++)
        if (keep[i]) PUSH(builder_arena(b), kept, values[i]);
    return build_tuple(b, kept.count, kept.at);
}

bool is_free_to_repeat(const Instr *instr) {
    if (is_op(instr, OP_BROADCAST)) instr = instr->operands[0];
    return (is_op(instr, OP_CONSTANT) && !shape_is_tuple(instr->shape)) || is_op(instr, OP_IOTA);
}

Instr *build_repeated(Builder *b, const Instr *instr) {
    Instr **operands = NEW_ARRAY(builder_arena(b), Instr *, instr->operand_count);
    for (int k = 0; k < instr->operand_count; k++) operands[k] = build_repeated(b, instr->operands[k]);
    return instr_clone(b->computation, b->before, instr, operands);
}
