#include "broker/workers/mail/outbox.h"

#include <fcntl.h>
#include <stdio.h>

#include "proto/io.h"
#include "proto/places.h"

int outbox_deliver(int state, const char *name, const struct buf *message, struct fault *fault)
{
    AUTO_CLOSE int outbox = place_open_folder(state, OUTBOX, fault);
    AUTO_CLOSE int cur = outbox < 0 ? -1 : place_open_folder(outbox, "cur", fault);
    AUTO_CLOSE int tmp = cur < 0 ? -1 : place_open_folder(outbox, "tmp", fault);
    AUTO_CLOSE int new = tmp < 0 ? -1 : place_open_folder(outbox, "new", fault);

    if (new < 0)
        return -1;
    AUTO_CLOSE int file = openat(tmp, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0 || write_all(file, message->data, message->length) < 0 || fsync(file) < 0 ||
        renameat(tmp, name, new, name) < 0) {
        fault_set(fault, errno, "cannot write to the outbox in the state folder");
        unlinkat(tmp, name, 0);
        return -1;
    }
    /* It is delivered by now, and to report a failure would invite a second copy. */
    fsync(new);
    fsync(outbox);
    return 0;
}
