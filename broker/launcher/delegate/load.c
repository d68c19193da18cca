/* Loads the grant that an agent wrote for a sub-agent. Its text goes, unread, to a portero-loader
 * in a sandbox of its own, which that text may subvert. So only rules are taken from the answer,
 * and they are checked as if the agent had sent them. */
#include <poll.h>
#include <sys/socket.h>

#include "broker/compile/decode.h"
#include "broker/launcher/delegate/delegate.h"
#include "broker/launcher/grant/delegated.h"
#include "broker/launcher/grant/encode.h"
#include "broker/shared/worker.h"
#include "proto/loader.pb-c.h"
#include "proto/path.h"

enum {
    MAX_IN_ALL = 1000,
    MAX_BYTES_IN_ALL = 64 * 1024 * 1024, /* of loaded grants, which the broker keeps */
    MAX_LOADED = 512 * 1024,
    LOADER_PATIENCE_MS = 20 * 1000,
};

#define refuse(outcome, fault, ...) (fault_set((fault), 0, __VA_ARGS__), (outcome))

static size_t bytes_in_all;

struct delegate *delegate_of(const struct launcher_state *state, uint32_t number)
{
    if (number / DELEGATE_UNIT > state->delegate_count)
        die("the broker asked for a sub-agent that was never loaded");
    return number < DELEGATE_UNIT ? NULL : state->delegates[number / DELEGATE_UNIT - 1];
}

static Portero__Loaded *await_loader(int socket)
{
    struct wire_reader reader = {.type = &portero__loaded__descriptor, .max_size = MAX_LOADED};
    int64_t deadline = clock_steady_ms() + LOADER_PATIENCE_MS;
    Portero__Loaded *answer = NULL;

    while (wire_read(&reader, socket, &answer, NULL) == WIRE_AGAIN) {
        int64_t left = deadline - clock_steady_ms();
        if (left <= 0 || poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, (int)left) == 0)
            break;
    }
    wire_reader_free(&reader);
    return answer;
}

/* Both questions fit in the socket's buffer, so only the answer is waited for. */
static Portero__Loaded *ask_loader(struct launcher_state *state, const struct grant_site *site,
                                   ProtobufCBinaryData text, struct fault *fault)
{
    Portero__StartWorker worker = PORTERO__START_WORKER__INIT;
    Portero__LoadProfile load = PORTERO__LOAD_PROFILE__INIT;
    Portero__NarrowProfile narrow = PORTERO__NARROW_PROFILE__INIT;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
        fault_set(fault, errno, "cannot make a socket");
        return NULL;
    }
    AUTO_CLOSE int ours = ends[0], theirs = ends[1];
    worker.role = WORKER_LOADER;
    if (worker_spawn(state, &worker, theirs, fault) < 0)
        return NULL;
    close_fd(&theirs);
    load.for_sub_agent = true;
    load.cwd = site->cwd;
    load.home = site->home;
    load.state = site->state;
    narrow.text = text;
    fault_set(fault, 0, "portero-loader gave no answer; a smaller grant may load");
    return set_nonblocking(ours) < 0 || wire_send(ours, &load.base, NULL, 0) < 0 ||
                   wire_send(ours, &narrow.base, NULL, 0) < 0
               ? NULL
               : await_loader(ours);
}

static int parse(struct launcher_state *state, const Portero__Delegate *order, struct grant **grant,
                 struct fault *fault)
{
    AUTO_FREE char *cwd = path_clean(path_absolute(order->cwd, "/", NULL));
    struct grant_site site = state->survey.grant->site;
    Portero__Grant rules = PORTERO__GRANT__INIT;

    site.cwd = cwd;
    AUTO_MESSAGE Portero__Loaded *loaded = ask_loader(state, &site, order->text, fault);
    if (!loaded || !loaded->grant)
        return loaded ? fail(fault, "%s", loaded->error) : -1;
    rules.policy = loaded->grant->policy;
    rules.cwd = site.cwd;
    rules.home = site.home;
    rules.state = site.state;
    return grant_decode(grant, &rules, fault);
}

/* Values come from the parent, and never from the host, where a placeholder's name holds the key.
 */
