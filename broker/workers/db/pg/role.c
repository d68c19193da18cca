#include "broker/workers/db/pg/role.h"

/* One row for the worst thing that the role, or any role that it can become, may do: the words for
 * it, and the SQL that mends it where a new role would have the same right. */
static const char query[] =
    "WITH mine AS (SELECT * FROM pg_roles WHERE pg_has_role(session_user, oid, 'MEMBER')) "
    "SELECT words, mend FROM ("
    " SELECT 1, 'is or can become a superuser', '' FROM mine WHERE rolsuper"
    " UNION ALL SELECT 2, 'is a member of ' || rolname, '' FROM mine WHERE rolname IN"
    "  ('pg_execute_server_program', 'pg_write_server_files', 'pg_read_server_files')"
    " UNION ALL SELECT 3, 'has CREATEROLE', '' FROM mine WHERE rolcreaterole"
    " UNION ALL SELECT 4, 'has REPLICATION', '' FROM mine WHERE rolreplication"
    " UNION ALL SELECT 5, 'may call ' || p.proname,"
    "  'REVOKE EXECUTE ON FUNCTION ' || p.oid::regprocedure || ' FROM PUBLIC; '"
    "  FROM pg_proc p WHERE p.proname IN ('lo_import', 'lo_export', 'pg_read_file',"
    "  'pg_read_binary_file', 'pg_file_write', 'pg_file_rename', 'pg_file_unlink', 'dblink',"
    "  'dblink_exec', 'dblink_connect', 'dblink_connect_u')"
    /* adminpack's form with two arguments is SQL that calls the other, with the caller's rights. */
    "  AND p.prolang IN (SELECT oid FROM pg_language WHERE lanname IN ('internal', 'c'))"
    "  AND EXISTS (SELECT FROM mine WHERE has_function_privilege(mine.oid, p.oid, 'EXECUTE'))"
    ") AS faults (rank, words, mend) ORDER BY rank, words";

static char *fit_role(struct session *session, const PGresult *faults)
{
    const char *name = PQdb(session->connection);
    char *database = PQescapeIdentifier(session->connection, name, strlen(name));
    bool writable = session->asked->login->writable;
    char *advice = xformat(
        "Make a role with no such right, and name it in the grant: CREATE ROLE agent LOGIN "
        "PASSWORD '...'; GRANT CONNECT ON DATABASE %s TO agent; GRANT USAGE ON SCHEMA public TO "
        "agent; GRANT SELECT%s ON ALL TABLES IN SCHEMA public TO agent;%s %s",
        database ? database : "", writable ? ", INSERT, UPDATE, DELETE" : "",
        writable ? " GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO agent;" : "",
        PQgetvalue(faults, 0, 1));

    PQfreemem(database);
    return advice;
}

int role_check(struct session *session, char **advice)
{
    AUTO_RESULT PGresult *faults = NULL;

    if (session_run(session, query, &faults) < 0)
        return -1;
    if (PQnfields(faults) != 2)
        return session_fail(session, EPROTO, "the server does not say what the role may do");
    if (PQntuples(faults) == 0)
        return 0;
    *advice = fit_role(session, faults);
    return session_fail(session, EPERM,
                        "the role \"%s\" %s, so it can reach the server's programs or files, or "
                        "other servers",
                        PQuser(session->connection), PQgetvalue(faults, 0, 0));
}
