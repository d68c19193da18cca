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

struct evaluation {
    const struct grant *grant;
    const struct run_state *state;
    const struct request *request;
    struct decision *decision;

    /* From all the entries that serve the tool. Where they overlap, the stricter decides. */
    const struct grant_entry *first, *entry;
    struct match match;
    char *excepted;
    bool needs_approval, is_private, untrusted, added;
    bool is_far; /* from every guard */
};

/* Records keep this text as UTF-8, and a person reads it, so it is escaped and cut cleanly. */
static void put_text(char *field, size_t size, const char *text)
{
    AUTO_BUF struct buf shown = BUF(64 * KIB);

    text_escape(&shown, text, strnlen(text, size));
    size_t length = shown.length < size ? shown.length : size - sizeof("...");
    while (length < shown.length && length && (shown.data[length] & 0xc0) == 0x80)
        length--;
    char *end = mempcpy(field, buf_text(&shown), length);
    stpcpy(end, length < shown.length ? "..." : "");
}

void decision_set_words(struct decision *decision, const char *rule, const char *advice)
{
    put_text(decision->rule, sizeof(decision->rule), rule);
    put_text(decision->advice, sizeof(decision->advice), advice);
}

/* Returns true, for "decided". */
static bool conclude(struct evaluation *eval, Outcome outcome, const char *advice,
                     const char *format, ...) PRINTF(4, 5);
static bool conclude(struct evaluation *eval, Outcome outcome, const char *advice,
                     const char *format, ...)
{
    struct decision *decision = eval->decision;
    char rule[sizeof(decision->rule) + 1];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(rule, sizeof(rule), format, arguments);
    va_end(arguments);
    decision->outcome = outcome;
    decision_set_words(decision, rule, advice);
    return true;
}

bool is_revoked(const struct run_state *state, const char *tool)
{
    return state->all_revoked || tool_listed(&state->revoked, tool);
}

/* The first tool behind a decision that has been revoked, or NULL. */
static const char *find_revoked(const struct run_state *state, const struct request *request,
                                const struct decision *decision)
{
    /* A file that is open for writing can be opened again for reading. */
    bool reads_too = request->reads_too ||
                     (request->id == TOOL_FS_WRITE && decision->entry && !decision->drop_box);
    const char *behind[] = {request->tool, decision->entry ? decision->entry->name : NULL,
                            request->jail, reads_too ? "fs.read" : NULL};

    for (size_t i = 0; i < COUNT(behind); i++)
        if (behind[i] && is_revoked(state, behind[i]))
            return behind[i];
    return NULL;
}

enum cut decide_continue(const struct run_state *state, const struct request *request,
                         struct decision *decision)
{
    struct evaluation eval = {.decision = decision};
    const char *revoked = find_revoked(state, request, decision);

