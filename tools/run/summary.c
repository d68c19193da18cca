#include "tools/run/summary.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "broker/policy/advice.h"
#include "broker/policy/guard.h"
#include "proto/path.h"
#include "proto/text.h"
#include "tools/run/blame.h"

enum {
    MAX_LINES = 5
};

enum rank {
    RANK_NAMED,     /* by the command, as it failed */
    RANK_REQUEST,   /* a host, a command, a mail: nobody tries those in passing */
    RANK_FORBIDDEN, /* a secret or a guarded file */
    RANK_FILE,
    RANK_ALIKE, /* to one that is shown already */
    RANK_TELEMETRY,
    RANK_SHOWN,
};

static enum rank rank_of(const struct refusal *refusal, const char *last_words)
{
    if (!*refusal->path)
        return refusal->is_telemetry ? RANK_TELEMETRY : RANK_REQUEST;
    const char *name = path_name(refusal->path);
    if (last_words && strstr(last_words, strchr(name, '.') ? name : refusal->path))
        return RANK_NAMED;
    return refusal->forbidden || guard_looks_secret(refusal->path) ? RANK_FORBIDDEN : RANK_FILE;
}

/* After one is shown: others of its path, folder or host say little more, and hosts leave room for
 * files. */
static void demote_alike(const struct notes *notes, enum rank *ranks, const struct refusal *shown,
                         size_t line)
{
    AUTO_FREE char *folder = path_parent(shown->path);

    for (size_t i = 0; i < notes->refusal_count; i++) {
        const struct refusal *other = &notes->refusals[i];
        AUTO_FREE char *other_folder = path_parent(other->path);
        bool is_alike = *other->path ? equal(shown->path, other->path) ||
                                           (ranks[i] == RANK_FILE && equal(folder, other_folder))
                                     : equal(shown->advice, other->advice) || line >= MAX_LINES / 2;
        if (is_alike && ranks[i] < RANK_ALIKE)
            ranks[i] = RANK_ALIKE;
    }
}

static void add_refusals(struct buf *out, const Portero__Summary *summary,
                         const struct notes *notes, const char *run, const char *flag,
                         const char *last_words)
{
    AUTO_FREE enum rank *ranks = xcalloc(notes->refusal_count + 1, sizeof(*ranks));
    uint64_t others = summary->refused;

    buf_format(out, "%" PRIu64 " refused; see `portero log%s --refused --run %.8s`\n",
               summary->refused, flag, run);
    for (size_t i = 0; i < notes->refusal_count; i++)
        ranks[i] = rank_of(&notes->refusals[i], last_words);
    for (size_t line = 0; line < MAX_LINES && line < notes->refusal_count; line++) {
        size_t best = 0;
        for (size_t i = 1; i < notes->refusal_count; i++)
            best = ranks[i] < ranks[best] ? i : best;
        const struct refusal *refusal = &notes->refusals[best];
        ranks[best] = RANK_SHOWN;
        demote_alike(notes, ranks, refusal, line);
        buf_format(out, "  %s", refusal->text);
        if (refusal->count > 1)
            buf_format(out, ", %" PRIu64 " times", refusal->count);
        buf_add_byte(out, '\n');
        if (*refusal->advice)
            buf_format(out, "    %s\n", refusal->advice);
        others -= refusal->count;
    }
    if (others)
        buf_format(out, "  and %" PRIu64 " more\n", others);
}

static void add_path(struct buf *out, const struct grant_site *site, const char *path)
{
    AUTO_FREE char *shown = advice_path(site, path);
    AUTO_FREE char *quoted = advice_quote(shown);

    text_escape(out, quoted, strlen(quoted));
}

/* A program rarely needs only one file of its folder in /etc or /opt. */
static void add_blame(struct buf *out, const struct notes *notes, const Portero__Launch *launch,
                      const char *flag, const char *last_words)
{
    const struct grant_site site = {.cwd = launch->cwd, .home = launch->home};
    AUTO_FREE char *path = blame_path(&notes->probed, launch, last_words);

    for (size_t i = 0; path && i < notes->refusal_count; i++)
        if (equal(notes->refusals[i].path, path))
            return;
    if (!path)
        return;
    buf_add_text(out, "the command failed without ");
    add_path(out, &site, path);
    buf_add_text(out, ", which is not in the capsule; to grant it, ");
    if (starts_with(path, "/etc/") || starts_with(path, "/opt/"))
        *strchrnul(strchr(path + 1, '/') + 1, '/') = '\0';
    buf_add_text(out, *flag ? "ask an administrator for " : "run with --read ");
    add_path(out, &site, path);
    buf_add_byte(out, '\n');
}

/* What programs keep for themselves directly in a home folder. */
static bool is_cache(const char *name)
{
    static const char kept[] = "@(.@(bash|z|ksh)rc|.?(z|bash_)profile|.gitconfig|.npmrc|.*/bin)";

    return *name == '.' ? fnmatch(kept, name, FNM_EXTMATCH) != 0
                        : fnmatch("@(go|snap|nltk_data)", name, FNM_EXTMATCH) == 0;
}

static void add_strays(struct buf *out, const Portero__Summary *summary, const struct notes *notes,
                       const struct grant_site *site)
{
    size_t count = 0;

    for (size_t i = 0; i < notes->stray_count; i++) {
        const char *name = notes->strays[i].name;
        if (notes->strays[i].files <= 0 || is_cache(name) ||
            (*summary->home_name && *name == '.') || count++ >= MAX_LINES)
            continue;
        AUTO_FREE char *path = path_join(site->home, name);
        buf_add_text(out,
                     count > 1 ? ", "
                     : *summary->home_name
                         ? "written outside every scope, and so only in the capsule's own home: "
                         : "written outside every scope, and thrown away: ");
        add_path(out, site, path);
    }
    if (count > MAX_LINES)
        buf_format(out, " and %zu more", count - MAX_LINES);
    if (count)
        buf_add_text(out,
                     "\n  to write there on the host, create it first and name it with --write\n");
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
    buf_add_text(out,
                 "this folder's repository was out of git's sight; if it needs that, run with -C ");
    add_path(out, site, top);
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

void summary_write(struct buf *out, const Portero__Summary *summary, const struct notes *notes,
                   const Portero__Launch *launch, const char *run, const char *flag,
                   const char *last_words)
{
    const struct grant_site site = {.cwd = launch->cwd, .home = launch->home};

    if (last_words)
        add_blame(out, notes, launch, flag, last_words);
    add_strays(out, summary, notes, &site);
    if (summary->refused)
        add_refusals(out, summary, notes, run, flag, last_words);
    if (*summary->git_saw)
        add_hidden_repository(out, &site, summary->git_saw);
    if (summary->appeared_count)
        add_appeared(out, summary, &site, flag);
    buf_truncate(out, out->length ? out->length - 1 : 0);
}
