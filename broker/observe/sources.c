/* Takes snapshots into the spool, and turns the worker's findings into triggers. Adding is on the
 * path of every read, so it only copies; a snapshot reaches the store when a trigger names it. */
#include "broker/observe/sources.h"

#include <sodium.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "broker/observe/attribution.h"
#include "broker/policy/match.h"
#include "proto/path.h"
#include "proto/wire.h"

enum {
    PEEK = 4096,
    MAX_PROSE = 128 * 1024,
    MAX_NAME = 4096,
    SEEN_SLOTS = 16384,
    CITED_SLOTS = 61,
    /* Bytes of snapshots that a run may store: of one source, such as a log that keeps growing, and
     * of all. Past either, a trigger has the snapshot's hash and the passage alone. */
    MAX_STORED_OF_ONE = 4 * 1024 * 1024,
    MAX_STORED = 256 * 1024 * 1024,
    STORED_SLOTS = 4096,
    CITED_MS = 2000, /* then it is stored again, in case it was pruned */
    /* File times tick this coarsely, so a file this fresh may change again and look the same. */
    FRESH_NS = 20 * 1000 * 1000,
};

#define NOT_TEXT UINT64_MAX

/* A file's state or a content that was met before. Losing one only costs another look. */
struct seen {
    uint64_t key, id;
};

/* A snapshot that a trigger has just named. */
struct cited {
    uint64_t id;
    int64_t until_ms;
    char *name;
    uint8_t sha256[SHA256_SIZE];
};

static const struct run *this_run;
static uint8_t hash_key[crypto_shorthash_KEYBYTES];
static struct cited recently_cited[CITED_SLOTS];
static struct seen seen_before[SEEN_SLOTS];

struct waiter {
    triggers_found *found;
    void *context;
};

static uint64_t hash(const void *bytes, size_t length)
{
    uint64_t value;
    crypto_shorthash((uint8_t *)&value, bytes, length, hash_key);
    return value;
}

static uint64_t key_of(const char *name, const void *bytes, size_t length)
{
    return hash(name, strlen(name)) * 3 + hash(bytes, length);
}

/* 0 if it is new, or its snapshot is gone. */
static uint64_t recall(uint64_t key)
{
    const struct seen *seen = &seen_before[key % SEEN_SLOTS];
    bool holds = seen->key == key && (seen->id == NOT_TEXT || spool_find(seen->id));
    return holds ? seen->id : 0;
}

static uint64_t remember(uint64_t key, uint64_t id)
{
    seen_before[key % SEEN_SLOTS] = (struct seen){key, id};
    return id;
}

/* A few control bytes do not make a text binary, or adding one would hide it. */
static bool is_text(const uint8_t *bytes, size_t length)
{
    size_t controls = 0, sample = MIN(length, PEEK);

    if (length >= 2 && bytes[0] + bytes[1] == 0xff + 0xfe)
        return true; /* UTF-16 */
    for (size_t i = 0; i < sample; i++)
        controls += bytes[i] < ' ' && (bytes[i] < '\b' || bytes[i] > '\r') && bytes[i] != '\033';
    return length && controls <= 4 + sample / 32;
}

static enum spool_lane lane_for(const char *name, size_t length)
{
    static const char *const code[] = {".c",   ".h",  ".cc",   ".cpp", ".hpp", ".s",   ".d",
                                       ".go",  ".rs", ".py",   ".js",  ".mjs", ".cjs", ".ts",
                                       ".tsx", ".rb", ".java", ".css", ".map"};
    const char *extension = strrchr(name, '.');

    for (size_t i = 0; extension && i < COUNT(code); i++)
        if (equal(extension, code[i]))
            return LANE_BULK;
    return length > MAX_PROSE ? LANE_BULK : LANE_PROSE;
}

/* Returns the snapshot's id, or 0. */
static uint64_t keep(const char *name, const void *bytes, size_t length, bool is_private)
{
    uint64_t key = key_of(name, bytes, length), id = recall(key);
    if (id)
        return id;

    struct snapshot *snapshot = spool_add(lane_for(name, length), name, bytes, length);
    if (!snapshot)
        return 0;
    snapshot->is_private = is_private;
    return remember(key, snapshot->id);
}

static uint64_t keep_file(const char *path, int fd, size_t size)
{
    const char *relative = path_below(path, this_run->launch->cwd);
    AUTO_FREE uint8_t *bytes = xreallocarray(NULL, size, 1);
    ssize_t head = pread(fd, bytes, MIN(size, PEEK), 0), rest = 0;

    if (head <= 0)
        return 0;
    if (!is_text(bytes, (size_t)head))
        return NOT_TEXT;
    if (head == PEEK && (rest = pread(fd, bytes + PEEK, size - PEEK, PEEK)) < 0)
        return 0;
    return keep(relative && *relative ? relative : path, bytes, (size_t)(head + rest),
                private_covers(this_run->grant, path));
}

void sources_add_file(const char *path, int fd)
{
    struct stat status;

    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_size == 0)
        return;
    int64_t changed_ns = status.st_ctim.tv_sec * INT64_C(1000000000) + status.st_ctim.tv_nsec;
    uint64_t state[] = {status.st_dev, status.st_ino, (uint64_t)status.st_size,
                        (uint64_t)changed_ns};
    uint64_t key = key_of(path, state, sizeof(state));
    if (recall(key))
        return;

    bool is_fresh = llabs(clock_wall_ns() - changed_ns) < FRESH_NS;
    uint64_t id = keep_file(path, fd, (size_t)MIN(status.st_size, SOURCE_MAX_SIZE));
    if (id && !is_fresh)
        remember(key, id);
}

