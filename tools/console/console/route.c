/* From a request to a query or an answer: the Host and Origin checks, and the table of paths. The
 * token is only passed along; nothing here can tell a right one from a wrong one. */
#include <ctype.h>
#include <jansson.h>
#include <strings.h>

#include "tools/console/console/console.h"

enum {
    MAX_PARAMETERS = 32
};

static const struct route {
    const char *method;
    const char *start, *end; /* the subject lies between them; there is none if `end` is NULL */
    Portero__ConsoleQuery__Kind kind;
} routes[] = {
    {"POST", "/api/run", NULL, ASKS(SIMULATE)},
    {"GET", "/api/runs", NULL, ASKS(RUNS)},
    {"GET", "/api/runs/", "/acta", ASKS(ACTA)},
    {"POST", "/api/runs/", "/stop", ASKS(STOP)},
    {"GET", "/api/records", NULL, ASKS(RECORDS)},
    {"GET", "/api/records/", "/trace", ASKS(TRACE)},
    {"GET", "/api/approvals", NULL, ASKS(APPROVALS)},
    {"POST", "/api/approvals/", "/approve", ASKS(APPROVE)},
    {"POST", "/api/approvals/", "/reject", ASKS(REJECT)},
    {"GET", "/api/spend", NULL, ASKS(SPEND)},
    {"GET", "/api/verify", NULL, ASKS(VERIFY)},
    {"GET", "/metrics", NULL, ASKS(METRICS)},
    {"GET", "/api/status", NULL, ASKS(STATUS)},
    {"GET", "/api/records/", "/fate", ASKS(FATE)},
    {"GET", "/api/runs/", "/conversation", ASKS(CONVERSATION)},
    {"GET", "/api/runs/", "/report", ASKS(REPORT)},
    {"GET", "/api/spend/days", NULL, ASKS(SPEND_DAYS)},
    {"GET", "/api/refusals", NULL, ASKS(REFUSALS)},
    {"GET", "/api/runs/", "/changes", ASKS(CHANGES)},
    {"POST", "/api/runs/", "/apply", ASKS(APPLY)},
    {"POST", "/api/runs/", "/discard", ASKS(DISCARD)},
    {"POST", "/api/runs/", "/undo", ASKS(UNDO)},
};

static bool host_is_ours(const char *host, char *const *hosts)
{
    for (; *hosts; hosts++)
        if (strcasecmp(host, *hosts) == 0)
            return true;
    return false;
}

/* The scheme is https behind a reverse proxy. */
static bool origin_is(const char *origin, const char *host)
{
    return (starts_with(origin, "http://") || starts_with(origin, "https://")) &&
           strcasecmp(strchr(origin, '/') + 2, host) == 0;
}

static enum status check_sender(const struct http_request *request, char *const *hosts,
                                struct buf *json)
{
    const char *host = request->headers[HEADER_HOST], *origin = request->headers[HEADER_ORIGIN];

    if (!host)
        return answer_error(json, STATUS_BAD_REQUEST, "the request has no Host header");
    if (!host_is_ours(host, hosts))
        return answer_error(json, STATUS_FORBIDDEN,
                            "this server is not \"%.200s\"; if it should be, add that name with "
                            "`portero serve --host`",
                            host);
    if (origin && !origin_is(origin, host))
        return answer_error(json, STATUS_FORBIDDEN, "pages of the Origin %.200s may not call this",
                            origin);
    return STATUS_OK;
}

/* Undoes a query string's escapes in place. False for a bad one, and for NUL. */
static bool unescape(char *text)
{
    char *out = text;

    for (; *text; text++) {
        if (*text != '%') {
            *out++ = (char)(*text == '+' ? ' ' : *text);
            continue;
        }
        if (!isxdigit((uint8_t)text[1]) || !isxdigit((uint8_t)text[2]))
            return false;
        if (!(*out++ = (char)strtol((char[]){text[1], text[2], '\0'}, NULL, 16)))
            return false;
        text += 2;
    }
    *out = '\0';
    return true;
}

static enum status read_parameters(char *text, Portero__ConsoleQuery *query, struct buf *json)
{
    for (char *value; (value = strsep(&text, "&"));) {
        char *name = strsep(&value, "=");
        if (!*name && !value)
            continue;
        if (query->n_parameters == MAX_PARAMETERS)
            return answer_error(json, STATUS_BAD_REQUEST, "over %d parameters", MAX_PARAMETERS);
        if (!unescape(name) || (value && !unescape(value)))
            return answer_error(json, STATUS_BAD_REQUEST, "a parameter has a bad %% escape");

        Portero__ConsoleQuery__Parameter *parameter = xcalloc(1, sizeof(*parameter));
        portero__console_query__parameter__init(parameter);
        parameter->name = xstrdup(name);
        parameter->value = xstrdup(value ? value : "");
        *APPEND(query->parameters, query->n_parameters) = parameter;
    }
    return STATUS_OK;
}

static enum status read_answer(const struct buf *body, Portero__ConsoleQuery *query,
                               struct buf *json)
{
    if (!body->length)
        return STATUS_OK;

