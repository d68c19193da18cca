"""SIGKILL for the daemon, or any process under it. PORTERO_SEED chooses other moments."""
import copy
import signal
import time

import pytest

import shared_host
from harness import descendants, ok, wait_until
from mail_server import Server
from model_api import ModelApi, store
from person import ending
from servers import authority
from shared_host import sessions
from workload import (AGENT, GRANT, STEPS, VICTIMS, Agent, Workload, kill_one,
                      nothing_left_behind, seeded, signal_below)

pytestmark = pytest.mark.root_only
host, program = shared_host.host, shared_host.program


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_run_and_a_query_end_with_their_session(host, how):
    ana, ben = host.start().ana, host.ben
    with nothing_left_behind(host.box):
        agent, _ = ana.started()
        follower = ana.spawn(host.program, "log", "--system", "--follow")
        follower.stdout.readline()
        hers = sessions(host)
        other, _ = ben.started()
        for session in hers:
            signal_below(host.daemon, session, how)
        assert agent.wait(60) == 143 and follower.wait(60) != 0
        assert ending(other)[0] == 0
        wait_until(lambda: not descendants(host.daemon.pid), "every session to end")
    assert [run["state"] for run in host.auditor.runs()] == ["finished"] * 2
    ok(ana.run("true"))


class ModelApiByAddress(ModelApi):
    def __init__(self):
        super().__init__()
        self._context = authority().context(["127.0.0.1"])


class SystemWorkload(Workload):
    """The same agent, run by one user, approved and audited by root. With --system no name can be
    steered, so the profile names the servers by address."""

    def __init__(self, host, api, smtp, requests):
        self.host, self.place = host, f"127.0.0.1:{api.port}"
        admin = copy.copy(host.admin)
        admin.project = host.ana.project
        super().__init__(admin, api, smtp, requests)
        host.ana.own()
        store(admin, "model", "--host", self.place, "--api", "anthropic",
              "--price", "m=0,100000", "--budget", f"{requests / 2}/month")
        changes = {"web.request": {"allowlist": [self.place]},
                   "mail.send": {"smtp": f"smtp://127.0.0.1:{smtp.port}"}}
        host.profile("work", [{**entry, **changes.get(entry["name"], {})}
                              for entry in GRANT["tools"]], deny=GRANT["deny"])

    def start(self):
        self.runs += 1
        return Agent(self.box, self.host.ana.start(
            "/usr/bin/python3", "-Sc", AGENT.replace("api.anthropic.com", self.place),
            f"tag{self.runs:04}"))


def run_and_kill(host, work, victim, rng):
    earliest = VICTIMS.get(victim, 0)
    with nothing_left_behind(host.box):
        agent = work.start()
        assert agent.takes(rng.choice([earliest, rng.randrange(earliest, STEPS)]))
        time.sleep(rng.choice([0.001, 0.005, 0.03]) * rng.random())
        if victim == "daemon":
            host.daemon.kill()
        elif victim == "session":
            signal_below(host.daemon, rng.choice(wait_until(lambda: sessions(host))))
        elif victim == "portero":
            agent.run.kill()
        else:
            kill_one(host.daemon, victim, rng)
        agent.finish(victim)


@pytest.mark.parametrize("batch, kills", [(0, 4)] + [
    pytest.param(batch, 50, marks=pytest.mark.slow) for batch in range(1, 21)])
def test_whatever_is_killed_nothing_happens_unrecorded_twice_or_past_a_cap(host, batch, kills):
    rng, settings = seeded("daemon", batch), {"cacert": str(authority().path)}
    others = [*VICTIMS, "portero-query"]
    host.start(**settings)
    with ModelApiByAddress() as api, Server(names=["127.0.0.1"]) as smtp:
        work = SystemWorkload(host, api, smtp, requests=kills // 2)
        assert work.start().finish().startswith("done\n" * STEPS)
        for turn in range(kills):
            run_and_kill(host, work, ["daemon", "session", rng.choice(others)][turn % 3], rng)
            if turn % 3 == 0 or host.daemon.poll() is not None:
                assert host.daemon.wait() == -signal.SIGKILL
                host.daemon = None
                host.start(**settings)
        assert work.start().finish().splitlines().count("done") >= STEPS - 1
        work.audit()
