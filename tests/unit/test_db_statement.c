/* The engine's and the opener's own defences, in a writable folder: no mount helps them here. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <fcntl.h>
#include <sqlite3.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

#undef fail /* cmocka has one too */

#include "broker/workers/db/opener.h"
#include "broker/workers/db/statement.h"
#include "proto/path.h"

static char folder_path[] = "/tmp/portero-db-XXXXXX";
static char *path;
static int folder, opener = -1;
static bool writable;
static struct buf rows;

static void stop_opener(void)
{
    if (opener < 0)
        return;
    close_fd(&opener);
    wait(NULL);
}

static void start_opener(bool for_writing)
{
    int ends[2];

    stop_opener();
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    if (fork() == 0) {
        close(ends[0]);
        opener_serve(ends[1], folder, "t.db", for_writing);
        _exit(0);
    }
    close(ends[1]);
    opener_attach(opener = ends[0], path, writable = for_writing);
}

/* Returns 0 or the fault's code, and leaves the rows in `rows`. */
static int run(const char *sql, const char *parameters, uint32_t milliseconds)
{
    Portero__DbStatement asked = PORTERO__DB_STATEMENT__INIT;
    struct statement statement = {path, writable, &asked, -1, BUF(0), 0, 0};
    struct fault fault;

    asked.sql = (char *)sql;
    asked.parameters = (char *)parameters;
    asked.max_rows = 10;
    asked.max_bytes = 1000;
    asked.max_milliseconds = milliseconds;
    int result = statement_run(&statement, &fault);
    buf_free(&rows);
    rows = statement.rows;
    return result < 0 ? fault.code : 0;
}

static int sql(const char *text)
{
    return run(text, "", 60000);
}

static int make_database(void **state UNUSED)
{
    sqlite3 *db;

    assert_non_null(mkdtemp(folder_path));
    folder = open(folder_path, O_RDONLY | O_DIRECTORY);
    path = path_join(folder_path, "t.db");
    assert_int_equal(sqlite3_open(path, &db), SQLITE_OK);
    assert_int_equal(sqlite3_exec(db,
                                  "PRAGMA journal_mode = WAL; CREATE TABLE t(a);"
                                  "INSERT INTO t VALUES (1);"
                                  "CREATE VIRTUAL TABLE words USING fts5(text);"
                                  "INSERT INTO words VALUES ('late parcel')",
                                  NULL, NULL, NULL),
                     SQLITE_OK);
    return sqlite3_close(db);
}

/* The folder can only be removed if no test left anything else in it. */
static int remove_database(void **state UNUSED)
{
    stop_opener();
    unlink(path);
    free(path);
    buf_free(&rows);
    return rmdir(folder_path);
}

static void test_values_survive_both_ways(void **state UNUSED)
{
    start_opener(false);
    assert_int_equal(run("SELECT ? a, ? a, ? c, ? d, ? e, 1e999 f, 2.0 g",
                         "[9223372036854775807, \"';\\n\", 0.1, null, {\"base64\": \"AP8=\"}]",
                         60000),
                     0);
    assert_string_equal(buf_text(&rows),
                        "{\"a\":9223372036854775807,\"a:1\":\"';\\n\",\"c\":0.1,\"d\":null,"
                        "\"e\":{\"base64\":\"AP8=\"},\"f\":9e999,\"g\":2.0}\n");
    assert_int_equal(run("SELECT :x + @y z", "{\"x\": 1, \"@y\": true}", 60000), 0);
    assert_string_equal(buf_text(&rows), "{\"z\":2}\n");
    assert_int_equal(run("SELECT ?", "", 60000), EINVAL);
    assert_int_equal(run("SELECT ?", "[[1]]", 60000), EINVAL);
    assert_int_equal(run("SELECT :x", "{\"y\": 1}", 60000), EINVAL);
}

static void test_a_query_reads_whatever_only_reads(void **state UNUSED)
{
    static const char *const allowed[] = {
        "SELECT * FROM t; -- done",
        "SELECT * FROM words('parcel')",
        "PRAGMA table_info(t)",
        "SELECT * FROM pragma_table_info('t')",
        "SELECT value FROM json_each('[1]')",
        "PRAGMA user_version",
        "EXPLAIN QUERY PLAN SELECT * FROM t",
    };
    start_opener(false);
    for (size_t i = 0; i < COUNT(allowed); i++) {
        assert_int_equal(sql(allowed[i]), 0);
        assert_true(rows.length > 0);
    }
    assert_int_equal(sql("DELETE FROM t"), EROFS);
    assert_int_equal(sql("WITH x AS (SELECT 1) INSERT INTO t SELECT * FROM x"), EROFS);
    assert_int_equal(sql("CREATE TEMP TABLE u(a)"), EROFS);
}

