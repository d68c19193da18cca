/* A grant: everything that one capsule may do. tools/grant loads it from JSON, the launcher
 * resolves its paths, and the broker gets the result through unpack.h. */
#pragma once

#include "broker/policy/tools.h"
#include "broker/shared/url.h"
#include "proto/launch.pb-c.h"

enum {
    GRANT_MAX_SIZE = 1024 * 1024,         /* bytes of one file */
    GRANT_MAX_MESSAGE = 24 * 1024 * 1024, /* bytes of the loaded grant */
    GRANT_MAX_JAILS = 64,
};

/* A path that a grant names. `real` and the rest are known after grant_resolve(). */
struct scope {
    char *written; /* as the user wrote it */
    char *path;    /* absolute and clean */
    char *real;    /* without symbolic links; NULL if it is optional and absent */
    bool is_folder;
    bool optional; /* it may be absent */
    bool absent;   /* resolved, and not found */
};

/* Where a scope lies, as far as is known yet. NULL if it is absent, and so covers nothing. */
static inline const char *scope_root(const struct scope *scope)
{
    return scope->real ? scope->real : scope->absent ? NULL : scope->path;
}

bool scope_covers(const struct scope *scope, const char *path);
bool scope_is_relative(const struct scope *scope);

/* An allowlist entry of web.get, web.request or net.connect. */
struct endpoint {
    char *written;
    char *host;          /* canonical, without "*."; NULL for a Unix socket */
    bool wildcard;       /* subdomains of `host`, and not `host` itself */
    uint16_t port;       /* 0: 80 and 443 */
    char *prefix;        /* NULL: every path */
    struct scope socket; /* unix:PATH */
};

struct port {
    uint16_t inside, host; /* `host` is 0 unless the grant fixes it */
};

struct database {
    char *name;
    struct scope file; /* SQLite */
    char *url;         /* PostgreSQL; NULL for a file */
    struct url server;
};

struct grant_entry {
    enum tool_id tool;
    char *name;   /* "fs.read", "mcp.files" */
    size_t index; /* in grant->entries */
    bool needs_approval, is_private, trusted;
    char *secret, *origin; /* the second is its place in a file, and not in the broker */

    struct scope *scopes;
    size_t scope_count;
    struct endpoint *endpoints;
    size_t endpoint_count;
    struct list methods;
    struct port *ports;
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
    /* terminal.run: each jail of a grant has a bit, and knows those that are strictly wider. */
    uint64_t jail_bit, looser_jails;
};

enum witness_mode {
    WITNESS_PATHS,
    WITNESS_ALL,
    WITNESS_OFF,
    WITNESS_WRITES,
};

/* Content that the store keeps beside its hash. */
enum keep {
    KEEP_CONVERSATION = 1,
    KEEP_REQUESTS = 2,
    KEEP_SOURCES = 4,
};

/* 0 means no limit. */
struct limits {
    uint64_t memory_mib, processes, seconds, records, cpu_percent, scratch_mib;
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
    struct list users, groups; /* who may use a system profile; only in the loader */
    struct list origins;       /* a setting, then the file that has it; only in the loader */
    struct grant *within;      /* NULL, or a grant that this one is no wider than */
    /* For a sub-agent and its jails. An agent wrote these, so `parent` decides as well. */
    const struct grant *parent;
    uint32_t number;     /* as launcher.proto counts capsules, without a jail's part */
    uint64_t started_by; /* the seq of its agent.run */
    struct scope *runtime;
    size_t runtime_count;
    char *home_name;
    bool fds_only, is_jail;
    bool stage, stages_protected; /* the second: protected paths can be changed in the stage */
    bool builds_on_default;       /* it is, or extends, the default grant */
    enum witness_mode witness;
    unsigned keep;   /* of `enum keep`. The run's own grant decides for every capsule */
    bool keeps_less; /* it has "none", so it inherits none; only in the loader */
    struct limits limits;
    uint64_t undo_mib;     /* lowers the bound on kept contents; UINT32_MAX if it is not given */
    struct guards *guards; /* `deny` and `protect`, built-in rules included; see guard.h */
    struct grant_site site;
    struct list files; /* the grant file and the profiles that were read */
    char *json;        /* all of it as one grant, which grant_parse() reads back the same */
    char *description; /* the JSON object of `portero tools`; only in the broker */
};

/* Makes the grant a sub-agent's, and its jails that sub-agent's. */
void grant_set_parent(struct grant *grant, const struct grant *parent, uint32_t number);

/* Whether the agent could change the file at this real path, by any tool. */
bool grant_lets_write(const struct grant *grant, const char *path);

/* The root of the deepest scope or runtime folder that holds a resolved path. The first returns
 * `root`, which may be NULL, unless one of its scopes is deeper. */
const char *scopes_root_of(const struct scope *scopes, size_t count, const char *path,
                           const char *root);
const char *grant_root_of(const struct grant *grant, const char *path);

/* Whether data can leave the host through the entry, or through its jail. */
bool entry_is_outbound(const struct grant_entry *entry, bool untrusted_only);
bool grant_asks_for_web(const struct grant *grant); /* `ask` has web.get or web.request */
