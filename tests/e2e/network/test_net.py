"""net.connect, net.listen, private addresses and a company's proxy."""
import base64
import ctypes
import fcntl
import os
import re
import socket
import socketserver
import struct
import threading

import pytest

from harness import PORTERO, ok
from model_api import files_holding
from servers import StreamServer, WebServer, authority, echo, free_port

DOCS = "docs.example.com"
CLONE_NEWNET, SIOCSIFFLAGS, SIOCSIFADDR = 0x40000000, 0x8914, 0x8916

# Sends "ping" to HOST:PORT or a Unix socket, shuts its side, and prints the answer or the error.
PING = """
import socket, sys
for target in sys.argv[1:]:
    try:
        if target.startswith("unix:"):
            connection = socket.socket(socket.AF_UNIX)
            connection.connect(target[5:])
        else:
            connection = socket.create_connection(target.rsplit(":", 1))
        connection.sendall(b"ping")
        connection.shutdown(socket.SHUT_WR)
        print(connection.makefile().read() or "nothing")
    except OSError:
        print("nothing")
"""


def connect(*targets):
    return [{"name": "net.connect", "allowlist": list(targets)}]


def test_only_the_granted_loopback_port_answers(box):
    with StreamServer() as granted, StreamServer() as other:
        targets = [f"localhost:{granted.port}", f"localhost:{other.port}"]
        assert ok(box.python(PING, *targets, grant=connect(targets[0]))).split() == [
            "ping", "nothing"]
        result = box.run("portero", "call", "net.connect", targets[1], grant=connect(targets[0]))
        assert result.returncode == 77
    assert (granted.connections, other.connections) == (1, 0)


def test_a_server_inside_stays_reachable_from_inside(box):
    code = """
import http.server, subprocess, threading
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
subprocess.run(["curl", "-sS", f"http://localhost:{server.server_port}/note"], check=True)
"""
    box.write("note", "inside")
    assert ok(box.python(code, flags=["--web", DOCS])) == "inside"


def test_a_tunnel_by_name_by_call_and_by_connect(box):
    with StreamServer() as server, WebServer(tls=True, default="page") as site:
        flags = ["--connect-to", f"db.example.com:5432:127.0.0.1:{server.port}", *site.flags(DOCS)]
        grant = connect("db.example.com:5432", f"{DOCS}:443")
        assert ok(box.python(PING, "db.example.com:5432", grant=grant, flags=flags)) == "ping\n"
        result = box.sh(f"""set -e
            head -c 5000000 /dev/urandom > /tmp/in
            portero call net.connect db.example.com:5432 < /tmp/in | cmp - /tmp/in
            curl -sSv -d x https://{DOCS}/
        """, grant=grant, flags=flags)
    assert ok(result) == "page" and "issuer: CN=Stand-in ca" in result.stderr
    assert [(record["via"], record["outcome"]) for record in box.attempts("--tool", "net.connect")
            ] == [("proxy", "allowed"), ("broker", "allowed"), ("proxy", "allowed")]


def test_busy_tunnels_keep_their_bytes_apart_and_whole(box):
    """Each is read more slowly than it is written, and has an urgent byte half-way."""
    def send_back(peer):
        block = peer.recv(1) * 8_000_000
        peer.sendall(block)
        peer.send(b"!", socket.MSG_OOB)
        peer.sendall(block)

    code = """
import collections, socket, sys
peers = {name: socket.create_connection(("localhost", sys.argv[1])) for name in (b"a", b"b", b"c")}
own, all = collections.Counter(), collections.Counter()
for name, peer in peers.items():
    peer.sendall(name)
while any(blocks := [peer.recv(50_000) for peer in peers.values()]):
    for name, block in zip(peers, blocks):
        own[name] += block.count(name)
        all[name] += len(block)
print(*own.values(), *all.values())
"""
    with StreamServer(send_back) as server:
        result = box.python(code, str(server.port), grant=connect(f"localhost:{server.port}"))
    assert ok(result).split() == ["16000000"] * 6


