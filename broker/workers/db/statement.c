/* The SQL is never looked at here. What it may do is settled by how the connection is opened and by
 * the authorizer, which SQLite consults as it compiles. The database's own schema is not trusted.
 */
#include "broker/workers/db/statement.h"

#include <poll.h>
#include <strings.h>

#include "broker/workers/db/opener.h"
#include "broker/workers/db/rows.h"
#include "broker/workers/db/values.h"
#include "proto/json_values.h"

enum {
    MAX_HEAP = 256 * 1024 * 1024,
    STEPS_PER_CHECK = 10000,
    BUSY_STEP_MS = 5,
};

struct session {
    struct statement *statement;
    sqlite3 *db;
    sqlite3_stmt *prepared;
    int64_t deadline;
    const char *denied; /* why the authorizer refused */
};

static bool is_one_of(const char *name, const char *const *names, size_t count)
{
    for (size_t i = 0; name && i < count; i++)
        if (strcasecmp(name, names[i]) == 0)
            return true;
    return false;
}

static bool pragma_only_reads(const char *name, const char *argument)
{
    static const char *const about_something[] = {
        "table_info",  "table_xinfo",      "table_list",        "index_list",      "index_info",
        "index_xinfo", "foreign_key_list", "foreign_key_check", "integrity_check", "quick_check",
    };
    static const char *const settings[] = {
        "application_id", "collation_list", "compile_options", "data_version",   "database_list",
        "encoding",       "foreign_keys",   "freelist_count",  "function_list",  "module_list",
        "page_count",     "page_size",      "query_only",      "schema_version", "user_version",
    };
    return is_one_of(name, about_something, COUNT(about_something)) ||
           (!argument && is_one_of(name, settings, COUNT(settings)));
}

/* Writes pass here, as virtual tables prepare some that a query never runs. */
static int authorize(void *context, int action, const char *first, const char *second,
                     const char *database UNUSED, const char *trigger UNUSED)
{
    static const char *const functions[] = {"load_extension", "fts3_tokenizer"};
    struct session *session = context;

    if (action == SQLITE_ATTACH || action == SQLITE_DETACH)
        session->denied = "no other database can be attached";
    else if (action == SQLITE_TRANSACTION || action == SQLITE_SAVEPOINT)
        session->denied = "each call is one transaction of its own";
    else if (action == SQLITE_PRAGMA && !pragma_only_reads(first, second))
        session->denied = "only pragmas that describe the database are allowed";
    else if (action == SQLITE_FUNCTION && is_one_of(second, functions, COUNT(functions)))
        session->denied = "no extension can be loaded";
    else
        return SQLITE_OK;
    return SQLITE_DENY;
}

static int must_stop(void *context)
{
    const struct session *session = context;
    struct pollfd broker = {.fd = session->statement->broker, .events = POLLRDHUP};

    return clock_steady_ms() >= session->deadline || poll(&broker, 1, 0) > 0;
}

static int wait_for_lock(void *context, int tries UNUSED)
{
    poll(NULL, 0, BUSY_STEP_MS);
    return !must_stop(context);
}

static int fail_as(struct fault *fault, int code)
{
    fault->code = code;
    return -1;
}

static int fail_in_engine(const struct session *session, struct fault *fault)
{
    double seconds = session->statement->asked->max_milliseconds / 1000.0;
    const char *said = sqlite3_errmsg(session->db);

    /* The authorizer is not asked about VACUUM; the call's own transaction is what stops it. */
    if (session->denied || equal(said, "cannot VACUUM from within a transaction")) {
        fault_set(fault, 0, "%s", session->denied ? session->denied : "VACUUM is not allowed");
        return fail_as(fault, EPERM);
    }
    switch (sqlite3_errcode(session->db) & 0xff) {
    case SQLITE_INTERRUPT:
        fault_set(fault, 0, "the statement passed its time limit of %g seconds", seconds);
        return fail_as(fault, ETIMEDOUT);
    case SQLITE_BUSY:
        fault_set(fault, 0, "another program kept the database locked; try again");
        return fail_as(fault, EBUSY);
    case SQLITE_NOMEM:
        fault_set(fault, 0, "the statement passed its memory limit of %zu MiB", MAX_HEAP / MIB);
        return fail_as(fault, ENOMEM);
    case SQLITE_CANTOPEN:
        fault_set(fault, 0, "%s: it and its sidecars must be regular files, not links", said);
        return fail_as(fault, EIO);
    default:
        fault_set(fault, 0, "%s", said);
        return fail_as(fault, EINVAL);
    }
}

