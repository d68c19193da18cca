#include "proto/json_values.h"

#include <inttypes.h>

#include "proto/format.h"

void json_add_buf(struct buf *out, const char *name, const struct buf *json)
{
    json_add_raw(out, name, json->data, json->length);
    out->failed |= json->failed;
}

void json_add_hex(struct buf *out, const char *name, const void *bytes, size_t length)
{
    json_add_raw(out, name, "\"", 1);
    text_hex(out, bytes, length);
    buf_add_byte(out, '"');
}

void json_add_time(struct buf *out, const char *name, int64_t nanoseconds)
{
    json_add_raw(out, name, "\"", 1);
    text_time(out, nanoseconds);
    buf_add_byte(out, '"');
}

void json_add_int(struct buf *out, const char *name, int64_t number)
{
    json_add_raw(out, name, "", 0);
    buf_format(out, "%" PRId64, number);
}

void json_add_uint(struct buf *out, const char *name, uint64_t number)
{
    json_add_raw(out, name, "", 0);
    buf_format(out, "%" PRIu64, number);
}

void json_add_null(struct buf *out, const char *name)
{
    json_add_raw(out, name, "null", 4);
}
