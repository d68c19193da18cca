/* `portero suggest`: drafts a run's grant with the narrowest additions that cover its refusals.
 * What was refused is the agent's choice, and so perhaps an attacker's: it is only ever printed. */
#include <fnmatch.h>

#include "broker/policy/advice.h"
#include "broker/policy/decide.h"
#include "broker/policy/guard.h"
#include "broker/policy/match.h"
#include "broker/shared/document.h"
#include "proto/path.h"
#include "tools/explain.h"
#include "tools/record/common.h"
#include "tools/run/notes.h"

static const char usage[] =
    "Usage: portero suggest [--store DIR] [RUN]\n"
    "Prints the grant of a run (the last by default) with the narrowest additions that would have\n"
    "covered its refusals, and the reasoning on standard error. It never proposes a secret path,\n"
    "or what injected text asked for. Read the draft before you use it:\n"
    "\n"
    "  portero suggest > wider.grant.json && portero check wider.grant.json\n";

enum {
    MAX_REFUSALS = 1000 /* different ones */
};

struct draft {
    struct grant *grant; /* the run's */
    json_t *whole;       /* the same as a document */
    json_t *added;       /* the new entries, each under a key for its kind */
    json_t *seen;        /* a set of refusals */
    size_t proposed;
    struct fault *fault;
};

static void draft_free(struct draft *draft)
{
    grant_free(draft->grant);
    json_decref(draft->whole);
    json_decref(draft->added);
    json_decref(draft->seen);
}

static char *text_of(ProtobufCBinaryData bytes)
{
    return xstrndup((const char *)bytes.data, bytes.len);
}

static bool take_start(void *context, const Record *record)
{
    struct draft *draft = context;
    const Portero__Start *start = record->start;
    AUTO_SITE struct grant_site site = {0};

    if (!start || explain_site(&site, "/", draft->fault) < 0)
        return false;
    AUTO_FREE char *cwd = text_of(start->cwd);
    AUTO_FREE char *home = text_of(start->home);
    draft->whole = document_load(start->grant.data, start->grant.len, record->run, draft->fault);
    if (draft->whole)
        draft->grant = grant_parse(start->grant.data, start->grant.len, record->run,
                                   &(struct grant_site){cwd, home, site.state}, draft->fault);
    return false;
}

/* Folders that are no secret themselves, but that everybody's secrets lie in. */
static bool holds_secrets(const struct grant_site *site, const char *path)
{
    static const char *const places[] = {
        "~/.config", "~/.local/share", "~/.local/state", "~/.cache", "/etc",    "/run",
        "/var/lib",  "/root",          "/home",          "/tmp",     "/var/tmp"};

    for (size_t i = 0; i < COUNT(places); i++) {
        AUTO_FREE char *place = path_absolute(places[i], "/", site->home);
        AUTO_FREE char *real = path_resolve(place);
        if (path_below(place, path) || path_below(real, path))
            return true;
    }
    return false;
}

/* What an agent, a shell or git loads from the home folder can run code on the host, and holds
 * transcripts and tokens. A capsule has a home of its own for these. */
static bool is_own_settings(const struct grant_site *site, const char *path)
{
    static const char names[] =
        "@(.@(claude|codex|gemini|cursor|aider|continue|copilot|qwen|agents|mcp.json|bash|zsh|"
        "zprofile|zlog|oh-my-zsh|profile|login|logout|kshrc|mkshrc|?(t)cshrc|inputrc|gitconfig|"
        "tmux|vim|emacs|pam_environment)*|"
        "@(.config|.cache|.local/share|.local/state)/"
        "@(claude*|codex|gemini|opencode|goose|amp|crush|anthropic|fish|zsh|bash*|nushell|git|nvim|"
        "direnv|autostart|systemd|environment.d)?(/*))";
    AUTO_FREE char *home = path_resolve(site->home);
    const char *rest =
        path_below(path, site->home) ? path_below(path, site->home) : path_below(path, home);

    AUTO_FREE char *start = xstrndup(rest ? rest : "", 64); /* the pattern is slow on a long text */

    return fnmatch(names, start, FNM_EXTMATCH) == 0;
}

static const char *path_objection(const struct grant *grant, const char *path, bool writes)
{
    enum guard_kind guard = guard_path(grant, path, false).kind;

    if (guard_looks_secret(path))
        return "it is a usual place for credentials";
    if (guard == GUARD_DENY || (writes && guard == GUARD_PROTECT))
        return "it is denied or protected";
    if (is_own_settings(&grant->site, path))
        return "these are an agent's or a shell's own settings; give the capsule a \"home\" "
               "instead";
    if (holds_secrets(&grant->site, path))
        return "it takes a whole folder that usually holds credentials";
    if (path_below(path, "/proc") || path_below(path, "/sys") || path_below(path, "/dev"))
        return "a capsule has its own";
    return NULL;
}

