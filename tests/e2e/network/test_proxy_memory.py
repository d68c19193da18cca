"""Whatever clients and servers make the proxy hold, it stays under a ceiling and still serves."""
import gzip
import resource
import threading
from pathlib import Path

import pytest

from harness import TIMEOUT, descendants, name_of, ok
from person import ending, say
from servers import WebServer

DOCS = "docs.example.com"
WEB = [{"name": "web.get", "allowlist": [DOCS]},
       {"name": "web.request", "allowlist": [DOCS], "requiresHumanApproval": False}]
CEILING_MIB = 384  # 224 of buffers, and room for the program and for a buffer that is growing
MIB = 1 << 20

# Opens argv[1] connections that each send argv[3] and then argv[2] bytes, and read no more than
# the start of a reply. Keeps them all open while it makes an ordinary request.
HOARD = f"""
import resource, socket, ssl, sys, time, urllib.request
resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
count, filler, head, scheme = int(sys.argv[1]), b"x" * int(sys.argv[2]), sys.argv[3], sys.argv[4]
context, kept = ssl.create_default_context(), []
for _ in range(count):
    connection = socket.socket()
    if not filler:  # or else the kernel's buffers would take the replies off the proxy
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
    connection.connect((socket.gethostbyname("{DOCS}"), 443 if scheme == "https" else 80))
    if scheme == "https":
        connection = context.wrap_socket(connection, server_hostname="{DOCS}")
    kept.append(connection)
    try:
        connection.sendall(head.encode() + filler)
        if not filler:
            connection.recv(1)
    except OSError:
        pass
while filler and any(line.split()[3] == "01" and line.split()[4] != "00000000:00000000"
                     for line in open("/proc/net/tcp")):
    time.sleep(0.05)  # until the proxy has read all that is queued
print(urllib.request.urlopen(scheme + "://{DOCS}/").read().decode(), flush=True)
input()
"""


def head(line, *headers):
    return "\r\n".join([f"{line} HTTP/1.1", f"Host: {DOCS}", *headers, "", ""])


def hoard(box, site, count, request, filler=0, grant=WEB):
    """Returns what the run said on stderr."""
    agent = box.start("/usr/bin/python3", "-c", HOARD, str(count), str(filler), request,
                      site.url.split(":")[0], grant=grant, flags=site.flags(DOCS))
    assert agent.stdout.readline() == "page\n", agent.communicate()
    [proxy] = [pid for pid in descendants(agent.pid) if name_of(pid) == "portero-proxy"]
    status = Path(f"/proc/{proxy}/status").read_text()
    peak = int(status.split("VmHWM:")[1].split()[0]) // 1024
    sanitized = int(status.split("VmSize:")[1].split()[0]) > 1 << 30  # by its shadow memory
    say(agent)
    code, _, errors = ending(agent)
    assert code == 0 and "the proxy ended" not in errors, errors
    assert sanitized or peak < CEILING_MIB
    return errors


@pytest.fixture
def site():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    with WebServer(default="page") as server:
        yield server
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_unfinished_heads(box, site):
    assert "its limit" in hoard(box, site, 3500, "GET / HTTP/1.1\r\nX: ", filler=127 * 1024)


def test_unfinished_bodies_that_must_be_held_whole(box, site):
    grant = [WEB[0], {"name": "web.request", "allowlist": [DOCS]}]
    request = head("POST /", f"Content-Length: {2 * MIB}")
    assert "its limit" in hoard(box, site, 220, request, filler=2 * MIB - 1, grant=grant)


def test_unfinished_uploads_stream_and_none_is_cut(box, site):
    request = head("PUT /", f"Content-Length: {MIB}")
    site.default = lambda exchange: "page" if exchange.method == "GET" else exchange.hang_up()
    assert "its limit" not in hoard(box, site, 420, request, filler=MIB - 1)


@pytest.mark.slow
def test_unread_downloads_slow_down_and_none_is_cut(box, site):
    site.routes["/large"] = (200, {"Content-Type": "application/octet-stream"}, bytes(MIB))
    assert "its limit" not in hoard(box, site, 800, head("GET /large"))


@pytest.mark.slow
def test_pages_that_never_end(box, site):
    done, packed = threading.Event(), gzip.compress(b"x" * (MIB - 1))[:-8]

    def endless(exchange):
        exchange.begin(200, {"Content-Encoding": "gzip"})
        exchange.chunk(packed)
        done.wait(TIMEOUT)

    site.routes["/endless"] = endless
    try:
        assert "its limit" in hoard(box, site, 450, head("GET /endless"))
    finally:
        done.set()
    assert any("limit on memory" in record.get("error", "") for record in box.records())


def test_unread_replies_that_the_proxy_must_decompress(box):
    ok(box.portero("secret", "set", "api", "--host", DOCS, "--env", "KEY", input="made-up-0123"))
    with WebServer(tls=True, default="page") as site:
        site.routes["/bomb"] = (200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(64 * MIB)))
        hoard(box, site, 40, head("GET /bomb"), grant=[{**WEB[0], "secret": "api"}])
