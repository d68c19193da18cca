/* The path of a request, and every tool at every moment under a revocation and the private mark. */
#include "tests/unit/core_rig.h"

/* `streams`: it can still send what is read later, and its entry is not trusted. */
static const struct {
    const char *tool, *entry;
    char *args[2];
    bool streams;
} tools[] = {
    {"fs.read", "'scope': ['in']", {"in/a"}, false},
    {"fs.list", "'scope': ['in']", {"in"}, false},
    {"fs.write", "'scope': ['out']", {"out/a"}, false},
    {"web.get", "'allowlist': ['a.example']", {"https://a.example/"}, true},
    {"web.get", "'allowlist': ['a.example'], 'trusted': true", {"https://a.example/"}, false},
    {"web.request", "'allowlist': ['a.example']", {"POST", "https://a.example/"}, true},
    {"net.connect", "'allowlist': ['a.example:22']", {"a.example:22"}, true},
    {"net.listen", "'ports': [3000]", {"3000"}, true},
    {"mail.send", "'to': ['*@a.example']", {"ana@a.example", "Hello"}, false},
    {"terminal.run", "'allowlist': [['ls']]", {"ls"}, false},
    {"terminal.run",
     "'allowlist': [['ls']],"
     " 'grant': {'tools': [{'name': 'web.get', 'allowlist': ['jail.example']}]}",
     {"ls"},
     true},
    {"db.query", "'databases': {'crm': 'crm.db'}", {"crm", "SELECT 1"}, false},
    {"db.write", "'databases': {'crm': 'crm.db'}", {"crm", "DELETE FROM t"}, false},
    {"agent.run", "", {"ls"}, false},
    {"mcp.s", "'command': ['s'], 'allowlist': ['t']", {"t"}, false},
};

struct probe {
    struct attempt attempt;
    bool settled, acted;
    enum cut cut;
};

static void on_settled(struct attempt *attempt)
{
    struct probe *probe = (struct probe *)attempt;

    assert_false(probe->settled);
    probe->settled = true;
    probe->acted = attempt_may_act(attempt);
}

static void on_cut(struct attempt *attempt, enum cut why)
{
    assert_false(((struct probe *)attempt)->cut);
    ((struct probe *)attempt)->cut = why;
}

static void prepare(struct probe *probe, const char *tool, char *const *args)
{
    *probe = (struct probe){0};
    attempt_init(&probe->attempt, &rig.agent);
    request_parse(&probe->attempt.request, tool, args, args[1] ? 2 : 1, core.run.grant->site.cwd,
                  core.run.grant->site.home);
    probe->attempt.on_settled = on_settled;
    probe->attempt.on_cut = on_cut;
}

static int answer(bool approve)
{
    const Portero__Question *question = approvals_next(NULL);
    Portero__OperatorRequest__Answer given = PORTERO__OPERATOR_REQUEST__ANSWER__INIT;

    if (!question)
        return ENOENT;
    given.id = question->id;
    given.sha256 = question->sha256;
    given.approve = approve;
    return approvals_answer(&given, "ana");
}

static void ignore(void *context UNUSED, const Portero__FromLauncher *answer UNUSED,
                   struct wire_fds *fds UNUSED, const struct fault *fault UNUSED)
{
}

enum moment {
    WAITING,
    BEING_RECORDED,
    FLOWING
};
enum happening {
    REVOKE_IT,
    REVOKE_ALL,
    REVOKE_ANOTHER,
    MARK
};

static void happen(enum happening event, const char *tool)
{
    if (event == MARK)
        cut_for_mark();
    else
        run_revoke(event == REVOKE_IT    ? tool
                   : event == REVOKE_ALL ? NULL
                                         : "mcp.other",
                   "ana", ignore);
    rig_turn();
}

static void try(size_t row, enum moment moment, enum happening event)
{
    const char *tool = tools[row].tool;
    AUTO_FREE char *grant = xformat("{'tools': [{'name': '%s', %s%s'requiresHumanApproval': true},"
                                    " {'name': 'web.get', 'allowlist': ['jail.example']}]}",
                                    tool, tools[row].entry, *tools[row].entry ? ", " : "");
    /* Who answers after the mark has seen what would leave. */
    bool ends = event == MARK ? tools[row].streams && moment != WAITING : event != REVOKE_ANOTHER;
    struct probe probe;

    rig_start(grant);
    prepare(&probe, tool, tools[row].args);
    attempt_submit(&probe.attempt);
    rig_commit_all();
    if (moment == WAITING)
        happen(event, tool);
    assert_int_equal(answer(true), moment == WAITING && ends ? ENOENT : 0);
    if (moment == BEING_RECORDED)
        happen(event, tool);
    assert_false(probe.settled);
    rig_commit_all();
    if (moment == FLOWING)
        happen(event, tool);
    rig_commit_all();

    enum cut cut = moment != FLOWING || !ends ? CUT_NOT : event == MARK ? CUT_PRIVATE : CUT_REVOKED;
    if (!probe.settled || probe.acted != (moment == FLOWING || !ends) || probe.cut != cut ||
        attempt_may_act(&probe.attempt) == ends)
        die("row %zu (%s), moment %d, event %d", row, tool, moment, event);
    attempt_free(&probe.attempt);
}

