#include "broker/launcher/etc.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include "proto/io.h"
#include "proto/path.h"
#include "proto/places.h"

#define FROM_FILES "passwd: files\ngroup: files\nhosts: files"

static const char *const shared[] = {
    "alternatives",
    "bash.bashrc",
    "debian_version",
    "fonts",
    "groff",
    "inputrc",
    "java-*",
    "ld.so.cache",
    "localtime",
    "magic",
    "manpath.config",
    "mime.types",
    "os-release",
    "php",
    "profile",
    "protocols",
    "R",
    "services",
    "texmf",
    "timezone",
    "vim",
    "crypto-policies",
};

int write_public_file(int folder, const char *path, const void *bytes, size_t length)
{
    AUTO_CLOSE int fd =
        openat(folder, path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0644);
    return fd < 0 ? -1 : write_all(fd, bytes, length);
}

static int write_text(int folder, const char *path, const char *text)
{
    return write_public_file(folder, path, text, strlen(text));
}

int etc_write_hosts(int etc, const char *lines)
{
    AUTO_FREE char *text = xformat("127.0.0.1 localhost portero\n::1 ip6-localhost\n%s", lines);
    return write_text(etc, "hosts", text);
}

static int write_made_up(int etc, const struct plan *plan, const struct etc_user *user)
{
    const struct git_user *git = &plan->survey->git_user;
    AUTO_BUF struct buf config = BUF(2 * MIB);
    AUTO_FREE char *passwd = xformat("%s:x:%u:%u::%s:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
                                     user->name, user->uid, user->gid, user->home);
    AUTO_FREE char *group = xformat("%s:x:%u:\nnogroup:x:65534:\n", user->name, user->gid);
    AUTO_FREE char *ignored =
        xformat("%s\n%s", buf_text(&git->ignored), buf_text(&plan->git_hidden.ignored));

    git_write_config(&config, git);
    const char *const files[][2] = {
        {"passwd", passwd},
        {"group", group},
        {"nsswitch.conf", plan->grant->fds_only ? FROM_FILES "\n" : FROM_FILES " dns\n"},
        {"resolv.conf", "nameserver 127.0.0.1\n"},
        {"gitconfig", buf_text(&config)},
        {path_name(GIT_IGNORE_FILE), ignored},
        {"gitattributes", buf_text(&plan->git_hidden.attributes)},
    };
    for (size_t i = 0; i < COUNT(files); i++)
        if (write_text(etc, files[i][0], files[i][1]) < 0)
            return -1;
    return mkdirat(etc, "ssl", 0755) < 0 || mkdirat(etc, "ssl/certs", 0755) < 0 ||
                   symlinkat(CAPSULE_CA, etc, "ssl/certs/ca-certificates.crt") < 0 ||
                   symlinkat(CAPSULE_CA, etc, "ssl/cert.pem") < 0 ||
                   symlinkat("/proc/self/mounts", etc, "mtab") < 0
               ? -1
               : 0;
}

/* Something that is absent or cannot be mounted is left out, which only shows less. */
static void share(struct mounts *mounts, const struct plan *plan, int etc, const char *name)
{
    AUTO_FREE char *path = path_join("/etc", name);
    struct fault ignored;
    struct stat status;

    mounts_enter(mounts, mounts->host);
    AUTO_FREE char *real = realpath(path, NULL);
    if (!real || stat(real, &status) < 0 ||
        guard_path(plan->grant, path, S_ISDIR(status.st_mode)).kind == GUARD_DENY)
        return;
    if (starts_with(real, "/usr/") && symlinkat(real, etc, name) == 0)
        return;
    AUTO_CLOSE int tree = mounts_clone_host(mounts, real, true, false, &ignored);
    if (tree < 0 ||
        (S_ISDIR(status.st_mode) ? mkdirat(etc, name, 0755) : mknodat(etc, name, S_IFREG, 0)) < 0)
        return;
    AUTO_CLOSE int at = mount_locate(etc, name);
    mounts_enter(mounts, mounts->templates);
    mount_attach(tree, at);
}

static void share_matches(struct mounts *mounts, const struct plan *plan, int etc,
                          const char *pattern)
{
    mounts_enter(mounts, mounts->host);
    DIR *host = opendir("/etc");

    for (const struct dirent *entry; host && (entry = readdir(host));)
        if (entry->d_name[0] == pattern[0] && fnmatch(pattern, entry->d_name, 0) == 0)
            share(mounts, plan, etc, entry->d_name);
    if (host)
        closedir(host);
}

int etc_build(struct mounts *mounts, const struct plan *plan, const struct etc_user *user,
              struct fault *fault)
{
    AUTO_FREE char *name = xformat("etc-%u", mounts->next_name++);
    AUTO_CLOSE int etc =
        mkdirat(mounts->tmpfs, name, 0755) < 0 ? -1 : mount_locate(mounts->tmpfs, name);

    if (etc < 0 || write_made_up(etc, plan, user) < 0)
        return fail_errno(fault, "cannot make the capsule's /etc");
    for (size_t i = 0; i < COUNT(shared); i++)
        (strchr(shared[i], '*') ? share_matches : share)(mounts, plan, etc, shared[i]);
    share(mounts, plan, etc, "ssl/openssl.cnf");
    return take_fd(&etc);
}