    json_auto_t *object = answer_parse_body(json, body->data, body->length);
    if (!object)
        return STATUS_BAD_REQUEST;
    const char *hash = json_string_value(json_object_get(object, "sha256"));
    const json_t *given = json_object_get(object, "reason");
    const char *reason = json_string_value(given);
    if (json_object_size(object) != (size_t)(hash != NULL) + (reason != NULL))
        return answer_error(
            json, STATUS_BAD_REQUEST,
            "the body must be {\"sha256\": \"HASH\"}, and may add \"reason\": \"TEXT\"");
    if (reason && strlen(reason) != json_string_length(given))
        return answer_error(json, STATUS_BAD_REQUEST, "a reason cannot hold a NUL");
    query->reason = reason ? xstrndup(reason, 4 * KIB) : NULL;
    query->sha256 = hash ? xstrndup(hash, 128) : NULL;
    return STATUS_OK;
}

static enum status read_choice(const struct buf *body, Portero__ConsoleQuery *query,
                               struct buf *json)
{
    json_auto_t *object = answer_parse_body(json, body->data, body->length);

    if (!object)
        return STATUS_BAD_REQUEST;
    const char *hash = json_string_value(json_object_get(object, "sha256"));
    const json_t *ids = json_object_get(object, "ids");
    bool is_sound = json_object_size(object) == (size_t)(hash != NULL) + json_is_array(ids);
    for (size_t i = 0; is_sound && i < json_array_size(ids); i++) {
        const json_t *id = json_array_get(ids, i);
        json_int_t number = json_is_integer(id) ? json_integer_value(id) : -1;
        is_sound = number >= 0 && number <= INT32_MAX;
        *APPEND(query->ids, query->n_ids) = (uint32_t)number;
    }
    query->sha256 = hash ? xstrndup(hash, 128) : NULL;
    return is_sound
               ? STATUS_OK
               : answer_error(json, STATUS_BAD_REQUEST,
                              "the body must be {\"sha256\": \"HASH\", \"ids\": [NUMBER, ...]}");
}

static const struct route *find_route(const char *path, char **subject)
{
    for (const struct route *route = routes; route < routes + COUNT(routes); route++) {
        if (!starts_with(path, route->start))
            continue;
        const char *rest = path + strlen(route->start);
        size_t length = route->end ? strcspn(rest, "/") : 0;
        if (route->end ? length && equal(rest + length, route->end) : !*rest) {
            *subject = xstrndup(rest, length);
            return route;
        }
    }
    return NULL;
}

static enum status check_method(const struct http_request *request, const char *method,
                                struct routed *routed)
{
    bool reads = equal(method, "GET");

    if (equal(request->method, method) || (reads && equal(request->method, "HEAD")))
        return STATUS_OK;
    routed->allow = reads ? "GET, HEAD" : method;
    return answer_error(&routed->body, STATUS_WRONG_METHOD, "this path takes %s", method);
}

static enum status route_api(const struct http_request *request, const char *path, char *parameters,
                             struct routed *routed)
{
    Portero__ConsoleQuery *query = &routed->query;
    const struct route *route = find_route(path, &query->subject);
    const char *token = request->headers[HEADER_AUTHORIZATION];

    if (!route)
        return answer_error(&routed->body, STATUS_NOT_FOUND, "there is nothing at %.200s", path);
    enum status status = check_method(request, route->method, routed);
    if (status == STATUS_OK)
        status = read_parameters(parameters, query, &routed->body);
    if (status == STATUS_OK && (route->kind == ASKS(APPROVE) || route->kind == ASKS(REJECT)))
        status = read_answer(&request->body, query, &routed->body);
    if (status == STATUS_OK && route->kind >= ASKS(APPLY) && route->kind <= ASKS(UNDO))
        status = read_choice(&request->body, query, &routed->body);
    if (status != STATUS_OK)
        return status;

    query->kind = route->kind;
    if (route->kind == ASKS(METRICS))
        routed->media_type = "text/plain; version=0.0.4; charset=utf-8";
    if (token && strncasecmp(token, "Bearer ", 7) == 0)
        query->token = wire_bytes(token + 7 + strspn(token + 7, " "));
    if (route->kind == ASKS(SIMULATE))
        query->body = (ProtobufCBinaryData){request->body.length, request->body.data};
    return STATUS_OK;
}

static enum status route_path(const struct http_request *request, struct routed *routed)
{
    AUTO_FREE char *path = xstrdup(buf_text(&request->target));
    char *parameters = path;

    strsep(&parameters, "?");
    const struct asset *asset = asset_find(path);
    if (!asset && !equal(path, "/health"))
        return route_api(request, path, parameters, routed);
    if (check_method(request, "GET", routed) != STATUS_OK)
        return STATUS_WRONG_METHOD;
    if (asset) {
        routed->media_type = asset->media_type;
        buf_add(&routed->body, asset->start, (size_t)(asset->end - asset->start));
    } else {
        routed->query.kind = ASKS(HEALTH);
    }
    return STATUS_OK;
}

void route_request(const struct http_request *request, char *const *hosts, struct routed *routed)
{
    *routed = (struct routed){.body = BUF(MIB), .query = PORTERO__CONSOLE_QUERY__INIT};
    routed->query.subject = routed->query.sha256 = routed->query.reason = NULL;

    if (request->problem)
        routed->status = answer_error(&routed->body, request->problem, "%s", request->why);
    else if ((routed->status = check_sender(request, hosts, &routed->body)) == STATUS_OK)
        routed->status = route_path(request, routed);
}

void routed_free(struct routed *routed)
{
    Portero__ConsoleQuery *query = &routed->query;

    for (size_t i = 0; i < query->n_parameters; i++) {
        free(query->parameters[i]->name);
        free(query->parameters[i]->value);
        free(query->parameters[i]);
    }
    free(query->parameters);
    free(query->subject);
    free(query->sha256);
    free(query->reason);
    free(query->ids);
    buf_free(&routed->body);
}
