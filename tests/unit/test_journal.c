/* The journal against a recorder that the test plays. */
#include "tests/unit/core_rig.h"

#define KIND(name) PORTERO__RECORD__KIND__##name
#define FAILED UINT64_MAX

static void keep_seq(void *seq, uint64_t given, const struct fault *fault)
{
    *(uint64_t *)seq = fault ? FAILED : given;
}

static void add(Portero__Record__Kind kind, const char *arg, enum urgency urgency, uint64_t *seq)
{
    Portero__Record record = PORTERO__RECORD__INIT;

    record.kind = kind;
    record.arg = wire_bytes(arg);
    journal_add(&record, urgency, 0, seq ? keep_seq : NULL, seq);
}

static void test_what_arrives_during_a_commit_shares_the_next(void **state UNUSED)
{
    uint64_t seqs[3] = {0};

    rig_start("{}");
    add(KIND(ATTEMPT), "a", RECORD_NOW, &seqs[0]);
    assert_int_equal(rig_take_commit(), 1);
    add(KIND(ATTEMPT), "b", RECORD_NOW, &seqs[1]);
    add(KIND(ATTEMPT), "c", RECORD_SOON, &seqs[2]);
    assert_false(rig_has_commit());
    assert_int_equal(seqs[0], 0);
    rig_answer(0);
    assert_int_equal(rig_take_commit(), 2);
    assert_string_equal(rig.records[1]->run, core.run.id);
    rig_answer(0);
    assert_memory_equal(seqs, ((uint64_t[]){1, 2, 3}), sizeof(seqs));
}

static void
test_a_failed_commit_fails_decisions_counts_notes_and_keeps_revocations(void **state UNUSED)
{
    uint64_t decision = 0, revocation = 0;

    rig_start("{}");
    add(KIND(ATTEMPT), "decided", RECORD_NOW, &decision);
    add(KIND(RESULT), "noted", RECORD_SOON, NULL);
    add(KIND(RESULT), "noted", RECORD_SOON, NULL);
    add(KIND(REVOKE), "", RECORD_INSIST, &revocation);
    assert_int_equal(rig_take_commit(), 4);
    rig_answer(ENOSPC);
    assert_true(decision == FAILED && revocation == 0);

    journal_flush();
    add(KIND(ATTEMPT), "next", RECORD_NOW, NULL);
    assert_int_equal(rig_take_commit(), 3);
    rig_answer(ENOSPC); /* and now the gap's own record is lost */

    assert_int_equal(rig_take_commit(), 2);
    assert_int_equal(rig.records[0]->kind, KIND(REVOKE));
    assert_true(rig.records[1]->kind == KIND(GAP) && rig.records[1]->count == 2);
    rig_answer(0);
    assert_true(revocation == 1 && !core.run.ending);
}

static void test_a_store_that_is_gone_for_good_ends_the_run(void **state UNUSED)
{
    for (int recorder_dies = 0; recorder_dies < 2; recorder_dies++) {
        uint64_t seq = 0;
        rig_start("{}");
        add(KIND(REVOKE), "", RECORD_INSIST, &seq);
        rig_take_commit();
        if (recorder_dies)
            shutdown(rig.recorder, SHUT_RDWR);
        else
            rig_answer(ESTALE);
        rig_turn();
        assert_true(seq == FAILED && core.run.ending && core.status == EXIT_PORTERO);
    }
}

static void test_a_field_is_masked_before_it_is_hashed_and_cut(void **state UNUSED)
{
    static char arg[70000 + 1];

    memset(arg, 'x', sizeof(arg) - 1);
    *stpcpy(arg + 65533, "hunter2") = 'x';
    rig_start("{}");
    add(KIND(ATTEMPT), arg, RECORD_NOW, NULL);
    assert_non_null(strstr(arg, "hunter2")); /* the caller's own copy stays */
    rig_take_commit();
    rig_answer(0);

    const Portero__Record *record = rig.records[0];
    rig_mask(arg, strlen(arg), true);
    assert_int_equal(record->arg.len, 65536);
    assert_memory_equal(record->arg.data + 65532, "x***", 4);
    assert_true(record->n_truncated == 1 && record->truncated[0]->length == 70000);
    struct blob whole = blob_of(arg, 70000);
    assert_memory_equal(record->truncated[0]->sha256.data, whole.sha256, SHA256_SIZE);
}

static void test_a_blob_is_committed_with_the_record_after_it(void **state UNUSED)
{
    struct blob blob = blob_of("content", 7);

    rig_start("{}");
    journal_blob(&blob);
    assert_false(rig_has_commit());
    add(KIND(ATTEMPT), "a", RECORD_NOW, NULL);
    rig_take_commit();
    assert_int_equal(rig.commit->n_blobs, 1);
    assert_memory_equal(rig.commit->blobs[0]->content.data, "content", 7);
    rig_answer(0);
}

static void add_series(uint64_t *seq)
{
    Portero__Series series = PORTERO__SERIES__INIT;
    char first[] = "a", second[] = "b", secret[] = "hunter2";

    series.times_ns = (int64_t[]){7, 8, 9};
    series.args = series.targets = (char *[]){first, second, secret};
    series.n_times_ns = series.n_args = series.n_targets = 3;
    journal_note_series(&(Portero__Record)PORTERO__RECORD__INIT, &series, keep_seq, seq);
}

static void test_a_series_counts_as_each_of_its_records(void **state UNUSED)
{
    uint64_t seqs[2] = {0};

    rig_start("{}");
    add_series(&seqs[0]);
    add(KIND(ATTEMPT), "after", RECORD_NOW, &seqs[1]);
    assert_int_equal(rig_take_commit(), 2);
    assert_true(core.state.records == 4 && core.unsettled == 1 && !rig.commit->series[1].len);
    AUTO_MESSAGE Portero__Series *sent =
        portero__series__unpack(NULL, rig.commit->series[0].len, rig.commit->series[0].data);
    assert_string_equal(sent->args[2], "*******");
    rig_answer(0);
    assert_true(seqs[0] == 1 && seqs[1] == 4 && !core.unsettled);

    add_series(&seqs[0]);
    journal_flush();
    rig_take_commit();
    rig_answer(ENOSPC);
    add(KIND(ATTEMPT), "next", RECORD_NOW, NULL);
    assert_int_equal(rig_take_commit(), 2);
    assert_true(seqs[0] == FAILED && rig.records[1]->kind == KIND(GAP) &&
                rig.records[1]->count == 3);
    rig_answer(0);
}

static void test_a_backlog_shows_as_congestion_until_it_is_stored(void **state UNUSED)
{
    size_t added = 0;

    rig_start("{}");
    for (; !journal_is_congested(); added++)
        add(KIND(RESULT), "", RECORD_SOON, NULL);
    assert_int_equal(added, 16385);
    while (journal_progress.done < added) {
        assert_in_range(rig_take_commit(), 1, 4096);
        rig_answer(0);
    }
    assert_false(journal_is_congested());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_what_arrives_during_a_commit_shares_the_next),
        cmocka_unit_test(test_a_failed_commit_fails_decisions_counts_notes_and_keeps_revocations),
        cmocka_unit_test(test_a_store_that_is_gone_for_good_ends_the_run),
        cmocka_unit_test(test_a_field_is_masked_before_it_is_hashed_and_cut),
        cmocka_unit_test(test_a_blob_is_committed_with_the_record_after_it),
        cmocka_unit_test(test_a_series_counts_as_each_of_its_records),
        cmocka_unit_test(test_a_backlog_shows_as_congestion_until_it_is_stored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
