/* The calls that any confined program of Portero's needs: memory, time, signals, polling, and the
 * descriptors that it already has. */
#include "capsule/filters/basic.h"

#include <fcntl.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "proto/io.h"

/* At each start the kernel tries every call number on a filter, which a tree makes quicker. */
enum {
    BINARY_TREE = 2
};

static const int basic_calls[] = {
    SCMP_SYS(read),          SCMP_SYS(write),           SCMP_SYS(readv),
    SCMP_SYS(writev),        SCMP_SYS(recvmsg),         SCMP_SYS(sendmsg),
    SCMP_SYS(recvfrom),      SCMP_SYS(close),           SCMP_SYS(fstat),
    SCMP_SYS(lseek),         SCMP_SYS(shutdown),        SCMP_SYS(poll),
    SCMP_SYS(ppoll),         SCMP_SYS(epoll_ctl),       SCMP_SYS(epoll_wait),
    SCMP_SYS(epoll_pwait),   SCMP_SYS(epoll_pwait2),    SCMP_SYS(brk),
    SCMP_SYS(munmap),        SCMP_SYS(mremap),          SCMP_SYS(madvise),
    SCMP_SYS(mlock),         SCMP_SYS(munlock),         SCMP_SYS(futex),
    SCMP_SYS(getrandom),     SCMP_SYS(getpid),          SCMP_SYS(gettid),
    SCMP_SYS(clock_gettime), SCMP_SYS(clock_nanosleep), SCMP_SYS(gettimeofday),
    SCMP_SYS(rt_sigaction),  SCMP_SYS(rt_sigprocmask),  SCMP_SYS(rt_sigreturn),
    SCMP_SYS(sigaltstack),   SCMP_SYS(restart_syscall), SCMP_SYS(sched_yield),
    SCMP_SYS(exit),          SCMP_SYS(exit_group),
};

static bool allow_if(scmp_filter_ctx filter, int call, struct scmp_arg_cmp condition)
{
    return seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 1, condition) == 0;
}

/* Not F_SETOWN, which sends signals, nor any ioctl of a terminal. */
static bool allow_commands(scmp_filter_ctx filter)
{
    static const scmp_datum_t file_commands[] = {F_DUPFD_CLOEXEC, F_OFD_GETLK, F_OFD_SETLK,
                                                 F_OFD_SETLKW, F_SETPIPE_SZ};
    const scmp_datum_t seccomp_ioctls = '!' << 8; /* they only work on a witness's listener */
    bool allowed =
        allow_if(filter, SCMP_SYS(fcntl), SCMP_A1(SCMP_CMP_LT, F_SETOWN)) &&
        allow_if(filter, SCMP_SYS(ioctl), SCMP_A1(SCMP_CMP_EQ, FIONREAD)) &&
        allow_if(filter, SCMP_SYS(ioctl), SCMP_A1(SCMP_CMP_MASKED_EQ, 0xff00, seccomp_ioctls));

    for (size_t i = 0; i < COUNT(file_commands); i++)
        allowed &= allow_if(filter, SCMP_SYS(fcntl), SCMP_A1(SCMP_CMP_EQ, file_commands[i]));
    return allowed;
}

int filter_build_basic(struct buf *out, struct fault *fault)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    struct scmp_arg_cmp not_executable = SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0);
    AUTO_CLOSE int file = memfd_create("filter", MFD_CLOEXEC);
    bool built = filter && file >= 0 &&
                 seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, BINARY_TREE) == 0 &&
                 allow_if(filter, SCMP_SYS(mmap), not_executable) &&
                 allow_if(filter, SCMP_SYS(mprotect), not_executable) && allow_commands(filter);

    /* A negative number is a call that this architecture lacks. */
    for (size_t i = 0; built && i < COUNT(basic_calls); i++)
        built =
            basic_calls[i] < 0 || seccomp_rule_add(filter, SCMP_ACT_ALLOW, basic_calls[i], 0) == 0;
    built = built && seccomp_export_bpf(filter, file) == 0 && lseek(file, 0, SEEK_SET) == 0 &&
            read_all(file, out) == 0;
    seccomp_release(filter);
    return built ? 0 : fail(fault, "libseccomp cannot build the basic filter");
}
