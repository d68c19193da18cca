"""The proxy beside its peers: large downloads and uploads, plain and over HTTPS, and many small
requests. Everything is pointed at servers of our own on loopback."""
from __future__ import annotations

import base64
import contextlib
import functools
import json
import os
import random
import re
import shutil
import socket
import ssl
import statistics
import subprocess
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from common import Bench, Command, Row

# wrk knows no proxies, so it is sent to the proxy's address with a whole URL for its path.
WRK = r"""
import base64, os, sys, urllib.parse
proxy = urllib.parse.urlsplit(os.environ["http_proxy"])
login = urllib.parse.unquote(f"{proxy.username}:{proxy.password}").encode()
header = ["-H", "Proxy-Authorization: Basic " + base64.b64encode(login).decode()]
os.execvp("wrk", ["wrk", *sys.argv[1:], *(header if proxy.username else []),
                  f"http://127.0.0.1:{proxy.port}"])
"""

CERTIFICATE, KEY = "server.crt", "server.key"

CODEX_SETTINGS = """default_permissions = "bench"
analytics.enabled = false
features.network_proxy = true
[permissions.bench]
filesystem.":root" = "read"
network.enabled = true
network.domains."127.0.0.1" = "allow"
"""


@contextlib.contextmanager
def server(bench: Bench, command: Command, settings: str) -> Iterator[int]:
    """Runs the command on a file of these settings, in which PORT stands for a free port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = int(probe.getsockname()[1])
    path = bench.scratch / f"{port}.conf"
    path.write_text(settings.replace("PORT", str(port)))
    with subprocess.Popen([*command, path], env=bench.env, stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None and not listens(port):
                time.sleep(0.02)
            yield port
        finally:
            process.kill()


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def make_certificate(bench: Bench) -> None:
    bench.output(["openssl", "req", "-batch", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt",
                  "ec_paramgen_curve:P-256", "-subj", "/CN=bench", "-addext",
                  "subjectAltName=IP:127.0.0.1", "-keyout", bench.scratch / KEY, "-out",
                  CERTIFICATE])


class Sink(BaseHTTPRequestHandler):
    """Reads an upload and drops it, where nginx would write it to disk."""

    protocol_version = "HTTP/1.1"

    def do_PUT(self) -> None:
        left = int(self.headers["Content-Length"])
        while left and (block := self.rfile.read(min(left, 2**16))):
            left -= len(block)
        self.send_response_only(400 if left else 204)
        self.send_header("Connection", "close")
        self.end_headers()


@contextlib.contextmanager
def sink(bench: Bench, tls: bool) -> Iterator[int]:
    with HTTPServer(("127.0.0.1", 0), Sink) as listener:
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(bench.project / CERTIFICATE, bench.scratch / KEY)
            listener.socket = context.wrap_socket(listener.socket, server_side=True)
        threading.Thread(target=listener.serve_forever, args=(0.05,), daemon=True).start()
        yield listener.server_port
        listener.shutdown()


def nginx(bench: Bench, tls: bool) -> contextlib.AbstractContextManager[int]:
    site = bench.folder("site")
    paths = "".join(f"{kind}_temp_path {bench.folder('nginx')}; "
                    for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    return server(bench, ["nginx", "-e", "stderr", "-c"], f"""
        daemon off; master_process off; pid {site}/PORT.pid;
        events {{ worker_connections 4096; }}
        http {{ {paths} access_log off; sendfile on; keepalive_requests 1000000000;
            ssl_certificate {bench.project / CERTIFICATE};
            ssl_certificate_key {bench.scratch / KEY};
            server {{ listen 127.0.0.1:PORT {"ssl" if tls else ""}; root {site};
                location /small {{ return 200 "{'a line of a small page ' * 20}"; }} }} }}""")


def sandboxes(bench: Bench) -> dict[str, Command]:
    """The other sandboxes that are installed, each as the start of a command line."""
    home = Path(bench.env["HOME"])
    (home / ".codex").mkdir(exist_ok=True)
    (home / ".codex" / "config.toml").write_text(CODEX_SETTINGS)
    (home / ".srt-settings.json").write_text(json.dumps({
        "network": {"allowedDomains": ["127.0.0.1"], "deniedDomains": []},
        "filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []}}))
    found: dict[str, Command] = {}
    programs = {"Codex": "codex sandbox", "sandbox runtime": "srt"}
    for name, command in programs.items():
        program, *words = command.split()
        if path := shutil.which(program):
            found[name] = [path, *words, "--"]
        else:
            bench.note(f"{name} is left out: `{program}` is not on the PATH")
    return found


def transfer(bench: Bench, start: Command, arguments: list[str], size: int) -> float:
    """MiB a second, by curl's own clock, so that no start-up counts."""
    way = "upload" if "-T" in arguments else "download"
    curl: Command = ["curl", "-sSfp", "--noproxy", "", "-o", os.devnull, "-w",
                     f"%{{size_{way}}} %{{speed_{way}}}", *arguments]
    got, speed = bench.output([*start, *curl]).split()
    if int(got) != size:
        raise RuntimeError(f"{start[0]} delivered {got} bytes of {size}")
    return float(speed) / 2**20


def handshakes(bench: Bench, start: Command, arguments: list[str]) -> float:
    """Milliseconds for a small request on a new connection."""
    times = bench.output([*start, "curl", "-sSf", "--noproxy", "", "-H", "Connection: close",
                          "-o", os.devnull, "-w", "%{time_total} ", *arguments])
    return statistics.median(map(float, times.split())) * 1000


