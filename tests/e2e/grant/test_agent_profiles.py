"""What the agents' profiles bring into a capsule, and what they keep out. The agents themselves run
in test_agents.py."""
import json
import os
import tomllib

import pytest

from harness import ok, wait_until
from model_api import ModelApi, files_holding, made_up, store

CLAUDE = ["--profile", "claude"]
BROUGHT = {
    "claude": ["~/.claude/CLAUDE.md", "~/.claude/skills/a/SKILL.md", "~/.claude/commands/a.md"],
    "codex": ["~/.codex/AGENTS.md", "~/.codex/skills/a/SKILL.md", "~/.codex/prompts/a.md"],
    "gemini": ["~/.gemini/GEMINI.md", "~/.gemini/skills/a/SKILL.md", "~/.gemini/commands/a.toml"],
    "opencode": ["~/.config/opencode/AGENTS.md", "~/.agents/skills/a/SKILL.md"],
}
PRIVATE = {
    "claude": ["~/.claude/.credentials.json", "~/.claude/projects/a/1.jsonl"],
    "codex": ["~/.codex/auth.json", "~/.codex/sessions/1.jsonl"],
    "gemini": ["~/.gemini/oauth_creds.json", "~/.gemini/tmp/a/chats/1.json"],
    "opencode": ["~/.local/share/opencode/auth.json", "~/.local/share/opencode/opencode.db"],
}


def kept_home(box, stem):
    [home] = (box.state / "homes").glob(f"{stem}*")
    return home


def contents(folder):
    return sorted(os.path.relpath(f"{at}/{name}", folder)
                  for at, _, names in os.walk(folder) for name in names)


@pytest.mark.parametrize("whole_folder", [False, True])
@pytest.mark.parametrize("agent", BROUGHT)
def test_instructions_come_along_and_sessions_are_kept(box, agent, whole_folder):
    for path in BROUGHT[agent]:
        box.write(path, "mine\n")
    for path in PRIVATE[agent]:
        box.write(path, "private\n")
    token, session = PRIVATE[agent]
    flags = ["--profile", agent, *(["--read", token.rpartition("/")[0]] if whole_folder else [])]
    result = box.sh(f"for f in {' '.join(BROUGHT[agent])}; do cat $f; ! echo changed > $f; done;"
                    f"cat {token} {session}; mkdir -p $(dirname {session}) && echo own > {session}",
                    flags=flags)
    assert ok(result) == "mine\n" * len(BROUGHT[agent])
    assert ok(box.sh(f"cat {session}", flags=flags)) == "own\n"
    assert contents(kept_home(box, agent)) == [session[2:]]
    assert {path.read_text() for path in box.home.rglob("*") if path.is_file()} == {
        "mine\n", "private\n"}


def test_reading_the_agents_folder_shows_the_rest_of_it_and_no_more(box):
    box.write("~/.claude/settings.json", "settings\n")
    box.write("~/.claude/hooks/.env", "private\n")
    (box.home / ".claude/link").symlink_to(box.write("~/elsewhere", "private\n"))
    script = "cd ~/.claude; cat settings.json link hooks/.env ~/elsewhere; touch new"
    shown = ok(box.sh(script, flags=[*CLAUDE, "--read", "~/.claude"]))
    assert shown.startswith("settings\n") and "private" not in shown
    assert not (box.home / ".claude/new").exists()
    assert "hides what the agent keeps" in box.run("true", flags=[*CLAUDE, "--read", "~"]).stderr
    ok(box.sh("touch ~/.claude/new", flags=[*CLAUDE, "--write", "~/.claude"]))
    assert (box.home / ".claude/new").exists()


def test_a_mount_leaves_nothing_in_a_kept_home(box):
    notes, home = box.write("~/notes.md", "notes\n"), ["--home", "kept"]
    (box.home / "linked").symlink_to(box.write("~/dotfiles/rc", "rc\n"))
    flags = [*home, "--read", "~/notes.md", "--read", "~/linked"]
    first = box.start("sh", "-c", "echo ready; read _; cat ~/notes.md ~/linked", flags=flags)
    assert first.stdout.readline() == "ready\n"
    assert ok(box.sh("cat ~/notes.md; touch ~/empty", flags=flags)) == "notes\n"
    assert first.communicate("\n")[0] == "notes\nrc\n"
    assert contents(kept_home(box, "kept")) == ["empty"]

    killed = box.start("sh", "-c", "echo ready; read _", flags=flags)
    assert killed.stdout.readline() == "ready\n"
    killed.kill()
    wait_until(lambda: contents(kept_home(box, "kept")) == ["empty"], "the mount points to go")

    (kept_home(box, "kept") / "notes.md").touch(0)
    ok(box.run("true", flags=flags))
    assert ok(box.sh("echo own > ~/notes.md; cat ~/notes.md", flags=home)) == "own\n"
    assert ok(box.sh("cat ~/notes.md", flags=flags)) == notes.read_text()
    assert ok(box.sh("cat ~/notes.md", flags=home)) == "own\n"


