"""Each file of the state folder, damaged in each way, at rest and under a live run."""
import os
import random
import shutil
import subprocess
import tempfile
import time
from collections import namedtuple
from pathlib import Path

import pytest

from console import Console
from harness import PORTERO, Box, ok
from model_api import Caller, ModelApi, entries, spending, store
from person import answer

GRANT = {"extends": "default", "home": "kept"}
DATA, LOCK, KEY, CA = "store/data.mdb", "store/lock.mdb", "signing.key", "proxy-ca.pem"
LEDGER, TOTALS = (time.strftime(f"{name}/claude.%Y-%m", time.gmtime())
                  for name in ("spend", "totals"))
PAGE = os.sysconf("SC_PAGE_SIZE")


def missing(path):
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def empty(path):
    os.truncate(path, 0)


def cut(length):
    """To a length, or by one if it is negative."""
    def damage(path):
        os.truncate(path, length % path.stat().st_size)
    damage.__name__ = f"cut_{length}"
    return damage


def noise(path, start=0):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(random.Random(1).randbytes(path.stat().st_size - start))


def noise_after_the_meta_pages(path):
    noise(path, 2 * PAGE)


def another_key(path):
    noise(path, 1)


def one_letter_changed(path):
    text = path.read_text()
    at = text.index("BEGIN PRIVATE") + 90
    path.write_text(text[:at] + ("A" if text[at] != "A" else "B") + text[at + 1:])


def replaced(path):
    """By an exact copy, as a tool that restores or syncs files does it."""
    old = path.with_name("old")
    path.rename(old)
    if old.is_dir():
        shutil.copytree(old, path, ignore=shutil.ignore_patterns("*.sock"))
    else:
        shutil.copy(old, path)
    missing(old)


def wrong_type(path):
    was_folder = path.is_dir()
    missing(path)
    if was_folder:
        path.write_text("a file")
    else:
        path.mkdir()


def restore(box, name):
    path, kept = box.state / name, box.backup / name
    if path.exists():
        missing(path)
    (shutil.copytree if kept.is_dir() else shutil.copy)(kept, path)


def begin_anew(box, _name):
    aside = Path(tempfile.mkdtemp(dir=box.root))
    for name in ("store", KEY):
        if (box.state / name).exists():
            (box.state / name).rename(aside / name)


def remove(box, name):
    missing(box.state / name)


def repair(box, _name):
    ok(box.portero("secret", "repair"))


def set_secret(box, _name=None):
    store(box, "claude", "--host", "api.anthropic.com", "--api", "anthropic",
          "--price", "m=0,100000", "--budget", "1/month")


def spend(box):
    """Fifty cents."""
    with ModelApi() as api:
        caller = Caller(box, entries("api.anthropic.com", "claude"), api.run_flags)
        reply = caller.ask("https://api.anthropic.com/v1/messages",
                           body='{"model": "m", "max_tokens": 5}')
        assert reply.status == 200
        caller.finish()


def paying(box):
    return box.run("true", grant=entries("api.anthropic.com", "claude"))


def session(box):
    """A run that uses the home and the CA."""
    return box.run("test", "-s", "/run/portero/ca.pem", grant=GRANT)


def finished(process):
    said = process.communicate()[1]
    return subprocess.CompletedProcess(process.args, process.returncode, "", said)


def mailing(box):
    agent = box.start("portero", "call", "mail.send", "ana@example.com", "Hello",
                      grant=[{"name": "mail.send"}], stdin=subprocess.DEVNULL)
    answer(box, agent)
    return finished(agent)


def serving(box):
    server = box.spawn(PORTERO, "serve", "--listen", "127.0.0.1:0")
    if server.stdout.readline():
        server.terminate()
    return finished(server)


# What a message may advise, and how a person would follow it.
RESTORE = {"restore it from a backup": restore, "moving both store and signing.key": begin_anew}
REMOVE = {"remove it": remove}
MOVE_ASIDE = {"move aside": remove}
REPAIR = {"portero secret repair": repair}
SET_AGAIN = {"portero secret set claude": set_secret}
HEALS = {}

