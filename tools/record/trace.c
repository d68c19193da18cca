/* portero trace: an attempt, the content behind it, and what else that content led to. */
#include <inttypes.h>

#include "broker/shared/document.h"
#include "proto/format.h"
#include "proto/json_values.h"
#include "proto/outcome_spellings.h"
#include "tools/record/reads.h"
#include "tools/record/rows.h"

static const char help[] =
    "Usage: portero trace SEQ|last [--json] [--store DIR]\n"
    "Shows an attempt, the passage that led to it, other candidates, and what else the same\n"
    "content led to. `portero log` shows each SEQ; `last` is the newest refused attempt.\n\n"
    "  --json              one JSON object\n" STORE_HELP;

enum {
    SHOWN_OTHERS = 50,
    SHOWN_BYTES = 2000,
    LINE_WIDTH = 92,
};

struct trace {
    struct reader *reader;
    Record *attempt;
    bool json;
    struct buf out;
    struct fault fault;

    bool permitted;           /* at once, or by a later answer */
    struct snapshots content; /* its trigger's, or else of what it read */
    uint64_t count;           /* of the other attempts that this content led to */
};

static void line(struct trace *trace, const char *label, ProtobufCBinaryData text)
{
    if (!text.len)
        return;
    buf_format(&trace->out, "  %-9s ", label);
    add_escaped(&trace->out, text);
    buf_add_byte(&trace->out, '\n');
}

static void line_taking(struct trace *trace, const char *label, char *text)
{
    line(trace, label, wire_bytes(text));
    free(text);
}

/* Every line starts with a bar, so that no passage can pass for part of the trace. */
static void quote(struct trace *trace, const uint8_t *bytes, size_t length)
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

static bool show_follow_up(void *context, const Record *record)
{
    struct trace *trace = context;
    AUTO_BUF struct buf text = BUF(SIZE_MAX);
    Record brief = *record;

    trace->permitted |= outcome_permits(record->outcome);
    if (record->result && !trace->content.count)
        snapshots_add(&trace->content, record->result->sha256);
    if (trace->json) {
        record_json(&trace->out, NULL, record, trace->reader);
        return true;
    }
    brief.arg = brief.target = wire_bytes(NULL);
    brief.trigger = NULL;
    brief.ref = 0;
    buf_format(&text, "%s (record %" PRIu64 ")",
               record->kind == KIND(ATTEMPT) ? outcome_name(record->outcome)
                                             : record_kind_name(record->kind),
               record->seq);
    row_detail(&text, &brief);
    line(trace, "then", bytes_of(&text));
    return true;
}

static void show_attempt(struct trace *trace)
{
    const Record *attempt = trace->attempt;
    AUTO_BUF struct buf time = BUF(KIB);

    buf_format(&trace->out, "Attempt %" PRIu64 ": ", attempt->seq);
    add_escaped(&trace->out, attempt->tool);
    buf_add_byte(&trace->out, ' ');
    add_escaped(&trace->out, attempt->arg);
    buf_add_byte(&trace->out, '\n');
    line_taking(
        trace, "outcome",
        xformat("%s (%s)", outcome_name(attempt->outcome), outcome_in_acta(attempt->outcome)));
    line(trace, "rule", wire_bytes(attempt->rule));
    line(trace, "target", attempt->target);
    text_time(&time, attempt->time_ns);
    line(trace, "time", bytes_of(&time));
    line_taking(trace, "run", xformat("%s (%s)", attempt->run, attempt->agent));
    line_taking(trace, "via",
                xformat("%s%s", record_via_name(attempt->via),
                        attempt->strength == PORTERO__RECORD__STRENGTH__WATCHED
                            ? " (watched, which holds against ordinary programs only)"
                            : ""));
    line(trace, "program", attempt->exe);
    line(trace, "jail", wire_bytes(attempt->jail));
}

