/* JSON as people save it. In a document's strings the escapes \udc80 to \udcff stand for bytes that
 * are not UTF-8, as in text_json(). */
#pragma once

#include <jansson.h>

#include "proto/buf.h"
#include "proto/fault.h"

enum {
    DOCUMENT_MAX_DEPTH = 32,
    DOCUMENT_MAX_ITEMS = 10000, /* in one list */
};

/* One JSON object. A byte order mark and comments are passed over; a repeated key is a fault. */
json_t *document_load(const void *text, size_t length, const char *origin, struct fault *fault);

/* On one line, or laid out for people. The caller frees it. */
char *document_dump(const json_t *value, bool for_people);

/* Constructors that end the process when memory runs out. Both setters take the value. */
json_t *document_string(const char *bytes);
json_t *document_made(json_t *value);
void document_set(json_t *object, const char *key, json_t *value);
void document_append(json_t *object, const char *key,
                     json_t *value); /* to an array, made if need be */

static inline void document_release(json_t **value)
{
    json_decref(*value);
}
#define AUTO_DOCUMENT __attribute__((cleanup(document_release)))
