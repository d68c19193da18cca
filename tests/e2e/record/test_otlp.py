"""`portero export --format otlp`, against OpenTelemetry's own schema."""
import base64
import hashlib
import json

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

from feeds import Collector, parse
from harness import BUILD, ok
from store_kit import (KINDS, OUTCOMES, TICKET, append, attempt, fill, record, support_run,
                       trigger)

OTLP = ["export", "--format", "otlp"]


@pytest.fixture(scope="module")
def request_type():
    pool = descriptor_pool.DescriptorPool()
    schema = descriptor_pb2.FileDescriptorSet.FromString((BUILD / "otlp/logs.desc").read_bytes())
    for file in schema.file:
        pool.Add(file)
    found = pool.FindMessageTypeByName(
        "opentelemetry.proto.collector.logs.v1.ExportLogsServiceRequest")
    if hasattr(message_factory, "GetMessageClass"):
        return message_factory.GetMessageClass(found)
    return message_factory.MessageFactory(pool).GetPrototype(found)


def attributes(holder):
    pairs = [(each["key"], *each["value"].values()) for each in holder["attributes"]]
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


def log_records(text, request_type):
    """Protobuf refuses an unknown field, and must write each request back as it was."""
    found = []
    for request in parse(text):
        message = json_format.ParseDict(request, request_type())
        assert json_format.MessageToDict(message, use_integers_for_enums=True) == request
        (logs,) = request["resourceLogs"]
        assert {"service.name", "service.instance.id", "host.name"} <= set(
            attributes(logs["resource"]))
        found += logs["scopeLogs"][0]["logRecords"]
    return found


def test_every_request_is_valid_and_says_what_ocsf_says(box, request_type):
    odd = '"\\\n\udcff\u202e' * 9000
    support_run(box)
    append(box, [*(attempt("fs.read", "a", outcome) for outcome in OUTCOMES[1:]),
                 *(record(kind, count=2) for kind in KINDS[1:-1]),
                 attempt(odd, odd, "forbidden", run=odd, agent=odd, cause=trigger(odd))])
    fill(box, 100)
    printed = ok(box.portero(*OTLP))
    ok(box.portero(*OTLP, "--output", "logs"))
    with Collector() as server:
        ok(box.portero(*OTLP, "--to", server.url + "/v1/logs"))
    events = parse(ok(box.portero("export", "--format", "ocsf")))

    assert printed.count("\n") > 1 and json.loads(server.taken[0])
    for text in printed, (box.project / "logs").read_text(), "".join(server.taken):
        logs = log_records(text, request_type)
        assert len(logs) == len(events)
        for log, event in zip(logs, events):
            own = attributes(log)
            assert own["log.record.uid"] == event["metadata"]["uid"]
            assert int(log["timeUnixNano"]) // 10**6 == event["time"]
            assert log["severityNumber"] == {1: 9, 3: 13, 4: 17}[event["severity_id"]]
            assert own.get("user.id") == event.get("actor", {}).get("user", {}).get("uid")
            assert {name: own[f"portero.{name}"] for name in event["unmapped"]} == {
                name: str(value) for name, value in event["unmapped"].items()}

    blamed = attributes(logs[3])
    assert (blamed["portero.outcome"], blamed["portero.seq"]) == ("out_of_scope", "4")
    assert blamed["portero.source_sha256"] == hashlib.sha256(TICKET).hexdigest()
    assert hashlib.sha256(b"\0" + base64.b64decode(blamed["portero.raw_data"])).digest() == (
        base64.b64decode(blamed["portero.leaf_hash"]))
    with pytest.raises(json_format.ParseError):
        log_records(printed.replace("severityText", "severity"), request_type)
