#include "capsule/client/process.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>

enum {
    MAX_LINE = 64 * 1024 * 1024
};

/* The `portero` that was built or installed with this library, else the one on the PATH. */
static const char *find_program(char path[PATH_MAX])
{
    static const char anchor;
    Dl_info self;
    const char *slash = dladdr(&anchor, &self) ? strrchr(self.dli_fname, '/') : NULL;

    if (!slash || !starts_with(slash, "/libportero.so"))
        return "portero";
    snprintf(path, PATH_MAX, "%.*s/../bin/portero", (int)(slash - self.dli_fname), self.dli_fname);
    return access(path, X_OK) == 0 ? path : "portero";
}

static size_t count_words(const char *const *words)
{
    size_t count = 0;
    while (words && words[count])
        count++;
    return count;
}

static const char **build_argv(const char *const *const *lists, size_t count)
{
    size_t total = 0, at = 0;

    for (size_t i = 0; i < count; i++)
        total += count_words(lists[i]);
    const char **argv = calloc(total + 2, sizeof(*argv));
    if (!argv)
        return NULL;
    argv[at++] = "portero";
    for (size_t i = 0; i < count; i++)
        for (const char *const *word = lists[i]; word && *word; word++)
            argv[at++] = *word;
    return argv;
}

/* Returns 0 or an errno. Each of `fds` that is not negative lands at its own index. */
static int spawn(pid_t *pid, const char **argv, const int fds[PROCESS_STATUS_FD + 1])
{
    AUTO_FDS struct wire_fds copies = {0};
    posix_spawn_file_actions_t actions;
    char path[PATH_MAX];
    int error = posix_spawn_file_actions_init(&actions);

    if (error)
        return error;
    for (int i = 0; i <= PROCESS_STATUS_FD && !error; i++) {
        if (fds[i] < 0)
            continue;
        /* From a copy above them all, so that no move overwrites the source of another. */
        int copy = copies.fd[copies.count++] =
            fcntl(fds[i], F_DUPFD_CLOEXEC, PROCESS_STATUS_FD + 1);
        error = copy < 0 ? errno : posix_spawn_file_actions_adddup2(&actions, copy, i);
    }
    if (!error)
        error = posix_spawnp(pid, find_program(path), &actions, NULL, (char *const *)argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

int process_start(struct process *process, const char *const *const *lists, size_t count,
                  const int fds[3], int lines_at)
{
    AUTO_FREE const char **argv = build_argv(lists, count);
    int ends[2], all[] = {-1, -1, -1, -1};

    if (!argv || pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    AUTO_CLOSE int ours = ends[0], theirs = ends[1];
    if (fds)
        memcpy(all, fds, 3 * sizeof(int));
    all[lines_at] = theirs;
    if ((errno = spawn(&process->pid, argv, all)))
        return -1;
    process->lines = take_fd(&ours);
    process->unread = BUF(MAX_LINE);
    return 0;
}

const char *process_peek_line(struct process *process)
{
    while (!strchr(buf_text(&process->unread) + process->handed_out, '\n')) {
        uint8_t chunk[CLIENT_CHUNK];
        ssize_t got = client_read(process->lines, chunk, sizeof(chunk));
        if (got < 0)
            return NULL;
        if (got == 0 || !buf_add(&process->unread, chunk, (size_t)got)) {
            errno = got ? EMSGSIZE : 0;
            return NULL;
        }
    }
    return buf_text(&process->unread) + process->handed_out;
}

const char *process_next_line(struct process *process)
{
    buf_consume(&process->unread, process->handed_out);
    process->handed_out = 0;

    const char *line = process_peek_line(process);
    if (line) {
        process->handed_out = strcspn(line, "\n") + 1;
        process->unread.data[process->handed_out - 1] = 0;
    }
    return line;
}

int process_finish(struct process *process)
{
    uint8_t unwanted[4096];
    int status;
    pid_t ended;

    while (client_read(process->lines, unwanted, sizeof(unwanted)) > 0)
        continue;
    do
        ended = waitpid(process->pid, &status, 0);
    while (ended < 0 && errno == EINTR);
    process->pid = 0;
    close_fd(&process->lines);
    buf_free(&process->unread);
    if (ended < 0)
        return -1;
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}
