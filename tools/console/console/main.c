/* portero-console HOST...: speaks HTTP for `portero serve`. It is given a listening socket and a
 * socket to portero-serve, and after its lockdown can open no file and no connection. */
#include <jansson.h>

#include "proto/lockdown.h"
#include "tools/console/console/console.h"

static const int calls[] = {SCMP_SYS(accept4)};

int main(int argc, char **argv)
{
    lockdown_memory();
    if (argc < 2)
        die("`portero serve` starts this program");

    struct event_base *base = event_base_new();
    if (!base)
        die("cannot make an event loop");
    json_object_seed(0);
    lockdown_capabilities(NULL, 0);
    lockdown_syscalls(calls, COUNT(calls));

    connections_start(base, argv + 1);
    event_base_dispatch(base);
    return EXIT_PORTERO;
}
