/* A session gives up root for a user namespace in which only three uids exist: the service
 * account, the caller, and a spare one. The spare one owns it, so neither of the two can trace or
 * enter what runs there, and no capability in it reaches any other user. It never reads from the
 * caller. */
#include "broker/daemon/session.h"

#include <cap-ng.h>
#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <pwd.h>
#include <sched.h>
#include <signal.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "broker/daemon/quotas.h"
#include "broker/daemon/site_file.h"
#include "broker/shared/terms.h"
#include "capsule/bwrap.h"
#include "proto/io.h"
#include "proto/launch.pb-c.h"
#include "proto/lockdown.h"
#include "proto/places.h"
#include "proto/wire.h"

enum {
    MAX_GROUPS = 65536,
    /* Above what distributions give to accounts and containers, and above the capsules of
     * root's own runs. A pid is added to it. */
    FIRST_SPARE_UID = 0x70400000,
    LAST_SPARE_UID = 0x707fffff,
};

struct session {
    const struct config *config;
    const struct client *client;
    Portero__Terms terms;
    gid_t groups[MAX_GROUPS + 1]; /* the last is the caller's main one */
    size_t group_count;
    struct buf site; /* the site policy's text */
    int tether, cgroups;
    pid_t loader; /* 0 if there is none, or it has ended */
};

void session_refuse(const struct client *client, const char *why)
{
    Portero__ToCaller to_run = PORTERO__TO_CALLER__INIT;
    Portero__Ended ended = PORTERO__ENDED__INIT;
    Portero__QueryReply to_query = PORTERO__QUERY_REPLY__INIT;

    ended.status = EXIT_PORTERO;
    ended.error = to_query.error = (char *)why;
    to_run.body_case = PORTERO__TO_CALLER__BODY_ENDED;
    to_run.ended = &ended;
    /* The first words on a socket always fit. */
    wire_send(client->socket, client->kind == SESSION_RUN ? &to_run.base : &to_query.base, NULL, 0);
}

/* A user with subordinate uids can be any of them at will, and so could approve their own run or
 * take each one's quota. */
static bool is_subordinate(uid_t uid)
{
    AUTO_BUF struct buf ranges = BUF(64 * MIB);
    char *rest = read_file(AT_FDCWD, "/etc/subuid", &ranges) == 0 ? (char *)ranges.data : NULL;

    for (char *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        const char *first = strsep(&line, ":");
        if (line && uid >= strtoull(first, NULL, 0) &&
            uid - strtoull(first, NULL, 0) < strtoull(line, NULL, 0))
            return true;
    }
    return false;
}

static int identify(struct session *session, struct fault *fault)
{
    const struct config *config = session->config;
    const struct ucred *peer = &session->client->peer;
    Portero__Terms *terms = &session->terms;
    socklen_t size = MAX_GROUPS * sizeof(gid_t);

    if (getsockopt(session->client->socket, SOL_SOCKET, SO_PEERGROUPS, session->groups, &size) < 0)
        return fail_errno(fault, "cannot tell your groups");
    session->group_count = size / sizeof(gid_t);
    session->groups[session->group_count++] = peer->gid;

    const struct passwd *account = getpwuid(peer->uid);
    terms->uid = peer->uid;
    terms->gid = peer->gid;
    terms->name = xstrdup(account ? account->pw_name : "");
    terms->home = xstrdup(account && *account->pw_dir == '/' ? account->pw_dir : "/nonexistent");
    terms->approver = terms->auditor = peer->uid == 0 || peer->uid == config->uid;
    for (size_t i = 0; i < session->group_count; i++) {
        const struct group *group = getgrgid(session->groups[i]);
        if (group)
            *APPEND(terms->groups, terms->n_groups) = xstrdup(group->gr_name);
        *APPEND(terms->groups, terms->n_groups) = xformat("%u", session->groups[i]);
        terms->approver |= session->groups[i] == config->approvers;
        terms->auditor |= session->groups[i] == config->auditors;
    }
    terms->state = config->state;
    terms->profiles = config->profiles;
    terms->spare_uid = FIRST_SPARE_UID + (uid_t)getpid();
    terms->store_bytes = config->store_mib * MIB;
    terms->records_per_day = config->quotas.records_per_day;
    terms->bytes_per_day = config->quotas.mib_per_day * MIB;
    terms->memory_mib = (uint32_t)config->quotas.memory_mib;
    terms->cpu_percent = (uint32_t)config->quotas.cpu_percent;
    terms->scratch_mib = (uint32_t)config->quotas.scratch_mib;
    terms->cacert = (ProtobufCBinaryData){config->certificates.length, config->certificates.data};
    return 0;
}

static bool write_map(pid_t process, const char *name, unsigned own, unsigned caller,
                      unsigned spare)
{
    AUTO_FREE char *path = xformat("/proc/%d/%s", process, name);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
    AUTO_BUF struct buf map = BUF(KIB);

    buf_format(&map, "%u %u 1\n%u %u 1\n", own, own, spare, spare);
    if (caller != own)
        buf_format(&map, "%u %u 1\n", caller, caller);
    return fd >= 0 && write_all(fd, map.data, map.length) == 0;
}