/* Settles which path to grant: a file that is yet to be made needs its folder. */
static const char *file_objection(const struct grant *grant, struct request *request,
                                  const char *asked)
{
    bool writes = request->id == TOOL_FS_WRITE;
    const char *objection = path_objection(grant, request->path, writes);
    AUTO_FREE char *real = path_resolve(request->path);
    AUTO_FREE char *parent = path_parent(real);

    if (guard_looks_secret(asked))
        return "it is a usual place for credentials";
    if (objection ||
        (is_own_settings(&grant->site, asked) &&
         (objection = path_objection(grant, asked, writes))) ||
        (objection = path_objection(grant, real, writes)))
        return objection;
    bool exists = access(real, F_OK) == 0;
    if (!exists && (!writes || access(parent, F_OK) < 0))
        return writes ? "its folder does not exist" : "it does not exist";
    request_set_path(request, exists ? real : parent, false);
    return exists ? NULL : path_objection(grant, parent, writes);
}

static const char *objection_to(const struct grant *grant, const Record *record,
                                struct request *request)
{
    AUTO_FREE char *arg = text_of(record->arg);
    AUTO_FREE char *asked = path_clean(path_absolute(arg, grant->site.cwd, grant->site.home));
    const char *host = request->url.host;

    if (record->outcome == OUTCOME_FORBIDDEN)
        return record->rule;
    if (record->trigger && record->trigger->basis == PORTERO__TRIGGER__BASIS__INJECTION)
        return "injected text asked for it; see `portero trace`";
    if (record->started_by)
        return "a sub-agent tried it, under a grant that its parent wrote";
    if (*record->jail)
        return "a jail tried it; if it should, add it to that entry's own \"grant\"";
    if (request->id == TOOL_UNKNOWN || request->invalid)
        return request->invalid ? request->invalid : "there is no such tool";
    if (tool_is_fs(request->id))
        return file_objection(grant, request, asked);
    if (notes_is_telemetry(arg))
        return "it only reports usage or looks for updates, and programs work without it";
    if (request->path)
        return "a host's socket can act with all its owner's rights; add it yourself if you mean "
               "it";
    if (host && ((host_is_address(host) &&
                  (starts_with(host, "169.254.") || starts_with(host, "fd00:ec2:"))) ||
                 starts_with(host, "metadata.")))
        return "cloud hosts hand out their credentials there";
    for (size_t i = 0; request->id == TOOL_TERMINAL_RUN && i < request->args.count; i++)
        if (equal(request->args.items[i], "*") || equal(request->args.items[i], "...") ||
            guard_looks_secret(request->args.items[i]))
            return "an argument is a wildcard or a secret path";
    for (size_t i = 0; i < request->recipients.count; i++)
        if (strchr(request->recipients.items[i], '*'))
            return "an address is a wildcard";
    return NULL;
}

/* Joins the new entry's list to that of an earlier one of the same tool and method. */
static void add_entry(struct draft *draft, json_t *entry, const char *method)
{
    static const char *const lists[] = {"scope", "allowlist", "to"};
    AUTO_FREE char *kind =
        xformat("%s %s", json_string_value(json_object_get(entry, "name")), method);
    json_t *earlier = json_object_get(draft->added, kind), *item, *other;
    size_t i, j;

    if (!earlier) {
        document_set(draft->added, kind, json_incref(entry));
        return;
    }
    for (size_t list = 0; list < COUNT(lists); list++)
        json_array_foreach (json_object_get(entry, lists[list]), i, item) {
            bool known = false;
            json_array_foreach (json_object_get(earlier, lists[list]), j, other)
                known |= json_equal(item, other);
            if (!known)
                document_append(earlier, lists[list], json_incref(item));
        }
}

