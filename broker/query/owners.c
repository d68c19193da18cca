#include "broker/query/owners.h"

#include <search.h>

struct known {
    char *run, *name, *profile;
    int64_t uid;
};

static const struct owner nobody = {-1, "", ""};

static int compare_runs(const void *left, const void *right)
{
    return strcmp(((const struct known *)left)->run, ((const struct known *)right)->run);
}

static bool remember(void *owners, const Record *record)
{
    if (!record->start)
        return false;
    struct known *known = xcalloc(1, sizeof(*known));
    *known = (struct known){xstrdup(record->run), xstrdup(record->requester),
                            xstrdup(record->profile), record->start->uid};
    if (!tsearch(known, &((struct owners *)owners)->tree, compare_runs))
        die("out of memory");
    return false;
}

/* What was not found is not remembered, as the run may be about to start. */
struct owner owners_find(struct owners *owners, struct reader *reader, const char *run)
{
    const struct known wanted = {.run = (char *)run};
    struct known **found = tfind(&wanted, &owners->tree, compare_runs);

    if (!found && *run) {
        reader_query(reader, &(struct query){.run = run, .kind = KIND(START), .limit = 1}, remember,
                     owners, &(struct fault){0});
        found = tfind(&wanted, &owners->tree, compare_runs);
    }
    return found ? (struct owner){(*found)->uid, (*found)->name, (*found)->profile} : nobody;
}

struct owner owners_of(struct owners *owners, struct reader *reader, const Record *record)
{
    if (!*record->run && *record->requester)
        return (struct owner){record->uid, record->requester, record->profile};
    return owners_find(owners, reader, record->run);
}

static void forget(void *argument)
{
    struct known *known = argument;

    free(known->run);
    free(known->name);
    free(known->profile);
    free(known);
}

void owners_free(struct owners *owners)
{
    tdestroy(take_pointer(&owners->tree), forget);
}
