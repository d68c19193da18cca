#include "broker/launcher/git_settings.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "broker/launcher/launcher.h"
#include "broker/shared/gitconfig_worker.h"
#include "proto/path.h"
#include "proto/wire.h"

enum {
    MAX_FILES = 64, /* one file and all that it includes */
    TIMEOUT_SECONDS = 60,
};

static int worker = -1;

static _Noreturn void become_worker(const struct mounts *mounts, int socket)
{
    /* The caller's environment may hold keys. */
    for (char **variable = environ; *variable; variable++)
        explicit_bzero(*variable, strlen(*variable));
    if (dup2(socket, 0) < 0 || close_range(1, ~0U, 0) < 0 || !identity_become_capsule(mounts))
        _exit(EXIT_PORTERO);
    gitconfig_serve(0);
}

int git_settings_start(const struct mounts *mounts, struct fault *fault)
{
    struct timeval timeout = {.tv_sec = TIMEOUT_SECONDS};
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(fault, "cannot make a socket");
    AUTO_CLOSE int theirs = ends[1];
    worker = ends[0];
    pid_t child = fork();
    if (child == 0)
        become_worker(mounts, theirs);
    if (child < 0 || setsockopt(worker, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) < 0 ||
        setsockopt(worker, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) < 0)
        return fail_errno(fault, "cannot start the process that reads git's settings");
    return 0;
}

/* After a failure, a late answer could be taken for that to the next query. */
static Portero__GitconfigAnswer *exchange(const Portero__GitconfigQuery *query, const int *files,
                                          size_t count)
{
    Portero__GitconfigAnswer *answer =
        wire_send(worker, &query->base, files, count) < 0
            ? NULL
            : wire_receive(worker, &portero__gitconfig_answer__descriptor, GITCONFIG_MAX_ANSWER,
                           NULL);

    if (!answer)
        close_fd(&worker);
    return answer;
}

static int file_holding(const struct buf *text)
{
    AUTO_CLOSE int file = memfd_create("settings", MFD_CLOEXEC);

    return file < 0 || write_all(file, text->data, text->length) < 0 || lseek(file, 0, SEEK_SET) < 0
               ? -1
               : take_fd(&file);
}

Portero__GitconfigAnswer *git_settings_compare(const struct buf *old, const struct buf *draft,
                                               const struct list *removable_remotes)
{
    Portero__GitconfigQuery query = PORTERO__GITCONFIG_QUERY__INIT;
    AUTO_CLOSE int before = file_holding(old), after = file_holding(draft);

    query.removable_remotes = removable_remotes->items;
    query.n_removable_remotes = removable_remotes->count;
    return before < 0 || after < 0 ? NULL : exchange(&query, (int[]){before, after}, 2);
}

Portero__GitconfigAnswer *git_settings_judge(const struct buf *text)
{
    Portero__GitconfigQuery query = PORTERO__GITCONFIG_QUERY__INIT;
    AUTO_CLOSE int file = file_holding(text);

    query.path = query.home = "/";
    query.every_include = true;
    query.keys = (char *[]){"core.worktree"};
    query.n_keys = 1;
    return file < 0 ? NULL : exchange(&query, &file, 1);
}

/* Opening a device can have effects. Files in /proc, which can block, have no size. */
static int open_regular(const char *path, struct stat *status)
{
    if (stat(path, status) < 0 || !S_ISREG(status->st_mode) || !status->st_size)
        return -1;
    AUTO_CLOSE int file = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    return file < 0 || fstat(file, status) < 0 || !S_ISREG(status->st_mode) ? -1 : take_fd(&file);
}

Portero__GitconfigAnswer *git_settings_tracked(const char *git_folder, const char *name)
{
    Portero__GitconfigQuery query = PORTERO__GITCONFIG_QUERY__INIT;
    AUTO_FREE char *path = path_join(git_folder, "index");
    AUTO_CLOSE int index = open_regular(path, &(struct stat){0});

    query.is_index = true;
    query.keys = (char **)&name;
    query.n_keys = name != NULL;
    return index < 0 ? NULL : exchange(&query, &index, 1);
}

static Portero__GitconfigAnswer *ask(const struct git_settings_reader *reader, const char *path,
                                     int file)
{
    Portero__GitconfigQuery query = PORTERO__GITCONFIG_QUERY__INIT;
    AUTO_LIST struct list keys = {0};

    list_add(&keys, "include.path");
    for (const char *const *key = reader->keys; *key; key++)
        list_add(&keys, *key);
    query.keys = keys.items;
    query.n_keys = keys.count;
    query.path = (char *)path;
    query.home = (char *)reader->home;
    query.every_include = !reader->git_folder;
    query.git_folder = (char *)(reader->git_folder ? reader->git_folder : "");
    query.preferences = reader->preferences;
    return exchange(&query, &file, 1);
}

/* The files that are being read, innermost first. */
struct inclusion {
    const struct stat *file;
    const struct inclusion *outer;
};

static bool is_being_read(const struct inclusion *inclusion, const struct stat *file)
{
    for (; inclusion; inclusion = inclusion->outer)
        if (inclusion->file->st_dev == file->st_dev && inclusion->file->st_ino == file->st_ino)
            return true;
    return false;
}

static void read_with_includes(const struct git_settings_reader *reader, const char *path,
                               const struct inclusion *outer, int *files_left)
{
    struct stat status;
    AUTO_CLOSE int file = open_regular(path, &status);

    if (file < 0 || is_being_read(outer, &status))
        return;
    if (--*files_left < 0)
        die("git's settings include more than %d files, so it is not known what to protect. "
            "Take out the include of %s",
            MAX_FILES, path);

    AUTO_MESSAGE Portero__GitconfigAnswer *answer = ask(reader, path, file);
    if (!answer || answer->too_large)
        die("cannot read git's settings in %s, so it is not known what to protect. The file may "
            "hold 4 MiB and 1,000 includes; shorten it or move it away",
            path);
    for (size_t i = 0; i < answer->n_settings; i++) {
        const GitSetting *setting = answer->settings[i];
        bool includes = equal(setting->key, "include.path");
        if (includes && setting->value[0] != '/')
            continue;
        reader->on_value(setting, reader->context);
        if (includes)
            read_with_includes(reader, setting->value, &(struct inclusion){&status, outer},
                               files_left);
    }
}

void git_settings_read(const struct git_settings_reader *reader, const char *path)
{
    read_with_includes(reader, path, NULL, &(int){MAX_FILES});
}
