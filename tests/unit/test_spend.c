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

#include "broker/secrets/upkeep.h"
#include "broker/shared/money_parse.h"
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
        {MESSAGES, "'max_tokens':0", 20, 0},
        {MESSAGES, "'max_tokens':1,'messages':[{'content':[{'type':'new_kind'}]}]", 1000000, 1},
        {CHAT, "'max_tokens':0", 20, 128000},
        {CHAT, "'max_tokens':5,'reasoning':{'max_tokens':70},'plugins':[]", 50, 75},
        {RESPONSES, "'max_output_tokens':16,'multi_agent':{'enabled':false}", 50, 16},
        {RESPONSES "/compact", "'max_output_tokens':16", 30, 128000},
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
    assert_string_equal(dear->modes, "fast:");
    assert_int_equal(dear->cache_minutes, 60);
    AUTO_ESTIMATE *lasting = estimate(RESPONSES, "'prompt_cache_options':{'ttl':'12h'}");
    assert_int_equal(lasting->cache_minutes, 720);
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
        {RESPONSES, "'multi_agent':{'enabled':true}"},
        {RESPONSES, "'reasoning':{'mode':'pro'}"},
        {RESPONSES, "'prompt_cache_options':{'ttl':'7d'}"},
        {RESPONSES, "'tools':[{'type':'function_runner'}]"},
        {RESPONSES, "'tools':[{'type':'openrouter:subagent'}]"},
        {MESSAGES, "'context_management':{'edits':[{'type':'summarize_20270101'}]}"},
        {CHAT, "'models':['a','b']"},
        {CHAT, "'plugins':[{'id':'web'}]"},
        {CHAT, "'tools':[{'google_search':{}}]"},
        {CHAT, "'modalities':['text','image']"},
        {CHAT, "'messages':[{'content':[{'type':'video_url'}]}]"},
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

