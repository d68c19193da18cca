#include "tools/changes/journal.h"

#include <fcntl.h>
#include <inttypes.h>

#include "broker/query/remote.h"
#include "broker/shared/leak.h"
#include "broker/shared/marks.h"
#include "proto/surroundings.h"

#define OWED_FILE "unrecorded"
#define SECOND_NS INT64_C(1000000000)

typedef Portero__ChangeList ChangeList;
typedef Portero__ChangeList__File ListedFile;
typedef Portero__ChangeList__Path ListedPath;

enum {
    RECORD_BYTES = 128 * 1024, /* of paths; the system broker takes requests of up to 512 KiB */
    PATH_OVERHEAD = 128,
    MAX_LISTED_PATH = 8192,
};

/* Asked first, because the client ends the process if nothing listens. */
static int reach_daemon(struct fault *fault)
{
    static bool reached;
    AUTO_FREE char *path = xformat("%s" QUERY_SUFFIX, daemon_socket_path());
    AUTO_CLOSE int probe = reached ? -1 : daemon_dial(path);

    if (!reached && probe < 0)
        return fail_errno(fault, "cannot reach the system broker, which has this run, at %s", path);
    remote_survive_loss();
    reached = true;
    return 0;
}

struct reader *journal_reader(bool system, struct fault *fault)
{
    AUTO_FREE char *state = place_state(fault);

    if (!state || (system && reach_daemon(fault) < 0))
        return NULL;
    remote_choose(system);
    return reader_open(state, false, fault);
}

struct latest {
    char *agent;
    int64_t time_ns;
};

static bool note_latest(void *context, const Record *record)
{
    struct latest *latest = context;

    if (record->changes)
        return true;
    /* The writes that follow an open are not on record. */
    if (!latest->time_ns)
        latest->time_ns = record->time_ns + (record->kind == KIND(END) ? 0 : SECOND_NS);
    if (!*record->parent)
        latest->agent = xstrdup(record->agent);
    return !latest->agent;
}

static struct latest find_latest(const struct set *set)
{
    struct query newest = {.run = set->source->run, .newest_first = true};
    struct latest latest = {0};
    struct fault ignored; /* appending says what is wrong with the store */
    AUTO_READER struct reader *reader = journal_reader(set->source->system, &ignored);

    if (reader)
        reader_query(reader, &newest, note_latest, &latest, &ignored);
    return latest;
}

int64_t journal_end_time(const struct set *set)
{
    struct latest latest = find_latest(set);

    free(latest.agent);
    return latest.time_ns;
}

int64_t journal_time_of(const struct set *set, uint64_t seq, struct fault *fault)
{
    AUTO_READER struct reader *reader = journal_reader(set->source->system, fault);
    AUTO_MESSAGE Record *record = reader ? reader_get(reader, seq, fault) : NULL;

    if (record && !equal(record->run, set->source->run))
        return fail(fault,
                    "record %" PRIu64 " is not of run %s; `portero log --run %.8s` lists those",
                    seq, set->source->run, set->source->run);
    return record ? record->time_ns : -1;
}

static int append(const struct set *set, Record *const *records, size_t count, struct fault *fault)
{
    AUTO_FREE char *agent = set->source->system ? NULL : find_latest(set).agent;
    AUTO_FREE char *state = place_state(fault);
    int result = state && !(set->source->system && reach_daemon(fault) < 0) ? 0 : -1;

    for (size_t i = 0; i < count && result == 0; i++) {
        Record record = *records[i];
        record.run = set->source->run;
        records[i]->time_ns = clock_wall_ns();
        records[i]->changes->uid = geteuid();
        records[i]->changes->staged = set->source->staged;
        if (set->source->system) {
            result = remote_append(&record, fault);
            records[i]->seq = record.seq;
        } else {
            records[i]->run = xstrdup(record.run);
            records[i]->agent = xstrdup(agent ? agent : "");
        }
    }
    if (result < 0 || set->source->system)
        return result;
    struct store *store = store_open(state, fault);
    result = store ? store_append(store, records, count, NULL, 0, fault) : -1;
    store_close(store);
    return result;
}

static Record *new_record(Portero__Record__Kind kind, uint64_t count)
{
    Record *record = xcalloc(1, sizeof(*record));

    portero__record__init(record);
    record->kind = kind;
    record->changes = xcalloc(1, sizeof(*record->changes));
    portero__change_list__init(record->changes);
    record->changes->count = count;
    return record;
}

