/* How the tiles of a matrix reach shared memory, and how a product's tiles leave the registers. */
#pragma once

#include "ir/plan/contraction.h"
#include "ir/plan/fusion.h"

/* A tile in shared memory is cut into panels 128 bytes wide, which lie one after the other. In row r of a
 * panel, the 16-byte chunk c lies at c xor (r mod 8), so the same chunk of eight rows covers all banks. This
 * is the layout that TMA writes and wgmma reads under the name of the 128-byte swizzle. */
enum { PANEL_BYTES = 128, CHUNK_BYTES = 16, SWIZZLE_ROWS = 8 };

typedef struct Tile {
    Type type;
    int rows, columns; /* the last panel may be partly unused */
} Tile;

int tile_panel_columns(Tile tile);
int64_t tile_bytes(Tile tile);
const Index *tile_offset(IndexPool *pool, Tile tile, const Index *row, const Index *column); /* in elements */

/* A value of a fusion's body seen as a batch of matrices. For a product's result, `free` is m and `k` is n.
 */
typedef struct Matrix {
    const Instr *fusion;
    Instr *instr;
    int64_t batch, free, depth;
    Read (*read)(const Mapper *mapper, const void *owner, const Index *b, const Index *free, const Index *k);
    const void *owner;
    const Contraction *convolution; /* if the matrix is that one's input; else NULL */
} Matrix;

/* From the most general way to the fastest. */
typedef enum Copy {
    COPY_COMPUTE, /* the element emitter, and ordinary stores */
    COPY_ASYNC,   /* cp.async */
    COPY_TMA,     /* boxes of a tensor map */
    COPY_IM2COL,  /* runs of pixels of a tensor map */
    COPY_COUNT,
} Copy;

const char *copy_name(Copy copy);

enum { MAX_TENSOR_RANK = 5 };

/* The rest is whatever a tile's position does not decide: the batch, and the start of a dynamic slice. */
typedef enum Along { ALONG_COLUMNS, ALONG_ROWS, ALONG_REST } Along;

/* Its coordinate is the position divided by `weight`, and unless it is the `top` digit, modulo `extent`. */
typedef struct TensorDim {
    int64_t extent, stride; /* in elements */
    Along along;
    int64_t weight;
    bool top;
    int box;
    bool reversed; /* it counts down from its last coordinate, as a flipped filter's taps do */
} TensorDim;

/* An operand as TMA sees it, the contiguous dimension first. For im2col the dimensions are the feature, the
 * spatial ones from last to first, and the batch, and only their extents and strides count. */
typedef struct TensorView {
    int rank;
    TensorDim dims[MAX_TENSOR_RANK];
    int64_t start; /* in elements of the operand */
    int64_t first; /* where the matrix's first element lies, when the rest is 0 */
    bool moves;    /* data decides where in the view the matrix lies */
} TensorView;

typedef struct Feed {
    Matrix matrix;
    Type type;       /* in shared memory */
    int free, depth; /* of a tile */
    int sharers;     /* blocks of a cluster that each load a part of the tile for all */
    /* The rest is filled in by `feed_plan`. */
    bool k_major; /* the tile's columns run along k */
    bool across;  /* memory runs along the tile's rows, so neighbouring threads take neighbouring rows */
    Copy copy;
    int vector;  /* elements that a thread moves at once */
    int operand; /* of the fusion, unless the tile is computed */
    TensorView view;
} Feed;

/* Chooses the fastest copy up to `limit`. Unless the tile is `transposable`, it is K-major whatever memory
 * is. */
void feed_plan(Arena *arena, Feed *feed, bool transposable, Copy limit);
Tile feed_tile(const Feed *feed);
int64_t feed_columns(const Feed *feed); /* of the whole matrix */
const Index *feed_offset(IndexPool *pool, const Feed *feed, const Index *free, const Index *k);
bool feed_can_prefetch(const Feed *feed); /* without reading memory */
bool feed_is_bulk(const Feed *feed);      /* one thread starts the whole copy */

/* For `feed_plan`: these fill in `view` and `operand` if TMA can do the copy. */
bool feed_view_boxes(IndexPool *pool, Feed *feed);
bool feed_view_pixels(const Mapper *mapper, Feed *feed);

/* The fusion's operand that holds the element, or -1 if it has to be computed. */
int matrix_source(const Mapper *mapper, const Matrix *matrix, const Index *b, const Index *free,
                  const Index *k, const Index **offset, const Index **guard);

/* Each warp passes its sums through a tile of its own, 16 rows of one panel, to regroup them into vectors. */
enum { DRAIN_ROWS = 16, DRAIN_BYTES = DRAIN_ROWS * PANEL_BYTES };

typedef struct Drain {
    Type type;   /* in that tile */
    int columns; /* that pass at once */
    int vector;
    bool across; /* the results run along m in memory, and so do the vectors */
    int64_t offset_bytes;
    bool overlays; /* it takes the place of the operands' tiles, once all warps are done with those */
} Drain;

bool result_runs_along_m(Arena *arena, const Matrix *result);
Drain drain_plan(Arena *arena, const Matrix *result, Type sum, int warp_columns);
