"""`portero check` and the console's simulation say what a run does, also beyond decide()."""
import json
import socket

import pytest

from console import Console
from harness import BUILD, ok
from model_api import made_up, store
from servers import StreamServer, WebServer, echo

WEB = {"name": "web.get", "allowlist": ["api.example.com"]}


def checked(box, grant, *words):
    result = box.portero("check", "--json", box.grant_file(grant), *words)
    decision = json.loads(result.stdout)
    assert result.returncode == (0 if decision["outcome"] in ("allowed", "pending") else 77)
    return decision


def agree(box, grant, outcome, *words, flags=()):
    """Returns the rule of `check`, which the run's starts with."""
    decision = checked(box, grant, *words)
    box.run("portero", "call", *words, grant=grant, flags=flags)
    recorded = [a for a in box.attempts() if a["tool"] == words[0]][-1]
    assert (decision["outcome"], recorded["outcome"]) == (outcome, outcome)
    assert recorded["rule"].startswith(decision["rule"]) and recorded["arg"] == decision["arg"]
    return decision["rule"]


def test_an_argument_that_holds_a_key(box):
    token, stored = made_up("ghp_", 36), store(box, "other", "--host", "other.example.com")
    mail = [{"name": "mail.send"}]
    with WebServer(tls=True, default="fine") as site:
        flags = site.flags("api.example.com")
        agree(box, [WEB], "allowed", "web.get", "https://api.example.com/?k=v", flags=flags)
        for key in (token, stored):
            url = f"https://api.example.com/?k={key}"
            assert "leak" in agree(box, [WEB], "forbidden", "web.get", url, flags=flags)
            assert key not in box.portero("check", box.grant_file([WEB]), "web.get", url).stdout
    agree(box, mail, "forbidden", "mail.send", "ana@example.com", f"Here: {token}")
    agree(box, mail, "invalid", "mail.send", "ana@example.com", "a\x1bb")
    assert checked(box, mail, "mail.send", "ana@example.com", "Here")["outcome"] == "pending"
    agree(box, [{"name": "terminal.run", "allowlist": [["echo", "*"]]}], "allowed",
          "terminal.run", "echo", token)


def test_a_secrets_hosts_and_caps(box):
    grant, url = [{**WEB, "secret": "k"}], "https://api.example.com/v1/models"
    with WebServer(tls=True, default="fine") as site:
        flags = site.flags("api.example.com")
        store(box, "k", "--host", "api.example.com", "--requests", "1/day", "--api", "openai",
              "--price", "m=1,1", "--budget", "1/day")
        assert "TLS only" in agree(box, grant, "forbidden", "web.get", url.replace("https", "http"),
                                   flags=["--connect-to", f"::127.0.0.1:{site.port}"])
        assert "budget" in agree(box, grant, "over_limit", "web.get", "https://api.example.com/x",
                                 flags=flags)
        assert "budget" in checked(box, grant, "web.get", url)["unchecked"]
        agree(box, grant, "allowed", "web.get", url, flags=flags)
        assert "cap of 1" in agree(box, grant, "over_limit", "web.get", url, flags=flags)
    mail = [{"name": "mail.send", "smtp": "smtps://localhost:1", "secret": "k"}]
    assert "hosts" in agree(box, mail, "out_of_scope", "mail.send", "ana@example.com", "Hello")


def test_a_live_consoles_port(box):
    with StreamServer(echo) as server:
        own, other = (f"localhost:{port}" for port in (Console(box).port, server.port))
        grant = [{"name": "net.connect", "allowlist": [own, other]}]
        agree(box, grant, "forbidden", "net.connect", own)
        agree(box, grant, "allowed", "net.connect", other)


def test_portero_and_the_grant_in_use_are_protected(box):
    grant = [{"name": name, "scope": [str(BUILD / "bin"), "."]} for name in ("fs.read", "fs.write")]
    decision = checked(box, grant, "fs.write", BUILD / "bin/portero")
    assert decision["rule"] == "protect Portero's programs (built-in)"
    assert checked(box, grant, "fs.write", "a")["outcome"] == "allowed"


def test_what_keeps_a_run_from_starting_here_is_a_warning(box):
    def said(grant):
        result = box.portero("check", box.grant_file(grant))
        ok(result)
        warned = "a run would not start here" in result.stderr
        assert box.run("true", grant=grant).returncode == (125 if warned else 0)
        return result.stderr

    assert '"k", which is not stored' in said([{**WEB, "secret": "k"}])
    store(box, "k", "--host", "api.example.com")
    assert not said([{**WEB, "secret": "k"}])
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "would take another port" in said([{"name": "net.listen", "ports": [port]}])
        listen = [{"name": "net.listen", "ports": [f"{port}:{port}"]}]
        assert "cannot publish" in said(listen)
    assert not said(listen)
    said({"limits": {"memoryMiB": 512}})
    (box.state / "secret-marks").write_bytes(b"")
    assert "secret repair" in said([])


@pytest.mark.parametrize("tools, words", [
    ([{"name": "net.listen", "ports": [8808]}], "console"),
    ([{"name": "fs.list", "scope": ["/proc"]}], "cannot be granted"),
    ([{"name": "fs.read", "scope": ["d"], "private": True},
      {"name": "mcp.a", "command": ["cat"], "allowlist": ["t"],
       "grant": {"tools": [{"name": "fs.read", "scope": ["."]}]}}], "which is private"),
])
def test_a_grant_that_starts_no_run_passes_nowhere(box, tools, words):
    box.write("d/f")
    for result in (box.run("true", grant=tools), box.portero("check", box.grant_file(tools))):
        assert result.returncode == 125 and words in result.stderr
    answer = Console(box).call("/api/run", {"grant": {"tools": tools}, "steps": []})
    assert answer.status == 400 and words in answer.body["error"]


@pytest.mark.parametrize("patterns, words", [(5, None), (80, "than 48 MiB"), (120, "than 24 MiB")])
def test_a_grant_that_its_jails_make_too_large(box, patterns, words):
    grant = {"deny": [f"{i}{'x' * 3800}*" for i in range(patterns)],
             "tools": [{"name": "terminal.run", "allowlist": [["true"]]}] * 64}
    for result in (box.run("true", grant=grant), box.portero("check", box.grant_file(grant))):
        assert result.returncode == (125 if words else 0) and (words or "") in result.stderr


def test_the_simulation_knows_keys_and_private_databases(box):
    grant = {"tools": [WEB, {"name": "fs.read", "scope": ["hr"], "private": True},
                       {"name": "db.query", "databases": {"d": "hr/d.sqlite"}}]}
    page = {"tool": "web.get", "arg": "https://api.example.com/"}
    answer = Console(box).ok("/api/run", {"grant": grant, "steps": [
        page, {**page, "arg": page["arg"] + made_up("ghp_", 36)},
        {"tool": "db.query", "arg": "d SELECT 1"}, page]})
    assert [attempt["outcome"] for attempt in answer["attempts"]] == [
        "permitido", "prohibido", "permitido", "requiere aprobación humana"]


def test_users_are_shown_only_from_a_profiles_own_file(box):
    box.write("base.json", '{"users": ["ana"]}')
    text = ok(box.portero("check", box.write("top.json", '{"extends": "base", "users": ["ben"]}')))
    assert "For the users: ben\n" in text
