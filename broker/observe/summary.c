#include "broker/observe/summary.h"

#include "broker/observe/witness/routine.h"
#include "broker/policy/advice.h"
#include "proto/path.h"
#include "proto/text.h"
#include "proto/wire.h"

enum {
    MAX_LINES = 5,
    MAX_KEPT = 200,
    MAX_SHOWN = 160
};

static const struct grant *grant;
static Portero__Summary summary = PORTERO__SUMMARY__INIT;
static const char *home;
static bool ran_git;

static char *masked(const char *text)
{
    char *copy = xstrndup(text, 4 * KIB);

    services.mask(copy, strlen(copy), true);
    return copy;
}

static void add_short(struct buf *out, const char *text)
{
    AUTO_FREE char *shown = masked(text);

    text_escape(out, shown, strnlen(shown, MAX_SHOWN));
    buf_add_text(out, strlen(shown) > MAX_SHOWN ? "..." : "");
}

static const char *advice_for(const struct attempt *attempt)
{
    const char *path = attempt->request.path;

    if (path && exe_is_git(attempt->exe) && ends_with(path, "/config"))
        return "`git config` cannot change a repository from inside, as its settings can run "
               "programs on the host; set it outside, or use `git -c NAME=VALUE`";
    if (path && exe_is_git(attempt->exe) && attempt->request.id == TOOL_FS_WRITE &&
        !strstr(path, "/.git/") && attempt->decision->outcome == OUTCOME_FORBIDDEN)
        return "git could not bring this file up to date, so it looks changed; run `git restore` "
               "on it outside before you commit";
    return attempt->decision->advice;
}

void summary_add_refusal(const struct attempt *attempt)
{
    const struct request *request = &attempt->request;
    size_t room = request->path ? MAX_KEPT : 2 * MAX_KEPT; /* files never crowd out the rest */
    AUTO_FREE char *path = request->path ? advice_path(&grant->site, request->path) : NULL;
    AUTO_BUF struct buf text = BUF(8 * KIB);

    buf_format(&text, "%s: ", outcome_name(attempt->decision->outcome));
    add_short(&text, request->tool);
    if (*request->arg) {
        buf_add_byte(&text, ' ');
        add_short(&text, path ? path : request->arg);
    }
    if (attempt->exe) {
        buf_add_text(&text, ", by ");
        add_short(&text, path_name(attempt->exe));
    }
    buf_format(&text, " (%s)", attempt->decision->rule);

    size_t at = 0;
    while (at < summary.n_refusals && !equal(summary.refusals[at]->text, buf_text(&text)))
        at++;
    if (at == summary.n_refusals && at < room) {
        Portero__Summary__Refusal *added = xcalloc(1, sizeof(*added));
        portero__summary__refusal__init(*APPEND(summary.refusals, summary.n_refusals) = added);
        added->text = xstrdup(buf_text(&text));
        added->advice = masked(advice_for(attempt));
        added->path = masked(request->path ? request->path : "");
        added->forbidden = attempt->decision->outcome == OUTCOME_FORBIDDEN;
    }
    if (at < summary.n_refusals)
        summary.refusals[at]->count++;
    summary.refused++;
}

void summary_add_probe(const char *path)
{
    static char *last[MAX_KEPT];

    if (summary.n_probed == MAX_KEPT) {
        free(last[0]);
        memmove(last, last + 1, --summary.n_probed * sizeof(*last));
    }
    (summary.probed = last)[summary.n_probed++] = masked(path);
}

/* Hidden folders hold caches and programs' own state, but for what is installed in them. */
void summary_add_stray(const char *path, int files)
{
    const char *rest = path_below(path, home), *bin = rest ? strstr(rest, "/bin/") : NULL;
    size_t at = 0;

    if (!rest || !files || (*rest == '.' && strchr(rest, '/') != bin))
        return;
    AUTO_FREE char *name = masked(rest);
    name[*rest == '.' && bin ? (size_t)(bin - rest) + strlen("/bin") : strcspn(name, "/")] = '\0';
    while (at < summary.n_strays && !equal(summary.strays[at]->name, name))
        at++;
    if (at == summary.n_strays && at < MAX_KEPT) {
        portero__summary__stray__init(*APPEND(summary.strays, summary.n_strays) =
                                          xcalloc(1, sizeof(**summary.strays)));
        summary.strays[at]->name = take_pointer(&name);
    }
    if (at < summary.n_strays)
        summary.strays[at]->files += files;
}

void summary_add_appeared(const char *path)
{
    Portero__Record record = PORTERO__RECORD__INIT;
    Portero__Result result = PORTERO__RESULT__INIT;

    result.note = "a protected name appeared during the run";
    record.kind = PORTERO__RECORD__KIND__RESULT;
    record.tool = wire_bytes("fs.write");
    record.target = wire_bytes(path);
    record.strength = PORTERO__RECORD__STRENGTH__WATCHED;
    record.result = &result;
    journal_note(&record);
    if (summary.appeared_count++ < MAX_LINES)
        *APPEND(summary.appeared, summary.n_appeared) = xstrdup(path);
}

void summary_add_git(void)
{
    ran_git = true;
}

static int start(const struct run *run, struct fault *fault UNUSED)
{
    grant = run->grant;
    home = run->home;
    summary.home_name = grant->home_name ? grant->home_name : "";
    return 0;
}

static void report(Portero__Ended *ended)
{
    ended->summary = &summary;
    if (!ran_git)
        return;
    summary.git_saw = xstrdup(grant->site.cwd);
    while (!equal(summary.git_saw, "/")) {
        AUTO_FREE char *above = path_parent(summary.git_saw);
        if (decide_mount(grant, above) == MOUNTED_NOT)
            return;
        stpcpy(summary.git_saw, above);
    }
}

const struct part summary_part = {.start = start, .report = report};
