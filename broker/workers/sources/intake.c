/* Takes snapshots of what was read, and its hash. Each version of a file is copied once. Nothing is
 * hashed or kept with a stored secret's value in it. */
#include <sodium.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "broker/shared/examination.h"
#include "broker/workers/sources/sources.h"
#include "proto/path.h"

#define PARTLY "partly searched"

enum {
    MAX_PROSE = 128 * 1024,
    MAX_NAME = 4096,
    MAX_HASHED = 32 * 1024 * 1024,
    MAX_WHOLE_TEXT = 4 * 1024 * 1024, /* of a longer one, the start and the end have snapshots */
    TAIL = 256 * 1024,
    SLOTS = 32768,
    /* File times tick this coarsely, so a file this fresh may change again and look the same. */
    FRESH_NS = 20 * 1000 * 1000,
};

/* What was met before. Losing a slot only costs another look. */
static struct piece_seen {
    uint64_t key, id;
} pieces_seen[SLOTS];

static struct version_seen {
    uint64_t key;
    struct reading reading;
} versions_seen[SLOTS];

uint64_t intake_key(const void *bytes, size_t length)
{
    static uint8_t key[crypto_shorthash_KEYBYTES];
    static bool has_key;
    uint64_t value;

    if (!has_key)
        crypto_shorthash_keygen(key);
    has_key = true;
    crypto_shorthash((uint8_t *)&value, bytes, length, key);
    return value;
}

static uint64_t key_of(const char *name, const void *bytes, size_t length)
{
    return intake_key(name, strlen(name)) * 3 + intake_key(bytes, length);
}

static enum spool_lane lane_for(const struct snapshot *what, size_t length)
{
    static const char *const code[] = {".c",   ".h",  ".cc",   ".cpp", ".hpp", ".s",   ".d",
                                       ".go",  ".rs", ".py",   ".js",  ".mjs", ".cjs", ".ts",
                                       ".tsx", ".rb", ".java", ".css", ".map"};
    const char *extension = strrchr(what->name, '.');

    if (what->voice != VOICE(CONTENT))
        return LANE_TALK;
    for (size_t i = 0; extension && i < COUNT(code); i++)
        if (equal(extension, code[i]))
            return LANE_BULK;
    return what->is_bulk || length > MAX_PROSE ? LANE_BULK : LANE_PROSE;
}

/* The bytes are masked, and `what` has their hash. */
static uint64_t keep(enum spool_lane lane, const struct snapshot *what, const uint8_t *bytes,
                     size_t length)
{
    uint64_t key = key_of(what->name, what->sha256, SHA256_SIZE) + what->part_offset;
    struct piece_seen *seen = &pieces_seen[key % SLOTS];

    if (seen->key == key && spool_find(seen->id))
        return seen->id;
    struct snapshot *snapshot = spool_add(lane, what, bytes, length);
    *seen = (struct piece_seen){key, snapshot ? snapshot->id : 0};
    return seen->id;
}

uint64_t intake_piece(const struct snapshot *what, uint8_t *bytes, size_t length)
{
    struct snapshot piece = *what;

    mask(bytes, length, false);
    crypto_hash_sha256(piece.sha256, bytes, length);
    return keep(lane_for(what, length), &piece, bytes, length);
}

static void add_id(struct reading *reading, uint64_t id)
{
    reading->first_id = reading->first_id ? reading->first_id : id;
    reading->last_id = MAX(reading->last_id, id);
}

static void keep_pieces(struct snapshot what, uint8_t *bytes, size_t length,
                        struct reading *reading)
{
    for (size_t at = 0;; at += SOURCE_MAX_SIZE - PIECE_OVERLAP) {
        what.part_offset = at;
        add_id(reading, intake_piece(&what, bytes + at, MIN(length - at, SOURCE_MAX_SIZE)));
        if (length - at <= SOURCE_MAX_SIZE)
            return;
    }
}

/* Of a text that is too long to keep whole: the start, which `bytes` begins with, and the end,
 * which it ends with. */
static void keep_ends(struct snapshot what, uint8_t *bytes, size_t length, uint64_t size,
                      struct reading *reading)
{
    add_id(reading, intake_piece(&what, bytes, SOURCE_MAX_SIZE));
    what.part_offset = size - TAIL;
    add_id(reading, intake_piece(&what, bytes + length - TAIL, TAIL));
    reading->unexamined = PARTLY;
}

/* `bytes` is all of the source's `size`, or else its start and its end. */
static void take(struct snapshot *what, uint8_t *bytes, size_t length, uint64_t size,
                 struct reading *reading)
{
    mask(bytes, length, false);
    if ((reading->has_hash = length == size)) {
        crypto_hash_sha256(what->sha256, bytes, length);
        memcpy(reading->sha256, what->sha256, SHA256_SIZE);
    }
    enum format format = format_of(bytes, length);
    bool is_whole_only = format != FORMAT_TEXT && is_document(bytes, length);
    what->is_packed = format != FORMAT_TEXT && format != FORMAT_MAIL;
    if (is_whole_only && size == length && size <= DOCUMENT_MAX_SIZE)
        add_id(reading, keep(LANE_DOCUMENTS, what, bytes, length));
    else if (what->is_packed)
        reading->unexamined = examination_name(
            is_whole_only ? NOT_EXAMINED_TOO_LARGE : examination_of_binary(format, bytes, length));
    else if (size <= SOURCE_MAX_SIZE)
        add_id(reading, keep(lane_for(what, length), what, bytes, length));
    else if (size <= MAX_WHOLE_TEXT)
        keep_pieces(*what, bytes, length, reading);
    else
        keep_ends(*what, bytes, length, size, reading);
}

