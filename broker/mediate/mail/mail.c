/* mail.send. Once a person's approval is on disk, the fields that they saw go to a mail worker,
 * which writes the message and hands it over once: nothing is queued, retried or resumed after a
 * crash. */
#include "broker/mediate/call.h"
#include "broker/mediate/mail/outbox.h"
#include "broker/mediate/net/route.h"
#include "broker/mediate/secrets/secrets.h"
#include "broker/shared/mail_fields.h"
#include "proto/channel.h"
#include "proto/json.h"
#include "proto/places.h"
#include "proto/worker_mail.pb-c.h"

#define DEFAULT_SENDER "portero@localhost"
#define MAYBE_SENT "it may or may not have been sent, and will not be tried again"

enum {
    MAX_WORKERS = 32,
    LAST_CHANCE_MS = 12000, /* less than the broker waits for a part, so the result is recorded */
};

struct letter {
    LIST_ENTRY(letter) link; /* while it has a worker */
    struct call *call;
    Portero__Mail fields;
    struct url server; /* no host: the outbox */
    char *user;        /* from smtp://USER@HOST, or NULL */
    bool implicit_tls;
    struct secret_use *use;
    struct channel *worker;
    char *file; /* its name in the outbox */
};

static LIST_HEAD(, letter) sending;
static size_t worker_count;

/* The grant has checked the form: [smtp://|smtps://][USER@]HOST[:PORT][/]. */
static int parse_server(struct letter *letter, const char *smtp, struct fault *fault)
{
    const char *scheme_end = strstr(smtp, "://");
    const char *start = scheme_end ? scheme_end + strlen("://") : smtp, *at = strrchr(start, '@');
    const char *host = at ? at + 1 : start;
    AUTO_FREE char *authority = xstrndup(host, strlen(host) - ends_with(host, "/"));

    letter->implicit_tls = starts_with(smtp, "smtps://");
    letter->user = at ? xstrndup(start, (size_t)(at - start)) : NULL;
    for (char *escape; letter->user && (escape = strstr(letter->user, "%40"));) {
        *escape = '@';
        memmove(escape + 1, escape + 3, strlen(escape + 3) + 1);
    }
    if (url_parse_authority(&letter->server, authority, letter->implicit_tls ? 465 : 587, fault) <
        0)
        return -1;
    letter->server.tls = true;
    return 0;
}

static char *destination(const struct letter *letter)
{
    if (!letter->server.host)
        return xstrdup(OUTBOX);
    AUTO_FREE char *authority = url_authority(&letter->server);
    return xformat("%s://%s", letter->implicit_tls ? "smtps" : "smtp", authority);
}

/* What could not be sent is refused before a person is asked. */
static void check(struct letter *letter, const struct grant_entry *entry)
{
    struct call *call = letter->call;
    const struct request *request = &call->attempt.request;
    struct fault fault;

    portero__mail__init(&letter->fields);
    letter->fields.from = entry->from ? entry->from : DEFAULT_SENDER;
    letter->fields.to = request->recipients.items;
    letter->fields.n_to = request->recipients.count;
    letter->fields.subject = call_argument(call, 1);
    letter->fields.body =
        (ProtobufCBinaryData){call->body.length, (uint8_t *)buf_text(&call->body)};
    const char *problem = mail_fields_problem(&letter->fields);
    if (!problem && entry->smtp && parse_server(letter, entry->smtp, &fault) < 0)
        problem = fault.text;
    if (problem)
        attempt_refuse(&call->attempt, OUTCOME_INVALID, "mail.send: the message's form", problem);
}

static void submit(struct call *call)
{
    struct letter *letter = call->state = xcalloc(1, sizeof(*letter));
    const struct decision *decision = attempt_decide(&call->attempt);

    letter->call = call;
    if (!attempt_is_refused(&call->attempt))
        check(letter, decision->entry);
    letter->use = secrets_submit_login(&call->attempt, letter->server.host ? &letter->server : NULL,
                                       buf_text(&call->body), call->body.length);
}

static void describe(struct call *call, struct buf *json)
{
    const struct letter *letter = call->state;
    const Portero__Mail *fields = &letter->fields;
    AUTO_FREE char *through = destination(letter);

    json_add_text(json, "through", through);
    json_add_text(json, "from", fields->from);
    json_add_texts(json, "to", fields->to, fields->n_to);
    json_add_text(json, "subject", fields->subject);
    json_add_bytes(json, "body", fields->body.data, fields->body.len);
}

static void succeed(struct letter *letter, const Portero__Delivered *report)
{
    Portero__Result result = PORTERO__RESULT__INIT;
    Portero__Reply reply = PORTERO__REPLY__INIT;
    AUTO_FREE char *server = destination(letter);
    AUTO_FREE char *note = letter->file ? xformat("saved as " OUTBOX "/new/%s", letter->file)
                                        : xformat("sent through %s", server);
    AUTO_FREE char *line = xformat("%s\n", note);

    result.status = report->status;
    result.bytes = report->size;
    result.note = note;
    call_result(letter->call, &result);
    reply.data = wire_bytes(line);
    call_finish(letter->call, &reply, NULL, 0);
}

/* A message reaches the outbox only through the broker, so there its fate is always known. */
static void interrupt(struct letter *letter, int code, const char *why)
{
    call_fail(letter->call, code, "%s: %s", why, letter->file ? "it was not sent" : MAYBE_SENT);
}