static int open_connection(struct session *session)
{
    bool writable = session->statement->writable;
    const int options[][2] = {
        {SQLITE_DBCONFIG_DEFENSIVE, 1},
        {SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0},
        {SQLITE_DBCONFIG_ENABLE_LOAD_EXTENSION, 0},
        {SQLITE_DBCONFIG_ENABLE_FTS3_TOKENIZER, 0},
        {SQLITE_DBCONFIG_ENABLE_FKEY, 1},
        {SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, !writable},
    };
    int flags = SQLITE_OPEN_NOFOLLOW | (writable ? SQLITE_OPEN_READWRITE : SQLITE_OPEN_READONLY);

    sqlite3_hard_heap_limit64(MAX_HEAP);
    if (sqlite3_open_v2(session->statement->path, &session->db, flags, NULL) != SQLITE_OK)
        return -1;
    for (size_t i = 0; i < COUNT(options); i++)
        if (sqlite3_db_config(session->db, options[i][0], options[i][1], NULL) != SQLITE_OK)
            return -1;
    sqlite3_limit(session->db, SQLITE_LIMIT_ATTACHED, 0);
    sqlite3_limit(session->db, SQLITE_LIMIT_LENGTH, MAX_VALUE);
    sqlite3_limit(session->db, SQLITE_LIMIT_WORKER_THREADS, 0);
    sqlite3_busy_handler(session->db, wait_for_lock, session);
    sqlite3_progress_handler(session->db, STEPS_PER_CHECK, must_stop, session);

    const char *setup = "PRAGMA temp_store = MEMORY; PRAGMA cell_size_check = ON";
    const char *begin = writable ? "BEGIN IMMEDIATE" : "PRAGMA query_only = ON; BEGIN";
    if (sqlite3_exec(session->db, setup, NULL, NULL, NULL) != SQLITE_OK ||
        sqlite3_exec(session->db, begin, NULL, NULL, NULL) != SQLITE_OK)
        return -1;
    return sqlite3_set_authorizer(session->db, authorize, session) == SQLITE_OK ? 0 : -1;
}

static int prepare(struct session *session, struct fault *fault)
{
    const Portero__DbStatement *asked = session->statement->asked;
    const char *rest = NULL;
    sqlite3_stmt *second = NULL;

    if (sqlite3_prepare_v2(session->db, asked->sql, -1, &session->prepared, &rest) != SQLITE_OK)
        return fail_in_engine(session, fault);
    bool alone = sqlite3_prepare_v2(session->db, rest, -1, &second, NULL) == SQLITE_OK && !second;
    sqlite3_finalize(second);
    if (!session->prepared || !alone) {
        fault_set(fault, 0, "a call takes exactly one SQL statement");
        return fail_as(fault, alone ? EINVAL : EPERM);
    }
    if (!session->statement->writable && !sqlite3_stmt_readonly(session->prepared)) {
        fault_set(fault, 0, READ_ONLY_RULE);
        return fail_as(fault, EROFS);
    }
    return values_bind(session->prepared, asked->parameters, fault) < 0 ? fail_as(fault, EINVAL)
                                                                        : 0;
}

static int collect_rows(struct session *session, struct fault *fault)
{
    struct statement *statement = session->statement;
    AUTO_LIST struct list names = {0};
    int status;

    while ((status = sqlite3_step(session->prepared)) == SQLITE_ROW) {
        if (!names.count)
            values_name_columns(session->prepared, &names);
        values_add_row(&statement->rows, session->prepared, &names);
        if (++statement->row_count > statement->asked->max_rows || statement->rows.failed)
            return rows_fail_too_large(statement->asked, fault);
    }
    return status == SQLITE_DONE ? 0 : fail_in_engine(session, fault);
}

static int commit(struct session *session, struct fault *fault)
{
    struct statement *statement = session->statement;

    statement->changes = (uint64_t)sqlite3_changes64(session->db);
    if (!sqlite3_column_count(session->prepared)) {
        json_begin_object(&statement->rows, NULL);
        json_add_uint(&statement->rows, "changes", statement->changes);
        json_add_int(&statement->rows, "last_insert_rowid", sqlite3_last_insert_rowid(session->db));
        json_end_object(&statement->rows);
        buf_add_byte(&statement->rows, '\n');
    }
    sqlite3_set_authorizer(session->db, NULL, NULL);
    session->denied = NULL;
    if (sqlite3_exec(session->db, "COMMIT", NULL, NULL, NULL) != SQLITE_OK)
        return fail_in_engine(session, fault);
    return 0;
}

static int run_once(struct session *session, struct fault *fault)
{
    if (open_connection(session) < 0)
        return fail_in_engine(session, fault);
    if (prepare(session, fault) < 0 || collect_rows(session, fault) < 0)
        return -1;
    return session->statement->writable ? commit(session, fault) : 0;
}

int statement_run(struct statement *statement, struct fault *fault)
{
    int64_t deadline = clock_steady_ms() + statement->asked->max_milliseconds;

    for (;;) {
        struct session session = {.statement = statement, .deadline = deadline};

        statement->rows = BUF(statement->asked->max_bytes);
        int result = run_once(&session, fault);
        bool stale = opener_writer_arrived();
        /* Closing rolls back whatever was not committed. */
        sqlite3_finalize(session.prepared);
        sqlite3_close(session.db);
        if (result == 0 && !stale)
            return 0;

        buf_free(&statement->rows);
        statement->row_count = statement->changes = 0;
        if (!stale)
            return -1;
        if (must_stop(&session)) {
            fault_set(fault, 0, "the database changed while it was being read; try again");
            return fail_as(fault, EBUSY);
        }
    }
}
