/* A grant: everything that one capsule may do. */
#pragma once

#include "broker/policy/tools.h"
#include "broker/shared/url.h"
#include "proto/launch.pb-c.h"

enum {
    GRANT_MAX_SIZE = 1024 * 1024, /* bytes of one file */
    GRANT_MAX_JAILS = 64,
};

/* A path that a grant names. `real` and the rest are known after grant_resolve(). */
struct scope {
    char *written; /* as the user wrote it */
    char *path;    /* absolute and clean */
    char *real;    /* without symbolic links; NULL if it is optional and absent */
    bool is_folder;
    bool optional; /* it may be absent */
    bool absent;   /* set by grant_settle() */
};

/* Where a scope lies, as far as is known yet. NULL if it is absent, and so covers nothing. */
static inline const char *scope_root(const struct scope *scope)
{
    return scope->real ? scope->real : scope->absent ? NULL : scope->path;
}

bool scope_covers(const struct scope *scope, const char *path);

/* An allowlist entry of web.get, web.request or net.connect. */
struct endpoint {
    char *written;
    char *host;          /* canonical, without "*."; NULL for a Unix socket */
    bool wildcard;       /* subdomains of `host`, and not `host` itself */
    uint16_t port;       /* 0: 80 and 443 */
    char *prefix;        /* NULL: every path */
    struct scope socket; /* unix:PATH */
};

struct database {
    char *name;
    struct scope file;
};

struct grant_entry {
    enum tool_id tool;
    char *name;   /* "fs.read", "mcp.files" */
    size_t index; /* in grant->entries */
    bool needs_approval, is_private, trusted;
    char *secret;

    struct scope *scopes;
    size_t scope_count;
    struct endpoint *endpoints;
    size_t endpoint_count;
    struct list methods;
    uint16_t *ports;
    size_t port_count;
    struct list to; /* addresses and *@domain; empty: anyone */
    char *from, *smtp;
    struct list *commands; /* terminal.run: argv patterns */
    size_t command_count;
    struct database *databases;
    size_t database_count;
    struct grant_entry *except;   /* NULL, or endpoints or commands that are forbidden */
    struct list command, offered; /* mcp.NAME: its argv, and the tools that it may offer */
    struct grant *jail;           /* terminal.run and mcp.NAME: never NULL */
    bool jail_is_default;         /* terminal.run: exactly the agent's file rules, and no more */
};

enum witness_mode {
    WITNESS_PATHS,
    WITNESS_ALL,
    WITNESS_OFF,
};

/* 0 means no limit. */
struct limits {
    uint64_t memory_mib, processes, seconds, records;
};

/* Where a grant is used. All absolute; only `cwd` is known to be free of symbolic links. */
struct grant_site {
    char *cwd, *home, *state;
};

struct grant {
    char *agent;
    struct grant_entry *entries;
    size_t entry_count;
    struct list never, ask, env;
    struct list deny, protect; /* as written, inherited ones first */
    struct list users, groups; /* who may use a system profile */
    struct grant *within;      /* NULL, or a grant that this one is no wider than */
    struct scope *runtime;
    size_t runtime_count;
    char *home_name;
    bool fds_only, is_jail;
    bool builds_on_default; /* it is, or extends, the default grant */
    enum witness_mode witness;
    struct limits limits;
    struct guards *guards; /* `deny` and `protect`, built-in rules included; see guard.h */
    struct grant_site site;
    struct list files; /* the grant file and the profiles that were read */
    char *json;        /* all of it as one grant, which grant_parse() reads back the same */
};

/* The grant of a launch: its file, profile or the default, with `extends` and the flags merged in.
 * Reads profiles and nothing else. `system_profiles` is NULL, or the only folder to take them from,
 * and then whatever the caller adds can only narrow the profile. Who owns that folder is the
 * daemon's to check. */
struct grant *grant_compose(const Portero__Launch *launch, const char *state,
                            const char *system_profiles, struct fault *fault);

/* One self-contained grant. Pure. `origin` names it in faults. */
struct grant *grant_parse(const void *text, size_t length, const char *origin,
                          const struct grant_site *site, struct fault *fault);
void grant_free(struct grant *grant);

static inline void grant_release(struct grant **grant)
{
    grant_free(*grant);
}
#define AUTO_GRANT __attribute__((cleanup(grant_release)))

void grant_entry_free(struct grant_entry *entry); /* what it owns, not the entry itself */

/* Fills in every scope's `real`, jails included, with the caller's rights. Refuses what is missing,
 * a relative scope that leaves the working directory by a link, and one inside the state folder. */
int grant_resolve(struct grant *grant, struct fault *fault);

/* The same for looking ahead: a missing path is only noted in `missing`, in words. */
int grant_resolve_ahead(struct grant *grant, struct list *missing, struct fault *fault);

/* An absolute path without symbolic links, as far as it exists. The caller frees it. */
char *path_resolve(const char *path);

/* Whether the agent could change the file at this real path, by any tool. */
bool grant_lets_write(const struct grant *grant, const char *path);

/* Whether `inner` surely allows nothing that `outer` does not. */
bool grant_is_within(const struct grant *inner, const struct grant *outer);

/* Whether data can leave the host through the entry, or through its jail. */
bool entry_is_outbound(const struct grant_entry *entry, bool untrusted_only);
bool grant_asks_for_web(const struct grant *grant); /* `ask` has web.get or web.request */

/* Every path that the grant and its jails name, in a fixed order, so that one process can resolve
 * them for another. The caller frees the array alone, and calls grant_settle() after filling in. */
struct scope **grant_scopes(struct grant *grant, size_t *count);
void grant_settle(struct grant *grant);

/* Adds a folder found at the start, such as a linked worktree's repository, for reading and
 * writing. Jails that have the agent's file rules get it too. Entry pointers go stale. */
void grant_add_folder(struct grant *grant, const char *real);

/* What the grant allows, as the JSON object of `portero tools`. The caller frees it. */
char *grant_describe_tools(const struct grant *grant);
