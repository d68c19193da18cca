#include "broker/observe/witness/routine.h"

#include <fnmatch.h>

#include "broker/policy/guard.h"
#include "proto/path.h"

#define CLAUDE "@(claude*|node|[0-9]*)"

/* Files with credentials that their own programs look for at every start. */
static const struct {
    const char *path, *programs;
} own_files[] = {
    {"*/.netrc", "@(git*|curl|wget|python*|pip*|uv|go)"},
    {"*/.npmrc", "@(node|bun|deno)"},
    {"@(*/.ssh/*|/etc/ssh/ssh_@(config|known_hosts)*)", "@(ssh|scp|sftp)"},
    {"*/.cargo/credentials*", "cargo"},
    {"*/.git-credentials", "git*"},
    {"*/.pgpass", "psql"},
    {"*_history", "@(bash|zsh|python*|node|psql|sqlite3)"},
    {"*/.gitignore", "@(git|rg)"},
    {"*/.claude@(.json|/.credentials.json)", CLAUDE},
    {"*/.codex/auth.json", "codex*"},
};

/* These open only what they are told to. */
static const char readers[] =
    "@(cat|head|tail|less|more|cp|dd|tar|zip|grep|sed|*awk|base64|xxd|od|strings|portero)";

static const char system_places[] = "/@(etc|sys|run|var/@(cache|lib|run)|opt|dev|proc)?(/*)";
static const char sensitive_system[] =
    "/etc/@(shadow*|gshadow*|sudoers*|ssh/ssh_host_*|ssl/private/*|portero/*)";

static bool matches(const char *pattern, const char *text)
{
    return fnmatch(pattern, text, FNM_EXTMATCH) == 0;
}

bool routine_read_guarded(const char *path, const char *exe)
{
    for (size_t i = 0; exe && i < COUNT(own_files); i++)
        if (matches(own_files[i].path, path) && matches(own_files[i].programs, path_name(exe)))
            return true;
    return false;
}

bool routine_read(const struct grant_site *site, const char *path, const char *exe)
{
    const char *program = exe ? path_name(exe) : "", *in_home = path_below(path, site->home);
    AUTO_FREE char *folder = path_parent(path);

    if (routine_read_guarded(path, exe))
        return true;
    if (matches(readers, program) || guard_looks_secret(path) || matches(sensitive_system, path) ||
        path_below(path, site->state))
        return false;
    /* Settings in the home folder, and project files in each folder above the project. */
    return matches(system_places, path) || (in_home && in_home[0] == '.') ||
           starts_with(path, "/tmp/hsperfdata_") ||
           (path_below(site->cwd, folder) && matches("@(.*|package.json|*config.json|*.toml|*.cfg|*"
                                                     ".ini|go.mod|go.work|node_modules|[A-Z]*.md)",
                                                     path_name(path)));
}

bool routine_write(const char *path, const char *exe)
{
    bool is_claudes = exe && matches(CLAUDE, path_name(exe)) &&
                      (strstr(path, "/.claude/") || strstr(path, "/.claude.json."));

    return strstr(path, "/__pycache__") || ends_with(path, "/.pyenv/shims/.pyenv-shim") ||
           strstr(path, "/_tmp_") /* pnpm looks for a file system for its store */ ||
           path_below(path, "/var/cache") ||
           ((is_claudes || strstr(path, "/.cache/")) && !guard_looks_secret(path));
}
