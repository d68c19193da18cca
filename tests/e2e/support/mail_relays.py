"""Real mail servers, each in a sandbox of its own. They listen on loopback, and can only write a
message into the test's folder. Like strict relays, both refuse a bare name after EHLO. They know
ana and luis at example.com, and take messages of up to 100 KiB."""
import email
import email.policy
import select
import socket
import subprocess

from harness import BUILD, ok, wait_until
from mail_server import PASSWORD
from servers import StreamServer, authority, free_port

HOST = "mail.example.com"


class Relay:
    """`ports` maps a scheme to its port, and `cacert` verifies the server."""

    def __init__(self, box):
        self.box, self.log = box, box.root / "relay.log"
        self.etc, self.mail = box.root / "etc", box.root / "mail"
        self.etc.mkdir()
        self.mail.mkdir()

    def start(self, program, arguments, accounts, files, options, environment=()):
        """`accounts` maps names to ids, and `files` fills /etc."""
        path = BUILD / "mail-servers" / program
        assert path.exists(), f"`make test-programs` could not fetch Debian's {program}"
        for name, text in {
            "passwd": "".join(f"{name}:x:{n}:{n}::/:/bin/sh\n" for name, n in accounts.items()),
            "group": "".join(f"{name}:x:{n}:\n" for name, n in accounts.items()), **files,
        }.items():
            (self.etc / name).write_text(text)
            (self.etc / name).chmod(0o600)
        with self.log.open("w") as log:
            self.process = self.box.spawn(
                "bwrap", "--unshare-user", "--unshare-pid", "--die-with-parent", *options,
                *(word for folder in ("/usr", "/bin", "/lib", "/lib64")
                  for word in ("--ro-bind-try", folder, folder)),
                "--dev", "/dev", "--proc", "/proc", "--dir", "/tmp",
                "--ro-bind", self.etc, "/etc", "--bind", self.mail, "/var/spool", "--chdir", "/",
                "--ro-bind", path.parent, "/usr/sbin",
                "env", *environment, f"/usr/sbin/{program}", *arguments,
                stdout=log, stderr=subprocess.STDOUT)

    def wait_for(self, words):
        def logged():
            assert self.process.poll() is None, self.log.read_text()
            return words in self.log.read_text()
        wait_until(logged, words)

    def kept(self):
        """The messages that it has accepted."""
        return [email.message_from_bytes(path.read_bytes(), policy=email.policy.default)
                for path in self.mail.glob(self.KEPT)]

    def close(self):
        print(self.log.read_text())  # shown if the test failed


class OpenSmtpd(Relay):
    """Version 6.8 cannot finish a handshake with OpenSSL 3, so the test ends TLS in front of it. It
    offers no login without TLS of its own. Delivery is paused, so messages stay in its queue."""

    KEPT = "smtpd/queue/*/*/message"
    CONFIG = """
table people {{ "ana@example.com" = "ana", "luis@example.com" = "ana" }}
filter strict phase ehlo match !helo regex "[.]" disconnect "504 5.5.2 need a full host name"
listen on 127.0.0.1 port {port} hostname {host} filter strict
smtp max-message-size 100K
action keep maildir virtual <people>
match from any for domain example.com action keep
"""
    # The sandbox maps one id, and these let smtpd believe that it changes to others.
    WRAPPERS = ["LD_PRELOAD=libuid_wrapper.so:libnss_wrapper.so", "UID_WRAPPER=1",
                "NSS_WRAPPER_PASSWD=/etc/passwd", "NSS_WRAPPER_GROUP=/etc/group"]

    def __init__(self, box):
        super().__init__(box)
        self.port, self.context, self.cacert = free_port(), authority().context(), authority().path
        self.start("smtpd", ["-d", "-v", "-T", "smtp", "-P", "mda"],
                   {"root": 0, "opensmtpd": 0, "opensmtpq": 0, "ana": 1000},
                   {"smtpd.conf": self.CONFIG.format(host=HOST, port=self.port), "mailname": HOST},
                   ["--uid", "0", "--gid", "0", "--cap-add", "CAP_SYS_CHROOT", "--dir", "/var/run",
                    "--dir", "/var/lib/opensmtpd/empty"], self.WRAPPERS)
        self.front = StreamServer(self.end_tls)
        self.ports = {"smtps": self.front.port}
        self.wait_for("smtp: will accept at most")

    def end_tls(self, connection):
        with self.context.wrap_socket(connection, server_side=True) as client, \
                socket.create_connection(("127.0.0.1", self.port)) as server:
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                (server if source is client else client).sendall(data)

    def close(self):
        self.front.close()
        super().close()


class Exim(Relay):
    """With STARTTLS, implicit TLS, and a login that it insists on."""

    KEPT = "kept/new/*"
    CONFIG = """
primary_hostname = {host}
local_interfaces = 127.0.0.1
daemon_smtp_ports = {smtp} : {smtps}
tls_on_connect_ports = {smtps}
tls_certificate = /etc/relay.pem
tls_privatekey = /etc/relay.key
spool_directory = /var/spool
log_file_path = /tmp/%slog
pid_file_path = /tmp/pid
keep_environment =
message_size_limit = 100K
acl_smtp_rcpt = recipient

begin acl
recipient:
  deny !condition = ${{if match{{$sender_helo_name}}{{[.]}}}}
       message = need a full host name
  deny !recipients = ana@example.com : luis@example.com
       message = Invalid recipient
  accept authenticated = *

begin routers
keep:
  driver = accept
  transport = keep

begin transports
keep:
  driver = appendfile
  directory = /var/spool/kept
  maildir_format
  user = Debian-exim

begin authenticators
plain:
  driver = plaintext
  public_name = PLAIN
  server_prompts = :
  server_advertise_condition = ${{if def:tls_in_cipher}}
  server_condition = ${{if eq{{$auth2 $auth3}}{{help@example.com {password}}}}}
"""

    def __init__(self, box):
        super().__init__(box)
        self.ports = {"smtp": free_port(), "smtps": free_port()}
        self.cacert = self.etc / "relay.pem"
        ok(box.host("openssl", "req", "-x509", "-config", "/dev/null", "-newkey", "ec", "-pkeyopt",
                    "ec_paramgen_curve:P-256", "-nodes", "-subj", f"/CN={HOST}", "-addext",
                    f"subjectAltName=DNS:{HOST}", "-keyout", self.etc / "relay.key",
                    "-out", self.cacert))
        self.start("exim4", ["-C", "/etc/exim.conf", "-bdf", "-d-all+receive+interface"],
                   {"root": 0, "Debian-exim": 100},
                   {"exim.conf": self.CONFIG.format(host=HOST, password=PASSWORD, **self.ports)},
                   ["--uid", "100", "--gid", "100"])
        self.wait_for("Listening...")
