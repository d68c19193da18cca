/* A reply passes three stages: it is decompressed, metered, and scrubbed. */
#include "broker/workers/proxy/inbound.h"

#include <ctype.h>
#include <strings.h>
#define ZLIB_CONST
#include <zlib.h>

#include "broker/shared/forms.h"
#include "broker/workers/proxy/meter.h"

#define KEY_PUNCTUATION "-_+/=.%:~\\"
#define SCRUB_PIECE (64 * KIB)

struct inbound {
    struct forms forms;
    size_t longest;
    bool odd_characters; /* some form has more than letters, digits and KEY_PUNCTUATION */
    struct buf held;
    struct meter meter;
    int status;

    bool compressed, inflated_all;
    z_stream inflater;
    inbound_sink *sink;
    void *context;
};

static bool is_key_character(uint8_t byte)
{
    return isalnum(byte) || (byte && strchr(KEY_PUNCTUATION, byte));
}

struct inbound *inbound_new(const Portero__Credential *credential)
{
    struct inbound *inbound = xcalloc(1, sizeof(*inbound));

    forms_make(&inbound->forms, credential->value.data, credential->value.len);
    for (size_t i = 0; i < inbound->forms.count; i++)
        if (inbound->forms.items[i].length > inbound->longest)
            inbound->longest = inbound->forms.items[i].length;
    for (size_t i = 0; i < credential->value.len; i++)
        inbound->odd_characters |= !is_key_character(credential->value.data[i]);
    inbound->held = BUF(FORM_MAX_LENGTH + SCRUB_PIECE);
    meter_init(&inbound->meter, credential);
    return inbound;
}

void inbound_free(struct inbound *inbound)
{
    if (!inbound)
        return;
    if (inbound->compressed)
        inflateEnd(&inbound->inflater);
    forms_free(&inbound->forms);
    buf_free(&inbound->held);
    meter_free(&inbound->meter);
    free(inbound);
}

size_t inbound_memory(const struct inbound *inbound)
{
    return inbound->held.capacity + inbound->meter.held.capacity;
}

void inbound_mask(const struct inbound *inbound, void *bytes, size_t length)
{
    for (size_t i = 0; length && i < inbound->forms.count; i++) {
        const struct form *form = &inbound->forms.items[i];
        uint8_t *at = bytes, *end = at + length;
        for (; (at = memmem(at, (size_t)(end - at), form->bytes, form->length)); at += form->length)
            memset(at, '*', form->length);
    }
}

/* Holds back the last word, whatever it is. Holding back only what matches the start of the value
 * would let a caller who can have text echoed guess the value byte by byte. */
static void scrub_piece(struct inbound *inbound, const void *bytes, size_t length)
{
    struct buf *held = &inbound->held;

    if (!buf_add(held, bytes, length))
        die("out of memory");

    inbound_mask(inbound, held->data, held->length);
    size_t ready = held->length;
    for (; ready > 0 && held->length - ready < inbound->longest; ready--) {
        uint8_t byte = held->data[ready - 1];
        if (inbound->odd_characters ? byte < ' ' : !is_key_character(byte))
            break;
    }
    if (ready)
        inbound->sink(inbound->context, held->data, ready);
    buf_consume(held, ready);
}

static void scrub(void *inbound, const void *bytes, size_t length)
{
    for (size_t at = 0; at < length; at += SCRUB_PIECE)
        scrub_piece(inbound, (const uint8_t *)bytes + at,
                    length - at < SCRUB_PIECE ? length - at : SCRUB_PIECE);
}

bool inbound_begin(struct inbound *inbound, int status, const char *content_type,
                   const char *content_encoding)
{
    const char *encoding = content_encoding ? content_encoding : "";

    inbound->status = status;
    inbound->meter.is_stream = content_type && strcasestr(content_type, "text/event-stream");
    if (!*encoding || strcasecmp(encoding, "identity") == 0)
        return true;
    if (strcasecmp(encoding, "gzip") != 0 && strcasecmp(encoding, "x-gzip") != 0 &&
        strcasecmp(encoding, "deflate") != 0)
        return false;
    inbound->compressed = inflateInit2(&inbound->inflater, 32 + MAX_WBITS) == Z_OK;
    inbound->inflated_all = true; /* an empty body, as after HEAD, is whole */
    return inbound->compressed;
}

static bool inflate_some(struct inbound *inbound, const uint8_t *bytes, size_t length)
{
    z_stream *inflater = &inbound->inflater;
    uint8_t plain[16 * 1024];
    int status = Z_OK;

    inflater->next_in = bytes;
    inflater->avail_in = (uInt)length;
    do {
        inflater->next_out = plain;
        inflater->avail_out = sizeof(plain);
        status = inflate(inflater, Z_SYNC_FLUSH);
        if (status != Z_OK && status != Z_STREAM_END)
            break;
        meter_feed(&inbound->meter, plain, sizeof(plain) - inflater->avail_out, scrub, inbound);
        inbound->inflated_all = status == Z_STREAM_END;
        if (inbound->inflated_all)
            inflateReset(inflater); /* gzip may have further members */
    } while (inflater->avail_in || !inflater->avail_out);
    explicit_bzero(plain, sizeof(plain));
    return status == Z_OK || status == Z_STREAM_END || status == Z_BUF_ERROR;
}

bool inbound_feed(struct inbound *inbound, const void *bytes, size_t length, inbound_sink *sink,
                  void *context)
{
    inbound->sink = sink;
    inbound->context = context;
    if (inbound->compressed)
        return length <= UINT32_MAX && inflate_some(inbound, bytes, length);
    meter_feed(&inbound->meter, bytes, length, scrub, inbound);
    return true;
}

bool inbound_finish(struct inbound *inbound, inbound_sink *sink, void *context)
{
    inbound->sink = sink;
    inbound->context = context;
    if (inbound->compressed && !inbound->inflated_all)
        return false;
    meter_finish(&inbound->meter, scrub, inbound);
    if (inbound->held.length)
        sink(context, inbound->held.data, inbound->held.length);
    buf_free(&inbound->held);
    return true;
}

Portero__Usage *inbound_usage(struct inbound *inbound)
{
    return usage_result(&inbound->meter.reader, inbound->status);
}
