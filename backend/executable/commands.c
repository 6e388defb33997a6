/* The command list: the planned module's kernels, copies, loops and branches, with places turned into slots.
 */
#include "backend/executable/writer.h"
#include "ir/element_text.h"
#include "ir/plan/gemm.h"
#include "ir/plan/loop.h"
#include "ir/ranks/collective.h"
#include "ir/ranks/sharding.h"

typedef LIST(uint32_t) Numbers;

typedef struct Commands {
    Writer *w;
    int launches;      /* so far */
    Traffic **traffic; /* by distinct kernel */
    Table alternating; /* the slots of places that trade pointers in the loops around */
} Commands;

void collect_kernels(Arena *arena, const Computation *computation, InstrList *kernels) {
    FOR_EACH_INSTR (instr, computation) {
        if ((instr->op == OP_FUSION && !fusion_calls_library(instr)) || loop_is_kernel(instr))
            PUSH(arena, *kernels, instr);
        for (int i = 0; i < control_count(instr) && !loop_is_kernel(instr); i++)
            if (control_runs(instr, i)) collect_kernels(arena, control_computation(instr, i), kernels);
    }
}

static uint64_t constant_offset(Writer *w, Place place) {
    void **known = table_slot(&w->slots, &place.number, sizeof place.number);
    if (!*known) {
        int alignment = place.bytes < HLOX_BUFFER_ALIGNMENT ? PLACE_ALIGNMENT : HLOX_BUFFER_ALIGNMENT;
        uint64_t offset = round_up((int64_t)w->constant_bytes, alignment);
        PUSH(w->arena, w->constants, ((PlacedConstant){w->plan.constants.at[place.number], offset}));
        w->constant_bytes = offset + place.bytes;
        *known = arena_copy(w->arena, &offset, 1, sizeof offset);
    }
    return *(uint64_t *)*known;
}

static HloxSlot untyped_slot(Writer *w, Place place) {
    if (!place.bytes) return (HloxSlot){HLOX_IN_ARENA};
    switch (place.space) {
    case SPACE_ARENA: return (HloxSlot){HLOX_IN_ARENA, 0, place.offset, place.bytes};
    case SPACE_RESULT: return (HloxSlot){HLOX_IN_RESULT, place.number, place.offset, place.bytes};
    case SPACE_PARAMETER: return (HloxSlot){HLOX_IN_PARAMETER, place.number, place.offset, place.bytes};
    default: return (HloxSlot){HLOX_IN_CONSTANTS, 0, constant_offset(w, place), place.bytes};
    }
}

static uint32_t *slot_of(Commands *c, Place place, Type type) {
    HloxSlot slot = untyped_slot(c->w, place);
    uint32_t *alternating = table_get(&c->alternating, &slot, sizeof slot);
    if (alternating) return alternating;
    slot.type = writer_string(c->w, type_name(type));
    void **known = table_slot(&c->w->slots, &slot, sizeof slot);
    if (!*known)
        *known =
            arena_copy(c->w->arena, &(uint32_t){writer_add(c->w, HLOX_SLOTS, &slot)}, 1, sizeof(uint32_t));
    return *known;
}

static void add_slots(Commands *c, const Instr *instr, Numbers *slots) {
    Places places = places_of(&c->w->plan, instr);
    ShapeList leaves = {0};
    shape_add_leaves(c->w->arena, instr->shape, &leaves);
    for (int i = 0; i < places.count; i++)
        PUSH(c->w->arena, *slots, *slot_of(c, places.at[i], leaves.at[i]->type));
}

static uint32_t scalar_slot(Commands *c, const Instr *instr) {
    return *slot_of(c, places_of(&c->w->plan, instr).at[0], instr->shape->type);
}

static HloxRange add_numbers(Writer *w, Numbers numbers) {
    HloxRange range = {writer_count(w, HLOX_NUMBERS), numbers.count};
    for (int i = 0; i < numbers.count; i++) writer_add(w, HLOX_NUMBERS, &numbers.at[i]);
    return range;
}

