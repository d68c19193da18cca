#include "broker/shared/sender.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "proto/places.h"
#include "proto/spawn.h"

/* Of the environment, the child gets only what names a company's proxy. */
static void add_proxy_settings(struct list *environment)
{
    static const char *const names[] = {"http_proxy", "https_proxy", "HTTPS_PROXY", "all_proxy",
                                        "ALL_PROXY",  "no_proxy",    "NO_PROXY"};

    for (size_t i = 0; i < COUNT(names); i++) {
        const char *value = getenv(names[i]);
        if (value)
            list_take(environment, xformat("%s=%s", names[i], value));
    }
}

static bool start(struct sender *sender)
{
    AUTO_FREE char *path = place_role("sender");
    AUTO_LIST struct list environment = {0};
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return false;
    AUTO_CLOSE int ours = ends[0], theirs = ends[1];
    add_proxy_settings(&environment);
    pid_t child = spawn(&(struct spawn){.path = path,
                                        .argv = (char *[]){path, NULL},
                                        .environment = environment.items,
                                        .fds = {-1, -1, 2, theirs},
                                        .fd_count = 4,
                                        .own_session = true});
    if (child > 0)
        *sender = (struct sender){child, take_fd(&ours)};
    return child > 0;
}

bool sender_begin(struct sender *sender, const Portero__Post *post)
{
    if ((sender->pid || start(sender)) && wire_send(sender->socket, &post->base, NULL, 0) == 0)
        return true;
    sender_stop(sender);
    return false;
}

Portero__Posted *sender_end(struct sender *sender)
{
    Portero__Posted lost = PORTERO__POSTED__INIT;
    Portero__Posted *posted = sender->pid ? wire_receive(sender->socket, lost.base.descriptor,
                                                         4 * SENDER_KEPT_REPLY, NULL)
                                          : NULL;

    /* Landlock's rules are for files, so only a new child can read a new resolv.conf. */
    if (!posted || !posted->status)
        sender_stop(sender);
    lost.error = "portero-sender ended without an answer";
    return posted ? posted : wire_copy(&lost.base);
}

void sender_stop(struct sender *sender)
{
    if (!sender->pid)
        return;
    close(sender->socket);
    kill(sender->pid, SIGKILL);
    waitpid(sender->pid, NULL, 0);
    *sender = (struct sender){0};
}

bool posted_is_taken(const Portero__Posted *posted)
{
    return posted->status / 100 == 2;
}

bool posted_may_pass(const Portero__Posted *posted)
{
    uint32_t status = posted->status;
    return status ? status == 408 || status == 429 || status / 100 == 5 : !posted->is_lasting;
}
