/* Runs a grid, one cluster after another.
 *
 * A warp runs until it must wait. Its lanes form *paths*, each at one instruction. A branch that divides a
 * path leaves a *join*: the lanes wait for each other at the branch's post-dominator. As on the chip, joins
 * are only a preference, and are dropped when nothing else can run. If that does not help, waits for
 * mbarriers time out, and if that changes nothing either, the cluster is deadlocked. */
#include "runtime/sim/machine.h"

#include <stdarg.h>
#include <stdio.h>

enum { JUMPS_PER_TURN = 1024, MAX_TIMEOUTS = 4 };

void warp_fail(const Warp *warp, CUresult code, const char *format, ...) {
    char cause[640];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    const Launch *launch = &warp->cluster->launch;
    const unsigned *block = warp->block->index, *extent = launch->block;
    unsigned thread = (unsigned)warp->index * WARP_LANES + warp->lane;
    fault_raise(warp->cluster->pool->fault, code,
                "kernel %s, PTX line %d (%s), block (%u,%u,%u), thread (%u,%u,%u): %s", launch->kernel->name,
                warp->at->line, warp->at->mnemonic, block[0], block[1], block[2], thread % extent[0],
                thread / extent[0] % extent[1], thread / extent[0] / extent[1], cause);
}

void expect_registers(const Warp *warp, int operand, int count) {
    int found = warp->at->operands[operand].count;
    if (found != count)
        warp_fail(warp, CUDA_ERROR_ILLEGAL_INSTRUCTION, "operand %d has %d registers, not %d", operand + 1,
                  found, count);
}

/* ---- One warp ---- */

static void add_join(Warp *warp, Path join) {
    for (int i = 0; i < warp->join_count; i++)
        if (warp->joins[i].pc == join.pc && !(join.lanes & ~warp->joins[i].lanes)) return;
    if (warp->join_count < MAX_JOINS) warp->joins[warp->join_count++] = join;
}

static bool passes_joins(Warp *warp, uint32_t pc, uint32_t lanes) {
    for (int i = warp->join_count - 1; i >= 0; i--) {
        Path *join = &warp->joins[i];
        if (join->pc != pc || !(join->lanes & lanes)) continue;
        if (join->lanes & warp->live & ~lanes) return false;
        *join = warp->joins[--warp->join_count];
    }
    return true;
}

static void exit_lanes(Warp *warp, uint32_t lanes) {
    warp->live &= ~lanes;
    warp->block->live_warps -= !warp->live;
    warp->cluster->events++;
}

/* Returns whether the path moved. */
static bool run_path(Warp *warp, Path *path) {
    const Kernel *kernel = warp->cluster->launch.kernel;
    const Instr *code = kernel->code, *last = code + kernel->length - 1, *in = code + path->pc;
    uint32_t lanes = path->lanes;
    bool moved = false;
    for (int jumps = 0; jumps < JUMPS_PER_TURN; moved = true) {
        if (in->is_join && warp->join_count && !passes_joins(warp, (uint32_t)(in - code), lanes)) break;
        uint32_t active = lanes;
        if (in->guard) active &= (uint32_t)warp->regs[in->guard][0] ^ (in->guard_negated ? ALL_LANES : 0);
        if (!active) {
            in++;
        } else if (in->run) {
            warp->at = in;
            warp->lane = (uint32_t)__builtin_ctz(active);
            if (!in->run(warp, in, active)) break;
            in++;
        } else if (in == last) {
            exit_lanes(warp, lanes);
            path->lanes = 0;
            return true;
        } else if (active == lanes) {
            in = code + in->target;
            jumps++;
        } else {
            if (code[in->join].is_join) add_join(warp, (Path){(uint32_t)in->join, lanes});
            warp->paths[warp->path_count++] = (Path){(uint32_t)in->target, active};
            lanes &= ~active;
            in++;
        }
    }
    *path = (Path){(uint32_t)(in - code), lanes};
    return moved;
}

/* Drops path `index` if it has exited or another is at the same place. */
static bool merge_path(Warp *warp, int index) {
    Path *path = &warp->paths[index];
    for (int i = 0; i < warp->path_count && path->lanes; i++) {
        if (i == index || warp->paths[i].pc != path->pc) continue;
        warp->paths[i].lanes |= path->lanes;
        path->lanes = 0;
    }
    if (path->lanes) return false;
    *path = warp->paths[--warp->path_count];
    return true;
}

static bool run_warp(Warp *warp) {
    bool moved = false;
    for (int i = 0; i < warp->path_count;) {
        moved |= run_path(warp, &warp->paths[i]);
        if (merge_path(warp, i)) {
            moved = true;
            i = 0;
        } else {
            i++;
        }
    }
    return moved;
}

/* ---- One cluster ---- */

static bool run_round(Cluster *cluster) {
    bool moved = false;
    for (int i = 0; i < cluster->warp_count; i++) moved |= run_warp(&cluster->warps[i]);
    return moved;
}

