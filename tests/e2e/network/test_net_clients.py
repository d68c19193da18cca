"""The real psql and ssh through net.connect. Needs postgresql, openssh-client, openssh-server."""
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import ok, wait_until
from postgres import as_demo
from servers import StreamServer, free_port

pytestmark = pytest.mark.slow


def connect(target):
    return [{"name": "net.connect", "allowlist": [target]}]


@pytest.fixture
def folder():
    """With a path short enough for a socket."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as path:
        yield Path(path)


def test_psql_by_port_by_name_and_by_socket(box, folder):
    port = free_port()
    ok(box.host(*as_demo(folder, "initdb"), "-N", "-A", "trust", folder / "db"))
    server = box.spawn(*as_demo(folder, "postgres"), "-D", folder / "db", "-k", folder,
                       "-h", "127.0.0.1", "-p", str(port))
    try:
        wait_until(lambda: box.host("pg_isready", "-h", folder, "-p", str(port), "-U", "demo")
                   .returncode == 0)
        for host, target in [("localhost", f"localhost:{port}"),
                             ("db.example.com", f"db.example.com:{port}"),
                             (folder, f"unix:{folder}/.s.PGSQL.{port}")]:
            query = ("psql", "-h", host, "-p", str(port), "-U", "demo", "-Atc", "select 6 * 7",
                     "postgres")
            flags = ["--connect-to", "db.example.com::127.0.0.1:"]
            assert ok(box.run(*query, grant=connect(target), flags=flags)) == "42\n"
            assert box.attempts("--tool", "net.connect")[-1]["outcome"] == "allowed"
            assert box.run(*query, grant=[], flags=flags).returncode == 2
    finally:
        server.terminate()
        server.communicate()


def test_ssh_by_port_by_name_and_by_socket(box, folder):
    for key in (folder / "host", box.project / "key"):
        ok(box.host("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key))
    host_key = (folder / "host.pub").read_text()
    box.write("known", f"stand-in {host_key}")

    def serve(connection):
        subprocess.run([*as_demo(folder, "sshd"), "-i", "-f", "/dev/null", "-h", folder / "host",
                        "-o", f"AuthorizedKeysFile={box.project}/key.pub", "-o", "StrictModes=no",
                        "-o", "ForceCommand=cat", "-o", "PermitUserRC=no", "-E", folder / "log"],
                       stdin=connection, stdout=connection, check=False)

    with StreamServer(serve) as tcp, StreamServer(serve, path=folder / "sshd") as unix:
        for target, way in [
            (f"localhost:{tcp.port}", ["-p", str(tcp.port), "localhost"]),
            ("git.example.com:22", ["git.example.com"]),
            (f"unix:{folder}/sshd",
             ["-o", f"ProxyCommand=portero call net.connect unix:{folder}/sshd", "localhost"]),
        ]:
            assert ok(box.run(
                "ssh", "-T", "-l", "demo", "-i", "key", "-o", "HostKeyAlias=stand-in",
                "-o", "UserKnownHostsFile=known", "-o", "BatchMode=yes", *way, input="hello\n",
                grant=[*connect(target), {"name": "fs.read", "scope": ["."]}],
                flags=["--connect-to", f"git.example.com:22:127.0.0.1:{tcp.port}"])) == "hello\n"
    assert (tcp.connections, unix.connections) == (2, 1)
