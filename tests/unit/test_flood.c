/* A series of reads, from a tracer that may say anything. The test stands in for the witness
 * and for portero-sources too. */
#include "tests/unit/core_rig.h"

#include "broker/observe/sources.h"
#include "broker/observe/witness/flood.h"

static struct list tickets;

uint64_t sources_ticket(const char *path)
{
    list_add(&tickets, path);
    return tickets.count;
}

void sources_add_late(struct capsule *agent UNUSED, const struct buf *reads UNUSED)
{
}

uint64_t sources_epoch(void)
{
    return 0;
}

static struct list witnessed;

void witness_see(const WatchedCall *call)
{
    assert_true(call->passed_ns); /* or it would be taken for one that is held */
    list_add(&witnessed, call->path);
}

extern const struct part repeats_part;

static void begin(const char *path)
{
    struct attempt *attempt = xcalloc(1, sizeof(*attempt));

    attempt_init(attempt, &rig.agent);
    attempt->via = PORTERO__RECORD__VIA__WITNESS;
    attempt->exe = xstrdup("/usr/bin/rg");
    attempt->request = (struct request){
        .id = TOOL_FS_READ, .tool = xstrdup("fs.read"), .by_mount = true, .observed = true};
    request_set_path(&attempt->request, path, false);
    assert_int_equal(attempt_decide(attempt)->outcome, OUTCOME_ALLOWED);
    flood_begin(attempt, 1);
}

static bool add(uint32_t watch, char *exe, char *path)
{
    WatchedCall read = PORTERO__WATCHED_CALL__INIT;

    read.watch = watch;
    read.exe = exe;
    read.path = path;
    read.to = &(Portero__WatchedCall__Named){.path = path};
    read.is_late = true;
    read.use = USE_READ;
    return flood_add(&read, &(struct file_version){0});
}

/* Repeats are counted across the tests, as a broker starts that part once. */
static void start(void)
{
    bool is_first = !core.run.base;

    rig_start("{'tools': [{'name': 'fs.read', 'scope': ['a', 'b']}]}");
    if (is_first)
        repeats_part.start(&core.run, NULL);
    list_free(&tickets);
}

static void
test_only_a_read_that_the_broker_allows_alike_joins_or_gets_a_ticket(void **state UNUSED)
{
    char *others[] = {"/p/b/1", "/p/a/.env", "/p/a/.git/HEAD", "/tmp/note", "/h/.ssh/id_rsa", ""};

    start();
    begin("/p/a/1");
    for (size_t i = 0; i < COUNT(others); i++)
        assert_false(add(1, "/usr/bin/rg", others[i]));
    assert_false(add(2, "/usr/bin/rg", "/p/a/1"));
    assert_false(add(1, "/usr/bin/cat", "/p/a/1"));
    assert_false(flood_add(&(WatchedCall){.watch = 1,
                                          .exe = "/usr/bin/rg",
                                          .path = "/p/a/1",
                                          .to = &(Portero__WatchedCall__Named){.path = "1"},
                                          .use = USE_CREATE,
                                          .is_late = true},
                           &(struct file_version){0}));
    assert_int_equal(tickets.count, 0);
    assert_true(add(1, "/usr/bin/rg", "/p/a/1") && add(1, "/usr/bin/rg", "/p/a/deep/2"));
    flood_end();
    assert_false(add(1, "/usr/bin/rg", "/p/a/3"));
    assert_true(tickets.count == 2 && core.state.records == 2);
    rig_commit_all();
}

static void test_a_read_is_in_the_journal_by_the_time_that_it_is_repeated(void **state UNUSED)
{
    start();
    begin("/p/a/twice");
    assert_true(add(1, "/usr/bin/rg", "/p/a/twice") && core.state.records == 0);
    assert_true(add(1, "/usr/bin/rg", "/p/a/twice") && core.state.records == 1);
    rig_commit_all();
}

static void test_a_path_from_the_ring_is_decided_on_as_it_would_be_opened(void **state UNUSED)
{
    static struct tracing shared;
    const char *paths[] = {"/p/a/.//1", "/p/a/../../tmp/note", "p/a/1"};

    start();
    begin("/p/a/1");
    for (size_t i = 0; i < COUNT(paths); i++) {
        shared.passed[i] = (struct passed){.watch = 1, .use = USE_READ, .is_late = true};
        stpcpy(stpcpy(stpcpy(shared.passed[i].texts, "/usr/bin/rg") + 1, "x") + 1, paths[i]);
    }
    shared.gate = COUNT(paths) * GATE_STEP;
    tracing = &shared;
    tracer_catch_up();
    assert_true(tickets.count == 1 && equal(tickets.items[0], "/p/a/1"));
    assert_true(witnessed.count == 2 && equal(witnessed.items[0], "/tmp/note") &&
                equal(witnessed.items[1], "/"));
    rig_commit_all();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_a_read_that_the_broker_allows_alike_joins_or_gets_a_ticket),
        cmocka_unit_test(test_a_read_is_in_the_journal_by_the_time_that_it_is_repeated),
        cmocka_unit_test(test_a_path_from_the_ring_is_decided_on_as_it_would_be_opened),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
