"""apply and discard, and the undo of an apply."""
import os
import pty

import pytest

import shared_host
from change_kit import GIT, STAGE, kinds, listed, marked, on_host, repository, tree, waiting
from harness import PORTERO, TIMEOUT, ok
from shared_host import refused

host, program = shared_host.host, shared_host.program
NAMED = ["--stage=work"]
# The witness would refuse these names before the stage could hold them.
UNWATCHED = {"extends": "default", "witness": "off"}


def test_a_stage_waits_is_applied_and_is_undone(box):
    on_host(box, "echo 1 >a; echo 1 >gone")
    before = tree(box.project)
    run = box.sh("echo 2 >a; rm gone; mkdir -p d/e; echo 3 >d/e/new", flags=STAGE)
    assert "3 changes staged (1 added, 1 modified, 1 deleted)" in run.stderr
    assert tree(box.project) == before and len(waiting(box)) == 1
    assert " staged " in ok(box.portero("runs"))
    ok(box.portero("prune", "--content-only", "--before", "2200-01-01"))
    assert ok(box.portero("undo")) == "Nothing to undo.\n"

    ok(box.portero("apply", "--", "d/e/new"))
    assert on_host(box, "cat a gone d/e/new") == "1\n1\n3\n"
    partly = tree(box.project)
    ok(box.portero("apply"))
    assert on_host(box, "cat a; ls") == "2\na\nd\n" and not waiting(box)
    for expected in (partly, before):
        ok(box.portero("undo"))
        assert tree(box.project) == expected
    ok(box.portero("discard"))
    assert not waiting(box) and os.listdir(box.state / "changes") == ["pending"]
    assert [record["kind"] for record in box.records() if "changes" in record] == [
        "changes", *["apply"] * 4, *["undo"] * 4, "discard"]


def test_two_stages_and_a_person_never_overwrite_each_other(box):
    on_host(box, "echo 0 | tee a b >c")
    ok(box.sh("echo 1 | tee a >b", flags=["--stage=one"]))
    ok(box.sh("echo 2 | tee b >c", flags=["--stage=two"]))
    assert [run["stage_name"] for run in waiting(box)] == ["one", "two"]
    ok(box.portero("apply", "one"))
    refused(box.portero("apply", "two"), "\n  b\n", 1)
    assert on_host(box, "cat a b c") == "1\n1\n0\n" and marked(box, "conflict") == {"b"}

    agent = box.start("sh", "-c", "echo agent >c; echo ready; cat", flags=STAGE)
    assert agent.stdout.readline() == "ready\n"
    box.write("c", "mine\n")
    agent.communicate(timeout=TIMEOUT)
    refused(box.portero("apply"), "\n  c", 1)
    assert on_host(box, "cat c") == "mine\n"


def test_a_resumed_stage_keeps_its_start_and_its_earlier_apply(box):
    on_host(box, "echo 0 | tee a >b")
    first = ok(box.sh("echo 1 | tee a >b; echo $PORTERO_RUN", flags=NAMED)).strip()
    ok(box.portero("apply", "--", "a"))
    box.write("b", "mine\n")
    second = ok(box.sh("cat b >c; echo $PORTERO_RUN", flags=NAMED)).strip()
    assert kinds(box, "work") == {"b": "modified", "c": "added"}
    refused(box.portero("apply"), "\n  b\n", 1)
    ok(box.portero("undo", first))
    ok(box.sh("echo 3 >c", flags=NAMED))
    refused(box.portero("apply", second), "was resumed", 1)
    ok(box.portero("discard", "work"))
    assert ok(box.sh("cat *", flags=NAMED)) == "0\nmine\n"


def test_guarded_paths_wait_until_they_are_named(box):
    repository(box)
    ok(box.sh(f"""set -e; echo x | tee .mcp.json .MCP.json mine.lock src/.envrc >plain
        {GIT} branch config; echo /tmp >.git/commondir
        mkdir -p real sub bare/refs; echo x >real/settings.json; ln -s real .claude
        echo 'gitdir: ../bare' >sub/.git; echo x | tee bare/HEAD >bare/config""",
              flags=STAGE, grant={**UNWATCHED, "protect": ["*.lock", "!.git/**"]}))
    guarded = {".mcp.json", "mine.lock", "src/.envrc", ".git/commondir", ".claude", "sub/.git",
               "bare/config", "bare/HEAD", ".MCP.json"}
    assert marked(box, "guarded") == guarded
    for folders in ([], ["--", ".", ".git", "src"]):
        assert ".git/commondir" in box.portero("apply", *folders).stderr
        assert not guarded & set(tree(box.project))
    assert {"plain", ".git/refs/heads/config"} <= set(tree(box.project)) and waiting(box)
    ok(box.portero("apply", "--", ".mcp.json"))
    assert guarded & set(tree(box.project)) == {".mcp.json"}
    ok(box.portero("undo"))
    assert not guarded & set(tree(box.project))


def test_a_guarded_path_does_not_come_in_with_its_contents_or_in_parts(box):
    on_host(box, "git init -q --separate-git-dir=../elsewhere sub")
    ok(box.sh("rm sub/.git; git init -q sub", flags=STAGE))
    ok(box.portero("apply"))
    assert (box.project / "sub/.git").is_file()

    ok(box.sh("mkdir e; echo x >e/config", flags=["--stage=one"]))
    ok(box.sh("mkdir -p e/refs e/objects; echo 'ref: refs/heads/m' >e/HEAD", flags=["--stage=two"]))
    for name in ("one", "two"):
        ok(box.portero("apply", name))
    assert sorted(os.listdir(box.project / "e")) == ["config", "objects", "refs"]


