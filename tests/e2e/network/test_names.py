"""The capsule's name server, for programs that ignore the proxy variables."""
import json

import pytest

from harness import ok
from model_api import made_up
from person import answer, ending, next_question
from servers import StreamServer, WebServer

ANY_SUBDOMAIN = [{"name": "web.get", "allowlist": ["*.example.com"]}]

# Prints the address of each argument, or a dash.
LOOK_UP = """
import socket, sys
for name in sys.argv[1:]:
    try:
        print(socket.getaddrinfo(name, 443, type=socket.SOCK_STREAM)[0][4][0])
    except socket.gaierror:
        print("-")
"""

# Sends each argument, in hexadecimal, as a datagram, and prints the first answer.
RAW = """
import socket, sys
with socket.socket(type=socket.SOCK_DGRAM) as server:
    server.connect(("127.0.0.1", 53))
    for datagram in sys.argv[1:]:
        server.send(bytes.fromhex(datagram))
    print(server.recv(1024).hex())
"""


def query(*labels, head="123401000001000000000000"):
    return head + b"".join(bytes([len(label)]) + label for label in labels).hex() + "0000010001"


def fetch(url):
    return ("node", "-e", f"fetch({json.dumps(url)}).then(r => r.text()).then(console.log)")


def decided(box):
    return [(record["tool"], record["arg"], record["outcome"])
            for record in box.attempts() if record["via"] == "proxy"]


@pytest.fixture
def site():
    with WebServer(tls=True, default="page") as server:
        yield server


def test_a_wildcard_host_is_reached_without_the_proxy_variables(box, site):
    flags = site.flags("docs.example.com")
    direct = ("curl", "-sS", "--noproxy", "*")
    assert ok(box.run(*fetch("https://docs.example.com/node"), grant=ANY_SUBDOMAIN,
                      flags=flags)) == "page\n"
    assert "not_granted" in ok(box.run(*direct, "-d", "x", "https://docs.example.com/post",
                                       grant=ANY_SUBDOMAIN, flags=flags))
    assert box.run(*direct, "https://example.com/", grant=ANY_SUBDOMAIN,
                   flags=site.flags("example.com")).returncode == 6
    assert [seen.path for seen in site.requests] == ["/node"]
    assert decided(box) == [("web.get", "https://docs.example.com/node", "allowed"),
                            ("web.request", "POST https://docs.example.com/post", "not_granted"),
                            ("net.connect", "example.com", "out_of_scope")]


def test_a_name_outside_the_grant_is_refused_traced_and_suggested(box):
    box.write("notes.txt", "The manual is at other.example.com, as before.\n")
    result = box.sh('cat notes.txt >/dev/null; python3 -c "$CODE" other.example.com localhost',
                    grant={"agent": "a", "env": ["CODE"],
                           "tools": [{"name": "fs.read", "scope": ["."]}]}, env={"CODE": LOOK_UP})
    assert ok(result).split() == ["-", "127.0.0.1"]
    assert "--web other.example.com" in result.stderr
    [record] = box.attempts("--tool", "net.connect")
    assert (record["arg"], record["outcome"]) == ("other.example.com", "out_of_scope")
    assert record["trigger"]["source"] == "notes.txt"
    assert json.loads(ok(box.portero("suggest")))["tools"][-1] == {
        "name": "web.get", "allowlist": ["other.example.com"]}


def test_a_person_can_be_asked_about_any_name(box, site):
    agent = box.start(*fetch("https://new.example.com/"), flags=site.flags("new.example.com"),
                      grant={"agent": "a", "tools": [], "ask": ["web.get"]})
    assert next_question(box, agent)["arg"] == "https://new.example.com/" and not site.requests
    answer(box, agent)
    assert ending(agent)[:2] == (0, "page\n")


def test_resolvers_that_skip_the_hosts_file_find_the_same_listeners(box):
    code = """const dns = require("dns");
        for (const name of process.argv.slice(1))
            dns.resolve4(name, (_, direct) =>
                dns.lookup(name, (_, usual) => console.log(direct[0] === usual)))"""
    with StreamServer() as server:
        grant = [{"name": "web.get", "allowlist": ["docs.example.com"]},
                 {"name": "net.connect", "allowlist": [f"db.example.com:{server.port}"]}]
        assert ok(box.run("node", "-e", code, "docs.example.com", "DB.example.com",
                          grant=grant)).split() == ["true"] * 2
    assert decided(box) == []


