#include "broker/observe/witness/judge.h"

#include <fcntl.h>

#include "broker/core/attempt.h"
#include "broker/core/files.h"
#include "broker/core/launcher_link.h"
#include "broker/core/rights.h"
#include "broker/launcher/mounts.h"
#include "broker/observe/sources.h"
#include "broker/observe/witness/new_repository.h"
#include "broker/observe/witness/process.h"
#include "broker/observe/witness/routine.h"
#include "broker/policy/guard.h"
#include "capsule/bwrap.h"
#include "proto/path.h"
#include "proto/places.h"

struct matter {
    const struct sighting *sighting;
    struct run *run;
    struct resolved at;
    bool exists, writes;
    struct attempt *attempt; /* until it is recorded */
};

static void discard(struct attempt *attempt)
{
    attempt_free(attempt);
    free(attempt);
}

static struct attempt *attempt_new(struct capsule *capsule, const char *tool, const char *arg)
{
    struct attempt *attempt = xcalloc(1, sizeof(*attempt));

    attempt_init(attempt, capsule);
    attempt->via = PORTERO__RECORD__VIA__WITNESS;
    attempt->on_settled = discard;
    request_parse(&attempt->request, tool, (char *[]){(char *)arg}, 1, "/", "/");
    attempt->request.by_mount = true;
    return attempt;
}

static Outcome decide_on(struct matter *matter)
{
    const struct sighting *sighting = matter->sighting;
    struct attempt *attempt =
        attempt_new(sighting->capsule, matter->writes ? "fs.write" : "fs.read", sighting->asked);

    matter->attempt = attempt;
    attempt->request.by_mount = !sighting->handed_out;
    request_set_path(&attempt->request, matter->at.path,
                     matter->exists ? S_ISDIR(matter->at.status.st_mode)
                                    : sighting->use == USE_MAKE_FOLDER);
    attempt->request.observed = true;
    return attempt_decide(attempt)->outcome;
}

/* Looked up late, as most of what is decided here is a search that leaves no record. */
static const char *exe_of(const struct matter *matter)
{
    if (!matter->attempt->exe)
        matter->attempt->exe = process_exe(matter->run, matter->sighting->pid);
    return matter->attempt->exe;
}

static void record(struct matter *matter, bool probe, bool watched)
{
    exe_of(matter);
    struct attempt *attempt = take_pointer(&matter->attempt);

    attempt->probe = probe;
    attempt->watched = watched;
    attempt_submit(attempt);
}

static bool exists_on_host(struct run *run, const char *path)
{
    struct stat status;

    run_rights_enter(run);
    bool exists = lstat(path, &status) == 0 || errno == EACCES;
    run_rights_leave(run);
    return exists;
}

/* Whether the kernel would refuse it too: it is a cover, or lies below a mask. */
static bool is_covered(const struct matter *matter)
{
    return matter->exists
               ? mount_is_root(matter->at.fd) || (matter->writes && !matter->sighting->handed_out &&
                                                  mount_is_read_only(matter->at.fd))
               : matter->at.error == EACCES;
}

static bool has_writable_parent(const struct matter *matter)
{
    AUTO_FREE char *parent = path_parent(matter->at.path);
    AUTO_RESOLVED struct resolved folder = {0};

    view_resolve(matter->sighting->capsule, parent, VIEW_BY_MOUNT, &folder);
    return folder.fd >= 0 && folder.status.st_mode & S_IWUSR && !mount_is_read_only(folder.fd);
}

/* A private file that the host has just replaced, say, whose mask is not back yet. */
static bool shows_through(const struct matter *matter)
{
    const struct grant *grant = matter->sighting->capsule->grant;
    AUTO_FREE char *around = path_parent(view_root_of(matter->sighting->capsule, matter->at.path));

    return !grant->fds_only && decide_mount(grant, around) != MOUNTED_NOT &&
           (matter->exists ? !is_covered(matter) : matter->writes && has_writable_parent(matter));
}

static void snapshot(const struct matter *matter)
{
    if (matter->sighting->use != USE_READ || !S_ISREG(matter->at.status.st_mode) ||
        strstr(matter->at.path, "/.git/"))
        return;
    AUTO_CLOSE int file = view_reopen(matter->run, matter->at.fd, O_RDONLY | O_NONBLOCK);
    if (file >= 0)
        sources_add_file(matter->run, matter->at.path, file);
}