def test_an_applied_path_that_a_person_edits_stays_out_of_the_stage(box):
    ok(box.sh("echo 1 | tee b >c", flags=NAMED))
    ok(box.portero("apply", "--", "b"))
    box.write("b", "mine\n")
    for _ in range(3):
        ok(box.run("true", flags=NAMED))
        assert kinds(box) == {"c": "added"} and box.records()[-1]["paths"] == 1
    ok(box.portero("apply"))
    assert on_host(box, "cat b c") == "mine\n1\n"


def test_no_link_is_followed_and_no_fifo_is_made_or_opened(box):
    outside = box.root / "outside"
    outside.mkdir()
    (outside / "f").write_text("1\n")
    untouched = tree(outside)
    on_host(box, f"mkdir d e; echo 1 | tee d/f e/f >p; ln -s {outside} was-link")
    ok(box.sh(f"""set -e; rm -r d was-link; ln -s {outside} d; mkdir was-link; echo 2 >was-link/f
        echo 2 | tee e/f e/new >p; mkfifo fifo""", flags=STAGE))
    on_host(box, f"mv e e.real; ln -s {outside} e; mv p p.real; mkfifo p")
    assert marked(box, "conflict") >= {"e/f", "p"}
    refused(box.portero("apply", "--", "e/new"), "its folder is gone", 1)
    refused(box.portero("apply"), "\n  p\n", 1)
    on_host(box, "rm e p; mv e.real e; mv p.real p")
    assert "fifo: it is a FIFO" in box.portero("apply").stderr
    assert on_host(box, "cat e/f was-link/f; ls") == "2\n2\nd\ne\np\nwas-link\n"
    ok(box.portero("undo"))
    assert tree(outside) == untouched and (box.project / "d/f").read_text() == "1\n"


def test_a_hard_link_outside_the_scope_keeps_its_mode_and_contents(box):
    on_host(box, "echo 1 | tee a >b; chmod 644 a b; mkdir ../store; ln a b ../store")
    untouched = tree(box.root / "store")
    ok(box.sh("chmod +x a; echo 2 >>b", flags=STAGE))
    ok(box.portero("apply"))
    assert os.access(box.project / "a", os.X_OK) and tree(box.root / "store") == untouched


def test_no_set_id_file_is_made(box):
    box.write("a", "1")
    ok(box.sh("echo 2 >a", flags=STAGE))
    [stored] = box.state.glob("changes/*/set")
    # In the packed message, the mode 0644 becomes 06755.
    stored.write_bytes(stored.read_bytes().replace(b"\x08\x01\x10\xa4\x03\x20\x02",
                                                   b"\x08\x01\x10\xed\x1b\x20\x02"))
    assert "without its set-id bit" in box.portero("apply").stderr
    assert tree(box.project) == {"a": ("-rwxr-xr-x", b"2\n")}


def test_a_commit_applies_although_the_host_ran_git_status_meanwhile(box):
    repository(box)
    agent = box.start("sh", "-c", f"git mv b c; {GIT} commit -qm 2; echo ready; cat", flags=STAGE)
    assert agent.stdout.readline() == "ready\n"
    on_host(box, "touch -d yesterday src/a; git status")
    agent.communicate(timeout=TIMEOUT)
    ok(box.portero("apply"))
    assert on_host(box, "git fsck --strict; git status -s; git log --format=%s") == "2\n1\n"

    ok(box.sh("touch -d 2001-01-01 c; git status; echo 1 >d", flags=STAGE))
    on_host(box, "echo mine >mine; git add mine")
    assert ".git/index" in listed(box)
    ok(box.portero("apply"))
    assert on_host(box, "git status -s") == "A  mine\n?? d\n"


@pytest.mark.parametrize("answers, written, waits", [
    (["what", "s", "a"], True, 0), ([""], False, 1), (["d"], False, 0)])
def test_a_terminal_is_asked_what_to_do_with_the_stage(box, answers, written, waits):
    ours, theirs = pty.openpty()
    run = box.spawn("setsid", "--ctty", "--wait", PORTERO, "run", "--stage", "--", "sh", "-c",
                    "echo hello >a; exit 3", stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    for count, answer in enumerate(answers, 1):
        while shown.count(b"[d]iscard? ") < count:
            shown += os.read(ours, 65536)
        os.write(ours, f"{answer}\n".encode())
    assert run.wait(TIMEOUT) == 3
    os.close(ours)
    assert (b"+hello" in shown) == ("s" in answers)
    assert ((box.project / "a").exists(), len(waiting(box))) == (written, waits)


@pytest.mark.root_only
def test_root_gives_files_their_owner_and_carries_no_capability(box):
    on_host(box, "mkdir d; echo 1 >d/old; chown -R 1234:1235 .")
    os.setxattr(box.project / "d/old", "user.note", b"kept")
    ok(box.sh("echo 2 | tee d/old >d/new; mkdir d/sub; ln -s new d/link", flags=STAGE))
    os.setxattr(box.project / "d/old", "security.capability", b"\1\0\0\2\0\x20" + bytes(14))
    ok(box.portero("apply"))
    assert on_host(box, "stat -c %u:%g d/*").split() == ["1234:1235"] * 4
    assert os.listxattr(box.project / "d/old") == ["user.note"]


@pytest.mark.root_only
def test_a_stage_under_the_daemon(host):
    ana = host.start().ana
    ok(ana.sh("echo 1 >a", flags=NAMED))
    assert not tree(ana.project) and len(waiting(ana)) == 1
    refused(host.ben.portero("apply", waiting(ana)[0]["run"]), "no run", 1)
    ok(ana.portero("apply"))
    assert (ana.project / "a").stat().st_uid == ana.uid
    ok(ana.portero("undo"))
    ok(ana.portero("discard"))
    assert not tree(ana.project) and ana.records()[-1]["kind"] == "discard"
