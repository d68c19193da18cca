/* Reading stored secrets. A file that does not parse, or fails its checksum, is never used. */
#include "broker/secrets/stored.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sodium.h>

#include "proto/places.h"
#include "proto/wire.h"

#define STORE_AGAIN "store it again, with its hosts and caps: `portero secret set %s --host HOST`"

static int open_directly(int state, const char *path, int flags)
{
    return openat(state, path, flags, 0600);
}

struct secret_files secret_files = {open_directly, place_open_folder};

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

void secret_checksum(const uint8_t *settings, size_t size, const struct locked *value, uint8_t *sum)
{
    crypto_generichash_state hash;

    crypto_generichash_init(&hash, NULL, 0, SECRET_SUM_SIZE);
    crypto_generichash_update(&hash, settings, size - SECRET_SUM_SIZE);
    if (value->length)
        crypto_generichash_update(&hash, value->data, value->length);
    crypto_generichash_final(&hash, sum, SECRET_SUM_SIZE);
    sodium_memzero(&hash, sizeof(hash));
}

static bool is_cap(const Portero__Secret__Cap *cap)
{
    return !cap || cap->period == PORTERO__SECRET__PERIOD__DAY ||
           cap->period == PORTERO__SECRET__PERIOD__MONTH;
}

/* A file from before there were checksums has only these checks. */
static bool is_plausible(const Portero__Secret *settings, const struct locked *value)
{
    return settings && !settings->base.n_unknown_fields && settings->id.len == SECRET_ID_SIZE &&
           is_cap(settings->budget) && is_cap(settings->requests) &&
           (*settings->command ? !value->length
                               : !secret_value_problem(value->data, value->length));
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
    if (!is_plausible(secret->settings, &secret->value))
        return false;

    const ProtobufCBinaryData *stored = &secret->settings->checksum;
    uint8_t sum[SECRET_SUM_SIZE];
    secret_checksum(settings, size, &secret->value, sum);
    return !stored->len || (stored->len == sizeof(sum) && !memcmp(stored->data, sum, sizeof(sum)));
}

int secret_load(int state, const char *name, struct secret *secret, struct fault *fault)
{
    AUTO_FREE char *path = xformat(SECRETS_FOLDER "/%s", name);
    AUTO_CLOSE int fd = -1;

    *secret = (struct secret){0};
    errno = ENOENT;
    if (secret_name_valid(name))
        fd = secret_files.open(state, path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0 && errno == ENOENT) {
        fault_set(fault, ENOENT, "there is no secret \"%s\"", name);
        return -1;
    }

    off_t size = fd < 0 ? -1 : lseek(fd, 0, SEEK_END);
    AUTO_LOCKED struct locked file =
        locked_new(size < 0 || (size_t)size > SECRET_MAX_FILE ? 0 : (size_t)size + 1);
    if ((size < 0 || lseek(fd, 0, SEEK_SET) < 0 || locked_read(&file, fd) < 0) && errno != EFBIG)
        return fail(fault, "cannot read the secret \"%s\": %s; " STORE_AGAIN, name, strerror(errno),
                    name);

    bool whole = parse(secret, &file);
    bool newer = secret->settings && secret->settings->v > SECRET_FORMAT;
    if (whole && !newer)
        return 0;
    secret_free(secret);
    return fail(fault, "the secret \"%s\" %s; " STORE_AGAIN, name,
                newer ? "was stored by a newer Portero" : "is damaged", name);
}

void secret_free(struct secret *secret)
{
    wire_free(&secret->settings);
    locked_free(&secret->value);
}

static bool names_host(const Portero__Secret__Host *host, const char *name)
{
    if (!host->wildcard)
        return equal(host->name, name);
    return host_is_below(name, host->name);
}

bool secret_covers(const Portero__Secret *settings, const struct url *url, bool for_login)
{
    bool usual = for_login
                     ? url->port == 25 || url->port == 465 || url->port == 587 || url->port == 5432
                     : url->port == (url->tls ? 443 : 80);

    for (size_t i = 0; i < settings->n_hosts; i++) {
        const Portero__Secret__Host *host = settings->hosts[i];
        if (names_host(host, url->host) && (host->port ? host->port == url->port : usual))
            return true;
    }
    return false;
}
