/* Signatures are those of Standard Webhooks 1.0. The key stays in this process: portero-sender,
 * which parses the reply, sees only signatures. No text of a reply is shown. */
#include "tools/alerts/destination.h"

#include <inttypes.h>
#include <poll.h>
#include <sodium.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "proto/io.h"
#include "proto/path.h"
#include "proto/places.h"
#include "proto/spawn.h"

#define KEY_PREFIX "whsec_"
#define BASE64 sodium_base64_VARIANT_ORIGINAL

enum {
    LEAST_KEY = 24,
    MOST_KEY = 64,
    SENDER_GRACE_MS = 2000, /* it keeps the time itself, and can say what was slow */
};

/* Anew for each try, so that a new key needs no restart. */
static int read_key(struct delivery *webhook, struct locked *key, struct fault *fault)
{
    if (login_prepare(&webhook->login, &webhook->url, fault) < 0)
        return -1;
    const char *value = (const char *)webhook->login.secret.value.data;
    const char *encoded = starts_with(value, KEY_PREFIX) ? value + strlen(KEY_PREFIX) : "";

    *key = locked_new(MOST_KEY);
    if (sodium_base642bin(key->data, MOST_KEY, encoded, strlen(encoded), NULL, &key->length, NULL,
                          BASE64) < 0 ||
        key->length < LEAST_KEY)
        return fail(fault,
                    "the secret \"%s\" is no signing key: that is " KEY_PREFIX " and then %d to %d "
                    "bytes in base64. Make one with `echo " KEY_PREFIX
                    "$(openssl rand -base64 32)`",
                    webhook->login.name, LEAST_KEY, MOST_KEY);
    return 0;
}

static int open_webhook(struct destination *destination, const struct arguments *arguments,
                        struct fault *fault)
{
    AUTO_LOCKED struct locked key = {0};
    const char *secret = flag(arguments, "secret");
    struct url url = {0};

    if (url_parse(&url, flag(arguments, "to"), fault) < 0)
        misused(arguments, "--to: %s", fault->text);
    if (!url.tls && !host_is_loopback(url.host))
        misused(arguments, "--to: alerts would cross the network in the clear; use https://");
    if (!secret || !*secret)
        misused(arguments,
                "--to needs --secret NAME, the key that signs; store one with `portero secret set "
                "NAME --host %s`",
                url.host);
    url_free(&url);
    if (delivery_open(&destination->webhook, arguments, "Content-Type: application/json", fault) <
        0)
        return -1;
    destination->shown = destination->webhook.shown;
    return read_key(&destination->webhook, &key, fault);
}

