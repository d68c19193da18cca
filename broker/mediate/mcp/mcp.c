/* mcp.NAME: calls to someone else's MCP server, and the list of its tools. Arguments and results
 * pass through as bytes. */
#include "broker/mediate/mcp/mcp.h"

#include "broker/core/journal.h"
#include "broker/mediate/mcp/server.h"
#include "broker/observe/sources.h"
#include "proto/text.h"
#include "proto/wire.h"

enum {
    CALL_SECONDS = 600,
    LIST_SECONDS = 90,
    MAX_LISTED = 4 * 1024 * 1024, /* of one server's definitions */
    MAX_RECORDED = 4096,          /* of a call's arguments */
    MAX_PROGRESS = 8192,
};

struct server_call {
    struct errand errand;
    struct call *call;
};

static const char *tool_of(const struct call *call)
{
    const struct list *args = &call->attempt.request.args;
    return args->count ? args->items[0] : "";
}

static void prepare(struct call *call)
{
    struct request *request = &call->attempt.request;
    const char *arguments = buf_text(&call->body);

    if (call->body.length) {
        free(request->target);
        request->target = xformat("%s %.*s", tool_of(call), MAX_RECORDED, arguments);
    }
    /* The server must get exactly what a person can be shown. */
    if (!request->invalid &&
        (strlen(arguments) != call->body.length || !utf8_valid(arguments, call->body.length)))
        request->invalid = xstrdup("the arguments must be JSON, in UTF-8");
}

static void describe(struct call *call, struct buf *json)
{
    buf_add_text(json, "{\"name\":");
    text_json(json, tool_of(call), strlen(tool_of(call)));
    buf_add_text(json, ",\"arguments\":");
    text_json(json, call->body.data, call->body.length);
    buf_add_text(json, "}");
}

static void on_result(struct errand *errand, ProtobufCBinaryData result, int error, const char *why)
{
    struct call *call = ((struct server_call *)errand)->call;
    const struct attempt *attempt = &call->attempt;
    AUTO_FREE char *source = xformat("%s %s", attempt->request.tool, tool_of(call));
    Portero__Result record = PORTERO__RESULT__INIT;
    Portero__Reply reply = PORTERO__REPLY__INIT;

    free(errand);
    if (error) {
        if (error == EIO) /* the server may have written it, and the agent will read it */
            sources_add_bytes(attempt->run, source, why, strlen(why));
        call_fail(call, error, "%s: %s", attempt->request.tool, why);
        return;
    }
    sources_add_bytes(attempt->run, source, result.data, result.len);
    record.bytes = result.len;
    journal_result(attempt->run, attempt->seq, &record);
    reply.data = result;
    call_finish(call, &reply, NULL, 0);
}

/* The next report or the result supersedes it, so none is held for a caller that is not reading. */
static void on_progress(struct errand *errand, ProtobufCBinaryData report)
{
    struct call *call = ((struct server_call *)errand)->call;
    Portero__Reply reply = PORTERO__REPLY__INIT;

    reply.progress = report;
    if (report.len <= MAX_PROGRESS && !call_is_congested(call))
        call_reply(call, &reply, NULL, 0);
}

static void on_abandon(struct call *call)
{
    errand_cancel(call->state, ECANCELED, "the caller left");
}

static void act(struct call *call)
{
    if (!call->attempt.decision.entry) {
        call_fail(call, ENOENT, "the grant names no command for %s", call->attempt.request.tool);
        return;
    }
    struct server_call *asked = xcalloc(1, sizeof(*asked));

    *asked = (struct server_call){
        {.request = PORTERO__BRIDGE_REQUEST__INIT, .seconds = CALL_SECONDS, .on_end = on_result},
        call};
    asked->errand.request.tool = wire_bytes(tool_of(call));
    asked->errand.request.arguments = (ProtobufCBinaryData){call->body.length, call->body.data};
    asked->errand.request.progress = call->progress;
    asked->errand.on_progress = on_progress;
    call->state = &asked->errand;
    call->on_abandon = on_abandon;
    errand_start(call->attempt.run, call->attempt.decision.entry, &asked->errand);
}

const struct handler mcp_handler = {.prepare = prepare, .describe = describe, .act = act};

/* One ListTools. It has a share for each entry of the grant, at that entry's index. */
struct listing {
    struct run *run;
    size_t unanswered;
    void (*done)(void *context, const char *json);
    void *context;
    struct share {
        struct errand errand;
        struct listing *listing;
        const struct grant_entry *entry; /* NULL unless it is asked */
        struct buf items;                /* of a JSON list, each after a comma */
        struct attempt start;            /* if the server must be started for this */
    } shares[];
};

/* Entries of one name make one member. */
static void add_member(struct buf *json, struct listing *listing, size_t first)
{
    const char *name = listing->shares[first].entry->name, *server = name + strlen("mcp.");
    size_t skip = 1;

    if (json->length > 1)
        buf_add_byte(json, ',');
    text_json(json, server, strlen(server));
    buf_add_text(json, ":[");
    for (size_t i = first; i < listing->run->grant->entry_count; i++) {
        struct share *share = &listing->shares[i];
        if (!share->entry || !equal(share->entry->name, name))
            continue;
        if (share->items.length) {
            buf_add_text(json, buf_text(&share->items) + skip);
            skip = 0;
        }
        buf_free(&share->items);
        share->entry = NULL;
    }
    buf_add_byte(json, ']');
}

