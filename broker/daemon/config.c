/* Reads the daemon's config file, which it trusts once only root can have written it. */
#include "broker/daemon/config.h"

#include <dirent.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <sys/stat.h>

#include "broker/shared/cgroups.h"
#include "broker/shared/daemon_socket.h"
#include "broker/shared/field.h"
#include "proto/io.h"
#include "proto/path.h"
#include "proto/text.h"

enum {
    MAX_LINKS = 40,
    MAX_ID = INT32_MAX,
};

/* On the way to a path, a sticky folder such as /var/tmp will do: root's entries there stay. */
static int check_step(const char *path, bool on_the_way, int links, struct fault *fault)
{
    AUTO_FREE char *parent = path_parent(path);
    char target[PATH_MAX] = "";
    struct stat status;

    if (!equal(path, "/") && check_step(parent, true, links, fault) < 0)
        return -1;
    errno = ELOOP;
    if (links > MAX_LINKS || lstat(path, &status) < 0)
        return fail_errno(fault, "cannot use %s", path);
    bool is_link = S_ISLNK(status.st_mode), sticky = on_the_way && status.st_mode & S_ISVTX;
    if (status.st_uid != 0 || (status.st_mode & 022 && !is_link && !sticky))
        return fail(fault, "%s must belong to root and be writable by nobody else", path);
    if (!is_link)
        return 0;
    if (readlink(path, target, sizeof(target) - 1) < 0)
        return fail_errno(fault, "cannot use %s", path);
    AUTO_FREE char *next = path_absolute(target, parent, NULL);
    return check_step(next, on_the_way, links + 1, fault);
}

int check_only_root_writes(const char *path, struct fault *fault)
{
    return check_step(path, false, 0, fault);
}

int check_only_root_places(const char *path, struct fault *fault)
{
    AUTO_FREE char *at = xstrdup(path);

    for (int links = 0; links <= MAX_LINKS; links++) {
        AUTO_FREE char *parent = path_parent(at);
        char target[PATH_MAX] = "";
        if (check_only_root_writes(parent, fault) < 0)
            return -1;
        if (readlink(at, target, sizeof(target) - 1) < 0)
            return 0;
        for (size_t end = strlen(target); end > 1 && target[end - 1] == '/';)
            target[--end] = '\0';
        free(at);
        at = path_absolute(target, parent, NULL);
    }
    return fail(fault, "cannot use %s: %s", path, strerror(ELOOP));
}

int check_only_root_fills(const char *folder, struct fault *fault)
{
    if (check_only_root_writes(folder, fault) < 0)
        return -1;
    DIR *listing = opendir(folder);
    int result = listing ? 0 : fail_errno(fault, "cannot list %s", folder);

    for (const struct dirent *entry; result == 0 && (entry = readdir(listing));) {
        AUTO_FREE char *path = path_join(folder, entry->d_name);
        if (!equal(entry->d_name, ".."))
            result = check_only_root_writes(path, fault);
    }
    if (listing)
        closedir(listing);
    return result;
}

static int read_path(const struct field *top, const char *key, const char *usual, char **path)
{
    struct field field = field_key(top, key);
    const char *text = field.value ? field_string(&field) : usual;

    if (!text)
        return -1;
    if (*text != '/')
        return field_fail(&field, "must be an absolute path");
    *path = path_clean(xstrdup(text));
    return 0;
}

static int read_certificates(const struct field *top, struct buf *certificates)
{
    struct field field = field_key(top, "cacert");
    AUTO_FREE char *path = NULL;

    *certificates = BUF(4 * MIB);
    if (!field.value)
        return 0;
    if (read_path(top, "cacert", NULL, &path) < 0 || check_only_root_writes(path, top->fault) < 0)
        return -1;
    if (read_file(AT_FDCWD, path, certificates) < 0)
        return field_fail(&field, "cannot read %s: %s", path, strerror(errno));
    if (!strstr(buf_text(certificates), "-----BEGIN CERTIFICATE-----"))
        return field_fail(&field, "%s holds no certificate in PEM form", path);
    return 0;
}

/* Sets *id for a number, which may be in quotes, and otherwise *name. */
static int read_name_or_id(const struct field *field, const char **name, uint64_t *id)
{
    if (json_is_number(field->value)) {
        *name = NULL;
        return field_number(field, 0, MAX_ID, id);
    }
    if (field->value && !(*name = field_string(field)))
        return -1;
    if (text_to_number(*name, MAX_ID, id))
        *name = NULL;
    return 0;
}

