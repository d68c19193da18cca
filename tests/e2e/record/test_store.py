"""The store under many writers, dead and stopped processes, and a full disk."""
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import PORTERO, SOURCE, TIMEOUT, ok, wait_until
from store_kit import (STORE_BENCH, append, attempt, commit_text, fill, key, sha256, start,
                       support_run, tables)

FIXTURE = SOURCE / "tests" / "e2e" / "record" / "stores" / "format-1"
PAGE = os.sysconf("SC_PAGE_SIZE")


def size_of(box):
    return (box.state / "store" / "data.mdb").stat().st_size


def holder(box):
    """A writer that has stopped with the write lock in its hands."""
    process = box.spawn(STORE_BENCH, "hold", box.state)
    wait_until(lambda: Path(f"/proc/{process.pid}/stat").read_text().split()[2] == "T")
    return process


def feeder(box):
    """A writer that has made one commit, and stays."""
    writer = box.spawn(STORE_BENCH, "feed", box.state, stdin=subprocess.PIPE)
    writer.stdin.write(commit_text([attempt("t", "first")]))
    writer.stdin.flush()
    assert writer.stdout.readline(), writer.stderr.read()
    return writer


def test_writers_that_race_for_first_use_share_one_store(box):
    box.state = box.root / ("s" * 200) / "state"
    box.env["PORTERO_HOME"] = str(box.state)
    writers = [box.spawn(STORE_BENCH, "feed", box.state, stdin=subprocess.PIPE) for _ in range(8)]
    for number, writer in enumerate(writers):
        writer.stdin.write("".join(commit_text([attempt("t", f"{number}-{i}")] * 10)
                                   for i in range(5)))
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [0] * 8
    assert [r["seq"] for r in box.records()] == list(range(1, 401))
    assert "400 records" in ok(box.portero("verify"))
    assert not any(path.stat().st_mode & 0o077 for path in [box.state, *box.state.rglob("*")])


def test_a_writer_follows_a_map_that_another_grew(box):
    writer = box.spawn(STORE_BENCH, "feed", box.state, stdin=subprocess.PIPE)
    for expected in (1, 3):
        writer.stdin.write(commit_text([attempt("t", "small")]))
        writer.stdin.flush()
        assert int(writer.stdout.readline()) == expected
        append(box, [attempt("t", "big")], [bytes(17 << 20)] if expected == 1 else [])
    assert size_of(box) > 16 << 20
    ok(box.portero("verify"))


def test_a_stopped_writer_does_not_hold_up_the_rest(box):
    stopped = holder(box)
    assert append(box, [start()]) == 1
    assert stopped.wait() == 0


def test_a_killed_writer_does_not_hold_up_the_rest(box):
    other = feeder(box)  # keeps LMDB's mutexes alive
    killed = holder(box)
    killed.kill()
    assert append(box, [attempt("t", "after")]) == 2
    assert other.communicate(commit_text([start()]))[0] == "3\n"
    ok(box.portero("verify"))


@pytest.mark.parametrize("rounds", [8, pytest.param(500, marks=pytest.mark.slow)])
def test_what_a_killed_writer_acknowledged_is_there(box, rounds):
    rng = random.Random(3)
    script = box.write("script", commit_text([attempt("t", "a")] * 40, [b"blob"]) * 30)
    for _ in range(rounds):
        with script.open() as commits:
            writer = box.spawn(STORE_BENCH, "feed", box.state, stdin=commits)
        seen = [writer.stdout.readline() for _ in range(rng.randint(1, 6))]
        writer.kill()
        acknowledged = int((seen + writer.communicate()[0].split())[-1])
        last = box.records("--tail", "1")[0]["seq"]
        assert last >= acknowledged and last % 40 == 0
    ok(box.portero("verify"))


