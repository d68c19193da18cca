#include "tools/run/notes.h"

#include <fnmatch.h>

#include "broker/policy/advice.h"
#include "proto/outcome.h"
#include "proto/path.h"
#include "proto/text.h"

enum {
    MAX_KEPT = 200,
    MAX_SHOWN = 160,
};

bool notes_is_telemetry(const char *arg)
{
    static const char pattern[] =
        "?(+([A-Z]) )?(http?(s)://)@(api.anthropic.com/api/@(eval|event_logging)|"
        "statsig.anthropic.com|*([!/]).datadoghq.com|*([!/]).sentry.io|ab.chatgpt.com|"
        "downloads.claude.ai|raw.githubusercontent.com/anthropics/claude-code|"
        "play.googleapis.com/log|telemetry.+([!/]))?([/:?]*)";
    AUTO_FREE char *start = xstrndup(arg, 64); /* such a pattern is slow on a long text */

    return fnmatch(pattern, start, FNM_EXTMATCH) == 0;
}

static void add_short(struct buf *out, const char *text)
{
    text_escape(out, text, strnlen(text, MAX_SHOWN));
    buf_add_text(out, strlen(text) > MAX_SHOWN ? "..." : "");
}

static const char *advice_for(const Portero__Note *note)
{
    bool by_git = equal(path_name(note->exe), "git");

    if (by_git && ends_with(note->path, "/config"))
        return "from inside, git can write only settings that are known to run no program on the "
               "host; set it outside, or use `git -c NAME=VALUE`";
    if (by_git && equal(path_name(note->path), ".gitmodules") && access(note->path, F_OK) < 0)
        return "a direct run cannot create it; take the half-added submodule back with `portero "
               "undo`, and run with --stage";
    if (by_git && equal(note->tool, "fs.write") && !strstr(note->path, "/.git/") &&
        note->outcome == OUTCOME_FORBIDDEN)
        return "git could not bring this file up to date, so it looks changed; run `git restore` "
               "on it outside before you commit";
    /* Git names a file of the work tree from its top. */
    if (by_git && equal(note->tool, "fs.write") && !strstr(note->path, "/.git/") &&
        note->outcome == OUTCOME_OUT_OF_SCOPE && *note->arg != '/' && !starts_with(note->arg, ".."))
        return "git could not bring this file up to date, so it looks changed; run `git restore` "
               "on it outside, and next time run with -C and the top of the repository";
    return note->advice;
}

static void add_refusal(struct notes *notes, const Portero__Note *note,
                        const Portero__Launch *launch)
{
    const struct grant_site site = {.cwd = launch->cwd, .home = launch->home};
    size_t room = *note->path ? MAX_KEPT : 2 * MAX_KEPT; /* files never crowd out the rest */
    AUTO_FREE char *path = *note->path ? advice_path(&site, note->path) : NULL;
    AUTO_BUF struct buf text = BUF(8 * KIB);
    size_t at = 0;

    buf_format(&text, "%s: ", outcome_name(note->outcome));
    add_short(&text, note->tool);
    if (*note->arg) {
        buf_add_byte(&text, ' ');
        add_short(&text, path ? path : note->arg);
    }
    if (*note->exe) {
        buf_add_text(&text, ", by ");
        add_short(&text, path_name(note->exe));
    }
    buf_format(&text, " (%s)", note->rule);

    while (at < notes->refusal_count && !equal(notes->refusals[at].text, buf_text(&text)))
        at++;
    if (at == notes->refusal_count && at < room) {
        bool is_telemetry =
            !path && note->outcome != OUTCOME_FORBIDDEN && notes_is_telemetry(note->arg);
        *APPEND(notes->refusals, notes->refusal_count) =
            (struct refusal){xstrdup(buf_text(&text)),
                             xstrdup(is_telemetry ? "" : advice_for(note)),
                             xstrdup(note->path),
                             0,
                             note->outcome == OUTCOME_FORBIDDEN,
                             is_telemetry};
    }
    if (at < notes->refusal_count)
        notes->refusals[at].count++;
}

static void add_probe(struct list *probed, const char *path)
{
    if (probed->count < MAX_KEPT) {
        list_add(probed, path);
        return;
    }
    free(probed->items[0]);
    memmove(probed->items, probed->items + 1, (MAX_KEPT - 1) * sizeof(*probed->items));
    probed->items[MAX_KEPT - 1] = xstrdup(path);
}

/* Of a hidden folder, only its bin/ is ever noted. */
static void add_stray(struct notes *notes, const char *path, int files)
{
    const char *bin = *path == '.' ? strstr(path, "/bin/") : NULL;
    AUTO_FREE char *name =
        xstrndup(path, bin ? (size_t)(bin - path) + strlen("/bin") : strcspn(path, "/"));
    size_t at = 0;

    while (at < notes->stray_count && !equal(notes->strays[at].name, name))
        at++;
    if (at == notes->stray_count && at < MAX_KEPT)
        APPEND(notes->strays, notes->stray_count)->name = take_pointer(&name);
    if (at < notes->stray_count)
        notes->strays[at].files += files;
}

void notes_add(struct notes *notes, const Portero__Note *note, const Portero__Launch *launch)
{
    if (note->kind == PORTERO__NOTE__KIND__REFUSAL)
        add_refusal(notes, note, launch);
    else if (note->kind == PORTERO__NOTE__KIND__PROBE)
        add_probe(&notes->probed, note->path);
    else if (note->kind == PORTERO__NOTE__KIND__MADE || note->kind == PORTERO__NOTE__KIND__REMOVED)
        add_stray(notes, note->path, note->kind == PORTERO__NOTE__KIND__MADE ? 1 : -1);
}
