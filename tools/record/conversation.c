/* `portero conversation`. Every text may have been chosen by an agent, so it is escaped, and each
 * of its lines starts with a bar. */
#include <inttypes.h>

#include "broker/query/conversation.h"
#include "tools/record/common.h"

#define ROLE(name) PORTERO__TURN__ROLE__##name

enum {
    SHOWN_BYTES = 1200,
    SHOWN_ATTEMPTS = 12, /* of a call, beside those that were refused */
    SHOWN_HASH = 6,
};

static const char help[] =
    "Usage: portero conversation [OPTION...] [RUN]\n"
    "Shows a run's turns with a model: what was new in each request, the reply, and each tool\n"
    "call with the attempts that came of it. Texts are there if the grant keeps the conversation.\n"
    "RUN is an id, the start of one, or `last`, the default.\n\n"
    "  --full              whole texts, system prompts, settings and every attempt\n"
    "  --json              all of it, as one object for each turn and line\n" STORE_HELP;

struct showing {
    struct reader *reader;
    bool json, full;
    size_t turns, without_text;
    struct buf out;
};

static void quote(struct showing *showing, const struct buf *text)
{
    AUTO_BUF struct buf shown = BUF(SIZE_MAX);
    size_t length = showing->full || text->length <= SHOWN_BYTES ? text->length : SHOWN_BYTES;

    while (length && (text->data[length] & 0xc0) == 0x80)
        length--;
    text_escape_lines(&shown, text->data, length);
    buf_add_text(&shown, length < text->length ? " [...]" : "");
    for (const char *rest = buf_text(&shown); *rest;) {
        size_t width = strcspn(rest, "\n");
        buf_format(&showing->out, "    | %.*s\n", (int)width, rest);
        rest += width + (rest[width] == '\n');
    }
}

static void show_attempts(struct showing *showing, const struct turn_part *call)
{
    struct buf *out = &showing->out;
    size_t shown = 0;

    for (size_t i = 0; i < call->attempt_count; i++) {
        AUTO_MESSAGE Record *attempt =
            reader_get(showing->reader, call->attempts[i], &(struct fault){0});
        if (!attempt || (!showing->full && !record_is_notable(attempt) &&
                         (attempt->probe || shown >= SHOWN_ATTEMPTS)))
            continue;
        shown++;
        buf_format(out, "    -> %" PRIu64 "  %s  ", attempt->seq, outcome_name(attempt->outcome));
        cell(out, attempt->tool, 0);
        add_escaped(out, attempt->target.len ? attempt->target : attempt->arg);
        buf_add_byte(out, '\n');
    }
    if (shown < call->attempt_count)
        buf_format(out, "    -> %zu more, which --full shows\n", call->attempt_count - shown);
}

static void show_part(struct showing *showing, const struct turn_part *at)
{
    const Portero__Turn__Part *part = at->part;
    bool is_aside = part->role == ROLE(SYSTEM) || part->role == ROLE(SETTINGS);
    AUTO_BUF struct buf text = BUF(SIZE_MAX);
    struct buf *out = &showing->out;

    buf_format(out, "  %s  ", part_role_name(part->role));
    if (*part->tool_name)
        cell(out, wire_bytes(part->tool_name), 0);
    if (*part->tool_call)
        cell(out, wire_bytes(part->tool_call), 0);
    buf_format(out, "(%" PRIu64 " bytes, sha256 ", part->length);
    for (size_t i = 0; i < part->sha256.len && (showing->full || i < SHOWN_HASH); i++)
        buf_format(out, "%02x", part->sha256.data[i]);
    buf_add_text(out, ")\n");
    if (!part_text(showing->reader, part, &text))
        showing->without_text++;
    else if (showing->full || !is_aside)
        quote(showing, &text);
    show_attempts(showing, at);
}

static bool show_turn(void *context, const struct turn *turn)
{
    struct showing *showing = context;
    struct buf *out = &showing->out;

    if (showing->json) {
        turn_json(out, NULL, turn, showing->reader);
        buf_add_byte(out, '\n');
        return emit(out);
    }
    buf_format(out, "%sturn %" PRIu64 "  ", showing->turns++ ? "\n" : "", turn->seq);
    cell_time(out, turn->time_ns);
    cell(out, wire_bytes(turn->api), 0);
    add_escaped(out, wire_bytes(turn->model));
    buf_add_text(out, turn->is_private ? "  (after private data was read)\n" : "\n");
    for (size_t i = 0; i < turn->part_count; i++)
        show_part(showing, &turn->parts[i]);
    if (*turn->problem) {
        buf_add_text(out, "  incomplete: ");
        add_escaped(out, wire_bytes(turn->problem));
        buf_add_byte(out, '\n');
    }
    return emit(out);
}

int command_conversation(int argc, char **argv)
{
    struct arguments arguments;
    struct fault fault;

    arguments_parse(&arguments, argc, argv, "json full store= *", help);
    AUTO_READER struct reader *reader = open_reader(&arguments, &fault);
    AUTO_FREE char *run = reader ? runs_resolve(reader, arguments.operand, &fault) : NULL;
    struct showing showing = {.reader = reader,
                              .json = flag(&arguments, "json"),
                              .full = flag(&arguments, "full"),
                              .out = BUF(SIZE_MAX)};
    int result = run ? conversation_read(reader, run, show_turn, &showing, &fault) : -1;

    buf_free(&showing.out);
    if (result < 0)
        return failed(&fault);
    if (!showing.json && !showing.turns)
        printf("Run %s has no turn with a model on record.\n", run);
    if (showing.without_text)
        printf("\nParts without text: %zu. Text is stored under `run --keep conversation`, until "
               "private data is read or `prune` erases it; a bundle has all of it with `export "
               "--content all`.\n",
               showing.without_text);
    return 0;
}