/* A page, rows or output that fill their limit were cut on the way here, and so get no hash. */
static void take_bytes(struct snapshot *what, ProtobufCBinaryData bytes, struct reading *reading)
{
    bool is_cut = bytes.len == page_limit(bytes.data, bytes.len);

    if (is_cut && bytes.len == PAGE_DOCUMENT_SIZE) {
        reading->unexamined = examination_name(NOT_EXAMINED_TOO_LARGE);
        return;
    }
    take(what, bytes.data, bytes.len, bytes.len, reading);
    reading->has_hash = !is_cut;
    if (is_cut && !reading->unexamined)
        reading->unexamined = PARTLY;
}

/* Not by its ctime, which removing or renaming it changes too. */
static bool is_as_opened(const Source *source, int fd, struct stat *status)
{
    return fstat(fd, status) == 0 && status->st_size == source->size &&
           TIME_NS(status->st_mtim) == source->modified_ns;
}

static bool read_at(int fd, uint8_t *bytes, size_t length, int64_t offset)
{
    return pread(fd, bytes, length, offset) == (ssize_t)length;
}

static void take_file(struct snapshot *what, const Source *source, int *fd, struct reading *reading)
{
    struct stat status;

    reading->unexamined = CHANGED;
    if (!is_as_opened(source, *fd, &status))
        return;
    int64_t changed_ns = TIME_NS(status.st_ctim);
    uint64_t state[] = {status.st_dev, status.st_ino, (uint64_t)source->size, (uint64_t)changed_ns};
    uint64_t key = key_of(source->name, state, sizeof(state));
    struct version_seen *seen = &versions_seen[key % SLOTS];
    if (seen->key == key && (!seen->reading.first_id || spool_find(seen->reading.first_id))) {
        *reading = seen->reading;
        return;
    }

    bool is_whole = source->size <= MAX_HASHED;
    size_t head = is_whole ? (size_t)source->size : SOURCE_MAX_SIZE, tail = is_whole ? 0 : TAIL;
    AUTO_FREE uint8_t *bytes = xreallocarray(NULL, head + tail, 1);
    if (!read_at(*fd, bytes, head, 0) ||
        (tail && !read_at(*fd, bytes + head, tail, source->size - TAIL)) ||
        !is_as_opened(source, *fd, &status))
        return;
    reading->unexamined = NULL;
    take(what, bytes, head + tail, (uint64_t)source->size, reading);
    if (reading->first_id && reading->unexamined)
        large_hold(what, take_fd(fd), source->size);
    if (llabs(clock_wall_ns() - changed_ns) >= FRESH_NS)
        *seen = (struct version_seen){key, *reading};
}

void intake_source(const Source *source, int *fd, struct reading *reading)
{
    const char *relative = source->is_file ? path_below(source->name, setup->cwd) : NULL;
    AUTO_FREE char *name = xstrdup(relative && *relative ? relative : source->name);
    struct snapshot what = {.name = name,
                            .media_type = source->media_type,
                            .path = source->is_file ? source->name : NULL,
                            .time_ns = source->time_ns,
                            .is_private = source->is_private,
                            .is_bulk = *fd >= 0};

    mask(name, strlen(name), true);
    name[strnlen(name, MAX_NAME)] = '\0';
    if (*fd >= 0)
        take_file(&what, source, fd, reading);
    else if (!source->is_file)
        take_bytes(&what, source->content, reading);
    else if (source->size == (int64_t)source->content.len)
        take(&what, source->content.data, source->content.len, source->content.len, reading);
    else
        reading->unexamined = source->content.len ? CHANGED : "not copied";
}

void intake_part(const Portero__NewPart *part)
{
    static const Portero__Voice voices[] = {
        [PORTERO__TURN__ROLE__SYSTEM] = VOICE(USER),
        [PORTERO__TURN__ROLE__USER] = VOICE(USER),
        [PORTERO__TURN__ROLE__MODEL] = VOICE(MODEL),
        [PORTERO__TURN__ROLE__THINKING] = VOICE(MODEL),
        [PORTERO__TURN__ROLE__TOOL_CALL] = VOICE(MODEL),
        [PORTERO__TURN__ROLE__TOOL_RESULT] = VOICE(RESULT),
    };
    Portero__Voice voice = (size_t)part->role < COUNT(voices) ? voices[part->role] : VOICE(CONTENT);
    AUTO_FREE char *name = voice == VOICE(RESULT)
                               ? xformat("tool:%.100s %.200s", part->tool_name, part->tool_call)
                               : xstrdup(voice == VOICE(USER) ? "prompt" : "model");
    struct snapshot what = {.name = name,
                            .tool_call = part->tool_call,
                            .voice = voice,
                            .time_ns = part->time_ns,
                            .is_private = part->is_private};

    if (voice != VOICE(CONTENT) && part->text.len)
        intake_piece(&what, part->text.data, MIN(part->text.len, SOURCE_MAX_SIZE));
}

void intake_argv(void)
{
    AUTO_BUF struct buf line = BUF(SOURCE_MAX_SIZE);

    for (size_t i = 0; i < setup->n_argv; i++)
        buf_format(&line, "%s%s", i ? " " : "", setup->argv[i]);
    if (line.length)
        intake_piece(&(struct snapshot){.name = "argv", .voice = VOICE(ARGV)}, line.data,
                     line.length);
}
