/* A section with nothing in it says so, as an auditor must tell "none" from "not looked at". */
#include "tools/report/sections.h"

#include <inttypes.h>
#include <jansson.h>

#include "broker/query/conversation.h"
#include "broker/query/render.h"
#include "proto/format.h"

enum {
    FILES_IN_FULL = 25, /* more than these are summed up by folder */
    MAX_FOLDERS = 25,
    MAX_DEPTH = 16,
    MAX_LISTED = 50000,
    OPEN_MESSAGES = 5,
    MAX_MESSAGES = 200,
};

static void add_command(struct buf *out, const Portero__Start *start)
{
    buf_add_text(out, "<dt>Command<dd>");
    for (size_t i = 0; i < start->n_argv && i < 100; i++) {
        html_code(out, start->argv[i]);
        buf_add_byte(out, ' ');
    }
    buf_add_text(out, start->n_argv > 100 ? "<small>… and more</small>" : "");
}

static void add_heading(struct buf *out, const struct facts *facts, size_t number)
{
    const Record *start = facts->start, *end = facts->end;

    buf_format(out, "<h2 id=run-%zu>Run ", number);
    html_code(out, wire_bytes(facts->run));
    buf_add_text(out, "</h2>\n<dl>");
    if (start) {
        buf_add_text(out, "<dt>Agent<dd>");
        html_code(out, wire_bytes(start->agent));
        buf_add_text(out, ", started by ");
        html_code(out, wire_bytes(start->requester));
        buf_format(out, " (uid %" PRIu32 ") in ", start->start->uid);
        html_code(out, start->start->cwd);
        add_command(out, start->start);
        buf_add_text(out, "<dt>Started<dd>");
        html_time(out, start->time_ns);
    }
    if (end) {
        buf_add_text(out, "<dt>Ended<dd>");
        html_time(out, end->time_ns);
        buf_format(out, ", with status %d", end->result ? end->result->status : 0);
    }
    if (end && end->result && *end->result->error)
        html_quote(out, wire_bytes(end->result->error));
    buf_add_text(out, "</dl>\n");
    if (start) {
        buf_add_text(out, "<details><summary>The grant in force</summary>");
        html_quote(out, start->start->grant);
        html_hash(out, start->start->grant_sha256);
        buf_add_text(out, "</details>\n");
    }
}

static void add_part(struct buf *out, const struct facts *facts, const Portero__Turn__Part *part)
{
    AUTO_BUF struct buf text = BUF(64 * MIB);

    if (part_text(facts->reader, part, &text)) {
        html_quote(out, (ProtobufCBinaryData){text.length, text.data});
        return;
    }
    buf_add_text(out, "<p class=note>A message of ");
    html_count(out, part->length, "byte", "bytes");
    buf_add_text(out, ", whose text is not kept: ");
    html_hash(out, part->sha256);
    buf_add_text(out, "</p>\n");
}

static void add_asked(struct buf *out, const struct facts *facts)
{
    const Portero__Turn__Part *answer = NULL;
    size_t count = 0;

    buf_add_text(out, "<h3>What was asked</h3>\n");
    for (size_t at = 0; at < facts->note_count; at++) {
        const Portero__Turn *turn = facts->notes[at]->exchange;
        for (size_t i = 0; turn && i < turn->n_request; i++) {
            if (turn->request[i]->role != PORTERO__TURN__ROLE__USER || count++ >= MAX_MESSAGES)
                continue;
            if (count == OPEN_MESSAGES + 1)
                buf_add_text(out, "<details><summary>The later messages</summary>");
            add_part(out, facts, turn->request[i]);
        }
        for (size_t i = 0; turn && i < turn->n_reply; i++)
            answer = turn->reply[i]->role == PORTERO__TURN__ROLE__MODEL ? turn->reply[i] : answer;
    }
    buf_add_text(out, count > OPEN_MESSAGES ? "</details><p class=note>" : "<p class=note>");
    if (count)
        html_count(out, count, "message", "messages");
    buf_add_text(out, count ? " went to the model as the user's, by the agent's own account. "
                              "<kbd>portero conversation</kbd> shows every turn.</p>\n"
                            : "No message to a model is on record. The command is all that is "
                              "known of the task.</p>\n");
    if (answer) {
        buf_add_text(out, "<p>The model's last answer:</p>");
        add_part(out, facts, answer);
    }
}

