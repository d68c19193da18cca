/* portero alerts: checks its settings, then sends one test or starts the notifier. */
#include <poll.h>
#include <sodium.h>

#include "proto/places.h"
#include "tools/alerts/notifier.h"
#include "tools/live/live.h"
#include "tools/record/filters.h"

#define REFUSAL_FLAGS "refused injection outcome= tool= agent= uid= via= target= source= arg="

enum {
    DEFAULT_SECONDS = 15,
    MOST_SECONDS = 3600,
    DEFAULT_TRIES = 20, /* whose pauses outlast the five minutes that a request waits by default */
    MOST_TRIES = 1000,
    DEFAULT_RATE = 60,
    MOST_RATE = 600, /* one for each look at the store */
    LOOK_MS = 10,
    NAME_BYTES = 8,
};

static const char help[] =
    "Usage: portero alerts [OPTION...] --to URL --secret NAME\n"
    "       portero alerts [OPTION...] -- COMMAND [ARGUMENT...]\n"
    "Sends an alert for each request that waits for a person, and for the refusals that you\n"
    "choose, until it is stopped. An alert holds no argument, body or excerpt unless you ask.\n\n"
    "  --to URL            POST each alert there, signed as Standard Webhooks are\n"
    "  --secret NAME       the stored secret that signs: whsec_ and then a key in base64\n"
    "  --cacert FILE       trust these certificates beside the system's\n"
    "  -- COMMAND          or run this for each, with the alert as JSON on its standard input\n"
    "  --test              send one test alert, and exit\n\n"
    "  --refused           also alert for refusals; so does each filter, and all must match:\n"
    "  --injection         those that were traced to an injection\n"
    "  --outcome OUTCOME, --tool NAME, --agent NAME, --uid N, --via WAY, --target PATH,\n"
    "  --source NAME, --arg TEXT   as in `portero log`\n"
    "  --no-approvals      leave out waiting requests\n"
    "  --detail            add the record and the request, which may hold private content\n\n"
    "  --cursor FILE       where to note which refusals were sent; by default in the state folder\n"
    "  --timeout SECONDS   for one try; 15 by default\n"
    "  --tries N           for one alert; 20 by default\n"
    "  --rate N            tries a minute, for requests and for refusals apart; 60 by default\n"
    "  --system            for the system broker's runs; root becomes its account\n";

static unsigned bounded(const struct arguments *arguments, const char *name, unsigned usual,
                        unsigned most)
{
    uint64_t number = flag_number(arguments, name);

    if (number > most)
        misused(arguments, "--%s takes at most %u", name, most);
    return number ? (unsigned)number : usual;
}

/* A stray word, such as the "test" of a mistyped --test, must not be run as the command. */
static void parse(struct arguments *arguments, int argc, char **argv)
{
    int dashes = 1;

    while (dashes < argc && !equal(argv[dashes], "--"))
        dashes++;
    arguments_parse(arguments, argc, argv,
                    REFUSAL_FLAGS " to= secret= cacert= test no-approvals detail cursor= timeout= "
                                  "tries= rate= **",
                    help);
    if (arguments->operand && (int)arguments->operand_count != argc - dashes - 1)
        misused(arguments, "unexpected argument \"%s\"; a command goes after --",
                arguments->operand);
}

/* Adds the flags that choose refusals. A filter that could never match is a mistake. */
static void read_choice(const struct arguments *arguments, struct refusals *refusals,
                        struct buf *choice)
{
    char names[] = REFUSAL_FLAGS, *rest = names;
    struct query *filter = &refusals->filter;

    for (char *name; (name = strsep(&rest, " "));) {
        bool takes_value = ends_with(name, "=");
        name[strcspn(name, "=")] = '\0';
        const char *value = flag(arguments, name);
        if (value && takes_value && !*value)
            misused(arguments, "--%s needs a value", name);
        if (value)
            buf_format(choice, " --%s=%s", name, value);
    }
    filters_parse(arguments, filter);
    if (filter->outcome && !outcome_refuses(filter->outcome))
        misused(arguments, "--outcome takes one that refuses, such as out_of_scope or forbidden");
    if (filter->tool && !message_knows_tool(filter->tool))
        misused(arguments,
                "--tool: there is no tool \"%s\"; name one, such as fs.read or mail.send",
                filter->tool);
    if (!choice->length && (flag(arguments, "no-approvals") || flag(arguments, "cursor")))
        misused(arguments, "--%s needs refusals to alert for; add --refused or a filter",
                flag(arguments, "cursor") ? "cursor" : "no-approvals");
    filter->kind = KIND(ATTEMPT);
    filter->refused = true;
    refusals->only_injections = flag(arguments, "injection");
}

