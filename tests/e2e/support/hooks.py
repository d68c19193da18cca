"""`portero alerts` in the background, and a receiver that checks what it is sent."""
import base64
import hmac
import json
import time

from harness import PORTERO, TIMEOUT, ok, wait_until
from servers import WebServer

KEY = b"a made-up key of thirty-two byte"
SECRET = "whsec_" + base64.b64encode(KEY).decode()
MAIL = [{"name": "mail.send"}]
SEND = "printf 'Dear Ana' | portero call mail.send ana@example.com Hello"


def opened(request, key=KEY):
    """The alert in a request, which must be signed as Standard Webhooks says."""
    name, stamp = request.headers["webhook-id"], request.headers["webhook-timestamp"]
    mac = hmac.digest(key, f"{name}.{stamp}.".encode() + request.body, "sha256")
    assert request.headers["webhook-signature"] == "v1," + base64.b64encode(mac).decode()
    assert abs(time.time() - int(stamp)) < 300 and "Authorization" not in request.headers
    assert request.headers["Content-Type"] == "application/json"
    alert = json.loads(request.body)
    assert alert["id"] == name
    return alert


class Hook(WebServer):
    """`status(alert)` gives each answer. `flags` are those that send alerts here."""

    def __init__(self, box, status=lambda alert: 204, **options):
        self.status = status
        super().__init__(default=lambda sent: (self.status(json.loads(sent.body)), {}, ""),
                         **options)
        ok(box.portero("secret", "set", "hook", "--host", self.authority, input=SECRET))
        self.flags = ["--to", self.url + "/hook", "--secret", "hook"]

    def alerts(self, kind):
        return [alert for alert in map(opened, list(self.requests)) if alert["type"] == kind]

    def wait(self, kind, count=1):
        """The `data` of all of this kind, once there are so many."""
        wait_until(lambda: len(self.alerts(kind)) >= count, f"{count} of {kind}")
        return [alert["data"] for alert in self.alerts(kind)]


def hears(notifier, words):
    """Reads its standard error up to a line with these words."""
    lines = []
    for line in notifier.stderr:
        if words in line:
            return line
        lines.append(line)
    raise AssertionError(f"it ended without {words!r}: {lines}")


def start_alerts(box, *flags, program=PORTERO):
    notifier = box.spawn(program, "alerts", *flags)
    hears(notifier, "portero: alerting ")
    return notifier


def stop(notifier):
    notifier.terminate()
    errors = notifier.communicate(timeout=TIMEOUT)[1]
    assert notifier.returncode == 0, errors
    return errors


def refuse(box, *names):
    """One run that is refused each of these files. Returns the records' numbers."""
    code = """if True:
        import portero, sys
        for name in sys.argv[1:]:
            try:
                portero.open("/outside/" + name)
            except PermissionError:
                pass"""
    ok(box.python(code, *map(str, names), grant=[{"name": "fs.read", "scope": ["."]}]))
    return [each["seq"] for each in box.attempts("--run", "last", "--target", "/outside")]