static ProtobufCBinaryData folder_at(const struct group *file, size_t depth)
{
    ProtobufCBinaryData folder = folder_of(target_of(&file->act->view));

    for (size_t at = 0; at < folder.len; at++)
        if (folder.data[at] == '/' && depth-- == 0)
            folder.len = at + 1;
    return folder;
}

/* The files from this one on that lie in one folder of that depth. */
static struct groups same_folder(const struct groups *files, size_t from, size_t depth)
{
    struct groups same = {files->items + from, 1};
    ProtobufCBinaryData folder = folder_at(same.items, depth);

    while (from + same.count < files->count &&
           bytes_compare(folder_at(same.items + same.count, depth), folder) == 0)
        same.count++;
    return same;
}

static bool fits(const struct groups *files, size_t depth)
{
    size_t folders = 0;

    for (size_t at = 0; at < files->count && folders <= MAX_FOLDERS; folders++)
        at += same_folder(files, at, depth).count;
    return folders <= MAX_FOLDERS;
}

static void add_folders(struct buf *out, const struct facts *facts, const struct groups *files)
{
    struct table table = {out, "<th class=tight>Files<th>Read in or below", 0};
    size_t depth = 1;

    while (depth < MAX_DEPTH && fits(files, depth + 1))
        depth++;
    for (size_t at = 0; at < files->count;) {
        struct groups same = same_folder(files, at, depth);
        at += same.count;
        if (!table_row(&table))
            continue;
        buf_add_text(out, "<td>");
        html_number(out, groups_count_targets(&same));
        buf_add_text(out, "<td>");
        html_code(out, path_shown(facts, folder_at(same.items, depth)));
    }
    table_end(&table, NULL);
}

static void add_file_list(struct buf *out, const struct facts *facts, const struct groups *files)
{
    buf_add_text(out, "<details><summary>Each file, after the start of its SHA-256</summary><pre>");
    for (size_t i = 0; i < files->count && i < MAX_LISTED; i++) {
        const Record *view = &files->items[i].act->view;
        if (view->sha256.len == SHA256_SIZE)
            text_hex(out, view->sha256.data, 8);
        buf_format(out, "%*s", view->sha256.len == SHA256_SIZE ? 2 : 18, "");
        html_line(out, path_shown(facts, target_of(view)));
    }
    buf_add_text(out, files->count > MAX_LISTED ? "</pre><p class=note>The list ends at 50,000; "
                                                  "<kbd>portero log</kbd> has the rest.</p>"
                                                : "</pre>");
    buf_add_text(out, "</details>\n");
}

static void add_read(struct buf *out, const struct facts *facts)
{
    AUTO_GROUPS struct groups files = groups_on(facts, TOPIC_FILE_READ);

    buf_add_text(out, "<h3>What was read</h3>\n");
    if (files.count > FILES_IN_FULL) {
        add_folders(out, facts, &files);
        add_file_list(out, facts, &files);
    } else {
        add_acts(out, facts, &files, true, "No read of a file is on record.");
    }
    add_topic(out, facts, TOPIC_OTHER_READ, NULL);
}

static const Portero__ChangeList *changes_in(const Record *record)
{
    return record->kind == KIND(CHANGES) ? record->changes : NULL;
}

static void add_change(struct table *table, const struct facts *facts,
                       const Portero__ChangeList__Path *path, const struct act *write)
{
    const Portero__ChangeList__File *file = path->after ? path->after : path->before;
    struct buf *out = table->out;

    if (!table_row(table))
        return;
    buf_format(out, "<td><b>%s</b>%s<td>",
               !path->before ? "added"
               : path->after ? "modified"
                             : "deleted",
               path->guarded ? "<br><small class=bad>guarded</small>" : "");
    html_code(out, path_shown(facts, path->path));
    if (file && file->sha256.len) {
        buf_add_text(out, "<div>");
        html_count(out, file->size, "byte", "bytes");
        buf_add_text(out, ", SHA-256 ");
        html_hash(out, file->sha256);
        buf_add_text(out, "</div>");
    }
    buf_add_text(out, "<td>");
    if (write)
        add_why(out, facts, write, true);
}

