"""The packaged units, under the real systemd."""
import json
import re
from pathlib import Path

import pytest

from feeds import Collector, numbers
from harness import wait_until
from servers import WebServer

pytestmark = [pytest.mark.machine, pytest.mark.root_only]

AS_CALLER = "cd /var/tmp/caller/project && runuser -u caller --"


def start(shell, unit, ready):
    shell(f"systemctl start --job-mode=ignore-dependencies {unit}")
    wait_until(lambda: shell(f"systemctl is-active {unit}") and
               shell(ready, check=False).returncode == 0, unit)


@pytest.fixture(scope="module")
def daemon(shell):
    shell("""set -e; systemd-sysusers portero.conf; systemd-tmpfiles --create portero.conf
        useradd -m -d /var/tmp/caller caller; mkdir -p /etc/portero/profiles
        install -d -o caller -g caller /var/tmp/caller/project
        echo {} >/etc/portero/daemon.json; systemctl daemon-reload""")
    with WebServer() as server:
        Path("/etc/portero/profiles/work.json").write_text(json.dumps({
            "users": ["caller"], "tools": [
                {"name": "fs.read", "scope": ["."]}, {"name": "fs.write", "scope": ["."]},
                {"name": "mail.send"},
                {"name": "web.get", "allowlist": [f"localhost:{server.port}"]}]}))
        start(shell, "portero-daemon", "portero key --system")
        yield server
    shell("systemctl stop portero-daemon")


def test_a_run_works_under_the_daemons_unit(shell, daemon):
    shell(f"""{AS_CALLER} script -qec "portero run --system --profile work -- sh -c \\
        'tty && echo made >file && curl -s localhost:{daemon.port}'" /dev/null""")
    assert shell("cat /var/tmp/caller/project/file").stdout == "made\n"
    assert len(daemon.requests) == 1


@pytest.mark.parametrize("start_of_line", [
    f"{AS_CALLER} portero run --system --profile work", "cd /var/tmp/caller/project; portero run"],
    ids=["under the daemon", "as root"])
def test_limits_hold_in_a_unified_cgroup(shell, daemon, start_of_line):
    Path("/run/limited.json").write_text('{"limits": {"memoryMiB": 48, "cpuPercent": 90}}')
    hog = f"{start_of_line} --grant /run/limited.json -- dd if=/dev/zero of=/dev/null count=1 bs="
    shell(hog + "1M")
    result = shell(hog + "64M", check=False)
    assert result.returncode == 137 and "limits.memoryMiB: 48" in result.stderr


def test_a_reload_keeps_the_daemon_and_refuses_a_bad_setting(shell, daemon):
    before = shell("systemctl show -P MainPID portero-daemon").stdout
    assert shell("""echo '{"connections": "many"}' >/etc/portero/daemon.json
        systemctl reload portero-daemon""", check=False).returncode
    shell("echo {} >/etc/portero/daemon.json; systemctl reload portero-daemon")
    assert shell("portero key --system >&2; systemctl show -P MainPID portero-daemon"
                 ).stdout == before


def test_the_systems_console_answers_a_request(shell, daemon):
    start(shell, "portero-serve", "curl -fs 127.0.0.1:8808/health")
    curl = 'curl -fsS -H "Authorization: Bearer $(cat /var/lib/portero/token)" 127.0.0.1:8808/api'
    shell(f"{AS_CALLER} portero run --system --profile work -- portero call mail.send "
          "ana@example.com Hi </dev/null >/dev/null 2>&1 &")
    asked = wait_until(lambda: json.loads(shell(f"{curl}/approvals").stdout)["approvals"])[0]
    shell(f"""{curl}/approvals/{asked["id"]}/approve -d '{{"sha256": "{asked["sha256"]}"}}'""")
    wait_until(lambda: list(Path("/var/lib/portero/outbox/new").glob("*")), "the mail")
    assert json.loads(shell(f"{curl}/verify").stdout)["verified"]
    shell(f"{curl}/records/2/trace; systemctl stop portero-serve")


def test_a_users_console_works_under_its_filters(shell, daemon):
    shell("""sed '/^Type=/a User=caller' /usr/local/lib/systemd/user/portero-serve.service \\
        >/run/systemd/system/own-console.service; systemctl daemon-reload""")
    shell(f"{AS_CALLER} portero run --read . -- true")
    start(shell, "own-console", "curl -fs 127.0.0.1:8808/health")
    shell('curl -fsS -H "Authorization: Bearer $(cat ~caller/.local/state/portero/token)" '
          "127.0.0.1:8808/api/records/1/trace; systemctl stop own-console")


def test_the_feed_delivers_with_a_stored_login(shell, daemon):
    with Collector() as collector:
        shell(f"""set -e; echo made-up-key-for-logs |
            portero secret set --system logs --host 127.0.0.1:{collector.port}
            printf '%s\\n' URL=http://127.0.0.1:{collector.port}/ SECRET=logs \\
                >/etc/portero/feed.env""")
        start(shell, "portero-feed", "test -s /var/lib/portero-feed/cursor")
        shell("systemctl stop portero-feed")
    assert numbers(collector.events())[0] == 1
    assert collector.requests[0].headers["Authorization"] == "Bearer made-up-key-for-logs"


def test_an_alert_reaches_a_command(shell, daemon):
    seen = "/var/lib/portero/alerts.seen"
    shell(f"echo 'OPTIONS=--refused -- tee -a {seen}' >/etc/portero/alerts.env")
    start(shell, "portero-alerts", "journalctl -u portero-alerts | grep -q alerting")
    shell(f"{AS_CALLER} portero run --system --profile work -- portero call fs.read /x",
          check=False)
    wait_until(lambda: shell(f"grep out_of_scope {seen}", check=False).returncode == 0, "an alert")
    shell("systemctl stop portero-alerts")


@pytest.mark.parametrize("unit, most", [("portero-daemon", 5.5), ("portero-serve", 2.0),
                                        ("portero-feed", 2.0), ("portero-alerts", 2.0)])
def test_a_unit_is_hardened(shell, daemon, unit, most):
    said = shell(f"systemd-analyze security {unit}").stdout
    assert float(re.search(r"exposure level for \S+ ([\d.]+)", said)[1]) <= most