static ProtobufCBinaryData copy_bytes(const void *bytes, size_t length)
{
    return (ProtobufCBinaryData){length, length ? memcpy(xcalloc(length, 1), bytes, length) : NULL};
}

static ListedFile *list_file(const FileState *state)
{
    static const char *const names[] = {"", "file", "folder", "link", "special"};

    if (TYPE_IS(state, ABSENT))
        return NULL;
    ListedFile *file = xcalloc(1, sizeof(*file));
    portero__change_list__file__init(file);
    file->type = xstrdup((size_t)state->type < COUNT(names) ? names[state->type] : "unknown");
    file->mode = state->mode;
    file->size = state->size;
    file->sha256 =
        TYPE_IS(state, LINK)
            ? copy_bytes(blob_of(state->target, strlen(state->target)).sha256, SHA256_SIZE)
            : copy_bytes(state->sha256.data, state->sha256.len);
    return file;
}

/* A key in a file's name is masked, as in every other record. */
static void mask(void *bytes, size_t length)
{
    static struct leak_rules *rules;

    if (!rules) {
        AUTO_FREE char *state = place_state(&(struct fault){0});
        AUTO_FREE char *marks = xformat("%s/" MARKS_FILE, state ? state : "");
        rules = leak_rules_new(open(marks, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    }
    leak_mask(rules, bytes, length, true);
}

static ListedPath *list_path(const Change *change)
{
    ListedPath *path = xcalloc(1, sizeof(*path));

    portero__change_list__path__init(path);
    path->path = copy_bytes(change->path, strlen(change->path));
    mask(path->path.data, path->path.len);
    path->path.len = path->path.len < MAX_LISTED_PATH ? path->path.len : MAX_LISTED_PATH;
    path->before = list_file(change->before);
    path->after = list_file(change->after);
    path->guarded = change->guarded;
    return path;
}

uint64_t journal_list(const struct set *set, Portero__Record__Kind kind, Change *const *changes,
                      size_t count, uint64_t since, struct fault *fault)
{
    AUTO_FREE Record **records = NULL;
    size_t record_count = 0, at = 0;

    do {
        ChangeList *list = (*APPEND(records, record_count) = new_record(kind, count))->changes;
        list->first = at;
        list->since = since;
        for (size_t bytes = 0; at < count && bytes < RECORD_BYTES; at++) {
            ListedPath *path = *APPEND(list->paths, list->n_paths) = list_path(changes[at]);
            bytes += path->path.len + PATH_OVERHEAD;
        }
    } while (at < count);
    uint64_t seq = append(set, records, record_count, fault) < 0 ? 0 : records[0]->seq;
    for (size_t i = 0; i < record_count; i++)
        wire_free(&records[i]);
    return seq;
}

int journal_owe(const struct set *set, Portero__Record__Kind kind, uint64_t ref, uint64_t count,
                const char *error)
{
    AUTO_MESSAGE Record *record = new_record(kind, count);

    if ((record->ref = ref)) {
        record->result = xcalloc(1, sizeof(*record->result));
        portero__result__init(record->result);
        record->result->status = *error != '\0';
        record->result->error = xstrdup(error);
        mask(record->result->error, strlen(error));
    }
    return set_write(set->folder, OWED_FILE, &record->base);
}

static uint64_t record_set(const struct set *set, struct fault *fault)
{
    AUTO_FREE Change **changes = NULL;
    size_t count = 0;

    for (size_t i = 0; i < set->list->n_changes; i++)
        if (!changes_same(set->list->changes[i]->before, set->list->changes[i]->after))
            *APPEND(changes, count) = set->list->changes[i];
    return journal_list(set, KIND(CHANGES), changes, count, 0, fault);
}

int journal_flush(const struct set *set, struct fault *fault)
{
    AUTO_MESSAGE Record *owed = sets_read(set->folder, OWED_FILE, &portero__record__descriptor);

    if (!owed && errno == ENOENT)
        return 0;
    if (!owed || !owed->changes)
        return fail(fault, "cannot read " CHANGES_FOLDER "/%s/" OWED_FILE " in the state folder",
                    set->id);
    if (owed->kind == KIND(CHANGES) && set->list ? !record_set(set, fault)
                                                 : append(set, &owed, 1, fault) < 0)
        return -1;
    if (unlinkat(set->folder, OWED_FILE, 0) < 0)
        return fail_errno(fault, "cannot write in the state folder");
    return 0;
}
