#include "broker/observe/witness/witness.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/un.h>

#include "broker/core/files.h"
#include "broker/observe/summary.h"
#include "broker/observe/witness/judge.h"
#include "broker/observe/witness/process.h"
#include "broker/observe/witness/routine.h"
#include "broker/observe/witness/settings_check.h"
#include "broker/policy/guard.h"
#include "capsule/bwrap.h"
#include "capsule/filter.h"
#include "proto/path.h"

/* From Linux 6.6: the broker runs on the waiting program's CPU, which halves the round trip. */
#define NOTIF_SET_FLAGS SECCOMP_IOW(4, uint64_t)
enum {
    SYNC_WAKE_UP = 1
};

#define LOADER_CACHE "/etc/ld.so.cache" /* the first file that a program opens */
#define MAX_COMMAND_LINE (8 * KIB)

struct witness {
    struct capsule *capsule;
    struct event *notified;
    struct settings_check settings;
};

static uint64_t argument_at(const struct seccomp_notif *call, unsigned position)
{
    return call->data.args[position - 1];
}

/* Most of what programs open is their own files, and that must cost next to nothing. */
static bool is_system_file(const struct capsule *capsule, const char *path)
{
    return (bwrap_shows(path) || starts_with(path, "/proc/") || equal(path, LOADER_CACHE)) &&
           !strstr(path, "/..") && !view_root_of(capsule, path);
}

/* Some programs give up on a missing file without trying to open it, so their arguments are read
 * as they start. */
static void see_start(struct capsule *capsule, pid_t pid)
{
    AUTO_FREE char *exe = process_exe(capsule->run, pid);
    AUTO_BUF struct buf words = BUF(MAX_COMMAND_LINE);

    if (exe_is_git(exe) && !capsule->jail_of)
        summary_add_git(capsule->run);
    if (capsule->grant->witness == WITNESS_ALL || !exe_looks_first(exe))
        return;
    process_arguments(capsule->run, pid, &words);
    const char *first = buf_text(&words);
    for (const char *word = first; word < first + words.length; word += strlen(word) + 1) {
        AUTO_FREE char *path = *word == '/' ? path_clean(xstrdup(word)) : NULL;
        if (path && guard_looks_secret(path))
            judge_path(&(struct sighting){capsule, pid, word, word, false, USE_LOOK, NULL});
    }
}

static int see_path(struct capsule *capsule, const struct seccomp_notif *call, unsigned folder_at,
                    unsigned path_at, enum use use, struct draft *draft)
{
    pid_t pid = (pid_t)call->pid;
    char path[PATH_MAX];

    if (!process_read_path(capsule->run, pid, call->data.instruction_pointer,
                           argument_at(call, path_at), path) ||
        !*path)
        return 0;
    if (use == USE_READ && equal(path, LOADER_CACHE))
        see_start(capsule, pid);
    if (use <= USE_READ && is_system_file(capsule, path))
        return 0;
    bool handed_out = false;
    int folder_fd = folder_at ? (int)argument_at(call, folder_at) : AT_FDCWD;
    AUTO_FREE char *folder =
        *path == '/' ? xstrdup("/") : process_folder(capsule->run, pid, folder_fd, &handed_out);
    AUTO_FREE char *absolute = folder ? path_absolute(path, folder, NULL) : NULL;
    return absolute ? judge_path(
                          &(struct sighting){capsule, pid, path, absolute, handed_out, use, draft})
                    : 0;
}

static void see_connection(struct capsule *capsule, const struct seccomp_notif *call)
{
    union {
        struct sockaddr_in four;
        struct sockaddr_in6 six;
        struct sockaddr_un local;
        char terminated[sizeof(struct sockaddr_un) + 1];
    } to = {.terminated = ""};
    char host[INET6_ADDRSTRLEN] = "";
    AUTO_FREE char *target = NULL;
    size_t size = (socklen_t)call->data.args[2];

    process_read(capsule->run, (pid_t)call->pid, call->data.args[1], &to,
                 size < sizeof(to.local) ? size : sizeof(to.local));
    if (to.local.sun_family == AF_UNIX && to.local.sun_path[0] == '/')
        target = xformat("unix:%s", to.terminated + offsetof(struct sockaddr_un, sun_path));
    else if (to.four.sin_family == AF_INET &&
             inet_ntop(AF_INET, &to.four.sin_addr, host, sizeof(host)))
        target = xformat("%s:%u", host, ntohs(to.four.sin_port));
    else if (to.six.sin6_family == AF_INET6 &&
             inet_ntop(AF_INET6, &to.six.sin6_addr, host, sizeof(host)))
        target = xformat("[%s]:%u", host, ntohs(to.six.sin6_port));
    if (target)
        judge_connection(capsule, (pid_t)call->pid, target);
}

