#include "broker/workers/mail/smtp.h"

#include <curl/curl.h>
#include <poll.h>

#include "broker/shared/worker.h"

enum {
    CONNECT_SECONDS = 30,
    TOTAL_SECONDS = 120,
    MAX_REPLY_BYTES = 256 * 1024, /* all that the server may say */
    MAX_REPLY_LINE = 512,         /* RFC 5321, 4.5.3.1.5 */
    FIRST_REFUSAL = 400,
};

struct smtp {
    CURL *curl;
    const struct buf *message;
    size_t taken, heard;
    char refusal[MAX_REPLY_LINE]; /* the server's last line with a code of 4xx or 5xx */
    char curl_error[CURL_ERROR_SIZE];
    char *error;
};

/* The broker closes the socket when the tool is revoked or the run is over. */
static bool is_cancelled(void)
{
    return poll(&(struct pollfd){.fd = WORKER_SOCKET_FD, .events = POLLRDHUP}, 1, 0) > 0;
}

static size_t on_read(char *into, size_t size, size_t count, void *context)
{
    struct smtp *smtp = context;
    size_t left = smtp->message->length - smtp->taken;
    size_t length = left < size * count ? left : size * count;

    /* Not libcurl's own abort, after which it may still say QUIT in the middle of the message. */
    if (is_cancelled())
        _exit(0);
    memcpy(into, smtp->message->data + smtp->taken, length);
    smtp->taken += length;
    return length;
}

/* libcurl reports only a refusal's code, and the server's text is what names the fix. A line is
 * kept whole or not at all, so that the broker can find any secret in it. */
static size_t on_reply_line(char *line, size_t size, size_t count, void *context)
{
    struct smtp *smtp = context;
    size_t length = size * count, kept = 0;

    if (length && length < sizeof(smtp->refusal) && (*line == '4' || *line == '5')) {
        for (size_t i = 0; i < length; i++)
            if (line[i] >= ' ' && line[i] <= '~')
                smtp->refusal[kept++] = line[i];
        smtp->refusal[kept] = '\0';
    }
    smtp->heard += length;
    return smtp->heard > MAX_REPLY_BYTES ? 0 : length;
}

static int on_progress(void *context UNUSED, curl_off_t a UNUSED, curl_off_t b UNUSED,
                       curl_off_t c UNUSED, curl_off_t d UNUSED)
{
    if (is_cancelled())
        _exit(0);
    return 0;
}

static struct curl_slist *list_of(char *const *items, size_t count)
{
    struct curl_slist *list = NULL;

    for (size_t i = 0; i < count; i++)
        if (!(list = curl_slist_append(list, items[i])))
            die("out of memory");
    return list;
}

/* An option that did not take could mean no TLS. */
#define SET(option, value)                              \
    do {                                                \
        if (curl_easy_setopt(curl, option, value))      \
            die("this libcurl does not take " #option); \
    } while (0)

/* RFC 5321 wants a full domain name or an address literal after EHLO, and relays refuse
 * "localhost". The sender's domain tells the server nothing new, as this machine's name would. */
static const char *hello_name(const char *sender)
{
    const char *domain = strchr(sender, '@') + 1;
    size_t plain =
        strspn(domain, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-.");

    return !domain[plain] && strchr(domain, '.') ? domain : "%5B127.0.0.1%5D";
}

static void set_route(CURL *curl, const Portero__Delivery *delivery)
{
    struct curl_blob authorities = {delivery->cacert.data, delivery->cacert.len, CURL_BLOB_COPY};
    /* The URL's path is what libcurl says after EHLO. */
    AUTO_FREE char *url = xformat("%s/%s", delivery->url, hello_name(delivery->mail->from));
    AUTO_FREE char *connect_to = xformat(strchr(delivery->host, ':') ? "::[%s]:%u" : "::%s:%u",
                                         delivery->host, delivery->port);

    SET(CURLOPT_URL, url);
    SET(CURLOPT_PROXY, "");
    SET(CURLOPT_CONNECT_TO, list_of(&connect_to, 1));
    SET(CURLOPT_USE_SSL, (long)CURLUSESSL_ALL);
    SET(CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
    SET(CURLOPT_SSL_VERIFYPEER, 1L);
    SET(CURLOPT_SSL_VERIFYHOST, 2L);
    if (authorities.len)
        SET(CURLOPT_CAINFO_BLOB, &authorities);
    SET(CURLOPT_NOSIGNAL, 1L);
    SET(CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    SET(CURLOPT_TIMEOUT, (long)TOTAL_SECONDS);
    SET(CURLOPT_NOPROGRESS, 0L);
    SET(CURLOPT_XFERINFOFUNCTION, on_progress);
}

static void set_message(CURL *curl, const Portero__Delivery *delivery, struct smtp *smtp)
{
    if (*delivery->user) {
        AUTO_FREE char *password =
            xstrndup((const char *)delivery->password.data, delivery->password.len);
        SET(CURLOPT_USERNAME, delivery->user);
        SET(CURLOPT_PASSWORD, password);
    }
    SET(CURLOPT_MAIL_FROM, delivery->mail->from);
    SET(CURLOPT_MAIL_RCPT, list_of(delivery->mail->to, delivery->mail->n_to));
    SET(CURLOPT_UPLOAD, 1L);
    SET(CURLOPT_INFILESIZE_LARGE, (curl_off_t)smtp->message->length);
    SET(CURLOPT_READFUNCTION, on_read);
    SET(CURLOPT_READDATA, smtp);
}

/* A reply to a login is not quoted: it may repeat the password in an encoding that no mask knows.
 */
static char *explain(const struct smtp *smtp, CURLcode result, long status)
{
    const char *cause = *smtp->curl_error ? smtp->curl_error : curl_easy_strerror(result);

    if (smtp->heard > MAX_REPLY_BYTES)
        return xstrdup("the server's replies passed 256 KiB");
    if (status < FIRST_REFUSAL)
        return xstrdup(cause);
    if (result == CURLE_LOGIN_DENIED || !*smtp->refusal)
        return xformat("%s (SMTP %ld)", cause, status);
    return xformat("the server said: %s", smtp->refusal);
}

struct smtp *smtp_new(void)
{
    struct smtp *smtp = xcalloc(1, sizeof(*smtp));

    if (curl_global_init(CURL_GLOBAL_DEFAULT) || !(smtp->curl = curl_easy_init()))
        die("the mail worker cannot start libcurl");
    return smtp;
}

void smtp_send(struct smtp *smtp, const Portero__Delivery *delivery, const struct buf *message,
               Portero__Delivered *report)
{
    CURL *curl = smtp->curl;
    long status = 0;

    smtp->message = message;
    set_route(curl, delivery);
    set_message(curl, delivery, smtp);
    SET(CURLOPT_HEADERFUNCTION, on_reply_line);
    SET(CURLOPT_HEADERDATA, smtp);
    SET(CURLOPT_ERRORBUFFER, smtp->curl_error);
    CURLcode result = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);

    report->status = (int32_t)status;
    if (result == CURLE_OK)
        report->state = PORTERO__DELIVERED__STATE__SENT;
    else if (smtp->taken < message->length || status >= FIRST_REFUSAL)
        report->state = PORTERO__DELIVERED__STATE__NOT_SENT;
    if (result != CURLE_OK)
        report->error = smtp->error = explain(smtp, result, status);
}

void smtp_free(struct smtp *smtp)
{
    CURL *curl = smtp->curl;

    SET(CURLOPT_NOPROGRESS, 1L); /* the broker closes its socket as soon as it has the report */
    curl_easy_cleanup(curl);
    free(smtp->error);
    free(smtp);
}
