#include "tools/secrets/audit.h"

#include <fcntl.h>
#include <pwd.h>

#include "proto/io.h"
#include "proto/surroundings.h"
#include "proto/text.h"
#include "proto/wire.h"
#include "tools/system.h"

static char *name_of(uid_t uid)
{
    const struct passwd *account = getpwuid(uid);

    return account ? xstrdup(account->pw_name) : xformat("%u", uid);
}

/* The kernel remembers who logged in, through sudo and su. NULL unless that was someone else. */
static char *login_note(uid_t uid)
{
    AUTO_BUF struct buf digits = BUF(KIB);
    uint64_t login;

    if (read_file(AT_FDCWD, "/proc/self/loginuid", &digits) < 0 ||
        !text_to_number(buf_text(&digits), UINT32_MAX - 1, &login) || login == uid)
        return NULL;
    AUTO_FREE char *name = name_of((uid_t)login);
    return xformat("logged in as %s (uid %u)", name, (uid_t)login);
}

int audit_append(struct store *store, struct audit *audit, const char *error, struct fault *fault)
{
    Record record = PORTERO__RECORD__INIT;
    Portero__Result result = PORTERO__RESULT__INIT;
    uid_t uid = system_in_state_folder() ? 0 : getuid();
    AUTO_FREE char *name = name_of(uid), *login = login_note(uid);

    record.kind = audit->kind;
    record.time_ns = clock_wall_ns();
    record.ref = audit->seq;
    record.op = (char *)audit->op;
    record.arg = wire_bytes(audit->name);
    record.target = wire_bytes(audit->terms);
    record.requester = name;
    record.uid = uid;
    result.note = login ? login : "";
    result.error = (char *)error;
    record.result = login || *error ? &result : NULL;

    int appended = store_append(store, (Record *[]){&record}, 1, NULL, 0, fault);
    audit->seq = record.seq;
    return appended;
}

static int append(struct audit *audit, const char *error, struct fault *fault)
{
    AUTO_FREE char *state = place_state(fault);

    store_explain_crashes(1);
    struct store *store = state ? store_open(state, fault) : NULL;
    int appended = store ? audit_append(store, audit, error, fault) : -1;
    store_close(store);
    return appended;
}

int audit_begin(struct audit *audit, struct fault *fault)
{
    struct fault cause;

    return append(audit, "", &cause) < 0
               ? fail(fault, "nothing was changed, because it could not be recorded: %s",
                      cause.text)
               : 0;
}

void audit_failed(const struct audit *audit, const struct fault *why)
{
    struct audit ending = *audit;
    struct fault fault;

    if (append(&ending, why->text, &fault) < 0)
        complain("the record does not say that this failed: %s", fault.text);
}

int audit_done(struct audit audit)
{
    struct fault fault;

    if (append(&audit, "", &fault) == 0)
        return 0;
    complain("that was done, but could not be recorded: %s", fault.text);
    return 1;
}
