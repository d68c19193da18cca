"""`portero backup` and `portero restore`, and retention of a user's own store."""
import json
import os
import shutil
import time

import pytest

import servers
from harness import PORTERO, ok, wait_until
from store_kit import RUN_A, RUN_B, fill, support_run

KEY = "a-made-up-key-0123456789"
FEED = ["export", "--format", "ocsf", "--cursor", "cursor"]
SETTINGS = "~/.config/portero/settings.json"


def refused(result, words):
    assert result.returncode == 1 and words in result.stderr, result


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*")
            if path.is_file() and path.name != "lock.mdb"}


def set_secret(box, name="api", requests=3):
    ok(box.portero("secret", "set", name, "--host", "api.example.com", "--requests",
                   f"{requests}/month", input=KEY + name))


@pytest.fixture
def spend(box):
    """Makes requests with the secret, and says how many got through."""
    with servers.WebServer(tls=True, default="served\n") as site:
        grant = [{"name": "web.get", "allowlist": ["api.example.com"], "secret": "api"}]
        flags = ["--cacert", servers.authority().path,
                 "--connect-to", f"api.example.com:443:127.0.0.1:{site.port}"]
        yield lambda count: box.sh("portero call web.get https://api.example.com/;" * count,
                                   grant=grant, flags=flags).stdout.count("served")


def test_a_backup_beside_a_busy_run_is_whole_and_private_and_restores_elsewhere(box):
    set_secret(box)
    old = ok(box.portero("key")).strip()
    new = ok(box.portero("key", "rotate")).strip()
    box.write("a", "text\n")
    agent = box.start("sh", "-c", "until [ -e end ]; do portero call fs.read a; done")
    agent.stdout.readline()
    backup = box.root / "backup"
    ok(box.portero("backup", backup, umask=0))
    refused(box.portero("restore", "--replace", backup), "is live")
    ok(box.portero("restore", "--dry-run", backup))
    box.write("end")
    assert agent.wait() == 0

    assert {path.stat().st_mode & 0o777 for path in [backup, *backup.rglob("*")]} == {0o600, 0o700}
    ok(box.host("sha256sum", "--check", "SHA256SUMS", cwd=backup))
    ok(box.portero("verify", "--checkpoint", backup / "checkpoint"))
    refused(box.portero("backup", backup), "name a new one")
    held = box.records("--store", backup)

    shutil.rmtree(box.state)
    ok(box.portero("restore", "--key", old, backup, umask=0))
    assert not [path for path in box.state.rglob("*") if path.stat().st_mode & 0o077]
    *records, last = box.records()
    assert records == held and (last["kind"], last["arg"]) == ("restore", str(backup))
    assert "api" in ok(box.portero("secret", "list")) and ok(box.portero("key")).strip() == new
    ok(box.run("true"))
    ok(box.portero("verify", "--key", old))


