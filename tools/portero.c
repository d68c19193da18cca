/* The `portero` command: finds the subcommand and hands over. */
#include <stdio.h>

#include "proto/base.h"
#include "tools/commands.h"
#include "tools/output.h"
#include "tools/sets.h"
#include "tools/system.h"

static const struct {
    const char *name;
    command *run;
    const char *summary;
    const char *heading; /* starts a group */
} commands[] = {
    {"run", command_run, "run a command in a capsule", "Running"},
    {"check", command_check, "validate a grant, and say what it allows", NULL},
    {"import", command_import, "turn another sandbox's settings into a grant", NULL},
    {"suggest", command_suggest, "draft a grant from a run's refusals", NULL},
    {"doctor", command_doctor, "say what this host supports", NULL},
    {"approvals", command_approvals, "show and answer waiting requests", "Live runs"},
    {"approve", command_approve, "approve one waiting request", NULL},
    {"reject", command_reject, "reject one waiting request", NULL},
    {"allow", command_allow, "add a path or a host to a live run", NULL},
    {"exec", command_exec, "run a command inside a live capsule", NULL},
    {"revoke", command_revoke, "take tools from a live run", NULL},
    {"stop", command_stop, "end a live run", NULL},
    {"changes", command_changes, "list what a run changed or staged", "Changes"},
    {"diff", command_changes, "show the same as a patch", NULL},
    {"apply", command_changes, "make a stage's changes on the host", NULL},
    {"discard", command_changes, "drop a stage's changes", NULL},
    {"undo", command_changes, "take back a run's changes, or an apply", NULL},
    {"log", command_log, "query the store", "The record"},
    {"runs", command_runs, "list runs, live and finished", NULL},
    {"acta", command_acta, "print one run's attempts", NULL},
    {"trace", command_trace, "show an attempt and the content behind it", NULL},
    {"conversation", command_conversation, "show a run's turns with a model", NULL},
    {"report", command_report, "write runs as one HTML file for an auditor", NULL},
    {"key", command_key, "print the store's public key, or rotate it", NULL},
    {"checkpoint", command_checkpoint, "print the latest signed checkpoint", NULL},
    {"verify", command_verify, "check the store or a bundle", NULL},
    {"export", command_export, "write a bundle, or feed a log platform", NULL},
    {"prune", command_prune, "erase old records and keep the tree", NULL},
    {"backup", command_backup, "copy the store, its key and the secrets", NULL},
    {"restore", command_restore, "verify a backup, and put it back", NULL},
    {"secret", command_secret, "set, list and remove secrets", "Secrets"},
    {"spend", command_spend, "show spending against caps", NULL},
    {"scan", command_scan, "find secrets in a folder or its history", NULL},
    {"serve", command_serve, "serve the console and the API", "Services"},
    {"token", command_token, "give an approver a token for the console", NULL},
    {"metrics", command_metrics, "print Prometheus metrics", NULL},
    {"alerts", command_alerts, "tell a webhook or a command of requests and refusals", NULL},
    {"daemon", command_daemon, "be the system broker", NULL},
    {"health", command_health, "say whether the system broker can serve", NULL},
    {"call", command_call, "make one mediated call", "In a capsule"},
    {"with", command_with, "run a command with a granted descriptor as fd 3", NULL},
    {"tools", command_tools, "say what this run may do", NULL},
    {"mcp", command_mcp, "offer the granted tools over MCP", NULL},
};

static void usage(FILE *out)
{
    fputs(
        "Usage: portero COMMAND [ARGUMENT...]\n"
        "Runs AI agents with no authority but what a grant hands them, and records each attempt.\n",
        out);
    for (size_t i = 0; i < COUNT(commands); i++) {
        if (commands[i].heading)
            fprintf(out, "\n%s\n", commands[i].heading);
        fprintf(out, "  %-12s %s\n", commands[i].name, commands[i].summary);
    }
    fputs("\nTry: portero run -- bash      More: portero COMMAND --help\n"
          "With --system, commands for runs, the record and secrets go to the system broker.\n",
          out);
}

static int dispatch(int argc, char **argv)
{
    for (size_t i = 0; i < COUNT(commands); i++)
        if (equal(argv[0], commands[i].name))
            return commands[i].run(system_take_flag(argc, argv), argv);
    if (equal(argv[0], "help") && argc > 1)
        return dispatch(2, (char *[]){argv[1], "--help", NULL});
    if (equal(argv[0], "--help") || equal(argv[0], "-h") || equal(argv[0], "help")) {
        usage(stdout);
        return 0;
    }
    if (equal(argv[0], "--version") || equal(argv[0], "version")) {
        puts("portero " PORTERO_VERSION);
        return 0;
    }
    complain("there is no command \"%s\"; `portero --help` lists them", argv[0]);
    return EXIT_USAGE;
}

int main(int argc, char **argv)
{
    output_init();
    if (argc < 2) {
        usage(stderr);
        return EXIT_USAGE;
    }
    sets_settle();
    return dispatch(argc - 1, argv + 1);
}
