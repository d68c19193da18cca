#include "broker/daemon/pruner.h"

#include <grp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "proto/lockdown.h"
#include "proto/spawn.h"

/* Pruning may be cut short at any point, so it simply ends with the daemon. */
static bool become_service(void *context)
{
    const struct config *config = context;

    if (setgroups(0, NULL) < 0 || setresgid(config->gid, config->gid, config->gid) < 0 ||
        setresuid(config->uid, config->uid, config->uid) < 0)
        return false;
    lockdown_capabilities(NULL, 0);
    return prctl(PR_SET_PDEATHSIG, SIGKILL) == 0;
}

static int start(char *const *argv, const struct config *config, struct fault *fault)
{
    AUTO_FREE char *home = xformat("PORTERO_HOME=%s", config->state);

    if (check_only_root_writes(argv[0], fault) < 0)
        return -1;
    pid_t pid = spawn(&(struct spawn){.path = argv[0],
                                      .argv = argv,
                                      .environment = (char *[]){home, NULL},
                                      .fds = {-1, -1, STDERR_FILENO},
                                      .fd_count = 3,
                                      .own_session = true,
                                      .before_exec = become_service,
                                      .context = (void *)config});
    return pid < 0 ? fail_errno(fault, "cannot start a process") : pid;
}

int pruner_tend(struct pruner *pruner, const struct config *config)
{
    AUTO_LIST struct list argv = {0};
    int64_t now = clock_steady_ms();
    struct fault fault;

    /* Its end wakes the daemon, which reaps every child. */
    if (pruner->pid && waitpid(pruner->pid, NULL, WNOHANG) == 0)
        return -1;
    pruner->pid = 0;
    if (now >= pruner->due_ms) {
        pruner->due_ms = now + RETENTION_EVERY_S * 1000;
        retention_command(config->retention, &argv);
    }
    if (argv.count && (pruner->pid = start(argv.items, config, &fault)) < 0) {
        pruner->pid = 0;
        complain("retention was not applied: %s", fault.text);
    }
    return (int)(pruner->due_ms - now);
}
