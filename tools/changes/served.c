/* The console is shown a set with its hash, and names that hash to act. It is compared under the
 * set's lock, which is held until the act is done. Changes are named by their place in the set, so
 * no path comes from a browser. */
#include "tools/changes/served.h"

#include <signal.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/mman.h>

#include "proto/blob.h"
#include "proto/io.h"
#include "proto/json_values.h"
#include "proto/path.h"
#include "proto/text.h"
#include "tools/changes/actions.h"
#include "tools/changes/diff.h"
#include "tools/changes/find.h"
#include "tools/changes/guarded.h"
#include "tools/changes/settle.h"
#include "tools/changes/show.h"
#include "tools/console/serve.h"

enum {
    MAX_LISTED = 50000,
    MAX_PATCHES = 200,          /* in a listing; any other is asked for by itself */
    SHORT_FILE = 256 * 1024,    /* the same for a file that is longer */
    MAX_FILE = 4 * 1024 * 1024, /* a longer one is left to `portero diff` */
    MAX_TEXT = 4 * 1024 * 1024, /* a listing gets no further patch after this */
};

struct hash_text {
    char text[2 * SHA256_SIZE + 1];
};

/* Of every path with both its states, the hashes of their contents, and what has been applied. */
static struct hash_text hash_of(const struct set *set)
{
    AUTO_BUF struct buf packed = BUF(SIZE_MAX);
    struct hash_text hash;

    if (!wire_pack(&packed, &set->list->base))
        die("out of memory");
    struct blob blob = blob_of(packed.data, packed.length);
    sodium_bin2hex(hash.text, sizeof(hash.text), blob.sha256, SHA256_SIZE);
    return hash;
}

static void add_patch(struct buf *json, struct differ *differ, const Change *change, uint64_t most)
{
    AUTO_BUF struct buf patch = BUF(SERVE_MAX_ANSWER / 8);
    uint64_t size =
        change->before->size > change->after->size ? change->before->size : change->after->size;
    const char *obstacle = size > MAX_FILE ? "it is over 4 MiB; see `portero diff`" : NULL;
    struct fault fault;

    if (!obstacle && size > most)
        return;
    if (!obstacle && differ_compare(differ, change, &patch, &obstacle, &fault) < 0)
        obstacle = fault.text;
    if (obstacle || patch.failed)
        json_add_text(json, "no_patch", obstacle ? obstacle : "its patch is too long to show");
    else
        json_add_bytes(json, "patch", patch.data, patch.length);
}

/* All changes, with the patches of the first; or the one at `only`, unless that is NULL. */
static enum status show(const struct set *set, const uint64_t *only, struct buf *json)
{
    const ChangeSet *list = set->list;
    struct differ differ;
    struct fault fault;
    size_t patches = 0;

    if (list->n_changes > MAX_LISTED)
        return answer_error(json, STATUS_FAULT,
                            "the console shows at most %d changes; use `portero changes %.8s`",
                            MAX_LISTED, set->source->run);
    if (differ_start(&differ, set, &fault) < 0)
        return answer_error(json, STATUS_FAULT, "%s", fault.text);
    json_begin_object(json, NULL);
    json_add_text(json, "run", set->source->run);
    json_add_text(json, "sha256", hash_of(set).text);
    json_add_text(json, "folder", set->source->cwd);
    json_add_bool(json, "staged", set->source->staged);
    json_add_texts(json, "gaps", list->gaps, list->n_gaps);
    json_begin_array(json, "changes");
    for (size_t i = 0; i < list->n_changes; i++) {
        const Change *change = list->changes[i];
        bool in_git = path_in_git(change->path), conflict;
        if ((only && i != *only) || !show_is_listed(set, i, &conflict))
            continue;
        json_begin_object(json, NULL);
        json_add_uint(json, "id", i);
        show_members(json, set, change, conflict);
        json_add_bool(json, "waiting", set_stages(set, change) && !change->applied);
        json_add_bool(json, "in_git", in_git);
        if (only)
            add_patch(json, &differ, change, MAX_FILE);
        else if (json->length < MAX_TEXT &&
                 (change->guarded || (!in_git && patches++ < MAX_PATCHES)))
            add_patch(json, &differ, change, SHORT_FILE);
        json_end_object(json);
    }
    json_end_array(json);
    json_end_object(json);
    differ_end(&differ);
    return STATUS_OK;
}

/* Turns places into paths. A path means all that is below it, so a folder is named only with all
 * that is open in it. One that is no news of its own goes with what it holds. */
static int choose_paths(const struct set *set, const Portero__ConsoleQuery *query,
                        struct list *paths, struct fault *fault)
{
    Change *const *changes = set->list->changes;
    size_t count = set->list->n_changes;
    bool is_undo = query->kind == ASKS(UNDO);
    AUTO_FREE bool *chosen = xcalloc(count + 1, sizeof(*chosen));

    for (size_t i = 0; i < query->n_ids; i++) {
        if (query->ids[i] >= count)
            return fail(fault, "\"ids\" names a change that this set does not have");
        chosen[query->ids[i]] = true;
    }
    for (size_t i = count; i-- > 0;) {
        const Change *left = NULL;
        bool some = false, conflict;
        for (size_t j = i + 1; j < count && path_below(changes[j]->path, changes[i]->path); j++) {
            some |= chosen[j];
            if (!chosen[j] && changes[j]->applied == is_undo &&
                !changes_same(changes[j]->before, changes[j]->after))
                left = changes[j];
        }
        if (chosen[i] && left)
            return fail(fault, "the folder %s goes only with all that it holds, such as %s",
                        set_shown_path(set, changes[i]->path), set_shown_path(set, left->path));
        chosen[i] |= some && !left && !show_is_listed(set, i, &conflict);
    }
    const char *above = NULL;
    for (size_t i = 0; i < count; i++) {
        bool is_covered = above && path_below(changes[i]->path, above);
        if (chosen[i] && (!is_covered || changes[i]->guarded))
            list_add(paths, changes[i]->path);
        above = is_covered || !chosen[i] ? above : changes[i]->path;
    }
    return paths->count ? 0 : fail(fault, "give \"ids\", the `id` of each change that is meant");
}

