/* The state of a running kernel. One cluster of blocks exists at a time, and its warps take turns.
 *
 * Registers. Each holds 64 bits for each of 32 lanes; bits above a value's type mean nothing. A predicate is
 * a mask of lanes, kept in the first slot.
 *
 * Order. Races in shared memory are found with vector clocks. An *agent* is whatever acts in an order of its
 * own: a warp, each of its three asynchronous units, and the copies that complete on an mbarrier. Every
 * access is stamped with its agent and the cluster's time, and a warp's clock[agent] is the time up to which
 * that agent's accesses are known to have happened before its own. */
#ifndef HLOC_RUNTIME_SIM_MACHINE_H
#define HLOC_RUNTIME_SIM_MACHINE_H

#include "runtime/sim/heap.h"

enum {
    WARP_LANES = 32,
    MAX_JOINS = 64,
    NAMED_BARRIERS = 16,
    MAX_MBARRIERS = 128,
    GROUP_HISTORY = 16,
    RECENT_TIMES = 1 << 16
};
#define ALL_LANES 0xffffffffu

/* Generic addresses below the heap's: each window is 4 GiB wide. A shared address names a block of the
 * cluster by rank + 1 in its top byte, or its own by 0. */
enum { WINDOW_BITS = 32, SHARED_RANK_SHIFT = 24 };

typedef uint64_t Lanes[WARP_LANES];

/* Sets warp->lane, by which a fault names its thread. */
#define FOR_EACH_LANE(warp, lane, mask)                                                                      \
    for (uint32_t rest_ = (mask), lane;                                                                      \
         rest_ && ((warp)->lane = lane = (uint32_t)__builtin_ctz(rest_), true); rest_ &= rest_ - 1)

/* Also compiles a function for AVX2, to be picked at start-up. */
#if defined(__x86_64__) && !defined(__clang__) && __GNUC__ >= 12 && !defined(__SANITIZE_THREAD__)
#define VECTORIZED __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define VECTORIZED
#endif

typedef enum { UNIT_THREADS, UNIT_COPIES, UNIT_BULK, UNIT_WGMMA, UNIT_COUNT } Unit;

enum {
    ACCESS_ATOMIC = 1,      /* or volatile: such accesses do not race with each other */
    ACCESS_ASYNC_PROXY = 2, /* by TMA or wgmma */
    ACCESS_READ_ONLY = 4,   /* ld.global.nc */
    CELL_AGREED = 8,        /* several threads stored this same value */
    CELL_SPLIT = 16,        /* see the cells of its bytes */
    READ_BY_TWO = 32,       /* lanes of one request */
};

typedef struct {
    uint32_t time; /* 0: never */
    uint16_t agent;
    uint8_t lane, flags;
} Stamp;

/* The history of a word or a byte of shared memory. */
typedef struct {
    Stamp write, reads[2];
} Cell;

typedef struct {
    unsigned arrived, expected, votes, dissents; /* in threads */
    uint32_t waiting_warps;
    uint32_t *clock;
} NamedBarrier;

typedef struct {
    uint32_t offset, init_time;
    int agent;
    int expected, pending, pending_bytes;
    uint32_t phase;
    uint32_t *gathered, *released; /* clocks: of all arrivals, and of those up to the last complete phase */
} Mbarrier;

typedef struct {
    const Instr *instr;
    int arrived;
} Rendezvous;

typedef struct Block {
    unsigned index[3], rank;
    Warp *warps;
    int live_warps;
    unsigned char *shared; /* addressed from 0, though it starts at SHARED_BASE */
    Cell *word_cells, *byte_cells;
    NamedBarrier barriers[NAMED_BARRIERS];
    Mbarrier mbarriers[MAX_MBARRIERS];
    int mbarrier_count;
    Rendezvous warpgroups[8];
    int spare_registers; /* for each lane of a warp */
} Block;

typedef struct {
    uint32_t pc, lanes;
} Path;

