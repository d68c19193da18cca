/* A cursor is two lines: "ORIGIN SEQ", then "SIZE ROOT" with the root in hex. The first alone is a
 * cursor too, which says nothing of the history. */
#include "tools/record/cursor.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "proto/format.h"
#include "proto/io.h"
#include "proto/path.h"
#include "tools/record/common.h"

bool cursor_parse(struct cursor *cursor, const char *text)
{
    AUTO_FREE char *copy = xstrdup(text);
    char *rest = copy;
    const char *origin = strsep(&rest, " "), *seq = strsep(&rest, "\n");
    size_t length = 0;

    *cursor = (struct cursor){0};
    if (!seq || !*origin || strlen(origin) >= sizeof(cursor->origin) ||
        !text_to_number(seq, INT64_MAX, &cursor->seq))
        return false;
    memcpy(cursor->origin, origin, strlen(origin));
    if (!rest || !*rest)
        return true;

    const char *size = strsep(&rest, " "), *root = strsep(&rest, "\n");
    return root && text_to_number(size, INT64_MAX, &cursor->tree.size) &&
           cursor->tree.size >= cursor->seq &&
           sodium_hex2bin(cursor->tree.root.bytes, SHA256_SIZE, root, strlen(root), NULL, &length,
                          NULL) == 0 &&
           length == SHA256_SIZE;
}

int cursor_load(struct cursor *cursor, const char *path, struct fault *fault)
{
    AUTO_BUF struct buf text = BUF(128 * KIB);
    struct stat status;

    *cursor = (struct cursor){0};
    if (stat(path, &status) < 0)
        return errno == ENOENT ? 0 : fail_errno(fault, "cannot read %s", path);
    if (!S_ISREG(status.st_mode)) /* saving would put a file in its place */
        return fail(fault, "the cursor %s must be a regular file", path);
    if (read_note(path, &text, fault) < 0)
        return -1;
    if (text.length && !cursor_parse(cursor, buf_text(&text)))
        return fail(fault, "%s is not a cursor; name a new file to begin anew", path);
    return 0;
}

int cursor_save(const struct cursor *cursor, const char *path, struct fault *fault)
{
    AUTO_FREE char *parent = path_parent(path);
    AUTO_BUF struct buf text = BUF(KIB);

    buf_format(&text, "%s %" PRIu64 "\n%" PRIu64 " ", cursor->origin, cursor->seq,
               cursor->tree.size);
    text_hex(&text, cursor->tree.root.bytes, SHA256_SIZE);
    if (!buf_add_byte(&text, '\n'))
        die("out of memory");
    AUTO_CLOSE int folder = open(*parent ? parent : ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || replace_file(folder, path_name(path), text.data, text.length, 0600) < 0)
        return fail_errno(fault, "cannot save the cursor %s", path);
    return 0;
}
