/* Worst cases, metering, money and the ledger. JSON is written here with ' for ". */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/wait.h>

#include "broker/secrets/ledger.h"
#include "broker/shared/money.h"
#include "broker/workers/proxy/estimate.h"
#include "broker/workers/proxy/inbound.h"

#define MESSAGES "/v1/messages"
#define CHAT "/v1/chat/completions"
#define RESPONSES "/v1/responses"
#define DAY (INT64_C(86400) * 1000000000)
#define LEAP_DAY (21243 * DAY) /* 2028-02-29 */

static char *json(const char *text)
{
    char *copy = xstrdup(text);
    for (char *at = copy; (at = strchr(at, '\''));)
        *at = '"';
    return copy;
}

static void free_estimate(Portero__Estimate **estimate)
{
    estimate_free(*estimate);
}
#define AUTO_ESTIMATE __attribute__((cleanup(free_estimate))) Portero__Estimate

static Portero__Estimate *estimate(const char *path, const char *fields)
{
    AUTO_FREE char *text = xformat("{'model':'m',%s}", fields), *body = json(text);
    Portero__Estimate *made = estimate_new("POST", path);

    assert_non_null(made);
    assert_string_not_equal(made->unbounded, "");
    estimate_read(made, body, strlen(body));
    return made;
}

static void worst_cases(void **state UNUSED)
{
    static const struct {
        const char *path, *fields;
        uint64_t least_input, output;
    } cases[] = {
        {MESSAGES, "'max_tokens':50", 29, 50},
        {MESSAGES, "'max_tokens':1,'tools':[{'name':'a','input_schema':{'type':'file'}}]", 1024, 1},
        {MESSAGES, "'max_tokens':1,'messages':[{'content':[{'type':'image'}]}]", 8192, 1},
        {MESSAGES, "'max_tokens':1,'x':[{'type':'document','source':{'type':'url'}}]", 1000000, 1},
        {CHAT, "'max_tokens':10,'max_completion_tokens':20,'n':3", 50, 60},
        {CHAT, "'max_tokens':null", 20, 128000},
        {RESPONSES, "'max_tokens':5", 20, 128000},
        {RESPONSES, "'max_output_tokens':16,'previous_response_id':'r'", 1000000, 16},
        {RESPONSES, "'max_output_tokens':16,'input':[{'id':'item'}]", 1000000, 16},
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_ESTIMATE *made = estimate(cases[i].path, cases[i].fields);
        assert_string_equal(made->unbounded, "");
        assert_in_range(made->input, cases[i].least_input, 2 * cases[i].least_input);
        assert_int_equal(made->output, cases[i].output);
    }
    AUTO_ESTIMATE *dear = estimate(MESSAGES, "'speed':'fast','cache_control':{'ttl':'1h'}");
    assert_string_equal(dear->model, "fast:m");
    assert_int_equal(dear->cache_minutes, 60);
}

static void what_has_no_bound(void **state UNUSED)
{
    static const char *const cases[][2] = {
        {MESSAGES, "'max_tokens':1,'max_tokens':9999"},
        {MESSAGES, "'max_tokens':1,'Max_Tokens':9999"},
        {MESSAGES, "'max_tokens':'9999'"},
        {MESSAGES, "'max_tokens':-1"},
        {MESSAGES, "'max_tokens':1e30"},
        {MESSAGES, "'tools':[{'type':'web_search_20250305'}]"},
        {MESSAGES, "'x':[{'type':'tool_definition','definition':{'type':'web_fetch_20250910'}}]"},
        {MESSAGES, "'mcp_servers':[{}]"},
        {MESSAGES, "'context_management':{'edits':[{'type':'compact_20260112'}]}"},
        {CHAT, "'web_search_options':{}"},
        {CHAT, "'n':0.5"},
        {RESPONSES, "'input':[{'type':'additional_tools','tools':[{'type':'code_interpreter'}]}]"},
        {RESPONSES, "'prompt':{'id':'stored'}"},
        {RESPONSES, "not JSON"},
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_ESTIMATE *made = estimate(cases[i][0], cases[i][1]);
        assert_string_not_equal(made->unbounded, "");
    }
    AUTO_FREE char *crowd = xformat("'a':'\\\\','b':[%01200001d]", 0);
    for (char *at = strchr(crowd, '[') + 2; *at == '0'; at += 2)
        *at = ',';
    AUTO_ESTIMATE *crowded = estimate(CHAT, crowd);
    assert_string_not_equal(crowded->unbounded, "");
    assert_null(estimate_new("POST", "/v1/messages/batches"));
    assert_null(estimate_new("POST", "/v1/images/generations;/v1/messages"));
    assert_null(estimate_new("GET", RESPONSES));
}