static enum use use_of_open(uint64_t flags)
{
    if (flags & O_PATH)
        return USE_LOOK;
    if (flags & O_CREAT)
        return USE_CREATE;
    return (flags & O_ACCMODE) != O_RDONLY || flags & O_TRUNC ? USE_WRITE : USE_READ;
}

static int see(struct capsule *capsule, const struct seccomp_notif *call, struct draft *draft)
{
    static const enum use uses[] = {
        [CALL_CREATES] = USE_NAME,
        [CALL_MAKES_FOLDER] = USE_MAKE_FOLDER,
        [CALL_REMOVES] = USE_REMOVE,
        [CALL_LOOKS] = USE_LOOK,
    };
    const struct watched_call *watched = filter_watched_call(call->data.nr);

    if (!watched)
        return 0;
    if (watched->effect == CALL_CONNECTS) {
        see_connection(capsule, call);
        return 0;
    }
    int refusal = watched->from_path ? see_path(capsule, call, watched->from_folder,
                                                watched->from_path, USE_SOURCE, draft)
                                     : 0;
    return refusal ? refusal
                   : see_path(capsule, call, watched->folder, watched->path,
                              watched->effect == CALL_OPENS
                                  ? use_of_open(argument_at(call, watched->flags))
                                  : uses[watched->effect],
                              draft);
}

static void respond(struct witness *witness, const struct seccomp_notif *call, struct draft draft)
{
    int refusal = see(witness->capsule, call, &draft);
    AUTO_CLOSE int unchecked = draft.file;

    if (unchecked >= 0)
        settings_check_ask(&witness->settings, witness->capsule->run, call, unchecked);
    else
        ioctl(
            event_get_fd(witness->notified), SECCOMP_IOCTL_NOTIF_SEND,
            &(struct seccomp_notif_resp){.id = call->id,
                                         .error = -refusal,
                                         .flags = refusal ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE});
}

static void on_settings_checked(void *argument, const struct seccomp_notif *call, bool harmless)
{
    struct witness *witness = argument;

    /* If the caller died meanwhile, its pid may be another's. */
    if (ioctl(event_get_fd(witness->notified), SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) == 0)
        respond(witness, call, (struct draft){.file = -1, .checked = true, .harmless = harmless});
}

static void on_notified(int listener, short what UNUSED, void *argument)
{
    struct witness *witness = argument;
    struct pollfd ready = {.fd = listener, .events = POLLIN};
    struct seccomp_notif call = {0};

    /* Receiving blocks if there is nothing, and the loop also wakes when the last process ends. */
    if (poll(&ready, 1, 0) <= 0)
        return;
    if (!(ready.revents & POLLIN)) {
        if (ready.revents & POLLHUP) /* POLLERR only says that a signal came */
            event_del(witness->notified);
        return;
    }
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) == 0)
        respond(witness, &call, (struct draft){.file = -1});
}

struct witness *witness_open(struct capsule *capsule, int listener)
{
    struct witness *witness = xcalloc(1, sizeof(*witness));

    ioctl(listener, NOTIF_SET_FLAGS, SYNC_WAKE_UP);
    witness->capsule = capsule;
    witness->settings =
        (struct settings_check){.on_verdict = on_settings_checked, .owner = witness};
    witness->notified =
        run_watch(capsule->run, listener, EV_READ | EV_PERSIST, on_notified, witness, 0);
    return witness;
}

void witness_close(struct witness *witness)
{
    if (!witness)
        return;
    settings_check_free(&witness->settings);
    run_unwatch(witness->notified);
    free(witness);
}
