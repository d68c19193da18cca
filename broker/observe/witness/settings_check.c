#include "broker/observe/witness/settings_check.h"

#include "proto/channel.h"
#include "proto/worker_gitconfig.pb-c.h"

static void settle_first(struct settings_check *check, bool harmless)
{
    struct notification *call = check->waiting[0];

    memmove(check->waiting, check->waiting + 1, --check->count * sizeof(call));
    check->on_verdict(check->owner, call, harmless);
}

static void on_answer(void *owner, const void *message, struct wire_fds *fds UNUSED)
{
    struct settings_check *check = owner;

    if (check->count)
        settle_first(check, ((const Portero__GitconfigAnswer *)message)->harmless);
}

void settings_check_end(struct settings_check *check)
{
    channel_free(take_pointer(&check->worker));
    while (check->count)
        settle_first(check, false);
}

static void on_close(void *check, const char *problem UNUSED)
{
    settings_check_end(check);
}

void settings_check_ask(struct settings_check *check, const struct run *run,
                        struct notification *call, int file)
{
    static const struct channel_type type = {.incoming = &portero__gitconfig_answer__descriptor,
                                             .max_size = 16,
                                             .on_message = on_answer,
                                             .on_close = on_close};
    Portero__GitconfigQuery query = PORTERO__GITCONFIG_QUERY__INIT;
    struct fault ignored;
    int socket = check->worker ? -1 : worker_start(WORKER_GITCONFIG, &ignored);

    if (socket >= 0)
        check->worker = channel_new(run->base, socket, &type, check);
    if (!check->worker || check->count == COUNT(check->waiting)) {
        check->on_verdict(check->owner, call, false);
        return;
    }
    query.path = query.home = "/";
    query.every_include = true;
    check->waiting[check->count++] = call;
    channel_send(check->worker, &query.base, &file, 1);
}
