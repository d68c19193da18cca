#include "broker/workers/tracer/notification.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <limits.h>
#include <seccomp.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/uio.h>

#include "broker/workers/tracer/way.h"

enum {
    USUAL_PATH = 256
};

void named_identify(struct named *named, const struct caller *caller)
{
    char name[LINK_NAME];

    if (named->folder &&
        (stat(caller_link(caller, named->descriptor, name), &named->identity) < 0 ||
         (named->skipped && !named->identity.st_nlink)))
        free(take_pointer(&named->folder));
}

static size_t read_memory(pid_t pid, uint64_t address, void *into, size_t size)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process */
    struct iovec remote = {(void *)(uintptr_t)address, size};
    ssize_t got = process_vm_readv(pid, &(struct iovec){into, size}, 1, &remote, 1, 0);

    return got < 0 ? 0 : (size_t)got;
}

/* The descriptor that a path such as /dev/fd/3 leads through, and how much of it says so; or -1. */
static int descriptor_in(const char *path, int *length)
{
    unsigned fd;

    if (!starts_with(path, "/dev/") && !starts_with(path, "/proc/self/"))
        return -1;
    if (equal(path, "/dev/stdout") || equal(path, "/dev/stderr"))
        return *length = (int)strlen(path), ends_with(path, "out") ? STDOUT_FILENO : STDERR_FILENO;
    if (starts_with(path, "/proc/self/cwd/"))
        return *length = (int)strlen("/proc/self/cwd"), AT_FDCWD;
    /* NOLINTNEXTLINE(cert-err34-c): four digits cannot overflow */
    if (sscanf(path, "/proc/self/fd/%4u%n", &fd, length) == 1 ||
        sscanf(path, "/dev/fd/%4u%n", &fd, length) == 1) /* NOLINT(cert-err34-c) */
        return (int)fd;
    return -1;
}

/* Arguments are counted from 1, as in struct watched_call. */
static void read_named(struct named *named, struct caller *caller, const struct seccomp_notif *call,
                       unsigned folder_at, unsigned path_at)
{
    pid_t pid = (pid_t)call->pid;
    static _Thread_local char path[PATH_MAX]; /* on the stack, it would be cleared each time */
    size_t got = path_at ? read_memory(pid, call->data.args[path_at - 1], path, USUAL_PATH) : 1;

    if (!path_at)
        *path = '\0';
    if (got == USUAL_PATH && !memchr(path, 0, got))
        got = read_memory(pid, call->data.args[path_at - 1], path, PATH_MAX);
    if (!memchr(path, 0, got))
        return;
    named->path = xstrdup(path);
    named->descriptor = *path == '/' ? descriptor_in(path, &named->skipped)
                        : folder_at  ? (int)call->data.args[folder_at - 1]
                                     : AT_FDCWD;
    const char *known = named->descriptor == AT_FDCWD ? way_known_start(caller) : NULL;
    if (named->descriptor != -1)
        named->folder = known ? xstrdup(known) : caller_read_folder(caller, named->descriptor);
}

static enum use use_of(const struct watched_call *call, uint64_t flags)
{
    static const enum use uses[] = {
        [CALL_CREATES] = USE_NAME,   [CALL_MAKES_FOLDER] = USE_MAKE_FOLDER,
        [CALL_REMOVES] = USE_REMOVE, [CALL_ALTERS] = USE_WRITE,
        [CALL_LOOKS] = USE_LOOK,
    };

    if (call->effect != CALL_OPENS)
        return uses[call->effect];
    if (flags & O_PATH)
        return USE_LOOK;
    if (flags & O_CREAT)
        return USE_CREATE;
    return flags & (O_ACCMODE | O_TRUNC) ? USE_WRITE : USE_READ;
}

/* False for an address that the broker has nothing to say about. */
static bool read_address(struct notification *seen, uint64_t at, socklen_t size)
{
    union {
        struct sockaddr_in four;
        struct sockaddr_in6 six;
        struct sockaddr_un local;
    } address;

    memset(&address, 0, sizeof(address));
    read_memory(seen->pid, at, &address, MIN(size, sizeof(address.local)));
    int family = address.local.sun_family;
    if (family == AF_UNIX) {
        memcpy(seen->address, address.local.sun_path, sizeof(address.local.sun_path));
        return *seen->address == '/';
    }
    seen->port = ntohs(address.four.sin_port); /* which lies at the same place in both families */
    return seen->port &&
           inet_ntop(family,
                     family == AF_INET ? (void *)&address.four.sin_addr : &address.six.sin6_addr,
                     seen->address, sizeof(seen->address));
}

bool notification_read(struct notification *seen, struct seccomp_notif *call)
{
    const struct watched_call *known = seen->call = watched_call_find(call->data.nr);
    sa_family_t family = AF_UNIX;

    seen->id = call->id;
    seen->pid = (pid_t)call->pid;
    if (call->data.nr == SCMP_SYS(bind)) {
        read_memory(seen->pid, call->data.args[1], &family, sizeof(family));
        call->data.args[1] += offsetof(struct sockaddr_un, sun_path);
    }
    if (!known || family != AF_UNIX)
        return false;
    caller_note_call(seen->caller, known->effect, call->data.instruction_pointer);
    if (known->effect == CALL_CONNECTS)
        return read_address(seen, call->data.args[1], (socklen_t)call->data.args[2]);
    seen->flags = known->flags ? call->data.args[known->flags - 1] : 0;
    seen->mode = call->data.args[known->flags];
    seen->use = use_of(known, seen->flags);
    read_named(&seen->to, seen->caller, call, known->folder, known->path);
    /* Under a debugger, every program's loader calls from one address. */
    if (seen->to.path && equal(seen->to.path, LOADER_CACHE))
        caller_forget_program(seen->caller);
    if (known->from_path)
        read_named(&seen->from, seen->caller, call, known->from_folder, known->from_path);
    return true;
}

void notification_free(struct notification *seen)
{
    free(seen->at.path);
    free(seen->from.path);
    free(seen->from.folder);
    free(seen->to.path);
    free(seen->to.folder);
}