/* Named after what is sent and where, so that notifiers side by side need no --cursor. */
static char *usual_cursor(const struct arguments *arguments, const char *state, const char *choice,
                          struct fault *fault)
{
    AUTO_CLOSE int folder = place_open_state(state, fault);
    AUTO_CLOSE int cursors = folder < 0 ? -1 : place_open_folder(folder, "alerts", fault);
    AUTO_BUF struct buf subject = BUF(SIZE_MAX);
    uint8_t hash[crypto_hash_sha256_BYTES];
    char name[2 * NAME_BYTES + 1];

    if (cursors < 0)
        return NULL;
    buf_format(&subject, "%s %s", choice, arguments->operand ? "--" : flag(arguments, "to"));
    for (size_t i = 0; i < arguments->operand_count; i++)
        buf_format(&subject, " %s", arguments->operands[i]);
    crypto_hash_sha256(hash, subject.data, subject.length);
    return xformat("%s/alerts/%s", state, sodium_bin2hex(name, sizeof(name), hash, NAME_BYTES));
}

static int send_test(struct destination *destination, struct fault *fault)
{
    AUTO_ALERT_MESSAGE struct message message = {0};
    struct transfer transfer = {0};

    message_of_test(&message);
    transfer_begin(&transfer, destination, &message);
    while (!transfer_has_ended(&transfer, destination))
        poll(NULL, 0, LOOK_MS);
    transfer_stop(&transfer);
    if (transfer.state != TRANSFER_TAKEN)
        return fail(fault, "cannot alert %s: %s", destination->shown, transfer.fault.text);
    complain("%s took the test alert %s", destination->shown, message.id);
    return 0;
}

/* `choice` is empty if no refusals are wanted. */
static int notify(const struct arguments *arguments, struct waiting *waiting,
                  struct refusals *refusals, const char *choice, struct fault *fault)
{
    const char *cursor = flag(arguments, "cursor"), *state = waiting->client.state_path;
    AUTO_FREE char *usual =
        *choice && !cursor ? usual_cursor(arguments, state, choice, fault) : NULL;
    bool asks = !flag(arguments, "no-approvals");
    AUTO_FREE char *greeting = xformat("alerting %s of %s", waiting->lane.destination->shown,
                                       !*choice ? "waiting requests"
                                       : asks   ? "waiting requests and refusals"
                                                : "refusals");

    cursor = cursor ? cursor : usual;
    if (*choice && !cursor)
        return -1;
    return notifier_run(
        &(struct notifier){asks ? waiting : NULL, *choice ? refusals : NULL, cursor, greeting},
        arguments, fault);
}

int command_alerts(int argc, char **argv)
{
    AUTO_BUF struct buf choice = BUF(SIZE_MAX);
    struct arguments arguments;
    struct fault fault;

    parse(&arguments, argc, argv);
    struct destination destination = {
        .seconds = bounded(&arguments, "timeout", DEFAULT_SECONDS, MOST_SECONDS)};
    struct lane lane = {.destination = &destination,
                        .rate = bounded(&arguments, "rate", DEFAULT_RATE, MOST_RATE),
                        .most_tries = bounded(&arguments, "tries", DEFAULT_TRIES, MOST_TRIES)};
    struct waiting waiting = {.lane = lane, .detail = flag(&arguments, "detail")};
    struct refusals refusals = {.lane = lane, .detail = waiting.detail};

    waiting.lane.width = LANE_MOST_AT_ONCE;
    refusals.lane.width = 1;
    read_choice(&arguments, &refusals, &choice);
    AUTO_FREE char *state = live_client(&waiting.client);
    if (!state)
        return 1;
    signal(SIGCHLD, SIG_DFL); /* if it came ignored, no command's status could be had */
    int result = destination_open(&destination, &arguments, &fault);
    if (result == 0)
        result = flag(&arguments, "test")
                     ? send_test(&destination, &fault)
                     : notify(&arguments, &waiting, &refusals, buf_text(&choice), &fault);
    waiting_free(&waiting);
    refusals_clear(&refusals);
    query_free(&refusals.filter);
    destination_close(&destination);
    return result < 0 ? failed(&fault) : 0;
}
