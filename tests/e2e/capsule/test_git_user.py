"""The user's own git settings come along, are named, or stop git before it does harm."""
import pytest

from git_kit import LFS, add_settings, host, inside, repository  # noqa: F401
from harness import ok

ENFORCED = {"extends": "default", "witness": "off"}


def test_preferences_come_along_and_credentials_do_not(box):
    add_settings(
        box,
        "[rebase]\nautoSquash\n[merge]\nconflictStyle = diff3\n[alias]\nst = status --short\n"
        'up = "!curl -H HIDDEN"\n[http]\nextraHeader = HIDDEN\n[github]\ntoken = HIDDEN\n'
        '[url "https://HIDDEN@example.com/"]\ninsteadOf = https://example.com/\n'
        '[url "https://git.example.com/"]\ninsteadOf = ex:\n[filter "x"]\nclean = tool HIDDEN\n',
    )
    listed = inside(box, "git st; git config -l")
    assert "HIDDEN" not in listed
    assert {
        "rebase.autosquash=true",
        "merge.conflictstyle=diff3",
        "url.https://git.example.com/.insteadof=ex:",
    } <= set(listed.splitlines())


@pytest.mark.parametrize("attributes", [".gitattributes", "~/.config/git/attributes"])
def test_lfs_commits_a_pointer(box, attributes):
    add_settings(box, LFS)
    box.write(attributes, "*.bin filter=lfs diff=lfs merge=lfs -text\n")
    box.write("b.bin", "large\n")
    script = "git add -A; git commit -qm large; rm b.bin; git checkout -q b.bin; cat b.bin"
    assert inside(box, script) == "large\n"
    assert host(box, "git cat-file blob HEAD:b.bin").startswith("version https://git-lfs")


def test_a_repositorys_own_hooks_still_run_beside_lfs(box):
    add_settings(box, LFS)
    box.write(".git/hooks/pre-commit", "#!/bin/sh\necho ran >ran\n").chmod(0o755)
    assert inside(box, "git commit -q --allow-empty -m x; cat ran") == "ran\n"


@pytest.mark.parametrize("key", ["clean", "process"])
def test_another_filter_stops_git_and_names_the_way_on(box, key):
    add_settings(box, f'[filter "upper"]\n{key} = tr a-z A-Z\n')
    box.write(".gitattributes", "*.up filter=upper\n")
    box.write("x.up", "text\n")
    stopped = box.sh("git add x.up")
    assert stopped.returncode != 0 and "--read ~/.gitconfig" in stopped.stderr
    assert host(box, "git ls-files") == "a.txt\n"
    if key == "clean":
        script = "git add x.up; git cat-file blob :x.up"
        assert inside(box, script, flags=["--read", "~/.gitconfig"]) == "TEXT\n"


@pytest.mark.parametrize(
    "setup",
    [
        "mv ~/.gitconfig dots/git; ln -s $PWD/dots/git ~/.gitconfig",
        "touch dots/git; git config --global include.path $PWD/dots/git",
        "touch dots/git; git config --global includeIf.gitdir:/elsewhere/.path $PWD/dots/git",
        "touch dots/git; mkdir ~/.config; ln -s $PWD/dots ~/.config/git; ln -s git dots/config",
        "touch dots/git; rm -rf .git; git config --global core.hooksPath $PWD/dots",
    ],
    ids=["link", "include", "include for another repository", "linked folder", "hooks"],
)
def test_global_settings_that_lie_in_the_project_are_read_only(box, setup):
    host(box, f"mkdir dots; {setup}")
    script = "echo x >plain && ! (echo x >>dots/git) && ! mv dots other"
    ok(box.sh(script, grant=ENFORCED))


def test_git_config_global_takes_the_place_of_the_usual_files(box):
    other = box.write("~/other", "[user]\nname = Other\n")
    script = "git config user.name; ! git config user.email"
    assert inside(box, script, env={"GIT_CONFIG_GLOBAL": str(other)}) == "Other\n"


def test_signing_and_hooks_that_stay_outside_are_named(box):
    box.write("~/hooks/pre-commit", "#!/bin/sh\necho checked >&2\n").chmod(0o755)
    add_settings(box, "[commit]\ngpgSign\n[core]\nhooksPath = ~/hooks\n")
    commit = "git", "commit", "-q", "--allow-empty", "-m", "x"
    said = box.run(*commit).stderr
    assert "commit.gpgsign" in said and "core.hooksPath" in said and "--read ~/hooks" in said
    said = box.run(*commit, flags=["--read", "~/hooks"]).stderr
    assert "checked" in said and "core.hooksPath" not in said
    assert box.run("true").stderr == "" and host(box, "git rev-list --count HEAD") == "3\n"
