/* They come from someone who holds a token, and are still checked and bounded. */
#include "tools/console/parameters.h"

#include "proto/text.h"

enum {
    USUAL_LIMIT = 100,
    MAX_LIMIT = 10000,
};

void parameters_free(struct parameters *parameters)
{
    query_free(&parameters->query);
}

static uint64_t *number_named(struct parameters *all, const char *name)
{
    return equal(name, "before")      ? &all->query.before
           : equal(name, "candidate") ? &all->candidate
           : equal(name, "step")      ? &all->step
           : equal(name, "steps")     ? &all->steps
           : equal(name, "days")      ? &all->days
                                      : NULL;
}

static bool *flag_named(struct parameters *all, const char *name)
{
    return equal(name, "refused")  ? &all->query.refused
           : equal(name, "live")   ? &all->live
           : equal(name, "fates")  ? &all->fates
           : equal(name, "folded") ? &all->folded
                                   : NULL;
}

static int set(struct parameters *all, const char *name, const char *value, struct fault *fault)
{
    struct query *query = &all->query;
    uint64_t *number = number_named(all, name);
    bool *flag = flag_named(all, name);

    if (number)
        return text_to_number(value, INT64_MAX, number) ? 0 : fail(fault, "give a whole number");
    if (flag) {
        *flag = !*value || equal(value, "true") || equal(value, "1");
        return *flag || equal(value, "false") ? 0 : fail(fault, "give true or false");
    }
    if (equal(name, "older_than")) {
        all->older_than = value;
        return 0;
    }
    if (equal(name, "order")) {
        query->newest_first = equal(value, "newest");
        return query->newest_first || equal(value, "oldest") ? 0
                                                             : fail(fault, "give oldest or newest");
    }
    if (query_set(query, name, value, fault) < 0)
        return -1;
    return query->limit && query->limit <= MAX_LIMIT ? 0 : fail(fault, "give 1 to %d", MAX_LIMIT);
}

bool parameters_read(struct api *api, const char *names, struct parameters *parameters)
{
    *parameters = (struct parameters){.query.limit = USUAL_LIMIT};
    for (size_t i = 0; i < api->query->n_parameters; i++) {
        const Portero__ConsoleQuery__Parameter *given = api->query->parameters[i];
        AUTO_FREE char *word = xformat(" %s ", given->name);

        if (strchr(given->name, ' ') || !strstr(names, word)) {
            answer_error(&api->json, STATUS_BAD_REQUEST, "\"%.80s\" is not one of:%.*s",
                         given->name, (int)strlen(names) - 1, names);
            return false;
        }
        if (set(parameters, given->name, given->value, &api->fault) < 0) {
            answer_error(&api->json, STATUS_BAD_REQUEST, "%s: %s", given->name, api->fault.text);
            return false;
        }
    }
    return true;
}
