#include "proto/lockdown.h"

#include <linux/capability.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "proto/buf.h"
#include "proto/filters.h"

#define LOAD(offset) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset)
#define UNLESS_EQUAL_SKIP(value, steps) \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)(value), 0, steps)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)

enum {
    /* The half of the first argument that the kernel takes for an int. */
    FIRST_INT = offsetof(struct seccomp_data, args) + (BYTE_ORDER == BIG_ENDIAN ? 4 : 0)
};

void lockdown_capabilities(const int *keep, size_t count)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

    for (size_t i = 0; i < count; i++) {
        sets[CAP_TO_INDEX(keep[i])].effective |= CAP_TO_MASK(keep[i]);
        sets[CAP_TO_INDEX(keep[i])].permitted |= CAP_TO_MASK(keep[i]);
    }
    /* With no_new_privs set, not even uid 0 regains a capability by exec. */
    if (syscall(SYS_capset, &header, sets) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        die("cannot drop capabilities: %s", strerror(errno));
}

/* The program's own calls, then signals to itself. Whatever is left goes on to the basic filter. */
void lockdown_syscalls(const int *allowed, size_t count)
{
    const struct sock_filter first[] = {
        LOAD(offsetof(struct seccomp_data, arch)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, filter_architecture, 1, 0),
        RETURN(SECCOMP_RET_KILL_THREAD),
        LOAD(offsetof(struct seccomp_data, nr)),
    };
    const struct sock_filter to_itself[] = {
        UNLESS_EQUAL_SKIP(SYS_tgkill, 3),
        LOAD(FIRST_INT),
        UNLESS_EQUAL_SKIP(getpid(), 1),
        RETURN(SECCOMP_RET_ALLOW),
    };
    AUTO_BUF struct buf code = BUF(BPF_MAXINSNS * sizeof(*first));

    buf_add(&code, first, sizeof(first));
    for (size_t i = 0; i < count; i++) {
        const struct sock_filter own[] = {UNLESS_EQUAL_SKIP(allowed[i], 1),
                                          RETURN(SECCOMP_RET_ALLOW)};
        if (allowed[i] >= 0) /* else this architecture lacks the call */
            buf_add(&code, own, sizeof(own));
    }
    buf_add(&code, to_itself, sizeof(to_itself));
    buf_add(&code, filter_basic.filter, filter_basic.len * sizeof(*first));

    struct sock_fprog program = {(unsigned short)(code.length / sizeof(*first)), (void *)code.data};
    if (code.failed || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) != 0)
        die("cannot install the system call filter; the kernel needs CONFIG_SECCOMP_FILTER");
}