/* Only a process that stays outside a namespace can give it more than one id. */
static _Noreturn void map_parent(const struct session *session, pid_t parent, int ready)
{
    const struct config *config = session->config;
    const Portero__Terms *terms = &session->terms;
    bool is_run = session->client->kind == SESSION_RUN;
    AUTO_FREE char *path = xformat("/proc/%d/setgroups", parent);

    if (read(ready, &(char){0}, 1) != 1)
        _exit(1);
    int setting = open(path, O_WRONLY | O_CLOEXEC);
    _exit(setting < 0 || write_all(setting, "deny", strlen("deny")) < 0 ||
          !write_map(parent, "uid_map", config->uid, is_run ? terms->uid : config->uid,
                     terms->spare_uid) ||
          !write_map(parent, "gid_map", config->gid, is_run ? terms->gid : config->gid,
                     terms->spare_uid));
}

/* The kernel counts what is used in a namespace against its owner as well: inotify instances,
 * queued signals, further namespaces. Were that root, one run could use up root's and so
 * everyone's. The owner is the effective uid of its maker; the files in /proc that map it are
 * root's. */
static int act_as_owner(uid_t spare, struct fault *fault)
{
    static const int needed[] = {CAP_SETUID, CAP_SETGID};

    if (getpwuid(spare) || is_subordinate(spare))
        return fail(fault,
                    "uid %u is someone's, and the system broker needs those from %u to %u unused",
                    spare, FIRST_SPARE_UID, LAST_SPARE_UID);
    if (seteuid(spare) < 0)
        return fail_errno(fault, "the system broker cannot take a spare uid");
    lockdown_capabilities(needed, COUNT(needed));
    setfsuid(0);
    return 0;
}

static int leave_root(const struct session *session, struct fault *fault)
{
    const struct config *config = session->config;
    size_t groups = session->client->kind == SESSION_RUN ? session->group_count - 1 : 0;
    pid_t self = getpid(), mapper;
    int ready[2], status = -1;

    if (act_as_owner(session->terms.spare_uid, fault) < 0)
        return -1;
    if (setgroups(groups, session->groups) < 0 || pipe2(ready, O_CLOEXEC) < 0 ||
        (mapper = fork()) < 0)
        return fail_errno(fault, "the system broker cannot start a process");
    close(ready[mapper ? 0 : 1]);
    if (!mapper)
        map_parent(session, self, ready[0]);
    bool made = unshare(CLONE_NEWUSER) == 0 && write_all(ready[1], "", 1) == 0;
    close(ready[1]);
    if (waitpid(mapper, &status, 0) < 0 || !made || status != 0)
        return fail(fault, "the system broker cannot make a user namespace.\n%s",
                    namespaces_advice());
    if (setresgid(config->gid, config->gid, config->gid) < 0 ||
        setresuid(config->uid, config->uid, config->uid) < 0)
        return fail_errno(fault, "the system broker cannot become its service account");
    return 0;
}

static int lower_limit(int resource, uint64_t most, struct fault *fault)
{
    struct rlimit limit = {0};

    getrlimit(resource, &limit);
    limit.rlim_cur = limit.rlim_cur < most ? limit.rlim_cur : most;
    limit.rlim_max = limit.rlim_max < most ? limit.rlim_max : most;
    return setrlimit(resource, &limit) < 0 ? fail_errno(fault, "cannot apply a quota") : 0;
}

static int prepare(struct session *session, struct fault *fault)
{
    const struct config *config = session->config;
    uid_t caller = session->client->peer.uid;

    if (is_subordinate(caller))
        return fail(
            fault,
            "uid %u is a subordinate one, from /etc/subuid; call the system broker as yourself",
            caller);
    if (session->client->kind == SESSION_RUN) {
        if (caller == 0 || caller == config->uid)
            return fail(fault, "the system broker runs nothing for root or for its own account, "
                               "who could change the record; start it as an ordinary user");
        /* Here, because in the namespace root's files look like any stranger's. */
        session->site = SITE_TEXT;
        if (check_only_root_fills(config->profiles, fault) < 0 ||
            site_file_read(&session->site, fault) < 0)
            return -1;
        session->terms.site_policy =
            (ProtobufCBinaryData){session->site.length, session->site.data};
        if ((session->cgroups = quotas_offer()) < 0)
            return fail_errno(fault, "the system broker cannot start a process");
    }
    if (identify(session, fault) < 0 ||
        lower_limit(RLIMIT_NOFILE, config->quotas.descriptors, fault) < 0 ||
        lower_limit(RLIMIT_NPROC, config->quotas.processes, fault) < 0)
        return -1;
    return leave_root(session, fault);
}

