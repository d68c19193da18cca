#include "broker/shared/gitindex.h"

#include <limits.h>

enum {
    HEADER = 12,
    SIZE_AT = 36, /* within an entry; the hash follows */
    SHA1_BYTES = 20,
    SHA256_BYTES = 32,
    NAME_LENGTH = 0xfff, /* in the flags */
    EXTENDED = 0x4000,
};

static uint32_t number_at(const uint8_t *at, size_t bytes)
{
    uint32_t number = 0;

    while (bytes--)
        number = number << 8 | *at++;
    return number;
}

/* Version 4 starts a name with how much of the one before to drop. */
static size_t read_dropped(const struct buf *index, size_t *at)
{
    size_t dropped = 0;

    while (*at < index->length && dropped < PATH_MAX) {
        uint8_t byte = index->data[(*at)++];
        dropped = dropped << 7 | (byte & 0x7f);
        if (!(byte & 0x80))
            return dropped;
        dropped++;
    }
    return SIZE_MAX;
}

static bool read_entries(const struct buf *index, size_t hash_bytes, gitindex_found *found,
                         void *context)
{
    AUTO_BUF struct buf name = BUF(PATH_MAX);
    bool is_packed = index->data[7] == 4;
    size_t at = HEADER;

    for (uint32_t left = number_at(index->data + 8, 4); left; left--) {
        size_t start = at;
        if ((at += SIZE_AT + 4 + hash_bytes + 2) > index->length)
            return false;
        uint32_t flags = number_at(index->data + at - 2, 2);
        at += flags & EXTENDED ? 2 : 0;
        size_t dropped = is_packed ? read_dropped(index, &at) : name.length;
        if (at >= index->length || dropped > name.length)
            return false;
        const char *rest = buf_text(index) + at;
        buf_truncate(&name, name.length - dropped);
        if (!buf_add_text(&name, rest) || !name.length || name.length != (flags & NAME_LENGTH))
            return false;
        at += strlen(rest) + 1;
        at += is_packed ? 0 : (start - at) % 8;
        const uint8_t *entry = index->data + start;
        if (found)
            found(&(struct gitindex_entry){buf_text(&name), number_at(entry + SIZE_AT, 4),
                                           number_at(entry, 4) * UINT64_C(1000000000) +
                                               number_at(entry + 4, 4)},
                  context);
    }
    return at + 4 <= index->length && memcmp(index->data + at, "link", 4) != 0;
}

bool gitindex_parse(const struct buf *index, gitindex_found *found, void *context)
{
    if (index->length < HEADER || memcmp(index->data, "DIRC\0\0\0", 7) != 0 || index->data[7] < 2 ||
        index->data[7] > 4)
        return false;
    /* The index does not name its hash, but with the wrong one the names' lengths do not agree. */
    return read_entries(index,
                        read_entries(index, SHA1_BYTES, NULL, NULL) ? SHA1_BYTES : SHA256_BYTES,
                        found, context);
}
