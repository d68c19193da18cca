/* Walks each layer of a stage beside the host. Everything in a layer is an agent's choice: no link
 * is followed, only regular files are opened, and modes and depth stop nothing in silence. Of an
 * overlay only the upper folder is walked, and of the host only what that hides. */
#include "tools/changes/stage_read.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/resource.h>
#include <sys/xattr.h>

#include "broker/compile/decode.h"
#include "broker/launcher/grant/build.h"
#include "broker/shared/layers.h"
#include "proto/io.h"
#include "proto/path.h"
#include "proto/wire.h"

enum {
    MAX_DEPTH = 2048, /* no path that a program can name is deeper */
};

struct reader {
    int set, layers;
    const ChangeSource *source;
    struct grant *grant;
    ChangeSet *out;
    int64_t now_ns;
    struct note_index names; /* loaded at the first need */
    size_t hidden_count, lost_count;

    /* Of the layer in hand. */
    bool is_copy;
    struct note_index seen;
    struct notes seen_next;
};

/* One name, in the layer or on the host. */
struct side {
    int folder; /* that holds it; -1 if there is none */
    const char *name;
    bool exists;
    struct stat status;
};

struct entry {
    const char *path;
    struct side staged, host;
    const struct note *note; /* from the copying, or from an earlier run */
    int depth;
    bool hides;       /* the host's entries here are gone, unless the layer has them */
    bool stirred;     /* a host folder on the way has changed during this run */
    int64_t since_ns; /* when the agent could last see the host's */
    bool host_stays;  /* at or below it, the host has what the set does not delete */
};

static bool is_folder(const struct side *side)
{
    return side->exists && S_ISDIR(side->status.st_mode);
}

static int look(struct side *side)
{
    side->exists = side->folder >= 0 &&
                   fstatat(side->folder, side->name, &side->status, AT_SYMLINK_NOFOLLOW) == 0;
    return side->exists || side->folder < 0 || errno == ENOENT ? 0 : -1;
}

static bool changed_since(const struct side *side, int64_t since_ns)
{
    return side->exists && changed_after(&side->status, since_ns);
}

static bool is_hidden(const struct reader *reader, const struct entry *entry)
{
    const struct side *staged = &entry->staged, *host = &entry->host;
    bool as_folder = is_folder(staged) || is_folder(host);
    bool as_file = (staged->exists && !is_folder(staged)) || (host->exists && !is_folder(host));

    return (as_folder && guard_path(reader->grant, entry->path, true).kind == GUARD_DENY) ||
           (as_file && guard_path(reader->grant, entry->path, false).kind == GUARD_DENY);
}

static void lose(struct reader *reader, struct entry *entry, const char *why)
{
    entry->host_stays = true;
    if (!is_hidden(reader, entry) && !reader->lost_count++)
        changes_gap(reader->out, "%.1000s is left out: %s", entry->path, why);
}

/* What left the host, or came with a folder that was moved, has no new ctime to show for it. */
static bool differs_from_start(struct reader *reader, const struct entry *entry)
{
    AUTO_FREE char *parent = path_parent(entry->path);

    if (!reader->names.slots && note_index_load(&reader->names, reader->layers, LAYERS_NAMES) < 0)
        return true;
    const struct note *name = note_index_find(&reader->names, entry->path);
    if (!entry->host.exists)
        return name != NULL;
    if (!name)
        return guard_looks_below(reader->grant, parent);
    return !is_folder(&entry->host) && name->value != entry->host.status.st_ino;
}

static bool has_raced(struct reader *reader, const struct entry *entry)
{
    if (changed_since(&entry->host, entry->since_ns) || entry->host_stays)
        return true;
    if (entry->host.exists ? reader->is_copy && !entry->note
                           : entry->note && entry->note->value > SIGNATURE_ABSENT)
        return true;
    return entry->stirred && entry->depth && differs_from_start(reader, entry);
}

/* The agent may have closed its own file or folder. Returns true if its mode must be put back. */
static bool open_up(const struct side *side, mode_t needed)
{
    return side->exists && (side->status.st_mode & needed) != needed &&
           fchmodat(side->folder, side->name, (side->status.st_mode & 07777) | needed, 0) == 0;
}

static int close_up(const struct side *side)
{
    return fchmodat(side->folder, side->name, side->status.st_mode & 07777, 0);
}

static int capture(int set, const struct side *side, FileState **state)
{
    if (side->exists)
        return changes_capture(set, side->folder, side->name, CHANGES_MAX_FILE, state);
    *state = changes_state(FILE_TYPE(ABSENT));
    return 0;
}

