#include "broker/workers/content/extract.h"

#include <fcntl.h>
#include <poll.h>
#include <strings.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "broker/shared/examination.h"
#include "proto/lockdown.h"
#include "proto/text.h"
#include "proto/wire.h"
#include "proto/worker_extract.pb-c.h"

static int extractor = -1;

/* The worker can no longer start a program once it is locked down, so this process waits to. It
 * reads nothing, and keeps none of the worker's descriptors. */
static _Noreturn void become_extractor(int socket)
{
    prctl(PR_SET_NAME, "portero-standby");
    if (dup2(socket, WORKER_SOCKET_FD) < 0 ||
        close_range(WORKER_SOCKET_FD + 1, EXTRACT_PROGRAM_FD - 1, 0) < 0 ||
        close_range(EXTRACT_PROGRAM_FD + 1, ~0U, 0) < 0)
        _exit(EXIT_PORTERO);
    struct pollfd first = {WORKER_SOCKET_FD, POLLIN, 0};
    if (poll(&first, 1, -1) == 1 && first.revents == POLLIN)
        fexecve(EXTRACT_PROGRAM_FD, (char *[]){"portero-extract", NULL}, (char *[]){NULL});
    _exit(EXIT_PORTERO);
}

void extract_start(void)
{
    int ends[2];

    lockdown_memory();
    if (fcntl(EXTRACT_PROGRAM_FD, F_SETFD, FD_CLOEXEC) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        die("cannot prepare portero-extract: %s", strerror(errno));
    if (fork() == 0)
        become_extractor(ends[1]);
    close(ends[1]);
    close(EXTRACT_PROGRAM_FD);
    extractor = ends[0];
}

static enum examination read_pieces(int socket, struct buf *text)
{
    for (;;) {
        AUTO_MESSAGE Portero__ExtractPiece *piece =
            wire_receive(socket, &portero__extract_piece__descriptor, SOURCE_MAX_SIZE + KIB, NULL);
        if (!piece || piece->status >= EXAMINATION_COUNT)
            return NOT_EXAMINED_DAMAGED;
        if (piece->text.len && (!utf8_valid(piece->text.data, piece->text.len) ||
                                memchr(piece->text.data, 0, piece->text.len) ||
                                !buf_add(text, piece->text.data, piece->text.len)))
            return NOT_EXAMINED_DAMAGED;
        if (piece->is_last)
            return piece->status;
    }
}

static enum examination ask_extractor(const char *media_type, const void *bytes, size_t length,
                                      struct buf *text)
{
    Portero__ExtractTurn turn = PORTERO__EXTRACT_TURN__INIT;
    Portero__ExtractOrder order = PORTERO__EXTRACT_ORDER__INIT;
    AUTO_FDS struct wire_fds fds = {0};

    if (wire_send(extractor, &turn.base, NULL, 0) < 0)
        return NOT_EXAMINED_DAMAGED;
    AUTO_MESSAGE Portero__ExtractTurn *begun =
        wire_receive(extractor, turn.base.descriptor, KIB, &fds);
    int socket = wire_fds_take(&fds, 0);
    order.media_type = (char *)(media_type ? media_type : "");
    order.content = (ProtobufCBinaryData){length, (uint8_t *)bytes};
    enum examination status = wire_send(socket, &order.base, NULL, 0) < 0
                                  ? NOT_EXAMINED_DAMAGED
                                  : read_pieces(socket, text);
    close_fd(&socket);
    AUTO_MESSAGE Portero__ExtractTurn *ended =
        wire_receive(extractor, turn.base.descriptor, KIB, NULL);
    return status == NOT_EXAMINED_DAMAGED && ended && ended->timed_out ? NOT_EXAMINED_TIMED_OUT
                                                                       : status;
}

/* A mail of one plain part says in its own bytes all that it has to say. */
static bool is_plain_mail(const void *bytes, size_t length)
{
    static const char *const marks[] = {"multipart/", "message/", "application/",
                                        "image/",     "?q?",      "?b?"};
    AUTO_FREE char *text = xstrndup(bytes, MIN(length, SOURCE_MAX_SIZE));
    const char *charset = strcasestr(text, "charset=");

    for (size_t i = 0; i < COUNT(marks); i++)
        if (strcasestr(text, marks[i]))
            return false;
    if (!charset)
        return true;
    charset += strlen("charset=");
    charset += *charset == '"';
    return !strncasecmp(charset, "utf-8", 5) || !strncasecmp(charset, "us-ascii", 8);
}

const char *extract_and_add(struct analysis *analysis, uint64_t id, const char *name,
                            const char *media_type, const void *bytes, size_t length)
{
    AUTO_BUF struct buf text = BUF(SOURCE_MAX_SIZE);
    enum format format = format_of(bytes, length);
    enum examination status = length > SOURCE_MAX_SIZE ? NOT_EXAMINED_TOO_LARGE : EXAMINED;
    char charset[MAX_CHARSET + 1];
    /* The analysis reads UTF-16 under a byte order mark itself, with offsets into the file. */
    bool converts = (format == FORMAT_TEXT || format == FORMAT_BINARY) &&
                    charset_of(media_type, bytes, length, charset) && !equal(charset, "UTF-16");

    if (converts || format == FORMAT_PDF || format == FORMAT_OFFICE ||
        (format == FORMAT_MAIL && !is_plain_mail(bytes, length)))
        status = length > DOCUMENT_MAX_SIZE ? NOT_EXAMINED_TOO_LARGE
                                            : ask_extractor(media_type, bytes, length, &text);
    else if (format >= FORMAT_COMPOUND)
        status = examination_of_binary(format, bytes, length);

    /* A text cannot escape the analysis by claiming a format that it does not have. */
    if (text.length)
        analysis_add_extracted(analysis, id, name, media_type, &text, length);
    else if (looks_like_text(bytes, length))
        analysis_add(analysis, id, name, media_type, bytes, length);
    return status == EXAMINED ? NULL : examination_name(status);
}
