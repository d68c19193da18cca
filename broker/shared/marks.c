#include "broker/shared/marks.h"

#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>

#include "proto/io.h"

#define FORMAT "marks 1"

enum {
    MAX_MARKS = 65536
};

void marks_init(struct marks *marks)
{
    *marks = (struct marks){.head.format = FORMAT};
    if (sodium_init() < 0)
        die("cannot start libsodium");
    randombytes_buf(marks->head.salt, sizeof(marks->head.salt));
    randombytes_buf(&marks->head.multiplier, sizeof(marks->head.multiplier));
    marks->head.multiplier |= 1;
}

void marks_add(struct marks *marks, const char *name, const uint8_t *value, size_t length)
{
    AUTO_FORMS struct forms forms;

    forms_make(&forms, value, length < FORM_MIN_LENGTH ? 0 : length);
    for (size_t i = 0; i < forms.count && marks->head.count < MAX_MARKS; i++) {
        const struct form *form = &forms.items[i];
        struct mark *mark = APPEND(marks->items, marks->head.count);
        mark->length = (uint32_t)form->length;
        mark->anchor = marks_anchor(marks, form->bytes);
        crypto_shorthash_siphashx24(mark->hash, form->bytes, form->length, marks->head.salt);
        snprintf(mark->what, sizeof(mark->what), "the stored secret \"%s\"", name);
    }
}

static void checksum(const struct marks_head *head, const struct mark *items, uint8_t sum[16])
{
    crypto_shorthash_siphashx24(sum, (const uint8_t *)(head->count ? (const void *)items : ""),
                                head->count * sizeof(*items), head->salt);
}

int marks_write(struct marks *marks, int state, struct fault *fault)
{
    AUTO_CLOSE int fd = openat(state, MARKS_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    AUTO_BUF struct buf file = BUF(sizeof(marks->head) + MAX_MARKS * sizeof(struct mark));

    checksum(&marks->head, marks->items, marks->head.checksum);
    buf_add(&file, &marks->head, sizeof(marks->head));
    buf_add(&file, marks->items, marks->head.count * sizeof(struct mark));
    if (fd < 0 || file.failed || write_all(fd, file.data, file.length) < 0 ||
        ftruncate(fd, (off_t)file.length) < 0 || fsync(fd) < 0)
        return fail_errno(fault, "the secret was changed, but leak checks do not know of it yet; "
                                 "cannot write " MARKS_FILE);
    return 0;
}

void marks_free(struct marks *marks)
{
    free(take_pointer(&marks->items));
    marks->head.count = 0;
}

int marks_open(int state, bool create)
{
    return openat(state, MARKS_FILE, O_RDONLY | O_CLOEXEC | (create ? O_CREAT : 0), 0600);
}

void marks_refresh(struct marks *marks, int fd)
{
    struct marks_head head;
    uint8_t sum[sizeof(head.checksum)];

    if (fd < 0 || lseek(fd, 0, SEEK_SET) < 0 || read(fd, &head, sizeof(head)) != sizeof(head) ||
        memcmp(&head, &marks->head, sizeof(head)) == 0 ||
        memcmp(head.format, FORMAT, sizeof(head.format)) != 0 || head.count > MAX_MARKS)
        return;

    AUTO_FREE struct mark *items = xcalloc(head.count + 1, sizeof(*items));
    size_t size = head.count * sizeof(*items);
    if (read(fd, items, size) != (ssize_t)size)
        return;
    checksum(&head, items, sum);
    if (memcmp(sum, head.checksum, sizeof(sum)) != 0)
        return;

    marks_free(marks);
    *marks = (struct marks){.head = head, .items = take_pointer(&items)};
    for (struct mark *mark = marks->items; mark < marks->items + head.count; mark++) {
        mark->anchor &= 0xffff;
        mark->what[sizeof(mark->what) - 1] = '\0';
        marks->anchors[mark->anchor / 8] |= 1 << mark->anchor % 8;
        if (mark->length > marks->longest)
            marks->longest = mark->length;
    }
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
