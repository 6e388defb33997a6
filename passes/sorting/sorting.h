/* What `sort-scatters` and `split-sorts` share. */
#pragma once

#include "ir/target.h"
#include "passes/rewrite/rewrite.h"

/* pieces.c: arithmetic on arrays of integers, and look-ups. */
Instr *build_filled(Builder *b, const Instr *like, int64_t number);
Instr *build_by(Builder *b, Op op, Instr *x, int64_t number); /* op(x, number) */
/* The rows of `x`, along its dimension 0, at a vector of positions, which are clamped. */
Instr *build_rows_at(Builder *b, Instr *x, Instr *positions);
