/* What `portero verify` takes from others: a bundle, and the keys, checkpoints and records in it.
 * Records are also tried bare, as no input gets them past a signature. */
#include "broker/query/bundle.h"
#include "broker/query/filter.h"
#include "broker/query/render.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    AUTO_MESSAGE Record *record = portero__record__unpack(NULL, size, data);
    AUTO_BUF struct buf out = BUF(MIB);
    AUTO_ACTA struct acta acta = {0};
    FILE *in = fmemopen((void *)data, size, "r");
    struct verifier verifier = {.name = "a"};
    struct fault fault;

    if (in) {
        bundle_verify(in, NULL, NULL, &(struct bundle_report){0}, &fault);
        fclose(in);
    }
    checkpoint_open(&(struct checkpoint){0}, text, &verifier, &fault);
    verifier_parse(&verifier, text, &fault);
    time_parse(text, &(int64_t){0}, &fault);
    if (record) {
        record_json(&out, NULL, record, NULL);
        acta_add(&acta, record);
        acta_json(&out, &acta);
    }
    return 0;
}
