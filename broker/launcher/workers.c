/* Starting a worker in a sandbox that shows no more than its job needs. */
#include "broker/launcher/launcher.h"

#include <fcntl.h>
#include <sched.h>

#include "broker/launcher/backup.h"
#include "broker/shared/worker.h"
#include "capsule/bwrap.h"
#include "proto/path.h"
#include "proto/places.h"
#include "proto/spawn.h"

static const struct {
    const char *name;
    bool has_network;
} roles[] = {
    [WORKER_PROXY] = {"proxy", true},
    [WORKER_MAIL] = {"mail", true},
    [WORKER_DB] = {"db", false},
    [WORKER_CONTENT] = {"content", false},
    [WORKER_BACKUP] = {"backup", false},
    [WORKER_PG] = {"pg", true},
    [WORKER_CONVERSATION] = {"conversation", false},
    [WORKER_LOADER] = {"loader", false},
};

static const char *const for_network[] = {
    "/etc/hosts",     "/etc/resolv.conf",   "/etc/nsswitch.conf", "/etc/gai.conf",
    "/etc/ssl/certs", "/etc/pki/tls/certs", "/etc/pki/ca-trust",
};

struct child {
    const struct mounts *mounts;
    int folder; /* a detached tree, or -1 */
};

/* bwrap binds by path, and under root only an idmapped tree gives the worker its owner's rights. */
static bool become_worker(void *argument)
{
    const struct child *child = argument;

    if (child->folder >= 0 && (unshare(CLONE_NEWNS) < 0 ||
                               mount_attach(child->folder, open("/tmp", O_PATH | O_CLOEXEC)) < 0))
        return false;
    return identity_become_capsule(child->mounts);
}

static bool grants_database(const struct grant *grant, const char *real, bool writable)
{
    for (size_t i = 0; i < grant->entry_count; i++) {
        const struct grant_entry *entry = &grant->entries[i];
        if (entry->jail && grants_database(entry->jail, real, writable))
            return true;
        for (size_t k = 0; k < entry->database_count; k++)
            if ((!writable || entry->tool == TOOL_DB_WRITE) && entry->databases[k].file.real &&
                equal(entry->databases[k].file.real, real))
                return true;
    }
    return false;
}

static int spawn_role(struct launcher_state *state, const Portero__StartWorker *order, int socket,
                      struct fault *fault)
{
    AUTO_LIST struct list argv = {0};
    AUTO_CLOSE int folder = -1;

    if (order->role >= COUNT(roles) ||
        (*order->database &&
         !grants_database(state->survey.grant, order->database, order->writable)))
        die("the broker asked for a worker that the grant does not have");
    bwrap_begin(&argv);
    if (!roles[order->role].has_network)
        bwrap_add(&argv, "--unshare-net", NULL);
    for (size_t i = 0; roles[order->role].has_network && i < COUNT(for_network); i++)
        bwrap_add(&argv, "--ro-bind-try", for_network[i], for_network[i], NULL);
    if (*order->database) {
        AUTO_FREE char *parent = path_parent(order->database);
        if ((folder = mounts_clone_host(&state->mounts, parent, !order->writable, true, fault)) < 0)
            return -1;
        bwrap_add(&argv, order->writable ? "--bind" : "--ro-bind", "/tmp", "/db", NULL);
    }
    bwrap_add(&argv, "--remount-ro", "/", NULL);
    mounts_enter(&state->mounts, state->mounts.host);
    pid_t child =
        bwrap_spawn(state->bwrap, &argv, roles[order->role].name, socket, state->worker_errors,
                    become_worker, &(struct child){&state->mounts, folder}, fault);
    return child < 0 ? -1 : 0;
}

/* It parses nothing and its filter lets it open nothing, so like the recorder it has no sandbox,
 * which every run that reads a file would wait for. */
static int spawn_sources(struct launcher_state *state, int socket, struct fault *fault)
{
    mounts_enter(&state->mounts, state->mounts.host);
    AUTO_FREE char *path = place_role("sources");
    AUTO_CLOSE int program = open(path, O_PATH | O_CLOEXEC);

    if (program < 0 || spawn(&(struct spawn){.path = "/proc/self/fd/4",
                                             .argv = (char *[]){"portero-sources", NULL},
                                             .fds = {-1, -1, state->worker_errors, socket, program},
                                             .fd_count = 5,
                                             .before_exec = become_worker,
                                             .context = &(struct child){&state->mounts, -1}}) < 0)
        return fail_errno(fault, "cannot start %s", path);
    return 0;
}

int worker_spawn(struct launcher_state *state, const Portero__StartWorker *order, int socket,
                 struct fault *fault)
{
    if (order->role == WORKER_SOURCES)
        return spawn_sources(state, socket, fault);
    if (order->role != WORKER_BACKUP) {
        if (spawn_role(state, order, socket, fault) < 0)
            return -1;
        return *order->database && order->writable
                   ? backup_note_database(state, order->database, fault)
                   : 0;
    }
    AUTO_CLOSE int link = backup_prepare(state, fault);

    if (link < 0 || spawn_role(state, order, link, fault) < 0)
        return -1;
    close_fd(&link); /* or a worker that has ended would not show as such */
    return backup_connect(state, socket, fault);
}
