/* fs.read, fs.list and fs.write. The path is resolved before the decision, and opened after it
 * without following any link, so what is opened is what was decided. */
#include <dirent.h>
#include <fcntl.h>

#include "broker/core/files.h"
#include "broker/core/rights.h"
#include "broker/mediate/fs/drop.h"
#include "broker/observe/sources.h"
#include "broker/policy/guard.h"
#include "proto/path.h"

enum {
    MAX_LISTING = 64 * 1024 * 1024,
    NAMES_PER_REPLY = 128 * 1024
};

extern const struct handler fs_read_handler, fs_list_handler, fs_write_handler;

static const struct capsule *capsule_of(const struct call *call)
{
    return capsule_find(call->attempt.run, call->attempt.capsule_id);
}

/* A person who is asked to add a path must be told whether it is a whole folder. */
static bool is_folder_on_host(struct run *run, const char *path)
{
    struct stat status;

    run_rights_enter(run);
    bool is_folder = stat(path, &status) == 0 && S_ISDIR(status.st_mode);
    run_rights_leave(run);
    return is_folder;
}

static void resolve(struct call *call)
{
    struct request *request = &call->attempt.request;
    const struct capsule *capsule = capsule_of(call);
    AUTO_RESOLVED struct resolved resolved = {0};

    if (!request->path || request->invalid)
        return;
    AUTO_FREE char *asked =
        path_absolute(request->args.items[0], call->cwd, capsule->grant->site.home);
    view_resolve(capsule, asked, 0, &resolved);
    request_set_path(request, resolved.path,
                     capsule->grant->ask.count && !view_root_of(capsule, resolved.path)
                         ? is_folder_on_host(capsule->run, resolved.path)
                         : resolved.fd >= 0 && S_ISDIR(resolved.status.st_mode));
}

static void fail_with(struct call *call, const struct fault *fault)
{
    call_fail(call, fault->code, "%s", fault->text);
}

static void hand_over(struct call *call, Portero__Reply__Handle handle, int fd)
{
    Portero__Reply reply = PORTERO__REPLY__INIT;

    reply.handle = handle;
    call_finish(call, &reply, &fd, 1);
}

static void hand_over_folder(struct call *call, bool writable)
{
    const struct attempt *attempt = &call->attempt;
    struct fault fault;
    /* A person agreed to this folder, not to the scope around it. */
    AUTO_CLOSE int folder = view_open_folder(capsule_of(call), attempt->request.path, writable,
                                             attempt->decision.outcome == OUTCOME_APPROVED, &fault);

    if (folder < 0)
        fail_with(call, &fault);
    else
        hand_over(call, PORTERO__REPLY__HANDLE__DIRECTORY, folder);
}

/* Takes care that a name which has turned into a folder is not handed over as a file. */
static int open_file(const struct call *call, int flags, struct fault *fault)
{
    const char *path = call->attempt.request.path;
    AUTO_CLOSE int file = view_open(capsule_of(call), path, flags, fault);
    struct stat status;

    errno = EISDIR;
    if (file >= 0 && (fstat(file, &status) < 0 || S_ISDIR(status.st_mode)))
        return fail_errno(fault, "cannot open %s", path);
    return take_fd(&file);
}

static void read_path(struct call *call)
{
    const struct attempt *attempt = &call->attempt;
    struct fault fault;

    if (attempt->request.is_folder) {
        hand_over_folder(call, false);
        return;
    }
    AUTO_CLOSE int file = open_file(call, O_RDONLY, &fault);
    if (file < 0) {
        fail_with(call, &fault);
        return;
    }
    sources_add_file(attempt->run, attempt->request.path, file);
    hand_over(call, PORTERO__REPLY__HANDLE__FILE, file);
}

static void write_path(struct call *call)
{
    const struct attempt *attempt = &call->attempt;
    struct fault fault;

    if (attempt->request.is_folder && !attempt->decision.drop_box) {
        hand_over_folder(call, true);
        return;
    }
    AUTO_CLOSE int file =
        open_file(call, O_WRONLY | O_CREAT | (call->append ? O_APPEND : O_TRUNC), &fault);
    if (file < 0)
        fail_with(call, &fault);
    else if (attempt->decision.drop_box)
        drop_begin(call, take_fd(&file));
    else
        hand_over(call, PORTERO__REPLY__HANDLE__FILE, file);
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Takes the folder. What is denied is left out. */
static int read_names(const struct call *call, int folder, struct list *names)
{
    const struct attempt *attempt = &call->attempt;
    DIR *listing = fdopendir(folder);
    size_t bytes = 0;

    if (!listing) {
        close(folder);
        return -1;
    }
    for (const struct dirent *entry; bytes <= MAX_LISTING && (entry = readdir(listing));) {
        AUTO_FREE char *path = path_join(attempt->request.path, entry->d_name);
        bool is_folder = entry->d_type == DT_DIR;
        if (equal(entry->d_name, ".") || equal(entry->d_name, "..") ||
            guard_path(attempt->grant, path, is_folder).kind == GUARD_DENY)
            continue;
        list_take(names, xformat("%s%s", entry->d_name, is_folder ? "/" : ""));
        bytes += entry->d_reclen;
    }
    closedir(listing);
    if (names->count)
        qsort(names->items, names->count, sizeof(char *), by_text);
    errno = EFBIG;
    return bytes <= MAX_LISTING ? 0 : -1;
}

static void list_folder(struct call *call)
{
    const char *path = call->attempt.request.path;
    Portero__Reply reply = PORTERO__REPLY__INIT;
    AUTO_BUF struct buf block = BUF(2 * NAMES_PER_REPLY);
    AUTO_LIST struct list names = {0};
    struct fault fault;
    int folder = view_open(capsule_of(call), path, O_RDONLY | O_DIRECTORY, &fault);

    if (folder >= 0 && read_names(call, folder, &names) < 0)
        folder = fail_errno(&fault, "cannot list %s", path);
    if (folder < 0) {
        fail_with(call, &fault);
        return;
    }
    for (size_t i = 0; i < names.count; i++) {
        if (block.length >= NAMES_PER_REPLY) {
            call_reply(call, &reply, NULL, 0);
            buf_truncate(&block, 0);
        }
        buf_add(&block, names.items[i], strlen(names.items[i]) + 1);
        reply.data = (ProtobufCBinaryData){block.length, block.data};
    }
    call_finish(call, &reply, NULL, 0);
}

const struct handler fs_read_handler = {.prepare = resolve, .act = read_path};
const struct handler fs_list_handler = {.prepare = resolve, .act = list_folder};
const struct handler fs_write_handler = {.prepare = resolve, .act = write_path};
