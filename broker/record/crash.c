/* LMDB follows the page numbers that it finds, so noise within its file can only show as a crash.
 * Nothing in the process is trusted after that: it says why, and exits. */
#include "broker/record/db.h"

_Thread_local const struct db *db_in_use;

static struct sigaction previous[NSIG];
static int exit_status;

static void on_crash(int number, siginfo_t *info, void *context UNUSED)
{
    if (!db_in_use) {
        sigaction(number, &previous[number], NULL); /* a faulting instruction runs again */
        if (info->si_code <= 0)
            raise(number);
        return;
    }
    const char *parts[] = {"portero: the store in ", db_in_use->path,
                           " is damaged (its pages do not hold together); " RESTORE_OR_BEGIN_ANEW
                           "\n"};
    for (size_t i = 0; i < COUNT(parts) && write(STDERR_FILENO, parts[i], strlen(parts[i])) > 0;)
        i++;
    _exit(exit_status);
}

void store_explain_crashes(int status)
{
    static const int crashes[] = {SIGBUS, SIGSEGV, SIGABRT, SIGFPE};
    const struct sigaction action = {.sa_sigaction = on_crash, .sa_flags = SA_SIGINFO};

    for (size_t i = 0; i < COUNT(crashes) && !exit_status; i++)
        sigaction(crashes[i], &action, &previous[crashes[i]]);
    exit_status = exit_status ? exit_status : status; /* a program's own comes before a reader's */
}
