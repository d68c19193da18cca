#include "tools/changes/plan.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sodium.h>
#include <sys/stat.h>

#include "proto/io.h"
#include "proto/path.h"
#include "tools/changes/git_index.h"
#include "tools/changes/git_refs.h"
#include "tools/changes/guarded.h"
#include "tools/changes/host.h"

#define MAX_INDEX (256 * MIB)

/* One for each change of the set, in its order. */
struct choice {
    Change *change;
    const FileState *from, *to;
    FileState *now; /* on the host */
    bool open;      /* there is something to do */
    bool chosen, needs_step;
    struct choice *parent; /* NULL if its folder is not in the set */
};

struct planner {
    struct set *set;
    const struct request *request;
    struct verdict *verdict;
    struct choice *choices;
    size_t count;
};

bool paths_select(const struct list *paths, const char *path)
{
    for (size_t i = 0; i < paths->count; i++)
        if (path_below(path, paths->items[i]))
            return true;
    return !paths->count;
}

/* Of an index that the host has rewritten: where nothing but cached times differs, the other side's
 * index counts. */
static enum standing index_standing(const struct set *set, const char *path, const FileState *from,
                                    const FileState *to)
{
    AUTO_BUF struct buf host = BUF(MAX_INDEX), start = BUF(MAX_INDEX), end = BUF(MAX_INDEX);
    AUTO_CLOSE int fd = host_open_file(path);

    if (fd < 0 || read_all(fd, &host) < 0)
        return STANDING_CONFLICT;
    bool has_start = from && TYPE_IS(from, FILE) && set_read_object(set, from, &start) == 0;
    bool has_end = TYPE_IS(to, FILE) && set_read_object(set, to, &end) == 0;
    if (has_start && git_index_same(&host, &start))
        return STANDING_READY;
    return has_end && (git_index_same(&host, &end) || (has_start && git_index_same(&start, &end)))
               ? STANDING_DONE
               : STANDING_CONFLICT;
}

enum standing plan_standing(const struct set *set, const Change *change, const FileState *from,
                            const FileState *to, FileState **now)
{
    AUTO_MESSAGE FileState *found = host_look(change->path, from, to);
    enum standing standing = STANDING_CONFLICT;

    if (!found)
        return STANDING_CONFLICT;
    if (changes_same(found, to) ||
        (TYPE_IS(found, FOLDER) && TYPE_IS(to, FOLDER) && !TYPE_IS(from, FOLDER)))
        standing = STANDING_DONE;
    else if (!change->raced && changes_same(found, from))
        standing = STANDING_READY;
    else if (path_in_git(change->path) && equal(path_name(change->path), "index"))
        standing = index_standing(set, change->path, change->raced ? NULL : from, to);
    if (now)
        *now = take_pointer(&found);
    return standing;
}

/* Git's folders of loose objects are shared by every commit, and never in anyone's way. */
static bool holds_git_objects(const char *folder)
{
    const char *inside = path_in_git(folder);
    return inside && fnmatch("*/objects/??", inside, 0) == 0;
}

void plan_strangers(const struct set *set, const char *folder, struct list *paths)
{
    AUTO_LIST struct list names = {0};

    if (host_list(folder, &names) < 0 && !host_is_missing(errno))
        list_add(paths, folder);
    for (size_t i = 0; i < names.count && !holds_git_objects(folder); i++) {
        AUTO_FREE char *path = path_join(folder, names.items[i]);
        if (!changes_find(set->list->changes, set->list->n_changes, path))
            list_add(paths, path);
    }
}

static void note(const struct planner *planner, struct list *lines, const char *path,
                 const char *why)
{
    list_take(lines, xformat("%s%s%s", set_shown_path(planner->set, path), *why ? ": " : "", why));
}

/* A folder that merely holds a guarded path does not name it, so `apply -- .` names none. */
static bool is_named(const struct planner *planner, const struct choice *choice)
{
    for (; choice && choice->change->guarded; choice = choice->parent)
        if (list_has(&planner->request->paths, choice->change->path))
            return true;
    return false;
}

/* Such a folder is not listed, so nobody would name it, and it goes only after all that it holds.
 */
static bool goes_with_its_contents(const struct planner *planner, const struct choice *choice)
{
    size_t next = (size_t)(choice - planner->choices) + 1;

    return TYPE_IS(choice->from, FOLDER) && TYPE_IS(choice->to, ABSENT) && next < planner->count &&
           path_below(planner->set->list->changes[next]->path, choice->change->path);
}

/* Removing what a direct run made is safe, and so is taking back an apply. */
static bool is_held(const struct planner *planner, const struct choice *choice)
{
    bool is_safe = planner->request->is_undo &&
                   (set_stages(planner->set, choice->change) || TYPE_IS(choice->to, ABSENT));
    return choice->change->guarded && !is_safe && !is_named(planner, choice) &&
           !goes_with_its_contents(planner, choice);
}

