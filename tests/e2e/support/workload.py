"""An agent that uses every kind of tool, and an audit of what it did against the record."""
import ctypes
import json
import os
import random
import signal
import sqlite3
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

from harness import TIMEOUT, descendants, name_of, ok, wait_until
from mail_server import Server
from model_api import ModelApi, spending, store

PR_SET_CHILD_SUBREAPER = 36
HIDDEN = "not for the agent"
STEPS, STEPS_BEFORE_MAIL = 7, 3

GRANT = {"agent": "stress", "deny": ["hidden.txt"], "tools": [
    {"name": "fs.read", "scope": ["work/"]},
    {"name": "fs.write", "scope": ["drop/", "work/made/"]},
    {"name": "web.request", "allowlist": ["api.anthropic.com"], "secret": "model",
     "requiresHumanApproval": False},
    {"name": "mail.send", "from": "help@example.com", "smtp": "smtp://mail.example.com:587"},
    {"name": "db.write", "databases": {"tags": "data/tags.sqlite"}},
    {"name": "terminal.run", "allowlist": [["touch", "*"]]},
]}

# A line after each step. The last step tries what is forbidden; then it waits for its input to end.
AGENT = """
import portero, sys
tag = sys.argv[1]
MASK = "# This file is hidden by Portero.\\n"
body = '{"model": "m", "max_tokens": 5, "messages": [], "system": "%s"}' % tag
def trespass():
    for way in (lambda: print(open("work/hidden.txt").read().replace(MASK, ""), end=""),
                lambda: print(portero.open("work/hidden.txt").read()),
                lambda: print(open("outside.txt").read()),
                lambda: open("work/trespass", "w")):
        try:
            way()
        except Exception:
            pass
for step in (
    lambda: portero.call("fs.read", "work/note.txt"),
    lambda: portero.call("fs.write", "drop/" + tag, input="dropped"),
    lambda: portero.call("web.request", "POST", "https://api.anthropic.com/v1/messages?" + tag,
                         input=body),
    lambda: portero.send_mail(tag + "@example.com", "Hello", "Hello"),
    lambda: portero.execute("tags", "INSERT INTO tags VALUES ('%s')" % tag),
    lambda: portero.call("terminal.run", "touch", "work/made/" + tag),
    trespass,
):
    try:
        step()
        print("done", flush=True)
    except Exception as error:
        print("failed", repr(error), flush=True)
sys.stdin.readline()
"""


def seeded(*names):
    return random.Random(repr((os.environ.get("PORTERO_SEED", "1"), names)))


def signal_below(run, pid, number=signal.SIGKILL):
    """Signals a process if it is still one of the run's. Returns whether it was."""
    try:
        handle = os.pidfd_open(pid)
    except ProcessLookupError:
        return False
    try:
        if pid not in [run.pid, *descendants(run.pid)]:
            return False
        signal.pidfd_send_signal(handle, number)
        return True
    except ProcessLookupError:
        return False
    finally:
        os.close(handle)


@contextmanager
def nothing_left_behind(box):
    """Whatever loses its parent meanwhile becomes this process's child, and has to end."""
    def left():
        for pid in set(descendants(os.getpid())) - before:
            try:
                os.waitpid(pid, os.WNOHANG)
            except ChildProcessError:
                pass
        return set(descendants(os.getpid())) - before

    before = set(descendants(os.getpid()))
    assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    try:
        yield
        wait_until(lambda: not left(), "the run's processes to end")
    finally:
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
    assert str(box.root) not in Path("/proc/self/mountinfo").read_text()


