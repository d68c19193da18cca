"""What a direct run keeps, so that `undo` can take it back."""
import os
import signal
import stat

import pytest

import shared_host
from change_kit import listed, repository
from harness import descendants, name_of, ok, wait_until
from person import answer, ending, say

host, program = shared_host.host, shared_host.program

READ = {"name": "fs.read", "scope": ["."]}
WRITE = {"name": "fs.write", "scope": ["."]}


def tree(folder):
    """Each path's type, mode, owner, and contents or target."""
    def state(path):
        status = path.lstat()
        holds = (os.readlink(path) if path.is_symlink()
                 else path.read_bytes() if path.is_file() else None)
        return stat.filemode(status.st_mode), status.st_uid, status.st_gid, holds
    return {str(path.relative_to(folder)): state(path) for path in folder.rglob("*")}


def kept(box):
    return b"".join(path.read_bytes() for path in box.state.glob("changes/*/objects/*"))


def undone_whole(box, folder, act):
    before = tree(folder)
    act()
    assert tree(folder) != before
    assert not any(row["conflict"] for row in listed(box).values())
    ok(box.portero("undo"))
    assert tree(folder) == before


def worker_of(agent):
    return [pid for pid in descendants(agent.pid) if name_of(pid) == "portero-backup"]


def started(box, script, **options):
    agent = box.start("sh", "-c", script, **options)
    assert agent.stdout.readline() == "up\n"
    return agent


def test_a_removed_repository_comes_back(box):
    repository(box)
    box.write("src/draft.c", "never committed\n")
    undone_whole(box, box.project, lambda: ok(box.run("rm", "-rf", "src", ".git/objects")))
    ok(box.host("git", "fsck", "--strict"))


# Each works in a folder of its own, which holds f, g, twin and other (one file), sub/f, box/g,
# empty/ and link -> f. `at` is that folder's descriptor.
WAYS = """
os.write(os.open("f", os.O_WRONLY, dir_fd=at), b"X")
os.write(os.open("f", os.O_RDWR, dir_fd=at), b"X")
os.open("f", os.O_RDONLY | os.O_TRUNC, dir_fd=at)
open("link", "a").write("more")
libc.creat(b"link", 0o600)
os.truncate("link", 1)
os.unlink("f", dir_fd=at); os.rmdir("empty", dir_fd=at)
sh("find . -mindepth 1 -delete")
os.rename("f", "g")
os.rename("sub", "moved"); open("moved/f", "w").write("then changed")
os.rename("sub", "empty"); os.mkdir("sub"); open("sub/f", "w").write("another")
assert libc.renameat2(at, b"f", at, b"g", 2) == 0
assert libc.renameat2(at, b"sub", at, b"box", 2) == 0
assert libc.renameat2(at, b"f", at, b"sub", 2) == 0
sh("mkdir -p /tmp/in/x && echo new >/tmp/in/x/y && echo new >/tmp/f && mv /tmp/in /tmp/f .")
sh("mv sub /tmp/out")
os.link("f", "new"); open("new", "a").write("more"); os.unlink("new")
open("twin", "a").write("more")
os.chmod("twin", 0o600); os.unlink("other")
os.rename("twin", "new"); open("new", "a").write("more")
sh("ln -sf g link; ln -s nowhere dangling; echo made >dangling")
os.symlink(os.getcwd(), "/tmp/way"); open("/tmp/way/f", "w")
os.makedirs("a/b/c"); os.mkfifo("a/fifo"); socket.socket(socket.AF_UNIX).bind("a/b/socket")
os.chmod("link", 0o600); os.chmod("sub", 0o700, dir_fd=at)
os.fchmod(os.open("f", os.O_RDONLY), 0o755); os.fchmod(at, 0o700)
os.chmod(f"/proc/self/fd/{os.open('f', os.O_PATH)}", 0o600)
old = os.open("f", os.O_RDONLY); os.fchmod(os.open("new", os.O_CREAT), 0o700); os.fchmod(old, 0o700)
open("new", "w"); os.chmod(f"/proc/self/fd/{os.open('sub', os.O_PATH)}", 0o700)
open(f"/dev/fd/{os.open('f', os.O_RDONLY)}", "w"); open(f"/proc/self/fd/{at}/g", "w")
libc.syscall(452, os.open("f", os.O_PATH), b"", 0o600, 0x1000); os.chmod("g", 0o600)
os.setxattr("f", "system.posix_acl_access", struct.pack("I" + "HHi" * 3, 2, *ACL))
sh("sed -i s/f/F/ f; rm g; mkdir g; rm -r sub; echo file >sub")
file = open("draft", "w"); os.rename("draft", "f"); file.write("late"); file.close()
""".strip().split("\n")

