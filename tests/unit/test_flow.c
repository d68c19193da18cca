/* What the broker believes of the proxy's reports on a flow. */
#include "broker/mediate/net/net.h"
#include "tests/unit/core_rig.h"

static void on_settled(struct attempt *attempt)
{
    struct flow *flow = (struct flow *)attempt;

    if (attempt_may_act(attempt) && !flow->left)
        flow->state = FLOW_ACTING;
    else
        flow_free(flow);
}

static void begin(uint64_t id, const char *url)
{
    struct flow *flow = flow_new(&rig.agent, id, NULL);

    request_parse_http(&flow->attempt->request, "GET", url, false);
    flow->attempt->on_settled = on_settled;
    attempt_submit(flow->attempt);
}

static void report(uint64_t id, const char *page, bool done)
{
    Portero__Progress progress = PORTERO__PROGRESS__INIT;

    progress.id = id;
    progress.page = wire_bytes(page);
    progress.status = 200;
    progress.done = done;
    flow_take_progress(&progress);
}

static int start(void **state UNUSED)
{
    rig_start("{'tools': [{'name': 'web.get', 'allowlist': ['a.example']},"
              " {'name': 'web.get', 'allowlist': ['trusted.example'], 'trusted': true}]}");
    rig.sources = 0;
    return 0;
}

static void test_a_result_and_one_page_go_to_the_flows_own_record(void **state UNUSED)
{
    begin(7, "https://a.example/");
    begin(8, "https://a.example/");
    rig_commit_all();
    report(9, "of no flow", true);
    report(8, "a page", false);
    report(8, "another", true);
    assert_true(rig.sources == 1 && flow_count() == 1 && !flow_find(8));
    assert_int_equal(rig_take_commit(), 1);
    assert_true(rig.records[0]->ref == 2 && rig.records[0]->result->status == 200);
    rig_answer(0);
    flows_drop("the proxy ended");
    rig_commit_all();
    assert_true(rig.records[0]->ref == 1 && flow_count() == 0);
    assert_string_equal(rig.records[0]->result->error, "the proxy ended");
}

static void test_a_report_before_the_verdict_only_abandons_the_flow(void **state UNUSED)
{
    begin(1, "https://a.example/");
    report(1, "a page that was never asked for", true);
    assert_true(rig.sources == 0 && !flow_find(1) && flow_count() == 1);
    rig_commit_all();
    assert_true(flow_count() == 0 && rig.next_seq == 2);
}

static void test_the_proxy_is_told_to_cut_only_flows_that_it_carries(void **state UNUSED)
{
    Portero__ProxyCut cut = PORTERO__PROXY_CUT__INIT;

    begin(1, "https://a.example/");
    begin(2, "https://trusted.example/");
    rig_commit_all();
    begin(3, "https://a.example/");
    cut_for_mark();
    rig_commit_all();
    flows_take_cuts(&cut);
    assert_true(cut.n_ids == 1 && cut.ids[0] == 1);
    assert_true(flow_find(2) && !flow_find(3));
    free(cut.ids);
    flows_take_cuts(&cut);
    assert_int_equal(cut.n_ids, 0);
    flows_drop("the run ended");
    rig_commit_all();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_a_result_and_one_page_go_to_the_flows_own_record, start),
        cmocka_unit_test_setup(test_a_report_before_the_verdict_only_abandons_the_flow, start),
        cmocka_unit_test_setup(test_the_proxy_is_told_to_cut_only_flows_that_it_carries, start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