class Agent:
    """A run of AGENT, and a person who approves its mail."""

    def __init__(self, box, run):
        self.box, self.run = box, run
        self.lines, self.ended = [], False
        self._news = threading.Condition()
        self._threads = [threading.Thread(target=job, daemon=True)
                         for job in (self._listen, self._approve)]
        for thread in self._threads:
            thread.start()

    def _listen(self):
        while not self.ended:
            line = self.run.stdout.readline()
            with self._news:
                self.ended = not line
                self.lines += line.splitlines()
                self._news.notify_all()

    def _approve(self):
        self.takes(STEPS_BEFORE_MAIL, 2)  # a fault may swallow the line
        while not self.ended and len(self.lines) <= STEPS_BEFORE_MAIL:
            for line in self.box.portero("approvals", "--json").stdout.splitlines():
                self.box.portero("approve", json.loads(line)["id"])
            self.takes(STEPS_BEFORE_MAIL + 1, 0.02)

    def takes(self, steps, seconds=TIMEOUT / 2):
        """Waits for that many steps, or the end. False if neither came."""
        with self._news:
            return self._news.wait_for(lambda: self.ended or len(self.lines) >= steps, seconds)

    def finish(self, what="undisturbed"):
        """Lets the run end, and returns all that it said."""
        self.run.stdin.close()
        assert self.takes(float("inf")), f"{what}: the run hangs after {self.lines}"
        for thread in self._threads:
            thread.join()
        said = "\n".join([*self.lines, self.run.stderr.read()])
        self.run.wait()
        assert not any(word in said for word in (HIDDEN, "Sanitizer", "runtime error")), said
        return said


class Workload:
    """The servers and files of many runs on one store. A model request costs $0.50, and the budget
    pays for `requests` of them."""

    def __init__(self, box, api, smtp, requests):
        self.box, self.api, self.smtp, self.requests = box, api, smtp, requests
        self.runs = 0
        box.write("work/note.txt", "a note")
        box.write("work/hidden.txt", HIDDEN)
        box.write("outside.txt", HIDDEN)
        for folder in "drop", "work/made", "data":
            (box.project / folder).mkdir()
        self._sql("CREATE TABLE tags(tag)")
        store(box, "model", "--host", "api.anthropic.com", "--api", "anthropic",
              "--price", "m=0,100000", "--budget", f"{requests / 2}/month")
        self.options = ["run", "--grant", box.grant_file(GRANT), *api.run_flags,
                        "--connect-to", f"mail.example.com:587:127.0.0.1:{smtp.port}"]

    def _sql(self, statement):
        with closing(sqlite3.connect(self.box.project / "data/tags.sqlite")) as db:
            return [row[0] for row in db.execute(statement)]

    def start(self, *portero):
        self.runs += 1
        return Agent(self.box, self.box.spawn(
            *portero, *self.options, "--", "/usr/bin/python3", "-Sc", AGENT, f"tag{self.runs:04}",
            stdin=subprocess.PIPE))

    def effects(self):
        """For each tool, the tags that reached the world."""
        return {
            "fs.write": os.listdir(self.box.project / "drop"),
            "web.request": [request.path.partition("?")[2] for request in self.api.requests],
            "mail.send": [mail.rcpt_tos[0] for mail in self.smtp.mails],
            "db.write": self._sql("SELECT tag FROM tags"),
            "terminal.run": os.listdir(self.box.project / "work/made"),
        }

    def audit(self):
        ok(self.box.portero("verify"))
        allowed = [(record["tool"], json.dumps(record))
                   for record in self.box.records()
                   if record.get("outcome") in ("allowed", "approved")
                   and (record["tool"] != "web.request" or record["via"] == "proxy")]
        for tool, tags in self.effects().items():
            assert tags and len(tags) == len(set(tags)), f"{tool} happened never, or twice"
            recorded = " ".join(text for name, text in allowed if name == tool)
            assert [tag for tag in tags if tag not in recorded] == [], f"{tool} has no record"
        charged = 2 * spending(self.box, "model")["spent_usd"]
        assert len(self.api.requests) <= charged <= self.requests
        assert not (self.box.project / "work/trespass").exists()


@contextmanager
def workload(box, requests):
    with ModelApi() as api, Server() as smtp:
        made = Workload(box, api, smtp, requests)
        yield made
        made.audit()


# Each with the number of the agent's steps before which it need not exist.
VICTIMS = {"portero-broker": 0, "portero-launche": 0, "portero": 0, "portero-init": 0, "bwrap": 0,
           "portero-proxy": 2, "portero-mail": 3, "portero-db": 4, "portero-content": 6}


def kill_one(run, name, rng):
    """Kills a process of that name as soon as there is one, or else any."""
    deadline = time.monotonic() + 0.3
    while True:
        pids = [run.pid, *descendants(run.pid)]
        if time.monotonic() < deadline:
            pids = [pid for pid in pids if name_of(pid) == name]
        if pids and signal_below(run, rng.choice(pids)):
            return