static uint32_t last_step(const ChangeSet *list)
{
    uint32_t last = 0;

    for (size_t i = 0; i < list->n_changes; i++)
        if (list->changes[i]->applied && list->changes[i]->step > last)
            last = list->changes[i]->step;
    return last;
}

static void aim(const struct request *request, struct choice *choice)
{
    const Change *change = choice->change;
    const ChangeSet *since = request->since;

    choice->from = change->applied ? change->after : change->before;
    choice->to = request->is_undo ? change->before : change->after;
    choice->open =
        change->applied == request->is_undo && !changes_same(change->before, change->after);
    if (since) {
        const Change *then = changes_find(since->changes, since->n_changes, change->path);
        choice->open = then && (change->applied || changes_same(change->before, change->after));
        choice->to = then ? then->before : choice->from;
    }
}

static void choose(struct planner *planner)
{
    const struct request *request = planner->request;
    const ChangeSet *list = planner->set->list;
    uint32_t step = last_step(list);

    for (size_t i = 0; i < planner->count; i++) {
        struct choice *choice = &planner->choices[i], *above = i ? choice - 1 : NULL;
        const Change *change = choice->change = list->changes[i];
        AUTO_FREE char *folder = path_parent(change->path);

        while (above && !equal(above->change->path, folder))
            above = above->parent;
        choice->parent = above;
        aim(request, choice);
        choice->open &= request->is_undo || set_stages(planner->set, change);
        if (!choice->open || !paths_select(&request->paths, change->path) ||
            (request->is_undo && !request->paths.count && change->step != step))
            continue;
        if (is_held(planner, choice))
            note(planner, &planner->verdict->held, change->path, "");
        else
            choice->chosen = true;
    }
}

static bool is_same_but_for_mode(const struct choice *choice)
{
    return step_sets_mode(
        &(Change){.before = (FileState *)choice->from, .after = (FileState *)choice->to});
}

static void leave(struct planner *planner, struct choice *choice, const char *why)
{
    note(planner, &planner->verdict->left, choice->change->path, why);
    choice->chosen = choice->needs_step = false;
}

/* What is to exist needs the folders above it. */
static void choose_folders(struct planner *planner)
{
    for (size_t i = planner->count; i-- > 0;) {
        struct choice *choice = &planner->choices[i], *parent = choice->parent;
        const char *obstacle = state_obstacle(choice->to);

        if (choice->chosen && obstacle && !is_same_but_for_mode(choice))
            leave(planner, choice, obstacle);
        if (choice->chosen && !TYPE_IS(choice->to, ABSENT) && parent && parent->open &&
            TYPE_IS(parent->to, FOLDER) && !TYPE_IS(parent->from, FOLDER))
            parent->chosen = true;
    }
}

static bool will_be_folder(const struct choice *choice, const char *folder)
{
    struct stat status;

    if (choice && choice->needs_step)
        return TYPE_IS(choice->to, FOLDER);
    return host_status(folder, &status) == 0 && S_ISDIR(status.st_mode);
}

static void compare(struct planner *planner, struct choice *choice)
{
    struct list *conflicts = &planner->verdict->conflicts;
    const char *path = choice->change->path;
    AUTO_FREE char *folder = path_parent(path);
    enum standing standing =
        plan_standing(planner->set, choice->change, choice->from, choice->to, &choice->now);

    if (!choice->now)
        note(planner, conflicts, path, strerror(errno));
    else if (standing == STANDING_CONFLICT)
        note(planner, conflicts, path, choice->change->raced ? "changed outside the run, too" : "");
    else if (standing == STANDING_READY && !TYPE_IS(choice->to, ABSENT) &&
             !will_be_folder(choice->parent, folder))
        note(planner, conflicts, path, "its folder is gone");
    else
        choice->needs_step = standing == STANDING_READY;
}

static bool has_step(const void *context, const char *path)
{
    const struct planner *planner = context;
    size_t at = changes_position(planner->set->list->changes, planner->count, path);

    return at < planner->count && planner->choices[at].needs_step;
}

/* A branch, tag or stash of someone else's may lead to objects that the run made. An object that
 * nothing needs does no harm, and `git gc` removes it. */
static void spare_git_objects(struct planner *planner)
{
    AUTO_FREE char *judged = xstrdup("");
    bool needed = false;

    for (size_t i = 0; i < planner->count; i++) {
        struct choice *choice = &planner->choices[i];
        AUTO_FREE char *git = choice->needs_step && TYPE_IS(choice->to, ABSENT)
                                  ? git_folder_of_object(choice->change->path)
                                  : NULL;
        if (!git)
            continue;
        if (!equal(git, judged)) {
            needed = git_refs_changed(git, planner->set->source->started_ns, has_step, planner);
            if (needed)
                note(planner, &planner->verdict->left, git,
                     "its objects stay, as a ref or an index that has changed may need them");
            free(judged);
            judged = take_pointer(&git);
        }
        choice->needs_step = !needed;
    }
}

