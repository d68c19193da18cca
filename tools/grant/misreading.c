/* Recognises other notations in a grant's text: shell variables, lists, ranges of addresses, URL
 * templates and regular expressions. Taken literally, each would match nothing that was meant. */
#include "tools/grant/misreading.h"

#include <limits.h>

#include "broker/policy/tools.h"
#include "broker/shared/url.h"

#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ_"
#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define DIGITS "0123456789"

/* A $ is common in real names ($RECYCLE.BIN, $id.tsx, A$B.class), so only these count: ${...},
 * $(...), a whole name in capitals, and the variables that usually make up paths. */
static bool is_variable(const char *text, const char *dollar)
{
    static const char *const usual[] = {"HOME", "USER", "PWD", "TMPDIR"};
    const char *name = dollar + 1;
    size_t length = strspn(name, UPPER LOWER DIGITS);

    if (*name == '{' || *name == '(')
        return strchr(name, *name == '{' ? '}' : ')');
    for (size_t i = 0; i < COUNT(usual); i++)
        if (length == strlen(usual[i]) && starts_with(name, usual[i]))
            return true;
    return (dollar == text || dollar[-1] == '/') && strspn(name, UPPER) &&
           strspn(name, UPPER DIGITS) == strcspn(name, "/");
}

/* "Smith, John.pdf" and "*,v" are names; "*.pem, *.key", "a.txt, b.txt" and "*.a *.b" are not. */
static bool is_separator(const char *text, const char *at)
{
    const char *next = at + 1 + strspn(at + 1, " "), *name = at;

    if (*at != ',')
        return *at == '\n' || (strchr(" ;|", *at) && starts_with(next, "*.") &&
                               memmem(text, (size_t)(at - text), "*.", 2));
    while (name > text && name[-1] != '/')
        name--;
    return (*next && strchr("*.~/!", *next)) || (name == at && at > text) ||
           (at[1] == ' ' && name + strcspn(name, ".*") < at);
}

static bool is_permission_rule(const char *text)
{
    static const char *const tools[] = {"Read(", "Edit(", "Write(", "MultiEdit(", "NotebookEdit(",
                                        "Glob(", "Grep(", "Bash(",  "WebFetch("};

    for (size_t i = 0; i < COUNT(tools); i++)
        if (starts_with(text, tools[i]) && ends_with(text, ")"))
            return true;
    return false;
}

const char *pattern_misreading(const char *text)
{
    text += text[0] == '!';
    if (is_permission_rule(text))
        return "this is a rule of Claude Code's; write only the path between the brackets, or "
               "convert the settings with `portero import claude`";
    for (const char *at = text; *at; at += at[0] == '\\' && at[1] ? 2 : 1) {
        if (*at == '$' && is_variable(text, at))
            return "variables are not expanded; write ~/ for the home folder, or else the path "
                   "itself, and put a backslash before a plain $";
        if (*at == '%' && strspn(at + 1, UPPER) > 2 && at[1 + strspn(at + 1, UPPER)] == '%')
            return "Windows's variables are not expanded; write ~/ for the home folder";
        if (is_separator(text, at))
            return "it looks like several; write each as a string of its own, and put a backslash "
                   "before a comma or space that is part of a name";
    }
    return NULL;
}

/* How many bytes at the start of the text are an IP address, in brackets or not. */
static size_t address_length(const char *text)
{
    bool bracketed = *text == '[';
    size_t length = strcspn(text + bracketed, bracketed ? "]" : "/");
    AUTO_FREE char *host = xstrndup(text + bracketed, length);

    if (!bracketed && strchr(host, ':') == strrchr(host, ':'))
        host[length = strcspn(host, ":")] = '\0';
    return host_is_address(host) && (!bracketed || text[1 + length])
               ? length + 2 * (size_t)bracketed
               : 0;
}

/* As in "/8", "/8:22" and "/255.0.0.0". */
static bool is_mask(const char *path)
{
    size_t length = *path == '/' ? strspn(path + 1, DIGITS ".") : 0;
    return length && (!path[1 + length] || path[1 + length] == ':') &&
           (strspn(path + 1, DIGITS) == length ? length <= 3 : starts_with(path, "/255."));
}

static const char *not_a_file(const char *text)
{
    if (strstr(text, "://") || (address_length(text) && is_mask(text + address_length(text))))
        return "this list holds files; to forbid a host, list it under \"except\" in the entry "
               "that "
               "allows it";
    if (tool_is_never(text) ||
        (tool_from_name(text) != TOOL_UNKNOWN && tool_from_name(text) != TOOL_MCP))
        return "this list holds files; to forbid a tool, list it under \"never\"";
    if (strspn(text, UPPER LOWER) == 1 && starts_with(text + 1, ":/"))
        return "there are no drive letters here; start it with ~/ or // to reach outside the "
               "project";
    if (*text == '^' || (ends_with(text, "$") && !ends_with(text, "\\$") && strstr(text, ".*")))
        return "it looks like a regular expression; write a pattern as in .gitignore, such as "
               "*.pem";
    return NULL;
}

