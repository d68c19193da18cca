"""Drives the built `portero` the way a user would, inside a scratch folder."""
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("PORTERO_BUILD", SOURCE / "build"))
PORTERO = str(BUILD / "bin" / "portero")
VERIFIER = BUILD / "verifier" / "portero-verify"
TIMEOUT = 120  # only ends a hung test; no test asserts on speed
MASK = "# This file is hidden by Portero.\n"  # what a hidden file reads as
TEXT = {"encoding": "utf-8", "errors": "surrogateescape"}


def wait_until(condition, what="the condition"):
    """Polls until condition() is true, and returns its value."""
    deadline = time.monotonic() + TIMEOUT / 2
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def ok(result):
    """The stdout of a command that must have succeeded."""
    assert result.returncode == 0, f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
    return result.stdout


def notices(result):
    """The stderr of a run, without the lines that sum up its changes."""
    summary = r"^portero: (\d+ changes? .*|cannot be restored:|the list of changes .*)\n(  .*\n)*"
    return re.sub(summary, "", result.stderr, flags=re.MULTILINE)


def descendants(pid):
    """The pids of every process below one that a test started."""
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except (FileNotFoundError, ProcessLookupError):
        return []
    return [found for child in children for found in [int(child), *descendants(child)]]


def name_of(pid):
    """The first 15 bytes of a process's name, or "" once it is gone."""
    try:
        return Path(f"/proc/{pid}/comm").read_text().strip()
    except (FileNotFoundError, ProcessLookupError):
        return ""


class Box:
    def __init__(self, root):
        self.root = root
        self.home = root / "home"
        self.state = root / "state"
        self.project = root / "project"
        self.home.mkdir()
        self.project.mkdir()
        self.env = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "HOME": str(self.home),
            "PORTERO_HOME": str(self.state),
            "LANG": "C.UTF-8",
        }
        self._started = []
        self._grants = 0

    def write(self, name, content=""):
        """Makes a file: relative to the project, or to the home when it starts with ~/."""
        name = str(name)
        path = self.home / name[2:] if name.startswith("~/") else self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def grant_file(self, grant):
        """Saves a grant outside the project. A list stands for {"tools": LIST}."""
        if isinstance(grant, list):
            grant = {"agent": "test", "tools": grant}
        self._grants += 1
        path = self.root / f"grant-{self._grants}.json"
        path.write_text(json.dumps(grant, indent=1))
        return path

    def _options(self, options):
        env = {**self.env, **options.pop("env", {})}
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        text = {} if options.pop("binary", False) else TEXT
        return {"cwd": self.project, "env": env, **pipes, **text, **options}

    def _run_arguments(self, command, grant, flags):
        chosen = [] if grant is None else ["--grant", self.grant_file(grant)]
        return ["run", *chosen, *flags, "--", *command]

    def host(self, *argv, **options):
        """Runs any program on the host, with the scratch environment."""
        return subprocess.run(argv, timeout=TIMEOUT, check=False, **self._options(options))

    def portero(self, *arguments, **options):
        return self.host(PORTERO, *arguments, **options)

    def run(self, *command, grant=None, flags=(), **options):
        """`portero run`, to its end."""
        return self.portero(*self._run_arguments(command, grant, flags), **options)

    def sh(self, script, **options):
        return self.run("sh", "-c", script, **options)

    def python(self, code, *arguments, **options):
        return self.run("/usr/bin/python3", "-c", code, *arguments, **options)

    def spawn(self, *argv, **options):
        """Starts a host program that is killed when the test ends."""
        self._started.append(subprocess.Popen(argv, **self._options(options)))
        return self._started[-1]

    def start(self, *command, grant=None, flags=(), **options):
        """`portero run` in the background, with pipes on all three streams."""
        options.setdefault("stdin", subprocess.PIPE)
        return self.spawn(PORTERO, *self._run_arguments(command, grant, flags), **options)

    def records(self, *filters):
        lines = ok(self.portero("log", "--json", *filters)).split("\n")
        return [json.loads(line) for line in lines if line]

    def attempts(self, *filters):
        return [record for record in self.records(*filters) if record["kind"] == "attempt"]

    def acta(self):
        return json.loads(ok(self.portero("acta")))["attempts"]

    def close(self):
        """Waits for the keyrings too, which still write a last settlement after the kill."""
        keyrings = [pid for process in self._started if process.poll() is None
                    for pid in descendants(process.pid) if name_of(pid) == "portero-keyring"]
        for process in self._started:
            process.kill()
            process.wait()
        wait_until(lambda: "portero-keyring" not in map(name_of, keyrings), "the keyrings' exit")


@contextmanager
def scratch_box():
    """A scratch home, state folder and project. Outside /tmp, which capsules replace."""
    made = Box(Path(tempfile.mkdtemp(prefix="portero-test-", dir="/var/tmp")))
    try:
        yield made
    finally:
        made.close()
        subprocess.run(["chmod", "-R", "u+rwX", made.root], check=False)
        shutil.rmtree(made.root)
