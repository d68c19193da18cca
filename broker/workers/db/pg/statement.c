/* The SQL is never parsed here. It is sent as a prepared statement, which cannot be several, in
 * a transaction that is committed only for a write, and the server is asked what it did. */
#include "broker/workers/db/pg/statement.h"

#include <regex.h>

#include "broker/workers/db/pg/role.h"
#include "broker/workers/db/pg/values.h"
#include "broker/workers/db/rows.h"
#include "proto/json_values.h"

/* Or an operator that the role has made could answer Portero's questions. */
#define OWN_NAMES "SET LOCAL search_path = pg_catalog, pg_temp; "

static int ask(struct session *session, const char *sql, bool *is_so)
{
    AUTO_RESULT PGresult *result = NULL;

    if (session_run(session, sql, &result) < 0)
        return -1;
    if (PQntuples(result) != 1)
        return session_fail(session, EPROTO, "the server does not answer as PostgreSQL does");
    *is_so = equal(PQgetvalue(result, 0, 0), "t");
    return 0;
}

/* The first query also takes the transaction's snapshot, after which its mode cannot be set. */
static int begin(struct session *session, char **advice)
{
    uint32_t limit_ms = session->asked->max_milliseconds;
    AUTO_FREE char *sql =
        xformat("BEGIN %s; " OWN_NAMES "SET LOCAL statement_timeout = %u; "
                "SET LOCAL idle_in_transaction_session_timeout = %u",
                session->asked->login->writable ? "" : "READ ONLY", limit_ms, limit_ms);

    if (session_run(session, sql, NULL) < 0 || role_check(session, advice) < 0)
        return -1;
    return session_run(session, "SET LOCAL search_path TO DEFAULT", NULL);
}

/* Before version 16 a query can reset `transaction_read_only`, and then move a sequence, which no
 * rollback takes back. These are the built-in ways to it: set_config(), the functions that run SQL
 * from a string, a name in escapes, and an explained update of pg_settings. */
static bool may_leave_read_only(const struct session *session)
{
    const char *sql = session->asked->sql;
    regex_t ways;

    if (session->asked->login->writable || PQserverVersion(session->connection) >= 160000)
        return false;
    if (regcomp(&ways, "\\<(set_config|query_to_xml(_and_xmlschema)?|ts_stat|ts_rewrite)\\>|u&\"",
                REG_EXTENDED | REG_ICASE | REG_NOSUB) != 0)
        return true;
    bool found = regexec(&ways, sql, 0, NULL, 0) != REG_NOMATCH;
    regfree(&ways);
    return found || (strcasestr(sql, "pg_settings") && strcasestr(sql, "update"));
}

/* Ends a statement whose client has left, where the server can: from version 14, not on Windows. */
static int watch_connection(struct session *session)
{
    return session_run(session, "SET client_connection_check_interval = 1000", NULL) < 0 &&
                   (session->lost || session_finish(session, true, NULL) < 0)
               ? -1
               : 0;
}

static int send_statement(struct session *session)
{
    PGconn *connection = session->connection;
    AUTO_RESULT PGresult *described = NULL;
    __attribute__((cleanup(parameters_free))) struct parameters parameters = {0};

    if (may_leave_read_only(session))
        return session_fail(session, EPERM,
                            "before PostgreSQL 16 a query may not name set_config, or a function "
                            "that runs SQL from a string");
    if (session_finish(session, PQsendPrepare(connection, "", session->asked->sql, 0, NULL), NULL) <
            0 ||
        session_finish(session, PQsendDescribePrepared(connection, ""), &described) < 0)
        return -1;
    /* So SET, DO, COMMIT, COPY, NOTIFY, CLUSTER and the like are never run. */
    if (!session->asked->login->writable && !PQnfields(described))
        return session_fail(session, EROFS, READ_ONLY_RULE);
    if (parameters_read(&parameters, session->asked->parameters, described, session->fault) < 0)
        return -1;
    if (!PQsendQueryPrepared(connection, "", parameters.count, (const char **)parameters.values,
                             parameters.lengths, parameters.formats, 0) ||
        !PQsetSingleRowMode(connection))
        return session_finish(session, false, NULL);
    return 0;
}

