/* A waiting question as JSON, the same for the command, the console and --status-fd. */
#include "broker/query/live.h"

#include "proto/json_values.h"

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

    json_begin_object(out, "trigger");
    json_add_bytes(out, "source", trigger->source.data, trigger->source.len);
    json_add_hex(out, "sha256", trigger->sha256.data, trigger->sha256.len);
    json_add_uint(out, "offset", trigger->offset);
    json_add_uint(out, "length", trigger->length);
    json_add_text(out, "excerpt", question->excerpt);
    json_add_text(out, "basis", question_basis(question));
    json_end_object(out);
}

void question_json_members(struct buf *out, const Portero__Question *question)
{
    json_add_text(out, "id", question->id);
    json_add_text(out, "run", question->run);
    json_add_text(out, "agent", question->agent);
    if (*question->requester) {
        json_add_text(out, "requester", question->requester);
        json_add_uint(out, "uid", question->caller);
    }
    if (*question->profile)
        json_add_text(out, "profile", question->profile);
    json_add_uint(out, "seq", question->seq);
    json_add_time(out, "time", question->asked_ns);
    json_add_time(out, "expires", question->expires_ns);
    json_add_text(out, "tool", question->tool);
    json_add_text(out, "arg", question->arg);
    json_add_bool(out, "widens", question->widens);
    if (*question->request)
        json_add_raw(out, "request", question->request, strlen(question->request));
    json_add_hex(out, "sha256", question->sha256.data, question->sha256.len);
    if (question->trigger)
        add_trigger(out, question);
    else
        json_add_null(out, "trigger");
}

void question_json(struct buf *out, const Portero__Question *question)
{
    json_begin_object(out, NULL);
    question_json_members(out, question);
    json_end_object(out);
}
