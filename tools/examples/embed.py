"""The Python module on both sides: starts an agent that answers a ticket by mail, and asks you.

Usage, in a folder with tickets/1.txt: PYTHONPATH=PREFIX/lib/portero/python python3 embed.py GRANT
"""
import json
import subprocess
import sys

import portero

AGENT = """
import portero

with portero.open("tickets/1.txt") as ticket:
    subject = ticket.readline().strip()
try:
    portero.send_mail("cliente@example.com", f"Re: {subject}", "Ya lo estamos revisando.")
    print("sent")
except portero.Refused as refusal:
    print(refusal.strerror)
"""

with portero.start(["python3", "-c", AGENT], grant=sys.argv[1], stdin=subprocess.DEVNULL) as run:
    for event in run.events():
        if event["event"] == "approval":
            print(json.dumps(event["request"], indent=2))
            said = input("y to approve, or a reason to reject: ")
            if said == "y":
                run.approve(event["id"], approver="the support desk")
            else:
                run.reject(event["id"], approver="the support desk", reason=said)
        elif event["event"] == "refusal":
            print("refused:", json.dumps([event["tool"], event["arg"]]))
print(len(run.records("--kind", "attempt")), "attempts are on record")
sys.exit(run.returncode)
