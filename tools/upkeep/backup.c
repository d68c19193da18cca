/* portero backup. The store is one LMDB snapshot, and the ledgers are read after it, so they count
 * at least what its records show. Runs wait for none of it. */
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "broker/query/snapshot.h"
#include "broker/secrets/change.h"
#include "broker/secrets/check.h"
#include "broker/shared/changes.h"
#include "proto/format.h"
#include "proto/surroundings.h"
#include "tools/sets.h"
#include "tools/upkeep/copy.h"
#include "tools/upkeep/service.h"

static const char help[] =
    "Usage: portero backup [--system [--config FILE]] FOLDER\n"
    "Copies the store, its signing key, the secrets with their spending, and the console's tokens\n"
    "into a new folder that only its owner can read, and verifies the copy. Runs go on meanwhile.\n"
    "Homes, stages and the outbox are left out. `portero restore` puts it back.\n\n"
    "  --system            back up the system broker's, as root\n" CONFIG_HELP;

static int open_empty(const char *path, const struct config *service, struct fault *fault)
{
    AUTO_LIST struct list names = {0};
    struct stat status;

    if (mkdir(path, 0700) < 0 && errno != EEXIST)
        return fail_errno(fault, "cannot make the folder %s", path);
    AUTO_CLOSE int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    sets_names(folder, ".", &names);
    if (folder < 0 || fstat(folder, &status) < 0 || names.count || status.st_mode & S_ISVTX ||
        (status.st_uid != geteuid() && !(service->state && status.st_uid == service->uid)))
        return fail(fault, "%s exists, and is not an empty folder of yours; name a new one", path);
    AUTO_CLOSE int parent = openat(folder, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fchmod(folder, 0700) < 0 ||
        (service->state && fchown(folder, service->uid, service->gid) < 0) ||
        (parent >= 0 && fsync(parent) < 0))
        return fail_errno(fault, "cannot make the folder %s private", path);
    return take_fd(&folder);
}

struct snapshot {
    int fd, error;
};

/* Compacting leaves out the free pages, and with them what was pruned. */
static int write_snapshot(struct txn *txn, void *context, struct fault *fault UNUSED)
{
    struct snapshot *snapshot = context;

    snapshot->error = ftruncate(snapshot->fd, 0) < 0 || lseek(snapshot->fd, 0, SEEK_SET) < 0
                          ? errno
                          : mdb_env_copyfd2(txn->db->env, snapshot->fd, MDB_CP_COMPACT);
    return 0;
}

static int copy_store(struct reader *reader, int to, struct fault *fault)
{
    AUTO_CLOSE int fd = copy_create(to, DATA_FILE, fault);
    struct snapshot snapshot = {.fd = fd};

    do
        if (fd < 0 || reader_read(reader, write_snapshot, &snapshot, fault) < 0)
            return -1;
    while (snapshot.error == MDB_MAP_RESIZED);
    if (snapshot.error)
        return fail(fault, "cannot copy the store: %s", mdb_strerror(snapshot.error));
    return copy_finish(to, DATA_FILE, fd, fault);
}

/* The first lock keeps a rotation out, and the second a change to the secrets. */
static int copy_state(struct reader *reader, int to, struct buf *sums, struct fault *fault)
{
    AUTO_CLOSE int state = open(reader_path(reader), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int key = openat(state, SIGNING_KEY_FILE, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    AUTO_LIST struct list paths = {0};

    if (key < 0 || flock(key, LOCK_SH) < 0)
        return fail_errno(fault, "cannot read %s/" SIGNING_KEY_FILE, reader_path(reader));
    AUTO_CLOSE int secrets = copy_store(reader, to, fault) < 0 ? -1 : secret_lock(state, fault);
    if (secrets < 0 || copy_list_all(state, &paths, fault) < 0)
        return -1;
    for (size_t i = 0; i < paths.count; i++)
        if (copy_file(state, to, paths.items[i], sums, fault) < 0)
            return -1;
    return 0;
}

static int back_up(int to, struct verification *found, struct fault *fault)
{
    AUTO_FREE char *state = place_state(fault), *path = xformat("/proc/self/fd/%d", to);
    AUTO_READER struct reader *reader = state ? reader_open(state, false, fault) : NULL;
    AUTO_BUF struct buf sums = BUF(SIZE_MAX), made = BUF(KIB), checkpoint = BUF(KIB);

    if (!reader || reader_status(reader, &found->status, fault) < 0)
        return -1;
    if (!*found->status.key)
        return fail(fault, "there is no store in %s yet", state);
    text_time(&made, clock_wall_ns());
    buf_add_byte(&made, '\n');
    if (copy_state(reader, to, &sums, fault) < 0)
        return -1;
    if (copy_verify(to, path, found, fault) < 0)
        return fail(fault, "the copy does not verify: %s. See `portero doctor`", fault->text);
    buf_add_text(&checkpoint, found->status.checkpoint);
    if (copy_write(to, CHECKPOINT_FILE, &checkpoint, fault) < 0 ||
        copy_write(to, MADE_FILE, &made, fault) < 0 ||
        copy_file(to, -1, CHECKPOINT_FILE, &sums, fault) < 0 ||
        copy_file(to, -1, MADE_FILE, &sums, fault) < 0)
        return -1;
    return copy_write(to, SUMS_FILE, &sums, fault);
}

int command_backup(int argc, char **argv)
{
    AUTO_LIST struct list written = {0};
    struct verification found = {0};
    static struct config service;
    struct arguments arguments;
    struct fault fault;

    arguments_parse(&arguments, argc, argv, "system config= *", help);
    if (!arguments.operand)
        misused(&arguments, "name a new folder for the backup");
    service_find(&arguments, &service);
    AUTO_CLOSE int to = open_empty(arguments.operand, &service, &fault);
    if (to < 0)
        return failed(&fault);
    service_become(&service);

    if (back_up(to, &found, &fault) < 0) {
        sets_names(to, ".", &written);
        for (size_t i = 0; i < written.count; i++)
            changes_remove_tree(to, written.items[i]);
        complain("no backup was made: %s", fault.text);
        return 1;
    }
    printf("Backed up and verified %" PRIu64 " records and %" PRIu64 " blobs.\n"
           "It holds the signing key and the secrets unencrypted: keep it where no agent reads.\n",
           found.status.size - found.status.erased, found.blobs);
    if (secrets_check(to, &fault) == 0)
        return 0;
    complain("the backup is kept, but its secrets are as damaged as they were: %s", fault.text);
    return 1;
}
