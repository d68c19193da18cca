"""Bundles of several runs, and reading a bundle in place of a store."""
import json
import shutil
import time
from pathlib import Path

from harness import VERIFIER, ok
from store_kit import RUN_A, RUN_B, SECOND, append, attempt, end, fill, start, support_run

RUN_C, RUN_D = "cccc000000000003", "dddd000000000004"
FORMAT_1 = Path(__file__).parent / "stores" / "format-1" / "bundle.jsonl"


def four_runs(box):
    """The last two side by side, and one of them without an end."""
    fill(box, 300)
    support_run(box, RUN_B, first=301)
    support_run(box, RUN_A, first=307)
    c, d = {"run": RUN_C, "agent": "other"}, {"run": RUN_D, "agent": "other"}
    append(box, [start(**c), start(**d), attempt("t", "c", **c), attempt("t", "d", **d), end(**c)])


def runs_in(bundle):
    head = json.loads(bundle.partition("\n")[0])
    return head["runs"] if head["portero_bundle"] == 2 else [head["run"]]


def test_runs_are_chosen_by_name_or_by_filter(box):
    four_runs(box)
    for arguments, wanted in [
        ([], [RUN_D]), (["last", "cccc", RUN_A, RUN_C], [RUN_A, RUN_C, RUN_D]),
        (["--agent", "other"], [RUN_C, RUN_D]), (["--source", "1.txt"], [RUN_A, RUN_B]),
        ([RUN_A, RUN_C, "--refused"], [RUN_A]), (["--run", RUN_B, RUN_C], [RUN_B, RUN_C]),
    ]:
        assert runs_in(ok(box.portero("export", *arguments))) == wanted
    for arguments, status, said in [
        (["--agent", "nobody"], 1, "no run has a record"), ([RUN_A, "ffff"], 1, "no run"),
        (["--format", "ocsf", RUN_A, RUN_B], 2, "one run"),
        (["--format", "ocsf", "--refused"], 2, "no filter"),
    ]:
        result = box.portero("export", *arguments, "--output", "bundle")
        assert result.returncode == status and said in result.stderr
        assert not (box.project / "bundle").exists()


def test_a_bundle_of_several_runs_verifies_and_none_with_a_run_cut_does(box):
    four_runs(box)
    public = ok(box.portero("key")).strip()
    whole = ok(box.portero("export", RUN_A, RUN_B, RUN_D))
    said = ok(box.portero("verify", "--key", public, "--store", box.write("bundle", whole)))
    assert "14 records and 3 blobs of 3 runs" in said
    assert said.count("Incomplete") == said.count(f"Incomplete (run {RUN_D})") == 1
    check = [VERIFIER, public]
    assert ok(box.host(*check, input=whole)) == "14 proofs in a tree of 317\n"

    lines = whole.splitlines(keepends=True)

    def without(first, count=1):
        return "".join(lines[:first] + lines[first + count:]).replace(
            '"records":14', f'"records":{14 - count}')

    for text, wanted in [
        (without(9), "left out"), (without(7), "first records were left out"),
        (without(13, 2), f"run {RUN_D} was left out"), (without(7, 6), "another run"),
        (whole.replace(f',"{RUN_D}"]', "]", 1), "another run"),
        (whole.replace(f'"{RUN_B}",', f'"{RUN_B}","{RUN_B}",', 1), "not a bundle"),
        (whole.replace("out_of_scope", "allowed"), "edited"),
    ]:
        assert box.host(*check, input=text).returncode == 1, wanted
        for command in (["verify", "-"], ["log", "--store", "-"], ["trace", "310", "--store", "-"]):
            result = box.portero(*command, input=text)
            assert (result.returncode, result.stdout) == (1, "")
            assert wanted in result.stderr and "NOT VERIFIED" in result.stderr


def test_a_bundle_reads_as_its_store_did(box):
    support_run(box, RUN_B)
    support_run(box, RUN_A, first=7)
    commands = [
        ["log"], ["log", "--json", "--tail", "3"], ["log", "--csv", "--ref", "8"],
        ["log", "--uid", "1000", "--limit", "2"], ["log", "--source", "1.txt", "--after", "4"],
        ["log", "--count-by", "outcome"], ["runs", "--json"], ["acta"], ["acta", RUN_B],
        ["trace", "last"], ["trace", "--json", "2"], ["key"], ["checkpoint"],
        ["export", "--format", "ocsf"],
    ]
    wanted = [ok(box.portero(*command)) for command in commands]
    ok(box.portero("export", RUN_A, RUN_B, "--content", "all", "--output", "bundle"))
    ok(box.portero("export", "--output", "last"))
    shutil.rmtree(box.state)
    assert [ok(box.portero(*command, "--store", "bundle")) for command in commands] == wanted
    assert ok(box.portero("log", "bundle")) == wanted[0]
    for command, said in [(["trace", "4"], "not in this bundle"), (["log", "--follow"], "grow"),
                          (["export"], "a bundle already"), (["acta", RUN_B], "no run")]:
        assert said in box.portero(*command, "--store", "last").stderr
    assert not box.state.exists()
    assert "id_rsa" in ok(box.portero("trace", "last", "--store", FORMAT_1))


def test_a_bundle_says_which_of_its_runs_was_pruned(box):
    append(box, [start(at=time.time_ns() - 9000 * SECOND), attempt("t", "kept"), end()])
    support_run(box, RUN_B, first=4)
    ok(box.portero("prune", "--older-than", "1h"))
    bundle = box.write("bundle", ok(box.portero("export", RUN_A, RUN_B)))
    assert f"Incomplete (run {RUN_A}): the run's first" in ok(box.portero("verify", bundle))
    ok(box.host(VERIFIER, ok(box.portero("key")).strip(),
                input=bundle.read_text()))
    assert ok(box.portero("runs", "--store", bundle)) == ok(box.portero("runs"))
