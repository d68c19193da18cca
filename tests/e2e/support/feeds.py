"""What the tests of feeds share: a server that takes events, and ways to read them."""
import json

from harness import wait_until
from servers import WebServer


def parse(text):
    return [json.loads(line) for line in text.split("\n")[:-1]]


def numbers(events):
    return [e["metadata"]["sequence"] for e in events
            if e["metadata"]["event_code"] != "checkpoint"]


def cursor_of(box):
    cursor = box.project / "cursor"
    return int(cursor.read_text().split()[1]) if cursor.exists() else 0


def wait_for_cursor(box, seq):
    wait_until(lambda: cursor_of(box) >= seq, "the cursor")


class Collector(WebServer):
    """Answers with the routes in `script`, one for each request, and then takes what comes."""

    def __init__(self, *script, **options):
        self.script, self.taken = list(script), []
        super().__init__(default=self._answer, **options)

    def _answer(self, exchange):
        if not self.script:
            self.taken.append(exchange.body.decode())
            return (204, {}, "")
        answer = self.script.pop(0)
        return answer(exchange) if callable(answer) else answer

    def events(self):
        return parse("".join(self.taken))
