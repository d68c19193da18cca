"""changes, diff and undo on direct runs, their records, and the bounds on what is kept."""
import hashlib
import json
import os
import pty
import shutil
import time

import pytest

import shared_host
from browser import Chromium
from change_kit import GIT, kinds, listed, marked, on_host, repository, tree
from console import Console
from harness import BUILD, PORTERO, descendants, ok, wait_until
from shared_host import refused

host, program = shared_host.host, shared_host.program


def test_a_destroyed_repository_comes_back(box):
    repository(box)
    box.write("src/uncommitted", "work")
    before = tree(box.project)
    run = box.sh("rm -rf src .git/objects; echo more >>b; echo new >c")
    assert "(1 added, 1 modified, 2 deleted, 7 in .git)" in run.stderr
    assert {path: kind for path, kind in kinds(box).items() if ".git" not in path} == {
        "b": "modified", "c": "added", "src/a": "deleted", "src/uncommitted": "deleted"}
    assert "Undid 11 changes" in ok(box.portero("undo"))
    assert tree(box.project) == before
    on_host(box, "git fsck --strict")
    assert ok(box.portero("undo")) == "Nothing to undo.\n"


def test_a_run_that_changes_nothing_leaves_nothing(box):
    box.write("a", "1")
    assert box.sh("cat a").stderr == ""
    assert not (box.state / "changes").exists()
    assert box.sh("echo 2 >b; rm b").stderr == ""
    assert os.listdir(box.state / "changes") == ["pending"]
    assert not listed(box) and not box.records("--kind", "changes")
    assert b"libgit2" not in (BUILD / "bin" / "portero").read_bytes()


@pytest.mark.parametrize("edit, named", [
    ("echo mine >a", "a"), ("chmod +x a", "a"), ("echo mine >gone", "gone"),
    ("echo mine >new/mine", "new/mine"), ("rm a", "a"), ("mv in out; ln -s out in", "in/x")])
def test_a_persons_later_edit_stops_an_undo(box, edit, named):
    on_host(box, "echo 1 >a; echo 1 >gone; echo 1 >other; mkdir in; echo 1 >in/x")
    ok(box.sh("echo 2 | tee a other in/x; rm gone; mkdir new; echo 2 >new/file"))
    on_host(box, edit)
    edited = tree(box.project)
    refused(box.portero("undo"), f"\n  {named}", 1)
    assert tree(box.project) == edited
    assert marked(box, "conflict") == {named.removesuffix("/mine")}
    ok(box.portero("undo", "--", "other"))
    assert tree(box.project) == {**edited, "other": (edited["other"][0], b"1\n")}


def test_undo_since_a_record_and_then_the_rest(box):
    box.write("a", "0\n")
    before = tree(box.project)
    ok(box.sh("echo 1 >a; echo 1 >passing; echo 2 >mark; echo 2 >a; rm passing"))
    [mark] = box.attempts("--arg", "mark")
    ok(box.portero("undo", "--since", str(mark["seq"])))
    assert {name: held for name, (_, held) in tree(box.project).items()} == {
        "a": b"1\n", "passing": b"1\n"}
    ok(box.portero("undo"))
    assert tree(box.project) == before
    ok(box.sh("echo 3 >a"))
    refused(box.portero("undo", "--since", str(mark["seq"])), "is not of run", 1)


def test_git_status_on_the_host_is_no_conflict_and_git_add_is(box):
    repository(box)
    ok(box.sh(f"echo 2 >b; {GIT} commit -qam 2"))
    index = (box.project / ".git/index").read_bytes()
    on_host(box, "touch -d yesterday src/a; git status")
    assert (box.project / ".git/index").read_bytes() != index
    assert not marked(box, "conflict")
    on_host(box, "echo mine >mine; git add mine")
    refused(box.portero("undo"), ".git/index", 1)
    on_host(box, "git rm -qf mine")
    ok(box.portero("undo"))
    assert on_host(box, "git fsck --strict >&2; git status -s; git log --format=%s") == "1\n"


@pytest.mark.parametrize("mine", ["", "git branch keep", "git tag keep"])
def test_an_undo_leaves_the_objects_that_a_persons_ref_needs(box, mine):
    repository(box)
    before = tree(box.project)
    ok(box.sh(f"git checkout -q -b work; echo 2 >b; {GIT} commit -qam 2; git checkout -q -"))
    on_host(box, f"{mine} work" if mine else "true")
    assert ("its objects stay" in box.portero("undo").stderr) == bool(mine)
    logged = on_host(box, "git fsck >&2; git log --all --topo-order --format=%s")
    assert logged == ("2\n1\n" if mine else "1\n")
    assert mine or tree(box.project) == before


