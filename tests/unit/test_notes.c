/* What a worker can and cannot put on record. */
#include "broker/observe/notes.h"
#include "tests/unit/core_rig.h"

static void test_a_note_explains_an_attempt_of_its_own_run_and_decides_nothing(void **state UNUSED)
{
    Portero__WorkerNote note = PORTERO__WORKER_NOTE__INIT;
    Portero__Record said = PORTERO__RECORD__INIT;
    ProtobufCBinaryData content = wire_bytes("content");

    rig_start("{\"limits\": {\"records\": 1}}");
    notes_allow_ref(7);
    notes_allow_ref(9);
    assert_false(notes_add(&core.run, &note));
    note.record = &said;
    said.ref = 8;
    assert_false(notes_add(&core.run, &note));
    said.ref = 9;
    said.turn = 8;
    assert_false(notes_add(&core.run, &note));

    said.turn = 7;
    said.kind = PORTERO__RECORD__KIND__ATTEMPT;
    said.outcome = OUTCOME_APPROVED;
    said.run = said.approver = "another";
    note.blobs = &content;
    note.n_blobs = 1;
    assert_true(notes_add(&core.run, &note));
    assert_true(notes_add(&core.run, &note));
    assert_false(notes_add(&core.run, &note));
    assert_int_equal(core.state.records, 0);

    journal_flush();
    assert_int_equal(rig_take_commit(), 2);
    const Portero__Record *stored = rig.records[0];
    assert_int_equal(stored->kind, PORTERO__RECORD__KIND__CAUSE);
    assert_true(stored->ref == 9 && stored->turn == 7 && !stored->outcome && !*stored->approver);
    assert_string_equal(stored->run, core.run.id);
    assert_memory_equal(rig.commit->blobs[0]->sha256.data, blob_of("content", 7).sha256,
                        SHA256_SIZE);
    rig_answer(0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_note_explains_an_attempt_of_its_own_run_and_decides_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
