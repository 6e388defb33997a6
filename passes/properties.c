/* A dump carries its state in three header attributes:
 *
 *   properties={inlined,core,fused}, target=sm_90, planned_by="0.1.0"
 *
 * Text can be edited, so nothing that they claim is believed until it has been checked. */
#include "passes/properties.h"

#include "ir/layout/storage.h"
#include "ir/plan/gemm.h"
#include "ir/plan/loop.h"
#include "passes/layouts/check.h"

#include <string.h>

static const char *const names[] = {"inlined", "core",      "fused",  "layouts",
                                    "tiled",   "scheduled", "copies", "buffers"};
static const char release[] = "\"" HLOC_VERSION "\"";

const char *property_name(unsigned properties) {
    return names[__builtin_ctz(properties)];
}

Status properties_read(const Module *module, unsigned *properties) {
    static const char separators[] = "{}, \t\r\n";
    const char *next = module_header(module, "properties");
    *properties = 0;
    while (next && *(next += strspn(next, separators))) {
        size_t length = strcspn(next, separators);
        int i = 0;
        while (i < COUNT_OF(names) && (strlen(names[i]) != length || strncmp(names[i], next, length) != 0))
            i++;
        if (i == COUNT_OF(names))
            return input_error(NOWHERE, "the header lists an unknown property, '%.*s'", (int)length, next);
        *properties |= 1u << i;
        next += length;
    }
    return OK;
}

void properties_write(PassContext *context, Module *module, unsigned properties) {
    Text list = {module->arena};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (properties >> i & 1) text_printf(&list, "%c%s", list.length ? ',' : '{', names[i]);
    text_printf(&list, "}");
    bool planned = properties >= FUSED; /* what comes before fusion suits every target */
    module_set_header(module, "properties", properties ? list.chars : NULL);
    module_set_header(module, "target", planned ? context->target->name : NULL);
    module_set_header(module, "planned_by", planned ? release : NULL);
}

static Status check_step(PassContext *context, const Instr *instr, unsigned properties) {
    bool is_arithmetic = op_has(instr->op, ~(unsigned)CONTROL) || instr->op == OP_IOTA;
    if ((is_arithmetic && instr->op != OP_COPY) ||
        (instr->op == OP_FUSION && fusion_kind(instr) == FUSION_FOREIGN))
        return input_error(instr->location, "the module is fused, but '%s' is in none of hloc's fusions",
                           instr->name);
    if (!(properties & TILED)) return OK;
    if (instr->op == OP_COPY && !shape_equal(instr->shape, instr->operands[0]->shape))
        return input_error(instr->location, "the module is tiled, but '%s' changes a layout outside a fusion",
                           instr->name);
    if (instr->op != OP_FUSION && !loop_is_kernel(instr)) return OK;
    if (fusion_calls_library(instr)) TRY(gemm_read(context->scratch, context->target, instr, &(Gemm){0}));
    Arena *arena = arena_child(context->scratch);
    Status status =
        (instr->op == OP_FUSION ? fusion_launch : loop_launch)(arena, context->target, instr, &(Launch){0});
    arena_destroy(arena);
    return status;
}

/* A result that merely takes an operand's buffer. Once there are buffers, their own checker judges this. */
static Status check_overwrites(Arena *arena, const Instr *fusion, unsigned properties) {
    const bool *allowed = NULL;
    int count = fusion_result_count(fusion);
    for (int r = 0; r < count && !(properties & HAS_BUFFERS) && fusion_kind(fusion) != FUSION_SCATTER; r++) {
        int operand = fusion_in_place(fusion, r);
        if (operand < 0 || fusion_updates_slice(fusion, r)) continue;
        if (!allowed && properties & HAS_LAYOUTS) allowed = fusion_overwrites(arena, arena, fusion);
        if (!allowed || !allowed[operand * count + r] ||
            layout_storage_bytes(fusion->operands[operand]->shape) !=
                layout_storage_bytes(shape_leaf(fusion->shape, r)))
            return input_error(fusion->location,
                               "'%s' can write result %d over '%s' only if it is tiled, they are of one "
                               "size, and it never reads what it has overwritten",
                               fusion->name, r, fusion->operands[operand]->name);
    }
    return OK;
}

static Status check_fusion(PassContext *context, const Instr *fusion, unsigned properties) {
    Ints operands = attr_ints(fusion, ATTR_IN_PLACE);
    for (int i = 0; i < operands.count; i++) {
        int64_t operand = operands.at[i];
        if (operand == -1) continue;
        if (operands.count != fusion_result_count(fusion) || operand < 0 ||
            operand >= fusion->operand_count || ints_find(operands, operand) != i)
            return input_error(fusion->location,
                               "in_place= of '%s' needs, for each result, an operand of its own or -1",
                               fusion->name);
    }
    if (fusion_kind(fusion) == FUSION_FOREIGN) return OK;
    Arena *arena = arena_child(context->scratch);
    Status status = fusion_check(arena, fusion);
    if (!status) status = check_overwrites(arena, fusion, properties);
    arena_destroy(arena);
    return status;
}

Status properties_check(PassContext *context, const Module *module, unsigned properties) {
    if (!(properties & FUSED)) return OK;
    bool *runs = NEW_ARRAY(context->scratch, bool, module->id_limit);
    runs[module->entry->id] = true;
    for (const Computation *computation = module->last; computation; computation = computation->previous) {
        if (!runs[computation->id]) continue;
        FOR_EACH_INSTR (instr, computation) {
            for (int i = 0; i < control_count(instr); i++) runs[control_computation(instr, i)->id] = true;
            if (instr->op == OP_FUSION) TRY(check_fusion(context, instr, properties));
            TRY(check_step(context, instr, properties));
        }
    }
    if (properties & HAS_LAYOUTS) TRY(layouts_check(module));
    return properties & HAS_BUFFERS ? buffer_plan_check(context->scratch, module) : OK;
}

/* Leaves a module like one of XLA's optimized dumps, which the first passes take apart. */
static void forget_plan(PassContext *context, Module *module) {
    FOR_EACH_COMPUTATION (computation, module) {
        FOR_EACH_INSTR (instr, computation) {
            for (AttrId id = ATTR_PLACE; id < ATTR_SHARDING; id++) attr_remove(instr, id);
            if (instr->op == OP_FUSION) attr_set_text(instr, ATTR_KIND, "kLoop");
        }
    }
    module_set_header(module, "arena_bytes", NULL);
    module_set_header(module, "live_bytes", NULL);
    properties_write(context, module, 0);
}

Status properties_admit(PassContext *context, Module *module, unsigned *properties) {
    TRY(properties_read(module, properties));
    const char *target = module_header(module, "target"), *planner = module_header(module, "planned_by");
    if (*properties >= FUSED && target && strcmp(target, context->target->name) != 0) {
        text_printf(context->warnings, "warning: the module was planned for %s; planning it afresh for %s\n",
                    target, context->target->name);
    } else {
        Status status = properties_check(context, module, *properties);
        if (context->options->memory_limit) *properties &= ~(unsigned)HAS_BUFFERS;
        if (!status || !planner || strcmp(planner, release) == 0) return status;
        text_printf(context->warnings,
                    "warning: the plan of release %s no longer holds (%s); planning afresh\n", planner,
                    status->message);
        status_destroy(status);
    }
    forget_plan(context, module);
    *properties = 0;
    return OK;
}
