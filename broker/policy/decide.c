/* Decides one request. Trusts the grant and the run's state, and nothing in the request but that
 * request.c made it. */
#include "broker/policy/decide.h"

#include <stdarg.h>
#include <stdio.h>

#include "broker/policy/advice.h"
#include "broker/policy/guard.h"
#include "broker/policy/match.h"
#include "proto/path.h"
#include "proto/places.h"
#include "proto/text.h"

enum {
    CONSOLE_PORT = 8808
};

struct matter {
    const struct grant *grant;
    const struct run_state *state;
    const struct request *request;
    struct decision *decision;

    /* From all the entries that serve the tool. Where they overlap, the stricter decides. */
    const struct grant_entry *first, *entry;
    struct cover cover;
    char *excepted;
    bool needs_approval, is_private, untrusted, added;
};

/* Records keep this text as UTF-8, and a person reads it, so it is escaped and cut cleanly. */
static void put_text(char *field, size_t size, const char *text)
{
    AUTO_BUF struct buf shown = BUF(64 * KIB);

    text_escape(&shown, text, strnlen(text, size));
    size_t length = shown.length < size ? shown.length : size - sizeof("...");
    while (length < shown.length && length && (shown.data[length] & 0xc0) == 0x80)
        length--;
    snprintf(field, size, "%.*s%s", (int)length, buf_text(&shown),
             length < shown.length ? "..." : "");
}

/* Returns true, for "decided". */
static bool conclude(struct matter *matter, Outcome outcome, const char *advice, const char *format,
                     ...) PRINTF(4, 5);
static bool conclude(struct matter *matter, Outcome outcome, const char *advice, const char *format,
                     ...)
{
    struct decision *decision = matter->decision;
    char rule[sizeof(decision->rule) + 1];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(rule, sizeof(rule), format, arguments);
    va_end(arguments);
    decision->outcome = outcome;
    put_text(decision->rule, sizeof(decision->rule), rule);
    put_text(decision->advice, sizeof(decision->advice), advice);
    return true;
}

static bool is_revoked(const struct run_state *state, const char *tool)
{
    return state->all_revoked || tool_listed(&state->revoked, tool);
}

static bool reaches_portero(const struct grant *grant, const struct request *request)
{
    const char *host = request->url.host;

    if (host)
        return request->url.port == CONSOLE_PORT &&
               (host_is_loopback(host) || equal(host, "0.0.0.0") || equal(host, "::"));
    if (request->id != TOOL_NET_CONNECT || !request->path)
        return false;
    struct guard guard = guard_path(grant, request->path, false);
    return path_below(request->path, CAPSULE_FOLDER) ||
           path_below(request->path, "/var" CAPSULE_FOLDER) ||
           (guard.kind == GUARD_DENY && guard.built_in && !guard.liftable);
}

static bool decide_never(struct matter *matter)
{
    const struct request *request = matter->request;
    const char *tool = request->tool;

    if (tool_is_never(tool))
        return conclude(matter, OUTCOME_FORBIDDEN, "no grant and no approval can allow this",
                        "never: %s (built-in)", tool);
    if (tool_listed(&matter->grant->never, tool))
        return conclude(matter, OUTCOME_FORBIDDEN,
                        "to allow it, remove it from the grant's \"never\"", "never: %s", tool);
    if (reaches_portero(matter->grant, request))
        return conclude(matter, OUTCOME_FORBIDDEN, "no grant and no approval can allow this",
                        "Portero's own sockets and console are never reachable");
    if (matter->excepted)
        return conclude(matter, OUTCOME_FORBIDDEN, "to allow it, remove it from \"except\"",
                        "%s except \"%s\"", tool, matter->excepted);
    if (request->id == TOOL_UNKNOWN)
        return conclude(matter, OUTCOME_NOT_GRANTED, "`portero tools` lists what this run may do",
                        "there is no such tool");
    if (is_revoked(matter->state, tool))
        return conclude(matter, OUTCOME_REVOKED, "a person revoked it for the rest of this run",
                        "revoked: %s", tool);
    return false;
}

/* Which of two covering entries acts: one with a secret, then the one with the tighter jail, then
 * the more specific. */
