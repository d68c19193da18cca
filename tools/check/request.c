/* Decides one request on this host's files, and prints the answer. */
#include "tools/check/request.h"

#include <sys/stat.h>

#include "broker/shared/marks.h"
#include "proto/json.h"
#include "proto/outcome_spellings.h"
#include "proto/path.h"
#include "tools/check/host.h"
#include "tools/explain.h"

/* At the start of a run, a rule on a link goes on to what the link names. */
static void guard_links(struct grant *grant, const char *path)
{
    AUTO_FREE char *way = xstrdup(path);
    struct stat status;

    for (char *slash; (slash = strrchr(way, '/')); *slash = '\0') {
        struct guard guard = guard_entry(grant, way, slash + 1, false);
        if (guard.kind == GUARD_NONE || lstat(way, &status) < 0 || !S_ISLNK(status.st_mode) ||
            decide_mount(grant, way) == MOUNTED_NOT)
            continue;
        AUTO_FREE char *real = path_resolve(way);
        if (!path_below(grant->site.cwd, real))
            guard_add(grant, real, guard.kind, guard.rule, true);
    }
}

static void read_request(struct request *request, struct grant *grant, char **words, size_t count)
{
    const struct grant_site *site = &grant->site;
    struct stat status;

    if (count == 2)
        request_parse_line(request, words[0], words[1], site->cwd, site->home);
    else
        request_parse(request, words[0], words + 1, count - 1, site->cwd, site->home);
    if (!request->path)
        return;
    guard_links(grant, request->path);
    AUTO_FREE char *asked = tool_is_fs(request->id)
                                ? path_absolute(request->args.items[0], site->cwd, site->home)
                                : xstrdup(request->path);
    AUTO_FREE char *real = path_resolve(asked);
    request_set_path(request, real, stat(real, &status) == 0 && S_ISDIR(status.st_mode));
}

struct verdict {
    struct decision brokered, direct; /* `direct`: a program's own open; only for fs tools */
    const char *strength;
    const char *unchecked; /* what else a run could refuse for */
};

static void print_json(const struct request *request, const struct verdict *verdict)
{
    AUTO_BUF struct buf json = BUF(256 * MIB);
    const char *fields[][2] = {
        {"tool", request->tool},
        {"arg", request->arg},
        {"target", request->target},
        {"outcome", outcome_name(verdict->brokered.outcome)},
        {"rule", verdict->brokered.rule},
        {"advice", verdict->brokered.advice},
        {"direct", verdict->direct.outcome ? outcome_name(verdict->direct.outcome) : ""},
        {"strength", verdict->strength},
        {"unchecked", verdict->unchecked},
    };

    json_begin_object(&json, NULL);
    for (size_t i = 0; i < COUNT(fields); i++)
        if (*fields[i][1])
            json_add_text(&json, fields[i][0], fields[i][1]);
    json_end_object(&json);
    if (json.failed || puts(buf_text(&json)) < 0)
        die("cannot write the decision: %s", strerror(errno));
}

static void print_words(const struct request *request, const struct verdict *verdict)
{
    const struct decision *decision = &verdict->brokered, *direct = &verdict->direct;

    explain_line(stdout, 0, "%s (%s): %s %s", outcome_name(decision->outcome),
                 outcome_in_acta(decision->outcome), request->tool, request->target);
    explain_line(stdout, 2, "rule: %s", decision->rule);
    if (decision->outcome == OUTCOME_PENDING)
        explain_line(stdout, 2, "it waits for a person's approval%s",
                     decision->widens ? ", which adds it for the rest of the run" : "");
    if (decision->marks_private)
        explain_line(stdout, 2, "after this, whatever goes out needs approval");
    if (direct->outcome && outcome_refuses(direct->outcome) != outcome_refuses(decision->outcome))
        explain_line(stdout, 2, "a program's own open %s: %s",
                     outcome_refuses(direct->outcome) ? "fails" : "works", direct->rule);
    if (outcome_refuses(decision->outcome))
        explain_line(stdout, 2, "%s",
                     equal(verdict->strength, "enforced") ? "enforced, against any code"
                     : request->path == NULL
                         ? "watched: a key that is encoded in another way would get through"
                         : "the path does not exist yet, so a program's own open is only watched");
    if (*verdict->unchecked)
        explain_line(stdout, 2, "not checked: %s", verdict->unchecked);
    if (*decision->advice)
        explain_line(stdout, 2, "%s", decision->advice);
}

/* Whether only the witness stands between a program and a forbidden path. */
static bool is_only_watched(const struct grant *grant, const struct request *request)
{
    /* A guard is a mount, and a mount needs something to cover. */
    AUTO_FREE char *present = xstrdup(request->path);
    while (access(present, F_OK) < 0 && strrchr(present, '/') > present)
        *strrchr(present, '/') = '\0';
    enum mounted needed = request->id == TOOL_FS_WRITE ? MOUNTED_WRITABLE : MOUNTED_READ_ONLY;
    return !grant->fds_only && !equal(present, request->path) &&
           decide_mount(grant, request->path) >= needed &&
           guard_path(grant, present, true).kind == GUARD_NONE;
}

/* The answer may end up in a log, so it shows no more of a key than a run's record does. */
static void mask_keys(const struct leak_rules *rules, struct request *request,
                      struct decision *decision)
{
    char *texts[] = {request->arg, request->target, decision->rule, decision->advice};

    for (size_t i = 0; i < COUNT(texts); i++)
        leak_mask(rules, texts[i], strlen(texts[i]), true);
}

int check_request(int state, struct grant *grant, const struct run_state *run,
                  const struct list *words, bool json)
{
    struct leak_rules *rules = leak_rules_new(state < 0 ? -1 : marks_open(state, false));
    struct verdict verdict = {.strength = "enforced"};
    struct request request;

    read_request(&request, grant, words->items, words->count);
    predict(grant, run, rules, &request, &verdict.brokered);
    verdict.unchecked = host_predict(state, &request, &verdict.brokered);
    if (starts_with(verdict.brokered.rule, "leak: "))
        verdict.strength = "watched";
    if (tool_is_fs(request.id) && request.path) {
        request.by_mount = true;
        decide(grant, run, &request, &verdict.direct);
        if (verdict.direct.outcome == OUTCOME_FORBIDDEN && is_only_watched(grant, &request))
            verdict.strength = "watched";
    }
    mask_keys(rules, &request, &verdict.brokered);
    (json ? print_json : print_words)(&request, &verdict);
    request_free(&request);
    leak_rules_free(rules);
    return outcome_refuses(verdict.brokered.outcome) ? EXIT_REFUSED : 0;
}
