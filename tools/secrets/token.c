/* `portero token`: a token of their own for each person who answers through the console or API. */
#include <getopt.h>
#include <pwd.h>
#include <stdio.h>

#include "broker/shared/operator_address.h"
#include "proto/json_values.h"
#include "proto/places.h"
#include "proto/surroundings.h"
#include "proto/text.h"
#include "tools/commands.h"
#include "tools/console/approvers.h"
#include "tools/secrets/audit.h"
#include "tools/secrets/state.h"
#include "tools/system.h"

static const char usage[] =
    "Usage: portero token add NAME [--account USER] [--auditor]\n"
    "       portero token list [--json]\n"
    "       portero token rm NAME\n"
    "Gives an approver a token of their own for `portero serve`, and prints it once. It sees and\n"
    "answers what waits, and stops runs; the record has NAME. Changes take effect at once.\n"
    "\n"
    "  --account USER  their account here, by name or number, if that is not NAME. Under the\n"
    "                  system broker the token cannot answer for that account's own runs\n"
    "  --auditor       it also reads every record\n"
    "  --system        the system broker's tokens, as root\n";

static int find_account(Portero__Approver *approver, const char *given, struct fault *fault)
{
    const struct passwd *account = getpwnam(given ? given : approver->name);
    uint64_t uid = account ? account->pw_uid : 0;

    if (!account && !text_to_number(given ? given : approver->name, UINT32_MAX - 1, &uid))
        return given ? fail(fault, "there is no account \"%s\"; give its name or uid", given) : 0;
    approver->has_account = true;
    approver->uid = (uint32_t)uid;
    return 0;
}

static char *terms_of(const Portero__Approver *approver)
{
    AUTO_FREE char *account = xformat(", as uid %u", approver->uid);

    return xformat("approver%s%s", approver->auditor ? " and auditor" : "",
                   approver->has_account ? account : "");
}

static bool is_name(const char *name)
{
    AUTO_BUF struct buf shown = BUF(4 * OPERATOR_MAX_NAME);

    text_escape(&shown, name, strlen(name));
    return *name && strlen(name) <= OPERATOR_MAX_NAME && equal(name, buf_text(&shown));
}

static int add(Portero__Approver *approver, const char *account, struct fault *fault)
{
    AUTO_APPROVERS struct approvers all = {0};
    AUTO_BUF struct buf token = BUF(KIB);

    if (!is_name(approver->name))
        return fail(fault, "a name is 1 to %d bytes of visible text", OPERATOR_MAX_NAME);
    AUTO_FREE char *path = find_account(approver, account, fault) < 0 ? NULL : place_state(fault);
    AUTO_CLOSE int state = path ? place_open_state(path, fault) : -1;
    if (state < 0 || approvers_list(state, &all, fault) < 0)
        return -1;
    for (size_t i = 0; i < all.count; i++)
        if (equal(all.items[i]->name, approver->name))
            return fail(fault, "%s has a token; to replace it, first use `portero token rm`",
                        approver->name);

    AUTO_FREE char *terms = terms_of(approver);
    struct audit audit = {KIND(TOKEN), "add", approver->name, terms, 0};
    if (audit_begin(&audit, fault) < 0)
        return -1;
    /* Only now, as recording looks up another account into the same memory. */
    const struct passwd *holder = approver->has_account ? getpwuid(approver->uid) : NULL;
    approver->account = holder ? holder->pw_name : "";
    if (approver_add(state, approver, &token, fault) < 0) {
        audit_failed(&audit, fault);
        return -1;
    }
    if (system_in_state_folder() && !approver->has_account)
        complain("note: %s is no account here. If they start runs, add the token with --account, "
                 "or it can answer for their own",
                 approver->name);
    puts(buf_text(&token));
    return 0;
}

static void print(const Portero__Approver *approver, bool json)
{
    AUTO_BUF struct buf line = BUF(64 * KIB);
    AUTO_FREE char *terms = terms_of(approver);

    if (!json) {
        text_escape(&line, approver->name, strlen(approver->name));
        printf("%s: %s\n", buf_text(&line), terms);
        return;
    }
    json_begin_object(&line, NULL);
    json_add_text(&line, "name", approver->name);
    if (approver->has_account)
        json_add_uint(&line, "uid", approver->uid);
    json_add_bool(&line, "auditor", approver->auditor);
    json_add_time(&line, "added", approver->time_ns);
    json_end_object(&line);
    puts(buf_text(&line));
}

static int list(bool json, struct fault *fault)
{
    AUTO_APPROVERS struct approvers all = {0};
    AUTO_CLOSE int state = state_open_existing(NULL, fault);

    if (state < 0)
        return fault->code == ENOENT ? 0 : -1;
    int result = approvers_list(state, &all, fault);
    for (size_t i = 0; i < all.count; i++)
        print(all.items[i], json);
    return result;
}

static int take_away(const char *name, struct fault *fault)
{
    AUTO_CLOSE int state = state_open_existing(NULL, fault);

    if (state < 0 || approver_remove(state, name, fault) < 0)
        return -1;
    printf("Removed the token of %s.\n", name);
    return audit_done((struct audit){KIND(TOKEN), "remove", name, NULL, 0});
}

static int misuse(bool asked_for_help)
{
    fputs(usage, asked_for_help ? stdout : stderr);
    return asked_for_help ? 0 : EXIT_USAGE;
}

int command_token(int argc, char **argv)
{
    static const struct option options[] = {
        {"account", required_argument, NULL, 'a'},
        {"auditor", no_argument, NULL, 'r'},
        {"json", no_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    Portero__Approver approver = PORTERO__APPROVER__INIT;
    const char *account = NULL;
    bool json = false;
    struct fault fault;
    int result;

    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == 'h' || option == '?')
            return misuse(option == 'h');
        account = option == 'a' ? optarg : account;
        approver.auditor |= option == 'r';
        json |= option == 'j';
    }
    const char *verb = optind < argc ? argv[optind] : "";
    bool has_terms = account || approver.auditor, has_name = argc - optind == 2;
    approver.name = argv[argc - 1];
    if (equal(verb, "add") && has_name && !json)
        result = add(&approver, account, &fault);
    else if (equal(verb, "list") && argc - optind == 1 && !has_terms)
        result = list(json, &fault);
    else if (equal(verb, "rm") && has_name && !has_terms && !json)
        result = take_away(approver.name, &fault);
    else
        return misuse(false);
    if (result < 0)
        complain("%s", fault.text);
    return result != 0;
}
