/* The start of a reply, decoded, for the record of what a run has read. Pure. */
#pragma once

#include "broker/workers/proxy/http.h"

struct page {
    char *media_type; /* NULL if nothing is being kept */
    struct buf text;
    bool full;
    struct z_stream_s *inflater;
};

/* `decoded`: the bytes will come without their Content-Encoding. */
void page_begin(struct page *page, const struct http_message *reply, bool decoded);
void page_add(struct page *page, const void *bytes, size_t length);
void page_free(struct page *page); /* a zeroed one is fine */
