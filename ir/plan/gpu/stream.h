/* The tiling of a stream fusion on a GPU. Besides the attributes of crew.h:
 *
 *   tile={queries,keys}
 *   stages=N      tiles of the keys, and of the values, in shared memory
 *   overlap=true  with wgmma, one block of keys is weighed while the last one's values are mixed
 *   blocks=N      of the grid; they take the tiles of queries in turn
 *   group=2       two at a time, one from each end, which under a causal mask see a fixed number of keys
 *   splits=N      blocks share the keys that a tile sees. They leave partial results in the fusion's
 *                 workspace, and a second launch combines those */
#pragma once

#include "ir/plan/gpu/crew.h"
#include "ir/plan/stream.h"

enum { RING_Q, RING_K, RING_V, STREAM_RINGS };
enum { PARTIALS_AT_ONCE = 8, MAX_SPLITS = PARTIALS_AT_ONCE * WARP_THREADS };

typedef struct GpuStream {
    const Stream *stream;
    Crew crew;
    int queries, keys, width; /* of a tile, which covers the whole width */
    int ring_count;           /* a reduce has no values */
    Ring rings[STREAM_RINGS]; /* those of queries and keys have a feed for each product */
    Drain drain;
    int group;
    bool overlaps;
    int splits, partial_columns, combining_lanes;
    int64_t query_blocks, tiles; /* a tile for each split */
    Launch launch;
} GpuStream;

/* The type that both contractions' operands are brought to. */
Type gpu_stream_operand_type(const Stream *stream);
int gpu_stream_pieces(const Stream *stream); /* into which the hero's lhs is split */
bool gpu_stream_supported(const Stream *stream);
/* One warp would do a block's multiply-adds, for scores that are small enough to store. */
bool gpu_stream_starves(const Stream *stream);
/* A block that takes several tiles loads the next queries early, if they are small. */
int gpu_stream_query_stages(const Target *target, int64_t tile_bytes, bool resident);
int64_t gpu_stream_workspace_bytes(const Stream *stream, int64_t splits);
MUST_USE Status gpu_stream_read(Arena *arena, const Target *target, const Instr *fusion, GpuStream *plan);
