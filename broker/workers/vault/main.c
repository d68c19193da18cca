/* portero-vault NAME: runs the command of a stored secret, and hands the first line that it prints
 * to the keyring. It is not confined, as a password manager needs the user's own files. So it takes
 * nothing from the run but the name, and neither starts in the project nor searches the run's PATH,
 * where an agent may have left a program. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

#include "broker/secrets/stored.h"
#include "broker/secrets/vault.h"
#include "broker/shared/worker.h"
#include "proto/io.h"
#include "proto/lockdown.h"
#include "proto/places.h"
#include "proto/surroundings.h"

#define MAX_OUTPUT (64 * KIB)

/* Its stderr is dropped, because a failing command may print the value there. */
static pid_t spawn_command(const Portero__Secret *settings, int output, struct fault *fault)
{
    const char *home = getenv("HOME");
    char *argv[] = {"sh", "-c", settings->command, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t all, none;
    pid_t child = -1;

    if (((!home || *home != '/' || chdir(home) < 0) && chdir("/") < 0) ||
        setenv("PATH", settings->command_path, 1) < 0 || unsetenv("PWD") < 0)
        return fail_errno(fault, "cannot prepare its command");
    sigfillset(&all);
    sigemptyset(&none);
    bool failed = posix_spawn_file_actions_init(&actions) || posix_spawnattr_init(&attributes) ||
                  posix_spawn_file_actions_adddup2(&actions, output, 1) ||
                  posix_spawn_file_actions_addopen(&actions, 0, "/dev/null", O_RDONLY, 0) ||
                  posix_spawn_file_actions_addopen(&actions, 2, "/dev/null", O_WRONLY, 0) ||
                  posix_spawn_file_actions_addclosefrom_np(&actions, 3) ||
                  posix_spawnattr_setsigdefault(&attributes, &all) ||
                  posix_spawnattr_setsigmask(&attributes, &none) ||
                  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF |
                                                            POSIX_SPAWN_SETSIGMASK) ||
                  posix_spawn(&child, "/bin/sh", &actions, &attributes, argv, environ);
    return failed ? fail(fault, "cannot start /bin/sh for its command") : child;
}

/* Waits for the exit, not for the end of the output, which a helper left behind may hold open. */
static int collect(pid_t child, int output, struct locked *printed, struct fault *fault)
{
    int64_t deadline = clock_steady_ms() + VAULT_SECONDS * 1000;
    struct pollfd watched[] = {{.fd = WORKER_SOCKET_FD}, {.fd = output, .events = POLLIN}};
    int status;

    for (bool ended = false; !ended;) {
        ended = waitpid(child, &status, WNOHANG) == child;
        if (locked_read(printed, output) == 0)
            watched[1].fd = -1;
        else if (errno != EAGAIN)
            return fail(fault, "its command printed more than 64 KiB");
        if (!ended && poll(watched, COUNT(watched), 10) > 0 && watched[0].revents)
            return fail(fault, "the run has ended");
        if (!ended && clock_steady_ms() > deadline)
            return fail(fault, "its command took more than %d seconds", VAULT_SECONDS);
    }
    if (status != 0)
        return fail(fault, "its command ended with status %d",
                    WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    return 0;
}

static int run_command(const Portero__Secret *settings, struct locked *printed, struct fault *fault)
{
    int ends[2];

    if (!*settings->command)
        return fail(fault, "it was replaced meanwhile");
    if (pipe2(ends, O_CLOEXEC) < 0 || set_nonblocking(ends[0]) < 0)
        return fail_errno(fault, "cannot make a pipe");
    pid_t child = spawn_command(settings, ends[1], fault);
    close(ends[1]);
    if (child < 0)
        return -1;
    if (collect(child, ends[0], printed, fault) < 0) {
        if (waitpid(child, NULL, WNOHANG) == 0)
            kill(-child, SIGKILL);
        return -1;
    }

    const uint8_t *end = memchr(printed->data, '\n', printed->length);
    if (end)
        printed->length = (size_t)(end - printed->data);
    if (printed->length && printed->data[printed->length - 1] == '\r')
        printed->length--;
    const char *problem = secret_value_problem(printed->data, printed->length);
    return problem ? fail(fault, "the first line that its command printed %s", problem) : 0;
}

static int answer(uint8_t kind, const uint8_t *id, const void *bytes, size_t length)
{
    return write_all(WORKER_SOCKET_FD, &kind, 1) < 0 ||
           write_all(WORKER_SOCKET_FD, id, SECRET_ID_SIZE) < 0 ||
           write_all(WORKER_SOCKET_FD, bytes, length) < 0;
}

int main(int argc, char **argv)
{
    static const uint8_t no_id[SECRET_ID_SIZE];
    struct fault fault;

    lockdown_memory();
    if (argc != 2)
        die("portero-vault is started by `portero run`");
    signal(SIGCHLD, SIG_DFL);

    AUTO_SECRET struct secret secret = {0};
    AUTO_LOCKED struct locked printed = locked_new(MAX_OUTPUT);
    AUTO_FREE char *path = place_state(&fault);
    AUTO_CLOSE int state = path ? place_open_state(path, &fault) : -1;
    if (state < 0 || secret_load(state, argv[1], &secret, &fault) < 0 ||
        run_command(secret.settings, &printed, &fault) < 0)
        return answer(VAULT_PROBLEM, no_id, fault.text, strlen(fault.text));
    return answer(VAULT_VALUE, secret.settings->id.data, printed.data, printed.length);
}