static bool controls_transaction(const char *tag)
{
    static const char *const tags[] = {"BEGIN",    "START TRANSACTION", "COMMIT",
                                       "ROLLBACK", "SAVEPOINT",         "PREPARE TRANSACTION"};

    for (size_t i = 0; i < COUNT(tags); i++)
        if (equal(tag, tags[i]))
            return true;
    return false;
}

static int take_ending(struct session *session, PGresult *result, struct answer *answer)
{
    const char *tag = PQcmdStatus(result);

    if (controls_transaction(tag))
        return session_fail(session, EPERM, "each call is one transaction of its own");
    if (!starts_with(tag, "SELECT") || !PQnfields(result))
        answer->changes = strtoull(PQcmdTuples(result), NULL, 10);
    if (!PQnfields(result)) {
        json_begin_object(&answer->rows, NULL);
        json_add_uint(&answer->rows, "changes", answer->changes);
        json_end_object(&answer->rows);
        buf_add_byte(&answer->rows, '\n');
    }
    return 0;
}

static int collect_rows(struct session *session, struct answer *answer)
{
    AUTO_RESULT PGresult *result = NULL;
    AUTO_LIST struct list names = {0};
    int more;

    while ((more = session_next(session, &result)) > 0) {
        if (PQresultStatus(result) != PGRES_SINGLE_TUPLE) {
            if (take_ending(session, result, answer) < 0)
                return -1;
            continue;
        }
        while ((int)names.count < PQnfields(result))
            rows_name_column(&names, PQfname(result, (int)names.count));
        row_add(&answer->rows, result, &names);
        if (++answer->row_count > session->asked->max_rows || answer->rows.failed)
            return rows_fail_too_large(session->asked, session->fault);
    }
    return more;
}

/* Some functions write although the transaction is read-only, such as those for large objects. It
 * is never committed, so this only makes the refusal known. */
static int end_query(struct session *session)
{
    bool wrote = true;

    if (ask(session, OWN_NAMES "SELECT txid_current_if_assigned() IS NOT NULL", &wrote) < 0)
        return -1;
    return wrote ? session_fail(session, EROFS, READ_ONLY_RULE) : 0;
}

/* A role may change its own password, and the agent would then know it. */
static int end_write(struct session *session)
{
    bool changed_role = true;

    if (ask(session,
            "SET CONSTRAINTS ALL IMMEDIATE; CLOSE ALL; " OWN_NAMES
            "SELECT sum(pg_stat_get_xact_tuples_inserted(t) + pg_stat_get_xact_tuples_updated(t) + "
            "pg_stat_get_xact_tuples_deleted(t)) > 0 FROM "
            "unnest('{pg_authid, pg_auth_members, pg_db_role_setting}'::regclass[]) AS t",
            &changed_role) < 0)
        return -1;
    if (changed_role)
        return session_fail(session, EPERM, "no role, password or lasting setting can be changed");
    return 0;
}

static int run(struct session *session, struct answer *answer)
{
    bool writable = session->asked->login->writable;

    if (session_open(session) < 0 || watch_connection(session) < 0 ||
        begin(session, &answer->advice) < 0 || send_statement(session) < 0 ||
        collect_rows(session, answer) < 0 || (writable ? end_write : end_query)(session) < 0) {
        int code = session->fault->code;
        return writable && (session->lost || code == ECONNREFUSED) && code != EPERM
                   ? session_fail(session, code, "%s; nothing was changed", session->fault->text)
                   : -1;
    }
    if (!writable || session_run(session, "COMMIT", NULL) == 0)
        return 0;
    return session->lost ? session_fail(session, session->fault->code,
                                        "%s, during the commit: the change may or may not have "
                                        "been made, and will not be tried again",
                                        session->fault->text)
                         : -1;
}

int pg_run(const Portero__DbStatement *asked, struct answer *answer, struct fault *fault)
{
    struct session session = {
        .asked = asked, .fault = fault, .deadline_ms = clock_steady_ms() + asked->max_milliseconds};
    int result = run(&session, answer);

    PQfinish(session.connection); /* which rolls back whatever was not committed */
    return result;
}