/* The commit groups of one unit, for each lane. */
typedef struct {
    uint32_t count[WARP_LANES], done_time[WARP_LANES], latest_done_time;
    uint32_t commit_times[WARP_LANES][GROUP_HISTORY];
} Groups;

typedef struct Cluster Cluster;

struct Warp {
    Lanes *regs;
    Cluster *cluster;
    Block *block;
    const Instr *at;
    uint32_t lane;
    int index, agent;
    uint32_t launched, live;
    int path_count, join_count;
    Path paths[WARP_LANES], joins[MAX_JOINS];
    uint32_t *clock;
    uint32_t proxy_fence_time;
    bool is_early; /* the kernel before may still be running */
    Groups groups[UNIT_COUNT];
    unsigned char *local, *local_defined; /* kernel->local_bytes for each lane */

    bool is_parked, is_released; /* at a named barrier or a wgmma; and free to pass it */
    unsigned votes, dissents;    /* of the barrier that released it */
    unsigned cluster_arrivals;
    int registers;
    bool has_wgmma_fence;
};

typedef struct {
    unsigned grid[3], block[3], cluster[3], dynamic_shared_bytes;
    const Kernel *kernel;
    const unsigned char *parameters;
} Launch;

struct Cluster {
    Launch launch;
    Heap *heap;
    Pool *pool;
    DriverCounters *counters;
    uint64_t first_stamp; /* heap->stamp of this launch's first cluster */
    Block *blocks;
    Warp *warps;
    int block_count, warps_per_block, warp_count;
    unsigned dynamic_shared_start, shared_end;
    uint32_t time;
    int *lines; /* the PTX line of each of the RECENT_TIMES */
    int agent_count, agent_capacity;
    uint32_t *barrier_clocks[2]; /* of barrier.cluster, by parity */
    uint32_t *spare_clock;
    uint64_t events;    /* arrivals and exits so far */
    bool is_impatient;  /* nothing can run: waits for mbarriers give up */
    bool is_deadlocked; /* nor did that help: a waiting instruction says why, as a fault */
};

/* Runs a launch that is within the chip's limits. Faults go to the pool's. */
void launch_run(const Launch *launch, Heap *heap, Pool *pool, DriverCounters *counters);

PRINTF_LIKE(3) _Noreturn void warp_fail(const Warp *warp, CUresult code, const char *format, ...);

/* What a handler returns to wait. The text becomes the fault if the wait can never end. */
#define WAIT(warp, ...)                                                                                      \
    ((warp)->cluster->is_deadlocked && (warp_fail(warp, CUDA_ERROR_LAUNCH_FAILED, __VA_ARGS__), false))

/* ---- Registers ---- */

static inline uint32_t read_predicate(const Warp *warp, const Operand *operand) {
    uint64_t first = warp->regs[operand->reg][0];
    uint32_t mask = operand->reg >= 0 ? (uint32_t)first : first ? ALL_LANES : 0;
    return operand->negated ? ~mask : mask;
}

static inline void write_predicate(Warp *warp, int reg, uint32_t mask, uint32_t active) {
    warp->regs[reg][0] = (warp->regs[reg][0] & ~(uint64_t)active) | (mask & active);
}

static inline void write_lanes(Warp *warp, int reg, const uint64_t *values, uint32_t active) {
    uint64_t *to = warp->regs[reg];
    if (active == ALL_LANES) {
        for (int lane = 0; lane < WARP_LANES; lane++) to[lane] = values[lane];
    } else {
        for (; active; active &= active - 1) to[__builtin_ctz(active)] = values[__builtin_ctz(active)];
    }
}

static inline uint64_t read_address(const Warp *warp, const Operand *operand, uint32_t lane) {
    uint64_t address = warp->regs[operand->reg][lane] + (uint64_t)operand->offset;
    return operand->narrow ? (uint32_t)address : address;
}

/* Defines a handler that gives its first operand `value`, an expression of `in`, `lane` and the raw operands
 * `a`, `b`, `c` and `e`, or `sa` and `sb` widened by their type. It is evaluated for idle lanes too. */
