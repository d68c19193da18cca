#include "broker/daemon/site_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "broker/daemon/config.h"
#include "proto/io.h"
#include "proto/places.h"

static int read_checked(struct buf *text, struct fault *fault)
{
    if (read_file(AT_FDCWD, SITE_POLICY, text) < 0)
        return fail(fault,
                    "cannot read " SITE_POLICY ": %s. It must be a file of at most 1 MiB that "
                    "everyone may read, in a folder that everyone may enter",
                    strerror(errno));
    if (!text->length)
        return fail(fault, SITE_POLICY " is empty; write {} for a policy that bounds nothing");
    return check_only_root_writes(SITE_POLICY, fault);
}

int site_file_read(struct buf *text, struct fault *fault)
{
    /* A link that leads nowhere, or a folder that cannot be entered, is not the lack of a policy.
     */
    if (lstat(SITE_POLICY, &(struct stat){0}) < 0 && (errno == ENOENT || errno == ENOTDIR))
        return 0;
    if (read_checked(text, fault) == 0)
        return 0;
    return fail(fault, SITE_POLICY_BROKEN "%s", fault->text);
}
