#include "broker/workers/db/pg/session.h"

#include <fcntl.h>
#include <linux/tcp.h>
#include <netdb.h>
#include <openssl/x509.h>
#include <poll.h>
#include <sodium.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>

#include "broker/shared/url.h"
#include "broker/shared/worker.h"
#include "broker/workers/db/rows.h"
#include "proto/io.h"

#define CONNECT_SECONDS "5" /* for each address */
#define NO_FILE "/nonexistent"

enum {
    MAX_ADDRESSES = 2,
    /* Of the limit on rows, how many times may arrive: a bytea comes as hexadecimal digits. */
    WIRE_FACTOR = 3,
};

void result_free(PGresult **result)
{
    PQclear(*result);
    *result = NULL;
}

int session_fail(struct session *session, int code, const char *format, ...)
{
    char text[sizeof(session->fault->text)];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fault_set(session->fault, 0, "%s", text);
    session->fault->code = code;
    return -1;
}

/* libpq adds lines of guesses to what went wrong. */
static int fail_in_libpq(struct session *session, int code, const char *what)
{
    const Portero__DbLogin *login = session->asked->login;
    const char *said = PQerrorMessage(session->connection);
    const char *cause = strstr(said, " failed: ");

    if (cause && starts_with(said, "connection to server"))
        said = cause + strlen(" failed: ");
    return session_fail(session, code, "%s the database server %s:%u: %.*s", what, login->name,
                        login->port, (int)strcspn(said, "\n"), said);
}

static int fail_late(struct session *session)
{
    return session_fail(session, ETIMEDOUT, "the statement passed its time limit of %g seconds",
                        session->asked->max_milliseconds / 1000.0);
}

/* The addresses, and the name for the certificate of each, as lists for libpq. */
static int look_up(struct session *session, const char *host, struct buf *addresses,
                   struct buf *names)
{
    struct addrinfo *found, hints = {.ai_socktype = SOCK_STREAM};
    int error = getaddrinfo(host, NULL, &hints, &found), count = 0;
    char address[NI_MAXHOST];

    if (error)
        return session_fail(session, EHOSTUNREACH, "cannot find the database server %s: %s", host,
                            gai_strerror(error));
    for (const struct addrinfo *at = found; at && count < MAX_ADDRESSES; at = at->ai_next) {
        if (getnameinfo(at->ai_addr, at->ai_addrlen, address, sizeof(address), NULL, 0,
                        NI_NUMERICHOST) != 0)
            continue;
        buf_format(addresses, "%s%s", count ? "," : "", address);
        buf_format(names, "%s%s", count++ ? "," : "", session->asked->login->name);
    }
    freeaddrinfo(found);
    return 0;
}

/* libpq takes its authorities from one file. */
static int open_authorities(struct session *session)
{
    const ProtobufCBinaryData *own = &session->asked->login->cacert;
    AUTO_BUF struct buf all = BUF(16 * MIB);
    AUTO_CLOSE int file = memfd_create("authorities", MFD_CLOEXEC);

    if ((read_file(AT_FDCWD, X509_get_default_cert_file(), &all) < 0 && !own->len) ||
        !buf_add_byte(&all, '\n') || !buf_add(&all, own->data, own->len) || file < 0 ||
        write_all(file, all.data, all.length) < 0)
        return session_fail(session, EIO, "cannot read the system's certificates: %s",
                            strerror(errno));
    return take_fd(&file);
}

static const char *option(const PQconninfoOption *options, const char *keyword)
{
    for (; options && options->keyword; options++)
        if (equal(options->keyword, keyword))
            return options->val;
    return NULL;
}

static void ignore_notice(void *context UNUSED, const char *message UNUSED)
{
}

int session_open(struct session *session)
{
    const Portero__DbLogin *login = session->asked->login;
    bool local = host_is_loopback(login->name) && host_is_loopback(login->host);
    AUTO_BUF struct buf addresses = BUF(KIB), names = BUF(KIB);
    AUTO_CLOSE int authorities = local ? -1 : open_authorities(session);

    /* A resolver need not know that a name below "localhost" is this machine. */
    if ((!local && authorities < 0) ||
        look_up(session, local && !host_is_address(login->host) ? "localhost" : login->host,
                &addresses, &names) < 0)
        return -1;
    PQconninfoOption *url = PQconninfoParse(login->url, NULL);
    AUTO_FREE char *port = xformat("%u", login->port);
    AUTO_FREE char *roots = local ? xstrdup(NO_FILE) : xformat("/proc/self/fd/%d", authorities);
    AUTO_FREE char *password =
        xstrndup(login->password.len ? (char *)login->password.data : "", login->password.len);
    const char *settings[][2] = {
        {"user", option(url, "user")},
        {"dbname", option(url, "dbname")},
        {"password", password},
        {"passfile", NO_FILE},
        {"host", buf_text(&names)},
        {"hostaddr", buf_text(&addresses)},
        {"port", port},
        {"connect_timeout", CONNECT_SECONDS},
        {"sslmode", local ? "prefer" : "verify-full"},
        {"sslrootcert", roots},
        {"gssencmode", "disable"},
        {"client_encoding", "UTF8"},
        {"application_name", "portero"},
    };
    const char *keywords[COUNT(settings) + 1] = {0}, *values[COUNT(settings) + 1] = {0};

    for (size_t i = 0; i < COUNT(settings); i++) {
        keywords[i] = settings[i][0];
        values[i] = settings[i][1];
    }
    session->connection = PQconnectdbParams(keywords, values, false);
    sodium_memzero(password, login->password.len);
    PQconninfoFree(url);
    if (PQstatus(session->connection) != CONNECTION_OK ||
        PQsetnonblocking(session->connection, true) < 0)
        return fail_in_libpq(session, ECONNREFUSED, "cannot connect to");
    PQsetNoticeProcessor(session->connection, ignore_notice, NULL);
    return 0;
}

