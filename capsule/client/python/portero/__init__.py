"""Portero from Python: calls to the broker inside a capsule, and runs started from the host.

    with portero.open("tickets/1.txt") as ticket:
        print(ticket.read())

A refusal raises Refused; any other failure raises OSError. A call that needs a person's approval
waits for it. Each call has its own connection, so threads and forked children need no care.
"""
from ._calls import (acquire, call, connect, execute, listdir, mcp, open, query, send_mail,
                     terminal, tools)
from ._delegate import delegate
from ._exchange import Refused
from ._host import changes, records
from ._launch import Completed, Run, run, start
from ._web import Response, get, request

__all__ = [
    "Completed", "Refused", "Response", "Run", "acquire", "call", "changes", "connect", "delegate",
    "execute", "get", "listdir", "mcp", "open", "query", "records", "request", "run", "send_mail",
    "start", "terminal", "tools",
]