    if (revoked) {
        conclude(&eval, OUTCOME_REVOKED, "a person revoked it for the rest of this run",
                 "revoked: %s", revoked);
        return CUT_REVOKED;
    }
    /* An open question may stay open: the person who answers it sees what would leave. */
    if (!state->private_read || !decision->ends_at_mark || request->sealed ||
        !outcome_permits(decision->outcome))
        return CUT_NOT;
    conclude(&eval, OUTCOME_REVOKED, "try it again, and a person will be asked",
             "private data was read, and this has network access that is not `trusted`");
    return CUT_PRIVATE;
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

static bool decide_never(struct evaluation *eval)
{
    const struct request *request = eval->request;
    const char *tool = request->tool;

    if (tool_is_never(tool))
        return conclude(eval, OUTCOME_FORBIDDEN, "no grant and no approval can allow this",
                        "never: %s (built-in)", tool);
    if (tool_listed(&eval->grant->never, tool))
        return conclude(eval, OUTCOME_FORBIDDEN,
                        "to allow it, remove it from the grant's \"never\"", "never: %s", tool);
    if (reaches_portero(eval->grant, request))
        return conclude(eval, OUTCOME_FORBIDDEN, "no grant and no approval can allow this",
                        "Portero's own sockets and console are never reachable");
    if (eval->excepted)
        return conclude(eval, OUTCOME_FORBIDDEN, "to allow it, remove it from \"except\"",
                        "%s except \"%s\"", tool, eval->excepted);
    if (request->id == TOOL_UNKNOWN)
        return conclude(eval, OUTCOME_NOT_GRANTED, "`portero tools` lists what this run may do",
                        "there is no such tool");
    return decide_continue(eval->state, request, eval->decision) != CUT_NOT;
}

/* Which of two covering entries acts: one with a secret, then the one with the tighter jail, then
 * the more specific. */
static bool is_preferred(const struct evaluation *eval, const struct grant_entry *entry,
                         const struct match *match)
{
    const struct grant_entry *old = eval->entry;

    if (!old || !entry->secret != !old->secret)
        return !old || entry->secret;
    if (entry->tool == TOOL_TERMINAL_RUN)
        return entry->looser_jails & old->jail_bit;
    return match->closeness > eval->match.closeness;
}

static void weigh_entry(struct evaluation *eval, const struct grant_entry *entry)
{
    if (!entry_serves(entry, eval->request))
        return;
    bool usable =
        !tool_listed(&eval->grant->never, entry->name) && !is_revoked(eval->state, entry->name);
    if (usable && !eval->first)
        eval->first = entry;
    if (eval->request->invalid)
        return;
    if (!eval->excepted)
        eval->excepted = entry_excepts(entry, eval->request);

    struct match match = entry_match(entry, eval->request);
    if (match.reach == REACH_NONE)
        return;
    eval->needs_approval |= entry->needs_approval;
    eval->is_private |= entry->is_private;
    eval->untrusted |= !entry->trusted;
    if (usable && match.reach == REACH_SURE && is_preferred(eval, entry, &match)) {
        eval->entry = entry;
        eval->match = match;
    }
}

static void weigh_entries(struct evaluation *eval)
{
    for (size_t i = 0; i < eval->grant->entry_count; i++)
        weigh_entry(eval, &eval->grant->entries[i]);
    /* What a person added is the agent's, and is not mounted. */
    if (eval->entry || eval->grant->is_jail || eval->grant->parent || eval->request->by_mount)
        return;
    for (size_t i = 0; i < eval->state->addition_count; i++)
        weigh_entry(eval, eval->state->additions[i]);
    eval->added = eval->entry;
}

static bool may_ask(const struct evaluation *eval)
{
    const struct request *request = eval->request;
    const struct list *ask = &eval->grant->ask;

    if (request->by_mount || !(request->by_person || list_has(ask, request->tool) ||
                               (request->id == TOOL_FS_LIST && list_has(ask, "fs.read"))))
        return false;
    if (tool_is_fs(request->id) && request->path && path_below(request->path, "/proc"))
        return false;
    return eval->first || !(tool_table[request->id].traits & TRAIT_NEEDS_ENTRY);
}

static bool decide_scope(struct evaluation *eval)
{
    const struct request *request = eval->request;
    bool granted = eval->first || may_ask(eval);

    if (granted && request->invalid)
        return conclude(eval, OUTCOME_INVALID, "", "%s", request->invalid);
    if (eval->entry || may_ask(eval))
        return false;

    AUTO_FREE char *advice = advice_text(eval->grant, request, eval->state->administered);
    if (!granted)
        return conclude(eval, OUTCOME_NOT_GRANTED, advice, "the grant has no %s", request->tool);
    return conclude(eval, OUTCOME_OUT_OF_SCOPE, advice, "outside %s of %s",
                    tool_table[request->id].bounds, request->tool);
}

static bool decide_guards(struct evaluation *eval)
{
    const struct request *request = eval->request;
    if (!request->path || (eval->is_far = guard_is_far(eval->grant, request->path)))
        return false;

    struct guard guard = guard_path(eval->grant, request->path, request->is_folder);
    bool writes_host = request->id == TOOL_FS_WRITE && !eval->grant->stages_protected;
    if (guard.kind == GUARD_NONE || (guard.kind == GUARD_PROTECT && !writes_host))
        return false;
    if (request->id == TOOL_NET_CONNECT && guard.liftable && eval->entry)
        return false; /* the allowlist names that very path */
    if (!guard.liftable)
        return conclude(eval, OUTCOME_FORBIDDEN,
                        guard.built_in ? "no grant and no approval can allow this"
                                       : "to allow it, take that pattern out of the grant",
                        "%s", guard.rule);

    AUTO_FREE char *path = advice_path(&eval->grant->site, request->path);
    AUTO_FREE char *quoted = advice_quote(path);
    AUTO_FREE char *advice =
        xformat("%s; if the agent must have it, name that very path in a scope, or with --%s %s%s",
                guard.kind == GUARD_DENY || guard_looks_secret(request->path)
                    ? "it usually holds secrets"
                    : "it can run code or set policy on the host later",
                request->id == TOOL_FS_WRITE ? "write" : "read", quoted,
                request->id == TOOL_FS_WRITE ? " (if it is new, create it first)" : "");
    return conclude(eval, OUTCOME_FORBIDDEN, advice, "%s", guard.rule);
}

bool is_past_record_limit(const struct grant *grant, const struct run_state *state)
{
    return grant->limits.records && state->records >= grant->limits.records;
}

static bool decide_limits(struct evaluation *eval)
{
    if (!is_past_record_limit(eval->grant, eval->state) || eval->request->by_mount)
        return false;
    return conclude(eval, OUTCOME_OVER_LIMIT, "to allow more, raise \"records\" under \"limits\"",
                    "limits.records: %ju", (uintmax_t)eval->grant->limits.records);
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
    enum mounted most = grant->parent ? decide_mount(grant->parent, path) : MOUNTED_WRITABLE;
    return !readable || !most ? MOUNTED_NOT : writable && !writes_wait ? most : MOUNTED_READ_ONLY;
}

/* Programs may read `runtime` folders whatever the tools say. */
static bool decide_runtime(struct evaluation *eval)
{
    const struct request *request = eval->request;

    if (!request->by_mount || !request->path || request->id == TOOL_FS_WRITE)
        return false;
    const struct scope *scope = find_runtime(eval->grant, request->path);
    if (!scope || decide_mount(eval->grant, request->path) == MOUNTED_NOT)
        return false;
    if (eval->entry && !eval->grant->fds_only)
        return false;
    if (decide_guards(eval))
        return true;
    eval->decision->scope = scope;
    return conclude(eval, OUTCOME_ALLOWED, "", "runtime \"%s\"", scope->written);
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

static bool decide_unmounted(struct evaluation *eval)
{
    const struct request *request = eval->request;
    if (!request->by_mount)
        return false;

    enum mounted needed = request->id == TOOL_FS_WRITE ? MOUNTED_WRITABLE : MOUNTED_READ_ONLY;
    if (!eval->grant->fds_only && request->path &&
        decide_mount(eval->grant, request->path) >= needed &&
        (eval->is_far || !decide_masked(eval->grant, request->path)))
        return false;
    AUTO_FREE char *advice =
        xformat("ask the broker for it: `portero call %s` or `portero with`", request->tool);
    return conclude(eval, OUTCOME_OUT_OF_SCOPE, advice, "not mounted: %s",
                    eval->grant->fds_only  ? "the grant says fdsOnly"
                    : eval->is_private     ? "the scope is private"
                    : eval->needs_approval ? "the scope needs approval"
                    : request->path && decide_masked(eval->grant, request->path)
                        ? "it lies in a hidden folder"
                    : request->id == TOOL_FS_WRITE ? "the scope is a drop box"
                                                   : "only the broker reaches it");
}

static void decide_covered(struct evaluation *eval)
{
    const struct match *match = &eval->match;
    const char *name = eval->entry->name;
    AUTO_FREE char *command = match->command ? words_join(match->command, " ") : NULL;
    const char *item = match->scope      ? match->scope->written
                       : match->endpoint ? match->endpoint->written
                       : match->database ? match->database->name
                       : command         ? command
                                         : eval->request->target;

    if (eval->state->private_read && eval->untrusted && entry_is_outbound(eval->entry, false))
        conclude(eval, OUTCOME_PENDING, "",
                 "private data was read, so %s \"%s\" needs approval unless it is \"trusted\"",
                 name, item);
    else if (eval->needs_approval)
        conclude(eval, OUTCOME_PENDING, "", "%s \"%s\": requiresHumanApproval", name, item);
    else
        conclude(eval, OUTCOME_ALLOWED, "", "%s \"%s\"%s", name, item,
                 eval->added        ? ", added by a person"
                 : eval->is_private ? " (private)"
                                    : "");
}

/* By the agent's grant, also for a jail. A write counts too: RETURNING, an error or a count of
 * changes tells what is there. */
static bool is_private_database(const struct evaluation *eval)
{
    const struct database *database = eval->match.database;
    const struct grant *grant = eval->state->grant ? eval->state->grant : eval->grant;

    return database && private_has_database(grant, database);
}

static bool leaves_untrusted(const struct evaluation *eval)
{
    struct grant_entry entry = {.tool = eval->request->id};

    if (eval->entry || (eval->first && eval->first->jail))
        entry.jail = (eval->entry ? eval->entry : eval->first)->jail;
    entry.trusted = eval->entry && !eval->untrusted;
    return entry_is_outbound(&entry, true);
}

static void decide_approval(struct evaluation *eval)
{
    const struct request *request = eval->request;
    struct decision *decision = eval->decision;

    decision->entry = eval->entry;
    decision->scope = eval->match.scope;
    decision->endpoint = eval->match.endpoint;
    decision->database = eval->match.database;
    decision->marks_private = eval->is_private || is_private_database(eval);
    decision->ends_at_mark = !eval->state->private_read && leaves_untrusted(eval);
    decision->drop_box =
        request->id == TOOL_FS_WRITE && (is_revoked(eval->state, "fs.read") ||
                                         decide_mount(eval->grant, request->path) == MOUNTED_NOT);
    if (eval->entry) {
        decide_covered(eval);
    } else if (tool_table[request->id].traits & TRAIT_NEEDS_ENTRY) {
        decision->entry = eval->first;
        conclude(eval, OUTCOME_PENDING, "", "ask: %s, this once", request->tool);
    } else {
        decision->widens = true;
        conclude(eval, OUTCOME_PENDING, "", "ask: %s", request->tool);
    }
}

/* The stricter of the two holds. What acts is the entry of the run's own grant, so that no agent's
 * words choose a key, server, socket or database; only a command's jail is the sub-agent's own.
 * What a person added, or would add, is not handed on. */
static void meet_parent(const struct grant *parent, const struct run_state *state,
                        const struct request *request, struct decision *decision)
{
    struct run_state unwidened = *state;
    struct decision own = *decision, outer;

    unwidened.addition_count = 0;
    decide(parent, &unwidened, request, &outer);
    if (outcome_refuses(own.outcome) && outer.outcome != OUTCOME_FORBIDDEN)
        return;
    *decision = outer;
    if (outer.widens || own.widens) {
        *decision = (struct decision){OUTCOME_OUT_OF_SCOPE, .rule = "`ask` is not for sub-agents"};
    } else if (!outcome_refuses(outer.outcome)) {
        if (outer.outcome == OUTCOME_ALLOWED) {
            decision->outcome = own.outcome;
            memcpy(decision->rule, own.rule, sizeof(own.rule));
        }
        if (request->id == TOOL_TERMINAL_RUN)
            decision->entry = own.entry;
        decision->marks_private |= own.marks_private;
        decision->ends_at_mark |= own.ends_at_mark;
        decision->drop_box |= own.drop_box;
        decision->keyless |= tool_is_web(request->id) && outer.entry->secret &&
                             !(own.entry->secret && equal(own.entry->secret, outer.entry->secret));
    }
}

static void evaluate(const struct grant *grant, const struct run_state *state,
                     const struct request *request, struct decision *decision)
{
    struct evaluation eval = {
        .grant = grant, .state = state, .request = request, .decision = decision};

    *decision = (struct decision){0};
    weigh_entries(&eval);
    if (!decide_runtime(&eval) && !decide_never(&eval) && !decide_scope(&eval) &&
        !decide_guards(&eval) && !decide_unmounted(&eval) && !decide_limits(&eval))
        decide_approval(&eval);
    free(eval.excepted);
    if (grant->parent)
        meet_parent(grant->parent, state, request, decision);
}

/* A program has made its call already, through its mounts or a folder that was handed out. */
static void adjust_observed(const struct grant *grant, const struct run_state *state,
                            const struct request *request, struct decision *decision)
{
    if (outcome_refuses(decision->outcome) && state->addition_count) {
        /* What a person added is mounted as well. */
        struct request asked = *request;
        struct decision added;
        asked.by_mount = false;
        evaluate(grant, state, &asked, &added);
        if (added.outcome == OUTCOME_ALLOWED && added.entry->index == SIZE_MAX)
            *decision = added;
    }
    /* A person agreed when the folder was handed out, and the mark was set then. */
    if (decision->outcome == OUTCOME_PENDING)
        decision->outcome = decision->widens ? OUTCOME_OUT_OF_SCOPE : OUTCOME_ALLOWED;
    decision->marks_private = false;
}

void decide(const struct grant *grant, const struct run_state *state, const struct request *request,
            struct decision *decision)
{
    evaluate(grant, state, request, decision);
    if (request->observed)
        adjust_observed(grant, state, request, decision);
}

static struct scope scope_of(const struct request *request)
{
    return (struct scope){.written = xstrdup(request->path),
                          .path = xstrdup(request->path),
                          .real = xstrdup(request->path),
                          .is_folder = request->is_folder};
}

void run_state_add(struct run_state *state, const struct request *request)
{
    struct grant_entry *entry = xcalloc(1, sizeof(*entry));

    if (request->reads_too)
        run_state_add(state, &(struct request){.id = TOOL_FS_READ,
                                               .tool = "fs.read",
                                               .path = request->path,
                                               .is_folder = request->is_folder});
    *APPEND(state->additions, state->addition_count) = entry;
    entry->tool = request->id;
    entry->name = xstrdup(request->tool);
    entry->index = SIZE_MAX;
    if (tool_is_fs(request->id)) {
        *APPEND(entry->scopes, entry->scope_count) = scope_of(request);
        return;
    }
    struct endpoint *endpoint = APPEND(entry->endpoints, entry->endpoint_count);
    if (request->path) {
        *endpoint =
            (struct endpoint){.written = xstrdup(request->target), .socket = scope_of(request)};
        return;
    }
    endpoint->written = url_authority(&request->url);
    endpoint->host = xstrdup(request->url.host);
    endpoint->port = request->url.port;
    if (request->id == TOOL_WEB_REQUEST) {
        /* Agreeing to one payment is not agreeing to the next. */
        entry->needs_approval = true;
        list_add(&entry->methods, request->method);
    }
}
