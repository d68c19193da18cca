/* `deny` and `protect`: patterns, the built-in rules, and what lifts them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include "broker/policy/guard.h"
#include "proto/path.h"
#include "tests/unit/grants.h"

static void expect(const struct grant *grant, const char *path, enum guard_kind kind)
{
    AUTO_FREE char *absolute = path_clean(path_absolute(path, "/p", "/h"));
    enum guard_kind found = guard_path(grant, absolute, ends_with(path, "/")).kind;

    if (found != kind)
        print_error("%s under %s\n", path, grant->json);
    assert_int_equal(found, kind);
}

static void test_patterns_under_deny_and_protect(UNUSED void **state)
{
    static const char *const cases[][3] = {
        /* the list, a path that it matches, and one that it does not */
        {"'f'", "a/b/f", "a/ff"},
        {"'f'", "/elsewhere/f/x", "F"},
        {"'d/**'", "d/a/b", "a/d/b"},
        {"'d/*/f'", "d/x/f", "d/x/y/f"},
        {"'**/f'", "f", "f2"},
        {"'**/a/b'", "x/a/a/b", "a/x/b"},
        {"'a/**/b'", "a/b", "x/a/b"},
        {"'**/a/**'", "x/a/y", "x/ab/y"},
        {"'d/'", "x/d/", "x/d"},
        {"'*.p[e-f]?'", "x/.k.pem", "x/k.pam"},
        {"'x\\\\*y'", "x*y", "xay"},
        {"'./f'", "f", "a/f"},
        {"'/f'", "f", "a/f"},
        {"'/srv/f'", "/srv/f", "/srv/g"},
        {"'//srv/f'", "/srv/f", "srv/f"},
        {"'~/d/*.key'", "~/d/a.key", "d/a.key"},
        {"'*.log', '!keep.log'", "a.log", "x/keep.log"},
        {"'!keep.log', '*.log'", "keep.log", "keep"},
        {"'d/**', '!d/keep'", "d/other", "d/keep"},
        {"'d/', '!d/keep'", "d/keep", "keep"},
        {"'p'", "a/p", "a"},
        {"'/p'", "/p", "/q"},
    };

    for (size_t i = 0; i < COUNT(cases); i++)
        for (enum guard_kind kind = GUARD_PROTECT; kind <= GUARD_DENY; kind++) {
            AUTO_FREE char *json =
                xformat("{'%s': [%s]}", kind == GUARD_DENY ? "deny" : "protect", cases[i][0]);
            AUTO_GRANT struct grant *grant = grants_make(json);
            expect(grant, cases[i][1], kind);
            expect(grant, cases[i][2], GUARD_NONE);
        }
}

static void test_a_folders_contents_cost_one_mask(UNUSED void **state)
{
    AUTO_GRANT struct grant *grant = grants_make("{'deny': ['d/**']}");
    assert_int_equal(guard_entry(grant, "/p/d", "d", true).kind, GUARD_DENY);
}

static void test_a_projects_name_is_never_a_pattern(UNUSED void **state)
{
    static const char json[] = "{\"deny\": [\"d/*\"]}";
    struct fault fault;
    AUTO_GRANT struct grant *grant =
        grant_parse(json, strlen(json), "g", &(struct grant_site){"/app[1]*", "/h", NULL}, &fault);

    expect(grant, "/app[1]*/d/f", GUARD_DENY);
    expect(grant, "/app1/d/f", GUARD_NONE);
}

static void test_built_in_rules(UNUSED void **state)
{
    static const char *const paths[][20] = {
        [GUARD_NONE] = {".env.example", ".env.local.sample", ".env/bin/python", ".git/",
                        ".git/HEAD", ".git/refs/heads/config", ".npmrc", "node_modules/x/.env",
                        "lib/site-packages/x/.git/config", ".claude/notes.md",
                        "vendor/example.com/m/testdata/.env", "vendor/crate/.vscode/tasks.json",
                        "cache/example.com/m@v1.2.0/.envrc", "vendor/.claude/vendor/m/.github/.env",
                        ".cargo/registry/src/c/.env"},
        [GUARD_PROTECT] = {"vendor/.mcp.json", "vendor/m/.git", "vendor/m/.git/hooks/pre-push",
                           ".git/modules/vendor/m/config", "vendor/m/.claude/skills/s",
                           ".git/hooks/pre-commit", "a/.git/config", "a/.git", ".mcp.json",
                           ".git/modules/a/modules/b/config", ".git/worktrees/w/commondir",
                           ".claude/settings.local.json", "x/a.grant.json", "~/.bashrc",
                           "~/.config/portero/profiles/a.json"},
        [GUARD_DENY] = {".env", "a/.env.production", "~/.ssh/id_rsa", "a/.aws/credentials",
                        "~/.npmrc", "~/.cargo/credentials.toml", "state/store",
                        "my_node_modules/.env", "vendor/.env", "m@very/.env", "vendor/m/.hg/.env",
                        "my_vendor/m/.env", "~/.local/state/portero/key"},
    };
    AUTO_GRANT struct grant *grant = grants_make("{'extends': 'default', 'deny': ['!.env']}");

    for (enum guard_kind kind = GUARD_NONE; kind <= GUARD_DENY; kind++)
        for (size_t i = 0; paths[kind][i]; i++)
            expect(grant, paths[kind][i], kind);
}

