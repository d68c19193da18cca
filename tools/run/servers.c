/* Copies the user's MCP servers for a capsule. Only keys that are known to say how a server starts
 * are kept, and a server whose command or URL may hold a credential is left out whole. The input is
 * the user's own settings. Pure. */
#include "tools/run/servers.h"

#include <ctype.h>

#define WORD "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"

enum {
    RANDOM_LENGTH = 20, /* a word this long with this many digits is taken for a key */
    RANDOM_DIGITS = 3,
};

static bool is_among(const char *word, const char *const *words)
{
    while (*words && !equal(*words, word))
        words++;
    return *words;
}

static bool says_how_it_starts(const char *key)
{
    return is_among(key, (const char *const[]){"command", "args", "cwd", "url", "httpUrl", NULL});
}

static bool is_harmless(const char *key)
{
    static const char *const keys[] = {"type",
                                       "enabled",
                                       "disabled",
                                       "required",
                                       "timeout",
                                       "description",
                                       "includeTools",
                                       "excludeTools",
                                       "enabled_tools",
                                       "disabled_tools",
                                       "startup_timeout_sec",
                                       "startup_timeout_ms",
                                       "tool_timeout_sec",
                                       "env_vars",
                                       "bearer_token_env_var",
                                       NULL};
    return is_among(key, keys);
}

static bool names_credential(const char *word)
{
    static const char *const names[] = {"key", "token", "secret", "pass", "pwd", "auth", "cred"};

    for (size_t i = 0; i < COUNT(names); i++)
        if (strcasestr(word, names[i]))
            return true;
    return false;
}

static bool looks_random(const char *word)
{
    size_t digits = 0;

    for (const char *at = word; *at; at++)
        digits += isdigit((uint8_t)*at) != 0;
    return strlen(word) >= RANDOM_LENGTH && digits >= RANDOM_DIGITS;
}

static bool url_has_login_or_query(const char *scheme_end)
{
    const char *rest = scheme_end + strlen("://");
    size_t length = strcspn(rest, "\"' \n");

    return memchr(rest, '@', length) || memchr(rest, '?', length);
}

/* Of a value as it is written in JSON or TOML. */
static bool may_hold_credential(const char *text, const struct leak_rules *rules)
{
    if (leak_find(rules, text, strlen(text), 0, &(struct leak){0}) || strcasestr(text, "bearer "))
        return true;
    for (const char *at = text; *(at += strcspn(at, WORD));) {
        AUTO_FREE char *word = xstrndup(at, strspn(at, WORD));
        at += strlen(word);
        bool takes_value = *word == '-' || *at == '=' || *at == ':';
        if (looks_random(word) || (takes_value && names_credential(word)) ||
            (starts_with(at, "://") && url_has_login_or_query(at)))
            return true;
    }
    return false;
}

/* As ${NAME}, $NAME or {env:NAME}, after "Bearer " or alone. */
static bool only_names_variable(const char *text)
{
    if (!text)
        return false;
    text += starts_with(text, "Bearer ") ? strlen("Bearer ") : 0;
    size_t start = starts_with(text, "${") ? 2 : starts_with(text, "{env:") ? 5 : *text == '$';
    size_t length = strspn(text + start, start > 1 ? WORD : "ABCDEFGHIJKLMNOPQRSTUVWXYZ_");
    return start && length && equal(text + start + length, start > 1 ? "}" : "");
}

static void leave_out(struct server_filter *filter, const char *server, const char *key)
{
    AUTO_FREE char *text = key ? xformat("%s's %s", server, key) : xstrdup(server);

    if (!list_has(&filter->left_out, text))
        list_add(&filter->left_out, text);
}

static json_t *copy_references(json_t *values, const char *server, struct server_filter *filter)
{
    json_t *kept = document_made(json_object()), *value;
    const char *name;

    json_object_foreach (values, name, value) {
        if (only_names_variable(json_string_value(value)))
            document_set(kept, name, json_incref(value));
        else
            leave_out(filter, server, name);
    }
    return kept;
}

static bool json_may_hold_credential(json_t *value, const struct leak_rules *rules)
{
    AUTO_DOCUMENT json_t *holder = document_made(json_object());

    document_set(holder, "value", json_incref(value));
    AUTO_FREE char *text = document_dump(holder, false);
    return may_hold_credential(text, rules);
}

