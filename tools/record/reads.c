/* Names sources as the broker does: see the table in docs/forensics.md. */
#include "tools/record/reads.h"

#include <inttypes.h>
#include <search.h>

#include "proto/path.h"

struct search {
    char *cwd;    /* the run's */
    char *source; /* the one that is sought */
    const Record *attempt;
    uint64_t seq; /* of the read that was found */
    int64_t time_ns;
    struct snapshots *snapshots;
    void *kept; /* a search tree of the names of sources, and of reads */
    uint64_t count;
};

static void search_free(struct search *search)
{
    free(search->cwd);
    free(search->source);
    tdestroy(search->kept, free);
}
#define AUTO_SEARCH __attribute__((cleanup(search_free)))

static char *text_of(ProtobufCBinaryData bytes)
{
    return xstrndup((const char *)bytes.data, bytes.len);
}

static bool note_cwd(void *cwd, const Record *record)
{
    if (record->start && record->start->cwd.len)
        *(char **)cwd = text_of(record->start->cwd);
    return false;
}

char *run_folder(struct reader *reader, const char *run)
{
    char *cwd = NULL;

    reader_query(reader, &(struct query){.run = run, .kind = KIND(START), .limit = 1}, note_cwd,
                 &cwd, &(struct fault){0});
    return cwd;
}

char *read_source_name(const Record *read, const char *cwd)
{
    AUTO_FREE char *tool = text_of(read->tool), *arg = text_of(read->arg);
    AUTO_FREE char *target = text_of(read->target.len ? read->target : read->arg);
    const char *relative = cwd && *target == '/' ? path_below(target, cwd) : NULL;

    if (equal(tool, "fs.read"))
        return xstrdup(relative && *relative ? relative : target);
    if (starts_with(tool, "web."))
        return take_pointer(&target);
    if (starts_with(tool, "db."))
        return xformat("db:%s", target);
    if (equal(tool, "terminal.run"))
        return xformat("terminal:%.200s", arg);
    return starts_with(tool, "mcp.") ? xformat("%s %s", tool, arg) : NULL;
}

static char *permitted_source(const struct search *search, const Record *record)
{
    return outcome_permits(record->outcome) ? read_source_name(record, search->cwd) : NULL;
}

/* Ends the query at a read of the source that is sought. An answer stands for its attempt. */
static bool find_read(void *context, const Record *record)
{
    struct search *search = context;
    AUTO_FREE char *source = permitted_source(search, record);
    uint64_t seq = record->ref ? record->ref : record->seq;

    if (!source || !equal(source, search->source) || seq == search->attempt->seq)
        return true;
    search->seq = seq;
    search->time_ns = record->time_ns;
    return false;
}

int reads_find_last(struct reader *reader, const Record *attempt, uint64_t *seq,
                    struct fault *fault)
{
    AUTO_SEARCH struct search search = {.cwd = run_folder(reader, attempt->run),
                                        .attempt = attempt,
                                        .source = text_of(attempt->trigger->source)};
    struct query earlier = {.run = attempt->run,
                            .kind = KIND(ATTEMPT),
                            .before = attempt->seq,
                            .until_ns = attempt->time_ns + 1,
                            .newest_first = true};

    if (reader_query(reader, &earlier, find_read, &search, fault) < 0)
        return -1;
    *seq = search.seq;
    return 0;
}

bool snapshots_have(const struct snapshots *snapshots, ProtobufCBinaryData sha256)
{
    for (size_t i = 0; sha256.len == SHA256_SIZE && i < snapshots->count; i++)
        if (hash_equal(snapshots->hashes[i], sha256.data))
            return true;
    return false;
}

void snapshots_add(struct snapshots *snapshots, ProtobufCBinaryData sha256)
{
    if (sha256.len == SHA256_SIZE && !snapshots_have(snapshots, sha256))
        *APPEND(snapshots->hashes, snapshots->count) = hash_at(sha256.data);
}

/* After the source's next read, a trigger may name what that gave, so it is only a fallback. */
static bool take_snapshot(void *context, const Record *record)
{
    struct search *search = context;
    AUTO_FREE char *source = text_of(record->trigger->source);
    bool later = search->seq && record->time_ns >= search->time_ns;

    if (!equal(source, search->source) || record->seq == search->attempt->seq)
        return true;
    if (later && search->snapshots->count)
        return false;
    snapshots_add(search->snapshots, record->trigger->sha256);
    search->snapshots->read_again = later ? search->seq : 0;
    return !later;
}

int reads_find_snapshots(struct reader *reader, const Record *read, struct snapshots *snapshots,
                         struct fault *fault)
{
    AUTO_SEARCH struct search search = {
        .cwd = run_folder(reader, read->run), .attempt = read, .snapshots = snapshots};
    struct query later = {.run = read->run, .kind = KIND(ATTEMPT), .after = read->seq};

    if (!(search.source = read_source_name(read, search.cwd)) || !*search.source)
        return 0;
    if (reader_query(reader, &later, find_read, &search, fault) < 0)
        return -1;
    later.kind = KIND(NO_KIND); /* a CAUSE too */
    later.source = search.source;
    later.since_ns = read->time_ns;
    return reader_query(reader, &later, take_snapshot, &search, fault);
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(left, right);
}

static void note_name(struct search *search, char *name)
{
    if (tfind(name, &search->kept, compare_names))
        free(name);
    else if (!tsearch(name, &search->kept, compare_names))
        die("out of memory");
}

static char *name_of_read(uint64_t seq)
{
    return xformat("/#%" PRIu64, seq);
}

static bool note_kept(void *context, const Record *record)
{
    for (size_t i = 0; record->trigger && i <= record->n_candidates; i++) {
        const Portero__Trigger *trigger = i ? record->candidates[i - 1] : record->trigger;
        if (!trigger->hash_only)
            note_name(context, text_of(trigger->source));
    }
    if (record->snapshot_sha256.len)
        note_name(context, name_of_read(record->ref));
    return true;
}

static bool count_unkept(void *context, const Record *record)
{
    struct search *search = context;
    AUTO_FREE char *source = permitted_source(search, record);
    AUTO_FREE char *read = name_of_read(record->ref ? record->ref : record->seq);

    search->count += source && !tfind(source, &search->kept, compare_names) &&
                     !tfind(read, &search->kept, compare_names);
    return true;
}

int reads_count_unkept(struct reader *reader, const char *run, uint64_t *count, struct fault *fault)
{
    AUTO_SEARCH struct search search = {.cwd = run_folder(reader, run)};
    struct query attempts = {.run = run, .kind = KIND(ATTEMPT)};

    if (reader_query(reader, &(struct query){.run = run}, note_kept, &search, fault) < 0 ||
        reader_query(reader, &attempts, count_unkept, &search, fault) < 0)
        return -1;
    *count = search.count;
    return 0;
}
