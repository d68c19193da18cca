"""A user with git settings and a repository, for the tests of git."""
import pytest

from harness import ok

LFS = """[filter "lfs"]
clean = git-lfs clean -- %f
smudge = git-lfs smudge -- %f
process = git-lfs filter-process
required = true
"""


def host(box, script, **options):
    return ok(box.host("sh", "-ec", script, **options))


def inside(box, script, **options):
    """Runs a script that must succeed with nothing refused, and returns its output."""
    result = box.run("sh", "-ec", script, **options)
    assert "refused" not in result.stderr, result.stderr
    return ok(result)


def add_settings(box, text):
    with open(box.home / ".gitconfig", "a") as settings:
        settings.write(text)


@pytest.fixture(autouse=True)
def repository(box):
    add_settings(
        box,
        "[user]\nname = Some One\nemail = someone@example.com\n[init]\ndefaultBranch = main\n"
        '[protocol "file"]\nallow = always\n',
    )
    box.write("a.txt", "one\n")
    host(box, "git init -q && git add -A && git commit -qm first")
