/* mcp.NAME: other people's MCP servers, each in a jail of its own, and the requests to them. */
#pragma once

#include "broker/mediate/call.h"
#include "proto/bridge.pb-c.h"

/* Asks each server that the asker's grant names, and calls `done` exactly once, perhaps at once,
 * with {"NAME": [{"name": TOOL, "definition": TEXT}...]}. TEXT is the server's own JSON, which the
 * broker never parses. A server that fails has an empty list. */
void mcp_list_servers(struct capsule *asker, void (*done)(void *context, const char *json),
                      void *context);

/* A request to a server. Its owner fills in the first six, and keeps it until `on_end`. */
struct exchange {
    Portero__BridgeRequest request;
    int seconds;
    struct call *call; /* NULL for a list */
    /* For a list: one of the server's tools. */
    void (*on_tool)(struct exchange *exchange, const char *name, ProtobufCBinaryData definition);
    /* For a call that asked for progress: one report. */
    void (*on_progress)(struct exchange *exchange, ProtobufCBinaryData report);
    /* Exactly once, perhaps at once. `error` is 0, or an errno that `why` explains in safe text. */
    void (*on_end)(struct exchange *exchange, ProtobufCBinaryData result, int error,
                   const char *why);

    TAILQ_ENTRY(exchange) link;
    struct server *server;
    struct event *timer;
};

/* Starts the entry's server if it is not running. */
void exchange_start(const struct run *run, const struct grant_entry *entry,
                    struct exchange *exchange);
void exchange_cancel(struct exchange *exchange, int error, const char *why);

struct server *server_find(const struct grant_entry *entry); /* NULL unless it runs */
