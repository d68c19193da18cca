/* Starts someone else's MCP server in a jail on first use, and again after it has ended. The bridge
 * in that jail speaks MCP, so the server's words are never parsed here. Nothing that the jail says
 * is trusted. */
#include "broker/mediate/mcp/server.h"

#include "broker/mediate/mcp/mcp.h"
#include "proto/channel.h"
#include "proto/path.h"
#include "proto/places.h"
#include "proto/text.h"

enum {
    EXIT_SECONDS = 1,
    MAX_REPLY = 16 * 1024 * 1024,
    MAX_UNSENT = 8 * 1024 * 1024,
    MAX_ERROR = 1024,
};

struct server {
    LIST_ENTRY(server) link;
    struct run *run;
    const struct grant_entry *entry;
    struct capsule *jail;
    struct channel *channel; /* from the jail's start until it is stopped */
    struct event *kill_timer;
    bool stopped;
    const char *exit_reason; /* while the last of an ended jail is read */
    TAILQ_HEAD(, errand) errands;
    uint64_t last_id;
};

struct servers {
    LIST_HEAD(, server) all;
};

static void errand_end(struct errand *errand, ProtobufCBinaryData result, int error,
                       const char *why)
{
    AUTO_BUF struct buf shown = BUF(8 * (size_t)MAX_ERROR);

    if (errand->server) {
        TAILQ_REMOVE(&errand->server->errands, errand, link);
        event_free(errand->timer);
    }
    text_escape_lines(&shown, why, strnlen(why, MAX_ERROR));
    errand->on_end(errand, result, error, buf_text(&shown));
}

void errand_cancel(struct errand *errand, int error, const char *why)
{
    Portero__BridgeRequest cancel = PORTERO__BRIDGE_REQUEST__INIT;

    cancel.id = errand->request.id;
    cancel.kind = PORTERO__BRIDGE_REQUEST__KIND__CANCEL;
    if (errand->server->channel && !errand->on_tool)
        channel_send(errand->server->channel, &cancel.base, NULL, 0);
    errand_end(errand, wire_bytes(NULL), error, why);
}

static void on_errand_overdue(int fd UNUSED, short what UNUSED, void *argument)
{
    struct errand *errand = argument;
    AUTO_FREE char *why = xformat("the server did not answer within %d seconds", errand->seconds);

    errand_cancel(errand, ETIMEDOUT, why);
}

static struct event *start_timer(struct run *run, int seconds, event_callback_fn fire,
                                 void *context)
{
    struct event *timer = evtimer_new(run->base, fire, context);

    if (!timer || evtimer_add(timer, &(struct timeval){.tv_sec = seconds}) < 0)
        die("cannot set a timer");
    return timer;
}

static void on_exit_overdue(int fd UNUSED, short what UNUSED, void *argument)
{
    capsule_kill(((struct server *)argument)->jail);
}

/* Closing the channel asks it to exit. It is freed once its jail has ended. */
static void server_stop(struct server *server, int error, const char *why)
{
    if (server->stopped)
        return;
    server->stopped = true;
    channel_free(take_pointer(&server->channel));
    server->kill_timer = start_timer(server->run, EXIT_SECONDS, on_exit_overdue, server);
    while (!TAILQ_EMPTY(&server->errands))
        errand_end(TAILQ_FIRST(&server->errands), wire_bytes(NULL), error, why);
}

static void on_reply(void *owner, const void *message, struct wire_fds *fds UNUSED)
{
    const Portero__BridgeReply *reply = message;
    struct server *server = owner;
    struct errand *errand;

    if (reply->id == 0) {
        server_stop(server, EIO, reply->error);
        return;
    }
    TAILQ_FOREACH (errand, &server->errands, link)
        if (errand->request.id == reply->id)
            break;
    if (!errand) /* it was cancelled */
        return;
    if (reply->progress) {
        if (errand->request.progress)
            errand->on_progress(errand, reply->json);
    } else if (errand->on_tool && *reply->tool) {
        errand->on_tool(errand, reply->tool, reply->json);
    } else {
        errand_end(errand, reply->json, *reply->error ? EIO : 0, reply->error);
    }
}

static void on_close(void *owner, const char *problem)
{
    struct server *server = owner;

    server_stop(server, EIO,
                server->exit_reason ? server->exit_reason
                : problem           ? problem
                                    : "the server ended");
}

static void on_jail_start(struct capsule *jail, int streams[3])
{
    static const struct channel_type type = {
        .incoming = &portero__bridge_reply__descriptor,
        .max_size = MAX_REPLY,
        .on_message = on_reply,
        .on_close = on_close,
    };
    struct server *server = jail->owner.context;
    struct errand *errand;

    if (!server->stopped)
        server->channel = channel_new(server->run->base, take_fd(&streams[0]), &type, server);
    for (int i = 0; i < 3; i++)
        close_fd(&streams[i]);
    TAILQ_FOREACH (errand, &server->errands, link)
        channel_send(server->channel, &errand->request.base, NULL, 0);
}