EACH_WAY = """
import ctypes, os, socket, struct, subprocess, sys
libc, ACL, top = ctypes.CDLL(None), (1, 7, -1, 4, 0, -1, 32, 0, -1), os.getcwd()
def sh(script):
    subprocess.run(script, shell=True, check=True)
for number, way in enumerate(sys.argv[1:]):
    os.chdir(f"{top}/{number}")
    at = os.open(".", os.O_RDONLY)
    exec(way)
"""


def test_every_ordinary_way_to_change_a_file_is_undone(box):
    folders = [box.project / str(number) for number in range(len(WAYS))]
    for folder in folders:
        for name in "f", "g", "twin", "sub/f", "box/g":
            box.write(folder / name, f"{name} of {folder.name}\n")
        (folder / "empty").mkdir()
        (folder / "link").symlink_to("f")
        os.link(folder / "twin", folder / "other")
    before, whole = [tree(folder) for folder in folders], tree(box.project)

    def ways_where(same):
        return [way for way, folder, old in zip(WAYS, folders, before)
                if (tree(folder) == old) == same]

    ok(box.python(EACH_WAY, *WAYS))
    assert ways_where(same=True) == []
    ok(box.portero("undo"))
    assert ways_where(same=False) == []
    assert tree(box.project) == whole


def test_so_is_what_the_broker_and_a_jail_write(box):
    for name in "in/f", "in/g", "in/sub/h", "in/held", "drop/old", "single", "jail/f":
        box.write(name, name)
    jail = {"tools": [{**tool, "scope": ["jail"]} for tool in (READ, WRITE)]}
    grant = {"agent": "test", "fdsOnly": True, "tools": [
        {**READ, "scope": ["in", "single", "jail"]},
        {**WRITE, "scope": ["in", "drop", "single", "jail"]},
        {"name": "terminal.run", "allowlist": [["rm", "*"]], "grant": jail}]}
    script = f"""set -e
        for path in in/f in/new/deep/f drop/old drop/new single; do
            echo changed | portero call fs.write $path
        done
        portero with fs.write in/held -- sh -c 'echo changed >&3'
        portero with fs.write in -- sh -c 'cd /dev/fd/3; echo changed >g; rm -r sub; chmod 700 .'
        portero call terminal.run rm {box.project}/jail/f"""
    undone_whole(box, box.project, lambda: ok(box.sh(script, grant=grant)))


def test_so_is_a_folder_that_a_person_allows_later(box):
    extra = box.write("~/extra/f", "old").parent

    def act():
        agent = box.start("sh", "-c", f"touch first; echo new | portero call fs.write {extra}/f",
                          grant={"extends": "default", "ask": ["fs.write"]})
        answer(box, agent)
        assert ending(agent)[0] == 0
    undone_whole(box, extra, act)


@pytest.mark.root_only
def test_a_run_of_the_system_broker_is_kept_for_its_caller(host):
    ana = host.start().ana
    ana.write("src/a", "text")
    undone_whole(ana, ana.project, lambda: ok(ana.sh("rm -r src; echo new >b")))
    assert not (host.state / "changes").exists()


@pytest.mark.root_only
def test_root_gives_a_file_back_to_its_owner(box):
    box.write("src/a", "text")
    for path in box.project, *box.project.rglob("*"):
        os.chown(path, 62001, 62002)
    undone_whole(box, box.project, lambda: ok(box.sh("rm -r src")))


def test_a_run_that_changes_no_scope_starts_no_worker(box):
    box.write("a", "text")
    agent = started(box, "cat a >/tmp/b; rm -f /tmp/b missing; mkdir -p .; echo up; read _")
    assert worker_of(agent) == []
    ending(agent)
    assert not list(box.state.glob("changes/*/log"))


def test_removing_a_tree_does_not_flood_the_record(box):
    for number in range(50):
        box.write(f"src/{number}")
    ok(box.sh("chmod -R go-r src; rm -r src"))
    assert len(listed(box)) == 50 and len(box.attempts("--tool", "fs.write")) <= 1