static void on_report(void *owner, const void *message, struct wire_fds *fds UNUSED)
{
    struct letter *letter = owner;
    const Portero__Delivered *report = message;
    const struct run *run = letter->call->attempt.run;
    AUTO_FREE char *server = destination(letter);
    AUTO_FREE char *error = xstrdup(report->error);
    struct fault fault;

    secrets_mask(error, strlen(error), false);
    letter->call->body_left = report->state != PORTERO__DELIVERED__STATE__NOT_SENT;
    if (report->state == PORTERO__DELIVERED__STATE__NOT_SENT)
        call_fail(letter->call, EIO, "the mail was not sent: %s: %s", server, error);
    else if (report->state != PORTERO__DELIVERED__STATE__SENT)
        call_fail(letter->call, EIO, "%s did not confirm the mail (%s): " MAYBE_SENT, server,
                  error);
    else if (letter->file && outbox_publish(run->state_folder, letter->file, &fault) < 0)
        call_fail(letter->call, EIO, "the mail was not sent: %s", fault.text);
    else
        succeed(letter, report);
}

static void on_worker_gone(void *letter, const char *problem UNUSED)
{
    interrupt(letter, EIO, "the mail worker ended early");
}

static const struct channel_type worker_channel = {
    .incoming = &portero__delivered__descriptor,
    .max_size = 4096,
    .on_message = on_report,
    .on_close = on_worker_gone,
};

/* Borrows `file`, which may be -1. */
static int start_worker(struct letter *letter, Portero__Delivery *delivery, int file,
                        struct fault *fault)
{
    const struct run *run = letter->call->attempt.run;

    if (worker_count == MAX_WORKERS)
        return fail(fault, "%d others are on their way; try again later", MAX_WORKERS);
    int socket = worker_start(WORKER_MAIL, fault);
    if (socket < 0)
        return -1;
    worker_count++;
    letter->call->body_left = true;
    LIST_INSERT_HEAD(&sending, letter, link);
    letter->worker = channel_new(run->base, socket, &worker_channel, letter);
    delivery->mail = &letter->fields;
    channel_send(letter->worker, &delivery->base, &file, file >= 0);
    return 0;
}

static int send_by_smtp(struct letter *letter, struct fault *fault)
{
    const Portero__Launch *launch = letter->call->attempt.run->launch;
    const Portero__Credential *credential = NULL;
    Portero__Delivery delivery = PORTERO__DELIVERY__INIT;
    AUTO_FREE char *url = destination(letter);
    struct route route;

    if (secrets_credential(letter->use, &credential, fault) < 0)
        return -1;
    route_find(launch, &letter->server, NULL, &route);
    delivery.url = url;
    delivery.host = route.message.host;
    delivery.port = route.message.port;
    delivery.cacert = launch->cacert;
    if (credential) {
        const char *user = letter->user ? letter->user : credential->user;
        delivery.user = letter->user || *user ? (char *)user : letter->fields.from;
        delivery.password = credential->value;
    }
    return start_worker(letter, &delivery, -1, fault);
}

static int put_in_outbox(struct letter *letter, struct fault *fault)
{
    Portero__Delivery delivery = PORTERO__DELIVERY__INIT;

    letter->file = xformat("%lld.%s.portero", (long long)letter->fields.time_ns / 1000000000,
                           letter->fields.id);
    AUTO_CLOSE int file =
        outbox_create(letter->call->attempt.run->state_folder, letter->file, fault);
    return file < 0 ? -1 : start_worker(letter, &delivery, file, fault);
}

/* A caller who leaves does not take an approved mail back. */
static void on_cancel(struct call *call, enum cut why)
{
    if (why != CUT_LEFT)
        interrupt(call->state, ECANCELED, "mail.send was revoked during delivery");
}

static void act(struct call *call)
{
    struct letter *letter = call->state;

    if (secrets_await_key(letter->use))
        return;
    AUTO_FREE char *id =
        xformat("%s-%llu", call->attempt.run->id, (unsigned long long)attempt_seq(&call->attempt));
    struct fault fault;

    call->on_cancel = on_cancel;
    letter->fields.id = id;
    letter->fields.time_ns = clock_wall_ns();
    if ((letter->server.host ? send_by_smtp : put_in_outbox)(letter, &fault) < 0)
        call_fail(call, fault.code ? fault.code : EIO, "the mail was not sent: %s", fault.text);
}

static void release(struct call *call)
{
    AUTO_FREE struct letter *letter = call->state;

    if (!letter)
        return;
    if (letter->worker) {
        LIST_REMOVE(letter, link);
        worker_count--;
    }
    if (letter->file)
        outbox_discard(call->attempt.run->state_folder, letter->file);
    channel_free(letter->worker);
    secrets_end(letter->use, NULL);
    url_free(&letter->server);
    free(letter->user);
    free(letter->file);
}

static bool may_use_outbox(const struct grant *grant)
{
    for (size_t i = 0; i < grant->entry_count; i++) {
        const struct grant_entry *entry = &grant->entries[i];
        if ((entry->tool == TOOL_MAIL_SEND && !entry->smtp) ||
            (entry->jail && may_use_outbox(entry->jail)))
            return true;
    }
    return false;
}

static int start(const struct run *run, struct fault *fault)
{
    if (!may_use_outbox(run->grant))
        return 0;
    AUTO_CLOSE int outbox = place_open_folder(run->state_folder, OUTBOX, fault);
    confine_allow(OUTBOX, true);
    return outbox < 0 ? -1 : 0;
}

/* An approved mail goes out even if the agent does not wait for it. */
static bool finish(void)
{
    static int64_t give_up_ms;

    if (!give_up_ms)
        give_up_ms = clock_steady_ms() + LAST_CHANCE_MS;
    while (clock_steady_ms() >= give_up_ms && !LIST_EMPTY(&sending))
        interrupt(LIST_FIRST(&sending), ECANCELED, "the run ended during delivery");
    return !LIST_EMPTY(&sending);
}

const struct handler mail_handler = {
    .submit = submit, .describe = describe, .act = act, .release = release};
const struct part mail_part = {.start = start, .finish = finish};