const char *pattern_problem(const char *text)
{
    AUTO_FREE char *slashed = xformat("/%s/", text + (text[0] == '!'));
    const char *brace = strchr(text, '{');

    if (strlen(text) >= PATH_MAX)
        return "it is too long";
    if (!slashed[1 + strspn(slashed + 1, "/")])
        return "it names nothing";
    if (text[0] == ' ' || (ends_with(text, " ") && !ends_with(text, "\\ ")))
        return "it starts or ends with a space; remove that, or put a backslash before it";
    if (strstr(slashed, "/../"))
        return "\"..\" cannot appear in it; start it with ~/ or // to reach outside the project";
    if (slashed[1] == '~' && slashed[2] != '/')
        return "only ~/ stands for a home folder; put a backslash before a plain ~";
    while (brace && brace > text && brace[-1] == '\\')
        brace = strchr(brace + 1, '{');
    if (brace && strchr(brace, ',') && strchr(brace, '}'))
        return "braces are not expanded; write one pattern for each choice";
    for (const char *at = text; *at; at++) {
        if (*at == '[' && !memchr(at + 1, ']', strcspn(at + 1, "/")))
            return "its [ is never closed; put a backslash before a plain [";
        if (*at == '\\' && (!*++at || !strchr("*?[]\\!#~{}$,;|( ", *at)))
            return "a backslash only goes before a special character; separate folders with /";
    }
    const char *other = not_a_file(text + (text[0] == '!'));
    return other ? other : pattern_misreading(text);
}

static bool has_variable(const char *text)
{
    for (const char *at = text; (at = strchr(at, '$')); at++)
        if (is_variable(text, at))
            return true;
    return false;
}

const char *optional_path_misreading(const char *text)
{
    if (strchr(text, '*'))
        return "this is a plain path, not a pattern; name each file, or the folder that holds them";
    if (has_variable(text))
        return "variables are not expanded; write ~/ for the home folder, or else the path itself";
    if (text[0] == '~' && text[1] && text[1] != '/')
        return "only ~/ stands for a home folder; write the whole path";
    return pattern_misreading(text) ? "write one plain path in each string" : NULL;
}

static bool has_placeholder(const char *path)
{
    for (const char *at = path; (at = strstr(at, "/:")); at++)
        if (strspn(at + 2, UPPER LOWER) && strspn(at + 2, UPPER LOWER) == strcspn(at + 2, "/"))
            return true;
    return strpbrk(path, "{}<>[]|^") || has_variable(path) || ends_with(path, "$") ||
           ends_with(path, "/...");
}

/* Whether a comma or space is followed by nothing, by a space, or by what looks like another host.
 */
static bool has_several(const char *path)
{
    for (const char *at = path; (at = strpbrk(at, ",; ")); at++) {
        AUTO_FREE char *next = xstrndup(at + 1, strcspn(at + 1, "/,; "));
        if (!at[1] || at[1] == ' ' || strchr(next, '.') != strrchr(next, '.') ||
            ends_with(next, ".com") || ends_with(next, ".org") || ends_with(next, ".net"))
            return true;
    }
    return false;
}

const char *endpoint_misreading(const char *text)
{
    const char *path = text + strcspn(text, "/"), *after = text + address_length(text);
    AUTO_FREE char *host =
        xstrndup(text, after > text ? (size_t)(after - text) : strcspn(text, ":/"));
    bool is_network = ends_with(host, ".0") || ends_with(host, "::]");

    if ((after > text && is_mask(path) && (after == path || is_network)) ||
        (strchr(host, '-') && strchr(host, '.') && !host[strspn(host, DIGITS ".-")]))
        return "a grant takes no range of addresses; list each address, or a name such as "
               "\"*.example.com\". A path of digits on one address is written with a / at its end";
    if ((equal(host, "http") || equal(host, "https")) && *path)
        return "this is a URL, where a host belongs; write only the host";
    if (equal(host, "localhost") && path == text + strlen(host) && *path && path[1] &&
        !path[1 + strspn(path + 1, DIGITS)])
        return "a port follows a colon, as in \"localhost:3000\". A path of digits is written with "
               "a "
               "/ at its end";
    if (has_placeholder(path))
        return "a path here is a plain prefix that covers all below it, without placeholders or "
               "choices; cut it before the first, or write one string for each";
    if (has_several(path))
        return "it looks like several, or has a stray space; write each as a string of its own";
    return NULL;
}

const char *server_tool_misreading(const char *text)
{
    if (strchr(text, '*'))
        return "there are no wildcards here; list each tool by its name";
    if (strchr(text, ','))
        return "it looks like several; write each as a string of its own";
    if (starts_with(text, "mcp__") && strstr(text + strlen("mcp__"), "__"))
        return "this is Claude Code's name for it; write only what follows the last __";
    return NULL;
}

const char *account_misreading(const char *text)
{
    if (strchr(text, '*'))
        return "there are no wildcards here; name a group that they are all in, under \"groups\"";
    if (strchr(text, ','))
        return "it looks like several; write each as a string of its own";
    if (*text == '%' || *text == '@')
        return "write the group's name alone, under \"groups\"";
    return NULL;
}
