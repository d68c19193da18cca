/* The witness: told by seccomp what ordinary programs are about to open or create, it records that
 * and may refuse. It grants nothing, since what it lets through still meets the capsule's mounts.
 */
#include <fcntl.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "broker/observe/backup.h"
#include "broker/observe/witness/git_call.h"
#include "broker/policy/guard.h"
#include "proto/path.h"

#define MAX_COMMAND_LINE (8 * KIB)
#define CALL_IS_DONE \
    (-2) /* in place of an errno: the call returns 0, and the kernel does nothing */

typedef Portero__WatchedCall__Named Named;

struct witness {
    struct capsule *capsule;
    uint32_t number;
    int listener;
    int64_t began_ns;
    size_t references; /* the capsule's, and one for each call that is held */
    LIST_ENTRY(witness) link;
};

static LIST_HEAD(, witness) witnesses;

/* One of a call's paths. */
struct place {
    struct resolved at; /* with no path, if the call names none */
    bool handed_out;    /* it starts in a tree that the broker gave */
};

static void resolve(const struct capsule *capsule, const Named *named, bool follows,
                    struct place *place)
{
    if (!named)
        return;
    const char *path = named->path + strnlen(named->path, named->skipped);
    struct stat identity = {.st_dev = named->device, .st_ino = named->inode};
    AUTO_FREE char *located = *named->folder ? files_locate(named->folder, &identity) : NULL;
    AUTO_FREE char *absolute = path_absolute(path + (*named->folder && *path == '/'),
                                             located ? located : named->folder, NULL);

    place->handed_out = located;
    files_resolve(capsule, absolute,
                  (located ? 0 : FILES_BY_MOUNT) | (follows ? 0 : FILES_NO_FOLLOW), &place->at);
}

static int judge(struct notification *seen, const Named *named, enum use use,
                 const struct place *place, const char *from)
{
    if (!named || !place->at.path || !*named->path || !seen->said->is_judged)
        return 0;
    return judge_path(&(struct sighting){seen->witness->capsule, seen->exe, named->path,
                                         place->handed_out, use, seen, from},
                      &place->at);
}

/* Some programs give up on a missing file without trying to open it, so their arguments are read
 * as they start. */
static int see_start(struct notification *seen)
{
    const struct grant *grant = seen->witness->capsule->grant;
    char path[64], words[MAX_COMMAND_LINE + 1] = "";
    int held = 0;

    if (grant->witness == WITNESS_ALL || !exe_looks_first(seen->exe))
        return 0;
    snprintf(path, sizeof(path), "/proc/%d/cmdline", seen->said->pid);
    rights_use(RIGHTS_CAPSULE);
    AUTO_CLOSE int file = open(path, O_RDONLY | O_CLOEXEC);
    rights_use(RIGHTS_OWN);
    ssize_t length = file < 0 ? 0 : read(file, words, MAX_COMMAND_LINE);
    for (char *word = words; held != CALL_IS_HELD && word - words < length;
         word += strlen(word) + 1) {
        AUTO_FREE char *clean = *word == '/' ? path_clean(xstrdup(word)) : NULL;
        Named named = {.path = word, .folder = ""};
        struct place place = {0};
        if (clean && (guard_looks_secret(clean) || grant->ask.count))
            resolve(seen->witness->capsule, &named, true, &place);
        held = judge(seen, &named, USE_LOOK, &place, NULL);
        resolved_free(&place.at);
    }
    return held == CALL_IS_HELD ? held : 0;
}

/* Adds to `moving` the folders of a stage that the call would rename. */
static void touch(const struct capsule *capsule, const struct resolved *at, TouchKind kind,
                  struct list *moving)
{
    if (!at->path)
        return;
    backup_touch(capsule, at, kind, 0);
    if (capsule->grant->stage && at->fd >= 0 && S_ISDIR(at->status.st_mode) &&
        (kind == TOUCH(MOVE_FROM) || kind == TOUCH(EXCHANGE)))
        list_add(moving, at->path);
}

static void witness_unref(struct witness *witness)
{
    if (--witness->references)
        return;
    close(witness->listener);
    capsule_unref(witness->capsule);
    free(witness);
}

static void release(struct notification *seen)
{
    witness_unref(seen->witness);
    wire_free(&seen->said);
    free(seen);
}

/* Lets the call go on to the kernel if `error` is 0. That fails only if nothing waits any more. */
static void answer(struct notification *seen, int error)
{
    ioctl(seen->witness->listener, SECCOMP_IOCTL_NOTIF_SEND,
          &(struct seccomp_notif_resp){.id = seen->said->id,
                                       .error = error > 0 ? -error : 0,
                                       .flags = error ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE});
    release(seen);
}

static void on_backed_up(void *seen)
{
    answer(seen, 0);
}

static void on_renamable(int socket, short what UNUSED, void *seen)
{
    close(socket);
    on_backed_up(seen);
}

static void let_through(struct notification *seen, const struct resolved *from,
                        const struct resolved *to)
{
    const struct capsule *capsule = seen->witness->capsule;
    TouchKind kind = seen->said->change;
    AUTO_LIST struct list moving = {0};

    if (seen->said->use >= USE_WRITE) {
        touch(capsule, from, kind == TOUCH(MAKE) ? TOUCH(SHARE) : TOUCH(MOVE_FROM), &moving);
        touch(capsule, to,
              kind == TOUCH(MOVE_TO) && seen->said->flags & RENAME_EXCHANGE ? TOUCH(EXCHANGE)
                                                                            : kind,
              &moving);
    }
    int socket = moving.count ? files_prepare_rename(capsule, &moving) : -1;

    if (socket < 0)
        backup_await(on_backed_up, seen);
    else if (event_base_once(capsule->run->base, socket, EV_READ, on_renamable, seen, NULL) < 0)
        die("cannot add to the event loop");
}