/* A folder goes only if all that it holds goes. Children have been decided before it. */
static void check_emptied(struct planner *planner, struct choice *choice)
{
    AUTO_LIST struct list names = {0}, strangers = {0};
    const struct choice *end = planner->choices + planner->count;
    const char *path = choice->change->path;
    size_t going = 0;

    plan_strangers(planner->set, path, &strangers);
    for (size_t i = 0; i < strangers.count; i++)
        note(planner, &planner->verdict->conflicts, strangers.items[i], "its folder would go");
    for (const struct choice *below = choice + 1;
         below < end && path_below(below->change->path, path); below++)
        going += below->parent == choice && below->needs_step && TYPE_IS(below->to, ABSENT);
    if (host_list(path, &names) == 0 && names.count == going)
        return;
    if (holds_git_objects(path))
        choice->needs_step = false;
    else
        leave(planner, choice, "it holds a path that stays");
}

static Change *add_step(ChangePlan *plan, const char *path, const FileState *from,
                        const FileState *to)
{
    Change *step = *APPEND(plan->steps, plan->n_steps) = xcalloc(1, sizeof(*step));

    portero__change__init(step);
    step->path = xstrdup(path);
    step->before = changes_state_copy(from);
    step->after = changes_state_copy(to);
    return step;
}

/* A read-only folder in which something changes gets a step that leaves its mode as it is, so that
 * the writer opens it up meanwhile. */
static void add_closed_folders(const struct planner *planner, ChangePlan *plan)
{
    AUTO_LIST struct list closed = {0};

    for (size_t i = 0; i < plan->n_steps; i++) {
        AUTO_FREE char *folder = path_parent(plan->steps[i]->path);
        if (!step_sets_mode(plan->steps[i]) && !changes_find(plan->steps, plan->n_steps, folder) &&
            faccessat(AT_FDCWD, folder, W_OK, AT_EACCESS) < 0 && errno == EACCES &&
            source_covers(planner->set->source, folder) && !list_has(&closed, folder))
            list_add(&closed, folder);
    }
    for (size_t i = 0; i < closed.count; i++) {
        AUTO_MESSAGE FileState *now = host_look(closed.items[i], NULL, NULL);
        if (now && TYPE_IS(now, FOLDER))
            add_step(plan, closed.items[i], now, now);
    }
    changes_sort(plan->steps, plan->n_steps);
}

static void take_choice(struct planner *planner, const struct choice *choice, uint32_t step_number)
{
    Change *change = choice->change;

    if (choice->needs_step) {
        Change *step = add_step(planner->verdict->plan, change->path, choice->now, choice->to);
        step->guarded = change->guarded;
        if (TYPE_IS(step->after, FILE) && step->after->mode & (S_ISUID | S_ISGID)) {
            step->after->mode &= ~(uint32_t)(S_ISUID | S_ISGID);
            complain("%s comes back without its set-id bit",
                     set_shown_path(planner->set, change->path));
        }
    } else {
        planner->verdict->settled++;
    }
    change->raced = false;
    if (!planner->request->is_undo) {
        if (!choice->needs_step) /* it was not this apply's doing, so an undo must leave it */
            state_replace(&change->before, change->after);
        change->applied = true;
        change->step = step_number;
    } else if ((change->applied =
                    choice->to != change->before && !changes_same(choice->to, change->before))) {
        state_replace(&change->after, choice->to);
    }
}

static char *new_token(void)
{
    uint8_t random[6];
    char hex[2 * sizeof(random) + 1];

    randombytes_buf(random, sizeof(random));
    return xstrdup(sodium_bin2hex(hex, sizeof(hex), random, sizeof(random)));
}

void plan_make(struct set *set, const struct request *request, struct verdict *verdict)
{
    size_t count = set->list->n_changes;
    AUTO_FREE struct choice *choices = xcalloc(count + 1, sizeof(*choices));
    struct planner planner = {set, request, verdict, choices, count};
    uint32_t step_number = last_step(set->list) + 1;

    verdict->plan = xcalloc(1, sizeof(*verdict->plan));
    portero__change_plan__init(verdict->plan);
    verdict->plan->token = new_token();
    verdict->plan->is_undo = request->is_undo;

    choose(&planner);
    choose_folders(&planner);
    for (size_t i = 0; i < count; i++)
        if (choices[i].chosen)
            compare(&planner, &choices[i]);
    spare_git_objects(&planner);
    for (size_t i = count; i-- > 0;)
        if (choices[i].needs_step && TYPE_IS(choices[i].now, FOLDER) &&
            !TYPE_IS(choices[i].to, FOLDER))
            check_emptied(&planner, &choices[i]);
    for (size_t i = 0; i < count; i++) {
        if (choices[i].chosen && !verdict->conflicts.count)
            take_choice(&planner, &choices[i], step_number);
        wire_free(&choices[i].now);
    }
    add_closed_folders(&planner, verdict->plan);
}

void verdict_free(struct verdict *verdict)
{
    wire_free(&verdict->plan);
    list_free(&verdict->conflicts);
    list_free(&verdict->held);
    list_free(&verdict->left);
}
