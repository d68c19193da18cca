/* The witness: told by seccomp what ordinary programs are about to open or create, it records that
 * and may refuse. It grants nothing, since what it lets through still meets the capsule's mounts.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "broker/observe/backup.h"
#include "broker/observe/witness/git_call.h"
#include "broker/observe/witness/routine.h"
#include "broker/policy/guard.h"
#include "proto/path.h"

#define MAX_COMMAND_LINE (8 * KIB)

struct witness {
    struct capsule *capsule;
    int listener;
    int64_t began_ns;
    size_t references; /* the tracer's, and one for each call that waits for the backup */
    LIST_ENTRY(witness) link;
};

static LIST_HEAD(, witness) witnesses;

/* Some programs give up on a missing file without trying to open it, so their arguments are read
 * as they start. */
static int see_start(struct capsule *capsule, struct notification *seen)
{
    char path[64], words[MAX_COMMAND_LINE + 1] = "";

    if (exe_is_git(seen->exe) && !capsule->jail_of)
        git_call_started(capsule);
    if (capsule->grant->witness == WITNESS_ALL || !exe_looks_first(seen->exe))
        return 0;
    snprintf(path, sizeof(path), "/proc/%d/cmdline", seen->pid);
    rights_use(RIGHTS_CAPSULE);
    AUTO_CLOSE int file = open(path, O_RDONLY | O_CLOEXEC);
    rights_use(RIGHTS_OWN);
    ssize_t length = file < 0 ? 0 : read(file, words, MAX_COMMAND_LINE);
    for (const char *word = words; word - words < length; word += strlen(word) + 1) {
        AUTO_FREE char *clean = *word == '/' ? path_clean(xstrdup(word)) : NULL;
        struct sighting sighting = {capsule, seen->exe, word, word, .use = USE_LOOK, .call = seen};
        if (clean && (guard_looks_secret(clean) || capsule->grant->ask.count) &&
            judge_path(&sighting) == CALL_IS_HELD)
            return CALL_IS_HELD;
    }
    return 0;
}

/* `handed_out` is set if the path starts in a tree that the broker gave. */
static char *absolute_of(const struct named *named, const char *path, bool *handed_out)
{
    if (*path == '/')
        return xstrdup(path);
    AUTO_FREE char *located = files_locate(named->folder, &named->identity);

    *handed_out = located;
    return path_absolute(path, located ? located : named->folder, NULL);
}

static int see_path(struct capsule *capsule, struct notification *seen, const struct named *named,
                    enum use use)
{
    if (!named->path || !*named->path || (*named->path != '/' && !named->folder))
        return 0;
    if (use <= USE_READ && equal(named->path, LOADER_CACHE)) {
        if (use == USE_READ && see_start(capsule, seen) == CALL_IS_HELD)
            return CALL_IS_HELD;
        if (!files_root_of(capsule, named->path))
            return 0;
    }
    bool handed_out = false;
    AUTO_FREE char *absolute = absolute_of(named, named->path, &handed_out);
    return judge_path(&(struct sighting){capsule, seen->exe, named->path, absolute, handed_out, use,
                                         .call = seen});
}

static struct list moving; /* the folders of a stage that the call in hand would rename */

static void touch(struct capsule *capsule, const struct named *named, TouchKind kind)
{
    if (!named->path || (*named->path != '/' && !named->folder))
        return;
    const char *path = named->path + (named->folder ? named->skipped : 0);
    bool handed_out = false, follows = kind >= TOUCH(OPEN) && kind <= TOUCH(SHARE);
    AUTO_FREE char *absolute =
        absolute_of(named, path + (named->folder && *path == '/'), &handed_out);
    AUTO_RESOLVED struct resolved at = {0};

    files_resolve(capsule, absolute,
                  (handed_out ? 0 : FILES_BY_MOUNT) | (follows ? 0 : FILES_NO_FOLLOW), &at);
    backup_touch(capsule, &at, kind);
    if (capsule->grant->stage && at.fd >= 0 && S_ISDIR(at.status.st_mode) &&
        (kind == TOUCH(MOVE_FROM) || kind == TOUCH(EXCHANGE)))
        list_add(&moving, at.path);
}

static void see_change(struct capsule *capsule, const struct notification *seen)
{
    TouchKind kind = seen->call->change;

    if (!kind ||
        (seen->call->effect == CALL_OPENS && !(seen->flags & (O_ACCMODE | O_CREAT | O_TRUNC))))
        return;
    touch(capsule, &seen->from, kind == TOUCH(MAKE) ? TOUCH(SHARE) : TOUCH(MOVE_FROM));
    touch(capsule, &seen->to,
          kind == TOUCH(MOVE_TO) && seen->flags & RENAME_EXCHANGE ? TOUCH(EXCHANGE) : kind);
}

static void witness_unref(struct witness *witness)
{
    if (--witness->references)
        return;
    close(witness->listener);
    capsule_unref(witness->capsule);
    free(witness);
}

static void on_backed_up(void *argument)
{
    struct notification *seen = argument;
    struct witness *witness = seen->owner;

    notification_answer(witness->listener, seen->id, 0);
    notification_free(seen);
    witness_unref(witness);
}

static void on_renamable(int socket, short what UNUSED, void *seen)
{
    close(socket);
    on_backed_up(seen);
}

static void let_through(const struct capsule *capsule, struct notification *seen)
{
    int socket = moving.count ? files_prepare_rename(capsule, &moving) : -1;

    list_free(&moving);
    if (socket < 0)
        backup_await(on_backed_up, seen);
    else if (event_base_once(capsule->run->base, socket, EV_READ, on_renamable, seen, NULL) < 0)
        die("cannot add to the event loop");
}