/* An overlay gives a host's file a new inode as it is linked, which ends a local clone. If the link
 * is refused, git copies the file. */
static bool links_unstaged_file(const struct notification *seen, const struct resolved *from)
{
    return seen->witness->capsule->grant->stage && exe_is_git(seen->exe) && from->path &&
           seen->said->op == OP_LINK && from->fd >= 0 &&
           TIME_NS(from->status.st_ctim) < seen->witness->began_ns;
}

static int see_call(struct notification *seen, struct place *from, struct place *to)
{
    struct capsule *capsule = seen->witness->capsule;
    const WatchedCall *said = seen->said;
    bool follows = !said->change || said->change == TOUCH(OPEN) || said->change == TOUCH(ALTER);

    if (*said->address)
        return judge_connection(capsule, seen, said->address, (uint16_t)said->port);
    if (exe_is_git(seen->exe) && !capsule->number)
        git_call_started(capsule);
    if (said->use == USE_READ && said->to && equal(said->to->path, LOADER_CACHE) && see_start(seen))
        return CALL_IS_HELD;
    resolve(capsule, said->from, said->flags & AT_SYMLINK_FOLLOW, from);
    resolve(capsule, said->to, follows, to);
    if (links_unstaged_file(seen, &from->at))
        return EXDEV;
    int refusal = judge(seen, said->from, USE_SOURCE, from, NULL);
    return refusal ? refusal : judge(seen, said->to, said->use, to, from->at.path);
}

/* Takes the notification. */
static void respond(struct notification *seen)
{
    struct place from = {0}, to = {0};
    int refusal = see_call(seen, &from, &to);

    if (!refusal)
        let_through(seen, &from.at, &to.at);
    else if (refusal != CALL_IS_HELD)
        answer(seen, refusal);
    resolved_free(&from.at);
    resolved_free(&to.at);
}

bool witness_call_waits(const struct notification *call)
{
    return !call->witness->capsule->ended &&
           ioctl(call->witness->listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->said->id) == 0;
}

void witness_resume(struct notification *call, bool approved, int refusal)
{
    if (approved && witness_call_waits(call))
        respond(call);
    else
        answer(call, call->witness->capsule->ended ? ESRCH : refusal);
}

void witness_complete(struct notification *call, int fd)
{
    struct seccomp_notif_addfd given = {call->said->id, SECCOMP_ADDFD_FLAG_SEND, (uint32_t)fd, 0,
                                        call->said->flags & O_CLOEXEC};

    if (fd < 0 || ioctl(call->witness->listener, SECCOMP_IOCTL_NOTIF_ADDFD, &given) < 0)
        answer(call, fd < 0 ? CALL_IS_DONE : EMFILE);
    else
        release(call);
}

static void see_passed(struct notification *seen)
{
    const WatchedCall *said = seen->said;
    struct place to = {
        .at = {said->path, -1, said->mode ? 0 : ENOENT, .status.st_mode = said->mode}};

    judge(seen, said->to, said->use, &to, NULL);
    if (said->use >= USE_WRITE)
        backup_touch(seen->witness->capsule, &to.at, said->change, said->passed_ns);
}

/* A call of a capsule that has ended was still held then, and so never happened. */
void witness_see(const WatchedCall *call)
{
    struct notification seen = {.said = (WatchedCall *)call};

    LIST_FOREACH (seen.witness, &witnesses, link)
        if (seen.witness->number == call->watch)
            break;
    if (!seen.witness || call->use >= USE_SOURCE)
        return;
    if (!call->passed_ns)
        seen.said = wire_copy(&call->base);
    seen.exe = *seen.said->exe ? seen.said->exe : NULL;
    if (call->passed_ns) {
        see_passed(&seen);
    } else {
        seen.witness->references++;
        respond(memcpy(xcalloc(1, sizeof(seen)), &seen, sizeof(seen)));
    }
}

static void capsule_up(struct capsule *capsule)
{
    static uint32_t count;

    if (capsule->notifications < 0)
        return;
    struct witness *witness = xcalloc(1, sizeof(*witness));
    AUTO_RESOLVED struct resolved root = {0};

    files_resolve(capsule, "/", FILES_BY_MOUNT, &root);
    *witness = (struct witness){.capsule = capsule_ref(capsule),
                                .number = ++count,
                                .listener = take_fd(&capsule->notifications),
                                .began_ns = clock_wall_ns(),
                                .references = 1};
    LIST_INSERT_HEAD(&witnesses, witness, link);
    tracer_watch(witness->number, capsule->grant, witness->listener, root.fd);
}

static void capsule_down(struct capsule *capsule)
{
    struct witness *witness;

    tracer_catch_up(); /* while a jail's mounts are still there */
    LIST_FOREACH (witness, &witnesses, link)
        if (witness->capsule == capsule)
            break;
    if (!witness)
        return;
    LIST_REMOVE(witness, link);
    witness_unref(witness);
}

static bool finish(void)
{
    return !LIST_EMPTY(&witnesses) || backup_finish();
}

const struct part witness_part = {
    .capsule_up = capsule_up, .capsule_down = capsule_down, .finish = finish};
