#include "broker/workers/proxy/meter.h"

#define MAX_HELD (32 * MIB)
#define MAX_HELD_BY_ALL (128 * MIB)
#define KEPT_CAPACITY (16 * KIB)

static size_t held_by_all;

void meter_init(struct meter *meter, const Portero__Credential *credential)
{
    *meter = (struct meter){
        .is_reading = credential->meter != PORTERO__API__NO_API,
        .hides_usage = credential->ask_usage,
        .held = BUF(MAX_HELD),
    };
    usage_init(&meter->reader, credential->meter, credential->modes);
}

static bool hold(struct meter *meter, const uint8_t *bytes, size_t length)
{
    if (length > MAX_HELD_BY_ALL - held_by_all || !buf_add(&meter->held, bytes, length))
        return false;
    held_by_all += length;
    return true;
}

static void drop_held(struct meter *meter)
{
    held_by_all -= meter->held.length;
    meter->line_start = 0;
    if (meter->held.capacity > KEPT_CAPACITY)
        buf_free(&meter->held);
    else
        buf_truncate(&meter->held, 0);
}

void meter_free(struct meter *meter)
{
    drop_held(meter);
    buf_free(&meter->held);
}

static void end_event(struct meter *meter, inbound_sink *sink, void *context)
{
    AUTO_BUF struct buf data = BUF(MAX_HELD);
    bool is_error = false;

    for (const char *line = buf_text(&meter->held); *line; line += strspn(line, "\r\n")) {
        size_t length = strcspn(line, "\r\n");
        if (starts_with(line, "data:")) {
            size_t skip = line[5] == ' ' ? 6 : 5;
            buf_add(&data, line + skip, length - skip);
            buf_add_byte(&data, '\n');
        }
        is_error |= starts_with(line, "event: error") || starts_with(line, "event:error");
        line += length;
    }
    if (!usage_read_event(&meter->reader, &data, is_error) && meter->hides_usage &&
        meter->held.length)
        sink(context, meter->held.data, meter->held.length);
    drop_held(meter);
}

/* What is too large to read passes unread from here on, and keeps its reservation. */
static void give_up(struct meter *meter, inbound_sink *sink, void *context)
{
    if (meter->hides_usage && meter->held.length)
        sink(context, meter->held.data, meter->held.length);
    meter_free(meter);
    meter->is_reading = false;
    meter->hides_usage = false;
    meter->reader.began = true;
    meter->reader.counts.complete = false;
}

void meter_feed(struct meter *meter, const uint8_t *bytes, size_t length, inbound_sink *sink,
                void *context)
{
    size_t done = 0;

    meter->hides_usage = meter->hides_usage && meter->is_stream;
    bool holds_back = meter->hides_usage;
    while (meter->is_reading && done < length) {
        const uint8_t *end = meter->is_stream ? memchr(bytes + done, '\n', length - done) : NULL;
        size_t count = end ? (size_t)(end - bytes) + 1 - done : length - done;
        if (!hold(meter, bytes + done, count)) {
            give_up(meter, sink, context);
            break;
        }
        done += count;
        if (!end)
            break;
        const char *line = buf_text(&meter->held) + meter->line_start;
        meter->line_start = meter->held.length;
        if (equal(line, "\n") || equal(line, "\r\n"))
            end_event(meter, sink, context);
    }
    size_t passed = holds_back ? done : 0;
    if (passed < length)
        sink(context, bytes + passed, length - passed);
}

void meter_finish(struct meter *meter, inbound_sink *sink, void *context)
{
    if (meter->is_reading && meter->is_stream) {
        end_event(meter, sink, context);
        usage_end_stream(&meter->reader);
    } else if (meter->is_reading) {
        usage_read_reply(&meter->reader, &meter->held);
    }
    meter_free(meter);
}
