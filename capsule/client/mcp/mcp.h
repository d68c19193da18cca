/* Portero's two sides of MCP: a server of the granted tools, and the client of an mcp.NAME. */
#pragma once

#include "capsule/client/client.h"
#include "capsule/client/mcp/rpc.h"

/* Both run until their input ends, and return an exit status. */
int mcp_serve(void);
int mcp_bridge(const char *folder, char *const *command);

/* What is called while a tool call is under way. Either may be NULL. */
struct mcp_hooks {
    void (*on_pending)(portero_call *call, void *context); /* it starts to wait for a person */
    void (*on_progress)(ProtobufCBinaryData json);         /* as an mcp.NAME server reports it */
};

/* The response to one message, or NULL if it gets none. It waits for the broker. */
json_t *mcp_answer(json_t *message, const struct mcp_hooks *hooks);

enum {
    ONLY_READS = 1,
    LEAVES_HOST = 2,
};

/* A tool of the broker's, as MCP clients see it. */
struct mcp_tool {
    const char *name; /* the broker's: "fs.read" */
    const char *title, *description;
    unsigned traits;
    struct mcp_parameter {
        const char *name, *description;
        enum mcp_use {
            USE_ARGUMENT,   /* a string, required */
            USE_ARGV,       /* an array of strings, required */
            USE_GRANT,      /* an object, required */
            USE_BODY,       /* a string, required */
            USE_INPUT,      /* a string */
            USE_SQL_PARAMS, /* an array or an object */
            USE_HEADERS,    /* an object of strings */
            USE_APPEND,     /* a boolean */
            USE_OFFSET,     /* an integer */
        } use;
    } parameters[5]; /* up to one with no name */
};

static inline bool mcp_is_required(const struct mcp_parameter *parameter)
{
    return parameter->use <= USE_BODY;
}

const struct mcp_tool *mcp_find_tool(const char *name); /* by the broker's name */

/* What the run may do, as `portero tools` prints it: each server's tools come as objects. */
json_t *mcp_describe_run(bool with_servers, struct fault *fault);

/* The `tools` of a tools/list result. */
json_t *mcp_list_tools(struct fault *fault);

/* The broker's name for what MCP calls `name`. For mcp.NAME, *inner points at the server's own. */
char *mcp_resolve(const char *name, const char **inner);

/* The result of a tools/call, be it a refusal. */
json_t *mcp_call_tool(const char *name, json_t *arguments, const struct mcp_hooks *hooks);