static void a_chat_stream_is_made_to_report(void **state UNUSED)
{
    AUTO_ESTIMATE *silent = estimate(CHAT, "'stream':true");
    AUTO_ESTIMATE *asks = estimate(CHAT, "'stream':true,'stream_options':{'include_usage':true}");
    AUTO_FREE char *before = json("{'stream_options':{'include_usage':false,'a':1},'seed':12}");
    AUTO_FREE char *after = json("{'stream_options':{'include_usage':true,'a':1},'seed':12}");
    AUTO_BUF struct buf body = BUF(KIB);

    assert_true(silent->silent_stream);
    assert_false(asks->silent_stream);
    buf_add_text(&body, before);
    estimate_ask_usage(&body);
    assert_string_equal(buf_text(&body), after);
}

static void collect(void *context, const void *bytes, size_t length)
{
    buf_add(context, bytes, length);
}

/* Feeds the reply in pieces of every size. `passed` is what comes out, if that is not all of it. */
static void check_usage(Portero__Api api, int status, const char *text, const char *passed,
                        const char *expected)
{
    AUTO_FREE char *reply = json(text), *wanted = json(passed ? passed : text);
    Portero__Credential credential = PORTERO__CREDENTIAL__INIT;
    size_t length = strlen(reply);

    credential.meter = api;
    credential.ask_usage = passed != NULL;
    for (size_t step = 1; step <= length; step++) {
        struct inbound *inbound = inbound_new(&credential);
        AUTO_BUF struct buf out = BUF(MIB);
        inbound_begin(inbound, status, *reply == '{' ? "application/json" : "text/event-stream",
                      "");
        for (size_t at = 0; at < length; at += step)
            inbound_feed(inbound, reply + at, length - at < step ? length - at : step, collect,
                         &out);
        inbound_finish(inbound, collect, &out);
        const Portero__Usage *u = inbound_usage(inbound);
        AUTO_FREE char *got = xformat("%s %d+%d+%d+%d %d", u->complete ? "whole" : "partial",
                                      (int)u->input, (int)u->cache_read, (int)u->cache_write,
                                      (int)u->cache_write_hour, (int)u->output);
        assert_string_equal(got, expected);
        assert_string_equal(buf_text(&out), wanted);
        inbound_free(inbound);
    }
}

static void anthropic_counts_add_up_and_are_cumulative(void **state UNUSED)
{
    const Portero__Api api = PORTERO__API__ANTHROPIC_MESSAGES;
#define START                                                                                      \
    "event: message_start\r\ndata: {'type':'message_start','message':{'usage':{'input_tokens':10," \
    "'cache_read_input_tokens':200,'cache_creation_input_tokens':30,'output_tokens':1,"            \
    "'cache_creation':{'ephemeral_1h_input_tokens':5}}}}\r\n\r\n"
#define DELTAS                                                                           \
    "data: {'type':'message_delta','usage':{'output_tokens':4,'input_tokens':null}}\n\n" \
    "data:{'type':'message_delta',\ndata: 'usage':{'output_tokens':9,'input_tokens':10}}\n\n"
#define STOP "data: {'type':'message_stop'}\n\n"

    check_usage(api, 200, START DELTAS STOP, NULL, "whole 10+200+25+5 9");
    check_usage(api, 200, START DELTAS, NULL, "partial 10+200+25+5 9");
    check_usage(api, 200, START STOP, NULL, "partial 10+200+25+5 1");
    check_usage(api, 200, "{'usage':{'input_tokens':3,'output_tokens':4}}", NULL,
                "whole 3+0+0+0 4");
    check_usage(api, 200, "{'content':[{'input':{'usage':{'input_tokens':0,'output_tokens':0}}}]}",
                NULL, "partial 0+0+0+0 0");
    check_usage(api, 200, "{'usage':{'input_tokens':-3,'output_tokens':4}}", NULL,
                "partial 0+0+0+0 4");
    check_usage(
        api, 200,
        "{'usage':{'input_tokens':0,'output_tokens':0,'iterations':[{'type':'compaction'}]}}", NULL,
        "partial 0+0+0+0 0");
    check_usage(api, 429, "{'type':'error'}", NULL, "whole 0+0+0+0 0");
    check_usage(api, 500, "{'type':'error'}", NULL, "partial 0+0+0+0 0");
}

