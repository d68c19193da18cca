/* Moving bytes between a call's input and output and the descriptors that the broker sent. */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

#include "capsule/client/client.h"
#include "proto/io.h"

int client_emit(portero_call *call, struct sink *sink, const void *bytes, size_t length)
{
    if (sink->fd >= 0)
        return write_all(sink->fd, bytes, length) < 0
                   ? client_fail(call, errno, "cannot write the output")
                   : 0;

    size_t room = sink->kept.limit - sink->kept.length;
    if (!buf_add(&sink->kept, bytes, length < room ? length : room))
        return client_fail(call, ENOMEM, "cannot keep the output");
    if (length > room)
        return client_fail(call, EMSGSIZE, "the output is over %zu bytes", sink->kept.limit);
    return 0;
}

int client_gather_input(portero_call *call, size_t most)
{
    if (call->input_fd < 0)
        return 0;
    buf_free(&call->gathered);
    call->gathered.limit = most;
    if (read_all(call->input_fd, &call->gathered) < 0)
        return errno == EFBIG ? client_fail(call, E2BIG, "the input is over %zu MiB", most / MIB)
                              : client_fail(call, errno, "cannot read the input");
    portero_call_set_input(call, call->gathered.data, call->gathered.length);
    return 0;
}

/* After a failed call: true if it is worth repeating, having waited for the fd where needed. */
static bool wait_for(int fd, short events)
{
    if (errno == EAGAIN)
        return poll(&(struct pollfd){.fd = fd, .events = events}, 1, -1) >= 0 || errno == EINTR;
    return errno == EINTR;
}

int client_send_all(int socket, const void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t sent = wire_write(socket, (const uint8_t *)bytes + done, length - done, NULL, 0);
        if (sent >= 0)
            done += (size_t)sent;
        else if (!wait_for(socket, POLLOUT))
            return -1;
    }
    return 0;
}

ssize_t client_read(int fd, void *into, size_t most)
{
    ssize_t got;
    do
        got = read(fd, into, most);
    while (got < 0 && wait_for(fd, POLLIN));
    return got;
}

/* Moves one chunk. Returns 1, or 0 at the end. */
static int pass_chunk(portero_call *call, int from, struct sink *to)
{
    uint8_t chunk[CLIENT_CHUNK];
    ssize_t got = client_read(from, chunk, sizeof(chunk));

    if (got < 0)
        return client_fail(call, errno, "cannot read");
    return got == 0 ? 0 : client_emit(call, to, chunk, (size_t)got) < 0 ? PORTERO_FAILED : 1;
}

int client_read_file(portero_call *call)
{
    int result;

    if (call->offset && lseek(call->fds.fd[0], call->offset, SEEK_SET) < 0)
        return client_fail(call, errno, "cannot seek");
    while ((result = pass_chunk(call, call->fds.fd[0], &call->output)) > 0)
        continue;
    return result;
}

int client_close_drop(portero_call *call, int socket)
{
    uint8_t verdict;

    shutdown(socket, SHUT_WR);
    if (client_read(socket, &verdict, 1) != 1)
        return client_fail(call, EIO, "the broker did not confirm the write");
    return verdict ? client_fail(call, verdict, "cannot write") : 0;
}

int client_write_file(portero_call *call)
{
    bool drop = call->handle == PORTERO__REPLY__HANDLE__DROP;
    int (*put)(int, const void *, size_t) = drop ? client_send_all : write_all;
    int fd = call->fds.fd[0], failed = put(fd, call->input, call->input_length);

    while (!failed && call->input_fd >= 0) {
        uint8_t chunk[CLIENT_CHUNK];
        ssize_t got = client_read(call->input_fd, chunk, sizeof(chunk));
        if (got < 0)
            return client_fail(call, errno, "cannot read the input");
        if (got == 0)
            break;
        failed = put(fd, chunk, (size_t)got);
    }
    int cause = errno;
    if (drop && client_close_drop(call, fd) < 0)
        return PORTERO_FAILED;
    if (failed)
        return client_fail(call, cause, "cannot write");
    /* A network file system reports a full disk only now. */
    return close(wire_fds_take(&call->fds, 0)) < 0 ? client_fail(call, errno, "cannot write") : 0;
}

/* The half of a relay that goes to the socket or pipe. It never blocks, or both ends could wait on
 * a full buffer. */
struct upload {
    int from; /* -1 once it has ended */
    const uint8_t *next;
    size_t left;
    int error; /* why input was left unsent */
    uint8_t chunk[CLIENT_CHUNK];
};

static void upload_advance(struct upload *upload, ssize_t sent)
{
    if (sent >= 0) {
        upload->next += sent;
        upload->left -= (size_t)sent;
    } else if (errno != EAGAIN && errno != EINTR) { /* the far end reads no more, but may write */
        upload->error = errno;
        upload->left = 0;
        upload->from = -1;
    }
}

