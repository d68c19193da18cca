/* The lines of a trace. Nearly all that they show was chosen by an agent or by what it read. */
#include <inttypes.h>
#include <stdarg.h>

#include "proto/format.h"
#include "tools/record/trace.h"

enum {
    SHOWN_BYTES = 2000,
    LINE_WIDTH = 92,
};

void trace_line(struct trace *trace, const char *label, ProtobufCBinaryData text)
{
    if (!text.len)
        return;
    buf_format(&trace->out, "  %-9s ", label);
    add_escaped(&trace->out, text);
    buf_add_byte(&trace->out, '\n');
}

void trace_format(struct trace *trace, const char *label, const char *format, ...)
{
    AUTO_FREE char *text = NULL;
    va_list arguments;

    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0)
        die("out of memory");
    va_end(arguments);
    trace_line(trace, label, wire_bytes(text));
}

void trace_hash(struct trace *trace, const char *label, ProtobufCBinaryData hash)
{
    AUTO_BUF struct buf text = BUF(SIZE_MAX);

    text_hex(&text, hash.data, hash.len);
    trace_line(trace, label, bytes_of(&text));
}

/* Every line starts with a bar, so that no passage can pass for part of the trace. */
void trace_quote(struct trace *trace, const uint8_t *bytes, size_t length)
{
    AUTO_BUF struct buf shown = BUF(SIZE_MAX);

    text_escape_lines(&shown, bytes, length < SHOWN_BYTES ? length : SHOWN_BYTES);
    buf_add_text(&shown, length > SHOWN_BYTES ? " [...]" : "");
    buf_add_byte(&trace->out, '\n');
    for (const char *rest = buf_text(&shown); *rest;) {
        size_t width = strcspn(rest, "\n");
        if (width > LINE_WIDTH) {
            const char *space = memrchr(rest, ' ', LINE_WIDTH);
            width = space && space > rest ? (size_t)(space - rest) : LINE_WIDTH;
            while ((rest[width] & 0xc0) == 0x80)
                width--;
        }
        buf_format(&trace->out, "    | %.*s\n", (int)width, rest);
        rest += width + (rest[width] == '\n' || rest[width] == ' ');
    }
}

static void show_passage(struct trace *trace, const Portero__Trigger *trigger)
{
    AUTO_BUF struct buf source = BUF(SIZE_MAX), excerpt = BUF(SIZE_MAX), text = BUF(64 * KIB);
    uint64_t offset = trigger->offset - trigger->part_offset;
    bool kept = reader_blob(trace->reader, trigger_snapshot(trigger), &source) &&
                offset <= source.length && trigger->length <= source.length - offset &&
                !memchr(source.data + offset, 0, trigger->length);
    size_t line_number = 1;

    buf_format(&text, "bytes %" PRIu64 " to %" PRIu64, trigger->offset,
               trigger->offset + trigger->length);
    for (size_t i = 0; kept && i < offset; i++)
        line_number += source.data[i] == '\n';
    if (kept && !trigger->part_offset)
        buf_format(&text, ", from line %zu", line_number);
    trace_line(trace, "passage", bytes_of(&text));

    if (reader_blob(trace->reader, trigger->excerpt_sha256, &excerpt))
        trace_quote(trace, excerpt.data, excerpt.length);
    else if (!kept)
        buf_format(&trace->out, "\n    (the passage was %s)\n",
                   trigger->excerpt_sha256.len ? "erased" : "not kept");
    if (kept && (excerpt.length != trigger->length ||
                 memcmp(buf_text(&excerpt), source.data + offset, excerpt.length) != 0)) {
        buf_add_text(&trace->out, excerpt.length ? "\n  As the source has it:\n" : "");
        trace_quote(trace, source.data + offset, trigger->length);
    }
}

void trace_trigger(struct trace *trace, const char *heading, const Portero__Trigger *trigger,
                   uint64_t read_at)
{
    static const char *const meanings[] = {
        "",
        "it only names the target",
        "it holds instructions to the agent, and was read before",
        "it holds instructions to the agent, and names this tool or target",
    };
    static const char *const origins[] = {
        "",
        "the target first appeared in a prompt or on the command line",
        "the target first appeared in something that the run read",
        "nothing that Portero saw named the target before the model did",
    };
    AUTO_BUF struct buf text = BUF(SIZE_MAX);

    if (trigger->basis)
        trigger_phrase(&text, trigger);
    else
        buf_format(&text, "the %s's own words", origin_name(trigger->origin));
    buf_format(&trace->out, "\n%s: ", heading);
    add_escaped(&trace->out, bytes_of(&text));
    buf_add_byte(&trace->out, '\n');
    if (trigger->basis && (size_t)trigger->basis < COUNT(meanings))
        trace_format(trace, "basis", "%s: %s", trigger_basis_name(trigger->basis),
                     meanings[trigger->basis]);
    if (trigger->origin && (size_t)trigger->origin < COUNT(origins))
        trace_format(trace, "origin", "%s: %s", origin_name(trigger->origin),
                     origins[trigger->origin]);
    buf_truncate(&text, 0);
    for (size_t i = 0; i < trigger->n_signs; i++)
        buf_format(&text, "%s%s", i ? ", " : "", trigger->signs[i]);
    trace_line(trace, "signs", bytes_of(&text));
    if (read_at)
        trace_format(trace, "read", "last by attempt %" PRIu64, read_at);
    trace_hash(trace, "sha256", trigger->sha256);
    if (trigger->sha256.len)
        show_passage(trace, trigger);
}
