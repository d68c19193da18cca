/* portero-mail: hands one finished message to one SMTP server, over verified TLS or not at all. It
 * trusts the broker, and nothing that the server says. It never tries twice. */
#include <curl/curl.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>

#include "broker/core/worker.h"
#include "broker/workers/mail/message.h"
#include "proto/lockdown.h"
#include "proto/wire.h"
#include "proto/worker_mail.pb-c.h"

enum {
    MAX_DELIVERY = 4 * MESSAGE_MAX_SIZE,
    CONNECT_SECONDS = 30,
    TOTAL_SECONDS = 120,
};

/* Beside the network: reading certificates and resolver settings, and libcurl's look-up thread. */
static const int mail_calls[] = {
    SCMP_SYS(socket),      SCMP_SYS(socketpair), SCMP_SYS(connect),
    SCMP_SYS(bind),        SCMP_SYS(sendto),     SCMP_SYS(sendmmsg),
    SCMP_SYS(getsockopt),  SCMP_SYS(setsockopt), SCMP_SYS(getsockname),
    SCMP_SYS(getpeername), SCMP_SYS(pipe2),      SCMP_SYS(eventfd2),
    SCMP_SYS(openat),      SCMP_SYS(newfstatat), SCMP_SYS(getdents64),
    SCMP_SYS(uname),       SCMP_SYS(clone),      SCMP_SYS(set_robust_list),
    SCMP_SYS(rseq),        SCMP_SYS(getuid),     SCMP_SYS(geteuid),
    SCMP_SYS(getgid),      SCMP_SYS(getegid),    SCMP_SYS(sched_getaffinity),
};

static void allow_only_threads(void)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);

    if (!filter ||
        seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(clone), 1,
                         SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, 0)) < 0 ||
        seccomp_load(filter) < 0)
        die("cannot install the mail worker's system call filter");
    seccomp_release(filter);
}

struct upload {
    ProtobufCBinaryData message;
    size_t taken;
};

/* The broker closes the socket when the tool is revoked or the run is over. */
static bool is_called_off(void)
{
    return poll(&(struct pollfd){.fd = WORKER_SOCKET_FD, .events = POLLRDHUP}, 1, 0) > 0;
}

static size_t on_read(char *into, size_t size, size_t count, void *context)
{
    struct upload *upload = context;
    size_t left = upload->message.len - upload->taken;
    size_t length = left < size * count ? left : size * count;

    /* Not libcurl's own abort, after which it may still say QUIT in the middle of the message. */
    if (is_called_off())
        _exit(0);
    memcpy(into, upload->message.data + upload->taken, length);
    upload->taken += length;
    return length;
}

static int on_progress(void *context UNUSED, curl_off_t a UNUSED, curl_off_t b UNUSED,
                       curl_off_t c UNUSED, curl_off_t d UNUSED)
{
    if (is_called_off())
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

static void set_route(CURL *curl, const Portero__Delivery *delivery)
{
    struct curl_blob authorities = {delivery->cacert.data, delivery->cacert.len, CURL_BLOB_COPY};
    /* The path is the name given in EHLO; without one, libcurl tells the host's own. */
    AUTO_FREE char *url = xformat("%s/localhost", delivery->url);

    SET(CURLOPT_URL, url);
    SET(CURLOPT_PROXY, "");
    SET(CURLOPT_CONNECT_TO, list_of(delivery->connect_to, delivery->n_connect_to));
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

static void set_message(CURL *curl, const Portero__Delivery *delivery, struct upload *upload)
{
    if (*delivery->user) {
        AUTO_FREE char *password =
            xstrndup((const char *)delivery->password.data, delivery->password.len);
        SET(CURLOPT_USERNAME, delivery->user);
        SET(CURLOPT_PASSWORD, password);
    }
    SET(CURLOPT_MAIL_FROM, delivery->sender);
    SET(CURLOPT_MAIL_RCPT, list_of(delivery->recipients, delivery->n_recipients));
    SET(CURLOPT_UPLOAD, 1L);
    SET(CURLOPT_INFILESIZE_LARGE, (curl_off_t)delivery->message.len);
    SET(CURLOPT_READFUNCTION, on_read);
    SET(CURLOPT_READDATA, upload);
}

static int deliver(CURL *curl, const Portero__Delivery *delivery)
{
    Portero__Delivered report = PORTERO__DELIVERED__INIT;
    struct upload upload = {.message = delivery->message};
    char error[CURL_ERROR_SIZE] = "";
    long status = 0;

    set_route(curl, delivery);
    set_message(curl, delivery, &upload);
    SET(CURLOPT_ERRORBUFFER, error);
    CURLcode result = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);

    report.status = (int32_t)status;
    if (result == CURLE_OK)
        report.state = PORTERO__DELIVERED__STATE__SENT;
    else if (upload.taken < upload.message.len || status >= 400)
        report.state = PORTERO__DELIVERED__STATE__NOT_SENT;
    if (result != CURLE_OK)
        report.error = *error ? error : (char *)curl_easy_strerror(result);
    return wire_send(WORKER_SOCKET_FD, &report.base, NULL, 0) < 0;
}

int main(void)
{
    prctl(PR_SET_NAME, "portero-mail");
    lockdown_memory();
    lockdown_capabilities(NULL, 0);
    CURL *curl = curl_global_init(CURL_GLOBAL_DEFAULT) ? NULL : curl_easy_init();
    if (!curl)
        die("the mail worker cannot start libcurl");
    allow_only_threads();
    lockdown_syscalls(mail_calls, COUNT(mail_calls));

    AUTO_MESSAGE Portero__Delivery *delivery =
        wire_receive(WORKER_SOCKET_FD, &portero__delivery__descriptor, MAX_DELIVERY, NULL);
    return delivery ? deliver(curl, delivery) : 0;
}
