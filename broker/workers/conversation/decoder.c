#include "broker/workers/conversation/decoder.h"

#include <strings.h>
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

enum {
    GZIP_OR_ZLIB = 32 + MAX_WBITS,
    STEP = 32 * 1024,
};

struct decoder {
    bool inflates;
    z_stream zlib;
    ZSTD_DStream *zstd;
};

struct decoder *decoder_new(const char *encoding)
{
    bool inflates = !strcasecmp(encoding, "gzip") || !strcasecmp(encoding, "x-gzip") ||
                    !strcasecmp(encoding, "deflate");
    bool is_zstd = !strcasecmp(encoding, "zstd");

    if (!inflates && !is_zstd && *encoding && strcasecmp(encoding, "identity") != 0)
        return NULL;
    struct decoder *decoder = xcalloc(1, sizeof(*decoder));
    decoder->inflates = inflates;
    if ((inflates && inflateInit2(&decoder->zlib, GZIP_OR_ZLIB) != Z_OK) ||
        (is_zstd && !(decoder->zstd = ZSTD_createDStream())))
        die("out of memory");
    return decoder;
}

void decoder_free(struct decoder *decoder)
{
    if (!decoder)
        return;
    if (decoder->inflates)
        inflateEnd(&decoder->zlib);
    ZSTD_freeDStream(decoder->zstd);
    free(decoder);
}

static bool feed_zlib(z_stream *zlib, const void *bytes, size_t length, struct buf *out)
{
    uint8_t plain[STEP];
    int status;

    zlib->next_in = bytes;
    zlib->avail_in = (uInt)length;
    do {
        zlib->next_out = plain;
        zlib->avail_out = sizeof(plain);
        status = inflate(zlib, Z_SYNC_FLUSH);
        if (!buf_add(out, plain, sizeof(plain) - zlib->avail_out))
            return false;
        if (status == Z_STREAM_END)
            status = inflateReset(zlib); /* gzip may have further members */
    } while (status == Z_OK && (zlib->avail_in || !zlib->avail_out));
    return status == Z_OK || status == Z_BUF_ERROR;
}

static bool feed_zstd(ZSTD_DStream *zstd, const void *bytes, size_t length, struct buf *out)
{
    uint8_t plain[STEP];
    ZSTD_inBuffer input = {bytes, length, 0};
    ZSTD_outBuffer output = {plain, sizeof(plain), 0};

    do {
        output.pos = 0;
        if (ZSTD_isError(ZSTD_decompressStream(zstd, &output, &input)) ||
            !buf_add(out, plain, output.pos))
            return false;
    } while (input.pos < input.size || output.pos == output.size);
    return true;
}

bool decoder_feed(struct decoder *decoder, const void *bytes, size_t length, struct buf *out)
{
    if (decoder->inflates)
        return feed_zlib(&decoder->zlib, bytes, length, out);
    if (decoder->zstd)
        return feed_zstd(decoder->zstd, bytes, length, out);
    return buf_add(out, bytes, length);
}
