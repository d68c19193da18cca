#include "broker/workers/tracer/caller.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mount.h>

enum {
    PROGRAM = INT_MIN /* in place of a descriptor */
};

static struct caller callers[64];

void callers_set_up(void)
{
    for (size_t i = 0; i < COUNT(callers); i++) {
        pthread_mutex_init(&callers[i].lock, NULL);
        for (size_t k = 0; k < COUNT(callers[i].links); k++)
            callers[i].links[k].held = -1;
    }
}

void caller_forget_program(struct caller *caller)
{
    memset(caller->sites, 0, sizeof(caller->sites));
    caller->exe_until_ms = 0;
}

struct caller *caller_take(pid_t pid)
{
    struct caller *caller = &callers[(size_t)pid % COUNT(callers)];

    pthread_mutex_lock(&caller->lock);
    caller->now_ms = clock_steady_ms();
    if (caller->pid != pid) {
        for (size_t i = 0; i < COUNT(caller->links); i++)
            close_fd(&caller->links[i].held);
        caller_forget_program(caller);
        caller->ways[0].until_ms = caller->ways[1].until_ms = 0;
        caller->just_made = false;
        caller->pid = pid;
    }
    return caller;
}

void caller_give_back(struct caller *caller)
{
    pthread_mutex_unlock(&caller->lock);
}

char *caller_link(const struct caller *caller, int descriptor, char name[LINK_NAME])
{
    if (descriptor == PROGRAM || descriptor == AT_FDCWD)
        snprintf(name, LINK_NAME, "/proc/%d/%s", caller->pid,
                 descriptor == PROGRAM ? "exe" : "cwd");
    else
        snprintf(name, LINK_NAME, "/proc/%d/fd/%d", caller->pid, descriptor);
    return name;
}

/* Walking /proc costs several times more than reading a link there, so the latest links are held.
 * A held link still tells where it leads now, and fails once its process is gone. */
char *caller_read_folder(struct caller *caller, int descriptor)
{
    struct held_link *link = &caller->links[(descriptor < 0) + (descriptor == PROGRAM)];
    static _Thread_local char target[PATH_MAX]; /* on the stack, it would be cleared each time */
    char name[LINK_NAME];
    ssize_t length = link->held >= 0 && link->descriptor == descriptor
                         ? readlinkat(link->held, "", target, sizeof(target))
                         : -1;

    if (length < 0) {
        close_fd(&link->held);
        link->descriptor = descriptor;
        /* Without a capability, this call can do no more than open with O_PATH. */
        link->held = open_tree(AT_FDCWD, caller_link(caller, descriptor, name),
                               AT_SYMLINK_NOFOLLOW | OPEN_TREE_CLOEXEC);
        length = readlinkat(link->held, link->held < 0 ? name : "", target, sizeof(target));
    }
    return length > 0 && target[0] == '/' ? xstrndup(target, (size_t)length) : NULL;
}

char *caller_read_exe(struct caller *caller)
{
    return caller_read_folder(caller, PROGRAM);
}

/* A new program that has no loader shows only by calling from other addresses. Low ones are fixed
 * when a program is linked, so two programs may share them. */
void caller_note_call(struct caller *caller, enum call_effect effect, uint64_t site)
{
    if (caller->sites[effect] != site || site <= UINT32_MAX)
        caller->exe_until_ms = 0;
    caller->sites[effect] = site;
}

const char *caller_exe(struct caller *caller)
{
    if (caller->now_ms >= caller->exe_until_ms) {
        AUTO_FREE char *earlier = caller->exe;
        caller->exe = caller_read_exe(caller);
        if (!earlier || !caller->exe || !equal(earlier, caller->exe))
            caller->ways[1].until_ms = 0; /* it may have changed folder on its way out */
        caller->exe_until_ms = caller->now_ms + REMEMBERS_MS;
    }
    return caller->exe;
}
