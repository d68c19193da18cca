/* mcp.NAME: calls to someone else's MCP server, and the list of its tools. Arguments and results
 * pass through as bytes. */
#include "broker/mediate/mcp/mcp.h"

#include "proto/json.h"
#include "proto/text.h"

enum {
    CALL_SECONDS = 600,
    LIST_SECONDS = 90,
    MAX_LISTED = 4 * 1024 * 1024,      /* of one server's definitions */
    MAX_ALL_LISTED = 16 * 1024 * 1024, /* in all the lists that are under way */
    MAX_RECORDED = 4096,               /* of a call's arguments */
    MAX_PROGRESS = 8192,
};

static bool prepare(struct call *call)
{
    struct request *request = &call->attempt.request;
    const char *arguments = buf_text(&call->body);

    if (call->body.length) {
        free(request->target);
        request->target = xformat("%s %s", call_argument(call, 0), arguments);
        call->attempt.target_limit = strnlen(call_argument(call, 0), KIB) + 1 + MAX_RECORDED;
    }
    /* The server must get exactly what a person can be shown. */
    if (!request->invalid &&
        (strlen(arguments) != call->body.length || !utf8_valid(arguments, call->body.length)))
        request->invalid = xstrdup("the arguments must be JSON, in UTF-8");
    return true;
}

static void describe(struct call *call, struct buf *json)
{
    json_add_text(json, "name", call_argument(call, 0));
    json_add_bytes(json, "arguments", call->body.data, call->body.length);
}

static void on_result(struct exchange *exchange, ProtobufCBinaryData result, int error,
                      const char *why)
{
    struct call *call = exchange->call;
    const struct attempt *attempt = &call->attempt;
    AUTO_FREE char *source = xformat("%s %s", attempt->request.tool, call_argument(call, 0));
    Portero__Result record = PORTERO__RESULT__INIT;
    Portero__Reply reply = PORTERO__REPLY__INIT;

    free(exchange);
    if (error) {
        if (error == EIO) /* the server may have written it, and the agent will read it */
            services.add_source(attempt, source, NULL, why, strlen(why));
        call_fail(call, error, "%s: %s", attempt->request.tool, why);
        return;
    }
    services.add_source(attempt, source, NULL, result.data, result.len);
    record.bytes = result.len;
    call_result(call, &record);
    reply.data = result;
    call_finish(call, &reply, NULL, 0);
}

/* The next report or the result supersedes it, so none is held for a caller that is not reading. */
static void on_progress(struct exchange *exchange, ProtobufCBinaryData report)
{
    struct call *call = exchange->call;
    Portero__Reply reply = PORTERO__REPLY__INIT;

    reply.progress = report;
    if (report.len <= MAX_PROGRESS && !call_is_congested(call))
        call_reply(call, &reply, NULL, 0);
}

static void on_cancel(struct call *call, enum cut why)
{
    exchange_cancel(call->state, why == CUT_LEFT ? ECANCELED : EACCES,
                    why == CUT_LEFT ? "the caller left" : "the tool was revoked");
}

static void act(struct call *call)
{
    if (!call->attempt.decision->entry) {
        call_fail(call, ENOENT, "the grant names no command for %s", call->attempt.request.tool);
        return;
    }
    struct exchange *exchange = call->state = xcalloc(1, sizeof(*exchange));

    *exchange = (struct exchange){PORTERO__BRIDGE_REQUEST__INIT, CALL_SECONDS, .call = call,
                                  .on_progress = on_progress, .on_end = on_result};
    exchange->request.tool = wire_bytes(call_argument(call, 0));
    exchange->request.arguments = (ProtobufCBinaryData){call->body.length, call->body.data};
    exchange->request.progress = call->progress;
    call->on_cancel = on_cancel;
    call->body_left = true;
    exchange_start(call->attempt.run, call->attempt.decision->entry, exchange);
}

const struct handler mcp_handler = {.prepare = prepare, .describe = describe, .act = act};

/* One ListTools. It has a share for each entry of the grant, at that entry's index. */
struct listing {
    const struct run *run;
    const struct grant *asker;
    size_t unanswered;
    void (*done)(void *context, const char *json);
    void *context;
    struct share {
        struct exchange exchange;
        struct listing *listing;
        const struct grant_entry *entry; /* NULL unless it is asked */
        struct buf items;                /* elements of a JSON array */
        struct attempt start;            /* if the server must be started for this */
    } shares[];
};

static size_t listed_bytes;

static void free_items(struct share *share)
{
    listed_bytes -= share->items.length;
    buf_free(&share->items);
}

/* Entries of one name make one member. */
static void add_member(struct buf *json, struct listing *listing, size_t first)
{
    const char *name = listing->shares[first].entry->name;

    json_begin_array(json, name + strlen("mcp."));
    for (size_t i = first; i < listing->run->grant->entry_count; i++) {
        struct share *share = &listing->shares[i];
        if (!share->entry || !equal(share->entry->name, name))
            continue;
        if (share->items.length)
            json_add_raw(json, NULL, share->items.data, share->items.length);
        free_items(share);
        share->entry = NULL;
    }
    json_end_array(json);
}

