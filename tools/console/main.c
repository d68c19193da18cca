/* portero-serve STORE URL HOST...: the process behind `portero serve`, which leaves it
 * the listening socket. It hands that to portero-console, and never reads HTTP itself. STORE may be
 * empty. */
#include <cap-ng.h>
#include <event2/event.h>
#include <fcntl.h>
#include <netdb.h>
#include <signal.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>

#include "broker/query/health.h"
#include "broker/query/live.h"
#include "broker/query/refusals.h"
#include "broker/shared/daemon_socket.h"
#include "proto/lockdown.h"
#include "proto/path.h"
#include "proto/places.h"
#include "proto/surroundings.h"
#include "tools/console/server.h"

/* live/console-PORT, while it is locked, tells brokers that no capsule may reach that port. */
struct port_lock {
    int live, fd;
    char name[32];
};

static int lock_port(struct port_lock *lock, int state, struct fault *fault)
{
    struct sockaddr_storage address;
    socklen_t size = sizeof(address);
    char port[8];

    if (getsockname(SERVE_LISTENER_FD, (struct sockaddr *)&address, &size) < 0 ||
        getnameinfo((struct sockaddr *)&address, size, NULL, 0, port, sizeof(port), NI_NUMERICSERV))
        return fail(fault, "`portero serve` starts this program");
    if ((lock->live = place_open_folder(state, OPERATOR_FOLDER, fault)) < 0)
        return -1;
    snprintf(lock->name, sizeof(lock->name), "console-%s", port);
    lock->fd = openat(lock->live, lock->name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (lock->fd < 0)
        return fail_errno(fault, "cannot note the console's port in the state folder");
    /* A broker that looks at the lock holds it for a moment. */
    for (int tries = 0; flock(lock->fd, LOCK_EX | LOCK_NB) < 0; tries++) {
        if (tries == 200)
            return fail(fault, "another `portero serve` has port %s; choose one with --listen",
                        port);
        usleep(10000);
    }
    return 0;
}

static bool is_system_state(void)
{
    AUTO_FREE char *path = place_state(&(struct fault){0});

    if (path)
        path = path_clean(path);
    return getenv(SYSTEM_STORE_VARIABLE) || (path && equal(path, DAEMON_STATE));
}

static int site_open(struct site *site, const char *copy, struct fault *fault)
{
    site->copy = *copy ? copy : NULL;
    site->memo =
        mmap(NULL, sizeof(*site->memo), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (site->memo == MAP_FAILED)
        die("out of memory");
    if (!(site->state_path = place_state(fault)) ||
        (site->state = place_open_state(site->state_path, fault)) < 0)
        return -1;

    AUTO_READER struct reader *reader = site->copy ? reader_open(copy, true, fault) : NULL;
    return site->copy && !reader ? -1 : 0;
}

/* The token goes to a person's terminal, and never to a pipe or a log. */
static void announce(const struct site *site, const char *url, const struct buf *token)
{
    printf("Serving on %s\nThe token is in %s/" TOKEN_FILE "\n", url, site->state_path);
    if (isatty(STDOUT_FILENO))
        printf("\nOpen %s#token=%s\n", url, buf_text(token));
    /* A service may be started with its output closed. */
    if ((fflush(stdout) != 0 || ferror(stdout)) && errno != EBADF)
        die("cannot write the output: %s", strerror(errno));
}

static void on_signal(int number UNUSED, short what UNUSED, void *base)
{
    event_base_loopexit(base, NULL);
}

/* True if a signal ended it. */
static bool serve(const struct site *site, int console, const char *url, struct buf *token)
{
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP};
    struct event_base *base = event_base_new();

    for (size_t i = 0; i < COUNT(endings); i++) {
        struct event *event = base ? evsignal_new(base, endings[i], on_signal, base) : NULL;
        bool ignored = endings[i] == SIGHUP && signal(SIGHUP, SIG_IGN) == SIG_IGN; /* nohup */
        if (!event || (!ignored && event_add(event, NULL) < 0))
            die("cannot make an event loop");
    }
    jobs_start(base, site, console);
    announce(site, url, token);
    buf_free(token);
    event_base_dispatch(base);
    return event_base_got_exit(base);
}

int main(int argc, char **argv)
{
    static const int reading[] = {CAP_DAC_READ_SEARCH}; /* for root to read someone's copy */
    AUTO_BUF struct buf token = BUF(0);
    struct site site = {0};
    struct port_lock lock;
    struct child console, changes = {.socket = -1};
    struct fault fault;

    lockdown_memory();
    if (argc < 4 || sodium_init() < 0)
        die("`portero serve` starts this program");
    signal(SIGCHLD, SIG_DFL);
    store_explain_crashes(EXIT_PORTERO);
    /* It comes first, as it alone keeps root's rights: a stage's files belong to a capsule's uid.
     */
    site.is_system = !*argv[1] && is_system_state();
    if (!site.is_system && !*argv[1] &&
        child_start(&changes, "changes", (char *[]){"serve", NULL}, -1, &fault) < 0)
        die("%s", fault.text);
    site.changes = changes.socket;
    lockdown_capabilities(reading, capng_have_capability(CAPNG_PERMITTED, reading[0]) == 1);
    if (site_open(&site, argv[1], &fault) < 0 || token_ensure(site.state, &token, &fault) < 0 ||
        lock_port(&lock, site.state, &fault) < 0 ||
        child_start(&console, "console", argv + 3, SERVE_LISTENER_FD, &fault) < 0)
        die("%s", fault.text);
    close(SERVE_LISTENER_FD);

    bool asked_to_end = serve(&site, take_fd(&console.socket), argv[2], &token);
    unlinkat(lock.live, lock.name, 0); /* before the port is free for a successor */
    child_finish(&console, &fault);
    if (!asked_to_end)
        die("%s", fault.text);
    return 0;
}
