/* Whose rights the broker acts with. */
#include <grp.h>
#include <linux/capability.h>

#include "broker/core/private.h"
#include "proto/lockdown.h"

static struct ids {
    uid_t uid;
    gid_t gid;
} ids[RIGHTS_READER + 1];

static void become(struct ids current, struct ids next)
{
    int saved = errno;

    if ((next.gid != current.gid && setegid(next.gid) < 0) ||
        (next.uid != current.uid && seteuid(next.uid) < 0))
        die("cannot change ids: %s", strerror(errno));
    errno = saved;
}

void rights_use(enum rights rights)
{
    static enum rights current = RIGHTS_OWN;

    become(ids[current], ids[rights]);
    current = rights;
}

/* The caller's ids are never the real or saved ones, which would let the caller send signals. So
 * the choice stays a capability, in a namespace with no other user. */
void rights_serve(uid_t caller_uid, gid_t caller_gid)
{
    static const int choice[] = {CAP_SETUID, CAP_SETGID};

    for (size_t i = 0; i < COUNT(ids); i++)
        ids[i] = (struct ids){caller_uid, caller_gid};
    ids[RIGHTS_OWN] = (struct ids){geteuid(), getegid()};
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

void rights_settle(void)
{
    struct ids own = {geteuid(), getegid()};
    struct ids capsule = {core.run.ready->capsule_uid, core.run.ready->capsule_gid};

    if (core.run.system)
        return;
    ids[RIGHTS_OWN] = ids[RIGHTS_CALLER] = own;
    ids[RIGHTS_CAPSULE] = capsule;
    ids[RIGHTS_READER] = (struct ids){capsule.uid, own.gid};
    /* As the saved ids, the capsule's can be taken up without any capability. */
    if (capsule.uid != own.uid &&
        (join_group(capsule.gid) < 0 || setresgid(own.gid, own.gid, capsule.gid) < 0 ||
         setresuid(own.uid, own.uid, capsule.uid) < 0))
        die("cannot keep the capsule's ids: %s", strerror(errno));
    lockdown_capabilities(NULL, 0);
}
