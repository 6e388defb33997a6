/* Loads, stores and atomics in every state space, and conversions of addresses. */
#include "runtime/sim/machine.h"

#include <math.h>

enum { MAX_ACCESS_BYTES = 32 };

/* One warp-wide request. */
typedef struct {
    Warp *warp;
    unsigned element_bytes, bytes;
    Stamp stamp;
    uint32_t global_lanes, shared_lanes;
    Lanes addresses;
} Request;

static void begin_request(Request *request, Warp *warp, const Instr *in, int data_operand) {
    int count = (has(in, M_v2)   ? 2
                 : has(in, M_v4) ? 4
                 : has(in, M_v8) ? 8
                                 : 1) *
                (in->type->id == T_b128 ? 2 : 1);
    expect_registers(warp, data_operand, count);
    bool is_atomic = in->operation || has(in, M_volatile) || has(in, M_relaxed) || has(in, M_acquire) ||
                     has(in, M_release);
    request->warp = warp;
    request->element_bytes = in->type->id == T_b128 ? 8 : type_bytes(in->type);
    request->bytes = request->element_bytes * (unsigned)count;
    if (!request->bytes || (request->bytes > 16 && in->space != SPACE_PARAM) ||
        request->bytes > MAX_ACCESS_BYTES)
        warp_fail(warp, CUDA_ERROR_ILLEGAL_INSTRUCTION, "this chip has no access of %u bytes",
                  request->bytes);
    request->stamp = (Stamp){next_time(warp), (uint16_t)warp->agent, 0,
                             (is_atomic ? ACCESS_ATOMIC : 0) | (has(in, M_nc) ? ACCESS_READ_ONLY : 0)};
    request->global_lanes = request->shared_lanes = 0;
}

static void end_request(const Request *request, bool reads, bool writes) {
    Warp *warp = request->warp;
    unsigned sectors = count_sectors(warp, request->addresses, request->global_lanes);
    warp->cluster->counters->sectors_read += reads ? sectors : 0;
    warp->cluster->counters->sectors_written += writes ? sectors : 0;
    if (request->shared_lanes)
        count_bank_conflicts(warp, request->addresses, request->shared_lanes, request->bytes);
}

static inline Space resolve(Space space, uint64_t *address) {
    if (space != SPACE_GENERIC) return space;
    uint64_t window = *address >> WINDOW_BITS;
    if (window < SPACE_SHARED || window > SPACE_PARAM) return SPACE_GLOBAL;
    *address = (uint32_t)*address;
    return (Space)window;
}

static void check_range(Warp *warp, const char *space, uint64_t offset, unsigned bytes, unsigned align,
                        unsigned size) {
    if (offset > size || bytes > size - offset)
        warp_fail(warp, CUDA_ERROR_ILLEGAL_ADDRESS, "%s access out of bounds: %u bytes at offset %lld of %u",
                  space, bytes, (long long)offset, size);
    if (offset & (align - 1))
        warp_fail(warp, CUDA_ERROR_MISALIGNED_ADDRESS,
                  "misaligned %s access: offset %u is not a multiple of %u", space, (unsigned)offset, align);
}

static size_t locate_local(Warp *warp, uint64_t address, unsigned bytes, unsigned align) {
    unsigned size = warp->cluster->launch.kernel->local_bytes;
    check_range(warp, "local", address, bytes, align, size);
    return (size_t)warp->lane * size + address;
}

/* Constants, parameters and local memory, which no other thread can change. */
static const unsigned char *read_private(Warp *warp, Space space, uint64_t address, unsigned bytes,
                                         unsigned align) {
    const Launch *launch = &warp->cluster->launch;
    const Module *module = launch->kernel->module;
    if (space == SPACE_CONST) {
        check_range(warp, "constant", address, bytes, align, module->constant_bytes);
        return module->constant_bank + address;
    }
    if (space == SPACE_PARAM && address >= KERNEL_PARAM_BASE) {
        check_range(warp, "parameter", address - KERNEL_PARAM_BASE, bytes, align,
                    launch->kernel->parameter_bytes);
        return launch->parameters + (address - KERNEL_PARAM_BASE);
    }
    size_t at = locate_local(warp, address, bytes, space == SPACE_PARAM ? 1 : align);
    if (space == SPACE_LOCAL && memchr(warp->local_defined + at, 0, bytes))
        warp_fail(warp, CUDA_ERROR_LAUNCH_FAILED, "read of local memory that was never written: offset %u",
                  (unsigned)address);
    return warp->local + at;
}

