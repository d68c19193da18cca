/* No redirect is followed, and no certificate goes unchecked. */
#include "broker/workers/sender/http.h"

#include <curl/curl.h>
#include <poll.h>

#include "broker/shared/sender.h"
#include "broker/shared/url.h"
#include "broker/shared/worker.h"

enum {
    CONNECT_SECONDS = 15,
    TOTAL_SECONDS = 60,
    MAX_REPLY = 1024 * 1024, /* the rest is not waited for */
};

static CURL *curl;
static struct {
    uint8_t start[SENDER_KEPT_REPLY];
    size_t length; /* of all of it */
    char error[CURL_ERROR_SIZE];
    struct fault fault;
} reply;

/* An option that did not take could mean no TLS. */
#define SET(option, value)                              \
    do {                                                \
        if (curl_easy_setopt(curl, option, value))      \
            die("this libcurl does not take " #option); \
    } while (0)

static size_t on_body(char *bytes, size_t size, size_t count, void *context UNUSED)
{
    size_t length = size * count;

    if (reply.length < sizeof(reply.start)) {
        size_t room = sizeof(reply.start) - reply.length;
        memcpy(reply.start + reply.length, bytes, length < room ? length : room);
    }
    reply.length += length;
    return reply.length > MAX_REPLY ? 0 : length;
}

static int on_progress(void *context UNUSED, curl_off_t a UNUSED, curl_off_t b UNUSED,
                       curl_off_t c UNUSED, curl_off_t d UNUSED)
{
    if (poll(&(struct pollfd){.fd = WORKER_SOCKET_FD, .events = POLLRDHUP}, 1, 0) > 0)
        _exit(0); /* the parent has gone */
    return 0;
}

void http_start(void)
{
    if (curl_global_init(CURL_GLOBAL_DEFAULT) || !(curl = curl_easy_init()))
        die("the sender cannot start libcurl");
    SET(CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    SET(CURLOPT_USERAGENT, "portero/" PORTERO_VERSION);
    SET(CURLOPT_FOLLOWLOCATION, 0L);
    SET(CURLOPT_HEADEROPT, (long)CURLHEADER_SEPARATE); /* a proxy's CONNECT gets no login */
    SET(CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
    SET(CURLOPT_SSL_VERIFYPEER, 1L);
    SET(CURLOPT_SSL_VERIFYHOST, 2L);
    SET(CURLOPT_NOSIGNAL, 1L);
    SET(CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    SET(CURLOPT_NOPROGRESS, 0L);
    SET(CURLOPT_XFERINFOFUNCTION, on_progress);
    SET(CURLOPT_WRITEFUNCTION, on_body);
    SET(CURLOPT_ERRORBUFFER, reply.error);
}

static void add_line(struct curl_slist **list, const char *line)
{
    if (strpbrk(line, "\r\n"))
        die("the sender was given a header with a line break");
    if (!(*list = curl_slist_append(*list, line)))
        die("out of memory");
}

static CURLcode perform(const Portero__Post *post, const struct url *url)
{
    struct curl_blob authorities = {post->cacert.data, post->cacert.len, CURL_BLOB_COPY};
    struct curl_slist *headers = NULL, *route = NULL;
    AUTO_FREE char *canonical = url_text(url);

    add_line(&headers, "Expect:"); /* many servers never answer it */
    for (size_t i = 0; i < post->n_headers; i++)
        add_line(&headers, post->headers[i]);
    /* Loopback may get a login without TLS, so neither a name server nor a proxy has a say. */
    if (ends_with(url->host, ".localhost"))
        add_line(&route, "::localhost:");
    SET(CURLOPT_PROXY, host_is_loopback(url->host) ? "" : NULL);
    SET(CURLOPT_CONNECT_TO, route);
    SET(CURLOPT_URL, canonical);
    SET(CURLOPT_HTTPHEADER, headers);
    SET(CURLOPT_CAINFO_BLOB, authorities.len ? &authorities : NULL);
    SET(CURLOPT_TIMEOUT, (long)(post->seconds ? post->seconds : TOTAL_SECONDS));
    SET(CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)post->body.len);
    SET(CURLOPT_POSTFIELDS, post->body.len ? (const char *)post->body.data : "");

    CURLcode result = curl_easy_perform(curl);
    curl_slist_free_all(headers);
    curl_slist_free_all(route);
    return result;
}

void http_post(const Portero__Post *post, Portero__Posted *posted)
{
    struct url url;
    curl_off_t pause = 0;
    long status = 0;

    reply.length = 0;
    if (url_parse(&url, post->url, &reply.fault) < 0) {
        posted->error = reply.fault.text;
        posted->is_lasting = true;
        return;
    }
    CURLcode result = perform(post, &url);
    url_free(&url);
    if (result != CURLE_OK && reply.length <= MAX_REPLY) {
        posted->error = *reply.error ? reply.error : (char *)curl_easy_strerror(result);
        posted->is_lasting =
            result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE;
        return;
    }
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &pause);
    posted->status = (uint32_t)status;
    posted->retry_after = pause < 0 ? 0 : pause > UINT32_MAX ? UINT32_MAX : (uint32_t)pause;
    posted->body.data = reply.start;
    posted->body.len = reply.length < sizeof(reply.start) ? reply.length : sizeof(reply.start);
}
