#include "broker/record/pages.h"

/* A search of the table of free pages for those from `first` on. */
struct walk {
    int fd;
    size_t page_size, first;
    int64_t steps_left; /* ends it where pages point at each other */
};

#define READ(fd, object, at) (pread(fd, &(object), sizeof(object), (off_t)(at)) == sizeof(object))

bool pages_read_meta(int fd, struct meta *meta)
{
    struct meta second;

    if (!READ(fd, *meta, 0) || meta->magic != LMDB_MAGIC || meta->free.page_size < 512 ||
        !READ(fd, second, meta->free.page_size) || second.magic != LMDB_MAGIC ||
        second.free.page_size != meta->free.page_size)
        return false;
    *meta = second.commit > meta->commit ? second : *meta;
    return meta->last_page < SIZE_MAX / 2 / meta->free.page_size;
}

/* Each of the table's values is a count and then page numbers, highest first. */
static size_t count_free(struct walk *walk, size_t page, unsigned depth)
{
    size_t start = page * walk->page_size, count = 0, listed, number;
    int fd = walk->fd;
    struct page_header header;
    struct node_header node;
    uint16_t offset;

    if (!depth || !READ(fd, header, start) || header.number != page)
        return 0;
    for (size_t at = sizeof(header); at < header.lower; at += sizeof(offset)) {
        if (walk->steps_left-- <= 0 || !READ(fd, offset, start + at) ||
            !READ(fd, node, start + offset))
            return 0;
        if (header.flags & BRANCH_PAGE) {
            count += count_free(walk, node.child, depth - 1);
            continue;
        }
        size_t list = start + offset + sizeof(node) + node.key_size;
        if (node.flags & OVERFLOW_NODE && READ(fd, number, list))
            list = number * walk->page_size + sizeof(header);
        if (!READ(fd, listed, list))
            return 0;
        while (listed-- && walk->steps_left-- > 0 && READ(fd, number, list += sizeof(number)) &&
               number >= walk->first)
            count++;
    }
    return count;
}

const char *pages_check(int fd, struct pages *pages)
{
    struct meta meta, again;
    bool has_meta = pages_read_meta(fd, &meta);
    size_t length = (size_t)lseek(fd, 0, SEEK_END); /* after the meta page, which is written last */

    *pages = (struct pages){0};
    if (!has_meta)
        return length ? "data.mdb does not begin as LMDB's files do" : NULL;
    size_t page_size = meta.free.page_size, present = length / page_size;
    struct walk walk = {fd, page_size, present, (int64_t)(length / sizeof(size_t))};
    *pages =
        (struct pages){meta.commit, present <= meta.last_page, (meta.last_page + 1) * page_size};

    /* LMDB leaves out last pages that a commit both took and freed. A newer commit may have reused
     * the pages that say so, but its writer made this check first. */
    if (!pages->ends_in_hole ||
        present + count_free(&walk, meta.free.root, MAX_DEPTH) == meta.last_page + 1 ||
        (pages_read_meta(fd, &again) && again.commit > meta.commit))
        return NULL;
    return "data.mdb was cut short";
}
