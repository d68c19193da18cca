/* Hosts and URLs come out in one canonical form, or not at all. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include "broker/shared/url.h"

static void test_urls_are_canonical(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"HTTPS://Docs.Example.COM.", "https://docs.example.com/"},
        {"http://example.com:80?q=a b#top", "http://example.com/?q=a%20b"},
        {"https://example.com:80/a/./b/../c/", "https://example.com:80/a/c/"},
        {"https://example.com/a/%2e%2E/%62", "https://example.com/b"},
        {"https://example.com/../../a//b/..", "https://example.com/a//"},
        {"https://example.com/@scope%2fname?x=%2e%2F",
         "https://example.com/@scope%2fname?x=%2e%2F"},
        {"https://example.com/a\\b/100%/%%32e", "https://example.com/a%5Cb/100%25/%252e"},
        {"https://bücher.example/ñ", "https://xn--bcher-kva.example/%C3%B1"},
        {"http://[0:0::1]:8080", "http://[::1]:8080/"},
        {"http://[::ffff:127.0.0.1]/", "http://127.0.0.1/"},
        {"http://example.com#@other.example/", "http://example.com/"},
    };
    struct fault fault;
    struct url url;

    for (size_t i = 0; i < COUNT(cases); i++)
        for (size_t form = 0; form < 2; form++) {
            assert_int_equal(url_parse(&url, cases[i][form], &fault), 0);
            AUTO_FREE char *text = url_text(&url);
            assert_string_equal(text, cases[i][1]);
            url_free(&url);
        }
}

static void test_ambiguous_urls_are_refused(UNUSED void **state)
{
    static const char *const cases[] = {
        "example.com",
        "ftp://example.com/",
        "http://",
        "http://./",
        "http://a..example/",
        "http://example.com@other.example/",
        "http://example.com\\.other.example/",
        "http://example.com:0/",
        "http://example.com:65536/",
        "http://example.com:/",
        "http://example.com/a\r\nHost: x",
        "http://exa mple.com/",
        "http://%65xample.com/",
        "http://2130706433/",
        "http://0x7f.1/",
        "http://127.1/",
        "http://0177.0.0.1/",
        "http://::1/",
        "http://[::1]x/",
        "http://[fe80::1%25eth0]/",
        "http://[example.com]/",
        "http://ñ／x.example/",
        "http://\xff.example/",
    };
    struct fault fault;
    struct url url;

    for (size_t i = 0; i < COUNT(cases); i++) {
        if (url_parse(&url, cases[i], &fault) == 0)
            print_error("accepted: %s\n", cases[i]);
        assert_null(url.host);
    }
}

static void test_no_encoding_escapes_a_prefix(UNUSED void **state)
{
    static const char *const escapes[] = {
        "/docsx",
        "/docs/..%2fadmin",
        "/docs/..%5Cadmin",
        "/docs/..;x/admin",
        "/docs/%252e%252e/admin",
        "/docs/a%2f..%2f..%2fadmin",
        "/docs/..%00/admin",
        "/docs%2fa",
    };

    assert_true(url_path_within("/docs", "/docs"));
    assert_true(url_path_within("/docs/@a%2fb/c..d;v=1", "/docs"));
    for (size_t i = 0; i < COUNT(escapes); i++)
        assert_false(url_path_within(escapes[i], "/docs"));
}

static void test_lenient_servers_count_for_restrictions(UNUSED void **state)
{
    static const char *const paths[] = {"/pay",   "//pay/x",  "/PAY",
                                        "/pay;x", "/pay%2fx", "/a/..%2fpay"};

    for (size_t i = 0; i < COUNT(paths); i++)
        assert_true(url_path_may_reach(paths[i], "/pay"));
    assert_false(url_path_may_reach("/payroll", "/pay"));
}

static void test_loopback(UNUSED void **state)
{
    assert_true(host_is_loopback("127.9.9.9") && host_is_loopback("app.localhost"));
    assert_false(host_is_loopback("127.0.0.1.example.com") || host_is_loopback("notlocalhost"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_urls_are_canonical),
        cmocka_unit_test(test_ambiguous_urls_are_refused),
        cmocka_unit_test(test_no_encoding_escapes_a_prefix),
        cmocka_unit_test(test_lenient_servers_count_for_restrictions),
        cmocka_unit_test(test_loopback),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
