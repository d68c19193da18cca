/* mail.send. The message is built from the very fields that a person saw, once their approval is on
 * disk, and is handed over once: nothing is queued, retried or resumed after a crash. */
#include "broker/core/call.h"
#include "broker/core/journal.h"
#include "broker/core/worker.h"
#include "broker/mediate/revoked.h"
#include "broker/mediate/secrets/secrets.h"
#include "broker/workers/mail/message.h"
#include "broker/workers/mail/outbox.h"
#include "proto/channel.h"
#include "proto/text.h"
#include "proto/worker_mail.pb-c.h"

#define DEFAULT_SENDER "portero@localhost"
#define MAYBE_SENT "it may or may not have been sent, and will not be tried again"

enum {
    LAST_CHANCE_MS = 12000 /* less than the broker waits for a part, so the result is recorded */
};

extern const struct tool mail_send_tool;
extern const struct part mail_part;

struct letter {
    LIST_ENTRY(letter) link; /* while it has a worker */
    struct call *call;
    struct message message;
    struct url server; /* no host: the outbox */
    char *user;        /* from smtp://USER@HOST, or NULL */
    bool implicit_tls;
    struct secret_use *use;
    struct channel *worker;
    size_t size;
};

struct mail {
    LIST_HEAD(, letter) sending;
    int64_t give_up_ms; /* set once the run is ending */
};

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

/* What could not be sent is refused before a person is troubled with it. */
static void check(struct letter *letter, const struct grant_entry *entry)
{
    struct call *call = letter->call;
    const struct request *request = &call->attempt.request;
    struct fault fault;

    letter->message = (struct message){
        .from = entry->from ? entry->from : DEFAULT_SENDER,
        .to = &request->recipients,
        .subject = request->args.count > 1 ? request->args.items[1] : "",
        .body = (const uint8_t *)buf_text(&call->body),
        .body_length = call->body.length,
    };
    const char *problem = message_problem(&letter->message);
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
    if (!outcome_refuses(decision->outcome))
        check(letter, decision->entry);
    letter->use = secrets_submit_mail(&call->attempt, letter->server.host ? &letter->server : NULL,
                                      buf_text(&call->body), call->body.length);
}

static void add_member(struct buf *json, const char *before, const char *text)
{
    buf_add_text(json, before);
    text_json(json, text, strlen(text));
}

static void describe(struct call *call, struct buf *json)
{
    const struct letter *letter = call->state;
    const struct message *message = &letter->message;
    AUTO_FREE char *through = destination(letter);

    add_member(json, "{\"through\":", through);
    add_member(json, ",\"from\":", message->from);
    for (size_t i = 0; i < message->to->count; i++)
        add_member(json, i ? "," : ",\"to\":[", message->to->items[i]);
    add_member(json, "],\"subject\":", message->subject);
    buf_add_text(json, ",\"body\":");
    text_json(json, message->body, message->body_length);
    buf_add_byte(json, '}');
}

static void succeed(struct letter *letter, int status, const char *note)
{
    const struct attempt *attempt = &letter->call->attempt;
    Portero__Result result = PORTERO__RESULT__INIT;
    Portero__Reply reply = PORTERO__REPLY__INIT;
    AUTO_FREE char *line = xformat("%s\n", note);

    result.status = status;
    result.bytes = letter->size;
    result.note = (char *)note;
    journal_result(attempt->run, attempt->seq, &result);
    reply.data = wire_bytes(line);
    call_finish(letter->call, &reply, NULL, 0);
}

static void on_report(void *owner, const void *message, struct wire_fds *fds UNUSED)
{
    struct letter *letter = owner;
    const Portero__Delivered *report = message;
    AUTO_FREE char *server = destination(letter);
    AUTO_FREE char *note = xformat("sent through %s", server);
    AUTO_FREE char *error = report->status >= 400
                                ? xformat("%s (SMTP %d)", report->error, report->status)
                                : xstrdup(report->error);

    secrets_mask(letter->call->attempt.run, error, strlen(error), false);
    if (report->state == PORTERO__DELIVERED__STATE__SENT)
        succeed(letter, report->status, note);
    else if (report->state == PORTERO__DELIVERED__STATE__NOT_SENT)
        call_fail(letter->call, EIO, "the mail was not sent: %s: %s", server, error);
    else
        call_fail(letter->call, EIO, "%s did not confirm the mail (%s): " MAYBE_SENT, server,
                  error);
}

static void on_worker_gone(void *owner, const char *problem UNUSED)
{
    const struct letter *letter = owner;
    call_fail(letter->call, EIO, "the mail worker ended early: " MAYBE_SENT);
}

