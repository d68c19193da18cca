/* `portero scan`: finds keys in files, and prints where they are but never what they are. */
#include "tools/secrets/scan.h"

#include <fcntl.h>
#include <fts.h>
#include <getopt.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "broker/secrets/stored.h"
#include "broker/shared/marks.h"
#include "proto/json_values.h"
#include "proto/text.h"
#include "tools/commands.h"
#include "tools/secrets/state.h"

#define ALLOW "portero:allow"
#define BLOCK MIB
#define OVERLAP ((size_t)FORM_MAX_LENGTH)

enum {
    EXIT_FOUND = 1,
    EXIT_INCOMPLETE = 2,
};

static const char usage[] =
    "Usage: portero scan [--json] PATH...\n"
    "       portero scan [--json] --git PATH...\n"
    "       portero scan [--json] --pre-push [REMOTE [URL]]\n"
    "Finds well-known key formats and the values of stored secrets, and prints them redacted.\n"
    "Exits 1 if it finds any, and else 2 if something could not be read. PATH - is stdin.\n"
    "\n"
    "  --git       search a repository's whole history instead of its files\n"
    "  --pre-push  as a git hook, search only what is being pushed:\n"
    "              exec portero scan --pre-push \"$@\"\n"
    "\n"
    "A made-up key is passed over if " ALLOW " follows it on its line.\n";

struct hit {
    const char *path, *commit;
    uint64_t line;
};

static void report(struct scan *scan, const struct hit *hit, const struct leak *leak,
                   const uint8_t *key)
{
    AUTO_FREE char *path = xstrdup(hit->path);
    AUTO_FREE char *redacted = xformat("%.*s********", (int)leak->shown, key);
    AUTO_BUF struct buf out = BUF(MIB);

    leak_mask(scan->rules, path, strlen(path), true);
    if (scan->json) {
        json_begin_object(&out, NULL);
        json_add_text(&out, "path", path);
        if (hit->commit)
            json_add_text(&out, "commit", hit->commit);
        json_add_uint(&out, "line", hit->line);
        json_add_text(&out, "what", leak->what);
        json_add_text(&out, "redacted", redacted);
        json_end_object(&out);
    } else {
        if (hit->commit)
            buf_format(&out, "%.12s:", hit->commit);
        text_escape(&out, path, strlen(path));
        buf_format(&out, ":%" PRIu64 ": %s: %s", hit->line, leak->what, redacted);
    }
    puts(buf_text(&out));
    scan->found++;
}

static uint64_t count_lines(const uint8_t *from, const uint8_t *to)
{
    uint64_t count = 0;

    for (; (from = memchr(from, '\n', (size_t)(to - from))); from++)
        count++;
    return count;
}

static bool is_allowed(const struct leak *leak, const uint8_t *key, size_t room)
{
    room = room < OVERLAP ? room : OVERLAP;
    const uint8_t *end = memchr(key, '\n', room);
    return !leak->stored && memmem(key, end ? (size_t)(end - key) : room, ALLOW, strlen(ALLOW));
}

/* Reports what starts from `at` and before `until`. Returns where the next search starts. */
static size_t scan_block(struct scan *scan, struct hit *hit, const uint8_t *block, size_t length,
                         size_t at, size_t until)
{
    struct leak leak;

    while (at < until && leak_find(scan->rules, block, length, at, &leak) && leak.offset < until) {
        const uint8_t *key = block + leak.offset;
        hit->line += count_lines(block + at, key);
        if (!is_allowed(&leak, key, length - leak.offset))
            report(scan, hit, &leak, key);
        hit->line += count_lines(key, key + leak.length);
        at = leak.offset + leak.length;
    }
    if (at >= until)
        return at;
    if (until < length)
        hit->line += count_lines(block + at, block + until);
    return until;
}

bool scan_stream(struct scan *scan, FILE *in, uint64_t size, const char *path, const char *commit)
{
    static uint8_t block[BLOCK];
    struct hit hit = {path, commit, .line = 1};
    uint64_t left = size;

    for (size_t length = 0, at = 0;;) {
        size_t wanted = left < BLOCK - length ? left : BLOCK - length;
        size_t got = fread(block + length, 1, wanted, in);
        length += got;
        left -= got;

        bool last = got < wanted || left == 0;
        at = scan_block(scan, &hit, block, length, at, last ? length : length - OVERLAP);
        if (last)
            return !ferror(in) && (left == 0 || size == UINT64_MAX);
        memmove(block, block + length - 2 * OVERLAP, 2 * OVERLAP);
        at -= length - 2 * OVERLAP;
        length = 2 * OVERLAP;
    }
}

