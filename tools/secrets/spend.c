/* `portero spend`: what each secret has used, against its caps. */
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>

#include "broker/query/spend.h"
#include "broker/secrets/stored.h"
#include "broker/secrets/upkeep.h"
#include "broker/shared/money.h"
#include "proto/format.h"
#include "tools/commands.h"
#include "tools/secrets/audit.h"
#include "tools/secrets/state.h"
#include "tools/system.h"

#define ROW "%-16s %-6s %12s %12s %10s %14s %11s %11s  %.10s\n"

static const char usage[] =
    "Usage: portero spend [--json] [--store DIR | --system] [NAME]\n"
    "       portero spend --release [--system] NAME\n"
    "Shows what each secret has used in the current day or month (UTC), against its caps.\n"
    "SPENT includes RESERVED: the worst case of requests in flight, and of unsettled ones, which\n"
    "ended without reporting their usage.\n"
    "\n"
    "  --json       one object a line\n"
    "  --release    stop counting this month's unsettled requests as spent\n"
    "  --store DIR  read a copy of a state folder\n"
    "  --system     show the system broker's secrets, as root\n";

struct listing {
    const char *only;
    bool json;
    size_t shown;
    struct list notes; /* for below the table */
};

static void show_row(const struct spending *spending)
{
    const Portero__Secret *settings = spending->settings;
    AUTO_FREE char *spent = xformat("$%s", money_text(spending->totals.spent).text);
    AUTO_FREE char *reserved = xformat("$%s", money_text(spending->totals.reserved).text);
    AUTO_FREE char *budget =
        settings->budget ? xformat("$%s", money_text(settings->budget->most).text) : xstrdup("-");
    AUTO_FREE char *input = xformat("%" PRIu64, spending->totals.input);
    AUTO_FREE char *output = xformat("%" PRIu64, spending->totals.output);
    AUTO_BUF struct buf requests = BUF(128);
    AUTO_BUF struct buf resets = BUF(64);

    buf_format(&requests, "%" PRIu64, spending->requests);
    if (settings->requests)
        buf_format(&requests, " of %" PRIu64, settings->requests->most);
    if (spending->request_period != spending->period)
        buf_format(&requests, "/%s", period_name(spending->request_period));
    text_time(&resets, spending->resets_ns);

    bool priced = settings->n_prices || spending->totals.spent;
    printf(ROW, spending->name, period_name(spending->period), priced ? spent : "-",
           priced ? reserved : "-", budget, buf_text(&requests), settings->provider ? input : "-",
           settings->provider ? output : "-", buf_text(&resets));
}

static char *unsettled_note(const struct spending *spending)
{
    return xformat("%s: $%s is unsettled. If the provider did not charge it, run `portero spend%s "
                   "--release %s`.",
                   spending->name, money_text(spending->unsettled).text,
                   system_in_state_folder() ? " --system" : "", spending->name);
}

static void show(void *context, const struct spending *spending)
{
    struct listing *listing = context;
    AUTO_BUF struct buf line = BUF(64 * KIB);

    if (listing->only && !equal(listing->only, spending->name))
        return;
    if (listing->shown++ == 0 && !listing->json)
        printf(ROW, "SECRET", "PERIOD", "SPENT", "RESERVED", "BUDGET", "REQUESTS", "TOKENS IN",
               "TOKENS OUT", "RESETS");
    if (listing->json) {
        spending_json(spending, &line);
        puts(buf_text(&line));
    } else {
        show_row(spending);
        if (spending->unsettled)
            list_take(&listing->notes, unsettled_note(spending));
    }
}

static int release(int state, const char *name, struct fault *fault)
{
    AUTO_SECRET struct secret secret = {0};
    uint64_t amount;

    if (secret_load(state, name, &secret, fault) < 0)
        return -1;
    struct ledger *ledger = ledger_open(state, name, clock_wall_ns(), true, fault);
    int result = ledger ? ledger_release_unsettled(ledger, &amount, fault) : -1;
    ledger_close(ledger);
    if (result < 0)
        return -1;
    if (!amount) {
        printf("Nothing of %s is unsettled.\n", name);
        return 0;
    }
    AUTO_FREE char *dollars = xformat("$%s", money_text(amount).text);
    printf("Released %s of %s.\n", dollars, name);
    return audit_done((struct audit){KIND(SECRET), "release", name, dollars, 0});
}

int command_spend(int argc, char **argv)
{
    static const struct option options[] = {{"json", 0, NULL, 'j'},
                                            {"store", 1, NULL, 's'},
                                            {"release", 0, NULL, 'r'},
                                            {"help", 0, NULL, 'h'},
                                            {0}};
    struct listing listing = {0};
    const char *store = NULL;
    struct fault fault;
    bool releases = false;
    int option;

    while ((option = getopt_long(argc, argv, "h", options, NULL)) == 'j' || option == 's' ||
           option == 'r') {
        releases |= option == 'r';
        listing.json |= option == 'j';
        store = option == 's' ? optarg : store;
    }
    if (option != -1 || argc - optind > 1) {
        fputs(usage, option == 'h' ? stdout : stderr);
        return option == 'h' ? 0 : EXIT_USAGE;
    }
    if (store && system_in_state_folder()) {
        complain("give --store or --system, not both");
        return EXIT_USAGE;
    }
    listing.only = argv[optind];
    if (releases && (!listing.only || store || listing.json)) {
        complain("--release takes a secret's NAME, and neither --store nor --json");
        return EXIT_USAGE;
    }

    AUTO_CLOSE int state = state_open_existing(store, &fault);
    int result = state < 0  ? (fault.code == ENOENT ? 0 : -1)
                 : releases ? release(state, listing.only, &fault)
                            : spending_each(state, show, &listing, &fault);
    for (size_t i = 0; i < listing.notes.count; i++)
        printf("%s%s\n", i ? "" : "\n", listing.notes.items[i]);
    list_free(&listing.notes);
    if (result < 0) {
        complain("%s", fault.text);
        return 1;
    }
    if (releases && state >= 0)
        return result;
    if (!listing.shown && listing.only) {
        complain("there is no secret \"%s\"; `portero secret list` shows them", listing.only);
        return 1;
    }
    if (!listing.shown && !listing.json)
        complain("no secret is stored; `portero secret set --help` says how");
    return 0;
}