static void listing_release(struct listing *listing)
{
    AUTO_BUF struct buf json = BUF(4 * (size_t)MAX_LISTED);

    if (--listing->unanswered)
        return;
    buf_add_byte(&json, '{');
    for (size_t i = 0; i < listing->run->grant->entry_count; i++)
        if (listing->shares[i].entry)
            add_member(&json, listing, i);
    if (!buf_add_byte(&json, '}'))
        run_notice(listing->run, "the MCP servers' tools take over 16 MiB, so none is listed");
    listing->done(listing->context, json.failed ? "{}" : buf_text(&json));
    free(listing);
}

/* False if the grant does not offer it. */
static bool add_tool(struct share *share, const char *name, ProtobufCBinaryData definition)
{
    if (share->items.failed ||
        outcome_refuses(server_decide(share->listing->run, share->entry, name)))
        return false;
    buf_add_text(&share->items, ",{\"name\":");
    text_json(&share->items, name, strlen(name));
    buf_add_text(&share->items, ",\"definition\":");
    text_json(&share->items, definition.data, definition.len);
    return buf_add_byte(&share->items, '}');
}

static void on_tool(struct errand *errand, const char *name, ProtobufCBinaryData definition)
{
    struct share *share = (struct share *)errand;
    struct run *run = share->listing->run;

    if (!add_tool(share, name, definition))
        return;
    /* A description is read by the model, and so can instruct it. */
    AUTO_FREE char *source = xformat("%s %s (description)", share->entry->name, name);
    sources_add_bytes(run, source, definition.data, definition.len);
}

static void on_listed(struct errand *errand, ProtobufCBinaryData result UNUSED, int error,
                      const char *why)
{
    struct share *share = (struct share *)errand;

    if (error || share->items.failed) {
        if (error != ECANCELED)
            run_notice(share->listing->run, "%s lists no tools: %s", share->entry->name,
                       error ? why : "their definitions take over 4 MiB");
        buf_free(&share->items);
    }
    listing_release(share->listing);
}

static void on_start_settled(struct attempt *attempt)
{
    struct share *share = (struct share *)((char *)attempt - offsetof(struct share, start));
    AUTO_FREE char *why = attempt_may_act(attempt) ? NULL : attempt_explain(attempt);

    attempt_free(attempt);
    if (why)
        on_listed(&share->errand, wire_bytes(NULL), EACCES, why);
    else
        errand_start(share->listing->run, share->entry, &share->errand);
}

/* Starting a server runs its code, so it is an attempt, decided as a call of `tool` would be. */
static void start_for_list(struct share *share, const struct capsule *asker, char *tool)
{
    const struct grant_site *site = &asker->grant->site;
    struct request *request = &share->start.request;

    attempt_init(&share->start, asker);
    request_parse(request, share->entry->name, &tool, 1, site->cwd, site->home);
    free(request->arg);
    free(request->target);
    request->arg = xstrdup("tools/list");
    request->target = xstrdup("tools/list");
    share->start.on_settled = on_start_settled;
    attempt_submit(&share->start);
}

/* A list never waits for a person, since clients give up on it within seconds. So a server that
 * only a person can start is listed by its allowlist. */
static void list_server(struct share *share, const struct capsule *asker)
{
    static const char unknown[] =
        "{\"description\":\"Each call waits for a person's approval. This tool's own description "
        "and schema are listed once an approved call has started its server.\","
        "\"inputSchema\":{\"type\":\"object\"}}";
    const struct list *offered = &share->entry->offered;

    if (server_is_running(asker->run, share->entry)) {
        errand_start(asker->run, share->entry, &share->errand);
        return;
    }
    for (size_t i = 0; i < offered->count; i++) {
        if (server_decide(asker->run, share->entry, offered->items[i]) == OUTCOME_ALLOWED) {
            start_for_list(share, asker, offered->items[i]);
            return;
        }
    }
    for (size_t i = 0; i < offered->count; i++)
        add_tool(share, offered->items[i], wire_bytes(unknown));
    listing_release(share->listing);
}

void mcp_list_servers(struct capsule *asker, void (*done)(void *context, const char *json),
                      void *context)
{
    struct run *run = asker->run;
    size_t count = run->grant->entry_count;
    struct listing *listing = xcalloc(1, sizeof(*listing) + count * sizeof(struct share));

    *listing = (struct listing){.run = run, .unanswered = 1, .done = done, .context = context};
    for (size_t i = 0; i < count && !asker->jail_of; i++) { /* a jail has no servers */
        const struct grant_entry *entry = &run->grant->entries[i];
        struct share *share = &listing->shares[i];

        if (entry->tool != TOOL_MCP || !server_offers_any(run, entry))
            continue;
        *share = (struct share){.errand = {.request = PORTERO__BRIDGE_REQUEST__INIT,
                                           .seconds = LIST_SECONDS,
                                           .on_tool = on_tool,
                                           .on_end = on_listed},
                                .listing = listing,
                                .entry = entry,
                                .items = BUF(MAX_LISTED)};
        share->errand.request.kind = PORTERO__BRIDGE_REQUEST__KIND__LIST;
        listing->unanswered++;
        list_server(share, asker);
    }
    listing_release(listing);
}
