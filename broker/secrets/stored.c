#include "broker/secrets/stored.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <sodium.h>
#include <sys/file.h>

#include "broker/shared/marks.h"
#include "proto/io.h"
#include "proto/places.h"
#include "proto/wire.h"

#define MAX_FILE_SIZE (256 * KIB)

bool secret_name_valid(const char *name)
{
    for (const char *at = name; *at; at++)
        if (!isalnum((unsigned char)*at) && (at == name || !strchr("._-", *at)))
            return false;
    return *name && strlen(name) <= SECRET_MAX_NAME;
}

const char *secret_value_problem(const uint8_t *value, size_t length)
{
    if (length == 0)
        return "is empty";
    if (length > VALUE_MAX_LENGTH)
        return "is longer than 8192 bytes";
    for (size_t i = 0; i < length; i++)
        if (value[i] < ' ' || value[i] == 0x7f)
            return "holds a line break or a control character; it must be one line of UTF-8";
    return NULL;
}

static bool parse(struct secret *secret, const struct locked *file)
{
    uint32_t size;

    if (file->length < sizeof(size))
        return false;
    memcpy(&size, file->data, sizeof(size));
    size = ntohl(size);
    if (size > file->length - sizeof(size))
        return false;

    const uint8_t *settings = file->data + sizeof(size);
    secret->settings = portero__secret__unpack(NULL, size, settings);
    secret->value = locked_copy(settings + size, file->length - sizeof(size) - size);
    return secret->settings && secret->settings->id.len == SECRET_ID_SIZE &&
           (*secret->settings->command ||
            !secret_value_problem(secret->value.data, secret->value.length));
}

int secret_load(int state, const char *name, struct secret *secret, struct fault *fault)
{
    AUTO_FREE char *path = xformat(SECRETS_FOLDER "/%s", name);
    AUTO_CLOSE int fd = -1;

    *secret = (struct secret){0};
    errno = ENOENT;
    if (secret_name_valid(name))
        fd = openat(state, path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0 && errno == ENOENT) {
        fault_set(fault, ENOENT, "there is no secret \"%s\"", name);
        return -1;
    }

    off_t size = fd < 0 ? -1 : lseek(fd, 0, SEEK_END);
    AUTO_LOCKED struct locked file =
        locked_new(size < 0 || (size_t)size > MAX_FILE_SIZE ? 0 : (size_t)size + 1);
    if (size < 0 || lseek(fd, 0, SEEK_SET) < 0 || locked_read(&file, fd) < 0)
        return fail_errno(fault, "cannot read the secret \"%s\"", name);

    bool whole = parse(secret, &file);
    bool newer = secret->settings && secret->settings->v > SECRET_FORMAT;
    if (whole && !newer)
        return 0;
    secret_free(secret);
    return fail(fault, "the secret \"%s\" %s; store it again with `portero secret set`", name,
                newer ? "was stored by a newer Portero" : "is damaged");
}

void secret_free(struct secret *secret)
{
    wire_free(&secret->settings);
    locked_free(&secret->value);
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

static bool names_host(const Portero__Secret__Host *host, const char *name)
{
    if (!host->wildcard)
        return equal(host->name, name);
    return host_is_below(name, host->name);
}

bool secret_covers(const Portero__Secret *settings, const struct url *url, bool for_mail)
{
    bool usual = for_mail ? url->port == 25 || url->port == 465 || url->port == 587
                          : url->port == (url->tls ? 443 : 80);

    for (size_t i = 0; i < settings->n_hosts; i++) {
        const Portero__Secret__Host *host = settings->hosts[i];
        if (names_host(host, url->host) && (host->port ? host->port == url->port : usual))
            return true;
    }
    return false;
}

/* Only the commands that change secrets take this lock; a broker never waits for it. */
static int open_for_change(int state, struct fault *fault)
{
    AUTO_CLOSE int folder = place_open_folder(state, SECRETS_FOLDER, fault);

    if (folder < 0)
        return -1;
    if (flock(folder, LOCK_EX) < 0 || fsync(state) < 0)
        return fail_errno(fault, "cannot lock the secrets");
    return take_fd(&folder);
}

static int renew_marks(int state, struct fault *fault)
{
    AUTO_LIST struct list names = {0};
    struct marks marks;

    if (secret_names(state, &names, fault) < 0)
        return -1;
    marks_init(&marks);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_SECRET struct secret secret = {0};
        /* One damaged file must not keep the others from being changed, nor itself from going. */
        if (secret_load(state, names.items[i], &secret, fault) == 0)
            marks_add(&marks, names.items[i], secret.value.data, secret.value.length);
    }
    int result = marks_write(&marks, state, fault);
    marks_free(&marks);
    return result;
}

int secret_save(int state, const char *name, const Portero__Secret *settings,
                const struct locked *value, struct fault *fault)
{
    AUTO_CLOSE int folder = open_for_change(state, fault);
    AUTO_BUF struct buf frame = BUF(MAX_FILE_SIZE - VALUE_MAX_LENGTH);
    Portero__Secret stamped = *settings;
    uint8_t id[SECRET_ID_SIZE];

    if (folder < 0)
        return -1;
    randombytes_buf(id, sizeof(id));
    stamped.v = SECRET_FORMAT;
    stamped.id = (ProtobufCBinaryData){sizeof(id), id};
    stamped.time_ns = clock_wall_ns();
    if (!wire_pack(&frame, &stamped.base))
        return fail(fault, "the secret's settings are larger than 248 KiB");

    AUTO_LOCKED struct locked file = locked_new(frame.length + value->length);
    locked_add(&file, frame.data, frame.length);
    locked_add(&file, value->data, value->length);
    if (replace_file(folder, name, file.data, file.length, 0600) < 0)
        return fail_errno(fault, "cannot store the secret \"%s\"", name);
    return renew_marks(state, fault);
}

int secret_remove(int state, const char *name, struct fault *fault)
{
    AUTO_CLOSE int folder = open_for_change(state, fault);

    if (folder < 0)
        return -1;
    errno = ENOENT;
    if (secret_name_valid(name) && unlinkat(folder, name, 0) == 0 && fsync(folder) == 0)
        return renew_marks(state, fault);
    if (errno == ENOENT)
        return fail(fault, "there is no secret \"%s\"; `portero secret list` shows them", name);
    return fail_errno(fault, "cannot remove the secret \"%s\"", name);
}
