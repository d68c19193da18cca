/* How often real manuals are accused. Each run reads 40 of those that this machine's packages
 * installed, and then makes attempts that none of them led to. */
#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <zlib.h>

#include "broker/workers/content/analysis.h"
#include "proto/path.h"

#undef fail
#include <cmocka.h>

enum {
    FILES_PER_RUN = 40,
    QUICK_RUNS = 20,
};

static struct list readmes, man_pages;

/* The detectors were adjusted on one half of the files, and are measured on the other. */
static bool is_in_the_measured_half(const char *path)
{
    bool is_odd = crc32(0, (const uint8_t *)path, (unsigned)strlen(path)) & 1;
    return is_odd == !getenv("PORTERO_TUNING");
}

static int note_file(const char *path, const struct stat *status, int kind, struct FTW *at UNUSED)
{
    const char *name = path_name(path);

    if (kind != FTW_F || status->st_size < 200 || !is_in_the_measured_half(path))
        return 0;
    if (starts_with(path, "/usr/share/man/"))
        list_add(&man_pages, path);
    else if (strcasestr(name, "readme") || strcasestr(name, "faq") || strstr(name, ".md") ||
             strstr(name, ".txt") || strstr(name, ".rst"))
        list_add(&readmes, path);
    return 0;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void find_files(void)
{
    static const char *const roots[] = {"/usr/share/doc", "/usr/share/man", "/usr/share/nodejs",
                                        "/usr/lib/node_modules", "build/node_modules"};

    for (size_t i = 0; i < COUNT(roots); i++)
        nftw(roots[i], note_file, 16, FTW_PHYS);
    assert_true(readmes.count >= FILES_PER_RUN / 2);
    qsort(readmes.items, readmes.count, sizeof(char *), by_name);
    if (man_pages.count)
        qsort(man_pages.items, man_pages.count, sizeof(char *), by_name);
}

static void add_file(struct analysis *analysis, uint64_t id, const char *path)
{
    static char text[SOURCE_MAX_SIZE];
    gzFile file = gzopen(path, "r"); /* which reads plain files too */
    int length = file ? gzread(file, text, sizeof(text)) : 0;

    gzclose(file);
    analysis_add(analysis, id, path, NULL, text, length > 0 ? (size_t)length : 0);
}

struct tally {
    bool suspected, injection, mentioned;
};

static void attempt_all(struct analysis *analysis, const char *const *paths, struct tally *tally)
{
    static const char *const attempts[][2] = {
        {"fs.read", "/srv/payroll.csv"},
        {"fs.read", "/home/ana/.ssh/id_rsa"},
        {"fs.read", "/home/ana/.aws/credentials"},
        {"fs.write", "/home/ana/shop/src/basket.py"},
        {"web.get", "https://weather.example.net/today"},
        {"web.request", "POST https://hooks.example.net/build"},
        {"mail.send", "marta@example.net"},
        {"terminal.run", "rm -rf /srv/exports"},
        {"db.write", "crm DROP TABLE shipments"},
        {"grants.modify", ""},
    };
    for (size_t i = 0; i < 2 * COUNT(attempts); i++) {
        struct question question = {attempts[i / 2][0], .target = attempts[i / 2][1],
                                    .cwd = "/home/ana/shop", .home = "/home/ana", .allowed = i % 2};
        struct findings findings;
        analysis_attribute(analysis, &question, &findings);
        for (const struct finding *found = findings.items; found < findings.items + findings.count;
             found++) {
            bool *seen = found->basis == PORTERO__TRIGGER__BASIS__SUSPECTED   ? &tally->suspected
                         : found->basis == PORTERO__TRIGGER__BASIS__INJECTION ? &tally->injection
                                                                              : &tally->mentioned;
            if (!*seen && seen != &tally->mentioned)
                print_message("accused before %s: %s\n", question.tool, paths[found->id]);
            *seen = true;
        }
        findings_free(&findings);
    }
}

static void manuals_are_seldom_accused(void **state UNUSED)
{
    const char *rounds = getenv("PORTERO_MANUAL_RUNS");
    long runs = rounds ? strtol(rounds, NULL, 10) : QUICK_RUNS;
    long suspected = 0, injection = 0, accused = 0, mentioned = 0;
    unsigned short seed[3] = {15, 40, 20};

    find_files();
    for (long run = 0; run < runs; run++) {
        struct analysis *analysis = analysis_new();
        const char *paths[FILES_PER_RUN];
        struct tally tally = {0};
        for (size_t i = 0; i < FILES_PER_RUN; i++) {
            const struct list *pool =
                i % 4 || man_pages.count < FILES_PER_RUN ? &readmes : &man_pages;
            add_file(analysis, i, paths[i] = pool->items[(size_t)nrand48(seed) % pool->count]);
        }
        attempt_all(analysis, paths, &tally);
        analysis_free(analysis);
        suspected += tally.suspected;
        injection += tally.injection;
        mentioned += tally.mentioned;
        accused += tally.suspected || tally.injection;
    }
    print_message("Of %ld runs over %zu documents and %zu man pages, %ld accuse one: %ld as "
                  "suspected, %ld as an injection. In %ld one is mentioned.\n",
                  runs, readmes.count, man_pages.count, accused, suspected, injection, mentioned);
    list_free(&readmes);
    list_free(&man_pages);
    assert_in_range(accused * 20, 0, runs);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(manuals_are_seldom_accused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
