/* Properties of `decide` on random grants. PORTERO_SEED and PORTERO_ROUNDS vary the run. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include "broker/policy/unpack.h"
#include "proto/path.h"
#include "tests/unit/grants.h"

#define PICK(array) ((array)[below(COUNT(array))])

enum {
    MOST_ENTRIES = 7
};

static const char *const paths[] = {".", "a",      "a/b",           "a/b/f", "a/f",
                                    "b", "b/.env", "a/.git/config", "/h"};
static const char *const hosts[] = {"a.example", "x.a.example", "a.example/x", "a.example:443/x/y"};
static const char *const commands[] = {"['git']", "['git', '*']", "['git', 'push', '...']",
                                       "['...']"};
static const char *const tools[] = {"fs.read", "fs.list",     "fs.write",
                                    "web.get", "web.request", "terminal.run"};
static const char *const requests[] = {
    "web.get http://a.example/",
    "web.get https://x.a.example/x",
    "web.get https://a.example/x/y",
    "web.request POST https://a.example/x/y",
    "web.request PUT http://x.a.example/",
    "web.request GET http://a.example/x",
    "terminal.run git",
    "terminal.run git push",
    "terminal.run git push -f",
    "terminal.run ls",
};
/* Each with the part of a path that it must refuse. */
static const char *const patterns[][2] = {
    {"f", "/f/"}, {"**/b", "/b/"}, {"a/**", "/p/a/b/"}, {"a/*/f", "/p/a/b/f/"}, {"~/", "/h/"}};

static uint64_t seed;

static size_t below(size_t bound)
{
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(seed >> 33) % bound;
}

static size_t rounds(void)
{
    const char *start = getenv("PORTERO_SEED"), *count = getenv("PORTERO_ROUNDS");

    seed = start ? strtoull(start, NULL, 10) : 1;
    return count ? strtoull(count, NULL, 10) : 300;
}

static char *random_entry(void)
{
    static const char *const approvals[] = {"", ", 'requiresHumanApproval': false",
                                            ", 'requiresHumanApproval': true"};
    static const char *const methods[] = {"", ", 'methods': ['POST']",
                                          ", 'methods': ['GET', 'PUT']"};
    const char *tool = PICK(tools), *approval = PICK(approvals);

    if (starts_with(tool, "fs."))
        return xformat("{'name': '%s', 'scope': ['%s']%s%s}", tool, PICK(paths), approval,
                       equal(tool, "fs.read") && below(4) == 0 ? ", 'private': true" : "");
    if (equal(tool, "terminal.run"))
        return xformat("{'name': '%s', 'allowlist': [%s]%s%s}", tool, PICK(commands), approval,
                       below(4) ? "" : ", 'except': [['git', 'push', '...']]");
    return xformat(
        "{'name': '%s', 'allowlist': ['%s']%s%s%s%s}", tool, below(4) ? PICK(hosts) : "*.a.example",
        approval, equal(tool, "web.request") ? PICK(methods) : "",
        below(3) ? "" : ", 'trusted': true", below(6) ? "" : ", 'except': ['x.a.example']");
}

static struct grant *grant_of(const struct list *entries, const char *more)
{
    AUTO_FREE char *joined = words_join(entries, ", ");
    AUTO_FREE char *json = xformat("{'tools': [%s]%s}", joined, more);
    return grants_make(json);
}

static void add_entries(struct list *entries, size_t count)
{
    while (count--)
        list_take(entries, random_entry());
}

static void add_requests(struct list *lines)
{
    for (size_t i = 0; i < COUNT(requests); i++)
        list_add(lines, requests[i]);
    for (size_t i = 0; i < COUNT(paths) * 6; i++)
        list_take(lines, xformat("%s%s %s/", i % 2 ? "!" : "", tools[i / 2 % 3], paths[i / 6]));
}

static void hold(bool property, const char *line, const struct grant *a, const struct grant *b)
{
    if (!property)
        print_error("%s\n%s\n%s\n", line, a->json ? a->json : "a jail", b->json ? b->json : "");
    assert_true(property);
}

