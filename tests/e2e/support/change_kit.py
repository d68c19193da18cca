"""What the tests of change sets share."""
import json
import os
import stat

from harness import ok

STAGE = ["--stage"]
GIT = "git -c user.name=t -c user.email=t@example.com -c gc.auto=0"


def tree(root):
    """Every path below root, with its type, mode and contents or target."""
    found = {}
    for folder, folders, files in os.walk(root):
        for name in folders + files:
            path = os.path.join(folder, name)
            mode = os.lstat(path).st_mode
            held = os.readlink(path) if stat.S_ISLNK(mode) else None
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    held = file.read()
            found[os.path.relpath(path, root)] = (stat.filemode(mode), held)
    return found


def on_host(box, script, **options):
    return ok(box.host("sh", "-ec", script, **options))


def listed(box, *arguments):
    lines = ok(box.portero("changes", "--json", *arguments)).split("\n")
    return {row["path"]: row for row in (json.loads(line) for line in lines if line)}


def kinds(box, *arguments):
    return {path: row["change"] for path, row in listed(box, *arguments).items()}


def marked(box, field):
    return {path for path, row in listed(box).items() if row[field]}


def repository(box):
    on_host(box, "git init -q .; mkdir src; echo a >src/a; echo b >b; git add -A")
    on_host(box, f"{GIT} commit -qm 1")


def waiting(box):
    runs = [json.loads(line) for line in ok(box.portero("runs", "--json")).splitlines()]
    return [run for run in runs if run.get("stage") == "waiting"]
