"""Debian's PostgreSQL on loopback, from a scratch folder."""
import glob
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import wait_until
from servers import authority, free_port


def as_demo(folder, name):
    """The start of a command for a server, which wants an ordinary account that has a name."""
    folders = [*glob.glob("/usr/lib/postgresql/*/bin"), "/usr/sbin", os.environ["PATH"]]
    path = shutil.which(name, path=":".join(folders))
    assert path, f"{name} is not installed"
    (folder / "passwd").write_text(f"demo:*:4242:{os.getgid()}::{folder}:/bin/sh\n")
    return ["bwrap", "--dev-bind", "/", "/", "--tmpfs", "/dev/shm", "--unshare-user", "--uid",
            "4242", "--unshare-pid", "--unshare-ipc", "--die-with-parent",
            "--ro-bind", folder / "passwd", "/etc/passwd", path]


class Postgres:
    """Its superuser `demo` needs no password on the Unix socket; on TCP everyone does. Its
    certificate is for db.example.com."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(dir="/var/tmp"))
        self.port = free_port()
        data, leaf = self.folder / "db", authority().certificate(["db.example.com"])
        subprocess.run([*as_demo(self.folder, "initdb"), "-N", "-E", "UTF8", "--no-locale",
                        "--auth-local=trust", "--auth-host=scram-sha-256", data],
                       check=True, stdout=subprocess.DEVNULL)
        self._server = subprocess.Popen(
            [*as_demo(self.folder, "postgres"), "-D", data, "-k", self.folder, "-h", "127.0.0.1",
             "-p", str(self.port), "-F", "--ssl=on", f"--ssl_cert_file={leaf}",
             f"--ssl_key_file={leaf.with_suffix('.key')}"], stderr=subprocess.DEVNULL)
        wait_until(lambda: self._psql("postgres", "SELECT 1").returncode == 0, "PostgreSQL")

    def _psql(self, database, sql):
        return subprocess.run(
            [shutil.which("psql", path=":".join(glob.glob("/usr/lib/postgresql/*/bin"))), "-XqAt",
             "-v", "ON_ERROR_STOP=1", "-h", self.folder, "-p", str(self.port), "-U", "demo",
             database], input=sql, text=True, capture_output=True, check=False)

    def sql(self, sql, database="crm"):
        result = self._psql(database, sql)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def close(self):
        self._server.terminate()
        self._server.wait()
        shutil.rmtree(self.folder, ignore_errors=True)