def test_a_backup_that_was_changed_replaces_nothing(box):
    set_secret(box)
    good, bad, other = (box.root / name for name in ("good", "bad", "other"))
    ok(box.portero("backup", other))
    support_run(box, first=2)
    ok(box.portero("backup", good))
    support_run(box, RUN_B, first=8)
    later, before = box.write("later", ok(box.portero("checkpoint"))), contents(box.state)
    data = (good / "store/data.mdb").read_bytes()

    for name, content, said in [
        ("SHA256SUMS", None, "finished"), ("secrets/api", b"x", "secrets/api"),
        ("secrets/api", None, "secrets/api"), ("secrets/more", b"x", "secrets/more"),
        ("signing.key", b"\1" * 33, "signing.key"), ("store/data.mdb", None, "data.mdb"),
        ("store/data.mdb", data[:len(data) // 2], "damaged"),
        ("store/data.mdb", data.replace(b"grants.modify", b"grants.modifx"), "edited"),
        ("store/data.mdb", (other / "store/data.mdb").read_bytes(), "not the one"),
        ("token", later, "plain file"),
    ]:
        shutil.copytree(good, bad)
        (bad / name).unlink(missing_ok=True)
        if isinstance(content, bytes):
            (bad / name).write_bytes(content)
        elif content:
            (bad / name).symlink_to(content)
        refused(box.portero("restore", "--replace", bad), said)
        shutil.rmtree(bad)
    refused(box.portero("restore", "--replace", "--checkpoint", later, good), "truncated")
    refused(box.portero("restore", good), "--replace")
    assert contents(box.state) == before
    ok(box.portero("restore", "--replace", good))


def test_a_restore_resets_no_cap_in_silence_and_a_feed_misses_nothing(box, spend):
    set_secret(box)
    assert spend(1) == 1
    backup = box.root / "backup"
    ok(box.portero("backup", backup))
    ok(box.portero(*FEED))
    assert spend(1) == 1
    ok(box.portero(*FEED))
    set_secret(box, "newer")

    said = ok(box.portero("restore", "--replace", backup))
    assert "may not count" not in said and "rotate again" not in said
    assert spend(3) == 1 and "newer" in ok(box.portero("secret", "list"))
    refused(box.portero(*FEED), "restored")
    (aside,) = box.state.glob("replaced-*")
    assert "newer" in ok(box.portero(*FEED, "--store", aside))
    (box.project / "cursor").unlink()
    assert '"event_code":"restore"' in ok(box.portero(*FEED))

    shutil.rmtree(box.state)  # with the ledger, which a new host then begins anew
    set_secret(box, requests=4)
    assert spend(2) == 2
    said = ok(box.portero("restore", "--replace", backup))
    assert 'The cap of "api" may not count' in said and "rotate again" in said
    assert "may not count" in box.records("--kind", "restore")[0]["target"]
    assert spend(3) == 1


def test_a_restore_that_is_killed_can_be_run_again(box):
    set_secret(box)
    key, backup = ok(box.portero("key")).strip(), box.root / "backup"
    ok(box.portero("backup", backup))
    for count in range(1, 100):
        shutil.rmtree(box.state)
        support_run(box)
        killed = box.host("strace", "-o", "/dev/null", "-e",
                          f"inject=/^renameat2?$:signal=KILL:when={count}",
                          PORTERO, "restore", "--replace", backup)
        if killed.returncode == 0:
            break
        ok(box.portero("restore", "--replace", backup))
        ok(box.portero("verify", "--key", key))
        assert any(RUN_A in box.portero("runs", "--json", "--store", aside).stdout
                   for aside in box.state.glob("replaced-*"))
    assert count > 4 and not (box.state / ".restore").exists()


def test_a_full_disk_at_any_sync_loses_no_record_key_or_secret(box):
    set_secret(box)
    support_run(box, first=2)
    key, backup = ok(box.portero("key")).strip(), box.root / "backup"
    ok(box.portero("backup", backup))
    for command in (["restore", "--replace", backup], ["key", "rotate"]):
        for count in range(1, 100):
            full = box.host("strace", "-o", "/dev/null", "-e",
                            f"inject=fsync,fdatasync:error=ENOSPC:when={count}+", PORTERO, *command)
            if full.returncode == 0:
                break
            refused(full, "portero: ")
            if command[0] == "restore" and not (box.state / "store").exists():
                ok(box.portero(*command))
            ok(box.portero("verify", "--key", key))
        assert 2 < count < 99 and RUN_A in ok(box.portero("runs", "--json"))
    ok(box.run("true"))
    assert "api" in ok(box.portero("secret", "list"))


def test_retention_follows_a_run_once_an_hour(box):
    def pruned():
        return wait_until(lambda: box.host("flock", "-n", log, "cat", log).stdout)

    log = box.state / "retention.log"
    support_run(box, at=time.time_ns() - 40 * 86400 * 10**9)
    ok(box.run("true"))
    assert not log.exists()
    for text, said in [('{"retention": {"day": 30}}', 'settings.json: retention: unknown key'),
                       ('{"retention": {"days": "30d"}}', "retention.days")]:
        box.write(SETTINGS, text)
        result = box.run("true")
        assert result.returncode == 0 and said in result.stderr and not log.exists()
        refused(box.portero("prune", "--retention"), said)

    box.write(SETTINGS, '\ufeff{"retention": {"days": 30}}\r\n')
    assert "Would erase 6 records" in ok(box.portero("prune", "--retention", "--dry-run"))
    ok(box.run("true"))
    assert "Erased 6 records" in pruned()
    ok(box.run("true"))
    assert "Erased 6 records" in pruned()

    fill(box, 12000)
    box.write(SETTINGS, json.dumps({"retention": {"maxMiB": 2}}))
    ok(box.run("true"))
    assert float(pruned().split(" MiB")[0].split()[-1]) <= 2
    log.write_text("portero: the disk is full\n")
    os.utime(log, (0, time.time() - 3601))
    assert "prune failed: the disk is full" in box.run("true").stderr
    assert "Nothing to prune" in pruned()
    ok(box.portero("verify"))


@pytest.mark.parametrize("linked", ["file", "hard", "folder", "parent"])
def test_an_agent_cannot_set_retention_through_a_link(box, linked):
    support_run(box, at=time.time_ns() - 40 * 86400 * 10**9)
    real, settings = box.write("config/portero/settings.json", "{}"), box.write(SETTINGS)
    up = {"folder": 1, "parent": 2}.get(linked, 0)
    name, target = ([path, *path.parents][up] for path in (settings, real))
    ok(box.host("rm", "-r", name))
    (os.link if linked == "hard" else os.symlink)(target, name)

    result = box.sh(f"""echo '{{"retention": {{"days": 1}}}}' > {real}; true""")
    assert real.read_text() == "{}" or "is a link" in result.stderr
    assert "Would erase" not in box.portero("prune", "--retention", "--dry-run").stdout
    assert RUN_A in ok(box.portero("runs", "--json"))
