/* The one wire format: a 4-byte big-endian length, then a protobuf message, on a Unix stream
 * socket. Descriptors ride on a frame's first byte. This is the only code that receives them. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "proto/buf.h"

enum {
    WIRE_MAX_FDS = 8
};

struct wire_fds {
    int fd[WIRE_MAX_FDS];
    size_t count;
};

int wire_fds_take(struct wire_fds *fds, size_t index); /* -1 if there is none */
void wire_fds_close(struct wire_fds *fds);
#define AUTO_FDS __attribute__((cleanup(wire_fds_close)))

enum wire_status {
    WIRE_MESSAGE,
    WIRE_AGAIN,  /* a non-blocking socket has no whole frame yet */
    WIRE_CLOSED, /* the peer left between two frames */
    WIRE_BROKEN, /* `problem` says how; the connection must end */
};

/* What a connection accepts, and the frame that is half read. */
struct wire_reader {
    const ProtobufCMessageDescriptor *type;
    size_t max_size;
    size_t max_fds;
    const char *problem;

    uint8_t header[4];
    size_t header_length;
    struct buf body;
    struct wire_fds fds;
};

/* On WIRE_MESSAGE the caller owns *message and, unless `fds` is NULL, the descriptors. */
enum wire_status wire_read(struct wire_reader *reader, int socket, void *message,
                           struct wire_fds *fds);
void wire_reader_free(struct wire_reader *reader);

/* Appends the frame for a message. */
bool wire_pack(struct buf *out, const ProtobufCMessage *message);

/* One sendmsg(), which never raises SIGPIPE. The descriptors are borrowed. */
ssize_t wire_write(int socket, const void *bytes, size_t count, const int *fds, size_t fd_count);

/* For blocking sockets. wire_send() returns 0 or -1; wire_receive() the message or NULL, with
 * errno 0 when the peer simply left. */
int wire_send(int socket, const ProtobufCMessage *message, const int *fds, size_t fd_count);
void *wire_receive(int socket, const ProtobufCMessageDescriptor *type, size_t max_size,
                   struct wire_fds *fds);

void wire_free(void *message_pointer); /* takes the address of a message pointer, and clears it */
#define AUTO_MESSAGE __attribute__((cleanup(wire_free)))

ProtobufCBinaryData wire_packed(const ProtobufCMessage *message); /* free() its data */
void *wire_copy(const ProtobufCMessage *message) NEVER_NULL;      /* for wire_free() */

/* The address of a temporary message, whose oneof `body` holds `value` as its `field`. */
#define WIRE_ONEOF(Type, type, body_case_name, field, value)                             \
    (&(Portero__##Type){.base = PROTOBUF_C_MESSAGE_INIT(&portero__##type##__descriptor), \
                        .body_case = (body_case_name),                                   \
                        .field = (value)})

/* A `bytes` field that borrows a C string, which may be NULL. */
static inline ProtobufCBinaryData wire_bytes(const char *text)
{
    return (ProtobufCBinaryData){text ? strlen(text) : 0, (uint8_t *)text};
}
