#include "tools/secrets/login.h"

#include <sys/socket.h>
#include <sys/wait.h>

#include "broker/query/remote.h"
#include "broker/secrets/vault.h"
#include "broker/workers/proxy/header.h"
#include "proto/places.h"
#include "proto/spawn.h"
#include "tools/secrets/state.h"

enum {
    KEEP_MS = 300 * 1000, /* what a command printed */
    VAULT_HEAD = 1 + SECRET_ID_SIZE,
    ECHO_LENGTH = 8,
};

static int load_from(const char *folder, const char *name, struct secret *secret,
                     struct fault *fault)
{
    AUTO_CLOSE int state = state_open_existing(folder, fault);
    return state < 0 ? -1 : secret_load(state, name, secret, fault);
}

static int load(const char *name, struct secret *secret, struct fault *fault)
{
    int result = load_from(NULL, name, secret, fault);

    if (result < 0 && fault->code == ENOENT && remote_in_use() && geteuid() == 0) {
        result = load_from(remote_greeting()->state, name, secret, fault);
        if (result == 0 && *secret->settings->command) /* root runs nothing of that account's */
            return fail(fault, "the system broker's secret \"%s\" cannot be a command", name);
    }
    if (result < 0 && fault->code == ENOENT)
        return fail(fault,
                    "there is no secret \"%s\"; store it with `portero secret set %s --host HOST`",
                    name, name);
    return result;
}

static int run_vault(const char *name, struct secret *secret, struct fault *fault)
{
    AUTO_LOCKED struct locked answer = locked_new(VAULT_HEAD + VALUE_MAX_LENGTH + 1);
    AUTO_FREE char *path = place_role("vault");
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(fault, "cannot make a socket");
    AUTO_CLOSE int ours = ends[0];
    pid_t child = spawn(&(struct spawn){.path = path,
                                        .argv = (char *[]){path, (char *)name, NULL},
                                        .environment = environ,
                                        .fds = {-1, -1, 2, ends[1]},
                                        .fd_count = 4});
    close(ends[1]);
    int result = locked_read(&answer, ours);
    if (child > 0)
        waitpid(child, NULL, 0);
    if (result < 0 || answer.length <= VAULT_HEAD)
        return fail(fault, "the secret \"%s\" has no value: portero-vault gave no answer", name);
    if (answer.data[0] != VAULT_VALUE)
        return fail(fault, "the secret \"%s\" has no value: %s", name, answer.data + VAULT_HEAD);
    if (memcmp(answer.data + 1, secret->settings->id.data, SECRET_ID_SIZE) != 0)
        return fail(fault, "the secret \"%s\" was replaced while its command ran", name);
    locked_free(&secret->value);
    secret->value = locked_copy(answer.data + VAULT_HEAD, answer.length - VAULT_HEAD);
    return 0;
}

static bool is_still_fresh(const struct login *login, const Portero__Secret *settings)
{
    const Portero__Secret *known = login->secret.settings;

    return known && memcmp(known->id.data, settings->id.data, SECRET_ID_SIZE) == 0 &&
           clock_steady_ms() < login->fetched_ms + KEEP_MS;
}

static struct locked header_of(const struct secret *secret)
{
    Portero__Credential credential = PORTERO__CREDENTIAL__INIT;

    credential.header = secret->settings->header;
    credential.user = secret->settings->user;
    credential.value = (ProtobufCBinaryData){secret->value.length, secret->value.data};
    const char *name = *credential.header ? credential.header : "Authorization";
    AUTO_LOCKED struct locked value = header_value(&credential);
    struct locked line = locked_new(strlen(name) + 2 + value.length);

    locked_add(&line, name, strlen(name));
    locked_add(&line, ": ", 2);
    locked_add(&line, value.data, value.length);
    return line;
}

int login_read(struct login *login, struct fault *fault)
{
    AUTO_SECRET struct secret secret = {0};

    if (load(login->name, &secret, fault) < 0)
        return -1;
    if (secret.settings->budget || secret.settings->requests)
        return fail(fault,
                    "the secret \"%s\" has a cap, which only a run counts against; store one "
                    "without --budget and --requests for this",
                    login->name);
    if (*secret.settings->command) {
        if (is_still_fresh(login, secret.settings))
            return 0;
        if (run_vault(login->name, &secret, fault) < 0)
            return -1;
        login->fetched_ms = clock_steady_ms();
    }
    login_free(login);
    login->header = header_of(&secret);
    login->secret = secret;
    secret = (struct secret){0};
    return 0;
}

int login_prepare(struct login *login, const struct url *url, struct fault *fault)
{
    AUTO_FREE char *place = url_authority(url);

    if (!url->tls && !host_is_loopback(url->host))
        return fail(fault, "the secret \"%s\" would cross the network in the clear; use https://",
                    login->name);
    if (login_read(login, fault) < 0)
        return -1;
    if (!secret_covers(login->secret.settings, url, false))
        return fail(fault,
                    "the secret \"%s\" may not be sent to %s; if it should, store it with "
                    "`portero secret set %s --host %s`",
                    login->name, place, login->name, place);
    return 0;
}

/* By its last word, which leaves out a scheme such as "Bearer". */
static bool holds_start(const void *text, size_t length, const struct locked *value)
{
    const char *space = strrchr((const char *)value->data, ' ');
    const char *word = space ? space + 1 : (const char *)value->data;

    return memmem(text, length, word, strnlen(word, ECHO_LENGTH));
}

bool login_is_echoed(const struct login *login, const void *text, size_t length)
{
    return length && login->header.length &&
           (holds_start(text, length, &login->secret.value) ||
            holds_start(text, length, &login->header));
}

void login_free(struct login *login)
{
    secret_free(&login->secret);
    locked_free(&login->header);
}
