"""Fetching needs no more than reading a host. Pushing needs a grant, and no key in the capsule."""
import base64
import gzip
import json
import os
import pwd
import subprocess

import pytest

from git_host import HOST, URL, GitHost
from git_kit import LFS, add_settings, host, inside, repository  # noqa: F401
from harness import ok, wait_until
from servers import StreamServer

TOKEN = "made-up-token-0123456789"
LOGIN = "Basic " + base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
WANT = b"0032want " + b"a" * 40 + b"\n00000009done\n"
PACK = "Content-Type: application/x-git-upload-pack-request"
BATCH = "Content-Type: application/vnd.git-lfs+json"


@pytest.fixture
def site(box):
    host(box, f"git clone -q --bare . ../served/app.git; git remote add origin {URL}")
    with GitHost(box.root / "served", LOGIN) as server:
        yield server


def reading(site):
    return ["--web", HOST, *site.flags(HOST)]


@pytest.mark.parametrize("version", [0, 2])
def test_reading_a_host_is_enough_to_clone_and_fetch(box, site, version):
    # So many commits that git compresses its list of them.
    host(box, "for i in $(seq 60); do git commit -q --allow-empty -m $i; done")
    host(box, "git update-ref refs/heads/new $(git commit-tree -m new main^{tree})",
         cwd=box.root / "served/app.git")
    git = f"git -c protocol.version={version}"
    script = f"{git} fetch -q; {git} clone -q --depth 1 {URL} copy; git log --format=%s origin/new"
    assert inside(box, script, flags=reading(site)) == "new\n"
    assert any(seen.headers["Content-Encoding"] == "gzip" for seen in site.requests)


def batch(**more):
    return json.dumps({"operation": "download", "objects": [{"oid": "a" * 64, "size": 1}], **more})


def test_nothing_else_passes_for_a_fetch(box, site):
    lfs, zipped = "info/lfs/objects/batch", "Content-Encoding: gzip"
    fetches = [
        ("git-upload-pack", WANT, PACK),
        ("git-upload-pack", gzip.compress(WANT), PACK, zipped),
        (lfs, batch(), BATCH),
    ]
    others = [
        ("git-receive-pack", WANT, PACK),
        ("git-upload-pack?service=git-receive-pack", WANT, PACK),
        ("issues;/git-upload-pack", WANT, PACK),
        ("issues%3f/git-upload-pack", WANT, PACK),
        ("git-upload-pack", WANT, "Content-Type: application/json"),
        ("git-upload-pack", WANT, PACK, "Content-Type: application/json"),
        ("git-upload-pack", WANT + b"some text", PACK),
        ("git-upload-pack", b"000dsome text", PACK),
        ("git-upload-pack", (b"0104ref-prefix " + b"x" * 245) * 200, PACK),
        ("git-upload-pack", WANT * 20000, PACK),
        ("git-upload-pack", gzip.compress(WANT) + b"more", PACK, zipped),
        ("git-upload-pack", gzip.compress(b"some text"), PACK, zipped),
        (lfs, batch(operation="upload"), BATCH),
        (lfs, batch(Operation="upload"), BATCH),
        (lfs, batch(ref={"text": "x"}), BATCH),
        (lfs, batch()[:-1] + ', "operation": "download"}', BATCH),
    ]
    script = ""
    for i, (path, body, *headers) in enumerate(fetches + others):
        box.write(f"body{i}", body)
        options = " ".join(f"-H '{header}'" for header in headers)
        script += f"curl -so /dev/null -w '%{{http_code}} ' {options} "
        script += f"--data-binary @body{i} '{URL}/{path}'\n"
    site.default = "answered"
    codes = box.sh(script, flags=reading(site)).stdout.split()
    assert codes == ["200"] * len(fetches) + ["403"] * len(others)
    assert len(site.requests) == len(fetches)


def test_push_over_https_with_a_stored_secret_and_lfs_both_ways(box, site):
    add_settings(box, LFS)
    box.write(".gitattributes", "*.bin filter=lfs -text\n")
    box.write("b.bin", "large\n")
    inside(box, "git checkout -qb topic; git add -A; git commit -qm large")
    assert box.sh("git push origin topic", flags=reading(site)).returncode != 0
    assert not site.large_files

    ok(box.portero("secret", "set", "git", "--host", HOST, input=TOKEN))
    push = {"name": "web.request", "allowlist": [HOST], "methods": ["GET", "POST", "PUT"],
            "secret": "git", "requiresHumanApproval": False}
    said = inside(box, "git push -qu origin topic; env; git config -l",
                  grant={"extends": "default", "tools": [push]}, flags=site.flags(HOST))
    assert TOKEN not in said and list(site.large_files.values()) == [b"large\n"]
    assert host(box, "git rev-parse --abbrev-ref @{upstream}") == "origin/topic\n"

    script = f"git clone -qb topic {URL} copy; cat copy/b.bin"
    assert inside(box, script, flags=reading(site)) == "large\n"


def test_push_over_ssh_with_the_key_in_an_agent_outside(box):
    keys = box.root / "keys"
    keys.mkdir()
    # OpenSSH runs as an ordinary user with a made-up account, and needs nothing of the system's.
    uid = os.getuid() or pwd.getpwnam("nobody").pw_uid
    (keys / "passwd").write_text(f"git:x:{uid}:{uid}::{keys}:/bin/sh\n")
    (keys / "group").write_text(f"git:x:{uid}:\n")
    account = {"LD_PRELOAD": "libnss_wrapper.so", "NSS_WRAPPER_PASSWD": str(keys / "passwd"),
               "NSS_WRAPPER_GROUP": str(keys / "group"), "PATH": "/usr/bin:/bin"}
    unshare = [] if os.getuid() else ["unshare", f"--map-user={uid}", f"--map-group={uid}"]

    host(box, "git clone -q --bare . ../app.git; cd ../keys; "
              "for k in host user; do ssh-keygen -q -t ed25519 -N '' -f $k; done",
         env=account if os.getuid() else {})
    socket = keys / "agent"
    box.spawn("ssh-agent", "-D", "-a", socket)
    wait_until(socket.exists)
    ok(box.host("ssh-add", keys / "user", env={"SSH_AUTH_SOCK": str(socket)}))

    def serve(connection):
        subprocess.run(
            [*unshare, "/usr/sbin/sshd", "-i", "-f", "/dev/null", "-h", keys / "host",
             "-E", keys / "log", "-o", f"AuthorizedKeysFile={keys}/user.pub",
             "-o", "StrictModes=no"],
            stdin=connection, stdout=connection, env=account, check=False)

    with StreamServer(serve) as server:
        box.write("~/.ssh/known_hosts", f"{HOST} {(keys / 'host.pub').read_text()}")
        host(box, f"git remote add origin git@{HOST}:{box.root}/app.git")
        script = f"git checkout -qb topic; git push -qu origin topic; test ! -e {keys}/user"
        flags = ["--connect", f"{HOST}:22", "--read", "~/.ssh/known_hosts",
                 "--connect-to", f"{HOST}:22:127.0.0.1:{server.port}"]
        assert "Permission denied" in box.sh("git push origin main", flags=flags).stderr
        inside(box, script, env={"SSH_AUTH_SOCK": str(socket)},
               flags=[*flags, "--connect", f"unix:{socket}", "--env", "SSH_AUTH_SOCK"])
    assert "topic" in host(box, "git -C ../app.git branch")
    assert host(box, "git rev-parse --abbrev-ref @{upstream}") == "origin/topic\n"