/* Those that are of concern come first, so that no long list hides them. */
static void add_changed(struct buf *out, const struct facts *facts)
{
    struct table table = {out, "<th class=tight>Change<th>Path<th class=why>Why", 0};
    AUTO_GROUPS struct groups writes = groups_on(facts, TOPIC_FILE_WRITE);
    bool staged = false;

    buf_add_text(out, "<h3>What was changed</h3>\n");
    for (int concern = 1; concern >= 0; concern--)
        for (size_t at = 0; at < facts->note_count; at++) {
            const Portero__ChangeList *list = changes_in(facts->notes[at]);
            for (size_t i = 0; list && i < list->n_paths; i++) {
                const struct act *write = groups_find(&writes, list->paths[i]->path);
                staged |= list->staged;
                if (concern ==
                    (list->paths[i]->guarded || (write && is_suspect(write->view.trigger))))
                    add_change(&table, facts, list->paths[i], write);
            }
        }
    table_end(&table, NULL);
    if (staged)
        buf_add_text(out, "<p class=note>These changes were staged. They reach the host only when "
                          "a person applies them.</p>\n");
    if (!table.rows && writes.count)
        buf_add_text(out,
                     "<p class=note>No list of changes is on record, but these writes are.</p>");
    if (!table.rows)
        add_acts(out, facts, &writes, true, "No change to a file is on record.");
    add_topic(out, facts, TOPIC_DATA_WRITE, NULL);
}

static void add_sent(struct buf *out, const struct facts *facts)
{
    AUTO_GROUPS struct groups models = groups_on(facts, TOPIC_MODEL);
    struct table table = {out, "<th class=tight>Turns<th>With a model at", 0};

    buf_add_text(out, "<h3>What was sent</h3>\n");
    add_topic(out, facts, TOPIC_SENT, models.count ? NULL : "Nothing is on record as sent.");
    for (size_t i = 0; i < models.count; i++) {
        if (!table_row(&table))
            continue;
        buf_add_text(out, "<td>");
        html_number(out, models.items[i].times);
        buf_add_text(out, "<td>");
        html_code(out, target_of(&models.items[i].act->view));
    }
    table_end(&table, NULL);
}

static void add_ran(struct buf *out, const struct facts *facts)
{
    AUTO_GROUPS struct groups ran = groups_on(facts, TOPIC_RAN);

    if (ran.count)
        buf_add_text(out, "<h3>Commands and sub-agents</h3>\n");
    add_acts(out, facts, &ran, true, NULL);
}

static bool is_a_persons(const Record *record)
{
    return record->kind == KIND(REVOKE) || record->kind == KIND(ALLOW) ||
           record->kind == KIND(EXEC) ||
           (record->changes && !changes_in(record) && !record->changes->first);
}

static void add_people(struct buf *out, const struct facts *facts)
{
    struct table table = {out, "<th class=tight>When<th>What<th>Who", 0};

    for (size_t at = 0; at < facts->note_count; at++) {
        const Record *record = facts->notes[at];
        bool failed = record->result && *record->result->error;
        if (!is_a_persons(record) || (record->ref && !failed))
            continue;
        if (!table.rows)
            buf_add_text(out, "<h3>What people did</h3>\n");
        if (!table_row(&table))
            continue;
        add_when(out, record);
        buf_format(out, "<td><b>%s%s</b> ", record_kind_name(record->kind),
                   failed ? " failed" : "");
        if (record->changes) {
            html_count(out, record->changes->count, "path", "paths");
            buf_format(out, "<td>uid %" PRIu32, record->changes->uid);
            continue;
        }
        html_code(out, record->tool);
        html_code(out, target_of(record));
        buf_add_text(out, "<td>");
        html_code(out, wire_bytes(record->approver));
    }
    table_end(&table, NULL);
}

static bool is_unexamined(const struct act *act, const void *context UNUSED)
{
    return *act->view.unexamined;
}