static HloxCommand begin_command(Writer *w, HloxOp op, const Instr *instr, const char *kind) {
    HloxCommand command = {op, .name = writer_string(w, instr->name)};
    command.kind = writer_string(w, kind);
    return command;
}

static void add_command(Writer *w, HloxCommand command, Numbers slots, Traffic traffic) {
    command.slots = add_numbers(w, slots);
    command.flags |= traffic.bound ? HLOX_BOUND : 0;
    command.bytes_read = traffic.bytes_read;
    command.bytes_written = traffic.bytes_written;
    if (command.bytes_requested < command.bytes_read + command.bytes_written)
        command.bytes_requested = command.bytes_read + command.bytes_written;
    command.flops = traffic.flops;
    writer_add(w, HLOX_COMMANDS, &command);
}

/* For a command whose slots are the instruction's operands, then its results. */
static void finish_command(Commands *c, HloxCommand command, const Instr *instr, Traffic traffic) {
    Numbers slots = {0};
    for (int i = 0; i < instr->operand_count; i++) add_slots(c, instr->operands[i], &slots);
    command.operand_count = slots.count;
    add_slots(c, instr, &slots);
    add_command(c->w, command, slots, traffic);
}

static void write_launch(Commands *c, const Instr *fusion) {
    Writer *w = c->w;
    int kernel = w->code.kernel_of[c->launches++];
    const Launch *launch = &w->code.kernels[kernel].launch;
    if (!c->traffic[kernel]) {
        *(c->traffic[kernel] = NEW(w->arena, Traffic)) = kernel_traffic(w->arena, fusion);
        if (!w->target->gpu && launch->tiles > 1 && traffic_is_worth_threads(w->target, *c->traffic[kernel]))
            ((HloxKernel *)writer_record(w, HLOX_KERNELS, kernel))->flags |= HLOX_PARALLEL;
    }
    HloxCommand command = begin_command(w, HLOX_LAUNCH, fusion, fusion_kind_name(fusion_kind(fusion)));
    command.detail = kernel;
    command.bytes_requested = launch->requested_bytes;
    Traffic traffic = *c->traffic[kernel];
    Traffic combining =
        launch->combining_tiles ? take_combining_traffic(w->arena, fusion, &traffic) : traffic;
    finish_command(c, command, fusion, traffic);
    if (!launch->combining_tiles) return;
    command = begin_command(w, HLOX_LAUNCH, fusion, "combine");
    command.detail = kernel + 1;
    finish_command(c, command, fusion, combining);
}

/* The slots that it only reads are not told apart. Its tally lies after the planned arena. */
static void write_loop_kernel(Commands *c, const Instr *loop) {
    Writer *w = c->w;
    LoopPlan plan;
    Status status = loop_plan(w->arena, w->target, &w->plan, loop, &plan);
    if (status) fail(status);
    HloxCommand command = begin_command(w, HLOX_LAUNCH, loop, "loop");
    command.detail = w->code.kernel_of[c->launches++];
    Numbers slots = {0};
    for (int i = 0; i < plan.arguments.count; i++)
        PUSH(w->arena, slots, *slot_of(c, plan.arguments.at[i]->place, plan.arguments.at[i]->type));
    command.operand_count = slots.count;
    if (plan.self_counting) {
        Place tally = {SPACE_ARENA, 0, round_up(w->plan.arena_bytes, PLACE_ALIGNMENT), LOOP_TALLY_BYTES};
        ((HloxProgram *)writer_record(w, HLOX_PROGRAM, 0))->arena_bytes = tally.offset + tally.bytes;
        PUSH(w->arena, slots, *slot_of(c, tally, TYPE_U64));
        command.flags = HLOX_SELF_COUNTING;
    }
    add_command(w, command, slots, loop_traffic(w->arena, &plan));
}

