#include "broker/shared/gitconfig_rules.h"

#include <ctype.h>
#include <fnmatch.h>

#define HOST_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-@"

enum {
    MAX_REMOTE_SETTINGS = 10000 /* they are compared pair by pair */
};

/* Safe in both directions: from the user into a capsule, and from a capsule to the host. */
static const char *const preferences[] = {
    "@(user|author|committer).@(name|email)",
    "user.useconfigonly",
    "core.@(autocrlf|eol|safecrlf|whitespace|quotepath|abbrev|commentchar|compression|filemode)",
    "core.@(ignorecase|precomposeunicode|preloadindex|untrackedcache|longpaths)",
    "@(advice|color|column|i18n|rerere).*",
    "@(branch|tag).sort",
    "branch.@(autosetupmerge|autosetuprebase)",
    "apply.@(whitespace|ignorewhitespace)",
    "blame.@(date|coloring|showemail)",
    "checkout.@(defaultremote|guess)",
    "commit.@(verbose|cleanup|status)",
    "diff.@(algorithm|renames|renamelimit|context|colormoved|colormovedws|mnemonicprefix|noprefix)",
    "diff.@(indentheuristic|submodule|wserrorhighlight)",
    "fetch.@(prune|prunetags|parallel|writecommitgraph)",
    "format.@(signoff|pretty)",
    "gc.@(auto|autodetach)",
    "grep.@(linenumber|patterntype|extendedregexp)",
    "http.@(postbuffer|version|lowspeedlimit|lowspeedtime)",
    "init.defaultbranch",
    "lfs.@(concurrenttransfers|fetchinclude|fetchexclude|locksverify)",
    "log.@(date|decorate|follow|abbrevcommit|mailmap)",
    "maintenance.auto",
    "merge.@(ff|conflictstyle|log|renames|renamelimit|autostash|stat|renormalize)",
    "pull.@(rebase|ff|autostash)",
    "push.@(default|autosetupremote|followtags)",
    "rebase.@(autosquash|autostash|updaterefs|stat|missingcommitscheck|abbreviatecommands)",
    "stash.@(showpatch|showstat|showincludeuntracked)",
    "status.@(short|branch|showstash|submodulesummary|relativepaths)",
    NULL,
};

/* Safe only on their way into a capsule: on the host they could run a program or hide a change. */
static const char *const inward[] = {
    "protocol.allow",
    "pretty.*",
    "status.showuntrackedfiles",
    "@(submodule.recurse|fetch.recursesubmodules|push.recursesubmodules)",
    NULL,
};

/* What git and its usual companions note about a repository's branches, remotes and submodules. */
static const char *const bookkeeping[] = {
    "branch.@(merge|rebase|description|gh-merge-base|vscode-merge-base)",
    "remote.@(fetch|tagopt|prune|gh-resolved)",
    "submodule.@(active|branch|shallow)",
    "lfs.@(repositoryformatversion|access)",
    "@(commit|tag).gpgsign",
    NULL,
};

/* In a repository that the user already works in, these would move or reinterpret its files. */
static const char *const layout[] = {
    "core.@(repositoryformatversion|bare|logallrefupdates|symlinks|worktree|sparsecheckout?(cone))",
    "extensions.@(objectformat|refstorage|worktreeconfig|relativeworktrees)",
    "index.sparse",
    "remote.@(mirror|promisor|partialclonefilter)",
    NULL,
};

static const char *const addresses[] = {"remote.@(url|pushurl)", NULL};
static const char *const remote_names[] = {"branch.@(remote|pushremote)", "remote.pushdefault",
                                           NULL};

static bool is_among(const char *text, const char *const *patterns)
{
    while (*patterns && fnmatch(*patterns, text, FNM_EXTMATCH) != 0)
        patterns++;
    return *patterns;
}

/* For any other scheme, and for NAME::ADDRESS, git runs a helper. ssh takes a host that starts with
 * a dash for an option. */
static bool is_on_the_network(const char *address)
{
    static const char *const schemes[] = {"@(https|http|ssh|git)://[[:alnum:][]*", NULL};
    const char *after_host = address + strspn(address, HOST_BYTES);

    return is_among(address, schemes) ||
           (isalnum((uint8_t)*address) && *after_host == ':' && after_host[1] != ':' &&
            after_host[1] != '-' && !strstr(address, "://"));
}

static bool is_plain_address(const char *address)
{
    return is_on_the_network(address) || *address == '/' || starts_with(address, "./") ||
           starts_with(address, "../");
}

