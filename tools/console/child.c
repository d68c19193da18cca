/* Starting the console's other programs. Each but portero-changes, which has its user's rights and
 * environment, locks itself down before it reads its socket. */
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "proto/places.h"
#include "proto/spawn.h"
#include "tools/console/server.h"

static bool detach(void *context UNUSED)
{
    return chdir("/") == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0;
}

int child_start(struct child *child, const char *role, char *const *arguments, int listener,
                struct fault *fault)
{
    AUTO_LIST struct list argv = {0};
    int pair[2] = {-1, -1}, errors[2] = {-1, -1};

    list_take(&argv, place_role(role));
    for (; arguments && *arguments; arguments++)
        list_add(&argv, *arguments);

    bool piped = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == 0 &&
                 pipe2(errors, O_CLOEXEC | O_NONBLOCK) == 0;
    struct spawn how = {
        .path = argv.items[0],
        .argv = argv.items,
        .environment = equal(role, "changes") ? environ : NULL,
        .fds = {-1, -1, errors[1], [SERVE_PEER_FD] = pair[1], [SERVE_LISTENER_FD] = listener},
        .fd_count = SERVE_LISTENER_FD + 1,
        .own_session = true,
        .before_exec = detach,
    };
    *child = (struct child){role, piped ? spawn(&how) : -1, pair[0], errors[0]};
    close_fd(&pair[1]);
    close_fd(&errors[1]);
    if (child->pid > 0)
        return 0;
    close_fd(&child->socket);
    close_fd(&child->errors);
    return fail_errno(fault, "cannot start portero-%s", role);
}

void child_finish(struct child *child, struct fault *fault)
{
    char words[512] = "";
    int status = 0;

    kill(child->pid, SIGKILL);
    waitpid(child->pid, &status, 0);
    child->pid = 0;
    if (read(child->errors, words, sizeof(words) - 1) > 0)
        fault_set(fault, 0, "portero-%s failed: %.*s", child->role, (int)strcspn(words, "\n"),
                  words);
    else
        fault_set(fault, 0, "portero-%s ended: %s", child->role,
                  WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "no reason given");
    close_fd(&child->socket);
    close_fd(&child->errors);
}
