#include "capsule/filter.h"

#include <fcntl.h>
#include <linux/btrfs.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "capsule/watched.h"
#include "proto/io.h"

/* No later call has been reviewed, so they all fail with ENOSYS, as on an older kernel. */
enum {
    LAST_REVIEWED_CALL = FCHMODAT2
};

static const int refused[] = {
    SCMP_SYS(mount),         SCMP_SYS(umount2),
    SCMP_SYS(pivot_root),    SCMP_SYS(open_tree),
    SCMP_SYS(move_mount),    SCMP_SYS(fsopen),
    SCMP_SYS(fspick),        SCMP_SYS(fsmount),
    SCMP_SYS(mount_setattr), SCMP_SYS(setns),
    SCMP_SYS(bpf),           SCMP_SYS(perf_event_open),
    SCMP_SYS(userfaultfd),   SCMP_SYS(keyctl),
    SCMP_SYS(add_key),       SCMP_SYS(request_key),
    SCMP_SYS(syslog),        SCMP_SYS(open_by_handle_at),
    SCMP_SYS(fanotify_init), SCMP_SYS(quotactl),
    SCMP_SYS(quotactl_fd),   SCMP_SYS(init_module),
    SCMP_SYS(finit_module),  SCMP_SYS(delete_module),
    SCMP_SYS(kexec_load),    SCMP_SYS(kexec_file_load),
};

/* A filter cannot see these calls' flags. ENOSYS makes programs use the older call. */
static const int absent[] = {
    SCMP_SYS(clone3),         SCMP_SYS(openat2),           SCMP_SYS(io_uring_setup),
    SCMP_SYS(io_uring_enter), SCMP_SYS(io_uring_register),
};

/* Positions count from 0 here. The mode of an open matters only if it creates. */
static const struct {
    int number, mode, flags;
} takes_mode[] = {
    {SCMP_SYS(chmod), 1, -1},   {SCMP_SYS(fchmod), 1, -1}, {SCMP_SYS(fchmodat), 2, -1},
    {FCHMODAT2, 2, -1},         {SCMP_SYS(creat), 1, -1},  {SCMP_SYS(mknod), 1, -1},
    {SCMP_SYS(mknodat), 2, -1}, {SCMP_SYS(open), 2, 1},    {SCMP_SYS(openat), 3, 2},
};

enum {
    AS_BINARY_TREE = 2 /* and not as a list, which each filtered call would run through */
};

struct rules {
    scmp_filter_ctx context;
    bool failed;
};

static void add(struct rules *rules, uint32_t action, int call, unsigned count,
                const struct scmp_arg_cmp *conditions)
{
    /* A negative number is a call that this architecture lacks. */
    if (call >= 0 && (!rules->context ||
                      seccomp_rule_add_array(rules->context, action, call, count, conditions) < 0))
        rules->failed = true;
}

static void add_if(struct rules *rules, uint32_t action, int call, struct scmp_arg_cmp condition)
{
    add(rules, action, call, 1, &condition);
}

static struct scmp_arg_cmp bits_are(int argument, uint32_t mask, uint32_t value)
{
    return SCMP_CMP((unsigned)argument, SCMP_CMP_MASKED_EQ, mask, value);
}

static struct scmp_arg_cmp has_bit(int argument, uint32_t bit)
{
    return bits_are(argument, bit, bit);
}

static int export_rules(struct rules *rules, struct buf *out, struct fault *fault)
{
    AUTO_CLOSE int file = memfd_create("filter", MFD_CLOEXEC);
    bool failed = rules->failed || file < 0 ||
                  seccomp_attr_set(rules->context, SCMP_FLTATR_CTL_OPTIMIZE, AS_BINARY_TREE) < 0 ||
                  seccomp_export_bpf(rules->context, file) < 0 || lseek(file, 0, SEEK_SET) < 0 ||
                  read_all(file, out) < 0;

    seccomp_release(rules->context);
    return failed ? fail(fault, "libseccomp cannot build the capsule's filter") : 0;
}

static void refuse_set_id_modes(struct rules *rules)
{
    static const uint32_t bits[] = {S_ISUID, S_ISGID};
    static const uint32_t creating[] = {O_CREAT, O_TMPFILE & ~O_DIRECTORY};

    for (size_t i = 0; i < COUNT(takes_mode); i++) {
        int call = takes_mode[i].number, flags = takes_mode[i].flags;
        for (size_t bit = 0; bit < COUNT(bits); bit++) {
            struct scmp_arg_cmp mode = has_bit(takes_mode[i].mode, bits[bit]);
            if (flags < 0)
                add_if(rules, SCMP_ACT_ERRNO(EPERM), call, mode);
            for (size_t way = 0; flags >= 0 && way < COUNT(creating); way++)
                add(rules, SCMP_ACT_ERRNO(EPERM), call, 2,
                    (struct scmp_arg_cmp[]){has_bit(flags, creating[way]), mode});
        }
    }
}