def test_git_takes_the_patch(box):
    odd = ["with space", 'quo"te', "new\nline", "tab\tx", "ñ", os.fsdecode(b"\xff"), "back\\slash"]
    for name in [*odd, "gone", "mode", "to-link", "to-folder", "folder/x", "emptied"]:
        box.write(name, "1\n2\n3\n")
    on_host(box, r"printf '\0\1' | tee binary >gone.bin; printf end >bare; : >nil; "
                 "ln -s a link; ln -s a to-file; printf 'a\r\nb\r\n' >crlf")
    copy = box.root / "copy"
    shutil.copytree(box.project, copy, symlinks=True)
    ok(box.run("sh", "-ec", r"""for name; do echo 4 >>"$name"; echo n >"$name.new"; done
        rm -r gone gone.bin nil to-link to-folder to-file folder
        chmod +x mode; : >emptied; : >empty
        printf '\0\2\3' | tee binary >new.bin; printf ending >bare; printf 'c\r\n' >>crlf
        ln -sfn b link; ln -s mode to-link; echo f | tee to-file >folder
        mkdir to-folder; echo x >to-folder/x; chmod +x binary""", "sh", *odd))
    patch = box.portero("diff", binary=True)
    assert patch.stderr == b""
    ok(box.host("git", "apply", "--whitespace=nowarn", input=ok(patch), cwd=copy, binary=True))
    assert tree(copy) == tree(box.project)
    assert ok(box.portero("diff", "--", "bare")).count("diff --git") == 1
    refused(box.portero("diff", "--", "absent"), "has no change at", 1)


def test_names_and_contents_stay_text_on_a_terminal(box):
    ok(box.sh(r"""printf '\033]0;x\007\r\n' >"$(printf 'a\033[2J')" """))
    ours, theirs = pty.openpty()
    for command in ("diff", "changes", "log"):
        ok(box.portero(command, stdout=theirs))
    os.write(theirs, b"the end")
    shown = b""
    while not shown.endswith(b"the end"):
        shown += os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    assert b"\x1b" not in shown and b"\x07" not in shown and br"+\x1b]0;x" in shown


def test_the_changes_and_the_undo_are_signed_records(box):
    box.write("a", "old")
    ok(box.sh("printf new >a"))
    ok(box.portero("undo"))
    changed, intent, outcome = box.records()[-3:]
    old, new = (hashlib.sha256(text).hexdigest() for text in (b"old", b"new"))
    assert [record["kind"] for record in (changed, intent, outcome)] == ["changes", "undo", "undo"]
    assert [(path["before"]["sha256"], path["after"]["sha256"])
            for path in changed["changes"] + intent["changes"]] == [(old, new), (new, old)]
    assert (outcome["ref"], outcome["status"]) == (intent["seq"], 0)
    ok(box.portero("verify"))
    bundle = ok(box.portero("export"))
    ok(box.portero("verify", "-", input=bundle))
    assert box.portero("verify", "-", input=bundle.replace(new, old)).returncode == 1
    events = map(json.loads, ok(box.portero("export", "--format", "ocsf")).splitlines())
    assert {"changes", "undo"} <= {event["metadata"]["event_code"] for event in events}


def test_the_console_shows_them(box):
    run = ok(box.sh("echo 1 >a; echo $PORTERO_RUN")).strip()
    ok(box.portero("undo"))
    console = Console(box)
    with Chromium(box) as browser:
        browser.call("Page.navigate", url=f"{console.url}#token={console.token}")
        browser.text(".seal", "Store verifies")
        browser.value(f"location.hash = '#/runs/{run}'")
        assert "1 path changed" in browser.text(".timeline", "portero undo: 1 path")


def test_a_long_list_takes_several_records_and_masks_keys(box):
    key = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0hJ3kL6"
    ok(box.sh(f"touch {key} $(seq -f %0200g 500)"))
    records = box.records("--kind", "changes")
    assert len(records) > 1 and records[1]["first"] == len(records[0]["changes"])
    assert sum(len(record["changes"]) for record in records) == records[0]["paths"] == 501
    assert key not in json.dumps(records)
    ok(box.portero("undo"))
    assert not tree(box.project)


def test_nothing_is_undone_without_a_record_or_from_damaged_contents(box):
    on_host(box, "echo 1 >a; echo b >b")
    run = ok(box.sh("rm a b; echo $PORTERO_RUN")).strip()
    key, kept = box.state / "signing.key", box.state / "changes" / run / "objects"
    kept /= hashlib.sha256(b"b\n").hexdigest()
    key.rename(box.root / "key")
    refused(box.portero("undo", run), "cannot be recorded", 1)
    (box.root / "key").rename(key)
    for damage in (lambda: kept.write_text("c\n"), lambda: (kept.unlink(), os.mkfifo(kept))):
        damage()
        refused(box.portero("undo"), "what was kept of b is damaged", 1)
        assert not tree(box.project) and box.records()[-1]["status"] == 1
    ok(box.portero("undo", "--", "a"))
    assert list(tree(box.project)) == ["a"]


