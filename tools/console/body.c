/* Parsing a JSON body. Only the confined programs link this. */
#include <jansson.h>

#include "proto/json_values.h"
#include "tools/console/serve.h"

json_t *answer_parse_body(struct buf *json, const void *body, size_t length)
{
    const char *text = length ? body : "";
    size_t mark = length >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_error_t error;

    if (length >= 2 && (!text[0] || !text[1] || (uint8_t)text[0] >= 0xfe)) {
        answer_error(json, STATUS_BAD_REQUEST, "the body looks like UTF-16; send it as UTF-8");
        return NULL;
    }
    json_t *value =
        json_loadb(text + mark, length - mark, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    if (json_is_object(value))
        return value;
    if (value) {
        json_decref(value);
        answer_error(json, STATUS_BAD_REQUEST, "the body must be a JSON object");
        return NULL;
    }
    AUTO_FREE char *why = xformat("the body is not JSON at line %d, column %d: %s", error.line,
                                  error.column, error.text);
    buf_free(json);
    json_begin_object(json, NULL);
    json_add_text(json, "error", why);
    json_add_int(json, "line", error.line);
    json_add_int(json, "column", error.column);
    json_end_object(json);
    return NULL;
}
