"""What agents, editors, shells and hook managers obey is read-only; ordinary files are not."""
import json

import pytest

from harness import ok

OBEYED = """
    .claude/scheduled_tasks.json .claude/workflows/a.js .claude/launch.json .claude/loop.md
    .claude/rules/a.md .claude/output-styles/a.md .claude/routines/a.md CLAUDE.local.md
    .agents/skills/a/SKILL.md .agents/plugins/marketplace.json AGENTS.override.md
    .codex/skills/a/SKILL.md .codex/hooks/a.sh .codex/agents/a.toml .codex/config.toml
    .gemini/commands/a.toml .gemini/policies/a.toml .gemini/sandbox.bashrc .gemini/system.md
    .opencode/plugins/a.js opencode.json .cursor/rules/a.mdc .cursor/cli.json .cursorrules
    .github/hooks/a.json .github/extensions/a/extension.mjs .github/mcp.json .github/lsp.json
    .kiro/hooks/a.json .windsurf/hooks.json .roo/mcp.json .aider.conf.yml
    .vscode/launch.json app.code-workspace .devcontainer/devcontainer.json .idea/workspace.xml
    .run/app.run.xml .zed/settings.json .nvim.lua .dir-locals.el .gdbinit
    .husky/pre-commit .githooks/pre-push lefthook.yml .lefthook-local.yaml .pre-commit-config.yaml
    .lintstagedrc.json .gitmodules .hg/hgrc mise.toml .mise.local.toml .envrc.local .ripgreprc
    packages/a/.idea/misc.xml packages/a/.agents/skills/b/SKILL.md
""".split()
ORDINARY = """
    src/main.c Makefile package.json pyproject.toml .npmrc .cargo/config.toml .gitignore
    .editorconfig README.md AGENTS.md CLAUDE.md .github/workflows/ci.yml .github/CODEOWNERS
    .claude/plans/a.md .claude/worktrees/w/src/a.c .claude/agent-memory/a/MEMORY.md
    .kiro/specs/a/tasks.md .vscode/extensions.json .envrc.example src/hooks/a.ts src/agents/a.py
    skills/a/SKILL.md idea/a.md .run/app.pid node_modules/a/.idea/misc.xml
""".split()
IN_A_HOME = """
    .config/nvim/init.lua .config/Code/User/settings.json .config/direnv/direnvrc
    .config/opencode/plugins/a.js .config/mise/config.toml .config/zed/settings.json
    .local/share/applications/a.desktop
""".split()
WRITE_EACH = 'for f; do mkdir -p "$(dirname "$f")"; echo new >"$f"; done 2>/dev/null; true'


def written(box, names, **options):
    """Those of the names that a program in a capsule can give new content."""
    ok(box.run("sh", "-c", WRITE_EACH, "sh", *names, **options))
    paths = {name: box.project / name for name in names}
    return [name for name, path in paths.items() if path.exists() and path.read_text() == "new\n"]


@pytest.mark.parametrize("present", [True, False])
def test_what_programs_obey_is_protected_and_ordinary_files_are_not(box, present):
    for name in (OBEYED + ORDINARY if present else []):
        box.write(name, "old\n")
    assert written(box, OBEYED + ORDINARY) == ORDINARY
    if present:
        assert ok(box.run("cat", *OBEYED)) == "old\n" * len(OBEYED)


def test_settings_in_a_granted_home_folder_are_protected(box):
    ordinary = [".config/app/a.conf", ".local/share/app/data"]
    paths = [box.write(f"~/{name}", "old\n") for name in IN_A_HOME + ordinary]
    flags = ["--write", box.home / ".config", "--write", box.home / ".local/share"]
    assert written(box, paths, flags=flags) == paths[len(IN_A_HOME):]


def test_a_scope_lifts_only_the_rule_on_what_it_names(box):
    names = [".idea/misc.xml", ".idea/workspace.xml", ".cursor/rules/a.mdc", ".cursor/mcp.json"]
    for name in names:
        box.write(name, "old\n")
    assert written(box, names, flags=["--write", names[0], "--write", ".cursor"]) == names[::2]


def test_an_agents_own_home_stays_writable(box):
    box.project = box.write("~/work/app/a.txt").parent
    grant = {"extends": "default", "home": "agent"}
    names = [box.home / name for name in OBEYED + IN_A_HOME]
    ok(box.run("sh", "-c", WRITE_EACH, "sh", *names, grant=grant))
    assert ok(box.run("cat", *names, grant=grant)) == "new\n" * len(names)
    assert not any(name.exists() for name in names)


def test_other_agents_credentials_are_hidden(box):
    def outcome(name):
        result = box.portero("check", "--json", "--profile", "default", "fs.read", name)
        return json.loads(result.stdout)["outcome"]

    for name in ".gemini/oauth_creds.json", ".local/share/opencode/auth.json":
        assert outcome(name) == "forbidden"
    assert outcome(".gemini/settings.json") == "allowed"