#define LANEWISE(name, value)                                                                                \
    VECTORIZED static bool name(Warp *warp, const Instr *in, uint32_t active) {                              \
        const uint64_t *as = warp->regs[in->reg[1]], *bs = warp->regs[in->reg[2]],                           \
                       *cs = warp->regs[in->reg[3]], *es = warp->regs[in->reg[4]];                           \
        Width width = type_width(in->type);                                                                  \
        Lanes out;                                                                                           \
        for (int lane = 0; lane < WARP_LANES; lane++) {                                                      \
            __attribute__((unused)) uint64_t a = as[lane], b = bs[lane], c = cs[lane], e = es[lane],         \
                                             sa = widen(width, a), sb = widen(width, b);                     \
            out[lane] = (value);                                                                             \
        }                                                                                                    \
        write_lanes(warp, in->reg[0], out, active);                                                          \
        return true;                                                                                         \
    }

/* The steps of setp and set: the lanes where the comparison holds; then the fourth operand is folded in and
 * the results are written. The second is the complement, or that of the upper halves. */
uint32_t comparison_holds(const Warp *warp, const Instr *in, uint32_t below, uint32_t above,
                          uint32_t unordered);
void finish_comparison(Warp *warp, const Instr *in, uint32_t holds, uint32_t second_holds, uint32_t active);
Handler compare_floats;

/* Rounds to the first type, heeding .sat, .relu, .satfinite and .ftz. */
uint64_t round_result(const Instr *in, double value);

void expect_registers(const Warp *warp, int operand, int count);

/* ---- Order (barrier.c) ---- */

static inline uint32_t next_time(Warp *warp) {
    Cluster *cluster = warp->cluster;
    cluster->lines[++cluster->time % RECENT_TIMES] = warp->at->line;
    return cluster->time;
}

/* True once all live lanes of `members` are here; then their accesses so far are ordered among them. */
bool warp_converge(Warp *warp, uint32_t active, uint32_t members);

Mbarrier *mbarrier_at(Warp *warp, uint64_t address);
void mbarrier_arrive(Warp *warp, Mbarrier *barrier, int count);
void mbarrier_complete_bytes(Warp *warp, Mbarrier *barrier, int bytes);

/* Commit and wait for the unit in->variant. */
Handler commit_group, wait_group;

/* ---- Memory (shared.c, global.c). Each checks for warp->lane, and raises what it finds. ---- */

typedef struct {
    Block *block;
    uint32_t offset;
} SharedPlace;

/* The shared address in an operand, which is generic unless the instruction names a space. */
uint64_t read_shared_address(const Warp *warp, const Instr *in, int operand, uint32_t lane);

SharedPlace shared_locate(Warp *warp, uint64_t address, unsigned bytes, unsigned align);
const unsigned char *shared_read(Warp *warp, SharedPlace place, unsigned bytes, Stamp stamp,
                                 const uint32_t *clock);
void shared_write(Warp *warp, SharedPlace place, const void *data, unsigned bytes, Stamp stamp);
void shared_check_ordered(Warp *warp, Stamp earlier, uint32_t offset, const char *action);
void count_bank_conflicts(Warp *warp, const uint64_t *addresses, uint32_t lanes, unsigned bytes);

/* Where a 16-byte chunk goes under the swizzle of `span` bytes (16 for none, 32, 64 or 128). */
static inline uint32_t swizzle_address(uint32_t address, unsigned span) {
    return address ^ (address >> 3 & (span - 16));
}

const unsigned char *global_read(Warp *warp, uint64_t address, uint64_t bytes, unsigned align,
                                 unsigned flags);
void global_write(Warp *warp, uint64_t address, const void *data, uint64_t bytes, unsigned align,
                  unsigned flags);
unsigned count_sectors(const Warp *warp, const uint64_t *addresses, uint32_t lanes);

/* Reads through a generic address without counting it. */
const unsigned char *generic_peek(Warp *warp, uint64_t address, unsigned bytes, unsigned align);

#endif
