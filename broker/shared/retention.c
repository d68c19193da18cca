#include "broker/shared/retention.h"

#include <inttypes.h>

#include "proto/places.h"

enum {
    MAX_DAYS = 36500
};

int retention_read(const struct field *top, struct retention *retention)
{
    struct field field = field_key(top, "retention");
    struct field days = field_key(&field, "days"), size = field_key(&field, "maxMiB");

    *retention = (struct retention){0};
    if ((field.value && field_check_keys(&field, "days maxMiB") < 0) ||
        (days.value && field_number(&days, 1, MAX_DAYS, &retention->days) < 0))
        return -1;
    return size.value ? field_number(&size, 1, INT32_MAX, &retention->max_mib) : 0;
}

void retention_command(struct retention retention, struct list *argv)
{
    if (!retention.days && !retention.max_mib)
        return;
    list_take(argv, place_installed("bin/portero"));
    list_add(argv, "prune");
    if (retention.days)
        list_take(argv, xformat("--older-than=%" PRIu64 "d", retention.days));
    if (retention.max_mib)
        list_take(argv, xformat("--max-size=%" PRIu64 "M", retention.max_mib));
}
