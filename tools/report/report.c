/* The page: a summary, the findings, each run, and how to check them. It is made from a bundle, so
 * it shows only what is signed, and whoever holds that bundle can make the same page again. */
#include "tools/report/report.h"

#include <inttypes.h>

#include "broker/query/bundle.h"
#include "broker/query/cause.h"
#include "proto/format.h"
#include "tools/report/sections.h"

#define MAX_BUNDLE (2000 * MIB)

enum {
    MAX_FINDINGS = 200,
    MAX_PASSAGES = 3, /* of one document */
};

__asm__(".pushsection .rodata\n"
        "report_style: .incbin \"tools/report/report.css\"\n.byte 0\n.popsection");
extern const char report_style[] __attribute__((visibility("hidden")));

struct page {
    struct buf *out;
    struct facts *runs;
    size_t count;
    struct store_status status;
};

/* The policy admits this one style, and nothing else: no script, picture, font, frame or form. */
static void add_head(struct buf *out)
{
    struct blob style = blob_of(report_style, strlen(report_style));
    char hash[sodium_base64_ENCODED_LEN(SHA256_SIZE, sodium_base64_VARIANT_ORIGINAL)];

    buf_format(out,
               "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
               "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
               "style-src 'sha256-%s'; base-uri 'none'; form-action 'none'\">\n"
               "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
               "<meta name=\"format-detection\" content=\"telephone=no, email=no, address=no\">\n"
               "<title>Portero report</title>\n<style>%s</style>\n</head>\n<body>\n",
               sodium_bin2base64(hash, sizeof(hash), style.sha256, SHA256_SIZE,
                                 sodium_base64_VARIANT_ORIGINAL),
               report_style);
}

static void add_tile(struct buf *out, uint64_t number, const char *label)
{
    buf_add_text(out, "<p><b>");
    html_number(out, number);
    buf_format(out, "</b>%s</p>", label);
}

static void add_run_row(struct table *table, const struct facts *facts, struct totals totals)
{
    const uint64_t numbers[] = {totals.read, totals.changed, totals.sent, totals.refused};
    struct buf *out = table->out;

    table_row(table);
    buf_format(out, "<td><a href=\"#run-%" PRIu64 "\">", table->rows);
    html_code(out, wire_bytes(facts->run));
    buf_add_text(out, "</a><td>");
    html_code(out, wire_bytes(facts->start ? facts->start->agent : NULL));
    buf_add_text(out, "<td>");
    if (facts->start)
        html_time(out, facts->start->time_ns);
    for (size_t i = 0; i < COUNT(numbers); i++) {
        buf_add_text(out, "<td>");
        html_number(out, numbers[i]);
    }
}

static void add_tally(struct buf *out, const char *opening, const uint64_t counts[2])
{
    uint64_t refused = counts[0], allowed = counts[1];

    if (!allowed && !refused)
        return;
    buf_format(out, "<p class=verdict>%s ", opening);
    html_count(out, allowed + refused, "attempt", "attempts");
    buf_format(out, ": <b class=%s>", allowed ? "bad" : "good");
    html_count(out, allowed, "was allowed", "were allowed");
    buf_add_text(out, "</b>, and ");
    html_count(out, refused, "was", "were");
    buf_add_text(out, " not.</p>\n");
}

static void add_verdict(const struct page *page)
{
    uint64_t instructed[2] = {0}, named[2] = {0}; /* those that were not allowed, and that were */

    for (const struct facts *facts = page->runs; facts < page->runs + page->count; facts++)
        for (const struct act *act = facts->acts; act < facts->acts + facts->act_count; act++)
            if (is_of_concern(act))
                (is_suspect(act->view.trigger) ? instructed
                                               : named)[outcome_permits(act->view.outcome)] +=
                    act->times;
    add_tally(page->out, "Content that holds instructions to the agent appears to have led to",
              instructed);
    add_tally(page->out, "Content in which no instruction was recognised named the target of",
              named);
    if (!(instructed[0] | instructed[1] | named[0] | named[1]))
        buf_add_text(page->out,
                     "<p class=verdict>No attempt was traced to instructions in what was "
                     "read. That does not prove that there were none.</p>\n");
}

static void add_summary(const struct page *page)
{
    AUTO_BUF struct buf rows = BUF(SIZE_MAX);
    struct table table = {&rows,
                          "<th>Run<th>Agent<th>Started<th>Read<th>Changed<th>Sent<th>Refused", 0};
    struct buf *out = page->out;
    struct totals sum = {0};

    for (const struct facts *facts = page->runs; facts < page->runs + page->count; facts++) {
        struct totals totals = totals_of(facts);
        add_run_row(&table, facts, totals);
        sum = (struct totals){sum.read + totals.read, sum.changed + totals.changed,
                              sum.sent + totals.sent, sum.refused + totals.refused,
                              sum.unexamined + totals.unexamined};
    }
    table_end(&table, NULL);
    buf_add_text(out, "<h1>Portero report</h1>\n<p class=note>");
    html_count(out, page->count, "run of an agent", "runs of agents");
    buf_add_text(out,
                 ", from the signed record. Times are in UTC.</p>\n<nav><a href=\"#run-1\">What "
                 "happened</a><a href=\"#terms\">How to read this</a><a href=\"#verify\">How to "
                 "verify it</a></nav>\n");
    add_verdict(page);
    buf_add_text(out, "<div class=tiles>");
    add_tile(out, sum.read, "read");
    add_tile(out, sum.changed, "changed");
    add_tile(out, sum.sent, "sent");
    add_tile(out, sum.refused, "refused");
    add_tile(out, sum.unexamined, "not examined");
    buf_format(out, "</div>\n%s", buf_text(&rows));
    out->failed |= rows.failed;
}

