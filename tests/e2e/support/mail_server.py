"""An SMTP server on loopback."""
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from person import answer, ending
from servers import authority, free_port

PASSWORD = "made-up-" + "smtp-password"


def start(box, grant, to="ana@example.com", subject="Hello", body="Dear Ana\n", **options):
    return box.start("sh", "-c", 'printf %s "$3" | portero call mail.send "$1" "$2"', "sh",
                     to, subject, body, grant=grant, **options)


class Server:
    """aiosmtpd on loopback, standing in for mail.example.com."""

    def __init__(self, tls="starttls", names=("mail.example.com",), after_data=None):
        self.mails, self.logins, self.after_data = [], [], after_data
        context = authority().context(names)
        options = {"starttls": {"tls_context": context}, "smtps": {"ssl_context": context},
                   "none": {}}[tls]
        self.port = free_port()
        self.scheme = "smtps" if tls == "smtps" else "smtp"
        self.controller = Controller(
            self, hostname="127.0.0.1", port=self.port, server_hostname="mail.example.com",
            ready_timeout=60, authenticator=self.log_in, auth_require_tls=False, **options)

    def __enter__(self):
        self.controller.start()
        return self

    def __exit__(self, *details):
        self.controller.stop()

    def log_in(self, server, session, envelope, mechanism, data):
        self.logins.append((data.login.decode(), data.password.decode()))
        return AuthResult(success=True)

    async def handle_RCPT(self, server, session, envelope, address, options):
        envelope.rcpt_tos.append(address)
        return "550 no such user" if address.startswith("nobody") else "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.mails.append(envelope)
        if self.after_data:
            self.after_data(server)
        return "250 OK"

    def start(self, box, entry=(), **fields):
        entry = {"name": "mail.send", "from": "help@example.com",
                 "smtp": f"{self.scheme}://mail.example.com:587", **dict(entry)}
        flags = ["--cacert", str(authority().path),
                 "--connect-to", f"mail.example.com:587:localhost:{self.port}"]
        return start(box, [entry], flags=flags, **fields)

    def send(self, box, **options):
        agent = self.start(box, **options)
        answer(box, agent)
        return ending(agent)