static bool is_preferred(const struct matter *matter, const struct grant_entry *entry,
                         const struct cover *cover)
{
    const struct grant_entry *old = matter->entry;

    if (!old || !entry->secret != !old->secret)
        return !old || entry->secret;
    if (entry->tool == TOOL_TERMINAL_RUN)
        return grant_is_within(entry->jail, old->jail) && !grant_is_within(old->jail, entry->jail);
    return cover->closeness > matter->cover.closeness;
}

static void weigh_entry(struct matter *matter, const struct grant_entry *entry)
{
    if (!entry_serves(entry, matter->request))
        return;
    bool usable =
        !tool_listed(&matter->grant->never, entry->name) && !is_revoked(matter->state, entry->name);
    if (usable && !matter->first)
        matter->first = entry;
    if (matter->request->invalid)
        return;
    if (!matter->excepted)
        matter->excepted = entry_excepts(entry, matter->request);

    struct cover cover = entry_cover(entry, matter->request);
    if (cover.reach == REACH_NONE)
        return;
    matter->needs_approval |= entry->needs_approval;
    matter->is_private |= entry->is_private;
    matter->untrusted |= !entry->trusted;
    if (usable && cover.reach == REACH_SURE && is_preferred(matter, entry, &cover)) {
        matter->entry = entry;
        matter->cover = cover;
    }
}

static void weigh_entries(struct matter *matter)
{
    for (size_t i = 0; i < matter->grant->entry_count; i++)
        weigh_entry(matter, &matter->grant->entries[i]);
    /* What a person added is the agent's, and is not mounted. */
    if (matter->entry || matter->grant->is_jail || matter->request->by_mount)
        return;
    for (size_t i = 0; i < matter->state->addition_count; i++)
        weigh_entry(matter, &matter->state->additions[i]->entry);
    matter->added = matter->entry;
}

static bool may_ask(const struct matter *matter)
{
    const struct request *request = matter->request;
    const struct list *ask = &matter->grant->ask;

    if (request->by_mount || !(list_has(ask, request->tool) ||
                               (request->id == TOOL_FS_LIST && list_has(ask, "fs.read"))))
        return false;
    if (tool_is_fs(request->id) && request->path && path_below(request->path, "/proc"))
        return false;
    /* These act through an entry: its jail, or its mail server. */
    return matter->first || (request->id != TOOL_TERMINAL_RUN && request->id != TOOL_MAIL_SEND);
}

static bool decide_scope(struct matter *matter)
{
    const struct request *request = matter->request;
    bool granted = matter->first || may_ask(matter);

    if (granted && request->invalid)
        return conclude(matter, OUTCOME_INVALID, "", "%s", request->invalid);
    if (matter->entry || may_ask(matter))
        return false;

    AUTO_FREE char *advice = advice_text(matter->grant, request, matter->state->administered);
    if (!granted)
        return conclude(matter, OUTCOME_NOT_GRANTED, advice, "the grant has no %s", request->tool);
    return conclude(matter, OUTCOME_OUT_OF_SCOPE, advice, "outside %s of %s",
                    tool_is_fs(request->id)         ? "every scope"
                    : request->id == TOOL_MAIL_SEND ? "the recipients"
                    : request->id == TOOL_DB_QUERY || request->id == TOOL_DB_WRITE ? "the databases"
                    : request->id == TOOL_NET_LISTEN                               ? "the ports"
                    : request->id == TOOL_WEB_REQUEST ? "the allowlist and methods"
                                                      : "the allowlist",
                    request->tool);
}

static bool decide_guards(struct matter *matter)
{
    const struct request *request = matter->request;
    if (!request->path)
        return false;

    struct guard guard = guard_path(matter->grant, request->path, request->is_folder);
    if (guard.kind == GUARD_NONE || (guard.kind == GUARD_PROTECT && request->id != TOOL_FS_WRITE))
        return false;
    if (request->id == TOOL_NET_CONNECT && guard.liftable && matter->entry)
        return false; /* the allowlist names that very path */
    if (!guard.liftable)
        return conclude(matter, OUTCOME_FORBIDDEN,
                        guard.built_in ? "no grant and no approval can allow this"
                                       : "to allow it, take that pattern out of the grant",
                        "%s", guard.rule);

    AUTO_FREE char *path = advice_path(&matter->grant->site, request->path);
    AUTO_FREE char *quoted = advice_quote(path);
    AUTO_FREE char *advice =
        xformat("%s; if the agent must have it, name that very path in a scope, or with --%s %s%s",
                guard.kind == GUARD_DENY || guard_looks_secret(request->path)
                    ? "it usually holds secrets"
                    : "it can run code or set policy on the host later",
                request->id == TOOL_FS_WRITE ? "write" : "read", quoted,
                request->id == TOOL_FS_WRITE ? " (if it is new, create it first)" : "");
    return conclude(matter, OUTCOME_FORBIDDEN, advice, "%s", guard.rule);
}

