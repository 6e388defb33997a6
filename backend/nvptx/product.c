/* A team's sums, and their products on tensor cores.
 *
 * Blocks of 16 rows go round the warps in turn, so four neighbouring warps hold the 64 rows of one wgmma. In
 * a block of 16 by 8, lane 4g + t holds columns 2t and 2t + 1 of rows g and g + 8. Two such blocks side by
 * side, rounded to 16 bits, are exactly what mma.sync and wgmma take as their left operand in registers. */
#include "backend/nvptx/pipeline.h"

enum {
    MATRIX_ROWS = 8, /* of the four matrices that one ldmatrix loads */
    DESCRIPTOR_ADDRESS_MASK = 0x3FFFF,
    DESCRIPTOR_UNIT = 16, /* bytes */
};

Product product_create(Emitter *e, const Crew *crew, Worker worker, int rows, int columns) {
    Product p = {crew, worker, rows / crew->warps_m / BLOCK_ROWS, columns / crew->warps_n / BLOCK_COLUMNS};
    int count = p.row_blocks * p.column_blocks * BLOCK_SUMS;
    p.sums = NEW_ARRAY(e->arena, Value, count);
    p.fragments = NEW_ARRAY(e->arena, Value, count / 2);
    for (int i = 0; i < count; i++) p.sums[i] = emit_local(e, register_type(e, crew->sum, 1));
    return p;
}

void product_clear(Emitter *e, const Product *p) {
    for (int i = 0; i < p->row_blocks * p->column_blocks * BLOCK_SUMS; i++)
        local_set(e, p->sums[i], emit_number(e, p->crew->sum, 0));
}

Value *product_sums(const Product *p, int row_block, int column_block) {
    return p->sums + (ptrdiff_t)(row_block * p->column_blocks + column_block) * BLOCK_SUMS;
}

Value product_local(const Product *p, int row, int column) {
    return product_sums(p, row / 2, column / 2)[row % 2 * 2 + column % 2];
}

Value product_pair(Emitter *e, const Product *p, int row, int column_block) {
    const Value *pair = &product_sums(p, row / 2, column_block)[row % 2 * 2];
    return emit_join(e, 2, (Value[]){local_get(e, pair[0]), local_get(e, pair[1])});
}

const Index *product_block_row(Emitter *e, const Product *p, int row_block) {
    const Index *place = index_mod(e->pool, p->worker.warp, p->crew->warps_m);
    return index_scale(e->pool, index_offset(e->pool, place, (int64_t)row_block * p->crew->warps_m),
                       BLOCK_ROWS);
}

const Index *product_block_column(Emitter *e, const Product *p, int column_block) {
    const Index *first =
        index_scale(e->pool, index_div(e->pool, p->worker.warp, p->crew->warps_m), p->column_blocks);
    return index_scale(e->pool, index_offset(e->pool, first, column_block), BLOCK_COLUMNS);
}

const Index *product_holder(Emitter *e, const Product *p, int half) {
    return index_offset(e->pool, index_div(e->pool, p->worker.lane, QUAD), half * BLOCK_ROWS / 2);
}

/* Half a warp loads two chunks of each of four rows of an f32 that it splits. Under the swizzle those cover
 * the banks only if the rows are two apart. */
const Index *product_held_row(Emitter *e, const Product *p, const Index *holder) {
    if (!p->crew->splits_lhs) return holder;
    Coord digits = index_unflatten(e->pool, 3, (int64_t[]){2, 2, 4}, holder);
    return index_flatten(e->pool, 3, (int64_t[]){2, 4, 2},
                         (const Index *[]){digits[0], digits[2], digits[1]});
}

const Index *product_row(Emitter *e, const Product *p, int row_block, int half) {
    return index_add(e->pool, product_block_row(e, p, row_block),
                     product_held_row(e, p, product_holder(e, p, half)));
}