static int judge_in_scope(struct matter *matter)
{
    enum use use = matter->sighting->use;
    Outcome outcome = decide_on(matter);
    const struct attempt *attempt = matter->attempt;
    bool absent = !matter->exists && matter->at.error != EACCES && use < USE_CREATE;

    if (outcome == OUTCOME_ALLOWED) {
        if (absent || !attempt->decision.entry || use == USE_LOOK ||
            (use == USE_READ && S_ISDIR(matter->at.status.st_mode)))
            return 0; /* a search, or a program's own files */
        snapshot(matter);
        record(matter, false, true);
        return 0;
    }
    if (outcome != OUTCOME_FORBIDDEN && outcome != OUTCOME_REVOKED) {
        bool watched = shows_through(matter); /* or else the kernel refuses */
        record(matter, matter->writes && routine_write(matter->at.path), watched);
        return watched ? EACCES : 0;
    }
    bool covered = is_covered(matter);
    if (use == USE_LOOK ||
        (exe_is_git(exe_of(matter)) &&
         (covered ? use == USE_READ /* a blank; see scope/git.h */
                  : outcome == OUTCOME_FORBIDDEN &&
                        new_repository_allows(matter->sighting, matter->at.path))))
        return 0;
    bool probe =
        absent || (use == USE_READ && routine_read_guarded(matter->at.path, exe_of(matter)));
    record(matter, probe, !covered && !absent);
    return absent ? 0 : EACCES;
}

static void judge_read_outside(struct matter *matter)
{
    const char *path = matter->at.path;

    if (matter->exists || bwrap_shows(path) || path_below(path, "/proc") ||
        path_below(path, CAPSULE_FOLDER))
        return;
    bool on_host = exists_on_host(matter->run, path);
    if ((!on_host && !guard_looks_secret(path)) || !outcome_refuses(decide_on(matter)))
        return;
    const struct attempt *attempt = matter->attempt;
    bool routine = routine_read(&attempt->grant->site, path, exe_of(matter));
    if (on_host || !routine)
        record(matter, routine, false);
}

static int judge_write_outside(struct matter *matter)
{
    const struct capsule *capsule = matter->sighting->capsule;
    const char *path = matter->at.path;

    if (path_below(path, "/dev") || path_below(path, "/proc"))
        return 0;
    /* In a home that is thrown away, a new ~/.ssh would only seem to take what is put in it. */
    bool stands_in = matter->sighting->use == USE_MAKE_FOLDER && !capsule->grant->home_name &&
                     guard_looks_secret(path) && exists_on_host(matter->run, path);
    if (!stands_in &&
        (matter->exists ? !mount_is_read_only(matter->at.fd) : has_writable_parent(matter)))
        return 0; /* the capsule's own /tmp or home */

    AUTO_FREE char *parent = path_parent(path);
    if ((exists_on_host(matter->run, parent) || guard_looks_secret(path)) &&
        outcome_refuses(decide_on(matter)))
        record(matter, routine_write(path), false);
    return stands_in ? EACCES : 0;
}

static bool is_of_no_interest(const struct matter *matter)
{
    const struct sighting *sighting = matter->sighting;

    if (sighting->use == USE_MAKE_FOLDER)
        return matter->exists; /* as mkdir -p does all the time */
    if (sighting->use == USE_REMOVE)
        return !matter->exists;
    return sighting->use == USE_SOURCE &&
           (!matter->exists || guard_path(sighting->capsule->grant, matter->at.path,
                                          S_ISDIR(matter->at.status.st_mode))
                                       .kind == GUARD_NONE);
}

int judge_path(const struct sighting *sighting)
{
    struct matter matter = {
        .sighting = sighting, .run = sighting->capsule->run, .writes = sighting->use >= USE_WRITE};
    int refusal = 0;

    view_resolve(sighting->capsule, sighting->absolute,
                 (sighting->handed_out ? 0 : VIEW_BY_MOUNT) |
                     (sighting->use >= USE_NAME ? VIEW_NO_FOLLOW : 0),
                 &matter.at);
    matter.exists = matter.at.fd >= 0;
    if (is_of_no_interest(&matter))
        refusal = 0;
    else if (view_root_of(sighting->capsule, matter.at.path))
        refusal = judge_in_scope(&matter);
    else if (matter.writes)
        refusal = judge_write_outside(&matter);
    else
        judge_read_outside(&matter);

    if (matter.attempt)
        discard(matter.attempt);
    resolved_free(&matter.at);
    return refusal;
}

void judge_connection(struct capsule *capsule, pid_t pid, const char *target)
{
    struct attempt *attempt = attempt_new(capsule, "net.connect", target);
    const struct request *request = &attempt->request;

    if (request->invalid || (request->path ? !exists_on_host(capsule->run, request->path)
                                           : host_is_loopback(request->url.host))) {
        discard(attempt);
        return;
    }
    attempt->request.by_mount = false;
    attempt->exe = process_exe(capsule->run, pid);
    if (outcome_refuses(attempt_decide(attempt)->outcome))
        attempt_submit(attempt);
    else
        discard(attempt);
}
