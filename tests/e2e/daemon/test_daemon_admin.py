"""What an administrator sets up and looks at: the state folder, secrets, spending and drafts."""
import json
import os

import pytest

import shared_host
from harness import ok
from model_api import entries, spending, store
from servers import WebServer, authority
from shared_host import FILES, SERVICE, refused

pytestmark = pytest.mark.root_only
host, program = shared_host.host, shared_host.program


def test_a_linked_state_folder_must_lie_where_only_root_can_replace_it(host):
    disk = host.root / "disk"
    (disk / "portero").mkdir(mode=0o700, parents=True)
    disk.chmod(0o755)
    os.chown(disk / "portero", SERVICE, SERVICE)
    host.state.symlink_to("disk/portero/")
    ok(host.start().ana.run("true"))
    host.stop()
    os.chown(disk, host.ben.uid, 0)
    daemon = host.box.spawn(*host.configure())
    assert daemon.stdout.readline() == "" and "must belong to root" in daemon.stderr.read()


@pytest.mark.parametrize("command", ["secret", "spend"])
def test_anyone_gets_help_with_no_daemon_and_it_names_the_flag(host, command):
    assert "--system" in ok(host.ana.portero(command, "--help"))


def test_root_sees_what_all_callers_spent_of_a_shared_cap(host):
    ana, ben, admin = host.start(cacert=str(authority().path)).ana, host.ben, host.admin
    with WebServer(tls=True, default="fine") as site:
        place = f"127.0.0.1:{site.port}"
        refused(admin.portero("secret", "set", "demo", "--host", place, "--command", "true"),
                "runs no command", 2)
        store(admin, "demo", "--host", place, "--requests", "2/month")
        host.profile("work", entries(place, "demo"))
        fetched = [user.run("curl", "-sf", f"https://{place}/").stdout for user in (ana, ben, ana)]
    assert fetched == ["fine", "fine", ""] and spending(admin, "demo")["requests"] == 2
    assert "2 of 2" in ok(admin.portero("spend"))
    for user in (ana, host.auditor, host.approver):
        refused(user.portero("spend"), "only root")
    refused(admin.portero("spend", "--store", host.state), "not both", 2)


def test_a_draft_is_of_ones_own_run_and_takes_root_to_become_a_profile(host):
    ana, notes = host.start().ana, host.root / "notes"
    notes.write_text("notes")
    notes.chmod(0o644)
    read = ["portero", "call", "fs.read", notes]
    assert ana.run(*read).returncode == 77
    run = ana.runs()[0]["run"]
    ok(host.ben.run("true"))
    draft = json.loads(ok(ana.portero("suggest")))
    assert draft["tools"] == [*FILES, {"name": "fs.read", "scope": [str(notes)]}]
    assert json.loads(ok(host.auditor.portero("suggest", run))) == draft
    denied = host.ben.portero("suggest", run)
    assert (denied.returncode, denied.stdout) == (1, "")
    refused(ana.run(*read, grant=draft), "wider", 125)
    host.profile("work", **draft)
    assert ok(ana.run(*read)) == "notes"