static int read_account(const struct field *top, struct config *config)
{
    struct field field = field_key(top, "account");
    const char *name = "portero";
    uint64_t id = 0;

    if (read_name_or_id(&field, &name, &id) < 0)
        return -1;
    const struct passwd *account = name ? getpwnam(name) : getpwuid((uid_t)id);
    if (name && !account)
        return field_fail(&field, "there is no user \"%s\"; `systemd-sysusers` makes Portero's own",
                          name);
    config->uid = account ? account->pw_uid : (uid_t)id;
    config->gid = account ? account->pw_gid : (gid_t)id;
    if (!config->uid || !config->gid)
        return field_fail(&field, "must be an account of its own, and not in root's group");
    return 0;
}

static int read_group(const struct field *top, const char *key, const char *name, gid_t *gid)
{
    struct field field = field_key(top, key);
    uint64_t id = 0;

    if (read_name_or_id(&field, &name, &id) < 0)
        return -1;
    const struct group *group = name ? getgrnam(name) : NULL;
    if (name && !group)
        return field_fail(&field,
                          "there is no group \"%s\"; `systemd-sysusers` makes Portero's own", name);
    *gid = group ? group->gr_gid : (gid_t)id;
    return 0;
}

static int read_numbers(const struct field *top, struct config *config)
{
    struct field quotas = field_key(top, "quotas");
    const struct {
        struct field field;
        uint64_t least, usual, most, *value;
    } numbers[] = {
        {field_key(top, "storeMiB"), 1, 16384, MAX_ID, &config->store_mib},
        {field_key(top, "connections"), 1, 512, 65536, &config->connections},
        {field_key(&quotas, "runs"), 1, 16, 65536, &config->quotas.runs},
        {field_key(&quotas, "queries"), 1, 8, 65536, &config->quotas.queries},
        {field_key(&quotas, "descriptors"), 1024, 8192, MIB, &config->quotas.descriptors},
        {field_key(&quotas, "processes"), 32, DAEMON_PROCESSES, MIB, &config->quotas.processes},
        {field_key(&quotas, "memoryMiB"), 1, 0, MAX_ID, &config->quotas.memory_mib},
        {field_key(&quotas, "cpuPercent"), 1, 0, MAX_CPU_PERCENT, &config->quotas.cpu_percent},
        {field_key(&quotas, "scratchMiB"), 1, 0, MAX_ID, &config->quotas.scratch_mib},
        {field_key(&quotas, "recordsPerDay"), 1, 1000000, MAX_ID, &config->quotas.records_per_day},
        {field_key(&quotas, "mibPerDay"), 1, 512, MAX_ID, &config->quotas.mib_per_day},
    };

    if (quotas.value &&
        field_check_keys(&quotas, "runs queries descriptors processes memoryMiB cpuPercent "
                                  "scratchMiB recordsPerDay mibPerDay") < 0)
        return -1;
    for (size_t i = 0; i < COUNT(numbers); i++) {
        *numbers[i].value = numbers[i].usual;
        if (numbers[i].field.value && field_number(&numbers[i].field, numbers[i].least,
                                                   numbers[i].most, numbers[i].value) < 0)
            return -1;
    }
    return 0;
}

static int read_retention(const struct field *top, struct config *config)
{
    struct field retention = field_key(top, "retention"), size = field_key(&retention, "maxMiB");

    if (retention_read(top, &config->retention) < 0)
        return -1;
    if (config->retention.max_mib >= config->store_mib)
        return field_fail(&size, "must be below storeMiB (%u), at which runs are refused",
                          (unsigned)config->store_mib);
    return 0;
}

int config_load(struct config *config, const char *path, struct fault *fault)
{
    AUTO_BUF struct buf text = BUF(64 * KIB);

    if (read_file(AT_FDCWD, path, &text) < 0)
        return fail(fault, "cannot read %s: %s. A file that holds {} takes every default", path,
                    strerror(errno));
    if (check_only_root_writes(path, fault) < 0)
        return -1;
    AUTO_DOCUMENT json_t *document = document_load(text.data, text.length, path, fault);
    struct field top = {.value = document, .key = path, .fault = fault};
    if (!document ||
        field_check_keys(&top, "socket state profiles account approvers auditors storeMiB "
                               "connections quotas cacert retention") < 0 ||
        read_path(&top, "socket", DAEMON_SOCKET, &config->socket) < 0 ||
        read_path(&top, "state", DAEMON_STATE, &config->state) < 0 ||
        read_path(&top, "profiles", DAEMON_PROFILES, &config->profiles) < 0 ||
        read_certificates(&top, &config->certificates) < 0 || read_account(&top, config) < 0 ||
        read_group(&top, "approvers", "portero-approvers", &config->approvers) < 0 ||
        read_group(&top, "auditors", "portero-auditors", &config->auditors) < 0)
        return -1;
    return read_numbers(&top, config) < 0 ? -1 : read_retention(&top, config);
}
