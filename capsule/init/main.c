/* Process 1 of a capsule. It confines itself, makes the capsule's listeners and passes them out,
 * starts the command, and relays signals and the exit. It holds nothing that the command may not
 * have except its socket to the broker, and when that closes, the capsule ends. */
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "capsule/init/command.h"
#include "capsule/init/exec.h"
#include "capsule/landlock.h"
#include "proto/lockdown.h"
#include "proto/places.h"

enum {
    LAUNCHER_FD = 3,
    MAX_MESSAGE = 16 * 1024 * 1024,
    WAIT_KILLABLE = 1 << 5, /* SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, from Linux 5.19 */
};

static const Portero__Context *context;

static void tell(int socket, Portero__FromInit__BodyCase what, int value, const int *fds,
                 size_t fd_count)
{
    Portero__FromInit message = PORTERO__FROM_INIT__INIT;

    message.body_case = what;
    message.exited = value; /* every number and flag of the message shares this place */
    if (wire_send(socket, &message.base, fds, fd_count) < 0)
        _exit(EXIT_PORTERO);
}

static void *hear(int socket, const ProtobufCMessageDescriptor *type, struct wire_fds *fds)
{
    void *message = wire_receive(socket, type, MAX_MESSAGE, fds);
    if (!message)
        _exit(EXIT_PORTERO);
    return message;
}

static int must(long result, const char *what)
{
    if (result < 0)
        die("cannot %s: %s", what, strerror(errno));
    return (int)result;
}

static int listen_at(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = must(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket");

    snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
    must(bind(fd, (struct sockaddr *)&address, sizeof(address)), "bind a socket");
    must(listen(fd, SOMAXCONN), "listen");
    return fd;
}

/* The launcher binds IP listeners, as ports below 1024 need a capability, and moves the others. */
static void make_listeners(const Portero__Confine *confine, int *sockets)
{
    for (size_t i = 0; i < confine->n_listeners; i++) {
        const Portero__Listener *asked = confine->listeners[i];
        int family = strchr(asked->address, ':') ? AF_INET6 : AF_INET;
        int type = asked->datagrams ? SOCK_DGRAM : SOCK_STREAM;
        AUTO_FREE char *path = xformat(CAPSULE_LISTENER_FORMAT, i);
        sockets[i] = asked->port ? must(socket(family, type | SOCK_CLOEXEC, 0), "make a socket")
                                 : listen_at(path);
        tell(LAUNCHER_FD, PORTERO__FROM_INIT__BODY_LISTENER, (int)i, &sockets[i], 1);
    }
}

static int install(ProtobufCBinaryData filter, unsigned flags)
{
    struct sock_fprog program = {(unsigned short)(filter.len / sizeof(struct sock_filter)),
                                 (struct sock_filter *)filter.data};
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
}

static int install_witness(ProtobufCBinaryData filter)
{
    int listener = install(filter, SECCOMP_FILTER_FLAG_NEW_LISTENER | WAIT_KILLABLE);
    if (listener < 0 && errno == EINVAL)
        listener = install(filter, SECCOMP_FILTER_FLAG_NEW_LISTENER);
    return must(listener, "install the witness (\"witness\": \"off\" does without)");
}

static bool is_unprivileged(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct held[2];

    return syscall(SYS_capget, &header, held) == 0 && !held[0].permitted && !held[1].permitted &&
           prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1;
}

/* Returns the socket to the broker once the capsule is whole. */
static int set_up(void)
{
    AUTO_FDS struct wire_fds given = {0};
    AUTO_FDS struct wire_fds up = {.count = 3};
    AUTO_CLOSE int mounts = must(open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC), "open /proc");

    lockdown_memory();
    if (!is_unprivileged() || getpid() != 1)
        die("bwrap left the capsule with privileges");
    up.fd[2] = must((int)syscall(SYS_pidfd_open, 1, 0), "open a pidfd");
    up.fd[0] = must(open("/", O_PATH | O_CLOEXEC), "open the root");

    AUTO_MESSAGE Portero__Confine *confine =
        hear(LAUNCHER_FD, &portero__confine__descriptor, &given);
    int broker = wire_fds_take(&given, 0);
    if (given.count > 1) {
        must(landlock_allow_moves(given.fd[1], up.fd[0]), "add a Landlock rule");
        must(landlock_enter(given.fd[1]), "enter Landlock");
    }
    up.fd[1] = listen_at(CAPSULE_SOCKET);
    /* With this the proxy tells a client that closed from one that only stopped sending. */
    AUTO_CLOSE int socket_table = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    AUTO_FREE int *sockets = xcalloc(confine->n_listeners + 1, sizeof(*sockets));
    make_listeners(confine, sockets);
    tell(LAUNCHER_FD, PORTERO__FROM_INIT__BODY_READY, true, (int[]){mounts, up.fd[0]}, 2);

    must(install(confine->filter, 0), "install the system call filter");
    if (confine->witness_filter.len)
        up.fd[up.count++] = install_witness(confine->witness_filter);
    AUTO_FDS struct wire_fds root = {0}; /* the launcher may have replaced it */
    const Portero__Confine *go = hear(LAUNCHER_FD, &portero__confine__descriptor, &root);
    context = go->context;
    close(up.fd[0]);
    up.fd[0] = wire_fds_take(&root, 0);
    /* Sent from here, so that the launcher never waits for the broker to read them. */
    for (size_t i = 0; i < confine->n_listeners; i++) {
        Portero__FromInit message = PORTERO__FROM_INIT__INIT;
        message.body_case = PORTERO__FROM_INIT__BODY_LISTENING;
        message.listening = confine->listeners[i];
        must(wire_send(broker, &message.base, &sockets[i], 1), "pass a listener to the broker");
        close(sockets[i]);
    }
    if (socket_table >= 0)
        tell(broker, PORTERO__FROM_INIT__BODY_SOCKET_TABLE, true, &socket_table, 1);
    tell(broker, PORTERO__FROM_INIT__BODY_UP, true, up.fd, up.count);
    return broker;
}

