/* The one thing that a client may add to the store: what became of the files of a run that they
 * started. The list of paths is their claim; who made it, when, and about which run are not. */
#include "broker/daemon/query/server.h"
#include "broker/record/allowance.h"

enum {
    MAX_ERROR = 2048
};

struct start {
    uint32_t uid;
    char *agent; /* NULL unless the run is that uid's */
};

static bool note_start(void *context, const Record *record)
{
    struct start *start = context;

    if (record->start && record->start->uid == start->uid)
        start->agent = xstrdup(record->agent);
    return false;
}

static bool may_answer(struct reader *reader, const Record *claim)
{
    AUTO_MESSAGE Record *earlier = reader_get(reader, claim->ref, &(struct fault){0});
    return earlier && earlier->kind == claim->kind && equal(earlier->run, claim->run);
}

/* LMDB allows a process one handle on a store, so the reader makes way. */
int server_append(struct server *server, Record *record, struct fault *fault)
{
    const Portero__Terms *terms = server->terms;

    allowance_impose(&(struct allowance){terms->uid, terms->records_per_day, terms->bytes_per_day,
                                         terms->store_bytes});
    reader_close(&server->reader);
    struct store *store = store_open(terms->state, fault);
    int result = store ? store_append(store, &record, 1, NULL, 0, fault) : -1;
    store_close(store);

    struct fault lost;
    if (!(server->reader = reader_open(terms->state, false, &lost)))
        die("%s", lost.text);
    return result;
}

int serve_append(struct server *server, const Portero__QueryRequest *request, struct fault *fault)
{
    Portero__QueryReply reply = PORTERO__QUERY_REPLY__INIT;
    Portero__Result result = PORTERO__RESULT__INIT;
    Record record = PORTERO__RECORD__INIT;
    struct start start = {.uid = server->terms->uid};
    const Record *claim = request->record;

    if (!claim || !claim->changes || claim->kind < KIND(CHANGES) || claim->kind > KIND(DISCARD) ||
        (claim->result && strlen(claim->result->error) > MAX_ERROR))
        return fail(fault, "that is not a record of changes");
    if (*claim->run &&
        reader_query(server->reader,
                     &(struct query){.run = claim->run, .kind = KIND(START), .limit = 1},
                     note_start, &start, fault) < 0)
        return -1;
    AUTO_FREE char *agent = start.agent;
    if (!agent || (claim->ref && !may_answer(server->reader, claim)))
        return fail(fault, "the system broker's record has no such run of yours");

    record.time_ns = clock_wall_ns();
    record.run = claim->run;
    record.agent = agent;
    record.kind = claim->kind;
    record.ref = claim->ref;
    record.changes = claim->changes;
    record.changes->uid = start.uid;
    if (claim->result) {
        result.status = claim->result->status;
        result.error = claim->result->error;
        record.result = &result;
    }
    if (server_append(server, &record, fault) < 0)
        return -1;
    reply.size = record.seq;
    return server_reply(&reply);
}
