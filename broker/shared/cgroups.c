#include "broker/shared/cgroups.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <time.h>

#include "proto/io.h"
#include "proto/path.h"

#define PREFIX "portero-"

enum {
    STALE_AFTER_SECONDS = 60,
    CPU_PERIOD_US = 100000, /* the kernel's default */
};

static const char *const controllers[] = {"memory", "cpu"};

static bool has_word(const char *words, const char *word)
{
    for (size_t length; *words; words += length + (words[length] != '\0'))
        if ((length = strcspn(words, ", \n")) == strlen(word) && starts_with(words, word))
            return true;
    return false;
}

/* This process's cgroup folder for a controller, and whether that is version 2. */
static char *own_folder(const char *controller, bool *unified)
{
    AUTO_BUF struct buf text = BUF(64 * KIB);
    char *rest = read_file(AT_FDCWD, "/proc/self/cgroup", &text) == 0 ? (char *)text.data : NULL;
    const char *unified_path = NULL;

    *unified = false;
    for (char *path; (path = strsep(&rest, "\n"));) {
        strsep(&path, ":");
        const char *names = strsep(&path, ":");
        if (!path || starts_with(path, "/..")) /* outside this cgroup namespace */
            continue;
        if (has_word(names, controller))
            return path_clean(xformat("/sys/fs/cgroup/%s%s", controller, path));
        if (!*names)
            unified_path = path;
    }
    *unified = true;
    return unified_path ? path_clean(xformat("/sys/fs/cgroup%s", unified_path)) : NULL;
}

static int open_in(const char *folder, const char *name, int flags)
{
    AUTO_FREE char *path = path_join(folder, name);
    return open(path, flags | O_CLOEXEC);
}

static int set_text(const char *folder, const char *name, const char *text)
{
    AUTO_CLOSE int fd = open_in(folder, name, O_WRONLY);
    return fd < 0 ? -1 : write_all(fd, text, strlen(text));
}

static int set(const char *folder, const char *name, uint64_t value)
{
    AUTO_FREE char *text = xformat("%" PRIu64, value);
    return set_text(folder, name, text);
}

static bool get(const char *folder, const char *name, struct buf *text)
{
    AUTO_FREE char *path = path_join(folder, name);
    return read_file(AT_FDCWD, path, text) == 0;
}

static bool hands_down(const char *folder, const char *controller)
{
    AUTO_BUF struct buf text = BUF(KIB);
    return get(folder, "cgroup.subtree_control", &text) && has_word(buf_text(&text), controller);
}

/* In version 2 only the root has both processes and children with a limit on memory, so elsewhere a
 * run's cgroup is a sibling. A process is in one only, so the choice is the same for all limits. */
static char *parent_folder(const char *controller, bool *unified)
{
    AUTO_FREE char *own = own_folder(controller, unified);

    if (!own || !*unified)
        return take_pointer(&own);
    AUTO_FREE char *parent = equal(own, "/sys/fs/cgroup") ? xstrdup(own) : path_parent(own);
    return hands_down(parent, controller) ? take_pointer(&parent) : NULL;
}

static char *folder_in(const char *parent, uint64_t name)
{
    return xformat("%s/" PREFIX "%" PRIx64, parent, name);
}

/* A launcher that was killed leaves its cgroup. Removing one that is in use fails. */
static void remove_stale(const char *parent)
{
    DIR *folder = opendir(parent);
    struct stat status;

    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (starts_with(entry->d_name, PREFIX) &&
            fstatat(dirfd(folder), entry->d_name, &status, 0) == 0 &&
            status.st_mtime + STALE_AFTER_SECONDS < time(NULL))
            unlinkat(dirfd(folder), entry->d_name, AT_REMOVEDIR);
    if (folder)
        closedir(folder);
}

/* The run's cgroup for a controller, made if need be; NULL if none can be had. */
static char *make(struct cgroups *cgroups, const char *controller, uint64_t name, bool *unified)
{
    AUTO_FREE char *parent = parent_folder(controller, unified);
    if (!parent)
        return NULL;

    AUTO_FREE char *folder = folder_in(parent, name);
    if (list_has(&cgroups->folders, folder))
        return take_pointer(&folder);
    remove_stale(parent);
    if (mkdir(folder, 0755) < 0)
        return NULL;
    list_add(&cgroups->folders, folder);
    if ((cgroups->procs[cgroups->count] = open_in(folder, "cgroup.procs", O_WRONLY)) < 0)
        return NULL;
    cgroups->count++;
    return take_pointer(&folder);
}

static bool limit_memory(struct cgroups *cgroups, uint64_t name, uint64_t bytes)
{
    bool unified;
    AUTO_FREE char *folder = make(cgroups, "memory", name, &unified);

    if (!folder || set(folder, unified ? "memory.max" : "memory.limit_in_bytes", bytes) < 0)
        return false;
    /* The file is missing where there is no swap to account for. */
    if ((unified ? set(folder, "memory.swap.max", 0)
                 : set(folder, "memory.memsw.limit_in_bytes", bytes)) < 0 &&
        errno != ENOENT)
        return false;
    cgroups->memory_events =
        open_in(folder, unified ? "memory.events" : "memory.oom_control", O_RDONLY);
    return cgroups->memory_events >= 0;
}

