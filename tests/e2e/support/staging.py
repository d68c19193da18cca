"""What the tests of staged runs share."""
import json
import os
import stat

import pytest

from harness import ok

STAGE = ["--stage"]
FILES = [{"name": "fs.read", "scope": ["."]}, {"name": "fs.write", "scope": ["."]}]
GIT = "git -c user.name=Ana -c user.email=ana@example.com"


@pytest.fixture(params=["overlay", "copy"])
def staged(box, request):
    """A box whose stages are overlays, and one whose stages are copies."""
    box.env["PORTERO_STAGE"] = box.kind = request.param
    return box


def tree(root):
    """Every path below root, with its mode and its contents or target."""
    found = {}
    for path in root.rglob("*"):
        mode = path.lstat().st_mode
        found[str(path.relative_to(root))] = (
            mode, path.read_bytes() if stat.S_ISREG(mode) else
            os.readlink(path) if stat.S_ISLNK(mode) else None)
    return found


def rows(box):
    return [json.loads(line) for line in ok(box.portero("changes", "--json")).splitlines()]


def changes(box):
    return {row["path"]: row["change"] for row in rows(box)}


def marked(box, mark):
    """The paths of the last run that are `guarded`, or in `conflict`."""
    return {row["path"] for row in rows(box) if row[mark]}


def kind_of_stage(box):
    [layer] = box.state.glob("changes/*/layers/0")
    return "copy" if (layer / "copy").exists() else "overlay"


def paused(box, before, after="", **options):
    """A staged run that has done `before`, and does `after` once it is sent a line."""
    options.setdefault("flags", STAGE)
    agent = box.start("sh", "-c", f"{before}\necho paused; read _\n{after}", **options)
    assert agent.stdout.readline() == "paused\n", agent.communicate()
    return agent


def go_on(agent):
    out, errors = agent.communicate("\n")
    assert agent.returncode == 0, out + errors
    return out