def test_hidden_and_private_contents_are_never_kept(box):
    box.write(".env", "HIDDEN")
    box.write("diary/day", "PRIVATE")
    box.write("sub/plain", "ordinary")
    grant = [READ, WRITE, {**READ, "scope": ["diary"], "private": True},
             {**WRITE, "scope": ["diary"]}]
    agent = started(box, """find .env -delete; touch first; echo up; read _; mv sub moved
        echo PRIVATE too | portero call fs.write diary/day""", grant=grant)
    box.write("sub/.env", "HIDDEN and new")
    say(agent)
    assert ending(agent)[0] == 0
    assert {"diary/day", "sub/plain"} <= set(listed(box)) and ".env" not in listed(box)
    assert b"ordinary" in kept(box) and b"HIDDEN" not in kept(box) and b"PRIVATE" not in kept(box)


def test_what_git_ignores_is_listed_without_its_new_contents(box):
    ok(box.host("git", "init", "-q"))
    box.write(".gitignore", "out/\n")
    box.write("out/old", "precious")
    undone_whole(box, box.project,
                 lambda: ok(box.sh("rm out/old; echo built >out/new; echo typed >new")))
    assert b"typed" in kept(box) and b"built" not in kept(box)


def test_changes_in_a_folder_that_the_run_closed_are_undone(box):
    for name in "src/a", "src/b", "src/deep/c":
        box.write(name, "old")
    before = tree(box.project)
    ok(box.sh("cd src; echo x | tee a new deep/c; rm b; chmod 644 deep ."))
    assert ok(box.portero("undo")).startswith("Undid") and tree(box.project) == before
    assert box.portero("changes").stderr == ""


def test_a_persons_edit_in_a_folder_that_the_run_closed_stays(box):
    box.write("src/a", "old")
    ok(box.sh("echo run >src/a; chmod 644 src"))
    (box.project / "src").chmod(0o755)
    box.write("src/a", "person")
    assert box.portero("undo").returncode == 1
    assert (box.project / "src/a").read_text() == "person"


def test_a_fifo_in_the_place_of_gits_rules_holds_nothing_up(box):
    ok(box.host("git", "init", "-q"))
    undone_whole(box, box.project, lambda: ok(box.sh("mkfifo .gitignore; echo typed >new")))
    assert b"typed" in kept(box)


@pytest.mark.parametrize("options", [{"env": {"PORTERO_UNDO_MIB": "1"}},
                                     {"grant": {"extends": "default", "undoMiB": 1}}])
def test_what_lies_past_the_bound_is_named(box, options):
    box.write("large", b"x" * (2 << 20))
    box.write("small", "fits")
    result = box.run("rm", "large", "small", **options)
    assert result.returncode == 0 and "large" in result.stderr and kept(box) == b"fits"
    assert set(listed(box)) == {"large", "small"}


@pytest.mark.parametrize("script, stays", [
    ("mv data moved", "moved/large"), ("mv data/large small", "small"),
    ("mv data/large log; echo more >>log", "log"),
    ("cat data/large >copy; rm data/large", "copy")])
def test_undo_leaves_the_only_copy_of_a_file_that_was_not_kept(box, script, stays):
    box.write("data/large", b"x" * (2 << 20))
    box.write("small", "fits")
    ok(box.sh(f"echo new >new; {script}", env={"PORTERO_UNDO_MIB": "1"}))
    result = box.portero("undo")
    assert f"{stays}: it may be the only copy of large" in result.stderr
    assert (box.project / stays).read_bytes().startswith(b"x" * (2 << 20))
    assert not (box.project / "new").exists()


@pytest.mark.parametrize("options", [{"flags": ["--no-undo"]},
                                     {"grant": {"extends": "default", "undoMiB": 0}}])
def test_keeping_can_be_turned_off(box, options):
    box.write("a", "old")
    ok(box.sh("echo changed >a; echo new >b", **options))
    assert set(listed(box)) == {"a", "b"} and kept(box) == b""


def test_the_run_outlives_its_worker_and_says_what_is_lost(box):
    for name in "early", "late", "sub/gone":
        box.write(name, "old")
    agent = started(box, "echo new >early; echo up; read _; echo new >late; rm sub/gone")
    (worker,) = worker_of(agent)
    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: not worker_of(agent), "its end")
    say(agent)
    status, _, said = ending(agent)
    assert status == 0 and "late" in said and f"removed from {box.project}/sub" in said
    assert {"early", "late"} <= set(listed(box))
    ok(box.portero("undo", "--", "early"))
    assert (box.project / "early").read_text() == "old"


