#include "tools/changes/ending.h"

#include <stdio.h>
#include <termios.h>

#include "tools/changes/actions.h"
#include "tools/changes/diff.h"
#include "tools/changes/settle.h"
#include "tools/changes/show.h"
#include "tools/record/common.h"

#define DAY_NS (INT64_C(86400) * 1000000000)

enum {
    PATIENCE_MS = 60 * 1000, /* for the launcher, which holds the set until it has left */
    MAX_DAYS = 36500,
};

static int expire(int changes, struct fault *fault)
{
    struct changes_bounds bounds = changes_bounds(environ);
    int64_t days = bounds.days < MAX_DAYS ? (int64_t)bounds.days : MAX_DAYS;

    return sets_expire(
        changes,
        &(struct expiry){.before_ns = clock_wall_ns() - days * DAY_NS, .most_bytes = bounds.bytes},
        fault);
}

int ending_finish(int changes, const char *id, int git_index, bool quiet)
{
    AUTO_SET struct set set = SET_CLOSED(changes);
    struct fault fault, owed = {0};

    if (set_open(&set, id, PATIENCE_MS, &fault) < 0)
        return fault.code == ENOENT ? 0 : failed(&fault);
    if (settle(&set, &(struct run_end){git_index}, &owed, &fault) < 0)
        return failed(&fault);
    if (!quiet)
        show_summary(&set);
    /* As for the run's other notices, a closed stream only means that none is wanted. */
    bool lost = ferror(stderr) && errno != EPIPE && errno != EBADF;
    if (*owed.text)
        complain("its changes are not on record yet, and a later command will add them: %s",
                 owed.text);
    return set.list->n_changes && expire(changes, &fault) < 0 ? failed(&fault) : lost;
}

/* What was typed earlier is dropped: the agent may have made the terminal type it. Returns the
 * first letter of a known answer; the end of input keeps the stage. */
static int ask(void)
{
    static const char *const answers[] = {"show", "apply", "keep", "discard"};
    char line[256];

    for (;;) {
        tcflush(STDIN_FILENO, TCIFLUSH);
        fputs("portero: [s]how, [a]pply, [k]eep for later or [d]iscard? ", stderr);
        ssize_t length = TEMP_FAILURE_RETRY(read(STDIN_FILENO, line, sizeof(line) - 1));
        if (length <= 0) {
            fputc('\n', stderr);
            return 'k';
        }
        line[length] = '\0';
        line[strcspn(line, "\r\n")] = '\0';
        for (size_t i = 0; i < COUNT(answers); i++)
            if (strncasecmp(line, answers[i], strlen(line)) == 0)
                return *line ? (uint8_t)*answers[i] : 'k';
    }
}

/* The stage is not held while the person thinks, so each answer opens it anew. */
bool ending_review(int changes, const char *id)
{
    const struct list all = {0};
    AUTO_FREE char *run = NULL;

    for (int answer = 0;; answer = ask()) {
        AUTO_SET struct set set = SET_CLOSED(changes);
        struct fault fault;

        if (answer == 'k')
            return true;
        if (set_open(&set, id, 0, &fault) < 0 || settle(&set, NULL, NULL, &fault) < 0)
            return !failed(&fault);
        if (run && (!equal(run, set.source->run) || !set_is_waiting(&set))) {
            complain("another command has changed the stage meanwhile; see `portero runs`");
            return false;
        }
        run = run ? run : xstrdup(set.source->run);
        if (answer == 'a' || answer == 'd')
            return (answer == 'a' ? action_apply(&set, &all) : action_discard(&set)) == 0;
        if (answer == 's') {
            if (diff_print(&set, &all, &fault) < 0)
                failed(&fault);
            show_list(&set, &all, false);
            fflush(stdout);
        }
    }
}
