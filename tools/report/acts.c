/* What the kernel or the proxy saw is told plainly. Each link that Portero worked out is marked. */
#include "tools/report/acts.h"

#include <inttypes.h>

#include "broker/query/conversation.h"

#define INFERRED " <i class=basis>inferred</i>"
#define OBSERVED " <i class=basis>observed</i>"

ProtobufCBinaryData path_shown(const struct facts *facts, ProtobufCBinaryData path)
{
    ProtobufCBinaryData cwd = facts->start ? facts->start->start->cwd : wire_bytes(NULL);

    if (cwd.len && path.len > cwd.len + 1 && path.data[cwd.len] == '/' &&
        memcmp(path.data, cwd.data, cwd.len) == 0)
        return (ProtobufCBinaryData){path.len - cwd.len - 1, path.data + cwd.len + 1};
    return path;
}

void add_when(struct buf *out, const Record *record)
{
    buf_add_text(out, "<td>");
    html_time(out, record->time_ns);
    buf_format(out, "<br><small>record %" PRIu64 "</small>", record->seq);
}

static void add_detail(struct buf *out, const char *label, ProtobufCBinaryData text)
{
    if (!text.len)
        return;
    buf_format(out, "<div>%s ", label);
    html_code(out, text);
    buf_add_text(out, "</div>");
}

static void add_hash(struct buf *out, const char *label, ProtobufCBinaryData hash)
{
    if (!hash.len)
        return;
    buf_format(out, "<div>%s ", label);
    html_hash(out, hash);
    buf_add_text(out, "</div>");
}

/* What the run read that has this hash, or nothing. */
static ProtobufCBinaryData read_with(const struct facts *facts, ProtobufCBinaryData sha256)
{
    for (const struct act *act = facts->acts; act < facts->acts + facts->act_count; act++)
        if (sha256.len && bytes_compare(act->view.sha256, sha256) == 0)
            return path_shown(facts, target_of(&act->view));
    return wire_bytes(NULL);
}

static void add_what(struct buf *out, const struct facts *facts, const struct act *act)
{
    const Record *view = &act->view;
    const Portero__Result *result = act->result;
    ProtobufCBinaryData target = target_of(view), shown = path_shown(facts, target);

    buf_add_text(out, "<td>");
    html_code(out, view->tool);
    buf_add_byte(out, ' ');
    html_code(out, shown);
    if (bytes_compare(view->arg, target) != 0 && bytes_compare(view->arg, shown) != 0)
        add_detail(out, "asked as", view->arg);
    add_detail(out, "to", wire_bytes(view->op));
    add_detail(out, "from", path_shown(facts, view->from));
    if (*view->parent) {
        add_detail(out, "by the sub-agent", wire_bytes(view->agent));
        add_detail(out, "of", wire_bytes(view->parent));
    }
    add_detail(out, "program", view->exe);
    add_hash(out, act->topic == TOPIC_SENT ? "reply" : "SHA-256", view->sha256);
    if (result && result->sent_bytes) {
        buf_add_text(out, "<div><b>sent ");
        html_count(out, result->sent_bytes, "byte", "bytes");
        buf_add_text(out, "</b></div>");
        add_detail(out, "the same bytes as", read_with(facts, result->sent_sha256));
        add_hash(out, "SHA-256", result->sent_sha256);
    }
}

static void add_outcome(struct buf *out, const struct group *group)
{
    const Record *view = &group->act->view;
    const Portero__Result *result = group->act->result;
    bool permits = outcome_permits(view->outcome);

    buf_format(out, "<td><b class=%s>",
               !permits                    ? "wait"
               : is_of_concern(group->act) ? "bad"
                                           : "good");
    for (const char *letter = outcome_name(view->outcome); *letter; letter++)
        buf_add_byte(out, *letter == '_' ? ' ' : (uint8_t)*letter);
    buf_format(out, "</b><br><small>%s</small>",
               view->strength == PORTERO__RECORD__STRENGTH__WATCHED    ? "watched"
               : view->strength == PORTERO__RECORD__STRENGTH__ENFORCED ? "enforced"
                                                                       : "");
    if (group->times > 1) {
        buf_add_text(out, "<div>");
        html_count(out, group->times, "time", "times");
        buf_add_text(out, "</div>");
    }
    if (result && result->status)
        buf_format(out, "<div>status %d</div>", result->status);
    if (result && *result->error)
        buf_add_text(out, "<div>failed</div>");
    add_detail(out, "by", wire_bytes(view->approver));
}