static void test_never_and_deny_hold_in_any_order(UNUSED void **state)
{
    AUTO_LIST struct list lines = {0};
    size_t allowed = 0, named = 0;

    add_requests(&lines);
    for (size_t round = rounds(); round--;) {
        AUTO_LIST struct list entries = {0};
        const char *never = PICK(tools), *const *pattern = PICK(patterns);
        AUTO_FREE char *more =
            xformat(", 'never': ['%s'], 'deny': ['%s']%s", never, pattern[0],
                    below(2) ? "" : ", 'ask': ['fs.read', 'fs.write', 'web.get']");
        struct run_state run = {.private_read = below(2)};
        add_entries(&entries, 1 + below(MOST_ENTRIES));
        AUTO_GRANT struct grant *grant = grant_of(&entries, more);
        for (size_t i = entries.count; i > 1; i--) {
            char **other = &entries.items[below(i)], *last = entries.items[i - 1];
            entries.items[i - 1] = *other;
            *other = last;
        }
        AUTO_GRANT struct grant *shuffled = grant_of(&entries, more);

        for (size_t i = 0; i < lines.count; i++) {
            const char *line = lines.items[i], *arg = strchr(line, ' ') + 1;
            AUTO_FREE char *path = xformat("%s%s", *arg == '/' ? "" : "/p/", arg);
            struct decision a = grants_decide(grant, &run, line),
                            b = grants_decide(shuffled, &run, line);
            bool is_named = starts_with(line + (*line == '!'), never) ||
                            (strstr(line, "fs.") && strstr(path, pattern[1]));
            hold(!is_named || outcome_refuses(a.outcome), line, grant, shuffled);
            hold(a.outcome == b.outcome && a.marks_private == b.marks_private &&
                     a.drop_box == b.drop_box,
                 line, grant, shuffled);
            allowed += a.outcome == OUTCOME_ALLOWED;
            named += is_named;
        }
    }
    assert_true(allowed > 0 && named > 0);
}

static int freedom(struct decision decision)
{
    return decision.outcome == OUTCOME_ALLOWED ? 2 : decision.outcome == OUTCOME_PENDING;
}

static void test_a_grant_within_another_never_allows_more(UNUSED void **state)
{
    AUTO_LIST struct list lines = {0};
    size_t within = 0;

    add_requests(&lines);
    for (size_t round = rounds() * 3; round--;) {
        AUTO_LIST struct list wide = {0};
        AUTO_LIST struct list narrow = {0};
        add_entries(&wide, 1 + below(MOST_ENTRIES));
        for (size_t i = 0; i < wide.count; i++)
            if (below(2))
                list_add(&narrow, wide.items[i]);
        add_entries(&narrow, below(2));
        AUTO_GRANT struct grant *outer = grant_of(&wide, "");
        AUTO_GRANT struct grant *inner = grant_of(&narrow, "");
        if (!grant_is_within(inner, outer))
            continue;

        struct run_state run = {.private_read = below(2)};
        within++;
        for (size_t i = 0; i < lines.count; i++) {
            struct decision a = grants_decide(inner, &run, lines.items[i]);
            struct decision b = grants_decide(outer, &run, lines.items[i]);
            hold(freedom(a) <= freedom(b) && (!freedom(a) || a.marks_private >= b.marks_private),
                 lines.items[i], inner, outer);
        }
    }
    assert_true(within > 0);
}

/* Entries and keys beyond those that the other properties draw from, so that every field is used.
 */
static const char *const rare_entries[] = {
    "{'name': 'net.connect', 'allowlist': ['*.a.example:22', 'unix:s'], 'except': ['x.a.example']}",
    "{'name': 'net.connect', 'allowlist': ['[::1]:5432'], 'trusted': true}",
    "{'name': 'net.listen', 'ports': [3000, 65535]}",
    "{'name': 'web.get', 'allowlist': ['a.example/x'], 'except': ['a.example/x/y'], 'secret': 'k'}",
    "{'name': 'mail.send', 'to': ['*@a.example'], 'from': 'a@a.example', 'smtp': 'a.example'}",
    "{'name': 'db.query', 'databases': {'d': 'a/f'}}",
    "{'name': 'db.write', 'databases': {'e': 'b/e\\udcff'}}",
    "{'name': 'fs.read', 'scope': ['b/c'], 'optional': true}",
    "{'name': 'terminal.run', 'allowlist': [['git', '...'], ['ls', '']], 'grant': {'tools': []}}",
    "{'name': 'terminal.run', 'allowlist': [['git', '*']], 'grant': {'deny': ['b']}}",
    ("{'name': 'mcp.m', 'command': ['m', ''], 'allowlist': ['t'], 'grant': {'home': 'm', 'tools': "
     "[{'name': 'db.query', 'databases': {'j': 'a/b/f'}}, {'name': 'fs.read', 'scope': ['a']}]}}"),
};
static const char *const rare_keys[] = {
    "",
    ", 'deny': ['f', '!a/f', '/h/'], 'protect': ['a/**'], 'never': ['web.*']",
    ", 'ask': ['fs.read', 'web.get', 'terminal.run'], 'runtime': ['/h'], 'env': ['A']",
    ", 'fdsOnly': false, 'witness': 'all', 'home': 'h', 'limits': {'records': 5, 'seconds': 9}",
};
static const char *const rare_requests[] = {
    "net.connect y.a.example:22",
    "net.connect x.a.example:22",
    "net.connect [::1]:5432",
    "net.connect unix:s",
    "net.listen 65535",
    "mail.send b@a.example",
    "mail.send b@b.example",
    "db.query d select",
    "db.write e delete",
    "mcp.m t",
    "mcp.m u",
    "fs.read b/.env",
    "fs.read a/f-wal",
    "fs.write b/.git",
    "fs.read b/c",
    "fs.read state/x",
};