@pytest.mark.parametrize("count", [200, pytest.param(1500, marks=pytest.mark.slow)])
def test_killed_and_stalled_readers_neither_block_nor_swell_the_file(box, count):
    fill(box, 4000)
    stalled = box.spawn(PORTERO, "log", "--json")
    stalled.stdout.readline()
    for _ in range(count):
        reader = box.spawn(PORTERO, "log", "--json", "--arg", "-1", binary=True)
        reader.stdout.read(1)
        reader.kill()
        reader.communicate()
    # One more for certain with a snapshot open, as another LMDB program may leave it.
    pinning = ("import lmdb, os, sys; txn = lmdb.open(sys.argv[1]).begin(); "
               "os.kill(os.getpid(), 9)")
    writer = box.spawn(STORE_BENCH, "feed", box.state, stdin=subprocess.PIPE)
    writer.stdin.write(commit_text([start()]))
    writer.stdin.flush()
    writer.stdout.readline()
    died = box.host("/usr/bin/python3", "-c", pinning, box.state / "store")
    assert died.returncode == -signal.SIGKILL
    before = size_of(box)
    writer.communicate(commit_text([attempt("t", "a")]) * 60)
    assert writer.returncode == 0 and size_of(box) - before < 200_000  # pinned: over 1 MB
    assert stalled.stdout.read().count("\n") == 3999
    ok(box.portero("verify"))


def test_a_full_disk_refuses_clearly_and_prune_still_works(box):
    box.state.mkdir()
    one = box.write("one", commit_text([attempt("t", "a" * 200_000)]))
    script = f"""
        mount -t tmpfs -o size=12m,mode=700 none "$PORTERO_HOME"
        {STORE_BENCH} fill "$PORTERO_HOME" 16000 >/dev/null
        cat /dev/zero >"$PORTERO_HOME/filler" 2>/dev/null || true
        ! {STORE_BENCH} feed "$PORTERO_HOME" <{one} || exit 9
        {PORTERO} verify
        {PORTERO} prune --older-than 1d
        {STORE_BENCH} feed "$PORTERO_HOME" <{one}
        {PORTERO} verify
        test "$(stat -c %s "$PORTERO_HOME/store/reserve")" -gt 1000000
    """
    result = box.host("unshare", "--user", "--map-root-user", "--mount", "sh", "-ec", script)
    assert "OK: 16000 records" in ok(result) and "Erased 16000 records" in result.stdout
    assert "OK: 2 records" in result.stdout
    assert "is full" in result.stderr and "portero prune" in result.stderr


@pytest.mark.user_only
def test_an_action_that_cannot_be_recorded_does_not_happen(box):
    box.state.mkdir()
    inside = ("echo | portero call fs.write before; read go; "
              "for i in $(seq 200); do echo | portero call fs.write after-$i || exit 0; done")
    script = f"""
        mount -t tmpfs -o size=12m,mode=700 none "$PORTERO_HOME"
        (timeout 60 sh -c 'until test -e before; do sleep 0.02; done'
         cat /dev/zero >"$PORTERO_HOME/filler" 2>/dev/null; echo) |
        setpriv --ambient-caps=-all --inh-caps=-all {PORTERO} run -- sh -c '{inside}'
        {PORTERO} log --json --tool fs.write --kind attempt --via broker
    """
    result = box.host("unshare", "--user", "--map-user=1000", "--map-group=1000", "--keep-caps",
                      "--mount", "sh", "-c", script)
    recorded = {json.loads(line)["arg"] for line in ok(result).splitlines()}
    assert "before" in recorded and "after-200" not in recorded
    assert {path.name for path in box.project.iterdir()} == recorded
    assert "is full" in result.stderr and "portero prune" in result.stderr


def test_confined_brokers_share_a_store_whose_map_grows(box):
    box.write("note", "hello")
    runs = [box.start("sh", "-c", "echo ready; read go; portero call fs.read note")
            for _ in range(3)]
    assert [run.stdout.readline() for run in runs] == ["ready\n"] * 3
    assert ok(box.portero("runs", "--live", "--json")).count("\n") == 3
    append(box, [attempt("t", "big")], [bytes(17 << 20)])
    assert [run.communicate("\n")[0] for run in runs] == ["hello"] * 3
    assert len(box.attempts("--arg", "note", "--via", "broker")) == 3
    assert "Incomplete" not in ok(box.portero("verify", "-", input=ok(box.portero("export"))))
    ok(box.portero("verify"))


