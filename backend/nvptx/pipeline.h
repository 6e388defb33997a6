/* The parts of a kernel in which producer warps feed consumer warps that multiply (ir/plan/gpu/crew.h). */
#pragma once

#include "backend/nvptx/assembly.h"
#include "ir/plan/gpu/crew.h"

/* ---- rounds.c: the jobs that fall to one block, or one cluster. ---- */

typedef struct Rounds {
    int64_t jobs;                /* of the whole grid */
    const Index *first, *stride; /* of this block's */
    const Index *count;
} Rounds;

Rounds block_rounds(Emitter *e, int64_t jobs, int cluster);
const Index *round_job(Emitter *e, Rounds rounds, const Index *round);
/* The same number, with the range that the caller knows it to have. */
const Index *known_below(Emitter *e, const Index *index, int64_t limit);

/* ---- ring.c: roles, and the barriers between them. A step counts a ring's stages from the kernel's start.
 * ---- */

/* A ring and its feeds' tensor maps. */
typedef struct Queue {
    const Ring *ring;
    const Crew *crew;
    Value maps[2];
} Queue;

typedef struct Worker {
    const Index *thread;             /* a producer's, among the producers */
    const Index *team, *warp, *lane; /* a consumer's; the warp is counted within the team */
} Worker;

typedef void (*Role)(Emitter *e, const void *plan, const Queue *queues, Worker worker);

typedef struct Roles {
    Role prepare; /* or NULL. One thread's, while the kernel before may still run: it must not read memory */
    Role produce; /* one thread's too, if all feeds are bulk copies */
    Role consume;
} Roles;

/* Sets the rings up and runs each thread's role. */
void emit_crew(Emitter *e, const Crew *crew, int ring_count, const Ring *rings, const void *plan,
               Roles roles);

/* A feed's tile in shared memory. */
typedef struct Operand {
    const Feed *feed;
    const Index *offset_bytes;
} Operand;

Operand queue_operand(Emitter *e, const Queue *queue, const Index *step, int feed);

/* Where in its matrix a tile starts. */
typedef struct Corner {
    const Index *batch, *free, *k;
    const Index *rest; /* TMA's coordinate for the batch */
} Corner;

void queue_fill(Emitter *e, const Queue *queue, Worker producer, const Index *step, const Corner *corners);
void queue_wait(Emitter *e, const Queue *queue, const Index *step);
void queue_release(Emitter *e, const Queue *queue, Worker consumer, const Index *step);

/* Named barriers, from 1, among `warps` warps. */
void emit_meet(Emitter *e, const Index *barrier, int warps);
void emit_arrive(Emitter *e, const Index *barrier, int warps); /* without waiting */

/* ---- fill.c: one tile on its way into shared memory. ---- */

const Index *operand_offset_bytes(Emitter *e, Operand tile, const Index *free, const Index *k);
Value operand_load(Emitter *e, Operand tile, const Index *free, const Index *k);

Corner feed_corner(Emitter *e, const Feed *feed, const Index *batch); /* at the batch element's start */
Value feed_tensor_map(Emitter *e, const Feed *feed);                  /* as an i64 */
void fill_in_bulk(Emitter *e, Operand tile, Corner corner, Value map, Value barrier);
void prefetch_in_bulk(Emitter *e, const Feed *feed, Corner corner, Value map); /* into the L2 */
void fill_by_threads(Emitter *e, Operand tile, Corner corner, const Index *thread, int threads);

/* ---- product.c: a team's sums. ---- */

/* In each of its blocks a thread holds two neighbouring columns of two rows, eight apart; a quad of
 * lanes shares those rows. Of a left operand it holds a fragment for each block of rows and step of k. */
enum { BLOCK_SUMS = 4, QUAD = 4, FRAGMENT_WORDS = 4 };

typedef struct Product {
    const Crew *crew;
    Worker worker;
    int row_blocks, column_blocks; /* of a warp */
    Value *sums;                   /* locals: by block of rows, block of columns, row, column */
    Value *fragments;              /* locals: the sums as `product_round` left them */
} Product;

Product product_create(Emitter *e, const Crew *crew, Worker worker, int rows, int columns);
void product_clear(Emitter *e, const Product *p);
Value *product_sums(const Product *p, int row_block, int column_block);
/* These count the thread's own rows and columns, two in each block. */
Value product_local(const Product *p, int row, int column);
Value product_pair(Emitter *e, const Product *p, int row, int column_block);
const Index *product_block_row(Emitter *e, const Product *p, int row_block); /* where the block starts */
const Index *product_block_column(Emitter *e, const Product *p, int column_block);
/* Quad g is holder g and holder g + 8 of a block's rows, and usually holds the rows of those numbers. */
const Index *product_holder(Emitter *e, const Product *p, int half);
const Index *product_held_row(Emitter *e, const Product *p, const Index *holder);
const Index *product_row(Emitter *e, const Product *p, int row_block, int half); /* the thread's own */
const Index *product_column(Emitter *e, const Product *p, int column_block);     /* the first of its two */

/* Each of these may only start the work; the sums and the tiles are busy until `product_finish`. */
void product_add(Emitter *e, const Product *p, Operand lhs, Operand rhs);
void product_set(Emitter *e, const Product *p, Operand lhs, Operand rhs);
void product_add_sums(Emitter *e, const Product *p, const Product *lhs, Operand rhs);
void product_add_pieces(Emitter *e, const Product *p, const Product *lhs, Operand rhs); /* without rounding */
void product_finish(Emitter *e, const Product *p);
bool product_is_async(const Product *p);
/* Finishes all asynchronous work but the last begun. `p`, unless it is NULL, is then done. */
void product_await_previous(Emitter *e, const Product *p);
/* Readies the sums to be a left operand. On tensor cores they are then free to be overwritten. */
void product_round(Emitter *e, const Product *p);

/* fma.c: the engine without tensor cores. */
void fma_add(Emitter *e, const Product *p, Operand lhs, Operand rhs);
void fma_add_sums(Emitter *e, const Product *p, const Product *lhs, Operand rhs);

/* split.c: an f32 tile, or sums, as fragments of bf16, by block of rows, step of k and piece. */
Value *split_fragments(Emitter *e, const Product *p, Operand tile);
Value *split_sums(Emitter *e, const Product *p);

/* ---- drain.c ---- */

/* Takes `count` vectors of the drain's type, each at a row and at columns of the tile. */
typedef void (*Sink)(Emitter *e, void *context, int count, Coord rows, Coord columns, Value *values);
void emit_drain(Emitter *e, const Drain *drain, const Product *p, Sink sink, void *context);
