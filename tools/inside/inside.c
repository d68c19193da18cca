/* Making a call and reporting its end, for the commands that run in a capsule. */
#include "tools/inside/inside.h"

static void say_pending(portero_call *call, void *context UNUSED)
{
    complain("%s is waiting for a person's approval (%s)", call->tool, call->rule);
}

portero_call *inside_call_new(const char *tool, char *const *args)
{
    portero_call *call = portero_call_new(tool, (const char *const *)args);

    if (!call)
        die("out of memory");
    portero_call_on_pending(call, say_pending, NULL);
    return call;
}

int inside_report(const portero_call *call, int result)
{
    complain("%s", portero_call_message(call));
    if (result == PORTERO_REFUSED)
        return EXIT_REFUSED;
    return call->fault.code == ENOTCONN ? EXIT_PORTERO : 1;
}

bool inside_wants_help(int argc, char **argv)
{
    return argc > 1 && (equal(argv[1], "--help") || equal(argv[1], "-h"));
}
