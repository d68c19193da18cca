"""A client that gives up frees its server's connection and its slot; one that half-closes does not.

The run lives on and the server stays silent, so nothing else can be what frees them.
"""
import resource
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from harness import PORTERO, TIMEOUT, ok, wait_until
from person import answer, ending, next_question, say, waiting
from servers import StreamServer, WebServer, authority

DOCS = "docs.example.com"
WEB = [{"name": "web.get", "allowlist": [DOCS]},
       {"name": "web.request", "allowlist": [DOCS], "requiresHumanApproval": False}]
TUNNEL = [{"name": "net.connect", "allowlist": [f"{DOCS}:80"]}]
GET = f"GET / HTTP/1.1\r\nHost: {DOCS}\r\n\r\n"
UPLOAD = f"PUT / HTTP/1.1\r\nHost: {DOCS}\r\nContent-Length: {1 << 40}\r\n\r\n"

# Connects, sends argv[2], and then obeys its input, echoing each order once it is carried out.
CLIENT = f"""
import select, socket, ssl, sys
connection = socket.create_connection(("{DOCS}", 443 if sys.argv[1] == "tls" else 80))
if sys.argv[1] == "tls":
    connection = ssl.create_default_context().wrap_socket(connection, server_hostname="{DOCS}")
connection.sendall(sys.argv[2].encode())
for order in map(str.strip, sys.stdin):
    if order == "half-close":
        socket.socket.shutdown(connection, socket.SHUT_WR)
    elif order == "close":
        connection.close()
    elif order == "read":
        order = repr(connection.recv(4096)[:12])
    elif order == "fill":
        while select.select([], [connection], [], 0.5)[1]:
            connection.send(bytes(16384))
    print(order, flush=True)
"""


def tell(agent, *orders):
    for order in orders:
        say(agent, order)
        said = agent.stdout.readline().strip()
        assert said, agent.communicate()
    return said