def test_projects_have_a_home_each_and_the_shared_one_stays(box):
    ok(box.sh("echo shared > ~/f", grant={"extends": "default", "home": "claude"}))
    other = box.root / "other"
    other.mkdir()
    for folder in (box.project, other):
        result = box.sh("! test -e ~/f && echo own > ~/f", flags=CLAUDE, cwd=folder)
        assert result.returncode == 0 and "add --home claude" in result.stderr
    again = box.sh("cat ~/f", flags=CLAUDE)
    assert ok(again) == "own\n" and "--home" not in again.stderr
    assert ok(box.sh("cat ~/f", flags=[*CLAUDE, "--home", "claude"])) == "shared\n"
    assert ok(box.sh("cat ~/f", grant={"extends": "claude", "home": "claude"})) == "shared\n"


def test_a_login_stands_in_only_while_no_key_is_stored(box):
    token = made_up("sk-ant-" + "oat01-", 95)
    post = ["curl", "-s", "-d", "{}", "-H", f"Authorization: Bearer {token}",
            "https://api.anthropic.com/v1/x"]
    refresh = ["check", *CLAUDE, "web.request", "POST",
               "https://platform.claude.com/v1/oauth/token"]
    with ModelApi() as api:
        api.routes["/v1/x"] = "served"
        result = box.run(*post, flags=[*CLAUDE, "-q", *api.run_flags])
        assert ok(result) == "served" and token in str(api.requests[-1].headers)
        assert f"{kept_home(box, 'claude')}/.claude/.credentials.json" in result.stderr
        ok(box.portero(*refresh))

        key = store(box, "anthropic", "--host", "api.anthropic.com")
        result = box.run(*post, flags=[*CLAUDE, *api.run_flags])
        assert ok(result) == "served" and "login" not in result.stderr
        assert key in str(api.requests[-1].headers) and token not in str(api.requests[-1].headers)
        assert box.portero(*refresh).returncode == 77

    whole = json.loads(ok(box.portero("check", "--json", *CLAUDE)))
    (box.state / "secrets/anthropic").write_bytes(b"damaged")
    assert box.run("true", flags=CLAUDE).returncode == 125
    (box.state / "secrets/anthropic").unlink()
    assert "not stored" in box.run("true", grant=whole).stderr


def test_a_login_is_renewed_and_no_other_key_leaves_that_way(box):
    own, renewal = made_up("sk-ant-" + "ort01-", 95), "platform.claude.com/v1/oauth/token"
    stored = store(box, "other", "--host", "example.com", value=made_up("sk-ant-" + "api03-", 95))
    cases = [(renewal, own), (renewal, f"{own} {made_up('ghp' + '_', 36)}"), (renewal, stored),
             (renewal, own + stored), (f"{renewal}/a", own), ("api.anthropic.com/v1/a", own)]
    script = "".join(f"curl -so /dev/null -w '%{{http_code}} ' -d '{body}' https://{url};"
                     for url, body in cases)
    with ModelApi(hosts=["platform.claude.com", "api.anthropic.com"]) as api:
        api.default = "served"
        assert ok(box.sh(script, flags=[*CLAUDE, *api.run_flags])) == "200 " + "403 " * 5
    assert [request.body for request in api.requests] == [own.encode()]


def servers_inside(box, path="~/.claude.json", flags=CLAUDE):
    result = box.sh(f"cat {path}", flags=flags)
    return json.loads(ok(result)), result.stderr


