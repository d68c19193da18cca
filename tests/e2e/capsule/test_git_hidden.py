"""A hidden file reads as a comment, which git never stores."""
import pytest

from git_kit import host, inside, repository  # noqa: F401
from harness import MASK, ok


def test_a_hidden_file_reads_as_one_comment_and_the_refusal_is_recorded(box):
    box.write(".env", "KEY=HIDDEN\n")
    result = box.sh(". ./.env && cat .env && node -e 'fs.readFileSync(\".env\")' && ! echo x >.env")
    assert ok(result) == MASK and "forbidden: fs.read .env" in result.stderr
    assert box.run("portero", "call", "fs.read", ".env").returncode == 77


@pytest.mark.parametrize("length", [2, 9, 5000])
def test_a_tracked_one_is_a_comment_of_any_length(box, length):
    box.write(".env", "K" * length)
    host(box, "git add -A; git commit -qm secret")
    text = ok(box.sh("git status --short; cat .env"))
    assert text.startswith("#") and len(text.splitlines()) == 1 and "K" not in text
    assert "hidden" in text or length < 7


@pytest.mark.parametrize(
    "script",
    [
        "git add -f sub/.env",
        "git stash -a",
        "cd sub; git init -q; git add -f .env",
        "git add sub/tracked/.env",
    ],
)
def test_git_never_stores_the_comment(box, script):
    box.write("sub/.env", "KEY=HIDDEN\n")
    box.write("sub/tracked/.env", "KEY=HIDDEN and long enough for the whole comment\n")
    box.write("sub/tracked/.gitattributes", ".env filter=own\n")
    host(box, "git config filter.own.clean cat; git add sub/tracked; git commit -qm secret")
    assert box.sh(script).returncode != 0
    stored = "for r in . sub; do git -C $r cat-file --batch-all-objects --batch; done"
    assert "is hidden" not in host(box, stored)


@pytest.mark.parametrize(
    "index", ["--index-version 2", "--index-version 4", "--assume-unchanged a.txt"]
)
def test_stash_works_beside_a_tracked_edited_one(box, index):
    box.write(".env.local", "KEY=old\n")
    box.write("b.txt", "one\n")
    host(box, f"git add -A; git commit -qm secret; git update-index {index}")
    box.write(".env.local", "KEY=HIDDEN, and longer\n")
    box.write("b.txt", "two\n")
    assert inside(box, "git stash -q; cat b.txt; git stash pop -q; cat b.txt") == "one\ntwo\n"
    assert host(box, "git status --short") == " M .env.local\n M b.txt\n"
    assert (box.project / ".env.local").read_text() == "KEY=HIDDEN, and longer\n"


def test_vendored_packages_keep_their_fixtures(box):
    box.write("~/m/go.mod", "module example.com/m\n")
    box.write("~/m/m.go", "package m\n")
    box.write("go.mod", "module app\nrequire example.com/m v1.0.0\n"
                        f"replace example.com/m => {box.home}/m@v1.0.0\n")
    box.write("main.go", 'package main\nimport _ "example.com/m"\nfunc main() {}\n')
    for name in ".env", ".envrc", ".pre-commit-config.yaml":
        box.write(f"~/m/{name}", "fixture\n")
    (box.home / "m").rename(box.home / "m@v1.0.0")
    script = "GOPROXY=off go mod vendor; cat vendor/example.com/m/.env"
    for _ in range(2):
        assert inside(box, script, flags=["--read", box.home]) == "fixture\n"

    own = {"extends": "default", "deny": [".env"]}
    assert "fixture" not in box.sh("cat vendor/example.com/m/.env", grant=own).stdout
    for name in ".git/config", ".claude/skills/s":
        path = f"vendor/example.com/m/{name}"
        box.sh(f"mkdir -p $(dirname {path}); echo x >{path}")
        assert not (box.project / path).exists()


def test_switching_and_resetting_leave_a_tracked_one_as_it_is(box):
    box.write(".env", "KEY=main\n")
    host(box, "git add -A; git commit -qm secret; git checkout -qb other; echo KEY=another >.env; "
              "echo two >a.txt; git commit -qam other; git checkout -q main")
    box.write(".env", "KEY=HIDDEN\n")
    script = """git reset -q --hard; git checkout -q other; cat a.txt; git status --short
git checkout -q main"""
    result = box.run("sh", "-ec", script)
    assert ok(result) == "two\n" and ".env is hidden, so it stays as it was" in result.stderr
    assert (box.project / ".env").read_text() == "KEY=HIDDEN\n"
    assert host(box, "git status --short") == " M .env\n"