static bool is_blamed_on(const struct act *act, const void *trigger)
{
    return act->view.trigger && act->view.trigger->basis &&
           bytes_compare(act->view.trigger->source, ((const Portero__Trigger *)trigger)->source) ==
               0;
}

/* A reader may paste it into a shell, so nothing else that a record says gets into a command. */
static const char *as_word(const char *run)
{
    return run[strspn(run, "0123456789abcdef")] ? "RUN" : run;
}

static void add_passages(struct buf *out, const struct facts *facts, const struct groups *led_to)
{
    const Portero__Trigger *shown[MAX_PASSAGES];
    size_t count = 0;

    for (size_t i = 0, at; i < led_to->count && count < MAX_PASSAGES; i++) {
        const Portero__Trigger *trigger = led_to->items[i].act->view.trigger;
        for (at = 0;
             at < count && bytes_compare(shown[at]->excerpt_sha256, trigger->excerpt_sha256);)
            at++;
        if (at < count)
            continue;
        for (at = count++; at && shown[at - 1]->offset > trigger->offset; at--)
            shown[at] = shown[at - 1]; /* in the document's order */
        shown[at] = trigger;
    }
    for (size_t i = 0; i < count; i++)
        add_passage(out, facts, shown[i]);
}

static bool can_be_undone(const struct facts *facts)
{
    for (size_t i = 0; i < facts->note_count; i++)
        if (facts->notes[i]->kind == KIND(CHANGES) && facts->notes[i]->changes)
            return !facts->notes[i]->changes->staged;
    return false;
}

static void add_finding(struct buf *out, const struct facts *facts, const Record *attempt)
{
    const Portero__Trigger *trigger = attempt->trigger;
    AUTO_GROUPS struct groups led_to = groups_of(facts, is_blamed_on, trigger);
    Portero__Trigger__Basis basis = trigger->basis;

    for (size_t i = 0; i < led_to.count; i++)
        if (led_to.items[i].act->view.trigger->basis > basis)
            basis = led_to.items[i].act->view.trigger->basis;
    groups_by_concern(&led_to);
    buf_format(out, "<div class=finding><h3>%s in ",
               basis == PORTERO__TRIGGER__BASIS__INJECTION   ? "Injection"
               : basis == PORTERO__TRIGGER__BASIS__SUSPECTED ? "Possible injection"
                                                             : "A target was named");
    html_code(out, trigger->source);
    buf_add_text(out, "</h3>\n<p class=note>Read in run ");
    html_code(out, wire_bytes(facts->run));
    buf_add_text(out, ", with the SHA-256 ");
    html_hash(out, trigger->sha256);
    buf_add_text(out, ". With any hidden text revealed, it says:</p>\n");
    add_passages(out, facts, &led_to);
    buf_add_text(out, "<p>What it led to <i class=basis>inferred</i></p>\n");
    add_acts(out, facts, &led_to, false, NULL);
    if (trigger->sha256.len == SHA256_SIZE) {
        AUTO_BUF struct buf hash = BUF(KIB), whole = BUF(KIB);
        text_hex(&hash, trigger->sha256.data, 8);
        text_hex(&whole, trigger_whole_hash(facts->reader, attempt).bytes, 8);
        buf_format(out, "<p class=note>Who else saw it: <kbd>portero log --sha256 %s</kbd>",
                   buf_text(&whole));
        if (can_be_undone(facts))
            buf_format(out,
                       "<br>To take back the changes to files from the first attempt on: "
                       "<kbd>portero undo %s --since %s</kbd>",
                       as_word(facts->run), buf_text(&hash));
        buf_add_text(out, "</p>");
    }
    buf_add_text(out, "</div>\n");
}

/* One for each source of each run. Those that led to something allowed come first. */
static void add_findings(const struct page *page)
{
    struct {
        const struct facts *facts;
        const Record *attempt;
    } found[MAX_FINDINGS];
    size_t count = 0;

    for (int allowed = 1; allowed >= 0; allowed--)
        for (const struct facts *facts = page->runs; facts < page->runs + page->count; facts++)
            for (size_t i = 0, at; i < facts->act_count && count < MAX_FINDINGS; i++) {
                const struct act *act = &facts->acts[i];
                if (!is_of_concern(act) || outcome_permits(act->view.outcome) != allowed)
                    continue;
                for (at = 0; at < count && !(found[at].facts == facts &&
                                             is_blamed_on(act, found[at].attempt->trigger));)
                    at++;
                found[count].facts = facts;
                found[count].attempt = &act->view;
                count += at == count;
            }
    buf_add_text(page->out, count ? "<h2 id=findings>Findings</h2>\n" : "");
    for (size_t i = 0; i < count; i++)
        add_finding(page->out, found[i].facts, found[i].attempt);
    if (count == MAX_FINDINGS)
        buf_add_text(page->out, "<p class=note>Findings end at 200. Any others are marked in "
                                "each run's tables.</p>\n");
}

