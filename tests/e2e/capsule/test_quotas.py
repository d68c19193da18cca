"""Memory, processor time and scratch space, for a user's own run and under the daemon."""
import os
from pathlib import Path

import pytest

from harness import descendants, name_of, ok, wait_until
from quotas import FILL, SIZE_OF_TMP, cgroup_of, cpu_quota, delegated, limited, was_throttled
from shared_host import FILES, host, program, refused  # noqa: F401

JAIL = {"name": "terminal.run", "allowlist": [["sh", "..."]]}
FILL_IN = "python3 fill.py"
SPIN = "echo up; while :; do :; done"


def shell_below(process):
    return [pid for pid in descendants(process.pid) if name_of(pid) == "sh"][-1]


def test_scratch_space_is_bounded_without_a_limit(box):
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    assert int(ok(box.sh(SIZE_OF_TMP))) == min(8192, memory // 4)


def test_nothing_else_in_memory_can_be_written(box):
    script = """awk '$3 == "tmpfs" && $4 ~ /^rw/ {print $2}' /proc/mounts |
                while read -r path; do test -d "$path" && stat -c %d "$path"; done | uniq -c"""
    assert ok(box.sh(script, grant=[])).split()[::2] == ["4"]


def test_all_places_jails_and_sub_agents_share_the_scratch_space(box):
    box.write("fill.py", FILL)
    box.write("child.json", '{"tools": [{"name": "fs.read", "scope": ["."]}]}')
    script = f"""
        for place in /tmp /var/tmp /dev/shm ~; do {FILL_IN} $place/a; rm $place/a; done
        head -c 5M /dev/zero >/tmp/mine; {FILL_IN} ~/a; rm ~/a
        portero call terminal.run sh -c 'ls /tmp; {FILL_IN} /tmp/a'
        until head -c 2M /dev/zero >/tmp/a; do :; done 2>/dev/null; rm /tmp/a
        portero run -q --grant child.json -- {FILL_IN} /dev/shm/a"""
    grant = {**limited(scratchMiB=8), "tools": [JAIL, {"name": "agent.run"}]}
    assert ok(box.sh(script, grant=grant)).split() == list("8888333")


def test_files_count_as_well_as_bytes(box):
    def files(mib):
        script = "cd /tmp; seq 1200 | xargs touch 2>/dev/null; ls | wc -l"
        return int(ok(box.sh(script, grant={**limited(scratchMiB=mib), "witness": "off"})))

    assert 1000 < files(1) < 1152 and files(2) == 1200


@pytest.mark.parametrize("flag, folder", [("--home=h", "$HOME"), ("--stage=s", ".")])
def test_a_kept_home_and_a_stage_are_watched(box, flag, folder):
    def run(script):
        return box.sh(f"cd {folder}; {script}", flags=[flag],
                      grant={**limited(scratchMiB=4), "witness": "off"})

    for name in "ab":  # what earlier runs left does not count
        assert "scratchMiB" not in run(f"head -c 3M /dev/zero >{name}").stderr
    for script in ("head -c 3M /dev/zero | tee /tmp/c >c", "mkdir d; cd d; seq 1600 | xargs touch",
                   "mkdir -p $(printf 'e/%.0s' $(seq 300))"):
        result = run(f"{script}; sleep 100")
        assert result.returncode == 137 and "went past limits.scratchMiB: 4" in result.stderr
    assert "limits.scratchMiB" in box.records("--kind", "end")[-1]["error"]
    refused(run("true"), "256 folders deep", 125)


@pytest.mark.user_only
def test_a_limit_that_needs_a_cgroup_holds_or_is_refused(box):
    result = box.sh("cat /proc/self/cgroup", grant=limited(cpuPercent=50))
    warned = box.portero("check", box.grant_file(limited(cpuPercent=50))).stderr
    may_make = os.access(cgroup_of("self", "cpu"), os.W_OK)
    assert result.returncode == (0 if may_make else 125)
    assert ("systemd-run --user --scope" in result.stderr) == ("cpuPercent" in warned) != may_make


@pytest.mark.root_only
@pytest.mark.parametrize("uid", [0, 62001])
def test_processor_time_and_memory_are_limited_in_a_users_own_cgroup(host, uid):  # noqa: F811
    user = host.ana if uid else host.admin
    grant = user.grant_file({**limited(cpuPercent=20, memoryMiB=64), "tools": [JAIL]})
    run = [host.program, "run", "--grant", grant, "--"]
    become = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
    grant.chmod(0o644)
    with delegated(uid) as enter:
        options = {"preexec_fn": enter, "user": 0, "group": 0}
        agent = user.spawn(*become, *run, "portero", "call", "terminal.run", "sh", "-c", SPIN,
                           **options)
        assert agent.stdout.readline() == "up\n", agent.communicate()
        folder = cgroup_of(shell_below(agent), "cpu")
        assert cpu_quota(folder) == "20000"
        wait_until(lambda: was_throttled(folder), "the jail to be held back")
        agent.terminate()
        wait_until(lambda: not folder.exists(), "the cgroup's removal")
        refused(user.host(*become, *run, "dd", "if=/dev/zero", "of=/dev/null", "bs=99M", "count=1",
                          **options), "limits.memoryMiB: 64", 137)


@pytest.mark.root_only
def test_the_daemons_quotas_bound_every_run(host):  # noqa: F811
    ana, hog = host.ana, "dd if=/dev/zero of=/dev/null count=1 bs="
    with delegated(0) as enter:
        def start(**quotas):
            host.stop()
            host.daemon = host.box.spawn(*host.configure(quotas=quotas), preexec_fn=enter)
            assert host.daemon.stdout.readline().startswith("Listening")

        start()
        ok(ana.sh(hog + "99M"))
        refused(ana.sh(hog + "99M", grant={"limits": {"memoryMiB": 64}}), "memoryMiB: 64", 137)

        start(memoryMiB=64, cpuPercent=50, scratchMiB=8)
        refused(ana.sh(hog + "99M"), "limits.memoryMiB: 64", 137)
        assert ok(ana.sh(SIZE_OF_TMP)) == "8\n"
        assert ok(ana.sh(SIZE_OF_TMP, grant={"limits": {"scratchMiB": 2}})) == "2\n"
        for key in ("memoryMiB", "cpuPercent", "scratchMiB"):
            refused(ana.sh("true", grant={"limits": {key: 65}}), f"quotas.{key}", 125)

        host.profile("work", FILES, limits={"cpuPercent": 20})
        agent, _ = ana.started("while :; do :; done")
        folder = cgroup_of(shell_below(host.daemon), "cpu")
        assert cpu_quota(folder) == "20000"
        assert {path.stat().st_uid for path in [folder, *folder.iterdir()]} == {0}
        wait_until(lambda: was_throttled(folder), "the run to be held back")
        assert [pid for pid in descendants(host.daemon.pid) if Path(f"/proc/{pid}").exists()
                and cgroup_of(pid, "cpu") == folder and name_of(pid) == "portero-broker"] == []
        agent.terminate()
        wait_until(lambda: not folder.exists(), "the cgroup's removal")
        host.stop()


@pytest.mark.root_only
def test_a_daemon_without_cgroups_refuses_what_it_cannot_apply(host):  # noqa: F811
    hidden = ["unshare", "--mount", "sh", "-c",
              'mount -t tmpfs -o ro none /sys/fs/cgroup && exec "$@"', "sh"]
    refused(host.box.host(*hidden, *host.configure(quotas={"cpuPercent": 50})), "Delegate=yes", 125)
    host.daemon = host.box.spawn(*hidden, *host.configure(quotas={"scratchMiB": 8}))
    assert host.daemon.stdout.readline().startswith("Listening")
    ok(host.ana.run("true"))
    refused(host.ana.run("true", grant={"limits": {"memoryMiB": 64}}), "Delegate=yes", 125)
