#include "broker/workers/proxy/leak_stream.h"

#include <sys/param.h>

#include "broker/shared/formats.h"

bool leak_stream_feed(struct leak_stream *stream, const struct leak_rules *rules, const void *bytes,
                      size_t length, struct leak *leak)
{
    size_t span = MAX(rules->marks.longest, FORMAT_LOOKS_AHEAD); /* enough to show any leak */

    stream->window.limit = SIZE_MAX - 1;
    if (!buf_add(&stream->window, bytes, length))
        die("out of memory");
    if (leak_find(rules, stream->window.data, stream->window.length, stream->searched, leak)) {
        stream->searched = leak->offset + leak->length;
        leak->offset += stream->start;
        return true;
    }

    /* A key that starts in the last `span` bytes may not be whole yet. */
    if (stream->window.length - stream->searched > span)
        stream->searched = stream->window.length - span;
    if (stream->searched > FORMAT_LOOKS_BACK) {
        size_t spent = stream->searched - FORMAT_LOOKS_BACK;
        buf_consume(&stream->window, spent);
        stream->start += spent;
        stream->searched -= spent;
    }
    return false;
}

void leak_stream_free(struct leak_stream *stream)
{
    buf_free(&stream->window);
    *stream = (struct leak_stream){0};
}