def test_without_the_witness_changes_are_still_named(box):
    box.write("edited", "old")
    box.write("untouched", "old")
    grant = {"extends": "default", "witness": "off"}
    assert box.run("cat", "edited", grant=grant).stderr == ""
    said = box.sh("echo new >edited", grant=grant).stderr
    assert "edited" in said and "witness was off" in said and set(listed(box)) == {"edited"}


def test_a_database_is_named_as_not_restorable(box):
    box.write("data/crm.sqlite")
    result = box.run("portero", "call", "db.write", "crm", "CREATE TABLE t (a)",
                     grant=[{"name": "db.write", "databases": {"crm": "data/crm.sqlite"}}])
    assert result.returncode == 0 and "crm.sqlite cannot be undone" in result.stderr


def test_a_persons_edit_during_the_run_is_a_conflict(box):
    for name in "in place", "replaced", "edited first", "theirs", "ours":
        box.write(name, "old")
    agent = started(box, """for name in 'in place' replaced ours ours; do echo run >"$name"; done
        echo run >>ours 2>/dev/stdout; echo up; read _; echo run >>'edited first'""")
    for name in "in place", "edited first", "theirs":
        box.write(name, "person")
    box.write("draft", "person").rename(box.project / "replaced")
    say(agent)
    ending(agent)
    assert {path: row["conflict"] for path, row in listed(box).items()} == {
        "in place": True, "replaced": True, "edited first": False, "ours": False}
    assert box.portero("undo").returncode == 1
    ok(box.portero("undo", "--", "edited first"))
    assert (box.project / "edited first").read_text() == "person"


def test_so_is_one_in_a_folder_that_the_run_made(box):
    agent = started(box, """mkdir -p new/below; exec 3>new/log
        for name in new/edited new/below/edited new/ours; do echo run >$name; done
        echo up; read _; echo run >&3""")
    for name in "new/edited", "new/below/edited":
        box.write(name, "person")
    say(agent)
    ending(agent)
    assert {path: row["conflict"] for path, row in listed(box).items()} == {
        "new/edited": True, "new/below/edited": True, "new/ours": False, "new/log": False}
    assert box.portero("undo").returncode == 1
    assert (box.project / "new/edited").read_text() == "person"


def test_undo_since_goes_back_to_the_version_at_that_record(box):
    box.write("a", "0\n")
    box.write("page", "text")
    ok(box.sh("echo 1 >a; echo 1 >b; echo 1 >c; cat page; echo 2 >a; rm b; echo 2 >d"))
    (read,) = [record for record in box.attempts("--tool", "fs.read") if record["arg"] == "page"]
    ok(box.portero("undo", "--since", str(read["seq"])))
    assert {path.name: path.read_text() for path in box.project.iterdir()} == {
        "a": "1\n", "b": "1\n", "c": "1\n", "page": "text"}


def test_a_version_that_was_not_kept_is_named_and_a_whole_undo_still_works(box):
    box.write("page", "text")
    before = tree(box.project)
    ok(box.python("""
import os
top, names = os.open(".", os.O_RDONLY), [f"file-{number}" for number in range(2000)]
for name in names:
    os.close(os.open(name, os.O_CREAT, dir_fd=top))
open("page").close()
for name in names[1:]:
    os.unlink(name, dir_fd=top)"""))
    (read,) = [record for record in box.attempts("--tool", "fs.read") if record["arg"] == "page"]
    assert set(listed(box)) == {"file-0"}
    result = box.portero("undo", "--since", str(read["seq"]))
    assert "that version of it was not kept" in result.stderr
    assert (box.project / "file-1").exists()
    ok(box.portero("undo"))
    assert tree(box.project) == before


def test_the_run_goes_on_when_a_copy_cannot_be_written(box):
    box.write("second", "text")
    box.write("first", "fits")
    agent = started(box, "rm first; echo up; read _; rm second")
    (objects,) = box.state.glob("changes/*/objects")
    objects.chmod(0o500)
    say(agent)
    status, _, said = ending(agent)
    assert status == 0 and "second" in said
    assert "could not be kept" in listed(box)["second"]["obstacle"]
    box.portero("undo")
    assert os.listdir(box.project) == ["first"]
    objects.chmod(0o700)


def test_check_explains_the_bound_and_refuses_a_wrong_one(box):
    def check(value):
        return box.portero("check", box.grant_file({"extends": "default", "undoMiB": value}))
    assert "at most 5 MiB" in ok(check(5)) and "no contents are kept" in ok(check(0))
    for wrong in -1, "5", False, 1.5:
        result = check(wrong)
        assert result.returncode != 0 and "undoMiB" in result.stdout + result.stderr
