/* What the default grant gets beside the run's folder so that git works there: a repository that
 * lies elsewhere, and for a subfolder the tracked files around it. */
#include <dirent.h>
#include <limits.h>
#include <sys/stat.h>

#include "broker/launcher/git_settings.h"
#include "broker/launcher/grant/bounds.h"
#include "broker/launcher/grant/build.h"
#include "broker/launcher/plan.h"
#include "proto/path.h"

enum {
    MAX_HIDDEN = 1000, /* each is a rule and a mount */
    MAX_DEPTH = 64,
};

struct around {
    const struct grant *grant;
    const char *top;
    const Portero__GitconfigAnswer *index;
    struct list hidden;
    size_t shown;
};

static int by_start(const void *start, const void *name)
{
    return strncmp(start, *(char *const *)name, strlen(start));
}

static int by_name(const void *wanted, const void *name)
{
    return strcmp(wanted, *(char *const *)name);
}

static char **find(const struct around *around, const char *path, bool below)
{
    AUTO_FREE char *name = xformat("%s%s", path_below(path, around->top), below ? "/" : "");

    return around->index->n_tracked
               ? bsearch(name, around->index->tracked, around->index->n_tracked, sizeof(char *),
                         below ? by_start : by_name)
               : NULL;
}

/* An agent can add any name to the index, but not the ctime and the size of a file that it never
 * saw. The ctime alone is often that of the folder, which it does see. */
static bool is_as_recorded(const struct around *around, const char *path, const struct stat *status)
{
    char **entry = find(around, path, false);

    return entry &&
           around->index->sizes[entry - around->index->tracked] == (uint32_t)status->st_size &&
           around->index->changed[entry - around->index->tracked] ==
               (uint64_t)TIME_NS(status->st_ctim);
}

/* Returns false if there are too many, or a folder cannot be listed. */
static bool find_hidden(struct around *around, const char *folder, int depth)
{
    DIR *listing = depth < MAX_DEPTH ? opendir(folder) : NULL;
    bool whole = listing;
    struct stat status;

    for (const struct dirent *entry; whole && (entry = readdir(listing));) {
        const char *name = entry->d_name;
        AUTO_FREE char *path = path_join(folder, name);
        if (equal(name, ".") || equal(name, "..") || (!depth && equal(name, ".git")) ||
            lstat(path, &status) < 0 || S_ISLNK(status.st_mode))
            continue;
        size_t shown = around->shown, hidden = around->hidden.count;
        if (grant_root_of(around->grant, path) || is_as_recorded(around, path, &status))
            around->shown++;
        else if (S_ISDIR(status.st_mode) && find(around, path, true))
            whole = find_hidden(around, path, depth + 1);
        /* Nor are the names in a folder shown on the index's word alone. */
        while (around->shown == shown && around->hidden.count > hidden)
            free(take_pointer(&around->hidden.items[--around->hidden.count]));
        if (around->shown == shown)
            list_add(&around->hidden, path);
        whole &= around->hidden.count <= MAX_HIDDEN;
    }
    if (listing)
        closedir(listing);
    return whole;
}

/* Git would take the files that it cannot see for deleted, so it is shown those that the
 * repository holds anyway, read-only, and masks for the rest. Returns false if the folder is no
 * part of the repository. */
static bool show_tracked(struct survey *survey, const char *top, const char *git_folder)
{
    AUTO_MESSAGE Portero__GitconfigAnswer *index = git_settings_tracked(git_folder, NULL);
    struct around around = {survey->grant, top, index, {0}, 0};
    bool shown = index && !index->too_large && index->n_changed == index->n_tracked &&
                 index->n_sizes == index->n_tracked &&
                 find(&around, survey->grant->site.cwd, true) && find_hidden(&around, top, 0);

    for (size_t i = 0; shown && i < around.hidden.count; i++)
        survey_guard(survey, around.hidden.items[i], GUARD_DENY,
                     "deny untracked and edited files outside the run's folder (built-in)", true);
    if (shown)
        grant_add_folder(survey->grant, top, false);
    list_free(&around.hidden);
    return shown;
}

static bool has_one_owner(const char *a, const char *b)
{
    struct stat first, second;
    return lstat(a, &first) == 0 && lstat(b, &second) == 0 && first.st_uid == second.st_uid;
}

void git_add_scopes(struct survey *survey)
{
    struct grant *grant = survey->grant;
    const char *cwd = grant->site.cwd;
    AUTO_FREE char *top = git_top_of(cwd, grant->site.home);
    AUTO_FREE char *repository = top ? git_outside_folder(top) : NULL;

    if (top && !equal(top, cwd)) {
        AUTO_FREE char *dot_git = path_join(top, ".git"), *git_folder = git_folder_of(top);
        /* A grant that names the top has said what git may do there. */
        if (!git_folder || grant_root_of(grant, top) || !has_one_owner(dot_git, cwd) ||
            !(repository || equal(git_folder, dot_git)) || !show_tracked(survey, top, git_folder))
            return;
        survey->git_user.starts_below_top = true;
        if (!repository)
            repository = take_pointer(&dot_git);
    }
    if (repository) {
        grant_add_folder(grant, repository, true);
        grant_rank_jails(grant);
    }
}
