/* portero-daemon CONFIG [check]: the one process that stays root, with CAP_SETUID and CAP_SETGID
 * alone. It asks the kernel who has connected, counts, and forks a session. It reads nothing from
 * anyone. */
#include <cap-ng.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "broker/daemon/pruner.h"
#include "broker/daemon/quotas.h"
#include "broker/daemon/reload.h"
#include "broker/daemon/session.h"
#include "broker/daemon/state.h"
#include "broker/shared/cgroups.h"
#include "broker/shared/daemon_socket.h"
#include "proto/lockdown.h"
#include "proto/path.h"

#ifndef SO_PASSRIGHTS
#define SO_PASSRIGHTS 83
#endif

enum {
    PAUSE_AFTER_ERROR_MS = 100,
    CLOSE_PATIENCE_US = 1000,
};

struct daemon {
    const char *config_path;
    struct config config;
    struct pruner pruner;
    char *paths[SESSION_KINDS];
    struct pollfd watched[SESSION_KINDS + 1]; /* the listeners, then signals */
    struct open_session {
        pid_t pid;
        uid_t uid;
        enum session_kind kind;
    } * sessions;
    size_t session_count;
    int lifeline[2]; /* sessions end when its writing end is closed */
};

static void interrupt(int number UNUSED)
{
}

/* To close a socket is to close the descriptors that wait in it, and one of those with SO_LINGER
 * blocks for as long as its sender likes, or until a signal comes. Since Linux 6.16 none gets in.
 */
static void hang_up(const int *socket)
{
    const struct timeval soon = {.tv_usec = CLOSE_PATIENCE_US};

    if (*socket < 0)
        return;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = interrupt}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){soon, soon}, NULL);
    close(*socket);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}

static int listen_at(const char *path, struct fault *fault)
{
    AUTO_FREE char *parent = path_parent(path);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    AUTO_CLOSE int other = daemon_dial(path);
    struct sockaddr_un address;
    struct stat status;

    if (other >= 0)
        return fail(fault, "another daemon is listening on %s; stop it first", path);
    mkdir(parent, 0755);
    if (check_only_root_writes(parent, fault) < 0)
        return -1;
    if (lstat(path, &status) == 0 && S_ISSOCK(status.st_mode))
        unlink(path);
    setsockopt(fd, SOL_SOCKET, SO_PASSRIGHTS, &(int){0}, sizeof(int)); /* see hang_up() */
    if (fd < 0 || daemon_address(&address, path) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || chmod(path, 0666) < 0 ||
        listen(fd, SOMAXCONN) < 0)
        return fail_errno(fault, "cannot listen on %s", path);
    return take_fd(&fd);
}

static void block(int number)
{
    sigset_t one;

    sigemptyset(&one);
    sigaddset(&one, number);
    sigprocmask(SIG_BLOCK, &one, NULL);
}

static int watch_signals(void)
{
    sigset_t caught;

    sigemptyset(&caught);
    sigaddset(&caught, SIGCHLD);
    sigaddset(&caught, SIGTERM);
    sigaddset(&caught, SIGINT);
    sigaddset(&caught, SIGHUP);
    signal(SIGCHLD, SIG_DFL);
    return sigprocmask(SIG_BLOCK, &caught, NULL) < 0 ? -1 : signalfd(-1, &caught, SFD_CLOEXEC);
}

static int set_up(struct daemon *daemon, const char *config_path, struct fault *fault)
{
    struct config *config = &daemon->config;

    if (config_check(config, config_path, fault) < 0 || state_prepare(config, fault) < 0)
        return -1;
    cgroups_make_room();
    if (quotas_check(config, config_path, fault) < 0)
        return -1;
    if (pipe2(daemon->lifeline, O_CLOEXEC) < 0)
        return fail_errno(fault, "cannot make a pipe");
    daemon->config_path = config_path;
    daemon->paths[SESSION_RUN] = config->socket;
    daemon->paths[SESSION_QUERY] = xformat("%s" QUERY_SUFFIX, config->socket);
    for (size_t i = 0; i < COUNT(daemon->watched); i++) {
        int fd = i < SESSION_KINDS ? listen_at(daemon->paths[i], fault) : watch_signals();
        if (fd < 0)
            return i < SESSION_KINDS ? -1 : fail_errno(fault, "cannot watch signals");
        daemon->watched[i] = (struct pollfd){.fd = fd, .events = POLLIN};
    }
    return 0;
}

static int check_quota(const struct daemon *daemon, const struct client *client,
                       struct fault *fault)
{
    const struct config *config = &daemon->config;
    bool is_run = client->kind == SESSION_RUN;
    const char *what = is_run ? "runs" : "queries";
    uint64_t held = 0, of_kind = 0;

    for (const struct open_session *open = daemon->sessions;
         open < daemon->sessions + daemon->session_count; open++) {
        of_kind += open->kind == client->kind;
        held += open->kind == client->kind && open->uid == client->peer.uid;
    }
    if (held >= (is_run ? config->quotas.runs : config->quotas.queries))
        return fail(fault,
                    "you already have as many %s at once as the system broker's quotas.%s allows "
                    "(%" PRIu64 "); wait for one to end",
                    what, what, held);
    /* A quarter of the connections is kept for queries, so that runs can be answered and stopped.
     */
    if (daemon->session_count >= config->connections ||
        (is_run && of_kind >= config->connections - config->connections / 4))
        return fail(fault, "the system broker is serving all the connections that it may; wait "
                           "for a run to end");
    return 0;
}

