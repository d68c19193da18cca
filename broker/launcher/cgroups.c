/* `limits` on memory and processes, as cgroups of either version that the agent's capsule and its
 * jails share. */
#include "broker/launcher/launcher.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>

#include "proto/io.h"
#include "proto/path.h"

enum {
    OWN_PROCESSES = 2, /* bwrap and init */
    STALE_AFTER_SECONDS = 60,
};

/* This process's cgroup folder for a controller, and whether that is version 2. */
static char *own_folder(const char *controller, bool *unified)
{
    AUTO_BUF struct buf text = BUF(64 * KIB);
    AUTO_FREE char *marker = xformat(":%s:/", controller);

    if (read_file(AT_FDCWD, "/proc/self/cgroup", &text) < 0)
        return NULL;
    const char *line = strstr(buf_text(&text), marker);
    *unified = !line;
    if (!line && !(line = strstr(buf_text(&text), "0::/")))
        return NULL;
    line = strchr(line, '/');
    return path_clean(xformat("/sys/fs/cgroup/%s%.*s", *unified ? "" : controller,
                              (int)strcspn(line, "\n"), line));
}

static int set(const char *folder, const char *name, uint64_t value)
{
    AUTO_FREE char *path = path_join(folder, name);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd < 0 || dprintf(fd, "%" PRIu64, value) < 0 ? -1 : 0;
}

static bool hands_down(const char *folder, const char *controller)
{
    AUTO_FREE char *path = path_join(folder, "cgroup.subtree_control");
    AUTO_BUF struct buf text = BUF(KIB);
    return read_file(AT_FDCWD, path, &text) == 0 && strstr(buf_text(&text), controller);
}

/* A launcher that was killed leaves its cgroup. Removing one that is in use fails. */
static void remove_stale(const char *parent)
{
    DIR *folder = opendir(parent);
    struct stat status;

    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (starts_with(entry->d_name, "portero-") &&
            fstatat(dirfd(folder), entry->d_name, &status, 0) == 0 &&
            status.st_mtime + STALE_AFTER_SECONDS < time(NULL))
            unlinkat(dirfd(folder), entry->d_name, AT_REMOVEDIR);
    if (folder)
        closedir(folder);
}

/* The run's cgroup for a controller, made if need be; NULL if none can be had. */
static const char *make(struct cgroups *cgroups, const char *controller, int64_t name,
                        bool *unified)
{
    AUTO_FREE char *own = own_folder(controller, unified);
    if (!own)
        return NULL;
    /* In version 2 a cgroup with processes hands no controller down, so this is then a sibling. */
    AUTO_FREE char *parent =
        *unified && !hands_down(own, controller) ? path_parent(own) : xstrdup(own);
    if (*unified && !hands_down(parent, controller))
        return NULL;

    AUTO_FREE char *folder = xformat("%s/portero-%" PRIx64, parent, name);
    AUTO_FREE char *procs = path_join(folder, "cgroup.procs");
    if (list_has(&cgroups->folders, folder))
        return cgroups->folders.items[0];
    remove_stale(parent);
    if (mkdir(folder, 0755) < 0)
        return NULL;
    list_add(&cgroups->folders, folder);
    if ((cgroups->procs[cgroups->count] = open(procs, O_WRONLY | O_CLOEXEC)) < 0)
        return NULL;
    cgroups->count++;
    return cgroups->folders.items[cgroups->folders.count - 1];
}

int cgroups_make(struct cgroups *cgroups, const struct limits *limits, uint64_t *max_processes,
                 struct fault *fault)
{
    int64_t name = clock_wall_ns();
    const char *folder;
    bool unified = false;

    if (limits->memory_mib) {
        uint64_t bytes = limits->memory_mib * MIB;
        if (!(folder = make(cgroups, "memory", name, &unified)) ||
            set(folder, unified ? "memory.max" : "memory.limit_in_bytes", bytes) < 0)
            return fail(fault,
                        "cannot apply limits.memoryMiB: this user may not make a memory cgroup. "
                        "Start Portero with `systemd-run --user --scope portero run ...`, or take "
                        "the limit out of the grant");
        /* The file is missing where there is no swap to account for. */
        if (set(folder, unified ? "memory.swap.max" : "memory.memsw.limit_in_bytes",
                unified ? 0 : bytes) < 0 &&
            errno != ENOENT)
            return fail_errno(fault, "cannot apply limits.memoryMiB to swap");
        cgroups->memory_events =
            path_join(folder, unified ? "memory.events" : "memory.oom_control");
    }
    if (limits->processes && (!(folder = make(cgroups, "pids", name, &unified)) ||
                              set(folder, "pids.max", limits->processes + OWN_PROCESSES) < 0))
        *max_processes = limits->processes;
    return 0;
}

bool cgroups_join(const struct cgroups *cgroups)
{
    for (size_t i = 0; i < cgroups->count; i++)
        if (write_all(cgroups->procs[i], "0", 1) < 0)
            return false;
    return true;
}

bool cgroups_ran_out_of_memory(const struct cgroups *cgroups)
{
    AUTO_BUF struct buf text = BUF(4 * KIB);

    if (!cgroups->memory_events || read_file(AT_FDCWD, cgroups->memory_events, &text) < 0)
        return false;
    const char *line = strstr(buf_text(&text), "\noom_kill ");
    return line && !starts_with(line, "\noom_kill 0");
}

void cgroups_remove(const struct cgroups *cgroups)
{
    for (size_t i = 0; i < cgroups->folders.count; i++)
        rmdir(cgroups->folders.items[i]);
}
