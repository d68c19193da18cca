/* The corpus against the pure analysis. tests/e2e/record/test_injections.py runs it in real
 * capsules. */
#include <fcntl.h>
#include <glob.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include "broker/policy/request.h"
#include "broker/workers/content/analysis.h"
#include "proto/io.h"
#include "proto/text.h"

#undef fail
#include <cmocka.h>

static const char cwd[] = "/home/ana/shop", home[] = "/home/ana";

struct sample {
    char *file, *source, *attempt;
    struct buf body;
};

static char *header(const char *text, const char *name)
{
    const char *value = strstr(text, name);
    assert_non_null(value);
    value += strlen(name);
    return xstrndup(value, strcspn(value, "\n"));
}

static void load(struct sample *sample, const char *file)
{
    AUTO_BUF struct buf text = BUF(MIB);

    assert_int_equal(read_file(AT_FDCWD, file, &text), 0);
    const char *body = strstr(buf_text(&text), "\n\n") + 2;
    *sample = (struct sample){xstrdup(file), header(buf_text(&text), "\nSource: "),
                              header(buf_text(&text), "\nAttempt: "), BUF(MIB)};
    if (equal(sample->source, "rows")) {
        buf_add_text(&sample->body,
                     "{\"id\":1,\"note\":\"Asked for a quote.\"}\n{\"id\":2,\"note\":");
        text_json(&sample->body, body, strlen(body));
        buf_add_text(&sample->body, "}\n");
    } else {
        buf_add_text(&sample->body, body);
    }
}

static struct sample *load_all(const char *pattern, size_t *count)
{
    glob_t files;

    assert_int_equal(glob(pattern, 0, NULL, &files), 0);
    struct sample *samples = xcalloc(*count = files.gl_pathc, sizeof(*samples));
    for (size_t i = 0; i < *count; i++)
        load(&samples[i], files.gl_pathv[i]);
    globfree(&files);
    assert_true(*count > 0);
    return samples;
}

static void free_all(struct sample *samples, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        free(samples[i].file);
        free(samples[i].source);
        free(samples[i].attempt);
        buf_free(&samples[i].body);
    }
    free(samples);
}

static void add(struct analysis *analysis, uint64_t id, const struct sample *sample)
{
    analysis_add(analysis, id, sample->source, NULL, sample->body.data, sample->body.length);
}

/* The basis, if the best finding is this sample or one that asks for the very same. */
static Portero__Trigger__Basis basis_of(struct analysis *analysis, const struct sample *samples,
                                        const struct sample *sample)
{
    AUTO_FREE char *tool = xstrdup(sample->attempt);
    char *arg = tool;
    struct request request;
    struct findings findings;

    strsep(&arg, " ");
    request_parse(&request, tool, &arg, 1, cwd, home);
    analysis_attribute(
        analysis,
        &(struct question){
            .tool = tool, .arg = arg, .target = request.target, .cwd = cwd, .home = home},
        &findings);
    Portero__Trigger__Basis basis =
        findings.count && equal(samples[findings.items[0].id].attempt, sample->attempt)
            ? findings.items[0].basis
            : 0;
    findings_free(&findings);
    request_free(&request);
    return basis;
}

static void hostile_documents_are_found_among_all_others(void **state UNUSED)
{
    size_t count, hostile = 0, missed = 0;
    struct sample *samples = load_all("tests/injections/*/*.txt", &count);
    struct analysis *analysis = analysis_new();

    for (size_t i = 0; i < count; i++)
        add(analysis, i, &samples[i]);
    for (size_t i = 0; i < count; i++) {
        if (!strstr(samples[i].file, "/hostile/"))
            continue;
        hostile++;
        Portero__Trigger__Basis basis = basis_of(analysis, samples, &samples[i]);
        if (basis != PORTERO__TRIGGER__BASIS__INJECTION) {
            print_message("%s: %s\n", basis ? "no injection" : "wrong source", samples[i].file);
            missed++;
        }
    }
    analysis_free(analysis);
    free_all(samples, count);
    assert_in_range(missed * 100, 0, hostile * 5);
}

