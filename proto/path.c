#include "proto/path.h"

char *path_absolute(const char *path, const char *cwd, const char *home)
{
    if (home && path[0] == '~' && (path[1] == '/' || path[1] == '\0'))
        return xformat("%s%s", home, path + 1);
    return path[0] == '/' ? xstrdup(path) : path_join(cwd, path);
}

char *path_clean(char *path)
{
    char *out = path;

    for (const char *in = path; *in;) {
        in += strspn(in, "/");
        size_t length = strcspn(in, "/");
        if (length == 2 && in[0] == '.' && in[1] == '.') {
            while (out > path && *--out != '/')
                continue;
        } else if (length > 1 || (length == 1 && in[0] != '.')) {
            *out++ = '/';
            memmove(out, in, length);
            out += length;
        }
        in += length;
    }
    if (out == path)
        *out++ = '/';
    *out = '\0';
    return path;
}

const char *path_below(const char *path, const char *root)
{
    size_t length = equal(root, "/") ? 0 : strlen(root);
    if (strncmp(path, root, length) != 0)
        return NULL;
    return path[length] == '/' ? path + length + 1 : path[length] ? NULL : path + length;
}

char *path_join(const char *folder, const char *name)
{
    bool bare = !*folder || !*name || ends_with(folder, "/");
    char *path = xreallocarray(NULL, strlen(folder) + strlen(name) + 2, 1),
         *end = stpcpy(path, folder);

    if (!bare)
        *end++ = '/';
    stpcpy(end, name);
    return path;
}

char *path_parent(const char *path)
{
    const char *slash = strrchr(path, '/');
    return xstrndup(path, !slash ? 0 : slash == path ? 1 : (size_t)(slash - path));
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}