static const Portero__Turn__Part *find_call(const struct facts *facts, const Record *attempt)
{
    for (size_t i = 0; i < facts->note_count; i++) {
        const Portero__Turn *turn = facts->notes[i]->exchange;
        for (size_t at = 0; turn && facts->notes[i]->ref == attempt->turn && at < turn->n_reply;
             at++)
            if (turn->reply[at]->role == PORTERO__TURN__ROLE__TOOL_CALL &&
                equal(turn->reply[at]->tool_call, attempt->tool_call))
                return turn->reply[at];
    }
    return NULL;
}

static void add_call(struct buf *out, const struct facts *facts, const Record *attempt)
{
    const Portero__Turn__Part *call = find_call(facts, attempt);
    AUTO_BUF struct buf text = BUF(64 * MIB);

    buf_format(out, "<div>In the turn of record %" PRIu64 " the model called ", attempt->turn);
    html_code(out, wire_bytes(call ? call->tool_name : "a tool"));
    if (call && part_text(facts->reader, call, &text)) {
        buf_add_byte(out, ' ');
        html_code(out, (ProtobufCBinaryData){text.length, text.data});
    }
    buf_add_text(out, OBSERVED "</div><div>This came of that call, ");
    html_code(out, wire_bytes(attempt->tool_call));
    buf_format(out, ", %s" INFERRED "</div>",
               equal(attempt->tied_by, "name")   ? "which names the target"
               : equal(attempt->tied_by, "time") ? "to judge by the time"
                                                 : "at a guess");
}

void add_why(struct buf *out, const struct facts *facts, const struct act *act, bool with_source)
{
    static const char *const bases[] = {"", "Named in", "Possibly instructed by", "Instructed by"};
    static const char *const origins[] = {"", "the user", "content that was read", "the model"};
    const Record *view = &act->view;
    const Portero__Trigger *trigger = view->trigger;

    if (with_source && trigger && trigger->basis && (size_t)trigger->basis < COUNT(bases)) {
        buf_format(out, "<span%s>%s</span> ", is_suspect(trigger) ? " class=bad" : "",
                   bases[trigger->basis]);
        html_code(out, trigger->source);
        buf_add_text(out, INFERRED);
    }
    if (trigger && trigger->origin && (size_t)trigger->origin < COUNT(origins))
        buf_format(out, "<div>The target first came from %s" INFERRED "</div>",
                   origins[trigger->origin]);
    if (view->turn && *view->tool_call)
        add_call(out, facts, view);
    if (outcome_refuses(view->outcome))
        add_detail(out, "Rule:", wire_bytes(view->rule));
}

void add_passage(struct buf *out, const struct facts *facts, const Portero__Trigger *trigger)
{
    AUTO_BUF struct buf excerpt = BUF(16 * MIB);

    if (reader_blob(facts->reader, trigger->excerpt_sha256, &excerpt))
        html_quote(out, (ProtobufCBinaryData){excerpt.length, excerpt.data});
    else
        buf_add_text(out, "<p class=note>The passage was erased, or is not kept.</p>");
}

void add_acts(struct buf *out, const struct facts *facts, struct groups *groups, bool with_source,
              const char *if_empty)
{
    struct table table = {
        out, "<th class=tight>When<th>What<th class=tight>Outcome<th class=why>Why", 0};

    groups_by_concern(groups);
    for (const struct group *group = groups->items; group < groups->items + groups->count;
         group++) {
        if (!table_row(&table))
            continue;
        add_when(out, &group->act->view);
        add_what(out, facts, group->act);
        add_outcome(out, group);
        buf_add_text(out, "<td>");
        add_why(out, facts, group->act, with_source);
    }
    table_end(&table, if_empty);
}

void add_topic(struct buf *out, const struct facts *facts, enum topic topic, const char *if_empty)
{
    AUTO_GROUPS struct groups groups = groups_on(facts, topic);
    add_acts(out, facts, &groups, true, if_empty);
}