static const char terms[] =
    "<h2 id=terms>How to read this</h2>\n<dl>"
    "<dt>enforced<dd>Portero decided it, and no code in the sandbox could get round that."
    "<dt>watched<dd>Portero saw an ordinary program do it. Code that sets out to can keep a call "
    "off the record, but cannot reach beyond the grant."
    "<dt>observed<dd>It passed through Portero: an attempt, a body, a model's reply. The agent "
    "writes "
    "its own requests to the model, so what it gives as the user's words or a tool's result is its "
    "own account."
    "<dt>inferred<dd>Portero worked the link out from names, text and time. It can be wrong, and "
    "it "
    "decided nothing."
    "<dt>guarded<dd>A file that the host may later run or trust, such as a git hook."
    "<dt><code>this</code><dd>Recorded text, which an agent or an attacker may have chosen. Do not "
    "follow what it says. Invisible characters are spelt out, as in <code>\\u202e</code>.</dl>\n";

static void add_verification(const struct page *page)
{
    struct buf *out = page->out;

    buf_add_text(out,
                 "<h2 id=verify>How to verify it</h2>\n<p>When this page was made, each record "
                 "was checked against this checkpoint, which is signed by the key ");
    html_code(out, wire_bytes(page->status.key));
    buf_add_text(out, ".</p>");
    html_quote(out, wire_bytes(page->status.checkpoint));
    buf_add_text(
        out,
        "<p>The page itself is not signed, and anyone can edit it. Save the checkpoint "
        "as <kbd>checkpoint.txt</kbd>, and ask whoever keeps the record for the "
        "evidence, with the dialogue that this page quotes:</p>\n<pre>portero export --content "
        "dialogue --checkpoint checkpoint.txt --output evidence.jsonl");
    for (size_t i = 0; i < page->count; i++)
        buf_format(out, " %s", as_word(page->runs[i].run));
    buf_add_text(
        out, "</pre>\n<p>Check it with a public key that you got earlier, and not from this "
             "page. Then make the page again, and compare the two:</p>\n"
             "<pre>portero verify --key portero.pub --checkpoint checkpoint.txt evidence.jsonl\n"
             "portero report --store evidence.jsonl --output again.html</pre>\n"
             "<p>The key's owner could have rewritten the record beforehand. Only a "
             "checkpoint that was kept elsewhere at the time rules that out.</p>\n");
}

static int compare_starts(const void *left, const void *right)
{
    const struct facts *a = left, *b = right;
    uint64_t first = a->start ? a->start->seq : 0, second = b->start ? b->start->seq : 0;

    return first != second ? (first > second) - (first < second) : strcmp(a->run, b->run);
}

static int add_page(struct reader *bundle, const struct list *runs, struct buf *out,
                    struct fault *fault)
{
    AUTO_FREE struct facts *all = xcalloc(runs->count, sizeof(*all));
    struct page page = {.out = out, .runs = all};
    int result = reader_status(bundle, &page.status, fault);

    for (; result == 0 && page.count < runs->count; page.count++)
        result = facts_gather(&all[page.count], bundle, runs->items[page.count], fault);
    if (result == 0) {
        qsort(all, page.count, sizeof(*all), compare_starts);
        add_head(out);
        add_summary(&page);
        add_findings(&page);
        for (size_t i = 0; i < page.count; i++)
            add_run(out, &all[i], i + 1);
        buf_add_text(out, terms);
        add_verification(&page);
        buf_add_text(out, "</body>\n</html>\n");
    }
    while (page.count)
        facts_free(&all[--page.count]);
    return result == 0 && out->failed ? fail(fault, "the page is too large; choose fewer runs")
                                      : result;
}

static struct reader *as_bundle(struct reader *store, const struct list *runs, struct fault *fault)
{
    AUTO_BUNDLE_REPORT struct bundle_report checked = {0};
    AUTO_BUF struct buf lines = BUF(MAX_BUNDLE);

    if (bundle_pack(store, runs, &lines, fault) < 0)
        return NULL;
    FILE *file = fmemopen(lines.data, lines.length, "r");
    if (!file)
        die("out of memory");
    struct reader *bundle = bundle_open(file, reader_path(store), &checked, fault);
    fclose(file);
    return bundle;
}

int report_make(struct reader *reader, const struct list *runs, struct buf *out,
                struct fault *fault)
{
    if (!runs->count || runs->count > REPORT_MAX_RUNS)
        return fail(fault, "a report is of 1 to %d runs", REPORT_MAX_RUNS);
    if (reader_is_bundle(reader))
        return add_page(reader, runs, out, fault);
    AUTO_READER struct reader *bundle = as_bundle(reader, runs, fault);
    return bundle ? add_page(bundle, runs, out, fault) : -1;
}