const unsigned char *generic_peek(Warp *warp, uint64_t address, unsigned bytes, unsigned align) {
    Space space = resolve(SPACE_GENERIC, &address);
    if (space == SPACE_CONST || space == SPACE_PARAM) return read_private(warp, space, address, bytes, align);
    const Allocation *allocation = heap_nearest(warp->cluster->heap, address);
    if (!allocation_holds(allocation, address, bytes) || address % align)
        warp_fail(warp, CUDA_ERROR_ILLEGAL_ADDRESS,
                  "needs a parameter, constant or global aligned to %u bytes, not %s", align,
                  heap_whereabouts(warp->cluster->heap, address, bytes).text);
    return allocation->data + (address - allocation->address);
}

static inline Space note_lane(Request *request, Space space, uint64_t *address) {
    uint32_t lane = request->warp->lane;
    space = resolve(space, address);
    request->addresses[lane] = *address;
    request->global_lanes |= (uint32_t)(space == SPACE_GLOBAL) << lane;
    request->shared_lanes |= (uint32_t)(space == SPACE_SHARED) << lane;
    request->stamp.lane = (uint8_t)lane;
    return space;
}

static inline const unsigned char *read_bytes(Request *request, Space space, uint64_t address,
                                              unsigned bytes) {
    Warp *warp = request->warp;
    if (space == SPACE_GLOBAL) return global_read(warp, address, bytes, bytes, request->stamp.flags);
    if (space != SPACE_SHARED) return read_private(warp, space, address, bytes, bytes);
    return shared_read(warp, shared_locate(warp, address, bytes, bytes), bytes, request->stamp, warp->clock);
}

static inline const unsigned char *read_lane(Request *request, Space space, uint64_t address) {
    space = note_lane(request, space, &address);
    return read_bytes(request, space, address, request->bytes);
}

/* An aligned load cannot leave the page of its used bytes, so the others may lie anywhere. They read as NaN.
 */
static const unsigned char *read_used_bytes(Request *request, const Instr *in, uint64_t address,
                                            unsigned char *data) {
    Space space = note_lane(request, in->space, &address);
    if (address % request->bytes)
        warp_fail(request->warp, CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned read of %u bytes",
                  request->bytes);
    for (unsigned i = 0; i < request->bytes; i++)
        data[i] = in->unused_bytes >> i & 1 ? 0xff : *read_bytes(request, space, address + i, 1);
    return data;
}

static inline void write_lane(Request *request, Space space, uint64_t address, const unsigned char *data) {
    Warp *warp = request->warp;
    unsigned bytes = request->bytes;
    space = note_lane(request, space, &address);
    if (space == SPACE_GLOBAL) {
        global_write(warp, address, data, bytes, bytes, request->stamp.flags);
    } else if (space == SPACE_SHARED) {
        shared_write(warp, shared_locate(warp, address, bytes, bytes), data, bytes, request->stamp);
    } else if (space == SPACE_CONST || (space == SPACE_PARAM && address >= KERNEL_PARAM_BASE)) {
        warp_fail(warp, CUDA_ERROR_ILLEGAL_ADDRESS, "write to a constant or to a kernel's parameter");
    } else {
        size_t at = locate_local(warp, address, bytes, space == SPACE_PARAM ? 1 : bytes);
        memcpy(warp->local + at, data, bytes);
        memset(warp->local_defined + at, 1, bytes);
    }
}

