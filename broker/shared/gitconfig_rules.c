#include "broker/shared/gitconfig_rules.h"

#include <ctype.h>
#include <fnmatch.h>

#define NAME_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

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
    NULL,
};

/* In a repository that the user already works in, these would move or reinterpret its files, or
 * end the signing of commits. */
static const char *const layout[] = {
    "core.@(repositoryformatversion|bare|logallrefupdates|symlinks|worktree|sparsecheckout?(cone))",
    "extensions.@(objectformat|refstorage|worktreeconfig|relativeworktrees)",
    "index.sparse",
    "@(commit|tag).gpgsign",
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

/* `git fetch --all` puts each remote's name on a command line. */
static bool is_plain_name(const char *name)
{
    return isalnum((uint8_t)*name) && !name[strspn(name, NAME_BYTES)];
}

/* The HOST or HOST:PORT of an address on the network; NULL for anything else, and where git might
 * find another host in it. For other schemes, and for NAME::ADDRESS, git runs a helper. */
static char *host_of(const char *address)
{
    bool is_url = is_among(address, (const char *[]){"@(https|http|ssh|git)://*", NULL});
    bool is_web = is_url && *address == 'h';
    const char *start = is_url ? strstr(address, "://") + strlen("://") : address;
    const char *end = strchrnul(start, is_url ? '/' : ':');
    const char *login_end = start + strspn(start, is_web ? NAME_BYTES ":" : NAME_BYTES);
    const char *host = login_end < end && *login_end == '@' ? login_end + 1 : start;

    if (!isalnum((uint8_t)*start) || !isalnum((uint8_t)*host) ||
        host + strspn(host, NAME_BYTES ":") < end || strpbrk(address, is_web ? "[" : "[%") ||
        (!is_url && (!*end || end[1] == ':' || end[1] == '-' || strstr(address, "://"))))
        return NULL;
    return xstrndup(host, (size_t)(end - host));
}

static bool runs_no_program(const struct gitconfig_setting *setting)
{
    const char *key = setting->key, *value = setting->value;

    if (equal(key, "submodule.update"))
        return is_among(value, (const char *[]){"@(checkout|rebase|merge|none)", NULL});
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
    AUTO_FREE char *host = host_of(setting->value);

    if (starts_with(setting->key, "remote.") && *setting->subsection == '-')
        return false;
    if (is_among(setting->key, addresses) || is_among(setting->key, remote_names) ||
        equal(setting->key, "submodule.url"))
        return host || !strstr(setting->value, "::");
    return runs_no_program(setting) || is_among(setting->key, layout);
}

/* One side of a change. */
struct side {
    const struct side *old; /* NULL on the old side itself */
    struct gitconfig_change *change;
    struct buf fixed;    /* the settings that must not change, as they are written */
    struct list remotes; /* those with a URL */
    struct list kept;    /* the remotes whose addresses are the user's */
    struct list leads;   /* each setting that bears on where git fetches or pushes */
    struct list hosts;   /* of the addresses */
    struct list named;   /* the remotes that must have a URL */
    bool refused;
};

static void note_fixed(struct side *side, const struct gitconfig_setting *setting)
{
    buf_format(&side->fixed, "%s\n%s\n%zu:%.*s", setting->key, setting->subsection, setting->length,
               (int)setting->length, setting->text);
}

/* Returns whether the old side lacks it. */
static bool note_lead(struct side *side, const struct gitconfig_setting *setting)
{
    AUTO_FREE char *lead = xformat("%s\n%s\n%s", setting->key, setting->subsection, setting->value);

    list_add(&side->leads, lead);
    return side->old && !list_has(&side->old->leads, lead);
}

static void note_address(struct side *side, const struct gitconfig_setting *setting)
{
    AUTO_FREE char *host = host_of(setting->value);

    if (host)
        list_add(&side->hosts, host);
    if (!note_lead(side, setting))
        return;
    struct gitconfig_setting address = *setting;
    address.subsection = host && !list_has(&side->old->hosts, host) ? host : "";
    if (equal(setting->key, "submodule.url") && starts_with(address.value, "file:///") &&
        !strchr(address.value, '%'))
        address.value += strlen("file://");
    side->refused |= (!host && *address.value != '/') || strpbrk(address.value, "\t\r\n");
    side->change->on_address(&address, side->change->context);
}

static void note_name(struct side *side, const struct gitconfig_setting *setting, const char *name)
{
    bool is_new = note_lead(side, setting);

    if (is_new || (side->old && list_has(&side->old->remotes, name)))
        list_add(&side->named, name);
}

static void note_remote(struct side *side, const struct gitconfig_setting *setting)
{
    const char *name = setting->subsection;

    if (!side->old && !list_has(&side->change->removable_remotes, name))
        list_add(&side->kept, name);
    if (list_has(side->old ? &side->old->kept : &side->kept, name))
        note_fixed(side, setting);
    else
        side->refused |= !is_plain_name(name);
    if (equal(setting->key, "remote.url"))
        list_add(&side->remotes, name);
    else if (side->old && !list_has(&side->old->kept, name))
        list_add(&side->named, name);
    note_address(side, setting);
}

static void note_setting(const struct gitconfig_setting *setting, void *context)
{
    struct side *side = context;
    const char *key = setting->key;
    bool names_remote = is_among(key, remote_names);
    AUTO_FREE char *host = names_remote ? host_of(setting->value) : NULL;

    if (side->leads.count > MAX_REMOTE_SETTINGS)
        side->refused = true;
    else if (is_among(key, addresses))
        note_remote(side, setting);
    else if (host || equal(key, "submodule.url"))
        note_address(side, setting);
    else if (names_remote && !equal(setting->value, "."))
        note_name(side, setting, setting->value);
    else if (!names_remote && !runs_no_program(setting))
        note_fixed(side, setting);
    else if (starts_with(key, "remote.") && *setting->subsection)
        note_name(side, setting, setting->subsection);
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
    list_free(&side->kept);
    list_free(&side->leads);
    list_free(&side->hosts);
    list_free(&side->named);
}

bool gitconfig_change_is_harmless(struct gitconfig_change *change, const char *old,
                                  const char *draft)
{
    struct side before = {.change = change}, after = {.old = &before, .change = change};
    bool harmless = read_side(&before, old) && read_side(&after, draft) &&
                    equal(buf_text(&before.fixed), buf_text(&after.fixed));

    /* Git takes the name of a remote that does not exist for a folder in the work tree. */
    for (size_t i = 0; i < after.named.count; i++)
        harmless &= list_has(&after.remotes, after.named.items[i]);
    for (size_t i = 0; i < after.remotes.count; i++)
        if (!list_has(&before.remotes, after.remotes.items[i]))
            list_add(&change->new_remotes, after.remotes.items[i]);
    side_free(&before);
    side_free(&after);
    return harmless;
}