static void write_gemm(Commands *c, const Instr *fusion) {
    Writer *w = c->w;
    Gemm g;
    Status status = gemm_read(w->arena, w->target, fusion, &g);
    if (status) fail(status);
    HloxGemm gemm = {.transpose_a = g.a.transposed,
                     .transpose_b = g.b.transposed,
                     .allow_tf32 = may_use_tf32(w->options, fusion_body(fusion)->root),
                     .m = g.m,
                     .n = g.n,
                     .k = g.k,
                     .batch_count = g.batch_count,
                     .lda = g.a.leading,
                     .ldb = g.b.leading,
                     .ldc = g.c.leading,
                     .stride_a = g.a.batch_stride,
                     .stride_b = g.b.batch_stride,
                     .stride_c = g.c.batch_stride};
    gemm.input_type = writer_string(w, type_name(fusion->operands[0]->shape->type));
    gemm.output_type = writer_string(w, type_name(fusion->shape->type));
    HloxCommand command = begin_command(w, HLOX_GEMM, fusion, "cublas");
    command.detail = writer_add(w, HLOX_GEMMS, &gemm);
    command.operand_count = 2;
    Numbers slots = {0};
    add_slots(c, fusion->operands[g.a.operand], &slots);
    add_slots(c, fusion->operands[g.b.operand], &slots);
    add_slots(c, fusion, &slots);
    add_command(w, command, slots, kernel_traffic(w->arena, fusion));
}

static void write_call(Commands *c, const Instr *instr) {
    Writer *w = c->w;
    ShapeList leaves = {0};
    for (int i = 0; i < instr->operand_count; i++)
        shape_add_leaves(w->arena, instr->operands[i]->shape, &leaves);
    shape_add_leaves(w->arena, instr->shape, &leaves);
    HloxCall call = {writer_string(w, attr_text(instr, ATTR_CUSTOM_CALL_TARGET))};
    const char *config = attr_text(instr, ATTR_BACKEND_CONFIG);
    call.config = writer_string(w, config && *config == '"' ? string_unquote(w->arena, config) : config);
    call.arrays = (HloxRange){writer_count(w, HLOX_ARRAYS), leaves.count};
    for (int i = 0; i < leaves.count; i++) write_array(w, leaves.at[i], NULL, 0, -1);
    HloxCommand command = begin_command(w, HLOX_CALL, instr, "call");
    command.detail = writer_add(w, HLOX_CALLS, &call);
    finish_command(c, command, instr, kernel_traffic(w->arena, instr));
}

static void write_collective(Commands *c, const Instr *instr) {
    Writer *w = c->w;
    HloxCollective collective = {HLOX_RANK_ID, writer_string(w, type_name(instr->shape->type)), 1};
    if (module_rank_count(instr->parent->module) == 1 ||
        (instr->op != OP_PARTITION_ID && !collective_is_core(instr)))
        fail(instr_error(instr, "has not been through the pass 'partition'"));
    if (instr->op != OP_PARTITION_ID) {
        _Static_assert(OP_COLLECTIVE_BROADCAST - OP_ALL_REDUCE == HLOX_BROADCAST,
                       "both list them in one order");
        Groups groups = collective_groups(w->arena, instr);
        Numbers ranks = {0};
        for (int i = 0; i < groups.ranks.count; i++) PUSH(w->arena, ranks, (uint32_t)groups.ranks.at[i]);
        collective.kind = instr->op - OP_ALL_REDUCE;
        collective.group_size = groups.size;
        collective.groups = add_numbers(w, ranks);
        collective.bytes_sent = collective_bytes_sent(w->arena, instr);
    }
    HloxCommand command = begin_command(w, HLOX_COLLECTIVE, instr, op_name(instr->op));
    command.detail = writer_add(w, HLOX_COLLECTIVES, &collective);
    finish_command(c, command, instr, kernel_traffic(w->arena, instr));
}

