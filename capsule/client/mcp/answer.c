/* The methods of `portero mcp`, in both generations of the protocol. A request that names its
 * version in `_meta` is stateless, and any other is of the `initialize` kind. Neither depends on an
 * earlier message. */
#include "capsule/client/mcp/mcp.h"

static const char *const versions[] = {MCP_STATELESS, MCP_LATEST_HANDSHAKE, "2025-06-18",
                                       "2025-03-26", "2024-11-05"};

static const char instructions[] =
    "These tools run under a Portero grant, and every call is recorded. A refusal names its rule "
    "and is final: no tool can widen the grant. Some calls wait for a person's approval.";

struct exchange {
    json_t *id, *params;
    bool stateless;
    const struct mcp_hooks *hooks;
};

static bool is_version(const char *version)
{
    for (size_t i = 0; i < COUNT(versions); i++)
        if (equal(version, versions[i]))
            return true;
    return false;
}

static json_t *list_versions(void)
{
    json_t *list = json_array();
    for (size_t i = 0; i < COUNT(versions); i++)
        json_array_append_new(list, json_string(versions[i]));
    return list;
}

static json_t *succeed(const struct exchange *exchange, json_t *result)
{
    if (exchange->stateless) {
        json_object_update_missing_new(result,
                                       json_pack("{ss s{}}", "resultType", "complete", "_meta"));
        json_object_set_new(json_object_get(result, "_meta"), MCP_META "serverInfo",
                            rpc_implementation());
    }
    return rpc_result(exchange->id, result);
}

/* Nothing may be cached, as a tool can be revoked at any moment. */
static json_t *succeed_uncached(const struct exchange *exchange, json_t *result)
{
    if (exchange->stateless)
        json_object_update_new(result, json_pack("{si ss}", "ttlMs", 0, "cacheScope", "private"));
    return succeed(exchange, result);
}

static json_t *on_initialize(struct exchange *exchange)
{
    const char *version = rpc_member(exchange->params, "protocolVersion");

    if (!is_version(version) || equal(version, MCP_STATELESS))
        version = MCP_LATEST_HANDSHAKE;
    return rpc_result(exchange->id, json_pack("{ss s{s{}} so ss}", "protocolVersion", version,
                                              "capabilities", "tools", "serverInfo",
                                              rpc_implementation(), "instructions", instructions));
}

static json_t *on_discover(struct exchange *exchange)
{
    exchange->stateless = true;
    return succeed_uncached(exchange,
                            json_pack("{so s{s{}} ss}", "supportedVersions", list_versions(),
                                      "capabilities", "tools", "instructions", instructions));
}

static json_t *on_ping(struct exchange *exchange)
{
    return succeed(exchange, json_object());
}

static json_t *on_list(struct exchange *exchange)
{
    struct fault fault;
    json_t *tools = mcp_list_tools(&fault);

    return tools ? succeed_uncached(exchange, json_pack("{so}", "tools", tools))
                 : rpc_error(exchange->id, RPC_INTERNAL_ERROR, fault.text);
}

static json_t *on_call(struct exchange *exchange)
{
    const char *name = rpc_member(exchange->params, "name");
    json_t *given = json_object_get(exchange->params, "arguments");
    AUTO_JSON json_t *arguments =
        given && !json_is_null(given) ? json_incref(given) : json_object();

    if (!*name || !json_is_object(arguments))
        return rpc_error(exchange->id, RPC_INVALID_PARAMS,
                         "tools/call takes a string \"name\" and an object \"arguments\"");
    return succeed(exchange, mcp_call_tool(name, arguments, exchange->hooks));
}

static const struct {
    const char *name;
    json_t *(*answer)(struct exchange *exchange);
} methods[] = {
    {"initialize", on_initialize}, {"server/discover", on_discover}, {"ping", on_ping},
    {"tools/list", on_list},       {"tools/call", on_call},
};

/* Returns an error if the request's `_meta` cannot be served. */
static json_t *read_version(struct exchange *exchange)
{
    json_t *meta = json_object_get(exchange->params, "_meta");
    const char *version = rpc_member(meta, MCP_META "protocolVersion");

    if (json_object_get(meta, MCP_META "protocolVersion") && !is_version(version)) {
        json_t *refusal =
            rpc_error(exchange->id, RPC_UNSUPPORTED_VERSION, "Unsupported protocol version");
        json_object_set_new(
            json_object_get(refusal, "error"), "data",
            json_pack("{so ss}", "supported", list_versions(), "requested", version));
        return refusal;
    }
    exchange->stateless = equal(version, MCP_STATELESS);
    if (exchange->stateless &&
        !json_is_object(json_object_get(meta, MCP_META "clientCapabilities")))
        return rpc_error(exchange->id, RPC_INVALID_PARAMS,
                         "_meta lacks " MCP_META "clientCapabilities");
    return NULL;
}

json_t *mcp_answer(json_t *message, const struct mcp_hooks *hooks)
{
    struct exchange exchange = {.id = json_object_get(message, "id"),
                                .params = json_object_get(message, "params"),
                                .hooks = hooks};
    const char *method = rpc_member(message, "method");
    bool has_id = rpc_is_string(exchange.id) || rpc_is_number(exchange.id);
    bool is_response = json_object_get(message, "result") || json_object_get(message, "error");

    if (*method ? !exchange.id : is_response)
        return NULL;
    if (!*method || !has_id || !equal(rpc_member(message, "jsonrpc"), "2.0"))
        return rpc_error(has_id ? exchange.id : NULL, RPC_INVALID_REQUEST,
                         "a request needs \"jsonrpc\": \"2.0\", an \"id\" and a \"method\"");

    json_t *refusal = read_version(&exchange);
    if (refusal)
        return refusal;
    for (size_t i = 0; i < COUNT(methods); i++)
        if (equal(method, methods[i].name))
            return methods[i].answer(&exchange);
    return rpc_error(exchange.id, RPC_NO_SUCH_METHOD, "Method not found");
}
