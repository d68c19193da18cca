#include "broker/query/remote.h"

#include <sys/socket.h>

#include "proto/places.h"

#define REQUEST(name)                                                        \
    {                                                                        \
        .base = PROTOBUF_C_MESSAGE_INIT(&portero__desk_request__descriptor), \
        .verb = PORTERO__DESK_REQUEST__VERB__##name                          \
    }

static struct {
    bool in_use;
    bool survives_loss, lost;
    int socket;
    Portero__DeskReply *greeting;
} desk;

int link_address(struct sockaddr_un *address, const char *path)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path, sizeof(address->sun_path), "%s", path);
    errno = ENAMETOOLONG;
    return (size_t)length < sizeof(address->sun_path) ? 0 : -1;
}

int link_dial(const char *path)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_un address;

    if (fd < 0 || link_address(&address, path) < 0 ||
        connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return -1;
    return take_fd(&fd);
}

const char *link_socket_path(void)
{
    const char *named = getenv(DAEMON_SOCKET_VARIABLE);
    return named && *named ? named : DAEMON_SOCKET;
}

static void require_root(int fd, const char *path)
{
    struct ucred peer;

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0 || peer.uid)
        die("%s is not the system broker: it is not root that listens there", path);
}

int link_connect(const char *suffix)
{
    AUTO_FREE char *path = xformat("%s%s", link_socket_path(), suffix);
    int fd = link_dial(path), cause = errno;

    if (fd < 0 && place_is_capsule())
        die("the system broker cannot be reached from a capsule");
    if (fd < 0)
        die("cannot reach the system broker at %s: %s. Start it with `systemctl start "
            "portero-daemon`, or name its socket in " DAEMON_SOCKET_VARIABLE,
            path, strerror(cause));
    require_root(fd, path);
    return fd;
}

void desk_use(void)
{
    desk.in_use = true;
}

bool desk_in_use(void)
{
    return desk.in_use;
}

static Portero__DeskReply *hear(struct fault *fault)
{
    AUTO_MESSAGE Portero__DeskReply *reply =
        desk.lost ? NULL
                  : wire_receive(desk.socket, &portero__desk_reply__descriptor, 1024 * MIB, NULL);

    if (!reply) {
        fault_set(fault, 0, "the system broker has closed the connection");
        if (!desk.survives_loss)
            die("%s", fault->text);
        desk.lost = true;
        return NULL;
    }
    if (!*reply->error)
        return take_pointer(&reply);
    fault_set(fault, 0, "%s", reply->error);
    fault->code = reply->code;
    return NULL;
}

const Portero__DeskReply *desk_greeting(void)
{
    struct fault fault;

    if (!desk.greeting) {
        desk.socket = link_connect(DESK_SUFFIX);
        if (!(desk.greeting = hear(&fault)))
            die("%s", fault.text);
    }
    return desk.greeting;
}

void desk_leave(void)
{
    close_fd(&desk.socket);
}

void desk_survive_loss(void)
{
    desk.survives_loss = true;
}

bool desk_is_lost(void)
{
    return desk.lost;
}

bool desk_reconnect(void)
{
    AUTO_FREE char *path = xformat("%s" DESK_SUFFIX, link_socket_path());
    struct fault fault;

    close_fd(&desk.socket);
    if ((desk.socket = link_dial(path)) < 0)
        return false;
    require_root(desk.socket, path);
    desk.lost = false;
    AUTO_MESSAGE Portero__DeskReply *greeting = hear(&fault);
    if (!greeting && !desk.lost)
        die("%s", fault.text);
    return !desk.lost;
}

static Portero__DeskReply *ask(Portero__DeskRequest *request, struct fault *fault)
{
    desk_greeting();
    if (wire_send(desk.socket, &request->base, NULL, 0) < 0)
        shutdown(desk.socket, SHUT_WR); /* so that the answer is its last word, or its end */
    return hear(fault);
}

static void take_status(struct store_status *status, const Portero__DeskReply *reply)
{
    *status =
        (struct store_status){.size = reply->size, .erased = reply->erased, .bytes = reply->bytes};
    snprintf(status->key, sizeof(status->key), "%s", reply->key);
    snprintf(status->checkpoint, sizeof(status->checkpoint), "%s", reply->checkpoint);
}

int desk_status(struct store_status *status, struct fault *fault)
{
    AUTO_MESSAGE Portero__DeskReply *reply = ask(&(Portero__DeskRequest)REQUEST(STATUS), fault);

    if (reply)
        take_status(status, reply);
    return reply ? 0 : -1;
}

int desk_has_tree(struct checkpoint tree, struct fault *fault)
{
    Portero__DeskRequest request = REQUEST(HAS_TREE);

    request.seq = tree.size;
    request.sha256 = (ProtobufCBinaryData){SHA256_SIZE, tree.root.bytes};
    AUTO_MESSAGE Portero__DeskReply *reply = ask(&request, fault);
    return reply ? reply->has_tree : -1;
}

