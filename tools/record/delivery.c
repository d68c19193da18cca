/* A reply is only a status and a text to quote; portero-sender has parsed it. */
#include "tools/record/delivery.h"

#include <fcntl.h>
#include <poll.h>
#include <sodium.h>

#include "proto/io.h"

enum {
    BATCH_SIZE = 960 * 1000, /* with its last events, below the 1 MB at which servers refuse */
    FIRST_PAUSE_MS = 125,
    LONGEST_PAUSE_MS = 30 * 1000,
    LONGEST_RETRY_AFTER = 300, /* seconds */
    MOST_TRIES = 8,            /* without --follow */
    REMINDER_MS = 600 * 1000,
    LOOK_MS = 100,
    LOOKS_WHEN_STOPPING = 20,
    QUOTED = 300,
    TOO_LARGE = 413,
};

static int read_certificates(struct buf *certificates, const char *path, struct fault *fault)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

    if (fd < 0 || read_all(fd, certificates) < 0)
        return fail_errno(fault, "cannot read the certificate file %s", path);
    if (!strstr(buf_text(certificates), "-----BEGIN CERTIFICATE-----"))
        return fail(fault, "%s holds no certificate in PEM form", path);
    return 0;
}

/* So that a unit can pass a setting that may be empty. */
static const char *optional(const struct arguments *arguments, const char *name)
{
    const char *value = flag(arguments, name);
    return value && *value ? value : NULL;
}

int delivery_open(struct delivery *delivery, const struct arguments *arguments,
                  const char *content_type, struct fault *fault)
{
    const char *to = flag(arguments, "to"), *cacert = optional(arguments, "cacert");

    *delivery = (struct delivery){.content_type = content_type,
                                  .login.name = optional(arguments, "secret"),
                                  .cacert = BUF(4 * MIB),
                                  .follows = flag(arguments, "follow"),
                                  .batch_size = BATCH_SIZE};
    if (url_parse(&delivery->url, to, fault) < 0)
        misused(arguments, "--to: %s%s", fault->text,
                strchr(to, '@') ? ". A login is stored with `portero secret set NAME --user LOGIN "
                                  "--host HOST`, and named with --secret"
                                : "");
    struct url bare = delivery->url;
    bare.query = NULL;
    delivery->shown = url_text(&bare);
    if (cacert && read_certificates(&delivery->cacert, cacert, fault) < 0)
        return -1;
    return delivery->login.name ? login_prepare(&delivery->login, &delivery->url, fault) : 0;
}

void delivery_close(struct delivery *delivery)
{
    sender_stop(&delivery->sender);
    login_free(&delivery->login);
    url_free(&delivery->url);
    buf_free(&delivery->cacert);
    free(take_pointer(&delivery->shown));
}

/* NULL if the feed is stopping, and the server is slow. */
static Portero__Posted *exchange(struct delivery *delivery, const struct buf *batch,
                                 const volatile sig_atomic_t *stopping)
{
    Portero__Post post = PORTERO__POST__INIT;
    AUTO_FREE char *url = url_text(&delivery->url);
    char *headers[] = {(char *)delivery->content_type, (char *)delivery->login.header.data};

    post.url = url;
    post.headers = headers;
    post.n_headers = delivery->login.name ? 2 : 1;
    post.body = bytes_of(batch);
    post.cacert = bytes_of(&delivery->cacert);
    if (sender_begin(&delivery->sender, &post)) {
        struct pollfd answer = {.fd = delivery->sender.socket, .events = POLLIN};
        for (int looks = 0; poll(&answer, 1, LOOK_MS) <= 0;)
            if (*stopping && ++looks == LOOKS_WHEN_STOPPING)
                return NULL;
    }
    return sender_end(&delivery->sender);
}

/* What the server said, for a message. complain() escapes it. */
static char *describe(const struct delivery *delivery, const Portero__Posted *posted)
{
    ProtobufCBinaryData body = posted->body;

    if (!posted->status)
        return xformat("cannot deliver to %s: %s", delivery->shown, posted->error);
    while (body.len && body.data[body.len - 1] <= ' ')
        body.len--;
    if (!body.len || login_is_echoed(&delivery->login, body.data, body.len))
        return xformat("%s answered %u", delivery->shown, posted->status);
    return xformat("%s answered %u \"%.*s\"", delivery->shown, posted->status,
                   (int)(body.len < QUOTED ? body.len : QUOTED), body.data);
}

