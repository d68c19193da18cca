#include "broker/core/system.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "broker/core/launcher_link.h"
#include "broker/core/rights.h"
#include "broker/policy/guard.h"
#include "broker/record/allowance.h"
#include "broker/shared/document.h"
#include "capsule/bwrap.h"
#include "proto/io.h"
#include "proto/path.h"
#include "proto/wire.h"

enum {
    LAUNCH_PATIENCE_MS = 10 * 1000,
    ENDING_PATIENCE_MS = 2000,
    MAX_APPROVAL_TIMEOUT = 24 * 3600,
};

Portero__FromCaller *system_begin(struct run *run, const Portero__Terms *terms, int caller,
                                  size_t max_size)
{
    struct wire_reader reader = {.type = &portero__from_caller__descriptor, .max_size = max_size};
    int64_t deadline = clock_steady_ms() + LAUNCH_PATIENCE_MS;
    Portero__FromCaller *first = NULL;

    run->system = run->state.administered = true;
    run->caller = terms->uid;
    rights_serve(terms->uid, terms->gid);
    allowance_impose(&(struct allowance){terms->uid, terms->records_per_day, terms->bytes_per_day,
                                         terms->store_bytes});
    if (set_nonblocking(caller) < 0)
        die("cannot watch a socket: %s", strerror(errno));
    while (wire_read(&reader, caller, &first, NULL) == WIRE_AGAIN) {
        int64_t left = deadline - clock_steady_ms();
        if (left <= 0 || poll(&(struct pollfd){.fd = caller, .events = POLLIN}, 1, (int)left) == 0)
            break;
    }
    wire_reader_free(&reader);
    return first && first->body_case == PORTERO__FROM_CALLER__BODY_LAUNCH && first->launch->n_argv
               ? first
               : NULL;
}

static bool is_path(char *path)
{
    return *path == '/' && strlen(path) < PATH_MAX && path_clean(path);
}

/* PATH picks the programs of jails, and the home what "~/" means in a profile. */
static int take_launch(Portero__Launch *launch, const Portero__Terms *terms, struct fault *fault)
{
    struct list environment = {0};

    if (launch->n_read || launch->n_write || launch->n_web)
        return fail(fault, "a system profile can only be narrowed, with --grant; --read, --write "
                           "and --web would add to it");
    if (launch->n_connect_to || launch->cacert.len)
        return fail(fault, "--connect-to and --cacert would steer the system broker's secrets, so "
                           "they do not go with --system");
    if (launch->approval_timeout > MAX_APPROVAL_TIMEOUT)
        return fail(fault, "with --system, --approval-timeout is at most %d", MAX_APPROVAL_TIMEOUT);
    if (!is_path(launch->cwd) || !is_path(launch->own_state))
        return fail(fault, "the working directory and your state folder must be absolute paths");
    for (size_t i = 0; i < launch->n_environment; i++)
        if (!starts_with(launch->environment[i], "PATH="))
            list_add(&environment, launch->environment[i]);
    list_add(&environment, "PATH=" SYSTEM_SEARCH_PATH);
    launch->environment = environment.items;
    launch->n_environment = environment.count;
    launch->cacert = terms->cacert;
    launch->home = path_clean(xstrdup(terms->home));
    return 0;
}

static bool names_any(const json_t *profile, const char *key, char *const *names, size_t count)
{
    const json_t *listed;
    size_t index;

    json_array_foreach (json_object_get(profile, key), index, listed)
        for (size_t i = 0; i < count; i++)
            if (json_is_string(listed) && equal(json_string_value(listed), names[i]))
                return true;
    return false;
}

/* By the profile's own file: whoever may use a profile gains none that extends it. This comes
 * before the caller's grant is looked at, whose faults would tell what the profile holds. */
static int check_caller(const Portero__Launch *launch, const Portero__Terms *terms,
                        struct fault *fault)
{
    Portero__Launch bare = *launch;
    AUTO_BUF struct buf text = BUF(GRANT_MAX_SIZE);
    AUTO_FREE char *uid = xformat("%u", terms->uid);

    bare.grant_path = "";
    bare.grant_text.len = 0;
    AUTO_GRANT struct grant *grant =
        grant_compose(&bare, launch->own_state, terms->profiles, fault);
    if (!grant)
        return -1;
    const char *path = grant->files.items[0];
    if (read_file(AT_FDCWD, path, &text) < 0)
        return fail_errno(fault, "cannot read the profile %s", path);
    AUTO_DOCUMENT json_t *profile = document_load(text.data, text.length, path, fault);
    if (!profile)
        return -1;
    if (names_any(profile, "users", (char *[]){uid, terms->name}, *terms->name ? 2 : 1) ||
        names_any(profile, "groups", terms->groups, terms->n_groups))
        return 0;
    return fail(fault,
                "you may not use the profile \"%s\". An administrator can add \"%s\" to \"users\" "
                "in %s, or one of your groups to \"groups\"",
                launch->profile, *terms->name ? terms->name : uid, path);
}

static int check_supported(const struct grant *grant, struct fault *fault)
{
    struct rlimit processes = {0};

    getrlimit(RLIMIT_NPROC, &processes);
    if (grant->limits.processes >= processes.rlim_max)
        return fail(fault,
                    "limits.processes must be below the system broker's quotas.processes (%" PRIu64
                    ")",
                    (uint64_t)processes.rlim_max);
    if (grant->limits.memory_mib)
        return fail(fault, "the system broker cannot apply limits.memoryMiB; take it out, and set "
                           "MemoryMax= on portero-daemon.service");
    for (size_t i = 0; i < grant->entry_count; i++)
        if (grant->entries[i].jail && grant->entries[i].jail->home_name)
            return fail(fault,
                        "%s: under the system broker a jail cannot keep a \"home\", because the "
                        "caller could change it between runs; take that out",
                        grant->entries[i].name);
    return 0;
}

/* For the grant, the state folder is the caller's own: it is hidden as in any run, and keeps their
 * homes. The broker never opens it. The service's is closed to the caller's uid by its mode. */
int system_admit(struct run *run, const Portero__Terms *terms, Portero__Launch *launch,
                 struct fault *fault)
{
    run->state_path = terms->state;
    if (take_launch(launch, terms, fault) < 0 || check_caller(launch, terms, fault) < 0 ||
        !(run->grant = grant_compose(launch, launch->own_state, terms->profiles, fault)))
        return -1;
    return check_supported(run->grant, fault);
}

/* The caller can suspend init, which then hears no order. The launcher takes it along. */
static void on_tick(int fd UNUSED, short what UNUSED, void *argument)
{
    static bool was_ending;
    struct run *run = argument;

    if (was_ending && run->agent)
        shutdown(run->launcher->socket, SHUT_RDWR);
    was_ending = run->ending;
}

void system_watch(struct run *run)
{
    guard_add(run->grant, run->state_path, GUARD_DENY, "deny Portero's state folder (built-in)",
              false);
    run_watch(run, -1, EV_PERSIST, on_tick, run, ENDING_PATIENCE_MS);
}
