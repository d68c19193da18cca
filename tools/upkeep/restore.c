/* portero restore. It trusts nothing of the backup until its own copy of it has been verified. Only
 * the store and its key are replaced, and those last; the rest is filled in, so that nothing newer
 * is undone. Cut short, it leaves a folder that works or that refuses runs, and can be run again.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "broker/daemon/state.h"
#include "broker/query/live.h"
#include "broker/record/writer.h"
#include "broker/secrets/change.h"
#include "broker/secrets/check.h"
#include "broker/shared/changes.h"
#include "proto/io.h"
#include "proto/path.h"
#include "proto/places.h"
#include "proto/surroundings.h"
#include "tools/secrets/audit.h"
#include "tools/upkeep/copy.h"
#include "tools/upkeep/fill_in.h"
#include "tools/upkeep/service.h"

#define DRAFT_FOLDER ".restore" /* in the state folder */

static const char help[] =
    "Usage: portero restore [OPTION...] FOLDER\n"
    "Verifies a backup from `portero backup`, puts its store and signing key in place, and "
    "records\n"
    "that. Secrets and tokens that are missing come back, and no spending is forgotten that the\n"
    "state folder still knows of. It refuses while a run is live.\n\n"
    "  --replace           go on although there is a store, which is then moved aside\n"
    "  --dry-run           only verify the backup\n"
    "  --key KEY           a public key that the store must have had, as for `portero verify`\n"
    "  --checkpoint FILE   a checkpoint that it must extend\n"
    "  --system            restore the system broker's, as root, with the daemon "
    "stopped\n" CONFIG_HELP;

struct restore {
    const struct arguments *arguments;
    char *state_path, *draft_path;
    int backup, state, draft;
    struct verification found;
    struct buf made;
    char *aside;      /* where the present store went, or NULL */
    struct list news; /* for the person and for the record */
};

static int compare_sums(const char *stated, const char *found, struct fault *fault)
{
    for (size_t length; *stated || *found; stated += length, found += length) {
        length = strcspn(found, "\n") + 1;
        if (*found && strncmp(stated, found, length) == 0)
            continue;
        const char *line =
            *found && (!*stated || !memmem(stated, strlen(stated), found, length)) ? found : stated;
        const char *name = line + strcspn(line, " \n");
        name += strspn(name, " ");
        return fail(fault, "its files do not match its " SUMS_FILE ", first at %.*s",
                    (int)strcspn(name, "\n"), name);
    }
    return 0;
}

static int take_copy(struct restore *restore, struct fault *fault)
{
    AUTO_BUF struct buf stated = BUF(64 * MIB), sums = BUF(SIZE_MAX), checkpoint = BUF(KIB);
    AUTO_LIST struct list paths = {0};

    if (read_file(restore->backup, SUMS_FILE, &stated) < 0)
        return fail(fault, "cannot read its " SUMS_FILE ": %s; %s", strerror(errno),
                    errno == EACCES ? "give it to the state folder's owner, with chown -R"
                                    : "it is not one that `portero backup` has finished");
    if (copy_list_all(restore->backup, &paths, fault) < 0)
        return -1;
    list_add(&paths, CHECKPOINT_FILE);
    list_add(&paths, MADE_FILE);
    for (size_t i = 0; i < paths.count; i++)
        if (copy_file(restore->backup, restore->draft, paths.items[i], &sums, fault) < 0)
            return -1;
    if (compare_sums(buf_text(&stated), buf_text(&sums), fault) < 0 ||
        copy_file(restore->backup, restore->draft, DATA_FILE, NULL, fault) < 0 ||
        copy_verify(restore->draft, restore->draft_path, &restore->found, fault) < 0)
        return -1;
    if (read_file(restore->draft, CHECKPOINT_FILE, &checkpoint) < 0 ||
        read_file(restore->draft, MADE_FILE, &restore->made) < 0 ||
        !equal(buf_text(&checkpoint), restore->found.status.checkpoint))
        return fail(fault, "its store is not the one that was backed up with its other files");
    buf_truncate(&restore->made, strspn(buf_text(&restore->made), "0123456789-T:.Z"));
    return 0;
}

