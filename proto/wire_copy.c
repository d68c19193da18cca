/* Apart from wire.c, which libportero links: this ends the process when memory runs out. */
#include "proto/wire.h"

ProtobufCBinaryData wire_packed(const ProtobufCMessage *message)
{
    uint8_t *packed = xreallocarray(NULL, protobuf_c_message_get_packed_size(message) + 1, 1);
    return (ProtobufCBinaryData){protobuf_c_message_pack(message, packed), packed};
}

void *wire_copy(const ProtobufCMessage *message)
{
    ProtobufCBinaryData packed = wire_packed(message);
    void *copy = protobuf_c_message_unpack(message->descriptor, NULL, packed.len, packed.data);

    free(packed.data);
    if (!copy)
        die("out of memory");
    return copy;
}
