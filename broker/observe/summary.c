#include "broker/observe/summary.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "broker/core/journal.h"
#include "broker/core/rights.h"
#include "broker/mediate/secrets/secrets.h"
#include "broker/observe/witness/routine.h"
#include "broker/policy/advice.h"
#include "proto/path.h"
#include "proto/text.h"
#include "proto/wire.h"

enum {
    MAX_LINES = 5,
    MAX_SHOWN = 160
};

struct summary {
    struct line {
        char *text, *advice;
        uint64_t count;
    } lines[MAX_LINES];
    size_t line_count;
    uint64_t refusals, others;
    struct list appeared;
    size_t appeared_count;
    bool ran_git;
};

static struct summary *summary_of(struct run *run)
{
    if (!run->summary)
        run->summary = xcalloc(1, sizeof(*run->summary));
    return run->summary;
}

static void add_short(struct run *run, struct buf *out, const char *text)
{
    AUTO_FREE char *masked = xstrndup(text, 4 * KIB);

    secrets_mask(run, masked, strlen(masked), true);
    text_escape(out, masked, strnlen(masked, MAX_SHOWN));
    buf_add_text(out, strlen(masked) > MAX_SHOWN ? "..." : "");
}

static const char *advice_for(const struct attempt *attempt)
{
    const char *path = attempt->request.path;

    if (path && exe_is_git(attempt->exe) && ends_with(path, "/config"))
        return "`git config` cannot change a repository from inside, as its settings can run "
               "programs on the host; set it outside, or use `git -c NAME=VALUE`";
    if (path && exe_is_git(attempt->exe) && attempt->request.id == TOOL_FS_WRITE &&
        !strstr(path, "/.git/") && attempt->decision.outcome == OUTCOME_FORBIDDEN)
        return "git could not bring this file up to date, so it looks changed; run `git restore` "
               "on it outside before you commit";
    return attempt->decision.advice;
}

void summary_add_refusal(struct run *run, const struct attempt *attempt)
{
    struct summary *summary = summary_of(run);
    const struct request *request = &attempt->request;
    AUTO_FREE char *path = request->path ? advice_path(&run->grant->site, request->path) : NULL;
    AUTO_BUF struct buf text = BUF(8 * KIB);

    buf_format(&text, "%s: ", outcome_name(attempt->decision.outcome));
    add_short(run, &text, request->tool);
    if (*request->arg) {
        buf_add_byte(&text, ' ');
        add_short(run, &text, path ? path : request->arg);
    }
    if (attempt->exe) {
        buf_add_text(&text, ", by ");
        add_short(run, &text, path_name(attempt->exe));
    }
    buf_format(&text, " (%s)", attempt->decision.rule);

    summary->refusals++;
    struct line *line = summary->lines, *end = line + summary->line_count;
    while (line < end && !equal(line->text, buf_text(&text)))
        line++;
    if (line == summary->lines + MAX_LINES) {
        summary->others++;
        return;
    }
    if (line == end) {
        *line = (struct line){xstrdup(buf_text(&text)), xstrdup(advice_for(attempt)), 0};
        secrets_mask(run, line->advice, strlen(line->advice), true);
        summary->line_count++;
    }
    line->count++;
}

void summary_add_appeared(struct run *run, const char *path)
{
    struct summary *summary = summary_of(run);
    Portero__Record record = PORTERO__RECORD__INIT;
    Portero__Result result = PORTERO__RESULT__INIT;

    result.note = "a protected name appeared during the run";
    record.kind = PORTERO__RECORD__KIND__RESULT;
    record.tool = wire_bytes("fs.write");
    record.target = wire_bytes(path);
    record.strength = PORTERO__RECORD__STRENGTH__WATCHED;
    record.result = &result;
    journal_note(run, &record, NULL, NULL);
    if (summary->appeared_count++ < MAX_LINES)
        list_take(&summary->appeared, advice_path(&run->grant->site, path));
}

void summary_add_git(struct run *run)
{
    summary_of(run)->ran_git = true;
}

/* The top of the host's repository around the working directory, short of the home; or NULL. */
static char *find_repository(struct run *run)
{
    const struct grant_site *site = &run->grant->site;
    AUTO_FREE char *folder = xstrdup(site->cwd);

    while (!equal(folder, "/") && !path_below(site->home, folder)) {
        AUTO_FREE char *git = path_join(folder, ".git");
        AUTO_FREE char *below = take_pointer(&folder);

        run_rights_enter(run);
        bool found = lstat(git, &(struct stat){0}) == 0;
        run_rights_leave(run);
        if (found)
            return take_pointer(&below);
        folder = path_parent(below);
    }
    return NULL;
}

static void add_hidden_repository(struct run *run, struct buf *out)
{
    AUTO_FREE char *top = find_repository(run);

    if (!top || equal(top, run->grant->site.cwd) || decide_mount(run->grant, top) != MOUNTED_NOT)
        return;
    AUTO_FREE char *shown = advice_path(&run->grant->site, top);
    AUTO_FREE char *quoted = advice_quote(shown);
    buf_add_text(out,
                 "this folder's repository was out of git's sight; if it needs that, run with -C ");
    text_escape(out, quoted, strlen(quoted));
    buf_add_byte(out, '\n');
}

static void add_refusals(const struct run *run, struct buf *out)
{
    const struct summary *summary = run->summary;

    buf_format(out, "%" PRIu64 " refused; see `portero log%s --refused --run %.8s`\n",
               summary->refusals, run_flag(run), run->id);
    for (const struct line *line = summary->lines; line < summary->lines + summary->line_count;
         line++) {
        buf_format(out, "  %s", line->text);
        if (line->count > 1)
            buf_format(out, ", %" PRIu64 " times", line->count);
        buf_format(out, *line->advice ? "\n    %s\n" : "\n%s", line->advice);
    }
    if (summary->others)
        buf_format(out, "  and %" PRIu64 " more\n", summary->others);
}

char *summary_text(struct run *run)
{
    const struct summary *summary = run->summary;
    AUTO_BUF struct buf out = BUF(256 * KIB);

    if (summary && summary->refusals)
        add_refusals(run, &out);
    if (summary && summary->ran_git)
        add_hidden_repository(run, &out);
    if (summary && summary->appeared_count) {
        buf_add_text(&out, "new during this run, and able to run code on the host; look first:\n");
        for (size_t i = 0; i < summary->appeared.count; i++) {
            buf_add_text(&out, "  ");
            text_escape(&out, summary->appeared.items[i], strlen(summary->appeared.items[i]));
            buf_add_byte(&out, '\n');
        }
        if (summary->appeared_count > MAX_LINES)
            buf_format(&out, "  and %zu more; see `portero log%s`\n",
                       summary->appeared_count - MAX_LINES, run_flag(run));
    }
    return xstrndup(buf_text(&out), out.length ? out.length - 1 : 0);
}