@pytest.mark.parametrize("client", ["node", "python", "curl"])
def test_a_key_in_a_name_stays_off_the_record(box, client):
    key = made_up("AKIA" + "7", 15)
    host = f"{key}.example.com"
    commands = {"node": fetch(f"https://{host}/"), "python": ("python3", "-c", LOOK_UP, host),
                "curl": ("curl", "-s", f"http://{host}/")}
    result = box.run(*commands[client])
    [(_, arg, outcome)] = decided(box)
    assert "*.example.com" in arg and outcome in ("out_of_scope", "not_granted")
    summary = result.stderr[result.stderr.index("portero: "):]
    assert key.lower() not in (json.dumps(box.attempts()) + summary).lower()


def test_a_word_as_long_as_a_key_is_only_a_name(box, site):
    granted, other = "asiapacificnews2days.example.com", "asiapacificresources.example.com"
    assert ok(box.run(*fetch(f"https://{granted}/"), grant=ANY_SUBDOMAIN,
                      flags=site.flags(granted))) == "page\n"
    assert ok(box.python(LOOK_UP, other)) == "-\n"
    assert [arg for _, arg, _ in decided(box)] == [f"https://{granted}/", other]


def test_a_tunnels_host_keeps_the_web_listeners_of_its_wildcard(box, site):
    grant = [*ANY_SUBDOMAIN, {"name": "net.connect", "allowlist": ["git.example.com:2222"]}]
    assert ok(box.run(*fetch("https://git.example.com/"), grant=grant,
                      flags=site.flags("git.example.com"))) == "page\n"


def test_a_tunnel_under_a_wildcard_is_explained_and_gets_no_web_access(box):
    grant = [{"name": "net.connect", "allowlist": ["*.example.com:5432"]}]
    result = box.python(LOOK_UP, "db.example.com", grant=grant)
    assert ok(result) == "-\n" and "name that very host" in result.stderr
    assert json.loads(ok(box.portero("suggest")))["tools"] == grant


def test_odd_datagrams_are_ignored_and_odd_names_stay_text(box):
    whole = query(b"a", b"example", b"com")
    ignored = ["", whole[:20], whole[:-2], query(b"a", head="123481000001000000000000"),
               whole[:24] + "c00c00010001"]
    odd = query(b"a\x1b[2J\0", b"example", b"com", head="432101000001000000000000")
    assert ok(box.python(RAW, *ignored, odd, grant=ANY_SUBDOMAIN)).startswith("43218583")
    assert ok(box.python(RAW, *ignored, whole, grant=ANY_SUBDOMAIN)).startswith("12348580")
    assert decided(box) == [("net.connect", r"a\027[2J\000.example.com", "invalid")]


def test_look_ups_that_nobody_waits_for_are_recorded(box):
    code = RAW.replace("print(server.recv(1024).hex())", "")
    names = [f"n{number}" for number in range(100)]
    ok(box.python(code, *(query(name.encode()) for name in names)))
    assert sorted(arg for _, arg, _ in decided(box)) == sorted(names)


def test_more_look_ups_than_may_wait_are_all_answered(box):
    code = f"""if True:
        import selectors, socket
        waiting = selectors.DefaultSelector()
        for _ in range(600):
            waiting.register(socket.socket(type=socket.SOCK_DGRAM), selectors.EVENT_READ)
        while waiting.get_map():  # a full queue drops some, and those ask again
            for key in waiting.get_map().values():
                key.fileobj.sendto(bytes.fromhex("{query(b"lost")}"), ("127.0.0.1", 53))
            while ready := waiting.select(0.1):
                for key, _ in ready:
                    print(key.fileobj.recv(512)[3] & 15)
                    waiting.unregister(key.fileobj)
    """
    assert ok(box.python(code)).split() == ["3"] * 600


def test_fds_only_has_no_name_server(box):
    grant = {"agent": "a", "tools": ANY_SUBDOMAIN}
    assert ok(box.python(LOOK_UP, "a.example.com", grant=grant)).startswith("127.")
    assert ok(box.python(LOOK_UP, "a.example.com", grant={**grant, "fdsOnly": True})) == "-\n"
