/* Nothing that an agent wrote is walked, and no link is followed. */
#include "tools/upkeep/copy.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>

#include "broker/record/writer.h"
#include "broker/shared/marks.h"
#include "proto/format.h"
#include "proto/io.h"
#include "proto/path.h"
#include "tools/console/token.h"

static bool is_there(int top, const char *path)
{
    return fstatat(top, path, &(struct stat){0}, AT_SYMLINK_NOFOLLOW) == 0 || errno != ENOENT;
}

static int is_plain(const struct dirent *entry)
{
    return entry->d_name[0] != '.' && !ends_with(entry->d_name, ".damaged");
}

int copy_list(int top, const char *folder, struct list *paths, struct fault *fault)
{
    struct dirent **entries = NULL;
    int count = scandirat(top, folder, &entries, is_plain, versionsort);

    if (count < 0)
        return errno == ENOENT ? 0 : fail_errno(fault, "cannot list %s", folder);
    for (int i = 0; i < count; i++) {
        AUTO_FREE struct dirent *entry = entries[i];
        list_take(paths, path_join(folder, entry->d_name));
    }
    free(entries);
    return 0;
}

int copy_list_all(int top, struct list *paths, struct fault *fault)
{
    static const char *const files[] = {SIGNING_KEY_FILE, MARKS_FILE, "proxy-ca.pem", TOKEN_FILE};
    /* A ledger must not be behind its totals. */
    static const char *const folders[] = {"secrets", "totals", "spend", "tokens"};

    for (size_t i = 0; i < COUNT(files); i++)
        if (is_there(top, files[i]))
            list_add(paths, files[i]);
    for (size_t i = 0; i < COUNT(folders); i++)
        if (copy_list(top, folders[i], paths, fault) < 0)
            return -1;
    return 0;
}

int copy_create(int top, const char *path, struct fault *fault)
{
    AUTO_FREE char *folder = path_parent(path);

    if (*folder)
        mkdirat(top, folder, 0700);
    int fd = open_resolved(top, path, O_WRONLY | O_CREAT | O_EXCL, 0600, RESOLVE_NO_SYMLINKS);
    return fd < 0 ? fail_errno(fault, "cannot write %s", path) : fd;
}

int copy_finish(int top, const char *path, int fd, struct fault *fault)
{
    AUTO_FREE char *name = path_parent(path);
    AUTO_CLOSE int folder = open_resolved(top, name, O_RDONLY | O_DIRECTORY, 0, 0);

    if (folder < 0 || fsync(fd) < 0 || fsync(folder) < 0 || (*name && fsync(top) < 0))
        return fail_errno(fault, "cannot write %s", path);
    return 0;
}

int copy_write(int top, const char *path, const struct buf *content, struct fault *fault)
{
    AUTO_CLOSE int fd = copy_create(top, path, fault);

    if (fd < 0)
        return -1;
    if (content->failed || write_all(fd, content->data, content->length) < 0)
        return fail_errno(fault, "cannot write %s", path);
    return copy_finish(top, path, fd, fault);
}

static int pour(int in, int out, const char *path, crypto_hash_sha256_state *hash,
                struct fault *fault)
{
    uint8_t chunk[128 * 1024];
    ssize_t got;

    while ((got = read(in, chunk, sizeof(chunk))) > 0 &&
           (out < 0 || write_all(out, chunk, (size_t)got) == 0))
        if (hash)
            crypto_hash_sha256_update(hash, chunk, (size_t)got);
    explicit_bzero(chunk, sizeof(chunk));
    return got ? fail_errno(fault, "cannot %s %s", got < 0 ? "read" : "write", path) : 0;
}

int copy_file(int from, int to, const char *path, struct buf *sums, struct fault *fault)
{
    AUTO_CLOSE int in = open_resolved(from, path, O_RDONLY | O_NONBLOCK, 0, RESOLVE_NO_SYMLINKS);
    AUTO_CLOSE int out = -1;
    crypto_hash_sha256_state hash;
    uint8_t sum[SHA256_SIZE];
    struct stat status;

    if ((in < 0 && errno != ELOOP) || (in >= 0 && fstat(in, &status) < 0))
        return fail_errno(fault, "cannot read %s", path);
    if (in < 0 || !S_ISREG(status.st_mode))
        return fail(fault, "%s is a link or the like; put a plain file in its place", path);
    crypto_hash_sha256_init(&hash);
    if ((to >= 0 && (out = copy_create(to, path, fault)) < 0) ||
        pour(in, out, path, sums ? &hash : NULL, fault) < 0)
        return -1;
    if (sums) {
        crypto_hash_sha256_final(&hash, sum);
        text_hex(sums, sum, sizeof(sum));
        buf_format(sums, "  %s\n", path);
    }
    return to < 0 ? 0 : copy_finish(to, path, out, fault);
}

int copy_verify(int folder, const char *path, struct verification *found, struct fault *fault)
{
    AUTO_READER struct reader *reader = reader_open(path, true, fault);
    AUTO_CLOSE int key = openat(folder, SIGNING_KEY_FILE, O_RDONLY | O_CLOEXEC);

    found->threads = (unsigned)sysconf(_SC_NPROCESSORS_ONLN);
    if (!reader || store_verify(reader, found, fault) < 0)
        return -1;
    return key_file_holds(key, found->status.key)
               ? 0
               : fail(fault, SIGNING_KEY_FILE " is missing, damaged, or not the store's");
}
