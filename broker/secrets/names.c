#include "broker/secrets/names.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>

#include "broker/shared/marks.h"

bool secret_name_valid(const char *name)
{
    for (const char *at = name; *at; at++)
        if (!isalnum((unsigned char)*at) && (at == name || !strchr("._-", *at)))
            return false;
    return *name && strlen(name) <= SECRET_MAX_NAME;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

int secret_names(int state, struct list *names, struct fault *fault)
{
    AUTO_CLOSE int fd = openat(state, SECRETS_FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);

    if (!folder)
        return errno == ENOENT ? 0 : fail_errno(fault, "cannot list the secrets");
    take_fd(&fd);
    for (struct dirent *entry; (entry = readdir(folder));)
        if (secret_name_valid(entry->d_name))
            list_add(names, entry->d_name);
    closedir(folder);
    if (names->count)
        qsort(names->items, names->count, sizeof(*names->items), by_name);
    return 0;
}

int secret_check_marks(int state, struct fault *fault)
{
    AUTO_CLOSE int folder = openat(state, SECRETS_FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_LIST struct list names = {0};
    struct marks marks = {0};

    /* A command that holds the lock is writing them anew. */
    if (folder >= 0 && flock(folder, LOCK_SH | LOCK_NB) < 0)
        return 0;
    if (secret_names(state, &names, fault) < 0)
        return -1;
    AUTO_CLOSE int file = marks_open(state, false);
    bool sound = !names.count || marks_refresh(&marks, file);
    marks_free(&marks);
    return sound ? 0 : fail(fault, MARKS_PROBLEM "; " REPAIR_ADVICE);
}
