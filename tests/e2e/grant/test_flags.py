"""The flags that add to a grant, and profiles that add up."""
import itertools
import json
import re
import socket

import pytest

from harness import ok
from servers import WebServer, free_port

ECHO = """
import socket, sys
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
print("ready", flush=True)
listener.accept()[0].sendall(sys.argv[2].encode())
"""


def save(box, **profiles):
    for name, grant in profiles.items():
        box.write(f"~/.config/portero/profiles/{name}.json", json.dumps(grant))


def each(flag, values):
    return [word for value in values for word in (flag, value)]


def whole(box, *words):
    return json.loads(ok(box.portero("check", "--json", *words)))


def reads(box, path, *words):
    return box.portero("check", *words, "fs.read", path).returncode == 0


def test_the_stricter_of_peers_wins_in_any_order(box):
    save(box, base={"extends": "default", "limits": {"records": 500}, "deny": ["*.pem"]},
         tight={"extends": "base", "limits": {"seconds": 5}, "witness": "all", "fdsOnly": True,
                "never": ["mail.send"], "deny": ["*.key"]},
         loose={"extends": "base", "limits": {"seconds": 50, "records": 900, "processes": 99},
                "witness": "off", "fdsOnly": False, "deny": ["!a.key", "!a.pem"], "env": ["A"]})
    for order in itertools.permutations(["tight", "loose"]):
        for words in (each("--profile", order), [box.grant_file({"extends": order})],
                      ["--profile", order[0], "--grant", box.grant_file({"extends": order[1]})]):
            grant = whole(box, *words)
            assert grant["limits"] == {"seconds": 5, "records": 500, "processes": 99}
            assert (grant["witness"], grant["fdsOnly"]) == ("all", True)
            assert (grant["never"], grant["env"], len(grant["tools"])) == (["mail.send"], ["A"], 2)
            assert [reads(box, name, *words) for name in ("a.key", "a.pem", "a.txt")] == [
                False, False, True]
            assert "99 processes, 5 seconds, 500 records" in ok(box.portero("check", *words))
    assert whole(box, "--profile", "loose")["limits"]["records"] == 900
    assert reads(box, "a.pem", "--profile", "loose")


def test_exceptions_of_two_peers_are_refused_unless_from_one_base(box):
    save(box, base={"extends": "default", "deny": ["*.a", "!x.a"]}, other={"deny": ["*.b", "!x.b"]},
         one={"extends": "base", "deny": ["x.*"]}, two={"extends": "base", "deny": ["y.*"]})
    result = box.portero("check", "--profile", "base", "--profile", "other")
    assert result.returncode == 125 and "let one extend the other" in result.stderr
    assert not reads(box, "x.a", "--profile", "one", "--profile", "two")
    assert reads(box, "x.a", "--profile", "base", "--profile", "two")


def test_an_add_on_brings_the_default_only_when_it_is_alone(box):
    web = {"name": "web.get", "allowlist": ["example.com"]}
    save(box, extra={"addOn": True, "tools": [web]}, bare={"agent": "bare", "tools": []})
    assert reads(box, "a", "--profile", "extra")
    assert reads(box, "a", box.grant_file({"extends": ["extra"]}))
    assert whole(box, "--profile", "bare", "--profile", "extra")["tools"] == [web]
    assert whole(box, "--profile", "bare", "--profile", "default")["agent"] == "bare"


def test_a_web_of_profiles_is_refused_quickly(box):
    save(box, p7={}, **{f"p{level}": {"extends": [f"p{level + 1}"] * 50} for level in range(7)})
    assert "named more than 256 times" in box.portero("check", "--profile", "p0").stderr


