/* portero revoke and portero stop. */
#include <getopt.h>
#include <stdio.h>

#include "broker/query/runs.h"
#include "tools/commands.h"
#include "tools/live/live.h"

static const char revoke_usage[] =
    "Usage: portero revoke [--system] RUN [TOOL]\n"
    "Takes one tool, or all, from a live run: new calls are refused, connections are cut and "
    "mounts\n"
    "detached. A descriptor that the agent already holds stays usable; `portero stop` ends that "
    "too.\n"
    "RUN is an id from `portero runs`, the start of one, or `last`.\n";

static const char stop_usage[] = "Usage: portero stop [--system] RUN\n"
                                 "Kills everything in a live run, and waits until it has ended.\n"
                                 "RUN is an id from `portero runs`, the start of one, or `last`.\n";

enum {
    LIVE_RUNS_NAMED = 5
};

/* No other run is taken in its place: the one that was meant may have ended a moment ago. */
static void name_live_runs(const char *last, const struct list *live, struct fault *fault)
{
    AUTO_BUF struct buf ids = BUF(KIB);

    for (size_t i = 0; i < live->count && i < LIVE_RUNS_NAMED; i++)
        buf_format(&ids, "%s%.64s", i ? ", " : "", live->items[i]);
    fault_set(fault, 0, "the last run, %s, has ended; name %s: %s%s", last,
              live->count == 1 ? "the one that is live" : "one of those that are live",
              buf_text(&ids),
              live->count > LIVE_RUNS_NAMED ? ", and more in `portero runs --live`" : "");
}

/* A live run's id needs no store, so that a run can be stopped whatever state that is in. */
static char *find_run(const char *state, const char *name, struct fault *fault)
{
    AUTO_LIST struct list live = {0};

    operator_live_runs(state, &live);
    if (list_has(&live, name))
        return xstrdup(name);
    AUTO_READER struct reader *reader = reader_open(state, false, fault);
    AUTO_FREE char *run = reader ? runs_resolve(reader, name, fault) : NULL;
    if (run && equal(name, "last") && live.count && !list_has(&live, run)) {
        name_live_runs(run, &live, fault);
        return NULL;
    }
    return take_pointer(&run);
}

static int control(int argc, char **argv, bool stop)
{
    static const struct option options[] = {{"help", no_argument, NULL, 'h'}, {0}};
    int option = getopt_long(argc, argv, "h", options, NULL);
    struct operator_client client;
    struct fault fault;

    if (option != -1 || optind == argc || !*argv[optind] || argc - optind > (stop ? 1 : 2))
        return live_usage(stop ? stop_usage : revoke_usage, option == 'h');
    AUTO_FREE char *state = live_client(&client);
    if (!state)
        return 1;
    AUTO_FREE char *run = find_run(state, argv[optind], &fault);
    const char *tool = argv[optind + 1];
    if (!run || (stop ? operator_stop(&client, run, &fault)
                      : operator_revoke(&client, run, tool, &fault)) < 0)
        return live_failure(&fault);
    if (stop)
        printf("stopped run %s\n", run);
    else
        printf("revoked %s in run %s\n", tool ? tool : "every tool", run);
    return 0;
}

int command_revoke(int argc, char **argv)
{
    return control(argc, argv, false);
}

int command_stop(int argc, char **argv)
{
    return control(argc, argv, true);
}
