/* Text in a grant that would be taken for something other than what its writer meant. Each function
 * returns the cause and the fix, or NULL if the text is sound. Pure. What is merely doubtful loads,
 * and tools/check/doubts.c warns of it. */
#pragma once

#include "proto/base.h"

/* Why the text is no pattern for `deny` or `protect`. */
const char *pattern_problem(const char *text);

/* The part of that which holds for a path too. */
const char *pattern_misreading(const char *text);

/* For a path that need not exist, so that nothing else would show the slip. */
const char *optional_path_misreading(const char *text);

/* For HOST[:PORT][/PATH] in an allowlist or under `except`. */
const char *endpoint_misreading(const char *text);

const char *server_tool_misreading(const char *text); /* in the allowlist of mcp.NAME */
const char *account_misreading(const char *text);     /* under `users` or `groups` */