static bool drop_joins(Cluster *cluster) {
    bool dropped = false;
    for (int i = 0; i < cluster->warp_count; i++) {
        Warp *warp = &cluster->warps[i];
        dropped |= warp->live && warp->join_count;
        warp->join_count = 0;
    }
    return dropped;
}

static bool has_live_warps(const Cluster *cluster) {
    for (int i = 0; i < cluster->block_count; i++)
        if (cluster->blocks[i].live_warps) return true;
    return false;
}

static void run_cluster(Cluster *cluster) {
    uint64_t events = cluster->events;
    for (int timeouts = 0; has_live_warps(cluster);) {
        if (run_round(cluster) || drop_joins(cluster)) continue;
        timeouts = cluster->events == events ? timeouts + 1 : 0;
        events = cluster->events;
        cluster->is_deadlocked = timeouts > MAX_TIMEOUTS;
        cluster->is_impatient = !cluster->is_deadlocked;
        run_round(cluster);
        cluster->is_impatient = false;
    }
}

/* ---- Setting up ---- */

static unsigned volume(const unsigned extent[3]) {
    return extent[0] * extent[1] * extent[2];
}

static void split_index(uint64_t linear, const unsigned extent[3], unsigned index[3]) {
    for (int i = 0; i < 3; i++) {
        index[i] = (unsigned)(linear % extent[i]);
        linear /= extent[i];
    }
}

static void broadcast(Warp *warp, int reg, uint64_t value) {
    for (int lane = 0; lane < WARP_LANES; lane++) warp->regs[reg][lane] = value;
}

static uint32_t *new_clock(Cluster *cluster) {
    return pool_take(cluster->pool, (size_t)cluster->agent_capacity * sizeof(uint32_t));
}

static void clear_clock(const Cluster *cluster, uint32_t *clock) {
    memset(clock, 0, (size_t)cluster->agent_count * sizeof *clock);
}

static void set_launch_registers(Warp *warp) {
    const Cluster *cluster = warp->cluster;
    const Launch *launch = &cluster->launch;
    for (int i = 0; i < launch->kernel->constant_count; i++)
        broadcast(warp, -1 - i, launch->kernel->constants[i]);
    unsigned place[3];
    split_index(warp->block->rank, launch->cluster, place);
    for (int i = 0; i < 3; i++) {
        broadcast(warp, REG_ntid + i, launch->block[i]);
        broadcast(warp, REG_nctaid + i, launch->grid[i]);
        broadcast(warp, REG_nclusterid + i, launch->grid[i] / launch->cluster[i]);
        broadcast(warp, REG_cluster_ctaid + i, place[i]);
        broadcast(warp, REG_cluster_nctaid + i, launch->cluster[i]);
    }
    broadcast(warp, REG_warpid, (uint64_t)warp->index);
    broadcast(warp, REG_cluster_ctarank, warp->block->rank);
    broadcast(warp, REG_cluster_nctarank, (uint64_t)cluster->block_count);
    broadcast(warp, REG_dynamic_smem_size, launch->dynamic_shared_bytes);
    broadcast(warp, REG_DYNAMIC_SHARED, cluster->dynamic_shared_start);
    for (int lane = 0; lane < WARP_LANES; lane++) {
        split_index((uint64_t)warp->index * WARP_LANES + (uint64_t)lane, launch->block, place);
        for (int i = 0; i < 3; i++) warp->regs[REG_tid + i][lane] = place[i];
        warp->regs[REG_laneid][lane] = (uint64_t)lane;
        warp->regs[REG_lanemask_eq][lane] = 1ull << lane;
        warp->regs[REG_lanemask_lt][lane] = low_bits(lane);
        warp->regs[REG_lanemask_le][lane] = low_bits(lane + 1);
        warp->regs[REG_lanemask_gt][lane] = ~low_bits(lane + 1);
        warp->regs[REG_lanemask_ge][lane] = ~low_bits(lane);
    }
}

static void create_warp(Cluster *cluster, Block *block, int index) {
    const Kernel *kernel = cluster->launch.kernel;
    Warp *warp = &block->warps[index];
    size_t bytes = (size_t)(kernel->constant_count + kernel->register_count) * sizeof(Lanes);
    /* A register that was never set reads as a NaN, or as an address far out of bounds. */
    Lanes *regs = memset(pool_take_dirty(cluster->pool, bytes), 0xff, bytes);
    int threads = (int)volume(cluster->launch.block) - index * WARP_LANES;
    warp->regs = regs + kernel->constant_count;
    warp->cluster = cluster;
    warp->block = block;
    warp->index = index;
    warp->agent = (int)(warp - cluster->warps) * UNIT_COUNT;
    warp->launched = (uint32_t)low_bits(threads);
    warp->clock = new_clock(cluster);
    warp->local = pool_take(cluster->pool, (size_t)kernel->local_bytes * WARP_LANES);
    warp->local_defined = pool_take(cluster->pool, (size_t)kernel->local_bytes * WARP_LANES);
    set_launch_registers(warp);
}

