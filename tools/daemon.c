/* portero daemon: hands over to portero-daemon, so that only that small program stays root. */
#include "broker/daemon/config.h"
#include "proto/path.h"
#include "proto/places.h"
#include "tools/record/common.h"

static const char help[] =
    "Usage: portero daemon [--config FILE] [--check]\n"
    "Is the system broker: runs agents for other users under root's profiles, and keeps the "
    "store,\n"
    "its key and the secrets in a service account. Start it as root; it stays in the foreground.\n"
    "Users reach it by adding --system to `portero run` and to the commands for runs and records.\n"
    "On SIGHUP it reads its settings again, and live runs go on.\n"
    "\n"
    "  --config FILE       by default " DAEMON_CONFIG "\n"
    "  --check             only say whether the settings are valid\n";

int command_daemon(int argc, char **argv)
{
    AUTO_FREE char *program = place_role("daemon"), *cwd = getcwd(NULL, 0);
    struct arguments arguments;

    arguments_parse(&arguments, argc, argv, "config= check", help);
    const char *named = flag(&arguments, "config");
    AUTO_FREE char *config = path_absolute(named ? named : DAEMON_CONFIG, cwd ? cwd : "/", NULL);
    execve(program, (char *[]){program, config, flag(&arguments, "check") ? "check" : NULL, NULL},
           (char *[]){NULL});
    die("cannot run %s: %s", program, strerror(errno));
}
