/* Records as rows. Fields are escaped when they become cells, and not before. */
#include "tools/record/rows.h"
#include "proto/format.h"

#include <inttypes.h>

const char *const row_fields[] = {
    "seq",  "time",      "run",     "agent",      "kind",        "ref",    "tool",
    "arg",  "target",    "outcome", "rule",       "approver",    "via",    "exe",
    "jail", "count",     "source",  "basis",      "status",      "op",     "sha256",
    "turn", "tool_call", "origin",  "sent_bytes", "sent_sha256", "parent", NULL,
};

int row_field_find(const char *name)
{
    for (int i = 0; row_fields[i]; i++)
        if (equal(row_fields[i], name))
            return i;
    return -1;
}

void row_field(struct buf *out, const Record *record, int field)
{
    const Portero__Trigger *trigger = record->trigger;
    const char *name = row_fields[field];
    const ProtobufCBinaryData texts[COUNT(row_fields)] = {
        [2] = wire_bytes(record->run),
        wire_bytes(record->agent),
        wire_bytes(record_kind_name(record->kind)),
        [6] = record->tool,
        record->arg,
        record->target,
        wire_bytes(record->outcome ? outcome_name(record->outcome) : NULL),
        wire_bytes(record->rule),
        wire_bytes(record->approver),
        wire_bytes(record_via_name(record->via)),
        record->exe,
        wire_bytes(record->jail),
        [16] = trigger ? trigger->source : wire_bytes(NULL),
        wire_bytes(trigger && trigger->basis ? trigger_basis_name(trigger->basis) : NULL),
        [19] = wire_bytes(record->op),
        [22] = wire_bytes(record->tool_call),
        wire_bytes(trigger ? origin_name(trigger->origin) : NULL),
        [26] = wire_bytes(record->parent),
    };
    const Portero__Result *result = record->result;
    ProtobufCBinaryData sha256 = result && result->sha256.len ? result->sha256 : record->sha256;

    if (texts[field].len)
        buf_add(out, texts[field].data, texts[field].len);
    else if (equal(name, "seq"))
        buf_format(out, "%" PRIu64, record->seq);
    else if (equal(name, "time"))
        text_time(out, record->time_ns);
    else if (equal(name, "ref") && record->ref)
        buf_format(out, "%" PRIu64, record->ref);
    else if (equal(name, "count") && record->count)
        buf_format(out, "%" PRIu64, record->count);
    else if (equal(name, "status") && result)
        buf_format(out, "%d", result->status);
    else if (equal(name, "sha256"))
        text_hex(out, sha256.data, sha256.len);
    else if (equal(name, "turn") && record->turn)
        buf_format(out, "%" PRIu64, record->turn);
    else if (equal(name, "sent_bytes") && result && result->sent_sha256.len)
        buf_format(out, "%" PRIu64, result->sent_bytes);
    else if (equal(name, "sent_sha256") && result)
        text_hex(out, result->sent_sha256.data, result->sent_sha256.len);
}

static void add_part(struct buf *out, const char *label, const char *text)
{
    if (*text)
        buf_format(out, "%s%s%s", out->length ? "; " : "", label, text);
}

/* Enough of it for `log --sha256`. */
static void add_hash(struct buf *out, const char *label, ProtobufCBinaryData hash)
{
    if (hash.len == SHA256_SIZE) {
        add_part(out, label, " ");
        text_hex(out, hash.data, SHORT_HASH_SIZE);
    }
}

static void turn_detail(struct buf *out, const Portero__Turn *turn)
{
    if (!turn)
        return;
    add_part(out, "", *turn->model ? turn->model : turn->api);
    for (size_t i = 0; i < turn->n_reply; i++)
        add_part(out, "calls ", turn->reply[i]->tool_name);
    add_part(out, "", turn->problem);
}

static void result_detail(struct buf *out, const Record *record)
{
    const Portero__Result *result = record->result;
    char number[48];

    if (!result)
        return;
    snprintf(number, sizeof(number), "%d", result->status);
    add_part(out, "status ", result->status || record->kind == KIND(END) ? number : "");
    snprintf(number, sizeof(number), "%" PRIu64 " bytes", result->bytes);
    add_part(out, "", result->bytes ? number : "");
    snprintf(number, sizeof(number), "sent %" PRIu64 " bytes, sha256", result->sent_bytes);
    add_hash(out, number, result->sent_sha256);
    add_part(out, "", result->note);
    add_part(out, "", result->error);
}

