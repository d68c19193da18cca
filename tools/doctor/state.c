/* The state folder, checked with the code that a run uses, so that both name the same fix. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "broker/record/db.h"
#include "broker/secrets/authority.h"
#include "broker/secrets/check.h"
#include "proto/io.h"
#include "proto/path.h"
#include "proto/places.h"
#include "proto/surroundings.h"
#include "tools/console/token.h"
#include "tools/doctor/doctor.h"

#define ROOM_FOR_A_RUN (256 * KIB)

static bool report_result(int result, const char *what, const char *fine, const struct fault *fault)
{
    return doctor_report(result < 0 ? BROKEN : FINE, what, result < 0 ? fault->text : fine);
}

/* A real write, as free blocks and modes say nothing of quotas, inodes and read-only mounts. */
static int try_writing(int folder, const char *path, size_t size, struct fault *fault)
{
    AUTO_FREE char *name = xformat(".doctor-%d", getpid());
    AUTO_FREE void *zeros = xcalloc(size, 1);
    int error = replace_file(folder, name, zeros, size, 0600) < 0 ? errno : 0;

    unlinkat(folder, name, 0);
    return error
               ? fail(fault, "cannot write in %s: %s%s", path, strerror(error), place_advice(error))
               : 0;
}

static int check_homes(int state, struct fault *fault)
{
    struct dirent **homes = NULL;
    int count = scandirat(state, "homes", &homes, NULL, NULL), result = 0;

    for (int i = 0; i < count; i++) {
        AUTO_FREE struct dirent *entry = homes[i];
        AUTO_FREE char *name = path_join("homes", entry->d_name);
        if (result == 0 && *entry->d_name != '.') {
            AUTO_CLOSE int home = place_open_folder(state, name, fault);
            result = home < 0 ? -1 : 0;
        }
    }
    free(homes);
    return result;
}

static int check_folders(int state, const char *state_path, struct fault *fault)
{
    static const char *const names[] = {"live",   "homes",      "secrets",    "spend",     "totals",
                                        "outbox", "outbox/cur", "outbox/new", "outbox/tmp"};

    if (try_writing(state, state_path, ROOM_FOR_A_RUN, fault) < 0)
        return -1;
    for (size_t i = 0; i < COUNT(names); i++) {
        if (fstatat(state, names[i], &(struct stat){0}, AT_SYMLINK_NOFOLLOW) < 0)
            continue; /* it is made when it is needed */
        AUTO_FREE char *path = path_join(state_path, names[i]);
        AUTO_CLOSE int folder = place_open_folder(state, names[i], fault);
        if (folder < 0 || try_writing(folder, path, 1, fault) < 0)
            return -1;
    }
    return check_homes(state, fault);
}

/* A commit of no records takes each lock and makes each check that a run's first one does. */
static int try_commit(const char *state_path, struct fault *fault)
{
    store_explain_crashes(1);
    struct store *store = store_open(state_path, fault);
    int result = store ? store_append(store, NULL, 0, NULL, 0, fault) : -1;

    store_close(store);
    return result;
}

/* `verify` runs first, so that nothing is written to a store that does not pass. */
static bool check_store(const char *state_path)
{
    AUTO_FREE char *portero = place_installed("bin/portero");
    AUTO_FREE char *variable = xformat("PORTERO_HOME=%s", state_path);
    AUTO_BUF struct buf said = BUF(16 * KIB);
    struct fault fault;
    struct db db;
    int found = db_find(&db, state_path, false, &fault);

    db_close(&db);
    if (found <= 0)
        return report_result(found, "store", "none yet; the first run makes it", &fault);
    if (!doctor_try((char *[]){portero, "verify", NULL}, (char *[]){variable, NULL}, &said) &&
        !strstr(buf_text(&said), "there is no store")) {
        if (!strstr(buf_text(&said), "; "))
            buf_add_text(&said, "To go on, " RESTORE_OR_BEGIN_ANEW);
        return doctor_report(BROKEN, "store", buf_text(&said));
    }
    return report_result(try_commit(state_path, &fault), "store", "verifies, and takes new records",
                         &fault);
}

static bool check_authority(int state, const char *state_path)
{
    AUTO_BUF struct buf pem = BUF(64 * KIB);
    struct fault fault;
    int result = authority_read(state, state_path, &pem, &fault);

    return (result < 0 && fault.code == ENOENT) ||
           report_result(result, "proxy CA", "whole", &fault);
}

static bool check_token(int state)
{
    AUTO_BUF struct buf token = BUF(0);
    struct fault fault;
    int result = token_load(state, &token, &fault);

    return (result < 0 && fault.code == ENOENT) ||
           report_result(result, "console token", "well-formed", &fault);
}

bool doctor_check_state(void)
{
    struct fault fault;
    AUTO_FREE char *path = place_state(&fault);
    AUTO_CLOSE int state = path ? place_open_state(path, &fault) : -1;

    if (!report_result(state < 0 ? -1 : check_folders(state, path, &fault), "state folder", path,
                       &fault))
        return false;
    bool fine = check_store(path);
    fine &= check_authority(state, path);
    fine &=
        report_result(secrets_check(state, &fault), "secrets", "whole, with their spend", &fault);
    fine &= check_token(state);
    return fine;
}
