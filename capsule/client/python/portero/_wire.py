"""The messages of proto/agent.proto, by hand, so that only the standard library is needed."""
from __future__ import annotations

import array
import errno
import os
import socket
from typing import Iterator, NamedTuple, Sequence

VERSION = 1
MAX_REQUEST = 2 * 1024 * 1024
OUTCOMES = ("unknown", "allowed", "out_of_scope", "not_granted", "forbidden", "pending", "approved",
            "rejected", "expired", "over_limit", "revoked", "invalid")
NONE, FILE, DIRECTORY, PROXY, STREAM, OUTPUT, DROP, STREAMS = range(8)


class Reply(NamedTuple):
    more: bool
    outcome: str | None
    rule: str
    message: str
    error: int
    handle: int
    data: bytes
    status: int
    seq: int


def _varint(number: int) -> bytes:
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes(out) + bytes([number])


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _frame(number: int, body: bytes) -> bytes:
    message = _field(1, VERSION) + _field(2, 1) + _field(number, body)
    if len(message) > MAX_REQUEST:
        raise OSError(errno.E2BIG, "a call and its input may be 2 MiB at most")
    return len(message).to_bytes(4, "big") + message


def pack_call(tool: bytes, args: Sequence[bytes], body: bytes, cwd: bytes, append: bool,
              environment: Sequence[bytes] = ()) -> bytes:
    return _frame(3, b"".join([_field(1, tool), *(_field(2, arg) for arg in args), _field(3, body),
                               _field(4, cwd), _field(5, append),
                               *(_field(20, variable) for variable in environment)]))


def pack_list_tools(with_servers: bool) -> bytes:
    return _frame(4, _field(1, with_servers))


def _read_varint(message: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while message[at] & 0x80:
        number |= (message[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return number | message[at] << shift, at + 1


def _fields(message: bytes) -> Iterator[tuple[int, int | bytes]]:
    at = 0
    while at < len(message):
        key, at = _read_varint(message, at)
        if key & 7 in (1, 5):  # fixed-size fields, which a later version may add
            at += 8 if key & 7 == 1 else 4
            continue
        number, at = _read_varint(message, at)
        if key & 7 == 0:
            yield key >> 3, number
        else:
            yield key >> 3, message[at:at + number]
            at += number


def unpack_reply(message: bytes) -> Reply:
    fields = list(_fields(message))
    numbers = {key: value for key, value in fields if isinstance(value, int)}
    texts = {key: value for key, value in fields if isinstance(value, bytes)}
    outcome, status = numbers.get(3, 0), numbers.get(9, 0)
    return Reply(
        more=bool(numbers.get(2)),
        outcome=OUTCOMES[outcome if outcome < len(OUTCOMES) else 0] if outcome else None,
        rule=texts.get(4, b"").decode(errors="replace"),
        message=texts.get(5, b"").decode(errors="replace"),
        error=numbers.get(6, 0),
        handle=numbers.get(7, NONE),
        data=texts.get(8, b""),
        status=status - (status >> 63 << 64),
        seq=numbers.get(10, 0))


def _receive_exactly(broker: socket.socket, size: int, fds: list[int]) -> bytes:
    data = bytearray()
    while len(data) < size:
        chunk, control, flags, _ = broker.recvmsg(size - len(data), socket.CMSG_SPACE(8 * 4),
                                                  socket.MSG_CMSG_CLOEXEC)
        for level, kind, numbers in control:
            if (level, kind) == (socket.SOL_SOCKET, socket.SCM_RIGHTS):
                fds.extend(array.array("i", numbers))
        if flags & socket.MSG_CTRUNC:
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        if not chunk:
            raise ConnectionResetError(errno.ECONNRESET, "the broker did not answer")
        data += chunk
    return bytes(data)


def receive_reply(broker: socket.socket, fds: list[int]) -> Reply:
    """Adds the reply's descriptors to `fds`, also when it raises."""
    size = int.from_bytes(_receive_exactly(broker, 4, fds), "big")
    return unpack_reply(_receive_exactly(broker, size, fds))