static Outcome take_variables(struct list *environment, const struct grant *grant,
                              const struct grant *parent, const Portero__Delegate *order,
                              struct fault *fault)
{
    for (size_t i = 0; i < grant->env.count; i++) {
        const char *name = grant->env.items[i];
        size_t length = strlen(name);
        bool found = list_has(&parent->env, name);
        for (size_t k = 0; k < order->n_environment; k++) {
            const char *given = (const char *)order->environment[k].data;
            if (order->environment[k].len <= length || given[length] != '=' ||
                memcmp(given, name, length) != 0)
                continue;
            AUTO_FREE char *value =
                xstrndup(given + length + 1, order->environment[k].len - length - 1);
            variable_set(environment, name, value);
            found = true;
        }
        if (!found)
            return refuse(OUTCOME_OUT_OF_SCOPE, fault,
                          "the grant is wider than its parent's: env \"%.100s\" is not set there",
                          name);
    }
    for (size_t i = 0; i < grant->entry_count; i++)
        if (grant->entries[i].tool == TOOL_TERMINAL_RUN &&
            take_variables(environment, grant->entries[i].jail, parent, order, fault))
            return OUTCOME_OUT_OF_SCOPE;
    return OUTCOME_NONE;
}

static bool names_paths(const struct grant *grant)
{
    for (size_t i = 0; i < grant->entry_count; i++)
        if (grant->entries[i].scopes ||
            (grant->entries[i].jail && names_paths(grant->entries[i].jail)))
            return true;
    return grant->runtime_count;
}

static Outcome admit(struct launcher_state *state, const Portero__Delegate *order,
                     struct delegate *delegate, struct fault *fault)
{
    const struct layout *parent = layout_get(state, order->jail, fault);
    uint32_t ordinal = (uint32_t)state->delegate_count + 1;
    const struct scope *missing;
    Outcome refusal;

    if (ordinal > MAX_IN_ALL || bytes_in_all > MAX_BYTES_IN_ALL)
        return refuse(
            OUTCOME_OVER_LIMIT, fault,
            "a run starts at most %d sub-agents, whose loaded grants take at most %zu MiB",
            MAX_IN_ALL, MAX_BYTES_IN_ALL / MIB);
    if (!parent || parse(state, order, &delegate->grant, fault) < 0)
        return OUTCOME_INVALID;
    struct grant *grant = delegate->grant;

    grant_set_parent(grant, parent->plan.grant, ordinal * DELEGATE_UNIT);
    if ((refusal = delegated_check_size(grant, fault)))
        return refusal;
    if (state->revoked && names_paths(grant))
        return refuse(OUTCOME_REVOKED, fault, "revoked: fs.read");
    grant_build_guards(grant);
    delegate_resolve(grant, &parent->plan, state->user.home, &missing);
    /* Which may move the scopes, so the words come first. */
    AUTO_FREE char *absent = missing ? xstrdup(missing->written) : NULL;
    if ((refusal = delegated_admit(grant, ordinal, fault)))
        return refusal;
    if (absent)
        return refuse(
            OUTCOME_INVALID, fault,
            "the scope \"%.200s\" is no file or folder; create it first, or correct the path",
            absent);
    return take_variables(&delegate->environment, grant, grant->parent, order, fault);
}

void delegate_load(struct launcher_state *state, const Portero__Delegate *order)
{
    Portero__FromLauncher reply = PORTERO__FROM_LAUNCHER__INIT;
    Portero__Delegated answer = PORTERO__DELEGATED__INIT;
    struct delegate *delegate = xcalloc(1, sizeof(*delegate));
    struct fault fault;

    if (order->jail % DELEGATE_UNIT)
        die("the broker asked for a jail's sub-agent");
    delegate->parent = delegate_of(state, order->jail);
    answer.refusal = admit(state, order, delegate, &fault);
    AUTO_MESSAGE Portero__Grant *compiled =
        answer.refusal ? NULL : grant_encode_compiled(delegate->grant, &fault);
    if ((answer.grant = compiled)) {
        answer.number = delegate->grant->number;
        bytes_in_all += portero__grant__get_packed_size(compiled);
        for (size_t i = 0; i < delegate->environment.count; i++)
            bytes_in_all += strlen(delegate->environment.items[i]);
        *APPEND(state->delegates, state->delegate_count) = delegate;
    } else {
        answer.refusal = answer.refusal ? answer.refusal : OUTCOME_OVER_LIMIT;
        answer.why = fault.text;
        grant_free(delegate->grant);
        list_free(&delegate->environment);
        free(delegate);
    }
    reply.delegated = &answer;
    broker_link_answer(&state->broker, &reply, -1);
}