static void listing_release(struct listing *listing)
{
    AUTO_BUF struct buf json = BUF(4 * (size_t)MAX_LISTED);

    if (--listing->unanswered)
        return;
    json_begin_object(&json, NULL);
    for (size_t i = 0; i < listing->run->grant->entry_count; i++)
        if (listing->shares[i].entry)
            add_member(&json, listing, i);
    json_end_object(&json);
    if (json.failed)
        run_notice("the MCP servers' tools take over 16 MiB, so none is listed");
    listing->done(listing->context, json.failed ? "{}" : buf_text(&json));
    free(listing);
}

/* How a call of the server's `tool` would be decided; a refusal if it would go to another entry. */
static Outcome decide_tool(const struct listing *listing, const struct grant_entry *entry,
                           const char *tool)
{
    const struct grant_site *site = &listing->run->grant->site;
    struct request request;
    struct decision decision;

    request_parse(&request, entry->name, (char *[]){(char *)tool}, 1, site->cwd, site->home);
    decide(listing->asker, listing->run->state, &request, &decision);
    request_free(&request);
    return decision.entry == entry ? decision.outcome : OUTCOME_OUT_OF_SCOPE;
}

static bool offers_any(const struct listing *listing, const struct grant_entry *entry)
{
    for (size_t i = 0; i < entry->offered.count; i++)
        if (!outcome_refuses(decide_tool(listing, entry, entry->offered.items[i])))
            return true;
    return false;
}

/* False if the grant does not offer it. */
static bool add_tool(struct share *share, const char *name, ProtobufCBinaryData definition)
{
    if ((share->items.failed |= listed_bytes > MAX_ALL_LISTED) ||
        outcome_refuses(decide_tool(share->listing, share->entry, name)))
        return false;
    size_t before = share->items.length;
    json_begin_object(&share->items, NULL);
    json_add_text(&share->items, "name", name);
    json_add_bytes(&share->items, "definition", definition.data, definition.len);
    json_end_object(&share->items);
    listed_bytes += share->items.length - before;
    return !share->items.failed;
}

static void on_tool(struct exchange *exchange, const char *name, ProtobufCBinaryData definition)
{
    struct share *share = (struct share *)exchange;

    if (!add_tool(share, name, definition))
        return;
    /* A description is read by the model, and so can instruct it. */
    AUTO_FREE char *source = xformat("%s %s (description)", share->entry->name, name);
    services.add_source(NULL, source, NULL, definition.data, definition.len);
}

static void on_listed(struct exchange *exchange, ProtobufCBinaryData result UNUSED, int error,
                      const char *why)
{
    struct share *share = (struct share *)exchange;

    if (error || share->items.failed) {
        if (error != ECANCELED)
            run_notice("%s lists no tools: %s", share->entry->name,
                       error ? why
                             : "their definitions take over 4 MiB, or 16 MiB in all open lists");
        free_items(share);
    }
    listing_release(share->listing);
}

static void on_start_settled(struct attempt *attempt)
{
    struct share *share = (struct share *)((char *)attempt - offsetof(struct share, start));
    AUTO_FREE char *why = attempt_may_act(attempt) ? NULL : attempt_explain(attempt);

    attempt_free(attempt);
    if (why)
        on_listed(&share->exchange, wire_bytes(NULL), EACCES, why);
    else
        exchange_start(share->listing->run, share->entry, &share->exchange);
}

/* Starting a server runs its code, so it is an attempt, decided as a call of `tool` would be. */
static void start_for_list(struct share *share, struct capsule *asker, char *tool)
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
static void list_server(struct share *share, struct capsule *asker)
{
    static const char unknown[] =
        "{\"description\":\"Each call waits for a person's approval. This tool's own description "
        "and schema are listed once an approved call has started its server.\","
        "\"inputSchema\":{\"type\":\"object\"}}";
    const struct list *offered = &share->entry->offered;

    if (server_find(share->entry)) {
        exchange_start(asker->run, share->entry, &share->exchange);
        return;
    }
    for (size_t i = 0; i < offered->count; i++) {
        if (decide_tool(share->listing, share->entry, offered->items[i]) == OUTCOME_ALLOWED) {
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
    const struct run *run = asker->run;
    size_t count = run->grant->entry_count;
    struct listing *listing = xcalloc(1, sizeof(*listing) + count * sizeof(struct share));

    *listing = (struct listing){
        .run = run, .asker = asker->grant, .unanswered = 1, .done = done, .context = context};
    for (size_t i = 0; i < count && !asker->jail_of; i++) { /* a jail has no servers */
        const struct grant_entry *entry = &run->grant->entries[i];
        struct share *share = &listing->shares[i];

        if (entry->tool != TOOL_MCP || !offers_any(listing, entry))
            continue;
        *share = (struct share){.exchange = {.request = PORTERO__BRIDGE_REQUEST__INIT,
                                             .seconds = LIST_SECONDS,
                                             .on_tool = on_tool,
                                             .on_end = on_listed},
                                .listing = listing,
                                .entry = entry,
                                .items = BUF(MAX_LISTED)};
        share->exchange.request.kind = PORTERO__BRIDGE_REQUEST__KIND__LIST;
        listing->unanswered++;
        list_server(share, asker);
    }
    listing_release(listing);
}
