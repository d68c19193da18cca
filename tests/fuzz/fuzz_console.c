/* The console's HTTP: a request gets the same verdict however it is cut into reads, and none
 * becomes a query unless it named this server. */
#include <strings.h>

#include "tests/fuzz/fuzz.h"
#include "tools/console/console/console.h"

static int verdict(const uint8_t *data, size_t size, size_t step)
{
    static char *const hosts[] = {"localhost", NULL};
    struct http_request request;
    int found = 0;

    http_request_init(&request);
    for (size_t at = 0; at < size && !request.complete && !request.problem; at += step)
        http_request_feed(&request, (const char *)data + at, size - at < step ? size - at : step);
    if (request.complete || request.problem) {
        struct routed routed;
        route_request(&request, hosts, &routed);
        if (routed.query.kind && strcasecmp(request.headers[HEADER_HOST], hosts[0]) != 0)
            abort();
        found = routed.query.kind ? (int)routed.query.kind : (int)routed.status;
        routed_free(&routed);
    }
    http_request_free(&request);
    return found;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (verdict(data, size, size) != verdict(data, size, 3))
        abort();
    return 0;
}