def test_mcp_servers_come_along_without_credentials(box):
    value = "hunter"
    plain = {"command": "npx", "args": ["-y", "@example/server-auth0@1.2.3", "--port=80"]}
    unsafe = {"flag": {"command": "a", "args": ["--api-key", value]},
              "variable": {"command": "docker", "args": ["-e", f"DB_PASSWORD={value}"]},
              "header": {"command": "a", "args": ["--header", f"Authorization: {value}"]},
              "login": {"command": "a", "args": [f"postgresql://me:{value}@db.example.com"]},
              "query": {"url": f"https://example.com/mcp?k={value}"},
              "path": {"url": f"https://example.com/{value}123456789abcdefgh/mcp"}}
    servers = {"plain": {**plain, "env": {"A": value, "B": "${B}"}, "oauth": {"s": value}},
               "web": {"url": "https://example.com/mcp", "headers": {"X": value}}, **unsafe}
    box.write("~/.claude.json", json.dumps({
        "primaryApiKey": value, "mcpServers": servers,
        "projects": {str(box.project): {"mcpServers": {"local": plain}, "history": [value]},
                     "/other": {"mcpServers": {"others": plain}}}}))
    settings, said = servers_inside(box)
    assert settings["mcpServers"] == {"plain": {**plain, "env": {"B": "${B}"}}, "local": plain,
                                      "web": {"url": "https://example.com/mcp", "headers": {}}}
    assert all(name in said for name in ["plain's A", "web's X", *unsafe])
    assert files_holding(box.state, value) == []

    settings["mcpServers"].update(added=plain, local={"command": "changed"})
    (kept_home(box, "claude") / ".claude.json").write_text(json.dumps({**settings, "theme": "a"}))
    box.write("~/.claude.json", json.dumps({"mcpServers": {"local": plain}}))
    settings, _ = servers_inside(box)
    assert settings["mcpServers"] == {"added": plain, "local": plain} and settings["theme"] == "a"


@pytest.mark.parametrize("plant", [
    "ln -s $OUT/settings.json ~/.gemini/settings.json", "rmdir ~/.gemini; ln -s $OUT ~/.gemini",
    "mkfifo ~/.gemini/settings.json", "echo '{broken' > ~/.gemini/settings.json"])
def test_what_the_agent_left_in_its_settings_leads_nowhere(box, plant):
    outside, flags = box.write("~/out/settings.json", '{"a": "private"}'), ["--profile", "gemini"]
    ok(box.sh(f"mkdir ~/.gemini; {plant}", flags=[*flags, "--env", f"OUT={outside.parent}"]))
    box.write("~/.gemini/settings.json", '{"mcpServers": {"a": {"command": "a"}}} // mine')
    result = box.run("true", flags=flags)
    assert result.returncode == 0 and "MCP servers stay behind" in result.stderr
    assert outside.read_text() == '{"a": "private"}'
    ok(box.sh("rm -r ~/.gemini", flags=flags))
    assert servers_inside(box, "~/.gemini/settings.json", flags)[0]["mcpServers"] == {
        "a": {"command": "a"}}


def test_codex_gets_its_settings(box):
    box.write("~/.codex/config.toml", """\ufeffmodel = "hunter"
note = '''
[mcp_servers.quoted]
command = "hunter"
'''
[mcp_servers."a.b"] # hunter
command = "npx"  # hunter
args = [
  "-y", # hunter
  'a]#\\', "\\"[",
]
env = { A = "hunter" }
[mcp_servers."a.b".http_headers]
command = "hunter"
[mcp_servers.keyed]
command = "a"
args = ["--token=hunter"]
[mcp_servers_old.c]
command = "hunter"
[model_providers.own]
url = "hunter"
""".replace("\n", "\r\n"))
    script = "cat /etc/codex/config.toml; ! touch /etc/codex/config.toml"
    text = ok(box.sh(script, flags=["--profile", "codex"]))
    assert "hunter" not in text and "env_key" not in text
    servers = {"a.b": {"command": "npx", "args": ["-y", "a]#\\", '"[']}}
    assert tomllib.loads(text)["mcp_servers"] == servers
    store(box, "openai", "--host", "api.openai.com")
    settings = tomllib.loads(ok(box.sh(script, flags=["--profile", "codex"])))
    assert settings["model_providers"]["portero"]["env_key"] == "OPENAI_API_KEY"
    assert settings["mcp_servers"] == servers


def test_a_setup_sets_variables_unless_the_user_does(box):
    grant = {"setup": [{"variables": {"A": "profile", "B": "profile"}}]}
    result = box.sh("echo $A $B", grant=grant, flags=["--env", "B=user"], env={"A": "host"})
    assert ok(result) == "profile user\n"


@pytest.mark.parametrize("setup, said", [
    ({"settings": "/etc/passwd"}, "/etc/FOLDER/FILE"), ({"settings": "~/../a"}, "/etc/FOLDER/FILE"),
    ({"settings": "/etc/../a"}, "/etc/FOLDER/FILE"), ({"settings": ""}, "/etc/FOLDER/FILE"),
    ({"lines": ["a"]}, "/etc/FOLDER/FILE"), ({"serversFrom": ["~/a"]}, "serversKey"),
    ({"login": []}, "secrets"), ({"own": {"a": []}}, "starts with ~/"),
    ({"secrets": ["../a"]}, "name"),
])
def test_a_bad_setup_runs_nothing(box, setup, said):
    result = box.run("true", grant={"setup": [setup]})
    assert result.returncode == 125 and said in result.stderr
