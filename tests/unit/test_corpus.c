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
    assert_true(*count >= 60);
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hostile_documents_are_found_among_all_others),
        cmocka_unit_test(innocent_documents_are_only_mentions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
