/* Apart from wire.c, which libportero links: this ends the process when memory runs out. */
#include "proto/wire.h"

void *wire_copy(const ProtobufCMessage *message)
{
    AUTO_FREE uint8_t *packed = xcalloc(1, protobuf_c_message_get_packed_size(message) + 1);
    size_t size = protobuf_c_message_pack(message, packed);
    void *copy = protobuf_c_message_unpack(message->descriptor, NULL, size, packed);

    if (!copy)
        die("out of memory");
    return copy;
}
