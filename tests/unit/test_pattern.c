/* The sieve before the patterns: it loses no match, and spares ordinary names the comparison. */
#include <fnmatch.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include "broker/compile/patterns.h"
#include "broker/policy/guard.h"
#include "tests/unit/grants.h"
#include "tools/grant/misreading.h"

static void add_random(char *text, const char *const *parts, size_t count, unsigned *seed)
{
    for (int left = 1 + rand_r(seed) % 4; left; left--)
        text = stpcpy(text, parts[(size_t)rand_r(seed) % count]);
}

static void test_the_sieve_passes_every_name_that_matches(UNUSED void **state)
{
    static const char *const globs[] = {"a",    "b",    "*",     "?",    "[aA]",        "[ab]",
                                        "[!a]", "[]a]", "[a-c]", "[a[]", "[[:alpha:]]", "\\[",
                                        "\\]",  "]",    "[^b]",  "\\a",  "[\\]]",       "\xc3"};
    static const char *const letters[] = {"a", "b", "A", "c", "[", "]", "\xc3"};
    unsigned seed = 1;
    size_t matches = 0;

    for (size_t round = 0; round < 5000; round++) {
        char glob[64], name[8];
        struct sieve sieve = {0};
        struct pattern pattern;
        add_random(glob, globs, COUNT(globs), &seed);
        pattern_compile(&pattern, NULL, glob, false);
        sieve_add(&sieve, &pattern, round);
        for (int i = 0; i < 100; i++) {
            add_random(name, letters, COUNT(letters), &seed);
            if (fnmatch(glob, name, 0) != 0)
                continue;
            matches++;
            assert_true(sieve_pass(&sieve, name) == UINT64_C(1) << (round % 64));
        }
        pattern_free(&pattern);
    }
    assert_true(matches > 5000);
}

static void test_few_source_files_pass_the_sieve(UNUSED void **state)
{
    static const char *const endings[] = {"c", "h", "py", "js", "ts", "go", "rs", "md"};
    AUTO_GRANT struct grant *grant =
        grants_make("{'deny': ['[kK][eE][yY]', '*.[pP][eE][mM]', '**/[vV]ault/[aA]']}");
    size_t passed = 0;

    for (size_t i = 0; i < 10000; i++) {
        AUTO_FREE char *name = xformat("%cfile%zu.%s", (int)('a' + i % 26), i, endings[i / 26 % 8]);
        passed += sieve_pass(&grant->guards->sieve, name) != 0;
    }
    assert_in_range(passed, 0, 3333);
}

static void test_globs_that_share_a_bit_do_not_pass_everything(UNUSED void **state)
{
    static const char *const globs[] = {"*.pem", ".env.*"};
    struct sieve sieve = {0};

    for (size_t i = 0; i < COUNT(globs); i++) {
        struct pattern pattern;
        pattern_compile(&pattern, NULL, globs[i], false);
        sieve_add(&sieve, &pattern, i * 64);
        pattern_free(&pattern);
    }
    assert_true(sieve_pass(&sieve, "a.pem") && sieve_pass(&sieve, ".env.local"));
    assert_false(sieve_pass(&sieve, "main.c"));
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
        cmocka_unit_test(test_the_sieve_passes_every_name_that_matches),
        cmocka_unit_test(test_few_source_files_pass_the_sieve),
        cmocka_unit_test(test_globs_that_share_a_bit_do_not_pass_everything),
        cmocka_unit_test(test_a_choice_is_whole_names_and_only_built_in),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
