/* Reads a grant's top-level keys. Trusts nothing in the document. */
#include <limits.h>
#include <sodium.h>

#include "broker/compile/decode.h"
#include "broker/shared/cgroups.h"
#include "proto/path.h"
#include "proto/text.h"
#include "tools/grant/reader.h"
#include "tools/grant/setup.h"

#define ALPHANUMERIC "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
#define JAIL_KEYS "agent tools never deny protect runtime home env fdsOnly witness limits"
#define BOUND_KEYS JAIL_KEYS " ask keep setup stage undoMiB users groups extends version $schema"

enum {
    PROJECT_HASH_BYTES = 10,
    PROJECT_LABEL_LENGTH = 16, /* of the folder's name, in that of its home */
};

const char *field_name(const struct field *field)
{
    const char *text = field_string(field);

    if (!text || name_is_valid(text))
        return text;
    /* The text is not shown: under `secret` it may be a key, pasted by mistake. */
    field_report(field, "this must be a name: up to %d letters, digits, dots and hyphens",
                 NAME_MAX_LENGTH);
    return NULL;
}

int read_name(const struct field *object, const char *key, char **name)
{
    struct field field = field_key(object, key);
    if (!field.value)
        return 0;

    const char *text = field_name(&field);
    if (!text)
        return -1;
    free(*name);
    *name = xstrdup(text);
    return 0;
}

static int read_base(const struct field *field, void *names)
{
    return field_name(field) ? read_word(field, names) : -1;
}

int read_bases(const struct field *object, struct list *names)
{
    struct field field = field_key(object, "extends");

    if (json_is_array(field.value))
        return field_each(&field, NULL, read_base, names);
    return field.value ? read_base(&field, names) : 0;
}

/* The folder's name is for people. The hash of its path keeps projects apart, even if somebody
 * chose that name. */
static char *project_home(const char *stem, const char *cwd)
{
    AUTO_FREE char *label = xstrndup(path_name(cwd), PROJECT_LABEL_LENGTH);
    uint8_t hash[crypto_hash_sha256_BYTES];
    char digits[2 * PROJECT_HASH_BYTES + 1];

    for (char *at = label; *at; at++)
        if (!strchr(ALPHANUMERIC ".-", *at))
            *at = '_';
    crypto_hash_sha256(hash, (const uint8_t *)cwd, strlen(cwd));
    sodium_bin2hex(digits, sizeof(digits), hash, PROJECT_HASH_BYTES);
    return xformat("%s-%s-%s", stem, label, digits);
}

static int read_home(const struct field *object, struct grant *grant)
{
    const int most = NAME_MAX_LENGTH - PROJECT_LABEL_LENGTH - 2 * PROJECT_HASH_BYTES - 2;
    struct field field = field_key(object, "home");
    const char *text = json_string_value(field.value);

    if (!text || !ends_with(text, HOME_PER_PROJECT))
        return read_name(object, "home", &grant->home_name);
    AUTO_FREE char *stem = xstrndup(text, strlen(text) - strlen(HOME_PER_PROJECT));
    if (!name_is_valid(stem) || strlen(stem) > (size_t)most)
        return field_fail(&field,
                          "before " HOME_PER_PROJECT " comes a name of up to %d letters, digits, "
                          "dots and hyphens",
                          most);
    free(grant->home_name);
    grant->home_name = project_home(stem, grant->site.cwd);
    return 0;
}

int read_scope(const struct field *field, struct scope *scope, const struct grant_site *site)
{
    const char *text = field_string(field);

    if (!text)
        return -1;
    if (text[0] == '~' && text[1] && text[1] != '/')
        return field_fail(field, "only ~/ stands for a home folder; write the whole path, or "
                                 "start a name such as this with ./");
    scope_init(scope, text, site);
    if (strlen(scope->path) >= PATH_MAX)
        return field_fail(field, "the path is longer than %d bytes", PATH_MAX - 1);
    return 0;
}

static int read_runtime(const struct field *field, void *result)
{
    struct grant *grant = result;
    return read_scope(field, APPEND(grant->runtime, grant->runtime_count), &grant->site);
}

