"""Limits and quotas with version 2 of cgroups, under the real systemd."""
import json
import shlex
from pathlib import Path

import pytest

from harness import wait_until
from quotas import CGROUPS, SIZE_OF_TMP, cpu_quota, limited, was_throttled

pytestmark = [pytest.mark.machine, pytest.mark.root_only]

HOME = Path("/var/tmp/limited")
AS_USER = f"cd {HOME}/project && runuser -u limited --"
RUN = "portero run --grant /var/tmp/limited.json --"
SYSTEM_RUN = f"{AS_USER} portero run --system --profile limited --"
HOG = "dd if=/dev/zero of=/dev/null count=1 bs="
SPIN = "sh -c 'while test ! -e stop; do :; done; rm stop'"


@pytest.fixture(scope="module", autouse=True)
def user(shell):
    shell(f"""set -e; systemd-sysusers portero.conf; systemd-tmpfiles --create portero.conf
        useradd -m -d {HOME} limited; install -d -o limited -g limited {HOME}/project
        mkdir -p /etc/portero/profiles; systemctl daemon-reload""")
    Path("/var/tmp/limited.json").write_text(json.dumps(limited(memoryMiB=64, cpuPercent=20)))


def assert_held_back(shell, run, parent):
    """A command follows `run`, whose cgroup is to appear in `parent`."""
    def runs():
        return list(parent.glob("portero-[0-9a-f]*[0-9a-f]"))

    ended = shell(f"{run} {HOG}99M", check=False)
    assert ended.returncode == 137 and "limits.memoryMiB: 64" in ended.stderr, ended
    shell(f"{run} {HOG}9M")
    wait_until(lambda: not runs(), "the cgroups' removal")
    shell(f"({run} {SPIN}) </dev/null >/dev/null 2>&1 &")
    [folder] = wait_until(lambda: [path for path in runs() if (path / "cgroup.procs").read_text()])
    shell("systemctl daemon-reload")
    assert cpu_quota(folder) == "20000" and (folder / "memory.max").read_text() == f"{64 << 20}\n"
    wait_until(lambda: was_throttled(folder), "the run to be held back")
    shell(f"{AS_USER} touch stop")
    wait_until(lambda: not runs() and not (HOME / "project/stop").exists(), "the run's end")


def test_root_limits_a_run_in_a_scope(shell):
    assert_held_back(shell, f"cd {HOME}/project && systemd-run -q --scope -p Delegate=yes {RUN}",
                     CGROUPS / "system.slice")


def test_a_user_needs_a_delegated_cgroup(shell):
    ended = shell(f"{AS_USER} {RUN} true", check=False)
    assert ended.returncode == 125 and "systemd-run --user --scope" in ended.stderr

    # What a user's own systemd makes of that advice: a scope in a cgroup that is the user's.
    shell("systemd-run -q --unit=lent -p Delegate=yes -p DefaultDependencies=no -p Type=exec "
          "sleep 1000")
    top = CGROUPS / "system.slice/lent.service"
    shell(f"""set -e; cd {top}; mkdir run.scope; cat cgroup.procs >run.scope/cgroup.procs
        echo +cpu +memory >cgroup.subtree_control; chown -R limited .""")
    assert_held_back(shell, f"echo 0 >{top}/run.scope/cgroup.procs && {AS_USER} {RUN}", top)
    shell("systemctl stop lent")


def test_the_daemons_quotas_hold_in_its_units_cgroup(shell):
    Path("/etc/portero/profiles/limited.json").write_text(json.dumps({
        "users": ["limited"],
        "tools": [{"name": "fs.read", "scope": ["."]}, {"name": "fs.write", "scope": ["."]}]}))
    Path("/etc/portero/daemon.json").write_text(json.dumps({
        "quotas": {"memoryMiB": 64, "cpuPercent": 20, "scratchMiB": 8}}))
    service = CGROUPS / "system.slice/portero-daemon.service"
    for _ in range(2):  # the second start finds whatever the first one left
        shell("systemctl restart --job-mode=ignore-dependencies portero-daemon")
        wait_until(lambda: shell("portero key --system", check=False).returncode == 0, "the daemon")
        assert shell(f"{SYSTEM_RUN} sh -c {shlex.quote(SIZE_OF_TMP)}").stdout == "8\n"
    assert (service / "cgroup.procs").read_text() == ""
    assert_held_back(shell, SYSTEM_RUN, service)
    shell("systemctl stop portero-daemon; echo {} >/etc/portero/daemon.json")
