#include "capsule/watched.h"

#include <seccomp.h>

const struct watched_call watched_calls[] = {
    {SCMP_SYS(openat), CALL_OPENS, TOUCH(OPEN), 1, 2, 3, 0, 0, OP_BY_USE},
    {SCMP_SYS(open), CALL_OPENS, TOUCH(OPEN), 0, 1, 2, 0, 0, OP_BY_USE},
    {SCMP_SYS(creat), CALL_CREATES, TOUCH(OPEN), 0, 1, 0, 0, 0, OP_BY_USE},
    {SCMP_SYS(mknod), CALL_CREATES, TOUCH(MAKE), 0, 1, 0, 0, 0, OP_BY_USE},
    {SCMP_SYS(mknodat), CALL_CREATES, TOUCH(MAKE), 1, 2, 0, 0, 0, OP_BY_USE},
    {SCMP_SYS(symlink), CALL_CREATES, TOUCH(MAKE), 0, 2, 0, 0, 0, OP_SYMLINK},
    {SCMP_SYS(symlinkat), CALL_CREATES, TOUCH(MAKE), 2, 3, 0, 0, 0, OP_SYMLINK},
    {SCMP_SYS(link), CALL_CREATES, TOUCH(MAKE), 0, 2, 0, 0, 1, OP_LINK},
    {SCMP_SYS(linkat), CALL_CREATES, TOUCH(MAKE), 3, 4, 5, 1, 2, OP_LINK},
    {SCMP_SYS(rename), CALL_CREATES, TOUCH(MOVE_TO), 0, 2, 0, 0, 1, OP_RENAME},
    {SCMP_SYS(renameat), CALL_CREATES, TOUCH(MOVE_TO), 3, 4, 0, 1, 2, OP_RENAME},
    {SCMP_SYS(renameat2), CALL_CREATES, TOUCH(MOVE_TO), 3, 4, 5, 1, 2, OP_RENAME},
    {SCMP_SYS(mkdir), CALL_MAKES_FOLDER, TOUCH(MAKE), 0, 1, 0, 0, 0, OP_MKDIR},
    {SCMP_SYS(mkdirat), CALL_MAKES_FOLDER, TOUCH(MAKE), 1, 2, 0, 0, 0, OP_MKDIR},
    {SCMP_SYS(unlink), CALL_REMOVES, TOUCH(REMOVE), 0, 1, 0, 0, 0, OP_REMOVE},
    {SCMP_SYS(unlinkat), CALL_REMOVES, TOUCH(REMOVE), 1, 2, 0, 0, 0, OP_REMOVE},
    {SCMP_SYS(rmdir), CALL_REMOVES, TOUCH(REMOVE), 0, 1, 0, 0, 0, OP_REMOVE},
    {SCMP_SYS(truncate), CALL_ALTERS, TOUCH(ALTER), 0, 1, 0, 0, 0, OP_BY_USE},
    {SCMP_SYS(chmod), CALL_ALTERS, TOUCH(ALTER), 0, 1, 0, 0, 0, OP_BY_USE},
    {SCMP_SYS(fchmod), CALL_ALTERS, TOUCH(ALTER), 1, 0, 0, 0, 0, OP_BY_USE},
    {SCMP_SYS(fchmodat), CALL_ALTERS, TOUCH(ALTER), 1, 2, 0, 0, 0, OP_BY_USE},
    {FCHMODAT2, CALL_ALTERS, TOUCH(ALTER), 1, 2, 0, 0, 0, OP_BY_USE},
    {SCMP_SYS(setxattr), CALL_ALTERS, TOUCH(ALTER), 0, 1, 0, 0, 0,
     OP_BY_USE}, /* an ACL sets the mode too */
    {SCMP_SYS(lsetxattr), CALL_ALTERS, TOUCH(ALTER), 0, 1, 0, 0, 0, OP_BY_USE},
    {SCMP_SYS(fsetxattr), CALL_ALTERS, TOUCH(ALTER), 1, 0, 0, 0, 0, OP_BY_USE},
    {SCMP_SYS(bind), CALL_ALTERS, TOUCH(MAKE), 0, 2, 0, 0, 0, OP_BY_USE},
    {SCMP_SYS(stat), CALL_LOOKS, TOUCH(NONE), 0, 1, 0, 0, 0, OP_BY_USE},
    {SCMP_SYS(lstat), CALL_LOOKS, TOUCH(NONE), 0, 1, 0, 0, 0, OP_BY_USE},
    {SCMP_SYS(newfstatat), CALL_LOOKS, TOUCH(NONE), 1, 2, 0, 0, 0, OP_BY_USE},
    {SCMP_SYS(statx), CALL_LOOKS, TOUCH(NONE), 1, 2, 0, 0, 0, OP_BY_USE},
    {SCMP_SYS(execve), CALL_LOOKS, TOUCH(NONE), 0, 1, 0, 0, 0, OP_BY_USE},
    {SCMP_SYS(execveat), CALL_LOOKS, TOUCH(NONE), 1, 2, 0, 0, 0, OP_BY_USE},
    {SCMP_SYS(connect), CALL_CONNECTS, TOUCH(NONE), 0, 2, 0, 0, 0, OP_BY_USE},
};
const size_t watched_call_count = COUNT(watched_calls);

const struct watched_call *watched_call_find(int number)
{
    for (size_t i = 0; i < watched_call_count; i++)
        if (watched_calls[i].number == number)
            return &watched_calls[i];
    return NULL;
}