/* Makes a list of one, or of none if the text is NULL. */
#define SET_OPTIONAL(message, field, text) \
    ((message).field = (char **)&(text), (message).n_##field = (text) != NULL)

static Portero__DeskQuery query_message(const struct query *query)
{
    Portero__DeskQuery message = PORTERO__DESK_QUERY__INIT;

    SET_OPTIONAL(message, run, query->run);
    SET_OPTIONAL(message, agent, query->agent);
    SET_OPTIONAL(message, tool, query->tool);
    SET_OPTIONAL(message, arg, query->arg);
    SET_OPTIONAL(message, source, query->source);
    if (query->source_sha256)
        message.source_sha256 = (ProtobufCBinaryData){SHA256_SIZE, (uint8_t *)query->source_sha256};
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

/* A page at a time, so that a visitor may ask the desk something else meanwhile. */
int desk_query(const struct query *query, record_visitor *visit, void *context, struct fault *fault)
{
    Portero__DeskRequest request = REQUEST(QUERY);
    Portero__DeskQuery rest = query_message(query);

    request.query = &rest;
    for (bool more = true; more;) {
        AUTO_MESSAGE Portero__DeskReply *page = ask(&request, fault);
        if (!page)
            return -1;
        more = page->more;
        for (size_t i = 0; i < page->n_items; i++) {
            AUTO_MESSAGE Record *record =
                portero__record__unpack(NULL, page->items[i].len, page->items[i].data);
            if (!record)
                return fail(fault, "the system broker sent a damaged record");
            if (!visit(context, record) || (rest.limit && !--rest.limit))
                return 0;
            *(query->newest_first ? &rest.before : &rest.after) = record->seq;
        }
    }
    return 0;
}

static int fetch(Portero__DeskRequest *request, struct buf *out, struct fault *fault)
{
    AUTO_MESSAGE Portero__DeskReply *reply = ask(request, fault);

    if (!reply)
        return -1;
    if (!reply->n_items || !buf_add(out, reply->items[0].data, reply->items[0].len))
        return fail(fault, "the system broker's answer is too large");
    return 0;
}

int desk_leaf(uint64_t seq, struct buf *out, struct fault *fault)
{
    Portero__DeskRequest request = REQUEST(LEAF);

    request.seq = seq;
    return fetch(&request, out, fault);
}

bool desk_blob(ProtobufCBinaryData sha256, struct buf *out)
{
    Portero__DeskRequest request = REQUEST(BLOB);

    request.sha256 = sha256;
    return fetch(&request, out, &(struct fault){0}) == 0;
}

int desk_bundle(const char *run, const char *checkpoint, enum bundle_content content, FILE *out,
                struct fault *fault)
{
    Portero__DeskRequest request = REQUEST(BUNDLE);

    request.run = (char *)run;
    request.content = content;
    SET_OPTIONAL(request, checkpoint, checkpoint);
    for (bool first = true, more = true; more; first = false) {
        AUTO_MESSAGE Portero__DeskReply *piece = first ? ask(&request, fault) : hear(fault);
        if (!piece)
            return -1;
        more = piece->more;
        if (piece->n_items && fwrite(piece->items[0].data, piece->items[0].len, 1, out) != 1)
            return fail_errno(fault, "cannot write the bundle");
    }
    return 0;
}

int desk_verify(struct verification *verification, struct fault *fault)
{
    Portero__DeskRequest request = REQUEST(VERIFY);

    SET_OPTIONAL(request, key, verification->key);
    SET_OPTIONAL(request, checkpoint, verification->checkpoint);
    AUTO_MESSAGE Portero__DeskReply *reply = ask(&request, fault);
    if (!reply)
        return -1;
    take_status(&verification->status, reply);
    verification->blobs = reply->blobs;
    verification->anchored = reply->anchored;
    verification->stripped = reply->stripped;
    return 0;
}

static Portero__DeskReply *ask_for_runs(Portero__DeskRequest *request, struct list *runs)
{
    struct fault fault;
    Portero__DeskReply *reply = ask(request, &fault);

    if (!reply)
        die("%s", fault.text);
    for (size_t i = 0; i < reply->n_runs; i++)
        list_add(runs, reply->runs[i]);
    return reply;
}

void desk_live_runs(struct list *runs)
{
    AUTO_MESSAGE UNUSED void *reply = ask_for_runs(&(Portero__DeskRequest)REQUEST(LIVE_RUNS), runs);
}

void desk_questions(Portero__OperatorRequest *request, struct questions *questions)
{
    Portero__DeskRequest wrapped = REQUEST(QUESTIONS);

    wrapped.order = request;
    Portero__DeskReply *reply = ask_for_runs(&wrapped, &questions->silent);
    for (size_t i = 0; i < reply->n_questions; i++)
        *APPEND(questions->items, questions->count) = reply->questions[i];
    /* It is only kept there to be freed, which works on any message. */
    *APPEND(questions->replies, questions->reply_count) = (void *)reply;
}

int desk_order(const char *run, Portero__OperatorRequest *request, uid_t *caller,
               struct fault *fault)
{
    Portero__DeskRequest wrapped = REQUEST(ORDER);

    wrapped.run = (char *)run;
    wrapped.order = request;
    AUTO_MESSAGE Portero__DeskReply *reply = ask(&wrapped, fault);
    if (reply && caller)
        *caller = reply->caller;
    return reply ? 0 : -1;
}