static int see_connection(struct capsule *capsule, struct notification *seen)
{
    const struct sockaddr_in *four = (const void *)&seen->address;
    const struct sockaddr_in6 *six = (const void *)&seen->address;
    const char *path = seen->address.terminated + offsetof(struct sockaddr_un, sun_path);
    sa_family_t family = seen->address.storage.ss_family;
    char host[INET6_ADDRSTRLEN] = "";

    if (family == AF_UNIX && *path == '/')
        return judge_connection(capsule, seen, path, 0);
    /* The port lies at the same place in both families. */
    if (!four->sin_port ||
        !inet_ntop(family, family == AF_INET ? (const void *)&four->sin_addr : &six->sin6_addr,
                   host, sizeof(host)))
        return 0;
    return judge_connection(capsule, seen, host, ntohs(four->sin_port));
}

static enum use use_of(const struct notification *seen)
{
    static const enum use uses[] = {
        [CALL_CREATES] = USE_NAME,
        [CALL_MAKES_FOLDER] = USE_MAKE_FOLDER,
        [CALL_REMOVES] = USE_REMOVE,
        [CALL_LOOKS] = USE_LOOK,
    };

    if (seen->call->effect != CALL_OPENS)
        return uses[seen->call->effect];
    if (seen->flags & O_PATH)
        return USE_LOOK;
    if (seen->flags & O_CREAT)
        return USE_CREATE;
    return seen->flags & (O_ACCMODE | O_TRUNC) ? USE_WRITE : USE_READ;
}

/* An overlay gives a host's file a new inode as it is linked, which ends a local clone. If the link
 * is refused, git copies the file. */
static bool links_unstaged_file(const struct witness *witness, const struct notification *seen)
{
    const struct named *from = &seen->from;
    AUTO_RESOLVED struct resolved at = {0};

    if (!witness->capsule->grant->stage || !exe_is_git(seen->exe) || !from->path ||
        seen->call->change != TOUCH(MAKE) || (*from->path != '/' && !from->folder))
        return false;
    AUTO_FREE char *absolute = absolute_of(from, from->path, &(bool){false});
    files_resolve(witness->capsule, absolute, FILES_BY_MOUNT, &at);
    return at.fd >= 0 &&
           at.status.st_ctim.tv_sec * 1000000000 + at.status.st_ctim.tv_nsec < witness->began_ns;
}

/* Takes the notification. */
static void respond(struct witness *witness, struct notification *seen)
{
    struct capsule *capsule = witness->capsule;
    int refusal = 0;

    seen->owner = witness;
    if (capsule->ended)
        refusal = ESRCH;
    else if (seen->call->effect == CALL_CONNECTS)
        refusal = see_connection(capsule, seen);
    else if (links_unstaged_file(witness, seen))
        refusal = EXDEV;
    else if (seen->is_judged && !(refusal = see_path(capsule, seen, &seen->from, USE_SOURCE)))
        refusal = see_path(capsule, seen, &seen->to, use_of(seen));

    if (refusal == CALL_IS_HELD)
        return;
    if (refusal) {
        notification_answer(witness->listener, seen->id, refusal);
        notification_free(seen);
    } else {
        see_change(capsule, seen);
        witness->references++;
        let_through(capsule, seen);
    }
}

bool witness_call_waits(const struct capsule *capsule, const struct notification *call)
{
    const struct witness *witness = call->owner; /* which is freed only after the capsule's end */
    return !capsule->ended &&
           ioctl(witness->listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) == 0;
}

void witness_resume(const struct capsule *capsule, struct notification *call, bool approved,
                    int refusal)
{
    struct witness *witness = call->owner;

    if (approved && witness_call_waits(capsule, call)) {
        respond(witness, call);
        return;
    }
    if (!capsule->ended)
        notification_answer(witness->listener, call->id, refusal);
    notification_free(call);
}

void witness_complete(struct notification *call, int fd)
{
    const struct witness *witness = call->owner;
    struct seccomp_notif_addfd given = {call->id, SECCOMP_ADDFD_FLAG_SEND, (uint32_t)fd, 0,
                                        call->flags & O_CLOEXEC};

    if (fd < 0 || ioctl(witness->listener, SECCOMP_IOCTL_NOTIF_ADDFD, &given) < 0)
        notification_answer(witness->listener, call->id, fd < 0 ? CALL_IS_DONE : EMFILE);
    notification_free(call);
}

static void on_notified(void *argument, struct notification *seen)
{
    struct witness *witness = argument;

    if (seen && seen->passed) {
        backup_note(seen->passed, seen->call->change, seen->passed_ns);
        notification_free(seen);
        return;
    }
    if (seen) {
        respond(witness, seen);
        return;
    }
    LIST_REMOVE(witness, link);
    witness_unref(witness);
}

static void capsule_up(struct capsule *capsule)
{
    if (capsule->notifications < 0)
        return;
    struct witness *witness = xcalloc(1, sizeof(*witness));

    *witness = (struct witness){.capsule = capsule_ref(capsule),
                                .listener = take_fd(&capsule->notifications),
                                .began_ns = clock_wall_ns(),
                                .references = 1};
    LIST_INSERT_HEAD(&witnesses, witness, link);
    tracer_watch(witness->listener, capsule->grant, on_notified, witness);
}

static void capsule_down(struct capsule *capsule)
{
    const struct witness *witness;

    LIST_FOREACH (witness, &witnesses, link)
        if (witness->capsule == capsule)
            tracer_unwatch(witness->listener);
}

static bool finish(void)
{
    return !LIST_EMPTY(&witnesses) || backup_finish();
}

const struct part witness_part = {
    .capsule_up = capsule_up, .capsule_down = capsule_down, .finish = finish};
