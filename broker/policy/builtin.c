/* The names that every grant denies. docs/grant.md lists them for users. */
#include <fnmatch.h>

#include "broker/policy/builtin.h"
#include "proto/path.h"

/* A folder by one of these names is usually a Python environment. */
const char *const builtin_deny_files[] = {".env", ".env.*", NULL};

const char *const builtin_deny[] = {
    ".ssh",
    ".aws",
    ".azure",
    ".gnupg",
    ".kube",
    ".netrc",
    ".git-credentials",
    ".pypirc",
    ".pgpass",
    ".vault-token",
    ".password-store",
    "**/.docker/config.json",
    "**/.config/gcloud",
    "**/.config/gh/hosts.yml",
    "**/.config/git/credentials",
    "**/.cargo/credentials*",
    "**/.gem/credentials",
    "**/.terraform.d/credentials*",
    "**/.claude/.credentials.json",
    "**/.codex/auth.json",
    "**/.codex/.credentials.json",
    "**/.gemini/oauth_creds.json",
    "**/.gemini/gemini-credentials.json",
    "**/.gemini/mcp-oauth-tokens.json",
    "**/.local/share/opencode/auth.json",
    "**/.local/share/keyrings",
    /* Once more from the home folder, which finds them where a link leads too. */
    "~/.ssh",
    "~/.aws",
    "~/.gnupg",
    "~/.kube",
    "~/.netrc",
    "~/.npmrc",
    "~/.m2/settings.xml",
    "~/.gradle/gradle.properties",
    NULL,
};

bool builtin_spares(const char *name)
{
    return starts_with(name, ".env.") &&
           (ends_with(name, ".example") || ends_with(name, ".sample") ||
            ends_with(name, ".template"));
}

/* Asked for each name of an agent's path, so it must take linear time, as no extended glob does. */
char *builtin_package_of(const char *path)
{
    char stores[] = "/vendor/ /dist-packages/ /.cargo/registry/ /.cargo/git/ /.m2/repository/ @v "
                    "/.gradle/caches/ /.cache/uv/ /.pnpm-store/ /.yarn/unplugged/ /install/cache/";
    /* Git obeys a repository below the one it runs in, and agents load the rest from any folder. */
    char obeyed[] = "*/.git */.hg */.jj */.claude */.agents */.cursor */CLAUDE.local.md "
                    "*/AGENTS.override.md";
    const char *end = path, *slash, *repositories_end = strstr(obeyed, "*/.claude");

    for (char *rest = stores, *store; (store = strsep(&rest, " "));)
        for (const char *at = path; (at = strstr(at, store)); at++)
            if ((*at == '/' || (at[2] >= '0' && at[2] <= '9' && at[3] == '.')) &&
                (slash = strchr(at + strlen(store), '/')) && slash > end)
                end = slash;
    for (char *rest = obeyed, *glob; end > path && (glob = strsep(&rest, " "));)
        if (fnmatch(glob, glob < repositories_end ? path : end, FNM_LEADING_DIR) == 0)
            return NULL;
    return end > path ? xstrndup(path, (size_t)(end - path)) : NULL;
}

/* Whether the path ends as the pattern does, wherever that starts. */
static bool ends_like(const char *path, const char *const *patterns)
{
    for (; *patterns; patterns++) {
        const char *glob = *patterns + strspn(*patterns, "~*/");
        for (const char *rest = path; rest; rest = strchr(rest, '/')) {
            rest += *rest == '/';
            if (fnmatch(glob, rest, FNM_PATHNAME | FNM_LEADING_DIR) == 0)
                return true;
        }
    }
    return false;
}

bool guard_looks_secret(const char *path)
{
    /* Too broad to hide from every project, but never to be proposed. */
    static const char *const likely[] = {
        "id_rsa*",     "id_ecdsa*",    "id_ed25519*",   "id_dsa*",         "?*.pem",
        "?*.key",      "?*.p12",       "?*.pfx",        "?*.kdbx",         "?*.tfstate",
        "secret",      "secrets",      "secrets.*",     ".secrets",        "credentials*",
        ".*_history",  ".docker",      ".mozilla",      ".my.cnf",         ".claude.json",
        "etc/shadow*", "etc/gshadow*", "etc/ssh",       "ssl/private",     "proc/*/environ",
        ".config/gh",  ".config/op",   "state/portero", ".config/*chrom*", NULL,
    };

    return ends_like(path, builtin_deny) || ends_like(path, likely) ||
           (ends_like(path, builtin_deny_files) && !builtin_spares(path_name(path)));
}
