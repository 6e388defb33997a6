#include "ir/plan/links.h"

#include "ir/plan/fusion.h"

#include <stdlib.h>
#include <string.h>

Links links_identity(int64_t elements) {
    Links links = {0};
    links_add(&links, (Link){elements, 1, 1});
    return links;
}

static bool continues(Link major, Link minor) {
    return major.from == minor.from * minor.extent && major.to == minor.to * minor.extent;
}

void links_add(Links *links, Link link) {
    if (link.extent <= 1) return;
    int kept = 0;
    for (int i = 0; i < links->count; i++) {
        Link other = links->at[i];
        if (continues(other, link))
            link.extent *= other.extent;
        else if (continues(link, other))
            link = (Link){link.extent * other.extent, other.from, other.to};
        else
            links->at[kept++] = other;
    }
    links->count = kept;
    if (kept == MAX_LINKS) return;
    for (; kept > 0 && links->at[kept - 1].from < link.from; kept--) links->at[kept] = links->at[kept - 1];
    links->at[kept] = link;
    links->count++;
}

Links links_invert(const Links *links) {
    Links inverse = {0};
    for (int i = 0; i < links->count; i++)
        links_add(&inverse, (Link){links->at[i].extent, links->at[i].to, links->at[i].from});
    return inverse;
}

/* The largest digit that is part of both, as its extent and stride: x mod 6 and x mod 4 share x mod 2. */
static int64_t common_digit(int64_t extent_a, int64_t stride_a, int64_t extent_b, int64_t stride_b,
                            int64_t *stride) {
    int64_t end = gcd64(extent_a * stride_a, extent_b * stride_b);
    if (end % stride_a || end % stride_b) return 1;
    *stride = stride_a / gcd64(stride_a, stride_b) * stride_b;
    return end / *stride;
}

Links links_compose(const Links *first, const Links *then) {
    Links links = {0};
    for (const Link *a = first->at; a < first->at + first->count; a++) {
        for (const Link *b = then->at; b < then->at + then->count; b++) {
            int64_t stride = 0, extent = common_digit(a->extent, a->to, b->extent, b->from, &stride);
            links_add(&links, (Link){extent, a->from * (stride / a->to), b->to * (stride / b->from)});
        }
    }
    return links;
}

Links links_intersect(const Links *one, const Links *other) {
    Links links = {0};
    for (const Link *a = one->at; a < one->at + one->count; a++) {
        for (const Link *b = other->at; b < other->at + other->count; b++) {
            int64_t stride = 0, extent = common_digit(a->extent, a->from, b->extent, b->from, &stride);
            int64_t to = a->to * (stride / a->from);
            if (to == b->to * (stride / b->from)) links_add(&links, (Link){extent, stride, to});
        }
    }
    return links;
}

Links links_domain(const Links *links) {
    Links inverse = links_invert(links);
    return links_compose(links, &inverse);
}

int64_t links_size(const Links *links) {
    int64_t size = 1;
    for (int i = 0; i < links->count; i++) size *= links->at[i].extent;
    return size;
}

bool links_are_identity(const Links *links, int64_t elements) {
    return elements == 1 || links_follow(links, elements, 1) == 1;
}

int64_t links_follow(const Links *links, int64_t extent, int64_t from) {
    for (const Link *link = links->at; link < links->at + links->count; link++) {
        if (from % link->from == 0 && link->from * link->extent % (from * extent) == 0)
            return link->to * (from / link->from);
    }
    return 0;
}

/* The dimensions of `to` that `read` indexes with a plain variable of `at`, over the same extent. */
static Links match_dimensions(const Shape *from, Coord at, const Shape *to, Coord read) {
    Links links = {0};
    int64_t to_stride = 1;
    for (int j = to->rank - 1; j >= 0; to_stride *= to->dims[j--]) {
        int64_t from_stride = 1;
        for (int i = from->rank - 1; i >= 0; from_stride *= from->dims[i--]) {
            if (read[j] == at[i] && from->dims[i] == to->dims[j])
                links_add(&links, (Link){to->dims[j], from_stride, to_stride});
        }
    }
    return links;
}

/* Watches an index map fetch from one of its operands. */
typedef struct Watch {
    IndexPool *pool;
    const Shape *shape;
    Coord at;
    const Instr *operand;
    Links links;
    bool fetched;
} Watch;

static const Index *watch_fetch(void *context, Instr *value, Coord at, const Index *guard, int64_t lo,
                                int64_t hi) {
    Watch *watch = context;
    (void)guard;
    if (value == watch->operand) {
        Links links = match_dimensions(watch->shape, watch->at, value->shape, at);
        watch->links = watch->fetched ? links_intersect(&watch->links, &links) : links;
        watch->fetched = true;
    }
    return index_variable(watch->pool, "fetched", lo, hi, NULL);
}

