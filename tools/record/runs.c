/* portero runs, portero acta */
#include <inttypes.h>

#include "proto/format.h"
#include "proto/json.h"
#include "tools/record/common.h"
#include "tools/sets.h"

static const char runs_help[] =
    "Usage: portero runs [OPTION...]\n"
    "Lists runs, oldest first: live, finished, or killed before they could record their end.\n"
    "One whose stage waits for `portero apply` or `portero discard` shows as staged.\n\n"
    "  --agent NAME        only this agent's\n"
    "  --live              only those that are running\n"
    "  --tail N            only the last N\n"
    "  --json, --csv       JSON Lines or CSV in place of a table; also --format "
    "table|json|csv\n" STORE_HELP;

static const char acta_help[] =
    "Usage: portero acta [RUN] [--store DIR]\n"
    "Prints what a run attempted, what came of it and what led to it, as JSON.\n"
    "RUN is an id or its start; by default the last run.\n\n" STORE_HELP;

struct listing {
    enum format format;
    bool only_live;
    struct set_heads heads;
};

static const char *waiting_stage(const struct set_heads *heads, const char *run)
{
    for (size_t i = 0; i < heads->count; i++)
        if (heads->items[i].head->waiting && equal(heads->items[i].head->run, run))
            return heads->items[i].head->stage_name;
    return NULL;
}

static void add_row(struct buf *out, const struct run_summary *run, enum format format)
{
    AUTO_BUF struct buf words = BUF(SIZE_MAX);
    char status[16] = "", uid[16] = "";

    if (run->start && run->start->start)
        snprintf(uid, sizeof(uid), "%" PRIu32, run->start->start->uid);
    const char *requester = run->start && *run->start->requester ? run->start->requester : uid;
    const char *profile = run->start ? run->start->profile : "";

    add_argv(&words, run->start ? run->start->start : NULL);
    if (run->end)
        snprintf(status, sizeof(status), "%d", run->end->result ? run->end->result->status : 0);
    if (format == FORMAT_CSV) {
        csv_field(out, wire_bytes(run->id), false);
        if (run->start)
            text_time(out, run->start->time_ns);
        buf_format(out, ",%s,%s,%" PRIu64 ",%" PRIu64 ",", run->state, status, run->attempts,
                   run->refused);
        csv_field(out, wire_bytes(run->agent), false);
        csv_field(out, bytes_of(&words), false);
        csv_field(out, wire_bytes(requester), false);
        csv_field(out, wire_bytes(profile), true);
        return;
    }
    cell(out, wire_bytes(run->id), RUN_ID_LENGTH);
    if (run->start)
        cell_time(out, run->start->time_ns);
    else
        cell(out, wire_bytes("(pruned)"), 19);
    buf_format(out, "%-8s  %4s  %8" PRIu64 "  %7" PRIu64 "  ", run->stage ? "staged" : run->state,
               status, run->attempts, run->refused);
    cell(out, wire_bytes(requester), 9);
    cell(out, wire_bytes(*profile ? profile : "-"), 9);
    cell(out, wire_bytes(run->agent), 17);
    for (size_t i = 0; i < run->sub_agents.count; i++) {
        buf_add_text(out, i ? ", " : "[with ");
        add_escaped(out, wire_bytes(run->sub_agents.items[i]));
    }
    buf_add_text(out, run->sub_agents.count ? "] " : "");
    if (run->stage && *run->stage) {
        buf_add_text(out, "[stage ");
        add_escaped(out, wire_bytes(run->stage));
        buf_add_text(out, "] ");
    }
    add_escaped(out, bytes_of(&words));
    buf_add_byte(out, '\n');
}

static bool show(void *context, const struct run_summary *recorded)
{
    const struct listing *listing = context;
    struct run_summary staged = *recorded, *run = &staged;
    AUTO_BUF struct buf out = BUF(SIZE_MAX);

    run->stage = waiting_stage(&listing->heads, run->id);
    if (listing->only_live && !equal(run->state, "live"))
        return true;
    if (listing->format == FORMAT_JSON) {
        run_summary_json(&out, run);
        buf_add_byte(&out, '\n');
    } else {
        add_row(&out, run, listing->format);
    }
    return emit(&out);
}

int command_runs(int argc, char **argv)
{
    struct arguments arguments;
    struct fault fault;

    arguments_parse(&arguments, argc, argv, "agent= live tail= json csv format= store=", runs_help);
    struct listing listing = {.format = flag_format(&arguments),
                              .only_live = flag(&arguments, "live")};
    uint64_t tail = flag_number(&arguments, "tail");
    AUTO_READER struct reader *reader = open_reader(&arguments, &fault);
    if (!reader)
        return failed(&fault);

    if (listing.format == FORMAT_CSV)
        fputs("run,started,state,status,attempts,refused,agent,command,requester,profile\r\n",
              stdout);
    if (listing.format == FORMAT_TABLE)
        printf(
            "%-16s  %-19s  %-8s  EXIT  ATTEMPTS  REFUSED  REQUESTER  PROFILE    %-17s  COMMAND\n",
            "RUN", "STARTED", "STATE", "AGENT");
    AUTO_CLOSE int changes = flag(&arguments, "store") ? -1 : sets_open();
    set_heads_read(changes, &listing.heads);
    int result = runs_list(reader, flag(&arguments, "agent"), tail, show, &listing, &fault);
    set_heads_free(&listing.heads);
    return result < 0 ? failed(&fault) : 0;
}

int command_acta(int argc, char **argv)
{
    AUTO_BUF struct buf out = BUF(SIZE_MAX);
    AUTO_ACTA struct acta acta = {0};
    struct arguments arguments;
    struct fault fault;

    arguments_parse(&arguments, argc, argv, "json store= *", acta_help);
    AUTO_READER struct reader *reader = open_reader(&arguments, &fault);
    AUTO_FREE char *run = reader ? runs_resolve(reader, arguments.operand, &fault) : NULL;
    if (!run || reader_query(reader, &(struct query){.run = run}, acta_add, &acta, &fault) < 0)
        return failed(&fault);
    json_begin_object(&out, NULL);
    json_add_raw(&out, "attempts", " ", 1);
    acta_json(&out, &acta);
    json_end_object(&out);
    buf_add_byte(&out, '\n');
    emit(&out);
    return 0;
}