static int read_agent(const struct field *object, struct grant *grant)
{
    struct field field = field_key(object, "agent");
    if (!field.value)
        return 0;

    const char *text = field_string(&field);
    if (!text)
        return -1;
    AUTO_BUF struct buf shown = BUF(AGENT_MAX_LENGTH);
    text_escape(&shown, text, strlen(text));
    if (shown.failed || !equal(buf_text(&shown), text))
        return field_fail(&field, "an agent's name is at most %d bytes of visible text",
                          AGENT_MAX_LENGTH);
    free(grant->agent);
    grant->agent = xstrdup(text);
    return 0;
}

int read_word(const struct field *field, void *list)
{
    const char *text = field_string(field);

    if (text)
        list_add(list, text);
    return text ? 0 : -1;
}

int check_meaning(const struct field *field, const char *text,
                  const char *(*misreading)(const char *))
{
    const char *problem = misreading(text);
    return problem ? field_fail(field, "\"%.300s\": %s", json_string_value(field->value), problem)
                   : 0;
}

static int read_account(const struct field *field, void *list)
{
    if (read_word(field, list) < 0)
        return -1;
    return check_meaning(field, json_string_value(field->value), account_misreading);
}

/* A misspelt name in `never` would forbid nothing, so only known ones pass. */
static int read_never(const struct field *field, void *list)
{
    static const char *const families[] = {"fs.*",       "web.*",    "net.*",   "mail.*",
                                           "terminal.*", "db.*",     "agent.*", "mcp.*",
                                           "secrets.*",  "grants.*", "tools.*"};
    const char *name = field_string(field);

    if (!name)
        return -1;
    bool known = tool_is_never(name) || tool_from_name(name) != TOOL_UNKNOWN;
    for (size_t i = 0; i < COUNT(families); i++)
        known |= equal(name, families[i]);
    if (!known)
        return field_fail_unknown(field, "tool", name,
                                  &(TOOL_NAMES " secrets.read grants.modify tools.register")[1]);
    return read_word(field, list);
}

static int read_ask(const struct field *field, void *list)
{
    const char *name = field_string(field);

    if (!name)
        return -1;
    enum tool_id tool = tool_from_name(name);
    if (tool_is_fs(tool) || tool_is_web(tool) || tool == TOOL_NET_CONNECT ||
        tool == TOOL_MAIL_SEND || tool == TOOL_TERMINAL_RUN)
        return read_word(field, list);
    if (tool != TOOL_UNKNOWN || tool_is_never(name))
        return field_fail(field, "nobody can be asked to widen %s; remove it from this list", name);
    return field_fail_unknown(
        field, "tool", name,
        "fs.read fs.list fs.write web.get web.request net.connect mail.send terminal.run");
}

static int read_variable(const struct field *field, void *list)
{
    const char *name = field_string(field);

    if (!name)
        return -1;
    if (name[strspn(name, ALPHANUMERIC "_")])
        return field_fail(field, "this must be one variable's name alone, such as \"EDITOR\"; its "
                                 "value comes from the environment of `portero run`");
    return read_word(field, list);
}

static int read_pattern(const struct field *field, void *list)
{
    const char *text = field_string(field);

    if (!text)
        return -1;
    const char *problem = pattern_problem(text);
    if (problem)
        return field_fail(field, "\"%.200s\" is not a pattern: %s", text, problem);
    return read_word(field, list);
}

static int read_witness(const struct field *object, struct grant *grant)
{
    static const char *const modes[] = {[WITNESS_PATHS] = "paths",
                                        [WITNESS_ALL] = "all",
                                        [WITNESS_OFF] = "off",
                                        [WITNESS_WRITES] = "writes"};
    struct field field = field_key(object, "witness");
    if (!field.value)
        return 0;

    const char *text = field_string(&field);
    if (!text)
        return -1;
    for (size_t mode = 0; mode < COUNT(modes); mode++)
        if (equal(text, modes[mode])) {
            grant->witness = (enum witness_mode)mode;
            return 0;
        }
    return field_fail_unknown(&field, "mode", text, "paths all writes off");
}

