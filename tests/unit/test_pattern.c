/* The sieve before the patterns: it loses no match, and spares ordinary names the comparison. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include "broker/compile/patterns.h"
#include "broker/policy/guard.h"
#include "proto/path.h"
#include "tests/unit/grants.h"
#include "tools/grant/misreading.h"

static void add_random(char *text, const char *const *parts, size_t count, unsigned *seed)
{
    for (int left = 1 + rand_r(seed) % 4; left; left--)
        text = stpcpy(text, parts[(size_t)rand_r(seed) % count]);
}

static size_t passed(const struct guards *guards, const char *path)
{
    AUTO_FREE struct sieve_key *keys = NULL;
    return sieve_pass(&guards->sieve, path, 2, &keys);
}

static void test_the_sieve_passes_every_path_that_matches(UNUSED void **state)
{
    static const char *const globs[] = {"a",    "b",    "*",     "?",    "[aA]",        "[ab]",
                                        "[!a]", "[]a]", "[a-c]", "[a[]", "[[:alpha:]]", "\\[",
                                        "\\]",  "]",    "[^b]",  "\\a",  "[\\]]",       "\xc3",
                                        "/",    "/**/", "\\*",   "[",    "/{a,b}/"};
    static const char *const letters[] = {"a", "b", "A", "c", "[", "]", "\xc3", "/a", "/b", "*"};
    static const char *const roots[] = {NULL, "/", "/a", "/b/["};
    unsigned seed = 1;
    size_t matches = 0;

    for (size_t round = 0; round < 5000; round++) {
        char glob[64], path[16] = "/";
        struct guards *guards = xcalloc(1, sizeof(*guards));
        add_random(glob, globs, COUNT(globs), &seed);
        struct pattern *pattern =
            &guards_add(guards, roots[round % 4], glob, (struct guard){.rule = ""}, false)->pattern;
        if (pattern->base.path && round % 3 == 0)
            pattern->base.real = xstrdup(round % 2 ? "/c" : "/");
        guards_index(guards);
        for (int i = 0; i < 100; i++) {
            add_random(path + 1, letters, COUNT(letters), &seed);
            if (!pattern_matches(pattern, path_clean(path), path_name(path), true))
                continue;
            matches++;
            AUTO_FREE char *below = path_join(path, "x/y");
            const struct grant *grant = &(struct grant){.guards = guards};
            if (!passed(guards, path) || guard_is_far(grant, path) || guard_is_far(grant, below))
                die("the sieve keeps %s from %s", path, glob);
        }
        guards_free(guards);
    }
    assert_true(matches > 5000);
}

static void test_a_thousand_rules_of_any_form_leave_few_to_compare(UNUSED void **state)
{
    static const char *const forms[][3] = {
        {"*secret", "*", "/p/my-secret712.txt"}, {"*.key", "", "/p/a.key712"},
        {"token", ".*", "/p/token712.c"},        {"*[kK][eE][yY]", "[!a]*", "/p/aKey712.c"},
        {"**/vault", "/*.c", "/p/vault712/a.c"}, {"vault", "/*", "/p/vault712/a"}};

    for (size_t form = 0; form < COUNT(forms); form++) {
        AUTO_GRANT struct grant *grant = grants_make("{}");
        for (int i = 0; i < 1000; i++) {
            AUTO_FREE char *glob = xformat("%s%d%s", forms[form][0], i, forms[form][1]);
            guards_add(grant->guards, "/p", glob, (struct guard){.kind = GUARD_DENY, .rule = ""},
                       false);
        }
        assert_int_equal(passed(grant->guards, "/p/secrets/keyboard712.c"), 0);
        assert_in_range(passed(grant->guards, forms[form][2]), 1, 3);
        assert_int_equal(guard_path(grant, forms[form][2], false).kind, GUARD_DENY);
    }
}

static void test_a_choice_is_whole_names_and_only_built_in(UNUSED void **state)
{
    struct pattern pattern;

    pattern_compile(&pattern, NULL, "d/{ab,c}", false);
    assert_true(pattern_matches(&pattern, "/p/d/ab", "ab", false));
    assert_true(pattern_matches(&pattern, "/p/d/c", "c", false));
    assert_false(pattern_matches(&pattern, "/p/d/a", "a", false));
    assert_false(pattern_matches(&pattern, "/p/d/ab,c", "ab,c", false));
    pattern_free(&pattern);
    assert_non_null(pattern_problem("d/{ab,c}"));
    assert_non_null(pattern_problem("\\{d}/{ab,c}"));
    assert_null(pattern_problem("d/\\{ab,c}"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_sieve_passes_every_path_that_matches),
        cmocka_unit_test(test_a_thousand_rules_of_any_form_leave_few_to_compare),
        cmocka_unit_test(test_a_choice_is_whole_names_and_only_built_in),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
