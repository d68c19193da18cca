/* What the state folder has is newer than the backup, and stays: a lowered cap, a replaced key, a
 * removed token. Spending comes before the secrets, so that none is ever there without its own. */
#include "tools/upkeep/fill_in.h"

#include <fcntl.h>

#include "broker/secrets/change.h"
#include "broker/secrets/upkeep.h"
#include "proto/path.h"
#include "tools/upkeep/copy.h"

static int move_if_missing(int state, int copy, const char *name, struct fault *fault)
{
    if (faccessat(state, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        return 0;
    if (renameat(copy, name, state, name) == 0)
        return 1;
    return errno == ENOENT ? 0 : fail_errno(fault, "cannot restore %s", name);
}

/* Adds the ledgers that already held all of the backup's. */
static int merge_ledgers(int state, int copy, struct list *ahead, struct fault *fault)
{
    AUTO_LIST struct list paths = {0};
    int added = copy_list(copy, "spend", &paths, fault);

    for (size_t i = 0; i < paths.count && added >= 0; i++)
        if ((added = ledger_merge(state, copy, path_name(paths.items[i]), fault)) == 0)
            list_add(ahead, paths.items[i]);
    return added < 0 ? -1 : 0;
}

static int fill_in_secret(int state, int copy, const char *name, const struct list *ahead,
                          struct list *news, struct fault *fault)
{
    AUTO_FREE char *path = path_join(SECRETS_FOLDER, name);
    AUTO_FREE char *ledger = ledger_path(name, clock_wall_ns());
    AUTO_SECRET struct secret secret = {0};

    if (secret_load(state, name, &secret, fault) < 0) {
        secret_free(&secret);
        if (secret_load(copy, name, &secret, fault) < 0) {
            list_take(news, xformat("The secret \"%s\" is damaged in the backup too", name));
            return 0;
        }
        if (renameat(copy, path, state, path) < 0)
            return fail_errno(fault, "cannot restore the secret \"%s\"", name);
        list_take(news, xformat("The secret \"%s\" came back", name));
    }
    if ((secret.settings->budget || secret.settings->requests) && !list_has(ahead, ledger))
        list_take(news, xformat("The cap of \"%s\" may not count what was spent after the backup; "
                                "compare `portero spend` with its provider's figures",
                                name));
    return 0;
}

int fill_in(int state, int copy, bool is_origin, struct list *news, struct fault *fault)
{
    AUTO_LIST struct list ahead = {0}, names = {0};

    if (merge_ledgers(state, copy, &ahead, fault) < 0 || secret_names(copy, &names, fault) < 0)
        return -1;
    if (!is_origin)
        list_free(&ahead);
    for (size_t i = 0; i < names.count; i++)
        if (fill_in_secret(state, copy, names.items[i], &ahead, news, fault) < 0)
            return -1;
    AUTO_CLOSE int secrets = openat(state, SECRETS_FOLDER, O_RDONLY | O_CLOEXEC);
    if (fsync(secrets) < 0)
        return fail_errno(fault, "cannot restore the secrets");
    if ((names.count && secret_renew_marks(state, fault) < 0) ||
        move_if_missing(state, copy, "proxy-ca.pem", fault) < 0)
        return -1;

    int shared = move_if_missing(state, copy, "token", fault);
    int personal = shared < 0 ? -1 : move_if_missing(state, copy, "tokens", fault);
    if (shared > 0 || personal > 0)
        list_add(news, "The console's tokens came back, also any that were removed since");
    return personal < 0 ? -1 : 0;
}
