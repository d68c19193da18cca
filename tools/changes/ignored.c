/* Asks portero-patch, since the rules are an agent's: it may have made a .gitignore a FIFO, or one
 * that takes hours to match. See patch/ignore_rules.h for the messages. */
#include "tools/changes/ignored.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "proto/path.h"
#include "proto/places.h"
#include "proto/spawn.h"

enum {
    PATIENCE_S = 2 /* for one answer */
};

static void start(struct ignored *ignored)
{
    AUTO_FREE char *program = place_role("patch");
    struct timeval patience = {.tv_sec = PATIENCE_S};
    int pair[2];

    ignored->child = ignored->socket = -1;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return;
    AUTO_CLOSE int ours = pair[0], theirs = pair[1];
    if (setsockopt(ours, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) < 0)
        return;
    ignored->child = spawn(&(struct spawn){
        .path = program,
        .argv = (char *[]){program, "ignored", (char *)ignored->folder, NULL},
        .environment = environ, /* which says where the user's own rules are */
        .fds = {-1, -1, -1, theirs},
        .fd_count = 4,
    });
    if (ignored->child > 0)
        ignored->socket = take_fd(&ours);
}

bool ignored_by_git(struct ignored *ignored, const char *path)
{
    size_t length = strlen(path);
    uint32_t prefix;

    if (strstr(path, "/.git/")) /* libgit2 counts these as ignored */
        return false;
    if (ignored->last && path_below(path, ignored->last))
        return true;
    if (!ignored->child)
        start(ignored);
    if (ignored->socket < 0)
        return false;
    if (send(ignored->socket, path, length, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 ||
        recv(ignored->socket, &prefix, sizeof(prefix), 0) != sizeof(prefix) || prefix > length) {
        close_fd(&ignored->socket);
        return false;
    }
    if (prefix) {
        free(ignored->last);
        ignored->last = xstrndup(path, prefix);
    }
    return prefix != 0;
}

void ignored_free(struct ignored *ignored)
{
    free(ignored->last);
    if (ignored->child <= 0)
        return;
    close_fd(&ignored->socket);
    kill(ignored->child, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(ignored->child, NULL, 0));
}
