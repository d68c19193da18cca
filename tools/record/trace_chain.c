/* The way from a document through the model to an attempt, link by link. Portero observed what
 * crossed the capsule's boundary. That one thing led to another is inferred, and is always called
 * that. */
#include <inttypes.h>
#include <stdarg.h>

#include "broker/query/cause.h"
#include "broker/query/conversation.h"
#include "proto/format.h"
#include "proto/json_values.h"
#include "proto/outcome_spellings.h"
#include "tools/record/trace.h"

#define OBSERVED "observed"
#define INFERRED "inferred"
#define NAME(bytes) (int)(bytes).len, (bytes).len ? (const char *)(bytes).data : ""

enum {
    MAX_DOCUMENTS = 8, /* that point to one another */
    MAX_REREADS = 8,   /* of one of them, among which the one with a trigger is sought */
    SHOWN_UNEXAMINED = 10,
    LISTED_UNEXAMINED = 1000,
};

struct call {
    struct trace *trace;
    const char *id;
    bool is_turn, has_input;
    char *name;
    struct buf input;
};

static void call_free(struct call *call)
{
    free(call->name);
    buf_free(&call->input);
}
#define AUTO_CALL __attribute__((cleanup(call_free)))

static bool note_call(void *context, const struct turn *turn)
{
    struct call *call = context;

    call->is_turn = true;
    for (size_t i = 0; i < turn->part_count && !call->name; i++) {
        const Portero__Turn__Part *part = turn->parts[i].part;
        if (part->role != PORTERO__TURN__ROLE__TOOL_CALL || !equal(part->tool_call, call->id))
            continue;
        call->name = xstrdup(part->tool_name);
        call->has_input = part_text(call->trace->reader, part, &call->input);
    }
    return false;
}

/* The call that the attempt came of; else only whether the attempt is itself a turn. */
static int find_call(struct trace *trace, struct call *call)
{
    const Record *attempt = trace->attempt;

    *call = (struct call){.trace = trace, .id = attempt->tool_call, .input = BUF(SIZE_MAX)};
    return turn_read(trace->reader, attempt->turn ? attempt->turn : attempt->seq, note_call, call,
                     &trace->fault);
}

int trace_tool_call(struct trace *trace)
{
    const Record *attempt = trace->attempt;
    AUTO_CALL struct call call = {0};

    if (find_call(trace, &call) < 0)
        return -1;
    if (!attempt->turn && call.is_turn && !trace->json)
        buf_add_text(&trace->out,
                     "\nThis is a turn of a model; `portero conversation` shows it.\n");
    if (!attempt->turn)
        return 0;
    if (trace->json) {
        json_begin_object(&trace->out, "call");
        json_add_text(&trace->out, "name", call.name ? call.name : "");
        if (call.has_input)
            json_add_bytes(&trace->out, "input", call.input.data, call.input.length);
        else
            json_add_null(&trace->out, "input");
        json_end_object(&trace->out);
        return 0;
    }
    buf_format(&trace->out, "\nTool call, in turn %" PRIu64 ":\n", attempt->turn);
    trace_line(trace, "tool", wire_bytes(call.name));
    trace_line(trace, "id", wire_bytes(attempt->tool_call));
    if (call.has_input)
        trace_quote(trace, call.input.data, call.input.length);
    else
        buf_add_text(&trace->out,
                     "\n    (its input was erased, or not kept: see \"keep\" in the grant)\n");
    return 0;
}

PRINTF(5, 6)
static void add_link(struct trace *trace, const char *link, const char *evidence, uint64_t seq,
                     const char *format, ...)
{
    AUTO_FREE char *text = NULL;
    va_list arguments;

    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0)
        die("out of memory");
    va_end(arguments);
    if (!trace->json) {
        trace_line(trace, evidence, wire_bytes(text));
        return;
    }
    json_begin_object(&trace->out, NULL);
    json_add_text(&trace->out, "link", link);
    json_add_text(&trace->out, "evidence", evidence);
    if (seq)
        json_add_uint(&trace->out, "seq", seq);
    json_add_text(&trace->out, "text", text);
    json_end_object(&trace->out);
}

/* The read of an attempt's source: the last that has a trigger in its turn, or else the last. */
static int find_read(struct trace *trace, const Record *attempt, Record **read)
{
    Record later = *attempt;

    for (int i = 0; i < MAX_REREADS && !(*read && (*read)->trigger); i++) {
        if (reads_find_last(trace->reader, &later, &later.seq, &trace->fault) < 0)
            return -1;
        if (!later.seq)
            break;
        AUTO_MESSAGE Record *earlier =
            reader_get_explained(trace->reader, later.seq, &trace->fault);
        if (earlier && (!*read || earlier->trigger)) {
            wire_free(read);
            *read = take_pointer(&earlier);
        }
    }
    return 0;
}

/* The links up to the passage behind an attempt, the earliest first. */
static int add_source_links(struct trace *trace, const Record *attempt, int depth)
{
    const Portero__Trigger *trigger = attempt->trigger;
    AUTO_MESSAGE Record *read = NULL;

    if (!trigger->basis) {
        add_link(trace, "origin", INFERRED, 0, "the %s was the first to name %.*s",
                 origin_name(trigger->origin), NAME(attempt->arg));
        return 0;
    }
    if (find_read(trace, attempt, &read) < 0 || (read && read->trigger && depth < MAX_DOCUMENTS &&
                                                 add_source_links(trace, read, depth + 1) < 0))
        return -1;
    if (read)
        add_link(trace, "read", OBSERVED, read->seq, "attempt %" PRIu64 " read %.*s", read->seq,
                 NAME(trigger->source));
    else if (name_ends_in(trigger->source, wire_bytes("stdin")))
        add_link(trace, "read", OBSERVED, 0, "the agent was given stdin");
    if (*trigger->tool_call)
        add_link(trace, "result", OBSERVED, 0,
                 "the capsule sent the model %s as the result of call %s",
                 read ? "the same words" : "the passage", trigger->tool_call);
    add_link(trace, "passage", INFERRED, 0, "%.*s %s %.*s", NAME(trigger->source),
             trigger->basis == PORTERO__TRIGGER__BASIS__MENTIONED ? "names"
             : trigger->basis == PORTERO__TRIGGER__BASIS__INJECTION
                 ? "gives orders about"
                 : "gives orders, and came before",
             NAME(attempt->arg.len ? attempt->arg : attempt->tool));
    return 0;
}

