"""`portero key rotate`: what still anchors the store, and what an old key can no longer do."""
import json
import shutil

import pytest

from harness import PORTERO, SOURCE, VERIFIER, ok
from store_kit import RUN_A, RUN_B, fill, support_run, tables


def public(box, **options):
    return ok(box.portero("key", **options)).strip()


def rotate(box, **options):
    return ok(box.portero("key", "rotate", **options)).strip()


def verdicts(box, key, bundle, *anchor):
    """Of both verifiers."""
    return {box.portero("verify", "--key", key, *anchor, "-", input=bundle).returncode,
            box.host(VERIFIER, *anchor, key, input=bundle).returncode}


def refused(result, words):
    assert result.returncode == 1 and words in result.stderr, result


def test_every_earlier_key_and_checkpoint_anchors_the_store_and_its_bundles(box):
    keys = [public(box), rotate(box)]  # of a store with no record yet
    support_run(box, at=1, first=2)
    before, kept = ok(box.portero("export")), box.write("kept", ok(box.portero("checkpoint")))
    seed = (box.state / "signing.key").read_bytes()[1:]
    keys.append(rotate(box))
    support_run(box, RUN_B, first=9)
    after = ok(box.portero("export", RUN_A, RUN_B))

    assert len(set(keys)) == 3 and public(box) == keys[2]
    assert not [path for path in box.state.rglob("*")
                if path.is_file() and seed in path.read_bytes()]
    assert [(r["op"], r["arg"], r["target"]) for r in box.records("--kind", "key")] == [
        ("rotate", *keys[:2]), ("rotate", *keys[1:])]
    assert [verdicts(box, key, after) for key in keys] == [{0}, {0}, {0}]
    assert [verdicts(box, key, before) for key in keys] == [{0}, {0}, {1}]
    assert ok(box.portero("export", RUN_A, "--checkpoint", kept)) == before
    assert verdicts(box, keys[0], before, "--checkpoint", kept) == {0}
    assert verdicts(box, keys[0], after, "--checkpoint", kept) == {1}
    assert RUN_B in ok(box.portero("runs", "--json", "--store", "-", input=after))

    ok(box.portero("prune", "--before", "2200-01-01"))
    assert not box.records("--kind", "key")
    for key in keys:
        said = ok(box.portero("verify", "--key", key, "--checkpoint", kept))
        assert ("handed over" in said) == (key != keys[2]) and "Warning" not in said
    refused(box.portero("verify", "--key", public(box, env={"PORTERO_HOME": "other"})),
            "another key")


def test_a_thief_of_an_old_key_cannot_go_past_its_hand_over(box):
    support_run(box)
    old, genuine = public(box), box.state
    shutil.copytree(box.state, box.root / "stolen")
    new = rotate(box)
    later = box.write("later", ok(box.portero("checkpoint")))
    honest = json.loads(ok(box.portero("export")).split("\n")[0])

    box.state = box.root / "stolen"
    box.env["PORTERO_HOME"] = str(box.state)
    support_run(box, RUN_B, first=7)
    forged = box.write("forged", ok(box.portero("checkpoint")))
    refused(box.portero("verify", "--store", genuine, "--checkpoint", forged), "handed over")
    for _ in ("with the old key", "with a successor of their own"):
        ok(box.portero("verify", "--key", old))  # which is all that the old key alone can tell
        refused(box.portero("verify", "--key", new), "another key")
        refused(box.portero("verify", "--key", old, "--checkpoint", later), "does not fit")
        first, rest = ok(box.portero("export")).split("\n", 1)
        assert verdicts(box, old, f"{first}\n{rest}") == {0}
        for borrowed in ({}, {"handovers": honest["handovers"]},
                         {"handovers": honest["handovers"], "key": new}):
            head = json.dumps({**json.loads(first), "portero_bundle": 3, **borrowed},
                              separators=(",", ":"), ensure_ascii=False)
            assert verdicts(box, new, f"{head if borrowed else first}\n{rest}") == {1}
        rotate(box)


