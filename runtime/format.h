/* The .hlox file: the one header that the compiler's writer and the runtime's loader share.
 *
 *   HloxHeader | HloxSection[section_count] | section | zeros | section | ...
 *
 * Everything is little-endian. Sections follow each other in the order of the table, each at a multiple of
 * HLOX_SECTION_ALIGNMENT (constants: HLOX_PAGE_BYTES); the gaps hold zeros and the last section ends the
 * file, so every byte is either under a checksum or known. A tag appears at most once; absent means empty.
 *
 * A section is an array of one of the records below. Records have no implicit padding and refer to each
 * other by number. A record grows only at its end, and zero in a new field means what its absence meant: the
 * loader extends short records with zeros. A section that a reader may ignore carries HLOX_OPTIONAL. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define HLOX_MAGIC "\x89HLOX\r\n\x1a"
#define HLOX_NONE UINT32_MAX

enum {
    HLOX_MAGIC_BYTES = 8,
    HLOX_VERSION = 1,            /* of the file */
    HLOX_CALLING_CONVENTION = 1, /* of the kernels */
    HLOX_SECTION_ALIGNMENT = 64,
    HLOX_PAGE_BYTES = 4096,
    HLOX_BUFFER_ALIGNMENT = 256, /* of the arena and the constants; a caller's buffer has only 16 */
    HLOX_MAX_DEPTH = 256,        /* of nested loops and branches */
    HLOX_MAX_RANK = 64,
    HLOX_MAX_RANK_COUNT = 1 << 16, /* of processes */
};

typedef struct {
    char magic[HLOX_MAGIC_BYTES];
    uint64_t checksum; /* of the rest of this header and the section table */
    uint32_t version;
    uint32_t section_count;
    uint64_t file_bytes;
} HloxHeader;

typedef enum {
    HLOX_PROGRAM,     /* one HloxProgram */
    HLOX_STRINGS,     /* char: texts that end in NUL; offset 0 holds the empty one */
    HLOX_NUMBERS,     /* uint32_t: lists of slots and of block lengths */
    HLOX_DIMS,        /* int64_t */
    HLOX_ARRAYS,      /* HloxArray: parameter leaves, result leaves, then those of custom calls */
    HLOX_INDEX_NODES, /* HloxIndexNode */
    HLOX_SLOTS,       /* HloxSlot */
    HLOX_UNITS,       /* HloxUnit */
    HLOX_KERNELS,     /* HloxKernel */
    HLOX_TENSOR_MAPS, /* HloxTensorMap */
    HLOX_COMMANDS,    /* HloxCommand */
    HLOX_CALLS,       /* HloxCall */
    HLOX_GEMMS,       /* HloxGemm */
    HLOX_COLLECTIVES, /* HloxCollective */
    HLOX_CODE,        /* bytes: the units */
    HLOX_FACTS,       /* bytes: one JSON object, for `hloc explain`; optional */
    HLOX_CONSTANTS,   /* bytes: constants and bound weights, in their device layout */
    HLOX_TAG_COUNT
} HloxTag;

enum { HLOX_OPTIONAL = 1 };

typedef struct {
    uint16_t tag;
    uint16_t flags;
    uint32_t record_bytes; /* 1 for a section of bytes */
    uint64_t offset, bytes;
    uint64_t checksum;
} HloxSection;

typedef uint32_t HloxString; /* an offset in HLOX_STRINGS */

typedef struct {
    uint32_t first, count; /* records of the section that the field's comment names */
} HloxRange;

enum { HLOX_FLUSH_SUBNORMALS = 1 }; /* CPU kernels run with flush-to-zero and denormals-are-zero set */

typedef struct {
    HloxString name;
    HloxString producer;     /* "hloc 0.1.0" */
    HloxString target;       /* "cpu", "sm_80", "sm_90" */
    HloxString architecture; /* "x86_64", "aarch64" or "nvptx64" */
    HloxString features;     /* that the CPU must have, as LLVM spells them: "+avx2,+fma" */
    uint32_t calling_convention;
    uint32_t min_chip, max_chip; /* compute capabilities that can run the PTX, as 80; max 0: any later one */
    uint32_t parameter_count, result_count; /* leaves */
    uint32_t flags;
    uint32_t rank_count; /* processes that run the program together; 0 means 1 */
    uint64_t arena_bytes;
} HloxProgram;