const Index *product_column(Emitter *e, const Product *p, int column_block) {
    return index_scale_add(e->pool, index_mod(e->pool, p->worker.lane, QUAD), 2,
                           product_block_column(e, p, column_block));
}

/* Runs an instruction whose first operands are `count` sums. */
static void update_sums(Emitter *e, const Product *p, Value *locals, int count, Assembly assembly) {
    assembly.result_count = count;
    assembly.result_type = register_type(e, p->crew->sum, 1);
    assembly.results = NEW_ARRAY(e->arena, Value, count);
    for (int i = 0; i < count && assembly.updates; i++) assembly.results[i] = local_get(e, locals[i]);
    emit_assembly(e, assembly);
    for (int i = 0; i < count; i++) local_set(e, locals[i], assembly.results[i]);
}

static const char *input_name(const Crew *crew) {
    return crew->input == TYPE_F32 ? "tf32" : type_name(crew->input);
}

static int step_depth(const Crew *crew) {
    return engine_depth(crew->engine, crew->input);
}

/* The left operand: a tile, or the sum of some pieces in registers, by block of rows, step of k and piece. */
typedef struct Left {
    Operand tile;
    Value *fragments;
    int pieces;
} Left;

static Value *fragment_of(const Product *p, Left lhs, Operand rhs, int row_block, int k, int piece) {
    int step = (row_block * rhs.feed->depth + k) / step_depth(p->crew);
    return lhs.fragments + (ptrdiff_t)(step * lhs.pieces + piece) * FRAGMENT_WORDS;
}

static int fragment_words(const Product *p) {
    return p->row_blocks * p->column_blocks * BLOCK_SUMS / 2;
}

void product_round(Emitter *e, const Product *p) {
    Value *sums = p->sums;
    for (int i = 0; i < fragment_words(p) && p->crew->engine != ENGINE_FMA; i++, sums += 2) {
        Value pair = emit_join(e, 2, (Value[]){local_get(e, sums[0]), local_get(e, sums[1])});
        pair = emit_convert(e, pair, p->crew->sum, p->crew->input);
        if (!p->fragments[i]) p->fragments[i] = emit_local(e, integer_type(e, 32, 1));
        local_set(e, p->fragments[i], LLVMBuildBitCast(e->builder, pair, integer_type(e, 32, 1), ""));
    }
}

static Left rounded_sums(Emitter *e, const Product *p) {
    Value *words = NEW_ARRAY(e->arena, Value, fragment_words(p));
    for (int i = 0; i < fragment_words(p); i++) words[i] = local_get(e, p->fragments[i]);
    return (Left){.fragments = words, .pieces = 1};
}

/* ---- mma.sync ---- */

/* Loads 16 of the free axis by one step of k, as four matrices of 8 rows by 16 bytes. Each lane names one
 * row. A left operand wants the two halves of the free axis next to each other, a right one the two halves of
 * k. */
static void load_fragment(Emitter *e, const Product *p, Operand tile, Side side, const Index *free, int k,
                          Value *words) {
    IndexPool *pool = e->pool;
    const Feed *feed = tile.feed;
    const Index *matrix = index_div(pool, p->worker.lane, MATRIX_ROWS),
                *row = index_mod(pool, p->worker.lane, MATRIX_ROWS);
    const Index *low = index_mod(pool, matrix, 2), *high = index_div(pool, matrix, 2);
    free = index_scale_add(pool, side == LHS ? low : high, MATRIX_ROWS, free);
    const Index *depth =
        index_offset(pool, index_scale(pool, side == LHS ? high : low, step_depth(p->crew) / 2), k);
    const Index **along_rows = feed->k_major ? &free : &depth;
    *along_rows = index_add(pool, *along_rows, row);
    Value address = shared_address(e, operand_offset_bytes(e, tile, free, depth));
    const char *text =
        arena_printf(e->arena, "ldmatrix.sync.aligned.m8n8.x4%s.shared.b16 {$0, $1, $2, $3}, [$4];",
                     feed->k_major ? "" : ".trans");
    emit_assembly(e, (Assembly){text, FRAGMENT_WORDS, integer_type(e, 32, 1), words, false, 1, &address});
}