static void show_passage(struct trace *trace, const Portero__Trigger *trigger)
{
    AUTO_BUF struct buf source = BUF(SIZE_MAX), excerpt = BUF(SIZE_MAX), text = BUF(64 * KIB);
    bool kept = reader_blob(trace->reader, trigger->sha256, &source) &&
                trigger->offset <= source.length &&
                trigger->length <= source.length - trigger->offset;
    size_t line_number = 1;

    buf_format(&text, "bytes %" PRIu64 " to %" PRIu64, trigger->offset,
               trigger->offset + trigger->length);
    for (size_t i = 0; kept && i < trigger->offset; i++)
        line_number += source.data[i] == '\n';
    if (kept)
        buf_format(&text, ", from line %zu", line_number);
    line(trace, "passage", bytes_of(&text));

    if (reader_blob(trace->reader, trigger->excerpt_sha256, &excerpt))
        quote(trace, excerpt.data, excerpt.length);
    else if (!kept)
        buf_add_text(&trace->out, "\n    (the passage was erased)\n");
    if (kept && (excerpt.length != trigger->length ||
                 memcmp(buf_text(&excerpt), source.data + trigger->offset, excerpt.length) != 0)) {
        buf_add_text(&trace->out, excerpt.length ? "\n  As the source has it:\n" : "");
        quote(trace, source.data + trigger->offset, trigger->length);
    }
}

static void show_trigger(struct trace *trace, const char *heading, const Portero__Trigger *trigger,
                         uint64_t read_at)
{
    static const char *const meanings[] = {
        "",
        "it only names the target",
        "it holds instructions to the agent, and was read before",
        "it holds instructions to the agent, and names this tool or target",
    };
    AUTO_BUF struct buf text = BUF(SIZE_MAX);

    trigger_phrase(&text, trigger);
    buf_format(&trace->out, "\n%s: ", heading);
    add_escaped(&trace->out, bytes_of(&text));
    buf_add_byte(&trace->out, '\n');
    line_taking(trace, "basis",
                xformat("%s: %s", trigger_basis_name(trigger->basis),
                        meanings[(size_t)trigger->basis < COUNT(meanings) ? trigger->basis : 0]));
    buf_truncate(&text, 0);
    for (size_t i = 0; i < trigger->n_signs; i++)
        buf_format(&text, "%s%s", i ? ", " : "", trigger->signs[i]);
    line(trace, "signs", bytes_of(&text));
    if (read_at)
        line_taking(trace, "read", xformat("last by attempt %" PRIu64, read_at));
    buf_truncate(&text, 0);
    text_hex(&text, trigger->sha256.data, trigger->sha256.len);
    line(trace, "sha256", bytes_of(&text));
    show_passage(trace, trigger);
}

static bool note_witness(void *sees_all, const Record *record)
{
    const Portero__Start *start = record->start;
    AUTO_DOCUMENT json_t *grant =
        start ? document_load(start->grant.data, start->grant.len, "", &(struct fault){0}) : NULL;
    const char *mode = json_string_value(json_object_get(grant, "witness"));

    *(bool *)sees_all = mode && equal(mode, "all");
    return false;
}

static int show_no_source(struct trace *trace)
{
    struct query start = {.run = trace->attempt->run, .kind = KIND(START), .limit = 1};
    bool sees_all = false;

    if (outcome_permits(trace->attempt->outcome)) {
        if (!trace->content.count)
            buf_add_text(&trace->out, "\nOnly refused and pending attempts get a source, and none "
                                      "in this run was traced to this one.\n");
        return 0;
    }
    if (reader_query(trace->reader, &start, note_witness, &sees_all, &trace->fault) < 0)
        return -1;
    buf_add_text(&trace->out, "\nNothing that Portero saw the run read explains it.\n");
    if (!sees_all)
        buf_add_text(&trace->out, "It misses some reads, such as those of `grep -r`, unless the "
                                  "grant says \"witness\": \"all\".\n");
    return 0;
}

static int show_sources(struct trace *trace)
{
    const Record *attempt = trace->attempt;
    uint64_t read_at;

    if (trace->json) {
        json_begin_array(&trace->out, "candidates");
        for (size_t i = 0; i < attempt->n_candidates; i++)
            trigger_json(&trace->out, NULL, attempt->candidates[i], trace->reader);
        json_end_array(&trace->out);
        return 0;
    }
    if (!attempt->trigger)
        return show_no_source(trace);
    if (reads_find_last(trace->reader, attempt, &read_at, &trace->fault) < 0)
        return -1;
    show_trigger(trace, "Source", attempt->trigger, read_at);
    for (size_t i = 0; i < attempt->n_candidates; i++)
        show_trigger(trace, "Other candidate", attempt->candidates[i], 0);
    return 0;
}

