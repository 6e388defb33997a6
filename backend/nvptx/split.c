/* An f32 has 24 significant bits and a bf16 has 8, so three bf16 pieces add up to an f32 exactly, and their
 * products with a bf16 are exact too. Only below 2^-110 do a number's last bits fall under bf16's range.
 *
 * Each piece is cut from a hair less than what is left. So all three have the number's sign and none is zero
 * unless it is, which keeps the product with an infinity from becoming a NaN. */
#include "backend/nvptx/pipeline.h"

#include <float.h>

static Value leading_piece(Emitter *e, Value x) {
    Value largest = emit_number(e, TYPE_F32, FLT_MAX), lowest = emit_number(e, TYPE_F32, -FLT_MAX);
    x = emit_binary(e, OP_MULTIPLY, TYPE_F32, x, emit_number(e, TYPE_F32, 1 - FLT_EPSILON / 2));
    x = emit_binary(e, OP_MAXIMUM, TYPE_F32, emit_binary(e, OP_MINIMUM, TYPE_F32, x, largest), lowest);
    Value bits = LLVMBuildBitCast(e->builder, x, integer_type(e, 32, 1), "");
    return LLVMBuildBitCast(e->builder, LLVMBuildAnd(e->builder, bits, emit_integer(e, 32, -(1 << 16)), ""),
                            LLVMTypeOf(x), "");
}

/* Gives one word of each piece's fragment. The smallest comes first, to be added first. */
static void split_pair(Emitter *e, Value pair, Value *words) {
    Value rest[] = {emit_lanes(e, pair, 0, 1), emit_lanes(e, pair, 1, 1)};
    for (ptrdiff_t piece = SPLIT_PIECES - 1; piece >= 0; piece--) {
        Value taken[] = {rest[0], rest[1]};
        for (int i = 0; i < 2 && piece > 0; i++) {
            taken[i] = leading_piece(e, rest[i]);
            rest[i] = emit_binary(e, OP_SUBTRACT, TYPE_F32, rest[i], taken[i]);
        }
        Value halves = LLVMBuildBitCast(e->builder, emit_join(e, 2, taken), integer_type(e, 16, 4), "");
        words[piece * FRAGMENT_WORDS] = LLVMBuildBitCast(
            e->builder, emit_permute(e, halves, NULL, 2, (int[]){1, 3}), integer_type(e, 32, 1), "");
    }
}

Value *split_fragments(Emitter *e, const Product *p, Operand tile) {
    IndexPool *pool = e->pool;
    int step = engine_depth(p->crew->engine, p->crew->input), steps = tile.feed->depth / step;
    Value *fragments = NEW_ARRAY(e->arena, Value, p->row_blocks * steps * SPLIT_PIECES * FRAGMENT_WORDS),
          *words = fragments;
    const Index *pair = index_scale_add(pool, index_mod(pool, p->worker.lane, QUAD), 2, index_lane(pool, 2));
    for (int n = 0; n < p->row_blocks * steps; n++, words += (ptrdiff_t)SPLIT_PIECES * FRAGMENT_WORDS) {
        for (int w = 0; w < FRAGMENT_WORDS; w++) {
            const Index *k = index_offset(pool, pair, n % steps * step + w / 2 * step / 2);
            split_pair(e, operand_load(e, tile, product_row(e, p, n / steps, w % 2), k), words + w);
        }
    }
    return fragments;
}

Value *split_sums(Emitter *e, const Product *p) {
    int pairs = p->row_blocks * p->column_blocks * 2;
    Value *fragments = NEW_ARRAY(e->arena, Value, pairs * SPLIT_PIECES);
    for (int n = 0; n < pairs; n++) {
        int block = n / 2, word = n / FRAGMENT_WORDS * SPLIT_PIECES * FRAGMENT_WORDS + n % FRAGMENT_WORDS;
        split_pair(e, product_pair(e, p, block / p->column_blocks * 2 + n % 2, block % p->column_blocks),
                   fragments + word);
    }
    return fragments;
}