def test_env_passes_or_sets_a_variable_and_records_no_value(box):
    flags = each("--env", ["PASSED", "SET=first", "SET=the=last one", "EMPTY=", "PORTERO_HOME=/x"])
    script = 'echo "$PASSED/$SET/${EMPTY-unset}/${OTHER-unset}"'
    result = box.sh(script, flags=flags, env={"PASSED": "p", "SET": "host", "OTHER": "o"})
    assert ok(result) == "p/the=last one//unset\n"
    assert box.records() and "last one" not in json.dumps(box.records())


def test_connect_home_and_ask(box):
    with WebServer() as server:
        server.routes["/"] = "reached"
        command = ["curl", "-s", server.url]
        assert ok(box.run(*command, flags=["--connect", server.authority])) == "reached"
        assert box.run(*command).returncode
    ok(box.sh("echo kept > ~/f", flags=["--home", "one"]))
    assert ok(box.sh("cat ~/f", flags=["--home", "one"])) == "kept\n"
    assert box.sh("cat ~/f", flags=["--home", "two"]).returncode
    assert "pending" in ok(box.portero("check", "--ask", "web.get", "web.get", "https://a.example"))


def test_each_project_can_have_its_own_home(box):
    flags = ["--home", "mine-{project}"]
    folders = [box.root / parent / "sämé na*me" for parent in "ab"]
    for folder in folders:
        folder.mkdir(parents=True)
        ok(box.sh("! test -e ~/f && pwd > ~/f", flags=flags, cwd=folder))
    for folder in folders:
        assert ok(box.sh("cat ~/f", flags=flags, cwd=folder)) == f"{folder}\n"


def answer_at(port):
    with socket.create_connection(("127.0.0.1", port)) as connection:
        return connection.recv(100).decode()


def test_a_taken_port_moves_unless_it_is_fixed(box):
    port, chosen = free_port(), free_port()
    runs = []
    for name, value in (("first", port), ("second", port), ("third", f"{chosen}:{port}")):
        runs.append(box.start("python3", "-c", ECHO, str(port), name, flags=["--port", str(value)]))
        assert runs[-1].stdout.readline() == "ready\n"
    fixed = box.run("true", flags=["--port", f"{port}:{port}"])
    assert fixed.returncode == 125 and f"127.0.0.1:{port}" in fixed.stderr
    moved = re.search(rf"port {port} is published at 127.0.0.1:(\d+)", runs[1].stderr.readline())
    assert [answer_at(at) for at in (port, int(moved[1]), chosen)] == ["first", "second", "third"]


def test_a_narrower_grant_cannot_take_another_host_port(box):
    def is_within(inner, outer):
        grant = {"tools": [{"name": "net.listen", "ports": [inner]}],
                 "within": {"tools": [{"name": "net.listen", "ports": [outer]}]}}
        return box.portero("check", box.grant_file(grant)).returncode == 0

    port, other = free_port(), free_port()
    assert is_within(f"{port}:{port}", port) and is_within(f"{other}:{port}", f"{other}:{port}")
    assert not is_within(f"{other}:{port}", port) and not is_within(port, f"{other}:{port}")


@pytest.mark.parametrize("words, said", [
    (["--port", "0"], "--port: "), (["--port", "1:2:3"], "HOST_PORT:PORT"),
    (["--port", "8808:80"], "console"), (["--connect", "example.com"], "--connect: "),
    (["--home", "../a"], "--home: this must be a name"), (["--ask", "web.gte"], "web.get"),
    (["--env", "A B=c"], "--env: "), (["--env", "=c"], "--env: "),
    (["--env", "HOME=/a"], "the capsule has its own"),
    (["--system", "--profile", "a", "--profile", "b"], "only be narrowed"),
    *((["--system", "--profile", "a", flag, "1"], f"{flag} would add to it")
      for flag in ("--env", "--port", "--connect", "--home", "--ask")),
])
def test_a_bad_flag_runs_nothing(box, words, said):
    result = box.run("touch", "ran", flags=words)
    assert result.returncode == 125 and said in result.stderr
    assert not (box.project / "ran").exists()