static void openai_cached_counts_are_a_subset(void **state UNUSED)
{
    const Portero__Api chat = PORTERO__API__OPENAI_CHAT, responses = PORTERO__API__OPENAI_RESPONSES;
#define TEXT "data: {'choices':[{'delta':{}}],'usage':null}\n\n"
#define CHAT_USAGE                                                                                 \
    "'usage':{'prompt_tokens':100,'completion_tokens':7,'prompt_tokens_details':{'cached_tokens':" \
    "60}}"
#define DONE "data: [DONE]\n\n"
#define USAGE                                                                                   \
    "'usage':{'input_tokens':100,'output_tokens':7,'input_tokens_details':{'cached_tokens':60," \
    "'cache_write_tokens':15}}"

    check_usage(chat, 200, "{" CHAT_USAGE "}", NULL, "whole 40+60+0+0 7");
    check_usage(chat, 200, TEXT "data: {" CHAT_USAGE "}\n\n" DONE, NULL, "whole 40+60+0+0 7");
    check_usage(chat, 200, TEXT "data: {'choices':[]," CHAT_USAGE "}\n\n" DONE, TEXT DONE,
                "whole 40+60+0+0 7");
    check_usage(chat, 200, TEXT DONE, TEXT DONE, "partial 0+0+0+0 0");
    check_usage(responses, 200, "{'status':'completed'," USAGE "}", NULL, "whole 25+60+15+0 7");
    check_usage(responses, 200, "{'status':'queued'," USAGE "}", NULL, "partial 0+0+0+0 0");
    check_usage(responses, 200, "data: {'type':'response.incomplete','response':{" USAGE "}}\n\n",
                NULL, "whole 25+60+15+0 7");
    check_usage(responses, 200, "data: {'type':'response.created','response':{" USAGE "}}\n\n",
                NULL, "partial 0+0+0+0 0");
}

static void money_is_exact_and_rounds_up(void **state UNUSED)
{
    Portero__Secret__Price price = PORTERO__SECRET__PRICE__INIT;
    Portero__Usage usage = PORTERO__USAGE__INIT;
    uint64_t amount;

    assert_string_equal(money_parse("$12.000000345/day", &amount), "/day");
    assert_string_equal(money_text(amount).text, "12.000000345");
    assert_string_equal(money_text(DOLLAR / 2).text, "0.50");
    assert_null(money_parse("-1", &amount));
    assert_null(money_parse(".", &amount));
    assert_null(money_parse("18446744074", &amount));
    price.input = usage.input = 1;
    assert_int_equal(money_cost(&price, &usage), 1);
    price.input = MONEY_MAX;
    usage.input = UINT64_MAX;
    assert_true(money_cost(&price, &usage) > MONEY_MAX);
}

static char folder_path[] = "/tmp/portero-spend-XXXXXX";
static int folder;
static struct fault fault;

static enum ledger_verdict reserve(struct ledger *ledger, Period period, uint64_t amount,
                                   int64_t time_ns, struct reservation *reservation)
{
    Portero__Secret settings = PORTERO__SECRET__INIT;
    Portero__Secret__Cap budget = PORTERO__SECRET__CAP__INIT;

    budget.most = 1000;
    budget.period = period;
    settings.budget = &budget;
    return ledger_reserve(ledger, &settings, amount, time_ns, reservation, &fault);
}

static struct totals totals_of(const char *name, Period period, int64_t time_ns)
{
    struct ledger *ledger = ledger_open(folder, name, time_ns, false, &fault);
    assert_non_null(ledger);
    struct totals totals = ledger_totals(ledger, period, time_ns);
    ledger_close(ledger);
    return totals;
}

