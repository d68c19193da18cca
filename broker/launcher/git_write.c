/* Writing a repository's settings, which stay read-only in the capsule. The draft is read once, a
 * worker compares that very text with the old, and the same bytes are then written. */
#include <fcntl.h>
#include <sys/stat.h>

#include "broker/launcher/git_calls.h"
#include "broker/launcher/git_settings.h"
#include "broker/policy/advice.h"
#include "proto/path.h"

#define MAX_SETTINGS_FILE MIB

/* The remotes that this run added to one file, and may remove again. */
struct added {
    char *path;
    struct list remotes;
};

static struct list *remotes_added_to(const char *path)
{
    static struct added *files;
    static size_t count;

    for (size_t i = 0; i < count; i++)
        if (equal(files[i].path, path))
            return &files[i].remotes;
    *APPEND(files, count) = (struct added){xstrdup(path), {0}};
    return &files[count - 1].remotes;
}

/* Only as git's settings is the text harmless: a shell that read it might run something. */
static bool is_settings_file(const struct plan *plan, const char *path)
{
    struct guard guard = guard_path(plan->grant, path, false);
    AUTO_FREE char *folder = path_parent(path);

    if (!(ends_with(path, "/config") || ends_with(path, "/config.worktree")) ||
        guard.kind != GUARD_PROTECT || !guard.built_in || !guard.liftable ||
        guard_path(plan->grant, folder, true).kind != GUARD_NONE)
        return false;
    for (size_t i = 0; !strstr(path, "/.git/") && i < plan->work_trees.count; i++) {
        AUTO_FREE char *git_folder = git_folder_of(plan->work_trees.items[i]);
        const char *below = git_folder ? path_below(git_folder, folder) : NULL;
        if (below && (!*below || starts_with(below, "worktrees/")))
            return true;
    }
    return strstr(path, "/.git/");
}

/* A push from the host would run the hooks of a folder that is a remote. */
static bool may_name_folder(const struct grant *grant, const GitSetting *address)
{
    AUTO_FREE char *path = path_clean(xstrdup(address->value)), *real = path_resolve(path);
    AUTO_FREE char *suffixed = xformat("%s.git", path), *dot_git = path_join(path, ".git");

    return !strstr(address->value, "/..") && equal(real, path) &&
           decide_mount(grant, path) != MOUNTED_NOT &&
           guard_path(grant, path, true).kind != GUARD_DENY &&
           (equal(address->key, "submodule.url") ||
            !(grant_lets_write(grant, path) || grant_lets_write(grant, suffixed) ||
              grant_lets_write(grant, dot_git)));
}

static bool is_allowed(const struct grant *grant, const char *tool, char *argument)
{
    __attribute__((cleanup(request_free))) struct request request;
    struct decision decision;

    request_parse(&request, tool, &argument, 1, "/", "/");
    decide(grant, &(struct run_state){0}, &request, &decision);
    return decision.outcome == OUTCOME_ALLOWED;
}

/* The host's git would go there with the user's credentials, past the proxy. */
static bool may_name_host(const struct grant *grant, const char *host, const char *address)
{
    AUTO_FREE char *top = xformat("https://%s/", host), *refs = xformat("%s/info/refs", address);
    AUTO_FREE char *ssh = xformat("%s%s", host, strchr(host, ':') ? "" : ":22");

    return is_allowed(grant, "web.get", top) || is_allowed(grant, "net.connect", ssh) ||
           (strstr(address, "://") && is_allowed(grant, "web.get", refs));
}

/* What to tell a person if the settings may not name the address, or NULL. */
static char *objection_to(const struct grant *grant, const GitSetting *address)
{
    const char *new_host = address->subsection;

    if (*address->value == '/' && !may_name_folder(grant, address))
        return xformat("git may name the folder %.300s only if the run can read and not write it",
                       address->value);
    if (*new_host && !may_name_host(grant, new_host, address->value))
        return xformat("git may not name a host that is not granted; to allow it, run with --web "
                       "%.300s",
                       new_host);
    return NULL;
}

/* In place, because a rename would drop the mounts that keep the file read-only. Room is made
 * first, and one write covers all of the old text, so that no mixture of the two is left. */
static int overwrite(int file, size_t old_length, const struct buf *draft)
{
    size_t length = draft->length > old_length ? draft->length : old_length;
    AUTO_FREE char *text = xformat("%-*s", (int)length, buf_text(draft));

    if ((length && fallocate(file, FALLOC_FL_KEEP_SIZE, 0, (off_t)length) < 0 &&
         errno != EOPNOTSUPP) ||
        pwrite(file, text, length, 0) != (ssize_t)length)
        return -1;
    return ftruncate(file, (off_t)draft->length);
}

int git_write_settings(const struct plan *plan, const struct point *point, const char *path,
                       struct git_result *result)
{
    AUTO_BUF struct buf old = BUF(MAX_SETTINGS_FILE), draft = BUF(MAX_SETTINGS_FILE);
    AUTO_CLOSE int at = mount_locate(point->bare, path_below(path, point->path));
    AUTO_FREE char *again = xformat("/proc/self/fd/%d", at);
    struct stat status;

    /* Under another name, the same file could be anything. */
    if (!is_settings_file(plan, path) || at < 0 || fstat(at, &status) < 0 ||
        !S_ISREG(status.st_mode) || status.st_nlink != 1 || git_read_draft(point, path, &draft) < 0)
        return -1;
    AUTO_CLOSE int file = open(again, O_RDWR | O_CLOEXEC);
    if (file < 0 || read_all(file, &old) < 0)
        return -1;

    struct list *added = remotes_added_to(path);
    AUTO_MESSAGE Portero__GitconfigAnswer *answer = git_settings_compare(&old, &draft, added);
    AUTO_FREE char *shown = advice_path(&plan->grant->site, path);
    if (!answer || !answer->harmless || answer->too_large)
        return -1;
    for (size_t i = 0; i < answer->n_settings; i++) {
        char *objection = objection_to(plan->grant, answer->settings[i]);
        if (objection) {
            list_take(&result->notes, objection);
            return -1;
        }
    }
    if (overwrite(file, old.length, &draft) < 0)
        return -1;
    for (size_t i = 0; i < answer->n_settings; i++)
        if (!equal(answer->settings[i]->key, "submodule.url"))
            list_take(&result->notes,
                      xformat("%s now names the remote %.300s; look before you push", shown,
                              answer->settings[i]->value));
    for (size_t i = 0; i < answer->n_new_remotes; i++)
        list_add(added, answer->new_remotes[i]);
    result->did = "git's settings were checked and written; the change runs no program";
    return git_remove_draft(point, path);
}
