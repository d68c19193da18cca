#include "capsule/bwrap.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>

#include "proto/io.h"
#include "proto/path.h"
#include "proto/places.h"

/* Links into /usr on most systems, and folders of their own on the rest. */
char *bwrap_find(const char *search_path, bool (*is_safe)(const char *path, void *context),
                 void *context, struct fault *fault)
{
    AUTO_FREE char *folders = xstrdup(search_path ? search_path : SYSTEM_SEARCH_PATH);

    for (char *rest = folders, *folder; (folder = strsep(&rest, ":"));) {
        AUTO_FREE char *path = path_join(folder, "bwrap");
        if (*folder != '/' || access(path, X_OK) < 0)
            continue;
        AUTO_FREE char *real = realpath(path, NULL), *real_folder = realpath(folder, NULL);
        if (real && real_folder &&
            (!is_safe || (is_safe(real, context) && is_safe(real_folder, context))))
            return take_pointer(&real);
    }
    fault_set(fault, 0,
              "bubblewrap (bwrap) is not on the PATH, so nothing was run. Install it: "
              "apt-get install bubblewrap");
    return NULL;
}

void bwrap_add(struct list *argv, ...)
{
    va_list words;

    va_start(words, argv);
    for (const char *word; (word = va_arg(words, const char *));)
        list_add(argv, word);
    va_end(words);
}

void bwrap_begin(struct list *argv)
{
    bwrap_add(argv, "bwrap", "--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts",
              "--unshare-cgroup-try", "--hostname", "portero", "--cap-drop", "ALL", "--clearenv",
              "--die-with-parent", "--as-pid-1", "--new-session", "--chdir", "/", "--proc", "/proc",
              "--dev", "/dev", NULL);
    for (size_t i = 0; system_folders[i]; i++) {
        char target[PATH_MAX] = "";
        if (readlink(system_folders[i], target, sizeof(target) - 1) > 0)
            bwrap_add(argv, "--symlink", target, system_folders[i], NULL);
        else if (errno == EINVAL)
            bwrap_add(argv, "--ro-bind", system_folders[i], system_folders[i], NULL);
    }
}

bool bwrap_shows_by_accident(const char *path)
{
    static const char *const programs[] = {"bin", "sbin", "lib", "include", "share", "games"};
    const char *below = path_below(path, "/usr/local");

    if (!below)
        below = path_below(path, "/usr");
    for (size_t i = 0; below && i < COUNT(programs); i++)
        if (starts_with(below, programs[i]))
            return false;
    return below && *below;
}

pid_t bwrap_spawn(const char *bwrap, struct list *argv, const char *role, int socket, int errors,
                  bool (*before_exec)(void *context), void *context, struct fault *fault)
{
    AUTO_FREE char *path = place_role(role);
    AUTO_CLOSE int program = open(path, O_PATH | O_CLOEXEC);

    if (program < 0)
        return fail_errno(fault, "Portero's installation lacks %s", path);
    AUTO_FREE char *helper_path = equal(role, "content") ? place_role("extract") : NULL;
    AUTO_CLOSE int helper = helper_path ? open(helper_path, O_PATH | O_CLOEXEC) : -1;
    if (helper_path && helper < 0)
        return fail_errno(fault, "Portero's installation lacks %s", helper_path);
    bwrap_add(argv, "--", "/proc/self/fd/4", NULL);
    pid_t child = spawn(&(struct spawn){
        .path = bwrap,
        .argv = argv->items,
        .fds = {-1, -1, errors, socket, program, helper},
        .fd_count = helper_path ? 6 : 5,
        .own_session = true,
        .before_exec = before_exec,
        .context = context,
    });
    return child >= 0 ? child : fail_errno(fault, "cannot start bwrap");
}

static bool setting_is(const char *path, const char *value)
{
    AUTO_BUF struct buf text = BUF(64);
    return read_file(AT_FDCWD, path, &text) == 0 && equal(buf_text(&text), value);
}

const char *namespaces_advice(void)
{
    if (setting_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n"))
        return "AppArmor restricts user namespaces here. Load Portero's own profile, which lifts "
               "that for Portero alone: see AppArmor in docs/install.md";
    if (setting_is("/proc/sys/kernel/unprivileged_userns_clone", "0\n"))
        return "User namespaces are switched off. As root: sysctl "
               "kernel.unprivileged_userns_clone=1";
    if (setting_is("/proc/sys/user/max_user_namespaces", "0\n"))
        return "User namespaces are switched off. As root: sysctl user.max_user_namespaces=10000";
    return "User namespaces are refused here. In a container, allow them in its seccomp profile; "
           "otherwise check sysctl user.max_user_namespaces. Capsules do not nest";
}

int bwrap_explain(const char *printed, struct fault *fault)
{
    int length = (int)strcspn(printed, "\n");
    const char *fix = "`portero doctor` says what this host lacks";

    if (strstr(printed, "Unknown option"))
        fix = "This bubblewrap is too old. Install version 0.6 or later";
    else if (strstr(printed, "mount proc"))
        fix = MASKED_PROC_ADVICE;
    else if (strstr(printed, "namespace") || strstr(printed, "uid map") ||
             strstr(printed, "RTM_NEW"))
        fix = namespaces_advice();
    return fail(fault, "the capsule did not start, so nothing was run: %.*s\n%s",
                length ? length : 32, length ? printed : "bwrap ended without a word", fix);
}
