#include "broker/observe/witness/process.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/uio.h>

#include "broker/core/files.h"
#include "broker/core/launcher_link.h"
#include "broker/core/rights.h"

enum {
    USUAL_PATH = 256,
    KEPT_OPENERS = 32,
    WORTH_KEEPING = 8, /* calls */
    STALE_MS = 100,    /* after which its pid may be another's */
};

/* A process that opens file after file, as a compiler does. Under root, changing ids for each look
 * into its memory would be half of the witness's cost, so that memory is kept open. */
struct opener {
    pid_t pid;
    uint64_t calls_from, calls;
    int64_t last_ms;
    int memory;
};

/* With the tracer's rights. */
static char *follow(pid_t pid, const char *name, struct stat *identity)
{
    char link[64], target[PATH_MAX];

    snprintf(link, sizeof(link), "/proc/%d/%s", pid, name);
    ssize_t length = readlink(link, target, sizeof(target));
    if (identity && stat(link, identity) < 0)
        length = -1;
    return length > 0 && target[0] == '/' ? xstrndup(target, (size_t)length) : NULL;
}

void process_exes(struct run *run, const pid_t *pids, size_t count, char **exes)
{
    tracer_rights_enter(run);
    for (size_t i = 0; i < count; i++)
        exes[i] = follow(pids[i], "exe", NULL);
    run_rights_leave(run);
}

char *process_exe(struct run *run, pid_t pid)
{
    char *exe;

    process_exes(run, &pid, 1, &exe);
    return exe;
}

char *process_folder(struct run *run, pid_t pid, int fd, bool *handed_out)
{
    bool may_be_handed_out = run->launcher->handed_out_folder;
    char name[32] = "cwd";
    struct stat identity;

    if (fd != AT_FDCWD)
        snprintf(name, sizeof(name), "fd/%d", fd);
    tracer_rights_enter(run);
    AUTO_FREE char *path = follow(pid, name, may_be_handed_out ? &identity : NULL);
    run_rights_leave(run);
    char *located = path && may_be_handed_out ? view_locate_handed_out(run, path, &identity) : NULL;
    *handed_out = located != NULL;
    return located ? located : take_pointer(&path);
}

void process_arguments(struct run *run, pid_t pid, struct buf *words)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/cmdline", pid);
    tracer_rights_enter(run);
    AUTO_CLOSE int file = open(path, O_RDONLY | O_CLOEXEC);
    run_rights_leave(run);
    uint8_t *room = file < 0 ? NULL : buf_reserve(words, words->limit);
    ssize_t got = room ? read(file, room, words->limit) : 0;
    if (got > 0)
        buf_commit(words, (size_t)got);
}

size_t process_read(struct run *run, pid_t pid, uint64_t address, void *into, size_t size)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process */
    struct iovec remote = {(void *)(uintptr_t)address, size};

    tracer_rights_enter(run);
    ssize_t got = process_vm_readv(pid, &(struct iovec){into, size}, 1, &remote, 1, 0);
    run_rights_leave(run);
    return got < 0 ? 0 : (size_t)got;
}

/* NULL until a process has made the same call a few times. An exec gives it other memory, which
 * shows as a call from another address unless a static program runs itself again after vfork. */
static struct opener *find_opener(struct run *run, pid_t pid, uint64_t calls_from)
{
    static struct opener openers[KEPT_OPENERS];
    struct opener *opener = &openers[(unsigned)pid % KEPT_OPENERS];
    int64_t now_ms = clock_steady_ms();
    char path[64];

    if (opener->pid != pid || opener->calls_from != calls_from ||
        now_ms - opener->last_ms > STALE_MS) {
        if (opener->pid)
            close_fd(&opener->memory);
        *opener = (struct opener){.pid = pid, .calls_from = calls_from, .memory = -1};
    }
    opener->last_ms = now_ms;
    if (++opener->calls == WORTH_KEEPING) {
        snprintf(path, sizeof(path), "/proc/%d/mem", pid);
        tracer_rights_enter(run);
        opener->memory = open(path, O_RDONLY | O_CLOEXEC);
        run_rights_leave(run);
    }
    return opener->memory < 0 ? NULL : opener;
}

bool process_read_path(struct run *run, pid_t pid, uint64_t calls_from, uint64_t address,
                       char *into)
{
    const struct opener *opener = tracer_rights_differ() ? find_opener(run, pid, calls_from) : NULL;
    ssize_t quick = opener ? pread(opener->memory, into, USUAL_PATH, (off_t)address) : 0;

    if (quick > 0 && memchr(into, 0, (size_t)quick))
        return true;

    size_t got = process_read(run, pid, address, into, USUAL_PATH);

    if (got == USUAL_PATH && !memchr(into, 0, got))
        got = process_read(run, pid, address, into, PATH_MAX);
    return memchr(into, 0, got) != NULL;
}
