#include "tools/run/summary.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "broker/policy/advice.h"
#include "proto/path.h"
#include "proto/text.h"

static void add_refusals(struct buf *out, const Portero__Summary *summary, const char *run,
                         const char *flag)
{
    uint64_t others = summary->refused;

    buf_format(out, "%" PRIu64 " refused; see `portero log%s --refused --run %.8s`\n",
               summary->refused, flag, run);
    for (size_t i = 0; i < summary->n_refusals; i++) {
        const Portero__Summary__Refusal *refusal = summary->refusals[i];
        buf_format(out, "  %s", refusal->text);
        if (refusal->count > 1)
            buf_format(out, ", %" PRIu64 " times", refusal->count);
        buf_format(out, *refusal->advice ? "\n    %s\n" : "\n%s", refusal->advice);
        others -= refusal->count;
    }
    if (others)
        buf_format(out, "  and %" PRIu64 " more\n", others);
}

/* The top of the host's repository around the working directory, short of the home; or NULL. */
static char *find_repository(const struct grant_site *site)
{
    AUTO_FREE char *folder = xstrdup(site->cwd);

    while (!equal(folder, "/") && !path_below(site->home, folder)) {
        AUTO_FREE char *git = path_join(folder, ".git");
        AUTO_FREE char *below = take_pointer(&folder);

        if (lstat(git, &(struct stat){0}) == 0)
            return take_pointer(&below);
        folder = path_parent(below);
    }
    return NULL;
}

static void add_hidden_repository(struct buf *out, const struct grant_site *site, const char *seen)
{
    AUTO_FREE char *top = find_repository(site);

    if (!top || path_below(top, seen))
        return;
    AUTO_FREE char *shown = advice_path(site, top);
    AUTO_FREE char *quoted = advice_quote(shown);
    buf_add_text(out,
                 "this folder's repository was out of git's sight; if it needs that, run with -C ");
    text_escape(out, quoted, strlen(quoted));
    buf_add_byte(out, '\n');
}

static void add_appeared(struct buf *out, const Portero__Summary *summary,
                         const struct grant_site *site, const char *flag)
{
    buf_add_text(out, "new during this run, and able to run code on the host; look first:\n");
    for (size_t i = 0; i < summary->n_appeared; i++) {
        AUTO_FREE char *shown = advice_path(site, summary->appeared[i]);
        buf_add_text(out, "  ");
        text_escape(out, shown, strlen(shown));
        buf_add_byte(out, '\n');
    }
    if (summary->appeared_count > summary->n_appeared)
        buf_format(out, "  and %" PRIu64 " more; see `portero log%s`\n",
                   summary->appeared_count - summary->n_appeared, flag);
}

void summary_write(struct buf *out, const Portero__Summary *summary, const Portero__Launch *launch,
                   const char *run, const char *flag)
{
    const struct grant_site site = {.cwd = launch->cwd, .home = launch->home};

    if (summary->refused)
        add_refusals(out, summary, run, flag);
    if (*summary->git_saw)
        add_hidden_repository(out, &site, summary->git_saw);
    if (summary->appeared_count)
        add_appeared(out, summary, &site, flag);
    buf_truncate(out, out->length ? out->length - 1 : 0);
}
