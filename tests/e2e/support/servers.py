"""Stand-in servers on loopback: HTTP, HTTPS under a made-up CA, and raw streams.

    with WebServer(tls=True) as site:
        site.routes["/guide"] = "hello"
        box.run("curl", "https://docs.example.com/guide", flags=site.flags("docs.example.com"),
                grant=[{"name": "web.get", "allowlist": ["docs.example.com"]}])
        assert site.requests[0].path == "/guide"

A route is a str or bytes, a tuple (status, headers, body), or a function that takes the Exchange
and returns one of those, or returns None after answering through the exchange itself.
"""
import atexit
import functools
import ipaddress
import shutil
import socket
import socketserver
import ssl
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

NAMES = ("localhost", "127.0.0.1", "example.com", "*.example.com", "*.ejemplo.com")


class Authority:
    """A made-up CA. `path` is its certificate, for --cacert."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="portero-ca-", dir="/var/tmp"))
        atexit.register(shutil.rmtree, self.folder, ignore_errors=True)
        self.path = self._make("ca", "basicConstraints=critical,CA:TRUE", "keyUsage=keyCertSign")
        self._contexts = {}

    def _make(self, name, *extensions, signer=()):
        subprocess.run(
            ["openssl", "req", "-x509", "-config", "/dev/null", "-newkey", "ec", "-pkeyopt",
             "ec_paramgen_curve:P-256", "-nodes", "-days", "2", "-subj", f"/CN=Stand-in {name}",
             "-keyout", f"{name}.key", "-out", f"{name}.pem", *signer,
             *(word for extension in extensions for word in ("-addext", extension))],
            cwd=self.folder, check=True, capture_output=True)
        return self.folder / f"{name}.pem"

    def certificate(self, names):
        """The path of a new one for these hosts. Its key lies beside it."""
        return self._make(f"leaf{len(list(self.folder.glob('*.pem')))}",
                          "subjectAltName=" + ",".join(map(_alt_name, names)),
                          signer=("-CA", "ca.pem", "-CAkey", "ca.key"))

    def context(self, names=NAMES):
        """A server's TLS context, with a certificate for these hosts."""
        names = tuple(names)
        if names not in self._contexts:
            leaf = self.certificate(names)
            self._contexts[names] = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._contexts[names].load_cert_chain(leaf, leaf.with_suffix(".key"))
        return self._contexts[names]


def _alt_name(name):
    try:
        return f"IP:{ipaddress.ip_address(name)}"
    except ValueError:
        return f"DNS:{name}"


@functools.cache
def authority():
    """The CA that every stand-in of this process uses."""
    return Authority()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class StreamServer(socketserver.ThreadingTCPServer):
    """Calls serve(socket) in a thread for each connection; by default it echoes. With `path` it
    listens on a Unix socket. `connections` counts them."""

    daemon_threads = True
    block_on_close = False
    request_queue_size = 256

    def __init__(self, serve=None, path=None):
        self.address_family = socket.AF_UNIX if path else socket.AF_INET
        super().__init__(str(path) if path else ("127.0.0.1", 0), None)
        self.port = None if path else self.server_address[1]
        self.connections = 0
        self._serve = serve or echo
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def verify_request(self, request, client_address):
        self.connections += 1
        return True

    def finish_request(self, request, client_address):
        try:
            self._serve(request)
        except OSError:
            pass  # the client left

    def close(self):
        self.shutdown()
        self.server_close()

    def __exit__(self, *details):
        self.close()


def echo(connection):
    while data := connection.recv(256 * 1024):
        connection.sendall(data)


class Exchange(BaseHTTPRequestHandler):
    """One request (`method`, `path` with its query, `headers`, `body`) and ways to answer it."""

    protocol_version = "HTTP/1.1"

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self._route
        raise AttributeError(name)

    def log_message(self, *details):
        pass

    def _read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = bytearray()
        while size := int(self.rfile.readline() or self._cut_short(), 16):
            body += self.rfile.read(size + 2)[:size]
        self.rfile.readline()
        return bytes(body)

    @staticmethod
    def _cut_short():
        raise ConnectionError("the body was cut short")

    def _route(self):
        self.method, self.body = self.command, self._read_body()
        self.server.requests.append(Seen(self.method, self.path, self.headers, self.body))
        answer = self.server.routes.get(self.path.partition("?")[0], self.server.default)
        answer = answer(self) if callable(answer) else answer
        if isinstance(answer, tuple):
            self.reply(*answer)
        elif answer is not None:
            self.reply(200, {}, answer)

    def begin(self, status=200, headers=None):
        """Sends a head. Without a Content-Length, chunk() and end() send the body."""
        headers = {"Content-Type": "text/plain", **(headers or {})}
        if "Content-Length" not in headers:
            headers["Transfer-Encoding"] = "chunked"
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def reply(self, status, headers, body):
        body = _bytes(body)
        self.begin(status, {"Content-Length": len(body), **headers})
        if self.method != "HEAD":
            self.wfile.write(body)

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(_bytes(data)), _bytes(data)))

    def end(self):
        self.wfile.write(b"0\r\n\r\n")

    def hang_up(self):
        """Closes the connection once the route returns, whatever was or was not sent."""
        self.close_connection = True


def _bytes(data):
    return data.encode() if isinstance(data, str) else data


class Seen:
    def __init__(self, method, path, headers, body):
        self.method, self.path, self.headers, self.body = method, path, headers, body

    def __repr__(self):
        return f"<{self.method} {self.path}>"


class WebServer(StreamServer):
    """`routes` maps a path to its route, and `default` answers the rest. `requests` lists what
    arrived. With `nagle`, small writes wait for acknowledgements, as on an untuned server."""

    def __init__(self, tls=False, names=NAMES, default=(404, {}, "no such page\n"), nagle=False):
        self.routes, self.requests, self.default = {}, [], default
        self._context = authority().context(names) if tls else None
        self._nagle = nagle
        super().__init__(self._converse)
        self.authority = f"localhost:{self.port}"
        self.url = f"{'https' if tls else 'http'}://{self.authority}"

    def _converse(self, connection):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, not self._nagle)
        if self._context:
            connection = self._context.wrap_socket(connection, server_side=True)
        with connection:
            Exchange(connection, None, self)

    def flags(self, *hosts):
        """Flags for `portero run` that trust this server, and send these hosts to it."""
        port = 443 if self._context else 80
        flags = ["--cacert", str(authority().path)] if self._context else []
        for host in hosts:
            flags += ["--connect-to", f"{host}:{port}:127.0.0.1:{self.port}"]
        return flags