static inline uint64_t element_at(const unsigned char *data, unsigned bytes) {
    uint64_t value = 0;
    switch (bytes) { /* a constant size makes each copy one move */
    case 1: memcpy(&value, data, 1); break;
    case 2: memcpy(&value, data, 2); break;
    case 4: memcpy(&value, data, 4); break;
    default: memcpy(&value, data, 8);
    }
    return value;
}

static bool load(Warp *warp, const Instr *in, uint32_t active) {
    Request request;
    begin_request(&request, warp, in, 0);
    const Operand *to = &in->operands[0], *from = &in->operands[1];
    Width width = in->type->kind == KIND_SIGNED ? type_width(in->type) : (Width){~0ull, 0};
    bool is_uniform =
        in->space == SPACE_PARAM && from->reg < 0 && read_address(warp, from, 0) >= KERNEL_PARAM_BASE;
    const unsigned char *data = NULL;
    FOR_EACH_LANE (warp, lane, active) {
        unsigned char partial[MAX_ACCESS_BYTES];
        if (in->unused_bytes)
            data = read_used_bytes(&request, in, read_address(warp, from, lane), partial);
        else if (!data || !is_uniform)
            data = read_lane(&request, in->space, read_address(warp, from, lane));
        for (int i = 0; i < to->count; i++)
            warp->regs[to->regs[i]][lane] =
                widen(width, element_at(data + (size_t)i * request.element_bytes, request.element_bytes));
    }
    end_request(&request, true, false);
    return true;
}

static bool store(Warp *warp, const Instr *in, uint32_t active) {
    Request request;
    begin_request(&request, warp, in, 1);
    const Operand *from = &in->operands[1];
    FOR_EACH_LANE (warp, lane, active) {
        unsigned char data[MAX_ACCESS_BYTES + 8];
        for (int i = 0; i < from->count; i++)
            memcpy(data + (size_t)i * request.element_bytes, &warp->regs[from->regs[i]][lane], 8);
        write_lane(&request, in->space, read_address(warp, &in->operands[0], lane), data);
    }
    end_request(&request, false, true);
    return true;
}

/* ---- Atomics ---- */

static uint64_t combine_floats(const Instr *in, uint64_t old, uint64_t value, bool flushes) {
    const Type *type = in->type;
    uint64_t result = 0;
    for (int i = 0; i < type->count; i++) {
        uint64_t a = old >> i * type->bits, b = value >> i * type->bits;
        double x = float_decode(type, flushes ? float_flush(type, a) : a),
               y = float_decode(type, flushes ? float_flush(type, b) : b);
        double exact = in->operation == M_min ? fmin(x, y) : in->operation == M_max ? fmax(x, y) : x + y;
        uint64_t bits = float_encode(type, exact, ROUND_NEAREST_EVEN, false);
        result |= (flushes ? float_flush(type, bits) : bits) << i * type->bits;
    }
    return result;
}

static uint64_t combine_integers(const Instr *in, uint64_t old, uint64_t value, uint64_t swapped) {
    Width width = type_width(in->type);
    bool is_below = ((old & width.mask) ^ width.sign) < ((value & width.mask) ^ width.sign);
    value &= width.mask;
    switch (in->operation) {
    case M_and: return old & value;
    case M_or: return old | value;
    case M_xor: return old ^ value;
    case M_inc: return is_below ? old + 1 : 0;
    case M_dec: return !old || old > value ? value : old - 1;
    case M_min: return is_below ? old : value;
    case M_max: return is_below ? value : old;
    case M_exch: return value;
    case M_cas: return old == value ? swapped : old;
    default: return old + value;
    }
}

