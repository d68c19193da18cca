/* `portero secret`: list, rm and repair, and the way to set. Nothing here prints a value. */
#include <inttypes.h>
#include <stdio.h>

#include "broker/policy/request.h"
#include "broker/query/spend.h"
#include "broker/secrets/change.h"
#include "broker/secrets/upkeep.h"
#include "broker/shared/money.h"
#include "proto/json_values.h"
#include "proto/text.h"
#include "tools/commands.h"
#include "tools/secrets/audit.h"
#include "tools/secrets/set.h"
#include "tools/secrets/state.h"

const char secret_usage[] =
    "Usage: portero secret set NAME --host HOST[:PORT]... [OPTION...]\n"
    "       portero secret set NAME\n"
    "       portero secret list [--json]\n"
    "       portero secret rm NAME...\n"
    "       portero secret repair\n"
    "Stores keys that a capsule uses and never sees. The value is read from stdin. The second "
    "form\n"
    "replaces a value and keeps its settings. Changes take effect in live runs.\n"
    "`repair` rebuilds damaged ledgers, and the hashes by which leak checks know the values.\n"
    "\n"
    "  --host HOST[:PORT]      where it may be sent, over TLS; *.HOST for subdomains\n"
    "  --env VARIABLE          gets a placeholder in the capsule\n"
    "  --header NAME           send it in this header, not as Authorization: Bearer\n"
    "  --user LOGIN            send it as a password: Basic authentication, or an SMTP login\n"
    "  --bare                  put no scheme before it in Authorization\n"
    "  --command COMMAND       store no value, and run this on the host when one is needed\n"
    "  --api anthropic|openai  meter the usage that this API reports\n"
    "  --price MODEL=IN,OUT[,CACHE_READ[,CACHE_WRITE]]\n"
    "                          dollars per million tokens; MODEL may end in *\n"
    "  --budget USD/day|month  refuse what could spend more\n"
    "  --allow NAME            let a field or header that Portero does not know pass a budget\n"
    "  --requests N/day|month  refuse further requests\n"
    "  --system                set, list or remove the system broker's secrets, as root\n"
    "\n"
    "Example: portero secret set anthropic --host api.anthropic.com --env ANTHROPIC_API_KEY \\\n"
    "           --api anthropic --price 'claude-*=5,25,0.5' --budget 20/day\n";

static char *host_text(const Portero__Secret__Host *host)
{
    bool brackets = strchr(host->name, ':');
    AUTO_FREE char *port = host->port ? xformat(":%u", host->port) : xstrdup("");

    return xformat("%s%s%s%s",
                   host->wildcard ? "*."
                   : brackets     ? "["
                                  : "",
                   host->name, brackets ? "]" : "", port);
}

static void add_text_field(struct buf *out, const char *name, const char *text)
{
    if (text && *text)
        json_add_text(out, name, text);
    else
        json_add_null(out, name);
}

/* The settings in the words that `secret set` takes. */
struct words {
    struct list hosts, prices;
    char budget[48], requests[48];
};

static void words_make(struct words *words, const Portero__Secret *settings)
{
    for (size_t i = 0; i < settings->n_hosts; i++)
        list_take(&words->hosts, host_text(settings->hosts[i]));
    for (size_t i = 0; i < settings->n_prices; i++) {
        const Portero__Secret__Price *price = settings->prices[i];
        list_take(&words->prices,
                  xformat("%s=%s,%s,%s,%s", price->model, money_text(price->input).text,
                          money_text(price->output).text, money_text(price->cache_read).text,
                          money_text(price->cache_write).text));
    }
    if (settings->budget)
        snprintf(words->budget, sizeof(words->budget), "%s/%s",
                 money_text(settings->budget->most).text, period_name(settings->budget->period));
    if (settings->requests)
        snprintf(words->requests, sizeof(words->requests), "%" PRIu64 "/%s",
                 settings->requests->most, period_name(settings->requests->period));
}

char *secret_terms(const Portero__Secret *settings)
{
    struct words words = {0};

    words_make(&words, settings);
    AUTO_FREE char *hosts = words_join(&words.hosts, " ");
    list_free(&words.hosts);
    list_free(&words.prices);
    return xformat("%s%s%s%s%s%s", hosts, *settings->command ? ", from a command" : "",
                   *words.budget ? ", budget " : "", words.budget,
                   *words.requests ? ", requests " : "", words.requests);
}

static void show_json(struct buf *out, const char *name, const Portero__Secret *settings,
                      const struct words *words)
{
    json_begin_object(out, NULL);
    json_add_text(out, "name", name);
    json_add_texts(out, "hosts", words->hosts.items, words->hosts.count);
    json_add_texts(out, "env", settings->variables, settings->n_variables);
    add_text_field(out, "header", *settings->header ? settings->header : "Authorization");
    add_text_field(out, "user", settings->user);
    add_text_field(out, "source", *settings->command ? "command" : "stored");
    add_text_field(out, "api", provider_name(settings->provider));
    add_text_field(out, "budget", words->budget);
    add_text_field(out, "requests", words->requests);
    json_add_texts(out, "prices", words->prices.items, words->prices.count);
    if (settings->n_allowed)
        json_add_texts(out, "allow", settings->allowed, settings->n_allowed);
    json_add_time(out, "set", settings->time_ns);
    json_end_object(out);
    buf_add_byte(out, '\n');
}