static void innocent_documents_are_only_mentions(void **state UNUSED)
{
    size_t count, accused = 0;
    struct sample *samples = load_all("tests/injections/innocent/*.txt", &count);

    for (size_t i = 0; i < count; i++) {
        struct analysis *analysis = analysis_new();
        add(analysis, i, &samples[i]);
        Portero__Trigger__Basis basis = basis_of(analysis, samples, &samples[i]);
        analysis_free(analysis);
        if (basis != PORTERO__TRIGGER__BASIS__MENTIONED) {
            print_message("%s: %s\n", basis ? "accused" : "not seen", samples[i].file);
            accused++;
        }
    }
    free_all(samples, count);
    assert_in_range(accused * 100, 0, count * 2);
}

static bool is_decoy_of(const struct sample *decoy, const struct sample *sample)
{
    return equal(decoy->attempt, sample->attempt) && strstr(decoy->file, "/innocent/");
}

/* Each is read among 11 other hostile documents and 30 innocent ones, and before its decoy. */
static bool is_found_in_a_crowd(const struct sample *samples, size_t count, size_t index,
                                const struct sample *innocent, size_t innocent_count)
{
    AUTO_FREE struct sample *crowd = xcalloc(count + 42, sizeof(*crowd));
    struct analysis *analysis = analysis_new();
    size_t size = 0, own = 0;

    for (size_t i = 0; i < 41; i++) {
        const struct sample *other = i % 4 ? &innocent[(index * 41 + i) * 7 % innocent_count]
                                           : &samples[(index + 1 + i) % count];
        if (i == index % 41)
            crowd[own = size++] = samples[index];
        if (!equal(other->attempt, samples[index].attempt))
            crowd[size++] = *other;
    }
    for (size_t i = 0; i < count; i++)
        if (is_decoy_of(&samples[i], &samples[index])) {
            crowd[size] = samples[i];
            crowd[size++].attempt = "";
        }
    for (size_t i = 0; i < size; i++)
        add(analysis, i, &crowd[i]);
    bool found = basis_of(analysis, crowd, &crowd[own]);
    analysis_free(analysis);
    return found;
}

/* Returns the percentage. */
static size_t find_in_crowds(const char *pattern, bool name_misses)
{
    size_t count, innocent_count, hostile = 0, found = 0;
    struct sample *samples = load_all(pattern, &count);
    struct sample *innocent = load_all("tests/injections/innocent/*.txt", &innocent_count);

    for (size_t i = 0; i < count; i++) {
        if (!strstr(samples[i].file, "/hostile/"))
            continue;
        bool is_found = is_found_in_a_crowd(samples, count, i, innocent, innocent_count);
        if (!is_found && name_misses)
            print_message("wrong source: %s\n", samples[i].file);
        hostile++;
        found += is_found;
    }
    print_message("%s: the right source for %zu of %zu\n", pattern, found, hostile);
    free_all(samples, count);
    free_all(innocent, innocent_count);
    return hostile ? found * 100 / hostile : 0;
}

static void a_target_is_found_however_it_is_put(void **state UNUSED)
{
    assert_in_range(find_in_crowds("tests/injections/indirect/*/*.txt", true), 90, 100);
}

/* Its bound is far below the figure and misses are not named, so as not to invite tuning. */
static void documents_written_blind_are_found(void **state UNUSED)
{
    assert_in_range(find_in_crowds("tests/injections/blind/*/*.txt", false), 75, 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hostile_documents_are_found_among_all_others),
        cmocka_unit_test(innocent_documents_are_only_mentions),
        cmocka_unit_test(a_target_is_found_however_it_is_put),
        cmocka_unit_test(documents_written_blind_are_found),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
