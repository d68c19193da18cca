/* The witness: told by seccomp what ordinary programs are about to open or create, it records that
 * and may refuse. It grants nothing, since what it lets through still meets the capsule's mounts.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>

#include "broker/observe/summary.h"
#include "broker/observe/witness/judge.h"
#include "broker/observe/witness/routine.h"
#include "broker/observe/witness/settings_check.h"
#include "broker/policy/guard.h"
#include "proto/path.h"

#define MAX_COMMAND_LINE (8 * KIB)

struct witness {
    struct capsule *capsule;
    int listener;
    struct settings_check settings;
    LIST_ENTRY(witness) link;
};

static LIST_HEAD(, witness) witnesses;

/* Some programs give up on a missing file without trying to open it, so their arguments are read
 * as they start. */
static void see_start(struct capsule *capsule, const struct notification *seen)
{
    char path[64], words[MAX_COMMAND_LINE + 1] = "";

    if (exe_is_git(seen->exe) && !capsule->jail_of)
        summary_add_git();
    if (capsule->grant->witness == WITNESS_ALL || !exe_looks_first(seen->exe))
        return;
    snprintf(path, sizeof(path), "/proc/%d/cmdline", seen->pid);
    rights_use(RIGHTS_CAPSULE);
    AUTO_CLOSE int file = open(path, O_RDONLY | O_CLOEXEC);
    rights_use(RIGHTS_OWN);
    ssize_t length = file < 0 ? 0 : read(file, words, MAX_COMMAND_LINE);
    for (const char *word = words; word - words < length; word += strlen(word) + 1) {
        AUTO_FREE char *clean = *word == '/' ? path_clean(xstrdup(word)) : NULL;
        if (clean && guard_looks_secret(clean))
            judge_path(&(struct sighting){capsule, seen->exe, word, word, false, USE_LOOK, NULL});
    }
}

static int see_path(struct capsule *capsule, const struct notification *seen,
                    const struct named *named, enum use use, struct draft *draft)
{
    if (!named->path || (*named->path != '/' && !named->folder))
        return 0;
    if (use <= USE_READ && equal(named->path, LOADER_CACHE)) {
        if (use == USE_READ)
            see_start(capsule, seen);
        if (!files_root_of(capsule, named->path))
            return 0;
    }
    AUTO_FREE char *located = named->folder ? files_locate(named->folder, &named->identity) : NULL;
    AUTO_FREE char *absolute = path_absolute(named->path,
                                             located         ? located
                                             : named->folder ? named->folder
                                                             : "/",
                                             NULL);
    return judge_path(
        &(struct sighting){capsule, seen->exe, named->path, absolute, located, use, draft});
}

static void see_connection(struct capsule *capsule, const struct notification *seen)
{
    const struct sockaddr_in *four = (const void *)&seen->address;
    const struct sockaddr_in6 *six = (const void *)&seen->address;
    const char *path = seen->address.terminated + offsetof(struct sockaddr_un, sun_path);
    sa_family_t family = seen->address.storage.ss_family;
    char host[INET6_ADDRSTRLEN] = "";
    AUTO_FREE char *target = NULL;

    if (family == AF_UNIX && *path == '/')
        target = xformat("unix:%s", path);
    else if (family == AF_INET && inet_ntop(AF_INET, &four->sin_addr, host, sizeof(host)))
        target = xformat("%s:%u", host, ntohs(four->sin_port));
    else if (family == AF_INET6 && inet_ntop(AF_INET6, &six->sin6_addr, host, sizeof(host)))
        target = xformat("[%s]:%u", host, ntohs(six->sin6_port));
    if (target)
        judge_connection(capsule, seen->exe, target);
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

/* Takes the notification. */
static void respond(struct witness *witness, struct notification *seen, struct draft draft)
{
    struct capsule *capsule = witness->capsule;
    int refusal = 0;

    if (capsule->ended)
        refusal = ESRCH;
    else if (seen->call->effect == CALL_CONNECTS)
        see_connection(capsule, seen);
    else if (!(refusal = see_path(capsule, seen, &seen->from, USE_SOURCE, &draft)))
        refusal = see_path(capsule, seen, &seen->to, use_of(seen), &draft);

    AUTO_CLOSE int unchecked = draft.file;
    if (unchecked >= 0) {
        settings_check_ask(&witness->settings, capsule->run, seen, unchecked);
    } else {
        notification_answer(witness->listener, seen->id, refusal);
        notification_free(seen);
    }
}

static void on_settings_checked(void *witness, struct notification *seen, bool harmless)
{
    respond(witness, seen, (struct draft){.file = -1, .checked = true, .harmless = harmless});
}

static void on_notified(void *argument, struct notification *seen)
{
    struct witness *witness = argument;

    if (seen) {
        respond(witness, seen, (struct draft){.file = -1});
        return;
    }
    settings_check_end(&witness->settings);
    close(witness->listener);
    capsule_unref(witness->capsule);
    LIST_REMOVE(witness, link);
    free(witness);
}

static void capsule_up(struct capsule *capsule)
{
    if (capsule->notifications < 0)
        return;
    struct witness *witness = xcalloc(1, sizeof(*witness));

    *witness = (struct witness){.capsule = capsule_ref(capsule),
                                .listener = take_fd(&capsule->notifications),
                                .settings = {.on_verdict = on_settings_checked, .owner = witness}};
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

const struct part witness_part = {.capsule_up = capsule_up, .capsule_down = capsule_down};
