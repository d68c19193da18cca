#include "proto/format.h"

#include <time.h>

void text_hex(struct buf *out, const void *bytes, size_t length)
{
    static const char digits[] = "0123456789abcdef";
    for (size_t i = 0; i < length; i++) {
        uint8_t byte = ((const uint8_t *)bytes)[i];
        buf_add(out, (char[]){digits[byte >> 4], digits[byte & 15]}, 2);
    }
}

void text_time(struct buf *out, int64_t nanoseconds)
{
    time_t seconds = nanoseconds < 0 ? 0 : nanoseconds / 1000000000;
    struct tm parts = {0};

    gmtime_r(&seconds, &parts);
    buf_format(out, "%04d-%02d-%02dT%02d:%02d:%02d.%06dZ", parts.tm_year + 1900, parts.tm_mon + 1,
               parts.tm_mday, parts.tm_hour, parts.tm_min, parts.tm_sec,
               nanoseconds < 0 ? 0 : (int)(nanoseconds % 1000000000 / 1000));
}
