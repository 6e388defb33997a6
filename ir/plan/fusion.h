/* What a fusion means to the passes after fusion and to the backend.
 *
 * Past the fusion pass, the entry and the computations of its loops and branches hold only parameter,
 * constant, tuple, get-tuple-element, bitcast, copy, while, conditional, custom-call, collectives and fusion.
 * A fusion is one kernel. Its operands and results are arrays in memory; with several results, its root is a
 * flat tuple. The layouts that count are those of the fusion's operands and of its own shape. Small constants
 * are copied into it. Its results are distinct instructions, and no operand occurs twice.
 *
 * Inside, an instruction is computed where it is used, by the element emitter, unless it is a stage. `kind=`
 * says which stages there are:
 *
 *   rows      maps and reductions over a tile of rows (rows.h)
 *   contract  one dot or convolution, its hero
 *   stream    contraction, softmax, contraction, or a chain (stream.h); the last of them is the hero
 *   scatter   one scatter      sort   one sort, topk or distribute      prefix   one prefix
 *
 * Any tree of maps may feed a hero. In a contract, stream or prefix fusion, maps may also follow it: each
 * result then reads the hero at one element only, through elementwise ops, reshapes and transposes that
 * agree on which, and perhaps last as the update of a dynamic-update-slice in place. The results of the other
 * kinds are the hero's.
 *
 * `in_place={...}` has, for each result, the operand whose buffer it must share, or -1. It is set for a
 * dynamic-update-slice or scatter result whose base is that operand. The kernel then touches only what
 * changes, and copy insertion sees to it that the base may be destroyed. A scatter without it starts by
 * computing its base. `reason="..."` says why the results are stored rather than fused further. */
#pragma once

#include "ir/index_map.h"
#include "ir/target.h"

typedef enum FusionKind {
    FUSION_ROWS,
    FUSION_CONTRACT,
    FUSION_STREAM,
    FUSION_SCATTER,
    FUSION_SORT,
    FUSION_PREFIX,
    FUSION_FOREIGN, /* XLA's, to be inlined */
} FusionKind;

FusionKind fusion_kind(const Instr *fusion);
const char *fusion_kind_name(FusionKind kind);
/* Of the fusion whose hero it is; rows if it is no hero, like a contraction with `place=registers`. */
FusionKind fusion_kind_around(const Instr *instr);
Computation *fusion_body(const Instr *fusion);
Instr *fusion_hero(const Instr *fusion); /* NULL for rows */
int fusion_result_count(const Instr *fusion);
Instr *fusion_result(const Instr *fusion, int result);     /* in the body */
int fusion_in_place(const Instr *fusion, int result);      /* the operand, or -1 */
bool fusion_is_workspace(const Instr *fusion, int result); /* memory for the kernel's own use */
int64_t fusion_workspace_bytes(const Instr *fusion);       /* of its last result, if that is one; else 0 */
/* A scalar result of a rows fusion that its first thread computes beforehand, from operands alone. */
bool fusion_is_rider(const Instr *fusion, int result);
/* Whether the result is a dynamic-update-slice of which only the update is written. */
bool fusion_updates_slice(const Instr *fusion, int result);

/* Refuses a body that breaks the rules above, with the reason. `in_place=` must name operands. */
MUST_USE Status fusion_check(Arena *scratch, const Instr *fusion);

/* Whether the op may follow a hero: each element of an operand lands in one element of its result. */
bool op_keeps_elements(Op op);
/* The element of `result` that is made from the hero's element `at`. */
Coord fusion_result_coord(const Mapper *mapper, const Instr *hero, const Instr *result, Coord at);

/* At [operand * results + result], whether the tiled kernel stays right if that result is given that
 * operand's buffer. The answer lives in `arena`. */
const bool *fusion_overwrites(Arena *arena, Arena *scratch, const Instr *fusion);

/* Wraps a `copy` between layouts in an untiled rows fusion, which replaces it. */
Instr *fusion_from_copy(Instr *copy);
