#include "broker/observe/witness/judge.h"

#include <fcntl.h>

#include "broker/observe/sources.h"
#include "broker/observe/summary.h"
#include "broker/observe/witness/flood.h"
#include "broker/observe/witness/git_call.h"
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

static struct attempt *attempt_new(struct capsule *capsule, const char *exe)
{
    struct attempt *attempt = xcalloc(1, sizeof(*attempt));

    attempt_init(attempt, capsule);
    attempt->via = PORTERO__RECORD__VIA__WITNESS;
    attempt->exe = exe ? xstrdup(exe) : NULL;
    attempt->on_settled = discard;
    return attempt;
}

static Outcome decide_on(struct access *seen)
{
    const struct sighting *sighting = seen->sighting;
    struct attempt *attempt = attempt_new(sighting->capsule, sighting->exe);

    seen->attempt = attempt;
    if (sighting->call->said->passed_ns)
        attempt->time_ns = sighting->call->said->passed_ns;
    attempt->request = (struct request){.id = seen->writes ? TOOL_FS_WRITE : TOOL_FS_READ,
                                        .tool = xstrdup(seen->writes ? "fs.write" : "fs.read"),
                                        .arg = xstrdup(sighting->asked),
                                        .by_mount = !sighting->handed_out,
                                        .observed = true};
    request_set_path(&attempt->request, seen->at.path,
                     seen->exists ? S_ISDIR(seen->at.status.st_mode)
                                  : sighting->use == USE_MAKE_FOLDER);
    return attempt_decide(attempt)->outcome;
}

static const char *op_of(const struct access *seen)
{
    static const char *const names[OP_COUNT] = {[OP_LINK] = "link",
                                                [OP_SYMLINK] = "symlink",
                                                [OP_RENAME] = "rename",
                                                [OP_MKDIR] = "mkdir",
                                                [OP_REMOVE] = "remove"};
    const char *name = names[seen->sighting->call->said->op % OP_COUNT];

    if (!seen->writes)
        return seen->sighting->use == USE_LOOK ? "look" : "read";
    return name ? name : seen->exists || seen->sighting->use == USE_WRITE ? "write" : "create";
}

static void record(struct access *seen, bool probe, bool watched)
{
    struct attempt *attempt = take_pointer(&seen->attempt);

    attempt->op = op_of(seen);
    attempt->from = seen->sighting->from ? xstrdup(seen->sighting->from) : NULL;
    if (attempt->from)
        services.mask(attempt->from, strlen(attempt->from), true);
    attempt->probe = probe;
    attempt->watched = watched;
    attempt_submit(attempt);
}

/* 0 if it does not exist, and no type if it may. */
static mode_t mode_on_host(const char *path)
{
    struct stat status;

    rights_use(RIGHTS_CALLER);
    mode_t mode = lstat(path, &status) == 0 ? status.st_mode : errno == EACCES;
    rights_use(RIGHTS_OWN);
    return mode;
}

/* For a call that would fail and is no routine probe. A new name needs its folder, and a program
 * can write only what it may read. */
static bool is_held_for_person(const struct access *seen)
{
    const struct sighting *sighting = seen->sighting;
    const struct grant *grant = sighting->capsule->grant;
    bool is_new =
        sighting->use >= USE_NAME || (sighting->use == USE_CREATE && !mode_on_host(seen->at.path));
    AUTO_FREE char *path = is_new ? path_parent(seen->at.path) : xstrdup(seen->at.path);
    mode_t mode = grant->ask.count ? mode_on_host(path) : 0;
    struct request request = {.id = TOOL_FS_READ,
                              .tool = "fs.read",
                              .arg = path,
                              .path = path,
                              .is_folder = S_ISDIR(mode)};
    struct decision reading;

    if (!(S_ISREG(mode) || S_ISDIR(mode)) || path_below(grant->site.home, path) ||
        sighting->handed_out || (sighting->use == USE_LOOK && !exe_looks_first(sighting->exe)))
        return false;
    if (seen->writes) {
        decide(grant, sighting->capsule->run->state, &request, &reading);
        if (!reading.widens && (reading.outcome != OUTCOME_ALLOWED || reading.marks_private))
            return false;
        request.id = TOOL_FS_WRITE;
        request.tool = "fs.write";
        request.reads_too = reading.widens;
    }
    return ask_person(sighting->capsule, sighting->call, &request,
                      sighting->use == USE_LOOK ? 0 : EACCES);
}

