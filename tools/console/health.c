/* /health. On the system's store it asks the daemon. Anyone may call it, so it takes no job's
 * place, all who wait share one connection, and the answer is one word. */
#include "broker/query/health.h"

#include "broker/shared/daemon_socket.h"
#include "proto/channel.h"
#include "tools/console/server.h"

enum {
    MAX_WAITING = 4096 /* more than portero-console has connections */
};

static struct {
    struct channel *console, *daemon;
    struct event *deadline;
    uint64_t waiting[MAX_WAITING];
    size_t count;
} probe;

static void finish(enum health health)
{
    Portero__ConsoleAnswer answer = PORTERO__CONSOLE_ANSWER__INIT;
    AUTO_BUF struct buf json = BUF(KIB);

    json_begin_object(&json, NULL);
    json_add_text(&json, "status", health_name(health));
    json_end_object(&json);
    buf_add_byte(&json, '\n');
    answer.status = health == HEALTH_OK ? STATUS_OK : STATUS_UNAVAILABLE;
    answer.json = (ProtobufCBinaryData){json.length, json.data};
    while (probe.count) {
        answer.id = probe.waiting[--probe.count];
        channel_send(probe.console, &answer.base, NULL, 0);
    }
    if (probe.daemon) {
        channel_free(take_pointer(&probe.daemon));
        event_free(probe.deadline);
    }
}

static void on_greeting(void *owner UNUSED, const void *greeting, struct wire_fds *fds UNUSED)
{
    finish(health_judge(greeting, &(struct fault){0}));
}

static void on_close(void *owner UNUSED, const char *problem UNUSED)
{
    finish(HEALTH_SILENT);
}

static void on_deadline(int fd UNUSED, short what UNUSED, void *context UNUSED)
{
    finish(HEALTH_SILENT);
}

void health_answer(struct event_base *base, const struct site *site, struct channel *console,
                   uint64_t id)
{
    static const struct channel_type type = {
        .incoming = &portero__query_reply__descriptor,
        .max_size = MAX_GREETING,
        .on_message = on_greeting,
        .on_close = on_close,
    };

    probe.console = console;
    if (probe.count < MAX_WAITING)
        probe.waiting[probe.count++] = id;
    if (probe.daemon)
        return;
    int fd = site->is_system ? health_dial(&(struct fault){0}) : -1;
    if (fd < 0) {
        finish(site->is_system ? HEALTH_DOWN : HEALTH_OK);
        return;
    }
    probe.daemon = channel_new(base, fd, &type, NULL);
    if (!(probe.deadline = evtimer_new(base, on_deadline, NULL)) ||
        evtimer_add(probe.deadline, &(struct timeval){.tv_sec = HEALTH_PATIENCE_S}) < 0)
        die("out of memory");
}
