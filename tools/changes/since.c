/* It trusts the triggers of the run's records, which only explain: a person chooses to act on one.
 */
#include "tools/changes/since.h"

#include <inttypes.h>

#include "broker/query/filter.h"
#include "broker/query/find.h"
#include "proto/path.h"
#include "proto/text.h"
#include "tools/changes/journal.h"

enum {
    MAX_SEQ_DIGITS = 15, /* more are the start of a hash */
    SHOWN_BYTES = 200,
};

struct search {
    const struct query *query;
    bool whole_name;
    Record *first;
    char *namesake; /* another source that the name fits */
};

static char *text_of(ProtobufCBinaryData bytes)
{
    return xstrndup((const char *)bytes.data, bytes.len < SHOWN_BYTES ? bytes.len : SHOWN_BYTES);
}

static bool is_same(ProtobufCBinaryData left, ProtobufCBinaryData right)
{
    return left.len == right.len && (!left.len || memcmp(left.data, right.data, left.len) == 0);
}

/* By time, as that is what undo goes by, and a witnessed attempt may be recorded late. */
static bool consider(void *context, const Record *attempt)
{
    struct search *search = context;
    const struct query *query = search->query;
    const Portero__Trigger *trigger = attempt->trigger;

    if (!trigger || !trigger->basis ||
        (query->sha256.digits && !hash_starts_with(trigger->sha256, &query->sha256)) ||
        (search->whole_name && !is_same(trigger->source, wire_bytes(query->source))))
        return true;
    if (query->source && search->first && !search->namesake &&
        !is_same(trigger->source, search->first->trigger->source))
        search->namesake = text_of(trigger->source);
    if (!search->first || (!search->namesake && attempt->time_ns < search->first->time_ns)) {
        wire_free(&search->first);
        search->first = wire_copy(&attempt->base);
    }
    return true;
}

/* A file below the run's folder is a source by its relative name. */
static char *name_of_file(const struct set *set, const char *text)
{
    AUTO_FREE char *cwd = getcwd(NULL, 0);
    AUTO_FREE char *path =
        path_clean(path_absolute(text, cwd ? cwd : set->source->cwd, getenv("HOME")));
    const char *below = path_below(path, set->source->cwd);

    return xstrdup(below && *below ? below : path);
}

static uint64_t conclude(const struct set *set, const char *text, const struct search *search,
                         struct fault *fault)
{
    const Record *first = search->first;
    AUTO_FREE char *source = first ? text_of(first->trigger->source) : NULL;

    if (first && !search->namesake) {
        AUTO_FREE char *tool = text_of(first->tool), *arg = text_of(first->arg);
        complain("going back to just before attempt %" PRIu64 " (%s %s), the first that %s led to",
                 first->seq, tool, arg, source);
        return first->seq;
    }
    if (first)
        fault_set(fault, 0, "\"%s\" may be %s or %s; give more of the name", text, source,
                  search->namesake);
    else
        fault_set(fault, 0,
                  "no attempt of run %.8s is traced to \"%s\"; `portero log --run %.8s --count-by "
                  "source` lists its sources",
                  set->source->run, text, set->source->run);
    fault->code = EINVAL;
    return 0;
}

uint64_t since_find(const struct set *set, const char *text, struct fault *fault)
{
    uint64_t seq;

    if (strlen(text) <= MAX_SEQ_DIGITS && text_to_number(text, INT64_MAX, &seq) && seq)
        return seq;
    AUTO_READER struct reader *reader = journal_reader(set->source->system, fault);
    AUTO_FREE char *file = name_of_file(set, text);
    /* The most exact reading that finds anything counts. */
    struct query readings[] = {{.source = file}, {.source = text}, {0}, {.source = text}};
    struct search search = {0};
    int result = reader ? 0 : -1;

    hash_start_parse(&readings[2].sha256, text);
    for (size_t i = 0; i < COUNT(readings) && result == 0 && !search.first; i++) {
        struct query *query = &readings[i];
        query->run = set->source->run;
        query->kind = KIND(ATTEMPT);
        search = (struct search){.query = query, .whole_name = i < 2};
        if (query->source || query->sha256.digits)
            result = reader_find(reader, query, ALL_NEWS, consider, &search, fault);
    }
    seq = result < 0 ? 0 : conclude(set, text, &search, fault);
    wire_free(&search.first);
    free(search.namesake);
    return seq;
}