static void on_jail_exit(struct capsule *jail, int status, const char *error)
{
    struct server *server = jail->owner.context;
    AUTO_FREE char *why = xformat("the server's jail ended with status %d", status);

    server->exit_reason = error ? error : why;
    if (server->channel) /* its last answer may not have been read yet */
        channel_read_rest(server->channel);
    server_stop(server, EIO, server->exit_reason);
    event_free(server->kill_timer);
    LIST_REMOVE(server, link);
    free(server);
}

/* `python3 -m` and `npx` look for code in the working directory, so a server never starts in one
 * that it shares with an agent that can write there. Words that must be paths then keep their
 * meaning: those with a leading dot segment, and those that the grant protects. */
static void build_argv(struct list *argv, const struct grant *grant,
                       const struct grant_entry *entry)
{
    const char *cwd = grant->site.cwd;
    bool moves = grant_lets_write(grant, cwd) && decide_mount(entry->jail, cwd) != MOUNTED_NOT;

    list_add(argv, CAPSULE_BIN "/portero");
    list_add(argv, "mcp");
    list_add(argv, "--bridge");
    list_add(argv, moves ? "/" : ".");
    for (size_t i = 0; i < entry->command.count; i++) {
        const char *word = entry->command.items[i];
        AUTO_FREE char *path = path_clean(path_absolute(word, cwd, NULL));
        bool is_path = equal(word, ".") || starts_with(word, "./") || starts_with(word, "../") ||
                       (word[0] != '/' && path_below(path, cwd) && !grant_lets_write(grant, path));
        list_add(argv, moves && is_path ? path : word);
    }
}

static struct server *server_find(const struct run *run, const struct grant_entry *entry)
{
    struct server *server = run->servers ? LIST_FIRST(&run->servers->all) : NULL;

    while (server && (server->entry != entry || server->stopped))
        server = LIST_NEXT(server, link);
    return server;
}

bool server_is_running(const struct run *run, const struct grant_entry *entry)
{
    return server_find(run, entry) != NULL;
}

static struct server *server_get(struct run *run, const struct grant_entry *entry,
                                 struct fault *fault)
{
    AUTO_LIST struct list argv = {0};
    struct server *server = server_find(run, entry);

    if (server)
        return server;
    if (!run->servers)
        run->servers = xcalloc(1, sizeof(*run->servers));
    build_argv(&argv, run->grant, entry);
    server = xcalloc(1, sizeof(*server));
    *server = (struct server){.run = run, .entry = entry};
    TAILQ_INIT(&server->errands);
    struct capsule_owner owner = {on_jail_start, on_jail_exit, server};
    if (!(server->jail =
              capsule_start_jail(run, entry, argv.items, run->grant->site.cwd, owner, fault))) {
        free(server);
        return NULL;
    }
    LIST_INSERT_HEAD(&run->servers->all, server, link);
    return server;
}

void errand_start(struct run *run, const struct grant_entry *entry, struct errand *errand)
{
    struct fault fault = {.text = "the run is ending"};
    struct server *server = run->ending ? NULL : server_get(run, entry, &fault);

    if (!server) {
        errand_end(errand, wire_bytes(NULL), EIO, fault.text);
    } else if (server->channel && channel_backlog(server->channel) > MAX_UNSENT) {
        errand_end(errand, wire_bytes(NULL), EAGAIN, "the server is not taking its requests");
    } else {
        errand->server = server;
        errand->request.id = ++server->last_id;
        errand->timer = start_timer(run, errand->seconds, on_errand_overdue, errand);
        TAILQ_INSERT_TAIL(&server->errands, errand, link);
        if (server->channel)
            channel_send(server->channel, &errand->request.base, NULL, 0);
    }
}

Outcome server_decide(struct run *run, const struct grant_entry *entry, const char *tool)
{
    struct request request = {0};
    struct decision decision = {0};

    request_parse(&request, entry->name, (char *[]){(char *)tool}, 1, run->grant->site.cwd,
                  run->grant->site.home);
    decide(run->grant, &run->state, &request, &decision);
    request_free(&request);
    return decision.entry == entry ? decision.outcome : OUTCOME_OUT_OF_SCOPE;
}

bool server_offers_any(struct run *run, const struct grant_entry *entry)
{
    for (size_t i = 0; i < entry->offered.count; i++)
        if (!outcome_refuses(server_decide(run, entry, entry->offered.items[i])))
            return true;
    return false;
}

static void stop_revoked(struct run *run, enum cut why)
{
    struct server *server = run->servers ? LIST_FIRST(&run->servers->all) : NULL;

    for (; server && why == CUT_REVOKED; server = LIST_NEXT(server, link)) {
        if (!server_offers_any(run, server->entry)) {
            server_stop(server, EACCES, "the tool was revoked");
            capsule_kill(server->jail);
        }
    }
    run_cut_done(run);
}

static bool stop_all(struct run *run)
{
    struct server *server;

    if (!run->servers)
        return false;
    LIST_FOREACH (server, &run->servers->all, link)
        server_stop(server, ECANCELED, "the run ended");
    if (!LIST_EMPTY(&run->servers->all))
        return true;
    free(take_pointer(&run->servers));
    return false;
}

const struct part mcp_part = {.cut = stop_revoked, .finish = stop_all};
