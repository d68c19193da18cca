"""Reading a stage into a change set: whatever the agent left there, and whatever a person did."""
import os
import shutil

import pytest

import staging
from harness import ok
from staging import STAGE, changes, go_on, marked, paused, tree

staged = staging.staged
NAMED = ["--stage=work"]


def test_every_kind_of_change_is_found_and_no_other(staged):
    for name in ("same", "touched", "mode", "to-folder", "to-link", "to-file/a", "anew/a",
                 "anew/kept", "gone/deep/a", "forged/a", "shut/a"):
        staged.write(name, "host")
    ok(staged.sh("""set -e
        printf host >same; touch touched; chmod +x mode; echo x >brief; rm brief
        rm to-folder; mkdir to-folder; echo x >to-folder/a; ln -sf /etc/passwd to-link
        rm -r to-file; echo x >to-file; rm -r anew; mkdir anew; printf host >anew/kept
        rm -r gone; mkfifo fifo; echo x >closed; echo x >shut/b; chmod 0 closed shut
        python3 -c 'import os; os.setxattr("forged", "user.overlay.opaque", b"y")' 2>&- || true
        mknod forged/a c 0 0 2>&- || true""", flags=STAGE))
    assert changes(staged) == {
        **dict.fromkeys(["mode", "to-folder", "to-link", "to-file", "shut"], "modified"),
        **dict.fromkeys(["to-folder/a", "fifo", "closed", "shut/b"], "added"),
        **dict.fromkeys(["to-file/a", "anew/a", "gone/deep/a"], "deleted")}
    assert marked(staged, "conflict") == set()


def test_what_the_agent_closed_is_read_and_stays_closed(staged):
    ok(staged.sh("mkdir shut; echo inside >shut/a; chmod 0 shut/a shut", flags=NAMED))
    assert "+inside" in ok(staged.portero("diff"))
    assert ok(staged.sh("stat -c %a shut; chmod 700 shut; stat -c %a shut/a", flags=NAMED)) == (
        "0\n0\n")


@pytest.mark.slow
def test_a_tree_too_deep_to_read_is_reported(box):
    done = box.python("import os\nfor _ in range(2050): os.mkdir('d'); os.chdir('d')",
                      grant={"tools": staging.FILES, "witness": "off"}, flags=STAGE)
    listed = box.portero("changes")
    assert ok(done) == "" and "more than 2048 folders deep" in listed.stdout + listed.stderr
    ok(box.portero("discard"))


def test_what_a_person_does_during_the_run_is_a_conflict_only_where_both_did(staged):
    for name in ("edited", "removed", "theirs", "mine", "gone/a", "swapped/a", "spare/a",
                 "lost/a"):
        staged.write(name, "host")
    agent = paused(staged, "for f in edited removed mine both swapped/a lost/b; do echo agent >$f;"
                           "done; rm -r gone")
    for name in "edited", "theirs", "both", "gone/new", "new":
        staged.write(name, "person")
    (staged.project / "removed").unlink()
    shutil.rmtree(staged.project / "lost")
    os.rename(staged.project / "swapped", staged.root / "away")
    os.rename(staged.project / "spare", staged.project / "swapped")
    go_on(agent)
    assert changes(staged).keys() - marked(staged, "conflict") <= {"mine", "gone/a", "lost/b"}
    assert marked(staged, "conflict") >= {"edited", "removed", "both", "gone/new", "swapped/a",
                                          "lost"}
    assert not {"theirs", "new", "lost/a"} & changes(staged).keys()
    before = tree(staged.project)
    assert staged.portero("apply").returncode == 1 and tree(staged.project) == before


def test_what_a_person_does_between_runs_is_not_the_agents(staged):
    for name in "opened", "stale", "later", "gone/a":
        staged.write(name, "host\n")
    ok(staged.sh(": >>opened; : >>stale; rm -r gone", flags=NAMED))
    for name in "opened", "stale", "later", "gone/new":
        staged.write(name, "person\n")
    ok(staged.sh("echo agent >>stale; echo agent >>later", flags=NAMED))
    assert "opened" not in changes(staged)
    unseen = {"later"} if staged.kind == "copy" else set()  # an overlay shows the person's edit
    assert marked(staged, "conflict") - {"gone"} == {"stale", "gone/new"} | unseen


def test_a_stage_goes_on_after_part_of_it_was_applied(staged):
    staged.write("a", "0")
    ok(staged.sh("printf 1 >>a; printf 1 >b; printf 1 >c", flags=NAMED))
    ok(staged.portero("apply", "--", "a", "c"))
    ok(staged.run("true", flags=NAMED))
    ok(staged.sh("printf 2 >>a; rm c", flags=NAMED))
    ok(staged.portero("apply"))
    assert {name: text for name, (_, text) in tree(staged.project).items()} == {
        "a": b"012", "b": b"1"}


@pytest.mark.root_only
@pytest.mark.parametrize("script", ["mv data moved", "chmod -R u+rw data"])
def test_the_stand_in_for_an_unreadable_file_is_never_applied(box, script):
    theirs = box.write("data/theirs", "precious")
    theirs.chmod(0o640)
    os.chown(theirs, 61234, 61234)
    ok(box.sh(f"{script}; echo new >new", flags=STAGE, env={"PORTERO_STAGE": "copy"}))
    assert "data/theirs: the stage has only a stand-in" in box.portero("apply").stderr
    assert theirs.read_text() == "precious" and (box.project / "new").exists()
    assert not (box.project / "moved/theirs").exists()
