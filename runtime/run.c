/* The command loop, the same for every device: resolve the slots to pointers, then walk the commands.
 * Recursion follows the nesting of loops and branches, which the loader has bounded. */
#include "runtime/device.h"

/* `bindings` is the xor of these, so a swap updates it at once and two swaps restore it. */
static uint64_t slot_hash(uint32_t slot, const void *pointer) {
    uint64_t hash = hlox_mix(hlox_mix(0, slot), (uintptr_t)pointer);
    return hlox_mix(hash, hash >> 32);
}

static hloc_error *resolve_slots(hloc_context *context) {
    const hloc_executable *executable = context->executable;
    context->bindings = 0;
    for (uint32_t i = 0; i < executable->image.counts[HLOX_SLOTS]; i++) {
        const HloxSlot *slot = &executable->image.slots[i];
        char *base = slot->space == HLOX_IN_ARENA ? context->arena : executable->constants;
        if (slot->space == HLOX_IN_PARAMETER || slot->space == HLOX_IN_RESULT) {
            hloc_role role = slot->space == HLOX_IN_PARAMETER ? HLOC_PARAMETER : HLOC_RESULT;
            base = context->leaves[leaf_entry(executable, role, slot->leaf)];
            if (!base && slot->bytes)
                return error_new(HLOC_ERROR_INPUT, "%s %u has no buffer", role_name(role), slot->leaf);
        }
        context->pointers[i] = base ? base + slot->offset : NULL;
        context->bindings ^= slot_hash(i, context->pointers[i]);
    }
    context->resolved = true;
    return NULL;
}

static void swap_pairs(hloc_context *context, const HloxCommand *loop) {
    const uint32_t *pairs = context->executable->image.numbers + loop->slots.first;
    for (uint32_t i = 0; i < loop->slots.count; i += 2) {
        uint32_t a = pairs[i], b = pairs[i + 1];
        void *at_a = context->pointers[a], *at_b = context->pointers[b];
        context->pointers[a] = at_b;
        context->pointers[b] = at_a;
        context->bindings ^=
            slot_hash(a, at_a) ^ slot_hash(a, at_b) ^ slot_hash(b, at_a) ^ slot_hash(b, at_b);
    }
}

static hloc_error *call_custom(hloc_context *context, const HloxCommand *command) {
    const hloc_executable *executable = context->executable;
    const HloxCall *stored = &executable->image.calls[command->detail];
    const hloc_custom_call *custom = &executable->custom_calls[command->detail];
    hloc_call call = {
        .user = custom->user,
        .config = image_string(&executable->image, stored->config),
        .operand_count = command->operand_count,
        .result_count = command->slots.count - command->operand_count,
        .arrays = executable->array_list + stored->arrays.first,
        .buffers = context->arguments,
        .stream = context->stream,
    };
    const char *message = custom->function(&call);
    if (!message) return NULL;
    return error_new(HLOC_ERROR_DEVICE, "the custom call '%s' failed: %s",
                     image_string(&executable->image, stored->target), message);
}

/* The device work of one command; for a loop, that is the copy back after an odd number of iterations. */
static hloc_error *issue(hloc_context *context, const HloxCommand *command) {
    const Device *device = context->executable->device;
    const HloxImage *image = &context->executable->image;
    const uint32_t *slots = image->numbers + command->slots.first;
    void **arguments = context->arguments;
    switch (command->op) {
    case HLOX_COPY: return device->copy(context, arguments[1], arguments[0], image->slots[slots[1]].bytes);
    case HLOX_ZERO: return device->copy(context, arguments[0], NULL, image->slots[slots[0]].bytes);
    case HLOX_LOOP:
        for (uint32_t i = 0; i < command->slots.count; i += 2)
            PASS_UP(device->copy(context, arguments[i], arguments[i + 1], image->slots[slots[i]].bytes));
        return NULL;
    case HLOX_CALL: return call_custom(context, command);
    case HLOX_COLLECTIVE: return context->ranks->run(context->ranks, context, command);
    default: return device->launch(context, command);
    }
}

static hloc_error *add_own_count(hloc_context *context, const HloxCommand *command, CommandProfile *profile) {
    uint64_t figures[3];
    PASS_UP(context->executable->device->read(context, figures, context->arguments[command->slots.count - 1],
                                              sizeof figures));
    for (int i = 0; i < 3; i++) profile->self_counted[i] += figures[i];
    return NULL;
}

static hloc_error *issue_profiled(hloc_context *context, const HloxCommand *command) {
    const Device *device = context->executable->device;
    CommandProfile *profile = &context->profiles[command - context->executable->image.commands];
    double before = profile->seconds;
    if (context->observer) PASS_UP(context->observer(context->observer_user, &(Launched){command}));
    if (device->start_timer) PASS_UP(device->start_timer(context));
    double start = host_seconds();
    PASS_UP(issue(context, command));
    if (device->stop_timer)
        PASS_UP(device->stop_timer(context, profile));
    else
        profile->seconds += host_seconds() - start;
    if (command->flags & HLOX_SELF_COUNTING) PASS_UP(add_own_count(context, command, profile));
    if (!context->observer) return NULL;
    return context->observer(context->observer_user,
                             &(Launched){command, true, start, profile->seconds - before});
}

