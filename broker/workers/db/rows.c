#include "broker/workers/db/rows.h"

#include <sodium.h>
#include <stdio.h>

#include "broker/shared/worker.h"
#include "proto/json.h"
#include "proto/wire.h"

enum {
    PIECE = 128 * 1024
};

json_t *rows_read_parameters(const char *json, int count, struct fault *fault)
{
    json_error_t error = {0};
    json_auto_t *values =
        *json ? json_loads(json, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error) : json_array();

    if (!values)
        fault_set(fault, 0, "the parameters must be a JSON array or object: %s, at byte %d",
                  error.text, error.position);
    else if (json_is_array(values) && json_array_size(values) != (size_t)count)
        fault_set(fault, 0, "the statement has %d parameters, but %zu values were given", count,
                  json_array_size(values));
    else
        return json_incref(values);
    return NULL;
}

uint8_t *rows_read_blob(const json_t *value, size_t *length)
{
    const json_t *text = json_object_get(value, "base64");
    size_t size = json_string_length(text);
    AUTO_FREE uint8_t *bytes = xcalloc(size, 1);

    if (!json_is_string(text) || json_object_size(value) != 1 ||
        sodium_base642bin(bytes, size, json_string_value(text), size, NULL, length, NULL,
                          sodium_base64_VARIANT_ORIGINAL) < 0)
        return NULL;
    return take_pointer(&bytes);
}

void rows_name_column(struct list *names, const char *name)
{
    char *unique = xstrdup(name ? name : "");

    while (list_has(names, unique)) {
        AUTO_FREE char *taken = unique;
        unique = xformat("%s:%zu", taken, names->count);
    }
    list_take(names, unique);
}

void rows_add_blob(struct buf *out, const char *name, const void *bytes, size_t length)
{
    size_t size = sodium_base64_encoded_len(length, sodium_base64_VARIANT_ORIGINAL);
    AUTO_FREE char *encoded = xcalloc(size, 1);

    if (length)
        sodium_bin2base64(encoded, size, bytes, length, sodium_base64_VARIANT_ORIGINAL);
    json_begin_object(out, name);
    json_add_text(out, "base64", encoded);
    json_end_object(out);
}

char *rows_digits(double number)
{
    char digits[32];

    for (int count = 15; count <= 17; count++) {
        snprintf(digits, sizeof(digits), "%.*g", count, number);
        if (strtod(digits, NULL) == number)
            break;
    }
    return xstrdup(digits);
}

int rows_fail_too_large(const Portero__DbStatement *asked, struct fault *fault)
{
    fault_set(fault, 0,
              "the result passed the limit of %u rows or %u KiB; ask for less, or page with LIMIT "
              "and OFFSET",
              asked->max_rows, asked->max_bytes / 1024);
    fault->code = EFBIG;
    return -1;
}

int rows_send(const struct buf *rows, Portero__DbReply *reply)
{
    size_t sent = 0;

    do {
        size_t left = rows->length - sent;
        reply->more = left > PIECE;
        reply->data.data = (uint8_t *)buf_text(rows) + sent;
        reply->data.len = reply->more ? PIECE : left;
        sent += reply->data.len;
        if (wire_send(WORKER_SOCKET_FD, &reply->base, NULL, 0) < 0)
            return -1;
    } while (reply->more);
    return 0;
}