/* The variant is the position of the address: atom has a result before it. */
static bool atomic(Warp *warp, const Instr *in, uint32_t active) {
    if (!in->operation || (in->type->id == T_b128 && in->operation == M_cas))
        warp_fail(warp, CUDA_ERROR_ILLEGAL_INSTRUCTION, "unknown instruction");
    Request request;
    begin_request(&request, warp, in, in->variant + 1);
    const Operand *values = &in->operands[in->variant + 1];
    if (in->variant) expect_registers(warp, 0, values->count);
    FOR_EACH_LANE (warp, lane, active) {
        uint64_t address = read_address(warp, &in->operands[in->variant], lane);
        const unsigned char *before = read_lane(&request, in->space, address);
        unsigned char after[MAX_ACCESS_BYTES + 8];
        bool flushes = in->type->id == T_f32 && request.global_lanes >> lane & 1;
        for (int i = 0; i < values->count; i++) {
            size_t at = (size_t)i * request.element_bytes;
            uint64_t old = element_at(before + at, request.element_bytes),
                     value = warp->regs[values->regs[i]][lane];
            uint64_t result = in->type->kind == KIND_FLOAT
                                  ? combine_floats(in, old, value, flushes)
                                  : combine_integers(in, old, value, warp->regs[in->reg[3]][lane]);
            memcpy(after + at, &result, 8);
            if (in->variant) warp->regs[in->operands[0].regs[i]][lane] = old;
        }
        write_lane(&request, in->space, address, after);
    }
    end_request(&request, true, true);
    return true;
}

/* ---- Addresses ---- */

static uint64_t convert_address(const Instr *in, uint64_t address) {
    if (in->space == SPACE_GLOBAL) return address;
    uint64_t window = (uint64_t)in->space << WINDOW_BITS;
    return has(in, M_to) ? address - window : address + window;
}

LANEWISE(cvta, convert_address(in, sa))
LANEWISE(mapa, (sa & ~(0xffull << SHARED_RANK_SHIFT)) | ((b + 1) & 0xff) << SHARED_RANK_SHIFT)

static bool is_in_space(Warp *warp, const Instr *in, uint32_t active) {
    uint32_t holds = 0;
    FOR_EACH_LANE (warp, lane, active) {
        uint64_t address = warp->regs[in->reg[1]][lane];
        holds |= (uint32_t)(resolve(SPACE_GENERIC, &address) == in->space) << lane;
    }
    write_predicate(warp, in->reg[0], holds, active);
    return true;
}

/* Hints, and fences among threads whose accesses already take effect one at a time. */
static bool do_nothing(Warp *warp, const Instr *in, uint32_t active) {
    (void)warp, (void)in, (void)active;
    return true;
}

static bool await_grid(Warp *warp, const Instr *in, uint32_t active) {
    warp->is_early &= !(active && has(in, M_wait));
    return true;
}

static bool fence_proxy(Warp *warp, const Instr *in, uint32_t active) {
    (void)in, (void)active;
    warp->proxy_fence_time = warp->cluster->time;
    return true;
}

const Opcode access_opcodes[] = {
    {"ld", {0}, 0, 2, 3, load},
    {"ldu", {0}, 0, 2, 2, load},
    {"st", {M_async}},
    {"st", {M_bulk}},
    {"st", {0}, 0, 2, 3, store},
    {"atom", {0}, 0, 3, 4, atomic, 1},
    {"red", {M_async}},
    {"red", {0}, 0, 2, 3, atomic, 0},
    {"cvta", {0}, KIND_INTEGER, 2, 2, cvta},
    {"mapa", {0}, KIND_INTEGER, 3, 3, mapa, .chip = 90},
    {"isspacep", {0}, 0, 2, 2, is_in_space},
    {"fence", {M_proxy, M_async}, 0, 0, 0, fence_proxy, .chip = 90},
    {"fence", {0}, 0, 0, 2, do_nothing},
    {"membar", {0}, 0, 0, 0, do_nothing},
    {"prefetch", {0}, 0, 1, 1, do_nothing},
    {"prefetchu", {0}, 0, 1, 1, do_nothing},
    {"cp", {M_bulk, M_prefetch}, 0, 1, 3, do_nothing, .chip = 90},
    {"createpolicy", {0}, 0, 1, 2, do_nothing},
    {"nanosleep", {0}, 0, 1, 1, do_nothing},
    {"griddepcontrol", {0}, 0, 0, 0, await_grid, .chip = 90},
    {0},
};
