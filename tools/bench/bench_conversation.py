"""What recording a conversation costs: time to a turn's first byte, and space on disk.
The model is a stand-in on loopback that answers at once, so nothing hides in its thinking."""
from __future__ import annotations

import contextlib
import json
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from common import Bench, Row

HOST = "api.example.com"
MOST_ADDED_MS = 2
GRANT = {"agent": "bench", "keep": ["conversation"],
         "tools": [{"name": "web.request", "allowlist": [HOST], "requiresHumanApproval": False}]}

# Takes turns, and prints the median milliseconds to the first byte on each route, and the bytes of
# distinct content. Tool results are pieces of real source code, or random bytes in base64.
AGENT = """
import base64, glob, http.client, json, os, random, statistics, sys, time, urllib.parse
turns, result_bytes, history_bytes, kind, *routes = json.loads(sys.argv[1])
proxy = urllib.parse.urlsplit(os.environ["http_proxy"])
connection = http.client.HTTPConnection(proxy.hostname, proxy.port)
size = turns * result_bytes + history_bytes
source = base64.b64encode(random.Random(1).randbytes(size)).decode() if kind == "random" else ""
for name in sorted(glob.glob(os.path.dirname(os.__file__) + "/*.py")):
    source += open(name, errors="replace").read() if len(source) < size else ""
messages = [json.dumps({"role": "user", "content": source[at:at + 2000]})
            for at in range(0, history_bytes, 2000)]
taken, distinct = {route: [] for route in routes}, history_bytes
for turn in range(turns):
    body = ('{"model":"m","stream":true,"messages":[%s]}' % ",".join(messages)).encode()
    for route in routes:
        began = time.perf_counter()
        connection.request("POST", f"http://api.example.com{route}?{turn}", body)
        reply = connection.getresponse()
        first = reply.read(1)
        taken[route].append((time.perf_counter() - began) * 1000)
        call = json.loads((first + reply.read()).split(b"\\n")[0][5:])["content_block"]
        time.sleep(0.01 * (len(routes) > 1))  # or one route would pay for the other's work
    result = source[history_bytes + turn * result_bytes:][:result_bytes]
    distinct += len(json.dumps(call["input"])) + len(result.encode()) * (turn + 1 < turns)
    messages += [json.dumps({"role": "assistant", "content": [call]}), json.dumps(
        {"role": "user",
         "content": [{"type": "tool_result", "tool_use_id": call["id"], "content": result}]})]
print(json.dumps([distinct, *(statistics.median(times) for times in taken.values())]))
"""


class Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        turn = int(self.path.partition("?")[2])
        call = {"type": "tool_use", "id": f"toolu_{turn:024}", "name": "Bash",
                "input": {"command": f"sed -n {turn},+50p module.py"}}
        events = [{"type": "content_block_start", "index": 0, "content_block": call},
                  {"type": "content_block_stop", "index": 0}]
        body = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
                         b"Content-Length: %d\r\n\r\n%s" % (len(body), body))


@contextlib.contextmanager
def model() -> Iterator[int]:
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server.server_port
        server.shutdown()


def converse(bench: Bench, port: int, turns: int, *plan: object) -> list[float]:
    figures: list[float] = json.loads(bench.output(bench.capsule(
        "/usr/bin/python3", "-c", AGENT, json.dumps([turns, *plan]), grant=GRANT,
        flags=["--connect-to", f"{HOST}:80:127.0.0.1:{port}"])))
    lines = bench.output([bench.portero, "conversation", "--json"]).splitlines()
    if len(lines) != turns or any("problem" in json.loads(line) for line in lines):
        raise RuntimeError("the conversation was not recorded whole")
    return figures


def first_byte(bench: Bench, port: int, history: int) -> Row:
    """Against the same request on a route that is no model's."""
    _, ours, floor = converse(bench, port, 10 if bench.quick else 60, 500, history, "code",
                              "/v1/messages", "/v1/other")
    bench.note(f"{ours - floor:+.2f} ms with {history // 1000} kB of history")
    return Row(f"first byte, {history // 1000} kB of history", ours, floor, "unrecorded",
               at_most=round(1 + MOST_ADDED_MS / floor, 2))


def on_disk(bench: Bench, port: int, result_bytes: int, kind: str) -> Row:
    """The whole of a new store, with each turn's attempt and result and the indexes."""
    state = bench.scratch / f"state-{result_bytes}-{kind}"
    bench.env["PORTERO_HOME"] = str(state)
    turns = 50 if bench.quick else 500
    distinct, _ = converse(bench, port, turns, result_bytes, 2000, kind, "/v1/messages")
    size = (state / "store/data.mdb").stat().st_blocks * 512
    return Row(f"{turns} turns on disk, results of {result_bytes} B ({kind})", size / 1000,
               distinct / 1000, "distinct content", "kB", at_most=1.5)


def rows(bench: Bench) -> Iterator[Row]:
    with model() as port:
        for history in 20_000, 1_000_000:
            yield first_byte(bench, port, history)
        for result_bytes, kind in (4000, "code"), (2000, "code"), (500, "code"), (2000, "random"):
            yield on_disk(bench, port, result_bytes, kind)