/* ---- The signature ---- */

/* One leaf. Types narrower than a byte are packed, low bits first; complex numbers are interleaved. */
typedef struct {
    HloxString name;    /* of the parameter that holds the leaf; may be empty */
    HloxString type;    /* as HLO spells it: "f32", "pred", "s4", "c64", "token" */
    HloxString layout;  /* for people: "{1,0}" */
    uint32_t bits;      /* of one element on the device: pred 8, s4 4, c64 64, token 0 */
    uint32_t parameter; /* the number of the HLO parameter that holds the leaf; otherwise 0 */
    uint32_t alias;     /* a result: the donated parameter leaf whose buffer it takes; otherwise HLOX_NONE */
    HloxRange dims;     /* HLOX_DIMS */
    HloxRange index;    /* HLOX_INDEX_NODES: the last node is an element's offset; empty for row-major */
    uint64_t bytes;     /* of storage, padding included */
    HloxRange whole;    /* HLOX_DIMS, with several ranks: of the array that their shards make up */
    HloxRange starts;   /* HLOX_DIMS: rank after rank, where its shard starts along each of those */
} HloxArray;

typedef enum {
    HLOX_INDEX_CONSTANT,     /* value */
    HLOX_INDEX_COORDINATE,   /* the logical coordinate along dimension `value` */
    HLOX_INDEX_ADD,          /* a + value * b */
    HLOX_INDEX_MULTIPLY,     /* a * b */
    HLOX_INDEX_DIVIDE,       /* floor(a / value), value > 0 */
    HLOX_INDEX_MODULO,       /* a - value * floor(a / value), value > 0 */
    HLOX_INDEX_MINIMUM,      /* min(a, b) */
    HLOX_INDEX_MAXIMUM,      /* max(a, b) */
    HLOX_INDEX_XOR,          /* a ^ b */
    HLOX_INDEX_NOT_NEGATIVE, /* a >= 0, as 0 or 1 */
    HLOX_INDEX_OP_COUNT
} HloxIndexOp;

typedef struct {
    uint32_t op;
    uint32_t a, b; /* earlier nodes, counted from the first of the array's range; 0 where unused */
    uint32_t reserved;
    int64_t value;
} HloxIndexNode;

/* ---- Buffers ---- */

typedef enum { HLOX_IN_PARAMETER, HLOX_IN_RESULT, HLOX_IN_ARENA, HLOX_IN_CONSTANTS } HloxSpace;

/* A run resolves each slot to one pointer. Slots may overlap. */
typedef struct {
    uint32_t space;
    uint32_t leaf; /* among the parameters, or among the results; otherwise 0 */
    uint64_t offset, bytes;
    HloxString type; /* of the elements, for `--stop-on-nan`; may be empty */
    uint32_t reserved;
} HloxSlot;

/* ---- Code ---- */

/* A relocatable ELF object, or PTX text with its final NUL; at a multiple of 16 in HLOX_CODE. */
typedef struct {
    uint64_t offset, bytes;
} HloxUnit;

/* `buffers` are the launch's operands, then its results. `scratch` is the thread's own, aligned to 64. */
typedef void HloxCpuKernel(void *const *buffers, int64_t first_tile, int64_t end_tile, void *scratch);

/* Each only permits something, so a runtime may ignore those that it does not know. */
enum {
    HLOX_PARALLEL = 1,         /* CPU: worth waking other threads for */
    HLOX_DEPENDENT_LAUNCH = 2, /* GPU: may start early: it runs griddepcontrol.wait before any access */
    HLOX_RESIDENT = 4,         /* GPU: may get fewer clusters than `tile_count` asks for */
};