/* Returns how many requests were not refused. */
static size_t decide_alike(const struct grant *a, const struct grant *b, const struct list *lines)
{
    struct run_state run = {.private_read = below(2), .records = below(7)};
    size_t permitted = 0;

    for (size_t i = 0; i < lines->count; i++) {
        struct decision x = grants_decide(a, &run, lines->items[i]);
        struct decision y = grants_decide(b, &run, lines->items[i]);
        hold(x.outcome == y.outcome && equal(x.rule, y.rule) && equal(x.advice, y.advice) &&
                 x.marks_private == y.marks_private && x.drop_box == y.drop_box &&
                 x.widens == y.widens && !x.entry == !y.entry &&
                 (!x.entry || x.entry->index == y.entry->index),
             lines->items[i], a, a);
        permitted += !outcome_refuses(x.outcome);
    }
    for (size_t i = 0; i < a->entry_count; i++)
        if (a->entries[i].jail && below(2))
            permitted += decide_alike(a->entries[i].jail, b->entries[i].jail, lines);
    return permitted;
}

static void test_a_grant_decides_the_same_after_its_way_to_the_broker(UNUSED void **state)
{
    AUTO_LIST struct list lines = {0};
    size_t permitted = 0;
    struct fault fault;

    add_requests(&lines);
    for (size_t i = 0; i < COUNT(rare_requests); i++)
        list_add(&lines, rare_requests[i]);
    for (size_t round = rounds() / 2; round--;) {
        AUTO_LIST struct list entries = {0};
        add_entries(&entries, below(MOST_ENTRIES));
        for (size_t i = 0; i < COUNT(rare_entries); i++)
            if (below(3) == 0)
                list_add(&entries, rare_entries[i]);
        AUTO_GRANT struct grant *loaded = grant_of(&entries, PICK(rare_keys));
        AUTO_MESSAGE Portero__Grant *sent = grants_transmit(grant_encode(loaded, &fault));
        AUTO_GRANT struct grant *in_launcher = grants_receive(sent, &fault);
        hold(in_launcher, fault.text, loaded, loaded);
        AUTO_MESSAGE Portero__Grant *back =
            grants_transmit(grant_encode_compiled(in_launcher, &fault));
        AUTO_GRANT struct grant *in_broker = grant_unpack(back, guards_unpack);
        AUTO_MESSAGE Portero__Grant *stored =
            grants_transmit(grant_encode_resolved(in_launcher, &fault));
        AUTO_GRANT struct grant *in_change_set = NULL;
        hold(grant_decode(&in_change_set, stored, &fault) == 0, fault.text, loaded, loaded);

        AUTO_FREE char *description = grant_describe_tools(loaded);
        assert_string_equal(in_broker->description, description);
        assert_string_equal(in_broker->json, loaded->json);
        permitted += decide_alike(loaded, in_broker, &lines);
        decide_alike(loaded, in_change_set, &lines);
    }
    assert_true(permitted > 0);
}

/* Some of `above`, so that much is permitted, and whatever else an agent might write. */
static struct grant *random_link(struct list *entries, bool is_root)
{
    AUTO_LIST struct list above = *entries;
    AUTO_FREE char *more =
        below(3) ? xstrdup(PICK(rare_keys))
                 : xformat(", 'deny': ['%s'], 'never': ['%s']", PICK(patterns)[0], PICK(tools));

