#include "broker/workers/backup/log.h"

#include <fcntl.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/param.h>

#include "broker/policy/guard.h"
#include "broker/policy/match.h"
#include "broker/shared/changes.h"
#include "broker/workers/backup/scopes.h"
#include "proto/io.h"
#include "proto/wire.h"

enum {
    BLOCK = 4096,
    FLUSH_AT = 64 * 1024,
    MAX_VERSION = 4 * 1024 * 1024,    /* of a file that was kept before */
    MAX_LATER_LOG = 64 * 1024 * 1024, /* past this, the log takes only first changes */
    MAX_GAPS = 100,
};

static struct {
    int folder, file;
    const struct grant *grant;
    uint64_t most_bytes, kept_bytes, length;
    struct buf unwritten;
    void *paths; /* of struct logged, for tsearch() */
} book;

static int by_path(const void *a, const void *b)
{
    return strcmp(((const struct logged *)a)->path, ((const struct logged *)b)->path);
}

void log_open(int set_folder, const struct grant *grant, uint64_t most_bytes)
{
    book.folder = set_folder;
    book.grant = grant;
    book.most_bytes = most_bytes;
    book.unwritten = BUF(16 * MIB);
    if ((book.file = openat(set_folder, "log", O_WRONLY | O_APPEND | O_CLOEXEC)) < 0)
        die("cannot open the log of changes: %s", strerror(errno));
}

struct logged *log_find(const char *path)
{
    struct logged **found = tfind(&(struct logged){.path = (char *)path}, &book.paths, by_path);
    return found ? *found : NULL;
}

void log_flush(void)
{
    if (book.unwritten.failed ||
        write_all(book.file, book.unwritten.data, book.unwritten.length) < 0)
        die("cannot write the log of changes: %s", strerror(errno));
    book.length += book.unwritten.length;
    buf_truncate(&book.unwritten, 0);
}

static void append(const Portero__KeptState *entry)
{
    wire_pack(&book.unwritten, &entry->base);
    if (book.unwritten.length >= FLUSH_AT)
        log_flush();
}

static void append_note(Portero__KeptState__Note note, char *path, char *text)
{
    Portero__KeptState entry = PORTERO__KEPT_STATE__INIT;

    entry.note = note;
    entry.path = path;
    entry.text = text;
    append(&entry);
}

static bool is_private(const char *path)
{
    bool found = private_covers(book.grant, path);

    for (size_t i = 0; i < book.grant->entry_count; i++)
        found |= book.grant->entries[i].jail && private_covers(book.grant->entries[i].jail, path);
    return found;
}

/* Why a file's contents must not be read, or NULL. */
static const char *withheld_because(const char *path)
{
    if (guard_path(book.grant, path, false).kind == GUARD_DENY)
        return "it is hidden";
    return is_private(path) ? "it is private" : NULL;
}

static void append_state(char *path, int64_t time_ns, FileState *state)
{
    Portero__KeptState entry = PORTERO__KEPT_STATE__INIT;

    entry.time_ns = time_ns;
    entry.path = path;
    entry.state = state;
    entry.withheld = withheld_because(path) != NULL;
    append(&entry);
}

static void append_missed(struct logged *logged)
{
    FileState unknown = PORTERO__FILE_STATE__INIT;

    unknown.type = FILE_TYPE(UNKNOWN);
    unknown.not_kept = "that version of it was not kept";
    if (logged->missed_ns)
        append_state(logged->path, logged->missed_ns, &unknown);
    logged->missed_ns = 0;
}

static struct logged *add(const char *path, int64_t time_ns, FileState *state)
{
    struct logged *logged = log_find(path);

    if (logged && book.length > MAX_LATER_LOG) {
        logged->missed_ns = time_ns;
        return logged;
    }
    if (!logged) {
        logged = xcalloc(1, sizeof(*logged));
        logged->path = xstrdup(path);
        logged->was_absent = state->type == FILE_TYPE(ABSENT);
        if (!tsearch(logged, &book.paths, by_path))
            die("out of memory");
    }
    append_missed(logged);
    append_state(logged->path, time_ns, state);
    return logged;
}

