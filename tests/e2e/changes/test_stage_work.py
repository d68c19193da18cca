"""Ordinary work in a stage does not notice it."""
import os

import pytest

import staging
from harness import ok
from staging import FILES, GIT, STAGE, changes, tree

staged = staging.staged


def test_git(staged):
    for name in "src/deep/a", "src/b", ".env":
        staged.write(name, f"{name}\n")
    ok(staged.host("sh", "-ec", f"""git init -qb main; git add .; {GIT} commit -qm one
        git checkout -qb side; echo x >.mcp.json; git add .; {GIT} commit -qm side
        git checkout -q main"""))
    before = tree(staged.project)
    done = staged.sh(f"""set -e; git mv src lib; {GIT} commit -qam moved
        git checkout -q side; {GIT} rebase -q main; git gc -q --prune=now; git fsck --no-progress
        git status --short; git log --format=%s; git ls-files; git show HEAD:.env | wc -c""",
                     flags=STAGE)
    assert ok(done).split() == "side moved one .env .mcp.json lib/b lib/deep/a 5".split()
    assert tree(staged.project) == before


RENAMES = """
import ctypes, os, portero
def exchange(a, b):
    assert ctypes.CDLL(None).renameat2(-100, a, -100, b, 2) == 0
os.rename("a", "moved")
os.rename("b", "empty")
exchange(b"c", b"d")
folder = portero.acquire("fs.write", ".")
os.rename("e", "f", src_dir_fd=folder, dst_dir_fd=folder)
for top, _, names in sorted(os.walk(".")):
    print(top, oct(os.stat(top).st_mode & 0o777), *(open(f"{top}/{n}").read() for n in names))
"""


@pytest.mark.parametrize("witness", ["paths", "off"])
def test_the_hosts_folders_can_be_renamed(box, witness):
    for name in "a/closed/deep/x", "b/x", "c/x", "d/x", "e/x":
        box.write(name, name[0])
    (box.project / "empty").mkdir()
    (box.project / "a/closed").chmod(0o555)
    grant = {"tools": FILES, "witness": witness}
    in_stage = ok(box.python(RENAMES, grant=grant, flags=STAGE))
    assert (witness == "off") == (box.attempts("--tool", "fs.read") == [])
    assert in_stage == ok(box.python(RENAMES, grant=grant))


def test_one_folder_renamed_from_several_threads_loses_nothing(box):
    for number in range(300):
        box.write(f"many/{number}")
    done = box.python("""import os, concurrent.futures as futures
with futures.ThreadPoolExecutor(6) as pool:
    tries = [pool.submit(os.rename, "many", "moved") for _ in range(6)]
print(sum(not each.exception() for each in tries), os.listdir(), len(os.listdir("moved")))""",
                      flags=STAGE)
    assert ok(done) == "1 ['moved'] 300\n"


def test_of_several_threads_that_rename_a_folder_one_succeeds(box):
    for number in range(150):
        box.write(f"{number}/file")
    done = box.python("""import os, concurrent.futures as futures
with futures.ThreadPoolExecutor(6) as pool:
    for number in range(150):
        tries = [pool.submit(os.rename, str(number), f"moved{number}") for _ in range(6)]
        print(sum(not each.exception() for each in tries), *os.listdir(f"moved{number}"))""",
                      flags=STAGE)
    assert ok(done) == "1 file\n" * 150


def test_hard_links_stay_one_file(box):
    os.link(box.write("a", "host\n"), box.project / "b")
    assert ok(box.sh("echo more >>a; ln b c; echo last >>c; cat b", flags=STAGE)) == (
        "host\nmore\nlast\n")
    assert changes(box) == {"a": "modified", "b": "modified", "c": "added"}


def test_watch_mode_sees_changes(staged):
    staged.write("src/a", "host")
    done = staged.python("""import ctypes, os, struct
libc = ctypes.CDLL(None)
watcher = libc.inotify_init()
libc.inotify_add_watch(watcher, b"src", 8)  # IN_CLOSE_WRITE
for command in "echo 1 >>src/a", "echo 2 | portero call fs.write src/b":
    os.system(command)
    print(os.read(watcher, 99)[struct.calcsize("iIII"):].rstrip(b"\\0").decode())""", flags=STAGE)
    assert ok(done) == "a\nb\n"


def test_a_venv(box):
    done = box.sh("python3 -m venv --without-pip .venv && .venv/bin/python -c 'print(7)'",
                  flags=STAGE)
    assert (ok(done), tree(box.project)) == ("7\n", {})


@pytest.mark.slow
def test_npm_replaces_a_package_that_the_host_installed(staged):
    staged.write("package.json", "{}")
    for version in "1", "2":
        staged.write(f"v{version}/package.json", f'{{"name": "left", "version": "{version}.0.0"}}')
        staged.write(f"v{version}/index.js", f"console.log({version})")
    install = "npm install --offline --silent --no-audit --install-links ./v"
    ok(staged.host("sh", "-c", install + "1"))
    before = tree(staged.project)
    assert ok(staged.sh(install + "2 && node -e 'require(\"left\")'", flags=STAGE)) == "2\n"
    assert tree(staged.project) == before
