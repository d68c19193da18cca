/* The order is always: compare with the host, record, write, record the outcome. */
#include "tools/changes/actions.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "tools/changes/backup_read.h"
#include "tools/changes/guarded.h"
#include "tools/changes/journal.h"
#include "tools/changes/plan.h"
#include "tools/changes/settle.h"
#include "tools/changes/show.h"
#include "tools/changes/unseen.h"
#include "tools/record/common.h"

enum {
    MOST_LINES = 1000
};

static int settle_aloud(struct set *set, struct fault *fault)
{
    struct fault owed = {0};
    int result = settle(set, NULL, &owed, fault);

    if (*owed.text)
        complain("this is not on record yet, and a later command will add it: %s", owed.text);
    return result;
}

static int carry_out(struct set *set, ChangePlan *plan, uint64_t since, struct fault *fault)
{
    if (journal_flush(set, fault) < 0 || set_mark_pending(set, fault) < 0 ||
        !(plan->seq = journal_list(set, plan->is_undo ? KIND(UNDO) : KIND(APPLY), plan->steps,
                                   plan->n_steps, since, fault)))
        return fail(fault, "nothing was changed, as it cannot be recorded: %s", fault->text);

    int result = writer_run(set, plan, fault);
    struct fault later;
    if (writer_was_interrupted(set) || set_reload(set, &later) < 0)
        return result;
    return settle_aloud(set, result < 0 ? &later : fault) < 0 ? -1 : result;
}

static void report(const struct set *set, const struct verdict *verdict)
{
    AUTO_BUF struct buf counts = BUF(KIB);
    const ChangePlan *plan = verdict->plan;
    const char *verb = plan->is_undo ? "undo" : "apply";
    size_t total = show_count(&counts, plan->steps, plan->n_steps);
    AUTO_FREE char *held = xformat("held back as guarded; look, then name each with `portero %s%s "
                                   "%.8s -- PATH`:",
                                   verb, set_flag(set), set->source->run);

    if (total)
        printf("%s %zu change%s of run %.8s: %s.\n", plan->is_undo ? "Undid" : "Applied", total,
               total == 1 ? "" : "s", set->source->run, buf_text(&counts));
    else
        printf("Nothing to %s.\n", verb);
    fflush(stdout);
    show_lines(held, &verdict->held, MOST_LINES);
    show_lines(plan->is_undo ? "not restored:" : "not applied:", &verdict->left, MOST_LINES);
}

static int act(struct set *set, const struct request *request, uint64_t since)
{
    AUTO_VERDICT struct verdict verdict = {0};
    struct fault fault;
    AUTO_CLOSE int lock = lock_host(set->changes, &fault);

    if (lock < 0)
        return failed(&fault);
    plan_make(set, request, &verdict);
    if (verdict.conflicts.count) {
        show_lines("nothing was changed, as these conflict with changes on the host:",
                   &verdict.conflicts, MOST_LINES);
        complain("to go on with the others, name them after --");
        return 1;
    }
    bool has_work = verdict.plan->n_steps || verdict.settled;
    if (has_work && carry_out(set, verdict.plan, since, &fault) < 0)
        return failed(&fault);
    report(set, &verdict);
    if (!request->is_undo)
        show_gaps(set);
    return !has_work && request->paths.count && (verdict.held.count || verdict.left.count);
}

int action_apply(struct set *set, const struct list *paths)
{
    if (set->source->staged || set_is_waiting(set))
        return act(set, &(struct request){.paths = *paths}, 0);
    complain("run %.8s was not staged, so its changes were made at once; see `portero run --stage`",
             set->source->run);
    return 1;
}

/* A path that the run changed and then changed back is not in the set, but may have been something
 * else in between. */
static int add_passing_paths(struct set *set, struct fault *fault)
{
    AUTO_MESSAGE ChangeSet *all = changes_new_set();
    ChangeSet *list = set->list;
    size_t known = list->n_changes;

    if (backup_read(set->folder, set->source, 1, all, fault) < 0)
        return -1;
    for (size_t i = 0; i < all->n_changes; i++) {
        const Change *change = all->changes[i];
        if (!changes_find(list->changes, known, change->path))
            changes_append(list, change->path, changes_state_copy(change->before),
                           changes_state_copy(change->before));
    }
    changes_sort(list->changes, list->n_changes);
    guarded_mark(set->source, list);
    return changes_are_sound(set->source, list->changes, list->n_changes)
               ? 0
               : fail(fault, "the log of run %s is damaged", set->source->run);
}

int action_undo(struct set *set, const struct list *paths, uint64_t since)
{
    AUTO_MESSAGE ChangeSet *then = since ? changes_new_set() : NULL;
    struct fault fault;

    if (since && set->source->staged) {
        complain("--since is for direct runs, and run %.8s was staged", set->source->run);
        return 1;
    }
    if (since) {
        int64_t time_ns = journal_time_of(set, since, &fault);
        if (time_ns < 0 || add_passing_paths(set, &fault) < 0 ||
            backup_read(set->folder, set->source, time_ns, then, &fault) < 0)
            return failed(&fault);
        changes_sort(then->changes, then->n_changes);
    }
    struct request request = {.is_undo = true, .paths = *paths, .since = then};
    ssize_t found = since ? 0 : unseen_recover(set, &fault);
    int status = 0;

    /* Giving a folder its mode back may bring further changes to light. */
    while (found >= 0 && (status = act(set, &request, since)) == 0 && !since &&
           (found = unseen_recover(set, &fault)) > 0)
        continue;
    if (found < 0)
        return failed(&fault);
    show_gaps(set);
    return status;
}

int action_discard(struct set *set)
{
    bool is_complete = set->list && equal(set->list->run, set->source->run);
    struct fault fault;

    if (is_complete ? !set_is_waiting(set) : !set->source->staged) {
        complain("run %.8s has no staged changes; `portero undo` takes back those on the host",
                 set->source->run);
        return 1;
    }
    if (set_mark_pending(set, &fault) < 0)
        return failed(&fault);
    if (mknodat(set->folder, DISCARD_FILE, S_IFREG | 0600, 0) < 0 && errno != EEXIST) {
        complain("cannot write in the state folder: %s", strerror(errno));
        return 1;
    }
    if (settle_aloud(set, &fault) < 0)
        return failed(&fault);
    printf("Discarded the staged changes of run %.8s.\n", set->source->run);
    return 0;
}
