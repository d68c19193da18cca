"""Settings that run no program reach the host's repository, and no others do."""
import shutil

import pytest

from git_kit import host, inside, repository  # noqa: F401
from harness import ok


def test_branches_and_remotes_can_be_set_up(box):
    host(box, "git clone -q --bare . ../remote.git; git remote add origin ../remote.git; "
              "git config core.fsmonitor false; git config alias.x '!true'")
    before = (box.project / ".git/config").read_text()
    script = """git checkout -qb topic; git push -qu origin topic; git branch -m better
git config user.name Other; git config alias.x '!true'
git remote add gone https://example.com/gone; git remote remove gone
git remote add up git@example.com:team/app.git; ! (echo >>.git/config) 2>/dev/null"""
    flags = ["--write", "../remote.git", "--web", "example.com"]
    result = box.run("sh", "-ec", script, flags=flags)
    assert ok(result) == "" and "1 refused" in result.stderr
    assert "now names the remote git@example.com:team/app.git" in result.stderr
    assert host(box, "git rev-parse --abbrev-ref better@{u}; git config user.name; git remote") == (
        "origin/topic\nOther\norigin\nup\n")
    assert not (box.project / ".git/config.lock").exists()
    assert any("settings were checked" in str(record) for record in box.records())
    ok(box.portero("undo", "--", ".git/config"))
    assert (box.project / ".git/config").read_text() == before


DRAFTS = [
    "[core]\nfsmonitor = ./x",
    "[core]\nfsmonitor",
    "[core] hooksPath = x",
    "[core]\nworktree = /",
    "[include]\npath = ../x",
    "[alias]\ny = -c core.pager=x log",
    '[submodule "s"]\nupdate = !x',
    '[submodule "s"]\nurl = ext::x',
    '[remote "a"]\nurl = ext::x',
    '[remote "a"]\nurl = helper://x',
    '[remote "a"]\nurl = ssh://-oProxyCommand=x/y',
    '[remote "origin"]\npushurl = ./planted',
    '[remote "a"]\nurl = ../project/planted',
    '[remote "a"]\nurl = /proc/self/cwd/planted',
    '[remote "origin"]\nuploadpack = x',
    '[branch "main"]\nremote = planted',
    "[remote.origin]\nurl = ./planted",
    "[user]\nname = x # \\\n[core]\npager = x",
    "[user]\nname = x\0\n",
    '[user "x\\\n"]\nname = x',
]


def test_a_program_that_poses_as_git_gets_no_further(box):
    host(box, "git remote add origin https://example.com/app; git config core.hooksPath kept")
    before = (box.project / ".git/config").read_text()
    drafts = [f"{before}{added}\n" for added in DRAFTS]
    drafts += [before.replace("hooksPath", "#"), before.replace("url", "#")]
    harmless = before + "[user]\nname = Other\n"
    for i, draft in enumerate([*drafts, harmless]):
        box.write(f"drafts/{i:02}", draft)
    box.write(".githooks/config", "")
    shutil.copy("/bin/mv", box.project / "git")
    script = """for d in drafts/*; do cp $d .git/config.lock
./git .git/config.lock .git/config 2>/dev/null && echo $d; done; true"""
    assert ok(box.sh(script)) == f"drafts/{len(drafts)}\n"
    assert (box.project / ".git/config").read_text() == harmless


def test_submodules_are_checked_out_and_their_hooks_hold(box):
    host(box, """git init -q ../inner; git -C ../inner commit -q --allow-empty -m inner
git init -q ../lib; cd ../lib; git submodule -q add ../inner
echo x >.envrc; git add -A; git commit -qm lib
cd ../project; git submodule -q add ../lib vendor/lib; git commit -qm sub
cd ..; git clone -q project clone""")
    options = {"cwd": box.root / "clone", "flags": ["--read", "../lib", "--read", "../inner"]}
    script = "git submodule -q update --init --recursive; git status --short; cat vendor/lib/.envrc"
    assert inside(box, script, **options) == "x\n"
    assert host(box, "git submodule status --recursive | cut -c1", cwd=options["cwd"]) == " \n \n"
    script = "cd vendor/lib; git config user.name Other && ! git config core.fsmonitor x"
    ok(box.sh(script, **options))


def test_a_linked_worktree_writes_the_shared_settings(box):
    host(box, "git worktree add -q ../linked")
    inside(box, "git branch -qu main", cwd=box.root / "linked")
    assert host(box, "git config branch.linked.merge") == "refs/heads/main\n"


@pytest.mark.parametrize(
    "make",
    [
        "cargo new -q demo",
        "mkdir demo; cd demo; npm init -y >/dev/null; npm exec --offline -c 'git init -q'; cd ..",
    ],
    ids=["cargo", "npm"],
)
def test_a_tool_makes_a_new_repository(box, make):
    shutil.rmtree(box.project / ".git")
    inside(box, f"{make}; cd demo; git add -A; git commit -qm new")
    assert host(box, "git -C demo log --format=%s") == "new\n"
