"""`portero check`: bad grants, grants as people save them, profiles, and single requests."""
import json

import jsonschema
import pytest

from harness import SOURCE, ok

SUPPORT = """{
  "agent": "asistente-soporte",
  "tools": [
    { "name": "fs.read",  "scope": ["tickets/"] },
    { "name": "web.get",  "allowlist": ["docs.ejemplo.com"] },
    { "name": "mail.send", "requiresHumanApproval": true }
  ],
  "never": ["secrets.read", "grants.modify"]
}
"""


def refusal(result):
    assert (result.returncode, result.stdout) == (125, ""), result.stderr
    return result.stderr


def decide(box, *arguments):
    result = box.portero("check", "--json", *arguments)
    decision = json.loads(result.stdout)
    assert result.returncode == (0 if decision["outcome"] in ("allowed", "pending") else 77)
    return decision


def test_the_support_grant_in_plain_words(box):
    box.write("tickets/1.txt")
    text = ok(box.portero("check", "-", input=SUPPORT))
    for words in (f"{box.project}/tickets/: read-only", "GET and HEAD only", "a person approves",
                  "Enforced, against any code", "Watched, against ordinary programs"):
        assert words in text
    assert not box.state.exists()


def test_a_missing_scope_is_a_warning(box):
    result = box.portero("check", "-", input=SUPPORT)
    assert "asistente-soporte" in ok(result)
    assert f"{box.project}/tickets does not exist" in result.stderr


@pytest.mark.parametrize("saved", [
    "\ufeff" + SUPPORT,
    SUPPORT.replace("\n", "\r\n"),
    SUPPORT.replace("[\n", "[ // what it may do\n/* and no more */"),
    SUPPORT.replace("docs.ejemplo.com", "DOCS.Ejemplo.com."),
    SUPPORT.replace("tickets/", "./tickets"),
], ids=["bom", "crlf", "comments", "host", "slash"])
def test_a_grant_as_people_save_it_means_the_same(box, saved):
    box.write("tickets/1.txt")
    assert ok(box.portero("check", box.write("a.json", saved))) == \
        ok(box.portero("check", box.write("b.json", SUPPORT)))


@pytest.mark.parametrize("saved, words", [
    (b"", "g.json: the file is empty"),
    (SUPPORT.encode("utf-16"), "UTF-16"),
    (SUPPORT.replace("soporte", "señor").encode("latin-1"), "save the file as UTF-8"),
    (SUPPORT.replace("] },", "] }", 1), "g.json:5:"),
    (SUPPORT.replace("scope", "scoep"), 'tools[0]: unknown key "scoep"; did you mean "scope"?'),
    (SUPPORT.replace("docs.", "https://docs."), 'write "docs.ejemplo.com"'),
    (b" " * (2 << 20), "at most 1 MiB"),
    ('{"\\u001b[2J": 1}', "\\x1b[2J"),
], ids=["empty", "utf-16", "latin-1", "comma", "key", "url", "huge", "escape"])
def test_a_bad_grant_names_the_cause(box, saved, words):
    assert words in refusal(box.portero("check", box.write("g.json", saved)))


def test_drop_boxes_and_servers_are_pointed_out(box):
    box.write("out/x")
    text = ok(box.portero("check", box.grant_file([
        {"name": "fs.write", "scope": ["out"]},
        {"name": "mcp.a", "command": ["node", "a b", "x" * 3000, "\r"], "allowlist": ["t"]},
    ])))
    assert "a drop box" in text
    assert f"node 'a b' {'x' * 3000} '\\r'" in text


def test_one_request_is_decided_where_its_path_really_leads(box):
    (box.project / "key").symlink_to(box.write("~/.ssh/id_rsa"))
    box.write(".env")
    default = ("--profile", "default")
    assert decide(box, *default, "fs.read", "a.txt")["outcome"] == "allowed"
    assert decide(box, *default, "fs.read", "key")["outcome"] == "out_of_scope"
    assert decide(box, *default, "fs.read", ".env")["strength"] == "enforced"
    assert decide(box, *default, "fs.read", "later/.env")["strength"] == "watched"
    assert decide(box, *default, "--read", ".env", "fs.read", ".env")["outcome"] == "allowed"
    grant = box.write("g.json", '{"extends": "default"}')
    assert decide(box, grant, "fs.write", "g.json")["outcome"] == "forbidden"


