/* portero exec: stands in for one more command of a live capsule, as `portero run` does for the
 * first. Its peer is a process in the capsule, and is believed only about that command. */
#include <signal.h>

#include "tools/commands.h"
#include "tools/live/live.h"
#include "tools/run/signals.h"

static const char usage[] =
    "Usage: portero exec [--system] [RUN] -- COMMAND [ARGUMENT...]\n"
    "Runs a command inside a live capsule, with that capsule's rights, folder and environment, "
    "and\n"
    "exits with its status. It is recorded, and ends with the run at the latest.\n"
    "RUN is an id from `portero runs`, the start of one, or `last`, which is the default.\n";

enum {
    MAX_MESSAGE = 4096
};

static int finish(struct relay *relay, struct signals *signals, int status, const char *error)
{
    struct fault loss;

    signals_run_ended(signals, status);
    bool lost = relay_finish(relay, status > 128, &loss) < 0;
    if (*error)
        complain("%s", error);
    if (lost)
        complain("%s", loss.text);
    return lost ? relay_status_after_loss(status) : status;
}

static int follow(int capsule)
{
    static struct relay relay; /* threads outlive this function */
    static struct signals signals;
    Portero__FromCaller first = PORTERO__FROM_CALLER__INIT;
    Portero__Launch launch = PORTERO__LAUNCH__INIT;

    relay_plan(&relay);
    relay_leave_early(&relay);
    launch.streams = &relay.streams;
    first.body_case = PORTERO__FROM_CALLER__BODY_LAUNCH;
    first.launch = &launch;
    if (wire_send(capsule, &first.base, NULL, 0) < 0 && !relay_reader_left(errno))
        die("cannot send to the capsule: %s", strerror(errno));
    signals_watch(&signals, &relay, capsule, -1);
    for (;;) {
        AUTO_FDS struct wire_fds fds = {0};
        AUTO_MESSAGE Portero__ToCaller *said =
            wire_receive(capsule, &portero__to_caller__descriptor, MAX_MESSAGE, &fds);

        if (!said && !signals.started)
            return finish(&relay, &signals, EXIT_PORTERO,
                          "the capsule has ended, or has no room for another process");
        if (!said)
            return finish(&relay, &signals, 128 + SIGKILL,
                          "the run ended, or the command was killed");
        if (said->body_case == PORTERO__TO_CALLER__BODY_ENDED)
            return finish(&relay, &signals, said->ended->status & 0xff, said->ended->error);
        if (said->body_case == PORTERO__TO_CALLER__BODY_STOPPED)
            signals_command_stopped(&signals);
        if (said->body_case == PORTERO__TO_CALLER__BODY_STARTED && !signals.started) {
            signals.started = true;
            relay_start(&relay, &fds);
        }
    }
}

int command_exec(int argc, char **argv)
{
    struct operator_client client;
    struct fault fault;

    if (argc < 2 || (argv[1][0] == '-' && !equal(argv[1], "--")) || !*argv[1])
        return live_usage(usage, argc > 1 && (equal(argv[1], "--help") || equal(argv[1], "-h")));
    const char *name = equal(argv[1], "--") ? "last" : argv[1];
    int first = name == argv[1] && argc > 2 && equal(argv[2], "--") ? 3 : 2;
    if (first >= argc)
        return live_usage(usage, false);
    AUTO_FREE char *state = live_client(&client);
    if (!state)
        return EXIT_PORTERO;
    AUTO_FREE char *run = live_find_run(state, name, &fault);
    int capsule =
        run ? operator_exec(&client, run, argv + first, (size_t)(argc - first), &fault) : -1;
    if (capsule < 0) {
        live_failure(&fault);
        return EXIT_PORTERO;
    }
    _exit(follow(capsule));
}
