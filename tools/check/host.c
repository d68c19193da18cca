/* Repeats, outside the broker, what a run checks in the state folder and on the host.
 * tests/e2e/grant/test_agreement.py holds the two together. */
#include "tools/check/host.h"

#include <fcntl.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <sys/file.h>

#include "broker/secrets/ledger.h"
#include "broker/secrets/stored.h"
#include "broker/shared/cgroups.h"
#include "broker/workers/proxy/estimate.h"
#include "tools/grant/load.h"

static void add_once(struct list *list, const char *text)
{
    if (!list_has(list, text))
        list_add(list, text);
}

/* `portero serve` holds this file locked while it listens. */
static bool is_console_port(int state, uint16_t port)
{
    AUTO_FREE char *name = xformat("live/console-%u", port);
    AUTO_CLOSE int fd = openat(state, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

    return fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) < 0;
}

/* It never listens, so it keeps nobody else from the port. */
static int check_port(uint16_t port, struct fault *fault)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return fail_errno(fault, "net.listen: cannot publish 127.0.0.1:%u", port);
    return 0;
}

static int check_secret(int state, const struct grant_entry *entry, struct fault *fault)
{
    AUTO_SECRET struct secret secret = {0};

    if (state >= 0 && secret_load(state, entry->secret, &secret, fault) == 0) {
        struct ledger *ledger = ledger_open(state, entry->secret, clock_wall_ns(), false, fault);
        int result = ledger ? 0 : -1;
        ledger_close(ledger);
        return result;
    }
    if (state >= 0 && fault->code != ENOENT)
        return -1;
    return fail(fault,
                "%s uses the secret \"%s\", which is not stored; see `portero secret set --help`",
                entry->name, entry->secret);
}

static void check_entries(int state, const struct grant *grant, struct list *obstacles)
{
    struct fault fault;

    for (size_t i = 0; i < grant->entry_count; i++) {
        const struct grant_entry *entry = &grant->entries[i];
        if (entry->secret && check_secret(state, entry, &fault) < 0)
            add_once(obstacles, fault.text);
        for (size_t j = 0; j < entry->port_count; j++)
            if (entry->ports[j].host && check_port(entry->ports[j].host, &fault) < 0)
                add_once(obstacles, fault.text);
        if (entry->jail)
            check_entries(state, entry->jail, obstacles);
    }
}

void host_obstacles(int state, const struct grant *grant, struct list *obstacles)
{
    struct cgroup_limits limits = {(uint32_t)grant->limits.memory_mib,
                                   (uint32_t)grant->limits.cpu_percent};
    struct fault fault;

    check_entries(state, grant, obstacles);
    if (state >= 0 && secret_check_marks(state, &fault) < 0)
        add_once(obstacles, fault.text);
    if (cgroups_try(limits, cgroups_fix_for_run(), &fault) < 0)
        add_once(obstacles, fault.text);
}

/* Whether some request could be for both. Without a port, either means the web's usual ones. */
static bool hosts_overlap(const Portero__Secret__Host *host, const struct endpoint *endpoint)
{
    uint32_t port = host->port ? host->port : endpoint->port;

    if (host->port && endpoint->port ? host->port != endpoint->port
                                     : port && port != 80 && port != 443)
        return false;
    return (host->wildcard == endpoint->wildcard && equal(host->name, endpoint->host)) ||
           (host->wildcard && host_is_below(endpoint->host, host->name)) ||
           (endpoint->wildcard && host_is_below(host->name, endpoint->host));
}

static void doubt_secret(int state, const struct grant_entry *entry, struct list *doubts)
{
    AUTO_SECRET struct secret secret = {0};
    AUTO_LIST struct list hosts = {0};

    if (secret_load(state, entry->secret, &secret, &(struct fault){0}) < 0)
        return;
    for (size_t i = 0; i < secret.settings->n_hosts; i++) {
        const Portero__Secret__Host *host = secret.settings->hosts[i];
        const char *star = host->wildcard ? "*." : "";
        for (size_t j = 0; j < entry->endpoint_count; j++)
            if (hosts_overlap(host, &entry->endpoints[j]))
                return;
        list_take(&hosts, host->port ? xformat("%s%s:%u", star, host->name, host->port)
                                     : xformat("%s%s", star, host->name));
    }
    AUTO_FREE char *stored = words_join(&hosts, ", ");
    list_take(doubts,
              xformat("%s would never send the secret \"%s\", which is stored for %s and "
                      "not for \"%s\"; correct the allowlist, or store it again with --host",
                      entry->name, entry->secret, stored, entry->endpoints[0].written));
}

