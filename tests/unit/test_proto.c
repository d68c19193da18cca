/* The helpers that every program stands on: buffers, text, paths and the wire. */
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/socket.h>

#include <cmocka.h>

#include "proto/agent.pb-c.h"
#include "proto/io.h"
#include "proto/path.h"
#include "proto/text.h"
#include "proto/wire.h"

static void test_a_buffer_fails_for_good_at_its_limit(void **state UNUSED)
{
    AUTO_BUF struct buf buf = BUF(5);

    assert_true(buf_add_text(&buf, "abc"));
    assert_false(buf_format(&buf, "%d", 123));
    assert_false(buf_add_byte(&buf, 'd'));
    assert_string_equal(buf_text(&buf), "abc");
    buf_free(&buf);
    assert_true(buf_add_text(&buf, "12345"));
    buf_consume(&buf, 2);
    assert_string_equal(buf_text(&buf), "345");
}

static void test_text_stays_text(void **state UNUSED)
{
    /* An escape, a right-to-left override, a stray byte and a tag character. */
    static const uint8_t given[] = {0x1b, 0xe2, 0x80, 0xae, 0xff, 0xf3, 0xa0,
                                    0x81, 0x81, '"',  '\n', 0xc3, 0xb1};
    AUTO_BUF struct buf shown = BUF(KIB), json = BUF(KIB);

    text_escape(&shown, given, sizeof(given));
    text_json(&json, given, sizeof(given));
    assert_string_equal(buf_text(&shown), "\\x1b\\u202e\\xff\\U000e0041\"\\nñ");
    assert_string_equal(buf_text(&json), "\"\\u001b\\u202e\\udcff\\udb40\\udc41\\\"\\nñ\"");
    AUTO_BUF struct buf cut = BUF(4);
    text_escape(&cut, "too long", strlen("too long"));
    assert_true(cut.failed);
    assert_string_equal(buf_text(&cut), "too ");
    assert_false(utf8_valid("\xc0\xaf", 2));
    assert_false(utf8_valid("\xed\xa0\x80", 3));
}

static void test_numbers_are_whole_and_bounded(void **state UNUSED)
{
    uint64_t number = 0;

    assert_true(text_to_number("18446744073709551615", UINT64_MAX, &number));
    assert_true(number == UINT64_MAX);
    const char *const bad[] = {"", "-1", " 1", "1 ", "256", "18446744073709551616"};
    for (size_t i = 0; i < COUNT(bad); i++)
        assert_false(text_to_number(bad[i], 255, &number));
}

static void test_paths_are_cleaned_and_compared_by_component(void **state UNUSED)
{
    const char *const cases[][2] = {
        {"/a//b/./c/", "/a/b/c"}, {"/a/../../b", "/b"}, {"/..", "/"}, {"/a/.../b", "/a/.../b"}};

    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_FREE char *path = xstrdup(cases[i][0]);
        assert_string_equal(path_clean(path), cases[i][1]);
    }
    assert_string_equal(path_below("/a/b/c", "/a"), "b/c");
    assert_string_equal(path_below("/a", "/"), "a");
    assert_null(path_below("/ab", "/a"));
}

static void test_descriptors_stay_with_their_message(void **state UNUSED)
{
    struct wire_reader reader = {
        .type = &portero__reply__descriptor, .max_size = KIB, .max_fds = 1};
    Portero__Reply sent = PORTERO__REPLY__INIT;
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    AUTO_CLOSE int near = ends[0], far = ends[1];
    for (sent.id = 0; sent.id < 3; sent.id++)
        assert_int_equal(wire_send(far, &sent.base, (int[]){0, 0}, sent.id), 0);
    for (size_t i = 0; i < 3; i++) {
        AUTO_MESSAGE Portero__Reply *got = NULL;
        AUTO_FDS struct wire_fds fds = {0};
        assert_int_equal(wire_read(&reader, near, &got, &fds), i < 2 ? WIRE_MESSAGE : WIRE_BROKEN);
        assert_int_equal(fds.count, i == 1);
        if (fds.count)
            assert_int_equal(fcntl(fds.fd[0], F_GETFD), FD_CLOEXEC);
    }
}

static void test_a_frame_may_arrive_a_byte_at_a_time(void **state UNUSED)
{
    struct wire_reader reader = {.type = &portero__reply__descriptor, .max_size = KIB};
    Portero__Reply sent = PORTERO__REPLY__INIT;
    AUTO_MESSAGE Portero__Reply *got = NULL;
    AUTO_BUF struct buf frame = BUF(KIB);
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    AUTO_CLOSE int near = ends[0], far = ends[1];
    sent.rule = "a rule";
    assert_true(wire_pack(&frame, &sent.base));
    for (size_t i = 0; i < frame.length; i++) {
        assert_int_equal(write_all(far, frame.data + i, 1), 0);
        assert_int_equal(wire_read(&reader, near, &got, NULL),
                         i + 1 < frame.length ? WIRE_AGAIN : WIRE_MESSAGE);
    }
    assert_string_equal(got ? got->rule : "", "a rule");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_buffer_fails_for_good_at_its_limit),
        cmocka_unit_test(test_text_stays_text),
        cmocka_unit_test(test_numbers_are_whole_and_bounded),
        cmocka_unit_test(test_paths_are_cleaned_and_compared_by_component),
        cmocka_unit_test(test_descriptors_stay_with_their_message),
        cmocka_unit_test(test_a_frame_may_arrive_a_byte_at_a_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