static bool decide_limits(struct matter *matter)
{
    uint64_t most = matter->grant->limits.records;

    if (!most || matter->state->records < most || matter->request->by_mount)
        return false;
    return conclude(matter, OUTCOME_OVER_LIMIT, "to allow more, raise \"records\" under \"limits\"",
                    "limits.records: %ju", (uintmax_t)most);
}

static const struct scope *find_runtime(const struct grant *grant, const char *path)
{
    for (size_t i = 0; i < grant->runtime_count; i++)
        if (scope_covers(&grant->runtime[i], path))
            return &grant->runtime[i];
    return NULL;
}

enum mounted decide_mount(const struct grant *grant, const char *path)
{
    bool readable = find_runtime(grant, path), writable = false, writes_wait = false;

    for (size_t i = 0; i < grant->entry_count; i++) {
        const struct grant_entry *entry = &grant->entries[i];
        if (entry->tool == TOOL_FS_LIST || !entry_find_scope(entry, path))
            continue;
        bool usable = !tool_listed(&grant->never, entry->name);
        if (entry->tool == TOOL_FS_WRITE) {
            writable |= usable;
            writes_wait |= entry->needs_approval;
        } else if (entry->is_private || entry->needs_approval) {
            return MOUNTED_NOT;
        } else {
            readable |= usable;
        }
    }
    return !readable                  ? MOUNTED_NOT
           : writable && !writes_wait ? MOUNTED_WRITABLE
                                      : MOUNTED_READ_ONLY;
}

/* Programs may read `runtime` folders whatever the tools say. */
static bool decide_runtime(struct matter *matter)
{
    const struct request *request = matter->request;

    if (!request->by_mount || !request->path || request->id == TOOL_FS_WRITE)
        return false;
    const struct scope *scope = find_runtime(matter->grant, request->path);
    if (!scope || decide_mount(matter->grant, request->path) == MOUNTED_NOT)
        return false;
    if (matter->entry && !matter->grant->fds_only)
        return false;
    if (decide_guards(matter))
        return true;
    matter->decision->scope = scope;
    return conclude(matter, OUTCOME_ALLOWED, "", "runtime \"%s\"", scope->written);
}

bool decide_masked(const struct grant *grant, const char *path)
{
    AUTO_FREE char *way = xstrdup(path);

    for (char *slash; (slash = strrchr(way, '/')) && slash > way;) {
        *slash = '\0';
        if (guard_entry(grant, way, path_name(way), true).kind == GUARD_DENY &&
            decide_mount(grant, way) != MOUNTED_NOT)
            return true;
    }
    return false;
}

static bool decide_unmounted(struct matter *matter)
{
    const struct request *request = matter->request;
    if (!request->by_mount)
        return false;

    enum mounted needed = request->id == TOOL_FS_WRITE ? MOUNTED_WRITABLE : MOUNTED_READ_ONLY;
    if (!matter->grant->fds_only && request->path &&
        decide_mount(matter->grant, request->path) >= needed &&
        !decide_masked(matter->grant, request->path))
        return false;
    AUTO_FREE char *advice =
        xformat("ask the broker for it: `portero call %s` or `portero with`", request->tool);
    return conclude(matter, OUTCOME_OUT_OF_SCOPE, advice, "not mounted: %s",
                    matter->grant->fds_only  ? "the grant says fdsOnly"
                    : matter->is_private     ? "the scope is private"
                    : matter->needs_approval ? "the scope needs approval"
                    : request->path && decide_masked(matter->grant, request->path)
                        ? "it lies in a hidden folder"
                    : request->id == TOOL_FS_WRITE ? "the scope is a drop box"
                                                   : "only the broker reaches it");
}

static bool is_outbound(const struct grant_entry *entry)
{
    if (entry->tool == TOOL_TERMINAL_RUN)
        return grant_has_network(entry->jail);
    return !tool_is_fs(entry->tool) && entry->tool != TOOL_DB_QUERY && entry->tool != TOOL_DB_WRITE;
}

