/* Opening, checking and tidying one change set. Its files are the caller's own, but the paths and
 * contents in them are an agent's. */
#include "tools/changes/set.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>

#include "proto/blob.h"
#include "proto/io.h"
#include "proto/path.h"
#include "proto/places.h"

enum {
    RETRY_MS = 1
};

void set_close(struct set *set)
{
    close_fd(&set->folder);
    free(take_pointer(&set->id));
    wire_free(&set->source);
    wire_free(&set->list);
}

bool source_covers(const ChangeSource *source, const char *path)
{
    for (size_t i = 0; i < source->n_scopes; i++)
        if (*source->scopes[i] == '/' && path_below(path, source->scopes[i]))
            return true;
    return false;
}

bool changes_are_sound(const ChangeSource *source, Change *const *changes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const Change *change = changes[i];
        AUTO_FREE char *clean = *change->path == '/' ? path_clean(xstrdup(change->path)) : NULL;
        if (!change->before || !change->after || !clean || !equal(clean, change->path) ||
            !source_covers(source, clean))
            return false;
    }
    return true;
}

static int unreadable(const struct set *set, const char *name, struct fault *fault)
{
    return fail_errno(fault, "cannot read " CHANGES_FOLDER "/%s/%s in the state folder", set->id,
                      name);
}

int set_reload(struct set *set, struct fault *fault)
{
    wire_free(&set->list);
    ChangeSet *list = set->list =
        sets_read(set->folder, SET_FILE, &portero__change_set__descriptor);
    if (!list)
        return errno == ENOENT ? 0 : unreadable(set, SET_FILE, fault);

    /* changes_append() counts on the spare room that APPEND leaves, and unpacking leaves none. */
    AUTO_FREE Change **exact = take_pointer(&list->changes);
    size_t count = list->n_changes;
    for (list->n_changes = 0; list->n_changes < count;) {
        Change *change = exact[list->n_changes];
        *APPEND(list->changes, list->n_changes) = change;
    }
    /* The set of a stage's earlier run may have had other scopes, and is only compared with. */
    if (equal(list->run, set->source->run) && !changes_are_sound(set->source, list->changes, count))
        return errno = EBADMSG, unreadable(set, SET_FILE, fault);
    for (size_t i = 0; i < count; i++)
        if (!list->changes[i]->before || !list->changes[i]->after)
            return errno = EBADMSG, unreadable(set, SET_FILE, fault);
    changes_sort(list->changes, count);
    return 0;
}

int set_open(struct set *set, const char *id, int patience_ms, struct fault *fault)
{
    int64_t deadline = clock_steady_ms() + patience_ms;

    set->id = xstrdup(id);
    while ((set->folder = sets_lock(set->changes, id)) < 0 && errno == EWOULDBLOCK &&
           clock_steady_ms() < deadline)
        poll(NULL, 0, RETRY_MS);
    if (set->folder < 0 && errno == EWOULDBLOCK) {
        fault_set(fault, 0,
                  "the changes of %s are in use by a run or another command; try again "
                  "when that has ended",
                  id);
        fault->code = EWOULDBLOCK;
        return -1;
    }
    if (set->folder < 0)
        return unreadable(set, "", fault);
    if (!(set->source = sets_read(set->folder, "source", &portero__change_source__descriptor)))
        return unreadable(set, "source", fault);
    return set_reload(set, fault);
}

int set_write(int folder, const char *name, const ProtobufCMessage *message)
{
    AUTO_FREE uint8_t *bytes = xcalloc(protobuf_c_message_get_packed_size(message) + 1, 1);
    return replace_file(folder, name, bytes, protobuf_c_message_pack(message, bytes), 0600);
}

bool set_has(const struct set *set, const char *name)
{
    return faccessat(set->folder, name, F_OK, 0) == 0;
}

int set_mark_pending(const struct set *set, struct fault *fault)
{
    AUTO_CLOSE int pending = place_open_folder(set->changes, CHANGES_PENDING, fault);

    if (pending < 0)
        return -1;
    if ((mknodat(pending, set->id, S_IFREG | 0600, 0) < 0 && errno != EEXIST) || fsync(pending) < 0)
        return fail_errno(fault, "cannot write in the state folder");
    return 0;
}

bool set_stages(const struct set *set, const Change *change)
{
    return set->source->staged || change->held;
}

bool set_is_waiting(const struct set *set)
{
    for (size_t i = 0; set->list && i < set->list->n_changes; i++)
        if (set_stages(set, set->list->changes[i]) && !set->list->changes[i]->applied)
            return true;
    return false;
}

