/* Names sources as the broker does: see the table in docs/forensics.md. */
#include "tools/record/reads.h"

#include <search.h>

#include "proto/path.h"

struct search {
    char *cwd;    /* the run's */
    char *source; /* the one that is sought */
    const Record *attempt;
    uint64_t seq; /* of the read that was found */
    int64_t time_ns;
    struct snapshots *snapshots;
    void *cited; /* a search tree of names */
    uint64_t count;
};

static void search_free(struct search *search)
{
    free(search->cwd);
    free(search->source);
    tdestroy(search->cited, free);
}
#define AUTO_SEARCH __attribute__((cleanup(search_free)))

static char *text_of(ProtobufCBinaryData bytes)
{
    return xstrndup((const char *)bytes.data, bytes.len);
}

static bool note_cwd(void *context, const Record *record)
{
    if (record->start && record->start->cwd.len)
        ((struct search *)context)->cwd = text_of(record->start->cwd);
    return false;
}

static int search_init(struct search *search, struct reader *reader, const char *run,
                       struct fault *fault)
{
    return reader_query(reader, &(struct query){.run = run, .kind = KIND(START), .limit = 1},
                        note_cwd, search, fault);
}

/* The name that a trigger would have for what this attempt read; NULL if its tool reads nothing. */
static char *source_name(const struct search *search, const Record *read)
{
    AUTO_FREE char *tool = text_of(read->tool), *arg = text_of(read->arg);
    AUTO_FREE char *target = text_of(read->target.len ? read->target : read->arg);
    const char *relative = search->cwd && *target == '/' ? path_below(target, search->cwd) : NULL;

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
    return outcome_permits(record->outcome) ? source_name(search, record) : NULL;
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
    AUTO_SEARCH struct search search = {.attempt = attempt,
                                        .source = text_of(attempt->trigger->source)};
    struct query earlier = {.run = attempt->run,
                            .kind = KIND(ATTEMPT),
                            .before = attempt->seq,
                            .until_ns = attempt->time_ns + 1,
                            .newest_first = true};

    if (search_init(&search, reader, attempt->run, fault) < 0 ||
        reader_query(reader, &earlier, find_read, &search, fault) < 0)
        return -1;
    *seq = search.seq;
    return 0;
}

void snapshots_add(struct snapshots *snapshots, ProtobufCBinaryData sha256)
{
    if (sha256.len != SHA256_SIZE)
        return;
    for (size_t i = 0; i < snapshots->count; i++)
        if (hash_equal(snapshots->hashes[i], sha256.data))
            return;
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
    AUTO_SEARCH struct search search = {.attempt = read, .snapshots = snapshots};
    struct query later = {.run = read->run, .kind = KIND(ATTEMPT), .after = read->seq};

    if (search_init(&search, reader, read->run, fault) < 0)
        return -1;
    if (!(search.source = source_name(&search, read)) || !*search.source)
        return 0;
    if (reader_query(reader, &later, find_read, &search, fault) < 0)
        return -1;
    later.source = search.source;
    later.since_ns = read->time_ns;
    return reader_query(reader, &later, take_snapshot, &search, fault);
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(left, right);
}

static bool note_cited(void *context, const Record *record)
{
    struct search *search = context;

    for (size_t i = 0; record->trigger && i <= record->n_candidates; i++) {
        AUTO_FREE char *name = text_of((i ? record->candidates[i - 1] : record->trigger)->source);
        if (!tfind(name, &search->cited, compare_names) &&
            !tsearch(take_pointer(&name), &search->cited, compare_names))
            die("out of memory");
    }
    return true;
}

static bool count_unkept(void *context, const Record *record)
{
    struct search *search = context;
    AUTO_FREE char *source = permitted_source(search, record);

    search->count += source && !tfind(source, &search->cited, compare_names);
    return true;
}

int reads_count_unkept(struct reader *reader, const char *run, uint64_t *count, struct fault *fault)
{
    AUTO_SEARCH struct search search = {0};
    struct query attempts = {.run = run, .kind = KIND(ATTEMPT)};

    if (search_init(&search, reader, run, fault) < 0 ||
        reader_query(reader, &attempts, note_cited, &search, fault) < 0 ||
        reader_query(reader, &attempts, count_unkept, &search, fault) < 0)
        return -1;
    *count = search.count;
    return 0;
}
