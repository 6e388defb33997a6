/* A kernel's accesses to global memory: bounds, alignment, unwritten bytes, races between blocks, and counts.
 *
 * Blocks run one after another here but in any order on a chip, so a block must not read what another block
 * of its launch wrote, nor change what another has read or written, unless the kernel uses atomics or fences.
 */
#include "runtime/sim/machine.h"

#include <inttypes.h>

static inline Allocation *locate(Warp *warp, uint64_t address, uint64_t bytes, unsigned align,
                                 const char *action) {
    const Heap *heap = warp->cluster->heap;
    Allocation *allocation = heap_nearest(heap, address);
    if (warp->is_early)
        warp_fail(warp, CUDA_ERROR_LAUNCH_FAILED, "global %s before this warp's griddepcontrol.wait", action);
    if (!allocation_holds(allocation, address, bytes))
        warp_fail(warp, CUDA_ERROR_ILLEGAL_ADDRESS, "global %s out of bounds: %s", action,
                  heap_whereabouts(heap, address, bytes).text);
    if (address & (align - 1))
        warp_fail(warp, CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned global %s: %s, not a multiple of %u",
                  action, heap_whereabouts(heap, address, bytes).text, align);
    return allocation;
}

static inline Line *current_line(const Cluster *cluster, Allocation *allocation, uint64_t offset) {
    Line *line = &allocation->lines[offset / LINE_BYTES];
    if (line->stamp == cluster->heap->stamp) return line;
    bool same_launch = line->stamp >= cluster->first_stamp;
    line->read_before = same_launch ? line->read_before | line->read : 0;
    line->written_before = same_launch ? line->written_before | line->written : 0;
    line->read = line->written = 0;
    line->stamp = cluster->heap->stamp;
    return line;
}

/* `bits` are the bytes at fault in the line of `offset`. */
static _Noreturn void fail_at(Warp *warp, const Allocation *allocation, uint64_t offset, uint64_t bits,
                              const char *cause) {
    warp_fail(warp, CUDA_ERROR_LAUNCH_FAILED, "%s: offset %" PRIu64 " of an allocation of %" PRIu64 " bytes",
              cause, offset / LINE_BYTES * LINE_BYTES + (uint64_t)__builtin_ctzll(bits), allocation->bytes);
}

static inline uint64_t part_in_line(uint64_t offset, uint64_t end) {
    uint64_t room = LINE_BYTES - offset % LINE_BYTES;
    return end - offset < room ? end - offset : room;
}

static inline bool may_race(const Warp *warp, unsigned flags) {
    return !(flags & ACCESS_ATOMIC) && !warp->cluster->launch.kernel->orders_global_memory;
}

VECTORIZED const unsigned char *global_read(Warp *warp, uint64_t address, uint64_t bytes, unsigned align,
                                            unsigned flags) {
    Allocation *allocation = locate(warp, address, bytes, align, "read");
    uint64_t start = address - allocation->address, end = start + bytes;
    if (allocation->is_table) return allocation->data + start;
    for (uint64_t offset = start, part; offset < end; offset += part) {
        part = part_in_line(offset, end);
        Line *line = current_line(warp->cluster, allocation, offset);
        uint64_t bits = low_bits((int)part) << offset % LINE_BYTES;
        if (bits & ~line->defined)
            fail_at(warp, allocation, offset, bits & ~line->defined,
                    "read of global memory that was never written");
        if (bits & line->written_before && may_race(warp, flags))
            fail_at(warp, allocation, offset, bits & line->written_before,
                    "race between blocks: read of global memory that another block of this launch writes");
        if (bits & line->written && flags & ACCESS_READ_ONLY)
            fail_at(warp, allocation, offset, bits & line->written,
                    "read-only load of memory that this launch has written");
        warp->cluster->counters->bytes_read +=
            (uint64_t)__builtin_popcountll(bits & ~(line->read | line->read_before));
        line->read |= bits;
    }
    return allocation->data + start;
}

static uint64_t differing_bytes(const unsigned char *a, const unsigned char *b, uint64_t count) {
    uint64_t bits = 0;
    for (uint64_t i = 0; i < count; i++) bits |= (uint64_t)(a[i] != b[i]) << i;
    return bits;
}

VECTORIZED void global_write(Warp *warp, uint64_t address, const void *data, uint64_t bytes, unsigned align,
                             unsigned flags) {
    Allocation *allocation = locate(warp, address, bytes, align, "write");
    uint64_t start = address - allocation->address, end = start + bytes;
    for (uint64_t offset = start, part; offset < end && !allocation->is_table; offset += part) {
        part = part_in_line(offset, end);
        Line *line = current_line(warp->cluster, allocation, offset);
        uint64_t bits = low_bits((int)part) << offset % LINE_BYTES;
        uint64_t contested = bits & (line->read_before | line->written_before);
        if (contested && may_race(warp, flags)) {
            const unsigned char *from = (const unsigned char *)data + (offset - start);
            contested &= differing_bytes(allocation->data + offset, from, part) << offset % LINE_BYTES;
            if (contested)
                fail_at(warp, allocation, offset, contested,
                        contested & line->written_before ? "race between blocks: write to global memory that "
                                                           "another block of this launch writes"
                                                         : "race between blocks: write to global memory that "
                                                           "another block of this launch reads");
        }
        warp->cluster->counters->bytes_written +=
            (uint64_t)__builtin_popcountll(bits & ~(line->written | line->written_before));
        line->written |= bits;
        line->defined |= bits;
    }
    memcpy(allocation->data + start, data, bytes);
}

unsigned count_sectors(const Warp *warp, const uint64_t *addresses, uint32_t lanes) {
    if (!lanes) return 0;
    const Allocation *first = heap_nearest(warp->cluster->heap, addresses[__builtin_ctz(lanes)]);
    if (first && first->is_table) return 0;
    uint64_t seen[WARP_LANES], highest = 0;
    unsigned count = 0;
    for (; lanes; lanes &= lanes - 1) {
        uint64_t sector = addresses[__builtin_ctz(lanes)] / 32;
        unsigned unmatched = sector > highest ? 0 : count;
        while (unmatched && seen[unmatched - 1] != sector) unmatched--;
        if (!unmatched) seen[count++] = sector;
        if (sector > highest) highest = sector;
    }
    return count;
}