static void test_no_statement_reaches_past_the_database(void **state UNUSED)
{
    AUTO_FREE char *copy = xformat("VACUUM INTO '%s/copy.db'", folder_path);

    for (int writing = 0; writing < 2; writing++) {
        start_opener(writing);
        assert_int_equal(sql("ATTACH ':memory:' AS other"), EPERM);
        assert_int_equal(sql("PRAGMA query_only = OFF"), EPERM);
        assert_int_equal(sql("PRAGMA user_version = 5"), EPERM);
        assert_int_equal(sql("PRAGMA writable_schema(1)"), EPERM);
        assert_int_equal(sql("SELECT load_extension('x')"), EPERM);
        assert_int_equal(sql("COMMIT"), EPERM);
        assert_int_equal(sql("SELECT 1; SELECT 2"), EPERM);
        assert_int_not_equal(sql(copy), 0);
        assert_int_not_equal(sql("DELETE FROM words_data"), 0);
    }
}

static void test_the_opener_opens_no_other_file(void **state UNUSED)
{
    AUTO_FREE char *other = path_join(folder_path, "other.db");
    sqlite3 *db;

    start_opener(true);
    assert_int_equal(sqlite3_open(other, &db), SQLITE_CANTOPEN);
    sqlite3_close(db);

    AUTO_CLOSE int victim = open(other, O_RDWR | O_CREAT, 0600);
    assert_int_equal(linkat(folder, "other.db", folder, "t.db-wal", 0), 0);
    assert_int_equal(sql("INSERT INTO t VALUES (2)"), EIO);
    assert_int_equal(unlinkat(folder, "t.db-wal", 0), 0);
    assert_int_equal(symlinkat("other.db", folder, "t.db-wal"), 0);
    assert_int_equal(sql("INSERT INTO t VALUES (2)"), EIO);
    assert_int_equal(lseek(victim, 0, SEEK_END), 0);
    assert_int_equal(unlinkat(folder, "t.db-wal", 0) | unlink(other), 0);
}

static void test_limits_end_a_statement_and_undo_it(void **state UNUSED)
{
#define ENDLESS "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
    start_opener(true);
    assert_int_equal(run(ENDLESS "INSERT INTO t SELECT i FROM n", "", 20), ETIMEDOUT);
    assert_int_equal(sql(ENDLESS "INSERT INTO t SELECT i FROM n LIMIT 11 RETURNING a"), EFBIG);
    assert_int_equal(rows.length, 0);
    start_opener(false);
    assert_int_equal(sql(ENDLESS "SELECT i FROM n LIMIT 10"), 0);
    assert_int_equal(sql("SELECT zeroblob(1000)"), EFBIG);
    assert_int_equal(sql("SELECT count(*) n FROM t"), 0);
    assert_string_equal(buf_text(&rows), "{\"n\":1}\n");
}

static void test_a_writer_that_arrives_during_a_read_is_noticed(void **state UNUSED)
{
    start_opener(false);
    for (int arrives = 0; arrives < 2; arrives++) {
        sqlite3 *db;
        assert_int_equal(sqlite3_open_v2(path, &db, SQLITE_OPEN_READONLY, NULL), SQLITE_OK);
        assert_int_equal(sqlite3_exec(db, "SELECT * FROM t", NULL, NULL, NULL), SQLITE_OK);
        if (arrives)
            close(openat(folder, "t.db-wal", O_WRONLY | O_CREAT, 0600));
        assert_int_equal(opener_writer_arrived(), arrives);
        sqlite3_close(db);
    }
    assert_int_equal(unlinkat(folder, "t.db-wal", 0), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_values_survive_both_ways),
        cmocka_unit_test(test_a_query_reads_whatever_only_reads),
        cmocka_unit_test(test_no_statement_reaches_past_the_database),
        cmocka_unit_test(test_the_opener_opens_no_other_file),
        cmocka_unit_test(test_limits_end_a_statement_and_undo_it),
        cmocka_unit_test(test_a_writer_that_arrives_during_a_read_is_noticed),
    };
    return cmocka_run_group_tests(tests, make_database, remove_database);
}