static void a_budget_holds_for_its_day_or_month(void **state UNUSED)
{
    struct ledger *ledger = ledger_open(folder, "a", LEAP_DAY, true, &fault);
    struct reservation late, next;

    assert_int_equal(reserve(ledger, PERIOD_DAY, 1000, LEAP_DAY - 1, &late), LEDGER_RESERVED);
    assert_int_equal(reserve(ledger, PERIOD_DAY, 1, LEAP_DAY - 1, &next), LEDGER_OVER_BUDGET);
    assert_int_equal(reserve(ledger, PERIOD_MONTH, 1, LEAP_DAY, &next), LEDGER_OVER_BUDGET);
    assert_int_equal(reserve(ledger, PERIOD_DAY, 600, LEAP_DAY, &next), LEDGER_RESERVED);
    ledger_settle(&late, 70, 5, 6);
    assert_int_equal(totals_of("a", PERIOD_DAY, LEAP_DAY - 1).spent, 70);
    assert_int_equal(totals_of("a", PERIOD_MONTH, LEAP_DAY).spent, 670);
    assert_int_equal(totals_of("a", PERIOD_MONTH, LEAP_DAY).reserved, 600);
    ledger_release(&next);
    assert_int_equal(totals_of("a", PERIOD_MONTH, LEAP_DAY).requests, 1);
    assert_false(ledger_serves(ledger, "a", LEAP_DAY + DAY));
    assert_int_equal(totals_of("a", PERIOD_MONTH, LEAP_DAY + DAY).spent, 0);
    assert_int_equal(period_end_ns(PERIOD_MONTH, LEAP_DAY - 28 * DAY), LEAP_DAY + DAY);
    ledger_close(ledger);
}

static void a_torn_entry_loses_nothing(void **state UNUSED)
{
    struct ledger *ledger = ledger_open(folder, "b", LEAP_DAY, true, &fault);
    AUTO_CLOSE int file = openat(folder, "spend/b.2028-02", O_RDWR | O_APPEND);
    struct reservation reservation;
    uint8_t first[48];

    for (size_t torn = 1; torn < sizeof(first); torn++) {
        assert_int_equal(reserve(ledger, PERIOD_DAY, 10, LEAP_DAY, &reservation), LEDGER_RESERVED);
        assert_int_equal(pread(file, first, torn, 0), torn);
        assert_int_equal(write(file, first, torn), torn);
        assert_int_equal(totals_of("b", PERIOD_DAY, LEAP_DAY).spent, 10 * torn);
    }
    ledger_close(ledger);
}

static void racing_processes_fill_a_budget_exactly(void **state UNUSED)
{
    int gate[2], status, granted = 0;
    char byte;

    assert_int_equal(pipe(gate), 0);
    for (int i = 0; i < 32; i++) {
        if (fork() != 0)
            continue;
        struct ledger *ledger = ledger_open(folder, "c", LEAP_DAY, true, &fault);
        struct reservation reservation;
        int count = 0;
        close(gate[1]);
        while (read(gate[0], &byte, 1) == 0 &&
               reserve(ledger, PERIOD_DAY, 4, LEAP_DAY, &reservation) == LEDGER_RESERVED)
            count++;
        _exit(count);
    }
    close(gate[0]);
    close(gate[1]);
    while (wait(&status) > 0)
        granted += WEXITSTATUS(status);
    assert_int_equal(granted, 250);
    assert_int_equal(totals_of("c", PERIOD_DAY, LEAP_DAY).spent, 1000);
}

static int remove_one(const char *path, const struct stat *status UNUSED, int type UNUSED,
                      struct FTW *place UNUSED)
{
    return remove(path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(worst_cases),
        cmocka_unit_test(what_has_no_bound),
        cmocka_unit_test(a_chat_stream_is_made_to_report),
        cmocka_unit_test(anthropic_counts_add_up_and_are_cumulative),
        cmocka_unit_test(openai_cached_counts_are_a_subset),
        cmocka_unit_test(money_is_exact_and_rounds_up),
        cmocka_unit_test(a_budget_holds_for_its_day_or_month),
        cmocka_unit_test(a_torn_entry_loses_nothing),
        cmocka_unit_test(racing_processes_fill_a_budget_exactly),
    };

    folder = open(mkdtemp(folder_path), O_RDONLY | O_DIRECTORY);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    return nftw(folder_path, remove_one, 8, FTW_DEPTH | FTW_PHYS) || failed;
}
