"""What one caller of the daemon uses up or holds up is not taken from the others."""
import fcntl
import os
import signal
import struct
import subprocess

import pytest

import shared_host
from harness import ok
from shared_host import SERVICE, refused, sessions
from stalls import suspend

pytestmark = pytest.mark.root_only
host, program = shared_host.host, shared_host.program

NS_GET_OWNER_UID = 0xB704
FIRST_SPARE_UID, SPARE_UIDS = 0x70400000, 1 << 22
WATCH = "import ctypes; libc = ctypes.CDLL(None); assert libc.inotify_init() >= 0"


def owner_of_namespace(pid):
    with open(f"/proc/{pid}/ns/user", "rb") as namespace:
        return struct.unpack("I", fcntl.ioctl(namespace, NS_GET_OWNER_UID, bytes(4)))[0]


def test_what_the_kernel_counts_by_user_is_counted_for_each_run_apart(host):
    ana, ben = host.start().ana, host.ben
    greedy, _ = ana.started(f"""read _; ulimit -n $(ulimit -Hn); exec /usr/bin/python3 -c '{WATCH}
while libc.inotify_init() >= 0: pass
print(flush=True); input()'""")
    # First, so that a daemon that fails this is never given all of root's.
    [owner] = map(owner_of_namespace, sessions(host))
    assert owner not in (os.geteuid(), SERVICE, ana.uid)
    print(file=greedy.stdin, flush=True)
    assert greedy.stdout.readline() == "\n"
    ok(ben.python(WATCH))
    ok(host.admin.host("/usr/bin/python3", "-c", WATCH))


def test_a_spare_uid_that_is_someones_is_not_used(host):
    ana = host.start(etc={"subuid": f"eva:{FIRST_SPARE_UID}:{SPARE_UIDS}\n"}).ana
    refused(ana.run("true"), "is someone's", 125)
    host.start(etc={"subuid": f"eva:{FIRST_SPARE_UID - 10}:10\n"})
    ok(ana.run("true"))


FORK = """
import os, sys
made = 0
try:
    while made < 100:
        if not os.fork():
            os.read(0, 1)
            os._exit(0)
        made += 1
except BlockingIOError:
    pass
print(made, flush=True)
os.read(0, 1)
"""


def test_a_run_has_only_so_many_processes(host):
    ana = host.start(quotas={"processes": 40}).ana
    greedy = ana.start("/usr/bin/python3", "-c", FORK)
    assert 30 < int(greedy.stdout.readline()) < 40
    for user in (ana, host.ben):
        assert 30 < int(ok(user.python(FORK))) < 40
    assert int(ok(ana.python(FORK, grant={"limits": {"processes": 10}}))) == 9
    refused(ana.run("true", grant={"limits": {"processes": 40}}), "quotas.processes", 125)


# Closing the socket that it sends waits for a reader who never reads.
SEND_SLOW_SOCKET = """
import contextlib, socket, struct, sys
server = socket.create_server(("127.0.0.1", 0))
slow = socket.create_connection(server.getsockname())
slow.setblocking(False)
with contextlib.suppress(BlockingIOError):
    while True:
        slow.send(bytes(1 << 16))
daemon = socket.socket(socket.AF_UNIX)
daemon.connect(sys.argv[1])
with contextlib.suppress(PermissionError):
    socket.send_fds(daemon, [b"0"], [slow.fileno()])
    slow.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 3600))
slow.close()
print(flush=True)
input()
"""


def test_a_descriptor_from_a_caller_does_not_hold_up_the_daemon(host):
    ana = host.start(quotas={"runs": 1}).ana
    ana.started()
    suspend(host.daemon.pid)
    sender = ana.spawn("/usr/bin/python3", "-c", SEND_SLOW_SOCKET, host.socket,
                       stdin=subprocess.PIPE)
    sent = sender.stdout.readline()
    host.daemon.send_signal(signal.SIGCONT)
    assert sent and host.ben.start("true").wait(30) == 0
