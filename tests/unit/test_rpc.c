/* Splitting and parsing the lines of MCP. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "capsule/client/mcp/rpc.h"
#include "proto/io.h"

static void take_lines(struct lines *lines, struct buf *out)
{
    const char *line;
    size_t length;

    while (lines_next(lines, &line, &length) == LINE_READY) {
        buf_add(out, line, length);
        buf_add_byte(out, '|');
    }
}

static void lines_do_not_depend_on_how_reads_fall(void **state UNUSED)
{
    static const char text[] = "one\n\nthree is longer\r\n4\nno line feed";

    for (size_t step = 1; step < sizeof(text); step++) {
        AUTO_BUF struct buf out = BUF(KIB);
        struct lines lines = LINES;
        int ends[2];

        assert_int_equal(pipe(ends), 0);
        for (size_t at = 0; at < strlen(text); at += step) {
            assert_int_equal(write_all(ends[1], text + at, strnlen(text + at, step)), 0);
            assert_true(lines_fill(&lines, ends[0]));
            take_lines(&lines, &out);
        }
        close(ends[1]);
        assert_false(lines_fill(&lines, ends[0]));
        take_lines(&lines, &out);
        assert_string_equal(buf_text(&out), "one||three is longer\r|4|no line feed|");
        close(ends[0]);
        buf_free(&lines.unread);
    }
}

static void what_javascript_writes_is_read(void **state UNUSED)
{
    static const char *const cases[][2] = {
        {"\"\\ud83d\"", "\xef\xbf\xbd"},
        {"\"\\uDE00\\ud83d\\ude00\"", "\xef\xbf\xbd\xf0\x9f\x98\x80"},
        {"\"\\\\ud83d\\ud83d\"", "\\ud83d\xef\xbf\xbd"},
        {"\"a\xff\"", "a\xef\xbf\xbd"},
        {"\xef\xbb\xbf\"a\"", "a"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_JSON json_t *value = rpc_parse(cases[i][0], strlen(cases[i][0]));
        assert_non_null(value);
        assert_string_equal(rpc_string(value), cases[i][1]);
    }
    AUTO_JSON json_t *huge = rpc_parse("100000000000000000000", 21);
    AUTO_FREE char *spelled = rpc_dump(huge, JSON_ENCODE_ANY);
    assert_string_equal(spelled, "100000000000000000000");
}

static void no_prefix_of_a_message_parses(void **state UNUSED)
{
    static const char text[] = "\xef\xbb\xbf{\"a\":\"\\ud83d\\ude00\\ud83d\\\\\xc3\xa9\"}";

    for (size_t length = 0; length < sizeof(text); length++) {
        AUTO_FREE char *exact = memcpy(xcalloc(length, 1), text, length);
        AUTO_JSON json_t *value = rpc_parse(exact, length);
        assert_int_equal(value != NULL, length == strlen(text));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lines_do_not_depend_on_how_reads_fall),
        cmocka_unit_test(what_javascript_writes_is_read),
        cmocka_unit_test(no_prefix_of_a_message_parses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