/* The actions speak to a person on the standard streams, and their words become the answer. */
static enum status act(struct set *set, const Portero__ConsoleQuery *query, struct buf *json)
{
    AUTO_LIST struct list paths = {0};
    AUTO_BUF struct buf said = BUF(SERVE_MAX_ANSWER / 8);
    AUTO_CLOSE int words = memfd_create("words", MFD_CLOEXEC);
    struct fault fault;

    if (query->kind == ASKS(DISCARD) && query->n_ids)
        return answer_error(json, STATUS_BAD_REQUEST, "a stage is discarded as a whole");
    if (query->kind != ASKS(DISCARD) && choose_paths(set, query, &paths, &fault) < 0)
        return answer_error(json, STATUS_BAD_REQUEST, "%s", fault.text);
    if (words < 0 || dup2(words, STDOUT_FILENO) < 0 || dup2(words, STDERR_FILENO) < 0)
        return answer_error(json, STATUS_FAULT, "cannot keep the output: %s", strerror(errno));
    int status = query->kind == ASKS(APPLY)  ? action_apply(set, &paths)
                 : query->kind == ASKS(UNDO) ? action_undo(set, &paths, 0)
                                             : action_discard(set);
    fflush(stdout);
    if (lseek(words, 0, SEEK_SET) < 0 || read_all(words, &said) < 0)
        buf_add_text(&said, "see `portero changes` for what was done");
    json_begin_object(json, NULL);
    json_add_bytes(json, status ? "error" : "said", said.data, said.length);
    json_end_object(json);
    return status ? STATUS_CONFLICT : STATUS_OK;
}

static enum status answer(int changes, const Portero__ConsoleQuery *query, struct buf *json)
{
    AUTO_SET struct set set = SET_CLOSED(changes);
    AUTO_FREE char *run = NULL;
    bool shows = query->kind == ASKS(CHANGES), is_narrowed = query->n_parameters;
    struct fault fault = {0};
    uint64_t only;

    if (is_narrowed && (query->n_parameters > 1 || !equal(query->parameters[0]->name, "id") ||
                        !text_to_number(query->parameters[0]->value, INT64_MAX, &only)))
        return answer_error(json, STATUS_BAD_REQUEST, "this path takes only id, a whole number");
    if (!shows && !*query->sha256)
        return answer_error(json, STATUS_BAD_REQUEST,
                            "this needs the body {\"sha256\": \"HASH\"}, with the hash of the "
                            "changes that you saw");
    if (find_set(&set, query->subject, false, &run, &fault) < 0)
        return answer_error(json, run ? STATUS_CONFLICT : STATUS_NOT_FOUND, "%s", fault.text);
    if (set.folder >= 0 && set.source->system)
        return answer_error(json, STATUS_FORBIDDEN,
                            "run %.8s is the system broker's; use `portero diff --system`", run);
    if (set.folder >= 0 && settle(&set, NULL, NULL, &fault) < 0)
        return answer_error(json, STATUS_FAULT, "%s", fault.text);
    if (set.folder < 0 || (!set.list->n_changes && !set.list->n_gaps))
        return answer_error(json, STATUS_NOT_FOUND,
                            "run %.8s made no changes, or they were discarded or have expired",
                            run);
    if (shows)
        return show(&set, is_narrowed ? &only : NULL, json);
    if (!equal(run, set.source->run))
        return answer_error(json, STATUS_CONFLICT, "the stage of run %.8s was resumed by run %.8s",
                            run, set.source->run);
    if (!equal(query->sha256, hash_of(&set).text))
        return answer_error(json, STATUS_CONFLICT,
                            "nothing was done, as the changes are no longer those that you saw; "
                            "look at them again");
    return act(&set, query, json);
}

/* The process is its own, so an act is carried to its end even if whoever asked has gone. */
static _Noreturn void answer_on(int socket)
{
    AUTO_BUF struct buf json = BUF(SERVE_MAX_ANSWER / 2);
    AUTO_MESSAGE Portero__ConsoleQuery *query =
        wire_receive(socket, &portero__console_query__descriptor, SERVE_MAX_QUERY, NULL);

    close(SERVE_PEER_FD);
    signal(SIGCHLD, SIG_DFL);
    if (!query || query->kind < ASKS(CHANGES) || query->kind > ASKS(UNDO))
        _exit(1);
    enum status status = answer(sets_open(), query, &json);
    answer_send(socket, status, &json, false);
    _exit(0);
}

void served_listen(void)
{
    signal(SIGCHLD, SIG_IGN);
    for (;;) {
        AUTO_FDS struct wire_fds fds = {0};
        AUTO_MESSAGE Portero__ConsoleQuery *blank =
            wire_receive(SERVE_PEER_FD, &portero__console_query__descriptor, KIB, &fds);
        if (!blank || fds.count != 1)
            return;
        if (fork() == 0)
            answer_on(fds.fd[0]);
    }
}
