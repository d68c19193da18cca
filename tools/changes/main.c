/* portero-changes: the commands changes, diff, apply, discard and undo, which `portero` hands over,
 * the same for the console, and the end of a run that changed something. It has the caller's own
 * rights, and no others. */
#include <signal.h>
#include <sodium.h>
#include <sys/stat.h>

#include "proto/lockdown.h"
#include "tools/changes/actions.h"
#include "tools/changes/diff.h"
#include "tools/changes/ending.h"
#include "tools/changes/find.h"
#include "tools/changes/served.h"
#include "tools/changes/settle.h"
#include "tools/changes/show.h"
#include "tools/changes/since.h"
#include "tools/output.h"
#include "tools/record/common.h"

#define RUN_HELP "RUN is an id, its start or a stage's name; by default the last run.\n\n"
#define SYSTEM_HELP "  --system            a run of the system broker\n"

enum verb {
    CHANGES,
    DIFF,
    APPLY,
    DISCARD,
    UNDO,
};

static const struct {
    const char *name, *flags, *help;
} verbs[] = {
    [CHANGES] = {"changes", "json system *",
                 "Usage: portero changes [--json] [RUN] [-- PATH...]\n"
                 "Lists what a run changed, or what its stage would change.\n" RUN_HELP
                 "  --json              one object a line\n" SYSTEM_HELP},
    [DIFF] =
        {"diff", "system *",
         "Usage: portero diff [RUN] [-- PATH...]\n"
         "Prints a run's changes as a patch for `git apply`, without what lies in .git.\n" RUN_HELP
             SYSTEM_HELP},
    [APPLY] =
        {"apply", "system *",
         "Usage: portero apply [RUN] [-- PATH...]\n"
         "Makes a stage's changes on the host: all of them or, on a conflict, none. A guarded\n"
         "path is applied only when it is named.\n" RUN_HELP SYSTEM_HELP},
    [DISCARD] = {"discard", "system *",
                 "Usage: portero discard [RUN]\n"
                 "Drops a stage's changes for good.\n" RUN_HELP SYSTEM_HELP},
    [UNDO] =
        {"undo", "since= system *",
         "Usage: portero undo [RUN] [--since SEQ|SOURCE|HASH] [-- PATH...]\n"
         "Takes back a direct run's changes, or the last apply of a stage: all of them or, on a\n"
         "conflict, none.\n" RUN_HELP
         "  --since SEQ         only those from this record of `portero log` on\n"
         "  --since SOURCE      only those from the first attempt that this document led to on;\n"
         "                      its name as `portero trace` shows it, or its "
         "SHA-256\n" SYSTEM_HELP},
};

static int without_set(int changes, enum verb verb, const char *run)
{
    AUTO_HEADS struct set_heads heads = {0};

    complain("run %.8s has no changes: it made none, or they were discarded or have expired", run);
    set_heads_read(changes, &heads);
    if (heads.count)
        complain("the latest that has some is %.8s", heads.items[heads.count - 1].head->run);
    return verb == APPLY || verb == DISCARD;
}

static int undo(struct set *set, const struct arguments *arguments, const struct list *paths)
{
    const char *text = flag(arguments, "since");
    struct fault fault;
    uint64_t since = text ? since_find(set, text, &fault) : 0;

    if (text && !since && fault.code == EINVAL)
        misused(arguments, "%s", fault.text);
    return text && !since ? failed(&fault) : action_undo(set, paths, since);
}

static int on_set(enum verb verb, struct set *set, const struct arguments *arguments,
                  char *const *typed, size_t count)
{
    AUTO_LIST struct list paths = {0};
    struct fault fault;

    if (find_paths(set, typed, count, &paths, &fault) < 0)
        return failed(&fault);
    if (verb == APPLY)
        return action_apply(set, &paths);
    if (verb == UNDO)
        return undo(set, arguments, &paths);
    if (verb == DIFF)
        return diff_print(set, &paths, &fault) < 0 ? failed(&fault) : 0;
    show_list(set, &paths, flag(arguments, "json"));
    return 0;
}

static int run_verb(int changes, enum verb verb, int argc, char **argv)
{
    AUTO_SET struct set set = SET_CLOSED(changes);
    AUTO_FREE char *run = NULL;
    struct arguments arguments;
    struct fault fault;
    int own = 1;

    while (own < argc && !equal(argv[own], "--"))
        own++;
    size_t path_count = own < argc ? (size_t)(argc - own - 1) : 0;
    arguments_parse(&arguments, own, argv, verbs[verb].flags, verbs[verb].help);
    if (verb == DISCARD && path_count)
        misused(&arguments, "a stage is discarded as a whole; first apply the paths to keep");
    if (own < argc && !path_count && (verb == APPLY || verb == UNDO))
        misused(&arguments, "no path follows --");

    if (find_set(&set, arguments.operand, flag(&arguments, "system"), &run, &fault) < 0)
        return failed(&fault);
    if (set.folder < 0)
        return without_set(changes, verb, run);
    if (verb != CHANGES && verb != DIFF && !equal(run, set.source->run)) {
        complain("the stage of run %.8s was resumed by run %.8s; look at that one, and name it",
                 run, set.source->run);
        return 1;
    }
    if (verb == DISCARD)
        return action_discard(&set);
    if (settle(&set, NULL, NULL, &fault) < 0)
        return failed(&fault);
    if (!set.list->n_changes && !set.list->n_gaps)
        return without_set(changes, verb, run);
    return on_set(verb, &set, &arguments, argv + own + 1, path_count);
}

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "";
    uint64_t status;

    lockdown_memory(); /* it may hold the signing key */
    output_init();
    umask(077);
    if (sodium_init() < 0)
        die("cannot start libsodium");
    AUTO_CLOSE int changes = sets_open();

    for (size_t verb = 0; verb < COUNT(verbs); verb++)
        if (equal(name, verbs[verb].name)) {
            signal(SIGPIPE, SIG_DFL); /* as for every other command */
            return run_verb(changes, verb, argc - 1, argv + 1);
        }
    if (equal(name, "settle")) {
        settle_abandoned(changes);
        return 0;
    }
    if (equal(name, "serve")) {
        served_listen();
        return 0;
    }
    if (equal(name, "finish") && argc == 4)
        return ending_finish(changes, argv[2], SETS_GIT_INDEX_FD, equal(argv[3], "quiet"));
    if (equal(name, "review") && argc == 4 && text_to_number(argv[3], UINT8_MAX, &status))
        return ending_review(changes, argv[2]) || status ? (int)status : 1;
    die("this program is started by `portero`");
}