def is_running(pid):
    try:
        return shared_host.status_of(pid)["State"][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_a_killed_run_is_completed_by_the_next_command(box):
    on_host(box, "echo 1 | tee a >b")
    agent = box.start("sh", "-c", "echo 2 | tee a >b; echo ready; cat")
    assert agent.stdout.readline() == "ready\n"
    refused(box.portero("changes"), "still going", 1)
    helpers = descendants(agent.pid)
    agent.kill()
    wait_until(lambda: not any(map(is_running, helpers)))
    ended = time.time()
    wait_until(lambda: box.write("b", "mine\n").stat().st_ctime > ended)
    assert kinds(box) == {"a": "modified", "b": "modified"}
    assert box.records()[-1]["kind"] == "changes"
    refused(box.portero("undo"), "\n  b: ", 1)
    ok(box.portero("undo", "--", "a"))
    assert on_host(box, "cat a b") == "1\nmine\n"


def test_old_sets_go_by_size_by_age_and_by_prune(box):
    def kept():
        return set(os.listdir(box.state / "changes")) - {"pending"}

    def remove(**bounds):
        box.write("big", os.urandom(400_000))
        return ok(box.sh("rm big; echo $PORTERO_RUN", env=bounds)).strip()

    runs = [remove(PORTERO_UNDO_MIB="1") for _ in range(3)]
    assert kept() == set(runs[1:])
    assert "expired" in box.portero("undo", runs[0]).stderr
    assert "Would drop what was kept to undo 2 runs" in ok(
        box.portero("prune", "--before", "2200-01-01", "--dry-run"))
    ok(box.portero("prune", "--older-than", "1d"))
    assert kept() == set(runs[1:])
    ok(box.portero("prune", "--before", "2200-01-01"))
    assert not kept()
    remove()
    newest = remove(PORTERO_UNDO_DAYS="0")
    assert kept() == {newest}
    refused(box.sh("true", env={"PORTERO_UNDO_MIB": "2G"}), "must be a whole number", 125)


@pytest.mark.root_only
def test_an_undo_by_root_brings_back_owners(box):
    on_host(box, "mkdir d; echo 1 >d/f; ln -s f d/l; chown -hR 1234:1235 .; chmod 2755 d")
    before = tree(box.project)
    ok(box.sh("rm -r d"))
    ok(box.portero("undo"))
    assert tree(box.project) == before
    assert on_host(box, "stat -c %u:%g d d/f d/l").split() == ["1234:1235"] * 3


@pytest.mark.root_only
def test_under_the_daemon_only_the_caller_adds_records_and_within_their_share(host):
    ana = host.start().ana
    ana.write("a", "1")
    assert "portero undo --system" in ana.sh("rm a").stderr
    [changed] = ana.records("--kind", "changes")
    assert (changed["uid"], changed["agent"]) == (ana.uid, "work")

    host.auditor.state.mkdir(mode=0o700)
    shutil.copytree(ana.state / "changes", host.auditor.state / "changes")
    host.auditor.own()
    for folder in (ana.root, ana.project):
        folder.chmod(0o777)
    refused(host.auditor.portero("undo", changed["run"]), "no such run of yours", 1)
    host.start(quotas={"recordsPerDay": 1})
    refused(ana.portero("undo"), "today's share", 1)
    host.stop()
    refused(ana.host(host.program, "undo", changed["run"]), "cannot reach the system broker", 1)
    assert not tree(ana.project)

    host.start()
    ok(ana.portero("undo"))
    assert (ana.project / "a").stat().st_uid == ana.uid
    intent, outcome = ana.records("--kind", "undo")
    assert (outcome["ref"], outcome["status"]) == (intent["seq"], 0)
    ok(host.auditor.portero("verify"))
    ok(ana.host(host.program, "verify", "-", input=ok(ana.portero("export"))))


def test_usage_mistakes(box):
    ok(box.sh("echo 1 >a"))
    refused(box.portero("apply"), "was not staged", 1)
    refused(box.portero("discard"), "no staged changes", 1)
    refused(box.portero("undo", "nosuch"), 'no run "nosuch"', 1)
    for arguments in (["undo", "--"], ["undo", "--since", "x"], ["discard", "--", "a"]):
        refused(box.host(PORTERO, *arguments), "--help", 2)
    assert list(tree(box.project)) == ["a"]
