/* Trusts nothing in a record: an agent chose its targets, and may have made them long or odd. */
#include "proto/subjects.h"

#include <endian.h>

#include "proto/blob.h"

#define FNV_BASIS UINT64_C(0xcbf29ce484222325)

enum {
    MAX_LEVELS = 32 /* of a target that get a key; deeper ones share the last */
};

static ProtobufCBinaryData from_byte(ProtobufCBinaryData text, size_t at)
{
    return (ProtobufCBinaryData){text.len - at, text.data + at};
}

static bool begins(ProtobufCBinaryData text, const char *start)
{
    return text.len >= strlen(start) && memcmp(text.data, start, strlen(start)) == 0;
}

/* Each address, and its domain. */
static bool any_recipient(ProtobufCBinaryData rest, subject_visitor *visit, void *context)
{
    while (rest.len) {
        const uint8_t *comma = memchr(rest.data, ',', rest.len);
        ProtobufCBinaryData address = {comma ? (size_t)(comma - rest.data) : rest.len, rest.data};
        const uint8_t *sign = memrchr(address.data, '@', address.len);

        if (visit(context, address) ||
            (sign && visit(context, from_byte(address, (size_t)(sign - address.data) + 1))))
            return true;
        rest = from_byte(rest, address.len + (comma != NULL));
    }
    return false;
}

bool record_any_target(const Portero__Record *record, subject_visitor *visit, void *context)
{
    ProtobufCBinaryData target = record->target;

    for (size_t i = 0; record->changes && i < record->changes->n_paths; i++)
        if (visit(context, record->changes->paths[i]->path))
            return true;
    if (record->from.len && visit(context, record->from))
        return true;
    if (begins(record->tool, "mail."))
        return any_recipient(target, visit, context);
    return target.len && visit(context, begins(target, "unix:/") ? from_byte(target, 5) : target);
}

static bool is_wanted(ProtobufCBinaryData hash, subject_visitor *visit, void *context)
{
    return hash.len == SHA256_SIZE && visit(context, hash);
}

static bool any_changed_hash(const Portero__ChangeList *list, subject_visitor *visit, void *context)
{
    for (size_t i = 0; i < list->n_paths; i++) {
        const Portero__ChangeList__Path *path = list->paths[i];
        if ((path->before && is_wanted(path->before->sha256, visit, context)) ||
            (path->after && is_wanted(path->after->sha256, visit, context)))
            return true;
    }
    return false;
}

static bool any_part_hash(Portero__Turn__Part *const *parts, size_t count, subject_visitor *visit,
                          void *context)
{
    for (size_t i = 0; i < count; i++)
        if (is_wanted(parts[i]->sha256, visit, context))
            return true;
    return false;
}

bool record_any_hash(const Portero__Record *record, subject_visitor *visit, void *context)
{
    const Portero__Result *result = record->result;
    const Portero__Turn *turn = record->exchange;

    for (size_t i = 0; i < record->n_candidates; i++)
        if (is_wanted(record->candidates[i]->sha256, visit, context))
            return true;
    return is_wanted(record->sha256, visit, context) ||
           is_wanted(record->request_sha256, visit, context) ||
           (record->trigger && is_wanted(record->trigger->sha256, visit, context)) ||
           (record->start && is_wanted(record->start->grant_sha256, visit, context)) ||
           (record->changes && any_changed_hash(record->changes, visit, context)) ||
           (turn && (any_part_hash(turn->request, turn->n_request, visit, context) ||
                     any_part_hash(turn->reply, turn->n_reply, visit, context))) ||
           (result && (is_wanted(result->sha256, visit, context) ||
                       is_wanted(result->sent_sha256, visit, context)));
}

static ProtobufCBinaryData without_scheme(ProtobufCBinaryData name)
{
    return begins(name, "https://")  ? from_byte(name, 8)
           : begins(name, "http://") ? from_byte(name, 7)
                                     : name;
}

/* Whether a level of a name ends before this byte: a folder, a host, a URL's path, a program. */
static bool ends_level(ProtobufCBinaryData name, size_t at)
{
    uint8_t next = at < name.len ? name.data[at] : '/';
    return next == '/' || (name.data[0] != '/' && (next == '?' || next == ':' || next == ' '));
}

