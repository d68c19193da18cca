/* Ownership and allocation, shared by every program. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define UNUSED __attribute__((unused))
#define KIB ((size_t)1024)
#define MIB (KIB * KIB)

enum {
    EXIT_USAGE = 2,
    EXIT_REFUSED = 77,
    EXIT_TIMED_OUT = 124,
    EXIT_PORTERO = 125, /* Portero itself failed */
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
};

/* Closes *fd if it is open and marks it closed. Keeps errno. */
static inline void close_fd(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

/* Moves ownership of *fd to the caller. */
static inline int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

static inline void free_pointee(void *pointer)
{
    free(*(void **)pointer);
}

/* Moves ownership of the memory that *pointer names to the caller. */
static inline void *take_pointer(void *pointer)
{
    void *taken = *(void **)pointer;
    *(void **)pointer = NULL;
    return taken;
}

#define AUTO_FREE __attribute__((cleanup(free_pointee)))
#define AUTO_CLOSE __attribute__((cleanup(close_fd)))

static inline bool equal(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

static inline bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline bool ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), tail = strlen(suffix);
    return length >= tail && equal(text + length - tail, suffix);
}

/* Prints "portero: ..." with control characters escaped; die() then exits with 125. */
void complain(const char *format, ...) PRINTF(1, 2);
#define die(...) (complain(__VA_ARGS__), _exit(EXIT_PORTERO))

/* Out of memory ends the process, which fails closed. libportero never calls these. */
#define NEVER_NULL __attribute__((returns_nonnull))
void *xcalloc(size_t count, size_t size) NEVER_NULL;
void *xreallocarray(void *old, size_t count, size_t size) NEVER_NULL;
char *xstrdup(const char *text) NEVER_NULL;
char *xstrndup(const char *text, size_t length) NEVER_NULL;
char *xformat(const char *format, ...) PRINTF(1, 2) NEVER_NULL;

/* Grows an array that only ever grew this way by one zeroed element, and yields its address. */
#define APPEND(array, count) \
    ((array) = array_grow((array), (count), sizeof(*(array))), &(array)[(count)++])
void *array_grow(void *array, size_t count, size_t size) NEVER_NULL;

/* Owned strings. Once anything was added, `items` ends with NULL, as argv does. */
struct list {
    char **items;
    size_t count;
};

struct list list_copy(char *const *items, size_t count);
void list_add(struct list *list, const char *text);
void list_take(struct list *list, char *text);
bool list_has(const struct list *list, const char *text);
void list_free(struct list *list);
#define AUTO_LIST __attribute__((cleanup(list_free)))

/* A timespec or statx_timestamp as nanoseconds. A file's time can be set to anything, so it wraps.
 */
#define TIME_NS(time) ((int64_t)((uint64_t)(time).tv_sec * 1000000000 + (uint64_t)(time).tv_nsec))

int64_t clock_wall_ns(void);
int64_t clock_steady_ms(void);