void sources_add_bytes(const char *name, const void *bytes, size_t length)
{
    if (!is_text(bytes, length))
        return;
    AUTO_FREE char *short_name = xstrndup(name, MAX_NAME);
    /* Once the run is marked, rows and output may hold private data. A page does not. */
    bool is_page = starts_with(name, "http://") || starts_with(name, "https://");
    keep(short_name, bytes, MIN(length, SOURCE_MAX_SIZE),
         this_run->state->private_read && !is_page);
}

static bool may_store(struct snapshot *snapshot, const void *name)
{
    static struct seen stored[STORED_SLOTS]; /* `id` counts bytes here */
    static uint64_t total;
    uint64_t key = hash(name, snapshot->name_length);
    struct seen *source = &stored[key % STORED_SLOTS];
    uint64_t bytes = (source->key == key ? source->id : 0) + snapshot->length;

    if (!snapshot->is_stored && !snapshot->is_private && bytes <= MAX_STORED_OF_ONE &&
        total + snapshot->length <= MAX_STORED) {
        *source = (struct seen){key, bytes};
        total += snapshot->length;
        snapshot->is_stored = true;
    }
    return snapshot->is_stored;
}

/* Hashes a snapshot, and stores it if it may. A burst of refusals does so once. */
static const struct cited *cite(struct snapshot *snapshot)
{
    struct cited *cited = &recently_cited[snapshot->id % CITED_SLOTS];
    AUTO_BUF struct buf bytes = BUF(2 * SOURCE_MAX_SIZE);

    if (cited->id == snapshot->id && clock_steady_ms() < cited->until_ms)
        return cited;
    if (!attribution_read(snapshot, &bytes))
        return NULL;
    struct blob blob = blob_of(bytes.data + snapshot->name_length, snapshot->length);
    if (may_store(snapshot, bytes.data))
        journal_blob(&blob);
    free(cited->name);
    *cited = (struct cited){.id = snapshot->id,
                            .until_ms = clock_steady_ms() + CITED_MS,
                            .name = xstrndup(buf_text(&bytes), snapshot->name_length)};
    memcpy(cited->sha256, blob.sha256, SHA256_SIZE);
    return cited;
}

/* A trigger, and what its fields point to. */
struct evidence {
    Portero__Trigger trigger;
    struct cited source;
    struct blob excerpt;
};

/* Of a private source, the store gets a passage only if that holds instructions. */
static bool gather(Portero__ContentAnswer__Finding *finding, struct evidence *evidence)
{
    struct snapshot *snapshot = spool_find(finding->id);
    const struct cited *cited = snapshot ? cite(snapshot) : NULL;
    Portero__Trigger *trigger = &evidence->trigger;

    if (!cited)
        return false;
    evidence->source = *cited;
    evidence->source.name = xstrdup(cited->name);
    portero__trigger__init(trigger);
    trigger->source = wire_bytes(evidence->source.name);
    trigger->sha256 = (ProtobufCBinaryData){SHA256_SIZE, evidence->source.sha256};
    trigger->offset = finding->offset;
    trigger->length = finding->length;
    trigger->basis = finding->basis;
    trigger->signs = finding->signs;
    trigger->n_signs = finding->n_signs;

    if (snapshot->is_private && finding->basis == PORTERO__TRIGGER__BASIS__MENTIONED)
        return true;
    /* Decoding may have uncovered a value that the snapshot holds in another form. */
    services.mask(finding->excerpt, strlen(finding->excerpt), true);
    evidence->excerpt = blob_of(finding->excerpt, strlen(finding->excerpt));
    journal_blob(&evidence->excerpt);
    trigger->excerpt_sha256 = (ProtobufCBinaryData){SHA256_SIZE, evidence->excerpt.sha256};
    return true;
}

static void on_findings(void *context, Portero__ContentAnswer__Finding *const *findings,
                        size_t count)
{
    AUTO_FREE struct waiter *waiter = context;
    struct evidence evidence[MAX_FINDINGS] = {0};
    Portero__Trigger *triggers[MAX_FINDINGS] = {0};
    const char *excerpt = NULL;
    size_t found = 0;

    for (size_t i = 0; i < count; i++) {
        if (!gather(findings[i], &evidence[i]))
            continue;
        if (!found)
            excerpt = evidence[i].excerpt.bytes ? evidence[i].excerpt.bytes : "";
        triggers[found++] = &evidence[i].trigger;
    }
    waiter->found(waiter->context, triggers, found, excerpt);
    for (size_t i = 0; i < count; i++)
        free(evidence[i].source.name);
}

void sources_attribute(const struct request *request, triggers_found *found, void *context)
{
    if (!spool_last_id()) {
        found(context, NULL, 0, NULL);
        return;
    }
    struct waiter *waiter = xcalloc(1, sizeof(*waiter));
    *waiter = (struct waiter){found, context};
    attribution_ask(request, on_findings, waiter);
}

static int start(const struct run *run, struct fault *fault UNUSED)
{
    this_run = run;
    attribution_start(run);
    crypto_shorthash_keygen(hash_key);
    return 0;
}

const struct part sources_part = {.start = start, .finish = attribution_is_busy};
