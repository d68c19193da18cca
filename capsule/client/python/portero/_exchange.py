"""One request to the broker and its replies. Closing the connection withdraws the call."""
from __future__ import annotations

import errno
import os
import socket
from typing import Sequence, Union

from . import _wire

SOCKET = "/run/portero/broker.sock"
Word = Union[str, bytes, "os.PathLike[str]", "os.PathLike[bytes]"]


class Refused(PermissionError):
    """The broker, or a person, said no. `outcome` is as in the record, such as "out_of_scope";
    `rule` is the rule that decided; `seq` is the attempt's record, or 0 where that is not known."""

    def __init__(self, outcome: str, rule: str, message: str, seq: int = 0) -> None:
        named = outcome in message and rule in message
        super().__init__(errno.EACCES, message if named else f"{outcome} ({rule}): {message}")
        self.outcome, self.rule, self.seq = outcome, rule, seq

    def __reduce__(self) -> tuple[type[Refused], tuple[str, str, str, int]]:
        return type(self), (self.outcome, self.rule, str(self.strerror), self.seq)


class Exchange:
    """`reply` is the latest reply, `data` all their data so far, and `fds` what was not taken."""

    def __init__(self, frame: bytes) -> None:
        self.fds: list[int] = []
        self.data = bytearray()
        self._broker = socket.socket(socket.AF_UNIX)
        try:
            self._broker.settimeout(None)  # whatever the program's default: a person may be slow
            self._connect()
            self._broker.sendall(frame, socket.MSG_NOSIGNAL)
            self.reply = self.wait()
        except BaseException:
            self.close()
            raise

    def _connect(self) -> None:
        try:
            self._broker.connect(SOCKET)
        except FileNotFoundError:
            raise OSError(errno.ENOTCONN,
                          "this only works inside a capsule: portero run -- COMMAND") from None

    def wait(self) -> _wire.Reply:
        """Takes replies up to the last, or one with descriptors."""
        while True:
            reply = self.reply = _wire.receive_reply(self._broker, self.fds)
            if reply.error:
                raise OSError(reply.error, reply.message or os.strerror(reply.error))
            waiting = reply.outcome == "pending" and (reply.more or reply.handle)
            if reply.outcome not in (None, "allowed", "approved") and not waiting:
                raise Refused(str(reply.outcome), reply.rule, reply.message, reply.seq)
            if reply.handle:
                return reply
            self.data += reply.data
            if not reply.more:
                return reply

    def take_fd(self) -> int:
        if not self.fds:
            raise OSError(errno.EPROTO, "the broker sent no descriptor")
        return self.fds.pop(0)

    def take_socket(self) -> socket.socket:
        taken = socket.socket(fileno=self.take_fd())
        taken.settimeout(None)
        return taken

    def close(self) -> None:
        self._broker.close()
        while self.fds:
            os.close(self.fds.pop())

    def __enter__(self) -> Exchange:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()


def to_bytes(content: str | bytes) -> bytes:
    return content.encode(errors="surrogateescape") if isinstance(content, str) else content


def ask(tool: str, args: Sequence[Word], body: str | bytes = b"", append: bool = False,
        environment: Sequence[str] = ()) -> Exchange:
    words = [os.fsencode(arg) for arg in args]
    try:
        cwd = os.getcwdb()
    except FileNotFoundError:
        # The run's own folder would silently stand in for one that is gone.
        if tool.startswith("fs.") and words and not words[0].startswith((b"/", b"~")):
            raise
        cwd = b""
    return Exchange(_wire.pack_call(os.fsencode(tool), words, to_bytes(body), cwd, append,
                                    [os.fsencode(variable) for variable in environment]))
