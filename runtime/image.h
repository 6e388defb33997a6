/* An .hlox in memory, checked: every number in an opened image refers to a record that exists. */
#pragma once

#include "runtime/error.h"
#include "runtime/format.h"

typedef struct {
    union {
        const void *sections[HLOX_TAG_COUNT];
        struct { /* in the order of the tags */
            const HloxProgram *program;
            const char *strings;
            const uint32_t *numbers;
            const int64_t *dims;
            const HloxArray *arrays;
            const HloxIndexNode *index_nodes;
            const HloxSlot *slots;
            const HloxUnit *units;
            const HloxKernel *kernels;
            const HloxTensorMap *tensor_maps;
            const HloxCommand *commands;
            const HloxCall *calls;
            const HloxGemm *gemms;
            const HloxCollective *collectives;
            const uint8_t *code;
            const char *facts;
            const uint8_t *constants;
        };
    };
    uint64_t counts[HLOX_TAG_COUNT]; /* records in each section */
    void *widened[HLOX_TAG_COUNT];   /* owned copies of sections whose records were short */
} HloxImage;

bool image_has_magic(const void *data, size_t bytes);
/* Borrows `data`, which is aligned to 8. Close the image even after a failure. */
MUST_CHECK hloc_error *image_open(const void *data, size_t bytes, bool check_constants, HloxImage *image);
void image_close(HloxImage *image);

/* The last step of image_open: the references between records. */
MUST_CHECK hloc_error *image_validate(const HloxImage *image);

static inline const char *image_string(const HloxImage *image, HloxString string) {
    return image->strings + string;
}

static inline bool image_is_for_cpu(const HloxImage *image) {
    return strcmp(image_string(image, image->program->architecture), "nvptx64") != 0;
}

static inline int image_rank_count(const HloxImage *image) {
    return image->program->rank_count ? (int)image->program->rank_count : 1;
}

/* The command after this one and all that it holds. */
static inline uint32_t image_next_command(const HloxImage *image, uint32_t command) {
    HloxRange blocks = image->commands[command].blocks;
    for (uint32_t i = 0; i < blocks.count; i++) command += image->numbers[blocks.first + i];
    return command + 1;
}

/* The first command of a loop's body, which ends where the loop does. */
static inline uint32_t image_loop_body(const HloxImage *image, uint32_t loop) {
    return loop + 1 + image->numbers[image->commands[loop].blocks.first];
}