def test_a_closed_port_gives_its_reason(box):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        target = f"127.0.0.1:{unheard.getsockname()[1]}"
        result = box.run("portero", "call", "net.connect", target, grant=connect(target))
    assert result.returncode not in (0, 77) and "Connection refused" in result.stderr


def test_a_handed_out_stream_is_never_a_host_socket(box):
    """A TCP socket could be connected elsewhere, and a host's Unix socket could pass fds."""
    code = """
import socket
stream = socket.socket(fileno=3)
data, fds, _, _ = socket.recv_fds(stream, 10, 1)
print(stream.family.name, data.decode(), len(fds))
"""
    with open(box.write("~/outside")) as outside, \
            StreamServer(lambda peer: peer.sendall(b"hi")) as tcp, \
            StreamServer(lambda peer: socket.send_fds(peer, [b"hi"], [outside.fileno()]),
                         path=box.root / "service.sock"):
        for target in (f"127.0.0.1:{tcp.port}", f"unix:{box.root}/service.sock"):
            assert ok(box.run("portero", "with", "net.connect", target, "--", "python3", "-c", code,
                              grant=connect(target))) == "AF_UNIX hi 0\n"


def test_a_unix_socket_is_relayed_but_not_through_a_swapped_link(box):
    path, other = box.root / "service.sock", box.root / "other.sock"
    with StreamServer(path=path), StreamServer(path=other) as unrelated:
        run = box.start("sh", "-c", 'python3 -c "$0" "$1"; read _; python3 -c "$0" "$1"', PING,
                        f"unix:{path}", grant=connect(f"unix:{path}"))
        assert run.stdout.readline() == "ping\n"
        path.unlink()
        path.symlink_to(other)
        assert run.communicate("\n")[0] == "nothing\n"
    assert unrelated.connections == 0


def test_the_consoles_port_is_never_reachable(box):
    ok(box.run("true"))
    with WebServer(default="page") as console:
        grant = [*connect(f"127.0.0.1:{console.port}"),
                 {"name": "web.get", "allowlist": [console.authority, DOCS]}]
        script = f"""
            portero call net.connect 127.0.0.1:{console.port} < /dev/null; echo $?
            for url in {console.url} http://{DOCS}; do
                curl -s --noproxy '' -o /dev/null -w '%{{http_code}} ' $url
            done
        """
        assert ok(box.sh(script, grant=grant, flags=console.flags(DOCS))).split() == [
            "0", "200", "200"]
        before = console.connections
        (box.state / "live").mkdir(exist_ok=True)
        with open(box.state / "live" / f"console-{console.port}", "w") as mark:
            fcntl.flock(mark, fcntl.LOCK_EX)
            assert ok(box.sh(script, grant=grant, flags=console.flags(DOCS))).split() == [
                "77", "403", "403"]
            result = box.run("true", grant=[{"name": "net.listen", "ports": [console.port]}])
        assert result.returncode == 125 and "console" in result.stderr
        assert console.connections == before


@pytest.fixture
def island(box):
    """Moves this thread to a network of its own, whose name server answers 127.0.0.1 to everything.
    Yields the names that it was asked."""
    libc, asked = ctypes.CDLL(None), []

    class NameServer(socketserver.BaseRequestHandler):
        def handle(self):
            query, sock = self.request
            end = query.index(0, 12) + 5
            asked.append(re.sub(rb"[^a-z]", b".", query[13:end - 5]).decode())
            record = bytes.fromhex("c00c 0001 0001 0000003c 0004 7f000001") * (query[end - 3] == 1)
            sock.sendto(query[:2] + struct.pack("!5H", 0x8180, 1, bool(record), 0, 0)
                        + query[12:end] + record, self.client_address)

    with open("/proc/thread-self/ns/net") as home:
        assert libc.unshare(CLONE_NEWNET) == 0
        try:
            with socket.socket() as control:
                fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", 1))
            with socketserver.UDPServer(("127.0.0.1", 53), NameServer) as server:
                threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
                yield asked
                server.shutdown()
        finally:
            assert libc.setns(home.fileno(), CLONE_NEWNET) == 0


