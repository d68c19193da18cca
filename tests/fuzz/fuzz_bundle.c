/* What `portero verify` takes from others: a bundle, and the keys, checkpoints and records in it.
 * Records are also tried bare, as no input gets them past a signature. */
#include "broker/query/bundle.h"
#include "broker/query/filter.h"
#include "broker/query/held.h"
#include "broker/query/render.h"
#include "broker/query/search.h"
#include "tests/fuzz/fuzz.h"
#include "tools/report/report.h"

/* Anyone can sign a bundle with a key of their own, so a report must survive any record. */
static void report_on(const uint8_t *data, size_t size, char *run)
{
    AUTO_BUF struct buf leaf = BUF(SIZE_MAX), page = BUF(16 * MIB);
    struct held *held = held_new();
    struct fault fault;

    buf_add(&leaf, data, size);
    held_add_leaf(held, &leaf, &fault);
    held_finish(held, &(struct store_status){0});
    AUTO_READER struct reader *reader = reader_of_held(held, "");
    report_make(reader, &(struct list){&run, 1}, &page, &fault);
    if (strcasestr(buf_text(&page), "<script"))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    AUTO_MESSAGE Record *record = portero__record__unpack(NULL, size, data);
    AUTO_BUF struct buf out = BUF(MIB);
    AUTO_ACTA struct acta acta = {0};
    FILE *in = fmemopen((void *)data, size, "r");
    struct verifier verifier = {.name = "a"};
    AUTO_QUERY struct query query = {0};
    struct fault fault;

    if (in) {
        AUTO_BUNDLE_REPORT struct bundle_report report = {0};
        AUTO_READER UNUSED struct reader *reader = bundle_open(in, "", &report, &fault);
        fclose(in);
    }
    checkpoint_open(&(struct checkpoint){0}, text, &verifier, &fault);
    verifier_parse(&verifier, text, &fault);
    time_parse(text, &(int64_t){0}, &fault);
    query_set(&query, "sha256", text, &fault);
    query_set(&query, "target", text, &fault);
    if (record) {
        struct keys keys = {0};
        keys_add_record(&keys, record, 0);
        free(keys.items);
        query_matches(&query, record);
        report_on(data, size, record->run);
        record_json(&out, NULL, record, NULL);
        acta_add(&acta, record);
        acta_json(&out, &acta);
    }
    return 0;
}
