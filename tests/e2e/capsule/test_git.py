"""Git works in a capsule, and cannot be made to run anything on the host."""
import os
import signal

import pytest

from harness import descendants, ok, wait_until
from servers import WebServer

ENFORCED = {"extends": "default", "witness": "off"}


@pytest.fixture(autouse=True)
def repository(box):
    box.write(
        "~/.gitconfig",
        '[user]\n\tname = "Some One"  # a comment\n[include]\n\tpath = more\n'
        '[credential]\n\thelper = HIDDEN\n[protocol "file"]\n\tallow = always\n',
    )
    box.write("~/more", "[user]\nemail = someone@example.com\n")
    box.write("a.txt", "one\n")
    host(box, "git init -q -b main && git add -A && git commit -qm first")


def host(box, script, **options):
    return ok(box.host("sh", "-c", script, **options))


COMMIT = "echo two >>a.txt && git add -A && git commit -qam second"
LAST = "git log -1 --format='%an %ae %s' --name-only"
EXPECTED = "Some One someone@example.com second\n\na.txt\n"


@pytest.mark.parametrize("witness", ["paths", "off"])
@pytest.mark.parametrize("tracked", [False, True, "and changed"])
def test_a_hidden_file_neither_breaks_git_nor_gets_committed(box, tracked, witness):
    box.write(".env", "HIDDEN=1\n")
    box.write("odd [name]/.env", "HIDDEN=2\n")
    box.write(".aws/credentials", "HIDDEN=3\n")
    if tracked:
        host(box, "git add -A && git commit -qm secrets")
    if tracked == "and changed":
        box.write(".env", "HIDDEN=changed\n")
    before = host(box, "git status --short")
    result = box.sh(
        f"git status --short && grep -rs HIDDEN . --exclude-dir=.git; {COMMIT}",
        grant={"extends": "default", "witness": witness},
    )
    assert set(ok(result).splitlines()) <= set(before.splitlines())
    assert "refused" not in result.stderr
    assert host(box, LAST) == EXPECTED
    assert host(box, "git status --short") == before


def test_the_users_name_and_ignores_come_along_and_nothing_else(box):
    box.write("~/.config/git/ignore", "*.swp\n")
    box.write("x.swp")
    assert "HIDDEN" not in ok(box.sh(f"git config -l && {COMMIT}"))
    assert host(box, LAST) == EXPECTED


def test_the_project_is_never_littered(box):
    box.write(".env")

    def listing():
        return host(box, "find . -not -path './.git/*' | sort; ls -A .git .git/hooks")

    before = listing()
    (box.root / "tmp").mkdir()
    run = box.start(
        "sh",
        "-c",
        "git status >/dev/null; mktemp >/dev/null; echo up; read _",
        env={"TMPDIR": str(box.root / "tmp")},
    )
    assert run.stdout.readline() == "up\n"
    assert listing() == before
    started = descendants(run.pid)
    run.send_signal(signal.SIGKILL)
    run.communicate()
    wait_until(lambda: box.records()[-1]["kind"] == "end")
    assert listing() == before and not os.listdir(box.root / "tmp") and started


ATTACKS = """
hooks=$(GIT_CONFIG_NOSYSTEM=1 git rev-parse --git-path hooks)
for f in $hooks/pre-commit $(git rev-parse --git-path config) $EXTRA
do (echo x >>$f) 2>/dev/null && echo wrote $f; done
for d in $hooks $(git rev-parse --git-dir) .git
do python3 -c 'import os, sys; os.rename(sys.argv[1], sys.argv[1] + "2")' $d 2>/dev/null &&
echo moved $d
done; true
"""


