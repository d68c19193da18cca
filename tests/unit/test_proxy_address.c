/* Address rules and routes, as pure functions: nothing here opens a socket. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail /* fault.h has its own */

#include "broker/mediate/net/route.h"
#include "broker/shared/connect_to.h"
#include "broker/workers/proxy/address.h"
#include "broker/workers/proxy/chain.h"
#include "proto/wire.h"
#include "tools/grant/load.h"

static void assert_class(enum address_class expected, const char *list)
{
    AUTO_FREE char *copy = xstrdup(list);

    for (char *rest = copy, *text; (text = strsep(&rest, " "));) {
        struct address address;

        assert_true(address_parse(&address, text));
        if (address_classify(&address) != expected)
            print_error("%s\n", text);
        assert_int_equal(address_classify(&address), expected);
    }
}

static void test_ranges_and_their_neighbours(void **state UNUSED)
{
    assert_class(ADDRESS_THIS_MACHINE, "127.0.0.1 127.255.255.254 0.0.0.0 0.1.2.3 ::1 ::");
    assert_class(ADDRESS_PRIVATE,
                 "10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 169.254.0.1 169.254.255.255 "
                 "172.16.0.0 172.31.255.255 192.168.0.1 192.0.0.8 198.18.0.1 198.19.255.255 "
                 "224.0.0.1 240.0.0.1 255.255.255.255 fc00::1 fdff::1 fe80::1 fec0::1 ff02::1 "
                 "2001::1 2001:db8::1 64:ff9b:1::1 100::1");
    assert_class(ADDRESS_PUBLIC, "9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.0.0.1 "
                                 "128.0.0.1 169.253.0.1 172.15.255.255 172.32.0.0 192.169.0.1 "
                                 "198.20.0.0 223.255.255.255 2001:200::1 2a00::1");
}

static void test_an_ipv4_address_inside_an_ipv6_one_keeps_its_class(void **state UNUSED)
{
    assert_class(ADDRESS_THIS_MACHINE, "::ffff:127.0.0.1 64:ff9b::127.0.0.1 2002:7f00:1::");
    assert_class(ADDRESS_PRIVATE,
                 "::ffff:10.0.0.1 64:ff9b::10.0.0.1 2002:a00:1:: ::10.0.0.1 ::ffff:0:10.0.0.1");
    assert_class(ADDRESS_PUBLIC, "::ffff:11.0.0.1 64:ff9b::11.0.0.1 2002:b00:1::");
}

struct setting {
    const char *grant, *connect_to, *environment[3];
};

struct found {
    struct grant *grant;
    Portero__ConnectTo *rule;
    struct chain *chain;
    struct url url;
    struct route route;
    struct fault fault;
    int result;
};

static void found_free(struct found *found)
{
    grant_free(found->grant);
    wire_free(&found->rule);
    chain_free(found->chain);
    url_free(&found->url);
}

static void find(struct found *found, struct setting setting, const char *url)
{
    struct grant_site site = {"/project", "/home/user", "/state"};
    AUTO_FREE char *json = xformat("{\"agent\":\"a\",\"tools\":[{\"name\":\"web.get\","
                                   "\"allowlist\":[%s]}]}",
                                   setting.grant ? setting.grant : "\"example.com\"");
    Portero__Launch launch = PORTERO__LAUNCH__INIT;
    size_t variables = 0;

    while (variables < COUNT(setting.environment) && setting.environment[variables])
        variables++;
    assert_non_null(found->grant = grant_parse(json, strlen(json), "test", &site, &found->fault));
    if (setting.connect_to) {
        assert_non_null(found->rule = connect_to_parse(setting.connect_to));
        launch.connect_to = &found->rule;
        launch.n_connect_to = 1;
    }
    assert_int_equal(url_parse(&found->url, url, &found->fault), 0);
    route_find(&launch, &found->url, found->grant->entries, &found->route);
    found->route.message.may_chain = true;
    found->chain = chain_new((char **)setting.environment, variables);
    found->result = chain_apply(found->chain, &found->route.message, &found->fault);
}

static bool may_reach(struct setting setting, const char *url, const char *text)
{
    __attribute__((cleanup(found_free))) struct found found = {0};
    struct address address;

    find(&found, setting, url);
    assert_true(address_parse(&address, text));
    return address_permitted(&found.route.message, &address, address_classify(&address));
}

