/* `portero spend`: what each secret has used, against its caps. */
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>

#include "broker/query/spend.h"
#include "broker/shared/money.h"
#include "proto/text.h"
#include "tools/commands.h"
#include "tools/secrets/state.h"
#include "tools/system.h"

#define ROW "%-16s %-6s %12s %12s %10s %14s %11s %11s  %.10s\n"

static const char usage[] =
    "Usage: portero spend [--json] [--store DIR | --system] [NAME]\n"
    "Shows what each secret has used in the current day or month (UTC), against its caps.\n"
    "SPENT includes RESERVED: the worst case of requests in flight, and of those whose reply\n"
    "reported no usage.\n"
    "\n"
    "  --json       one object a line\n"
    "  --store DIR  read a copy of a state folder\n"
    "  --system     show the system broker's secrets, as root\n";

struct view {
    const char *only;
    bool json;
    size_t shown;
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

static void show(void *context, const struct spending *spending)
{
    struct view *view = context;
    AUTO_BUF struct buf line = BUF(64 * KIB);

    if (view->only && !equal(view->only, spending->name))
        return;
    if (view->shown++ == 0 && !view->json)
        printf(ROW, "SECRET", "PERIOD", "SPENT", "RESERVED", "BUDGET", "REQUESTS", "TOKENS IN",
               "TOKENS OUT", "RESETS");
    if (view->json) {
        spending_json(spending, &line);
        puts(buf_text(&line));
    } else {
        show_row(spending);
    }
}

int command_spend(int argc, char **argv)
{
    static const struct option options[] = {
        {"json", 0, NULL, 'j'}, {"store", 1, NULL, 's'}, {"help", 0, NULL, 'h'}, {0}};
    struct view view = {0};
    const char *store = NULL;
    struct fault fault;
    int option;

    while ((option = getopt_long(argc, argv, "h", options, NULL)) == 'j' || option == 's') {
        view.json |= option == 'j';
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
    view.only = argv[optind];

    AUTO_CLOSE int state = state_open_existing(store, &fault);
    if (state < 0 ? fault.code != ENOENT : spending_each(state, show, &view, &fault) < 0) {
        complain("%s", fault.text);
        return 1;
    }
    if (!view.shown && view.only) {
        complain("there is no secret \"%s\"; `portero secret list` shows them", view.only);
        return 1;
    }
    if (!view.shown && !view.json)
        complain("no secret is stored; `portero secret set --help` says how");
    return 0;
}
