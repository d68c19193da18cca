#include "broker/mediate/mail/outbox.h"

#include <fcntl.h>
#include <stdio.h>

#include "broker/core/core.h"
#include "proto/places.h"

static int open_part(int state, const char *part, struct fault *fault)
{
    AUTO_CLOSE int outbox = place_open_folder(state, OUTBOX, fault);
    return outbox < 0 ? -1 : place_open_folder(outbox, part, fault);
}

int outbox_create(int state, const char *name, struct fault *fault)
{
    AUTO_CLOSE int cur = open_part(state, "cur", fault); /* mail readers need all three */
    AUTO_CLOSE int tmp = cur < 0 ? -1 : open_part(state, "tmp", fault);
    int file = tmp < 0 ? -1 : openat(tmp, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (file >= 0)
        return file;
    /* Landlock's rule belongs to the folder that was there at the start. */
    return errno == EACCES ? fail(fault, "the outbox in the state folder is not writable, or was "
                                         "replaced during this run; start the run again")
                           : fail_errno(fault, "cannot write to the outbox in the state folder");
}

int outbox_publish(int state, const char *name, struct fault *fault)
{
    AUTO_CLOSE int outbox = place_open_folder(state, OUTBOX, fault);
    AUTO_CLOSE int tmp = outbox < 0 ? -1 : place_open_folder(outbox, "tmp", fault);
    AUTO_CLOSE int new = tmp < 0 ? -1 : place_open_folder(outbox, "new", fault);

    if (new < 0)
        return -1;
    if (renameat(tmp, name, new, name) < 0)
        return fail_errno(fault, "cannot write to the outbox in the state folder");
    journal_sync_folders((int[]){new, outbox});
    return 0;
}

void outbox_discard(int state, const char *name)
{
    AUTO_FREE char *path = xformat(OUTBOX "/tmp/%s", name);

    unlinkat(state, path, 0);
}
