#include "proto/buf.h"

#include <stdarg.h>
#include <stdio.h>

static void release(struct buf *buf)
{
    if (buf->data)
        explicit_bzero(buf->data, buf->capacity);
    free(buf->data);
}

static bool grow(struct buf *buf, size_t needed)
{
    size_t capacity = needed < 64 ? 64 : needed;
    if (buf->capacity > capacity / 2)
        capacity = buf->capacity > buf->limit / 2 ? buf->limit : buf->capacity * 2;

    uint8_t *data = capacity < SIZE_MAX ? malloc(capacity + 1) : NULL;
    if (!data)
        return false;
    if (buf->data)
        memcpy(data, buf->data, buf->length);
    data[buf->length] = 0;
    release(buf);
    buf->data = data;
    buf->capacity = capacity;
    return true;
}

uint8_t *buf_reserve(struct buf *buf, size_t count)
{
    if (buf->failed || buf->length > buf->limit || count > buf->limit - buf->length ||
        ((!buf->data || count > buf->capacity - buf->length) && !grow(buf, buf->length + count))) {
        buf->failed = true;
        return NULL;
    }
    return buf->data + buf->length;
}

void buf_commit(struct buf *buf, size_t count)
{
    if (!buf->data || count > buf->capacity - buf->length)
        abort();
    buf->length += count;
    buf->data[buf->length] = 0;
}

bool buf_add(struct buf *buf, const void *bytes, size_t count)
{
    uint8_t *room = buf_reserve(buf, count);
    if (!room)
        return false;
    if (count)
        memcpy(room, bytes, count);
    buf_commit(buf, count);
    return true;
}

bool buf_add_text(struct buf *buf, const char *text)
{
    return buf_add(buf, text, strlen(text));
}

bool buf_add_byte(struct buf *buf, uint8_t byte)
{
    return buf_add(buf, &byte, 1);
}

bool buf_format(struct buf *buf, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);

    uint8_t *room = buf_reserve(buf, length < 0 ? SIZE_MAX : (size_t)length);
    if (!room)
        return false;
    va_start(arguments, format);
    vsnprintf((char *)room, (size_t)length + 1, format, arguments);
    va_end(arguments);
    buf_commit(buf, (size_t)length);
    return true;
}

void buf_truncate(struct buf *buf, size_t length)
{
    if (length >= buf->length)
        return;
    buf->length = length;
    buf->data[length] = 0;
}

const char *buf_text(const struct buf *buf)
{
    return buf->data ? (const char *)buf->data : "";
}

void buf_free(struct buf *buf)
{
    release(buf);
    *buf = BUF(buf->limit);
}