def test_no_descriptor_of_the_store_survives_exec(box):
    process = holder(box)
    flags = [int(Path(f"/proc/{process.pid}/fdinfo/{fd.name}").read_text().split()[3], 8)
             for fd in Path(f"/proc/{process.pid}/fd").iterdir() if int(fd.name) > 2]
    assert len(flags) >= 4 and all(each & os.O_CLOEXEC for each in flags)


def test_a_newer_format_is_refused(box):
    support_run(box)
    with tables(box) as store:
        store["meta"].put(b"format", key(2))
    for result in (box.portero("log"), box.host(STORE_BENCH, "feed", box.state)):
        assert result.returncode != 0 and "has format 2" in result.stderr


def test_a_lost_key_is_not_replaced_in_silence(box):
    support_run(box)
    (box.state / "signing.key").unlink()
    result = box.host(STORE_BENCH, "feed", box.state)
    assert result.returncode != 0 and "signing.key" in result.stderr
    assert len(box.records()) == 6


def test_a_store_and_a_bundle_of_format_1_still_verify(box):
    (box.state / "store").mkdir(parents=True)
    ok(box.host("mdb_load", "-f", FIXTURE / "store.dump", box.state / "store"))
    anchors = ["--key", FIXTURE / "key", "--checkpoint", FIXTURE / "checkpoint"]
    assert "1 to 240 were pruned" in ok(box.portero("verify", *anchors))
    assert [r["seq"] for r in box.records("--source", "1.txt", "--arg", "id_rsa")] == [244]
    assert box.acta()[1]["trigger"] == "inyección detectada en tickets/1.txt"
    ok(box.portero("verify", *anchors, FIXTURE / "bundle.jsonl"))


@pytest.mark.parametrize("names", [["lock.mdb"], ["turns"], ["lock.mdb", "turns"]])
def test_removing_lock_files_loses_no_acknowledged_record(box, names):
    script = box.write("script", commit_text([attempt("t", "old")]) * 100_000)
    with script.open() as commits:
        old = box.spawn(STORE_BENCH, "feed", box.state, stdin=commits)
    acknowledged = [old.stdout.readline()]
    for name in names:
        (box.state / "store" / name).unlink()
    new = feeder(box)
    acknowledged += old.stdout.read().split()
    assert old.wait() != 0 and "was re" in old.stderr.read()
    assert new.communicate(commit_text([attempt("t", "new")]) * 20)[0].count("\n") == 20
    assert {int(seq) for seq in acknowledged} <= {r["seq"] for r in box.records("--arg", "old")}
    assert len(box.records("--arg", "new")) == 20
    ok(box.portero("verify"))


def test_a_writer_in_the_middle_of_a_commit_holds_the_store_without_its_lock_files(box):
    append(box, [start()])
    stopped = holder(box)
    for name in ("lock.mdb", "turns"):
        (box.state / "store" / name).unlink()
    assert append(box, [attempt("t", "new")]) == 2  # which had to wait for it, and so woke it
    assert stopped.wait(TIMEOUT / 4) != 0 and "was replaced" in stopped.stderr.read()
    assert len(box.records()) == 2


def test_a_backup_that_is_put_back_under_a_writer_is_not_overwritten(box):
    support_run(box)
    data = box.state / "store" / "data.mdb"
    kept = data.read_bytes()
    writer = feeder(box)
    for _ in range(3):
        append(box, [start()])
    data.write_bytes(kept)
    assert "remove store/lock.mdb" in box.host(STORE_BENCH, "feed", box.state).stderr
    (box.state / "store" / "lock.mdb").unlink()
    assert append(box, [start()]) == 7
    assert writer.communicate(commit_text([start()]))[0] == "" and writer.returncode != 0
    assert "7 records" in ok(box.portero("verify"))


