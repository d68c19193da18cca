/* fs.read and fs.write. The path is resolved before the decision, and opened after it without
 * following any link, so what is opened is what was decided. */
#include "broker/mediate/fs/fs.h"

#include <fcntl.h>

#include "proto/path.h"

/* A person who is asked to add a path must be told whether it is a whole folder. */
static bool is_folder_on_host(const char *path)
{
    struct stat status;

    rights_use(RIGHTS_CALLER);
    bool is_folder = stat(path, &status) == 0 && S_ISDIR(status.st_mode);
    rights_use(RIGHTS_OWN);
    return is_folder;
}

/* A tree that could not be had is remembered as such, so this comes to an end. */
static void resolve_again(void *call, const struct fault *fault UNUSED)
{
    if (fs_resolve(call))
        call_prepared(call);
}

bool fs_resolve(struct call *call)
{
    struct request *request = &call->attempt.request;
    const struct capsule *capsule = call->attempt.capsule;
    AUTO_RESOLVED struct resolved resolved = {0};

    if (!request->path || request->invalid)
        return true;
    AUTO_FREE char *asked =
        path_absolute(request->args.items[0], call->cwd, capsule->grant->site.home);
    files_resolve(capsule, asked, 0, &resolved);
    if (resolved.lacks_tree) {
        files_fetch(capsule, resolved.lacks_tree, 0, resolve_again, call);
        return false;
    }
    call->attempt.op = request->id == TOOL_FS_READ   ? "read"
                       : request->id == TOOL_FS_LIST ? "list"
                       : resolved.error == ENOENT    ? "create"
                                                     : "write";
    request_set_path(request, resolved.path,
                     capsule->grant->ask.count && !files_root_of(capsule, resolved.path)
                         ? is_folder_on_host(resolved.path)
                         : resolved.fd >= 0 && S_ISDIR(resolved.status.st_mode));
    return true;
}

static bool hands_over_folder(const struct attempt *attempt)
{
    return attempt->request.is_folder && !attempt->decision->drop_box;
}

/* A person agreed to this folder, not to the scope around it. */
static unsigned tree_of(const struct attempt *attempt)
{
    bool approved = attempt->decision->outcome == OUTCOME_APPROVED;

    return (attempt->request.id == TOOL_FS_WRITE ? FILES_WRITABLE : 0) |
           (hands_over_folder(attempt) ? FILES_TO_HAND_OUT | (approved ? FILES_EXACTLY : 0) : 0);
}

/* A name that has turned into a folder since it was resolved is not handed over as a file. */
static int open_path(const struct call *call, struct fault *fault)
{
    const struct attempt *attempt = &call->attempt;
    const char *path = attempt->request.path;
    int flags = hands_over_folder(attempt) ? O_RDONLY | O_DIRECTORY
                : attempt->request.id == TOOL_FS_READ
                    ? O_RDONLY
                    : O_WRONLY | O_CREAT | (call->append ? O_APPEND : O_TRUNC);
    AUTO_CLOSE int fd = files_open(attempt->capsule, path, tree_of(attempt), flags, fault);
    struct stat status;

    errno = EISDIR;
    if (fd >= 0 && !(flags & O_DIRECTORY) && (fstat(fd, &status) < 0 || S_ISDIR(status.st_mode)))
        return fail_errno(fault, "cannot open %s", path);
    return take_fd(&fd);
}

static void hand_over(void *argument, const struct fault *no_tree)
{
    struct call *call = argument;
    const struct attempt *attempt = &call->attempt;
    Portero__Reply reply = PORTERO__REPLY__INIT;
    struct fault fault = no_tree ? *no_tree : (struct fault){EACCES, "revoked before it was done"};
    AUTO_CLOSE int fd = no_tree || !attempt_may_act(attempt) ? -1 : open_path(call, &fault);

    if (fd < 0) {
        call_fail(call, fault.code, "%s", fault.text);
    } else if (attempt->decision->drop_box) {
        drop_begin(call, take_fd(&fd));
    } else {
        if (attempt->request.id == TOOL_FS_READ && !attempt->request.is_folder)
            services.add_file(attempt, fcntl(fd, F_DUPFD_CLOEXEC, 0));
        reply.handle = attempt->request.is_folder ? PORTERO__REPLY__HANDLE__DIRECTORY
                                                  : PORTERO__REPLY__HANDLE__FILE;
        call_finish(call, &reply, &fd, 1);
    }
}

static void fetch_tree(void *call)
{
    const struct attempt *attempt = &((struct call *)call)->attempt;

    files_fetch(attempt->capsule, attempt->request.path, tree_of(attempt), hand_over, call);
}

static void act(struct call *call)
{
    const struct request *request = &call->attempt.request;

    if (request->id == TOOL_FS_WRITE && !request->is_folder)
        services.back_up(call->attempt.capsule, request->path, fetch_tree, call);
    else
        fetch_tree(call);
}

const struct handler fs_open_handler = {.prepare = fs_resolve, .act = act};
