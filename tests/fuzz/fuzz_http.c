/* The proxy's reading of HTTP. A message must read the same in any pieces, and nothing that is
 * passed on may hold a line break. The first byte chooses the kind of message and the pieces. */
#include "broker/workers/proxy/page.h"
#include "tests/fuzz/fuzz.h"

struct reading {
    struct http_message message;
    struct page page;
    struct buf seen;
};

static void collect(void *context, const void *bytes, size_t length)
{
    struct reading *reading = context;

    buf_add(&reading->seen, bytes, length);
    page_add(&reading->page, bytes, length);
}

static void note_head(struct reading *reading)
{
    const struct http_message *message = &reading->message;

    if (strpbrk(message->target ? message->target : message->reason, "\r\n"))
        abort();
    for (size_t i = 0; i < message->header_count; i++) {
        const struct http_header *header = &message->headers[i];

        if (!*header->name || strpbrk(header->name, "\r\n\t :") || strpbrk(header->value, "\r\n"))
            abort();
        if (!http_is_per_hop(message, header->name))
            http_add_header(&reading->seen, header->name, header->value);
    }
    page_begin(&reading->page, message, false);
}

/* Empty if it is malformed. */
static struct buf read_in_pieces(bool is_reply, const uint8_t *data, size_t size, size_t piece)
{
    struct reading reading = {.seen = BUF(16 * MIB)};
    AUTO_BUF struct buf in = BUF(16 * MIB);

    if (is_reply)
        http_expect_reply(&reading.message, false);
    else
        http_expect_request(&reading.message);
    for (size_t at = 0; at < size; at += piece) {
        bool had_head = reading.message.has_head;

        buf_add(&in, data + at, size - at < piece ? size - at : piece);
        http_read_head(&reading.message, &in);
        if (reading.message.has_head && !had_head)
            note_head(&reading);
        http_read_body(&reading.message, &in, collect, &reading);
    }
    buf_format(&reading.seen, "%d %zu", reading.message.complete, in.length);
    if (reading.message.problem)
        buf_free(&reading.seen);
    http_free(&reading.message);
    page_free(&reading.page);
    return reading.seen;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;
    bool is_reply = data[0] & 1;
    AUTO_BUF struct buf whole = read_in_pieces(is_reply, data + 1, size - 1, size);
    AUTO_BUF struct buf pieces = read_in_pieces(is_reply, data + 1, size - 1, data[0] / 2 % 16 + 1);

    require(same_bytes(&whole, &pieces));
    return 0;
}
