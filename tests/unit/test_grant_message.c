/* The Grant message, as a subverted loader could write it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include "tests/unit/grants.h"

#define RULES                                                                                     \
    "'agent': 'a', 'fdsOnly': true, 'deny': ['*.pem', 'x'], 'limits': {'seconds': 9}, 'tools': [" \
    "{'name': 'fs.read', 'scope': ['d']},"                                                        \
    "{'name': 'web.get', 'allowlist': ['*.example.com'], 'except': ['x.example.com']},"           \
    "{'name': 'mail.send', 'to': ['a@example.com']},"                                             \
    "{'name': 'terminal.run', 'allowlist': [['ls']], 'grant': {'tools': []}},"                    \
    "{'name': 'db.query', 'databases': {'d': 'f'}}]"

enum {
    FILES,
    WEB,
    MAIL,
    TERMINAL,
    DATABASE
};

static Portero__Grant *message;
static Portero__Rules *rules;

static int set_up(UNUSED void **state)
{
    AUTO_GRANT struct grant *grant = grants_make("{" RULES ", 'within': {" RULES "}}");

    message = grant_encode(grant, &(struct fault){0});
    rules = message->policy->agent;
    return 0;
}

static int tear_down(UNUSED void **state)
{
    wire_free(&message);
    return 0;
}

static void expect(const char *words)
{
    struct fault fault;
    AUTO_GRANT struct grant *grant = grants_receive(message, &fault);

    if (words ? grant || !strstr(fault.text, words) : !grant)
        die("wanted %s, and got: %s", words ? words : "a grant", grant ? "one" : fault.text);
}

/* The message is refused with this one change, and taken without it. */
#define REFUSED(field, value, words)     \
    do {                                 \
        __typeof__(field) old = (field); \
        (field) = (value);               \
        expect(words);                   \
        (field) = old;                   \
        expect(NULL);                    \
    } while (0)

static void test_a_malformed_grant_is_refused(UNUSED void **state)
{
    Portero__Entry **entries = rules->entries;

    assert_null(grants_receive(NULL, &(struct fault){0}));
    REFUSED(message->policy, NULL, "malformed policy");
    REFUSED(message->within->agent, NULL, "malformed policy");
    REFUSED(message->policy->n_jails, 0, "malformed jail");
    REFUSED(message->policy->jails[0], rules, "malformed jail");
    REFUSED(message->cwd, "p", "malformed path");
    REFUSED(entries[FILES]->scopes[0]->path, "/p/d/../../h", "malformed path");
    REFUSED(entries[FILES]->scopes[0]->path, "", "malformed path");
    REFUSED(entries[FILES]->name, "fs.all", "malformed entry");
    REFUSED(entries[WEB]->name, "fs.read", "malformed entry");
    REFUSED(entries[WEB]->name, "net.connect", "malformed host");
    REFUSED(entries[WEB]->secret, "../signing.key", "malformed name");
    REFUSED(entries[WEB]->endpoints[0]->host, "a\nb.example.com", "malformed host");
    REFUSED(entries[WEB]->endpoints[0]->port, 65536 + 443, "malformed host");
    REFUSED(entries[MAIL]->needs_approval, false, "malformed entry");
    REFUSED(entries[MAIL]->to[0], "nobody", "malformed address");
    REFUSED(entries[TERMINAL]->commands[0]->n_words, 0, "malformed command");
    REFUSED(entries[DATABASE]->databases[0]->file, NULL, "malformed database");
    REFUSED(entries[DATABASE]->databases[0]->file->path, "f", "malformed path");
    REFUSED(rules->home_name, "../..", "malformed name");
    REFUSED(rules->witness, 4, "malformed setting");
}

/* capsule_start_jail() relies on this. */
static void test_a_jail_cannot_start_a_capsule(UNUSED void **state)
{
    Portero__Rules *jail = message->policy->jails[0], before = *jail;
    Portero__Entry entry = PORTERO__ENTRY__INIT;
    Portero__Entry server = PORTERO__ENTRY__INIT;

    entry.name = "fs.read";
    server.name = "mcp.s";
    server.command = (char *[]){"s"};
    server.n_command = 1;
    jail->entries = (Portero__Entry *[]){&entry};
    jail->n_entries = 1;
    REFUSED(entry.name, "terminal.run", "malformed jail");
    REFUSED(entry.name, "agent.run", "malformed jail");
    REFUSED(jail->entries[0], &server, "malformed jail");
    *jail = before;
}

static void test_a_subverted_loader_cannot_widen_a_profile(UNUSED void **state)
{
    Portero__Entry **entries = rules->entries;

    REFUSED(entries[FILES]->scopes[0]->path, "/p", "wider");
    REFUSED(entries[WEB]->secret, "other", "wider");
    REFUSED(entries[WEB]->trusted, true, "wider");
    REFUSED(entries[WEB]->except_endpoints[0]->host, "y.example.com", "\"except\"");
    REFUSED(entries[MAIL]->smtp, "example.net", "wider");
    REFUSED(entries[MAIL]->n_to, 0, "wider");
    REFUSED(entries[TERMINAL]->jail_is_default, true, "does not inherit");
    REFUSED(rules->agent, "another", "does not inherit");
    REFUSED(rules->witness, WITNESS_OFF, "does not inherit");
    REFUSED(message->policy->jails[0]->witness, WITNESS_OFF, "does not inherit");
    REFUSED(rules->fds_only, false, "does not inherit");
    REFUSED(rules->seconds, 0, "limits are higher");
    REFUSED(rules->n_deny, 1, "wider");

    rules->n_deny++;
    rules->deny = xreallocarray(rules->deny, rules->n_deny, sizeof(*rules->deny));
    rules->deny[rules->n_deny - 1] = xstrdup("!key.pem");
    expect("could lift");
}

static void test_a_narrower_grant_cannot_widen_a_jail(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"['ls']], 'grant': {'deny': ['*.pem']}", NULL},
        {"['ls']], 'grant': {'deny': ['*.pem', '!key.pem']}", "wider"},
        {"], 'grant': {'deny': ['*.pem']}", NULL},
        {"]", "no such jail"},
    };
    struct fault fault;

    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_FREE char *json = xformat(
            "{'ask': ['terminal.run'], 'tools': [{'name': 'terminal.run', 'allowlist': [%s}],"
            "'within': {'ask': ['terminal.run'], 'tools': [{'name': 'terminal.run', "
            "'allowlist': [['ls']], 'grant': {'deny': ['*.pem']}}]}}",
            cases[i][0]);
        AUTO_GRANT struct grant *grant = grants_try(json, &fault);
        assert_true(cases[i][1] ? !grant && strstr(fault.text, cases[i][1]) : grant != NULL);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_a_malformed_grant_is_refused, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_a_jail_cannot_start_a_capsule, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_a_subverted_loader_cannot_widen_a_profile, set_up,
                                        tear_down),
        cmocka_unit_test(test_a_narrower_grant_cannot_widen_a_jail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
