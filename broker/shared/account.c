#include "broker/shared/account.h"

#include <fcntl.h>

#include "proto/io.h"
#include "proto/text.h"

char *account_name(uid_t uid)
{
    AUTO_BUF struct buf users = BUF(16 * MIB);
    char *rest = read_file(AT_FDCWD, "/etc/passwd", &users) == 0 ? (char *)users.data : NULL;

    for (char *line; (line = strsep(&rest, "\n"));) {
        const char *name = strsep(&line, ":");
        uint64_t number;
        strsep(&line, ":");
        const char *digits = strsep(&line, ":");
        if (digits && text_to_number(digits, UINT32_MAX, &number) && number == uid)
            return xstrndup(name, 64);
    }
    return NULL;
}
