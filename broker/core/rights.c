#include "broker/core/rights.h"

#include <grp.h>
#include <linux/capability.h>

#include "proto/lockdown.h"

static struct ids {
    uid_t uid;
    gid_t gid;
} own, caller, capsule, current;

static void become(struct ids ids)
{
    int saved = errno;

    if ((ids.gid != current.gid && setresgid((gid_t)-1, ids.gid, (gid_t)-1) < 0) ||
        (ids.uid != current.uid && setresuid((uid_t)-1, ids.uid, (uid_t)-1) < 0))
        die("cannot change ids: %s", strerror(errno));
    current = ids;
    errno = saved;
}

void rights_serve(uid_t caller_uid, gid_t caller_gid)
{
    static const int choice[] = {CAP_SETUID, CAP_SETGID};

    own = current = (struct ids){geteuid(), getegid()};
    caller = capsule = (struct ids){caller_uid, caller_gid};
    lockdown_capabilities(choice, COUNT(choice));
}

static int join_group(gid_t group)
{
    int count = getgroups(0, NULL);
    AUTO_FREE gid_t *groups = count < 0 ? NULL : xcalloc((size_t)count + 1, sizeof(*groups));

    if (!groups || (count = getgroups(count, groups)) < 0)
        return -1;
    groups[count] = group;
    return setgroups((size_t)count + 1, groups);
}

void rights_settle(struct run *run, uid_t capsule_uid, gid_t capsule_gid)
{
    if (run->system)
        return;
    own = caller = current = (struct ids){geteuid(), getegid()};
    capsule = (struct ids){capsule_uid, capsule_gid};
    /* As the saved ids, the capsule's can be taken up without any capability. */
    if (capsule.uid != own.uid &&
        (join_group(capsule.gid) < 0 || setresgid(own.gid, own.gid, capsule.gid) < 0 ||
         setresuid(own.uid, own.uid, capsule.uid) < 0))
        die("cannot keep the capsule's ids: %s", strerror(errno));
    lockdown_capabilities(NULL, 0);
}

void run_rights_enter(struct run *run UNUSED)
{
    become(caller);
}

void capsule_rights_enter(struct run *run UNUSED)
{
    become(capsule);
}

void reader_rights_enter(struct run *run)
{
    become(run->system ? capsule : (struct ids){capsule.uid, own.gid});
}

void tracer_rights_enter(struct run *run UNUSED)
{
    become((struct ids){capsule.uid, current.gid});
}

bool tracer_rights_differ(void)
{
    return capsule.uid != own.uid;
}

void run_rights_leave(struct run *run UNUSED)
{
    become(own);
}
