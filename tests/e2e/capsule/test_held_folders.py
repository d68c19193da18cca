"""Masks hold in a folder that is held by a descriptor, whatever happens after it was opened.
Kernels differ here, so `make test-kernels` runs these on an older one."""
import subprocess

import pytest

from harness import MASK, PORTERO, descendants, name_of, ok, wait_until
from kernels import WITHOUT_LANDLOCK
from person import answer, ending, say

ENFORCED = {"extends": "default", "witness": "off"}

# The launcher has masked every tree again by the time it takes its next order.
AWAIT_MASKS = """
for f in .env .mcp.json; do until grep -q project/$f /proc/self/mountinfo; do sleep .02; done; done
portero with fs.read . -- true
"""


@pytest.fixture(autouse=True)
def files(box):
    box.write("plain", "plain\n")
    box.write(".env", "HIDDEN at first\n")
    box.write(".mcp.json", "old\n")


def replace_files(box):
    for name, text in {".env": "HIDDEN\n", ".mcp.json": "new\n"}.items():
        box.write("draft", text).rename(box.project / name)


@pytest.mark.parametrize("tool", ["fs.read", "fs.write"])
def test_a_file_that_the_host_replaces_is_masked_again(box, tool):
    script = f"""for round in 1 2; do echo up; read _; {AWAIT_MASKS}
for folder in . /proc/self/fd/3; do echo x >>$folder/.mcp.json; cat $folder/.env; done
portero with fs.read . -- cat /proc/self/fd/3/.env; done
cd /proc/self/fd/3; cat plain .mcp.json"""
    run = box.start("portero", "with", tool, ".", "--", "sh", "-c", script, grant=ENFORCED)
    for _ in range(2):
        assert run.stdout.readline() == "up\n"
        replace_files(box)
        say(run)
        assert [run.stdout.readline() for _ in range(3)] == [MASK] * 3
    assert run.stdout.read() == "plain\nnew\n"


def test_so_is_one_in_a_folder_that_a_person_allowed(box):
    extra = box.write("~/extra/.env", "old\n").parent
    script = """echo up; read _; until grep -q extra/.env /proc/self/mountinfo; do sleep .02; done
portero with fs.read . -- true; cat /proc/self/fd/3/.env /proc/self/fd/3/../plain"""
    grant = {**ENFORCED, "ask": ["fs.read"]}
    run = box.start("portero", "with", "fs.read", extra, "--", "sh", "-c", script, grant=grant)
    answer(box, run)
    assert run.stdout.readline() == "up\n"
    box.write("~/extra/plain", "plain\n")
    box.write("~/extra/draft", "HIDDEN\n").rename(extra / ".env")
    say(run)
    assert ending(run)[1] == MASK + "plain\n"


def test_a_handed_out_folder_has_no_way_up(box):
    code = """
import os
top = os.fstat(3)
for way in "..", "../../../..", "/proc/self/fd/3/..":
    assert os.path.samestat(os.stat(way, dir_fd=3), top), way
os.fchdir(3)
os.chdir("..")
print(*sorted(os.listdir()))
"""
    result = box.run("portero", "with", "fs.read", ".", "--", "python3", "-c", code, grant=ENFORCED)
    assert ok(result) == ".env .mcp.json plain\n"


SEND_FOLDER = """
import os, socket
peer = socket.socket(socket.AF_UNIX)
peer.connect("socket")
socket.send_fds(peer, [b"."], [os.open(".", os.O_RDONLY), os.open("/usr/bin", os.O_RDONLY)])
peer.recv(1)
"""

RECEIVE_FOLDER = f'''
import os, socket, subprocess, sys
def jail(*argv):
    return subprocess.Popen(["portero", "call", "terminal.run", *argv])
jail("true").wait()
input("up\\n")
if sys.argv[1:]:
    subprocess.run(["sh", "-c", {AWAIT_MASKS!r}])
server = socket.socket(socket.AF_UNIX)
server.bind("socket")
server.listen()
sender = jail("python3", "-c", {SEND_FOLDER!r})
with server.accept()[0] as peer:
    project, system = socket.recv_fds(peer, 1, 2)[1]
sender.wait()
input("received\\n")
jail("true").wait()
subprocess.run(["sh", "-c", f"""cd /proc/self/fd/{{project}}; cat plain .env; echo x >>.mcp.json
for name in true tac; do head -c4 /proc/self/fd/{{system}}/$name | grep -o ELF; done"""],
               pass_fds=[project, system])
'''


def jails_of(run):
    """Each has a process 1, as the agent's capsule and the spare one do."""
    return [name_of(pid) for pid in descendants(run.pid)].count("portero-init") - 2


@pytest.mark.parametrize("replaced", [[], ["replaced"]], ids=["as at the start", "replaced"])
def test_a_folder_that_a_jail_passes_on_keeps_its_masks_when_the_jail_ends(box, replaced):
    """Only a recent Landlock keeps two capsules from meeting at a socket in a scope."""
    tools = [{"name": "terminal.run", "allowlist": [["true"], ["python3", "-c", "*"]]}]
    grant = box.grant_file({**ENFORCED, "tools": tools, "deny": ["/usr/bin/tac"]})
    run = box.spawn("python3", "-c", WITHOUT_LANDLOCK, PORTERO, "run", "--grant", grant, "--",
                    "python3", "-uc", RECEIVE_FOLDER, *replaced, stdin=subprocess.PIPE)
    assert run.stdout.readline() == "up\n"
    if replaced:
        replace_files(box)
    say(run)
    assert run.stdout.readline() == "received\n"
    wait_until(lambda: jails_of(run) <= 0)
    say(run)
    status, out, _ = ending(run)  # by the kernel, a mask there reads as its comment or not at all
    assert (status, out.replace(MASK, "")) == (0, "plain\nELF\n")
    assert "x" not in (box.project / ".mcp.json").read_text()


def test_a_locked_jail_is_masked_again_and_loses_what_is_revoked(box):
    script = """echo up; until test -e replaced && grep -q project/.env /proc/self/mountinfo
do sleep .02; done; cat plain .env; echo x >before; echo up
until test -e revoked; do sleep .02; done; echo x >after"""
    tools = [{"name": "terminal.run", "allowlist": [["sh", "-c", "*"]]}]
    grant = box.grant_file({**ENFORCED, "tools": tools})
    run = box.spawn("python3", "-c", WITHOUT_LANDLOCK, PORTERO, "run", "--grant", grant, "--",
                    "portero", "call", "terminal.run", "sh", "-c", script)
    assert run.stdout.readline() == "up\n"
    replace_files(box)
    box.write("replaced")
    assert [run.stdout.readline() for _ in range(3)] == ["plain\n", MASK, "up\n"]
    ok(box.portero("revoke", box.records()[0]["run"], "fs.write"))
    box.write("revoked")
    ending(run)
    assert (box.project / "before").exists() and not (box.project / "after").exists()
