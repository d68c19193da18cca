#include "broker/shared/locked.h"

#include <sodium.h>

struct locked locked_new(size_t capacity)
{
    uint8_t *data = sodium_init() < 0 ? NULL : sodium_malloc(capacity + 1);

    if (!data)
        die("out of memory");
    memset(data, 0, capacity + 1);
    return (struct locked){.data = data, .capacity = capacity};
}

struct locked locked_copy(const void *bytes, size_t length)
{
    struct locked copy = locked_new(length);
    locked_add(&copy, bytes, length);
    return copy;
}

void locked_add(struct locked *locked, const void *bytes, size_t length)
{
    if (length > locked->capacity - locked->length)
        abort();
    if (length)
        memcpy(locked->data + locked->length, bytes, length);
    locked->length += length;
}

void locked_free(struct locked *locked)
{
    sodium_free(locked->data);
    *locked = (struct locked){0};
}

int locked_read(struct locked *locked, int fd)
{
    while (locked->length < locked->capacity) {
        ssize_t got = read(fd, locked->data + locked->length, locked->capacity - locked->length);
        if (got == 0)
            return 0;
        if (got > 0)
            locked->length += (size_t)got;
        else if (errno != EINTR)
            return -1;
    }
    errno = EFBIG;
    return -1;
}
