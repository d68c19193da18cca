#include "proto/base.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "proto/text.h"

void complain(const char *format, ...)
{
    char message[4096];
    AUTO_BUF struct buf shown = BUF(64 * KIB);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    text_escape_lines(&shown, message, strlen(message));
    fprintf(stderr, "portero: %s\n", shown.failed ? "out of memory" : buf_text(&shown));
}

static void *must(void *memory)
{
    if (!memory)
        die("out of memory");
    return memory;
}

void *xcalloc(size_t count, size_t size)
{
    return must(calloc(count ? count : 1, size ? size : 1));
}

void *xreallocarray(void *old, size_t count, size_t size)
{
    return must(reallocarray(old, count ? count : 1, size ? size : 1));
}

char *xstrdup(const char *text)
{
    return must(strdup(text));
}

char *xstrndup(const char *text, size_t length)
{
    return must(strndup(length ? text : "", length));
}

char *xformat(const char *format, ...)
{
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return must(length < 0 ? NULL : text);
}

void *array_grow(void *array, size_t count, size_t size)
{
    /* The capacity is the next power of two, so it needs no field of its own. */
    if ((count & (count - 1)) == 0)
        array = xreallocarray(array, count ? count * 2 : 1, size);
    memset((char *)array + count * size, 0, size);
    return array;
}

void list_take(struct list *list, char *text)
{
    if (!list->items)
        list->items = array_grow(NULL, 0, sizeof(char *));
    list->items = array_grow(list->items, list->count + 1, sizeof(char *));
    list->items[list->count++] = text;
}

void list_add(struct list *list, const char *text)
{
    list_take(list, xstrdup(text));
}

struct list list_copy(char *const *items, size_t count)
{
    struct list list = {0};

    for (size_t i = 0; i < count; i++)
        list_add(&list, items[i]);
    return list;
}

bool list_has(const struct list *list, const char *text)
{
    for (size_t i = 0; i < list->count; i++)
        if (equal(list->items[i], text))
            return true;
    return false;
}

void list_free(struct list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (struct list){0};
}

int64_t clock_wall_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return TIME_NS(now);
}

int64_t clock_steady_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}