static int connect_to(const void *address, socklen_t size)
{
    AUTO_CLOSE int fd = socket(((const struct sockaddr *)address)->sa_family,
                               SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct pollfd done = {.fd = fd, .events = POLLOUT};

    if (fd < 0 || (connect(fd, address, size) < 0 && errno != EINPROGRESS) ||
        poll(&done, 1, 1000) != 1 || done.revents != POLLOUT)
        return -1;
    return take_fd(&fd);
}

static void dial(int broker, uint16_t port)
{
    struct sockaddr_in four = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    struct sockaddr_in6 six = {AF_INET6, htons(port), 0, IN6ADDR_LOOPBACK_INIT, 0};
    AUTO_CLOSE int fd = connect_to(&four, sizeof(four));

    if (fd < 0)
        fd = connect_to(&six, sizeof(six));
    tell(broker, PORTERO__FROM_INIT__BODY_DIALLED, true, &fd, fd >= 0);
}

static _Noreturn void end(int broker, int status)
{
    while (kill(-1, SIGKILL) == 0 && (wait(NULL) > 0 || errno == EINTR))
        continue;
    tell(broker, PORTERO__FROM_INIT__BODY_EXITED, status, NULL, 0);
    /* The mounts go with this process, and the broker may have yet to open what was last read. */
    poll(&(struct pollfd){.fd = broker, .events = POLLRDHUP}, 1, -1);
    _exit(0);
}

static void reap(int broker, pid_t command)
{
    int status;

    for (pid_t child; (child = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
        if (child != command)
            continue;
        if (WIFSTOPPED(status))
            tell(broker, PORTERO__FROM_INIT__BODY_STOPPED, true, NULL, 0);
        else
            end(broker, WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    }
}

static pid_t start(int broker, const Portero__Command *command)
{
    AUTO_FDS struct wire_fds far_ends = {0};
    pid_t child = must(command_start(command, context, &far_ends), "start the command");

    tell(broker, PORTERO__FROM_INIT__BODY_STARTED, true, far_ends.fd, far_ends.count);
    return child;
}

int main(void)
{
    struct signalfd_siginfo signalled;
    pid_t command = 0;
    sigset_t all;

    close_range(LAUNCHER_FD + 1, ~0U, 0);

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    signal(SIGCHLD, SIG_DFL);

    int broker = set_up();
    struct pollfd watched[] = {
        {.fd = broker, .events = POLLIN},
        {.fd = must(signalfd(-1, &all, SFD_CLOEXEC), "watch signals"), .events = POLLIN},
    };
    for (;;) {
        if (poll(watched, COUNT(watched), -1) <= 0)
            continue;
        if (watched[1].revents && read(watched[1].fd, &signalled, sizeof(signalled)) > 0)
            reap(broker, command);
        if (!watched[0].revents)
            continue;

        AUTO_FDS struct wire_fds fds = {0};
        AUTO_MESSAGE Portero__ToInit *order = hear(broker, &portero__to_init__descriptor, &fds);
        if (order->body_case == PORTERO__TO_INIT__BODY_COMMAND && !command)
            command = start(broker, order->command);
        else if (order->body_case == PORTERO__TO_INIT__BODY_SIGNAL)
            command_signal(command, order->signal);
        else if (order->body_case == PORTERO__TO_INIT__BODY_DIAL)
            dial(broker, (uint16_t)order->dial);
        else if (order->body_case == PORTERO__TO_INIT__BODY_EXEC && fds.count)
            exec_start(order->exec, context, fds.fd[0]);
    }
}
