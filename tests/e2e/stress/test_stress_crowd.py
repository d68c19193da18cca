"""Many capsules on one store, some of which behave badly."""
import signal
from pathlib import Path

import pytest

from harness import PORTERO, TIMEOUT, ok
from person import ending, say
from stalls import role, suspend
from workload import nothing_left_behind, signal_below

READ = [{"name": "fs.read", "scope": ["note.txt"]}]
READS = 3
WELL_BEHAVED = "echo up; read _" + "; portero call fs.read note.txt" * READS

RAW = """
import select, socket, sys, threading, portero
from portero._wire import pack_call
request = pack_call(b"fs.read", [b"note.txt"], b"", b"", False)
def connect():
    peer = socket.socket(socket.AF_UNIX)
    peer.connect("/run/portero/broker.sock")
    return peer
def send_until_stalled(peers, data):
    left = {peer.fileno(): memoryview(data) for peer in peers}
    waiting = select.poll()
    for peer in peers:
        peer.setblocking(False)
        waiting.register(peer, select.POLLOUT)
    by_fd = {peer.fileno(): peer for peer in peers}
    while left and (ready := waiting.poll(300)):
        for fd, _ in ready:
            try:
                left[fd] = left[fd][by_fd[fd].send(left[fd]):]
            except ConnectionError:
                left[fd] = b""
            if not left[fd]:
                waiting.unregister(fd)
                del left[fd]
"""

FLOODING = RAW + """
peer = connect()
def flood():
    while True:
        peer.sendall(request * 16)
        for _ in range(16):
            peer.recv(int.from_bytes(peer.recv(4, socket.MSG_WAITALL), "big"), socket.MSG_WAITALL)
threading.Thread(target=flood, daemon=True).start()
print("up", flush=True)
input()
"""

# Each reply carries a descriptor. Once a later call is answered, each connection has had a turn.
DEAF = RAW + """
peers = [connect() for _ in range(int(sys.argv[1]))]
send_until_stalled(peers, request * 400)
for _ in range(30):
    portero.open("note.txt").close()
print("up", flush=True)
input()
"""

UNFINISHED = RAW + """
peers = [connect() for _ in range(255)]
send_until_stalled(peers, pack_call(b"fs.read", [b"note.txt"], bytes(2_000_000), b"", False)[:-1])
print("up", flush=True)
input()
for peer in peers:
    peer.close()
print(portero.open("note.txt").read())
"""


@pytest.fixture(autouse=True)
def note(box):
    box.write("note.txt", "x")


def start_up(box, code, *arguments):
    run = box.start("/usr/bin/python3", "-Sc", code, *arguments, grant=READ)
    assert run.stdout.readline() == "up\n", ending(run)
    return run


def peak_mib(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) // 1024


@pytest.mark.parametrize("count", [8, pytest.param(200, marks=pytest.mark.slow)])
def test_the_others_go_on_beside_one_suspended_one_flooding_and_one_deaf(box, count):
    with nothing_left_behind(box):
        bad = [start_up(box, DEAF, "1"), start_up(box, FLOODING), start_up(box, FLOODING)]
        suspended = role(bad[-1], "broker")
        suspend(suspended)
        try:
            good = [box.start("sh", "-c", WELL_BEHAVED, grant=READ) for _ in range(count - 3)]
            for run in good:
                assert run.stdout.readline() == "up\n", ending(run)
            for run in good:
                say(run)
            assert [ending(run)[:2] for run in good] == [(0, "x" * READS)] * len(good)
        finally:
            signal_below(bad[-1], suspended, signal.SIGCONT)
        for run in bad:
            run.communicate("\n", timeout=TIMEOUT)
        assert [run.returncode for run in bad[:2]] == [0, 0]
    ok(box.portero("verify"))
    assert len(ok(box.portero("runs", "--json")).splitlines()) == count


@pytest.mark.user_only
@pytest.mark.parametrize("connections", [8, pytest.param(255, marks=pytest.mark.slow)])
def test_descriptors_that_one_run_leaves_unread_do_not_keep_another_from_starting(box, connections):
    """The kernel counts all of a user's descriptors in flight against each sender's soft limit."""
    deaf = start_up(box, DEAF, str(connections))
    other = box.host("prlimit", "--nofile=1024:", PORTERO, "run", "--grant", box.grant_file(READ),
                     "--", "portero", "call", "fs.read", "note.txt")
    deaf.communicate("\n", timeout=TIMEOUT)
    assert ok(other) == "x"


@pytest.mark.slow
def test_unfinished_requests_on_every_connection_take_bounded_memory(box):
    run = start_up(box, UNFINISHED)
    held = peak_mib(role(run, "broker"))
    assert run.communicate("\n", timeout=TIMEOUT)[0] == "x\n"
    assert held < 256
