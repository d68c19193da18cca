"""agent.run: a sub-agent under a grant that is no wider than this capsule's."""
from __future__ import annotations

import json
import os
import selectors
import subprocess
from typing import Any, Mapping, Sequence

from ._exchange import Word, ask, to_bytes

CHUNK = 64 * 1024


def _communicate(fds: list[int], data: bytes) -> tuple[bytes, bytes]:
    """Writes and reads at once, or both ends could wait on a full pipe. Closes the input."""
    stdin, stdout, stderr = fds
    left, kept = memoryview(data), {stdout: bytearray(), stderr: bytearray()}
    os.set_blocking(stdin, False)
    with selectors.DefaultSelector() as selector:
        for fd in fds:
            selector.register(fd, selectors.EVENT_WRITE if fd == stdin else selectors.EVENT_READ)
        while selector.get_map():
            for key, _ in selector.select():
                if key.fd != stdin:
                    chunk = os.read(key.fd, CHUNK)
                    kept[key.fd] += chunk
                    if not chunk:
                        selector.unregister(key.fd)
                    continue
                try:
                    left = left[os.write(stdin, left[:CHUNK]):]
                except BrokenPipeError:  # it wants no more
                    left = left[:0]
                if not left:
                    selector.unregister(stdin)
                    os.close(fds.pop(0))
    return bytes(kept[stdout]), bytes(kept[stderr])


def delegate(argv: Sequence[Word], grant: Mapping[str, Any] | str | bytes, *,
             input: str | bytes = b"",
             env: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[bytes]:
    """Runs a command as a sub-agent, to its end. `grant` is a grant, or its JSON text. The names
    under its "env" take their values from `env`, by default this process's."""
    if isinstance(argv, (str, bytes)):
        raise TypeError("argv is a list of arguments, never a shell string")
    text = grant if isinstance(grant, (str, bytes)) else json.dumps(dict(grant), default=os.fspath)
    variables = [f"{name}={value}" for name, value in (os.environ if env is None else env).items()]
    with ask("agent.run", argv, text, environment=variables) as exchange:
        stdout, stderr = _communicate(exchange.fds, to_bytes(input)) if exchange.fds else (b"", b"")
        last = exchange.wait() if exchange.reply.more else exchange.reply
    return subprocess.CompletedProcess(argv, last.status, stdout, stderr)
