/* The parts of the split-reductions pass. */
#pragma once

#include "ir/build.h"
#include "ir/index_map.h"
#include "ir/target.h"

/* dots.c: contractions that are better off without matrix tiles. */
bool reuses_little(Instr *dot);
Instr *dot_as_reduce(Instr *dot);
bool is_like_window(const Target *target, Instr *convolution);

/* order.c: bodies that notice in which order the elements come. These take a reduce or a prefix. */
bool may_regroup(Arena *scratch, Instr *instr);
Instr *reduce_in_order(Instr *reduce);
void prefer_first_nan(Instr *reduce);

/* symmetry.c: whether it is proved that the body's two sides may trade places. */
bool reducer_commutes(Arena *scratch, const Computation *body);

/* A reduce of `inputs`, inits last, with the body of `like`. */
Instr *reduce_like(Builder *b, const Instr *like, Instr **inputs, Ints dimensions);

/* prefixes.c: what replaces a prefix that is better cut into parts, or NULL. */
Instr *split_prefix(const Target *target, Instr *prefix);
