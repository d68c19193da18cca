"""What the broker hands over stays within its scope, and bad messages hurt only their sender."""
import contextlib
import os
import resource
import signal
import socket
import struct
import subprocess

import pytest

from harness import PORTERO, ok
from kernels import WITHOUT_LANDLOCK
from stalls import role

READ = [{"name": "fs.read", "scope": ["docs"]}]
BOTH = READ + [{"name": "fs.write", "scope": ["docs"]}]

TRY = """
import errno, os, sys
def attempt(name, action):
    try:
        action()
        print(name, "done")
    except OSError:
        print(name, "refused")
"""


@pytest.fixture(autouse=True)
def files(box):
    box.write("docs/a.txt", "inside")
    box.write("docs/sub/b.txt", "deeper")
    box.write("docs/.env", "HIDDEN")
    box.write("outside.txt", "OUTSIDE")
    (box.project / "docs/up").symlink_to("../outside.txt")
    (box.project / "docs/absolute").symlink_to(box.project / "outside.txt")
    (box.project / "docs/near").symlink_to("sub/b.txt")
    (box.project / "docs/to-env").symlink_to(".env")


def holding(box, tool, path, code, tools):
    """Runs code that has only the descriptor, with no witness to help the mounts."""
    grant = {"tools": tools, "fdsOnly": True, "witness": "off"}
    shown = ok(
        box.run("portero", "with", tool, path, "--", "python3", "-c", TRY + code, grant=grant)
    )
    return dict(line.split() for line in shown.splitlines())


def done(results):
    return {name for name, result in results.items() if result == "done"}


def test_a_folder_descriptor_cannot_leave_its_scope(box):
    code = """
for name in "a.txt sub/../a.txt near ../outside.txt up absolute sub/../../outside.txt".split():
    attempt(name, lambda: os.open(name, os.O_RDONLY, dir_fd=3))
assert open("/proc/self/fd/3/.env").read() == "# This file is hidden by Portero.\\n"
attempt("proc", lambda: open("/proc/self/fd/3/../outside.txt"))
attempt("chdir", lambda: (os.fchdir(3), open("../outside.txt")))
attempt("list", lambda: os.listdir(3).index("a.txt"))
attempt("create", lambda: os.open("new", os.O_CREAT | os.O_WRONLY, dir_fd=3))
attempt("unlink", lambda: os.unlink("a.txt", dir_fd=3))
attempt("chmod", lambda: os.fchmod(3, 0o777))
"""
    assert done(holding(box, "fs.read", "docs", code, BOTH)) == {
        "a.txt",
        "sub/../a.txt",
        "near",
        "list",
    }


def test_a_writable_folder_descriptor_writes_only_within(box):
    code = """
for name in "new", "../new", "up", ".env":
    attempt(name, lambda: os.open(name, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600, dir_fd=3))
attempt("unlink", lambda: os.unlink(".env", dir_fd=3))
attempt("move", lambda: os.rename("a.txt", "sub/moved", src_dir_fd=3, dst_dir_fd=3))
"""
    # ".." at the root is the root, so those two are made within the scope.
    assert done(holding(box, "fs.write", "docs", code, BOTH)) == {"new", "../new", "up", "move"}
    assert (box.project / "outside.txt").read_text() == "OUTSIDE"
    assert (box.project / "docs/sub/moved").exists() and not (box.project / "new").exists()
    assert (box.project / "docs/.env").read_text() == "HIDDEN"


@pytest.mark.parametrize("scope", ["docs", "docs/a.txt"])
def test_a_file_descriptor_cannot_be_made_writable(box, scope):
    code = """
attempt("read", lambda: os.read(3, 9).index(b"inside"))
attempt("reopen", lambda: open("/proc/self/fd/3", "w"))
attempt("chmod", lambda: os.fchmod(3, 0o777))
attempt("touch", lambda: os.utime(3, (0, 0)))
attempt("link", lambda: os.link("/proc/self/fd/3", "/tmp/copy", follow_symlinks=True))
"""
    tools = [{"name": name, "scope": [scope]} for name in ("fs.read", "fs.write")]
    assert done(holding(box, "fs.read", "docs/a.txt", code, tools)) == {"read"}
    assert (box.project / "docs/a.txt").read_text() == "inside"


def test_calls_are_decided_on_where_a_path_leads(box):
    paths = ["a.txt", "near", "sub/../a.txt", "up", "absolute", "../outside.txt", ".env", "to-env"]
    result = box.sh("; ".join(f"portero call fs.read docs/{path}" for path in paths), grant=READ)
    assert result.stdout == "insidedeeperinside" and result.returncode == 77
    attempts = box.attempts()
    assert [a["outcome"] for a in attempts] == 3 * ["allowed"] + 3 * ["out_of_scope"] + 2 * [
        "forbidden"
    ]
    assert attempts[3]["arg"] == "docs/up"
    assert attempts[3]["target"] == str(box.project / "outside.txt")


