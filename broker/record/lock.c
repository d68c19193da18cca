/* A turn is an fcntl lock on one byte of a file: the kernel frees it when its holder dies, and
 * tells a waiter who that is. The futex carries no state; it only spares waiters from polling. */
#include "broker/record/lock.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

enum {
    FUTEX_SIZE = 8, /* a word for each turn */
    FIRST_NAP_NS = 500 * 1000,
    LONGEST_NAP_NS = 64 * 1000 * 1000,
    NUDGE_AFTER_MS = 100,
    PATIENCE_MS = 30 * 1000,
};

int turns_open(struct turns *turns, int state, bool create)
{
    AUTO_CLOSE int fd =
        openat(state, TURNS_FILE, O_RDWR | O_CLOEXEC | O_NOFOLLOW | (create ? O_CREAT : 0), 0600);

    if (fd < 0 || (create && lseek(fd, 0, SEEK_END) < FUTEX_SIZE && ftruncate(fd, FUTEX_SIZE) < 0))
        return -1;
    void *futex = mmap(NULL, FUTEX_SIZE, PROT_READ, MAP_SHARED, fd, 0);
    if (futex == MAP_FAILED)
        return -1;
    *turns = (struct turns){.fd = take_fd(&fd), .futex = futex};
    return 0;
}

void turns_close(struct turns *turns)
{
    if (turns->fd >= 0)
        munmap(turns->futex, FUTEX_SIZE);
    close_fd(&turns->fd);
}

static struct flock byte_of(enum turn turn, short type)
{
    return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = turn, .l_len = 1};
}

static void nap(struct turns *turns, enum turn turn, long nanoseconds)
{
    struct timespec time = {.tv_nsec = nanoseconds};
    if (!turns->futex ||
        (syscall(SYS_futex, (uint32_t *)turns->futex + turn, FUTEX_WAIT, 0, &time) < 0 &&
         errno != ETIMEDOUT))
        nanosleep(&time, NULL);
}

int turn_take(struct turns *turns, enum turn turn, struct fault *fault)
{
    int64_t began = clock_steady_ms(), since = began;
    long sleep_ns = FIRST_NAP_NS;
    pid_t holder = 0;

    while (turns->fd >= 0) {
        struct flock lock = byte_of(turn, turns->read_only ? F_RDLCK : F_WRLCK);
        if (fcntl(turns->fd, F_SETLK, &lock) == 0)
            break;
        if ((errno != EAGAIN && errno != EACCES) || fcntl(turns->fd, F_GETLK, &lock) < 0)
            return fail_errno(fault, "cannot lock the store");
        if (lock.l_type == F_UNLCK)
            continue;

        int64_t now = clock_steady_ms();
        if (now - began > PATIENCE_MS)
            return fail(fault, "the store has been locked for %d s, now by process %d; end that",
                        PATIENCE_MS / 1000, lock.l_pid);
        if (lock.l_pid != holder) {
            holder = lock.l_pid;
            since = now;
        } else if (now - since > NUDGE_AFTER_MS && holder > 0) {
            kill(holder, SIGCONT); /* nothing to a holder that is only slow */
        }
        nap(turns, turn, sleep_ns);
        sleep_ns = sleep_ns < LONGEST_NAP_NS ? sleep_ns * 2 : sleep_ns;
    }
    return 0;
}

void turn_release(struct turns *turns, enum turn turn)
{
    struct flock lock = byte_of(turn, F_UNLCK);

    if (turns->fd >= 0 && fcntl(turns->fd, F_SETLK, &lock) == 0 && turns->futex)
        syscall(SYS_futex, (uint32_t *)turns->futex + turn, FUTEX_WAKE, 1);
}

void stops_defer(sigset_t *saved)
{
    sigset_t stops;

    sigemptyset(&stops);
    sigaddset(&stops, SIGTSTP);
    sigaddset(&stops, SIGTTIN);
    sigaddset(&stops, SIGTTOU);
    pthread_sigmask(SIG_BLOCK, &stops, saved);
}
