/* Keeps a large product of thin operands out of memory, where all that is made from it is summed again along
 * one of its sides. The scores of attention's backward pass are such a product, and so is the hidden layer of
 * a narrow network.
 *
 * A web is such products and the maps over them. Its sinks are the other ops that use it.
 *
 * Before: only core ops.
 * After:  each sink has a copy of its web, if all can be heroes of streams (ir/plan/stream.h) and that is
 *         faster than storing the web. */
#include "ir/build.h"
#include "ir/plan/gpu/stream.h"
#include "passes/cost.h"
#include "passes/passes.h"
#include "passes/tiling/gpu.h"

#include <math.h>

enum { LARGEST_WEB = 128, TYPICAL_TILE = 64, PIECES_WORK = 10 };

static const double EFFICIENCY = 0.8; /* of the tensor cores */

typedef struct Web {
    InstrList members, sinks;
    InstrList sure_weights; /* what `stream_sure_weights` gives for each sink */
} Web;

typedef struct Chainer {
    PassContext *context;
    const bool *settled; /* by id: part of a stream already */
    bool *woven;         /* by id: a member of some web */
    bool *seen;          /* by id: gathered into its web */
} Chainer;

static bool is_thin_product(const Instr *instr) {
    if (instr->op != OP_DOT || type_bits(instr->operands[0]->shape->type) != 16) return false;
    int64_t inputs = shape_elements(instr->operands[0]->shape) + shape_elements(instr->operands[1]->shape);
    return shape_elements(instr->shape) >= 2 * inputs;
}

static void mark_webs(Chainer *c, Computation *computation) {
    FOR_EACH_INSTR (instr, computation) {
        bool *woven = &c->woven[instr->id];
        for (int k = 0; k < instr->operand_count && op_keeps_elements(instr->op); k++)
            *woven |= c->woven[instr->operands[k]->id];
        *woven = (*woven || is_thin_product(instr)) && !c->settled[instr->id];
    }
}

static void add_member(Chainer *c, Web *web, Instr *instr) {
    if (!c->woven[instr->id] || c->seen[instr->id]) return;
    c->seen[instr->id] = true;
    PUSH(c->context->scratch, web->members, instr);
}

/* False if something needs a member in memory. */
static bool gather_web(Chainer *c, Instr *product, Web *web) {
    bool closed = true;
    add_member(c, web, product);
    for (int i = 0; i < web->members.count; i++) {
        Instr *member = web->members.at[i];
        closed &= member != member->parent->root && !attr_find(member, ATTR_PIN) && i < LARGEST_WEB;
        for (int k = 0; k < member->operand_count && member->op != OP_DOT; k++)
            add_member(c, web, member->operands[k]);
        FOR_EACH_USE (use, member) {
            Instr *user = use->user;
            if (user->op != OP_DOT && c->woven[user->id])
                add_member(c, web, user);
            else if (c->woven[user->id] || c->settled[user->id] ||
                     (user->op != OP_DOT && user->op != OP_REDUCE))
                closed = false;
            else if (closed && !instrs_contain(&web->sinks, user))
                PUSH(c->context->scratch, web->sinks, user);
        }
    }
    return closed;
}

typedef struct Copier {
    Arena *arena;
    const InstrList *members, *sure_weights;
    Instr **copies; /* of each member */
    bool marks;     /* the copies as a chain's */
} Copier;

static Instr *copy_tree(const Copier *copier, Instr *instr) {
    Instr **operands = NEW_ARRAY(copier->arena, Instr *, instr->operand_count);
    for (int k = 0; k < instr->operand_count; k++) {
        operands[k] = instr->operands[k];
        for (int i = 0; i < copier->members->count; i++) {
            Instr *member = copier->members->at[i];
            if (member != instr->operands[k]) continue;
            if (!copier->copies[i]) copier->copies[i] = copy_tree(copier, member);
            if (copier->marks && member->op == OP_DOT) attr_set_text(copier->copies[i], ATTR_PLACE, "scores");
            if (copier->marks && instrs_contain(copier->sure_weights, member))
                attr_set_text(copier->copies[i], ATTR_PLACE, "weights");
            operands[k] = copier->copies[i];
        }
    }
    return instr_clone(instr->parent, instr, instr, operands);
}

/* Builds the sink's stream beside the web; `*original` is what its output would replace. A softmax takes
 * copies of its reductions along, and so keeps its faster kernel. */
static bool build_stream(const PassContext *context, const Web *web, Instr *sink, Instr **original,
                         Stream *stream) {
    Arena *arena = context->scratch;
    bool softmax = stream_match_shared(arena, sink, stream);
    InstrList members = softmax ? stream->interior : web->members;
    Copier copier = {arena, &members, &web->sure_weights, NEW_ARRAY(arena, Instr *, members.count), !softmax};
    *original = softmax ? stream->output : sink;
    Instr *hero = copy_tree(&copier, *original);
    for (int i = 0; i < members.count; i++)
        if (members.at[i] == sink) hero = copier.copies[i];
    if (!softmax) {
        narrow_dot(hero);
        attr_set_text(hero, ATTR_PLACE, "stream");
    }
    return stream_match(arena, hero, stream) && stream_supported(context->target, stream) &&
           type_bits(gpu_stream_operand_type(stream)) == 16;
}