@pytest.mark.root_only
def test_an_internal_host_works_once_its_address_is_named(box, island):
    settings = box.write("~/resolv.conf", "nameserver 127.0.0.1\n")

    def fetch(*allowlist):
        grant = box.grant_file([{"name": "web.get", "allowlist": list(allowlist)}])
        return ok(box.host(
            "unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/resolv.conf && exec "$@"',
            settings, PORTERO, "run", "--grant", grant, "--cacert", authority().path, "--",
            "curl", "-sS", f"https://{DOCS}:{site.port}/"))

    with WebServer(tls=True, default="page") as site:
        assert "outside the allowlist" in fetch("other.example.com")
        assert island == []
        assert "127.0.0.1, is private" in fetch(f"{DOCS}:{site.port}")
        assert set(island) == {DOCS} and site.connections == 0
        assert [line["outcome"] for line in box.acta() if line["tool"] == "web.get"] == [
            "fuera de alcance"]
        assert fetch(f"{DOCS}:{site.port}", f"127.0.0.1:{site.port}") == "page"


@pytest.mark.root_only
def test_every_address_of_this_machine_is_known_as_its_own(box, island):
    """The kernel sends to an interface's second address from its first."""
    addresses = "192.0.2.1", "192.0.2.2"
    with socket.socket() as control:
        for index, address in enumerate(addresses):
            fcntl.ioctl(control, SIOCSIFADDR, struct.pack(
                "16sH2x4s16x", b"lo:%d" % index, socket.AF_INET, socket.inet_aton(address)))
    with socket.create_server(("", 8808)), socket.create_server(("", 8809)):
        targets = [f"{address}:{port}" for port in (8808, 8809) for address in addresses]
        targets.append("198.51.100.1:8808")  # another machine's, to which the island has no route
        script = "for to; do portero with net.connect $to -- true; echo $?; done"
        result = box.run("sh", "-c", script, "sh", *targets, grant=connect(*targets))
    assert [status == "0" for status in ok(result).split()] == [False, False, True, True, False]
    assert "198.51.100.1:8808: Network is unreachable" in result.stderr


def test_a_company_proxys_error_page_does_not_give_its_password_away(box):
    def serve(client):
        head = client.recv(4096)
        client.sendall(b"HTTP/1.1 503 No route\r\nContent-Length: %d\r\n\r\n%s" % (len(head), head))

    with StreamServer(serve) as company:
        page = ok(box.run("curl", "-sS", f"http://{DOCS}/", flags=["--web", DOCS],
                          env={"http_proxy": f"http://user:made-up@127.0.0.1:{company.port}"}))
    login = base64.b64encode(b"user:made-up").decode()
    assert f"Proxy-Authorization: Basic {'*' * len(login)}\n" in page
    assert files_holding(box.state, login) == []