static const char *propose(struct draft *draft, const Record *record, const struct request *request)
{
    const struct grant *grant = draft->grant;
    AUTO_FREE char *text = advice_entry(&grant->site, request);
    AUTO_DOCUMENT json_t *entry = text ? document_load(text, strlen(text), "", draft->fault) : NULL;

    if (!entry)
        return "only you know its file or command; add that entry yourself";
    if (starts_with(record->rule, "not mounted") && !strstr(record->rule, "drop box"))
        return "the grant lets only the broker reach it";
    add_entry(draft, entry, request->id == TOOL_WEB_REQUEST ? request->method : "");
    /* A program can only write what is mounted, and that takes fs.read as well. */
    if (request->id == TOOL_FS_WRITE && record->via == VIA(WITNESS) &&
        decide_mount(grant, request->path) == MOUNTED_NOT) {
        AUTO_DOCUMENT json_t *reading = document_made(json_deep_copy(entry));
        document_set(reading, "name", document_string("fs.read"));
        add_entry(draft, reading, "");
    }
    draft->proposed++;
    return NULL;
}

/* Of a name that was only looked up nothing more is known, so it gets the least: web.get. */
static bool may_be_web_host(const struct grant *grant, const char *asked)
{
    return !strchr(asked, ':') && !grant_names_host(grant, asked, true) &&
           !tool_listed(&grant->never, "web.get");
}

static bool take_refusal(void *context, const Record *record)
{
    struct draft *draft = context;
    struct request request;

    if (record->probe ||
        (record->outcome != OUTCOME_OUT_OF_SCOPE && record->outcome != OUTCOME_NOT_GRANTED &&
         record->outcome != OUTCOME_FORBIDDEN))
        return true;
    AUTO_FREE char *tool = text_of(record->tool);
    AUTO_FREE char *line = text_of(
        tool_is_fs(tool_from_name(tool)) && record->target.len ? record->target : record->arg);
    AUTO_FREE char *key = xformat("%s %s", tool, line);
    if (json_object_get(draft->seen, key))
        return true;
    if (json_object_size(draft->seen) == MAX_REFUSALS) {
        explain_line(stderr, 0, "Only the first %d different refusals were considered.",
                     MAX_REFUSALS);
        return false;
    }
    document_set(draft->seen, key, json_true());

    bool is_name = record->via == VIA(PROXY) && equal(tool, "net.connect") &&
                   may_be_web_host(draft->grant, line);
    AUTO_FREE char *page = xformat("https://%s/", line);
    request_parse_line(&request, is_name ? "web.get" : tool, is_name ? page : line,
                       draft->grant->site.cwd, draft->grant->site.home);
    const char *objection = objection_to(draft->grant, record, &request);
    if (!objection)
        objection = propose(draft, record, &request);
    if (objection)
        explain_line(stderr, 0, "left out  %.300s: %s", key, objection);
    else
        explain_line(stderr, 0, "added     %.300s (record %ju)%s%s", key, (uintmax_t)record->seq,
                     is_name ? ", as web.get, since it was only looked up"
                     : request.path && !equal(request.path, line) ? ", as a scope that holds it"
                                                                  : "",
                     record->trigger && record->trigger->basis == PORTERO__TRIGGER__BASIS__SUSPECTED
                         ? "; beware: the agent had read a possible injection"
                         : "");
    request_free(&request);
    return true;
}

static int suggest(const struct arguments *arguments, struct fault *fault)
{
    __attribute__((cleanup(draft_free))) struct draft draft = {.added =
                                                                   document_made(json_object()),
                                                               .seen = document_made(json_object()),
                                                               .fault = fault};
    AUTO_READER struct reader *reader = open_reader(arguments, fault);
    AUTO_FREE char *run = reader ? runs_resolve(reader, arguments->operand, fault) : NULL;
    const char *kind;
    json_t *entry;

    if (!run)
        return -1;
    fault_set(fault, 0, "the start of run %s was pruned, and its grant with it", run);
    if (reader_query(reader, &(struct query){.run = run, .kind = KIND(START)}, take_start, &draft,
                     fault) < 0 ||
        !draft.grant ||
        reader_query(reader, &(struct query){.run = run, .kind = KIND(ATTEMPT), .refused = true},
                     take_refusal, &draft, fault) < 0)
        return -1;
    json_object_foreach (draft.added, kind, entry)
        document_append(draft.whole, "tools", json_incref(entry));
    AUTO_FREE char *text = document_dump(draft.whole, true);
    puts(text);
    explain_line(stderr, 0, "Run %s: %s Relative paths start at %s.", run,
                 draft.proposed ? "the agent chose these, so read them before you grant them."
                                : "there is nothing to add.",
                 draft.grant->site.cwd);
    return 0;
}

int command_suggest(int argc, char **argv)
{
    struct arguments arguments;
    struct fault fault;

    arguments_parse(&arguments, argc, argv, "store= *", usage);
    return suggest(&arguments, &fault) < 0 ? failed(&fault) : 0;
}