static void test_only_a_scope_that_names_a_path_lifts_a_built_in_rule(UNUSED void **state)
{
    AUTO_GRANT struct grant *grant = grants_make(
        "{'extends': 'default', 'deny': ['.env.mine'], 'tools': ["
        "{'name': 'fs.read', 'scope': ['~', '.env', '.git/config', '~/.ssh/known_hosts']},"
        "{'name': 'fs.write', 'scope': ['.mcp.json', '.env.mine', 'state']}]}");

    expect(grant, ".env", GUARD_PROTECT);
    expect(grant, "a/.env", GUARD_DENY);
    expect(grant, ".git/config", GUARD_PROTECT);
    expect(grant, "~/.ssh/known_hosts", GUARD_PROTECT);
    expect(grant, "~/.ssh/id_rsa", GUARD_DENY);
    expect(grant, ".mcp.json", GUARD_NONE);
    expect(grant, ".env.mine", GUARD_DENY);
    expect(grant, "state", GUARD_DENY);
}

static void test_a_walk_skips_only_what_no_rule_can_match(UNUSED void **state)
{
    AUTO_GRANT struct grant *plain = grants_make("{'extends': 'default', 'deny': ['d/*']}");
    AUTO_GRANT struct grant *floating = grants_make("{'deny': ['*.pem']}");
    AUTO_GRANT struct grant *inside =
        grants_make("{'tools': [{'name': 'fs.read', 'scope': ['node_modules/mine']}]}");

    assert_true(guard_looks_below(plain, "/p/src"));
    assert_false(guard_looks_below(plain, "/p/node_modules"));
    assert_true(guard_looks_below(floating, "/p/node_modules"));
    assert_true(guard_looks_below(inside, "/p/node_modules"));
    expect(inside, "node_modules/mine/.env", GUARD_DENY);
    guard_add(plain, "/p/node_modules/x/hooks", GUARD_PROTECT, "hooks", true);
    assert_true(guard_looks_below(plain, "/p/node_modules"));
    expect(plain, "node_modules/x/hooks/a", GUARD_PROTECT);
}

static void test_many_stars_take_no_time(UNUSED void **state)
{
    AUTO_GRANT struct grant *grant =
        grants_make("{'deny': ['**/a/**/a/**/a/**/a/**/a/**/a/**/a/**/a/**/b/*',"
                    "'*a*a*a*a*a*a*a*a*a*a*a*a*a*a*b*']}");
    char path[1024] = "";

    for (size_t i = 0; i < sizeof(path) - 1; i++)
        path[i] = i < 800 && i % 2 == 0 ? '/' : 'a';
    expect(grant, path, GUARD_NONE);
}

static void test_what_looks_secret(UNUSED void **state)
{
    assert_true(guard_looks_secret("/x/.ssh/config") && guard_looks_secret("/x/tls/server.key"));
    assert_true(guard_looks_secret("/etc/shadow") && guard_looks_secret(".env"));
    assert_false(guard_looks_secret("/x/.env.example") || guard_looks_secret("/x/keyboard.c"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_patterns_under_deny_and_protect),
        cmocka_unit_test(test_a_folders_contents_cost_one_mask),
        cmocka_unit_test(test_a_projects_name_is_never_a_pattern),
        cmocka_unit_test(test_built_in_rules),
        cmocka_unit_test(test_only_a_scope_that_names_a_path_lifts_a_built_in_rule),
        cmocka_unit_test(test_a_walk_skips_only_what_no_rule_can_match),
        cmocka_unit_test(test_many_stars_take_no_time),
        cmocka_unit_test(test_what_looks_secret),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