def test_a_hand_over_needs_both_signatures_and_cannot_be_removed(box):
    support_run(box)
    old, new = public(box), rotate(box)
    bundle = ok(box.portero("export"))
    (note,) = json.loads(bundle.split("\n")[0])["handovers"]
    lines = note.splitlines(keepends=True)
    for edited in ("".join(lines[:-1]), "".join(lines[:-2] + lines[-1:]),
                   note.replace("\n6\n", "\n5\n")):
        changed = bundle.replace(*(json.dumps(n, ensure_ascii=False) for n in (note, edited)))
        assert changed != bundle
        assert verdicts(box, old, changed) == verdicts(box, new, changed) == {1}
        with tables(box) as table:
            table["meta"].put(b"handover/1", edited.encode())
        refused(box.portero("verify"), "hand-over")
    with tables(box) as table:
        table.delete("meta", b"handover/1")
    refused(box.portero("verify"), "hand-over of record 7 was removed")


def test_a_live_run_and_a_feed_go_on_whichever_step_a_rotation_is_killed_at(box):
    box.write("a", "text\n")
    old = public(box)
    agent = box.start("sh", "-c", "while read x; do portero call fs.read a; done")
    feed = ["export", "--format", "ocsf", "--cursor", "cursor"]
    events, calls, warned = [], 0, 0

    for call in ("pwrite64", "fsync", "fdatasync", "ftruncate"):
        for count in range(1, 100):
            killed = box.host("strace", "-o", "/dev/null", "-e",
                              f"inject={call}:signal=KILL:when={count}", PORTERO, "key", "rotate")
            print(file=agent.stdin, flush=True)
            assert agent.stdout.readline() == "text\n"
            calls += 1
            warned += "rotation has not ended" in ok(box.portero("verify", "--key", old))
            if killed.returncode == 0:
                break
        assert count > 1 and len((box.state / "signing.key").read_bytes()) == 33
        events += map(json.loads, ok(box.portero(*feed)).splitlines())
    agent.stdin.close()
    assert agent.wait() == 0 and warned > 4
    events += map(json.loads, ok(box.portero(*feed)).splitlines())

    assert len(box.attempts("--via", "broker")) == calls and not box.records("--kind", "gap")
    assert [e["metadata"]["sequence"] for e in events if e["unmapped"]["kind"] != "checkpoint"] == [
        record["seq"] for record in box.records()]
    assert {e["metadata"]["log_name"] for e in events} == {old.split("+")[0]}
    assert verdicts(box, old, ok(box.portero("export"))) == {0}


@pytest.mark.parametrize("arguments, said", [
    (["rotat"], "unexpected argument"), (["rotate", "--store", "."], "changes nothing")])
def test_a_mistake_rotates_nothing(box, arguments, said):
    old, result = public(box), box.portero("key", *arguments)
    assert result.returncode == 2 and said in result.stderr and public(box) == old


def test_the_independent_verifier_as_it_is_installed(box):
    fill(box, 3)
    support_run(box, first=4)
    ok(box.host("make", "-C", SOURCE, "-o", VERIFIER, "install-verifier", f"VERIFIER={VERIFIER}",
                f"DESTDIR={box.root}", "PREFIX=/usr"))
    program, bundle = box.root / "usr/bin/portero-verify", ok(box.portero("export"))
    key = box.write("key", "\ufeff" + public(box) + "\r\n")
    assert ok(box.host(program, key, box.write("bundle", bundle))) == "6 proofs in a tree of 9\n"
    assert (box.root / "usr/share/man/man1/portero-verify.1").exists()
    assert box.host(program).returncode == 2

    lines = bundle.splitlines(keepends=True)
    stray = '{"blob":"","sha256":"%s"}\n' % (
        "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855")
    for changed in ([], ["[]\n"], lines[1:], lines[:-1], lines[:-2] + lines[-1:], lines + lines,
                    [*lines[:-2], stray, lines[-1]], [bundle.replace('{"leaf"', '{"a":1,"leaf"')],
                    [bundle.replace('"record":{', '"record":{"Ana agreed":null,')],
                    [bundle.replace('"key":', '"runs":"Ana agreed","key":', 1)],
                    [bundle.replace('"key":', '"handovers":"Ana agreed","key":', 1)]):
        refused(box.host(program, key, input="".join(changed)), "NOT VERIFIED")
