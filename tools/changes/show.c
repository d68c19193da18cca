#include "tools/changes/show.h"

#include <stdio.h>

#include "proto/json.h"
#include "proto/path.h"
#include "proto/text.h"
#include "tools/changes/guarded.h"
#include "tools/changes/plan.h"
#include "tools/record/common.h"

enum {
    SUMMARY_LINES = 5
};

static const char *const kinds[] = {"added", "modified", "deleted"};

static size_t kind_of(const Change *change)
{
    return TYPE_IS(change->before, ABSENT) ? 0 : TYPE_IS(change->after, ABSENT) ? 2 : 1;
}

static const FileState *subject_of(const Change *change)
{
    return TYPE_IS(change->after, ABSENT) ? change->before : change->after;
}

/* A folder that came or went with what it holds is no news of its own. */
static bool is_listed(Change *const *changes, size_t count, size_t index)
{
    const Change *change = changes[index];

    if (changes_same(change->before, change->after))
        return false;
    return kind_of(change) == 1 || index + 1 == count ||
           !path_below(changes[index + 1]->path, change->path);
}

/* Of the next thing that can be done with it: applying it, or taking it back. */
static bool is_in_conflict(const struct set *set, const Change *change)
{
    const FileState *from = change->applied ? change->after : change->before;
    const FileState *to = change->applied ? change->before : change->after;
    AUTO_LIST struct list strangers = {0};

    if ((!change->applied && !set_stages(set, change)) || changes_same(from, to))
        return false;
    if (TYPE_IS(from, FOLDER) && !TYPE_IS(to, FOLDER))
        plan_strangers(set, change->path, &strangers);
    return strangers.count || plan_standing(set, change, from, to, NULL) == STANDING_CONFLICT;
}

static const char *obstacle_of(const struct set *set, const Change *change)
{
    if (step_sets_mode(change))
        return NULL;
    return state_obstacle(set_stages(set, change) && !change->applied ? change->after
                                                                      : change->before);
}

void show_members(struct buf *out, const struct set *set, const Change *change, bool conflict)
{
    static const char *const types[] = {"", "file", "folder", "link", "special"};
    const char *obstacle = obstacle_of(set, change);
    size_t type = subject_of(change)->type;

    json_add_text(out, "path", set_shown_path(set, change->path));
    json_add_text(out, "change", kinds[kind_of(change)]);
    json_add_bool(out, "guarded", change->guarded);
    json_add_bool(out, "conflict", conflict);
    json_add_text(out, "type", type < COUNT(types) ? types[type] : "unknown");
    json_add_bool(out, "applied", change->applied);
    if (obstacle)
        json_add_text(out, "obstacle", obstacle);
}

static void add_json(struct buf *out, const struct set *set, const Change *change, bool conflict)
{
    json_begin_object(out, NULL);
    show_members(out, set, change, conflict);
    json_end_object(out);
}

bool show_is_listed(const struct set *set, size_t index, bool *conflict)
{
    *conflict = is_in_conflict(set, set->list->changes[index]);
    return *conflict || is_listed(set->list->changes, set->list->n_changes, index);
}

static void add_row(struct buf *out, const struct set *set, const Change *change, bool conflict)
{
    const char *obstacle = obstacle_of(set, change);
    bool staged = set_stages(set, change);

    buf_format(out, "%-8s  ", kinds[kind_of(change)]);
    add_escaped(out, wire_bytes(set_shown_path(set, change->path)));
    if (TYPE_IS(subject_of(change), FOLDER))
        buf_add_byte(out, '/');
    if (TYPE_IS(change->after, LINK)) {
        buf_add_text(out, " -> ");
        add_escaped(out, wire_bytes(change->after->target));
    }
    buf_add_text(out, change->guarded ? "  (guarded)" : "");
    buf_add_text(out, conflict ? "  (conflict)" : "");
    buf_add_text(out, change->applied != staged ? "" : staged ? "  (applied)" : "  (undone)");
    buf_add_text(out, change->held && !change->applied ? "  (waits)" : "");
    if (obstacle) {
        buf_format(out, "  (cannot be %s: ", staged && !change->applied ? "applied" : "restored");
        add_escaped(out, wire_bytes(obstacle));
        buf_add_byte(out, ')');
    }
}

