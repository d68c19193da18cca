"""The ways that docs/mcp.md gives for an official client to wait for a person."""
import re
import time

import pytest

from harness import BUILD, PORTERO, SOURCE, ok, wait_until
from person import ending, outbox, waiting

WAYS = re.findall(r"^\| `(\{.*\})` \|", (SOURCE / "docs/mcp.md").read_text(), re.MULTILINE)


@pytest.mark.npm
@pytest.mark.parametrize("library, impatient, longer", [
    ("sdk", "{timeout: 200}", 0),
    pytest.param("sdk", "{}", 12, marks=pytest.mark.slow),
    pytest.param("client", "{}", 12, marks=pytest.mark.slow),
])
def test_a_client_outwaits_its_default_timeout(box, library, impatient, longer):
    client = box.spawn("node", SOURCE / "tests/e2e/support/mcp_patient_client.mjs",
                       BUILD / "node_modules", library, f"[{', '.join([impatient, *WAYS])}]",
                       PORTERO, "run", "--grant", box.grant_file([{"name": "mail.send"}]), "--",
                       "portero", "mcp")
    assert "timed out" in client.stdout.readline() and len(WAYS) == 2
    time.sleep(longer)
    wait_until(lambda: sorted(each["request"]["subject"] for each in waiting(box)) == ["1", "2"],
               "the patient calls alone")
    for question in waiting(box):
        ok(box.portero("approve", question["id"]))
    assert ending(client)[:2] == (0, "sent\nsent\n") and len(outbox(box)) == 2
