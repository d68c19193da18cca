/* portero revoke and portero stop. */
#include <fcntl.h>
#include <getopt.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>

#include "broker/query/remote.h"
#include "broker/query/runs.h"
#include "proto/io.h"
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
    LIVE_RUNS_NAMED = 5,
    STORE_WAIT_MS = 500,
};

static void name_live_runs(const char *why, const struct list *live, struct fault *fault)
{
    AUTO_BUF struct buf ids = BUF(KIB);

    for (size_t i = 0; i < live->count && i < LIVE_RUNS_NAMED; i++)
        buf_format(&ids, "%s%.64s", i ? ", " : "", live->items[i]);
    fault_set(fault, 0, "%s; name %s: %s%s", why,
              live->count == 1 ? "the one that is live" : "one of those that are live",
              buf_text(&ids),
              live->count > LIVE_RUNS_NAMED ? ", and more in `portero runs --live`" : "");
}

struct lookup {
    bool store_answered;
    char run[128]; /* empty if there is none, and `fault` says why */
    struct fault fault;
};

static void look_up(struct lookup *lookup, const char *state, const char *name)
{
    AUTO_READER struct reader *reader = reader_open(state, false, &lookup->fault);
    AUTO_FREE char *run = reader ? runs_resolve(reader, name, &lookup->fault) : NULL;

    lookup->store_answered = reader != NULL;
    snprintf(lookup->run, sizeof(lookup->run), "%s", run ? run : "");
}

/* In a child, which is given up if the store is locked or hangs. */
static void look_up_briefly(struct lookup *lookup, const char *state, const char *name)
{
    int ends[2] = {-1, -1};
    pid_t child = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    AUTO_CLOSE int answer = ends[0];

    if (child == 0) {
        look_up(lookup, state, name);
        _exit(write_all(ends[1], lookup, sizeof(*lookup)) < 0);
    }
    close_fd(&ends[1]);
    if (child < 0 || poll(&(struct pollfd){answer, POLLIN, 0}, 1, STORE_WAIT_MS) <= 0 ||
        read(answer, lookup, sizeof(*lookup)) != sizeof(*lookup))
        *lookup = (struct lookup){.fault.text = "the store does not answer"};
    if (child > 0)
        kill(child, SIGKILL);
}

/* The one live run that `name` can mean. */
static char *only_live_run(const struct list *live, const char *name)
{
    const char *found = NULL;

    for (size_t i = 0; i < live->count; i++) {
        if (!equal(name, "last") && !starts_with(live->items[i], name))
            continue;
        if (found)
            return NULL;
        found = live->items[i];
    }
    return found ? xstrdup(found) : NULL;
}

/* A live run is found without the store if need be, so that it can be stopped in any case. */
char *live_find_run(const char *state, const char *name, struct fault *fault)
{
    AUTO_LIST struct list live = {0};
    struct lookup lookup = {0};

    operator_live_runs(state, &live);
    if (list_has(&live, name))
        return xstrdup(name);
    if (live.count && !remote_in_use())
        look_up_briefly(&lookup, state, name);
    else
        look_up(&lookup, state, name);
    *fault = lookup.fault;

    if (live.count && !lookup.store_answered) {
        char *only = only_live_run(&live, name);
        if (!only)
            name_live_runs(lookup.fault.text, &live, fault);
        return only;
    }
    /* No other run is taken in its place: the one that was meant may have ended a moment ago. */
    if (*lookup.run && equal(name, "last") && live.count && !list_has(&live, lookup.run)) {
        AUTO_FREE char *why = xformat("the last run, %s, has ended", lookup.run);
        name_live_runs(why, &live, fault);
        return NULL;
    }
    return *lookup.run ? xstrdup(lookup.run) : NULL;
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
    AUTO_FREE char *run = live_find_run(state, argv[optind], &fault);
    const char *tool = argv[optind + 1];
    if (!run || (stop ? operator_stop(&client, run, &fault)
                      : live_note_unrecorded(operator_revoke(&client, run, tool, &fault))) < 0)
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
