/* Turns the flags that add to a grant into layers of JSON. Pure. */
#include "tools/grant/flags.h"

#include <fnmatch.h>

#include "broker/policy/tools.h"
#include "proto/text.h"

void grant_flags_free(struct grant_flags *flags)
{
    for (size_t i = 0; i < COUNT(flags->values); i++)
        list_free(&flags->values[i]);
}

bool grant_flags_take(struct grant_flags *flags, int option, const char *value)
{
    if (option < FLAG_READ || option >= FLAG_END)
        return false;
    list_add(&flags->values[option - FLAG_READ], value);
    return true;
}

const struct list *grant_flag_values(const struct grant_flags *flags, enum grant_flag flag)
{
    return &flags->values[flag - FLAG_READ];
}

const char *grant_flag_name(enum grant_flag flag)
{
    static const struct option options[] = {GRANT_OPTIONS};
    return options[flag - FLAG_READ].name;
}

const char *grant_flags_first_addition(const struct grant_flags *flags)
{
    for (enum grant_flag flag = FLAG_READ; flag < FLAG_PROFILE; flag++)
        if (grant_flag_values(flags, flag)->count)
            return grant_flag_name(flag);
    return NULL;
}

/* The value of --env stays out of the grant, which is recorded. */
static json_t *element_of(enum grant_flag flag, const char *value)
{
    uint64_t port;

    if (flag == FLAG_PORT && text_to_number(value, INT32_MAX, &port))
        return document_made(json_integer((json_int_t)port));
    AUTO_FREE char *text = xstrndup(value, strcspn(value, flag == FLAG_ENV ? "=" : ""));
    return document_string(text);
}

static void add_values(json_t *object, const char *key, const struct grant_flags *flags,
                       enum grant_flag flag)
{
    const struct list *values = grant_flag_values(flags, flag);

    for (size_t i = 0; i < values->count; i++)
        document_append(object, key, element_of(flag, values->items[i]));
}

json_t *grant_flag_layer(const struct grant_flags *flags, enum grant_flag flag)
{
    static const struct {
        enum grant_flag flag;
        enum tool_id tool;
        const char *key;
    } entries[] = {
        {FLAG_READ, TOOL_FS_READ, "scope"},
        {FLAG_WRITE, TOOL_FS_READ, "scope"},
        {FLAG_WRITE, TOOL_FS_WRITE, "scope"},
        {FLAG_WEB, TOOL_WEB_GET, "allowlist"},
        {FLAG_CONNECT, TOOL_NET_CONNECT, "allowlist"},
        {FLAG_PORT, TOOL_NET_LISTEN, "ports"},
    };
    const struct list *values = grant_flag_values(flags, flag);
    json_t *layer = document_made(json_object());

    for (size_t i = 0; i < COUNT(entries) && values->count; i++) {
        if (entries[i].flag != flag)
            continue;
        json_t *entry = document_made(json_object());
        document_set(entry, "name", document_string(tool_name(entries[i].tool)));
        add_values(entry, entries[i].key, flags, flag);
        document_append(layer, "tools", entry);
    }
    if (flag == FLAG_ENV || flag == FLAG_ASK || flag == FLAG_KEEP)
        add_values(layer, grant_flag_name(flag), flags, flag);
    if (flag == FLAG_HOME && values->count)
        document_set(layer, "home", document_string(values->items[values->count - 1]));
    return layer;
}

bool variable_is_capsules_own(const char *variable)
{
    static const char *const own[] = {"PATH", "HOME", "USER", "LOGNAME", "PWD", "TMPDIR"};
    AUTO_FREE char *name = xstrndup(variable, strcspn(variable, "="));

    for (size_t i = 0; i < COUNT(own); i++)
        if (equal(name, own[i]))
            return true;
    return fnmatch("*_proxy", name, FNM_CASEFOLD) == 0;
}