static const struct channel_type worker_channel = {
    .incoming = &portero__delivered__descriptor,
    .max_size = 4096,
    .on_message = on_report,
    .on_close = on_worker_gone,
};

static int start_worker(struct letter *letter, struct fault *fault)
{
    struct run *run = letter->call->attempt.run;
    int socket = worker_start(run, WORKER_MAIL, fault);

    if (socket < 0)
        return -1;
    if (!run->mail)
        run->mail = xcalloc(1, sizeof(*run->mail));
    LIST_INSERT_HEAD(&run->mail->sending, letter, link);
    letter->worker = channel_new(run->base, socket, &worker_channel, letter);
    return 0;
}

static int send_by_smtp(struct letter *letter, const struct buf *text, struct fault *fault)
{
    const Portero__Launch *launch = letter->call->attempt.run->launch;
    const Portero__Credential *credential = NULL;
    Portero__Delivery delivery = PORTERO__DELIVERY__INIT;
    AUTO_FREE char *url = destination(letter);

    if (secrets_credential(letter->use, &credential, fault) < 0 || start_worker(letter, fault) < 0)
        return -1;
    delivery.url = url;
    delivery.sender = (char *)letter->message.from;
    delivery.recipients = letter->message.to->items;
    delivery.n_recipients = letter->message.to->count;
    delivery.message = (ProtobufCBinaryData){text->length, text->data};
    delivery.connect_to = launch->connect_to;
    delivery.n_connect_to = launch->n_connect_to;
    delivery.cacert = launch->cacert;
    if (credential) {
        const char *user = letter->user ? letter->user : secrets_user(letter->use);
        delivery.user = user ? (char *)user : delivery.sender;
        delivery.password = credential->value;
    }
    channel_send(letter->worker, &delivery.base, NULL, 0);
    return 0;
}

static int put_in_outbox(struct letter *letter, const struct buf *text, struct fault *fault)
{
    AUTO_FREE char *name = xformat(
        "%lld.%s.portero", (long long)letter->message.time_ns / 1000000000, letter->message.id);

    if (outbox_deliver(letter->call->attempt.run->state_folder, name, text, fault) < 0)
        return -1;
    AUTO_FREE char *note = xformat("saved as " OUTBOX "/new/%s", name);
    succeed(letter, 0, note);
    return 0;
}

static void act(struct call *call)
{
    struct letter *letter = call->state;
    AUTO_FREE char *id =
        xformat("%s-%llu", call->attempt.run->id, (unsigned long long)call->attempt.seq);
    AUTO_BUF struct buf text = BUF(MESSAGE_MAX_SIZE);
    bool smtp = letter->server.host != NULL;
    struct fault fault;

    letter->message.id = id;
    letter->message.time_ns = clock_wall_ns();
    message_write(&letter->message, smtp ? "\r\n" : "\n", &text);
    letter->size = text.length;
    if (text.failed)
        call_fail(call, EMSGSIZE, "the mail was not sent: it is too large once encoded");
    else if ((smtp ? send_by_smtp : put_in_outbox)(letter, &text, &fault) < 0)
        call_fail(call, fault.code ? fault.code : EIO, "the mail was not sent: %s", fault.text);
}

static void release(struct call *call)
{
    AUTO_FREE struct letter *letter = call->state;

    if (!letter)
        return;
    if (letter->worker)
        LIST_REMOVE(letter, link);
    channel_free(letter->worker);
    secrets_end(letter->use, NULL);
    url_free(&letter->server);
    free(letter->user);
}

static void cut(struct run *run, enum cut why)
{
    struct letter *letter;

    while (why == CUT_REVOKED && run->mail && (letter = LIST_FIRST(&run->mail->sending)) &&
           call_is_revoked(letter->call))
        call_fail(letter->call, ECANCELED, "mail.send was revoked during delivery: " MAYBE_SENT);
    run_cut_done(run);
}

/* An approved mail goes out even if the agent does not wait for it. */
static bool finish(struct run *run)
{
    struct mail *mail = run->mail;

    if (!mail)
        return false;
    if (!mail->give_up_ms)
        mail->give_up_ms = clock_steady_ms() + LAST_CHANCE_MS;
    while (clock_steady_ms() >= mail->give_up_ms && !LIST_EMPTY(&mail->sending))
        call_fail(LIST_FIRST(&mail->sending)->call, ECANCELED,
                  "the run ended during delivery: " MAYBE_SENT);
    return !LIST_EMPTY(&mail->sending);
}

const struct tool mail_send_tool = {
    .submit = submit, .describe = describe, .act = act, .release = release};
const struct part mail_part = {.cut = cut, .finish = finish};
