#include "tests/unit/grants.h"

struct grant *grants_try(const char *json, struct fault *fault)
{
    AUTO_FREE char *text = xstrdup(json);

    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    return grant_parse(text, strlen(text), "g.json", &(struct grant_site){"/p", "/h", "/p/state"},
                       fault);
}

struct grant *grants_make(const char *json)
{
    struct fault fault;
    struct grant *grant = grants_try(json, &fault);

    if (!grant)
        die("%s\n%s", json, fault.text);
    return grant;
}

Portero__Grant *grants_transmit(Portero__Grant *message)
{
    AUTO_FREE uint8_t *bytes = xcalloc(portero__grant__get_packed_size(message), 1);
    size_t length = portero__grant__pack(message, bytes);

    wire_free(&message);
    return portero__grant__unpack(NULL, length, bytes);
}

struct grant *grants_receive(const Portero__Grant *message, struct fault *fault)
{
    AUTO_GRANT struct grant *grant = NULL;

    if (grant_decode(&grant, message, fault) < 0)
        return NULL;
    grant_build_guards(grant);
    if (grant_check_bounds(grant, fault) < 0)
        return NULL;
    grant_rank_jails(grant);
    return take_pointer(&grant);
}

void grants_request(struct request *request, const char *line)
{
    bool by_mount = line[0] == '!';
    AUTO_FREE char *tool = xstrdup(line + by_mount);
    char *arg = tool;

    strsep(&arg, " ");
    request_parse_line(request, tool, arg ? arg : "", "/p", "/h");
    request->by_mount = by_mount;
    request->is_folder = ends_with(line, "/");
}

struct decision grants_decide(const struct grant *grant, const struct run_state *state,
                              const char *line)
{
    struct request request;
    struct decision decision;

    grants_request(&request, line);
    decide(grant, state ? state : &(struct run_state){0}, &request, &decision);
    request_free(&request);
    return decision;
}