static bool has(const struct restore *restore, const char *name)
{
    return faccessat(restore->state, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

static int check_no_run(const struct restore *restore, struct fault *fault)
{
    AUTO_LIST struct list live = {0};

    operator_live_runs(restore->state_path, &live);
    return live.count ? fail(fault, "run %s is live; wait for it, or end it with `portero stop`",
                             live.items[0])
                      : 0;
}

static int check_room(struct restore *restore, struct fault *fault)
{
    if (check_no_run(restore, fault) < 0)
        return -1;
    if ((has(restore, DATA_FILE) || has(restore, SIGNING_KEY_FILE)) &&
        !flag(restore->arguments, "replace"))
        return fail(fault, "%s has a store or a key; with --replace they are moved aside",
                    restore->state_path);
    return 0;
}

static int record(struct restore *restore, struct fault *fault)
{
    AUTO_BUF struct buf terms = BUF(SIZE_MAX);

    buf_format(&terms, "The backup of %s", buf_text(&restore->made));
    for (size_t i = 0; i < restore->news.count; i++)
        buf_format(&terms, ". %s", restore->news.items[i]);
    struct audit audit = {KIND(RESTORE), "", restore->arguments->operand, buf_text(&terms), 0};
    struct store *store = store_open(restore->draft_path, fault);
    int result = store ? audit_append(store, &audit, "", fault) : -1;
    store_close(store);
    return result;
}

static int set_aside(struct restore *restore, struct fault *fault)
{
    if (!has(restore, STORE_FOLDER) && !has(restore, SIGNING_KEY_FILE))
        return 0;
    restore->aside = path_join(restore->state_path, "replaced-XXXXXX");
    int aside = mkdtemp(restore->aside) ? open(restore->aside, O_RDONLY | O_CLOEXEC) : -1;
    bool moved =
        aside >= 0 &&
        (linkat(restore->state, SIGNING_KEY_FILE, aside, SIGNING_KEY_FILE, 0) == 0 ||
         errno == ENOENT) &&
        (renameat(restore->state, STORE_FOLDER, aside, STORE_FOLDER) == 0 || errno == ENOENT) &&
        fsync(aside) == 0;

    close_fd(&aside);
    return moved ? 0 : fail_errno(fault, "cannot move the store to %s", restore->aside);
}

/* The key goes before the store: beside a key, no run begins a new one. */
static int swap(struct restore *restore, struct fault *fault)
{
    if (set_aside(restore, fault) < 0)
        return -1;
    if (renameat(restore->draft, SIGNING_KEY_FILE, restore->state, SIGNING_KEY_FILE) < 0 ||
        renameat(restore->draft, STORE_FOLDER, restore->state, STORE_FOLDER) < 0 ||
        fsync(restore->state) < 0)
        return fail_errno(fault, "cannot put the store in place");
    return 0;
}

/* In these turns nobody opens or writes the present store. A run that was waiting for one finds its
 * files replaced, and ends. */
static int put_in_place(struct restore *restore, struct fault *fault)
{
    __attribute__((cleanup(turns_close))) struct turns turns = {.fd = -1};

    turns_open(&turns, restore->state, false);
    if (turn_take(&turns, TURN_OPEN, fault) < 0 || turn_take(&turns, TURN_WRITE, fault) < 0 ||
        check_room(restore, fault) < 0)
        return -1;
    /* Key files are compared, and not stores, as the present one may be past reading. */
    AUTO_CLOSE int key =
        openat(restore->state, SIGNING_KEY_FILE, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    bool is_origin = key_file_holds(key, restore->found.status.key);
    if (key >= 0 && !is_origin)
        list_add(&restore->news, "The signing key is not the one that was here. If it had been "
                                 "rotated away, rotate again");
    if (fill_in(restore->state, restore->draft, is_origin, &restore->news, fault) < 0 ||
        record(restore, fault) < 0)
        return -1;
    return swap(restore, fault);
}

static void say(const char *opening, const char *text, const char *end)
{
    AUTO_BUF struct buf line = BUF(64 * KIB);

    buf_add_text(&line, opening);
    add_escaped(&line, wire_bytes(text));
    buf_add_text(&line, end);
    emit(&line);
}

static void report(const struct restore *restore)
{
    const struct store_status *status = &restore->found.status;
    bool is_done = !flag(restore->arguments, "dry-run");
    struct fault fault;

    printf("%s the backup of %s, with %" PRIu64 " records.\n", is_done ? "Restored" : "Verified",
           buf_text(&restore->made), status->size - status->erased);
    if (!is_done)
        return;
    printf("Record %" PRIu64 " says so. A feed that was past record %" PRIu64
           " stops, and says how to go on.\n",
           status->size + 1, status->size);
    if (restore->aside)
        say("The store that was here is in ", restore->aside, "; --store reads it.\n");
    for (size_t i = 0; i < restore->news.count; i++)
        say("", restore->news.items[i], ".\n");
    if (secrets_check(restore->state, &fault) < 0)
        complain("%s", fault.text);
}

static int restore_into_state(struct restore *restore, struct fault *fault)
{
    bool dry_run = flag(restore->arguments, "dry-run");
    AUTO_CLOSE int state = restore->state = place_open_state(restore->state_path, fault);
    AUTO_CLOSE int lock =
        state < 0 ? -1 : secret_lock(state, fault); /* also against a second one */

    if (lock < 0 || (!dry_run && check_room(restore, fault) < 0))
        return -1;
    changes_remove_tree(state, DRAFT_FOLDER);
    AUTO_CLOSE int draft = restore->draft = place_open_folder(state, DRAFT_FOLDER, fault);
    int result = draft < 0 ? -1 : take_copy(restore, fault);
    if (result < 0)
        fault_set(fault, 0, "nothing was changed, as the backup %s cannot be used: %s",
                  restore->arguments->operand, fault->text);
    else if (!dry_run && (result = put_in_place(restore, fault)) < 0)
        fault_set(fault, 0, "not restored: %s", fault->text);
    changes_remove_tree(state, DRAFT_FOLDER);
    if (result == 0)
        report(restore);
    return result;
}

static int prepare_service(const struct arguments *arguments, struct fault *fault)
{
    static struct config service;

    if (service_find(arguments, &service) && !flag(arguments, "dry-run"))
        return fail(fault, "the system broker is running; stop it first, with `systemctl stop "
                           "portero-daemon`");
    if (service.state && state_prepare(&service, fault) < 0)
        return -1;
    service_become(&service);
    return 0;
}

int command_restore(int argc, char **argv)
{
    AUTO_BUF struct buf key = BUF(128 * KIB), checkpoint = BUF(128 * KIB);
    struct arguments arguments;
    struct fault fault;

    arguments_parse(&arguments, argc, argv, "replace dry-run key= checkpoint= system config= *",
                    help);
    if (!arguments.operand)
        misused(&arguments, "name the folder of a backup");
    AUTO_CLOSE int backup = open(arguments.operand, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (backup < 0)
        fault_set(&fault, errno, "cannot read the backup %s", arguments.operand);
    if (backup < 0 || read_anchors(&arguments, &key, &checkpoint, &fault) < 0 ||
        prepare_service(&arguments, &fault) < 0)
        return failed(&fault);
    AUTO_FREE char *state = place_state(&fault);
    if (!state)
        return failed(&fault);

    AUTO_FREE char *draft = path_join(state, DRAFT_FOLDER);
    struct restore restore = {.arguments = &arguments,
                              .state_path = state,
                              .draft_path = draft,
                              .backup = backup,
                              .found.key = flag(&arguments, "key") ? buf_text(&key) : NULL,
                              .found.checkpoint =
                                  flag(&arguments, "checkpoint") ? buf_text(&checkpoint) : NULL,
                              .made = BUF(KIB)};
    int result = restore_into_state(&restore, &fault);
    buf_free(&restore.made);
    list_free(&restore.news);
    free(restore.aside);
    return result < 0 ? failed(&fault) : 0;
}