def test_traffic_chains_through_a_company_proxy(box):
    password, heads = "made-up/pass", []
    login = base64.b64encode(f"user:{password}".encode()).decode()

    def serve(client):
        heads.append(client.recv(4096).decode())
        if f"Proxy-Authorization: Basic {login}\r\n" not in heads[-1]:
            client.sendall(b"HTTP/1.1 407 Who are you\r\nContent-Length: 0\r\n\r\n")
        elif heads[-1].startswith("GET"):
            client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nplain\n")
        else:
            with socket.create_connection(("127.0.0.1", site.port)) as server:
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                threading.Thread(target=copy, args=(server, client), daemon=True).start()
                copy(client, server)

    def copy(source, sink):
        try:
            while data := source.recv(65536):
                sink.sendall(data)
        except OSError:
            pass

    def run(user):
        url = f"http://{user}@127.0.0.1:{company.port}"
        return ok(box.sh(
            f"curl -sS https://{DOCS}/a http://{DOCS}/b http://other.example.com/; "
            "cat /proc/*/environ /proc/*/cmdline 2> /dev/null; true",
            grant={"agent": "test", "env": ["https_proxy"],
                   "tools": [{"name": "web.get", "allowlist": [DOCS]}]},
            flags=site.flags(), env={"https_proxy": url, "http_proxy": url}))

    with WebServer(tls=True, default="secure\n") as site, StreamServer(serve) as company:
        output = run("user:made-up%2Fpass")
        assert output.startswith("secure\nplain\n")
        assert [head.split()[:2] for head in heads] == [
            ["CONNECT", f"{DOCS}:443"], ["GET", f"http://{DOCS}/b"]]
        assert run("user:wrong").count("upstream proxy") == 2
    stored = b"".join(path.read_bytes() for path in box.state.rglob("*") if path.is_file())
    assert site.requests[0].headers["Proxy-Authorization"] is None
    for trace in ("made-up", login):
        assert trace not in output and trace.encode() not in stored


def test_a_published_port_reaches_the_capsule(box):
    port = free_port()
    code = f"""
import socket
listener = socket.create_server(("127.0.0.1", {port}))
print("ready", flush=True)
peer = listener.accept()[0]
peer.sendall(peer.makefile("rb").read().upper())
"""
    run = box.start("python3", "-c", code, grant=[{"name": "net.listen", "ports": [port]}])
    assert run.stdout.readline() == "ready\n"

    data = os.urandom(200000).hex().encode()
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        assert connection.makefile("rb").read() == data.upper()
    assert run.wait() == 0
    assert [record["outcome"] for record in box.attempts("--tool", "net.listen")] == ["allowed"]


def test_what_a_capsule_wrote_last_is_delivered(box):
    arrived, received = threading.Event(), []

    def serve(peer):
        received.append(peer.makefile().read())
        arrived.set()

    with StreamServer(serve) as server:
        ok(box.run("bash", "-c", f"echo last > /dev/tcp/127.0.0.1/{server.port}",
                   grant=connect(f"127.0.0.1:{server.port}")))
        assert arrived.wait(60) and received == ["last\n"]


# Opens both targets, waits for a line, optionally reads a file, and says which still echo.
TWO_TUNNELS = """
import socket, subprocess, sys
def echoes(connection):
    try:
        connection.sendall(b"x")
        return connection.recv(1) == b"x"
    except OSError:
        return False
connections = [socket.create_connection(target.split(":")) for target in sys.argv[1:3]]
print(*map(echoes, connections), flush=True)
input()
subprocess.run(sys.argv[3:], check=True, stdout=subprocess.DEVNULL)
print(*map(echoes, connections))
"""


def test_the_private_mark_cuts_all_but_trusted_connections(box):
    box.write("private/note", "for nobody")
    with StreamServer(echo) as one, StreamServer(echo) as two:
        targets = [f"127.0.0.1:{one.port}", f"127.0.0.1:{two.port}"]
        grant = [{"name": "fs.read", "scope": ["private/"], "private": True}, *connect(targets[0]),
                 {**connect(targets[1])[0], "trusted": True}]
        result = box.python(TWO_TUNNELS, *targets, "portero", "call", "fs.read", "private/note",
                            grant=grant, input="\n")
    assert ok(result) == "True True\nFalse True\n"


def test_revoking_cuts_that_tools_connections(box):
    with StreamServer(echo) as server:
        target = f"127.0.0.1:{server.port}"
        for tool, after in (("web.get", "True True\n"), ("net.connect", "False False\n")):
            run = box.start("python3", "-c", TWO_TUNNELS, target, target, "true",
                            grant=[*connect(target), {"name": "web.get", "allowlist": [DOCS]}])
            assert run.stdout.readline() == "True True\n"
            ok(box.portero("revoke", box.records()[-1]["run"], tool))
            assert run.communicate("\n")[0] == after