static void admit(struct daemon *daemon, enum session_kind kind)
{
    __attribute__((cleanup(hang_up))) int socket =
        accept4(daemon->watched[kind].fd, NULL, NULL, SOCK_CLOEXEC);
    struct client client = {.socket = socket, .kind = kind};
    socklen_t size = sizeof(client.peer);
    struct fault fault;

    if (socket < 0 && errno != EAGAIN && errno != ECONNABORTED)
        poll(NULL, 0, PAUSE_AFTER_ERROR_MS);
    if (socket < 0 || getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &client.peer, &size) < 0)
        return;
    if (check_quota(daemon, &client, &fault) < 0) {
        session_refuse(&client, fault.text);
        return;
    }
    daemon->sessions =
        xreallocarray(daemon->sessions, daemon->session_count + 1, sizeof(*daemon->sessions));
    pid_t session = fork();
    if (session == 0) {
        for (size_t i = 0; i < COUNT(daemon->watched); i++)
            close(daemon->watched[i].fd);
        close(daemon->lifeline[1]);
        session_serve(&daemon->config, &client, daemon->lifeline[0]);
    }
    if (session < 0)
        session_refuse(&client, "the system broker cannot start a process; try again");
    else
        daemon->sessions[daemon->session_count++] =
            (struct open_session){session, client.peer.uid, kind};
}

static void reap_sessions(struct daemon *daemon)
{
    for (pid_t ended; (ended = waitpid(-1, NULL, WNOHANG)) > 0;)
        for (size_t i = 0; i < daemon->session_count; i++)
            if (daemon->sessions[i].pid == ended) {
                cgroups_remove_named((uint64_t)ended);
                daemon->sessions[i] = daemon->sessions[--daemon->session_count];
            }
}

static void serve(struct daemon *daemon)
{
    const struct pollfd *signals = &daemon->watched[SESSION_KINDS];
    struct signalfd_siginfo signalled;

    block(SIGPIPE); /* the reader of its log may have left */
    for (;;) {
        if (poll(daemon->watched, COUNT(daemon->watched),
                 pruner_tend(&daemon->pruner, &daemon->config)) <= 0)
            continue;
        if (!signals->revents || read(signals->fd, &signalled, sizeof(signalled)) <= 0)
            signalled.ssi_signo = 0;
        if (signalled.ssi_signo == SIGTERM || signalled.ssi_signo == SIGINT)
            return;
        if (signalled.ssi_signo == SIGHUP && config_reload(&daemon->config, daemon->config_path))
            daemon->pruner.due_ms = 0;
        reap_sessions(daemon);
        for (enum session_kind kind = 0; kind < SESSION_KINDS; kind++)
            if (daemon->watched[kind].revents)
                admit(daemon, kind);
    }
}

/* Each run ends in order, with its last record. A child inherited through exec is not awaited. */
static void shut_down(const struct daemon *daemon)
{
    for (size_t i = 0; i < SESSION_KINDS; i++) {
        unlink(daemon->paths[i]);
        hang_up(&daemon->watched[i].fd);
    }
    close(daemon->lifeline[1]);
    for (size_t i = 0; i < daemon->session_count; i++) {
        waitpid(daemon->sessions[i].pid, NULL, 0);
        cgroups_remove_named((uint64_t)daemon->sessions[i].pid);
    }
}

static int check(struct config *config, const char *path)
{
    struct fault fault;

    if (config_check(config, path, &fault) < 0)
        die("%s", fault.text);
    if (dprintf(STDOUT_FILENO, "%s is valid\n", path) < 0)
        die("cannot write the output: %s", strerror(errno));
    return 0;
}

int main(int argc, char **argv)
{
    static const int needed[] = {CAP_SETUID, CAP_SETGID};
    static struct daemon daemon;
    struct fault fault;

    block(SIGHUP);
    lockdown_memory();
    umask(022);
    close_range(STDERR_FILENO + 1, ~0U, 0);
    if (argc < 2 || *argv[1] != '/' || chdir("/") < 0)
        die("portero-daemon is started by `portero daemon`");
    if (argc > 2)
        return check(&daemon.config, argv[1]);
    if (getuid() != 0 || geteuid() != 0)
        die("the daemon must be started as root. To run an agent as yourself, `portero run` needs "
            "no daemon");
    if (set_up(&daemon, argv[1], &fault) < 0)
        die("%s", fault.text);
    lockdown_capabilities(needed, COUNT(needed));
    /* A service may be started with its output closed. */
    bool announced =
        dprintf(STDOUT_FILENO, "Listening on %s\n", daemon.config.socket) >= 0 || errno == EBADF;
    if (announced)
        serve(&daemon);
    else
        complain("cannot write the output: %s", strerror(errno));
    shut_down(&daemon);
    return announced ? 0 : EXIT_PORTERO;
}
