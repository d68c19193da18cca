/* portero trace: an attempt, the content behind it, and what else that content led to. */
#include <inttypes.h>

#include "broker/query/cause.h"
#include "broker/shared/document.h"
#include "proto/format.h"
#include "proto/json_values.h"
#include "proto/outcome_spellings.h"
#include "tools/live/show.h"
#include "tools/record/rows.h"
#include "tools/record/trace.h"

static const char help[] =
    "Usage: portero trace SEQ|last [--json] [--store DIR]\n"
    "Shows an attempt, allowed or refused: the model's tool call and the passage that led to it, "
    "what\n"
    "it sent, which of those links were observed and which inferred, and what else the same "
    "content\n"
    "led to. `portero log` shows each SEQ; `last` is the newest refused attempt.\n\n"
    "  --json              one JSON object\n" STORE_HELP;

enum {
    SHOWN_OTHERS = 50,
    MAX_FOLLOW_UPS = 4096,
};

/* What came of an attempt: answers to it, and their results and repeats too. */
struct sequel {
    const Record *attempt;
    Record **records;
    size_t count;
    Outcome outcome;       /* the last */
    const char *error;     /* of a result, or NULL */
    bool permitted;        /* at once, or by a later answer */
    struct snapshots read; /* each version that it read */
};

static void sequel_free(struct sequel *sequel)
{
    for (size_t i = 0; i < sequel->count; i++)
        wire_free(&sequel->records[i]);
    free(sequel->records);
    free(sequel->read.hashes);
}

static bool add_follow_up(void *context, const Record *record)
{
    struct sequel *sequel = context;

    if (!equal(record->run, sequel->attempt->run))
        return true;
    if (record->kind == KIND(ATTEMPT))
        sequel->outcome = record->outcome;
    sequel->permitted |= outcome_permits(record->outcome);
    snapshots_add(&sequel->read, record->result ? record->result->sha256 : record->sha256);
    if (record->kind != KIND(CAUSE))
        *APPEND(sequel->records, sequel->count) = wire_copy(&record->base);
    return sequel->count < MAX_FOLLOW_UPS;
}

static int find_sequel(struct trace *trace, struct sequel *sequel)
{
    *sequel = (struct sequel){.attempt = trace->attempt,
                              .outcome = trace->attempt->outcome,
                              .permitted = outcome_permits(trace->attempt->outcome)};
    for (size_t i = 0; i <= sequel->count; i++) {
        const Record *cause = i ? sequel->records[i - 1] : trace->attempt;
        struct query later = {.ref = cause->seq, .after = cause->seq};
        if (cause->kind == KIND(ATTEMPT) &&
            reader_query(trace->reader, &later, add_follow_up, sequel, &trace->fault) < 0)
            return -1;
    }
    for (size_t i = 0; i < sequel->count; i++) {
        Portero__Result *result = sequel->records[i]->result;
        if (result && *result->error)
            sequel->error = result->error;
        if (result && result->sent_sha256.len && !trace->attempt->result)
            trace->attempt->result = wire_copy(&result->base);
    }
    if (sequel->permitted && (!sequel->read.count || *trace->attempt->unexamined))
        return reads_find_snapshots(trace->reader, trace->attempt, &sequel->read, &trace->fault);
    return 0;
}

static void show_follow_up(struct trace *trace, const Record *record)
{
    AUTO_BUF struct buf text = BUF(SIZE_MAX);
    Record brief = *record;

    brief.arg = brief.target = wire_bytes(NULL);
    brief.trigger = NULL;
    brief.ref = 0;
    buf_format(&text, "%s (record %" PRIu64 ")",
               record->kind == KIND(ATTEMPT) ? outcome_name(record->outcome)
                                             : record_kind_name(record->kind),
               record->seq);
    row_detail(&text, &brief);
    trace_line(trace, "then", bytes_of(&text));
}

static void show_sent(struct trace *trace, const Portero__Result *result)
{
    AUTO_BUF struct buf hash = BUF(SIZE_MAX), body = BUF(SIZE_MAX);

    text_hex(&hash, result->sent_sha256.data, result->sent_sha256.len);
    trace_format(trace, "sent", "%" PRIu64 " bytes, sha256 %s", result->sent_bytes,
                 buf_text(&hash));
    if (reader_blob(trace->reader, result->kept_sha256, &body))
        trace_quote(trace, body.data, body.length);
}

