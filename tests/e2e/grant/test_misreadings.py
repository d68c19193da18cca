"""Text in another notation is refused with its fix, or warned of. Its sound twin passes."""
import json

import pytest

from harness import ok


def web(host):
    return [{"name": "web.get", "allowlist": [host]}]


def web_except(host):
    return [{"name": "web.get", "allowlist": ["*.example.com"], "except": [host]}]


def stream(target):
    return [{"name": "net.connect", "allowlist": [target]}]


def stream_except(host):
    return [{"name": "net.connect", "allowlist": ["*.example.com:22"], "except": [host]}]


def optional(path):
    return [{"name": "fs.read", "scope": [path], "optional": True, "private": True}]


def method(name):
    return [{"name": "web.request", "allowlist": ["example.com"], "methods": [name]}]


def command(argv):
    return [{"name": "terminal.run", "allowlist": [argv]}]


def command_except(argv):
    return [{"name": "terminal.run", "allowlist": [["git", "..."]], "except": [argv]}]


def server(argv):
    return [{"name": "mcp.a", "command": argv, "allowlist": ["t"]}]


def server_tool(name):
    return [{"name": "mcp.a", "command": ["cat"], "allowlist": [name]}]


def smtp(text):
    return [{"name": "mail.send", "smtp": text}]


def under(key):
    return lambda text: {key: [text]}


RANGES = ["10.0.0.0/8", "0.0.0.0/0", "10.1.2.3/32", "10.0.0.0/255.0.0.0", "10.0.0.0/8:22",
          "10.0.0.0:22/8", "fd00::/8", "[fd00::]/8", "::/0", "10.0.0.1-9", "10.0.0.1-10.0.0.9"]


def check(box, grant):
    return box.portero("check", box.grant_file(grant))


@pytest.mark.parametrize("make, fix, wrong, right", [
    (web, "no range of addresses", RANGES,
     ["10.0.0.1/8/", "10.0.0.1:8080/8", "10.0.0.1/2024", "example.com/8", "10-0-0-1.example.com"]),
    (web_except, "no range of addresses", RANGES, ["10.0.0.1", "0.0.0.0"]),
    (stream, "no range of addresses", RANGES, ["10.0.0.1:22", "[fd00::1]:22"]),
    (stream_except, "no range of addresses", RANGES[:2], ["10.0.0.1"]),
    (stream_except, "a stream has no path", ["a.example.com/x"], ["a.example.com"]),
    (stream_except, '"deny"', ["unix:/run/a"], []),
    (web, "not every host", ["0.0.0.0", "[::]"], ["0.0.0.0:3000"]),
    (web, "follows a colon", ["localhost/3000"], ["localhost:3000/1", "localhost/3000/"]),
    (web, "write only the host", ["https//example.com", "https:/example.com"], []),
    (web_except, "plain prefix",
     [f"example.com/{path}" for path in ("users/{id}", "users/:id/keys", "<org>", "(a|b)", "[0-9]+",
                                         "$ORG", "admin$", "a/...")],
     [f"example.com/{path}" for path in ("$metadata", "Foo_(bar)", ":w:/r", "v1/m:predict")]),
    (web, "a string of its own",
     ["example.com/a, example.org", "example.com/a,example.org/b", "example.com/a "],
     ["example.com/a,b", "example.com/my file.pdf"]),
    (stream, "not a pattern", ["unix:/run/*.sock"], ["unix:/run/a.sock"]),
    (stream, "write ~/", ["unix:$XDG_RUNTIME_DIR/a"], ["unix:~/a"]),
    (stream, "only ~/", ["unix:~ana/a"], []),
    (optional, "not a pattern", ["hr/*.csv"], ["hr"]),
    (optional, "write ~/", ["$HOME/hr"], ["$RECYCLE.BIN"]),
    (optional, "one plain path", ["a.txt, b.txt", "%APPDATA%/a"], ["Smith, John.pdf", "100%"]),
    (method, "list each one", ["ALL", "any"], ["post"]),
    (command_except, "three dots", [["git", "push", "\u2026"]], [["git", "push", "..."]]),
    (server, "each argument by itself", [["npx -y server"]], [["./my tools/server"]]),
    (server_tool, "each tool by its name", ["*", "read_*"], ["read_file"]),
    (server_tool, "a string of its own", ["a,b"], []),
    (server_tool, "what follows the last", ["mcp__a__read"], []),
    (smtp, "smtps://", ["mail.example.com:465"], ["smtps://mail.example.com:465"]),
    (under("deny"), '"except"', ["10.0.0.0/8", "https://example.com"], ["10.0.0.1/log"]),
    (under("deny"), '"never"', ["web.get", "secrets.read"], ["mcp.json", "./web.get"]),
    (under("protect"), "regular expression", ["^build", ".*[.]pem$"], [".*", "a$"]),
    (under("deny"), "~/", ["C:/Users/ana", "%USERPROFILE%/a"], ["a:b"]),
    (under("users"), '"groups"', ["*", "%staff", "@staff"], ["ana@example.com"]),
    (under("groups"), "a string of its own", ["a,b"], ["domain users"]),
])
def test_another_notation_is_refused_with_the_fix(box, make, fix, wrong, right):
    for text in wrong:
        result = check(box, make(text))
        assert result.returncode == 125 and fix in result.stderr, (text, result.stderr)
    for text in right:
        result = check(box, make(text))
        assert (result.returncode, result.stderr) == (0, ""), text


@pytest.mark.parametrize("make, words, doubtful, right", [
    (command_except, 'end it with "..."', ["git", "push"], ["git", "push", "..."]),
    (command_except, "each by itself", ["git", "push --force", "..."], ["git", "a b", "..."]),
    (command, "no shell", ["ls", "|", "wc"], ["ls", "-l"]),
    (method, "misspelt", "PSOT", "PROPFIND"),
    (web, "one host", "all", "all.example.com"),
    (web, "a port goes", "example.com/v1:8443", "example.com:8443/v1"),
    (smtp, "smtps://", "smtp://mail.example.com:465", "smtp://mail.example.com:587"),
    (under("deny"), "not a host", "*.example.com", "*.pem"),
    (under("env"), "has its own", "HTTPS_PROXY", "EDITOR"),
])
def test_what_may_be_meant_is_a_warning(box, make, words, doubtful, right):
    result = check(box, make(doubtful))
    assert ok(result) and words in result.stderr
    assert check(box, make(right)).stderr == ""


def test_a_range_in_a_flag_starts_no_run(box):
    result = box.run("true", flags=["--web", "10.0.0.0/8"])
    assert result.returncode == 125
    assert '--web: "10.0.0.0/8": a grant takes no range' in result.stderr
    ok(box.run("true", flags=["--web", "example.com/8"]))


def test_import_reports_what_a_grant_would_refuse(box):
    box.write(".claude/settings.json", json.dumps({
        "permissions": {"additionalDirectories": ["/opt/a*"]},
        "sandbox": {"enabled": True, "network": {"allowUnixSockets": ["/opt/*.sock", "/opt/s"],
                                                 "deniedDomains": ["10.0.0.0/8"]}}}))
    result = box.portero("import", "claude")
    assert "unix:/opt/s" in ok(result)
    fates = [line.split()[0] for line in result.stderr.splitlines()
             if any(text in line for text in ("/opt/a*", "*.sock", "10.0.0.0/8"))]
    assert fates == ["unsupported"] * 3
