/* An agent chooses the arguments of an attempt, and with them the words of its rule. It also
 * chooses the names of tools that do not exist, and of sub-agents. Any of these could carry private
 * data to whoever reads alerts. Details come from the store alone, in which keys are masked. */
#include "tools/alerts/message.h"

#include <inttypes.h>
#include <sodium.h>

#include "broker/policy/tools.h"
#include "broker/query/render.h"
#include "proto/json_values.h"

enum {
    ID_BYTES = 16,
    MAX_DETAIL = 256 * 1024, /* of a record, and of a request */
};

bool message_knows_tool(const char *name)
{
    return tool_from_name(name) != TOOL_UNKNOWN || tool_is_never(name) ||
           equal(name, "profile.use") || equal(name, "profile.widen");
}

static void begin(struct message *message, const char *type, int64_t time_ns, uint64_t number)
{
    char host[256] = "", hex[2 * ID_BYTES + 1];
    uint8_t hash[crypto_hash_sha256_BYTES];

    gethostname(host, sizeof(host) - 1);
    AUTO_FREE char *subject = xformat("%s %s %" PRId64 " %" PRIu64, host, type, time_ns, number);
    crypto_hash_sha256(hash, (const uint8_t *)subject, strlen(subject));
    snprintf(message->id, sizeof(message->id), "msg_%s",
             sodium_bin2hex(hex, sizeof(hex), hash, ID_BYTES));

    message->json = BUF(SIZE_MAX);
    json_begin_object(&message->json, NULL);
    json_add_text(&message->json, "id", message->id);
    json_add_text(&message->json, "type", type);
    json_add_time(&message->json, "timestamp", time_ns);
    json_add_text(&message->json, "host", host);
    json_begin_object(&message->json, "data");
}

static void end(struct message *message)
{
    json_end_object(&message->json);
    json_end_object(&message->json);
    if (!buf_add_byte(&message->json, '\n') || message->json.failed)
        die("out of memory");
}

static bool add_owner(void *out, const Record *record)
{
    if (*record->agent)
        json_add_text(out, "agent", record->agent);
    if (*record->requester)
        json_add_text(out, "requester", record->requester);
    json_add_uint(out, "uid", record->start ? record->start->uid : record->uid);
    if (*record->profile)
        json_add_text(out, "profile", record->profile);
    return false;
}

static void add_run(struct buf *out, const char *run, struct reader *reader)
{
    json_add_text(out, "run", run);
    reader_query(reader, &(struct query){.run = run, .kind = KIND(START), .limit = 1}, add_owner,
                 out, &(struct fault){0});
}

static void add_attempt(struct buf *out, uint64_t seq, ProtobufCBinaryData tool,
                        const Portero__Trigger *trigger)
{
    AUTO_FREE char *name = xstrndup(tool.len ? (const char *)tool.data : "", tool.len);

    json_add_uint(out, "seq", seq);
    json_add_text(out, "tool",
                  starts_with(name, "mcp.")  ? "mcp"
                  : message_knows_tool(name) ? name
                                             : "unknown");
    if (trigger && trigger->basis)
        json_add_text(out, "basis", trigger_basis_name(trigger->basis));
}

static void add_if_whole(struct buf *out, const char *name, const struct buf *json)
{
    if (json->length && !json->failed)
        json_add_buf(out, name, json);
    else
        json_add_null(out, name);
}

static void add_record(struct buf *out, const Record *record, struct reader *reader)
{
    AUTO_BUF struct buf json = BUF(MAX_DETAIL);

    if (record)
        record_json(&json, NULL, record, reader);
    add_if_whole(out, "record", &json);
}

void message_of_question(struct message *message, const Portero__Question *question,
                         struct reader *reader, bool detail)
{
    struct buf *out = &message->json;

    begin(message, "approval.waiting", question->asked_ns, question->seq);
    json_add_text(out, "id", question->id);
    json_add_hex(out, "sha256", question->sha256.data, question->sha256.len);
    json_add_time(out, "expires", question->expires_ns);
    json_add_bool(out, "widens", question->widens);
    add_run(out, question->run, reader);
    add_attempt(out, question->seq, wire_bytes(question->tool), question->trigger);
    if (detail) {
        AUTO_MESSAGE Record *record = reader_get(reader, question->seq, &(struct fault){0});
        AUTO_BUF struct buf request = BUF(MAX_DETAIL);

        add_record(out, record, reader);
        if (!reader_blob(reader, question->sha256, &request))
            buf_truncate(&request, 0);
        add_if_whole(out, "request", &request);
    }
    end(message);
}

void message_of_refusal(struct message *message, const Record *record, struct reader *reader,
                        bool detail)
{
    struct buf *out = &message->json;

    begin(message, "attempt.refused", record->time_ns, record->seq);
    json_add_text(out, "outcome", outcome_name(record->outcome));
    json_add_text(out, "via", record_via_name(record->via));
    if (*record->run)
        add_run(out, record->run, reader);
    else
        add_owner(out, record);
    add_attempt(out, record->seq, record->tool, record->trigger);
    if (detail)
        add_record(out, record, reader);
    end(message);
}

void message_of_missed(struct message *message, const struct missed *missed)
{
    begin(message, "alerts.missed", missed->time_ns, missed->count);
    json_add_uint(&message->json, "count", missed->count);
    json_add_uint(&message->json, "first_seq", missed->first);
    json_add_uint(&message->json, "last_seq", missed->last);
    end(message);
}

void message_of_test(struct message *message)
{
    begin(message, "alerts.test", clock_wall_ns(), 0);
    end(message);
}

void message_free(struct message *message)
{
    buf_free(&message->json);
}