static json_t *copy_server(json_t *server, const char *name, struct server_filter *filter)
{
    static const char *const tables[] = {"env", "environment", "headers", NULL};
    AUTO_DOCUMENT json_t *copy = document_made(json_object());
    const char *key;
    json_t *value;

    json_object_foreach (server, key, value)
        if (says_how_it_starts(key) && json_may_hold_credential(value, filter->rules))
            return NULL;
    json_object_foreach (server, key, value) {
        if (says_how_it_starts(key) || is_harmless(key))
            document_set(copy, key, json_incref(value));
        else if (is_among(key, tables))
            document_set(copy, key, copy_references(value, name, filter));
        else
            leave_out(filter, name, key);
    }
    return json_object_size(copy) ? take_pointer(&copy) : NULL;
}

void servers_copy_json(json_t *to, json_t *from, struct server_filter *filter)
{
    const char *name;
    json_t *server;

    json_object_foreach (from, name, server) {
        json_t *copy = copy_server(server, name, filter);
        if (copy)
            document_set(to, name, copy);
        else
            leave_out(filter, name, NULL);
    }
}

static const char *toml_string_end(const char *at)
{
    char quotes[] = {*at, *at, *at, '\0'};
    const char *mark = starts_with(at, quotes) ? quotes : quotes + 2;

    for (at += strlen(mark); *at && !starts_with(at, mark); at++)
        at += *mark == '"' && *at == '\\' && at[1];
    if (!*at)
        return at;
    return at + (mark == quotes ? strspn(at, quotes + 2) : 1);
}

/* Takes one header or assignment, which may span lines, without its comments. */
static const char *toml_statement(const char *at, struct buf *out)
{
    for (long depth = 0; *at && (*at != '\n' || depth > 0);) {
        const char *end = *at == '"' || *at == '\'' ? toml_string_end(at) : at + 1;
        if (*at == '#') {
            at += strcspn(at, "\n");
            continue;
        }
        depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
        buf_add(out, at, (size_t)(end - at));
        at = end;
    }
    return at;
}

struct toml_table {
    char *server;  /* NULL outside the list of servers */
    bool is_inner; /* such as [KEY.NAME.env] */
    bool is_unsafe, can_start;
    struct buf text;
};

static void toml_end_table(struct buf *to, struct toml_table *table, struct server_filter *filter)
{
    if (table->server && !table->is_inner && (table->is_unsafe || !table->can_start))
        leave_out(filter, table->server, NULL);
    else if (table->server && !table->is_inner)
        buf_add(to, table->text.data, table->text.length);
    free(table->server);
    buf_free(&table->text);
    *table = (struct toml_table){.text = BUF(SETTINGS_MAX_SIZE)};
}

static void toml_begin_table(struct toml_table *table, const char *header, const char *key)
{
    const char *at = header + 1 + strspn(header + 1, " \t");

    if (!starts_with(at, key) || !strchr(".]", at[strlen(key)]) || !at[strlen(key)])
        return;
    const char *name = at + strlen(key) + 1;
    const char *end =
        *name == '"' || *name == '\'' ? toml_string_end(name) : name + strspn(name, WORD);
    table->is_inner = end == name || end[strspn(end, " \t")] != ']';
    table->server = end == name ? xstrdup(key) : xstrndup(name, (size_t)(end - name));
    buf_format(&table->text, "\n[%s.%s]\n", key, table->server);
}

static void toml_assign(struct toml_table *table, const char *line, struct server_filter *filter)
{
    AUTO_FREE char *key = xstrndup(line, strcspn(line, " \t=."));
    const char *value = line + strlen(key);

    if (table->is_inner || !(says_how_it_starts(key) || is_harmless(key))) {
        leave_out(filter, table->server, key);
        return;
    }
    table->is_unsafe |= says_how_it_starts(key) && may_hold_credential(value, filter->rules);
    table->can_start |= equal(key, "command") || equal(key, "url");
    buf_format(&table->text, "%s\n", line);
}

void servers_copy_toml(struct buf *to, const char *from, const char *key,
                       struct server_filter *filter)
{
    struct toml_table table = {.text = BUF(SETTINGS_MAX_SIZE)};

    for (from += starts_with(from, "\xef\xbb\xbf") ? 3 : 0; *(from += strspn(from, " \t\r\n"));) {
        AUTO_BUF struct buf statement = BUF(SETTINGS_MAX_SIZE);
        from = toml_statement(from, &statement);
        const char *line = buf_text(&statement);
        if (*line == '[') {
            toml_end_table(to, &table, filter);
            toml_begin_table(&table, line, key);
        } else if (*line && table.server) {
            toml_assign(&table, line, filter);
        } else if (starts_with(line, key)) {
            leave_out(filter, key, NULL); /* as dotted keys or an inline table */
        }
    }
    toml_end_table(to, &table, filter);
}
