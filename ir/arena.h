/* Arenas own nearly all of the compiler's memory.
 *
 * Allocation never returns NULL. When memory runs out, it jumps to the innermost `guarded` call of the
 * thread, which returns an error. So whatever is not arena memory (LLVM objects, files) is tied to an arena
 * with `arena_defer`, and only the caller of `guarded` cleans up. An arena serves one thread at a time. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Arena Arena;

Arena *arena_create(void);         /* NULL when out of memory; needs no guard */
Arena *arena_child(Arena *parent); /* destroyed with its parent at the latest */
void arena_destroy(Arena *arena);  /* accepts NULL */
void arena_reset(Arena *arena);    /* runs the deferred calls and forgets every allocation */
void arena_defer(Arena *arena, void (*release)(void *), void *object); /* last in, first out */

void *arena_alloc(Arena *arena, size_t count, size_t size); /* zeroed, aligned to 16 */
void *arena_copy(Arena *arena, const void *source, size_t count, size_t size);
char *arena_printf(Arena *arena, const char *format, ...) __attribute__((format(printf, 2, 3)));
char *arena_string(Arena *arena, const char *string); /* a copy; NULL stays NULL */
char *arena_substring(Arena *arena, const char *chars, size_t length);
void *arena_grow(Arena *arena, void *items, int *capacity, size_t size);

/* For tests: the `nth` allocation from now, in any arena, fails; 0: none does. Returns what was left of the
 * previous count, which is 0 if that failure happened. */
long arena_fail_allocation(long nth);

#define NEW(arena, T) ((T *)arena_alloc(arena, 1, sizeof(T)))
#define NEW_ARRAY(arena, T, count) ((T *)arena_alloc(arena, (size_t)(count), sizeof(T)))

/* A growing array; all zeros is an empty one. `typedef LIST(Instr *) InstrList;` */
#define LIST(T)                                                                                              \
    struct {                                                                                                 \
        T *at;                                                                                               \
        int count, capacity;                                                                                 \
    }
#define PUSH(arena, list, item)                                                                              \
    do {                                                                                                     \
        __typeof__(*(list).at) pushed_ = (item);                                                             \
        if ((list).count == (list).capacity)                                                                 \
            (list).at = arena_grow(arena, (list).at, &(list).capacity, sizeof(pushed_));                     \
        (list).at[(list).count++] = pushed_;                                                                 \
    } while (0)

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* Text that grows. `chars` is NUL-terminated once anything was added. */
typedef struct Text {
    Arena *arena;
    char *chars;
    size_t length, capacity;
} Text;

void text_append(Text *text, const void *bytes, size_t length);
void text_add(Text *text, const char *string);
void text_vprintf(Text *text, const char *format, va_list arguments) __attribute__((format(printf, 2, 0)));
void text_printf(Text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* A hash table from byte strings, which it copies, to pointers. `(Table){arena}` is an empty one. It cannot
 * be iterated, so pointers used as keys never order any output. */
typedef struct Table {
    Arena *arena;
    struct TableEntry *entries;
    size_t count, capacity;
} Table;

void *table_get(const Table *table, const void *key, size_t size); /* NULL if absent */
void **table_slot(Table *table, const void *key, size_t size);     /* valid until the next insertion */
uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t size);

static inline int64_t min64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t max64(int64_t a, int64_t b) {
    return a > b ? a : b;
}

/* For a >= 0 and b > 0. */
static inline int64_t ceil_div(int64_t a, int64_t b) {
    return a / b + (a % b != 0);
}

static inline int64_t round_up(int64_t a, int64_t b) {
    return ceil_div(a, b) * b;
}

/* The least that is not below n. */
static inline int64_t power_of_two_above(int64_t n) {
    int64_t power = 1;
    while (power < n) power *= 2;
    return power;
}

static inline int64_t gcd64(int64_t a, int64_t b) {
    while (b) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a < 0 ? -a : a;
}