/* A GPU kernel takes a pointer for each operand, then for each result, then its tensor maps by value. */
typedef struct {
    uint32_t unit;
    HloxString symbol;
    uint32_t flags;
    uint32_t block_threads;  /* GPU */
    uint32_t cluster_blocks; /* GPU: 0 or 1 for no cluster */
    uint32_t reserved;
    HloxRange tensor_maps;  /* HLOX_TENSOR_MAPS */
    uint64_t tile_count;    /* CPU: tiles; GPU: blocks of the grid. A launch of none does nothing */
    uint64_t scratch_bytes; /* CPU: for each thread; GPU: dynamic shared memory of each block */
} HloxKernel;

/* The arguments of cuTensorMapEncodeTiled, or with `im2col` of cuTensorMapEncodeIm2col. The enumerations
 * have the driver's values, and dimension 0 is the contiguous one. */
typedef struct {
    uint32_t argument; /* the position of the buffer among the launch's slots */
    uint32_t im2col;
    uint32_t data_type, rank;
    uint32_t interleave, swizzle, l2_promotion, oob_fill;
    uint64_t offset_bytes; /* from the start of that buffer */
    uint64_t dims[5];
    uint64_t stride_bytes[4]; /* of dimensions 1 and up */
    uint32_t box[5];
    uint32_t element_strides[5];
    int32_t lower_corner[3], upper_corner[3]; /* im2col */
    uint32_t channels_per_pixel, pixels_per_column;
} HloxTensorMap;

/* ---- Commands ----
 * One list, in execution order. The blocks of a loop or a branch follow it at once, and `blocks` lists how
 * many commands each holds, nested ones included.
 *
 * op          detail           slots                          blocks
 * launch      HLOX_KERNELS     operands, results
 * copy                         source, destination
 * zero                         destination
 * loop        predicate slot   a0, b0, a1, b1, ...            condition, body
 * branch      selector slot                                   one for each branch
 * call        HLOX_CALLS       operands, results
 * gemm        HLOX_GEMMS       A, B, C
 * collective  HLOX_COLLECTIVES operands, results
 *
 * A copy moves the bytes of its destination slot. A loop whose `detail` is HLOX_NONE runs its body
 * `trip_count` times and never its condition; any other runs it while the condition leaves a non-zero byte in
 * the predicate slot. After each iteration the pointers of slots a and b of each pair trade places: the body
 * reads a and writes b. After an odd number of iterations the runtime copies the value back and restores
 * the pointers, so outside the loop it is always in a. A selector of one byte is a pred (true: block 0;
 * false: block 1); one of four bytes is an s32, and takes the last block when out of range. */
typedef enum {
    HLOX_LAUNCH,
    HLOX_COPY,
    HLOX_ZERO,
    HLOX_LOOP,
    HLOX_BRANCH,
    HLOX_CALL,
    HLOX_GEMM,
    HLOX_COLLECTIVE,
    HLOX_OP_COUNT
} HloxOp;

enum {
    HLOX_BOUND = 1, /* the bytes are an upper bound */
    HLOX_SELF_COUNTING =
        2, /* a launch that leaves its bytes read, bytes written and flops in its last slot, as uint64_t */
};

typedef struct {
    uint32_t op;
    uint32_t flags;
    HloxString name, kind; /* for the report: "fusion.3", "reduce" */
    uint32_t detail;
    uint32_t operand_count; /* how many of the slots are operands */
    HloxRange slots;        /* HLOX_NUMBERS */
    HloxRange blocks;       /* HLOX_NUMBERS */
    uint64_t trip_count;
    uint64_t bytes_read, bytes_written; /* distinct bytes, in one execution */
    uint64_t bytes_requested;           /* with repeated accesses counted each time */
    uint64_t flops;
} HloxCommand;

/* A function that the program registers under `target`. */
typedef struct {
    HloxString target;
    HloxString config; /* the instruction's backend_config */
    HloxRange arrays;  /* HLOX_ARRAYS: one for each slot of the command */
} HloxCall;

/* C = op(A) op(B) in cuBLAS's own, column-major terms; op(A) is m by k. Sizes are in elements. */
typedef struct {
    HloxString input_type, output_type; /* "f32", "f64", "f16", "bf16"; or "s8" with "s32" */
    uint32_t transpose_a, transpose_b;
    uint32_t allow_tf32;
    uint32_t m, n, k, batch_count;
    uint32_t lda, ldb, ldc;
    uint64_t stride_a, stride_b, stride_c; /* between batches */
} HloxGemm;

