/* Both ends of the opener's socket. The opener trusts nothing that the SQL process sends, and
 * nothing in the folder, which an agent may be able to write. */
#include "broker/workers/db/opener.h"

#include <fcntl.h>
#include <sqlite3.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "proto/wire.h"
#include "proto/worker_db.pb-c.h"

enum {
    FILE_MAIN,
    FILE_JOURNAL,
    FILE_WAL,
    FILE_SHM,
    FILE_COUNT,
};

static const char *const suffixes[FILE_COUNT] = {"", "-journal", "-wal", "-shm"};

static int open_file(int folder, const char *file, const Portero__DbFile *wanted)
{
    AUTO_FREE char *name = xformat("%s%s", file, suffixes[wanted->index]);
    int flags = (wanted->write ? O_RDWR : O_RDONLY) | (wanted->create ? O_CREAT : 0);
    struct stat database, opened;

    if (fstatat(folder, file, &database, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    AUTO_CLOSE int fd = openat(folder, name, flags | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
                               database.st_mode & 0666);
    if (fd < 0 || fstat(fd, &opened) < 0)
        return -1;
    /* A sidecar with a second name is some other file, put there to be read or overwritten. */
    errno = EPERM;
    if (!S_ISREG(opened.st_mode) || (wanted->index != FILE_MAIN && opened.st_nlink > 1))
        return -1;
    return take_fd(&fd);
}

/* Returns 0 or an errno. */
static int carry_out(int folder, const char *file, bool writable, const Portero__DbFile *wanted,
                     int *fd)
{
    bool names = wanted->create || wanted->remove;

    if (wanted->sync_folder)
        return fsync(folder) < 0 ? errno : 0;
    if (wanted->index >= FILE_COUNT || (names && wanted->index == FILE_MAIN))
        return EPERM;
    if (!writable && (names || wanted->write))
        return EROFS;
    if (!wanted->remove)
        return (*fd = open_file(folder, file, wanted)) < 0 ? errno : 0;
    AUTO_FREE char *name = xformat("%s%s", file, suffixes[wanted->index]);
    return unlinkat(folder, name, 0) < 0 ? errno : 0;
}

void opener_serve(int socket, int folder, const char *file, bool writable)
{
    for (;;) {
        AUTO_MESSAGE Portero__DbFile *wanted =
            wire_receive(socket, &portero__db_file__descriptor, 64, NULL);
        AUTO_CLOSE int fd = -1;

        if (!wanted)
            return;
        wanted->error = carry_out(folder, file, writable, wanted, &fd);
        if (wire_send(socket, &wanted->base, &fd, fd >= 0) < 0)
            return;
    }
}

/* SQLite's hooks take no context. */
static struct {
    int socket;
    const char *path;
    bool writable, substituted[FILE_COUNT];
} hooks;

static uint32_t index_of(const char *path)
{
    uint32_t index = starts_with(path, hooks.path) ? 0 : FILE_COUNT;

    while (index < FILE_COUNT && !equal(path + strlen(hooks.path), suffixes[index]))
        index++;
    return index;
}

/* Returns the descriptor, 0 if there is none to give, or -1. */
static int ask_opener(const Portero__DbFile *wanted)
{
    AUTO_FDS struct wire_fds fds = {0};
    AUTO_MESSAGE Portero__DbFile *answer =
        wire_send(hooks.socket, &wanted->base, NULL, 0) < 0
            ? NULL
            : wire_receive(hooks.socket, &portero__db_file__descriptor, 64, &fds);

    if (!answer)
        die("the database worker lost the process that opens its files");
    errno = answer->error;
    return answer->error ? -1 : fds.count ? wire_fds_take(&fds, 0) : 0;
}

static bool is_absent(uint32_t index)
{
    AUTO_FREE char *path = xformat("%s%s", hooks.path, suffixes[index]);
    struct stat status;
    return lstat(path, &status) < 0 && errno == ENOENT;
}

static int hook_open(const char *path, int flags, int mode UNUSED)
{
    Portero__DbFile wanted = PORTERO__DB_FILE__INIT;

    wanted.index = index_of(path);
    wanted.write = (flags & O_ACCMODE) != O_RDONLY;
    wanted.create = (flags & O_CREAT) != 0;
    if (!hooks.writable && (wanted.index == FILE_WAL || wanted.index == FILE_SHM) &&
        is_absent(wanted.index)) {
        hooks.substituted[wanted.index] = true;
        return memfd_create("sidecar", MFD_CLOEXEC);
    }
    return ask_opener(&wanted);
}

static int hook_unlink(const char *path)
{
    Portero__DbFile wanted = PORTERO__DB_FILE__INIT;

    wanted.index = index_of(path);
    wanted.remove = true;
    return ask_opener(&wanted);
}

static int hook_open_directory(const char *path UNUSED, int *fd)
{
    Portero__DbFile wanted = PORTERO__DB_FILE__INIT;

    /* SQLite only wants the folder in order to sync it, and goes on without. */
    wanted.sync_folder = true;
    ask_opener(&wanted);
    *fd = -1;
    return SQLITE_CANTOPEN;
}

static int hook_randomness(sqlite3_vfs *vfs UNUSED, int count, char *out)
{
    return (int)getrandom(out, (size_t)count, 0);
}

void opener_attach(int socket, const char *path, bool writable)
{
    sqlite3_vfs *vfs = sqlite3_vfs_find(NULL);

    hooks.socket = socket;
    hooks.path = path;
    hooks.writable = writable;
    if (!vfs || vfs->iVersion < 3 ||
        vfs->xSetSystemCall(vfs, "open", (sqlite3_syscall_ptr)hook_open) ||
        vfs->xSetSystemCall(vfs, "unlink", (sqlite3_syscall_ptr)hook_unlink) ||
        vfs->xSetSystemCall(vfs, "openDirectory", (sqlite3_syscall_ptr)hook_open_directory))
        die("this SQLite does not let its file access be confined");
    vfs->xRandomness = hook_randomness;
}

bool opener_writer_arrived(void)
{
    bool arrived = false;

    for (uint32_t index = 0; index < FILE_COUNT; index++) {
        arrived |= hooks.substituted[index] && !is_absent(index);
        hooks.substituted[index] = false;
    }
    return arrived;
}
