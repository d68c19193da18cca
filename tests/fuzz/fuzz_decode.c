/* A Grant message, taken as the launcher and then the broker take it. What the launcher accepts,
 * the broker must be able to decode and decide by. */
#include "broker/compile/decode.h"
#include "broker/launcher/grant/bounds.h"
#include "broker/launcher/grant/build.h"
#include "broker/launcher/grant/encode.h"
#include "broker/policy/decide.h"
#include "broker/policy/unpack.h"
#include "tests/fuzz/fuzz.h"
#include "tools/grant/predict.h"

static void try_requests(const struct grant *grant)
{
    static const char *const lines[][2] = {
        {"fs.read", "d/.env"},
        {"fs.write", "d/a"},
        {"web.get", "https://a.example.com/x"},
        {"web.request", "PUT https://example.com/"},
        {"net.connect", "example.com:22"},
        {"net.connect", "unix:s"},
        {"mail.send", "a@example.com"},
        {"terminal.run", "ls -l"},
        {"db.query", "d select"},
        {"mcp.m", "t"},
    };

    for (size_t i = 0; i < COUNT(lines); i++) {
        struct decision decision;
        struct request request;
        request_parse_line(&request, lines[i][0], lines[i][1], "/p", "/h");
        decide(grant, &(struct run_state){.private_read = true}, &request, &decision);
        request_free(&request);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_MESSAGE Portero__Grant *message = portero__grant__unpack(NULL, size, data);
    struct fault fault;

    AUTO_GRANT struct grant *grant = NULL;
    if (grant_decode(&grant, message, &fault) < 0)
        return 0;
    try_requests(grant);
    grant_build_guards(grant);
    if (grant_check_bounds(grant, &fault) < 0)
        return 0;
    grant_rank_jails(grant);
    AUTO_MESSAGE Portero__Grant *back = grant_encode_resolved(grant, &fault);
    AUTO_GRANT struct grant *again = NULL;
    if (grant_decode(&again, back, &fault) < 0)
        abort();
    try_requests(again);
    AUTO_MESSAGE Portero__Grant *compiled = grant_encode_compiled(grant, &fault);
    AUTO_GRANT struct grant *in_broker = grant_unpack(compiled, guards_unpack);
    try_requests(in_broker);
    return 0;
}