# `live` is what a run that is under way says as it stops, "" if it goes on, or None if not tried.
Case = namedtuple("Case", "name damage fixes live use", defaults=(None, session))
CASES = [
    Case(DATA, missing, RESTORE, "data.mdb was removed"),
    Case(DATA, empty, RESTORE, "data.mdb was cut short"),
    Case(DATA, cut(100), RESTORE),
    Case(DATA, cut(PAGE), RESTORE),
    Case(DATA, cut(2 * PAGE), RESTORE, "data.mdb was cut short"),
    Case(DATA, cut(3 * PAGE + 1), RESTORE),
    Case(DATA, noise, RESTORE, "is damaged"),
    Case(DATA, noise_after_the_meta_pages, RESTORE, "is damaged"),
    Case(DATA, wrong_type, RESTORE),
    Case(DATA, replaced, HEALS, "data.mdb was replaced"),
    Case("store", missing, RESTORE, "was removed"),
    Case("store", replaced, HEALS, "was replaced"),
    Case("store", wrong_type, RESTORE),
    Case(".", replaced, HEALS, "was replaced"),
    Case(LOCK, missing, HEALS, "lock.mdb was removed"),
    Case(LOCK, empty, HEALS, "lock.mdb was cut short"),
    Case(LOCK, cut(100), HEALS),
    Case(LOCK, noise, HEALS, "remove store/lock.mdb"),
    Case(LOCK, replaced, HEALS, "lock.mdb was replaced"),
    Case(LOCK, wrong_type, MOVE_ASIDE),
    Case("store/turns", missing, HEALS, "turns was removed"),
    Case("store/turns", empty, HEALS, "turns was cut short"),
    Case("store/turns", noise, HEALS, ""),
    Case("store/turns", wrong_type, MOVE_ASIDE),
    Case("store/reserve", missing, HEALS, ""),
    Case("store/reserve", empty, HEALS),
    Case(KEY, missing, RESTORE, "signing.key was removed"),
    Case(KEY, empty, RESTORE, "signing.key was cut short"),
    Case(KEY, cut(-1), RESTORE),
    Case(KEY, noise, RESTORE),
    Case(KEY, another_key, RESTORE),
    Case(KEY, replaced, HEALS, "signing.key was replaced"),
    Case(CA, missing, HEALS, ""),
    Case(CA, empty, REMOVE),
    Case(CA, cut(500), REMOVE),
    Case(CA, cut(-1), REMOVE),
    Case(CA, noise, REMOVE, ""),
    Case(CA, one_letter_changed, REMOVE),
    Case("token", missing, HEALS, use=serving),
    Case("token", empty, REMOVE, use=serving),
    Case("token", cut(10), REMOVE, use=serving),
    Case("token", noise, REMOVE, use=serving),
    *(Case(LEDGER, how, REPAIR, use=paying) for how in (missing, empty, cut(-1), noise)),
    *(Case(TOTALS, how, HEALS, use=paying) for how in (missing, empty, cut(-1), noise)),
    *(Case("secret-marks", how, REPAIR) for how in (missing, empty, cut(-1), noise)),
    *(Case("secrets/claude", how, SET_AGAIN, use=paying) for how in (empty, cut(-1), noise)),
    Case("live", missing, HEALS, ".sock was removed"),
    Case("live", wrong_type, MOVE_ASIDE),
    Case("homes", missing, HEALS),
    Case("homes", wrong_type, MOVE_ASIDE),
    Case("homes/kept", wrong_type, MOVE_ASIDE),
    Case("outbox", missing, HEALS, "", mailing),
    Case("outbox/new", wrong_type, MOVE_ASIDE, use=mailing),
]


@pytest.fixture(scope="module")
def backup():
    """A state folder in which each file has been made."""
    with tempfile.TemporaryDirectory(prefix="portero-test-", dir="/var/tmp") as root:
        made = Box(Path(root))
        ok(session(made))
        ok(serving(made))
        ok(mailing(made))
        set_secret(made)
        spend(made)
        os.truncate(made.state / "store/reserve", PAGE)
        made.checkpoint = made.write("checkpoint", ok(made.portero("checkpoint")))
        yield made


def damage_under_a_run(box, case):
    script = "echo | portero call fs.write before; echo ready; read go; " \
             "echo | portero call fs.write after"
    run = box.start("sh", "-c", script, grant=GRANT)
    assert run.stdout.readline() == "ready\n"
    case.damage(box.state / case.name)
    said = run.communicate("\n")[1]
    assert (box.project / "after").exists() == (run.returncode == 0) == (not case.live), said
    assert case.live in said and run.returncode < 128


def evidence(box):
    return [path.is_file() and path.read_bytes() for path in (box.state / DATA, box.state / KEY)]