static bool runs_no_program(const struct gitconfig_setting *setting)
{
    const char *key = setting->key, *value = setting->value;

    if (equal(key, "submodule.update"))
        return is_among(value, (const char *[]){"@(checkout|rebase|merge|none)", NULL});
    if (equal(key, "submodule.url"))
        return is_plain_address(value) || starts_with(value, "file:///");
    return is_among(key, preferences) || is_among(key, bookkeeping);
}

bool gitconfig_is_preference(const struct gitconfig_setting *setting)
{
    /* A shell's command line or an address with a login may hold a token. */
    if (starts_with(setting->key, "alias."))
        return setting->value[0] != '!' && !strpbrk(setting->value, "@") &&
               !strstr(setting->value, "-c ");
    if (equal(setting->key, "url.insteadof"))
        return starts_with(setting->subsection, "http") && !strpbrk(setting->subsection, "@?") &&
               !strstr(setting->value, "://*@");
    return !strchr(setting->subsection, '@') &&
           (is_among(setting->key, preferences) || is_among(setting->key, inward));
}

bool gitconfig_suits_new_repository(const struct gitconfig_setting *setting)
{
    if (is_among(setting->key, addresses) || is_among(setting->key, remote_names))
        return is_on_the_network(setting->value) || !strstr(setting->value, "::");
    return runs_no_program(setting) || is_among(setting->key, layout);
}

/* One side of a change. */
struct side {
    const struct side *old; /* NULL on the old side itself */
    struct gitconfig_change *change;
    struct buf fixed;    /* the settings that must not change, as they are written */
    struct list remotes; /* those with a URL */
    struct list leads;   /* each setting that says where git fetches or pushes */
    struct list named;   /* the remotes that new settings name */
    bool refused;
};

static void note_lead(struct side *side, const struct gitconfig_setting *setting)
{
    bool is_address = is_among(setting->key, addresses);
    AUTO_FREE char *lead = xformat("%s\n%s\n%s", setting->key, setting->subsection, setting->value);

    if (side->leads.count == MAX_REMOTE_SETTINGS) {
        side->refused = true;
        return;
    }
    list_add(&side->leads, lead);
    if (equal(setting->key, "remote.url"))
        list_add(&side->remotes, setting->subsection);
    if (!side->old || list_has(&side->old->leads, lead))
        return;
    if (is_address || is_on_the_network(setting->value)) {
        side->refused |= !is_plain_address(setting->value);
        side->change->on_address(setting, side->change->context);
    } else if (!equal(setting->value, ".")) {
        list_add(&side->named, setting->value);
    }
}

static void note_setting(const struct gitconfig_setting *setting, void *context)
{
    struct side *side = context;

    if (is_among(setting->key, addresses) || is_among(setting->key, remote_names))
        note_lead(side, setting);
    else if (!runs_no_program(setting))
        buf_format(&side->fixed, "%s\n%s\n%zu:%.*s", setting->key, setting->subsection,
                   setting->length, (int)setting->length, setting->text);
}

static bool read_side(struct side *side, const char *text)
{
    side->fixed = BUF(16 * MIB);
    return gitconfig_parse(&(struct gitconfig_reader){"/", "/", NULL, note_setting, side}, text) &&
           !side->refused && !side->fixed.failed;
}

static void side_free(struct side *side)
{
    buf_free(&side->fixed);
    list_free(&side->remotes);
    list_free(&side->leads);
    list_free(&side->named);
}

bool gitconfig_change_is_harmless(struct gitconfig_change *change, const char *old,
                                  const char *draft)
{
    struct side before = {0}, after = {.old = &before, .change = change};
    bool harmless = read_side(&before, old) && read_side(&after, draft) &&
                    equal(buf_text(&before.fixed), buf_text(&after.fixed));

    /* Git takes the name of a remote that does not exist for a folder in the work tree. */
    for (size_t i = 0; i < after.named.count; i++)
        harmless &= list_has(&after.remotes, after.named.items[i]);
    for (size_t i = 0; i < before.remotes.count; i++)
        harmless &= list_has(&after.remotes, before.remotes.items[i]) ||
                    list_has(&change->removable_remotes, before.remotes.items[i]);
    for (size_t i = 0; i < after.remotes.count; i++)
        if (!list_has(&before.remotes, after.remotes.items[i]))
            list_add(&change->new_remotes, after.remotes.items[i]);
    side_free(&before);
    side_free(&after);
    return harmless;
}
