/* Hands each pair of contents to portero-patch, which is confined and alone loads libgit2. */
#include "tools/changes/diff.h"

#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "proto/path.h"
#include "proto/places.h"
#include "proto/spawn.h"
#include "proto/text.h"
#include "tools/changes/guarded.h"
#include "tools/changes/plan.h"
#include "tools/changes/show.h"
#include "tools/record/common.h"

#define MAX_CONTENTS (128 * MIB)

enum {
    LEFT_OUT_LINES = 20
};

struct side {
    uint32_t mode; /* as git has it; 0 for anything but a file or a link */
    struct buf contents;
};

static uint32_t git_mode(const FileState *state)
{
    if (TYPE_IS(state, FILE))
        return S_IFREG | (state->mode & S_IXUSR ? 0755 : 0644);
    return TYPE_IS(state, LINK) ? S_IFLNK : 0;
}

/* Returns why it cannot be had, or NULL. */
static const char *load(const struct set *set, const FileState *state, struct side *side)
{
    const char *obstacle = state_obstacle(state);

    side->mode = git_mode(state);
    buf_add_text(&side->contents, state->target);
    if (obstacle || !TYPE_IS(state, FILE))
        return obstacle;
    if (state->size > MAX_CONTENTS)
        return "it is larger than 128 MiB";
    return set_read_object(set, state, &side->contents) < 0 ? "what was kept is damaged or gone"
                                                            : NULL;
}

/* With ".." for one outside the run's folder, so that it is seen and is never applied elsewhere. */
static char *patch_path(const struct set *set, const char *path)
{
    AUTO_FREE char *folder = xstrdup(set->source->cwd);
    AUTO_BUF struct buf ups = BUF(SIZE_MAX);

    while (*folder == '/' && !path_below(path, folder)) {
        AUTO_FREE char *below = take_pointer(&folder);
        folder = path_parent(below);
        buf_add_text(&ups, "../");
    }
    return xformat("%s%s", buf_text(&ups), *folder == '/' ? path_below(path, folder) : path + 1);
}

static int add_patch(int worker, char *path, const struct side *old, const struct side *new,
                     struct buf *patch, struct fault *fault)
{
    Portero__PatchRequest request = PORTERO__PATCH_REQUEST__INIT;

    request.path = path;
    request.old_mode = old->mode;
    request.new_mode = new->mode;
    request.old_contents = bytes_of(&old->contents);
    request.new_contents = bytes_of(&new->contents);
    AUTO_MESSAGE Portero__PatchText *reply =
        wire_send(worker, &request.base, NULL, 0) < 0
            ? NULL
            : wire_receive(worker, &portero__patch_text__descriptor, 8 * MAX_CONTENTS, NULL);
    if (!reply || *reply->error)
        return fail(fault, "cannot compare the versions of %s: %s", path,
                    reply ? reply->error : "portero-patch ended");
    buf_add(patch, reply->text.data, reply->text.len);
    return 0;
}

int differ_compare(const struct differ *differ, const Change *change, struct buf *patch,
                   const char **obstacle, struct fault *fault)
{
    AUTO_FREE char *path = patch_path(differ->set, change->path);
    struct side old = {0, BUF(MAX_CONTENTS)}, new = old, none = old;
    bool loaded = !(*obstacle = load(differ->set, change->before, &old)) &&
                  !(*obstacle = load(differ->set, change->after, &new));
    int result = 0;

    if (loaded && old.mode && new.mode &&S_ISLNK(old.mode) != S_ISLNK(new.mode))
        result = add_patch(differ->socket, path, &old, &none, patch, fault) < 0
                     ? -1
                     : add_patch(differ->socket, path, &none, &new, patch, fault);
    else if (loaded && (old.mode || new.mode))
        result = add_patch(differ->socket, path, &old, &new, patch, fault);
    buf_free(&old.contents);
    buf_free(&new.contents);
    return result;
}

int differ_start(struct differ *differ, const struct set *set, struct fault *fault)
{
    AUTO_FREE char *program = place_role("patch");
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return fail_errno(fault, "cannot make a socket");
    AUTO_CLOSE int ours = pair[0], theirs = pair[1];
    pid_t child = spawn(&(struct spawn){.path = program,
                                        .argv = (char *[]){program, NULL},
                                        .fds = {-1, -1, -1, theirs},
                                        .fd_count = 4});
    if (child < 0)
        return fail_errno(fault, "cannot start %s", program);
    *differ = (struct differ){set, child, take_fd(&ours)};
    return 0;
}

void differ_end(struct differ *differ)
{
    close_fd(&differ->socket);
    TEMP_FAILURE_RETRY(waitpid(differ->pid, NULL, 0));
}

static int print_change(const struct differ *differ, const Change *change, struct list *left_out,
                        struct fault *fault)
{
    AUTO_BUF struct buf patch = BUF(SIZE_MAX), escaped = BUF(SIZE_MAX);
    AUTO_FREE char *path = patch_path(differ->set, change->path);
    const char *obstacle;

    if (differ_compare(differ, change, &patch, &obstacle, fault) < 0)
        return -1;
    if (obstacle)
        list_take(left_out, xformat("%s: %s", path, obstacle));
    if (patch.length && isatty(STDOUT_FILENO))
        text_escape_lines(&escaped, patch.data, patch.length);
    if (patch.length || patch.failed)
        emit(escaped.length || escaped.failed ? &escaped : &patch);
    return 0;
}

int diff_print(const struct set *set, const struct list *paths, struct fault *fault)
{
    AUTO_LIST struct list left_out = {0};
    struct differ differ;
    int result = 0;

    if (differ_start(&differ, set, fault) < 0)
        return -1;
    for (size_t i = 0; i < set->list->n_changes && result == 0 && !ferror(stdout); i++) {
        const Change *change = set->list->changes[i];
        if (!paths_select(paths, change->path) || changes_same(change->before, change->after))
            continue;
        if (!path_in_git(change->path))
            result = print_change(&differ, change, &left_out, fault);
        else if (change->guarded && !TYPE_IS(change->after, FOLDER))
            list_take(&left_out, xformat("%s: it is guarded, and lies in .git",
                                         set_shown_path(set, change->path)));
    }
    differ_end(&differ);
    show_lines("changed, and not in the patch:", &left_out, LEFT_OUT_LINES);
    show_gaps(set);
    return result;
}