/* Judged at the first, the middle and the last tile of queries. */
static double share_seen(Arena *arena, const Stream *s) {
    IndexPool *pool = index_pool_create(arena);
    int64_t seen = 0, last = (s->queries - 1) / TYPICAL_TILE;
    for (int64_t half = 0; half <= 2; half++) {
        KeyBlocks blocks = stream_key_blocks(&(Mapper){pool}, s, index_constant(pool, 0),
                                             index_constant(pool, last * half / 2 * TYPICAL_TILE),
                                             TYPICAL_TILE, TYPICAL_TILE);
        seen += index_sub(pool, blocks.end, blocks.first)->hi;
    }
    return (double)seen / 3 / (double)ceil_div(s->keys, TYPICAL_TILE);
}

static double mixing_flops(const Stream *s) {
    return s->hero->op == OP_DOT ? 2.0 * (double)s->width * gpu_stream_pieces(s) : 0;
}

/* The maps of some warps run beside the products of others, about half the time. */
static double streamed_seconds(const PassContext *context, const Stream *s) {
    const Target *target = context->target;
    double flops = mixing_flops(s), work = gpu_stream_pieces(s) > 1 ? PIECES_WORK : 1;
    for (const Stream *product = s; product; product = product->next) flops += 2.0 * (double)product->depth;
    for (int i = 0; i < s->interior.count; i++)
        if (op_has(s->interior.at[i]->op, ELEMENTWISE)) work += instr_work(s->interior.at[i]);
    double multiplying = flops / (EFFICIENCY * target->matrix_flops_per_second),
           mapping = work_seconds(target, work);
    double tiles = fmax((double)(s->batch * ceil_div(s->queries, TYPICAL_TILE)), target->processors);
    double elements =
        tiles * TYPICAL_TILE * (double)round_up(s->keys, TYPICAL_TILE) * share_seen(context->scratch, s);
    return elements * (fmax(multiplying, mapping) + fmin(multiplying, mapping) / 2);
}

static double pass_seconds(const Target *target, const Instr *value, double flops) {
    return fmax(memory_seconds(target, (double)shape_bytes(value->shape)),
                (double)shape_elements(value->shape) * flops / target->matrix_flops_per_second);
}

/* Products are written, and each sink reads what it takes. If there is a reduction, then what a dot takes is
 * written by a kernel between the two. */
static double stored_seconds(const Target *target, const Web *web, const Stream *streams) {
    double seconds = 0;
    bool reduces = false;
    for (int i = 0; i < web->sinks.count; i++) reduces |= web->sinks.at[i]->op == OP_REDUCE;
    for (Instr *const *member = web->members.at; member < web->members.at + web->members.count; member++)
        if ((*member)->op == OP_DOT)
            seconds += pass_seconds(target, *member, 2.0 * (double)inner_elements(*member));
    for (const Stream *s = streams; s < streams + web->sinks.count; s++) {
        const Instr *taken = contraction_operand(&s->second, LHS);
        seconds += pass_seconds(target, taken, mixing_flops(s));
        if (reduces && s->hero->op == OP_DOT) seconds += pass_seconds(target, taken, 0) / 2;
    }
    return seconds;
}

/* What is built and then not used is dead code. */
static void chain_web(const PassContext *context, Web *web) {
    for (int i = 0; i < web->sinks.count; i++)
        PUSH(context->scratch, web->sure_weights, stream_sure_weights(context->scratch, web->sinks.at[i]));
    Stream *streams = NEW_ARRAY(context->scratch, Stream, web->sinks.count);
    Instr **originals = NEW_ARRAY(context->scratch, Instr *, web->sinks.count);
    double seconds = 0;
    for (int i = 0; i < web->sinks.count; i++) {
        if (!build_stream(context, web, web->sinks.at[i], &originals[i], &streams[i])) return;
        seconds += streamed_seconds(context, &streams[i]);
    }
    int64_t limit = context->options->memory_limit;
    bool too_large = limit && shape_bytes(web->members.at[0]->shape) > limit / 2;
    if (!too_large && seconds >= WORTHWHILE * stored_seconds(context->target, web, streams)) return;
    for (int i = 0; i < web->sinks.count; i++) instr_replace_uses(originals[i], streams[i].output);
}

static Status chain_products(PassContext *context, Module *module) {
    if (!context->target->has_mma || context->options->strict) return OK;
    FOR_EACH_COMPUTATION (computation, module) {
        Arena *arena = context->scratch;
        Chainer c = {context, gpu_find_streams(context, computation, 0),
                     NEW_ARRAY(arena, bool, computation->id_limit),
                     NEW_ARRAY(arena, bool, computation->id_limit)};
        LIST(Web) webs = {0};
        mark_webs(&c, computation);
        FOR_EACH_INSTR (instr, computation) {
            Web web = {0};
            if (c.woven[instr->id] && !c.seen[instr->id] && gather_web(&c, instr, &web))
                PUSH(arena, webs, web);
        }
        for (int i = 0; i < webs.count; i++) chain_web(context, &webs.at[i]);
        computation_remove_dead_code(computation);
    }
    return OK;
}

const Pass chain_products_pass = {
    .name = "chain-products",
    .summary = "compute a large product again for each sum over it, rather than store it",
    .run = chain_products,
    .needs = CORE,
    .before = FUSED};
