"""Git finishes when a protected path differs between branches. The host's waits for `apply`."""
import json

import pytest

from git_kit import host, inside, repository  # noqa: F401
from harness import ok


def branches(box, path, here, there):
    """`path` holds `here` on main and `there` on other; None is absent."""
    for text, then in (here, "git checkout -qb other"), (there, "git checkout -q main"):
        (box.project / path).unlink(missing_ok=True)
        if text is not None:
            box.write(path, text)
        host(box, f"echo '{then}' >>z.txt; git add -A; git commit -qm step; {then}")
    host(box, "echo own >own.txt; git add -A; git commit -qm own")


def on_host(box, path):
    return (box.project / path).read_text() if (box.project / path).exists() else None


def waiting(box):
    changes = map(json.loads, ok(box.portero("changes", "--json")).splitlines())
    return [c["path"] for c in changes if c["guarded"] and not c["path"].startswith(".git/")]


@pytest.mark.parametrize("path", [".vscode/settings.json", ".claude/skills/s/a.md", ".mcp.json"])
@pytest.mark.parametrize("here, there", [("old", "newer"), (None, "newer"), ("old", None)])
def test_git_finishes_and_the_change_waits(box, path, here, there):
    branches(box, path, here, there)
    inside(box, "git checkout -q other; git checkout -q main")
    assert waiting(box) == [] and host(box, "git status --short") == ""

    result = box.run("sh", "-ec", "git rebase -q other; git status --short")
    unseen = here is None and path == ".mcp.json"
    assert ok(result) == (f" D {path}\n" if unseen else "")
    assert "portero apply" in result.stderr and "refused" not in result.stderr
    assert on_host(box, path) == here and path in waiting(box)
    ok(box.portero("apply"))
    assert on_host(box, path) == here
    ok(box.portero("apply", "--", *waiting(box)))
    assert on_host(box, path) == there and host(box, "git status --short") == ""


def test_a_new_folder_that_cannot_be_shown_is_named_and_waits(box):
    branches(box, ".husky/sub/hook", None, "new")
    result = box.run("git", "checkout", "-q", "other")
    assert ok(result) == "" and ".husky, which a direct run cannot show" in result.stderr
    ok(box.portero("apply", "--", ".husky/sub/hook"))
    assert on_host(box, ".husky/sub/hook") == "new"


def test_a_staged_run_needs_no_copies(box):
    branches(box, ".mcp.json", None, "new")
    box.write(".env", "HIDDEN")
    script = "git rebase -q other; git branch -qu other; git status --short; cat .mcp.json"
    assert inside(box, script, flags=["--stage"]) == "new" and on_host(box, ".mcp.json") is None


def test_only_git_changes_the_copy_and_discard_drops_it(box):
    branches(box, ".claude/skills/s", "old", "newer")
    script = "git checkout -q other && ! (echo x >.claude/skills/s) && cat .claude/skills/s"
    assert ok(box.sh(script)) == "newer"
    ok(box.portero("discard"))
    assert waiting(box) == [] and on_host(box, ".claude/skills/s") == "old"


def test_a_new_name_joins_a_changed_one_in_its_folder(box):
    box.write(".vscode/settings.json", "old")
    host(box, """git add -A; git commit -qm one; git checkout -qb other; cd .vscode
echo new >settings.json; echo tasks >tasks.json; chmod +x tasks.json
git add -A; git commit -qm two; git checkout -q main""")
    assert inside(box, "git checkout -q other; git status --short; cat .vscode/*") == "new\ntasks\n"
    ok(box.portero("apply", "--", *waiting(box)))
    assert host(box, "git status --short") == ""


@pytest.mark.parametrize("made", ["before", "inside"])
def test_a_worktree_with_protected_files_is_removed(box, made):
    branches(box, ".vscode/settings.json", "old", "newer")
    box.write(".claude/skills/s/SKILL.md", "skill")
    host(box, "git add -A; git commit -qm skill")
    add = "git worktree add -q wt"
    if made == "before":
        host(box, add)
    script = f"{add if made == 'inside' else ':'}; git worktree remove wt; git worktree list"
    assert len(inside(box, script).splitlines()) == 1
    if made == "before":
        assert on_host(box, "wt/.vscode/settings.json") == "old"
        changes = map(json.loads, ok(box.portero("changes", "--json")).splitlines())
        folders = "wt/.claude/skills", "wt/.claude/skills/s"
        ok(box.portero("apply", "--", *[change["path"] for change in changes], *folders))
        ok(box.portero("apply"))  # the other folders
    assert not (box.project / "wt").exists()
    assert len(host(box, "git worktree list").splitlines()) == 1


def test_the_first_submodule_needs_a_stage_and_the_run_says_so(box):
    host(box, "git clone -q . ../lib")
    script, flags = "git submodule -q add ../lib one", ["--read", "../lib"]
    refused = box.sh(script, flags=flags)
    assert refused.returncode and "`portero undo`, and run with --stage" in refused.stderr
    ok(box.portero("undo"))
    assert host(box, "git status --short") == ""
    ok(box.sh(script, flags=[*flags, "--stage"]))


def test_a_submodule_is_added_beside_another(box):
    host(box, "git clone -q . ../lib; git submodule -q add ../lib one; git commit -qm one")
    script = "git submodule -q add ../lib two; git commit -qm two; git status --short"
    assert inside(box, script, flags=["--read", "../lib"]) == ""
    assert "two" in host(box, "git show HEAD:.gitmodules")
    assert "two" not in on_host(box, ".gitmodules")
