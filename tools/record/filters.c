#include "tools/record/filters.h"

#include <pwd.h>

#include "broker/query/find.h"
#include "tools/record/hints.h"

static int set_filter(struct query *query, const char *name, const char *value, struct fault *fault)
{
    if (equal(name, "target")) {
        AUTO_FREE char *cwd = getcwd(NULL, 0);
        return query_set_target(query, value, cwd, fault);
    }
    const struct passwd *user =
        equal(name, "uid") && value[strspn(value, "0123456789")] ? getpwnam(value) : NULL;
    AUTO_FREE char *number = user ? xformat("%u", user->pw_uid) : NULL;
    return query_set(query, name, number ? number : value, fault);
}

bool filters_parse(const struct arguments *arguments, struct query *query)
{
    char names[] = FILTER_FLAGS, *rest = names;
    struct fault fault;
    bool any = false;

    for (char *name; (name = strsep(&rest, " "));) {
        name[strcspn(name, "=")] = '\0';
        const char *value = flag(arguments, name);
        if (value && set_filter(query, name, value, &fault) < 0)
            misused(arguments, "%s", fault.text);
        any |= value && !equal(name, "run");
    }
    return any;
}

static int choose_named(struct run_finder *choice, struct reader *reader, const char *name,
                        const struct query *filter, struct fault *fault)
{
    AUTO_FREE char *run = runs_resolve(reader, name, fault);

    if (run && filter) {
        struct query query = *filter;
        query.run = run;
        query.limit = 1;
        return reader_find(reader, &query, ALL_NEWS, run_finder_visit, choice, fault);
    }
    if (run)
        run_finder_add(choice, run);
    return run ? 0 : -1;
}

int filters_choose_runs(const struct arguments *arguments, struct reader *reader, size_t most,
                        struct list *runs, struct fault *fault)
{
    struct run_finder choice = {.ids = runs, .limit = most + 1};
    AUTO_QUERY struct query query = {0};
    const struct query *filter = filters_parse(arguments, &query) ? &query : NULL;
    int result = 0;

    for (size_t i = 0; i < arguments->operand_count && result == 0; i++)
        result = choose_named(&choice, reader, arguments->operands[i], filter, fault);
    if (result == 0 && (query.run || (!filter && !arguments->operand && !reader_is_bundle(reader))))
        result = choose_named(&choice, reader, query.run, filter, fault);
    else if (!arguments->operand)
        result = reader_find(reader, &query, ALL_NEWS, run_finder_visit, &choice, fault);
    run_finder_end(&choice);
    if (result == 0 && !runs->count) {
        hints_give(reader, &query, flag(arguments, "target"), false);
        return fail(fault, "no run has a record that matches");
    }
    if (runs->count > most)
        return fail(fault, "that is over %zu runs; narrow it with --since and --until", most);
    return result;
}
