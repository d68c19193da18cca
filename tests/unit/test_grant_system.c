/* A system profile, and a caller who may only narrow it. Uses real files in a scratch folder. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>

#include "proto/io.h"
#include "tests/unit/grants.h"

static char folder[] = "/var/tmp/portero-test-XXXXXX";

static int set_up(UNUSED void **state)
{
    static const char profile[] =
        "{\"agent\": \"support\", \"users\": [\"one\"], \"deny\": [\"*.pem\"], \"runtime\": "
        "[\"lib\"],"
        "\"limits\": {\"seconds\": 9}, \"tools\": [{\"name\": \"fs.read\", \"scope\": [\"d\"]},"
        "{\"name\": \"fs.read\", \"scope\": [\"lib/hr\"], \"private\": true},"
        "{\"name\": \"web.get\", \"allowlist\": [\"*.example.com\"]}]}";
    static const char *const folders[] = {"d", "d/in", "out", "lib", "lib/hr"};

    if (!mkdtemp(folder) || chdir(folder) < 0)
        return -1;
    for (size_t i = 0; i < COUNT(folders); i++)
        mkdir(folders[i], 0755);
    AUTO_CLOSE int here = open(".", O_RDONLY | O_CLOEXEC);
    return replace_file(here, "p.json", profile, strlen(profile), 0644) |
           symlink("../out", "d/link");
}

static int remove_one(const char *path, UNUSED const struct stat *status, UNUSED int type,
                      UNUSED struct FTW *place)
{
    return remove(path);
}

static int tear_down(UNUSED void **state)
{
    return nftw(folder, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

/* As the loader composes it and the launcher takes it. */
static struct grant *launch(const char *name, const char *own, struct fault *fault)
{
    AUTO_FREE char *text = xstrdup(own);

    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    AUTO_GRANT struct grant *profile =
        grant_load_profile(name, folder, &(struct grant_site){folder, "/h", "/state"}, fault);
    AUTO_GRANT struct grant *narrowed =
        profile ? grant_narrow(profile, name, text, strlen(text), "g", fault) : NULL;
    AUTO_MESSAGE Portero__Grant *message = narrowed ? grant_encode(narrowed, fault) : NULL;
    AUTO_GRANT struct grant *grant = message ? grants_receive(message, fault) : NULL;

    assert_true(!narrowed ||
                (list_has(&narrowed->users, "one") && !list_has(&narrowed->users, "two")));
    return grant && grant_resolve(grant, fault) == 0 ? take_pointer(&grant) : NULL;
}

static Outcome outcome_of(const struct grant *grant, const char *tool, const char *path)
{
    AUTO_FREE char *line = xformat("%s %s/%s", tool, folder, path);
    return grants_decide(grant, NULL, line).outcome;
}

static void test_a_caller_can_narrow(UNUSED void **state)
{
    struct fault fault;
    AUTO_GRANT struct grant *more_denied = launch("p", "{'deny': ['x']}", &fault);
    AUTO_GRANT struct grant *grant =
        launch("p",
               "{'agent': 'other', 'users': ['two'], 'witness': 'off', 'limits': {'seconds': 99},"
               "'tools': [{'name': 'fs.read', 'scope': ['d/in']}]}",
               &fault);

    assert_int_equal(outcome_of(more_denied, "fs.read", "d/a"), OUTCOME_ALLOWED);
    assert_int_equal(outcome_of(more_denied, "fs.read", "d/x"), OUTCOME_FORBIDDEN);
    assert_int_equal(outcome_of(grant, "fs.read", "d/in/a"), OUTCOME_ALLOWED);
    assert_int_equal(outcome_of(grant, "fs.read", "d/a"), OUTCOME_OUT_OF_SCOPE);
    assert_int_equal(outcome_of(grant, "fs.read", "d/in/a.pem"), OUTCOME_FORBIDDEN);
    assert_int_equal(outcome_of(grant, "!fs.read", "lib/a"), OUTCOME_ALLOWED);
    assert_int_equal(outcome_of(grant, "!fs.read", "lib/hr/a"), OUTCOME_FORBIDDEN);
    assert_string_equal(grant->agent, "support");
    assert_int_equal(grant->limits.seconds, 9);
    assert_int_equal(grant->witness, WITNESS_PATHS);
}

static void test_a_caller_cannot_widen(UNUSED void **state)
{
    static const char *const cases[][3] = {
        {"", "{}", "profiles only"},
        {"../p", "", "not a profile's name"},
        {"claude", "", "no profile"},
        {"p", "{'extends': 'default'}", "only the profile"},
        {"p", "{'extends': ['p', 'default']}", "only the profile"},
        {"p", "{'extends': 'p', 'tools': [{'name': 'fs.write', 'scope': ['d']}]}", "wider"},
        {"p", "{'tools': [{'name': 'fs.read', 'scope': ['d/link']}]}", "wider"},
        {"p", "{'tools': [{'name': 'fs.read', 'scope': ['lib/hr']}]}", "private"},
        {"p", "{'tools': [{'name': 'mcp.a', 'command': ['a'], 'allowlist': ['t']}]}", "wider"},
        {"p", "{'tools': [{'name': 'mcp.a', 'command': ['a'], 'allowlist': []}]}", "wider"},
        {"p", "{'within': {'ask': ['fs.read']}, 'ask': ['fs.read']}", "wider"},
        {"p", "{'deny': ['!a.pem']}", "could lift"},
        {"p", "{'runtime': ['out']}", "wider"},
    };
    struct fault fault;

    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_GRANT struct grant *grant = launch(cases[i][0], cases[i][1], &fault);
        if (grant || !strstr(fault.text, cases[i][2]))
            print_error("%s: %s\n", cases[i][1], grant ? "loaded" : fault.text);
        assert_true(!grant && strstr(fault.text, cases[i][2]));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_caller_can_narrow),
        cmocka_unit_test(test_a_caller_cannot_widen),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
