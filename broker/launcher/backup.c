/* The launcher's part in undoing a direct run. It opens the change set at the first need, holds its
 * lock to the end, and gives portero-backup that folder and a read-only tree of each scope. */
#include "broker/launcher/backup.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "broker/launcher/grant/encode.h"
#include "broker/shared/changes.h"
#include "proto/path.h"
#include "proto/places.h"
#include "proto/worker_backup.pb-c.h"

#define NOTE(name) PORTERO__KEPT_STATE__NOTE__##name

static int set_folder = -1, log_file = -1, worker = -1;
static int64_t began_ns;
static struct list scopes;  /* as in the set's source */
static size_t shared_count; /* how many of them the worker has */

void backup_begin(void)
{
    began_ns = clock_wall_ns();
}

/* The agent's layout comes first, so a scope that a jail has too shows the agent's masks. */
static const struct plan *plan_with(const struct launcher_state *state, const char *scope)
{
    for (size_t i = 0; i <= state->survey.grant->entry_count; i++) {
        const struct plan *plan = state->layouts[i] ? &state->layouts[i]->plan : NULL;
        const struct point *point = plan ? plan_point_of(plan, scope) : NULL;
        if (point && point->can_write && equal(point->path, scope))
            return plan;
    }
    return NULL;
}

/* Returns whether there are new ones. */
static bool collect_scopes(const struct launcher_state *state)
{
    size_t before = scopes.count;

    for (size_t i = 0; i <= state->survey.grant->entry_count; i++) {
        const struct plan *plan = state->layouts[i] ? &state->layouts[i]->plan : NULL;
        for (size_t k = 0; plan && k < plan->point_count; k++)
            if (plan->points[k].can_write && !list_has(&scopes, plan->points[k].path))
                list_add(&scopes, plan->points[k].path);
    }
    return scopes.count > before;
}

static int write_source(struct launcher_state *state, struct fault *fault)
{
    const struct grant *grant = state->survey.grant;
    AUTO_MESSAGE Portero__Grant *resolved = grant_encode_resolved(grant, fault);
    ChangeSource source = PORTERO__CHANGE_SOURCE__INIT;

    if (!resolved)
        return -1;
    source.run = state->setup->run;
    source.cwd = grant->site.cwd;
    source.started_ns = began_ns;
    source.scopes = scopes.items;
    source.n_scopes = scopes.count;
    source.grant = resolved;
    source.system = state->setup->system;
    if (set_folder >= 0)
        return changes_write_source(set_folder, &source) < 0
                   ? fail_errno(fault, "cannot add a scope to this run's change set")
                   : 0;
    mounts_enter(&state->mounts, state->mounts.host);
    AUTO_CLOSE int folder = place_open_state(grant->site.state, fault);
    return folder < 0 || (set_folder = changes_begin(folder, &source, fault)) < 0 ? -1 : 0;
}

int backup_set_folder(struct launcher_state *state, struct fault *fault)
{
    return (collect_scopes(state) || set_folder < 0) && write_source(state, fault) < 0 ? -1
                                                                                       : set_folder;
}

static uint64_t most_bytes(const struct launcher_state *state)
{
    AUTO_LIST struct list environment = {0};

    for (size_t i = 0; i < state->setup->n_environment; i++)
        list_add(&environment, state->setup->environment[i]);
    return MIN(changes_bounds(environment.items).bytes, state->survey.grant->undo_mib * MIB);
}

static int note(struct launcher_state *state, Portero__KeptState__Note kind, const char *text,
                struct fault *fault)
{
    Portero__KeptState entry = PORTERO__KEPT_STATE__INIT;
    AUTO_BUF struct buf frame = BUF(64 * KIB);

    if (backup_set_folder(state, fault) < 0)
        return -1;
    if (log_file < 0)
        log_file = openat(set_folder, "log", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    entry.note = kind;
    entry.most_bytes = most_bytes(state);
    entry.text = (char *)text;
    if (log_file < 0 || !wire_pack(&frame, &entry.base) ||
        write_all(log_file, frame.data, frame.length) < 0)
        return fail_errno(fault, "cannot write the log of changes");
    return 0;
}

static int share_scope(struct launcher_state *state, char *scope)
{
    Portero__BackupSetup setup = PORTERO__BACKUP_SETUP__INIT;
    struct stat owner = {.st_uid = geteuid(), .st_gid = getegid()};

    mounts_enter(&state->mounts, state->mounts.host);
    if (state->mounts.idmapped && lstat(scope, &owner) < 0)
        return -1;
    AUTO_CLOSE int tree = template_clone(&state->mounts, plan_with(state, scope), scope, false);
    mounts_leave(&state->mounts);
    setup.scope = scope;
    setup.uid = owner.st_uid;
    setup.gid = owner.st_gid;
    return tree < 0 ? -1 : wire_send(worker, &setup.base, &tree, 1);
}

/* The worker ends when its socket to the launcher closes, and the broker then tells the person. */
void backup_share_scopes(struct launcher_state *state)
{
    struct fault fault;

    if (worker >= 0 && collect_scopes(state) && write_source(state, &fault) < 0)
        close_fd(&worker);
    while (worker >= 0 && shared_count < scopes.count)
        if (share_scope(state, scopes.items[shared_count++]) < 0)
            close_fd(&worker);
}

int backup_prepare(struct launcher_state *state, struct fault *fault)
{
    int ends[2];

    if (shared_count)
        die("the broker asked for a second portero-backup");
    if (note(state, NOTE(WATCHING), "", fault) < 0)
        return -1;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(fault, "cannot make a socket");
    worker = ends[0];
    return ends[1];
}

int backup_connect(struct launcher_state *state, int broker, struct fault *fault)
{
    Portero__BackupSetup setup = PORTERO__BACKUP_SETUP__INIT;
    AUTO_FREE char *path =
        xformat("%s/" CHANGES_FOLDER "/%s", state->survey.grant->site.state, state->setup->run);
    AUTO_FREE char *real = path_resolve(path);
    AUTO_CLOSE int folder = mounts_clone_host(&state->mounts, real, false, true, fault);

    if (folder < 0) {
        close_fd(&worker);
        return -1;
    }
    backup_share_scopes(state);
    setup.most_bytes = most_bytes(state);
    if (worker < 0 || wire_send(worker, &setup.base, (int[]){broker, folder}, 2) < 0)
        return fail(fault, "portero-backup could not be given its folders");
    return 0;
}

int backup_note_database(struct launcher_state *state, const char *path, struct fault *fault)
{
    static struct list noted;
    AUTO_FREE char *text = xformat("what db.write changed in %s cannot be undone", path);

    if (state->survey.stage || list_has(&noted, path))
        return 0;
    list_add(&noted, path);
    return note(state, NOTE(GAP), text, fault);
}

/* If the pipe is full, the broker shows no more of it. */
void backup_note_unwatched(struct launcher_state *state)
{
    struct fault fault;

    if (state->survey.grant->witness != WITNESS_OFF || state->survey.stage ||
        !collect_scopes(state))
        return;
    if ((write_source(state, &fault) < 0 || note(state, NOTE(UNWATCHED), "", &fault) < 0) &&
        dprintf(state->worker_errors, "%s\n", fault.text) < 0 && errno != EAGAIN)
        complain("%s", fault.text);
}
