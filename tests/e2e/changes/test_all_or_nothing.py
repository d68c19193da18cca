"""An apply or an undo that is killed, or finds the disk full, leaves all of itself or nothing."""
import collections
import re

import pytest

from change_kit import STAGE, on_host, tree
from harness import PORTERO, ok

START = """mkdir -p tree/sub closed mode; echo 1 | tee a gone x to-folder tree/sub/f >closed/f
    chmod 555 closed"""
WORK = """set -e; echo 2 >a; rm -r gone tree to-folder; chmod +x x; chmod 750 mode; ln -s a link
    mkdir to-folder; echo 2 | tee to-folder/f >closed/f; chmod 555 to-folder"""
RENAMES = "renameat,renameat2"
WRITES = f"{RENAMES},unlinkat,mkdirat,symlinkat,mknodat,fchmod,chmod,fchmodat,write,fsync"


def traced(box, command, calls, *options):
    known = ",".join(f"?{call}" for call in calls.split(","))
    return box.host("strace", "-o", box.root / "trace", "-e", f"trace={known}", *options, PORTERO,
                    command)


def interrupt_everywhere(box, command, calls, fault):
    """The stage goes back and forth, so that each try starts from the same place."""
    on_host(box, START)
    trees = {"undo": tree(box.project)}
    ok(box.sh(WORK, flags=STAGE))
    ok(box.portero("apply"))
    trees["apply"] = tree(box.project)
    back = "undo" if command == "apply" else "apply"
    ok(box.portero(back))
    ok(traced(box, command, calls))
    ok(box.portero(back))
    counts = collections.Counter(re.findall(r"^(\w+)\(", (box.root / "trace").read_text(), re.M))
    endings = collections.Counter()
    for call, count in counts.items():
        for number in range(1, count + 1):
            result = traced(box, command, call, "-e", f"inject={call}:{fault}:when={number}")
            last = box.records("--tail", "1")[0]
            done = tree(box.project) == trees[command]
            assert done or (tree(box.project) == trees[back] and result.returncode), (call, number)
            if last["kind"] == command and "ref" in last:
                assert (last["status"] == 0) == done, (call, number)
            endings[done] += 1
            if done:
                ok(box.portero(back))
                assert tree(box.project) == trees[back], (call, number)
    assert endings[True] and endings[False] > 10
    assert not list(box.state.glob("changes/pending/*"))


def test_an_apply_killed_at_each_rename(box):
    interrupt_everywhere(box, "apply", RENAMES, "signal=KILL")


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["signal=KILL", "error=ENOSPC"])
@pytest.mark.parametrize("command", ["apply", "undo"])
def test_at_each_write(box, command, fault):
    interrupt_everywhere(box, command, WRITES, fault)


def test_a_roll_back_may_be_killed_too_and_spares_a_later_edit(box):
    on_host(box, "echo 1 | tee a b c >d")
    ok(box.sh("echo 2 | tee a b c >d"))
    kill = ["-e", "inject=renameat2:signal=KILL:when=7"]
    assert traced(box, "undo", RENAMES, *kill).returncode
    box.write("a", "mine\n")
    box.host("strace", "-f", "-o", "/dev/null", "-e", "inject=renameat2:signal=KILL:when=2",
             PORTERO, "runs")
    said = box.portero("runs").stderr
    assert "rolled back" in said and "a has changed since" in said
    assert on_host(box, "cat a b c d .portero-*") == "mine\n2\n2\n2\n2\n"


@pytest.mark.parametrize("full", ["project", "state"])
def test_a_full_disk(box, full):
    """Space comes back a page at a time, until the undo fits."""
    folder = getattr(box, full)
    folder.mkdir(exist_ok=True)
    box.write("~/script", f"""
        cd {box.project}; seq 3000 | tee a b >c; sums() {{ ls -A | grep -v filler | xargs cksum; }}
        before=$(sums); {PORTERO} run -q -- sh -c 'echo 2 | tee a b >d; rm c' || exit
        after=$(sums); cat /dev/zero >{folder}/filler 2>/dev/null
        for try in $(seq 100); do
            {PORTERO} undo 2>>{box.home}/errors; status=$?
            [ "$(sums)" = "$before" ] && break
            [ "$(sums)" = "$after" ] && [ $status = 1 ] || exit 9
            truncate -s -4096 {folder}/filler
        done
        rm {folder}/filler; [ "$(sums)" = "$before" ] && {PORTERO} log --tail 1""")
    printed = ok(box.host(
        "unshare", "--mount", *([] if box.root.stat().st_uid == 0 else ["-c", "--keep-caps"]), "sh",
        "-c", f"mount -t tmpfs -o size=8m,mode=700 none {folder} && "
              f"exec setpriv --ambient-caps=-all --inh-caps=-all sh {box.home}/script"))
    assert "done" in printed
    assert "No space left" in (box.home / "errors").read_text()