static bool is_program(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

/* Not on the caller's PATH, which may lead into a project that an agent writes. */
static char *find_program(const char *name)
{
    char folders[] = SYSTEM_SEARCH_PATH, *rest = folders;

    if (strchr(name, '/'))
        return is_program(name) ? xstrdup(name) : NULL;
    for (const char *folder; (folder = strsep(&rest, ":"));) {
        AUTO_FREE char *path = path_join(folder, name);
        if (is_program(path))
            return take_pointer(&path);
    }
    return NULL;
}

int destination_open(struct destination *destination, const struct arguments *arguments,
                     struct fault *fault)
{
    if (!flag(arguments, "to") == !arguments->operand)
        misused(arguments, "give either --to URL or -- COMMAND");
    if (!arguments->operand)
        return open_webhook(destination, arguments, fault);
    if (flag(arguments, "secret") || flag(arguments, "cacert"))
        misused(arguments, "--secret and --cacert are for --to, and not for a command");
    destination->argv = arguments->operands;
    destination->shown = destination->program = find_program(arguments->operand);
    if (!destination->program)
        return fail(fault,
                    "\"%s\" is no program that uid %u can run. Give the path of one, or the name "
                    "of one in the system's folders, and then each argument apart: no shell reads "
                    "them",
                    arguments->operand, geteuid());
    return 0;
}

void destination_close(struct destination *destination)
{
    delivery_close(&destination->webhook);
    free(take_pointer(&destination->program));
}

static char *signature_header(const struct locked *key, const struct message *message, int64_t now)
{
    AUTO_FREE char *head = xformat("%s.%" PRId64 ".", message->id, now);
    uint8_t mac[crypto_auth_hmacsha256_BYTES];
    char text[sodium_base64_ENCODED_LEN(sizeof(mac), BASE64)];
    crypto_auth_hmacsha256_state state;

    crypto_auth_hmacsha256_init(&state, key->data, key->length);
    crypto_auth_hmacsha256_update(&state, (const uint8_t *)head, strlen(head));
    crypto_auth_hmacsha256_update(&state, message->json.data, message->json.length);
    crypto_auth_hmacsha256_final(&state, mac);
    sodium_memzero(&state, sizeof(state));
    return xformat("webhook-signature: v1,%s",
                   sodium_bin2base64(text, sizeof(text), mac, sizeof(mac), BASE64));
}

static int begin_post(struct transfer *transfer, struct destination *destination,
                      const struct message *message)
{
    struct delivery *webhook = &destination->webhook;
    Portero__Post post = PORTERO__POST__INIT;
    AUTO_FREE char *url = url_text(&webhook->url);
    AUTO_LOCKED struct locked key = {0};
    AUTO_LIST struct list headers = {0};
    int64_t now = clock_wall_ns() / 1000000000;

    if (read_key(webhook, &key, &transfer->fault) < 0)
        return -1;
    list_add(&headers, webhook->content_type);
    list_take(&headers, xformat("webhook-id: %s", message->id));
    list_take(&headers, xformat("webhook-timestamp: %" PRId64, now));
    list_take(&headers, signature_header(&key, message, now));
    post.url = url;
    post.headers = headers.items;
    post.n_headers = headers.count;
    post.body = bytes_of(&message->json);
    post.cacert = bytes_of(&webhook->cacert);
    post.seconds = destination->seconds;
    return sender_begin(&transfer->sender, &post)
               ? 0
               : fail(&transfer->fault, "portero-sender cannot be started");
}

static bool die_with_parent(void *context UNUSED)
{
    return prctl(PR_SET_PDEATHSIG, SIGKILL) == 0;
}

/* Its input is a file, as a pipe would block on a command that does not read. */
static int begin_command(struct transfer *transfer, const struct destination *destination,
                         const struct message *message)
{
    AUTO_CLOSE int input = memfd_create("alert", MFD_CLOEXEC);

    if (input < 0 || write_all(input, message->json.data, message->json.length) < 0 ||
        lseek(input, 0, SEEK_SET) < 0)
        return fail_errno(&transfer->fault, "cannot make the command's input");
    pid_t child = spawn(&(struct spawn){.path = destination->program,
                                        .argv = destination->argv,
                                        .environment = environ,
                                        .fds = {input, STDOUT_FILENO, STDERR_FILENO},
                                        .fd_count = 3,
                                        .own_session = true,
                                        .before_exec = die_with_parent});
    if (child < 0)
        return fail_errno(&transfer->fault, "cannot start the command");
    transfer->command = child;
    return 0;
}

void transfer_begin(struct transfer *transfer, struct destination *destination,
                    const struct message *message)
{
    int begun = destination->program ? begin_command(transfer, destination, message)
                                     : begin_post(transfer, destination, message);

    transfer->state = begun < 0 ? TRANSFER_FAILED : TRANSFER_RUNNING;
    transfer->retry_after = 0;
    transfer->deadline_ms = clock_steady_ms() + destination->seconds * INT64_C(1000) +
                            (destination->program ? 0 : SENDER_GRACE_MS);
}

static const char *advice_for(const Portero__Posted *posted)
{
    if (posted->status / 100 == 3)
        return "; no redirect is followed, so give --to the final URL";
    if (posted->status == 401 || posted->status == 403)
        return "; check that it has the same key, and that both clocks are right";
    return posted->is_lasting ? "; check the host's name, or name its authority with --cacert FILE"
                              : "";
}

static void end_post(struct transfer *transfer)
{
    AUTO_MESSAGE Portero__Posted *posted = sender_end(&transfer->sender);

    transfer->state = posted_is_taken(posted)   ? TRANSFER_TAKEN
                      : posted_may_pass(posted) ? TRANSFER_FAILED
                                                : TRANSFER_REFUSED;
    transfer->retry_after = posted->retry_after;
    if (posted->status)
        fault_set(&transfer->fault, 0, "it answered %u%s", posted->status, advice_for(posted));
    else
        fault_set(&transfer->fault, 0, "%s%s", posted->error, advice_for(posted));
}

static void end_command(struct transfer *transfer, int status)
{
    transfer->command = 0;
    transfer->state = status == 0 ? TRANSFER_TAKEN : TRANSFER_FAILED;
    if (WIFEXITED(status))
        fault_set(&transfer->fault, 0, "it exited with %d", WEXITSTATUS(status));
    else
        fault_set(&transfer->fault, 0, "it was ended by signal %d", WTERMSIG(status));
}

bool transfer_has_ended(struct transfer *transfer, const struct destination *destination)
{
    struct pollfd reply = {.fd = transfer->sender.socket, .events = POLLIN};
    int status;

    if (transfer->state != TRANSFER_RUNNING)
        return true;
    if (transfer->command && waitpid(transfer->command, &status, WNOHANG) > 0) {
        end_command(transfer, status);
    } else if (transfer->sender.pid && poll(&reply, 1, 0) > 0) {
        end_post(transfer);
    } else if (clock_steady_ms() >= transfer->deadline_ms) {
        transfer_stop(transfer);
        transfer->state = TRANSFER_FAILED;
        fault_set(&transfer->fault, 0, "it took over %u s, which is the --timeout",
                  destination->seconds);
    }
    return transfer->state != TRANSFER_RUNNING;
}

void transfer_stop(struct transfer *transfer)
{
    sender_stop(&transfer->sender);
    if (!transfer->command)
        return;
    kill(transfer->command, SIGKILL); /* it may not lead its group yet */
    kill(-transfer->command, SIGKILL);
    waitpid(transfer->command, NULL, 0);
    transfer->command = 0;
}
