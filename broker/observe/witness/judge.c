#include "broker/observe/witness/judge.h"

#include <fcntl.h>

#include "broker/observe/sources.h"
#include "broker/observe/witness/new_repository.h"
#include "broker/observe/witness/routine.h"
#include "broker/policy/guard.h"
#include "proto/io.h"
#include "proto/path.h"
#include "proto/places.h"

struct access {
    const struct sighting *sighting;
    struct resolved at;
    bool exists, writes;
    struct attempt *attempt; /* until it is recorded */
};

static void discard(struct attempt *attempt)
{
    attempt_free(attempt);
    free(attempt);
}

static struct attempt *attempt_new(struct capsule *capsule, const char *exe, const char *tool,
                                   const char *arg)
{
    struct attempt *attempt = xcalloc(1, sizeof(*attempt));

    attempt_init(attempt, capsule);
    attempt->via = PORTERO__RECORD__VIA__WITNESS;
    attempt->exe = exe ? xstrdup(exe) : NULL;
    attempt->on_settled = discard;
    request_parse(&attempt->request, tool, (char *[]){(char *)arg}, 1, "/", "/");
    attempt->request.by_mount = true;
    return attempt;
}

static Outcome decide_on(struct access *seen)
{
    const struct sighting *sighting = seen->sighting;
    struct attempt *attempt = attempt_new(sighting->capsule, sighting->exe,
                                          seen->writes ? "fs.write" : "fs.read", sighting->asked);

    seen->attempt = attempt;
    attempt->request.by_mount = !sighting->handed_out;
    request_set_path(&attempt->request, seen->at.path,
                     seen->exists ? S_ISDIR(seen->at.status.st_mode)
                                  : sighting->use == USE_MAKE_FOLDER);
    attempt->request.observed = true;
    return attempt_decide(attempt)->outcome;
}

static void record(struct access *seen, bool probe, bool watched)
{
    struct attempt *attempt = take_pointer(&seen->attempt);

    attempt->probe = probe;
    attempt->watched = watched;
    attempt_submit(attempt);
}

static bool exists_on_host(const char *path)
{
    struct stat status;

    rights_use(RIGHTS_CALLER);
    bool exists = lstat(path, &status) == 0 || errno == EACCES;
    rights_use(RIGHTS_OWN);
    return exists;
}

/* Whether the kernel would refuse it too: it is a mask or a read-only mount, or lies below a mask.
 */
static bool is_masked(const struct access *seen)
{
    return seen->exists
               ? mount_is_root(seen->at.fd) || (seen->writes && !seen->sighting->handed_out &&
                                                mount_is_read_only(seen->at.fd))
               : seen->at.error == EACCES;
}

static bool has_writable_parent(const struct access *seen)
{
    AUTO_FREE char *parent = path_parent(seen->at.path);
    AUTO_RESOLVED struct resolved folder = {0};

    files_resolve(seen->sighting->capsule, parent, FILES_BY_MOUNT, &folder);
    return folder.fd >= 0 && folder.status.st_mode & S_IWUSR && !mount_is_read_only(folder.fd);
}

/* A private file that the host has just replaced, say, whose mask is not back yet. */
static bool shows_through(const struct access *seen)
{
    const struct grant *grant = seen->sighting->capsule->grant;
    AUTO_FREE char *around = path_parent(files_root_of(seen->sighting->capsule, seen->at.path));

    return !grant->fds_only && decide_mount(grant, around) != MOUNTED_NOT &&
           (seen->exists ? !is_masked(seen) : seen->writes && has_writable_parent(seen));
}

static void snapshot(const struct access *seen)
{
    if (seen->sighting->use != USE_READ || !S_ISREG(seen->at.status.st_mode) ||
        strstr(seen->at.path, "/.git/"))
        return;
    AUTO_CLOSE int file = files_reopen(seen->at.fd, O_RDONLY | O_NONBLOCK);
    if (file >= 0)
        sources_add_file(seen->at.path, file);
}

