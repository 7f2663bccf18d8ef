"""The bytes of a crash record: a header, then a slot for each thread.

The process can die between any two writes, so every block carries a checksum.
"""

import json
import struct
import zlib
from itertools import zip_longest
from typing import Any

HEADER_BYTES = 8192
SLOTS = 32
THREAD_BYTES = 256
NODE_BYTES = 1760

STATE = struct.Struct("<BBxxIIII")
"""The phase, whether the thread is inside its node, the pass, the node, its position, the total."""
PHASES = (None, "forward", "backward", "optimizer")
IN_NODE_OFFSET = 1
NODE_FIELDS = ("name", "owner", "device", "shapes", "cell", "line", "file", "text")

STATE_AT = THREAD_BYTES
NODE_AT = STATE_AT + 32
SLOT_BYTES = NODE_AT + NODE_BYTES
FILE_BYTES = HEADER_BYTES + SLOTS * SLOT_BYTES

_PREFIX = struct.Struct("<II")


class TornBlock(Exception):
    pass


def _shortened(value: Any, length: int) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(item, length) for key, item in value.items()}
    return value[:length] if isinstance(value, str) else value


def _framed(body: bytes) -> bytes:
    return _PREFIX.pack(len(body), zlib.crc32(body)) + body


def block(fields: dict[str, Any], room: int) -> bytes:
    length = room
    while len(body := json.dumps(_shortened(fields, length)).encode()) > room - _PREFIX.size:
        length = length * 2 // 3
    return _framed(body)


def node_block(texts: str) -> bytes:
    """`texts` has the values of `NODE_FIELDS`, joined by NULs: JSON would cost ten times more."""
    return _framed(texts.encode(errors="replace")[: NODE_BYTES - _PREFIX.size])


def read_block(content: bytes, offset: int) -> dict[str, Any] | None:
    """`None` if nothing was ever written there."""
    fields: dict[str, Any] | None = json.loads(_body(content, offset) or b"null")
    return fields


def read_node_block(content: bytes, offset: int) -> dict[str, str]:
    texts = _body(content, offset).decode(errors="replace").split("\0")
    return dict(zip_longest(NODE_FIELDS, texts[: len(NODE_FIELDS)], fillvalue=""))


def _body(content: bytes, offset: int) -> bytes:
    try:
        length, checksum = _PREFIX.unpack_from(content, offset)
    except struct.error:
        raise TornBlock from None
    body = content[offset + _PREFIX.size : offset + _PREFIX.size + length]
    if zlib.crc32(body) != checksum or len(body) != length:
        raise TornBlock
    return body