Links operand_links(IndexPool *pool, const Instr *instr, int operand) {
    const Shape *shape = instr_array_shape(instr);
    if (op_has(instr->op, ELEMENTWISE) || instr->op == OP_RESHAPE || instr->op == OP_GET_TUPLE_ELEMENT)
        return links_identity(shape_elements(shape));
    bool has_map = op_has(instr->op, MOVES_DATA) || instr->op == OP_REDUCE || instr->op == OP_REDUCE_WINDOW ||
                   instr->op == OP_REDUCE_RANGE ||
                   (instr->op == OP_CONVOLUTION && fusion_kind_around(instr) == FUSION_ROWS);
    const Instr *value = instr->operands[operand];
    if (!has_map || shape_elements(value->shape) <= 1) return (Links){0};

    int64_t inner[MAX_RANK];
    int inner_rank = op_inner_dims(instr, inner);
    Watch watch = {pool, shape, coord_variables(pool, shape_dims(shape)), value};
    Mapper mapper = {pool, watch_fetch, &watch};
    bool is_index = op_operand_is_index(instr, operand);
    Read read = op_read(&mapper, instr, is_index ? 0 : operand, watch.at,
                        coord_variables(pool, (Ints){inner_rank, inner}), NULL);
    return is_index ? watch.links : match_dimensions(shape, watch.at, value->shape, read.at);
}

const Shape *stage_domain(const Instr *stage, bool in_place) {
    if (stage->op == OP_REDUCE) return stage->operands[0]->shape;
    if (stage->op == OP_DYNAMIC_UPDATE_SLICE && in_place) return stage->operands[1]->shape;
    return instr_array_shape(stage);
}

Links stage_result_links(IndexPool *pool, const Instr *stage, bool in_place) {
    if (stage->op != OP_REDUCE) return links_identity(shape_elements(stage_domain(stage, in_place)));
    Links to_operand = operand_links(pool, stage, 0);
    return links_invert(&to_operand);
}

/* The instructions still to visit, by rising id. They are few: a stage's inlined tree is bounded. */
static void reach(Arena *arena, SourceList *frontier, Source source) {
    int at = frontier->count;
    while (at > 0 && frontier->at[at - 1].value->id > source.value->id) at--;
    if (at > 0 && frontier->at[at - 1].value == source.value) {
        Source *known = &frontier->at[at - 1];
        known->links = links_intersect(&known->links, &source.links);
        known->direct &= source.direct;
        return;
    }
    PUSH(arena, *frontier, source);
    memmove(&frontier->at[at + 1], &frontier->at[at], (size_t)(frontier->count - 1 - at) * sizeof(Source));
    frontier->at[at] = source;
}

static void reach_operands(IndexPool *pool, SourceList *frontier, Source from) {
    for (int k = 0; k < from.value->operand_count; k++) {
        Links step = from.links.count ? operand_links(pool, from.value, k) : from.links;
        bool direct = from.direct && op_keeps_elements(from.value->op);
        reach(index_pool_arena(pool), frontier,
              (Source){from.value->operands[k], links_compose(&from.links, &step), direct});
    }
}

static int by_id(const void *a, const void *b) {
    return ((const Source *)a)->value->id - ((const Source *)b)->value->id;
}

SourceList stage_sources(IndexPool *pool, Instr *stage, bool in_place,
                         bool (*stop)(void *context, const Instr *instr), void *context, InstrList *inlined) {
    Arena *arena = index_pool_arena(pool);
    SourceList frontier = {0}, sources = {0};
    Links whole = links_identity(shape_elements(stage_domain(stage, in_place)));
    bool is_update = stage->op == OP_DYNAMIC_UPDATE_SLICE && in_place;
    if (stage->op == OP_REDUCE || is_update) {
        for (int k = 0; k < stage->operand_count; k++) {
            bool spans = is_update ? k == 1 : k < stage->operand_count / 2;
            reach(arena, &frontier,
                  (Source){stage->operands[k], spans ? whole : (Links){0}, spans && is_update});
        }
    } else {
        reach_operands(pool, &frontier, (Source){stage, whole, true});
    }
    while (frontier.count) {
        Source next = frontier.at[--frontier.count];
        if (stop(context, next.value)) {
            PUSH(arena, sources, next);
            continue;
        }
        if (inlined) PUSH(arena, *inlined, next.value);
        reach_operands(pool, &frontier, next);
    }
    if (sources.count) qsort(sources.at, (size_t)sources.count, sizeof(Source), by_id);
    return sources;
}
