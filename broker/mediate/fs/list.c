/* fs.list. Names are sorted, so a listing is held whole until its caller has taken it. Listings
 * therefore take turns within one bound, and one that is not being read makes way for the next. */
#include <dirent.h>
#include <fcntl.h>

#include "broker/mediate/fs/fs.h"
#include "broker/policy/guard.h"
#include "proto/path.h"

enum {
    MAX_LISTING = 64 * 1024 * 1024,
    MAX_HELD = 16 * 1024 * 1024, /* past this, no further folder is read */
    NAMES_PER_REPLY = 64 * 1024,
    UNREAD_MS = 2000,
};

struct listing {
    TAILQ_ENTRY(listing) link;
    struct call *call;
    struct buf names; /* each with its NUL */
    size_t sent;
    int64_t sent_ms; /* 0 until the folder is read */
};

static TAILQ_HEAD(, listing) listings = TAILQ_HEAD_INITIALIZER(listings);
static struct event *turn;
static size_t held;

/* Returns its call, which is still to be ended. */
static struct call *listing_free(struct listing *listing)
{
    struct call *call = listing->call;

    held -= listing->names.length;
    TAILQ_REMOVE(&listings, listing, link);
    buf_free(&listing->names);
    free(listing);
    run_set_timer(turn, 0);
    return call;
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* What is denied is left out. The folders above were judged with the request. */
static int read_names(const struct attempt *attempt, struct buf *out, struct fault *fault)
{
    const char *path = attempt->request.path;
    AUTO_CLOSE int fd = files_open(attempt->capsule, path, 0, O_RDONLY | O_DIRECTORY, fault);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    AUTO_LIST struct list names = {0};
    size_t bytes = 0;

    if (!folder)
        return fd < 0 ? -1 : fail_errno(fault, "cannot list %s", path);
    take_fd(&fd);
    for (const struct dirent *entry;
         bytes <= MAX_LISTING && (errno = 0, entry = readdir(folder));) {
        AUTO_FREE char *below = path_join(path, entry->d_name);
        bool is_folder = entry->d_type == DT_DIR;
        if (equal(entry->d_name, ".") || equal(entry->d_name, "..") ||
            guard_entry(attempt->capsule->grant, below, entry->d_name, is_folder).kind ==
                GUARD_DENY)
            continue;
        list_take(&names, xformat("%s%s", entry->d_name, is_folder ? "/" : ""));
        bytes += entry->d_reclen;
    }
    int error = bytes > MAX_LISTING ? EFBIG : errno;
    closedir(folder);
    if (names.count)
        qsort(names.items, names.count, sizeof(char *), by_text);
    for (size_t i = 0; !error && i < names.count; i++)
        error = buf_add(out, names.items[i], strlen(names.items[i]) + 1) ? 0 : ENOMEM;
    held += out->length;
    return (errno = error) ? fail_errno(fault, "cannot list %s", path) : 0;
}

static void send_names(struct listing *listing)
{
    Portero__Reply reply = PORTERO__REPLY__INIT;

    listing->sent_ms = clock_steady_ms();
    while (!call_is_congested(listing->call)) {
        const char *next = buf_text(&listing->names) + listing->sent;
        size_t left = listing->names.length - listing->sent;
        size_t size =
            left > NAMES_PER_REPLY ? NAMES_PER_REPLY + strlen(next + NAMES_PER_REPLY) + 1 : left;

        reply.data = (ProtobufCBinaryData){size, (uint8_t *)next};
        listing->sent += size;
        if (size == left) {
            call_finish(listing->call, &reply, NULL, 0);
            listing_free(listing);
            return;
        }
        call_reply(listing->call, &reply, NULL, 0);
    }
}

/* Reads one folder at most, so that the loop goes on in between. */
static void take_turn(int fd UNUSED, short what UNUSED, void *argument UNUSED)
{
    struct listing *next, *unread;
    struct fault fault;

    TAILQ_FOREACH (next, &listings, link)
        if (!next->sent_ms && !call_is_congested(next->call))
            break;
    if (!next)
        return;
    TAILQ_FOREACH (unread, &listings, link)
        if (unread->sent_ms && clock_steady_ms() - unread->sent_ms > UNREAD_MS)
            break;
    bool is_full = held > MAX_HELD;

    run_set_timer(turn, is_full ? UNREAD_MS / 4 : 0);
    if (is_full && unread)
        call_fail(listing_free(unread), ENOBUFS, "the listing was not read, and others wait");
    else if (!is_full && read_names(&next->call->attempt, &next->names, &fault) < 0)
        call_fail(listing_free(next), fault.code, "%s", fault.text);
    else if (!is_full)
        send_names(next);
}

static void on_drain(struct call *call)
{
    struct listing *listing = call->state;

    if (listing->sent_ms)
        send_names(listing);
    else
        run_set_timer(turn, 0);
}

static void on_cancel(struct call *call, enum cut why)
{
    call_fail(listing_free(call->state), ECANCELED,
              why == CUT_LEFT ? "the caller left" : "the tool was revoked");
}

static void enqueue(void *argument, const struct fault *no_tree)
{
    struct call *call = argument;

    if (no_tree || !attempt_may_act(&call->attempt)) {
        call_fail(call, EACCES, "%s", no_tree ? no_tree->text : "revoked before it was done");
        return;
    }
    struct listing *listing = call->state = xcalloc(1, sizeof(*listing));
    *listing = (struct listing){.call = call, .names = BUF(MAX_LISTING)};
    TAILQ_INSERT_TAIL(&listings, listing, link);
    call->on_drain = on_drain;
    call->on_cancel = on_cancel;
    if (!turn)
        turn = run_watch(-1, 0, take_turn, NULL, 0);
    run_set_timer(turn, 0);
}

static void act(struct call *call)
{
    files_fetch(call->attempt.capsule, call->attempt.request.path, 0, enqueue, call);
}

const struct handler fs_list_handler = {.prepare = fs_resolve, .act = act};
