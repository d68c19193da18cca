/* Numbers that pass through Jansson exactly. It holds a number as an int64 or a double, so any
 * other is carried as a string: a NUL, a mark that is random for each process, and its digits. */
#pragma once

#include <jansson.h>

#include "proto/buf.h"

/* Copies JSON text, and turns each number that might not survive into such a string. */
void numbers_wrap(struct buf *out, const char *text, size_t length);

/* Turns them back, in place, in text that Jansson wrote. */
void numbers_unwrap(char *text);

/* Use these in place of json_is_number(), json_is_string() and json_number_value(). */
bool rpc_is_number(const json_t *value);
bool rpc_is_string(const json_t *value);
double rpc_number(const json_t *value); /* the nearest one; 0 unless it is a number */
