/* A grant, then after a NUL byte a request as "TOOL ARG". What loads must read back the same, and
 * what is decided on must be canonical. */
#include "broker/launcher/grant/delegated.h"
#include "broker/launcher/grant/encode.h"
#include "broker/policy/decide.h"
#include "tests/fuzz/fuzz.h"
#include "tools/grant/load.h"

static void check_url(const struct url *url)
{
    AUTO_FREE char *text = url_text(url);
    struct fault fault;
    struct url again;

    if (strlen(text) > URL_MAX_LENGTH)
        return;
    if (url_parse(&again, text, &fault) < 0)
        abort();
    AUTO_FREE char *same = url_text(&again);
    url_free(&again);
    if (!equal(text, same))
        abort();
}

static void try_request(const struct grant *grant, char *line)
{
    const char *tool = strsep(&line, " ");
    struct run_state state = {0};
    struct decision decision;
    struct request request;

    request_parse_line(&request, tool, line ? line : "", "/p", "/h");
    if (request.url.path)
        check_url(&request.url);
    decide(grant, &state, &request, &decision);
    if (decision.widens)
        run_state_add(&state, &request);
    if (!outcome_refuses(decision.outcome) && (request.invalid || tool_listed(&grant->never, tool)))
        abort();
    run_state_free(&state);
    request_free(&request);
}

/* A sub-agent's grant is checked in the launcher, here against one with the same text. */
static void try_delegating(const struct grant *parent, const uint8_t *text, size_t length)
{
    struct fault fault;
    AUTO_GRANT struct grant *child = grant_parse_delegated(text, length, &parent->site, &fault);

    if (!child)
        return;
    grant_set_parent(child, parent, 0);
    if (!delegated_check_size(child, &fault) && !delegated_admit(child, 1, &fault) &&
        equal(child->agent, parent->agent))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct grant_site site = {"/p", "/h", "/state"};
    size_t length = size ? strnlen((const char *)data, size) : 0;
    struct fault fault;

    AUTO_GRANT struct grant *grant = grant_parse(data, length, "g", &site, &fault);
    if (!grant)
        return 0;
    AUTO_GRANT struct grant *again =
        grant_parse(grant->json, strlen(grant->json), "g", &site, &fault);
    if (!again || again->entry_count != grant->entry_count || !equal(again->json, grant->json))
        abort();
    free(grant_describe_tools(grant));
    try_delegating(grant, data, length);
    if (length < size) {
        AUTO_FREE char *line = xstrndup((const char *)data + length + 1, size - length - 1);
        try_request(grant, line);
    }
    return 0;
}
