/* The subcommands of `portero`. Each gets its own name as argv[0], answers --help on stdout, and
 * returns the exit status: 2 for a usage error. */
#pragma once

typedef int command(int argc, char **argv);

command command_run, command_doctor, command_daemon, command_serve, command_token;
command command_check, command_import, command_suggest;
command command_log, command_runs, command_acta, command_trace, command_conversation;
command command_key, command_checkpoint, command_verify, command_export, command_prune;
command command_report, command_metrics;
command command_approvals, command_approve, command_reject, command_revoke, command_stop;
command command_backup, command_restore, command_health;
command command_alerts;
command command_allow, command_exec;
command command_changes; /* also diff, apply, discard and undo */
command command_secret, command_spend, command_scan;
command command_call, command_with, command_tools, command_mcp;