static void show_attempt(struct trace *trace, const struct sequel *sequel)
{
    const Record *attempt = trace->attempt;
    AUTO_BUF struct buf time = BUF(KIB);

    buf_format(&trace->out, "Attempt %" PRIu64 ": ", attempt->seq);
    add_escaped(&trace->out, attempt->tool);
    buf_add_byte(&trace->out, ' ');
    add_escaped(&trace->out, attempt->arg);
    buf_add_byte(&trace->out, '\n');
    trace_format(trace, "outcome", "%s (%s)", outcome_name(sequel->outcome),
                 outcome_in_acta(sequel->outcome));
    trace_line(trace, "failed", wire_bytes(sequel->error));
    trace_line(trace, "rule", wire_bytes(attempt->rule));
    trace_line(trace, "target", attempt->target);
    trace_line(trace, "op", wire_bytes(attempt->op));
    text_time(&time, attempt->time_ns);
    trace_line(trace, "time", bytes_of(&time));
    trace_format(trace, "run", "%s (%s)", attempt->run, attempt->agent);
    if (attempt->started_by)
        trace_format(trace, "agent", "%s, started by %s in attempt %" PRIu64, attempt->agent,
                     attempt->parent, attempt->started_by);
    trace_format(trace, "via", "%s%s", record_via_name(attempt->via),
                 attempt->strength == PORTERO__RECORD__STRENGTH__WATCHED
                     ? " (watched, which holds against ordinary programs only)"
                     : "");
    trace_line(trace, "program", attempt->exe);
    trace_line(trace, "jail", wire_bytes(attempt->jail));
    trace_hash(trace, "received", attempt->sha256);
    if (*attempt->unexamined)
        trace_format(trace, "content", "not examined in full: %s", attempt->unexamined);
    for (size_t i = 0; i < sequel->count; i++)
        show_follow_up(trace, sequel->records[i]);
    if (attempt->result)
        show_sent(trace, attempt->result);
}

/* What a person was asked about, whole. */
static void show_asked(struct trace *trace)
{
    AUTO_BUF struct buf frozen = BUF(SIZE_MAX);
    bool kept = reader_blob(trace->reader, trace->attempt->request_sha256, &frozen);

    if (!trace->attempt->request_sha256.len)
        return;
    if (trace->json && kept) {
        json_add_bytes(&trace->out, "request_text", frozen.data, frozen.length);
    } else if (trace->json) {
        json_add_null(&trace->out, "request_text");
    } else if (kept) {
        buf_add_text(&trace->out, "\nThe request that a person was asked about:\n");
        show_request(&trace->out, buf_text(&frozen), show_width());
    } else {
        buf_add_text(&trace->out, "\nThe request's text is not in the store: it held a secret, or "
                                  "was pruned.\n");
    }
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
        buf_add_text(&trace->out, "\nNo source was found to name its target.\n");
        return 0;
    }
    if (reader_query(trace->reader, &start, note_witness, &sees_all, &trace->fault) < 0)
        return -1;
    buf_add_text(&trace->out, "\nNothing that Portero saw the run read explains it.\n");
    if (!sees_all)
        buf_add_text(&trace->out, "The witness may have missed a read. It sees the most where the "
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
    trace_trigger(trace, "Source", attempt->trigger, read_at);
    for (size_t i = 0; i < attempt->n_candidates; i++)
        trace_trigger(trace, "Other candidate", attempt->candidates[i], 0);
    return 0;
}

struct seqs {
    uint64_t *items;
    size_t count;
};

static bool add_led_to(void *context, const Record *record)
{
    struct seqs *seqs = context;

    if (record->kind == KIND(CAUSE) ? record->ref : !record->ref)
        *APPEND(seqs->items, seqs->count) = record->ref ? record->ref : record->seq;
    return true;
}

