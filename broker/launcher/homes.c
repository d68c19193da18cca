/* A mount point in a kept home would outlive its mount as an empty file, so each is noted in a list
 * beside the home. Removing one would unmount it in other capsules too: every run holds a shared
 * lock on the list, and only a run that is alone clears it, as it starts or ends. No capsule can
 * reach the list, but all that is in the home is the agent's. */
#include "broker/launcher/homes.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "proto/io.h"
#include "proto/path.h"
#include "proto/places.h"

struct kept_home {
    char *name;
    int folder, list;
};

static struct kept_home **homes;
static size_t home_count;

/* Only what holds no data: an empty file, an empty folder or a link. */
static void remove_if_bare(int home, const char *path)
{
    AUTO_FREE char *above = path_parent(path);
    AUTO_CLOSE int parent =
        open_resolved(home, above, O_PATH | O_DIRECTORY, 0, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
    struct stat status;

    if (parent >= 0 && fstatat(parent, path_name(path), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        !(S_ISREG(status.st_mode) && status.st_size))
        unlinkat(parent, path_name(path), S_ISDIR(status.st_mode) ? AT_REMOVEDIR : 0);
}

static void clear_if_alone(const struct kept_home *home)
{
    AUTO_BUF struct buf paths = BUF(64 * MIB);

    if (flock(home->list, LOCK_EX | LOCK_NB) < 0 || lseek(home->list, 0, SEEK_SET) < 0 ||
        read_all(home->list, &paths) < 0 || !paths.length)
        return;
    for (size_t at = 0; at < paths.length; at += strlen(buf_text(&paths) + at) + 1)
        remove_if_bare(home->folder, buf_text(&paths) + at);
    if (ftruncate(home->list, 0) < 0)
        complain("cannot clear the list of mount points in the home \"%s\": %s", home->name,
                 strerror(errno));
}

static const struct kept_home *find(const char *name)
{
    for (size_t i = 0; i < home_count; i++)
        if (equal(homes[i]->name, name))
            return homes[i];
    return NULL;
}

int home_open(const char *state, const char *name, struct fault *fault)
{
    if (find(name))
        return find(name)->folder;

    AUTO_FREE char *list_name = xformat(".%s.mounts", name);
    AUTO_CLOSE int top = open(state, O_PATH | O_CLOEXEC);
    AUTO_CLOSE int all = place_open_folder(top, "homes", fault);
    AUTO_CLOSE int folder = all < 0 ? -1 : place_open_folder(all, name, fault);
    if (folder < 0)
        return -1;
    int list = openat(all, list_name, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (list >= 0) {
        struct kept_home *home = *APPEND(homes, home_count) = xcalloc(1, sizeof(*home));
        *home = (struct kept_home){xstrdup(name), take_fd(&folder), list};
        clear_if_alone(home);
        if (flock(list, LOCK_SH) == 0)
            return home->folder;
    }
    return fail(fault, "cannot use homes/%s in the state folder: %s%s", list_name, strerror(errno),
                place_advice(errno));
}

int home_note(const char *name, const char *path)
{
    return write_all(find(name)->list, path, strlen(path) + 1);
}

void homes_close(void)
{
    for (size_t i = 0; i < home_count; i++)
        clear_if_alone(homes[i]);
}
