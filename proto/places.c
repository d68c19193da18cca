#include "proto/places.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "proto/path.h"

char *place_installed(const char *relative)
{
    char self[PATH_MAX];
    ssize_t length = readlink("/proc/self/exe", self, sizeof(self) - 1);

    if (length <= 0)
        die("cannot find Portero's own files: /proc is not mounted");
    self[length] = '\0';
    AUTO_FREE char *folder = path_parent(self);
    const char *up = ends_with(folder, "/libexec/portero") ? "../.." : "..";
    return path_clean(xformat("%s/%s/%s", folder, up, relative));
}

char *place_role(const char *role)
{
    AUTO_FREE char *relative = xformat("libexec/portero/portero-%s", role);
    return place_installed(relative);
}

const char *place_advice(int error)
{
    if (error == ENOSPC || error == EDQUOT)
        return "; free some space on its disk";
    if (error == EROFS)
        return "; mount it writable, or set PORTERO_HOME to another folder";
    if (error == EACCES || error == EPERM)
        return "; make it yours and writable, with chown -R and chmod -R u+rwX";
    if (error == ENOTDIR || error == EISDIR || error == ELOOP)
        return "; move aside the file, folder or link that is in its place";
    return "";
}

static int open_made(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0 || errno != ENOENT)
        return fd;

    AUTO_FREE char *partial = xstrdup(path);
    for (char *slash = partial; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(partial, 0700);
    }
    if (mkdir(path, 0700) < 0 && errno != EEXIST)
        return -1;
    return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

int place_open_state(const char *path, struct fault *fault)
{
    AUTO_CLOSE int fd = open_made(path);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return fail(fault, "cannot use the state folder %s (PORTERO_HOME names another): %s%s",
                    path, strerror(errno), place_advice(errno));
    if (status.st_uid != geteuid())
        return fail(fault, "the state folder %s belongs to uid %u; set PORTERO_HOME to your own",
                    path, status.st_uid);
    if (status.st_mode & S_ISVTX)
        return fail(fault, "%s is shared; set PORTERO_HOME to a folder of its own", path);
    if ((status.st_mode & 077) && fchmod(fd, 0700) < 0)
        return fail_errno(fault, "cannot make the state folder %s private", path);
    return take_fd(&fd);
}

int place_open_folder(int state, const char *name, struct fault *fault)
{
    int fd = mkdirat(state, name, 0700) < 0 && errno != EEXIST
                 ? -1
                 : openat(state, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd >= 0)
        return fd;
    int error = errno;
    fault_set(fault, 0, "cannot use the folder %s in the state folder: %s%s", name, strerror(error),
              place_advice(error));
    fault->code = errno = error;
    return -1;
}

const char *const system_folders[] = {"/usr",   "/bin",   "/sbin",   "/lib",
                                      "/lib32", "/lib64", "/libx32", NULL};

bool place_is_system(const char *path)
{
    for (size_t i = 0; system_folders[i]; i++)
        if (path_below(path, system_folders[i]))
            return true;
    return false;
}
