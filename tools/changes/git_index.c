/* The format is that of gitformat-index(5), versions 2 to 4. */
#include "tools/changes/git_index.h"

enum {
    HEADER_SIZE = 12,
    MODE_AT = 24,
    STAT_SIZE = 40,
    HAS_MORE_FLAGS = 0x40, /* in the first byte of an entry's flags */
};

struct cursor {
    const uint8_t *at;
    size_t left;
};

static const uint8_t *take(struct cursor *cursor, size_t count)
{
    if (count > cursor->left)
        return NULL;
    cursor->left -= count;
    cursor->at += count;
    return cursor->at - count;
}

static uint32_t number_at(const uint8_t *bytes)
{
    return (uint32_t)bytes[0] << 24 | (uint32_t)bytes[1] << 16 | (uint32_t)bytes[2] << 8 | bytes[3];
}

/* Adds the entry's mode, object, flags and name, and leaves out its cached stat(). */
static bool take_entry(struct cursor *cursor, uint32_t version, size_t hash_size, struct buf *out)
{
    const uint8_t *start = take(cursor, STAT_SIZE + hash_size + 2), *byte;

    if (!start || (start[STAT_SIZE + hash_size] & HAS_MORE_FLAGS && !take(cursor, 2)))
        return false;
    /* Version 4 first says how much of the last name to drop. */
    for (bool more = version == 4; more; more = *byte & 0x80)
        if (!(byte = take(cursor, 1)))
            return false;
    if (!take(cursor, strnlen((const char *)cursor->at, cursor->left) + 1))
        return false;
    size_t size = (size_t)(cursor->at - start);
    buf_add(out, start + MODE_AT, 4);
    buf_add(out, start + STAT_SIZE, size - STAT_SIZE);
    return version == 4 || take(cursor, -size % 8);
}

static bool take_entries(const struct buf *index, size_t hash_size, struct buf *out)
{
    struct cursor cursor = {index->data, index->length};
    const uint8_t *header = take(&cursor, HEADER_SIZE);
    uint32_t version = header ? number_at(header + 4) : 0;

    if (version < 2 || version > 4 || memcmp(header, "DIRC", 4) != 0)
        return false;
    for (uint32_t count = number_at(header + 8); count; count--)
        if (!take_entry(&cursor, version, hash_size, out))
            return false;
    /* An extension whose name starts with a capital is a cache, or otherwise optional. */
    while (cursor.left > hash_size)
        if (!(header = take(&cursor, 8)) || *header < 'A' || *header > 'Z' ||
            !take(&cursor, number_at(header + 4)))
            return false;
    return cursor.left == hash_size && !out->failed;
}

bool git_index_same(const struct buf *a, const struct buf *b)
{
    static const size_t hash_sizes[] = {20, 32}; /* the file does not say which it has */

    for (size_t i = 0; i < COUNT(hash_sizes); i++) {
        AUTO_BUF struct buf left = BUF(SIZE_MAX), right = BUF(SIZE_MAX);
        if (take_entries(a, hash_sizes[i], &left) && take_entries(b, hash_sizes[i], &right))
            return left.length == right.length &&
                   memcmp(buf_text(&left), buf_text(&right), left.length) == 0;
    }
    return false;
}
