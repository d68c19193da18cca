/* Finds where the values of a JSON object or array lie, without parsing them, so that a history's
 * old messages cost one pass over their bytes. It checks nothing: span_parse() does. Pure. */
#pragma once

#include "broker/shared/api_json.h"

struct span {
    const char *start;
    size_t length;
};

struct span span_trim(struct span span);
bool span_is(struct span span, const char *text);

/* If the span opens with this bracket, leaves in it what follows. */
bool span_enter(struct span *span, char bracket);

/* Takes the next element, key or value off the front. False at the closing bracket, where `rest`
 * then begins, and at a value that is cut short. */
bool span_next(struct span *rest, struct span *value);

/* NULL if it is not JSON. Takes what the APIs take and Jansson does not: half a surrogate pair, as
 * JavaScript leaves when it cuts a string, and a very large integer. */
json_t *span_parse(struct span span);
