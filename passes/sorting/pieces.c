#include "passes/sorting/sorting.h"

Instr *build_filled(Builder *b, const Instr *like, int64_t number) {
    return build_spread(b, build_integer(b, like->shape->type, number), shape_dims(like->shape));
}

Instr *build_by(Builder *b, Op op, Instr *x, int64_t number) {
    bool neutral =
        op == OP_MULTIPLY || op == OP_DIVIDE ? number == 1 : op != OP_AND && op != OP_REMAINDER && !number;
    return neutral ? x : build_binary(b, op, x, build_filled(b, x, number));
}

Instr *build_rows_at(Builder *b, Instr *x, Instr *positions) {
    Dims sizes = dims_copy(shape_dims(x->shape)), others = dims_except(x->shape->rank, INTS(0));
    sizes.at[0] = 1;
    Attr attrs[] = {{ATTR_OFFSET_DIMS, .ints = ints_of(&others)},
                    {ATTR_COLLAPSED_SLICE_DIMS, .ints = INTS(0)},
                    {ATTR_START_INDEX_MAP, .ints = INTS(0)},
                    {ATTR_INDEX_VECTOR_DIM, .integer = 1},
                    {ATTR_SLICE_SIZES, .ints = ints_of(&sizes)}};
    return build(b, OP_GATHER, NULL, 2, (Instr *[]){x, positions}, COUNT_OF(attrs), attrs);
}