static const char *advice_for(const struct delivery *delivery, uint32_t status)
{
    if (!status)
        return "check the host's name, or name its authority with --cacert FILE";
    if (status / 100 == 3)
        return "no redirect is followed, so give --to the final URL";
    if (status == 401 || status == 403)
        return delivery->login.name ? "check the secret's value, and how it is sent, in `portero "
                                      "secret list`"
                                    : "if it wants a login, name a stored one with --secret NAME";
    if (status == 404 || status == 405)
        return "check the URL; OTLP's usual path is /v1/logs";
    if (status == TOO_LARGE)
        return "that was a single record, so raise the server's limit on a request's size";
    return "check that the server takes this --format";
}

/* OTLP lets a server drop part of a batch under a 200, and forbids sending that batch again. */
static bool rejects_part(const Portero__Posted *posted)
{
    static const char name[] = "\"rejectedLogRecords\"";
    AUTO_FREE char *body =
        xstrndup(posted->body.len ? (const char *)posted->body.data : "", posted->body.len);
    const char *count = strstr(body, name);

    if (!count)
        return false;
    count += strlen(name);
    count += strspn(count, ": \t\r\n\"");
    return *count >= '1' && *count <= '9';
}

/* Up to a quarter less, so that the hosts of a fleet do not come back at once. */
int64_t delivery_pause_ms(unsigned failures, uint32_t retry_after)
{
    int64_t asked = (retry_after < LONGEST_RETRY_AFTER ? retry_after : LONGEST_RETRY_AFTER) * 1000L;
    int64_t pause = FIRST_PAUSE_MS;

    while (--failures && pause < LONGEST_PAUSE_MS)
        pause *= 2;
    pause = pause < LONGEST_PAUSE_MS ? pause : LONGEST_PAUSE_MS;
    pause -= randombytes_uniform((uint32_t)pause / 4);
    return pause > asked ? pause : asked;
}

static int try_later(struct delivery *delivery, const Portero__Posted *posted, const char *said,
                     struct fault *fault)
{
    int64_t now = clock_steady_ms();

    if (++delivery->failures == MOST_TRIES && !delivery->follows)
        return fail(fault, "%s. Gave up after %d tries; --follow keeps trying", said, MOST_TRIES);
    if (delivery->failures == 1 || posted->status != delivery->failed_status ||
        now >= delivery->told_ms + REMINDER_MS) {
        complain("%s; trying again", said);
        delivery->told_ms = now;
    }
    delivery->failed_status = posted->status;
    delivery->next_try_ms = now + delivery_pause_ms(delivery->failures, posted->retry_after);
    return 0;
}

int delivery_post(struct delivery *delivery, const struct buf *batch, bool is_divisible,
                  const volatile sig_atomic_t *stopping, struct fault *fault)
{
    if (delivery->login.name && login_prepare(&delivery->login, &delivery->url, fault) < 0)
        return -1;
    AUTO_MESSAGE Portero__Posted *posted = exchange(delivery, batch, stopping);
    if (!posted)
        return 0;

    AUTO_FREE char *said = describe(delivery, posted);
    if (posted_is_taken(posted)) {
        if (rejects_part(posted))
            complain("%s: it dropped part of a batch, which is not sent again", said);
        if (delivery->failures)
            complain("%s takes events again", delivery->shown);
        delivery->failures = 0;
        return 1;
    }
    if (posted->status == TOO_LARGE && is_divisible) {
        size_t refused = batch->length;
        delivery->batch_size =
            (refused < delivery->batch_size ? refused : delivery->batch_size) / 2;
        return 0;
    }
    if (posted_may_pass(posted))
        return try_later(delivery, posted, said, fault);
    return fail(fault, "%s. Trying again would not help: %s. The batch was not counted as sent",
                said, advice_for(delivery, posted->status));
}
