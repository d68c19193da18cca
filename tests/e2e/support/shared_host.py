"""A daemon in a scratch folder, and users who exist only as numbers."""
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import BUILD, TIMEOUT, Box, descendants, name_of

SERVICE, APPROVERS, AUDITORS, STAFF = 62000, 62100, 62101, 62102
FILES = [{"name": "fs.read", "scope": ["."]}, {"name": "fs.write", "scope": ["."]}]


def install(folder):
    """A copy of the build that is root's, and that everyone can reach."""
    for part in ("bin", "libexec", "lib", "share"):
        shutil.copytree(BUILD / part, folder / part, symlinks=True)
    subprocess.run(["chmod", "-R", "a+rX,go-w", folder], check=True)
    return folder / "bin" / "portero"


class User(Box):
    """A Box whose commands run under another uid, with --system."""

    def __init__(self, host, uid, groups=()):
        root = host.root / f"user-{uid}"
        root.mkdir(mode=0o700)
        super().__init__(root)
        self.uid, self.groups, self.program = uid, list(groups), host.program
        self.env["PORTERO_SYSTEM_SOCKET"] = str(host.socket)
        self.own()

    def own(self):
        for path in [self.root, *self.root.rglob("*")]:
            os.lchown(path, self.uid, self.uid)

    def write(self, name, content=""):
        path = super().write(name, content)
        self.own()
        return path

    def _options(self, options):
        ids = {"user": self.uid, "group": self.uid, "extra_groups": self.groups}
        return super()._options({**ids, **options})

    def _run_arguments(self, command, grant, flags):
        profile = [] if "--profile" in flags else ["--profile", "work"]
        arguments = super()._run_arguments(command, grant, [*profile, *flags])
        self.own()
        return arguments

    def portero(self, command, *arguments, **options):
        return self.host(self.program, command, "--system", *arguments, **options)

    def start(self, *command, grant=None, flags=(), **options):
        arguments = self._run_arguments(command, grant, ["--system", *flags])
        return self.spawn(self.program, *arguments, stdin=subprocess.PIPE, **options)

    def started(self, script="cat", **options):
        """A run whose shell is up, and the run's id."""
        agent = self.start("sh", "-c", f"echo $PORTERO_RUN; {script}", **options)
        run = agent.stdout.readline().strip()
        assert run, agent.communicate()
        return agent, run

    def runs(self):
        return [json.loads(line) for line in self.portero("runs", "--json").stdout.splitlines()]


class Host:
    def __init__(self, box, program):
        self.box, self.root, self.program = box, box.root, program
        self.root.chmod(0o755)
        self.socket, self.state = self.root / "run" / "daemon.sock", self.root / "service"
        self.profiles, self.config = self.root / "profiles", self.root / "daemon.json"
        self.profiles.mkdir()
        self.profiles.chmod(0o755)
        self.daemon = None
        self.profile("work", FILES)
        self.ana, self.ben = User(self, 62001, [STAFF]), User(self, 62002, [STAFF])
        self.approver = User(self, 62003, [STAFF, APPROVERS])
        self.auditor = User(self, 62004, [AUDITORS])
        self.admin = User(self, 0)

    def profile(self, name, tools, **keys):
        path = self.profiles / f"{name}.json"
        path.write_text(json.dumps({"agent": name, "groups": [str(STAFF)], "tools": tools, **keys}))
        path.chmod(0o644)
        return path

    def configure(self, **settings):
        self.config.write_text(json.dumps({
            "socket": str(self.socket), "state": str(self.state), "profiles": str(self.profiles),
            "account": SERVICE, "approvers": APPROVERS, "auditors": str(AUDITORS), **settings}))
        self.config.chmod(0o644)
        return [self.program, "daemon", "--config", self.config]

    def start(self, etc=None, **settings):
        """`etc` has texts that the daemon alone sees in place of files in /etc."""
        self.stop()
        script = ""
        for name, text in (etc or {}).items():
            (self.root / name).write_text(text)
            script += f"mount --bind {self.root / name} /etc/{name} && "
        wrapper = ["unshare", "--mount", "sh", "-c", script + 'exec "$@"', "sh"] if etc else []
        self.daemon = self.box.spawn(*wrapper, *self.configure(**settings))
        assert self.daemon.stdout.readline().startswith("Listening"), self.daemon.communicate()
        return self

    def stop(self):
        """Returns what the daemon logged."""
        daemon, self.daemon = self.daemon, None
        if not daemon:
            return ""
        daemon.terminate()
        logged = daemon.communicate(timeout=TIMEOUT)[1]
        assert daemon.returncode == 0, logged
        return logged

    def close(self):
        for user in (self.ana, self.ben, self.approver, self.auditor, self.admin):
            user.close()
        logged = self.stop()
        assert all(line.startswith("portero: refused") for line in logged.splitlines()), logged


@pytest.fixture(scope="module")
def program():
    with tempfile.TemporaryDirectory(prefix="portero-prefix-", dir="/var/tmp") as folder:
        yield install(Path(folder))


@pytest.fixture
def host(box, program):
    made = Host(box, program)
    yield made
    made.close()


def refused(result, words, status=None):
    assert result.returncode == status if status else result.returncode != 0, result
    assert words in result.stderr, result.stderr


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.split() for name, value in (line.split(":", 1) for line in lines)}


def process(host, role):
    [pid] = [pid for pid in descendants(host.daemon.pid)
             if name_of(pid) == f"portero-{role}"[:15]
             and status_of(pid)["State"][0] != "Z"]
    return pid


def sessions(host):
    children = Path(f"/proc/{host.daemon.pid}/task/{host.daemon.pid}/children")
    return [int(pid) for pid in children.read_text().split()]
