#include "tools/sets.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "proto/io.h"
#include "proto/path.h"
#include "proto/places.h"
#include "proto/spawn.h"
#include "proto/surroundings.h"
#include "proto/wire.h"
#include "tools/commands.h"

#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

int sets_open(void)
{
    AUTO_FREE char *state = place_state(&(struct fault){0});
    AUTO_FREE char *path = state ? path_join(state, CHANGES_FOLDER) : NULL;
    AUTO_CLOSE int changes = path ? open(path, FOLDER_FLAGS) : -1;
    struct stat status;

    /* Another user's plans must not be carried out with this one's rights. */
    return changes >= 0 && fstat(changes, &status) == 0 && status.st_uid == geteuid()
               ? take_fd(&changes)
               : -1;
}

void sets_names(int changes, const char *folder, struct list *names)
{
    struct dirent **entries = NULL;
    int count = changes < 0 ? 0 : scandirat(changes, folder, &entries, NULL, NULL);

    for (int i = 0; i < count; i++) {
        AUTO_FREE struct dirent *entry = entries[i];
        if (!equal(entry->d_name, ".") && !equal(entry->d_name, ".."))
            list_add(names, entry->d_name);
    }
    free(entries);
}

void *sets_read(int folder, const char *name, const ProtobufCMessageDescriptor *type)
{
    AUTO_BUF struct buf bytes = BUF(2048 * MIB - 1);

    if (read_file(folder, name, &bytes) < 0)
        return NULL;
    void *message = protobuf_c_message_unpack(type, NULL, bytes.length, bytes.data);
    if (!message)
        errno = EBADMSG;
    return message;
}

int sets_lock(int changes, const char *id)
{
    AUTO_CLOSE int folder = openat(changes, id, FOLDER_FLAGS);
    struct stat held, named;

    if (folder < 0 || flock(folder, LOCK_EX | LOCK_NB) < 0 || fstat(folder, &held) < 0 ||
        fstatat(changes, id, &named, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    if (held.st_ino != named.st_ino) /* its last holder renamed or removed it */
        return errno = EWOULDBLOCK, -1;
    return take_fd(&folder);
}

static int compare_heads(const void *left, const void *right)
{
    int64_t a = ((const struct set_head *)left)->head->time_ns;
    int64_t b = ((const struct set_head *)right)->head->time_ns;
    return (a > b) - (a < b);
}

static Portero__ChangeHead *read_head(int changes, const char *id)
{
    AUTO_FREE char *name = path_join(id, SET_HEAD_FILE);
    return sets_read(changes, name, &portero__change_head__descriptor);
}

void set_heads_read(int changes, struct set_heads *heads)
{
    AUTO_LIST struct list ids = {0};

    sets_names(changes, ".", &ids);
    for (size_t i = 0; i < ids.count; i++) {
        Portero__ChangeHead *head = read_head(changes, ids.items[i]);
        if (head && *head->run)
            *APPEND(heads->items, heads->count) = (struct set_head){xstrdup(ids.items[i]), head};
        else
            wire_free(&head);
    }
    if (heads->count)
        qsort(heads->items, heads->count, sizeof(*heads->items), compare_heads);
}

void set_heads_free(struct set_heads *heads)
{
    for (size_t i = 0; i < heads->count; i++) {
        free(heads->items[i].id);
        wire_free(&heads->items[i].head);
    }
    free(heads->items);
}

/* 1 if it went. The head is read again under the lock, as the set may have changed since. */
static int drop(int changes, const struct set_head *set, bool dry_run)
{
    AUTO_FREE char *marker = path_join(CHANGES_PENDING, set->id);
    AUTO_CLOSE int folder = sets_lock(changes, set->id);
    AUTO_MESSAGE Portero__ChangeHead *head = folder < 0 ? NULL : read_head(changes, set->id);

    if (!head || head->waiting || head->time_ns != set->head->time_ns ||
        faccessat(changes, marker, F_OK, 0) == 0)
        return 0;
    if (dry_run)
        return 1;
    /* The bulk goes first, so that a set that is half gone is still listed, and dropped again. */
    return changes_remove_tree(folder, "objects") < 0 || changes_remove_tree(changes, set->id) < 0
               ? -1
               : 1;
}

int sets_expire(int changes, struct expiry *expiry, struct fault *fault)
{
    AUTO_HEADS struct set_heads heads = {0};
    uint64_t total = 0;

    set_heads_read(changes, &heads);
    for (size_t i = 0; i < heads.count; i++)
        total += heads.items[i].head->waiting ? 0 : heads.items[i].head->kept_bytes;
    for (size_t i = 0; i < heads.count; i++) {
        const Portero__ChangeHead *head = heads.items[i].head;
        bool over = expiry->most_bytes && total > expiry->most_bytes && i + 1 < heads.count;
        if (head->waiting || !(over || head->time_ns < expiry->before_ns))
            continue;
        int dropped = drop(changes, &heads.items[i], expiry->dry_run);
        if (dropped < 0)
            return fail_errno(fault, "cannot remove what was kept of run %s", head->run);
        expiry->sets += (uint64_t)dropped;
        expiry->bytes += dropped ? head->kept_bytes : 0;
        total -= dropped ? head->kept_bytes : 0;
    }
    return 0;
}

static bool has_abandoned_set(void)
{
    AUTO_CLOSE int changes = sets_open();
    AUTO_LIST struct list ids = {0};

    sets_names(changes, CHANGES_PENDING, &ids);
    for (size_t i = 0; i < ids.count; i++) {
        AUTO_CLOSE int folder = sets_lock(changes, ids.items[i]);
        if (folder >= 0 || errno == ENOENT)
            return true;
    }
    return false;
}

void sets_settle(void)
{
    if (place_is_capsule() || !has_abandoned_set())
        return;
    AUTO_FREE char *path = place_role("changes");
    pid_t child = spawn(&(struct spawn){.path = path,
                                        .argv = (char *[]){path, "settle", NULL},
                                        .environment = environ,
                                        .fds = {-1, -1, STDERR_FILENO},
                                        .fd_count = 3});
    if (child < 0)
        complain("cannot start %s: %s", path, strerror(errno));
    while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;
}

int command_changes(int argc, char **argv)
{
    AUTO_LIST struct list program = {0};

    list_take(&program, place_role("changes"));
    for (int i = 0; i < argc; i++)
        list_add(&program, argv[i]);
    execv(program.items[0], program.items);
    die("cannot start %s: %s", program.items[0], strerror(errno));
}