def test_a_planted_link_widens_nothing(box):
    box.write("~/.ssh/id_rsa")
    box.write(".env")
    link = box.project / "tickets"
    grant = box.grant_file([{"name": "fs.read", "scope": ["tickets"]}])
    link.symlink_to(box.home / ".ssh")
    assert "leads out of the working directory" in refusal(box.portero("check", grant))
    link.unlink()
    link.symlink_to(".env")
    assert decide(box, grant, "fs.read", "tickets")["outcome"] == "forbidden"


def test_secrets_are_denied_where_their_links_lead(box):
    box.write("dotfiles/ssh/id_rsa")
    (box.home / ".ssh").symlink_to(box.project / "dotfiles/ssh")
    decision = decide(box, "--profile", "default", "fs.read", "dotfiles/ssh/id_rsa")
    assert decision["outcome"] == "forbidden"
    (box.project / ".env").symlink_to(box.write("settings.txt"))
    assert decide(box, "--profile", "default", "fs.read", ".env")["outcome"] == "forbidden"


def test_what_no_grant_can_expose(box):
    box.state.mkdir()
    for folder in (box.home, box.root, "/"):
        assert "-C DIR" in refusal(box.portero("check", "-C", folder, "--profile", "default"))
    for path, words in ((box.state, "state folder"), ("/proc", "cannot be granted")):
        assert words in refusal(box.portero("check", "--profile", "default", "--read", path))


def test_a_server_cannot_come_from_files_that_the_agent_writes(box):
    box.write("server/main.js")
    server = {"name": "mcp.a", "command": ["node", "server/main.js", "."], "allowlist": ["t"]}
    grant = {"extends": "default", "tools": [server]}
    assert "the agent can write" in refusal(box.portero("check", box.grant_file(grant)))
    ok(box.portero("check", box.grant_file({**grant, "protect": ["server/"]})))


def test_profiles_add_up(box):
    def profile(name, grant):
        return box.write(f"~/.config/portero/profiles/{name}.json", json.dumps(grant))

    profile("claude", {"extends": "claude", "deny": ["a"], "limits": {"seconds": 5}})
    own = box.grant_file({"extends": "claude", "deny": ["b"], "limits": {"processes": 9}})
    whole = json.loads(ok(box.portero("check", own, "--json", "--web", "example.com")))
    assert (whole["agent"], whole["deny"]) == ("claude", ["a", "b"])
    assert whole["limits"] == {"seconds": 5, "processes": 9}
    assert whole["tools"][-1] == {"name": "web.get", "allowlist": ["example.com"]}

    profile("loop", {"extends": "loop"})
    bad = profile("bad", {"denny": []})
    assert "extends itself" in refusal(box.portero("check", "--profile", "loop"))
    assert f"{bad}: unknown key" in refusal(box.portero("check", "--profile", "bad"))
    assert "no profile" in refusal(box.portero("check", "--profile", "absent"))


def test_the_schema_and_the_reader_know_the_same_keys(box):
    def keys_known_to_reader(grant):
        message = refusal(box.portero("check", box.grant_file(grant)))
        return set(message.split("the choices here are:")[1].split())

    schema = json.loads((SOURCE / "tools/packaging/grant.schema.json").read_text())
    odd = {"no such key at all": 1}
    assert keys_known_to_reader(odd) == set(schema["properties"])
    for tool in schema["definitions"]["tool"]["oneOf"]:
        assert keys_known_to_reader([{"name": tool["title"], **odd}]) == set(tool["properties"])
    jsonschema.validate(json.loads(SUPPORT), schema)
    for name in ("default", "claude", "codex"):
        whole = ok(box.portero("check", "--json", "--profile", name))
        jsonschema.validate(json.loads(whole), schema)
