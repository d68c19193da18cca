/* The proxy's reading of HTTP. Each message is read whole and in every size of piece. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "broker/workers/proxy/http.h"

struct reading {
    struct http_message message;
    struct buf in, body;
};

static void reading_free(struct reading *reading)
{
    http_free(&reading->message);
    buf_free(&reading->in);
    buf_free(&reading->body);
}
#define AUTO_READING __attribute__((cleanup(reading_free)))

static void collect(void *body, const void *bytes, size_t length)
{
    assert_true(length && buf_add(body, bytes, length));
}

static void feed(struct reading *reading, const char *text, size_t piece)
{
    reading->in = reading->body = BUF(MIB);
    if (starts_with(text, "HTTP/"))
        http_expect_reply(&reading->message, false);
    else
        http_expect_request(&reading->message);
    for (size_t at = 0, length = strlen(text); at < length; at += piece) {
        buf_add(&reading->in, text + at, length - at < piece ? length - at : piece);
        http_read_head(&reading->message, &reading->in);
        http_read_body(&reading->message, &reading->in, collect, &reading->body);
    }
}

static void test_a_message_ends_where_its_framing_says(void **state UNUSED)
{
    static const struct {
        const char *text, *body;
    } cases[] = {
        {"GET / HTTP/1.1\r\nA:  b c \r\nEmpty:\r\n\r\nNEXT", ""},
        {"CONNECT example.com:443 HTTP/1.1\r\nA: b c\r\n\r\nNEXT", ""},
        {"PUT / HTTP/1.0\r\nContent-Length: 5\r\nA: b c\r\n\r\nhelloNEXT", "hello"},
        {"PUT / HTTP/1.1\r\nA: b c\r\nTransfer-Encoding: Chunked\r\n\r\n"
         "2;x=y\r\nhe\r\n3\r\nllo\r\n0\r\nTrailer-Field: 1\r\n\r\nNEXT",
         "hello"},
        {"HTTP/1.1 304 Not Modified\r\nContent-Length: 4\r\nA: b c\r\n\r\nNEXT", ""},
        {"HTTP/1.1 200\r\nContent-Length: 2\r\nA:\tb c\r\n\r\nhiNEXT", "hi"},
    };

    for (size_t i = 0; i < COUNT(cases); i++)
        for (size_t piece = 1; piece <= strlen(cases[i].text); piece++) {
            AUTO_READING struct reading reading = {0};

            feed(&reading, cases[i].text, piece);
            assert_null(reading.message.problem);
            assert_true(reading.message.complete);
            assert_string_equal(http_header(&reading.message, "a"), "b c");
            assert_null(http_header(&reading.message, "trailer-field"));
            assert_string_equal(buf_text(&reading.body), cases[i].body);
            assert_string_equal(buf_text(&reading.in), "NEXT");
        }
}

static void test_what_two_readers_could_read_differently_is_malformed(void **state UNUSED)
{
    static const char *const rests[] = {
        "A: b\r\n c\r\n\r\n",
        "Host: a\r\nhost: a\r\n\r\n",
        "A: b\nC: d\r\n\r\n",
        "A: b\rC: d\r\n\r\n",
        "A : b\r\n\r\n",
        "A b: c\r\n\r\n",
        ": b\r\n\r\n",
        "A: \x01\r\n\r\n",
        "Transfer-Encoding : chunked\r\n\r\n",
        "Content-Length: 1\r\nContent-Length: 2\r\n\r\n",
        "Content-Length: +1\r\n\r\n",
        "Content-Length: 99999999999999999999\r\n\r\n",
        "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        "Transfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n",
        "Transfer-Encoding: gzip, chunked\r\n\r\n",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n",
        "Transfer-Encoding: chunked\r\n\r\nzz\r\n",
        "Transfer-Encoding: chunked\r\n\r\n1\r\nabc\r\n",
    };

    for (size_t i = 0; i < 2 * COUNT(rests); i++) {
        AUTO_FREE char *text =
            xformat("%s\r\n%s", i % 2 ? "HTTP/1.1 200 OK" : "POST / HTTP/1.1", rests[i / 2]);

        for (size_t piece = 1; piece <= strlen(text); piece++) {
            AUTO_READING struct reading reading = {0};

            feed(&reading, text, piece);
            if (!reading.message.problem)
                fail_msg("accepted: %s", text);
        }
    }
}

static void test_a_connect_has_no_body(void **state UNUSED)
{
    AUTO_READING struct reading reading = {0};

    feed(&reading, "CONNECT example.com:443 HTTP/1.1\r\nContent-Length: 1\r\n\r\nx", 100);
    assert_non_null(reading.message.problem);
}

static const char *problem_with(size_t headers, int value_length)
{
    AUTO_BUF struct buf text = BUF(MIB);
    AUTO_READING struct reading reading = {0};

    buf_add_text(&text, "GET / HTTP/1.1\r\n");
    while (headers--)
        buf_format(&text, "A: %0*d\r\n", value_length, 0);
    buf_add_text(&text, "\r\n");
    feed(&reading, buf_text(&text), 1000);
    return reading.message.problem;
}

static void test_limits(void **state UNUSED)
{
    assert_null(problem_with(HTTP_MAX_HEADERS, 1));
    assert_non_null(strstr(problem_with(HTTP_MAX_HEADERS + 1, 1), "256 headers"));
    assert_null(problem_with(1, HTTP_MAX_HEAD - 100));
    assert_non_null(strstr(problem_with(1, HTTP_MAX_HEAD), "128 KiB"));
}

static void test_headers_of_one_hop(void **state UNUSED)
{
    AUTO_READING struct reading reading = {0};

    feed(&reading, "GET / HTTP/1.1\r\nConnection: x-one ,Close\r\n\r\n", 100);
    assert_false(reading.message.keep_alive);
    assert_true(http_is_per_hop(&reading.message, "X-One"));
    assert_true(http_is_per_hop(&reading.message, "Transfer_Encoding"));
    assert_false(http_is_per_hop(&reading.message, "X-On"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_message_ends_where_its_framing_says),
        cmocka_unit_test(test_what_two_readers_could_read_differently_is_malformed),
        cmocka_unit_test(test_a_connect_has_no_body),
        cmocka_unit_test(test_limits),
        cmocka_unit_test(test_headers_of_one_hop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
