#include "broker/shared/marks.h"

#include <fcntl.h>
#include <sodium.h>

void marks_checksum(const struct marks_head *head, const struct mark *items, uint8_t sum[16])
{
    crypto_shorthash_siphashx24(sum, (const uint8_t *)(head->count ? (const void *)items : ""),
                                head->count * sizeof(*items), head->salt);
}

void marks_free(struct marks *marks)
{
    free(take_pointer(&marks->items));
    marks->head.count = 0;
}

int marks_open(int state, bool create)
{
    return openat(state, MARKS_FILE, O_RDONLY | O_CLOEXEC | O_NONBLOCK | (create ? O_CREAT : 0),
                  0600);
}

bool marks_refresh(struct marks *marks, int fd)
{
    struct marks_head head;
    uint8_t sum[sizeof(head.checksum)];

    if (fd < 0 || lseek(fd, 0, SEEK_SET) < 0 || read(fd, &head, sizeof(head)) != sizeof(head) ||
        memcmp(head.format, MARKS_FORMAT, sizeof(head.format)) != 0 || head.count > MAX_MARKS)
        return false;
    if (memcmp(&head, &marks->head, sizeof(head)) == 0)
        return true;

    AUTO_FREE struct mark *items = xcalloc(head.count + 1, sizeof(*items));
    size_t size = head.count * sizeof(*items);
    if (read(fd, items, size) != (ssize_t)size)
        return false;
    marks_checksum(&head, items, sum);
    if (memcmp(sum, head.checksum, sizeof(sum)) != 0)
        return false;

    marks_free(marks);
    *marks = (struct marks){.head = head, .items = take_pointer(&items)};
    for (struct mark *mark = marks->items; mark < marks->items + head.count; mark++) {
        mark->anchor &= 0xffff;
        mark->what[sizeof(mark->what) - 1] = '\0';
        marks->anchors[mark->anchor / 8] |= 1 << mark->anchor % 8;
        if (mark->length > marks->longest)
            marks->longest = mark->length;
    }
    return true;
}

const struct mark *marks_match(const struct marks *marks, const uint8_t *at, size_t room)
{
    uint32_t anchor = marks_anchor(marks, at);
    uint8_t hash[sizeof(marks->items->hash)];

    for (size_t i = 0; i < marks->head.count; i++) {
        const struct mark *mark = &marks->items[i];
        if (mark->anchor != anchor || mark->length > room)
            continue;
        crypto_shorthash_siphashx24(hash, at, mark->length, marks->head.salt);
        if (sodium_memcmp(hash, mark->hash, sizeof(hash)) == 0)
            return mark;
    }
    return NULL;
}
