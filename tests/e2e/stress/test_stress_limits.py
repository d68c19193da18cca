"""Input far past a stated limit is refused by name, under caps on memory and processor time."""
import json
import re

import pytest

from harness import BUILD, PORTERO, ok
from servers import WebServer

MIB = 1 << 20
ENDLESS = "/dev/zero"

# For each process. The data limit leaves out the store's map, and a sanitizer cannot live with it.
SANITIZED = b"__asan_init" in (BUILD / "bin/portero").read_bytes()
CAPPED = ["prlimit", "--cpu=10", *([] if SANITIZED else [f"--data={128 * MIB}"]), PORTERO]


def capped(box, *arguments, **options):
    return box.host(*CAPPED, *arguments, **options)


def huge(box, name):
    """A file of 64 GiB, which takes no room."""
    with open(box.write(name), "wb") as file:
        file.truncate(64 << 30)
    return name


@pytest.mark.parametrize("text, says", [
    (None, "1 MiB"),
    ('{"deny": ' + "[" * 500_000, "nest"),
    (json.dumps({"deny": [f"{n}" for n in range(100_000)]}), "10,?000"),
    (json.dumps({"tools": [{"name": "terminal.run", "allowlist": [[f"{n}"]]}
                           for n in range(9000)]}), "64"),
    ('{"extends": "./grant.json"}', "extends"),
], ids=["size", "nesting", "list", "jails", "chain"])
def test_a_grant(box, text, says):
    name = box.write("grant.json", text) if text else huge(box, "grant.json")
    refused(capped(box, "check", name), says)


@pytest.mark.parametrize("arguments, says", [
    (["import", "claude", "-"], "1 MiB"),
    (["secret", "set", "key", "--host", "example.com"], "8,?192|8 KiB"),
    (["verify", ENDLESS], "line"),
], ids=["settings", "secret", "bundle"])
def test_endless_input_to_a_command(box, arguments, says):
    with open(ENDLESS, "rb") as endless:
        refused(capped(box, *arguments, stdin=endless), says)


def refused(result, says):
    assert 0 < result.returncode <= 125 and re.search(says, result.stdout + result.stderr), result
    assert "out of memory" not in result.stderr


AGENT = """
import os, socket, sys, urllib.parse, portero
from portero._wire import pack_call, receive_reply
def to_broker(data):
    with socket.socket(socket.AF_UNIX) as peer:
        peer.connect("/run/portero/broker.sock")
        try:
            peer.sendall(data)
            print(receive_reply(peer, []).outcome)
        except ConnectionError:
            print("closed")
def to_proxy(head):
    proxy = urllib.parse.urlsplit(os.environ["http_proxy"])
    with socket.create_connection((proxy.hostname, proxy.port)) as peer:
        try:
            peer.sendall(head + b"\\r\\n\\r\\n")
            print(peer.recv(12)[9:].decode() or "closed")
        except ConnectionError:
            print("closed")
def call(*args):
    return pack_call(b"terminal.run", args, b"", b"", False)
get = b"GET http://example.com/%s HTTP/1.1\\r\\nHost: example.com"

to_broker(b"\\xff" * 4 + bytes(4 << 20))
to_broker(call(b"true", *[b""] * 5000))
to_broker((2_000_000).to_bytes(4, "big") + b"\\x1a\\xfc\\x88\\x7a" + b"\\x12\\0" * 999_998)
to_broker(pack_call(b"mail.send", [b"a@example.com," * 100_000, b"Hi"], b"", b"", False))
to_broker(pack_call(b"fs.read", [b"a/../" * 400_000], b"", b"", False))
to_proxy(get % (b"a" * 100_000))
to_proxy(get % b"" + b"\\r\\nA: b" * 10_000)
to_proxy(get % b"" + b"\\r\\nA: " + b"b" * (16 << 20))
to_proxy(get % b"fine")
"""


def test_calls_and_requests(box):
    grant = box.grant_file([{"name": "web.get", "allowlist": ["example.com"]},
                            {"name": "fs.read", "scope": ["."]}, {"name": "mail.send"},
                            {"name": "terminal.run", "allowlist": [["true"]]}])
    with WebServer(default="fine") as site:
        *past, within = ok(capped(box, "run", "--grant", grant, *site.flags("example.com"), "--",
                                  "/usr/bin/python3", "-Sc", AGENT)).split()
    assert len(past) == 8 and set(past) <= {"closed", "invalid", "400", "403", "414", "431"}, past
    assert within == "200" and [request.path for request in site.requests] == ["/fine"]


def test_an_mcp_message_is_passed_over_and_the_next_answered(box):
    ping = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"})
    script = f"(head -c {160 * MIB} {ENDLESS}; echo; echo '{ping}') | portero mcp"
    too_long, answer = map(json.loads, ok(capped(box, "run", "sh", "-c", script)).splitlines())
    assert "16 MiB" in too_long["error"]["message"] and answer["result"] == {}
