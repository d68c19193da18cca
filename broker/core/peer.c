/* No capsule can see the state folder, so none can connect. Should that ever fail, two more things
 * keep it from answering: it lives in a pid namespace of its own, and it cannot send the folder's
 * descriptor, not even through a relay, which carries none. */
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "broker/core/private.h"
#include "proto/io.h"

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77
#endif

/* How many pid namespaces deep a process is, counted from that of /proc; 0 if unknown. Takes the
 * pidfd. Its fdinfo can be read even where /proc hides other processes. */
static size_t namespace_depth(int taken)
{
    AUTO_CLOSE int pidfd = taken;
    AUTO_FREE char *path = xformat("/proc/self/fdinfo/%d", pidfd);
    AUTO_BUF struct buf info = BUF(4 * KIB);
    const char *label = "\nNSpid:";
    size_t depth = 0;

    if (pidfd < 0 || read_file(AT_FDCWD, path, &info) < 0)
        return 0;
    const char *at = strstr(buf_text(&info), label);
    for (at = at ? at + strlen(label) : ""; *at && *at != '\n'; at++) {
        if (*at == '-') /* it has exited */
            return 0;
        depth += *at == '\t';
    }
    return depth;
}

static bool shares_pid_namespace(int socket, pid_t pid)
{
    int pidfd = -1;
    socklen_t size = sizeof(pidfd);

    /* Before Linux 6.5 there is only the number. */
    if (getsockopt(socket, SOL_SOCKET, SO_PEERPIDFD, &pidfd, &size) < 0)
        pidfd = errno == ENOPROTOOPT ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;
    size_t depth = namespace_depth(pidfd);
    return pid > 0 && depth && depth == namespace_depth((int)syscall(SYS_pidfd_open, getpid(), 0));
}

const char *peer_objection(int socket, int live, int proof)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);
    struct stat folder, sent;

    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0 || fstat(live, &folder) < 0 ||
        peer.uid != folder.st_uid)
        return "only the owner of the state folder may do this";
    if (proof < 0 || fstat(proof, &sent) < 0 || sent.st_dev != folder.st_dev ||
        sent.st_ino != folder.st_ino)
        return "the request did not come with the descriptor of the folder live/";
    if (!shares_pid_namespace(socket, peer.pid))
        return "this cannot be done from a capsule or container; do it where the run was started";
    return NULL;
}