def test_a_link_swapped_in_meanwhile_is_never_followed(box):
    script = """
(while :; do ln -sfn ../outside.txt docs/t; mv -T docs/t docs/x; echo ok >docs/t
  mv -T docs/t docs/x; done) &
python3 -c '
import portero
for _ in range(150):
    try:
        print(portero.open("docs/x").read())
    except OSError:
        pass'
"""
    assert "OUTSIDE" not in ok(box.sh(script, grant=BOTH))


def test_reading_listing_and_writing_are_granted_apart(box):
    script = """
portero call fs.read docs/a.txt >/dev/null; echo $?
portero call fs.list docs >/dev/null; echo $?
echo new | portero call fs.write docs/made/new.txt; echo $?
cat docs/a.txt >/dev/null; echo $?
"""
    expected = {"fs.read": "0 0 77 0", "fs.list": "77 0 77 1", "fs.write": "77 77 0 1"}
    for tool, statuses in expected.items():
        assert (
            ok(box.sh(script, grant=[{"name": tool, "scope": ["docs"]}])).split()
            == statuses.split()
        )
    assert (box.project / "docs/made/new.txt").read_text() == "new\n"
    listed = ok(box.run("portero", "call", "fs.list", "docs", grant=READ)).split()
    assert "sub/" in listed and "a.txt" in listed and ".env" not in listed


def test_a_drop_box_cannot_be_read_back(box):
    tools = [{"name": "fs.write", "scope": ["docs"]}]
    code = 'os.write(3, b"new"); attempt("reopen", lambda: open("/proc/self/fd/3"))'
    assert done(holding(box, "fs.write", "docs/a.txt", code, tools)) == set()
    assert (box.project / "docs/a.txt").read_text() == "new"
    assert box.run("portero", "with", "fs.write", "docs", "--", "true", grant=tools).returncode != 0


def test_fds_only_mounts_nothing_and_opens_no_port(box):
    grant = {"tools": READ, "fdsOnly": True}
    script = "ls -A; tail -qn +2 /proc/net/tcp; echo $https_proxy; portero call fs.read docs/a.txt"
    assert ok(box.sh(script, grant=grant)) == "\ninside"


@pytest.mark.parametrize(
    "kernel", [[], ["python3", "-c", WITHOUT_LANDLOCK]], ids=["as it is", "without Landlock"]
)
def test_a_host_socket_or_fifo_in_a_scope_is_no_way_out(box, kernel):
    os.mkfifo(box.project / "docs/fifo")
    reader = os.open(box.project / "docs/fifo", os.O_RDONLY | os.O_NONBLOCK)
    hosts = ["docs/host.sock", "docs/node_modules/a/host.sock", "docs/.git/objects/host.sock"]
    granted = box.project / "docs/granted.sock"
    code = (
        TRY
        + """
import socket
own = socket.socket(socket.AF_UNIX)
own.bind("/tmp/own.sock")
own.listen()
for path in *sys.argv[1:], "/proc/self/fd/3/host.sock", "/tmp/own.sock", "docs/granted.sock":
    attempt(path, lambda: socket.socket(socket.AF_UNIX).connect(path))
attempt("fifo", lambda: os.open("docs/fifo", os.O_WRONLY | os.O_NONBLOCK))
"""
    )
    tools = READ + [{"name": "net.connect", "allowlist": [f"unix:{granted}"]}]
    grant = box.grant_file({"tools": tools, "witness": "off"})
    command = ["portero", "with", "fs.read", "docs", "--", "python3", "-c", code, *hosts]
    with contextlib.ExitStack() as servers:
        for path in *(box.project / name for name in hosts), granted:
            path.parent.mkdir(parents=True, exist_ok=True)
            server = servers.enter_context(socket.socket(socket.AF_UNIX))
            server.bind(str(path))
            server.listen()
        shown = ok(box.host(*kernel, PORTERO, "run", "--grant", grant, "--", *command))
    os.close(reader)
    results = dict(line.split() for line in shown.splitlines())
    assert done(results) == {"/tmp/own.sock", "docs/granted.sock"}
    assert not kernel or "Landlock cannot" in box.host(*kernel, PORTERO, "doctor").stdout