static void emit_mma(Emitter *e, const Product *p, Value *sums, const Value *left, const Value *right) {
    const Crew *crew = p->crew;
    const char *text = arena_printf(e->arena,
                                    "mma.sync.aligned.m16n8k%d.row.col.%s.%s.%s.%s {$0, $1, $2, $3}, "
                                    "{$4, $5, $6, $7}, {$8, $9}, {$0, $1, $2, $3};",
                                    step_depth(crew), type_name(crew->sum), input_name(crew),
                                    input_name(crew), type_name(crew->sum));
    Value arguments[] = {left[0], left[1], left[2], left[3], right[0], right[1]};
    update_sums(
        e, p, sums, BLOCK_SUMS,
        (Assembly){text, .updates = true, .argument_count = COUNT_OF(arguments), .arguments = arguments});
}

static void multiply_by_mma(Emitter *e, const Product *p, Left lhs, Operand rhs) {
    Value loaded[FRAGMENT_WORDS],
        (*right)[2] = arena_alloc(e->arena, (size_t)p->column_blocks, sizeof *right);
    for (int k = 0; k < rhs.feed->depth; k += step_depth(p->crew)) {
        for (int n = 0; n < p->row_blocks * lhs.pieces; n++) {
            int i = n / lhs.pieces;
            if (!lhs.fragments) load_fragment(e, p, lhs.tile, LHS, product_block_row(e, p, i), k, loaded);
            const Value *left = lhs.fragments ? fragment_of(p, lhs, rhs, i, k, n % lhs.pieces) : loaded;
            for (int j = 0; j < p->column_blocks; j++) {
                if (n == 0 && j % 2 == 0)
                    load_fragment(e, p, rhs, RHS, product_block_column(e, p, j), k, (Value *)(right + j));
                emit_mma(e, p, product_sums(p, i, j), left, right[j]);
            }
        }
    }
}

/* Any four of k will do for a step, if both operands take the same. Within a whole panel, these are spread so
 * that the four rows or columns that half a warp loads lie in different banks, whichever way the tile runs.
 */
static const Index *double_depth(IndexPool *pool, const Index *lane, int first, int depth) {
    const int panel = PANEL_BYTES / sizeof(double), start = first / panel * panel,
              step = first % panel / QUAD;
    if (start + panel > depth) return index_offset(pool, index_mod(pool, lane, QUAD), first);
    const Index *low = index_mod(pool, lane, 2), *high = index_mod(pool, index_div(pool, lane, 2), 2);
    const Index *bits[] = {high, step / 2 ? index_not(pool, high) : high,
                           step % 2 ? index_not(pool, low) : low, low};
    return index_offset(pool, index_flatten(pool, 4, (int64_t[]){2, 2, 2, 2}, bits), start);
}

/* In f64 an instruction makes half a block, and lane 4g + t holds one k of row g and of column g. */
static void multiply_doubles(Emitter *e, const Product *p, Operand lhs, Operand rhs) {
    IndexPool *pool = e->pool;
    const char *text = "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {$0, $1}, {$2}, {$3}, {$0, $1};";
    const Index *column = index_div(pool, p->worker.lane, QUAD);
    Value *right = NEW_ARRAY(e->arena, Value, p->column_blocks);
    for (int first = 0; first < rhs.feed->depth; first += QUAD) {
        const Index *k = double_depth(pool, p->worker.lane, first, rhs.feed->depth);
        for (int j = 0; j < p->column_blocks; j++)
            right[j] = operand_load(e, rhs, index_add(pool, product_block_column(e, p, j), column), k);
        for (int row = 0; row < 2 * p->row_blocks; row++) {
            Value left = operand_load(e, lhs, product_row(e, p, row / 2, row % 2), k);
            for (int j = 0; j < p->column_blocks; j++)
                update_sums(e, p, &product_sums(p, row / 2, j)[row % 2 * 2], 2,
                            (Assembly){text, .updates = true, .argument_count = 2,
                                       .arguments = (Value[]){left, right[j]}});
        }
    }
}

