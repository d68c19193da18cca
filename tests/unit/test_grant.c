/* Reading grants: faults, the round trip, and jails that may not be wider than the agent. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include "tests/unit/grants.h"

/* `words` is part of the fault, or NULL if the grant must load. */
static void expect(const char *json, const char *words)
{
    struct fault fault = {0};
    AUTO_GRANT struct grant *grant = grants_try(json, &fault);
    bool as_expected = words ? !grant && strstr(fault.text, words) : grant != NULL;

    if (!as_expected)
        print_error("%s\n%s\n", json, grant ? "loaded" : fault.text);
    assert_true(as_expected);
}

static void test_faults_name_the_place_and_the_fix(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {" \n", "g.json: the file is empty"},
        {"[]", "must hold a JSON object"},
        {"{'agent': 'a'\n 'deny': []}", "g.json:2:"},
        {"{'deny': ['a',\n]}", "g.json:1:14: JSON allows no trailing comma"},
        {"{'deny': [], 'deny': []}", "only once"},
        {"{'deny': ['a\\u0000b']}", "cannot hold"},
        {"{/* 'deny': []}", "never ends"},
        {"{'Tools': []}", "did you mean \"tools\""},
        {"{'version': 2, 'new': 1}", "version 1"},
        {"{'never': ['secret.read']}", "never[0]: unknown tool \"secret.read\"; did you mean"},
        {"{'deny': '.env'}", "write [\".env\"]"},
        {"{'deny': ['*.{a,b}']}", "braces"},
        {"{'deny': ['../a']}", "cannot appear"},
        {"{'deny': ['a\\\\b']}", "separate folders with /"},
        {"{'env': ['A=b']}", "name alone"},
        {"{'home': '../x'}", "must be a name"},
        {"{'limits': {'seconds': 0}}", "limits.seconds: this must be a whole number"},
        {"{'extends': 'claude'}", "only \"default\""},
        {"{'ask': ['grants.modify']}", "nobody can be asked"},
    };

    for (size_t i = 0; i < COUNT(cases); i++)
        expect(cases[i][0], cases[i][1]);
}

static void test_faults_in_entries(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"'fs.raed'", "tools[0].name: unknown tool \"fs.raed\"; did you mean \"fs.read\""},
        {"'fs.read'", "needs \"scope\""},
        {"'fs.read', 'scopes': []", "did you mean \"scope\""},
        {"'fs.write', 'scope': [], 'private': true", "unknown key \"private\""},
        {"'fs.read', 'scope': ['~one/x']", "only ~/"},
        {"'secrets.read'", "can never be granted"},
        {"'web.get', 'allowlist': ['https://a.example/x']", "write \"a.example/x\""},
        {"'web.get', 'allowlist': ['*']", "wildcard only goes in front"},
        {"'web.get', 'allowlist': ['a.example/x/*']", "plain prefix"},
        {"'web.request', 'allowlist': [], 'methods': []", "cannot be empty"},
        {"'net.connect', 'allowlist': ['a.example']", "needs a port"},
        {"'net.listen', 'ports': [65536]", "from 1 to 65535"},
        {"'mail.send', 'requiresHumanApproval': false", "always needs approval"},
        {"'mail.send', 'to': []", "cannot be empty"},
        {"'mail.send', 'smtp': 'smtp://u:p@a.example'", "password cannot"},
        {"'terminal.run', 'allowlist': ['git status']", "never a shell string"},
        {"'terminal.run', 'allowlist': [['a', '...', 'b']]", "only come last"},
        {"'mcp.a', 'allowlist': []", "needs \"command\""},
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_FREE char *json = xformat("{'tools': [{'name': %s}]}", cases[i][0]);
        expect(json, cases[i][1]);
    }
}

static void test_nesting_is_limited(UNUSED void **state)
{
    AUTO_FREE char *deep = xcalloc(MIB, 1);

    memset(deep, '[', MIB - 1);
    expect(deep, "g.json:1:33: nested more than");
}

static void test_the_whole_grant_reads_back_the_same(UNUSED void **state)
{
    AUTO_GRANT struct grant *grant = grants_make(
        "\ufeff{'extends': 'default', // a comment\r\n 'tools': [/* another */ {'name': 'fs.read',"
        " 'scope': ['a\\udcff//b', '\\ud83d\\udc80\\\\udcff']}]}");
    AUTO_GRANT struct grant *again = grants_make(grant->json);

    assert_string_equal(again->json, grant->json);
    assert_true(again->builds_on_default);
    assert_int_equal(again->entry_count, 3);
    assert_string_equal(again->entries[2].scopes[0].path, "/p/a\xff/b");
    assert_string_equal(again->entries[2].scopes[1].path, "/p/\U0001f480\\udcff");
}

