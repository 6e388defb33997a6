/* The rules of `simplify`. Each makes the graph smaller or moves it toward one normal form, so they end:
 * broadcasts move toward the root, and dimensions of size 1 out of computing ops and into reshapes. */
#pragma once

#include "passes/rewrite/rewrite.h"

/* One sweep with the exact rules, for a pass that needs a body in its plainest form. */
void simplify_computation(Computation *computation);
Rule simplify_element;

/* constants.c */
const void *splat_element(const Instr *instr); /* of a scalar constant or its broadcast, else NULL */
bool splat_is_real_zero(const Instr *instr);   /* of either sign */
bool splat_integer(const Instr *instr, int64_t *value);
Instr *fold_constant(Builder *b, Instr *instr, int64_t *budget); /* spends elements of the budget */
bool is_counting_iota(const Instr *instr); /* of integers, and too short to wrap around */
Rule simplify_constant;

/* duplicates.c. `seen` starts empty for each computation. */
Instr *find_duplicate(Table *seen, Text *key, Instr *instr);
void merge_equal_bodies(Module *module, Arena *scratch);

/* views.c */
Instr *build_squeezed(Builder *b, Instr *x);          /* without its dimensions of size 1 */
Dims squeezed_dimensions(Ints dims, Ints dimensions); /* their numbers after that */
Rule simplify_iota, simplify_broadcast, simplify_reshape, simplify_transpose, simplify_slice,
    simplify_reverse;
Rule simplify_pad, simplify_concatenate;

/* arithmetic.c */
Rule simplify_elementwise;
Instr *simplify_power(Builder *b, Instr *instr);

/* reductions.c */
Rule simplify_reduce, simplify_reduce_window, simplify_dot;

/* indexing.c */
Rule simplify_dynamic_slice, simplify_dynamic_update_slice, simplify_gather, simplify_scatter;
Rule sum_of_one_hot;

/* loops.c, sequences.c, branches.c */
Rule simplify_while, simplify_conditional;
Instr *simplify_sequences(Instr *loop);

/* control.c: a flat tuple that is read only by unpinned get-tuple-elements. */
bool is_read_by_element(const Instr *tuple);
/* Its one reader for each element, in `arena`; merges or adds readers as needed. */
Instr **element_readers(Arena *arena, Instr *tuple);
/* Drops the elements not to `keep` from its shape and renumbers the readers of the others. */
void keep_elements(Instr *tuple, Instr *const *readers, const bool *keep);
Instr *build_kept(Builder *b, Instr *const *values, int count, const bool *keep); /* a tuple of those */
bool is_free_to_repeat(const Instr *instr); /* a constant, an iota, or a broadcast of one */
Instr *build_repeated(Builder *b, const Instr *instr);
