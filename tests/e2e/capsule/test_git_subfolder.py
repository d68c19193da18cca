"""A run that starts below the top of a repository."""
import pytest

from git_kit import host, inside, repository  # noqa: F401
from harness import ok


@pytest.mark.parametrize("top", ["project", "linked"])
def test_git_works_and_sees_only_what_it_tracks(box, top):
    box.write("packages/a b/x.txt", "x\n")
    box.write("packages/other/y.txt", "y\n")
    host(box, "git add -A; git commit -qm packages; git worktree add -q ../linked")
    for name in "notes.txt", "packages/other/dump.sql", "private/key":
        box.write(box.root / top / name, "HIDDEN\n")
    cwd = box.root / top / "packages/a b"

    script = """git status --short; echo z >z.txt; git add -A; git commit -qam second
git log -1 --format=%s"""
    assert inside(box, script, cwd=cwd) == "second\n"
    assert host(box, "git show --format= --name-only", cwd=cwd) == "packages/a b/z.txt\n"

    script = """cat ../other/y.txt; grep -rs HIDDEN ../..
for f in ../../a.txt ../new $(git rev-parse --git-common-dir)/hooks/pre-commit
do ! (echo x >$f) 2>/dev/null || echo wrote $f; done"""
    assert ok(box.sh(script, cwd=cwd, grant={"extends": "default", "witness": "off"})) == "y\n"


def test_the_index_cannot_be_made_to_show_more_in_the_next_run(box):
    cwd = box.write("sub/x.txt").parent
    host(box, "git add -A; git commit -qm sub")
    for name in "notes.txt", "private/HIDDEN", "a.txt":
        box.write(name, "HIDDEN\n")
    inside(box, """blob=$(git hash-object -w /dev/null)
for f in notes.txt private/HIDDEN
do git update-index --add --cacheinfo 100644,$blob,$f; done""", cwd=cwd)
    shown = box.sh("cat ../notes.txt ../a.txt ../private/*; ls ../private; git diff",
                   cwd=cwd).stdout
    assert "HIDDEN" not in shown and shown.startswith("#")


def test_a_grant_of_its_own_gets_no_repository(box):
    cwd = box.write("sub/x.txt").parent
    host(box, "git add -A; git commit -qm sub")
    own = [{"name": "fs.read", "scope": ["."]}]
    assert ok(box.run("ls", "-A", "..", cwd=cwd, grant=own)) == "sub\n"


def test_a_checkout_that_reaches_outside_is_explained(box):
    cwd = box.write("sub/x.txt").parent
    host(box, "git add -A; git commit -qm sub; git branch old")
    host(box, "echo two >a.txt; git commit -qam two")
    said = box.run("git", "checkout", "-q", "old", cwd=cwd).stderr
    assert "run with -C and the top" in said and (box.project / "a.txt").read_text() == "two\n"


def test_knowing_when_a_file_was_made_does_not_show_it(box):
    """Its folder, which is shown, often has the same time."""
    cwd = box.write("sub/x.txt").parent
    host(box, "git add -A; git commit -qm sub; echo HIDDEN >notes.txt; git add notes.txt")
    assert ok(box.run("cat", "../notes.txt", cwd=cwd)) == "HIDDEN\n"
    index = bytearray((box.project / ".git/index").read_bytes())
    end_of_size = index.index(b"notes.txt") - 2 - 20  # the flags and the hash follow it
    index[end_of_size - 1] += 1
    (box.project / ".git/index").write_bytes(index)
    assert "HIDDEN" not in box.run("cat", "../notes.txt", cwd=cwd).stdout