void host_doubts(int state, const struct grant *grant, struct list *doubts)
{
    struct fault fault;

    for (size_t i = 0; i < grant->entry_count; i++) {
        const struct grant_entry *entry = &grant->entries[i];
        if (state >= 0 && entry->secret && entry->endpoint_count)
            doubt_secret(state, entry, doubts);
        for (size_t j = 0; j < entry->port_count; j++)
            if (!entry->ports[j].host && check_port(entry->ports[j].inside, &fault) < 0)
                list_take(doubts, xformat("%s; a run would take another port", fault.text));
        if (entry->jail)
            host_doubts(state, entry->jail, doubts);
    }
}

static bool is_used_up(int state, const char *name, const Portero__Secret__Cap *cap)
{
    int64_t now = clock_wall_ns();
    struct ledger *ledger = ledger_open(state, name, now, false, &(struct fault){0});
    bool used_up = ledger && ledger_totals(ledger, cap->period, now).requests >= cap->most;

    ledger_close(ledger);
    return used_up;
}

static bool is_metered(const struct request *request)
{
    Portero__Estimate *estimate =
        request->method ? estimate_new(request->method, request->url.path) : NULL;
    bool known = estimate != NULL;

    if (known)
        estimate_free(estimate);
    return known;
}

static bool covers_mail_server(const Portero__Secret *settings, const char *smtp)
{
    struct url server = {0};
    bool covered = grant_mail_server(smtp, &server, &(struct fault){0}) == 0 &&
                   secret_covers(settings, &server, true);

    url_free(&server);
    return covered;
}

static const char *predict_secret(int state, const struct request *request,
                                  struct decision *decision)
{
    const char *name = decision->entry->secret, *smtp = decision->entry->smtp;
    AUTO_SECRET struct secret secret = {0};

    if (state < 0 || secret_load(state, name, &secret, &(struct fault){0}) < 0)
        return "the secret's hosts and caps, since it cannot be read here";
    const Portero__Secret *settings = secret.settings;
    const struct database *database = decision->database;
    bool is_login = smtp || database;
    if (smtp ? !covers_mail_server(settings, smtp)
             : database && !secret_covers(settings, &database->server, true))
        predict_refuse(decision, OUTCOME_OUT_OF_SCOPE,
                       "The secret is not for this server; store it again with --host.",
                       "secret \"%s\": hosts", name);
    else if (!is_login && !secret_covers(settings, &request->url, false))
        return "";
    else if (!is_login && !request->url.tls)
        predict_refuse(decision, OUTCOME_FORBIDDEN,
                       "A secret is only sent over verified TLS: use https://.",
                       "secret \"%s\": TLS only", name);
    else if (settings->budget && !is_metered(request))
        predict_refuse(
            decision, OUTCOME_OVER_LIMIT,
            "This route is not metered, so a secret with a budget cannot be used for it.",
            "secret \"%s\": budget", name);
    else if (settings->requests && is_used_up(state, name, settings->requests))
        predict_refuse(decision, OUTCOME_OVER_LIMIT, "The cap is used up.",
                       "secret \"%s\": cap of %" PRIu64 " requests a %s", name,
                       settings->requests->most, period_name(settings->requests->period));
    else if (settings->budget)
        return "whether the secret's budget holds what the body could cost";
    return "";
}

const char *host_predict(int state, const struct request *request, struct decision *decision)
{
    const struct url *url = &request->url;

    if (!outcome_refuses(decision->outcome) && url->host && host_is_loopback(url->host) &&
        is_console_port(state, url->port))
        predict_refuse(decision, OUTCOME_FORBIDDEN, "no grant can reach them",
                       "Portero's own console and sockets (built-in)");
    if (outcome_refuses(decision->outcome))
        return "";
    if (decision->database && decision->database->url) {
        if (decision->entry->secret)
            predict_secret(state, request, decision);
        return outcome_refuses(decision->outcome)
                   ? ""
                   : "the SQL, the login and the role's rights, which take the server";
    }
    if (decision->database)
        return request->id == TOOL_DB_QUERY
                   ? "the SQL; a run refuses one that writes, attaches or begins a transaction"
                   : "the SQL; a run refuses one that attaches or begins a transaction";
    return decision->entry && decision->entry->secret ? predict_secret(state, request, decision)
                                                      : "";
}