static void test_a_jail_is_no_wider_than_the_agent(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"'tools': [{'name': 'fs.read', 'scope': ['d/a']}]", NULL},
        {"'tools': [{'name': 'fs.read', 'scope': ['e']}]", "fs.read \"e\" is not granted"},
        {"'tools': [{'name': 'fs.write', 'scope': ['d/a']}]", "is not granted"},
        {"'tools': [{'name': 'fs.read', 'scope': ['d']}]", "is private"},
        {"'tools': [{'name': 'fs.read', 'scope': ['d']},"
         "{'name': 'fs.read', 'scope': ['d/hr'], 'private': true}]",
         NULL},
        {"'tools': [{'name': 'fs.read', 'scope': ['d/.env']}]", "built-in"},
        {"'tools': [{'name': 'web.get', 'allowlist': ['*.x.a.example:443/docs']}]", NULL},
        {"'tools': [{'name': 'web.get', 'allowlist': ['a.example']}]", "is not granted"},
        {"'tools': [{'name': 'web.get', 'allowlist': ['x.a.example'], 'secret': 's'}]",
         "not granted"},
        {"'tools': [{'name': 'web.get', 'allowlist': ['x.a.example'], 'trusted': true}]",
         "trusted"},
        {"'tools': [{'name': 'web.request', 'allowlist': ['x.a.example']}]", "is not granted"},
        {"'tools': [{'name': 'terminal.run', 'allowlist': []}]", "a jail cannot have"},
        {"'runtime': ['/h']", "runtime"},
        {"'env': ['TOKEN']", "\"TOKEN\" is not under \"env\""},
        {"'home': 'other'", "home"},
        {"'deny': ['!a.pem']", "could lift"},
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_FREE char *json =
            xformat("{'deny': ['*.pem'], 'tools': [{'name': 'fs.read', 'scope': ['d']},"
                    "{'name': 'fs.read', 'scope': ['d/hr'], 'private': true},"
                    "{'name': 'web.get', 'allowlist': ['*.a.example']},"
                    "{'name': 'terminal.run', 'allowlist': [['x']], 'grant': {%s}}]}",
                    cases[i][0]);
        expect(json, cases[i][1]);
    }
}

static void test_jails_inherit_restrictions(UNUSED void **state)
{
    AUTO_GRANT struct grant *grant = grants_make(
        "{'extends': 'default', 'deny': ['*.pem'], 'never': ['fs.write'], 'limits': {'seconds': 9},"
        "'tools': [{'name': 'terminal.run', 'allowlist': [['x']], 'grant': {'limits': {'seconds': "
        "99}}},"
        "{'name': 'mcp.s', 'command': ['s'], 'allowlist': []}, {'name': 'web.get', 'allowlist': "
        "['a.example']},"
        "{'name': 'db.query', 'databases': {'crm': 'c.db'}}]}");
    const struct grant *jail = grant->entries[2].jail, *server = grant->entries[3].jail;

    assert_int_equal(jail->limits.seconds, 9);
    assert_int_equal(grants_decide(jail, NULL, "fs.read a").outcome, OUTCOME_ALLOWED);
    assert_int_equal(grants_decide(jail, NULL, "fs.read a.pem").outcome, OUTCOME_FORBIDDEN);
    assert_int_equal(grants_decide(jail, NULL, "fs.read c.db").outcome, OUTCOME_FORBIDDEN);
    assert_int_equal(grants_decide(jail, NULL, "fs.write a").outcome, OUTCOME_FORBIDDEN);
    for (size_t i = 0; i < jail->entry_count; i++)
        assert_false(entry_is_outbound(&jail->entries[i], false));
    assert_int_equal(server->entry_count, 0);
}

#define DATABASE(tool, place) "{'name': 'db." tool "', 'databases': {'d': '" place "'}}"
#define BOTH(first, second) \
    "{'tools': [" DATABASE("query", first) "," DATABASE("write", second) "]}"
#define WITHIN(inner, outer)                                                                       \
    "{'tools': [" DATABASE("query", inner) "], 'within': {'tools': [" DATABASE("query", outer) "]" \
                                                                                               "}" \
                                                                                               "}"

static void test_a_name_stands_for_one_database(UNUSED void **state)
{
    expect(BOTH("postgresql://r@db.example/a", "postgres://w@DB.example:5432/a"), NULL);
    expect(BOTH("postgresql://r@db.example/a", "postgresql://r@db.example/b"), "two databases");
    expect(BOTH("postgresql://r@db.example/a", "postgresql://r@db.example:1/a"), "two databases");
    expect(BOTH("postgresql://r@db.example/a", "postgresql://r@x.example/a"), "two databases");
    expect(BOTH("a.db", "postgresql://r@db.example/a"), "two databases");
    expect(BOTH("a.db", "./a.db"), NULL);
    expect(BOTH("a.db", "b.db"), "two files");
}

static void test_a_narrower_grant_keeps_the_role(UNUSED void **state)
{
    expect(WITHIN("postgresql://r@db.example/a", "postgresql://r@db.example/a"), NULL);
    expect(WITHIN("postgresql://w@db.example/a", "postgresql://r@db.example/a"), "wider");
    expect(WITHIN("a.db", "a.db"), NULL);
    expect(WITHIN("b.db", "a.db"), "wider");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_faults_name_the_place_and_the_fix),
        cmocka_unit_test(test_faults_in_entries),
        cmocka_unit_test(test_nesting_is_limited),
        cmocka_unit_test(test_the_whole_grant_reads_back_the_same),
        cmocka_unit_test(test_a_jail_is_no_wider_than_the_agent),
        cmocka_unit_test(test_jails_inherit_restrictions),
        cmocka_unit_test(test_a_name_stands_for_one_database),
        cmocka_unit_test(test_a_narrower_grant_keeps_the_role),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
