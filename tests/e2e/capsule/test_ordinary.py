"""Ordinary programs and toolchains work with no set-up."""
import pytest

from harness import MASK, SOURCE, notices, ok


def test_temporary_files_and_shared_memory(box):
    script = """
cat $(mktemp) - <<END
here
END
python3 -c '
import getpass, multiprocessing, socket
with multiprocessing.Manager() as manager, multiprocessing.Pool(2) as pool:
    print(manager.list(pool.map(abs, [-1]))[0], bool(getpass.getuser()),
          socket.gethostbyname("localhost"))'
"""
    assert ok(box.run("bash", "-c", script)) == "here\n1 True 127.0.0.1\n"


def test_a_python_venv(box):
    result = box.sh(
        "python3 -m venv --without-pip .env && .env/bin/python -c 'import sys; print(sys.prefix)'"
    )
    assert (ok(result), notices(result)) == (f"{box.project}/.env\n", "")


@pytest.mark.slow
def test_a_python_venv_with_pip(box):
    assert "pip" in ok(box.sh("python3 -m venv .venv && .venv/bin/pip list"))


@pytest.mark.slow
def test_portero_builds_in_a_capsule(box):
    ok(box.host("sh", "-c", f"tar -c -C {SOURCE} --exclude='./build*' --exclude=./.git . | tar -x"))
    result = box.run("make", "-j2", "CFLAGS=-O1")
    assert ok(result) and "refused" not in result.stderr
    ok(box.host(box.project / "build/bin/portero", "run", "--", "true"))


def program(box, name, text):
    path = box.write(name, f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_toolchains_in_the_home_work_without_their_credentials(box):
    folders = [
        program(box, "~/.nvm/versions/node/v1/bin/made-up-node", "echo node").parent,
        program(box, "~/.pyenv/shims/made-up-python", "exec ~/.pyenv/versions/3/bin/py").parent,
        program(
            box, "~/.cargo/bin/made-up-cargo", "mkdir ~/.cargo/registry; ~/.rustup/rustc"
        ).parent,
        box.write("~/bin/notes", "HIDDEN").parent,
    ]
    program(box, "~/.pyenv/versions/3/bin/py", "echo python")
    program(box, "~/.rustup/rustc", "echo rust")
    for name in ".cargo/credentials.toml", ".npmrc", ".pypirc", ".nvm/.npmrc":
        box.write(f"~/{name}", "HIDDEN")
    script = (
        "made-up-node; made-up-python; made-up-cargo; grep -rs HIDDEN ~; ! touch ~/.cargo/bin/x"
    )
    path = ":".join(map(str, folders)) + ":/usr/bin:/bin"
    assert ok(box.sh(script, env={"PATH": path})).split() == ["node", "python", "rust"]


def test_the_commands_own_installation_is_shown_read_only(box):
    package = "~/.local/lib/node_modules/tool"
    real = program(
        box,
        f"{package}/cli",
        'cat "$(dirname "$(realpath "$0")")/data"; ls -A ~/.local; ! touch "$0"',
    )
    box.write(f"{package}/data", "data\n")
    box.write("~/.local/share/notes")
    (box.home / ".local/bin").mkdir()
    (box.home / ".local/bin/tool").symlink_to(real)
    shown = ok(box.run("tool", env={"PATH": f"{box.home}/.local/bin:/usr/bin:/bin"}))
    assert shown.split() == ["data", "bin", "lib"]


def test_runtime_folders_are_read_only_and_guarded(box):
    program(box, "~/sdk/run", "echo ran")
    box.write("~/sdk/.env", "HIDDEN")
    grant = {"tools": [], "runtime": ["~/sdk"], "witness": "off"}
    script = "~/sdk/run; cat ~/sdk/.env && ! touch ~/sdk/x"
    assert ok(box.sh(script, grant=grant)) == "ran\n" + MASK


def test_a_named_home_persists_and_the_default_one_does_not(box):
    save = "mkdir -p ~/.claude; echo kept >~/.claude/t; mv ~/.claude/t ~/.claude/settings.json"
    for home, expected in ({}, ""), ({"home": "mine"}, "kept\n"):
        grant = {"extends": "default", **home}
        assert box.sh(save, grant=grant).stderr == ""
        assert box.sh("cat ~/.claude/settings.json", grant=grant).stdout == expected
    assert not box.sh("cat ~/.claude/*", grant={"extends": "default", "home": "other"}).stdout
    assert not (box.home / ".claude").exists()


def test_a_project_in_a_linked_home(box):
    box.write("~/code/app/a.txt", "text")
    (box.root / "link").symlink_to(box.home)
    box.env["HOME"] = str(box.root / "link")
    assert (
        ok(
            box.sh(
                f"cat a.txt {box.root}/link/code/app/a.txt; portero call fs.read ~/code/app/a.txt",
                flags=["-C", box.root / "link/code/app"],
            )
        )
        == "text" * 3
    )


def test_a_jail_leaves_the_agents_host_names_alone(box):
    tools = [
        {"name": "terminal.run", "allowlist": [["true"]]},
        {"name": "web.get", "allowlist": ["docs.example.com"]},
    ]
    ok(box.sh("portero call terminal.run true && grep docs.example.com /etc/hosts", grant=tools))
