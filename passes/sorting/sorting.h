/* What `sort-scatters` and `split-sorts` share. */
#pragma once

#include "passes/pipeline.h"
#include "passes/rewrite/rewrite.h"

/* pieces.c: builders. */
Instr *build_filled(Builder *b, const Instr *like, int64_t number);
Instr *build_by(Builder *b, Op op, Instr *x, int64_t number); /* op(x, number) */
/* The rows of `x`, along its dimension 0, at a vector of positions, which are clamped. */
Instr *build_rows_at(Builder *b, Instr *x, Instr *positions);
/* A stable sort along the last dimension, by the bits that `mask` leaves of the first operand. */
Instr *build_sort_by_first(Builder *b, InstrList operands, int64_t mask);
/* Scatters integer updates [tile, n, column] to the rows that keys [tile, n] name of a base [tile, row,
 * column], each tile in a GPU's scratch. */
Instr *build_tally(Builder *b, Instr *base, Instr *keys, Instr *updates, Computation *body);

/* Rewrites every computation with `rules`, which get the context, and sees through the tuples that they make.
 */
void rewrite_module(PassContext *context, Module *module, RuleSet *rules);