def requests(bench: Bench, start: Command, script: Path, answered: list[int]) -> float:
    wrk: Command = ["python3", "-c", WRK, "-t1", "-c32", "-d1", "-s", script]
    report = bench.output([*start, *wrk])
    counts = re.search(r"(\d+) requests in.*Requests/sec: *([\d.]+)", report, re.DOTALL)
    if not counts or "Non-2xx" in report:
        raise RuntimeError(f"{start[0]} did not serve every request:\n{report}")
    answered.append(int(counts[1]))
    return float(counts[2])


def ways_to(bench: Bench, peers: dict[str, Command], url: str, tool: str) -> dict[str, Command]:
    """Each start of a command line that reaches the URL. Only Portero looks inside HTTPS, so the
    others are told to trust the server itself."""
    entry: dict[str, object] = {"name": tool, "allowlist": [url.split("/")[2]],
                                "requiresHumanApproval": False}
    if tool == "web.request":
        entry["methods"] = ["PUT"]
    ours = bench.capsule(grant=[entry, {"name": "fs.read", "scope": ["."]}],
                         flags=["--cacert", CERTIFICATE])
    trust = ["env", f"CURL_CA_BUNDLE={CERTIFICATE}"]
    return {"direct": trust, "Portero": ours,
            **{name: [*start, *trust] for name, start in peers.items()}}


def transfer_rows(bench: Bench, peers: dict[str, Command], url: str, size: int, tool: str,
                  at_least: float | None = None) -> Iterator[Row]:
    """A URL that ends in /large is fetched, and any other is sent text."""
    fetches = url.endswith("/large")
    if fetches:
        with open(bench.folder("site") / "large", "wb") as large:
            large.truncate(size)
    else:
        block = base64.b64encode(random.Random(1).randbytes(3 * 2**18))
        (bench.project / "upload").write_bytes(block * (size >> 20))
    arguments = [url] if fetches else ["-H", "Expect:", "-T", "upload", url]
    ways = ways_to(bench, peers, url, tool)
    speeds = bench.medians({name: functools.partial(transfer, bench, start, arguments, size)
                            for name, start in ways.items()}, 3, warm_up=False)
    how = "through a tunnel" if tool == "net.connect" else "over HTTPS"
    for name in list(ways)[1:]:
        yield Row(f"{size >> 20} MiB {'down' if fetches else 'up'} {how}, {name}", speeds[name],
                  speeds["direct"], "direct", "MiB/s",
                  at_least=at_least if name == "Portero" else None)


def handshake_rows(bench: Bench, peers: dict[str, Command], url: str) -> Iterator[Row]:
    ways = ways_to(bench, peers, url, "web.get")
    took = {name: handshakes(bench, start, [f"{url}?[1-{20 if bench.quick else 100}]"])
            for name, start in ways.items()}
    for name in list(ways)[1:]:
        yield Row(f"a small request on a new HTTPS connection, {name}", took[name], took["direct"],
                  "direct")


def request_rows(bench: Bench, peers: dict[str, Command], host: str) -> Iterator[Row]:
    script = bench.project / "request.lua"
    script.write_text(f'wrk.path = "http://{host}/small"\nwrk.headers.Host = "{host}"\n')
    ours = bench.capsule(grant=[{"name": "web.get", "allowlist": [host]},
                                {"name": "fs.read", "scope": ["."]}])
    ways = {"Portero": ours, **peers}
    answered: dict[str, list[int]] = {name: [] for name in ways}
    rates = bench.medians({name: functools.partial(requests, bench, start, script, answered[name])
                           for name, start in ways.items()}, 5, warm_up=False)
    recorded = bench.output([bench.portero, "log", "--json", "--tool", "web.get"]).count("allowed")
    if recorded < sum(answered["Portero"]):
        raise RuntimeError(f"{sum(answered['Portero'])} requests have only {recorded} records")
    fastest = max(peers, key=rates.__getitem__)
    for name in peers:
        yield Row("small requests on 32 connections, each recorded", rates["Portero"], rates[name],
                  name, "requests/s", at_least=1.5 if name == fastest else None)


def rows(bench: Bench) -> Iterator[Row]:
    large, medium = (2**25, 2**23) if bench.quick else (2**29, 2**27)
    make_certificate(bench)
    tinyproxy = server(bench, ["tinyproxy", "-d", "-c"],
                       "Port PORT\nListen 127.0.0.1\nMaxClients 256\nLogLevel Critical\n")
    with tinyproxy as proxy_port:
        peers = sandboxes(bench)
        peers["tinyproxy"] = ["env", *(f"{scheme}_proxy=http://127.0.0.1:{proxy_port}"
                                       for scheme in ("http", "https"))]
        with nginx(bench, tls=False) as port:
            yield from transfer_rows(bench, peers, f"http://127.0.0.1:{port}/large", large,
                                     "net.connect", at_least=0.45)
            yield from request_rows(bench, peers, f"127.0.0.1:{port}")
        with sink(bench, tls=False) as port:
            yield from transfer_rows(bench, peers, f"http://127.0.0.1:{port}/up", medium,
                                     "net.connect")
        with nginx(bench, tls=True) as port:
            yield from transfer_rows(bench, peers, f"https://127.0.0.1:{port}/large", medium,
                                     "web.get")
            yield from handshake_rows(bench, peers, f"https://127.0.0.1:{port}/small")
        with sink(bench, tls=True) as port:
            yield from transfer_rows(bench, peers, f"https://127.0.0.1:{port}/up", medium,
                                     "web.request")