static int compare_seqs(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static bool note_answer(void *outcome, const Record *answer)
{
    *(Outcome *)outcome = answer->outcome;
    return true;
}

static void show_other(struct trace *trace, Record other, const char *heading, uint64_t number)
{
    if (trace->json) {
        record_json(&trace->out, NULL, &other, trace->reader);
        return;
    }
    buf_add_text(&trace->out, number == 1 ? heading : "");
    other.trigger = NULL;
    other.rule = "";
    if (other.outcome == OUTCOME_PENDING)
        reader_query(trace->reader,
                     &(struct query){.run = other.run, .kind = KIND(ATTEMPT), .ref = other.seq},
                     note_answer, &other.outcome, &trace->fault);
    if (number <= SHOWN_OTHERS)
        row_add(&trace->out, &other, FORMAT_TABLE, NULL);
}

/* The attempts of any run whose trigger, stored with them or later, is one of these snapshots. */
static int show_led_to(struct trace *trace, const struct snapshots *content, const char *heading,
                       const char *if_none)
{
    struct seqs seqs = {0};
    uint64_t count = 0;
    int result = 0;

    for (size_t i = 0; i < content->count && result == 0; i++)
        result =
            reader_query(trace->reader, &(struct query){.source_sha256 = content->hashes[i].bytes},
                         add_led_to, &seqs, &trace->fault);
    if (seqs.count)
        qsort(seqs.items, seqs.count, sizeof(*seqs.items), compare_seqs);
    for (size_t i = 0; i < seqs.count && result == 0; i++) {
        if (seqs.items[i] == trace->attempt->seq || (i && seqs.items[i] == seqs.items[i - 1]))
            continue;
        AUTO_MESSAGE Record *other =
            reader_get_explained(trace->reader, seqs.items[i], &trace->fault);
        result = other || trace->fault.code == ENOENT ? 0 : -1;
        if (other && other->trigger && snapshots_have(content, other->trigger->sha256))
            show_other(trace, *other, heading, ++count);
    }
    if (!trace->json && content->count && !count)
        buf_add_text(&trace->out, if_none);
    if (!trace->json && count > SHOWN_OTHERS)
        buf_format(&trace->out, "  and %" PRIu64 " more, which --json lists\n",
                   count - SHOWN_OTHERS);
    free(seqs.items);
    return result;
}

/* In JSON the two kinds share one list, in which a file's read has only what it led to. */
static int show_others(struct trace *trace, const struct sequel *sequel)
{
    const Portero__Trigger *trigger = trace->attempt->trigger;
    struct snapshots same = {0};
    bool reads_file =
        sequel->permitted && name_ends_in(trace->attempt->tool, wire_bytes("fs.read"));

    if (trigger && trigger->basis && !(trace->json && reads_file) &&
        !snapshots_have(&sequel->read, trigger->sha256))
        snapshots_add(&same, trigger->sha256);
    AUTO_FREE UNUSED struct hash *hashes = same.hashes;
    if (trace->json)
        json_begin_array(&trace->out, "also_led_to");
    if (show_led_to(trace, &same, "\nThe same content also led to:\n", "") < 0 ||
        show_led_to(
            trace, &sequel->read, "\nWhat it read led to:\n",
            trigger ? "" : "Of other attempts, none in this run was traced to what it read.\n") < 0)
        return -1;
    if (trace->json)
        json_end_array(&trace->out);
    if (sequel->read.read_again && trace->json)
        json_add_uint(&trace->out, "read_again", sequel->read.read_again);
    else if (sequel->read.read_again)
        buf_format(&trace->out,
                   "Attempt %" PRIu64 " read it again before that, and it may have changed.\n",
                   sequel->read.read_again);
    return 0;
}

/* The commands that go on from here. */
static void show_next_steps(struct trace *trace)
{
    const Portero__Trigger *trigger = trace->attempt->trigger;
    AUTO_BUF struct buf hash = BUF(SIZE_MAX), whole = BUF(SIZE_MAX);

    if (trace->json || !trigger || !trigger->basis || trigger->sha256.len != SHA256_SIZE)
        return;
    text_hex(&hash, trigger->sha256.data, 8);
    buf_add_byte(&trace->out, '\n');
    text_hex(&whole, trigger_whole_hash(trace->reader, trace->attempt).bytes, 8);
    trace_format(trace, "seen by", "portero log --sha256 %s", buf_text(&whole));
    trace_format(trace, "to undo", "portero undo %s --since %s", trace->attempt->run,
                 buf_text(&hash));
}

static int show_trace(struct trace *trace)
{
    __attribute__((cleanup(sequel_free))) struct sequel sequel = {0};

    if (find_sequel(trace, &sequel) < 0)
        return -1;
    if (trace->json) {
        json_begin_object(&trace->out, NULL);
        record_json(&trace->out, "attempt", trace->attempt, trace->reader);
        json_begin_array(&trace->out, "follow_ups");
        for (size_t i = 0; i < sequel.count; i++)
            record_json(&trace->out, NULL, sequel.records[i], trace->reader);
        json_end_array(&trace->out);
    } else {
        show_attempt(trace, &sequel);
    }
    show_asked(trace);
    if (trace_tool_call(trace) < 0 || show_sources(trace) < 0 || trace_chain(trace) < 0 ||
        trace_unexamined(trace) < 0 || show_others(trace, &sequel) < 0)
        return -1;
    show_next_steps(trace);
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
    if (!named)
        return -1;
    /* A result may point to an answer, and that to the attempt. */
    for (uint64_t next = seq; next; next = trace->attempt->ref < next ? trace->attempt->ref : 0) {
        wire_free(&trace->attempt);
        if (!(trace->attempt = reader_get_explained(trace->reader, next, fault)))
            return -1;
    }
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
    buf_free(&trace.out);
    return shown ? 0 : failed(&trace.fault);
}
