/* A report or a page of a conversation, from the records and blobs in the message and no others. */
#include "broker/query/bundle.h"
#include "broker/query/conversation.h"
#include "broker/query/held.h"
#include "tools/console/inspect/inspect.h"
#include "tools/report/report.h"

void inspect_report(const Portero__Inspection *inspection, struct buf *html)
{
    AUTO_BUNDLE_REPORT struct bundle_report checked = {0};
    FILE *file = fmemopen(inspection->bundle.data, inspection->bundle.len, "r");
    char *run = inspection->run;
    struct fault fault;

    if (!file)
        die("out of memory");
    AUTO_READER struct reader *reader = bundle_open(file, "the store", &checked, &fault);
    fclose(file);
    if (!reader || report_make(reader, &(struct list){&run, 1}, html, &fault) < 0)
        die("%s", fault.text);
}

static struct reader *hold(const Portero__Inspection *inspection, struct fault *fault)
{
    AUTO_HELD struct held *held = held_new();

    for (size_t i = 0; i < inspection->n_records; i++) {
        const Record *record = inspection->records[i];
        AUTO_FREE uint8_t *bytes = xcalloc(portero__record__get_packed_size(record) + 1, 1);
        struct buf leaf = {.data = bytes, .length = portero__record__pack(record, bytes)};
        if (held_add_leaf(held, &leaf, fault) < 0)
            return NULL;
    }
    for (size_t i = 0; i < inspection->n_blobs; i++) {
        struct blob blob = blob_of(inspection->blobs[i].data, inspection->blobs[i].len);
        if (held_add_blob(held, &blob, fault) < 0)
            return NULL;
    }
    held_finish(held, &(struct store_status){.size = INT64_MAX});
    return reader_of_held(take_pointer(&held), "the store");
}

struct listing {
    struct reader *reader;
    struct buf *json;
};

static bool add_turn(void *context, const struct turn *turn)
{
    const struct listing *listing = context;

    turn_json(listing->json, NULL, turn, listing->reader);
    return true;
}

void inspect_conversation(const Portero__Inspection *inspection, struct buf *json)
{
    struct fault fault;
    AUTO_READER struct reader *reader = hold(inspection, &fault);
    struct listing listing = {reader, json};

    json_begin_array(json, NULL);
    if (!reader || conversation_read(reader, inspection->run, add_turn, &listing, &fault) < 0)
        die("%s", fault.text);
    json_end_array(json);
    if (json->failed)
        die("these turns are too long to show; use `portero conversation`");
}
