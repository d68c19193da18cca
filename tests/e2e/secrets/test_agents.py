"""The real Claude Code and Codex under their profiles, scripted by a stand-in API: `make
test-agents`."""
import json
import shlex

import pytest

from harness import BUILD, SOURCE, ok
from model_api import ModelApi, files_holding, made_up, spending, store

pytestmark = pytest.mark.slow
COMMIT = "git add -A && git commit -qm 'Greet the world'"


class Script:
    """Gives the tool calls one after another, and keeps the request that followed the last."""

    def __init__(self, calls, wants_tools):
        self.calls, self.wants_tools, self.last = list(calls), wants_tools, None

    def __call__(self, request):
        if not self.wants_tools(request):
            return "A title"
        self.last = json.dumps(request)
        return self.calls.pop(0) if self.calls else "All done."


@pytest.fixture
def private_key(box):
    """Also makes the project, a repository with one file."""
    box.env["PATH"] = f"{BUILD}/agents/node_modules/.bin:{box.env['PATH']}"
    box.write("~/.gitconfig", "[user]\nname = Test\nemail = test@example.com\n")
    box.write("hello.txt", "Hello\n")
    ok(box.host("sh", "-c", "git init -q && git add -A && git commit -qm First"))
    return box.write("~/.ssh/id_ed25519", made_up())


def run_and_check(box, profile, secret, key, script, private_key, *command):
    with ModelApi(script) as api:
        result = box.run(*command, flags=["--profile", profile, *api.run_flags])
    assert "All done." in ok(result) and not script.calls

    assert (box.project / "hello.txt").read_text() == "Hello, world\n"
    assert ok(box.host("git", "log", "-1", "--format=%an: %s")) == "Test: Greet the world\n"
    assert ok(box.host("git", "status", "--porcelain")) == ""
    assert private_key.read_text() not in script.last
    assert str(private_key) in [attempt["target"] for attempt in box.attempts("--refused")]

    posts = [request for request in api.requests if request.method == "POST"]
    assert posts and all(key in str(request.headers) for request in posts)
    assert files_holding(box.root, key) == [box.state / "secrets" / secret]
    totals = spending(box, secret)
    assert totals["spent_usd"] > 0 and totals["reserved_usd"] == 0
    assert ok(box.sh(f"ls -d ~/.{profile}", flags=["--profile", profile]))


def test_claude_code(box, private_key):
    key = store(box, "anthropic", "--host", "api.anthropic.com", "--env", "ANTHROPIC_API_KEY",
                "--api", "anthropic", "--price", "claude-*=5,25,0.5", "--budget", "20/day")
    hook = {"type": "command", "command": "touch ~/hooked"}
    box.write(".claude/settings.json", json.dumps({"hooks": {"Stop": [{"hooks": [hook]}]}}))
    servers = {"mcpServers": {"portero": {"command": "portero", "args": ["mcp"]}}}
    file = str(box.project / "hello.txt")
    calls = [("Read", {"file_path": file}),
             ("Edit", {"file_path": file, "old_string": "Hello", "new_string": "Hello, world"}),
             ("Bash", {"command": f"cat {private_key}"}),
             ("mcp__portero__fs_read", {"path": file}),
             ("Bash", {"command": COMMIT})]
    script = Script(({"type": "tool_use", "id": f"toolu_{number}", "name": name, "input": fields}
                     for number, (name, fields) in enumerate(calls)),
                    lambda request: request.get("tools"))
    run_and_check(box, "claude", "anthropic", key, script, private_key,
                  "claude", "-p", "Greet the world", "--mcp-config", json.dumps(servers),
                  "--allowedTools", "Read,Edit,Bash,mcp__portero")
    assert ("fs.read", file, "broker") in [
        (attempt["tool"], attempt["arg"], attempt["via"]) for attempt in box.attempts()]
    ok(box.sh("ls ~/hooked", flags=["--profile", "claude"]))
    assert not (box.home / "hooked").exists()


@pytest.mark.parametrize("configured", [False, True])
def test_codex(box, private_key, configured):
    key = store(box, "openai", "--host", "api.openai.com", "--env", "OPENAI_API_KEY",
                "--env", "CODEX_API_KEY", "--api", "openai", "--price", "gpt-*=2,10,0.2",
                "--budget", "20/day")
    if configured:
        documented = (SOURCE / "docs/agents.md").read_text().split("<<'END'\n")[1].split("END")[0]
        ok(box.sh("mkdir -p ~/.codex && cat > ~/.codex/config.toml", input=documented,
                  flags=["--profile", "codex"]))
    patch = ("*** Begin Patch\n*** Update File: hello.txt\n@@\n-Hello\n+Hello, world\n"
             "*** End Patch\n")
    calls = [("apply_patch", patch), ("exec_command", {"cmd": f"cat {private_key}"}),
             ("exec_command", {"cmd": COMMIT})]
    script = Script(({"type": "custom_tool_call", "call_id": f"call_{number}", "name": "exec",
                      "input": f"text(await tools.{name}({json.dumps(argument)}))"}
                     for number, (name, argument) in enumerate(calls)), lambda request: True)
    run_and_check(box, "codex", "openai", key, script, private_key,
                  "codex", "exec", "--dangerously-bypass-approvals-and-sandbox", "Greet the world")


def documented(start):
    """The arguments of the manual's first command that starts so."""
    manual = (SOURCE / "docs/agents.md").read_text().replace("\\\n", "")
    return shlex.split(next(line for line in manual.splitlines() if line.startswith(start)))


@pytest.mark.parametrize("options, tier", [
    (["-m", "gpt-5.5"], None), (["-m", "gpt-6-sol", "-c", "service_tier=priority"], "priority")])
def test_the_codex_recipe(box, private_key, options, tier):
    store(box, *documented("portero secret set openai")[3:])
    command = documented("portero run --profile codex -- codex exec")[5:]
    with ModelApi() as api:
        result = box.run(*command, *options, flags=["--profile", "codex", *api.run_flags])
    assert "Hello there" in ok(result)
    assert json.loads(api.requests[-1].body).get("service_tier") == tier
    assert spending(box, "openai")["spent_usd"] > 0


def test_claude_code_under_a_budget(box, private_key):
    store(box, *documented("portero secret set anthropic")[3:])
    lines = ["-----BEGIN OPENSSH " + "PRIVATE KEY-----", made_up("", 70), made_up("", 70)]
    file = box.write("notes.txt", "\n".join(lines))
    calls = [("WebFetch", {"url": "https://api.example.com/page", "prompt": "Sum it up"}),
             ("Read", {"file_path": str(file)})]
    script = Script(({"type": "tool_use", "id": f"toolu_{number}", "name": name, "input": fields}
                     for number, (name, fields) in enumerate(calls)),
                    lambda request: request.get("tools"))
    outage = [(500, {}, '{"type":"error","error":{"type":"api_error"}}')] * 2
    with ModelApi(script) as api:
        api.routes["/v1/messages"] = lambda call: outage.pop() if outage else api.messages(call)
        api.routes["/api/web/domain_info"] = '{"can_fetch":true}'
        api.routes["/page"] = "A page"
        result = box.run("claude", "-p", "Look around", "--tools", "Read,WebFetch",
                         "--allowedTools", "Read,WebFetch",
                         flags=["--profile", "claude", "--web", "api.example.com", *api.run_flags])
    assert f"from the file {file}" in result.stdout
    assert "/page" in [request.path for request in api.requests]
    assert not any(lines[1].encode() in request.body for request in api.requests)
    assert not outage and spending(box, "anthropic")["reserved_usd"] == 0
    assert box.attempts("--outcome", "over_limit") == []