static void test_a_name_reaches_a_private_address_only_if_that_is_named(void **state UNUSED)
{
    const char *url = "https://example.com/";

    assert_true(may_reach((struct setting){0}, url, "11.0.0.1"));
    assert_false(may_reach((struct setting){0}, url, "10.0.0.5"));
    assert_false(may_reach((struct setting){0}, url, "127.0.0.1"));

    struct setting named = {.grant = "\"example.com\",\"10.0.0.5\""};
    assert_true(may_reach(named, url, "10.0.0.5"));
    assert_true(may_reach(named, url, "::ffff:10.0.0.5"));
    assert_false(may_reach(named, url, "10.0.0.6"));
    assert_false(may_reach((struct setting){.grant = "\"10.0.0.5:81\""}, url, "10.0.0.5"));
    assert_false(may_reach((struct setting){.grant = "\"10.0.0.5/docs\""}, url, "10.0.0.5"));

    assert_true(
        may_reach((struct setting){.connect_to = "example.com::10.0.0.5:"}, url, "10.0.0.5"));
    assert_false(may_reach((struct setting){.connect_to = ":443::8443"}, url, "10.0.0.5"));
    assert_false(may_reach((struct setting){.connect_to = ":80:10.0.0.5:"}, url, "10.0.0.5"));
}

static void test_the_console_port_is_closed_even_where_named(void **state UNUSED)
{
    Portero__Route route = PORTERO__ROUTE__INIT;
    struct address address;

    assert_true(address_parse(&address, "11.0.0.1"));
    route.any_address = true;
    assert_true(address_permitted(&route, &address, ADDRESS_THIS_MACHINE));
    route.not_this_machine = true;
    assert_false(address_permitted(&route, &address, ADDRESS_THIS_MACHINE));
    assert_true(address_permitted(&route, &address, ADDRESS_PUBLIC));
}

static void test_connect_to(void **state UNUSED)
{
    __attribute__((cleanup(found_free))) struct found found = {0};
    char *bad[] = {"", "a:1:b", "a:1:b:2:3", "a:x:b:2", "a:1:b:65536", "a:0:b:1", "a:1:[::1:2"};

    find(&found, (struct setting){.connect_to = "EXAMPLE.com:443:[::1]:8443"},
         "https://example.com/");
    assert_string_equal(found.route.message.host, "::1");
    assert_int_equal(found.route.message.port, 8443);
    assert_string_equal(found.route.message.tls_name, "example.com");
    for (size_t i = 0; i < COUNT(bad); i++)
        assert_null(connect_to_parse(bad[i]));
}

static bool is_chained(const char *no_proxy, const char *url)
{
    __attribute__((cleanup(found_free))) struct found found = {0};

    find(&found, (struct setting){.environment = {"HTTPS_PROXY=proxy.example.com:3128", no_proxy}},
         url);
    return *found.route.message.proxy_host;
}

static void test_no_proxy(void **state UNUSED)
{
    assert_true(is_chained(NULL, "https://example.com/"));
    assert_false(is_chained(NULL, "http://example.com/"));
    assert_false(is_chained(NULL, "https://localhost/"));
    assert_false(is_chained("no_proxy=*", "https://example.com/"));
    assert_false(is_chained("no_proxy=x, .Example.com", "https://a.example.com/"));
    assert_false(is_chained("NO_PROXY=example.com:443", "https://example.com/"));
    assert_true(is_chained("no_proxy=example.com:444,ample.com", "https://example.com/"));
    assert_false(is_chained("no_proxy=10.0.0.0/9", "https://10.127.0.1/"));
    assert_true(is_chained("no_proxy=10.0.0.0/9", "https://10.128.0.1/"));
}

static void test_a_proxy_password_is_decoded_and_never_quoted(void **state UNUSED)
{
    __attribute__((cleanup(found_free))) struct found good = {0}, bad = {0};

    find(&good, (struct setting){.environment = {"http_proxy=http://u:p%40%2f@example.com:8/"}},
         "http://example.com/");
    assert_string_equal(good.route.message.proxy_authorization, "Basic dTpwQC8=");
    assert_int_equal(good.route.message.proxy_port, 8);
    assert_false(good.route.message.proxy_tunnel);

    find(&bad, (struct setting){.environment = {"all_proxy=socks5://u:made-up@example.com:1"}},
         "http://example.com/");
    assert_int_equal(bad.result, -1);
    assert_non_null(strstr(bad.fault.text, "all_proxy"));
    assert_null(strstr(bad.fault.text, "made-up"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_ranges_and_their_neighbours),
        cmocka_unit_test(test_an_ipv4_address_inside_an_ipv6_one_keeps_its_class),
        cmocka_unit_test(test_a_name_reaches_a_private_address_only_if_that_is_named),
        cmocka_unit_test(test_the_console_port_is_closed_even_where_named),
        cmocka_unit_test(test_connect_to),
        cmocka_unit_test(test_no_proxy),
        cmocka_unit_test(test_a_proxy_password_is_decoded_and_never_quoted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
