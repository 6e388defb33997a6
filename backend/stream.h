/* What the stream kernels of both targets share: the way from scores to logits, and from sums to results. */
#pragma once

#include "backend/emitter.h"
#include "ir/plan/stream.h"

/* The logits as `type`, from each product's scores at the same place, which are `type` too. Keys past the end
 * are neutral. `clear` is the block's analysis if the key lies in one of its clear blocks, else NULL. */
Value emit_stream_logits(Emitter *e, const Stream *s, const KeyBlocks *clear, const Index *b,
                         const Index *query, const Index *key, Type type, const Value *scores);

/* Stores what the fusion makes of `value`, a `type` that has been divided by its row's sum. */
void emit_stream_result(Emitter *e, const Stream *s, const Index *b, const Index *query, const Index *w,
                        Type type, Value value);
