"""The closing summary: only what is true, what matters first, and no advice that does harm."""
import json

import pytest

from harness import ok
from servers import StreamServer, echo

OWN_SERVERS = """
import os, socket
for family, address in [(socket.AF_UNIX, os.path.abspath("own.sock")),
                        (socket.AF_INET, ("127.0.0.1", %d))]:
    with socket.create_server(address, family=family):
        socket.socket(family).connect(address)
os.unlink("own.sock")
"""


@pytest.mark.parametrize("witness", ["paths", "all"])
def test_calls_that_succeed_are_no_refusals(box, witness):
    box.write("~/.claude/settings.json")
    box.write("~/.config/tool/old/file")
    make = "import os, pathlib, sys; pathlib.Path(sys.argv[1]).mkdir(parents=True)"
    with StreamServer(echo) as server:
        result = box.sh('python3 -c "$MAKE" ~/.claude/backups && touch ~/.claude/backups/f && '
                        'python3 -c "$MAKE" ~/.config/tool/old/new && python3 -c "$OWN"',
                        grant={"extends": "default", "env": ["MAKE", "OWN"], "witness": witness},
                        env={"MAKE": make, "OWN": OWN_SERVERS % server.port})
    assert result.returncode == 0 and "refused" not in result.stderr
    assert all(a["tool"] == "fs.read" and a["probe"] for a in box.attempts("--refused"))
    assert "nothing to add" in box.portero("suggest").stderr
    assert "1 refused" in box.sh("mkdir ~/.config/tool/new").stderr


def test_probes_that_fail_outside_too_are_left_out(box):
    assert "refused" not in box.sh("touch /_tmp_1_a; mkdir /var/cache /var/cache/fontconfig").stderr
    assert "1 refused" in box.sh("touch /other").stderr


def test_a_port_that_only_the_host_serves_is_a_refusal(box):
    with StreamServer(echo) as server:
        result = box.run("bash", "-c", f": >/dev/tcp/127.0.0.1/{server.port}")
    assert f"net.connect localhost:{server.port}, by bash" in result.stderr
    assert f"run with --connect localhost:{server.port}" in result.stderr
    assert box.attempts("--tool", "net.connect")[0]["outcome"] == "not_granted"


def test_what_the_user_needs_comes_first(box):
    for number in range(30):
        box.write(f"~/notes/{number}")
    box.write("~/data/needed.csv")
    box.write("~/.ssh/id")
    result = box.sh("exec 3>&2 2>&-; cat ~/notes/* $(seq -f ~/notes/%g 0 29) ~/.ssh/id; "
                    "curl -s https://statsig.anthropic.com/ https://example.com/[1-9]; "
                    "cat ~/data/needed.csv 2>&3")
    shown = [line for line in result.stderr.splitlines() if line[:2] == "  " and line[2] != " "]
    for line, part in zip(shown, ["needed.csv", "example.com", ".ssh/id", "notes/0"], strict=False):
        assert part in line, result.stderr
    assert len(shown) == 6 and "statsig" not in result.stderr + ok(box.portero("suggest"))


@pytest.mark.parametrize("script, path", [
    ("#!/bin/sh\n. $HOME/.tool/start.sh", "~/.tool/start.sh"),
    ("#!/bin/sh\ncd $HOME/.tool 2>&- || { echo \"$HOME/.tool: not found\" >&2; exit 1; }",
     "~/.tool"),
    ("#!/usr/bin/python3\nopen('./link')", "~/.tool/start.sh"),
    ("#!/usr/bin/python3\nimport os\ntry: open(os.environ['HOME'] + '/.tool/start.sh')\n"
     "except OSError: exit('cannot load start.sh')", "~/.tool/start.sh"),
    ("#!{home}/.tool/start.sh", "~/.tool/start.sh")])
def test_a_program_that_does_not_start_is_blamed_on_the_right_path(box, script, path):
    box.write("~/.tool/start.sh", "#!/bin/sh\n").chmod(0o755)
    box.write("~/.profile")
    (box.project / "link").symlink_to(box.home / ".tool/start.sh")
    box.write("tool", script.replace("{home}", str(box.home)) + "\n").chmod(0o755)
    failed = box.sh("sh -lc true; ./tool")
    assert failed.returncode and f"run with --read {path}\n" in failed.stderr
    assert ".profile" not in failed.stderr
    assert box.run("./tool", flags=["--read", path]).returncode == 0


def test_an_ordinary_failure_is_blamed_on_nothing(box):
    box.write("~/.profile")
    assert "portero:" not in box.sh("sh -lc true; cat ./absent /usr/absent ~/absent").stderr


def test_what_was_written_beside_the_scopes_is_said_to_be_gone(box):
    project = box.write("~/project/a").parent
    box.write("~/.gitconfig", "[user]\nname = Test\nemail = test@example.com\n")
    ok(box.host("sh", "-c", "git init -q && git add a && git commit -qm a", cwd=project))
    script = ("git worktree add -q ../wt && echo x > ../wt/f && mkdir -p ~/.cache/x ~/.local/bin "
              "&& touch ~/.cache/x/y /tmp/z ~/.lesshst ~/gone ~/.local/bin/tool && rm ~/gone")
    result = box.sh(script, cwd=project)
    assert result.returncode == 0 and "thrown away: ~/wt, ~/.local/bin\n" in result.stderr
    kept = box.sh("echo x > ~/notes", grant={"extends": "default", "home": "kept"})
    assert "only in the capsule's own home: ~/notes\n" in kept.stderr


def test_suggest_leaves_out_the_settings_of_agents_and_shells(box):
    names = [".claude/skills/a", ".codex/config.toml", ".gemini/settings.json", ".zshrc", ".bashrc",
             ".config/fish/config.fish", ".config/opencode/a", ".profile", ".gitconfig", "data/a"]
    paths = " ".join(str(box.write(f"~/{name}")) for name in names)
    box.sh(f"for f in {paths}; do cat $f; echo | portero call fs.write $f; done")
    suggested = box.portero("suggest")
    tools = json.loads(ok(suggested))["tools"]
    scopes = {path for entry in tools for path in entry.get("scope", [])}
    assert scopes == {".", "~/data/a"} and "own settings" in suggested.stderr