static void test_every_tool_at_every_moment(void **state UNUSED)
{
    bool seen[TOOL_COUNT] = {[TOOL_UNKNOWN] = true};

    for (size_t row = 0; row < COUNT(tools); row++) {
        seen[tool_from_name(tools[row].tool)] = true;
        for (enum moment moment = WAITING; moment <= FLOWING; moment++)
            for (enum happening event = REVOKE_IT; event <= MARK; event++)
                try(row, moment, event);
    }
    assert_null(memchr(seen, false, sizeof(seen)));
}

#define WEB "{'tools': [{'name': 'web.get', 'allowlist': ['a.example']}"
static char *const page[] = {"https://a.example/", NULL};

static void test_nothing_acts_before_or_without_its_record(void **state UNUSED)
{
    for (int code = 0; code <= ENOSPC; code += ENOSPC) {
        struct probe probe;
        rig_start(WEB "]}");
        prepare(&probe, "web.get", page);
        attempt_submit(&probe.attempt);
        rig_take_commit();
        assert_true(!probe.settled && !attempt_may_act(&probe.attempt));
        rig_answer(code);
        assert_true(probe.settled && probe.acted == !code);
        assert_int_equal(attempt_seq(&probe.attempt), !code);
        attempt_free(&probe.attempt);
    }
}

static void test_a_decision_stays_with_the_entry_that_it_was_made_under(void **state UNUSED)
{
    struct probe early, late;

    rig_start(WEB ", {'name': 'web.request', 'allowlist': ['a.example'], 'methods': ['GET'],"
                  " 'secret': 'key', 'requiresHumanApproval': false}]}");
    prepare(&early, "web.get", page);
    assert_string_equal(attempt_decide(&early.attempt)->entry->secret, "key");
    happen(REVOKE_IT, "web.request");
    prepare(&late, "web.get", page);
    attempt_submit(&early.attempt);
    attempt_submit(&late.attempt);
    rig_commit_all();
    assert_true(!early.acted && early.attempt.decision->outcome == OUTCOME_REVOKED);
    assert_true(late.acted && !late.attempt.decision->entry->secret);
    attempt_free(&early.attempt);
    attempt_free(&late.attempt);
}

static void test_a_writable_file_is_not_handed_over_once_reading_is_revoked(void **state UNUSED)
{
    struct probe probe;

    rig_start(
        "{'tools': [{'name': 'fs.read', 'scope': ['d']}, {'name': 'fs.write', 'scope': ['d']}]}");
    for (int turn = 0; turn < 2; turn++) {
        prepare(&probe, "fs.write", (char *[]){"d/a", NULL});
        attempt_submit(&probe.attempt);
        happen(REVOKE_IT, "fs.read");
        rig_commit_all();
        assert_true(probe.acted == turn && probe.attempt.decision->drop_box == turn);
        attempt_free(&probe.attempt);
    }
}

static void test_private_data_waits_until_every_cut_is_done(void **state UNUSED)
{
    struct probe probe;

    rig_start("{'tools': [{'name': 'fs.read', 'scope': ['in'], 'private': true}]}");
    prepare(&probe, "fs.read", (char *[]){"in/a", NULL});
    cut_begin();
    attempt_submit(&probe.attempt);
    assert_true(core.state.private_read);
    rig_commit_all();
    assert_false(probe.settled);
    cut_done();
    rig_turn();
    assert_true(probe.acted);
    attempt_free(&probe.attempt);
}

static void test_only_the_same_request_goes_on_under_an_earlier_record(void **state UNUSED)
{
    struct probe call, same, other, later;

    rig_start(WEB "]}");
    prepare(&call, "web.get", page);
    prepare(&same, "web.get", page);
    prepare(&later, "web.get", page);
    prepare(&other, "web.get", (char *[]){"https://a.example/other", NULL});
    attempt_submit(&call.attempt);
    assert_false(attempt_redeem(&same.attempt, &call.attempt));
    rig_commit_all();
    assert_false(attempt_redeem(&other.attempt, &call.attempt));
    assert_true(attempt_redeem(&same.attempt, &call.attempt) && attempt_seq(&same.attempt) == 1);
    happen(MARK, NULL);
    assert_true(same.cut == CUT_PRIVATE && !attempt_redeem(&later.attempt, &call.attempt));
    for (struct probe **each = (struct probe *[]){&call, &same, &other, &later, NULL}; *each;
         each++)
        attempt_free(&(*each)->attempt);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_tool_at_every_moment),
        cmocka_unit_test(test_nothing_acts_before_or_without_its_record),
        cmocka_unit_test(test_a_decision_stays_with_the_entry_that_it_was_made_under),
        cmocka_unit_test(test_a_writable_file_is_not_handed_over_once_reading_is_revoked),
        cmocka_unit_test(test_private_data_waits_until_every_cut_is_done),
        cmocka_unit_test(test_only_the_same_request_goes_on_under_an_earlier_record),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