def readers_explain(box):
    for command in ("log", "runs", "verify", "export", "key", "export --format ocsf",
                    "prune --older-than 1d"):
        result = box.portero(*command.split())
        assert result.returncode == 1 and all(fix in result.stderr for fix in RESTORE), command
    result = box.portero("serve", "--listen", "127.0.0.1:0", "--store", box.state)
    assert result.returncode == 125 and str(box.state) in result.stderr


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.name}-{case.damage.__name__}")
def test_damage_is_harmless_or_names_a_fix_that_works(box, backup, case):
    box.backup = backup.state
    shutil.copytree(backup.state, box.state)
    if case.live is None:
        case.damage(box.state / case.name)
    else:
        damage_under_a_run(box, case)

    if not case.fixes:
        ok(case.use(box))
        ok(box.portero("verify", "--checkpoint", backup.checkpoint))
        assert case.live is None or box.attempts("--arg", "before")
        assert spending(box, "claude")["spent_usd"] == 0.5
        return

    before = evidence(box)
    used, doctor = case.use(box), box.portero("doctor")
    assert used.returncode in (1, 125) and doctor.returncode == 1, used.stderr + doctor.stdout
    for advice in case.fixes:
        assert advice in used.stderr and advice in doctor.stdout, used.stderr + doctor.stdout
    if case.fixes is RESTORE:
        if case.name != KEY:
            readers_explain(box)
        assert evidence(box) == before

    damaged = box.state.rename(box.root / "damaged")
    for fix in case.fixes.values():
        shutil.rmtree(box.state, ignore_errors=True)
        shutil.copytree(damaged, box.state, ignore=shutil.ignore_patterns("*.sock"))
        fix(box, case.name)
        ok(case.use(box))
        same_store = box.portero("verify", "--checkpoint", backup.checkpoint)
        assert "belongs to" in same_store.stderr if fix is begin_anew else ok(same_store)
        assert spending(box, "claude")["spent_usd"] == 0.5


def test_doctor_passes_a_whole_state_folder_and_adds_nothing_to_it(box, backup):
    shutil.copytree(backup.state, box.state)
    names = sorted(box.state.rglob("*"))
    shown = ok(box.portero("doctor"))
    assert all(f"ok       {what}" in shown for what in ("store", "proxy CA", "secrets", "console"))
    assert ok(box.portero("checkpoint")) == backup.checkpoint.read_text()
    assert sorted(box.state.rglob("*")) == names


def test_a_ca_without_a_checksum_is_kept(box, backup):
    shutil.copytree(backup.state, box.state)
    pem = (box.state / CA).read_text().split("\n", 1)[1]
    (box.state / CA).write_text(pem)
    assert ok(box.run("cat", "/run/portero/ca.pem", grant=GRANT)) == pem.split("-----BEGIN PRIV")[0]


def test_a_console_outlives_damage_to_its_store(box, backup):
    shutil.copytree(backup.state, box.state)
    console = Console(box)
    cut(2 * PAGE)(box.state / DATA)
    refusal = console.call("/api/runs")
    assert refusal.status == 500 and "cut short" in refusal.body["error"]
    shutil.copy(backup.state / DATA, box.state / DATA)
    assert console.ok("/api/runs")["runs"]


@pytest.mark.user_only
@pytest.mark.parametrize("harm, advice, fix", [
    ("cat /dev/zero >$S/filler || true", "free some space", "rm $S/filler"),
    ("mount -o remount,bind,ro $S", "mount it writable", "mount -o remount,bind,rw $S"),
    ("chmod -R a-w $S", "chmod -R u+rwX", "chmod -R u+rwX $S"),
])
def test_a_state_folder_that_cannot_be_written_names_a_fix_that_works(box, harm, advice, fix):
    box.state.mkdir()
    script = f"""
        S=$PORTERO_HOME
        portero() {{ setpriv --ambient-caps=-all --inh-caps=-all {PORTERO} "$@"; }}
        mount -t tmpfs -o size=6m,mode=700 none $S
        portero key
        {harm}
        portero run true && exit 8
        portero doctor && exit 9
        {fix}
        portero run true
        portero verify
    """
    result = box.host("unshare", "--user", "--map-user=1000", "--map-group=1000", "--keep-caps",
                      "--mount", "sh", "-ec", script)
    assert advice in ok(result) and advice in result.stderr


def test_doctor_tries_the_working_directory(box):
    assert "ok       this folder" in ok(box.portero("doctor"))
    for folder in (box.home, box.state):
        doctor = box.portero("doctor", cwd=folder)
        assert box.run("true", cwd=folder).returncode == 125
        assert doctor.returncode == 1 and "BROKEN   this folder" in doctor.stdout
        assert "change to a project's folder" in doctor.stdout
