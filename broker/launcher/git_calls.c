#include "broker/launcher/git_calls.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "broker/policy/advice.h"
#include "proto/path.h"
#include "proto/text.h"

enum {
    MAX_NOTES = 20
};

static struct list said;

void git_add_notes(struct list *notes)
{
    for (size_t i = 0; i < said.count; i++) {
        AUTO_BUF struct buf line = BUF(64 * KIB);
        text_escape(&line, said.items[i], strlen(said.items[i]));
        list_add(notes, buf_text(&line));
    }
}

static int open_folder_of(const struct point *point, const char *path)
{
    AUTO_FREE char *folder = path_parent(path);
    const char *relative = path_below(folder, point->path);

    return relative ? mount_locate(point->guarded, relative) : -1;
}

int git_read_draft(const struct point *point, const char *path, struct buf *draft)
{
    AUTO_FREE char *name = xformat("%s.lock", path_name(path));
    AUTO_CLOSE int folder = open_folder_of(point, path);
    AUTO_CLOSE int at = folder < 0 ? -1 : mount_locate(folder, name);
    AUTO_FREE char *again = xformat("/proc/self/fd/%d", at);

    /* The launcher's capabilities would let it read what a mask or a mode keeps from the agent. */
    struct stat status;
    if (at < 0 || fstat(at, &status) < 0 || !S_ISREG(status.st_mode) || mount_is_root(at) ||
        status.st_nlink != 1 || !(status.st_mode & S_IRUSR))
        return -1;
    return read_file(AT_FDCWD, again, draft);
}

int git_remove_draft(const struct point *point, const char *path)
{
    AUTO_FREE char *name = xformat("%s.lock", path_name(path));
    AUTO_CLOSE int folder = open_folder_of(point, path);

    return folder < 0 ? -1 : unlinkat(folder, name, 0);
}

/* Git may write a hidden file into the void. It then finds it unchanged; see git_hidden.c. */
static int pretend(const struct plan *plan, const Portero__GitCall *call, struct git_result *result)
{
    const struct overmount *mask = plan_overmount_at(plan, call->path);

    if (!mask || !mask->text_size ||
        !(call->kind == GIT_CALL(REMOVE) ||
          (call->kind == GIT_CALL(CREATE) &&
           (result->file = open("/dev/null", O_WRONLY | O_CLOEXEC)) >= 0)))
        return -1;
    AUTO_FREE char *shown = advice_path(&plan->grant->site, call->path);
    result->did = "git's change to a hidden file was dropped";
    list_take(&result->notes,
              xformat("%s is hidden, so it stays as it was although git would have replaced or "
                      "removed it",
                      shown));
    return 0;
}

static int act(struct launcher_state *state, const Portero__GitCall *call,
               struct git_result *result)
{
    const struct layout *layout = layout_get(state, call->jail, &(struct fault){0});
    AUTO_FREE char *clean = *call->path == '/' ? path_clean(xstrdup(call->path)) : NULL;

    mounts_enter(&state->mounts, state->mounts.host);
    if (layout && call->kind == GIT_CALL(STARTED)) {
        git_user_name_dropped(&layout->plan, &result->notes);
        return 0;
    }
    if (!layout || !clean || !equal(clean, call->path) || state->write_revoked)
        return -1;
    const struct plan *plan = &layout->plan;
    const struct point *point = plan_point_of(plan, clean);
    if (!point || point->shown != MOUNTED_WRITABLE || point->guarded < 0 || plan->grant->fds_only ||
        equal(point->path, clean))
        return -1;

    if ((result->goes_on = git_new_allows(plan, call)))
        return 0;
    if (call->by_cargo)
        return -1;
    if (guard_path(plan->grant, clean, false).kind == GUARD_DENY)
        return pretend(plan, call, result);
    if (call->kind == GIT_CALL(REPLACE) && starts_with(path_name(clean), "config") &&
        git_write_settings(plan, point, clean, result) == 0)
        return 0;
    return call->jail || state->survey.stage ? -1 : git_hold(state, call, result);
}

void git_answer_call(struct launcher_state *state, const Portero__GitCall *call)
{
    Portero__FromLauncher reply = PORTERO__FROM_LAUNCHER__INIT;
    struct git_result result = {.did = "", .file = -1};
    bool done = act(state, call, &result) == 0;

    mounts_leave(&state->mounts);
    for (size_t i = 0; i < result.notes.count && said.count <= MAX_NOTES; i++)
        if (!list_has(&said, result.notes.items[i]))
            list_add(&said, said.count < MAX_NOTES ? result.notes.items[i]
                                                   : "and more about git; see `portero log`");
    reply.error = done ? "" : "declined";
    reply.git_did = (char *)result.did;
    reply.git_goes_on = result.goes_on;
    broker_link_answer(&state->broker, &reply, done ? result.file : -1);
    close_fd(&result.file);
    list_free(&result.notes);
}
