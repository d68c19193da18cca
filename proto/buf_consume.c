/* Apart from buf.c, as only the programs that parse a stream need it. */
#include "proto/buf.h"

void buf_consume(struct buf *buf, size_t count)
{
    if (count > buf->length)
        abort();
    if (count == 0)
        return;
    memmove(buf->data, buf->data + count, buf->length - count);
    buf_truncate(buf, buf->length - count);
}
