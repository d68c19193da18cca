#include "broker/shared/leak.h"

#include "broker/shared/formats.h"
#include "broker/shared/marks.h"

struct leak_rules {
    int marks_file;
    struct marks marks;
    uint8_t starts[65536 / 8];
};

struct leak_rules *leak_rules_new(int marks)
{
    struct leak_rules *rules = xcalloc(1, sizeof(*rules));

    rules->marks_file = marks;
    formats_index(rules->starts);
    leak_rules_refresh(rules);
    return rules;
}

void leak_rules_free(struct leak_rules *rules)
{
    if (!rules)
        return;
    close_fd(&rules->marks_file);
    marks_free(&rules->marks);
    free(rules);
}

void leak_rules_refresh(struct leak_rules *rules)
{
    marks_refresh(&rules->marks, rules->marks_file);
}

static bool has_bit(const uint8_t *bits, uint32_t index)
{
    return bits[index / 8] >> index % 8 & 1;
}

/* Nearly every position is dismissed by two look-ups. */
static bool find(const struct leak_rules *rules, const uint8_t *bytes, size_t length, size_t from,
                 bool formats, struct leak *leak)
{
    const struct marks *marks = rules->marks.head.count ? &rules->marks : NULL;

    if (!marks && !formats)
        return false;
    for (size_t at = from; at + FORM_MIN_LENGTH <= length; at++) {
        if (marks && has_bit(marks->anchors, marks_anchor(marks, bytes + at))) {
            const struct mark *mark = marks_match(marks, bytes + at, length - at);
            if (mark) {
                *leak = (struct leak){mark->what, .stored = true, at, mark->length};
                return true;
            }
        }
        if (formats && has_bit(rules->starts, bytes[at] | (uint32_t)bytes[at + 1] << 8) &&
            formats_match(bytes, length, at, leak))
            return true;
    }
    return false;
}

bool leak_find(const struct leak_rules *rules, const void *bytes, size_t length, size_t from,
               struct leak *leak)
{
    return find(rules, bytes, length, from, true, leak);
}

size_t leak_mask(const struct leak_rules *rules, void *bytes, size_t length, bool formats)
{
    size_t count = 0;
    struct leak leak;

    for (size_t at = 0; find(rules, bytes, length, at, formats, &leak); count++) {
        memset((uint8_t *)bytes + leak.offset + leak.shown, '*', leak.length - leak.shown);
        at = leak.offset + leak.length;
    }
    return count;
}

bool leak_stream_feed(struct leak_stream *stream, const struct leak_rules *rules, const void *bytes,
                      size_t length, struct leak *leak)
{
    size_t span =
        rules->marks.longest > FORMAT_LOOKS_AHEAD ? rules->marks.longest : FORMAT_LOOKS_AHEAD;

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
