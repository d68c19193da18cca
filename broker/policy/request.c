/* Turns the arguments that an agent sent into a request. Trusts none of them. */
#include "broker/policy/request.h"

#include <limits.h>

#include "proto/path.h"

enum {
    MAX_RECIPIENTS = 100,
    MAX_ADDRESS_LENGTH = 254,
    MAX_METHOD_LENGTH = 32,
};

#define LETTERS_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

bool address_is_valid(const char *address)
{
    /* No quotes, and neither "%" nor "!", with which a relay would route it elsewhere. */
    size_t local = strspn(address, LETTERS_AND_DIGITS ".#$&'*+/=?^_`{|}~-");
    if (local == 0 || address[0] == '-' || address[local] != '@')
        return false;
    const char *domain = address + local + 1;
    return *domain && *domain != '.' && !domain[strspn(domain, LETTERS_AND_DIGITS ".-")] &&
           !ends_with(domain, ".") && strlen(address) <= MAX_ADDRESS_LENGTH;
}

bool method_is_valid(const char *method)
{
    size_t length = strspn(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-_");
    return length > 0 && length <= MAX_METHOD_LENGTH && !method[length];
}

bool program_is_shell_line(const char *program)
{
    return program[0] != '/' && strchr(program, ' ');
}

char *words_join(const struct list *words, const char *between)
{
    size_t size = 1;

    for (size_t i = 0; i < words->count; i++)
        size += strlen(words->items[i]) + strlen(between);
    char *line = xcalloc(size, 1), *end = line;
    for (size_t i = 0; i < words->count; i++)
        end = stpcpy(stpcpy(end, i ? between : ""), words->items[i]);
    return line;
}

static int parse_path(struct request *request, const char *path, const char *cwd, const char *home,
                      struct fault *fault)
{
    if (!*path)
        return fail(fault, "the path is empty");
    AUTO_FREE char *absolute = path_absolute(path, cwd, home);
    if (absolute[0] != '/')
        return fail(fault, "the working directory is not an absolute path");
    if (strlen(absolute) >= PATH_MAX)
        return fail(fault, "the path is longer than %d bytes", PATH_MAX - 1);
    request_set_path(request, path_clean(absolute), false);
    return 0;
}

static int parse_web(struct request *request, const char *method, const char *url,
                     struct fault *fault)
{
    request->method = xstrdup(method);
    if (url_parse(&request->url, url, fault) < 0)
        return -1;
    request->target = url_text(&request->url);
    if (!method_is_valid(method) || equal(method, "CONNECT"))
        return fail(fault, "\"%.40s\" is not a method such as POST, PUT or DELETE", method);
    return 0;
}

/* Cuts "address" or "Name <address>" down to the address, in place. */
static char *bare_address(char *text)
{
    char *end = text + strlen(text);

    while (end > text && end[-1] == ' ')
        *--end = '\0';
    char *angle = strchr(text, '<');
    if (!angle || end[-1] != '>')
        return text + strspn(text, " ");
    end[-1] = '\0';
    return angle + 1;
}

static int parse_mail(struct request *request, const char *to, const char *subject,
                      struct fault *fault)
{
    AUTO_FREE char *copy = xstrdup(to);

    if (strpbrk(to, "\r\n") || strpbrk(subject, "\r\n"))
        return fail(fault, "an address or a subject cannot hold a line break");
    for (char *rest = copy; rest;) {
        const char *address = bare_address(strsep(&rest, ","));
        if (!address_is_valid(address))
            return fail(fault, "\"%.100s\" is not a mail address; separate several with commas",
                        address);
        if (request->recipients.count == MAX_RECIPIENTS)
            return fail(fault, "a message takes at most %d recipients", MAX_RECIPIENTS);
        if (!list_has(&request->recipients, address))
            list_add(&request->recipients, address);
    }
    request->target = words_join(&request->recipients, ",");
    return 0;
}

static int parse_arguments(struct request *request, char *const *args, size_t count,
                           const char *cwd, const char *home, struct fault *fault)
{
    const struct tool *tool = &tool_table[request->id];

    if (count < tool->least_arguments || count > tool->most_arguments)
        return fail(fault, "%s takes %s", request->tool, tool->usage);
    switch (tool->target) {
    case TARGET_PATH:
        return parse_path(request, args[0], cwd, home, fault);
    case TARGET_URL:
        return parse_web(request, count == 1 ? "GET" : args[0], args[count - 1], fault);
    case TARGET_ADDRESS:
        if (starts_with(args[0], "unix:"))
            return parse_path(request, args[0] + strlen("unix:"), cwd, home, fault);
        if (url_parse_authority(&request->url, args[0], 0, fault) < 0)
            return -1;
        request->target = url_text(&request->url);
        return 0;
    case TARGET_RECIPIENTS:
        return parse_mail(request, args[0], args[1], fault);
    case TARGET_COMMAND:
    case TARGET_AGENT:
        return *args[0] ? 0 : fail(fault, "the program's name is empty");
    default:
        request->target = xstrdup(args[0]);
        return 0;
    }
}

void request_parse(struct request *request, const char *tool, char *const *args, size_t count,
                   const char *cwd, const char *home)
{
    struct fault fault;

    *request = (struct request){.id = tool_from_name(tool), .tool = xstrdup(tool)};
    request->args = list_copy(args, count);
    request->sealed = !(tool_table[request->id].traits & TRAIT_STREAMS);
    request->arg = tool_table[request->id].target == TARGET_RECIPIENTS && count == 2
                       ? xstrdup(args[0])
                       : words_join(&request->args, " ");
    if (request->id != TOOL_UNKNOWN &&
        parse_arguments(request, request->args.items, count, cwd, home, &fault) < 0)
        request->invalid = xstrdup(fault.text);
    if (!request->target)
        request->target = xstrdup(request->arg);
}

void request_parse_http(struct request *request, const char *method, const char *url, bool has_body)
{
    char *args[] = {(char *)method, (char *)url};

    if (has_body || !(equal(method, "GET") || equal(method, "HEAD"))) {
        request_parse(request, "web.request", args, 2, "/", NULL);
    } else {
        request_parse(request, "web.get", args + 1, 1, "/", NULL);
        free(request->method);
        request->method = xstrdup(method);
    }
    request->has_body = has_body;
}

void request_set_path(struct request *request, const char *real, bool is_folder)
{
    char *path = xstrdup(real); /* `real` may be the old path */

    free(request->path);
    free(request->target);
    request->path = path;
    request->target = request->id == TOOL_NET_CONNECT ? xformat("unix:%s", path) : xstrdup(path);
    request->is_folder = is_folder;
}

void request_free(struct request *request)
{
    free(request->tool);
    free(request->arg);
    free(request->target);
    free(request->invalid);
    free(request->path);
    free(request->method);
    list_free(&request->args);
    list_free(&request->recipients);
    url_free(&request->url);
    *request = (struct request){0};
}