static int capture_both(int set, const struct entry *entry, FileState **before, FileState **after)
{
    const struct side *staged = &entry->staged;
    bool opened = S_ISREG(staged->status.st_mode) && open_up(staged, S_IRUSR);
    int result = capture(set, staged, after);

    if (opened && close_up(staged) < 0)
        return -1;
    if (result < 0 || capture(set, &entry->host, before) < 0)
        return -1;
    (*after)->mode = staged->exists ? staged->status.st_mode & 07777 : 0;
    return 0;
}

/* Only hashed, so that what was copied up and left as it is takes no more space. */
static bool has_same_contents(const struct entry *entry)
{
    const struct stat *staged = &entry->staged.status, *host = &entry->host.status;
    AUTO_MESSAGE FileState *before = NULL, *after = NULL;

    return entry->staged.exists && entry->host.exists && staged->st_mode == host->st_mode &&
           (S_ISDIR(host->st_mode) ||
            (staged->st_size == host->st_size && capture_both(-1, entry, &before, &after) == 0 &&
             changes_same(before, after)));
}

/* Returns whether the layer's entry differs from the host's. */
static bool report(struct reader *reader, struct entry *entry)
{
    AUTO_MESSAGE FileState *before = NULL, *after = NULL;

    if (!entry->staged.exists && !entry->host.exists)
        return false;
    if (is_hidden(reader, entry)) {
        entry->host_stays = entry->host.exists;
        reader->hidden_count += entry->staged.exists && !is_folder(&entry->staged);
        return true;
    }
    if (has_same_contents(entry))
        return false;
    if (entry->host_stays && !entry->staged.exists)
        return true; /* a folder that cannot be emptied */
    if (capture_both(reader->set, entry, &before, &after) < 0) {
        lose(reader, entry, strerror(errno));
        return true;
    }
    Change *change =
        changes_add(reader->out, entry->path, take_pointer(&before), take_pointer(&after));
    if (change)
        change->raced = has_raced(reader, entry);
    return change != NULL;
}