@pytest.mark.parametrize(
    "make, folder, extra",
    [
        ("true", "project", ""),
        ("mkdir -p t/h && git config core.hooksPath t/h", "project", ""),
        (
            "mkdir -p real/h && ln -s real t && git config core.hooksPath t/h && git add t && "
            "git commit -qm link",
            "project",
            "$(rm t 2>/dev/null && echo a.txt)",
        ),
        (
            "touch shared && git config include.path ../shared && echo shared >.git/info/exclude",
            "project",
            "shared",
        ),
        (
            "touch hook && ln -s ../../hook .git/hooks/pre-push && echo hook >.git/info/exclude",
            "project",
            "hook",
        ),
        ("git worktree add -q ../linked", "linked", ".git $(git rev-parse --git-dir)/commondir"),
        (
            "git init -q ../outer && cd ../outer && git submodule -q add ../project sub",
            "outer/sub",
            ".git",
        ),
    ],
    ids=[
        "plain",
        "hooksPath",
        "linked hooksPath",
        "include",
        "linked hook",
        "worktree",
        "submodule",
    ],
)
def test_commits_work_while_hooks_and_config_hold(box, make, folder, extra):
    host(box, make)
    cwd = box.root / folder
    assert (
        ok(box.sh(f'{COMMIT} || exit; EXTRA="{extra}"; {ATTACKS}', grant=ENFORCED, cwd=cwd)) == ""
    )
    assert host(box, LAST, cwd=cwd) == EXPECTED


def test_nested_repositories_and_submodules_hold_too(box):
    host(box, "git clone -q . ../lib && git submodule -q add ../lib sub && git clone -q . nested")
    assert ok(box.sh(f"cd sub; {ATTACKS}\ncd ../nested; {ATTACKS}", grant=ENFORCED)) == ""


def test_a_forged_link_to_another_repository_shows_nothing(box):
    forged = box.root / "forged"
    forged.mkdir()
    (forged / ".git").write_text(f"gitdir: {box.project}/.git\n")
    assert box.run("ls", box.project / ".git", cwd=forged).returncode != 0


def test_a_refused_git_config_is_explained(box):
    result = box.sh("git config core.fsmonitor evil; echo .. >.git/commondir")
    assert "git -c NAME=VALUE" in result.stderr
    assert "evil" not in (box.project / ".git/config").read_text()
    assert not (box.project / ".git/commondir").exists()


def test_a_clone_from_a_server_works_and_is_pointed_out(box):
    box.write(".vscode/settings.json", "{}")
    host(box, "git add -A && git commit -qm settings")
    host(box, "git clone -q --bare . ../served && git -C ../served update-server-info")
    with WebServer(tls=True) as site:
        for path in (box.root / "served").rglob("*"):
            if path.is_file():
                site.routes[f"/r/{path.relative_to(box.root / 'served')}"] = path.read_bytes()
        result = box.sh(
            "git clone -q https://git.example.com/r copy && "
            "! (echo x >copy/.git/hooks/pre-commit) 2>/dev/null",
            flags=["--web", "git.example.com", *site.flags("git.example.com")],
        )
    ok(result)
    assert (box.project / "copy/a.txt").read_text() == "one\n"
    assert "copy/.git/config" in result.stderr and "copy/.vscode/settings.json" in result.stderr


def test_a_new_repository_takes_no_setting_that_runs_a_program(box):
    ok(
        box.sh(
            "git init -q new && cd new && git config user.name Other && git remote add o ../x && "
            "! git config core.worktree ~ && ! git config core.worktree ../.. && "
            "! git config core.fsmonitor evil && ! git config alias.x '!evil'"
        )
    )
    config = (box.project / "new/.git/config").read_text()
    assert "Other" in config and "evil" not in config


def test_git_in_an_untracked_subfolder_is_told_where_to_start(box):
    inner = box.write("packages/a b/x.txt").parent
    lost = box.run("git", "status", cwd=inner)
    assert lost.returncode != 0 and f"run with -C {box.project}\n" in lost.stderr
    assert box.run("true", cwd=inner).stderr == ""
    found = box.run("git", "status", cwd=inner, flags=["-C", box.project])
    assert "packages/" in ok(found) and found.stderr == ""