static void decide_covered(struct matter *matter)
{
    const struct cover *cover = &matter->cover;
    const char *name = matter->entry->name;
    AUTO_FREE char *command = cover->command ? words_join(cover->command, " ") : NULL;
    const char *item = cover->scope      ? cover->scope->written
                       : cover->endpoint ? cover->endpoint->written
                       : cover->database ? cover->database->name
                       : command         ? command
                                         : matter->request->target;

    if (matter->state->private_read && matter->untrusted && is_outbound(matter->entry))
        conclude(matter, OUTCOME_PENDING, "",
                 "private data was read, so %s \"%s\" needs approval unless it is \"trusted\"",
                 name, item);
    else if (matter->needs_approval)
        conclude(matter, OUTCOME_PENDING, "", "%s \"%s\": requiresHumanApproval", name, item);
    else
        conclude(matter, OUTCOME_ALLOWED, "", "%s \"%s\"%s", name, item,
                 matter->added        ? ", added by a person"
                 : matter->is_private ? " (private)"
                                      : "");
}

static void decide_approval(struct matter *matter)
{
    const struct request *request = matter->request;
    struct decision *decision = matter->decision;

    decision->entry = matter->entry;
    decision->scope = matter->cover.scope;
    decision->endpoint = matter->cover.endpoint;
    decision->database = matter->cover.database;
    decision->marks_private = matter->is_private;
    decision->drop_box =
        request->id == TOOL_FS_WRITE && (is_revoked(matter->state, "fs.read") ||
                                         decide_mount(matter->grant, request->path) == MOUNTED_NOT);
    if (matter->entry) {
        decide_covered(matter);
    } else if (request->id == TOOL_TERMINAL_RUN || request->id == TOOL_MAIL_SEND) {
        decision->entry = matter->first;
        conclude(matter, OUTCOME_PENDING, "", "ask: %s, this once", request->tool);
    } else {
        decision->widens = true;
        conclude(matter, OUTCOME_PENDING, "", "ask: %s", request->tool);
    }
}

void decide(const struct grant *grant, const struct run_state *state, const struct request *request,
            struct decision *decision)
{
    struct matter matter = {
        .grant = grant, .state = state, .request = request, .decision = decision};

    *decision = (struct decision){0};
    weigh_entries(&matter);
    if (!decide_runtime(&matter) && !decide_never(&matter) && !decide_scope(&matter) &&
        !decide_guards(&matter) && !decide_unmounted(&matter) && !decide_limits(&matter))
        decide_approval(&matter);
    free(matter.excepted);
}

static struct scope scope_of(const struct request *request)
{
    return (struct scope){.written = xstrdup(request->path),
                          .path = xstrdup(request->path),
                          .real = xstrdup(request->path),
                          .is_folder = request->is_folder};
}

const struct addition *run_state_add(struct run_state *state, const struct request *request)
{
    struct addition *addition = xcalloc(1, sizeof(*addition));
    struct grant_entry *entry = &addition->entry;

    *APPEND(state->additions, state->addition_count) = addition;
    entry->tool = request->id;
    entry->name = xstrdup(request->tool);
    entry->index = SIZE_MAX;
    if (tool_is_fs(request->id)) {
        *APPEND(entry->scopes, entry->scope_count) = scope_of(request);
        return addition;
    }
    struct endpoint *endpoint = APPEND(entry->endpoints, entry->endpoint_count);
    if (request->path) {
        *endpoint =
            (struct endpoint){.written = xstrdup(request->target), .socket = scope_of(request)};
        return addition;
    }
    endpoint->written = url_authority(&request->url);
    endpoint->host = xstrdup(request->url.host);
    endpoint->port = request->url.port;
    if (request->id == TOOL_WEB_REQUEST) {
        /* Agreeing to one payment is not agreeing to the next. */
        entry->needs_approval = true;
        list_add(&entry->methods, request->method);
    }
    return addition;
}

void run_state_free(struct run_state *state)
{
    for (size_t i = 0; i < state->addition_count; i++) {
        grant_entry_free(&state->additions[i]->entry);
        free(state->additions[i]);
    }
    free(state->additions);
    list_free(&state->revoked);
    *state = (struct run_state){0};
}