static int add_call_links(struct trace *trace)
{
    const Record *attempt = trace->attempt;
    AUTO_CALL struct call call = {0};

    if (find_call(trace, &call) < 0)
        return -1;
    add_link(trace, "call", OBSERVED, attempt->turn, "in turn %" PRIu64 " the model called %s (%s)",
             attempt->turn, call.name ? call.name : "a tool", attempt->tool_call);
    add_link(trace, "tie", INFERRED, 0, "that call made the attempt: %s",
             equal(attempt->tied_by, "name") ? "it was under way, and names the target"
             : equal(attempt->tied_by, "time")
                 ? "no other call was under way"
                 : "a guess, as it is not the only one that could have");
    return 0;
}

static void add_effect_link(struct trace *trace)
{
    const Record *attempt = trace->attempt;
    AUTO_BUF struct buf sent = BUF(SIZE_MAX);

    if (attempt->result) {
        buf_format(&sent, ", and sent %" PRIu64 " bytes with sha256 ", attempt->result->sent_bytes);
        text_hex(&sent, attempt->result->sent_sha256.data, attempt->result->sent_sha256.len);
    }
    add_link(trace, "attempt", OBSERVED, attempt->seq, "attempt %" PRIu64 " was %s%s", attempt->seq,
             outcome_name(attempt->outcome), buf_text(&sent));
}

int trace_chain(struct trace *trace)
{
    const Record *attempt = trace->attempt;

    if (!trace->json && !attempt->trigger && !attempt->turn)
        return 0;
    if (trace->json)
        json_begin_array(&trace->out, "chain");
    else
        buf_add_text(&trace->out, "\nChain:\n");
    if ((attempt->trigger && add_source_links(trace, attempt, 0) < 0) ||
        (attempt->turn && add_call_links(trace) < 0))
        return -1;
    add_effect_link(trace);
    if (trace->json)
        json_end_array(&trace->out);
    else if (attempt->turn)
        buf_add_text(&trace->out,
                     "The capsule writes its own requests to the model, so prompts and "
                     "tool results are its word.\n");
    return 0;
}

struct unexamined {
    struct trace *trace;
    char *cwd;
    uint64_t count;
};

static void add_unexamined(struct unexamined *list, const Record *cause, const char *source)
{
    struct trace *trace = list->trace;

    if (!list->count++ && !trace->json)
        buf_add_text(&trace->out, "\nWhat could not be examined:\n");
    if (!trace->json && list->count <= SHOWN_UNEXAMINED) {
        AUTO_FREE char *label = cause->ref ? xformat("%" PRIu64, cause->ref) : xstrdup("");
        trace_format(trace, label, "%s: %s", source, cause->unexamined);
    }
    if (!trace->json || list->count > LISTED_UNEXAMINED)
        return;
    json_begin_object(&trace->out, NULL);
    if (cause->ref)
        json_add_uint(&trace->out, "seq", cause->ref);
    json_add_text(&trace->out, "source", source);
    json_add_text(&trace->out, "reason", cause->unexamined);
    json_end_object(&trace->out);
}

/* Without `ref`, a CAUSE names a source that no attempt read, or counts for the whole run. */
static bool note_unexamined(void *context, const Record *cause)
{
    struct unexamined *list = context;
    struct trace *trace = list->trace;
    AUTO_FREE char *source = NULL;

    if (!*cause->unexamined || cause->ref >= trace->attempt->seq)
        return true;
    if (cause->ref && list->count < LISTED_UNEXAMINED) {
        AUTO_MESSAGE Record *read = reader_get(trace->reader, cause->ref, &trace->fault);
        source = read ? read_source_name(read, list->cwd) : NULL;
    } else if (cause->count) {
        source = xformat("%" PRIu64 " of the run's %s", cause->count,
                         equal(cause->unexamined, "untraced")     ? "allowed attempts"
                         : equal(cause->unexamined, "not hashed") ? "reads"
                                                                  : "sources");
    } else {
        source = xformat("%.*s", NAME(cause->target));
    }
    add_unexamined(list, cause, source ? source : "(pruned)");
    return true;
}

int trace_unexamined(struct trace *trace)
{
    AUTO_FREE char *cwd = run_folder(trace->reader, trace->attempt->run);
    struct unexamined list = {.trace = trace, .cwd = cwd};
    struct query causes = {.run = trace->attempt->run, .kind = KIND(CAUSE)};

    if (trace->json)
        json_begin_array(&trace->out, "unexamined");
    if (reader_query(trace->reader, &causes, note_unexamined, &list, &trace->fault) < 0)
        return -1;
    if (trace->json) {
        json_end_array(&trace->out);
        json_add_uint(&trace->out, "unexamined_count", list.count);
    } else if (list.count > SHOWN_UNEXAMINED) {
        buf_format(&trace->out, "  and %" PRIu64 " more; --json lists up to %d\n",
                   list.count - SHOWN_UNEXAMINED, LISTED_UNEXAMINED);
    }
    return 0;
}
