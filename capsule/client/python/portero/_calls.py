"""A function for each tool, but for the web's."""
from __future__ import annotations

import builtins
import errno
import io
import json
import os
import selectors
import socket
import subprocess
from typing import IO, Any, BinaryIO, Literal, Mapping, Sequence, TextIO, overload

from . import _web, _wire
from ._delegate import delegate
from ._exchange import Exchange, Word, ask, to_bytes

CHUNK = 64 * 1024


class _Drop(io.RawIOBase):
    """A file in a drop box. Only closing it tells whether the broker kept the bytes."""

    def __init__(self, stream: socket.socket) -> None:
        self._stream = stream

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return self._stream.send(data, socket.MSG_NOSIGNAL)

    def close(self) -> None:
        if self.closed:
            return
        super().close()
        with self._stream:
            self._stream.shutdown(socket.SHUT_WR)
            code = (self._stream.recv(1) or bytes([errno.EIO]))[0]
        if code:
            raise OSError(code, os.strerror(code))


def _as_file(exchange: Exchange, path: Word, mode: str) -> BinaryIO:
    if exchange.reply.handle == _wire.DIRECTORY:
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if exchange.reply.handle == _wire.DROP:
        return io.BufferedWriter(_Drop(exchange.take_socket()))
    fd = exchange.take_fd()
    return builtins.open(fd, "rb") if mode == "r" else builtins.open(fd, "wb")


@overload
def open(path: Word, mode: Literal["r", "rt", "w", "wt", "a", "at"] = ..., *, encoding: str = ...,
         errors: str | None = ..., newline: str | None = ...) -> TextIO:
    ...


@overload
def open(path: Word, mode: Literal["rb", "wb", "ab"]) -> BinaryIO:
    ...


def open(path: Word, mode: str = "r", *, encoding: str = "utf-8", errors: str | None = None,
         newline: str | None = None) -> IO[Any]:
    """A granted file, through fs.read for mode "r" and fs.write for "w" or "a"."""
    if mode[:1] not in ("r", "w", "a") or mode[1:] not in ("", "t", "b"):
        raise ValueError(f"mode must be r, w or a, with t or b: {mode!r}")
    tool = "fs.read" if mode[0] == "r" else "fs.write"
    with ask(tool, [path], append=mode[0] == "a") as exchange:
        file = _as_file(exchange, path, mode[0])
    if mode.endswith("b"):
        return file
    return io.TextIOWrapper(file, encoding, errors, newline)


def listdir(path: Word = ".") -> list[str]:
    """The names in a granted folder. Those of folders end with "/"."""
    return [os.fsdecode(name) for name in call("fs.list", path).split(b"\0")[:-1]]


def acquire(tool: str, *args: Word) -> int:
    """The descriptor that a call yields: a file, a folder or a socket. The caller closes it."""
    if tool in ("fs.list", "mail.send") or tool.startswith(("terminal.", "agent.", "db.", "mcp.")):
        raise ValueError(f"{tool} yields no descriptor")
    with ask(tool, args) as exchange:
        return exchange.take_fd()


def connect(target: str) -> socket.socket:
    """A stream to "HOST:PORT" or "unix:PATH"."""
    with ask("net.connect", [target]) as exchange:
        return exchange.take_socket()


def send_mail(to: str | Sequence[str], subject: str, body: str | bytes) -> None:
    """Returns once a person has approved the message and it is sent."""
    call("mail.send", to if isinstance(to, str) else ", ".join(to), subject, input=body)


def _drain(fds: Sequence[int]) -> list[bytes]:
    kept = {fd: bytearray() for fd in fds}
    with selectors.DefaultSelector() as selector:
        for fd in fds:
            selector.register(fd, selectors.EVENT_READ)
        while selector.get_map():
            for key, _ in selector.select():
                chunk = os.read(key.fd, CHUNK)
                kept[key.fd] += chunk
                if not chunk:
                    selector.unregister(key.fd)
    return [bytes(kept[fd]) for fd in fds]