def is_connected(port):
    """Whether any process holds a socket that is connected, or connecting, to this port."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return any(row[2].endswith(f":{port:04X}") and row[9] != "0" for row in rows)


class Silent(StreamServer):
    """Reads one piece, says `greeting`, and then neither reads, writes nor closes until `go_on`."""

    def __init__(self, way, greeting=b"", rest=b""):
        self.heard, self.go_on = threading.Event(), threading.Event()

        def serve(connection):
            if way == "tls":
                connection = authority().context().wrap_socket(connection, server_side=True)
            connection.recv(4096)
            connection.sendall(greeting)
            self.heard.set()
            self.go_on.wait(TIMEOUT)
            connection.sendall(rest)

        super().__init__(serve)
        authority().context()
        self.flags = ["--cacert", authority().path, "--connect-to", f"::127.0.0.1:{self.port}"]

    def __exit__(self, *details):
        self.go_on.set()
        super().__exit__(*details)


def start(box, way, request, flags, grant=None):
    return box.start("/usr/bin/python3", "-c", CLIENT, way, request, flags=flags,
                     grant=grant or (TUNNEL if way == "tunnel" else WEB))


def results(box):
    return [record for record in box.records() if record["kind"] == "result"]


HALF_A_REPLY = b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"


@pytest.mark.parametrize("way, request_, greeting, orders", [
    ("plain", GET, b"", ["close"]),
    ("tls", GET, b"", ["close"]),
    ("tunnel", GET, b"", ["close"]),
    ("plain", GET, HALF_A_REPLY, ["read", "close"]),
    ("tls", GET, HALF_A_REPLY, ["read", "close"]),
    ("plain", GET, b"", ["half-close", "close"]),
    ("tunnel", GET, b"", ["half-close", "close"]),
    ("plain", GET + "x" * 100000, b"", ["fill", "close"]),
    ("plain", UPLOAD, b"", ["fill", "close"]),
], ids=lambda value: "+".join(value) if isinstance(value, list) else repr(value[:6]))
def test_a_client_that_closes_frees_a_silent_server(box, way, request_, greeting, orders):
    with Silent(way, greeting) as server:
        agent = start(box, way, request_, server.flags)
        tell(agent, "begin", *orders[:-1])
        assert server.heard.wait(TIMEOUT) and is_connected(server.port)
        tell(agent, orders[-1])
        wait_until(lambda: not is_connected(server.port), "the proxy to close")
        assert len(wait_until(lambda: results(box), "the result")) == 1 and agent.poll() is None
    ending(agent)


@pytest.mark.parametrize("stage", ["connect", "handshake"])
def test_a_client_that_closes_ends_a_connection_being_made(box, stage):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as server:
        port = server.getsockname()[1]
        if stage == "connect":  # a full queue leaves further connections unanswered
            socket.create_connection(("127.0.0.1", port)).close()
        agent = start(box, "plain" if stage == "connect" else "tls", GET,
                      ["--connect-to", f"::127.0.0.1:{port}"])
        wait_until(lambda: is_connected(port), "the proxy to connect")
        tell(agent, "close")
        assert [result["error"] for result in wait_until(lambda: results(box))] == [
            "the client left"]
        assert not is_connected(port)
    ending(agent)


@pytest.mark.root_only
def test_a_client_that_closes_ends_its_look_up(box):
    """In a network of its own, whose name server never answers."""
    settings = box.write("~/resolv.conf", "nameserver 127.0.0.1\noptions timeout:30 attempts:5\n")
    script = """if True:
        import fcntl, socket, struct, subprocess, sys
        with socket.socket(type=socket.SOCK_DGRAM) as names:
            fcntl.ioctl(names, 0x8914, struct.pack("16sH22x", b"lo", 1))
            names.bind(("127.0.0.1", 53))
            subprocess.run(["mount", "--bind", sys.argv[1], "/etc/resolv.conf"], check=True)
            run = subprocess.Popen(sys.argv[2:])
            names.recv(512)
            print("asked", flush=True)
            run.wait()
    """
    agent = box.spawn("unshare", "--mount", "--net", "/usr/bin/python3", "-c", script, settings,
                      PORTERO, "run", "--grant", box.grant_file(WEB), "--", "/usr/bin/python3",
                      "-c", CLIENT, "plain", GET, stdin=subprocess.PIPE)
    assert agent.stdout.readline() == "asked\n"
    tell(agent, "close")
    assert [result["error"] for result in wait_until(lambda: results(box))] == ["the client left"]
    ending(agent)


@pytest.mark.parametrize("way", ["plain", "tls", "tunnel"])
def test_a_question_stays_after_a_half_close_and_goes_after_a_close(box, way):
    grant = [{**(TUNNEL if way == "tunnel" else WEB)[0], "requiresHumanApproval": True}]
    with Silent(way, rest=HALF_A_REPLY) as server:
        leaver = start(box, way, GET, server.flags, grant)
        next_question(box, leaver)
        tell(leaver, "close")
        wait_until(lambda: not waiting(box), "the question to go")
        assert server.connections == 0

        patient = start(box, way, GET, server.flags, grant)
        tell(patient, "half-close")
        answer(box, patient)
        assert server.heard.wait(TIMEOUT)
        server.go_on.set()
        assert tell(patient, "read") == "b'HTTP/1.1 200'"
    ending(leaver), ending(patient)


def test_a_half_closed_client_outlasts_the_checks_on_it(box):
    with Silent("plain", rest=HALF_A_REPLY) as server:
        agents = [start(box, way, GET, server.flags) for way in ("plain", "tunnel")]
        for agent in agents:
            tell(agent, "half-close")
        wait_until(lambda: server.connections == 2)
        threading.Event().wait(2.5)  # the proxy checks every second
        server.go_on.set()
        assert [tell(agent, "read") for agent in agents] == ["b'HTTP/1.1 200'"] * 2
    for agent in agents:
        ending(agent)


def test_more_clients_give_up_than_there_are_slots(box):
    """Under a limit of 512 open files the proxy has 128 slots."""
    code = f"""
import socket, urllib.request
for _ in range(300):
    with socket.create_connection(("{DOCS}", 80)) as connection:
        connection.sendall(b"GET /stall HTTP/1.1\\r\\nHost: {DOCS}\\r\\n\\r\\n")
        assert connection.recv(4096).startswith(b"HTTP/1.1 200")
print(urllib.request.urlopen("http://{DOCS}/").read().decode())
"""
    done = threading.Event()
    with WebServer(default="page") as site:
        site.routes["/stall"] = lambda exchange: (exchange.begin(), done.wait(TIMEOUT)) and None
        result = box.python(code, grant=WEB, flags=site.flags(DOCS), preexec_fn=lambda: (
            resource.setrlimit(resource.RLIMIT_NOFILE, (512, 512))))
        done.set()
    assert ok(result) == "page\n"
    assert [result.get("error") for result in results(box)].count("the client left") == 300
