/* Pages are found from the roots down, as a stored blob can look like any page. No reader looks at
 * the bytes that are written, and no writer uses a page again while an earlier snapshot is open. */
#include "broker/query/wipe.h"

enum {
    LEAF_PAGE = 2,
    TABLE_NODE = 2,
};

struct wipe {
    int fd;
    size_t page_size, pages_left; /* the second ends it where pages point at each other */
    unsigned deepest;
};

static int zero(const struct wipe *wipe, size_t offset, size_t length)
{
    AUTO_FREE uint8_t *zeros = xcalloc(length, 1), *found = xcalloc(length, 1);

    if (pread(wipe->fd, found, length, (off_t)offset) < 0)
        return -1;
    if (memcmp(found, zeros, length) == 0)
        return 0;
    return pwrite(wipe->fd, zeros, length, (off_t)offset) < 0 ? -1 : 0;
}

static int wipe_page(struct wipe *wipe, size_t number, unsigned depth);

static int wipe_below_leaf(struct wipe *wipe, const struct node_header *node, const uint8_t *value,
                           size_t room, unsigned depth)
{
    struct meta like; /* a table's node holds what a meta page does for the main one */
    size_t first;

    if (node->flags == TABLE_NODE && room >= sizeof(like.main)) {
        memcpy(&like.main, value, sizeof(like.main));
        return like.main.depth && like.main.depth <= wipe->deepest
                   ? wipe_page(wipe, like.main.root, depth)
                   : 0;
    }
    if (node->flags != OVERFLOW_NODE || room < sizeof(first))
        return 0;
    memcpy(&first, value, sizeof(first));
    size_t end = first * wipe->page_size + sizeof(struct page_header) + node->child; /* its size */
    return zero(wipe, end, (wipe->page_size - end % wipe->page_size) % wipe->page_size);
}

static int wipe_page(struct wipe *wipe, size_t number, unsigned depth)
{
    AUTO_FREE uint8_t *page = xcalloc(wipe->page_size, 1);
    size_t start = number * wipe->page_size;
    struct page_header header;
    struct node_header node;
    uint16_t offset;

    if (pread(wipe->fd, page, wipe->page_size, (off_t)start) < 0)
        return -1;
    memcpy(&header, page, sizeof(header));
    errno = EUCLEAN;
    if (!wipe->pages_left-- || depth > 2 * MAX_DEPTH || header.number != number ||
        (header.flags != BRANCH_PAGE && header.flags != LEAF_PAGE) ||
        header.lower < sizeof(header) || header.upper < header.lower ||
        header.upper > wipe->page_size)
        return -1;
    for (size_t at = sizeof(header); at + sizeof(offset) <= header.lower; at += sizeof(offset)) {
        memcpy(&offset, page + at, sizeof(offset));
        errno = EUCLEAN;
        if (offset + sizeof(node) > wipe->page_size)
            return -1;
        memcpy(&node, page + offset, sizeof(node));
        size_t value = offset + sizeof(node) + node.key_size;
        if (value > wipe->page_size ||
            (header.flags == BRANCH_PAGE ? wipe_page(wipe, node.child, depth + 1)
                                         : wipe_below_leaf(wipe, &node, page + value,
                                                           wipe->page_size - value, depth + 1)) < 0)
            return -1;
    }
    return zero(wipe, start + header.lower, header.upper - header.lower);
}

int wipe_unused(struct txn *txn, void *deepest, struct fault *fault)
{
    struct wipe wipe = {.deepest = *(unsigned *)deepest};
    struct meta meta;

    if ((txn->error = mdb_env_get_fd(txn->db->env, &wipe.fd)))
        return -1;
    if (!pages_read_meta(wipe.fd, &meta))
        return db_damaged(txn->db, "its first pages cannot be read", fault);
    wipe.page_size = meta.free.page_size;
    wipe.pages_left = meta.last_page;
    if ((meta.main.depth && wipe_page(&wipe, meta.main.root, 0) < 0) ||
        (meta.free.depth && wipe_page(&wipe, meta.free.root, 0) < 0))
        return fail_errno(fault, "what was erased may still lie in %s/" DATA_FILE, txn->db->path);
    return 0;
}