/* The right to choose among the namespace's ids, and no other, outlives the exec. */
static bool keep_choice_of_ids(void *context UNUSED)
{
    capng_clear(CAPNG_SELECT_CAPS);
    return capng_updatev(CAPNG_ADD, CAPNG_EFFECTIVE | CAPNG_PERMITTED | CAPNG_INHERITABLE,
                         CAP_SETUID, CAP_SETGID, -1) == 0 &&
           capng_apply(CAPNG_SELECT_CAPS) == 0 &&
           prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_SETUID, 0, 0) == 0 &&
           prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_SETGID, 0, 0) == 0;
}

static bool become_caller(void *context)
{
    const Portero__Terms *terms = context;

    if (setresgid(terms->gid, terms->gid, terms->gid) < 0 ||
        setresuid(terms->uid, terms->uid, terms->uid) < 0)
        return false;
    lockdown_capabilities(NULL, 0);
    return true;
}

static pid_t start_role(const char *role, struct spawn how)
{
    AUTO_FREE char *path = place_role(role);

    how.path = path;
    how.argv = (char *[]){path, TERMS_FLAG, NULL};
    how.own_session = true;
    return spawn(&how);
}

/* Returns the other end of the socket that the role gets as descriptor 3, or -1. It gets `more`
 * as descriptor 4, unless that is -1. */
static int start_peer(const char *role, int more, bool (*prepare_child)(void *), void *context,
                      pid_t *pid)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    AUTO_CLOSE int ours = ends[0], theirs = ends[1];
    *pid = start_role(role, (struct spawn){.fds = {-1, -1, -1, theirs, more},
                                           .fd_count = more < 0 ? 4 : 5,
                                           .before_exec = prepare_child,
                                           .context = context});
    return *pid < 0 ? -1 : take_fd(&ours);
}

/* Returns the pid of the broker or portero-query. */
static pid_t start_roles(struct session *session, struct fault *fault)
{
    bool is_run = session->client->kind == SESSION_RUN;
    AUTO_CLOSE int launcher = -1, loader = -1, cgroups = take_fd(&session->cgroups);
    int terms[2], tether[2];

    if (pipe2(tether, O_CLOEXEC) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, terms) < 0 ||
        (is_run &&
         ((launcher =
               start_peer("launcher", cgroups, become_caller, &session->terms, &(pid_t){0})) < 0 ||
          (loader = start_peer("loader", -1, keep_choice_of_ids, NULL, &session->loader)) < 0)))
        return fail_errno(fault, "the system broker cannot start a process");
    pid_t service = start_role(is_run ? "broker" : "query",
                               (struct spawn){.fds = {-1, -1, 2, session->client->socket, launcher,
                                                      terms[1], tether[0], loader},
                                              .fd_count = (is_run ? LOADER_FD : TETHER_FD) + 1,
                                              .before_exec = keep_choice_of_ids});
    close(terms[1]);
    close(tether[0]);
    session->tether = tether[1];
    if (service < 0 || wire_send(terms[0], &session->terms.base, NULL, 0) < 0)
        return fail_errno(fault, "the system broker cannot start a process");
    close(terms[0]);
    return service;
}

/* The launcher has the caller's uid, so the caller can suspend it, which would keep the broker from
 * hearing an order to stop. It is killed instead, and the capsule with it. The loader has parsed
 * the caller's bytes, so it is not relied on to leave when the broker does. */
static _Noreturn void supervise(struct session *session, pid_t service, int lifeline)
{
    struct signalfd_siginfo signalled = {0};
    sigset_t awaited;
    pid_t child;
    int status;

    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    sigaddset(&awaited, SIGTERM);
    struct pollfd watched[] = {{.fd = signalfd(-1, &awaited, SFD_CLOEXEC), .events = POLLIN},
                               {.fd = lifeline}};
    if (watched[0].fd < 0)
        die("cannot watch signals: %s", strerror(errno));
    while ((child = waitpid(-1, &status, WNOHANG | WUNTRACED)) >= 0) {
        if (child > 0 && child != service && WIFSTOPPED(status))
            kill(child, SIGKILL);
        if (child == session->loader && !WIFSTOPPED(status))
            session->loader = 0;
        if (child == service && !WIFSTOPPED(status) && session->loader)
            kill(session->loader, SIGKILL);
        if (child > 0 || poll(watched, COUNT(watched), -1) <= 0)
            continue;
        if (watched[1].revents || (read(watched[0].fd, &signalled, sizeof(signalled)) > 0 &&
                                   signalled.ssi_signo == SIGTERM)) {
            close_fd(&watched[1].fd);
            close_fd(&session->tether);
        }
    }
    _exit(0);
}

void session_serve(const struct config *config, const struct client *client, int lifeline)
{
    static struct session session = {.terms = PORTERO__TERMS__INIT, .cgroups = -1};
    struct fault fault;
    pid_t service;

    session.config = config;
    session.client = client;
    if (prepare(&session, &fault) < 0 || (service = start_roles(&session, &fault)) < 0) {
        complain("refused uid %u: %s", client->peer.uid, fault.text);
        session_refuse(client, fault.text);
        _exit(EXIT_PORTERO);
    }
    close(client->socket);
    lockdown_capabilities((const int[]){CAP_KILL}, 1);
    supervise(&session, service, lifeline);
}
