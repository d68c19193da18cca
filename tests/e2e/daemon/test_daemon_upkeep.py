"""Keeping the system broker running: reload, retention, health, rotation and backups."""
import json
import os
import shutil
import signal
import time
from types import SimpleNamespace

import pytest

import shared_host
from console import Console
from harness import ok, wait_until
from shared_host import SERVICE, STAFF, refused
from stalls import suspend
from store_kit import fill, support_run

host, program = shared_host.host, shared_host.program
pytestmark = pytest.mark.root_only
READER = "while read x; do portero call fs.read a; done"


def reload(host, **settings):
    host.configure(**settings)
    host.daemon.send_signal(signal.SIGHUP)


def reloaded(host, **settings):
    reload(host, **settings)
    assert host.daemon.stdout.readline() == f"Reloaded {host.config}\n"


def goes_on(agent):
    print(file=agent.stdin, flush=True)
    return agent.stdout.readline() == "text\n"


def write_store(host, write):
    host.state.mkdir(mode=0o700, exist_ok=True)
    os.chown(host.state, 0, 0)
    write(SimpleNamespace(host=host.box.host, state=host.state))
    ok(host.box.host("chown", "-R", f"{SERVICE}:{SERVICE}", host.state))


def test_a_reload_keeps_live_runs_and_a_bad_one_changes_nothing(host):
    host.start(connections=2)
    host.ana.write("a", "text\n")
    agent, _ = host.ana.started(READER)
    refused(host.ben.portero("verify"), "only auditors")
    settings = {"auditors": STAFF, "quotas": {"runs": 1}}
    reloaded(host, **settings)
    others = [user.started() for user in (host.ben, host.approver)]

    def in_force():
        ok(host.ben.portero("verify"))
        refused(host.ana.run("true"), "quotas.runs")
        assert goes_on(agent)

    in_force()
    for wrong, said in [({"quotas": {"runs": 0}}, "quotas.runs: this must be"),
                        ({"storeMB": 1}, '"storeMiB"'), ({"auditors": "no-such"}, "auditors:"),
                        ({"profiles": "/nonexistent"}, "profiles:"),
                        ({"retention": {"maxMiB": 16384}}, "retention.maxMiB: must be below")]:
        checked = host.box.host(*host.configure(**wrong), "--check")
        refused(checked, said)
        reload(host, **wrong)
        logged = host.daemon.stderr.readline()
        assert "not reloaded" in logged and f"{host.config}: " in logged and said in logged
    in_force()

    moved = {"socket": str(host.root / "other.sock"), "state": str(host.root / "other"),
             "account": SERVICE + 50}
    assert "is valid" in ok(host.box.host(*host.configure(**moved), "--check"))
    reloaded(host, **settings, **moved)
    for key in moved:
        assert f"{key}: cannot change while the daemon runs" in host.daemon.stderr.readline()
    assert not list(host.root.glob("other*"))
    in_force()

    host.daemon.stdout.close()
    reload(host)
    wait_until(lambda: host.ben.portero("verify").returncode)
    assert goes_on(agent) and all(other.poll() is None for other, _ in others)
    host.daemon.stdout = None


def test_health_knows_a_daemon_that_is_down_silent_or_full_and_retention_makes_room(host):
    def health(*flags):
        result = host.ben.portero("health", "--json", *flags)
        status = json.loads(result.stdout)["status"]
        assert result.returncode == (status != "ok")
        return status

    def served():
        answer = console.call("/health", Authorization=None)
        assert answer.status == (200 if answer.body == {"status": "ok"} else 503)
        return answer.body["status"]

    def prunes():
        return host.auditor.records("--kind", "prune")

    assert health() == "down"
    write_store(host, lambda box: support_run(box, at=time.time_ns() - 40 * 86400 * 10**9))
    host.start(retention={"days": 30})
    assert wait_until(prunes)[0]["records_through"] == 6 and prunes()[0]["uid"] == SERVICE
    console = Console(host.admin, "--system", program=host.program, state=host.state)
    assert health() == served() == "ok"
    suspend(host.daemon.pid)
    assert health("--timeout", "1") == "silent"
    host.daemon.send_signal(signal.SIGCONT)
    host.stop()
    assert health() == served() == "down"

    write_store(host, lambda box: fill(box, 20000))
    host.start(storeMiB=3)
    assert health() == served() == "full"
    reloaded(host, storeMiB=3, retention={"maxMiB": 2})
    wait_until(lambda: served() == "ok")
    ok(host.ana.run("true"))
    ok(host.auditor.portero("verify"))
    (host.state / "store/data.mdb").rename(host.state / "moved")
    assert health() == served() == "refusing"


def test_root_rotates_backs_up_and_restores_the_systems_store(host):
    host.start()
    host.ana.write("a", "text\n")
    old = ok(host.ana.portero("key")).strip()
    agent, run = host.ana.started(READER)
    backup, config = host.admin.root / "backup", ["--config", host.config]
    for command in (["key", "rotate"], ["backup", "copy"], ["restore", "."]):
        refused(host.auditor.portero(*command), "only root")
    new = ok(host.admin.portero("key", "rotate")).strip()
    assert goes_on(agent) and ok(host.ana.portero("key")).strip() == new != old
    ok(host.ana.host(host.program, "verify", "--key", old, "-",
                     input=ok(host.ana.portero("export", run))))

    ok(host.admin.portero("backup", backup))
    refused(host.admin.portero("restore", "--replace", backup), "stop it first")
    assert goes_on(agent)
    host.stop()
    ok(host.admin.portero("backup", *config, "while-down"))
    shutil.rmtree(host.state)
    ok(host.admin.portero("restore", *config, backup))
    assert {path.stat().st_uid for path in host.state.rglob("*")} == {SERVICE}

    host.start()
    ok(host.ben.run("true"))
    assert "handed over" in ok(host.auditor.portero("verify", "--key", old))
    assert [host.auditor.records("--kind", kind)[0]["requester"]
            for kind in ("key", "restore")] == ["root", "root"]
