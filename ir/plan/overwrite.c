/* Decides whether a kernel may write a result over an operand. It may if each element of the operand is read
 * only on the way to the write that replaces it, by the same tile. One walk of the kernel answers for all
 * pairs. */
#include "ir/layout/storage.h"
#include "ir/plan/access.h"
#include "ir/plan/rows.h"

typedef struct Pairs {
    IndexPool *pool;
    const Instr *fusion;
    int result_count;
    bool *allowed;
    Table positions; /* a variable for each size of domain, so that stages in step have equal offsets */
} Pairs;

/* Rules out the operands that the walk read at any offset but `written`, which may be NULL. */
static void forbid_other_reads(Pairs *p, const Walker *walker, int result, const Index *written) {
    for (int i = 0; i < walker->accesses.count; i++) {
        const Access *a = &walker->accesses.at[i];
        if (a->operand < 0) continue;
        bool *allowed = &p->allowed[a->operand * p->result_count + result];
        *allowed =
            *allowed && written && layout_offset(p->pool, access_shape(p->fusion, a), a->at) == written;
    }
}

static void forbid_result(Pairs *p, int result) {
    for (int operand = 0; operand < p->fusion->operand_count; operand++)
        p->allowed[operand * p->result_count + result] = false;
}

static Coord point_of(Pairs *p, const Stage *stage) {
    int64_t elements = shape_elements(stage->domain);
    void **position = table_slot(&p->positions, &elements, sizeof elements);
    if (!*position) *position = (void *)index_variable(p->pool, "position", 0, elements - 1, NULL);
    return index_unflatten(p->pool, stage->domain->rank, stage->domain->dims, *position);
}

/* A rider is out of step with every tile: it overwrites nothing, and nothing overwrites what it reads. */
static void keep_apart(Pairs *p, int rider) {
    Walker *walker = walker_create(p->pool);
    walk_element(walker, fusion_result(p->fusion, rider), NULL, NULL);
    forbid_result(p, rider);
    for (int result = 0; result < p->result_count; result++) forbid_other_reads(p, walker, result, NULL);
}

static bool judge_rows(Pairs *p) {
    RowsPlan plan;
    Status status = rows_read(p->pool, NULL, p->fusion, &plan);
    if (status) {
        status_destroy(status);
        return false;
    }
    Walker **walks = NEW_ARRAY(index_pool_arena(p->pool), Walker *, plan.stages.count);
    for (int s = 0; s < plan.stages.count; s++) {
        walks[s] = walker_create(p->pool);
        walks[s]->stop = rows_in_scratch;
        walks[s]->context = &plan;
        walk_stage(walks[s], plan.stages.at[s]->instr, plan.stages.at[s]->in_place,
                   point_of(p, plan.stages.at[s]));
    }
    for (int result = 0; result < p->result_count; result++) {
        if (fusion_is_rider(p->fusion, result)) {
            keep_apart(p, result);
            continue;
        }
        const Stage *writer = plan.stage_of[fusion_result(p->fusion, result)->id];
        const Index *written = NULL;
        if (writer->in_place)
            forbid_result(p, result);
        else if (writer->instr->op != OP_REDUCE)
            written = layout_offset(p->pool, shape_leaf(p->fusion->shape, result), point_of(p, writer));
        for (int i = 0; i < plan.excerpts.count; i++)
            if (excerpt_exceeds_tile(&plan, plan.excerpts.at[i], result))
                p->allowed[plan.excerpts.at[i]->operand * p->result_count + result] = false;
        for (int s = 0; s < plan.stages.count; s++) {
            const Stage *stage = plan.stages.at[s];
            if (stage->sweep < writer->sweep && plan.tiles == 1) continue;
            bool in_step = stage->sweep <= writer->sweep && stages_share_domain(stage, writer);
            forbid_other_reads(p, walks[s], result, in_step ? written : NULL);
        }
    }
    return true;
}

static bool judge_epilogue(Pairs *p) {
    Instr *hero = fusion_hero(p->fusion);
    Coord at = coord_variables(p->pool, shape_dims(instr_array_shape(hero)));
    Walker *before = walker_create(p->pool), *after = walker_create(p->pool);
    walk_hero(before, hero, at);
    walk_epilogue(after, p->fusion, at);
    for (int i = 0; i < after->accesses.count; i++) {
        const Access *write = &after->accesses.at[i];
        if (write->result < 0) continue;
        if (fusion_updates_slice(p->fusion, write->result)) forbid_result(p, write->result);
        forbid_other_reads(p, before, write->result, NULL);
        forbid_other_reads(p, after, write->result,
                           layout_offset(p->pool, access_shape(p->fusion, write), write->at));
    }
    return true;
}

static bool are_alike(const Instr *fusion, int operand, int result) {
    const Shape *from = fusion->operands[operand]->shape, *to = shape_leaf(fusion->shape, result);
    const Instr *value = fusion_result(fusion, result);
    /* Sharing with its base would turn an update that computes every element into one that does not. */
    if (value->op == OP_DYNAMIC_UPDATE_SLICE &&
        value->operands[0] == fusion_body(fusion)->parameters.at[operand])
        return false;
    return layout_element_bits(from) == layout_element_bits(to);
}

const bool *fusion_overwrites(Arena *arena, Arena *scratch, const Instr *fusion) {
    int results = fusion_result_count(fusion), count = fusion->operand_count * results;
    Pairs p = {index_pool_create(scratch), fusion, results, NEW_ARRAY(arena, bool, count), {scratch}};
    for (int i = 0; i < count; i++) p.allowed[i] = are_alike(fusion, i / results, i % results);
    FusionKind kind = fusion_kind(fusion);
    bool has_epilogue = kind == FUSION_CONTRACT || kind == FUSION_STREAM || kind == FUSION_PREFIX;
    bool judged = kind == FUSION_ROWS ? judge_rows(&p) : has_epilogue && judge_epilogue(&p);
    for (int i = 0; i < count; i++) p.allowed[i] &= judged;
    return p.allowed;
}
