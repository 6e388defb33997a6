/* The end of a stream's tile, where its keys are split among blocks. */
#pragma once

#include "backend/nvptx/softmax.h"
#include "ir/plan/gpu/stream.h"

void store_partials(Emitter *e, const GpuStream *plan, const Softmax *s, const Index *split,
                    const Index *batch, const Index *first_query);