static int open_folder(const struct side *side)
{
    return openat(side->folder, side->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* The overlay lets no process set an attribute of this name through it. */
static bool is_opaque(int folder)
{
    char value = 0;
    return fgetxattr(folder, "user.overlay.opaque", &value, 1) == 1 && value == 'y';
}

static void read_entry(struct reader *reader, struct entry *entry);

static void read_child(struct reader *reader, struct entry *parent, int staged, int host,
                       const char *name)
{
    AUTO_FREE char *path = path_join(parent->path, name);
    struct entry child = {
        .path = path,
        .staged = {staged, name},
        .host = {host, name},
        .depth = parent->depth + 1,
        .hides = parent->hides,
        .stirred = parent->stirred || changed_since(&parent->host, reader->source->started_ns),
        .since_ns = parent->hides ? parent->since_ns : reader->source->started_ns,
    };

    read_entry(reader, &child);
    parent->host_stays |= parent->hides && child.host_stays && !is_folder(&parent->staged);
}

static int read_children(struct reader *reader, struct entry *entry)
{
    AUTO_CLOSE int staged = is_folder(&entry->staged) ? open_folder(&entry->staged) : -1;
    AUTO_LIST struct list staged_names = {0}, host_names = {0};
    struct stat status;

    if (is_folder(&entry->staged) && (staged < 0 || folder_list(staged, &staged_names) < 0))
        return -1;
    entry->hides |= staged < 0 || (!reader->is_copy && entry->depth && is_opaque(staged));
    AUTO_CLOSE int host = is_folder(&entry->host)
                              ? openat(entry->host.folder, entry->host.name,
                                       O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
                              : -1;
    if (is_folder(&entry->host) && host < 0)
        return -1;
    /* What could not be listed was not copied either. */
    if (host >= 0 && (entry->hides || reader->is_copy) && folder_list(host, &host_names) < 0 &&
        (entry->hides || errno != EACCES))
        return -1;

    for (size_t i = 0; i < staged_names.count; i++)
        read_child(reader, entry, staged, host, staged_names.items[i]);
    for (size_t i = 0; i < host_names.count; i++)
        if (staged < 0 || fstatat(staged, host_names.items[i], &status, AT_SYMLINK_NOFOLLOW) < 0)
            read_child(reader, entry, staged, host, host_names.items[i]);
    return 0;
}

static void read_below(struct reader *reader, struct entry *entry)
{
    if (entry->depth >= MAX_DEPTH) {
        lose(reader, entry, "what is in it lies more than 2048 folders deep");
        entry->host_stays = entry->host.exists;
        return;
    }
    bool opened = is_folder(&entry->staged) && open_up(&entry->staged, S_IRUSR | S_IXUSR);
    if (read_children(reader, entry) < 0)
        lose(reader, entry, strerror(errno));
    if (opened && close_up(&entry->staged) < 0)
        lose(reader, entry, strerror(errno));
}

static void read_entry(struct reader *reader, struct entry *entry)
{
    struct side *staged = &entry->staged;
    size_t reported = reader->out->n_changes;

    if (look(staged) < 0 || look(&entry->host) < 0) {
        lose(reader, entry, strerror(errno));
        return;
    }
    if (!reader->is_copy && S_ISCHR(staged->status.st_mode) && !staged->status.st_rdev)
        staged->exists = false; /* a whiteout */
    const struct note *note = entry->note = note_index_find(&reader->seen, entry->path);
    if (reader->is_copy && !staged->exists && !note && !entry->hides)
        return; /* the host has made it since the copy */
    if (note && note->since_ns)
        entry->since_ns = note->since_ns;

    /* What was the same as the host's, and is untouched since, is no change of the agent's. */
    uint64_t signature = staged->exists ? note_signature(&staged->status) : SIGNATURE_ABSENT;
    bool untouched = note && note->value == signature;
    if (untouched && !is_folder(staged)) {
        entry->host_stays = entry->host.exists;
        notes_add(&reader->seen_next, entry->path, signature, note->since_ns);
        return;
    }
    if (is_folder(staged) || is_folder(&entry->host))
        read_below(reader, entry);
    /* A folder is needed for what the agent put in it, even if the host has removed its own. */
    untouched &= is_folder(&entry->host) || reader->out->n_changes == reported;
    bool differs = !untouched && report(reader, entry);

    int64_t since_ns = is_folder(staged) ? entry->hides ? entry->since_ns : 0
                       : differs         ? entry->since_ns
                                         : reader->now_ns;
    notes_add(&reader->seen_next, entry->path, differs ? 0 : signature, since_ns);
}

static int read_layer(struct reader *reader, size_t number, const Portero__StageLayout__Root *root,
                      struct fault *fault)
{
    AUTO_FREE char *name = xformat("%zu", number), *parent = path_parent(root->path);
    AUTO_CLOSE int layer = open_folder(&(struct side){.folder = reader->layers, .name = name});

    if (layer < 0 || note_index_load(&reader->seen, layer, LAYER_SEEN) < 0)
        return fail_errno(fault, "cannot read the stage of %s", root->path);
    AUTO_CLOSE int host = open_resolved(AT_FDCWD, parent, O_PATH, 0, RESOLVE_NO_SYMLINKS);
    struct entry top = {
        .path = root->path,
        .staged = {layer, root->is_copy ? LAYER_COPY : LAYER_UPPER},
        .host = {host, root->path[1] ? path_name(root->path) : "."},
        .since_ns = reader->source->started_ns,
    };
    int result = look(&top.staged) == 0 && (top.staged.exists || !reader->source->staged) ? 0 : -1;

    reader->is_copy = root->is_copy;
    if (result == 0) {
        top.stirred = look(&top.host) < 0 || !top.host.exists;
        read_entry(reader, &top);
        /* Only a later run reads it. */
        if (*reader->source->stage_name)
            result = replace_file(layer, LAYER_SEEN, reader->seen_next.items,
                                  reader->seen_next.count * sizeof(struct note), 0600);
    }
    if (result < 0)
        fault_set(fault, errno, "cannot read the stage of %s", root->path);
    note_index_free(&reader->seen);
    notes_free(&reader->seen_next);
    return result;
}

/* The walk holds two for each level. If they run out all the same, the set says so. */
static void raise_descriptor_limit(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

int stage_read(int set_folder, const ChangeSource *source, const ChangeSet *earlier UNUSED,
               ChangeSet *out, struct fault *fault)
{
    AUTO_CLOSE int layers =
        open_folder(&(struct side){.folder = set_folder, .name = LAYERS_FOLDER});
    AUTO_MESSAGE StageLayout *layout = layers < 0 ? NULL : layers_read_layout(layers);
    struct reader reader = {.set = set_folder,
                            .layers = layers,
                            .source = source,
                            .out = out,
                            .now_ns = clock_file_ns() - 1};

    if (!layout)
        return errno == ENOENT ? 0 : fail_errno(fault, "cannot read the stage's layout");
    int result = grant_decode(&reader.grant, source->grant, fault);
    raise_descriptor_limit();
    for (size_t i = 0; result == 0 && i < layout->n_roots; i++)
        result = *layout->roots[i]->path ? read_layer(&reader, i, layout->roots[i], fault) : 0;
    if (reader.lost_count > 1)
        changes_gap(out, "%zu more paths are left out", reader.lost_count - 1);
    if (reader.hidden_count)
        changes_gap(out, "%zu files that were written under hidden names are left out",
                    reader.hidden_count);
    note_index_free(&reader.names);
    grant_free(reader.grant);
    return result;
}
