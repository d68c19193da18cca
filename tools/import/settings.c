/* Finds and reads settings files, and tells whose each one is: the user's, the project's, a local
 * or a managed one. */
#include <fcntl.h>
#include <glob.h>

#include "proto/io.h"
#include "proto/path.h"
#include "tools/explain.h"
#include "tools/import/import.h"

#define MANAGED_FOLDER "/etc/claude-code"
#define LOCAL_FILE ".claude/settings.local.json"

static char *user_folder(const struct grant_site *site)
{
    const char *chosen = getenv("CLAUDE_CONFIG_DIR");
    return path_clean(
        path_absolute(chosen && *chosen ? chosen : "~/.claude", site->cwd, site->home));
}

static struct settings *add_file(struct import *import, const char *name, enum source source,
                                 const char *root, struct fault *fault)
{
    AUTO_BUF struct buf text = BUF(GRANT_MAX_SIZE);
    AUTO_CLOSE int fd = equal(name, "-") ? dup(STDIN_FILENO) : open(name, O_RDONLY | O_CLOEXEC);
    json_t *document = NULL;

    if (fd < 0 && errno == ENOENT)
        fault_set(fault, 0,
                  "cannot read %s: it does not exist; leave it out, or name no file to read those "
                  "of Claude Code's that do",
                  name);
    else if (fd >= 0 && read_all(fd, &text) >= 0)
        document = document_load(text.data, text.length, name, fault);
    else if (errno == EFBIG)
        fault_set(fault, 0, "%s: a settings file takes at most 1 MiB", name);
    else
        fault_set(fault, errno, "cannot read %s", name);
    if (!document)
        return NULL;

    struct settings *file = APPEND(import->files, import->file_count);
    *file = (struct settings){xstrdup(name), document, source, .root = path_resolve(root)};
    file->is_runtime =
        !json_object_get(document, "permissions") && !json_object_get(document, "sandbox") &&
        (json_object_get(document, "filesystem") || json_object_get(document, "network") ||
         json_object_get(document, "credentials"));
    file->root_is_guess = file->is_runtime;
    return file;
}

/* A file that was named is told apart by its path. */
static int add_named(struct import *import, const char *name, struct fault *fault)
{
    const struct grant_site *site = import->site;
    AUTO_FREE char *path = path_clean(path_absolute(name, site->cwd, NULL));
    AUTO_FREE char *folder = path_parent(path), *above = path_parent(folder);
    AUTO_FREE char *users = user_folder(site);
    bool in_dot_claude = equal(path_name(folder), ".claude");
    bool is_local = equal(path_name(path), path_name(LOCAL_FILE));

    if (equal(path_name(path), "managed-settings.json") ||
        equal(path_name(folder), "managed-settings.d"))
        return add_file(import, name, SOURCE_MANAGED, site->cwd, fault) ? 0 : -1;
    if (equal(folder, users) || (in_dot_claude && equal(above, site->home)))
        return add_file(import, name, SOURCE_USER, folder, fault) ? 0 : -1;

    struct settings *file = add_file(import, name, is_local ? SOURCE_LOCAL : SOURCE_PROJECT,
                                     in_dot_claude ? above : folder, fault);
    if (!file)
        return -1;
    file->root_is_guess |= !in_dot_claude || !equal(file->root, site->cwd);
    return 0;
}

/* Only these may be absent: a name that was typed wrong must not drop its deny rules. */
static int add_usual(struct import *import, const char *name, enum source source, const char *root,
                     struct fault *fault)
{
    if (access(name, F_OK) == 0 || errno != ENOENT)
        return add_file(import, name, source, root, fault) ? 0 : -1;

    const char *at_home = path_below(name, import->site->home);
    explain_line(stderr, 0, "%-11s %s%s", "absent", at_home ? "~/" : "", at_home ? at_home : name);
    return 0;
}

/* The top of the repository that `cwd` is in; for a linked worktree, that of the main one. */
static char *repository_top(const char *cwd)
{
    AUTO_FREE char *folder = xstrdup(cwd);

    for (char *slash; (slash = strrchr(folder, '/')); *slash = '\0') {
        AUTO_FREE char *git = path_join(folder, ".git");
        AUTO_BUF struct buf link = BUF(8 * KIB);
        if (access(git, F_OK) < 0)
            continue;
        const char *text = read_file(AT_FDCWD, git, &link) < 0 ? "" : buf_text(&link);
        const char *end = strstr(text, "/.git/worktrees/");
        if (!end || !starts_with(text, "gitdir: "))
            return xstrdup(folder);
        text += strlen("gitdir: ");
        AUTO_FREE char *top = xstrndup(text, (size_t)(end - text));
        return path_clean(path_absolute(top, folder, NULL));
    }
    return NULL;
}

static int is_unreadable(UNUSED const char *path, int error)
{
    return error != ENOENT;
}

static int add_managed(struct import *import, struct fault *fault)
{
    const char *cwd = import->site->cwd;
    glob_t found = {0};

    if (add_usual(import, MANAGED_FOLDER "/managed-settings.json", SOURCE_MANAGED, cwd, fault) < 0)
        return -1;
    int status = glob(MANAGED_FOLDER "/managed-settings.d/*.json", 0, is_unreadable, &found);
    status = status && status != GLOB_NOMATCH
                 ? fail_errno(fault, "cannot list " MANAGED_FOLDER "/managed-settings.d")
                 : 0;
    for (size_t i = 0; status == 0 && i < found.gl_pathc; i++)
        status = add_usual(import, found.gl_pathv[i], SOURCE_MANAGED, cwd, fault);
    globfree(&found);
    return status;
}

static int add_all_usual(struct import *import, struct fault *fault)
{
    const char *cwd = import->site->cwd;
    AUTO_FREE char *users = user_folder(import->site), *top = repository_top(cwd);
    AUTO_FREE char *user_file = path_join(users, "settings.json");
    AUTO_FREE char *top_file = top && !equal(top, cwd) && !equal(top, import->site->home)
                                   ? path_join(top, LOCAL_FILE)
                                   : NULL;

    if (add_usual(import, user_file, SOURCE_USER, users, fault) < 0 ||
        add_usual(import, ".claude/settings.json", SOURCE_PROJECT, cwd, fault) < 0 ||
        add_usual(import, LOCAL_FILE, SOURCE_LOCAL, cwd, fault) < 0 ||
        (top_file && add_usual(import, top_file, SOURCE_LOCAL, cwd, fault) < 0) ||
        add_managed(import, fault) < 0)
        return -1;
    return import->file_count ? 0
                              : fail(fault, "there are no settings to import; run this in the "
                                            "project's folder, or name the files");
}

int settings_load(struct import *import, char **names, size_t count, struct fault *fault)
{
    for (size_t i = 0; i < count; i++)
        if (add_named(import, names[i], fault) < 0)
            return -1;
    return count ? 0 : add_all_usual(import, fault);
}

void settings_free(struct import *import)
{
    for (size_t i = 0; i < import->file_count; i++) {
        json_decref(import->files[i].document);
        free(import->files[i].name);
        free(import->files[i].root);
    }
    free(import->files);
}