def terminal(argv: Sequence[Word], *,
             input: str | bytes = b"") -> subprocess.CompletedProcess[bytes]:
    """Runs an allowlisted command in a jail of its own, to its end."""
    if isinstance(argv, (str, bytes)):
        raise TypeError("argv is a list of arguments, never a shell string")
    with ask("terminal.run", argv, input) as exchange:
        stdout, stderr = _drain(exchange.fds) if exchange.fds else (b"", b"")
        last = exchange.wait() if exchange.reply.more else exchange.reply
    return subprocess.CompletedProcess(argv, last.status, stdout, stderr)


def _rows(tool: str, database: str, sql: str, params: object) -> list[dict[str, Any]]:
    extra = [] if params is None else [json.dumps(params)]
    return [json.loads(row) for row in call(tool, database, sql, *extra).split(b"\n") if row]


def query(database: str, sql: str,
          params: Sequence[Any] | dict[str, Any] | None = None) -> list[dict[str, Any]]:
    """The rows of a read-only statement."""
    return _rows("db.query", database, sql, params)


def execute(database: str, sql: str,
            params: Sequence[Any] | dict[str, Any] | None = None) -> list[dict[str, Any]]:
    """Runs a statement that writes, and returns the rows that db.write answers with."""
    return _rows("db.write", database, sql, params)


def mcp(server: str, tool: str, arguments: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The result of one tool of the server that the grant calls mcp.SERVER."""
    body = json.dumps(dict(arguments or {}), ensure_ascii=False)
    return dict(json.loads(call(f"mcp.{server}", tool, input=body)))


def tools(*, servers: bool = False) -> dict[str, Any]:
    """What this run may do. With `servers`, MCP servers are started and their tools listed."""
    with Exchange(_wire.pack_list_tools(servers)) as exchange:
        described = dict(json.loads(exchange.data))
    for offered in described.get("servers", {}).values():
        offered[:] = [{**json.loads(tool["definition"]), "name": tool["name"]} for tool in offered]
    return described


def _relay(stream: socket.socket, data: bytes) -> bytes:
    """Sends and receives at once, or both ends could wait on a full buffer."""
    left, received = memoryview(data), bytearray()
    with stream, selectors.DefaultSelector() as selector:
        stream.setblocking(False)
        selector.register(stream, selectors.EVENT_READ | selectors.EVENT_WRITE)
        while True:
            if selector.select()[0][1] & selectors.EVENT_READ:
                chunk = stream.recv(CHUNK)
                if not chunk:
                    if left:  # the far end has ended its output, and may still be reading
                        stream.setblocking(True)
                        stream.sendall(left, socket.MSG_NOSIGNAL)
                    return bytes(received)
                received += chunk
            elif left:
                left = left[stream.send(left, socket.MSG_NOSIGNAL):]
            else:
                stream.shutdown(socket.SHUT_WR)
                selector.modify(stream, selectors.EVENT_READ)


def call(tool: str, *args: Word, input: str | bytes = b"") -> bytes:
    """Any tool by its name, as `portero call` does it. Returns the output. An HTTP status of 400 or
    more raises OSError, and a command that fails raises CalledProcessError."""
    if tool in ("terminal.run", "agent.run"):  # the input of the second is its grant
        finished = terminal(args, input=input) if tool == "terminal.run" else delegate(args, input)
        finished.check_returncode()
        return finished.stdout
    if (tool, len(args)) in (("web.get", 1), ("web.request", 2)):
        url = os.fsdecode(args[-1])
        response = (_web.get(url) if tool == "web.get"
                    else _web.request(os.fsdecode(args[0]), url, body=input))
        if response.status >= 400:
            raise OSError(errno.EIO, f"the server answered with status {response.status}")
        return response.body

    with ask(tool, args, b"" if tool in ("fs.write", "net.connect") else input) as exchange:
        if exchange.reply.handle == _wire.NONE:
            return bytes(exchange.data)
        if exchange.reply.handle == _wire.STREAM:
            return _relay(exchange.take_socket(), to_bytes(input))
        with _as_file(exchange, args[0], "w" if tool == "fs.write" else "r") as file:
            if tool != "fs.write":
                return file.read()
            file.write(to_bytes(input))
            return b""