bool target_is_within(ProtobufCBinaryData target, ProtobufCBinaryData wanted)
{
    bool has_scheme = without_scheme(wanted).len < wanted.len;

    target = has_scheme ? target : without_scheme(target);
    if (!wanted.len || wanted.len > target.len)
        return false;
    /* A host or an address is the same in either case. */
    if (memchr(wanted.data, '/', wanted.len)
            ? memcmp(target.data, wanted.data, wanted.len) != 0
            : strncasecmp((const char *)target.data, (const char *)wanted.data, wanted.len) != 0)
        return false;
    if (has_scheme && wanted.len < target.len && target.data[wanted.len] == ':')
        return false; /* another port */
    return ends_level(target, wanted.len) || (wanted.len == 1 && *wanted.data == '/');
}

static uint64_t mix(uint64_t state, uint8_t byte)
{
    return (state ^ byte) * 0x100000001b3;
}

static uint32_t fingerprint(uint64_t state)
{
    return (uint32_t)(state * 0x9e3779b97f4a7c15 >> 32) & ~(uint32_t)KEY_PLACE;
}

/* The key of each level, outermost first. That of the root folder is the empty name's. */
static size_t level_keys(ProtobufCBinaryData target, uint32_t levels[MAX_LEVELS])
{
    ProtobufCBinaryData name = without_scheme(target);
    uint64_t state = mix(FNV_BASIS, 'p');
    size_t count = 0;

    for (size_t at = 0; at <= name.len && count < MAX_LEVELS; at++) {
        if (ends_level(name, at))
            levels[count++] = fingerprint(state);
        if (at < name.len)
            state = mix(state, name.data[at] | 0x20); /* in either case */
    }
    return count;
}

uint32_t key_of_target(ProtobufCBinaryData wanted)
{
    uint32_t levels[MAX_LEVELS];
    size_t count = level_keys(wanted, levels);

    return levels[wanted.len == 1 && *wanted.data == '/' ? 0 : count - 1];
}

static uint32_t key_of_number(uint8_t field, uint32_t number)
{
    uint64_t state = mix(FNV_BASIS, field);

    for (int shift = 24; shift >= 0; shift -= 8)
        state = mix(state, (uint8_t)(number >> shift));
    return fingerprint(state);
}

uint32_t key_of_hash(const uint8_t start[HASH_KEY_SIZE])
{
    uint32_t number;

    memcpy(&number, start, sizeof(number));
    return key_of_number('c', be32toh(number));
}

uint32_t key_of_uid(uint32_t uid)
{
    return key_of_number('u', uid);
}

void keys_add(struct keys *keys, uint32_t key, size_t place)
{
    *APPEND(keys->items, keys->count) = (key & ~(uint32_t)KEY_PLACE) | (uint32_t)place;
}

struct adding {
    struct keys *keys;
    size_t place;
};

static bool add_target(void *context, ProtobufCBinaryData target)
{
    const struct adding *adding = context;
    uint32_t levels[MAX_LEVELS];

    for (size_t i = 0, count = level_keys(target, levels); i < count; i++)
        keys_add(adding->keys, levels[i], adding->place);
    return false;
}

static bool add_hash(void *context, ProtobufCBinaryData hash)
{
    const struct adding *adding = context;

    keys_add(adding->keys, key_of_hash(hash.data), adding->place);
    return false;
}

void keys_add_record(struct keys *keys, const Portero__Record *record, size_t place)
{
    record_any_target(record, add_target, &(struct adding){keys, place});
    record_any_hash(record, add_hash, &(struct adding){keys, place});
}

/* A radix sort, as it runs within a commit: qsort() would take ten times as long. */
void keys_sort(struct keys *keys)
{
    AUTO_FREE uint32_t *sorted = xcalloc(keys->count + 1, sizeof(*sorted));

    for (unsigned shift = 8; shift < 32 && keys->count; shift += 8) {
        size_t starts[256 + 1] = {0};
        for (size_t i = 0; i < keys->count; i++)
            starts[(keys->items[i] >> shift & 0xff) + 1]++;
        for (size_t digit = 1; digit < 256; digit++)
            starts[digit] += starts[digit - 1];
        for (size_t i = 0; i < keys->count; i++)
            sorted[starts[keys->items[i] >> shift & 0xff]++] = keys->items[i];
        memcpy(keys->items, sorted, keys->count * sizeof(*sorted));
    }
}

void keys_thin(struct keys *keys)
{
    size_t kept = 0;

    for (size_t i = 0; i < keys->count; i++) {
        if (kept >= 2 && (keys->items[kept - 2] ^ keys->items[i]) <= KEY_PLACE)
            kept--;
        keys->items[kept++] = keys->items[i];
    }
    keys->count = kept;
}