static void free_routes(void **state UNUSED)
{
    static const char *const cases[][2] = {
        {"GET", "/api/web/domain_info"},     {"GET", "/api/directory/server-urls"},
        {"GET", "/v1/models/ft%3Am%3Amine"}, {"GET", "/v1beta/openai/models"},
        {"GET", RESPONSES "/r/input_items"}, {"POST", RESPONSES "/r/cancel"},
        {"DELETE", RESPONSES "/r"},
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_ESTIMATE *made = estimate_new(cases[i][0], cases[i][1]);
        assert_true(made && made->free);
    }
    assert_null(estimate_new("GET", "/generate%3F/v1/models/m"));
    assert_null(estimate_new("POST", "/v1/models/m:predict"));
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
        AUTO_FREE char *more =
            xformat("%s %s%d $%d", got, u->modes, (int)u->cache_write_half_day, (int)u->charged);
        assert_string_equal(*u->modes || u->cache_write_half_day || u->charged ? more : got,
                            expected);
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
    check_usage(api, 200,
                "{'usage':{'input_tokens':1,'output_tokens':2,'iterations':[{'type':'message'},"
                "{'type':'compaction','input_tokens':30,'output_tokens':40}]}}",
                NULL, "whole 31+0+0+0 42");
    check_usage(api, 200,
                "{'usage':{'input_tokens':1,'output_tokens':2,'speed':'fast','inference_geo':'us',"
                "'service_tier':'standard'}}",
                NULL, "whole 1+0+0+0 2 fast:us:0 $0");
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

static void openai_usage_is_counted_in_full(void **state UNUSED)
{
    static const char *const cases[][2] = {
        {"'total_tokens':9020}", "whole 10+0+0+0 9010"},
        {"'completion_tokens_details':{'reasoning_tokens':500}}", "whole 10+0+0+0 510"},
        {"'completion_tokens_details':{'reasoning_tokens':4}}", "whole 10+0+0+0 10"},
        {"'prompt_tokens_details':{'cached_tokens':90}}", "whole 10+90+0+0 10"},
        {"'prompt_tokens_details':{'cache_write_tokens':8,'cache_write_tokens_details':"
         "{'ttl_12h_tokens':5}}}",
         "whole 2+0+3+0 10 5 $0"},
        {"'cost':0.25}", "whole 10+0+0+0 10 0 $250000000"},
        {"'a':1},'service_tier':'priority'", "whole 10+0+0+0 10 priority:0 $0"},
        {"'a':1},'service_tier':'default'", "whole 10+0+0+0 10"},
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_FREE char *reply =
            xformat("{'usage':{'prompt_tokens':10,'completion_tokens':10,%s}", cases[i][0]);
        AUTO_FREE char *stream = xformat("data: %s\n\n" DONE, reply);
        check_usage(PORTERO__API__OPENAI_CHAT, 200, reply, NULL, cases[i][1]);
        check_usage(PORTERO__API__OPENAI_CHAT, 200, stream, NULL, cases[i][1]);
    }
}

static void an_error_before_any_output_costs_nothing(void **state UNUSED)
{
#define NOTHING "whole 0+0+0+0 0"
#define UNKNOWN "partial 0+0+0+0 0"
#define FAILURE "event: error\ndata: {'type':'error','error':{'type':'overloaded_error'}}\n\n"
#define CHAT_FAILURE "data: {'error':{'code':502},'choices':[{'delta':{'content':''}}]}\n\n" DONE
#define CREATED "data: {'type':'response.created','response':{'output':[],'error':null}}\n\n"
#define FAILED "data: {'type':'response.failed','response':{'usage':null}}\n\n"
    const Portero__Api messages = PORTERO__API__ANTHROPIC_MESSAGES,
                       chat = PORTERO__API__OPENAI_CHAT, responses = PORTERO__API__OPENAI_RESPONSES;
    const struct {
        Portero__Api api;
        int status;
        const char *reply, *expected;
    } cases[] = {
        {messages, 500, "{}", NOTHING},
        {messages, 503, "{ not JSON", NOTHING},
        {messages, 307, "{}", NOTHING},
        {messages, 504, "{'error':{'type':'timeout_error'}}", NOTHING},
        {messages, 504, "{ a gateway's page", UNKNOWN},
        {messages, 200, FAILURE, NOTHING},
        {messages, 200, START "data: {'type':'ping'}\n\n" FAILURE, NOTHING},
        {messages, 200, START "data: {'type':'content_block_start'}\n\n" FAILURE,
         "partial 10+200+25+5 1"},
        {messages, 200, FAILURE "data: {'type':'content_block_delta'}\n\n", UNKNOWN},
        {chat, 200, "{'error':{'code':502}}", NOTHING},
        {chat, 200, "{'error':{'code':502},'choices':[{'message':{'content':'a'}}]}", UNKNOWN},
        {chat, 500, "{'error':{'code':500}," CHAT_USAGE "}", "whole 40+60+0+0 7"},
        {chat, 200, ": wait\n\ndata: {'choices':[{'delta':{'role':'a'}}]}\n\n" CHAT_FAILURE,
         NOTHING},
        {chat, 200, "data: {'choices':[{'delta':{'reasoning':'a'}}]}\n\n" CHAT_FAILURE, UNKNOWN},
        {responses, 200, CREATED FAILED, NOTHING},
        {responses, 200, CREATED "data: {'type':'error'}\n\n", NOTHING},
        {responses, 200, CREATED, UNKNOWN},
        {responses, 200, CREATED "data: {'type':'response.output_item.added'}\n\n" FAILED, UNKNOWN},
    };

    for (size_t i = 0; i < COUNT(cases); i++)
        check_usage(cases[i].api, cases[i].status, cases[i].reply, NULL, cases[i].expected);
}

static void count_bytes(void *total, const void *bytes UNUSED, size_t length)
{
    *(size_t *)total += length;
}

static void replies_past_the_shared_bound_pass_unread(void **state UNUSED)
{
    Portero__Credential credential = PORTERO__CREDENTIAL__INIT;
    AUTO_FREE char *end = json("{" CHAT_USAGE "}"), *spaces = xformat("%*s", (int)(30 * MIB), "");
    struct inbound *replies[5];
    size_t passed = 0;

    credential.meter = PORTERO__API__OPENAI_CHAT;
    for (size_t i = 0; i < COUNT(replies); i++) {
        replies[i] = inbound_new(&credential);
        inbound_begin(replies[i], 200, "application/json", NULL);
        inbound_feed(replies[i], spaces, 30 * MIB, count_bytes, &passed);
    }
    for (size_t i = 0; i < COUNT(replies); i++) {
        inbound_feed(replies[i], end, strlen(end), count_bytes, &passed);
        if (i >= 3)
            inbound_finish(replies[i], count_bytes, &passed);
        assert_int_equal(inbound_usage(replies[i])->complete, i == 3);
        inbound_free(replies[i]);
    }
    assert_int_equal(passed, COUNT(replies) * (30 * MIB + strlen(end)));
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
    assert_int_equal(ledger_settle(&late, &(struct settlement){70, 5, 6, false}, &fault), 0);
    assert_int_equal(totals_of("a", PERIOD_DAY, LEAP_DAY - 1).spent, 70);
    assert_int_equal(totals_of("a", PERIOD_MONTH, LEAP_DAY).spent, 670);
    assert_int_equal(totals_of("a", PERIOD_MONTH, LEAP_DAY).reserved, 600);
    assert_int_equal(ledger_settle(&next, NULL, &fault), 0);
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

static void no_cut_and_no_changed_byte_lifts_a_cap(void **state UNUSED)
{
    struct ledger *ledger = ledger_open(folder, "d", LEAP_DAY, true, &fault);
    AUTO_CLOSE int file = openat(folder, "spend/d.2028-02", O_RDWR);
    struct reservation first, second;
    uint8_t whole[3 * 48];

    reserve(ledger, PERIOD_DAY, 100, LEAP_DAY, &first);
    reserve(ledger, PERIOD_DAY, 200, LEAP_DAY, &second);
    assert_int_equal(ledger_settle(&first, &(struct settlement){700, 5, 6, false}, &fault), 0);
    assert_int_equal(pread(file, whole, sizeof(whole), 0), sizeof(whole));
    for (off_t at = 0; at < (off_t)sizeof(whole); at++) {
        assert_int_equal(pwrite(file, &(uint8_t){whole[at] ^ 1}, 1, at), 1);
        assert_null(ledger_open(folder, "d", LEAP_DAY, false, &fault));
        assert_int_equal(ftruncate(file, at), 0);
        assert_null(ledger_open(folder, "d", LEAP_DAY, false, &fault));
        assert_int_equal(pwrite(file, whole, sizeof(whole), 0), sizeof(whole));
    }
    struct totals before = totals_of("d", PERIOD_DAY, LEAP_DAY);
    assert_int_equal(ledger_repair(folder, "d", LEAP_DAY, &fault), REPAIR_NEEDLESS);
    assert_int_equal(ftruncate(file, 48), 0);
    assert_int_equal(ledger_repair(folder, "d", LEAP_DAY, &fault), REPAIR_FROM_SUMMARY);
    struct totals after = totals_of("d", PERIOD_DAY, LEAP_DAY);
    assert_memory_equal(&before, &after, sizeof(before));
    assert_int_equal(ledger_settle(&second, &(struct settlement){.cost = 1}, &fault), 0);
    assert_int_equal(totals_of("d", PERIOD_DAY, LEAP_DAY).spent, 701);
    ledger_close(ledger);
}

static void an_idle_broker_sees_that_later_entries_were_cut(void **state UNUSED)
{
    struct ledger *idle = ledger_open(folder, "e", LEAP_DAY, true, &fault);
    struct ledger *busy = ledger_open(folder, "e", LEAP_DAY, true, &fault);
    AUTO_CLOSE int file = openat(folder, "spend/e.2028-02", O_RDWR);
    struct reservation reservation;

    assert_int_equal(reserve(idle, PERIOD_DAY, 1, LEAP_DAY, &reservation), LEDGER_RESERVED);
    assert_int_equal(reserve(busy, PERIOD_DAY, 999, LEAP_DAY, &reservation), LEDGER_RESERVED);
    assert_int_equal(ftruncate(file, 48), 0);
    assert_int_equal(reserve(idle, PERIOD_DAY, 1, LEAP_DAY, &reservation), LEDGER_FAULT);
    ledger_close(idle);
    ledger_close(busy);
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
        cmocka_unit_test(free_routes),
        cmocka_unit_test(openai_usage_is_counted_in_full),
        cmocka_unit_test(an_error_before_any_output_costs_nothing),
        cmocka_unit_test(replies_past_the_shared_bound_pass_unread),
        cmocka_unit_test(no_cut_and_no_changed_byte_lifts_a_cap),
        cmocka_unit_test(an_idle_broker_sees_that_later_entries_were_cut),
        cmocka_unit_test(money_is_exact_and_rounds_up),
        cmocka_unit_test(a_budget_holds_for_its_day_or_month),
        cmocka_unit_test(a_torn_entry_loses_nothing),
        cmocka_unit_test(racing_processes_fill_a_budget_exactly),
    };

    folder = open(mkdtemp(folder_path), O_RDONLY | O_DIRECTORY);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    return nftw(folder_path, remove_one, 8, FTW_DEPTH | FTW_PHYS) || failed;
}