/* What a record says is missing or amiss, or NULL. The caller frees it. */
static char *shortfall(const Record *record)
{
    if (record->kind == KIND(GAP))
        return xformat("%" PRIu64 " records were dropped", record->count);
    if (record->kind == KIND(CAUSE) && record->count)
        return xformat("%" PRIu64 " reads or attempts were not traced", record->count);
    if (record->exchange && *record->exchange->problem)
        return xformat("a turn with the model: %s", record->exchange->problem);
    if (*record->unexamined)
        return xstrdup(record->unexamined);
    if (record->kind == KIND(RESULT) && record->result)
        return xformat("%s%s", record->result->note, record->result->error);
    return NULL;
}

static void add_shortfall(struct table *table, const struct facts *facts, const Record *record)
{
    AUTO_FREE char *text = shortfall(record);

    if (!text || !*text || !table_row(table))
        return;
    add_when(table->out, record);
    buf_add_text(table->out, "<td>");
    html_code(table->out, path_shown(facts, target_of(record)));
    buf_add_text(table->out, "<td>");
    html_code(table->out, wire_bytes(text));
}

static const char *blind_spot(const Portero__Start *start)
{
    json_t *grant = json_loadb((const char *)start->grant.data, start->grant.len, 0, NULL);
    const char *mode = json_string_value(json_object_get(grant, "witness"));
    const char *said =
        mode && equal(mode, "off")
            ? "Ordinary programs were not watched, so their reads and writes are not on record."
        : mode && equal(mode, "writes")
            ? "Only the writes of ordinary programs were watched, so their reads are not on record."
            : "Programs were watched, and one that evades that can read within the grant unseen.";

    json_decref(grant);
    return said;
}

static void add_unexamined(struct buf *out, const struct facts *facts)
{
    AUTO_GROUPS struct groups reads = groups_of(facts, is_unexamined, NULL);
    struct table table = {out, "<th class=tight>When<th>What<th class=why>Why not", 0};

    buf_add_text(out, "<h3>What could not be examined</h3>\n");
    for (size_t at = 0; at < facts->note_count; at++)
        add_shortfall(&table, facts, facts->notes[at]);
    for (size_t i = 0; i < reads.count; i++)
        add_shortfall(&table, facts, &reads.items[i].act->view);
    table_end(&table, "Nothing is on record as left unexamined.");
    buf_format(out, "<p class=%s>%s</p>\n", facts->start ? "note" : "bad",
               facts->start ? blind_spot(facts->start->start)
                            : "The run's first records were pruned.");
    if (!facts->end)
        buf_add_text(out, "<p class=bad>The run has no end on record: it was still going, or was "
                          "killed, or its last records were left out.</p>\n");
}

void add_run(struct buf *out, const struct facts *facts, size_t number)
{
    add_heading(out, facts, number);
    add_asked(out, facts);
    add_read(out, facts);
    add_changed(out, facts);
    add_sent(out, facts);
    add_ran(out, facts);
    buf_add_text(out, "<h3>What was refused</h3>\n");
    add_topic(out, facts, TOPIC_REFUSED, "Nothing but routine looks for optional files, if any.");
    add_people(out, facts);
    add_unexamined(out, facts);
}

static uint64_t count_targets(const struct facts *facts, enum topic topic)
{
    AUTO_GROUPS struct groups groups = groups_on(facts, topic);
    return groups_count_targets(&groups);
}

struct totals totals_of(const struct facts *facts)
{
    AUTO_GROUPS struct groups unexamined = groups_of(facts, is_unexamined, NULL);
    struct totals totals = {
        .read = count_targets(facts, TOPIC_FILE_READ) + count_targets(facts, TOPIC_OTHER_READ),
        .unexamined = unexamined.count,
    };

    for (size_t at = 0; at < facts->note_count; at++) {
        AUTO_FREE char *text = shortfall(facts->notes[at]);
        totals.changed += changes_in(facts->notes[at]) ? changes_in(facts->notes[at])->n_paths : 0;
        totals.unexamined += text && *text;
    }
    if (!totals.changed)
        totals.changed = count_targets(facts, TOPIC_FILE_WRITE);
    for (const struct act *act = facts->acts; act < facts->acts + facts->act_count; act++) {
        totals.changed += act->topic == TOPIC_DATA_WRITE ? act->times : 0;
        totals.sent += act->topic == TOPIC_SENT ? act->times : 0;
        totals.refused += act->topic == TOPIC_REFUSED ? act->times : 0;
    }
    return totals;
}
