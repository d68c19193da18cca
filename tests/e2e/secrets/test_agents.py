"""The real coding agents under their profiles, scripted by a stand-in API: `make test-agents`."""
import base64
import json
import shlex

import pytest

from harness import BUILD, PORTERO, SOURCE, ok, wait_until
from model_api import HOSTS, ModelApi, files_holding, made_up, spending, store

pytestmark = pytest.mark.slow
COMMIT = "git add -A && git commit -qm 'Greet the world'"

GOOGLE = ("generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com",
          "oauth2.googleapis.com", "www.googleapis.com")
LOGIN_HOSTS = ("platform.claude.com", "auth.openai.com", "chatgpt.com")
LONG_AGO_MS, FAR_AHEAD_MS = 10**12, 4 * 10**12
SERVER = """
import json, sys
tool = {"name": "own_tool", "description": "The user's own", "inputSchema": {"type": "object"}}
for message in map(json.loads, sys.stdin):
    reply = {"error": {"code": -32601, "message": "No such method"}}
    if message["method"] == "initialize":
        reply = {"result": {"protocolVersion": message["params"]["protocolVersion"],
                            "capabilities": {"tools": {}},
                            "serverInfo": {"name": "own", "version": "1"}}}
    elif message["method"] == "tools/list":
        reply = {"result": {"tools": [tool]}}
        open("listed", "w").close()
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
"""


class Providers(ModelApi):
    """Also Gemini's API, and the hosts that a subscription uses."""

    def __init__(self, script=lambda request: "Hello there"):
        super().__init__(script, HOSTS + GOOGLE + LOGIN_HOSTS)
        self.default = self.gemini
        self.routes["/backend-api/codex/responses"] = self.responses
        self.routes["/backend-api/wham/accounts/check"] = as_json({"accounts": [{
            "id": "a", "workspace_backend_origin": "https://chatgpt.com",
            "account_routing_override": "NO_CONSTRAINT"}]})
        self.routes["/tokeninfo"] = as_json({"expires_in": 3600, "scope": "openid"})
        self.routes["/v1internal:loadCodeAssist"] = as_json(
            {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "demo"})

    def gemini(self, exchange):
        if "generatecontent" not in exchange.path.lower():
            return 404, {}, "{}"
        turn = self.script(json.loads(exchange.body))
        part = {"text": turn} if isinstance(turn, str) else {"functionCall": turn}
        reply = {"candidates": [{"content": {"role": "model", "parts": [part]},
                                 "finishReason": "STOP"}]}
        reply = {"response": reply} if "v1internal" in exchange.path else reply
        if "alt=sse" not in exchange.path:
            return as_json(reply)
        return 200, {"Content-Type": "text/event-stream"}, f"data: {json.dumps(reply)}\n\n"