def test_a_reader_says_that_its_store_was_cut_under_it(box):
    fill(box, 4000)
    reader = box.spawn(PORTERO, "log", "--json")
    reader.stdout.readline()
    os.truncate(box.state / "store" / "data.mdb", 2 * PAGE)
    said = reader.communicate()[1]
    assert reader.returncode == 1 and ("cut short" in said or "is damaged" in said)


@pytest.mark.parametrize("blob_size", [1, 3 << 20])
def test_a_cut_store_is_appended_to_only_if_nothing_but_free_pages_went(box, blob_size):
    """LMDB itself may leave a file that ends before its last free pages."""
    fill(box, 600)
    append(box, [start()], [bytes(blob_size)])
    with tables(box) as store:
        store.delete("blobs", sha256(bytes(blob_size)))
    for _ in range(4):
        append(box, [start()])
    data = box.state / "store" / "data.mdb"
    whole, accepted = data.read_bytes(), []
    pages = len(whole) // PAGE
    for length in [len(whole) - 1, *(PAGE * n for n in sorted(
            {*range(pages - 12, pages), *range(1, pages, pages // 12)}, reverse=True))]:
        data.write_bytes(whole[:length])
        result = box.host(STORE_BENCH, "feed", box.state, input=commit_text([start()]))
        accepted.append(result.returncode == 0)
        if accepted[-1]:
            assert "606 records" in ok(box.portero("verify"))
        else:
            assert "is damaged" in result.stderr and "pages do not" not in result.stderr
            assert data.read_bytes() == whole[:length]
    assert accepted[0] and not accepted[-1] and accepted == sorted(accepted, reverse=True)


@pytest.mark.parametrize("call", ["pwrite64", "fsync", "fdatasync", "renameat", "fallocate"])
@pytest.mark.parametrize("mishap", ["signal=KILL", "error=ENOSPC"])
def test_a_first_use_that_ends_at_any_point_is_finished_by_the_next(box, call, mishap):
    for number in itertools.count(1):
        first = box.host("strace", "-o", "/dev/null", f"--inject={call}:{mishap}:when={number}",
                         "-E", "ASAN_OPTIONS=detect_leaks=0",  # it cannot work under a tracer
                         STORE_BENCH, "feed", box.state)
        assert not box.records()
        assert append(box, [start()]) == 1
        ok(box.portero("verify"))
        assert sorted(path.name for path in box.state.glob("[a-z]*")) == ["signing.key", "store"]
        shutil.rmtree(box.state)
        if first.returncode == 0:
            break
    assert number > 1


def test_no_garbled_page_ends_a_program_without_a_reason(box):
    support_run(box)
    fill(box, 300)
    data = box.state / "store" / "data.mdb"
    whole, rng, said = data.read_bytes(), random.Random(7), ""
    for at in range(0, len(whole), PAGE):
        kept = rng.choice([0, 16, 64])  # with its header, a page is believed for longer
        data.write_bytes(whole[:at + kept] + rng.randbytes(PAGE - kept) + whole[at + PAGE:])
        for result in (box.portero("verify"), box.portero("log"),
                       box.host(STORE_BENCH, "feed", box.state, input=commit_text([start()]))):
            assert result.returncode in (0, 1, 125), (at, result.args)
            assert result.returncode == 0 or "portero: " in result.stderr
            said += result.stderr
    assert "its pages do not hold together); restore it from a backup" in said


def test_a_backup_by_mdb_copy_is_restored_as_the_manual_says(box):
    writer = feeder(box)
    ok(box.host("mdb_copy", box.state / "store", box.project))
    writer.communicate(commit_text([start()]))
    shutil.rmtree(box.state / "store")
    assert "data.mdb is missing" in box.run("true").stderr and not (box.state / "store").exists()
    (box.state / "store").mkdir()
    shutil.copy(box.project / "data.mdb", box.state / "store")
    ok(box.run("true"))
    assert [r["kind"] for r in box.records()][:2] == ["attempt", "start"]
    ok(box.portero("verify"))
