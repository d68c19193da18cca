"""Alerts for the system broker's runs."""
import pytest

import shared_host
from console import Console
from harness import ok
from hooks import MAIL, SEND, Hook, start_alerts
from person import ending
from shared_host import SERVICE, refused, status_of

pytestmark = pytest.mark.root_only
host, program = shared_host.host, shared_host.program


def test_the_service_account_alerts_and_an_approver_answers(host):
    host.profile("work", MAIL)
    ana, admin = host.start().ana, host.admin
    token = ok(admin.portero("token", "add", "Ben", "--account", str(host.ben.uid))).strip()
    console = Console(admin, "--system", program=host.program, state=host.state)
    refused(host.approver.portero("alerts", "--", "true"), "only root")
    assert ok(admin.portero("alerts", "--test", "--", "id", "-u")) == f"{SERVICE}\n"
    with Hook(admin) as hook:
        notifier = start_alerts(admin, "--system", *hook.flags, "--refused", program=host.program)
        assert set(status_of(notifier.pid)["Uid"]) == {str(SERVICE)}
        host.start()

        agent = ana.start("sh", "-c", SEND)
        [asked] = hook.wait("approval.waiting")
        assert (asked["uid"], asked["profile"]) == (ana.uid, "work")
        for sha256, status in [("0" * 64, 409), (asked["sha256"], 200)]:
            assert console.call(f"/api/approvals/{asked['id']}/approve", {"sha256": sha256},
                                Authorization=f"Bearer {token}").status == status
        assert ending(agent)[0] == 0

        refused(host.auditor.run("true"), "work")
        [turned_down] = hook.wait("attempt.refused")
        assert (turned_down["tool"], turned_down["uid"]) == ("profile.use", host.auditor.uid)