struct logged *log_absent(const char *path, int64_t time_ns)
{
    return scopes_find(path) ? add(path, time_ns, &(FileState)PORTERO__FILE_STATE__INIT) : NULL;
}

static struct logged *add_unknown(const char *path, int64_t time_ns)
{
    FileState unknown = PORTERO__FILE_STATE__INIT;

    unknown.type = FILE_TYPE(UNKNOWN);
    unknown.not_kept = "it was not seen before it changed";
    return add(path, time_ns, &unknown);
}

/* Later versions leave half of the bound to the first ones, which a whole undo needs. */
static uint64_t room_for(const char *path)
{
    bool is_later = log_find(path);
    uint64_t most = is_later ? book.most_bytes / 2 : book.most_bytes;
    uint64_t room = most - MIN(most, book.kept_bytes);

    return MIN(room, is_later ? MAX_VERSION : CHANGES_MAX_FILE);
}

static FileState *capture(const char *path, int parent, const char *name)
{
    const struct tree *tree = scopes_find(path);
    const char *reason = withheld_because(path);
    uint64_t room = reason ? 0 : room_for(path);
    FileState *state;

    if (changes_capture(book.folder, parent, name, room, &state) < 0)
        return NULL;
    state->uid = state->uid == getuid() ? tree->uid : UINT32_MAX;
    state->gid = state->gid == getgid() ? tree->gid : UINT32_MAX;
    if (state->type != FILE_TYPE(FILE))
        return state;
    if (room && state->size <= room) {
        book.kept_bytes += *state->not_kept ? 0 : roundup(state->size, BLOCK);
        return state;
    }
    if (*state->not_kept)
        free(state->not_kept);
    state->not_kept = xstrdup(reason            ? reason
                              : book.most_bytes ? "it did not fit within the bound on kept contents"
                                                : "keeping contents was turned off");
    return state;
}

/* A mount point cannot be removed or replaced, and one that can be written is a scope of its own.
 */
static bool is_overmount(int parent, const char *name)
{
    AUTO_CLOSE int at = *name ? openat(parent, name, O_PATH | O_NOFOLLOW | O_CLOEXEC) : -1;
    return at >= 0 && mount_is_root(at);
}

struct logged *log_keep(const char *path, int64_t time_ns)
{
    const char *name;
    AUTO_CLOSE int parent = scopes_open_parent(path, &name);

    if (parent < 0 && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP))
        return log_absent(path, time_ns);
    /* The launcher writes git's settings through theirs. */
    if (parent >= 0 && is_overmount(parent, name) &&
        !(starts_with(name, "config") && strstr(path, ".git/") &&
          guard_path(book.grant, path, false).kind == GUARD_PROTECT))
        return NULL;
    AUTO_MESSAGE FileState *state = parent < 0 ? NULL : capture(path, parent, name);
    if (state)
        return add(path, time_ns, state);
    /* The capsule, whose rights this process has, meets the same error. */
    return errno == EACCES || errno == ENAMETOOLONG ? NULL : add_unknown(path, time_ns);
}

/* A path that is not in the log was out of reach when the broker first told of it. */
struct logged *log_missed(const char *path, int64_t time_ns)
{
    struct logged *logged = log_find(path);
    const char *name;

    if (logged) {
        logged->missed_ns = MAX(logged->missed_ns, time_ns);
        return logged;
    }
    AUTO_CLOSE int parent = scopes_open_parent(path, &name);
    return parent < 0 || is_overmount(parent, name) ? NULL : add_unknown(path, time_ns);
}

void log_gap(const char *format, ...)
{
    static size_t count;
    char text[2 * KIB];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    if (count++ < MAX_GAPS)
        append_note(PORTERO__KEPT_STATE__NOTE__GAP, "", text);
}

static void conclude(const void *node, VISIT visit, int depth UNUSED)
{
    struct logged *logged = *(struct logged *const *)node;

    if (visit != postorder && visit != leaf)
        return;
    append_missed(logged);
    if (logged->seen > logged->expected)
        append_note(PORTERO__KEPT_STATE__NOTE__RACED, logged->path, "");
}

void log_complete(void)
{
    twalk(book.paths, conclude);
    append_note(PORTERO__KEPT_STATE__NOTE__COMPLETE, "", "");
    log_flush();
}
