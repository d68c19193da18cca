#include "broker/workers/proxy/page.h"

#define ZLIB_CONST
#include <strings.h>
#include <zlib.h>

#include "broker/shared/examination.h"

enum {
    GZIP_OR_ZLIB = 32 + MAX_WBITS,
    STEP = 16 * 1024,
};

void page_begin(struct page *page, const struct http_message *reply, bool decoded)
{
    const char *type = http_header(reply, "content-type");
    const char *encoding = decoded ? NULL : http_header(reply, "content-encoding");

    *page = (struct page){.media_type = xstrdup(type ? type : ""), .text = BUF(DOCUMENT_HEAD)};
    if (encoding && (strcasestr(encoding, "gzip") || strcasecmp(encoding, "deflate") == 0)) {
        page->inflater = xcalloc(1, sizeof(*page->inflater));
        if (inflateInit2(page->inflater, GZIP_OR_ZLIB) != Z_OK)
            die("out of memory");
    }
}

/* A server chooses the type, so the first bytes say how much to keep. */
static void keep(struct page *page, const void *bytes, size_t length)
{
    size_t room = page->text.limit - page->text.length;

    page->full = !buf_add(&page->text, bytes, length < room ? length : room) || length >= room;
    if (page->full && page->text.limit == DOCUMENT_HEAD && !page->text.failed &&
        (page->text.limit = page_limit(page->text.data, DOCUMENT_HEAD)) > DOCUMENT_HEAD)
        keep(page, (const uint8_t *)bytes + room, length - room);
}

void page_add(struct page *page, const void *bytes, size_t length)
{
    z_stream *inflater = page->inflater;
    uint8_t piece[STEP];

    if (!page->media_type || page->full)
        return;
    if (inflater) {
        inflater->next_in = bytes;
        inflater->avail_in = (uInt)length;
        do {
            inflater->next_out = piece;
            inflater->avail_out = sizeof(piece);
            int result = inflate(inflater, Z_SYNC_FLUSH);
            keep(page, piece, sizeof(piece) - inflater->avail_out);
            page->full |= result != Z_OK && result != Z_BUF_ERROR;
        } while (!page->full && inflater->avail_out == 0);
    } else {
        keep(page, bytes, length);
    }
}

void page_free(struct page *page)
{
    if (page->inflater)
        inflateEnd(page->inflater);
    free(page->inflater);
    free(page->media_type);
    buf_free(&page->text);
    *page = (struct page){0};
}