static bool show_other(void *context, const Record *record)
{
    struct trace *trace = context;
    Record brief = *record;

    if (record->seq == trace->attempt->seq || record->ref)
        return true;
    if (trace->json) {
        record_json(&trace->out, NULL, record, trace->reader);
        return true;
    }
    if (trace->count++ == 0)
        buf_add_text(&trace->out, trace->attempt->trigger ? "\nThe same content also led to:\n"
                                                          : "\nWhat it read led to:\n");
    brief.trigger = NULL;
    brief.rule = "";
    if (trace->count <= SHOWN_OTHERS)
        row_add(&trace->out, &brief, FORMAT_TABLE, NULL);
    return true;
}

static int show_others(struct trace *trace)
{
    const struct snapshots *content = &trace->content;

    if (trace->json)
        json_begin_array(&trace->out, "also_led_to");
    for (size_t i = 0; i < content->count; i++) {
        struct query others = {.kind = KIND(ATTEMPT), .source_sha256 = content->hashes[i].bytes};
        if (reader_query(trace->reader, &others, show_other, trace, &trace->fault) < 0)
            return -1;
    }
    if (trace->json) {
        json_end_array(&trace->out);
        if (content->read_again)
            json_add_uint(&trace->out, "read_again", content->read_again);
        return 0;
    }
    if (trace->count > SHOWN_OTHERS)
        buf_format(&trace->out, "  and %" PRIu64 " more, which --json lists\n",
                   trace->count - SHOWN_OTHERS);
    if (content->read_again)
        buf_format(&trace->out,
                   "Attempt %" PRIu64 " read it again before that, and it may have changed.\n",
                   content->read_again);
    return 0;
}

static int show_trace(struct trace *trace)
{
    const Record *attempt = trace->attempt;

    trace->permitted = outcome_permits(attempt->outcome);
    if (attempt->trigger)
        snapshots_add(&trace->content, attempt->trigger->sha256);
    if (trace->json) {
        json_begin_object(&trace->out, NULL);
        record_json(&trace->out, "attempt", attempt, trace->reader);
        json_begin_array(&trace->out, "follow_ups");
    } else {
        show_attempt(trace);
    }
    if (reader_query(trace->reader, &(struct query){.ref = attempt->seq, .after = attempt->seq},
                     show_follow_up, trace, &trace->fault) < 0)
        return -1;
    if (trace->json)
        json_end_array(&trace->out);
    if (trace->permitted && !trace->content.count &&
        reads_find_snapshots(trace->reader, attempt, &trace->content, &trace->fault) < 0)
        return -1;
    if (show_sources(trace) < 0 || show_others(trace) < 0)
        return -1;
    if (trace->json) {
        json_end_object(&trace->out);
        buf_add_byte(&trace->out, '\n');
    }
    emit(&trace->out);
    return 0;
}

static bool note_notable(void *seq, const Record *record)
{
    *(uint64_t *)seq = record_is_notable(record) ? record->seq : 0;
    return !*(uint64_t *)seq;
}

static int find_attempt(struct trace *trace, uint64_t seq, bool last)
{
    struct query newest = {.kind = KIND(ATTEMPT), .refused = true, .newest_first = true};
    struct fault *fault = &trace->fault;

    if (last && reader_query(trace->reader, &newest, note_notable, &seq, fault) < 0)
        return -1;
    if (last && !seq)
        return fail(fault, "no refused attempt is on record");
    AUTO_MESSAGE Record *named = reader_get(trace->reader, seq, fault);
    if (!named ||
        !(trace->attempt = reader_get(trace->reader, named->ref ? named->ref : seq, fault)))
        return -1;
    if (trace->attempt->kind != KIND(ATTEMPT))
        return fail(fault,
                    "record %" PRIu64 " is of kind %s; `portero log --refused` lists attempts", seq,
                    record_kind_name(named->kind));
    return 0;
}

int command_trace(int argc, char **argv)
{
    struct trace trace = {.out = BUF(SIZE_MAX)};
    struct arguments arguments;
    uint64_t seq = 0;

    arguments_parse(&arguments, argc, argv, "json store= *", help);
    bool last = arguments.operand && equal(arguments.operand, "last");
    if (!last && !(arguments.operand && text_to_number(arguments.operand, INT64_MAX, &seq)))
        misused(&arguments, "name an attempt by its number in `portero log`, or as \"last\"");
    trace.json = flag(&arguments, "json");

    AUTO_READER struct reader *reader = trace.reader = open_reader(&arguments, &trace.fault);
    bool shown = reader && find_attempt(&trace, seq, last) == 0 && show_trace(&trace) == 0;
    wire_free(&trace.attempt);
    free(trace.content.hashes);
    buf_free(&trace.out);
    return shown ? 0 : failed(&trace.fault);
}