static void create_block(Cluster *cluster, int rank) {
    Block *block = &cluster->blocks[rank];
    size_t bytes = cluster->shared_end + 4;
    block->rank = (unsigned)rank;
    block->warps = cluster->warps + (size_t)rank * (size_t)cluster->warps_per_block;
    block->shared = pool_take(cluster->pool, bytes);
    block->word_cells = pool_take_dirty(cluster->pool, bytes / 4 * sizeof(Cell));
    block->byte_cells = pool_take_dirty(cluster->pool, bytes * sizeof(Cell));
    for (int i = 0; i < NAMED_BARRIERS; i++) block->barriers[i].clock = new_clock(cluster);
    for (int i = 0; i < cluster->warps_per_block; i++) create_warp(cluster, block, i);
}

static void create_cluster(Cluster *cluster) {
    const Launch *launch = &cluster->launch;
    unsigned align = launch->kernel->dynamic_shared_align,
             static_end = SHARED_BASE + launch->kernel->static_shared_bytes;
    cluster->dynamic_shared_start = (static_end + align - 1) / align * align;
    cluster->shared_end = launch->dynamic_shared_bytes
                              ? cluster->dynamic_shared_start + launch->dynamic_shared_bytes
                              : static_end;
    cluster->block_count = (int)volume(launch->cluster);
    cluster->warps_per_block = (int)(volume(launch->block) + WARP_LANES - 1) / WARP_LANES;
    cluster->warp_count = cluster->block_count * cluster->warps_per_block;
    cluster->agent_capacity = cluster->warp_count * UNIT_COUNT + cluster->block_count * MAX_MBARRIERS;
    cluster->lines = pool_take_dirty(cluster->pool, RECENT_TIMES * sizeof(int));
    cluster->blocks = pool_take(cluster->pool, (size_t)cluster->block_count * sizeof(Block));
    cluster->warps = pool_take(cluster->pool, (size_t)cluster->warp_count * sizeof(Warp));
    for (int i = 0; i < 2; i++) cluster->barrier_clocks[i] = new_clock(cluster);
    cluster->spare_clock = new_clock(cluster);
    for (int i = 0; i < cluster->block_count; i++) create_block(cluster, i);
}

static void start_warp(Warp *warp, const unsigned cluster_index[3]) {
    const Kernel *kernel = warp->cluster->launch.kernel;
    for (int i = 0; i < 3; i++) {
        broadcast(warp, REG_ctaid + i, warp->block->index[i]);
        broadcast(warp, REG_clusterid + i, cluster_index[i]);
    }
    warp->live = warp->launched;
    warp->paths[0] = (Path){0, warp->live};
    warp->path_count = 1;
    warp->join_count = 0;
    warp->proxy_fence_time = warp->cluster_arrivals = 0;
    warp->has_wgmma_fence = false;
    warp->is_early = kernel->starts_early;
    warp->registers = (int)kernel->max_registers;
    clear_clock(warp->cluster, warp->clock);
    for (int unit = UNIT_COPIES; unit < UNIT_COUNT; unit++)
        memset(&warp->groups[unit], 0, offsetof(Groups, commit_times));
    memset(warp->local_defined, 0, (size_t)kernel->local_bytes * WARP_LANES);
}

static void start_block(Cluster *cluster, Block *block, const unsigned cluster_index[3]) {
    split_index(block->rank, cluster->launch.cluster, block->index);
    for (int i = 0; i < 3; i++) block->index[i] += cluster_index[i] * cluster->launch.cluster[i];
    block->live_warps = cluster->warps_per_block;
    block->mbarrier_count = block->spare_registers = 0;
    memset(block->word_cells + SHARED_BASE / 4, 0,
           (cluster->shared_end + 3 - SHARED_BASE) / 4 * sizeof(Cell));
    for (int i = 0; i < NAMED_BARRIERS; i++) {
        block->barriers[i] = (NamedBarrier){.clock = block->barriers[i].clock};
        clear_clock(cluster, block->barriers[i].clock);
    }
    for (int i = 0; i < cluster->warps_per_block; i++) start_warp(&block->warps[i], cluster_index);
}

void launch_run(const Launch *launch, Heap *heap, Pool *pool, DriverCounters *counters) {
    Cluster cluster = {
        .launch = *launch, .heap = heap, .pool = pool, .counters = counters, .first_stamp = heap->stamp + 1};
    create_cluster(&cluster);
    unsigned extent[3], index[3];
    for (int i = 0; i < 3; i++) extent[i] = launch->grid[i] / launch->cluster[i];
    for (uint64_t linear = 0; linear < (uint64_t)extent[0] * extent[1] * extent[2]; linear++) {
        split_index(linear, extent, index);
        for (int i = 0; i < cluster.block_count; i++) start_block(&cluster, &cluster.blocks[i], index);
        for (int i = 0; i < 2; i++) clear_clock(&cluster, cluster.barrier_clocks[i]);
        cluster.agent_count = cluster.warp_count * UNIT_COUNT;
        cluster.time = 0;
        heap->stamp++;
        run_cluster(&cluster);
    }
}
