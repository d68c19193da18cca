/* portero-backup: keeps what each path was before a direct run changes it. It can read the writable
 * scopes and write its run's change set, both through descriptors that the launcher sends. Names
 * and contents are the agent's choice; it parses neither. */
#include <fcntl.h>

#include "broker/compile/decode.h"
#include "broker/shared/changes.h"
#include "broker/shared/worker_limits.h"
#include "broker/workers/backup/log.h"
#include "broker/workers/backup/scopes.h"
#include "broker/workers/backup/touches.h"
#include "broker/workers/backup/writers.h"
#include "proto/io.h"
#include "proto/lockdown.h"
#include "proto/wire.h"

enum {
    LAUNCHER_FD = 3,
    MAX_MEMORY = 1024 * 1024 * 1024,
    MAX_MESSAGE = 64 * 1024 * 1024,
};

static const int allowed_calls[] = {
    SCMP_SYS(openat),     SCMP_SYS(openat2),
    SCMP_SYS(newfstatat), SCMP_SYS(statx),
    SCMP_SYS(readlinkat), SCMP_SYS(getdents64),
    SCMP_SYS(renameat),   SCMP_SYS(renameat2),
    SCMP_SYS(unlinkat),   SCMP_SYS(ftruncate),
    SCMP_SYS(getuid),     SCMP_SYS(getgid),
    SCMP_SYS(ioctl),      /* FICLONE; it has no terminal */ SCMP_SYS(inotify_add_watch),
};

static int broker = -1;

static const struct grant *read_grant(int set_folder)
{
    AUTO_BUF struct buf bytes = BUF(MAX_MESSAGE);
    struct grant *grant;
    struct fault fault;

    if (read_file(set_folder, "source", &bytes) < 0)
        die("cannot read the change set's source: %s", strerror(errno));
    AUTO_MESSAGE ChangeSource *source =
        portero__change_source__unpack(NULL, bytes.length, bytes.data);
    if (grant_decode(&grant, source ? source->grant : NULL, &fault) < 0)
        die("%s", fault.text);
    return grant;
}

/* Returns false if the launcher has nothing more to say for now. */
static bool hear_launcher(void)
{
    static struct wire_reader reader = {
        .type = &portero__backup_setup__descriptor, .max_size = 64 * KIB, .max_fds = 2};
    AUTO_MESSAGE Portero__BackupSetup *setup = NULL;
    AUTO_FDS struct wire_fds fds = {0};

    if (wire_read(&reader, LAUNCHER_FD, &setup, &fds) != WIRE_MESSAGE)
        return false;
    if (*setup->scope) {
        scopes_add(setup, wire_fds_take(&fds, 0));
    } else {
        int set_folder = wire_fds_take(&fds, 1);
        broker = wire_fds_take(&fds, 0);
        log_open(set_folder, read_grant(set_folder), setup->most_bytes);
    }
    return true;
}

int main(void)
{
    lockdown_memory();
    worker_limit_memory(MAX_MEMORY);
    writers_begin();
    lockdown_syscalls(allowed_calls, COUNT(allowed_calls));
    while (broker < 0 && hear_launcher())
        continue;
    if (broker < 0 || set_nonblocking(LAUNCHER_FD) < 0)
        return EXIT_PORTERO;
    for (;;) {
        AUTO_MESSAGE Portero__Touches *batch =
            wire_receive(broker, &portero__touches__descriptor, MAX_MESSAGE, NULL);
        if (!batch)
            return EXIT_PORTERO;
        while (hear_launcher())
            continue;
        touches_handle(batch);
        if (batch->last) {
            log_complete();
            return 0;
        }
        if (batch->answer &&
            wire_send(broker, &(Portero__Touches)PORTERO__TOUCHES__INIT.base, NULL, 0) < 0)
            return EXIT_PORTERO;
    }
}
