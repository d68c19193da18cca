#include "tools/console/approvers.h"

#include <dirent.h>
#include <fcntl.h>
#include <sodium.h>

#include "proto/format.h"
#include "proto/io.h"
#include "proto/places.h"

#define FOLDER "tokens"

enum {
    DIGITS = 2 * crypto_hash_sha256_BYTES
};

static void name_file(char name[DIGITS + 1], ProtobufCBinaryData token)
{
    uint8_t hash[crypto_hash_sha256_BYTES];

    crypto_hash_sha256(hash, token.data, token.len);
    sodium_bin2hex(name, DIGITS + 1, hash, sizeof(hash));
}

/* A damaged file is nobody's token. */
static Portero__Approver *load(int state, const char *file)
{
    AUTO_FREE char *path = xformat(FOLDER "/%s", file);
    AUTO_BUF struct buf packed = BUF(64 * KIB);
    Portero__Approver *approver = read_file(state, path, &packed) < 0
                                      ? NULL
                                      : portero__approver__unpack(NULL, packed.length, packed.data);

    if (approver && (!approver->time_ns || !equal(approver->file, file)))
        wire_free(&approver);
    return approver;
}

Portero__Approver *approver_find(int state, ProtobufCBinaryData offered)
{
    char file[DIGITS + 1];

    name_file(file, offered);
    return load(state, file);
}

int approver_add(int state, Portero__Approver *approver, struct buf *token, struct fault *fault)
{
    AUTO_CLOSE int folder = place_open_folder(state, FOLDER, fault);
    Portero__Approver stored = *approver;
    char file[DIGITS + 1];
    uint8_t random[32];

    if (folder < 0)
        return -1;
    randombytes_buf(random, sizeof(random));
    text_hex(token, random, sizeof(random));
    if (token->failed)
        die("out of memory");
    name_file(file, (ProtobufCBinaryData){token->length, token->data});
    stored.file = file;
    stored.time_ns = clock_wall_ns();
    AUTO_FREE uint8_t *packed = xcalloc(portero__approver__get_packed_size(&stored), 1);
    if (replace_file(folder, file, packed, portero__approver__pack(&stored, packed), 0600) < 0)
        return fail_errno(fault, "cannot write in " FOLDER "/ of the state folder");
    return 0;
}

int approver_remove(int state, const char *name, struct fault *fault)
{
    AUTO_APPROVERS struct approvers all = {0};
    AUTO_CLOSE int folder = openat(state, FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool found = false;

    if (approvers_list(state, &all, fault) < 0)
        return -1;
    for (size_t i = 0; i < all.count; i++) {
        if (!equal(all.items[i]->name, name))
            continue;
        if (unlinkat(folder, all.items[i]->file, 0) < 0 || fsync(folder) < 0)
            return fail_errno(fault, "cannot remove the token of %s", name);
        found = true;
    }
    return found ? 0 : fail(fault, "%s has no token; `portero token list` says who has", name);
}

static int by_name(const void *left, const void *right)
{
    return strcmp((*(Portero__Approver *const *)left)->name,
                  (*(Portero__Approver *const *)right)->name);
}

int approvers_list(int state, struct approvers *approvers, struct fault *fault)
{
    struct dirent **entries;
    int count = scandirat(state, FOLDER, &entries, NULL, NULL);

    if (count < 0)
        return errno == ENOENT ? 0
                               : fail_errno(fault, "cannot list " FOLDER "/ of the state folder");
    for (int i = 0; i < count; i++) {
        Portero__Approver *approver = load(state, entries[i]->d_name);
        if (approver)
            *APPEND(approvers->items, approvers->count) = approver;
        free(entries[i]);
    }
    free(entries);
    if (approvers->count)
        qsort(approvers->items, approvers->count, sizeof(*approvers->items), by_name);
    return 0;
}

void approvers_free(struct approvers *approvers)
{
    for (size_t i = 0; i < approvers->count; i++)
        wire_free(&approvers->items[i]);
    free(approvers->items);
}
