/* Text files as editors save them. */
#pragma once

#include "proto/base.h"

static inline const char *after_byte_order_mark(const char *text)
{
    return text + (starts_with(text, "\xef\xbb\xbf") ? 3 : 0);
}

/* As strsep(), for lines that end in LF, CRLF or CR. */
static inline char *take_line(char **rest)
{
    char *end = *rest ? strpbrk(*rest, "\r\n") : NULL;
    bool is_pair = end && starts_with(end, "\r\n");
    char *line = strsep(rest, "\r\n");

    if (is_pair)
        ++*rest;
    return line;
}