/* ---- wgmma ---- */

/* From the low bits up: the address, the distance between panels (which a K-major tile ignores), the distance
 * between groups of eight rows, and the 128-byte swizzle. */
static Value descriptor(Emitter *e, Operand tile, const Index *free, int k) {
    IndexPool *pool = e->pool;
    LLVMBuilderRef b = e->builder;
    const Feed *feed = tile.feed;
    const Index *offset =
        index_div(pool, operand_offset_bytes(e, tile, free, index_constant(pool, k)), DESCRIPTOR_UNIT);
    int64_t panels = feed->k_major ? 1 : (int64_t)feed_tile(feed).rows * PANEL_BYTES / DESCRIPTOR_UNIT;
    Value base = LLVMBuildAnd(b, shared_address(e, index_constant(pool, 0)),
                              emit_integer(e, 32, DESCRIPTOR_ADDRESS_MASK), "");
    base = LLVMBuildUDiv(b, base, emit_integer(e, 32, DESCRIPTOR_UNIT), "");
    Value low = LLVMBuildAdd(b, base, emit_index(e, index_offset(pool, offset, panels << 16), 32), "");
    Value high = emit_integer(e, 32, SWIZZLE_ROWS * PANEL_BYTES / DESCRIPTOR_UNIT | 1 << 30);
    return LLVMBuildBitCast(b, emit_join(e, 2, (Value[]){low, high}), integer_type(e, 64, 1), "");
}

static const char *wgmma_text(Emitter *e, const Product *p, Left lhs, Operand rhs, bool adds) {
    const Crew *crew = p->crew;
    int sums = p->column_blocks * BLOCK_SUMS;
    Text text = {e->arena};
    text_printf(&text, "wgmma.mma_async.sync.aligned.m64n%dk%d.%s.%s.%s %s, ",
                p->column_blocks * BLOCK_COLUMNS, step_depth(crew), type_name(crew->sum), input_name(crew),
                input_name(crew), operand_list(e, 0, sums));
    if (lhs.fragments)
        text_printf(&text, "%s, ", operand_list(e, sums + 1, FRAGMENT_WORDS));
    else
        text_printf(&text, "$%d, ", sums + 1);
    text_printf(&text, "$%d, %d", sums, adds);
    if (type_is_float(crew->sum)) text_printf(&text, ", 1, 1"); /* neither operand is negated */
    if (type_bytes(crew->input) == 2 && !lhs.fragments) text_printf(&text, ", %d", !lhs.tile.feed->k_major);
    if (type_bytes(crew->input) == 2) text_printf(&text, ", %d", !rhs.feed->k_major);
    text_printf(&text, ";");
    return text.chars;
}

/* By claiming to change the sums, the instruction keeps LLVM from moving their reads and writes past it. */
static void pin_sums(Emitter *e, const Product *p, const char *text) {
    update_sums(e, p, p->sums, p->row_blocks * p->column_blocks * BLOCK_SUMS,
                (Assembly){text, .updates = true});
}

