/* The client of portero-query. It trusts the daemon, and parses only its replies. */
#include "broker/query/remote.h"

#include <sys/socket.h>

#define REQUEST(name)                                                         \
    {                                                                         \
        .base = PROTOBUF_C_MESSAGE_INIT(&portero__query_request__descriptor), \
        .verb = PORTERO__QUERY_REQUEST__VERB__##name                          \
    }

static struct {
    bool in_use;
    bool survives_loss, lost;
    int socket;
    Portero__QueryReply *greeting;
    struct wire_fds *fds; /* where the next reply's descriptors go, or NULL */
    struct visited {
        uint64_t seq; /* of the record that a visitor is being shown, or 0 */
        ProtobufCBinaryData leaf;
    } visited;
} remote;

void remote_use(void)
{
    remote.in_use = true;
}

void remote_choose(bool in_use)
{
    remote.in_use = in_use;
}

bool remote_in_use(void)
{
    return remote.in_use;
}

static Portero__QueryReply *hear(struct fault *fault)
{
    AUTO_MESSAGE Portero__QueryReply *reply =
        remote.lost ? NULL
                    : wire_receive(remote.socket, &portero__query_reply__descriptor, 1024 * MIB,
                                   remote.fds);

    if (!reply) {
        fault_set(fault, 0, "the system broker has closed the connection");
        if (!remote.survives_loss)
            die("%s", fault->text);
        remote.lost = true;
        return NULL;
    }
    if (!*reply->error)
        return take_pointer(&reply);
    fault_set(fault, 0, "%s", reply->error);
    fault->code = reply->code;
    return NULL;
}

const Portero__QueryReply *remote_greeting(void)
{
    struct fault fault;

    if (!remote.greeting) {
        remote.socket = daemon_connect(QUERY_SUFFIX);
        if (!(remote.greeting = hear(&fault)))
            die("%s", fault.text);
    }
    return remote.greeting;
}

void remote_leave(void)
{
    close_fd(&remote.socket);
}

void remote_survive_loss(void)
{
    remote.survives_loss = true;
}

bool remote_is_lost(void)
{
    return remote.lost;
}

bool remote_reconnect(void)
{
    AUTO_FREE char *path = xformat("%s" QUERY_SUFFIX, daemon_socket_path());
    struct fault fault;

    close_fd(&remote.socket);
    if ((remote.socket = daemon_dial(path)) < 0)
        return false;
    daemon_require_root(remote.socket, path);
    remote.lost = false;
    AUTO_MESSAGE Portero__QueryReply *greeting = hear(&fault);
    if (!greeting && !remote.lost)
        die("%s", fault.text);
    return !remote.lost;
}

static Portero__QueryReply *ask(Portero__QueryRequest *request, struct fault *fault)
{
    remote_greeting();
    if (wire_send(remote.socket, &request->base, NULL, 0) < 0)
        shutdown(remote.socket, SHUT_WR); /* so that the answer is its last word, or its end */
    return hear(fault);
}

static void take_status(struct store_status *status, const Portero__QueryReply *reply)
{
    *status =
        (struct store_status){.size = reply->size, .erased = reply->erased, .bytes = reply->bytes};
    snprintf(status->key, sizeof(status->key), "%s", reply->key);
    snprintf(status->checkpoint, sizeof(status->checkpoint), "%s", reply->checkpoint);
}

int remote_status(struct store_status *status, struct fault *fault)
{
    AUTO_MESSAGE Portero__QueryReply *reply = ask(&(Portero__QueryRequest)REQUEST(STATUS), fault);

    if (reply)
        take_status(status, reply);
    return reply ? 0 : -1;
}

int remote_has_tree(struct checkpoint tree, struct fault *fault)
{
    Portero__QueryRequest request = REQUEST(HAS_TREE);

    request.seq = tree.size;
    request.sha256 = (ProtobufCBinaryData){SHA256_SIZE, tree.root.bytes};
    AUTO_MESSAGE Portero__QueryReply *reply = ask(&request, fault);
    return reply ? reply->has_tree : -1;
}

int remote_append(Record *record, struct fault *fault)
{
    Portero__QueryRequest request = REQUEST(APPEND);

    request.record = record;
    AUTO_MESSAGE Portero__QueryReply *reply = ask(&request, fault);
    record->seq = reply ? reply->size : 0;
    return reply ? 0 : -1;
}