static int read_keep(const struct field *field, void *context)
{
    static const char *const kinds[] = {"conversation", "requests", "sources"};
    struct grant *grant = context;
    const char *name = field_string(field);

    if (!name)
        return -1;
    if (equal(name, "none")) {
        grant->keep = 0;
        grant->keeps_less = true;
        return 0;
    }
    for (size_t bit = 0; bit < COUNT(kinds); bit++)
        if (equal(name, kinds[bit])) {
            grant->keep |= 1U << bit;
            return 0;
        }
    return field_fail_unknown(field, "kind of content", name, "conversation requests sources none");
}

static int read_limits(const struct field *object, struct limits *limits)
{
    const struct {
        const char *key;
        uint64_t *value, most;
    } fields[] = {
        {"memoryMiB", &limits->memory_mib, INT32_MAX},
        {"cpuPercent", &limits->cpu_percent, MAX_CPU_PERCENT},
        {"scratchMiB", &limits->scratch_mib, INT32_MAX},
        {"processes", &limits->processes, 4194304},
        {"seconds", &limits->seconds, INT32_MAX},
        {"records", &limits->records, UINT64_C(1) << 53},
    };
    struct field field = field_key(object, "limits");

    if (field.value &&
        field_check_keys(&field, "memoryMiB cpuPercent scratchMiB processes seconds records") < 0)
        return -1;
    for (size_t i = 0; i < COUNT(fields); i++) {
        struct field limit = field_key(&field, fields[i].key);
        if (field_number(&limit, 1, fields[i].most, fields[i].value) < 0)
            return -1;
    }
    return 0;
}

static int read_undo(const struct field *object, struct grant *grant)
{
    struct field field = field_key(object, "undoMiB");
    return field_number(&field, 0, INT32_MAX, &grant->undo_mib);
}

static int read_version(const struct field *object)
{
    struct field field = field_key(object, "version");

    if (field.value && json_integer_value(field.value) != 1)
        return field_fail(&field, "this Portero reads grants of version 1 (a number, without "
                                  "quotes); a later version needs a later Portero");
    return 0;
}

static int read_within(const struct field *object, struct grant *grant)
{
    struct field field = field_key(object, "within");

    if (!field.value)
        return 0;
    if (grant->within)
        return field_fail(&field, "the profile that this extends already has a \"within\"");
    if (json_object_get(field.value, "extends"))
        return field_fail(&field, "this grant must be written out, without \"extends\"");
    grant->within = grant_new(&grant->site);
    return grant_read(grant->within, &field, LAYER_BOUND);
}

int grant_read(struct grant *grant, const struct field *object, enum layer_kind kind)
{
    static const char *const keys[] = {[LAYER_AGENT] = BOUND_KEYS " within addOn",
                                       [LAYER_BOUND] = BOUND_KEYS,
                                       [LAYER_JAIL] = JAIL_KEYS};

    if (read_version(object) < 0 || field_check_keys(object, keys[kind]) < 0 ||
        read_agent(object, grant) < 0 || field_each(object, "tools", read_entry, grant) < 0 ||
        field_each(object, "never", read_never, &grant->never) < 0 ||
        field_each(object, "ask", read_ask, &grant->ask) < 0 ||
        field_each(object, "keep", read_keep, grant) < 0 ||
        field_each(object, "deny", read_pattern, &grant->deny) < 0 ||
        field_each(object, "protect", read_pattern, &grant->protect) < 0 ||
        field_each(object, "runtime", read_runtime, grant) < 0 ||
        field_each(object, "env", read_variable, &grant->env) < 0 ||
        field_each(object, "users", read_account, &grant->users) < 0 ||
        field_each(object, "groups", read_account, &grant->groups) < 0 ||
        field_each(object, "setup", setup_read, NULL) < 0 || read_home(object, grant) < 0 ||
        field_bool(object, "fdsOnly", &grant->fds_only) < 0 || read_witness(object, grant) < 0 ||
        read_limits(object, &grant->limits) < 0 || read_undo(object, grant) < 0 ||
        field_bool(object, "stage", &grant->stage) < 0)
        return -1;
    return read_within(object, grant);
}
