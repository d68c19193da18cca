/* The jails of mcp.NAME servers, and the requests that wait on them. */
#pragma once

#include "broker/mediate/call.h"
#include "proto/bridge.pb-c.h"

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