static void changes_detail(struct buf *out, const Record *record)
{
    const Portero__ChangeList *list = record->changes;

    if (!list)
        return;
    if (record->ref) {
        add_part(out, "", record->result && *record->result->error ? "failed" : "done");
        return;
    }
    buf_format(out, "%" PRIu64 " %spath%s", list->count, list->staged ? "staged " : "",
               list->count == 1 ? "" : "s");
    if (list->first)
        buf_format(out, ", continued after %" PRIu64, list->first);
    if (list->since)
        buf_format(out, " since record %" PRIu64, list->since);
    if (record->kind != KIND(CHANGES))
        buf_format(out, ", by uid %" PRIu32, list->uid);
}

void row_detail(struct buf *out, const Record *record)
{
    ProtobufCBinaryData subject = record->arg.len ? record->arg : record->target;
    char text[96];

    if (*record->parent)
        buf_format(out, "[%s > %s] ", record->parent, record->agent);
    for (size_t i = 0; i < record->n_truncated; i++)
        if (equal(record->truncated[i]->field, record->arg.len ? "arg" : "target"))
            buf_format(out, "(the start of %" PRIu64 " bytes) ", record->truncated[i]->length);
    buf_add(out, subject.data, subject.len);
    if (*record->requester && !record->start) {
        buf_add_text(out, record->arg.len && record->target.len ? ": " : "");
        buf_add(out, record->target.data, record->arg.len ? record->target.len : 0);
        add_part(out, "by ", record->requester);
    }
    if (record->start) {
        buf_format(out, "%s: ", record->agent);
        add_argv(out, record->start);
    }
    snprintf(text, sizeof(text), "%" PRIu64, record->ref);
    add_part(out, record->kind == KIND(ATTEMPT) ? "answers " : "of ", record->ref ? text : "");
    snprintf(text, sizeof(text), "%" PRIu64 " %s", record->count,
             record->kind == KIND(GAP)     ? "records were dropped"
             : record->kind == KIND(CAUSE) ? "were not traced"
                                           : "more times");
    add_part(out, "", record->count ? text : "");
    add_part(out, "", record->kind == KIND(REVOKE) && !record->tool.len ? "every tool" : "");
    add_part(out, "by ", record->approver);
    add_part(out, "reason: ", record->reason);
    add_part(out, "rule: ", outcome_refuses(record->outcome) ? record->rule : "");
    add_part(out, "", record->op);
    add_hash(out, "sha256", record->sha256);
    add_part(out, "not examined: ", record->unexamined);
    add_part(out, "tool call ", record->tool_call);
    turn_detail(out, record->exchange);
    changes_detail(out, record);
    result_detail(out, record);
    if (record->prune)
        buf_format(out, "%s through %" PRIu64 ", by uid %" PRIu32,
                   record->prune->records_through ? "records" : "content",
                   record->prune->content_through, record->prune->uid);
    if (record->trigger && !record->trigger->basis) {
        add_part(out, "first named by: ", origin_name(record->trigger->origin));
    } else if (record->trigger) {
        buf_format(out, "; %s: ", trigger_basis_name(record->trigger->basis));
        buf_add(out, record->trigger->source.data, record->trigger->source.len);
    }
}

void row_heading(struct buf *out, enum format format)
{
    if (format == FORMAT_TABLE)
        buf_format(out, "%7s  %-19s  %-8s  %-12s  %-13s  %s\n", "SEQ", "TIME", "RUN", "OUTCOME",
                   "TOOL", "DETAIL");
    for (size_t i = 0; format == FORMAT_CSV && row_fields[i]; i++)
        csv_field(out, wire_bytes(row_fields[i]), !row_fields[i + 1]);
}

void row_add(struct buf *out, const Record *record, enum format format, struct reader *reader)
{
    AUTO_BUF struct buf text = BUF(SIZE_MAX);

    if (format == FORMAT_JSON) {
        record_json(out, NULL, record, reader);
        buf_add_byte(out, '\n');
    } else if (format == FORMAT_CSV) {
        for (int i = 0; row_fields[i]; i++) {
            buf_truncate(&text, 0);
            row_field(&text, record, i);
            csv_field(out, bytes_of(&text), !row_fields[i + 1]);
        }
    } else {
        buf_format(out, "%7" PRIu64 "  ", record->seq);
        cell_time(out, record->time_ns);
        cell(out, (ProtobufCBinaryData){strnlen(record->run, 8), (uint8_t *)record->run}, 8);
        const char *what =
            record->outcome ? outcome_name(record->outcome) : record_kind_name(record->kind);
        cell(out, wire_bytes(what), 12);
        cell(out, record->tool, 13);
        row_detail(&text, record);
        add_escaped(out, bytes_of(&text));
        buf_add_byte(out, '\n');
    }
    out->failed |= text.failed;
}