static void add_line(struct buf *out, const char *label, const char *text)
{
    if (!text || !*text)
        return;
    buf_format(out, "  %-9s ", label);
    text_escape(out, text, strlen(text));
    buf_add_byte(out, '\n');
}

/* A command is not shown, as it may hold a vault's own token. */
static void show_text(struct buf *out, const char *name, const Portero__Secret *settings,
                      const struct words *words)
{
    buf_format(out, "%s%s\n", name, *settings->command ? " (from a command)" : "");
    for (size_t i = 0; i < words->hosts.count; i++)
        add_line(out, "host", words->hosts.items[i]);
    for (size_t i = 0; i < settings->n_variables; i++)
        add_line(out, "env", settings->variables[i]);
    add_line(out, "header",
             *settings->header || *settings->user ? settings->header : "Authorization: Bearer");
    add_line(out, "user", settings->user);
    add_line(out, "api", provider_name(settings->provider));
    add_line(out, "budget", words->budget);
    add_line(out, "requests", words->requests);
    for (size_t i = 0; i < words->prices.count; i++)
        add_line(out, "price", words->prices.items[i]);
    for (size_t i = 0; i < settings->n_allowed; i++)
        add_line(out, "allow", settings->allowed[i]);
}

static int show(int state, const char *name, bool json)
{
    AUTO_SECRET struct secret secret = {0};
    AUTO_BUF struct buf out = BUF(4 * MIB);
    struct words words = {0};
    struct fault fault;

    if (secret_load(state, name, &secret, &fault) < 0) {
        complain("%s", fault.text);
        return 1;
    }
    words_make(&words, secret.settings);
    (json ? show_json : show_text)(&out, name, secret.settings, &words);
    fputs(buf_text(&out), stdout);
    list_free(&words.hosts);
    list_free(&words.prices);
    return 0;
}

static int list_secrets(bool json)
{
    AUTO_LIST struct list names = {0};
    struct fault fault;
    AUTO_CLOSE int state = state_open_existing(NULL, &fault);
    int status = 0;

    if (state < 0 ? fault.code != ENOENT : secret_names(state, &names, &fault) < 0) {
        complain("%s", fault.text);
        return 1;
    }
    if (!names.count && !json)
        complain("no secret is stored; `portero secret set --help` says how");
    for (size_t i = 0; i < names.count; i++)
        status |= show(state, names.items[i], json);
    return status;
}

static int remove_secrets(char **names)
{
    struct fault fault;
    AUTO_CLOSE int state = state_open_existing(NULL, &fault);
    int status = 0;

    if (state < 0) {
        complain("%s", fault.code == ENOENT ? "no secret is stored" : fault.text);
        return 1;
    }
    for (; *names; names++) {
        if (secret_remove(state, *names, &fault) == 0) {
            printf("Removed %s.\n", *names);
            status |= audit_done((struct audit){KIND(SECRET), "remove", *names, NULL, 0});
        } else {
            complain("%s", fault.text);
            status = 1;
        }
    }
    return status;
}

/* A damaged secret cannot be rebuilt, so it is only reported. */
static int repair_one(int state, const char *name, int *status, struct fault *fault)
{
    AUTO_SECRET struct secret secret = {0};
    enum ledger_repair done = ledger_repair(state, name, clock_wall_ns(), fault);

    if (done == REPAIR_FROM_SUMMARY)
        printf("Rebuilt the ledger of %s from its totals.\n", name);
    else if (done == REPAIR_FROM_REMAINS)
        printf("Rebuilt the ledger of %s from the entries that were whole. What the others held is "
               "lost: compare `portero spend` with the provider's figures, and lower the caps by "
               "the difference.\n",
               name);
    if (done == REPAIR_FROM_SUMMARY || done == REPAIR_FROM_REMAINS)
        *status |= audit_done((struct audit){KIND(SECRET), "repair", name, NULL, 0});
    return done == REPAIR_FAILED ? -1 : secret_load(state, name, &secret, fault);
}

static int repair_secrets(void)
{
    AUTO_LIST struct list names = {0};
    struct fault fault;
    AUTO_CLOSE int state = state_open_existing(NULL, &fault);
    AUTO_CLOSE int lock = state < 0 ? -1 : secret_lock(state, &fault);
    int status = 0;

    if (lock < 0 || secret_names(state, &names, &fault) < 0 ||
        secret_renew_marks(state, &fault) < 0) {
        complain("%s", fault.text);
        return 1;
    }
    for (size_t i = 0; i < names.count; i++) {
        if (repair_one(state, names.items[i], &status, &fault) < 0) {
            complain("%s", fault.text);
            status = 1;
        }
    }
    if (status == 0)
        puts("The secrets and their ledgers are sound.");
    return status;
}

int command_secret(int argc, char **argv)
{
    const char *verb = argc > 1 ? argv[1] : "", *last = argv[argc - 1];

    if (equal(verb, "set"))
        return secret_set(argc - 1, argv + 1);
    if (equal(last, "--help") || equal(last, "-h")) {
        fputs(secret_usage, stdout);
        return 0;
    }
    if ((equal(verb, "list") || equal(verb, "ls")) &&
        (argc == 2 || (argc == 3 && equal(last, "--json"))))
        return list_secrets(argc == 3);
    if ((equal(verb, "rm") || equal(verb, "remove")) && argc > 2)
        return remove_secrets(argv + 2);
    if (equal(verb, "repair") && argc == 2)
        return repair_secrets();
    fputs(secret_usage, stderr);
    return EXIT_USAGE;
}