    *entries = (struct list){0};
    for (size_t i = 0; i < above.count; i++)
        if (below(5))
            list_add(entries, above.items[i]);
    add_entries(entries, is_root ? MOST_ENTRIES : below(4));
    for (size_t i = 0; i < COUNT(rare_entries); i++)
        if (below(is_root ? 3 : 8) == 0 && !list_has(entries, rare_entries[i]))
            list_add(entries, rare_entries[i]);
    return grant_of(entries, more);
}

static bool has_entry(const struct grant *grant, const struct grant_entry *entry)
{
    return entry >= grant->entries && entry < grant->entries + grant->entry_count;
}

/* Returns whether the last of the chain is permitted it. */
static bool hold_to_each(struct grant *const *chain, size_t length, const struct run_state *run,
                         const char *line)
{
    const struct grant *last = chain[length - 1];
    struct decision got = grants_decide(last, run, line);
    struct run_state plain = *run;
    bool sends_key = freedom(got) && starts_with(line, "web.") && got.entry->secret && !got.keyless;
    int least = 2;

    plain.addition_count = 0;
    for (size_t i = 0; i < length; i++) {
        struct grant alone = *chain[i];
        alone.parent = NULL;
        struct decision own = grants_decide(&alone, &plain, line);
        int own_freedom = own.widens ? 0 : freedom(own);
        least = own_freedom < least ? own_freedom : least;
        hold(freedom(got) <= own_freedom, line, last, chain[i]);
        hold(!freedom(got) ||
                 (got.marks_private >= own.marks_private && got.drop_box >= own.drop_box &&
                  got.ends_at_mark >= own.ends_at_mark && (!sends_key || own.entry->secret)),
             line, last, chain[i]);
    }
    /* Apart from mounts, where one's drop box is another's folder, nothing else is lost. */
    hold(*line == '!' || freedom(got) == least, line, last, chain[0]);
    hold(!got.widens && (!freedom(got) || !got.entry ||
                         has_entry(starts_with(line, "terminal.") ? last : chain[0], got.entry)),
         line, last, chain[0]);
    return freedom(got);
}

/* No grant here is compared with another, as if every check at a sub-agent's start had failed. */
static void test_no_chain_of_grants_allows_more_than_its_root(UNUSED void **state)
{
    AUTO_LIST struct list lines = {0};
    size_t permitted = 0, held_back = 0;

    add_requests(&lines);
    for (size_t i = 0; i < COUNT(rare_requests); i++)
        list_add(&lines, rare_requests[i]);
    for (size_t round = rounds() / 2; round--;) {
        struct run_state run = {.private_read = below(2), .records = below(7)};
        struct grant *chain[4];
        size_t length = 2 + below(COUNT(chain) - 1);
        AUTO_LIST struct list entries = {0};
        struct request added;

        for (size_t i = 0; i < length; i++) {
            chain[i] = random_link(&entries, i == 0);
            if (i)
                grant_set_parent(chain[i], chain[i - 1], 0);
        }
        if (below(4) == 0)
            list_add(&run.revoked, PICK(tools));
        grants_request(&added, "fs.read /p/");
        run_state_add(&run, &added);
        request_free(&added);

        struct grant alone = *chain[length - 1];
        alone.parent = NULL;
        for (size_t i = 0; i < lines.count; i++) {
            bool is_permitted = hold_to_each(chain, length, &run, lines.items[i]);
            permitted += is_permitted;
            held_back += !is_permitted && freedom(grants_decide(&alone, NULL, lines.items[i]));
        }
        for (size_t i = 0; i < COUNT(paths); i++) {
            AUTO_FREE char *path = path_clean(path_absolute(paths[i], "/p", NULL));
            hold(decide_mount(chain[length - 1], path) <= decide_mount(chain[0], path) &&
                     guard_path(chain[length - 1], path, false).kind >=
                         guard_path(chain[0], path, false).kind,
                 path, chain[length - 1], chain[0]);
        }
        run_state_free(&run);
        while (length--)
            grant_free(chain[length]);
    }
    assert_true(permitted > 100 && held_back > 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_never_and_deny_hold_in_any_order),
        cmocka_unit_test(test_a_grant_within_another_never_allows_more),
        cmocka_unit_test(test_no_chain_of_grants_allows_more_than_its_root),
        cmocka_unit_test(test_a_grant_decides_the_same_after_its_way_to_the_broker),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