/* Makes a list of one, or of none if the text is NULL. */
#define SET_OPTIONAL(message, field, text) \
    ((message).field = (char **)&(text), (message).n_##field = (text) != NULL)

static Portero__RecordQuery query_message(const struct query *query)
{
    Portero__RecordQuery message = PORTERO__RECORD_QUERY__INIT;

    SET_OPTIONAL(message, run, query->run);
    SET_OPTIONAL(message, agent, query->agent);
    SET_OPTIONAL(message, tool, query->tool);
    SET_OPTIONAL(message, arg, query->arg);
    SET_OPTIONAL(message, source, query->source);
    if (query->source_sha256)
        message.source_sha256 = (ProtobufCBinaryData){SHA256_SIZE, (uint8_t *)query->source_sha256};
    message.targets = query->targets.items;
    message.n_targets = query->targets.count;
    message.sha256 = (ProtobufCBinaryData){SHA256_SIZE, (uint8_t *)query->sha256.bytes};
    message.sha256_digits = (uint32_t)query->sha256.digits;
    message.uid = (uint32_t *)&query->uid;
    message.n_uid = query->by_uid;
    message.kind = query->kind;
    message.via = query->via;
    message.outcome = query->outcome;
    message.refused = query->refused;
    message.ref = query->ref;
    message.since_ns = query->since_ns;
    message.until_ns = query->until_ns;
    message.after = query->after;
    message.before = query->before;
    message.limit = query->limit;
    message.newest_first = query->newest_first;
    return message;
}

static bool show(const Record *record, ProtobufCBinaryData leaf, record_visitor *visit,
                 void *context)
{
    struct visited outer = remote.visited;

    remote.visited = (struct visited){record->seq, leaf};
    bool more = visit(context, record);
    remote.visited = outer;
    return more;
}

/* A page at a time, so that `visit` may ask something else meanwhile. */
int remote_query(const struct query *query, record_visitor *visit, void *context,
                 struct fault *fault)
{
    Portero__QueryRequest request = REQUEST(QUERY);
    Portero__RecordQuery rest = query_message(query);

    request.query = &rest;
    for (bool more = true; more;) {
        AUTO_MESSAGE Portero__QueryReply *page = ask(&request, fault);
        if (!page)
            return -1;
        more = page->more;
        for (size_t i = 0; i < page->n_items; i++) {
            AUTO_MESSAGE Record *record =
                portero__record__unpack(NULL, page->items[i].len, page->items[i].data);
            if (!record)
                return fail(fault, "the system broker sent a damaged record");
            if (!show(record, page->items[i], visit, context) || (rest.limit && !--rest.limit))
                return 0;
            *(query->newest_first ? &rest.before : &rest.after) = record->seq;
        }
    }
    return 0;
}

static int fetch(Portero__QueryRequest *request, struct buf *out, struct fault *fault)
{
    AUTO_MESSAGE Portero__QueryReply *reply = ask(request, fault);

    if (!reply)
        return -1;
    if (!reply->n_items || !buf_add(out, reply->items[0].data, reply->items[0].len))
        return fail(fault, "the system broker's answer is too large");
    return 0;
}

int remote_leaf(uint64_t seq, struct buf *out, struct fault *fault)
{
    Portero__QueryRequest request = REQUEST(LEAF);

    if (seq && seq == remote.visited.seq &&
        buf_add(out, remote.visited.leaf.data, remote.visited.leaf.len))
        return 0;
    request.seq = seq;
    return fetch(&request, out, fault);
}

bool remote_blob(ProtobufCBinaryData sha256, struct buf *out)
{
    Portero__QueryRequest request = REQUEST(BLOB);

    request.sha256 = sha256;
    return fetch(&request, out, &(struct fault){0}) == 0;
}

int remote_bundle(const struct list *runs, const char *checkpoint, enum bundle_content content,
                  FILE *out, struct fault *fault)
{
    Portero__QueryRequest request = REQUEST(BUNDLE);

    request.runs = runs->items;
    request.n_runs = runs->count;
    request.content = content;
    SET_OPTIONAL(request, checkpoint, checkpoint);
    for (bool first = true, more = true; more; first = false) {
        AUTO_MESSAGE Portero__QueryReply *piece = first ? ask(&request, fault) : hear(fault);
        if (!piece)
            return -1;
        more = piece->more;
        if (piece->n_items && fwrite(piece->items[0].data, piece->items[0].len, 1, out) != 1)
            return fail_errno(fault, "cannot write the bundle");
    }
    return 0;
}

int remote_verify(struct verification *verification, struct fault *fault)
{
    Portero__QueryRequest request = REQUEST(VERIFY);

    SET_OPTIONAL(request, key, verification->key);
    SET_OPTIONAL(request, checkpoint, verification->checkpoint);
    AUTO_MESSAGE Portero__QueryReply *reply = ask(&request, fault);
    if (!reply)
        return -1;
    take_status(&verification->status, reply);
    verification->blobs = reply->blobs;
    verification->anchored = reply->anchored;
    verification->stripped = reply->stripped;
    verification->spare_key = reply->spare_key;
    return 0;
}

static Portero__QueryReply *ask_for_runs(Portero__QueryRequest *request, struct list *runs)
{
    struct fault fault;
    Portero__QueryReply *reply = ask(request, &fault);

    if (!reply)
        die("%s", fault.text);
    for (size_t i = 0; i < reply->n_runs; i++)
        list_add(runs, reply->runs[i]);
    return reply;
}

void remote_live_runs(struct list *runs)
{
    AUTO_MESSAGE UNUSED void *reply =
        ask_for_runs(&(Portero__QueryRequest)REQUEST(LIVE_RUNS), runs);
}

void remote_questions(Portero__OperatorRequest *request, struct questions *questions)
{
    Portero__QueryRequest wrapped = REQUEST(QUESTIONS);

    wrapped.order = request;
    Portero__QueryReply *reply = ask_for_runs(&wrapped, &questions->silent);
    for (size_t i = 0; i < reply->n_questions; i++)
        *APPEND(questions->items, questions->count) = reply->questions[i];
    /* It is only kept there to be freed, which works on any message. */
    *APPEND(questions->replies, questions->reply_count) = (void *)reply;
}

int remote_order(const char *run, Portero__OperatorRequest *request, uid_t *caller,
                 struct wire_fds *fds, struct fault *fault)
{
    Portero__QueryRequest wrapped = REQUEST(ORDER);

    wrapped.run = (char *)run;
    wrapped.order = request;
    remote_greeting();
    remote.fds = fds;
    AUTO_MESSAGE Portero__QueryReply *reply = ask(&wrapped, fault);
    remote.fds = NULL;
    if (reply && caller)
        *caller = reply->caller;
    return reply ? reply->unrecorded : -1;
}
