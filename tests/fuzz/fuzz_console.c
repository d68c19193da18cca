/* The console's HTTP: a request gets the same verdict however it is cut into reads, and none
 * becomes a query unless it named this server. */
#include <strings.h>

#include "tests/fuzz/fuzz.h"
#include "tools/console/console/console.h"

static int verdict(const uint8_t *data, size_t size, size_t step)
{
    static char *const hosts[] = {"localhost", NULL};
    struct visit visit;
    int found = 0;

    visit_init(&visit);
    for (size_t at = 0; at < size && !visit.complete && !visit.problem; at += step)
        visit_feed(&visit, (const char *)data + at, size - at < step ? size - at : step);
    if (visit.complete || visit.problem) {
        struct routed routed;
        route_visit(&visit, hosts, &routed);
        if (routed.query.kind && strcasecmp(visit.headers[VISIT_HOST], hosts[0]) != 0)
            abort();
        found = routed.query.kind ? (int)routed.query.kind : (int)routed.status;
        routed_free(&routed);
    }
    visit_free(&visit);
    return found;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (verdict(data, size, size) != verdict(data, size, 3))
        abort();
    return 0;
}