/* Some families, AF_VSOCK among them, ignore network namespaces. */
static void refuse_socket_families(struct rules *rules)
{
    uint32_t action = SCMP_ACT_ERRNO(EAFNOSUPPORT);

    add_if(rules, action, SCMP_SYS(socket), SCMP_A0(SCMP_CMP_GT, AF_NETLINK));
    for (scmp_datum_t family = AF_INET + 1; family < AF_NETLINK; family++)
        if (family != AF_INET6)
            add_if(rules, action, SCMP_SYS(socket), SCMP_A0(SCMP_CMP_EQ, family));
}

int filter_build(struct buf *out, struct fault *fault)
{
    static const struct sock_filter unreviewed[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, LAST_REVIEWED_CALL, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
    };
    struct rules rules = {.context = seccomp_init(SCMP_ACT_ALLOW)};
    uint32_t refuse = SCMP_ACT_ERRNO(EPERM);

    for (size_t i = 0; i < COUNT(refused); i++)
        add(&rules, refuse, refused[i], 0, NULL);
    for (size_t i = 0; i < COUNT(absent); i++)
        add(&rules, SCMP_ACT_ERRNO(ENOSYS), absent[i], 0, NULL);
    add_if(&rules, refuse, SCMP_SYS(clone), has_bit(0, CLONE_NEWUSER));
    add_if(&rules, refuse, SCMP_SYS(unshare), has_bit(0, CLONE_NEWUSER));
    add_if(&rules, refuse, SCMP_SYS(ioctl), bits_are(1, UINT32_MAX, TIOCSTI));
    add_if(&rules, refuse, SCMP_SYS(ioctl), bits_are(1, UINT32_MAX, TIOCLINUX));
    /* A snapshot of a subvolume would be a copy without its masks. */
    add_if(&rules, refuse, SCMP_SYS(ioctl), bits_are(1, UINT32_MAX, BTRFS_IOC_SNAP_CREATE));
    add_if(&rules, refuse, SCMP_SYS(ioctl), bits_are(1, UINT32_MAX, BTRFS_IOC_SNAP_CREATE_V2));
    /* Whoever closes a lingering socket waits, and the broker must close those that it is sent. */
    add(&rules, SCMP_ACT_ERRNO(0), SCMP_SYS(setsockopt), 2,
        (struct scmp_arg_cmp[]){bits_are(1, UINT32_MAX, SOL_SOCKET),
                                bits_are(2, UINT32_MAX, SO_LINGER)});
    refuse_set_id_modes(&rules);
    refuse_socket_families(&rules);

    buf_add(out, unreviewed, sizeof(unreviewed));
    return export_rules(&rules, out, fault);
}

static void notify_of_opens(struct rules *rules, const struct watched_call *call, bool reads_too)
{
    static const uint32_t writing[] = {O_CREAT, O_WRONLY, O_RDWR, O_TRUNC};

    if (reads_too)
        add_if(rules, SCMP_ACT_NOTIFY, call->number, bits_are(call->flags - 1, O_DIRECTORY, 0));
    for (size_t i = 0; !reads_too && i < COUNT(writing); i++)
        add_if(rules, SCMP_ACT_NOTIFY, call->number,
               bits_are(call->flags - 1, writing[i] | O_DIRECTORY, writing[i]));
}

int filter_build_witness(struct buf *out, enum watching what, struct fault *fault)
{
    struct rules rules = {.context = seccomp_init(SCMP_ACT_ALLOW)};

    for (const struct watched_call *call = watched_calls; call < watched_calls + watched_call_count;
         call++) {
        if (what == WATCH_ALL || (call->effect != CALL_LOOKS && call->effect != CALL_OPENS))
            add(&rules, SCMP_ACT_NOTIFY, call->number, 0, NULL);
        else if (call->effect == CALL_OPENS)
            notify_of_opens(&rules, call, what == WATCH_OPENS);
    }
    return export_rules(&rules, out, fault);
}

int filter_build_renames(struct buf *out, struct fault *fault)
{
    struct rules rules = {.context = seccomp_init(SCMP_ACT_ALLOW)};

    add(&rules, SCMP_ACT_NOTIFY, SCMP_SYS(rename), 0, NULL);
    add(&rules, SCMP_ACT_NOTIFY, SCMP_SYS(renameat), 0, NULL);
    add(&rules, SCMP_ACT_NOTIFY, SCMP_SYS(renameat2), 0, NULL);
    return export_rules(&rules, out, fault);
}
