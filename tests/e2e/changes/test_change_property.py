"""Any sequence of file operations: staged and applied, it leaves what it leaves directly; and
undone, either way, it leaves the tree as it was. PORTERO_SEED picks the long form's first seed."""
import os
import random
import shutil
import subprocess

import pytest

from change_kit import tree
from harness import ok

# Chooses among what exists, so that two runs from one tree and one seed do the same. It prints
# what it did and how that ended.
AGENT = r'''
import os, random, stat, sys
chance = random.Random(sys.argv[1])
NAMES = ["a", "b", "c", "d e", "a.b", "-", "\n", "ñ", os.fsdecode(b"\xff")]

def existing(kind=lambda mode: True):
    found = sorted(os.path.join(folder, name) for folder, folders, files in os.walk(".")
                   for name in folders + files)
    return [path for path in found if kind(os.lstat(path).st_mode)]

def some(kind=lambda mode: True):
    return chance.choice(existing(kind) or ["./no/such"])

def file():
    return some(stat.S_ISREG)

def place():
    return os.path.join(chance.choice([".", *existing(stat.S_ISDIR)]), chance.choice(NAMES))

def write(path, how, offset=0):
    with open(path, how, opener=lambda p, f: os.open(p, f | os.O_NOFOLLOW, 0o644)) as opened:
        opened.seek(offset)
        opened.write(chance.randbytes(chance.choice([0, 1, 1, 50, 70000])))

def remove(path):
    for below in reversed(existing()):
        if (below + "/").startswith(path + "/"):
            (os.rmdir if stat.S_ISDIR(os.lstat(below).st_mode) else os.unlink)(below)

def remake(path):
    remove(path)
    os.mkdir(path)

def rename(old, new):
    """Between two names of one file it does nothing, but an overlay may take them for two files."""
    linked = [path for path in existing(lambda mode: not stat.S_ISDIR(mode))
              if os.lstat(path).st_nlink > 1]
    if old not in linked or new not in linked:
        os.rename(old, new)

def save(path):
    write(path + "~", "wb")
    os.replace(path + "~", path)

OPERATIONS = [
    *[lambda: (write, place(), "wb")] * 4, *[lambda: (os.mkdir, place())] * 3,
    *[lambda: (rename, some(), place())] * 3,
    lambda: (write, file(), "ab"), lambda: (write, file(), "r+b", chance.choice([0, 200000])),
    lambda: (os.truncate, file(), chance.randrange(9)), lambda: (save, file()),
    lambda: (os.symlink, chance.choice([*NAMES, "..", "/nowhere"]), place()),
    lambda: (os.unlink, some()), lambda: (os.rmdir, some(stat.S_ISDIR)),
    lambda: (remove, some(stat.S_ISDIR)), lambda: (remake, some(stat.S_ISDIR)),
    lambda: (os.chmod, file(), chance.choice([0o400, 0o600, 0o755, 0o664])),
    lambda: (os.chmod, some(stat.S_ISDIR), chance.choice([0o700, 0o755, 0o755, 0o555])),
    lambda: (os.utime, file(), (1, 1)),
]
# A stage parts names that were linked on the host, so the first tree has no hard link.
if not sys.argv[1].startswith("start"):
    OPERATIONS.append(lambda: (os.link, file(), place()))
for _ in range(int(sys.argv[2])):
    operation, *arguments = chance.choice(OPERATIONS)()
    try:
        operation(*arguments)
        print(ascii((operation.__name__, arguments)))
    except OSError:
        print(ascii((operation.__name__, arguments)), "fails")
'''


def check(box, seed):
    count = random.Random(seed).choice([3, 15, 60])
    ok(box.host("/usr/bin/python3", "-c", AGENT, f"start {seed}", "70"))
    start = tree(box.project)

    def work(*flags):
        kind = {"PORTERO_STAGE": "copy"} if seed % 3 == 2 else {}
        return ok(box.python(AGENT, str(seed), str(count), flags=flags, env=kind))

    did = work()
    direct = tree(box.project)
    ok(box.portero("undo"))
    assert tree(box.project) == start, f"seed {seed}: direct, undone\n{did}"

    for staged, expected in zip(work("--stage").splitlines(), did.splitlines()):
        assert staged == expected, f"seed {seed}: the stage behaves differently\n{did}"
    assert tree(box.project) == start, f"seed {seed}: the stage wrote to the host\n{did}"
    if direct != start:
        ok(box.portero("apply"))
        assert tree(box.project) == direct, f"seed {seed}: staged, applied\n{did}"
        ok(box.portero("undo"))
        assert tree(box.project) == start, f"seed {seed}: applied, undone\n{did}"


@pytest.mark.parametrize("seed", range(6))
def test_a_few_sequences(box, seed):
    check(box, seed)


@pytest.mark.slow
def test_many_sequences(box):
    first = int(os.environ.get("PORTERO_SEED", "100"))
    for seed in range(first, first + int(os.environ.get("PORTERO_SEEDS", "1000"))):
        check(box, seed)
        subprocess.run(["chmod", "-R", "u+rwX", box.project], check=True)
        shutil.rmtree(box.project)
        box.project.mkdir()