static void write_block(Commands *c, const Computation *computation);

static void write_control(Commands *c, HloxCommand command, const Instr *instr) {
    Writer *w = c->w;
    uint32_t number = writer_add(w, HLOX_COMMANDS, &command);
    Numbers lengths = {0};
    for (int i = 0; i < control_count(instr); i++) {
        uint32_t before = writer_count(w, HLOX_COMMANDS);
        if (control_runs(instr, i)) write_block(c, control_computation(instr, i));
        PUSH(w->arena, lengths, writer_count(w, HLOX_COMMANDS) - before);
    }
    ((HloxCommand *)writer_record(w, HLOX_COMMANDS, number))->blocks = add_numbers(w, lengths);
}

/* Within the loop, all that lies in an alternating buffer goes through one slot, whatever its type. */
static void write_loop(Commands *c, const Instr *loop) {
    Writer *w = c->w;
    Places sides[2] = {places_of(&w->plan, loop), places_of(&w->plan, control_computation(loop, 1)->root)};
    ShapeList leaves = {0};
    shape_add_leaves(w->arena, loop->shape, &leaves);
    Numbers pairs = {0};
    LIST(HloxSlot) claimed = {0};
    for (int i = 0; i < leaves.count; i++) {
        for (int k = 0; k < 2 && !place_equal(sides[0].at[i], sides[1].at[i]); k++) {
            HloxSlot key = untyped_slot(w, sides[k].at[i]);
            uint32_t *slot = slot_of(c, sides[k].at[i], leaves.at[i]->type);
            void **known = table_slot(&c->alternating, &key, sizeof key);
            if (!*known) PUSH(w->arena, claimed, key);
            *known = slot;
            PUSH(w->arena, pairs, *slot);
        }
    }
    HloxCommand command = begin_command(w, HLOX_LOOP, loop, "while");
    command.detail = control_runs(loop, 0) ? scalar_slot(c, control_computation(loop, 0)->root) : HLOX_NONE;
    command.trip_count = max64(attr_int(loop, ATTR_TRIP_COUNT, 0), 0);
    command.slots = add_numbers(w, pairs);
    write_control(c, command, loop);
    for (int i = 0; i < claimed.count; i++)
        *table_slot(&c->alternating, &claimed.at[i], sizeof(HloxSlot)) = NULL;
}

static void write_branch(Commands *c, const Instr *conditional) {
    HloxCommand command = begin_command(c->w, HLOX_BRANCH, conditional, "conditional");
    command.detail = scalar_slot(c, conditional->operands[0]);
    write_control(c, command, conditional);
}

static void write_copy(Commands *c, const Instr *copy) {
    if (!leaf_storage_bytes(copy->shape)) return;
    finish_command(c, begin_command(c->w, HLOX_COPY, copy, "copy"), copy, kernel_traffic(c->w->arena, copy));
}

static void write_block(Commands *c, const Computation *computation) {
    FOR_EACH_INSTR (instr, computation) {
        switch (instr->op) {
        case OP_FUSION: (fusion_calls_library(instr) ? write_gemm : write_launch)(c, instr); break;
        case OP_ALLOCATE: break;
        case OP_COPY: write_copy(c, instr); break;
        case OP_WHILE: (loop_is_kernel(instr) ? write_loop_kernel : write_loop)(c, instr); break;
        case OP_CONDITIONAL: write_branch(c, instr); break;
        case OP_CUSTOM_CALL: write_call(c, instr); break;
        default:
            if (op_is_between_ranks(instr->op))
                write_collective(c, instr);
            else
                ENSURE(!instr_writes_buffers(instr));
        }
    }
}

void write_commands(Writer *w, const Computation *entry) {
    write_block(&(Commands){w, 0, NEW_ARRAY(w->arena, Traffic *, w->code.kernel_count), {w->arena}}, entry);
}