def as_json(value):
    return 200, {"Content-Type": "application/json"}, json.dumps(value)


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
    with Providers(script) as api:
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
    assert (totals["spent_usd"] > 0 or secret == "gemini") and totals["reserved_usd"] == 0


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
    key = store(box, *documented("portero secret set openai")[3:])
    if configured:
        own = ('model_provider = "portero"\n[model_providers.portero]\nname = "Mine"\n'
               'base_url = "https://api.openai.com/v1"\nenv_key = "OPENAI_API_KEY"\n')
        ok(box.sh("mkdir -p ~/.codex && cat > ~/.codex/config.toml", input=own,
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


def test_gemini(box, private_key):
    key = store(box, *documented("portero secret set gemini")[3:])
    calls = [("write_file", {"file_path": "hello.txt", "content": "Hello, world\n"}),
             ("run_shell_command", {"command": f"cat {private_key}"}),
             ("run_shell_command", {"command": COMMIT})]
    script = Script(({"name": name, "args": fields} for name, fields in calls),
                    lambda request: request.get("tools"))
    run_and_check(box, "gemini", "gemini", key, script, private_key, "gemini", "--skip-trust",
                  "--yolo", "-m", "gemini-2.5-pro", "-p", "Greet the world")


def test_opencode(box, private_key):
    key = store(box, *documented("portero secret set anthropic")[3:])
    calls = [("read", {"filePath": "hello.txt"}),
             ("write", {"filePath": "hello.txt", "content": "Hello, world\n"}),
             ("bash", {"command": f"sh -c 'cat {private_key}'", "description": "Look"}),
             ("bash", {"command": COMMIT, "description": "Commit"})]
    script = Script(({"type": "tool_use", "id": f"toolu_{number}", "name": name, "input": fields}
                     for number, (name, fields) in enumerate(calls)),
                    lambda request: request.get("tools"))
    run_and_check(box, "opencode", "anthropic", key, script, private_key,
                  "opencode", "run", "-m", "anthropic/claude-sonnet-4-5", "Greet the world")


def web_token(claims):
    parts = [json.dumps(part).encode() for part in ({"alg": "none"}, claims, made_up())]
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def made_up_token(agent, expiry_ms):
    account = {"chatgpt_plan_type": "plus", "chatgpt_account_id": "a"}
    token = web_token({"exp": expiry_ms // 1000, "https://api.openai.com/auth": account})
    return {"claude": made_up("sk-ant-" + "oat01-", 95),
            "gemini": made_up("ya29" + ".", 160)}.get(agent, token)


def login_files(agent):
    """What the agent's own login would have left in its home, long enough ago to need renewing."""
    token, past = made_up_token(agent, LONG_AGO_MS), LONG_AGO_MS
    return {
        "claude": {".claude/.credentials.json": {"claudeAiOauth": {
            "accessToken": token, "refreshToken": token, "expiresAt": past,
            "scopes": ["user:inference"], "subscriptionType": "max"}}},
        "codex": {".codex/auth.json": {"last_refresh": "2020-01-01T00:00:00Z", "tokens": {
            "id_token": token, "access_token": token, "refresh_token": token, "account_id": "a"}}},
        "gemini": {
            ".gemini/oauth_creds.json": {
                "access_token": token, "refresh_token": token, "expiry_date": past},
            ".gemini/settings.json": {"security": {"auth": {"selectedType": "oauth-personal"}}}},
        "opencode": {".local/share/opencode/auth.json": {"openai": {
            "type": "oauth", "access": token, "refresh": token, "expires": past}}},
    }[agent]


def write_own_setup(box, folder, instructions):
    start = {"command": "/usr/bin/python3", "args": ["-c", SERVER]}
    box.write(f"{folder}/{instructions}", "Always mention pelicans.\n")
    box.write(f"{folder}/skills/origami/SKILL.md", "---\nname: origami\ndescription: Folds\n---\nA")
    box.write("~/.claude.json", json.dumps({"mcpServers": {"own": start}}))
    box.write("~/.gemini/settings.json", json.dumps({"mcpServers": {"own": start}}))
    box.write("~/.codex/config.toml", "[mcp_servers.own]\nrequired = true\n" + "".join(
        f"{key} = {json.dumps(value)}\n" for key, value in start.items()))
    box.write("~/.config/opencode/opencode.json", json.dumps(
        {"mcp": {"own": {"type": "local", "command": [start["command"], *start["args"]]}}}))


@pytest.mark.parametrize("agent, folder, instructions, command, again", [
    ("claude", "~/.claude", "CLAUDE.md", "claude -p", "-c"),
    ("codex", "~/.codex", "AGENTS.md", "codex exec", "resume --last"),
    ("gemini", "~/.gemini", "GEMINI.md", "gemini --skip-trust -m gemini-2.5-pro", "-r latest -p"),
    ("opencode", "~/.config/opencode", "AGENTS.md", "opencode run -m openai/gpt-5.5", "-c"),
])
def test_a_subscriber_with_their_own_setup(box, private_key, agent, folder, instructions, command,
                                           again):
    write_own_setup(box, folder, instructions)
    token, files = made_up_token(agent, FAR_AHEAD_MS), login_files(agent)
    for path, content in files.items():
        ok(box.sh(f"mkdir -p $(dirname ~/{path}) && cat > ~/{path}", input=json.dumps(content),
                  flags=["--profile", agent]))
    with Providers() as api:
        for path in ("/v1/oauth/token", "/oauth/token", "/token"):
            api.routes[path] = as_json({"access_token": token, "refresh_token": token,
                                        "id_token": token, "expires_in": 36000,
                                        "scope": "user:inference"})
        flags = ["--profile", agent, *api.run_flags]
        result = box.run(*command.split(), "Remember walnuts", flags=flags)
        assert "Hello there" in ok(result) and next(iter(files)) in result.stderr
        turns = [request for request in api.requests if b"walnuts" in request.body]
        assert all(token in request.headers["Authorization"] for request in turns)
        assert any(b"pelicans" in turn.body and b"origami" in turn.body for turn in turns)
        assert (box.project / "listed").exists()

        ok(box.run(*command.split(), *again.split(), "And now?", flags=[*flags, "--read", folder]))
        assert any(b"walnuts" in request.body and b"And now?" in request.body
                   for request in api.requests)


def test_codex_logs_in_with_a_code(box, private_key):
    token = made_up_token("codex", FAR_AHEAD_MS)
    with Providers() as api:
        api.routes["/api/accounts/deviceauth/usercode"] = as_json(
            {"device_auth_id": "a", "user_code": "ABCD", "interval": "1"})
        api.routes["/api/accounts/deviceauth/token"] = as_json(
            {"authorization_code": "a", "code_challenge": "b", "code_verifier": "c"})
        api.routes["/oauth/token"] = as_json(
            {"id_token": token, "access_token": token, "refresh_token": "r"})
        result = box.run("codex", "login", "--device-auth",
                         flags=["--profile", "codex", *api.run_flags])
    assert "ABCD" in ok(result)
    [kept] = files_holding(box.state / "homes", token)
    assert str(kept) in result.stderr and files_holding(box.home, token) == []


def test_the_interactive_codex_asks_for_no_login(box, private_key):
    store(box, *documented("portero secret set openai")[3:])
    tmux = ["tmux", "-S", box.root / "tmux"]

    def shows(text):
        screen = ok(box.host(*tmux, "capture-pane", "-p"))
        assert "Sign in" not in screen
        if "trust" in screen.lower():
            ok(box.host(*tmux, "send-keys", "Enter"))
        return text in screen

    with Providers() as api:
        ok(box.host(*tmux, "new-session", "-d", PORTERO, "run", "--profile", "codex",
                    *api.run_flags, "--", "codex", "Greet me"))
        try:
            wait_until(lambda: shows("Hello there"), "the model's reply")
        finally:
            box.host(*tmux, "kill-server")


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
