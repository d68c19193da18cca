#include "tools/live/save.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "broker/launcher/grant/resolve.h"
#include "broker/policy/advice.h"
#include "broker/shared/document.h"
#include "proto/io.h"
#include "proto/path.h"

#define NEW_GRANT "{\n  \"extends\": \"default\",\n  \"tools\": [\n  ]\n}\n"

int saving_begin(struct saving *saving, const char *file, struct fault *fault)
{
    AUTO_FREE char *cwd = getcwd(NULL, 0);
    AUTO_FREE char *absolute = path_absolute(file, cwd ? cwd : "/", NULL);
    struct stat status;

    *saving = (struct saving){path_resolve(absolute), BUF(GRANT_MAX_SIZE), 0644};
    AUTO_FREE char *folder = path_parent(saving->path);
    if (access(folder, W_OK) < 0)
        return fail_errno(fault, "cannot save to %s", file);
    if (lstat(saving->path, &status) < 0) {
        buf_add_text(&saving->text, NEW_GRANT);
        return 0;
    }
    saving->mode = status.st_mode & 0777;
    if (!S_ISREG(status.st_mode))
        return fail(fault, "cannot save to %s: it is not a file", file);
    return read_file(AT_FDCWD, saving->path, &saving->text) < 0
               ? fail_errno(fault, "cannot read %s", file)
               : 0;
}

/* In a valid document: the end of the string or comment that starts here, or else the next byte. */
static const char *skip(const char *at)
{
    if (starts_with(at, "//"))
        return at + strcspn(at, "\n");
    if (starts_with(at, "/*"))
        return strstr(at + 2, "*/") + 2;
    if (*at != '"')
        return at + 1;
    for (at++; *at != '"'; at++)
        at += *at == '\\';
    return at + 1;
}

/* Where the list "tools" opens or, without one, the grant itself. */
static const char *find_opening(const char *text, bool has_tools)
{
    bool at_tools = false;
    int depth = 0;

    for (const char *at = text; *at; at = skip(at)) {
        if (has_tools ? *at == '[' && depth == 1 && at_tools : *at == '{')
            return at + 1;
        if (*at == '"')
            at_tools = starts_with(at, "\"tools\"");
        depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
    }
    return NULL;
}

int saving_add(struct saving *saving, const struct request *request, struct fault *fault)
{
    const char *text = buf_text(&saving->text), *home = getenv("HOME");
    AUTO_FREE char *line = advice_entry(
        &(struct grant_site){.cwd = "/", .home = home && *home == '/' ? (char *)home : "/"},
        request);
    AUTO_DOCUMENT json_t *grant = document_load(text, saving->text.length, saving->path, fault);
    AUTO_DOCUMENT json_t *entry = line ? document_load(line, strlen(line), "", fault) : NULL;
    json_t *tools = json_object_get(grant, "tools"), *old;
    size_t index;

    if (!grant)
        return -1;
    const char *opening = tools && !json_is_array(tools) ? NULL : find_opening(text, tools);
    if (!entry || !opening)
        return fail(fault, "cannot add this to \"tools\" in %s; edit it yourself", saving->path);
    json_array_foreach (tools, index, old)
        if (json_equal(old, entry))
            return 0;

    AUTO_BUF struct buf longer = BUF(GRANT_MAX_SIZE);
    buf_add(&longer, text, (size_t)(opening - text));
    buf_format(&longer, tools ? "\n    %s%s%s" : "\n  \"tools\": [\n    %s\n  ]%s%s", line,
               (tools ? json_array_size(tools) : json_object_size(grant)) ? "," : "", opening);
    if (longer.failed)
        return fail(fault, "%s would be larger than a grant may be", saving->path);
    buf_free(&saving->text);
    saving->text = longer;
    longer = BUF(0);
    return 0;
}

int saving_finish(const struct saving *saving, struct fault *fault)
{
    AUTO_FREE char *parent = path_parent(saving->path);
    AUTO_CLOSE int folder = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);

    if (folder < 0 || replace_file(folder, path_name(saving->path), saving->text.data,
                                   saving->text.length, saving->mode) < 0)
        return fail_errno(fault, "it holds for this run, but could not be saved to %s",
                          saving->path);
    return 0;
}

void saving_free(struct saving *saving)
{
    free(saving->path);
    buf_free(&saving->text);
}
