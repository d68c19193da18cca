/* Reading the JSON of a model API's request or reply, which may hold anything. Pure. */
#pragma once

#include <jansson.h>

#include "proto/base.h"

/* NULL if it is not JSON, or has more than 500,000 values. `flags` are Jansson's. */
json_t *api_parse(const void *bytes, size_t length, size_t flags);

const char *api_text(const json_t *object, const char *key); /* "" unless it is a string */

/* False for a member that is absent, null or an empty array. */
bool api_is_set(const json_t *object, const char *key);

/* Only such text is repeated in a refusal, or compared with a price's model. */
bool api_is_name(const char *text);

/* Whether one of the fnmatch() patterns, which end with NULL, matches. */
bool api_matches(const char *const *patterns, const char *text);
