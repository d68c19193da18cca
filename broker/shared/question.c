/* A waiting question as JSON, the same for the command, the console and --status-fd. */
#include "broker/query/live.h"

#include "proto/text.h"

static void add_string(struct buf *out, const char *name, const char *value)
{
    buf_format(out, ",\"%s\":", name);
    text_json(out, value, strlen(value));
}

static void add_hash(struct buf *out, ProtobufCBinaryData hash)
{
    buf_add_text(out, ",\"sha256\":\"");
    text_hex(out, hash.data, hash.len);
    buf_add_byte(out, '"');
}

static void add_time(struct buf *out, const char *name, int64_t nanoseconds)
{
    buf_format(out, ",\"%s\":\"", name);
    text_time(out, nanoseconds);
    buf_add_byte(out, '"');
}

const char *question_basis(const Portero__Question *question)
{
    switch (question->trigger->basis) {
    case PORTERO__TRIGGER__BASIS__INJECTION:
        return "injection";
    case PORTERO__TRIGGER__BASIS__SUSPECTED:
        return "suspected";
    default:
        return "mentioned";
    }
}

static void add_trigger(struct buf *out, const Portero__Question *question)
{
    const Portero__Trigger *trigger = question->trigger;

    buf_add_text(out, ",\"trigger\":{\"source\":");
    text_json(out, trigger->source.data, trigger->source.len);
    add_hash(out, trigger->sha256);
    buf_format(out, ",\"offset\":%llu,\"length\":%llu", (unsigned long long)trigger->offset,
               (unsigned long long)trigger->length);
    add_string(out, "excerpt", question->excerpt);
    add_string(out, "basis", question_basis(question));
    buf_add_byte(out, '}');
}

void question_json_members(struct buf *out, const Portero__Question *question)
{
    buf_add_text(out, "\"id\":");
    text_json(out, question->id, strlen(question->id));
    add_string(out, "run", question->run);
    add_string(out, "agent", question->agent);
    buf_format(out, ",\"seq\":%llu", (unsigned long long)question->seq);
    add_time(out, "time", question->asked_ns);
    add_time(out, "expires", question->expires_ns);
    add_string(out, "tool", question->tool);
    add_string(out, "arg", question->arg);
    buf_format(out, ",\"widens\":%s", question->widens ? "true" : "false");
    if (*question->request) {
        buf_add_text(out, ",\"request\":");
        buf_add_text(out, question->request);
    }
    add_hash(out, question->sha256);
    if (question->trigger)
        add_trigger(out, question);
    else
        buf_add_text(out, ",\"trigger\":null");
}

void question_json(struct buf *out, const Portero__Question *question)
{
    buf_add_byte(out, '{');
    question_json_members(out, question);
    buf_add_byte(out, '}');
}
