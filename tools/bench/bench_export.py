"""A feed to a URL, against the rate that a host must reach; metrics, against reading it all."""
from __future__ import annotations

import threading
from collections.abc import Iterator
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from common import Bench, Row

RECORDS, RECORDS_IF_QUICK = 60_000, 10_000
WANTED_PER_SECOND = 20_000
MARKS = {"ocsf": b'"class_uid"', "otlp": b'"timeUnixNano"'}  # once in each event


class Sink(BaseHTTPRequestHandler):
    """Counts events, on the same cores as the feed."""

    protocol_version = "HTTP/1.1"
    events = 0

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        Sink.events += body.count(MARKS[self.path[1:]])
        self.send_response(204)
        self.end_headers()

    def log_message(self, format: str, *arguments: object) -> None:
        pass


def feed_rate(bench: Bench, name: str, port: int, records: int) -> float:
    """Events a second, from the first record on, with a cursor that is synced for each batch."""
    cursor = bench.scratch / "cursor"
    cursor.unlink(missing_ok=True)
    Sink.events = 0
    spent = bench.milliseconds([bench.portero, "export", "--format", name, "--cursor", cursor,
                                "--to", f"http://127.0.0.1:{port}/{name}"])
    if Sink.events != records + 1:
        raise RuntimeError(f"{Sink.events} events arrived for {records} records and a checkpoint")
    return Sink.events / spent * 1000


def rows(bench: Bench) -> Iterator[Row]:
    records = RECORDS_IF_QUICK if bench.quick else RECORDS
    bench.output([bench.build / "bench" / "store-bench", "fill", bench.env["PORTERO_HOME"],
                  str(records)])
    with ThreadingHTTPServer(("127.0.0.1", 0), Sink) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        rates = bench.medians({name: partial(feed_rate, bench, name, server.server_port, records)
                               for name in MARKS}, rounds=3, warm_up=False)
        server.shutdown()
    for name, rate in rates.items():
        yield Row(f"export --format {name} --to URL, {records:,} records", rate, WANTED_PER_SECOND,
                  "the wanted rate", unit="events/s", at_least=1)

    times = bench.medians({
        "metrics": partial(bench.milliseconds, [bench.portero, "metrics"]),
        "count": partial(bench.milliseconds, [bench.portero, "log", "--count-by", "outcome"]),
    }, rounds=3)
    yield Row(f"metrics, {records:,} records", times["metrics"], times["count"], "log --count-by")
