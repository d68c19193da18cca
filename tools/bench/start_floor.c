/* start-floor BUILD STATE MOUNTS BWRAP...: the least that a run of Portero's programs can take,
 * with none of their own work. Each is loaded, as `ldd -r` does it, as early as the one that starts
 * it allows. To that come the bare sandbox, as many more mounts as a capsule has, the programs'
 * filters and two signed records. Prints the milliseconds. */
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "broker/record/store.h"
#include "proto/filters.h"
#include "proto/path.h"
#include "proto/spawn.h"
#include "proto/text.h"

static const char *build, *state;
static uint64_t mounts;
static struct store *store;

static void run(char *const *argv, char *const *environment, bool (*before_exec)(void *))
{
    int status = -1;
    pid_t child = spawn(&(struct spawn){.path = *argv,
                                        .argv = argv,
                                        .environment = environment,
                                        .fds = {-1, -1, STDERR_FILENO},
                                        .fd_count = 3,
                                        .by_vfork = !before_exec,
                                        .before_exec = before_exec});

    if (child < 0 || waitpid(child, &status, 0) < 0 || status)
        die("%s failed", *argv);
}

static void load(const char *program, bool (*before_exec)(void *))
{
    AUTO_FREE char *path = path_join(build, program);

    run((char *[]){path, NULL},
        (char *[]){"LD_TRACE_LOADED_OBJECTS=1", "LD_WARN=1", "LD_BIND_NOW=1", NULL}, before_exec);
}

/* It stands in for a program's own filter, which would refuse the exec. */
static bool filter(void *context UNUSED)
{
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter_capsule) == 0;
}

/* One mount on top of the other, and a witness that a loader does not call on. */
static bool confine(void *context)
{
    bool done = unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0;

    for (uint64_t i = 0; done && i < mounts; i++)
        done = mount("/usr/share", "/usr/share", NULL, MS_BIND, NULL) == 0;
    return done && filter(context) &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter_renames) == 0;
}

static void append(void)
{
    Record record = PORTERO__RECORD__INIT;
    struct fault fault;

    if ((!store && !(store = store_open(state, &fault))) ||
        store_append(store, (Record *[]){&record}, 1, NULL, 0, &fault) < 0)
        die("%s", fault.text);
}

static void *start_broker(void *argument UNUSED)
{
    load("libexec/portero/portero-broker", filter);
    load("libexec/portero/portero-tracer", filter);
    load("libexec/portero/portero-recorder", filter);
    append();
    return NULL;
}

int main(int argc, char **argv)
{
    int64_t began_ns = clock_wall_ns();
    pthread_t beside;

    if (argc < 5 || !text_to_number(argv[3], 1000, &mounts))
        die("usage: start-floor BUILD STATE MOUNTS BWRAP...");
    build = argv[1];
    state = argv[2];
    load("bin/portero", NULL);
    if ((errno = pthread_create(&beside, NULL, start_broker, NULL)))
        die("cannot start a thread: %s", strerror(errno));
    load("libexec/portero/portero-launcher", NULL);
    run(argv + 4, environ, NULL);
    load("libexec/portero/portero-init", confine);
    pthread_join(beside, NULL);
    append();
    printf("%.3f\n", (double)(clock_wall_ns() - began_ns) / 1e6);
    return 0;
}