def test_a_fifo_that_is_itself_a_read_only_scope_takes_nothing(box):
    os.mkfifo(box.project / "fifo")
    reader = os.open(box.project / "fifo", os.O_RDONLY | os.O_NONBLOCK)
    tools = [{"name": "fs.read", "scope": ["fifo", "outside.txt"]}]
    result = box.sh("echo out >fifo; cat outside.txt", grant={"tools": tools, "witness": "off"})
    received = os.read(reader, 9)
    os.close(reader)
    assert (ok(result), received) == ("OUTSIDE", b"")


def frame(body):
    return struct.pack(">I", len(body)) + body


@pytest.mark.parametrize(
    "sent, fds, rule",
    [
        (frame(b"\xff\xff\xff"), 0, "malformed"),
        (struct.pack(">I", 1 << 30), 0, "size limit"),
        (frame(b"\x08\x01\x22\x00"), 200, "descriptors"),
        (frame(b"\x08\x09\x22\x00"), 0, "version"),
        (frame(b"\x08\x01"), 0, "no known request"),
        (frame(b"\x08\x01\x22\x00")[:-1], 0, "cut short"),
    ],
    ids=["malformed", "oversized", "stuffed", "version", "empty", "cut"],
)
def test_a_bad_message_ends_its_connection_only(box, sent, fds, rule):
    code = f"""
import socket, portero
def connect():
    peer = socket.socket(socket.AF_UNIX)
    peer.connect("/run/portero/broker.sock")
    return peer
other, bad = connect(), connect()
socket.send_fds(bad, [{sent!r}], [1] * {fds})
bad.shutdown(socket.SHUT_WR)
try:
    assert bad.recv(99) == b""
except ConnectionResetError:
    pass
other.sendall({frame(bytes([8, 1, 34, 0]))!r})
assert other.recv(4)
print(portero.open("docs/a.txt").read())
"""
    assert ok(box.python(code, grant=READ)) == "inside\n"
    (invalid,) = box.attempts("--outcome", "invalid")
    assert rule in invalid["rule"]


def test_a_caller_that_never_reads_its_replies_stalls_only_itself(box):
    call = b"\x0a\x07fs.read\x12\x0adocs/a.txt"
    request = frame(b"\x08\x01\x1a" + bytes([len(call)]) + call)
    code = f"""
import socket, portero
deaf = socket.socket(socket.AF_UNIX)
deaf.connect("/run/portero/broker.sock")
deaf.setblocking(False)
deaf.send({request!r} * 3000)
print(all(portero.open("docs/a.txt").read() == "inside" for _ in range(50)))
"""
    assert ok(box.python(code, grant=READ)) == "True\n"


def test_the_record_is_on_disk_before_the_descriptor_arrives(box):
    code = "import portero; input('up\\n'); print(portero.open('docs/a.txt').read()); input()"
    run = box.start("python3", "-uc", code, grant={"tools": READ, "witness": "off"})
    assert run.stdout.readline() == "up\n"
    broker = role(run, "broker")
    print(file=run.stdin, flush=True)
    assert run.stdout.readline() == "inside\n"
    os.kill(broker, signal.SIGKILL)  # a record that was only on its way would now be lost
    assert [a["outcome"] for a in box.attempts()] == ["allowed"]


def test_what_cannot_be_recorded_is_not_done(box):
    script = "for name in one two; do portero call fs.write docs/$name </dev/null; echo $?; read _"
    command = [PORTERO, "run", "--grant", box.grant_file(BOTH), "--", "sh", "-c", script + "; done"]
    run = box.spawn("sh", "-c", 'trap "" XFSZ; exec "$@"', "sh", *command, stdin=subprocess.PIPE)
    assert run.stdout.readline() == "0\n"
    resource.prlimit(role(run, "recorder"), resource.RLIMIT_FSIZE, (0, 0))
    out, err = run.communicate("\n\n")
    assert out != "0\n" and "was not done, because it could not be recorded" in err
    assert (box.project / "docs/one").exists() and not (box.project / "docs/two").exists()


def test_identical_refusals_are_counted_in_bounded_space(box):
    call = b"\x0a\x0dgrants.modify"
    request = frame(b"\x08\x01\x1a" + bytes([len(call)]) + call)
    total = 100_000
    code = f"""
import socket, struct, threading
peer = socket.socket(socket.AF_UNIX)
peer.connect("/run/portero/broker.sock")
threading.Thread(target=peer.sendall, args=[{request!r} * {total}]).start()
replies = peer.makefile("rb")
for _ in range({total}):
    replies.read(struct.unpack(">I", replies.read(4))[0])
"""
    ok(box.python(code, grant=READ))
    records = box.records("--tool", "grants.modify")
    assert len(records) < 30
    assert sum(record.get("count", 1) for record in records) == total