typedef enum {
    HLOX_ALL_REDUCE,
    HLOX_ALL_GATHER,
    HLOX_REDUCE_SCATTER,
    HLOX_ALL_TO_ALL,
    HLOX_PERMUTE,
    HLOX_BROADCAST,
    HLOX_RANK_ID, /* writes the process's number to one u32 */
    HLOX_COLLECTIVE_KIND_COUNT
} HloxCollectiveKind;

/* Its command has one operand and one result. Each rank's part of a buffer is contiguous, and the parts lie
 * in the order of the group. The only reduction is the sum, of a type of 32 or 64 bits. */
typedef struct {
    uint32_t kind;
    HloxString type;
    uint32_t group_size, reserved;
    HloxRange groups;    /* HLOX_NUMBERS: ranks, group after group; for a permute, source and target pairs */
    uint64_t bytes_sent; /* by the rank that sends most */
} HloxCollective;

/* ---- Checksums ---- */

static inline uint32_t hlox_record_bytes(uint32_t tag) {
    static const uint32_t sizes[HLOX_TAG_COUNT] = {
        [HLOX_PROGRAM] = sizeof(HloxProgram),
        [HLOX_STRINGS] = 1,
        [HLOX_NUMBERS] = sizeof(uint32_t),
        [HLOX_DIMS] = sizeof(int64_t),
        [HLOX_ARRAYS] = sizeof(HloxArray),
        [HLOX_INDEX_NODES] = sizeof(HloxIndexNode),
        [HLOX_SLOTS] = sizeof(HloxSlot),
        [HLOX_UNITS] = sizeof(HloxUnit),
        [HLOX_KERNELS] = sizeof(HloxKernel),
        [HLOX_TENSOR_MAPS] = sizeof(HloxTensorMap),
        [HLOX_COMMANDS] = sizeof(HloxCommand),
        [HLOX_CALLS] = sizeof(HloxCall),
        [HLOX_GEMMS] = sizeof(HloxGemm),
        [HLOX_COLLECTIVES] = sizeof(HloxCollective),
        [HLOX_CODE] = 1,
        [HLOX_FACTS] = 1,
        [HLOX_CONSTANTS] = 1,
    };
    return sizes[tag];
}

/* Each step is a bijection of the state, so any change within one 8-byte word changes the result. */
static inline uint64_t hlox_mix(uint64_t state, uint64_t word) {
    state = (state ^ word) * 0x9E3779B97F4A7C15u;
    return state << 29 | state >> 35;
}

/* Four independent lanes keep up with memory. */
static inline uint64_t hlox_checksum(const void *data, size_t bytes) {
    uint64_t lanes[4] = {1, 2, 3, 4}, words[4], sum = bytes;
    const char *next = data;
    for (; bytes >= sizeof words; bytes -= sizeof words, next += sizeof words) {
        memcpy(words, next, sizeof words);
        for (int i = 0; i < 4; i++) lanes[i] = hlox_mix(lanes[i], words[i]);
    }
    memset(words, 0, sizeof words);
    if (bytes) memcpy(words, next, bytes);
    for (int i = 0; i < 4; i++) sum = hlox_mix(sum, hlox_mix(lanes[i], words[i]));
    return sum;
}

static inline uint64_t hlox_header_checksum(const HloxHeader *header) {
    size_t start = offsetof(HloxHeader, version);
    return hlox_checksum((const char *)header + start,
                         sizeof *header - start + header->section_count * sizeof(HloxSection));
}

/* The writer's last step: fills in every checksum of a file that is otherwise complete. */
static inline void hlox_seal(void *file) {
    HloxHeader *header = file;
    HloxSection *sections = (HloxSection *)(header + 1);
    for (uint32_t i = 0; i < header->section_count; i++)
        sections[i].checksum = hlox_checksum((char *)file + sections[i].offset, sections[i].bytes);
    header->checksum = hlox_header_checksum(header);
}