void show_list(const struct set *set, const struct list *paths, bool json)
{
    const ChangeSet *list = set->list;

    for (size_t i = 0; i < list->n_changes; i++) {
        AUTO_BUF struct buf out = BUF(SIZE_MAX);
        const Change *change = list->changes[i];
        bool conflict;
        if (!paths_select(paths, change->path) || !show_is_listed(set, i, &conflict))
            continue;
        (json ? add_json : add_row)(&out, set, change, conflict);
        buf_add_byte(&out, '\n');
        if (!emit(&out))
            return;
    }
    show_gaps(set);
}

size_t show_count(struct buf *out, Change *const *changes, size_t count)
{
    size_t counts[COUNT(kinds)] = {0}, in_git = 0, total = 0;

    for (size_t i = 0; i < count; i++)
        if (is_listed(changes, count, i))
            ++*(path_in_git(changes[i]->path) ? &in_git : &counts[kind_of(changes[i])]);
    for (size_t kind = 0; kind < COUNT(kinds); total += counts[kind++])
        if (counts[kind])
            buf_format(out, "%s%zu %s", total ? ", " : "", counts[kind], kinds[kind]);
    if (in_git)
        buf_format(out, "%s%zu in .git", total ? ", " : "", in_git);
    return total + in_git;
}

void show_lines(const char *heading, const struct list *lines, size_t most)
{
    AUTO_BUF struct buf out = BUF(SIZE_MAX);

    if (!lines->count)
        return;
    for (size_t i = 0; i < lines->count && i < most; i++) {
        buf_add_text(&out, "  ");
        add_escaped(&out, wire_bytes(lines->items[i]));
        buf_add_byte(&out, '\n');
    }
    if (lines->count > most)
        buf_format(&out, "  and %zu more\n", lines->count - most);
    complain("%s", heading);
    fputs(buf_text(&out), stderr);
}

void show_gaps(const struct set *set)
{
    show_lines("the list of changes may be incomplete:",
               &(struct list){set->list->gaps, set->list->n_gaps}, SUMMARY_LINES);
}

const char *set_flag(const struct set *set)
{
    return set->source->system ? " --system" : "";
}

void show_summary(const struct set *set)
{
    AUTO_LIST struct list guarded = {0}, blocked = {0};
    AUTO_BUF struct buf counts = BUF(KIB);
    const ChangeSet *list = set->list;
    const char *run = set->source->run, *flag = set_flag(set);
    size_t total = show_count(&counts, list->changes, list->n_changes);
    bool staged = set->source->staged;

    for (size_t i = 0; i < list->n_changes; i++) {
        const Change *change = list->changes[i];
        const char *path = set_shown_path(set, change->path), *obstacle = obstacle_of(set, change);
        if (obstacle)
            list_take(&blocked, xformat("%s: %s", path, obstacle));
        if ((change->held || (staged && change->guarded)) &&
            is_listed(list->changes, list->n_changes, i))
            list_add(&guarded, path);
    }
    if (total)
        fprintf(stderr,
                "portero: %zu change%s%s (%s); see `portero diff%s %.8s`, or `portero %s%s %.8s`\n",
                total, total == 1 ? "" : "s", staged ? " staged" : "", buf_text(&counts), flag, run,
                staged ? "apply" : "undo", flag, run);
    AUTO_FREE char *held = xformat("git's changes to these have not reached the host; look, then "
                                   "name each with `portero apply%s %.8s -- PATH`:",
                                   flag, run);
    show_lines(staged ? "guarded, and applied only when named:" : held, &guarded, SUMMARY_LINES);
    show_lines(staged ? "cannot be applied:" : "cannot be restored:", &blocked, SUMMARY_LINES);
    show_gaps(set);
}