/* Returns 0, as the kernel refuses it; or CALL_IS_HELD. */
static int record_or_ask(struct access *seen, bool routine)
{
    if (!routine && is_held_for_person(seen))
        return CALL_IS_HELD;
    if (routine && !seen->writes)
        summary_add_path(PORTERO__NOTE__KIND__PROBE, seen->at.path);
    record(seen, routine, false);
    return 0;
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

/* For a new folder the nearest that exists counts, as libraries try the deepest first. */
static bool has_writable_parent(const struct sighting *sighting, const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    AUTO_RESOLVED struct resolved folder = {0};

    files_resolve(sighting->capsule, parent, FILES_BY_MOUNT, &folder);
    if (folder.error == ENOENT && sighting->use == USE_MAKE_FOLDER && !equal(parent, "/") &&
        !(sighting->exe && ends_with(sighting->exe, "/mkdir")))
        return !guard_looks_secret(parent) && has_writable_parent(sighting, parent);
    return folder.fd >= 0 && folder.status.st_mode & S_IWUSR && !mount_is_read_only(folder.fd);
}

/* A private file that the host has just replaced, say, whose mask is not back yet. */
static bool shows_through(const struct access *seen)
{
    const struct grant *grant = seen->sighting->capsule->grant;
    AUTO_FREE char *around = path_parent(files_root_of(seen->sighting->capsule, seen->at.path));

    return !grant->fds_only && decide_mount(grant, around) != MOUNTED_NOT &&
           (seen->exists ? !is_masked(seen)
                         : seen->writes && has_writable_parent(seen->sighting, seen->at.path));
}

static void record_allowed(struct access *seen)
{
    enum use use = seen->sighting->use;
    bool absent = !seen->exists && seen->at.error != EACCES && use < USE_CREATE;

    if (absent || !seen->attempt->decision->entry || use == USE_LOOK ||
        (use == USE_READ && S_ISDIR(seen->at.status.st_mode)))
        return; /* a search, or a program's own files */
    bool is_source =
        use == USE_READ && S_ISREG(seen->at.status.st_mode) && !strstr(seen->at.path, "/.git/");
    if (is_source && seen->sighting->call->said->is_late && !seen->sighting->capsule->number) {
        seen->attempt->op = op_of(seen);
        seen->attempt->watched = true;
        flood_begin(take_pointer(&seen->attempt), seen->sighting->call->said->watch);
        return;
    }
    if (is_source)
        sources_add_file(seen->attempt, files_read(seen->sighting->capsule, &seen->at));
    record(seen, false, true);
}

static int judge_in_scope(struct access *seen)
{
    enum use use = seen->sighting->use;
    Outcome outcome = decide_on(seen);
    bool absent = !seen->exists && seen->at.error != EACCES && use < USE_CREATE;
    bool forbidden = outcome == OUTCOME_FORBIDDEN, masked = forbidden && is_masked(seen);
    bool reads_mask = masked && use == USE_READ; /* and gets a comment, or the kernel's refusal */
    enum git_verdict git =
        reads_mask ? GIT_DECLINED : git_call_ask(seen->sighting, &seen->at, forbidden, masked);

    if (git >= GIT_GOES_ON)
        return git == GIT_ASKED ? CALL_IS_HELD : 0;
    if (outcome == OUTCOME_ALLOWED) {
        record_allowed(seen);
        return 0;
    }
    if (outcome != OUTCOME_FORBIDDEN && outcome != OUTCOME_REVOKED) {
        bool routine = seen->writes && routine_write(seen->at.path, seen->sighting->exe);
        if (!shows_through(seen))
            return record_or_ask(seen, routine);
        record(seen, routine, true);
        return EACCES;
    }
    if (use == USE_LOOK || (reads_mask && exe_is_git(seen->sighting->exe)))
        return 0;
    bool walks = seen->sighting->call->said->walks &&
                 seen->sighting->capsule->grant->witness != WITNESS_ALL; /* as `grep -r` does */
    bool probe = absent || (reads_mask && walks) ||
                 (use == USE_READ && routine_read_guarded(seen->at.path, seen->sighting->exe));
    record(seen, probe, !is_masked(seen) && !absent);
    return absent || reads_mask ? 0 : EACCES;
}

static int judge_read_outside(struct access *seen)
{
    const char *path = seen->at.path;

    if (seen->exists || place_is_system(path) || path_below(path, "/proc") ||
        path_below(path, CAPSULE_FOLDER))
        return 0;
    bool on_host = mode_on_host(path);
    if ((!on_host && !guard_looks_secret(path)) || !outcome_refuses(decide_on(seen)))
        return 0;
    const struct attempt *attempt = seen->attempt;
    bool routine = routine_read(&attempt->capsule->grant->site, path, seen->sighting->exe);
    return on_host || !routine ? record_or_ask(seen, routine) : 0;
}

/* Hidden folders hold caches and programs' own state, but for what is installed in them. */
static void note_stray(const struct access *seen)
{
    enum use use = seen->sighting->use;
    const char *rest = path_below(seen->at.path, seen->sighting->capsule->run->ready->home);

    if (rest && (*rest != '.' || strchr(rest, '/') == strstr(rest, "/bin/")) &&
        !S_ISDIR(seen->at.status.st_mode) &&
        (seen->exists ? use == USE_REMOVE : use == USE_CREATE || use == USE_NAME))
        summary_add_path(seen->exists ? PORTERO__NOTE__KIND__REMOVED : PORTERO__NOTE__KIND__MADE,
                         rest);
}

static int judge_write_outside(struct access *seen)
{
    const struct capsule *capsule = seen->sighting->capsule;
    const char *path = seen->at.path;

    if (path_below(path, "/dev") || path_below(path, "/proc"))
        return 0;
    /* In a home that is thrown away, a new ~/.ssh would only seem to take what is put in it. */
    bool stands_in = seen->sighting->use == USE_MAKE_FOLDER && !capsule->grant->home_name &&
                     guard_looks_secret(path) && mode_on_host(path);
    if (!stands_in && (seen->exists ? !mount_is_read_only(seen->at.fd)
                                    : has_writable_parent(seen->sighting, path))) {
        note_stray(seen); /* in the capsule's own /tmp or home */
        return 0;
    }

    AUTO_FREE char *parent = path_parent(path);
    bool matters =
        (mode_on_host(parent) || guard_looks_secret(path)) && outcome_refuses(decide_on(seen));
    int held = matters ? record_or_ask(seen, routine_write(path, seen->sighting->exe)) : 0;
    return held ? held : stands_in ? EACCES : 0;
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

int judge_path(const struct sighting *sighting, const struct resolved *at)
{
    struct access seen = {sighting, *at, .exists = !at->error,
                          .writes = sighting->use >= USE_WRITE};
    int refusal = 0;

    if (is_of_no_interest(&seen))
        return 0;
    if (!sighting->call->said->passed_ns)
        refusal = files_root_of(sighting->capsule, at->path) ? judge_in_scope(&seen)
                  : seen.writes                              ? judge_write_outside(&seen)
                                                             : judge_read_outside(&seen);
    else if (decide_on(&seen) == OUTCOME_ALLOWED)
        record_allowed(&seen);
    if (seen.attempt)
        discard(seen.attempt);
    return refusal;
}

/* Whether a table of sockets, in the network of a process or else the host's, holds this text. */
static bool table_has(pid_t pid, const char *table, const char *text)
{
    AUTO_FREE char *path = xformat("/proc/%d/net/%s", pid ? pid : getpid(), table);
    AUTO_BUF struct buf lines = BUF(MIB);

    rights_use(pid ? RIGHTS_CAPSULE : RIGHTS_OWN);
    read_file(AT_FDCWD, path, &lines);
    rights_use(RIGHTS_OWN);
    return strstr(buf_text(&lines), text);
}

static bool is_served(pid_t pid, uint16_t port)
{
    AUTO_FREE char *four = xformat(":%04X %08d:0000 0A", port, 0),
                   *six = xformat(":%04X %032d:0000 0A", port, 0);
    return table_has(pid, "tcp", four) || table_has(pid, "tcp6", six);
}

/* A server of the capsule's own is no way out, and neither is a port that the host has closed. */
static bool is_meant_for_host(const struct grant *grant, pid_t pid, const char *address,
                              uint16_t port, const char *host)
{
    static bool was_served[UINT16_MAX + 1]; /* as the tables are slow to read */
    AUTO_FREE char *bound = port ? NULL : xformat("%s\n", path_name(address));

    /* Programs try such sockets and addresses in passing. */
    if (!port || !host_is_loopback(address))
        return grant->witness == WITNESS_ALL &&
               (port || (mode_on_host(address) && !table_has(pid, "unix", bound)));
    for (size_t i = 0; i < grant->entry_count; i++)
        for (size_t k = 0; k < grant->entries[i].port_count; k++)
            was_served[grant->entries[i].ports[k].inside] =
                true; /* by net.listen, on the host too */
    return !(was_served[port] = was_served[port] || is_served(pid, port)) &&
           (!host_is_loopback(host) || is_served(0, port));
}

int judge_connection(struct capsule *capsule, struct notification *call, const char *address,
                     uint16_t port)
{
    AUTO_FREE char *host = services.name_at(capsule, address);

    if (!host || !is_meant_for_host(capsule->grant, call->said->pid, address, port, host))
        return 0;
    AUTO_FREE char *target = port ? url_authority(&(struct url){.host = (char *)host, .port = port})
                                  : xformat("unix:%s", address);
    struct attempt *attempt = attempt_new(capsule, call->exe);

    request_parse(&attempt->request, "net.connect", &target, 1, "/", "/");
    bool held =
        port && host_is_loopback(address) && ask_person(capsule, call, &attempt->request, 0);
    if (attempt_decide(attempt)->widens)
        attempt_refuse(attempt, OUTCOME_OUT_OF_SCOPE, "it has no listener in the capsule",
                       "name its host, or use the proxy variables or `portero call net.connect`");
    if (!held && attempt_is_refused(attempt) && !attempt->request.invalid)
        attempt_submit(attempt);
    else
        discard(attempt);
    return held ? CALL_IS_HELD : 0;
}