static int judge_in_scope(struct access *seen)
{
    enum use use = seen->sighting->use;
    Outcome outcome = decide_on(seen);
    const struct attempt *attempt = seen->attempt;
    bool absent = !seen->exists && seen->at.error != EACCES && use < USE_CREATE;

    if (outcome == OUTCOME_ALLOWED) {
        if (absent || !attempt->decision->entry || use == USE_LOOK ||
            (use == USE_READ && S_ISDIR(seen->at.status.st_mode)))
            return 0; /* a search, or a program's own files */
        snapshot(seen);
        record(seen, false, true);
        return 0;
    }
    if (outcome != OUTCOME_FORBIDDEN && outcome != OUTCOME_REVOKED) {
        bool watched = shows_through(seen); /* or else the kernel refuses */
        record(seen, seen->writes && routine_write(seen->at.path), watched);
        return watched ? EACCES : 0;
    }
    bool masked = is_masked(seen);
    if (use == USE_LOOK || (exe_is_git(seen->sighting->exe) &&
                            (masked ? use == USE_READ /* git gets an empty file */
                                    : outcome == OUTCOME_FORBIDDEN &&
                                          new_repository_allows(seen->sighting, seen->at.path))))
        return 0;
    bool probe =
        absent || (use == USE_READ && routine_read_guarded(seen->at.path, seen->sighting->exe));
    record(seen, probe, !masked && !absent);
    return absent ? 0 : EACCES;
}

static void judge_read_outside(struct access *seen)
{
    const char *path = seen->at.path;

    if (seen->exists || place_is_system(path) || path_below(path, "/proc") ||
        path_below(path, CAPSULE_FOLDER))
        return;
    bool on_host = exists_on_host(path);
    if ((!on_host && !guard_looks_secret(path)) || !outcome_refuses(decide_on(seen)))
        return;
    const struct attempt *attempt = seen->attempt;
    bool routine = routine_read(&attempt->capsule->grant->site, path, seen->sighting->exe);
    if (on_host || !routine)
        record(seen, routine, false);
}

static int judge_write_outside(struct access *seen)
{
    const struct capsule *capsule = seen->sighting->capsule;
    const char *path = seen->at.path;

    if (path_below(path, "/dev") || path_below(path, "/proc"))
        return 0;
    /* In a home that is thrown away, a new ~/.ssh would only seem to take what is put in it. */
    bool stands_in = seen->sighting->use == USE_MAKE_FOLDER && !capsule->grant->home_name &&
                     guard_looks_secret(path) && exists_on_host(path);
    if (!stands_in && (seen->exists ? !mount_is_read_only(seen->at.fd) : has_writable_parent(seen)))
        return 0; /* the capsule's own /tmp or home */

    AUTO_FREE char *parent = path_parent(path);
    if ((exists_on_host(parent) || guard_looks_secret(path)) && outcome_refuses(decide_on(seen)))
        record(seen, routine_write(path), false);
    return stands_in ? EACCES : 0;
}

static bool is_of_no_interest(const struct access *seen)
{
    const struct sighting *sighting = seen->sighting;

    if (sighting->use == USE_MAKE_FOLDER)
        return seen->exists; /* as mkdir -p does all the time */
    if (sighting->use == USE_REMOVE)
        return !seen->exists;
    return sighting->use == USE_SOURCE &&
           (!seen->exists ||
            guard_path(sighting->capsule->grant, seen->at.path, S_ISDIR(seen->at.status.st_mode))
                    .kind == GUARD_NONE);
}

int judge_path(const struct sighting *sighting)
{
    struct access seen = {.sighting = sighting, .writes = sighting->use >= USE_WRITE};
    int refusal = 0;

    files_resolve(sighting->capsule, sighting->absolute,
                  (sighting->handed_out ? 0 : FILES_BY_MOUNT) |
                      (sighting->use >= USE_NAME ? FILES_NO_FOLLOW : 0),
                  &seen.at);
    seen.exists = seen.at.fd >= 0;
    if (is_of_no_interest(&seen))
        refusal = 0;
    else if (files_root_of(sighting->capsule, seen.at.path))
        refusal = judge_in_scope(&seen);
    else if (seen.writes)
        refusal = judge_write_outside(&seen);
    else
        judge_read_outside(&seen);

    if (seen.attempt)
        discard(seen.attempt);
    resolved_free(&seen.at);
    return refusal;
}

void judge_connection(struct capsule *capsule, const char *exe, const char *target)
{
    struct attempt *attempt = attempt_new(capsule, exe, "net.connect", target);
    const struct request *request = &attempt->request;

    if (request->invalid ||
        (request->path ? !exists_on_host(request->path) : host_is_loopback(request->url.host))) {
        discard(attempt);
        return;
    }
    attempt->request.by_mount = false;
    if (outcome_refuses(attempt_decide(attempt)->outcome))
        attempt_submit(attempt);
    else
        discard(attempt);
}