static hloc_error *run_work(hloc_context *context, const HloxCommand *command) {
    const uint32_t *slots = context->executable->image.numbers + command->slots.first;
    for (uint32_t i = 0; i < command->slots.count; i++) context->arguments[i] = context->pointers[slots[i]];
    hloc_error *error = context->profiling ? issue_profiled(context, command) : issue(context, command);
    if (!error) return NULL;
    return error_within(error, "in '%s'", image_string(&context->executable->image, command->name));
}

static hloc_error *read_scalar(hloc_context *context, uint32_t slot, void *value, size_t bytes) {
    return context->executable->device->read(context, value, context->pointers[slot], bytes);
}

/* Runs a block whose count the report cannot know beforehand. */
static hloc_error *run_tallied(hloc_context *context, uint32_t first, uint32_t end) {
    if (first < end) context->tallies[first].entries++;
    return run_commands(context, first, end);
}

hloc_error *run_trips(hloc_context *context, uint32_t loop, uint64_t count) {
    const HloxImage *image = &context->executable->image;
    uint32_t body = image_loop_body(image, loop), end = image_next_command(image, loop);
    for (uint64_t trip = 0; trip < count; trip++) {
        PASS_UP(run_commands(context, body, end));
        swap_pairs(context, &image->commands[loop]);
    }
    return NULL;
}

static hloc_error *run_loop(hloc_context *context, uint32_t number) {
    const HloxImage *image = &context->executable->image;
    const HloxCommand *loop = &image->commands[number];
    const Device *device = context->executable->device;
    uint32_t body = image_loop_body(image, number), end = image_next_command(image, number);
    uint64_t trips = 0;
    if (loop->detail == HLOX_NONE) {
        if (device->replay_trips && !context->profiling)
            PASS_UP(device->replay_trips(context, number, &trips));
        PASS_UP(run_trips(context, number, loop->trip_count - trips));
        trips = loop->trip_count;
    } else {
        for (;; trips++) {
            uint8_t again;
            PASS_UP(run_tallied(context, number + 1, body));
            PASS_UP(read_scalar(context, loop->detail, &again, sizeof again));
            if (!again) break;
            PASS_UP(run_tallied(context, body, end));
            swap_pairs(context, loop);
        }
        context->tallies[number].odd_exits += trips % 2;
    }
    if (trips % 2 == 0 || !loop->slots.count) return NULL;
    swap_pairs(context, loop);
    return run_work(context, loop);
}

static hloc_error *run_branch(hloc_context *context, uint32_t number) {
    const HloxImage *image = &context->executable->image;
    const HloxCommand *branch = &image->commands[number];
    size_t selector_bytes = image->slots[branch->detail].bytes;
    uint32_t taken = 0; /* unsigned, so a negative index is out of range too */
    PASS_UP(read_scalar(context, branch->detail, &taken, selector_bytes));
    if (selector_bytes == 1) taken = !taken;
    if (taken >= branch->blocks.count) taken = branch->blocks.count - 1;
    const uint32_t *lengths = image->numbers + branch->blocks.first;
    uint32_t first = number + 1;
    for (uint32_t i = 0; i < taken; i++) first += lengths[i];
    return run_tallied(context, first, first + lengths[taken]);
}

hloc_error *run_commands(hloc_context *context, uint32_t first, uint32_t end) {
    const HloxImage *image = &context->executable->image;
    const Device *device = context->executable->device;
    for (uint32_t next = first; next < end;) {
        uint32_t number = next;
        if (device->replay && !context->profiling) PASS_UP(device->replay(context, &next));
        if (next != number) continue;
        const HloxCommand *command = &image->commands[number];
        PASS_UP(command->op == HLOX_LOOP     ? run_loop(context, number)
                : command->op == HLOX_BRANCH ? run_branch(context, number)
                                             : run_work(context, command));
        next = image_next_command(image, number);
    }
    return NULL;
}

hloc_error *hloc_run(hloc_context *context) {
    if (!context->resolved) PASS_UP(resolve_slots(context));
    memset(context->tallies, 0, context->executable->image.counts[HLOX_COMMANDS] * sizeof(CommandTally));
    hloc_error *error = context->executable->device->run(context);
    if (error) context->resolved = false; /* a loop may have left its pairs swapped */
    return error;
}

hloc_error *hloc_profile(hloc_context *context) {
    memset(context->profiles, 0, context->executable->image.counts[HLOX_COMMANDS] * sizeof(CommandProfile));
    context->profiling = true;
    hloc_error *error = hloc_run(context);
    context->profiling = false;
    return error;
}