static bool limit_cpu(struct cgroups *cgroups, uint64_t name, uint64_t percent)
{
    bool unified;
    AUTO_FREE char *folder = make(cgroups, "cpu", name, &unified);
    uint64_t quota = percent * CPU_PERIOD_US / 100;

    if (!folder)
        return false;
    if (unified)
        return set(folder, "cpu.max", quota) == 0;
    /* Version 1 refuses more than a cgroup above allows, and then that one holds. */
    return set(folder, "cpu.cfs_quota_us", quota) == 0 || errno == EINVAL;
}

int cgroups_limit(struct cgroups *cgroups, uint64_t name, struct cgroup_limits limits,
                  const char *fix, struct fault *fault)
{
    if (limits.memory_mib && !limit_memory(cgroups, name, limits.memory_mib * MIB))
        return fail(fault, "cannot apply limits.memoryMiB: no memory cgroup can be made. %s", fix);
    if (limits.cpu_percent &&
        (limits.cpu_percent > MAX_CPU_PERCENT || !limit_cpu(cgroups, name, limits.cpu_percent)))
        return fail(fault, "cannot apply limits.cpuPercent: no cpu cgroup can be made. %s", fix);
    return 0;
}

bool cgroups_limit_processes(struct cgroups *cgroups, uint64_t name, uint64_t most)
{
    bool unified;
    AUTO_FREE char *folder = make(cgroups, "pids", name, &unified);

    return folder && set(folder, "pids.max", most) == 0;
}

int cgroups_try(struct cgroup_limits limits, const char *fix, struct fault *fault)
{
    struct cgroups cgroups = CGROUPS_NONE;
    int result = cgroups_limit(&cgroups, (uint64_t)clock_wall_ns(), limits, fix, fault);

    cgroups_remove(&cgroups);
    while (cgroups.count)
        close_fd(&cgroups.procs[--cgroups.count]);
    close_fd(&cgroups.memory_events);
    list_free(&cgroups.folders);
    return result;
}

const char *cgroups_fix_for_run(void)
{
    return getuid() ? "Start Portero with `systemd-run --user --scope -p Delegate=yes portero run "
                      "...`, or run without the limit"
                    : "Start Portero with `systemd-run --scope -p Delegate=yes portero run ...`, "
                      "or run without the limit";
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
    char text[4 * KIB] = "";

    if (cgroups->memory_events < 0 || pread(cgroups->memory_events, text, sizeof(text) - 1, 0) < 0)
        return false;
    const char *line = strstr(text, "\noom_kill ");
    return line && !starts_with(line, "\noom_kill 0");
}

void cgroups_remove(const struct cgroups *cgroups)
{
    for (size_t i = 0; i < cgroups->folders.count; i++)
        rmdir(cgroups->folders.items[i]);
}

void cgroups_remove_named(uint64_t name)
{
    for (size_t i = 0; i < COUNT(controllers); i++) {
        AUTO_FREE char *parent = parent_folder(controllers[i], &(bool){false});
        AUTO_FREE char *folder = parent ? folder_in(parent, name) : NULL;
        if (folder)
            rmdir(folder);
    }
}

/* systemd takes controllers away again below a unit that it has not delegated. Releases that mark
 * their units readably also mark that. */
static bool is_ours_alone(const char *folder)
{
    AUTO_BUF struct buf members = BUF(KIB);
    AUTO_FREE char *self = xformat("%d\n", getpid());

    return get(folder, "cgroup.procs", &members) && equal(buf_text(&members), self) &&
           (getxattr(folder, "user.delegate", NULL, 0) > 0 ||
            getxattr(folder, "user.invocation_id", NULL, 0) < 0);
}

static bool step_down(const char *own)
{
    AUTO_FREE char *below = path_join(own, PREFIX "daemon");
    return (mkdir(below, 0755) == 0 || errno == EEXIST) && set(below, "cgroup.procs", 0) == 0;
}

void cgroups_make_room(void)
{
    bool unified;
    struct stat status;

    /* The root of a version 1 hierarchy has mode 0555, and the daemon keeps no way past that. */
    for (size_t i = 0; i < COUNT(controllers); i++) {
        AUTO_FREE char *own = own_folder(controllers[i], &unified);
        if (own && !unified && stat(own, &status) == 0 && !(status.st_mode & S_IWUSR))
            step_down(own);
    }
    AUTO_FREE char *own = own_folder("memory", &unified);
    if (!own || !unified || !is_ours_alone(own) || !step_down(own))
        return;
    for (size_t i = 0; i < COUNT(controllers); i++) {
        AUTO_FREE char *change = xformat("+%s", controllers[i]);
        set_text(own, "cgroup.subtree_control", change);
    }
}