/* libpq holds a whole row in memory before it shows any of it. */
static bool is_flooded(const struct session *session)
{
    struct tcp_info info = {0};

    getsockopt(PQsocket(session->connection), IPPROTO_TCP, TCP_INFO, &info,
               &(socklen_t){sizeof(info)});
    return info.tcpi_bytes_received > (uint64_t)WIRE_FACTOR * session->asked->max_bytes;
}

/* The broker closes its socket to revoke. The server then rolls back, as no COMMIT comes. */
static int wait_for_server(struct session *session)
{
    int unsent = PQflush(session->connection);
    int64_t left_ms = session->deadline_ms - clock_steady_ms();
    struct pollfd watched[] = {
        {.fd = WORKER_SOCKET_FD, .events = POLLRDHUP},
        {.fd = PQsocket(session->connection), .events = unsent ? POLLIN | POLLOUT : POLLIN}};

    if (unsent >= 0 && (left_ms <= 0 || poll(watched, COUNT(watched), (int)left_ms) == 0))
        return fail_late(session);
    if (watched[0].revents)
        return session_fail(session, ECANCELED, "the statement was cancelled");
    if (unsent < 0 || !PQconsumeInput(session->connection))
        return fail_in_libpq(session, ECONNRESET, "lost the connection to");
    return is_flooded(session) ? rows_fail_too_large(session->asked, session->fault) : 0;
}

static int fail_in_server(struct session *session, const PGresult *result)
{
    const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char *said = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    const char *detail = PQresultErrorField(result, PG_DIAG_MESSAGE_DETAIL);
    const char *hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT);
    const char *severity = PQresultErrorField(result, PG_DIAG_SEVERITY_NONLOCALIZED);

    if (!state || !said || !severity || !equal(severity, "ERROR"))
        return fail_in_libpq(session, ECONNRESET, "lost the connection to");
    session->lost = false;
    if (equal(state, "57014") && clock_steady_ms() + 1 >= session->deadline_ms)
        return fail_late(session);
    if (!session->asked->login->writable && (equal(state, "25006") || equal(state, "25001")))
        return session_fail(session, EROFS, READ_ONLY_RULE);
    if (equal(state, "42601") && strstr(said, "multiple commands"))
        return session_fail(session, EPERM, "a call takes exactly one SQL statement");
    return session_fail(session, EINVAL, "%.600s%s%.400s%s%.200s (SQLSTATE %.5s)", said,
                        detail ? ": " : "", detail ? detail : "", hint ? " " : "", hint ? hint : "",
                        state);
}

int session_next(struct session *session, PGresult **result)
{
    result_free(result);
    session->lost = true;
    while (PQisBusy(session->connection))
        if (wait_for_server(session) < 0)
            return -1;
    if ((*result = PQgetResult(session->connection)))
        switch (PQresultStatus(*result)) {
        case PGRES_COMMAND_OK:
        case PGRES_TUPLES_OK:
        case PGRES_SINGLE_TUPLE:
            break;
        case PGRES_EMPTY_QUERY:
            return session_fail(session, EINVAL, "a call takes exactly one SQL statement");
        case PGRES_COPY_IN:
        case PGRES_COPY_OUT:
            return session_fail(session, EPERM, "COPY is not allowed; use SELECT or INSERT");
        default:
            return fail_in_server(session, *result);
        }
    session->lost = false;
    return *result != NULL;
}

int session_finish(struct session *session, int sent, PGresult **kept)
{
    AUTO_RESULT PGresult *result = NULL;
    int more;

    session->lost = true;
    if (!sent)
        return fail_in_libpq(session, ECONNRESET, "lost the connection to");
    while ((more = session_next(session, &result)) > 0)
        if (kept && (PQnfields(result) || !*kept)) {
            result_free(kept);
            *kept = take_pointer(&result);
        }
    return more;
}

int session_run(struct session *session, const char *sql, PGresult **kept)
{
    if (poll(&(struct pollfd){.fd = WORKER_SOCKET_FD, .events = POLLRDHUP}, 1, 0) > 0)
        return session_fail(session, ECANCELED, "the statement was cancelled");
    return session_finish(session, PQsendQuery(session->connection, sql), kept);
}
