#include "tools/run/blame.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "broker/policy/guard.h"
#include "proto/path.h"
#include "proto/places.h"

#define SEPARATORS " \t\r'\"`:,;()[]<>=\033"

static bool says_missing(const char *line)
{
    static const char *const phrases[] = {"no such file", "not found", "not exist",
                                          "nonexistent",  "ENOENT",    "bad interpreter"};
    static const char *const failures[] = {"cannot",   "can't",     "could not",
                                           "couldn't", "unable to", "failed to"};
    static const char *const verbs[] = {"open", "find", "read", "load", "locate", "access"};

    for (size_t i = 0; i < COUNT(phrases); i++)
        if (strcasestr(line, phrases[i]))
            return true;
    for (size_t i = 0; i < COUNT(failures) * COUNT(verbs); i++) {
        AUTO_FREE char *phrase =
            xformat("%s %s", failures[i / COUNT(verbs)], verbs[i % COUNT(verbs)]);
        if (strcasestr(line, phrase))
            return true;
    }
    return false;
}

/* The interpreter of a script, or NULL. */
static char *interpreter_of(const char *path)
{
    AUTO_CLOSE int file = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    char head[256] = "";
    struct stat status;

    if (file < 0 || fstat(file, &status) < 0 || !S_ISREG(status.st_mode) ||
        !(status.st_mode & S_IXUSR) || read(file, head, sizeof(head) - 1) < 0 ||
        !starts_with(head, "#!"))
        return NULL;
    const char *name = head + 2 + strspn(head + 2, " \t");
    return xstrndup(name, strcspn(name, " \t\r\n"));
}

static bool is_in_scope(const Portero__Launch *launch, const char *path)
{
    const Portero__Rules *rules = launch->grant ? launch->grant->policy->agent : NULL;

    for (size_t i = 0; rules && i < rules->n_entries; i++)
        for (size_t k = 0; k < rules->entries[i]->n_scopes; k++)
            if (path_below(path, rules->entries[i]->scopes[k]->path))
                return true;
    for (size_t i = 0; rules && i < rules->n_runtime; i++)
        if (path_below(path, rules->runtime[i]->path))
            return true;
    return path_below(path, launch->cwd) || place_is_system(path);
}

static bool can_be_granted(const Portero__Launch *launch, const char *path)
{
    static const char *const own[] = {"/proc", "/sys", "/dev", "/run", "/tmp/.X11-unix"};

    for (size_t i = 0; i < COUNT(own); i++)
        if (path_below(path, own[i]))
            return false;
    return !is_in_scope(launch, path) && !guard_looks_secret(path) &&
           !path_below(launch->home, path) && !path_below(launch->cwd, path) &&
           strchr(path + 1, '/');
}

/* A link in a scope or in /usr may lead out of sight, and so may a script's first line. */
static char *missing_behind(const Portero__Launch *launch, const char *word)
{
    AUTO_FREE char *path = path_absolute(word, launch->cwd, launch->home);
    AUTO_FREE char *real = realpath(path, NULL);

    if (real && is_in_scope(launch, real)) {
        AUTO_FREE char *interpreter = interpreter_of(real);
        free(real);
        real = interpreter ? realpath(interpreter, NULL) : NULL;
    }
    return real && can_be_granted(launch, real) ? take_pointer(&real) : NULL;
}

static char *blame_line(const struct list *probed, const Portero__Launch *launch, char *line)
{
    AUTO_FREE char *found = NULL;

    /* The last one counts: a message starts with the name of the program that prints it. */
    for (char *word; (word = strsep(&line, SEPARATORS));) {
        char *path = strchr(word, '/') && !(line && starts_with(line, " line "))
                         ? missing_behind(launch, word)
                         : NULL;
        for (size_t i = probed->count; !path && strchr(word, '.') && i-- > 0;)
            if (equal(path_name(probed->items[i]), word) &&
                can_be_granted(launch, probed->items[i]))
                path = xstrdup(probed->items[i]);
        if (path) {
            free(found);
            found = path;
        }
    }
    return take_pointer(&found);
}

/* For a program that names no file: settings of the system that bear its name. */
static char *blame_namesake(const struct list *probed, const Portero__Launch *launch)
{
    const char *name = path_name(launch->argv[0]);
    AUTO_FREE char *start = xformat("/etc/%s", name);

    for (size_t i = probed->count; i-- > 0;)
        if (starts_with(probed->items[i], start) && probed->items[i][strlen(start)] &&
            strchr("/.", probed->items[i][strlen(start)]) && !ends_with(name, "sh") &&
            !starts_with(name, "python") && can_be_granted(launch, probed->items[i]))
            return xstrdup(probed->items[i]);
    return NULL;
}

char *blame_path(const struct list *probed, const Portero__Launch *launch, const char *words)
{
    AUTO_FREE char *lines = xstrdup(words);

    for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
        char *path = says_missing(line) ? blame_line(probed, launch, line) : NULL;
        if (path)
            return path;
    }
    return blame_namesake(probed, launch);
}