static void cannot_read(struct scan *scan, const char *path, int cause)
{
    complain("cannot read %s: %s", path, strerror(cause));
    scan->incomplete = true;
}

static void scan_file(struct scan *scan, const char *path, bool named)
{
    AUTO_CLOSE int fd =
        open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | (named ? 0 : O_NOFOLLOW | O_NONBLOCK));
    FILE *in = fd < 0 ? NULL : fdopen(fd, "r");

    if (!in || !scan_stream(scan, in, UINT64_MAX, path, NULL))
        cannot_read(scan, path, errno);
    if (in) {
        take_fd(&fd);
        fclose(in);
    }
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

/* Git's objects are compressed, and the state folder is where secrets belong. */
static bool is_passed_by(const FTSENT *folder, const struct stat *state)
{
    return ends_with(folder->fts_path, "/.git/objects") ||
           (folder->fts_level > 0 && folder->fts_statp->st_ino == state->st_ino &&
            folder->fts_statp->st_dev == state->st_dev);
}

static void scan_tree(struct scan *scan, char *path, const struct stat *state)
{
    FTS *tree =
        fts_open((char *[]){path, NULL}, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, by_name);
    FTSENT *entry;

    while (tree && (errno = 0, entry = fts_read(tree))) {
        bool named = entry->fts_level == 0;
        if (entry->fts_info == FTS_D && is_passed_by(entry, state))
            fts_set(tree, entry, FTS_SKIP);
        else if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR ||
                 entry->fts_info == FTS_NS)
            cannot_read(scan, entry->fts_path, entry->fts_errno);
        else if (entry->fts_info == FTS_F ||
                 (named && (entry->fts_info == FTS_DEFAULT || entry->fts_info == FTS_SLNONE)))
            scan_file(scan, entry->fts_path, named);
    }
    if (errno)
        cannot_read(scan, path, errno);
    if (tree)
        fts_close(tree);
}

static void scan_paths(struct scan *scan, char **paths, bool history, int state)
{
    struct stat state_status = {0};

    if (state >= 0)
        fstat(state, &state_status);
    for (; *paths; paths++) {
        if (history)
            scan_history(scan, *paths);
        else if (!equal(*paths, "-"))
            scan_tree(scan, *paths, &state_status);
        else if (!scan_stream(scan, stdin, UINT64_MAX, "-", NULL))
            cannot_read(scan, "stdin", errno);
    }
}

int command_scan(int argc, char **argv)
{
    static const struct option options[] = {{"git", 0, NULL, 'g'},
                                            {"pre-push", 0, NULL, 'p'},
                                            {"json", 0, NULL, 'j'},
                                            {"help", 0, NULL, 'h'},
                                            {0}};
    struct scan scan = {0};
    bool history = false, push = false;
    struct fault fault;

    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == 'h' || option == '?') {
            fputs(usage, option == 'h' ? stdout : stderr);
            return option == 'h' ? 0 : EXIT_USAGE;
        }
        history |= option == 'g';
        push |= option == 'p';
        scan.json |= option == 'j';
    }

    AUTO_CLOSE int state = state_open_existing(NULL, &fault);
    int marks = state < 0 ? -1 : marks_open(state, false);
    if (marks < 0 && (state < 0 ? fault.code : errno) != ENOENT) {
        cannot_read(&scan, "the stored secrets", state < 0 ? fault.code : errno);
    } else if (state >= 0 && secret_check_marks(state, &fault) < 0) {
        complain("%s", fault.text);
        scan.incomplete = true;
    }
    scan.rules = leak_rules_new(marks);
    if (push)
        scan_push(&scan, argv[optind]);
    else
        scan_paths(&scan, optind < argc ? argv + optind : (char *[]){".", NULL}, history, state);
    leak_rules_free(scan.rules);

    fflush(stdout);
    if (scan.found && !scan.json)
        complain(
            "found %zu secret%s; replace any that has been shared, as deleting it is not enough",
            scan.found, scan.found == 1 ? "" : "s");
    return scan.found ? EXIT_FOUND : scan.incomplete ? EXIT_INCOMPLETE : 0;
}
