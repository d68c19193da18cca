#include "broker/launcher/etc.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "proto/io.h"
#include "proto/path.h"

#define FROM_FILES "passwd: files\ngroup: files\nhosts: files"

enum {
    MAX_COPIED = 16 * 1024 /* below this, copying a file costs less than mounting it */
};

int write_public_file(int folder, const char *path, const void *bytes, size_t length)
{
    AUTO_CLOSE int fd =
        openat(folder, path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0644);
    return fd < 0 ? -1 : write_all(fd, bytes, length);
}

static int write_text(int folder, const char *path, const char *text)
{
    return write_public_file(folder, path, text, strlen(text));
}

int etc_write_hosts(int etc, const char *lines)
{
    AUTO_FREE char *text = xformat("127.0.0.1 localhost portero\n::1 ip6-localhost\n%s", lines);
    return write_text(etc, "hosts", text);
}

static int write_made_up(int etc, const struct plan *plan, const struct etc_user *user)
{
    AUTO_FREE char *passwd = xformat("%s:x:%u:%u::%s:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
                                     user->name, user->uid, user->gid, user->home);
    AUTO_FREE char *group = xformat("%s:x:%u:\nnogroup:x:65534:\n", user->name, user->gid);
    const char *const files[][2] = {
        {"passwd", passwd},
        {"group", group},
        {"nsswitch.conf", plan->grant->fds_only ? FROM_FILES "\n" : FROM_FILES " dns\n"},
        {"resolv.conf", "nameserver 127.0.0.1\n"},
    };
    for (size_t i = 0; i < COUNT(files); i++)
        if (write_text(etc, files[i][0], files[i][1]) < 0)
            return -1;
    return 0;
}

/* Opens the folder of a path in /etc, first making it. A link on the way would lead to the host. */
static int open_parent(int etc, const char *path)
{
    AUTO_FREE char *components = xstrdup(path_below(path, "/etc")), *made = path_parent(components);
    int at = mount_locate(etc, made);

    if (at >= 0)
        return at;
    at = mount_locate(etc, "");
    for (char *rest = components, *name; at >= 0 && (name = strsep(&rest, "/")) && rest;) {
        AUTO_CLOSE int parent = at;
        mkdirat(parent, name, 0755);
        at = mount_locate(parent, name);
    }
    return at;
}

static bool is_public(const char *real, const struct stat *file)
{
    AUTO_FREE char *parent = path_parent(real);
    struct stat folder;

    return file->st_mode & (S_ISDIR(file->st_mode) ? S_IXOTH : S_IROTH) &&
           (equal(parent, "/") || equal(parent, "/etc") ||
            (stat(parent, &folder) == 0 && is_public(parent, &folder)));
}

/* Something that is absent or cannot be mounted is left out, which only shows less. So is what not
 * every user may read, as that is how /etc marks credentials. */
static int share(struct mounts *mounts, int etc, const char *path)
{
    AUTO_BUF struct buf copy = BUF(MAX_COPIED);
    const char *name = path_name(path);
    struct fault ignored;
    struct stat status;

    mounts_enter(mounts, mounts->host);
    bool is_plain =
        name == path + strlen("/etc/") && lstat(path, &status) == 0 && !S_ISLNK(status.st_mode);
    AUTO_FREE char *real = is_plain ? xstrdup(path) : path_real(path);
    if (!real || (!is_plain && stat(real, &status) < 0) || !is_public(real, &status))
        return 0;
    AUTO_CLOSE int folder = open_parent(etc, path);
    if (folder < 0 || faccessat(folder, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0 ||
        (starts_with(real, "/usr/") && symlinkat(real, folder, name) == 0))
        return 0;
    if (S_ISREG(status.st_mode) && !(status.st_mode & 0111) && status.st_size < MAX_COPIED &&
        read_file(AT_FDCWD, real, &copy) == 0)
        return write_public_file(folder, name, copy.data, copy.length);

    AUTO_CLOSE int tree = mounts_clone_host(mounts, real, true, false, &ignored);
    if (tree < 0 || (S_ISDIR(status.st_mode) ? mkdirat(folder, name, 0755)
                                             : mknodat(folder, name, S_IFREG, 0)) < 0)
        return 0;
    AUTO_CLOSE int at = mount_locate(folder, name);
    mounts_enter(mounts, mounts->templates);
    mount_attach(tree, at);
    return 0;
}

/* The files that are made up above stay as they are. */
static int make(int etc, const struct program_path *item)
{
    AUTO_CLOSE int folder = open_parent(etc, item->path);
    const char *name = path_name(item->path);

    if (folder < 0 || equal(item->path, "/etc/hosts") ||
        faccessat(folder, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        return 0;
    return item->kind == PROGRAM_LINK ? symlinkat(item->text, folder, name)
                                      : write_text(folder, name, item->text);
}

/* Files and links come first, so that nothing is made in a folder of the host's. */
static int add_for_programs(struct mounts *mounts, int etc, const struct programs *programs)
{
    const struct program_path *end = programs->paths + programs->path_count;

    for (const struct program_path *item = programs->paths; item < end; item++)
        if ((item->kind == PROGRAM_LINK || item->kind == PROGRAM_FILE) &&
            starts_with(item->path, "/etc/") && make(etc, item) < 0)
            return -1;
    for (const struct program_path *item = programs->paths; item < end; item++)
        if (item->kind == PROGRAM_TREE && starts_with(item->path, "/etc/") &&
            share(mounts, etc, item->path) < 0)
            return -1;
    return 0;
}

int etc_build(struct mounts *mounts, const struct plan *plan, const struct programs *programs,
              const struct etc_user *user, struct fault *fault)
{
    AUTO_FREE char *name = xformat("etc-%u", mounts->next_name++);
    AUTO_CLOSE int etc =
        mkdirat(mounts->tmpfs, name, 0755) < 0 ? -1 : mount_locate(mounts->tmpfs, name);

    if (etc < 0 || write_made_up(etc, plan, user) < 0 || git_write_etc(etc, plan) < 0 ||
        add_for_programs(mounts, etc, programs) < 0)
        return fail_errno(fault, "cannot make the capsule's /etc");
    return take_fd(&etc);
}