static uint64_t bytes_in(int folder, const char *below)
{
    AUTO_LIST struct list names = {0};
    uint64_t bytes = 0;
    struct stat status;

    sets_names(folder, below, &names);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *name = path_join(below, names.items[i]);
        if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0)
            bytes += (uint64_t)status.st_blocks * 512;
    }
    return bytes;
}

static int write_head(const struct set *set)
{
    Portero__ChangeHead head = PORTERO__CHANGE_HEAD__INIT;

    head.run = set->source->run;
    head.earlier_runs = set->list->earlier_runs;
    head.n_earlier_runs = set->list->n_earlier_runs;
    head.stage_name = set->source->stage_name;
    head.waiting = set_is_waiting(set);
    head.kept_bytes = bytes_in(set->folder, "objects") + bytes_in(set->folder, ".");
    head.time_ns = clock_wall_ns();
    return set_write(set->folder, SET_HEAD_FILE, &head.base);
}

int set_tidy(struct set *set, struct fault *fault)
{
    AUTO_FREE char *marker = path_join(CHANGES_PENDING, set->id);
    bool waiting = set_is_waiting(set), unrecorded = set_has(set, "unrecorded");
    bool empty = !set->list || !(set->list->n_changes || set->list->n_gaps || unrecorded);

    if ((!waiting && changes_remove_tree(set->folder, "layers") < 0) ||
        (empty ? changes_remove_tree(set->changes, set->id) : write_head(set)) < 0 ||
        (!unrecorded && unlinkat(set->changes, marker, 0) < 0 && errno != ENOENT))
        return fail_errno(fault, "cannot tidy " CHANGES_FOLDER "/%s in the state folder", set->id);
    if (empty || waiting || unrecorded || equal(set->id, set->source->run))
        return 0;
    if (renameat(set->changes, set->id, set->changes, set->source->run) < 0)
        return fail_errno(fault, "cannot free the name %s", set->id);
    free(set->id);
    set->id = xstrdup(set->source->run);
    return 0;
}

static int compare_paths(const char *a, const char *b)
{
    while (*a && *a == *b)
        a++, b++;
    int left = *a == '/' ? 1 : *a ? (uint8_t)*a + 1 : 0;
    int right = *b == '/' ? 1 : *b ? (uint8_t)*b + 1 : 0;
    return left - right;
}

static int compare_changes(const void *left, const void *right)
{
    return compare_paths((*(Change *const *)left)->path, (*(Change *const *)right)->path);
}

void changes_sort(Change **changes, size_t count)
{
    if (count)
        qsort(changes, count, sizeof(Change *), compare_changes);
}

size_t changes_position(Change *const *sorted, size_t count, const char *path)
{
    const Change *key = &(Change){.path = (char *)path};
    Change **found = count ? bsearch(&key, sorted, count, sizeof(Change *), compare_changes) : NULL;

    return found ? (size_t)(found - sorted) : count;
}

Change *changes_find(Change *const *sorted, size_t count, const char *path)
{
    size_t at = changes_position(sorted, count, path);
    return at < count ? sorted[at] : NULL;
}

const char *set_shown_path(const struct set *set, const char *path)
{
    const char *below = path_below(path, set->source->cwd);
    return !below ? path : *below ? below : ".";
}

int set_open_object(const struct set *set, const FileState *state)
{
    AUTO_FREE char *name = changes_object_name(state);
    AUTO_CLOSE int at = openat(set->folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    AUTO_FREE char *path = xformat("/proc/self/fd/%d", at);
    struct stat status;

    if (at < 0 || fstat(at, &status) < 0)
        return -1;
    if (!S_ISREG(status.st_mode))
        return errno = EBADMSG, -1;
    return open(path, O_RDONLY | O_CLOEXEC);
}

int set_read_object(const struct set *set, const FileState *state, struct buf *out)
{
    AUTO_CLOSE int fd = set_open_object(set, state);

    if (fd < 0 || read_all(fd, out) < 0)
        return -1;
    struct blob blob = blob_of(buf_text(out), out->length);
    return memcmp(blob.sha256, state->sha256.data, SHA256_SIZE) == 0 ? 0 : (errno = EBADMSG, -1);
}

const char *state_obstacle(const FileState *state)
{
    if (*state->not_kept)
        return state->not_kept;
    if (TYPE_IS(state, FILE))
        return state->sha256.len == SHA256_SIZE ? NULL : "its contents were not kept";
    if (TYPE_IS(state, SPECIAL))
        return "it is a FIFO, a socket or a device";
    if (TYPE_IS(state, ABSENT) || TYPE_IS(state, FOLDER) || TYPE_IS(state, LINK))
        return NULL;
    return "it was not seen before it changed";
}

void state_replace(FileState **state, const FileState *with)
{
    FileState *copy = changes_state_copy(with);

    wire_free(state);
    *state = copy;
}
