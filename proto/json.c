#include "proto/json.h"

#include "proto/text.h"

/* No value ends in a bracket that opens or in a line feed, so the last byte says all. */
static void begin_value(struct buf *out, const char *name)
{
    if (out->length && !strchr("{[\n", out->data[out->length - 1]))
        buf_add_byte(out, ',');
    if (name) {
        text_json(out, name, strlen(name));
        buf_add_byte(out, ':');
    }
}

void json_add_raw(struct buf *out, const char *name, const void *json, size_t length)
{
    begin_value(out, name);
    buf_add(out, json, length);
}

void json_begin_object(struct buf *out, const char *name)
{
    json_add_raw(out, name, "{", 1);
}

void json_end_object(struct buf *out)
{
    buf_add_byte(out, '}');
}

void json_begin_array(struct buf *out, const char *name)
{
    json_add_raw(out, name, "[", 1);
}

void json_end_array(struct buf *out)
{
    buf_add_byte(out, ']');
}

void json_add_bytes(struct buf *out, const char *name, const void *bytes, size_t length)
{
    begin_value(out, name);
    text_json(out, bytes, length);
}

void json_add_text(struct buf *out, const char *name, const char *text)
{
    json_add_bytes(out, name, text, text ? strlen(text) : 0);
}

void json_add_texts(struct buf *out, const char *name, char *const *texts, size_t count)
{
    json_begin_array(out, name);
    for (size_t i = 0; i < count; i++)
        json_add_text(out, NULL, texts[i]);
    json_end_array(out);
}

void json_add_bool(struct buf *out, const char *name, bool value)
{
    begin_value(out, name);
    buf_add_text(out, value ? "true" : "false");
}
