"""A capsule cannot choose where the host's git fetches from or pushes to."""
import shutil

from git_kit import host, inside, repository  # noqa: F401
from harness import ok

ORIGIN = "git remote add origin https://example.com/app"


def settings(box):
    return (box.project / ".git/config").read_text()


def accepted(box, additions, **options):
    """Those of the additions that reach the settings. Each is tried after the one before."""
    for i, added in enumerate(additions):
        box.write(f"drafts/{i:02}", added.format(root=box.root) + "\n")
    shutil.copy("/bin/mv", box.project / "git")
    script = """for d in drafts/*; do cat .git/config $d >.git/config.lock
./git .git/config.lock .git/config 2>/dev/null && echo ${d#*/}; done; true"""
    return [additions[int(number)] for number in ok(box.sh(script, **options)).split()]


def test_a_remote_is_no_option_and_no_folder_of_the_work_tree(box):
    host(box, ORIGIN)
    good = ['[remote "ab"]\nurl = https://example.com/b', '[branch "x"]\nremote = ab']
    bad = [
        '[remote "--dry-run"]\nurl = https://example.com/b',
        '[remote "folder"]\nprune = true',
        '[branch "main"]\nremote = a\\b',
        '[branch "main"]\nremote = ab\f',
        '[branch "main"]\nremote = ab\v',
        '[remote " c"]\nurl = https://example.com/b\n[branch "main"]\nremote = "" c',
    ]
    assert accepted(box, good + bad) == good


def test_a_remote_stays_while_a_branch_names_it(box):
    host(box, ORIGIN)
    script = """git remote add up https://example.com/b; git config branch.main.remote up
if git config --remove-section remote.up; then echo removed; fi; git remote remove up; git remote"""
    assert ok(box.run("sh", "-ec", script)) == "origin\n"


def test_the_users_remotes_keep_their_addresses(box):
    host(box, ORIGIN + "; git remote set-url --push origin none")
    before = settings(box)
    script = """git remote set-url origin https://example.com/b
git remote set-url --add origin https://example.com/b; git config --unset remote.origin.pushurl"""
    box.sh(script)
    assert settings(box) == before
    inside(box, "git remote add up https://example.com/b; git remote set-url up example.com:c")


def test_a_new_host_must_be_granted(box):
    host(box, ORIGIN)
    good = [
        '[remote "a"]\nurl = git@example.com:team/app.git',
        '[remote "b"]\nurl = https://granted.example.com/app',
        '[submodule "s"]\nurl = ssh://git@granted.example.com/app',
    ]
    bad = [
        '[remote "c"]\nurl = https://other.example.com/app',
        '[remote "c"]\nurl = https://example.com@other.example.com/app',
        '[remote "c"]\nurl = https://other.example.com#@example.com/app',
        '[remote "c"]\nurl = "https://other.example.com#@example.com/app"',
        '[remote "c"]\nurl = https://example.com:8443/app',
        '[remote "c"]\nurl = example.com:a@[other.example.com]:app',
        '[remote "c"]\nurl = ssh://example.com/a%40%5bother.example.com%5d/app',
        '[branch "main"]\npushRemote = other.example.com:app',
        '[submodule "t"]\nurl = https://other.example.com/app',
        "[commit]\ngpgSign = false",
    ]
    assert accepted(box, bad + good, flags=["--web", "granted.example.com"]) == good
    result = box.run("git", "remote", "add", "c", "https://other.example.com/app")
    assert result.returncode != 0 and "run with --web other.example.com" in result.stderr


def test_a_folder_must_be_granted_and_named_in_full(box):
    host(box, "git init -q --bare ../shown.git; git init -q --bare ../other.git")
    good = ['[remote "a"]\nurl = {root}/shown.git',
            '[submodule "s"]\nurl = file://{root}/shown.git']
    bad = ['[remote "b"]\nurl = {root}/other.git', '[submodule "t"]\nurl = {root}/other.git']
    assert accepted(box, good + bad, flags=["--read", "../shown.git"]) == good

    host(box, "git worktree add -q ../linked")
    assert box.run("git", "remote", "add", "c", "./folder", cwd=box.root / "linked").returncode
    assert "folder" not in settings(box)