static int upload_fill(portero_call *call, struct upload *upload)
{
    ssize_t got = client_read(upload->from, upload->chunk, sizeof(upload->chunk));

    if (got < 0)
        return client_fail(call, errno, "cannot read the input");
    if (got == 0)
        upload->from = -1;
    upload->next = upload->chunk;
    upload->left = (size_t)got;
    return 0;
}

/* The far end has ended its output, and may still be reading. Input that is at hand goes to it, but
 * none is waited for: a terminal's may never end. */
static int upload_finish(portero_call *call, struct upload *upload, int socket)
{
    while (!upload->error) {
        if (client_send_all(socket, upload->next, upload->left) < 0)
            upload->error = errno;
        else if (upload->from < 0 || poll(&(struct pollfd){upload->from, POLLIN, 0}, 1, 0) <= 0)
            return 0;
        else if (upload_fill(call, upload) < 0)
            return PORTERO_FAILED;
    }
    return client_fail(call, upload->error, "the far end did not take all of the input");
}

int client_relay_stream(portero_call *call)
{
    struct upload upload = {
        .from = call->input_fd, .next = call->input, .left = call->input_length};
    int socket = call->fds.fd[0], result = 1;

    for (bool shut = false; result > 0;) {
        if (!shut && !upload.left && upload.from < 0) {
            shutdown(socket, SHUT_WR);
            shut = true;
        }
        struct pollfd watched[] = {{socket, POLLIN | (upload.left ? POLLOUT : 0), 0},
                                   {upload.left ? -1 : upload.from, POLLIN, 0}};
        if (poll(watched, COUNT(watched), -1) < 0 && errno != EINTR)
            return client_fail(call, errno, "cannot wait for the connection");
        if (watched[0].revents & POLLOUT)
            upload_advance(&upload,
                           send(socket, upload.next, upload.left, MSG_DONTWAIT | MSG_NOSIGNAL));
        if (watched[1].revents && upload_fill(call, &upload) < 0)
            return PORTERO_FAILED;
        if (watched[0].revents & ~POLLOUT)
            result = pass_chunk(call, socket, &call->output);
    }
    return result < 0 ? result : upload_finish(call, &upload, socket);
}

int client_relay_output(portero_call *call)
{
    struct pollfd pipes[] = {{call->fds.fd[0], POLLIN, 0}, {call->fds.fd[1], POLLIN, 0}};

    while (pipes[0].fd >= 0 || pipes[1].fd >= 0) {
        if (poll(pipes, COUNT(pipes), -1) < 0) {
            if (errno == EINTR)
                continue;
            return client_fail(call, errno, "cannot wait for the command");
        }
        for (size_t i = 0; i < COUNT(pipes); i++) {
            int result = pipes[i].revents
                             ? pass_chunk(call, pipes[i].fd, i ? &call->errors : &call->output)
                             : 1;
            if (result < 0)
                return result;
            if (result == 0)
                pipes[i].fd = -1;
        }
    }
    return 0;
}

/* The input goes on until the sub-agent's last reply, as it may close its output and still read. */
int client_relay_streams(portero_call *call)
{
    struct upload upload = {.from = call->grant ? call->input_fd : -1,
                            .next = call->input,
                            .left = call->grant ? call->input_length : 0};
    int *input = &call->fds.fd[0], outputs[] = {call->fds.fd[1], call->fds.fd[2]};
    char path[32];

    /* A pipe that has a reader raises no SIGPIPE. */
    snprintf(path, sizeof(path), "/proc/self/fd/%d", *input);
    AUTO_CLOSE int reader = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (reader < 0 || set_nonblocking(*input) < 0)
        return client_fail(call, errno, "cannot write to the sub-agent");
    for (;;) {
        bool is_silent = outputs[0] < 0 && outputs[1] < 0;
        if (!upload.left && upload.from < 0)
            close_fd(input);
        struct pollfd watched[] = {
            {outputs[0], POLLIN, 0},
            {outputs[1], POLLIN, 0},
            {upload.left ? *input : upload.from, upload.left ? POLLOUT : POLLIN, 0},
            {is_silent ? call->broker : -1, POLLIN, 0}};
        if (poll(watched, COUNT(watched), -1) < 0 && errno != EINTR)
            return client_fail(call, errno, "cannot wait for the sub-agent");
        if (watched[3].revents)
            return 0;
        if (watched[2].revents && upload.left)
            upload_advance(&upload, write(*input, upload.next, upload.left));
        else if (watched[2].revents && upload_fill(call, &upload) < 0)
            return PORTERO_FAILED;
        for (size_t i = 0; i < COUNT(outputs); i++) {
            int result = watched[i].revents
                             ? pass_chunk(call, outputs[i], i ? &call->errors : &call->output)
                             : 1;
            if (result < 0)
                return result;
            outputs[i] = result ? outputs[i] : -1;
        }
    }
}