static void multiply_by_wgmma(Emitter *e, const Product *p, Left lhs, Operand rhs, bool adds) {
    IndexPool *pool = e->pool;
    const char *fence = "wgmma.fence.sync.aligned;";
    if (lhs.fragments) {
        int words = p->row_blocks * rhs.feed->depth / step_depth(p->crew) * lhs.pieces * FRAGMENT_WORDS;
        emit_assembly(e, (Assembly){"", words, integer_type(e, 32, 1), lhs.fragments, true});
    }
    if (adds)
        pin_sums(e, p, fence);
    else
        emit_ptx(e, fence);
    const int group_rows = GROUP_WARPS * BLOCK_ROWS;
    for (int k = 0; k < rhs.feed->depth; k += step_depth(p->crew)) {
        for (int n = 0; n < p->row_blocks * lhs.pieces; n++) {
            int i = n / lhs.pieces;
            const Index *row =
                index_scale(pool, index_div(pool, product_block_row(e, p, i), group_rows), group_rows);
            Value arguments[1 + FRAGMENT_WORDS] = {descriptor(e, rhs, index_constant(pool, 0), k)};
            if (!lhs.fragments) arguments[1] = descriptor(e, lhs.tile, row, k);
            for (int w = 0; lhs.fragments && w < FRAGMENT_WORDS; w++)
                arguments[1 + w] = fragment_of(p, lhs, rhs, i, k, n % lhs.pieces)[w];
            update_sums(e, p, product_sums(p, i, 0), p->column_blocks * BLOCK_SUMS,
                        (Assembly){wgmma_text(e, p, lhs, rhs, adds || k), .updates = adds || k,
                                   .argument_count = lhs.fragments ? 1 + FRAGMENT_WORDS : 2,
                                   .arguments = arguments});
        }
    }
    emit_ptx(e, "wgmma.commit_group.sync.aligned;");
}

bool product_is_async(const Product *p) {
    return p->crew->engine == ENGINE_WGMMA && !p->crew->splits_lhs;
}

void product_await_previous(Emitter *e, const Product *p) {
    const char *text = "wgmma.wait_group.sync.aligned 1;";
    if (p)
        pin_sums(e, p, text);
    else
        emit_ptx(e, text);
}

void product_finish(Emitter *e, const Product *p) {
    if (p->crew->engine == ENGINE_WGMMA) pin_sums(e, p, "wgmma.wait_group.sync.aligned 0;");
}

static void add_on_tensor_cores(Emitter *e, const Product *p, Left lhs, Operand rhs) {
    if (p->crew->engine == ENGINE_MMA)
        multiply_by_mma(e, p, lhs, rhs);
    else
        multiply_by_wgmma(e, p, lhs, rhs, true);
}

void product_add(Emitter *e, const Product *p, Operand lhs, Operand rhs) {
    if (p->crew->engine == ENGINE_FMA) {
        fma_add(e, p, lhs, rhs);
    } else if (p->crew->input == TYPE_F64) {
        multiply_doubles(e, p, lhs, rhs);
    } else if (p->crew->splits_lhs) {
        /* The pieces' registers are needed again at once. */
        add_on_tensor_cores(e, p, (Left){.fragments = split_fragments(e, p, lhs), .pieces = SPLIT_PIECES},
                            rhs);
        product_finish(e, p);
    } else {
        add_on_tensor_cores(e, p, (Left){lhs, .pieces = 1}, rhs);
    }
}

void product_set(Emitter *e, const Product *p, Operand lhs, Operand rhs) {
    if (product_is_async(p)) {
        multiply_by_wgmma(e, p, (Left){lhs, .pieces = 1}, rhs, false);
    } else {
        product_clear(e, p);
        product_add(e, p, lhs, rhs);
    }
}

void product_add_sums(Emitter *e, const Product *p, const Product *lhs, Operand rhs) {
    if (p->crew->engine == ENGINE_FMA)
        fma_add_sums(e, p, lhs, rhs);
    else
        add_on_tensor_cores(e, p, rounded_sums(e, lhs), rhs);
}

void product_add_pieces(Emitter *e, const Product *p, const Product *lhs, Operand rhs) {
    if (p->crew->engine == ENGINE_FMA)
        fma_add_sums(e, p, lhs, rhs);
    else
        add_on_tensor_cores(e, p, (Left){.fragments = split_sums(e, lhs), .pieces = SPLIT_PIECES}, rhs);
}
