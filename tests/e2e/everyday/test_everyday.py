"""Each job of jobs.txt runs outside, in a direct capsule and in a staged one, from one project.
Its status, its output and the tree that it leaves must be the same, and nothing may be refused."""
import fnmatch
import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import BUILD, ok
from servers import WebServer, free_port

pytestmark = pytest.mark.user_only

IDENTITY = "[user]\nname = Ana\nemail = ana@example.com\n[init]\ndefaultBranch = main\n"
REPOSITORY = """git init -q; mkdir src; echo one > a.txt; echo 'int two;' > src/two.c
printf '#include <stdio.h>\\nint main(void) { puts("one"); }\\n' > src/one.c
git add -A; git commit -qm first; git switch -qc other
echo 'int other;' > src/two.c; git commit -qam other; git switch -q main"""
# Git's own bookkeeping holds times and inode numbers. What it means shows in the jobs' output.
VARY = ["*.git/index", "*.git/modules/*/index"]
SKIP = ["*.git/objects/pack/*", "*.git/objects/info/*", "*.git/lfs/tmp*", "*.git/lfs/cache*"]
BROWSER_FLAGS = ("--no-sandbox --disable-gpu --disable-quic --no-first-run --disable-sync "
                 "--disable-background-networking --disable-component-update")


@dataclass
class Job:
    name: str
    words: list
    setup: str = ""
    script: str = ""

    def values(self, key):
        return [word.partition("=")[2] for word in self.words if word.startswith(key + "=")]


def read_jobs():
    jobs = []
    for line in Path(__file__).with_name("jobs.txt").read_text().splitlines(keepends=True):
        if line.startswith("== "):
            family, name, *words = line.split()[1:]
            jobs.append(Job(f"{family}-{name}", words, f"{REPOSITORY}\n" * ("repo" in words)))
        elif line.startswith("> "):
            jobs[-1].setup += line[2:]
        elif jobs:
            jobs[-1].script += line
    return jobs


def packages():
    wheel, tarball = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.py", "print('tiny')\n")
        archive.writestr("tiny-1.dist-info/METADATA",
                         "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    with tarfile.open(fileobj=tarball, mode="w:gz") as archive:
        for name, text in {"package.json": b'{"name": "tiny", "version": "1.0.0"}',
                           "index.js": b"module.exports = 7;"}.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))
    return {"/tiny.tgz": tarball.getvalue(), "/tiny-1-py3-none-any.whl": wheel.getvalue(),
            "/wheels": (200, {"Content-Type": "text/html"},
                        '<a href="/tiny-1-py3-none-any.whl">a</a>')}


@pytest.fixture
def site(box):
    def upload_pack(exchange):
        """Git's smart protocol, in its version 0."""
        advertises = exchange.method == "GET"
        answer = subprocess.run(
            ["git", "upload-pack", "--stateless-rpc", *["--advertise-refs"] * advertises, served],
            input=exchange.body, stdout=subprocess.PIPE, check=True, env=box.env).stdout
        kind = "advertisement" if advertises else "result"
        return (200, {"Content-Type": f"application/x-git-upload-pack-{kind}"},
                b"001e# service=git-upload-pack\n0000" * advertises + answer)

    served = box.root / "served"
    served.mkdir()
    with WebServer() as server:
        server.routes = {"/hello": "hello there\n", "/repo.git/info/refs": upload_pack,
                         "/repo.git/git-upload-pack": upload_pack, **packages()}
        yield server


def tree(top, job):
    def matches(name, patterns):
        return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)

    found = {}
    for folder, folders, files in os.walk(top):
        for path in (Path(folder, name) for name in folders + files):
            name = str(path.relative_to(top))
            content = (os.readlink(path) if path.is_symlink()
                       else None if path.is_dir() or matches(name, VARY + job.values("vary"))
                       else hashlib.sha256(path.read_bytes()).hexdigest())
            if not matches(name, SKIP + job.values("skip")):
                found[name] = (oct(path.lstat().st_mode), content)
    return found


def apply_all(box, cwd):
    """As a person who has looked at the guarded paths, and names them."""
    changes = [json.loads(line)
               for line in ok(box.portero("changes", "--json", cwd=cwd)).splitlines()]
    waiting = [change for change in changes if not change["applied"]]
    if waiting:
        paths = [change["path"] for change in waiting]
        ok(box.portero("apply", "--", box.project, *paths, cwd=cwd))


@pytest.mark.parametrize("job", [
    pytest.param(job, id=job.name, marks=[pytest.mark.slow] * ("large" in job.words))
    for job in read_jobs()])
def test_a_job_is_the_same_outside_in_a_capsule_and_in_a_stage(box, site, job):
    passed = {"GIT_AUTHOR_DATE": "@1700000000 +0000", "GIT_COMMITTER_DATE": "@1700000000 +0000",
              "SITE": site.url, "PORT": str(free_port()), "BROWSER_FLAGS": BROWSER_FLAGS,
              "npm_config_update_notifier": "false", "npm_config_registry": site.url,
              "PIP_DISABLE_PIP_VERSION_CHECK": "1", "GOPROXY": "off"}
    box.env.update(passed)
    if "large" in job.words:
        box.env["PATH"] += f":{BUILD}/everyday/node_modules/.bin:{(BUILD / 'conda').resolve()}/bin"
    flags = [word for name in passed for word in ("--env", name)]
    box.write("~/.gitconfig", IDENTITY)
    if "web" in job.words:
        flags += ["--web", site.authority]
        ok(box.host("bash", "-ec", REPOSITORY, cwd=box.root / "served"))
    ok(box.host("bash", "-ec", job.setup))
    for folder in box.project, box.home:
        shutil.copytree(folder, f"{folder}.first", symlinks=True)
    cwd = box.project.joinpath(*job.values("in"))

    results = {}
    for mode in "outside", "direct", "staged":
        command = "bash", "-ec", job.script
        result = (box.host(*command, cwd=cwd) if mode == "outside" else
                  box.run(*command, flags=[*flags, *["--stage"] * (mode == "staged")], cwd=cwd))
        assert result.returncode == 0, f"{mode}: {result.stdout}{result.stderr}"
        if mode == "staged":
            assert tree(box.project, job) == tree(f"{box.project}.first", job), "before the apply"
            apply_all(box, cwd)
        results[mode] = result.stdout, tree(box.project, job)
        for folder in box.project, box.home:
            shutil.rmtree(folder)
            shutil.copytree(f"{folder}.first", folder, symlinks=True)

    outside, files = results.pop("outside")
    for mode, (out, left) in results.items():
        assert out == outside, mode
        assert sorted(left.items() ^ files.items()) == [], mode
    refused = {(attempt["tool"], attempt["target"], attempt.get("exe"))
               for attempt in box.attempts("--refused") if not attempt.get("probe")}
    assert {each for each in refused if Path(each[1]).name not in job.values("hidden")} == set()
