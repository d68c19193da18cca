/* A document after a line with its media type. After the line "zip" come the parts of an office
 * file instead, each a line with its name and then its XML up to a form feed, since hardly any
 * change to a ZIP file would get past its checksums. The text must be UTF-8, within its limit. */
#include <zip.h>

#include "broker/shared/worker.h"
#include "broker/workers/extract/document.h"
#include "proto/text.h"
#include "tests/fuzz/fuzz.h"

static struct buf text;
static bool has_ended;

static void take(const struct buf *piece, bool is_last, enum examination status)
{
    require(!has_ended && status < EXAMINATION_COUNT && strlen(buf_text(piece)) == piece->length &&
            utf8_valid(buf_text(piece), piece->length) &&
            buf_add(&text, buf_text(piece), piece->length));
    has_ended = is_last;
}

static void pack(struct buf *out, const uint8_t *data, size_t size)
{
    zip_source_t *file = zip_source_buffer_create(NULL, 0, 0, NULL);
    zip_t *zip = zip_open_from_source(file, ZIP_TRUNCATE, NULL);
    uint8_t chunk[KIB];

    zip_source_keep(file);
    while (size) {
        AUTO_FREE char *name = take_first_line(&data, &size);
        const uint8_t *end = memchr(data, '\f', size);
        size_t length = end ? (size_t)(end - data) : size;
        zip_source_t *part = zip_source_buffer(zip, data, length, 0);
        if (zip_file_add(zip, name, part, 0) < 0)
            zip_source_free(part);
        data += length + (end != NULL);
        size -= length + (end != NULL);
    }
    if (zip_close(zip) < 0)
        zip_discard(zip);
    else if (zip_source_open(file) == 0)
        for (zip_int64_t count; (count = zip_source_read(file, chunk, sizeof(chunk))) > 0;)
            buf_add(out, chunk, (size_t)count);
    zip_source_free(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *media_type = take_first_line(&data, &size);
    AUTO_BUF struct buf content = BUF(DOCUMENT_MAX_SIZE);

    if (!text.limit)
        document_prepare();
    text = BUF(SOURCE_MAX_SIZE);
    has_ended = false;
    if (equal(media_type, "zip"))
        pack(&content, data, size);
    else
        buf_add(&content, data, size);
    document_extract(media_type, buf_text(&content), content.length, take);
    require(has_ended);
    buf_free(&text);
    return 0;
}
