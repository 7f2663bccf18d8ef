"""The bytes of a crash record: a header, then a slot for each thread.

The process can die between any two writes, so every block carries a checksum.
"""

import json
import struct
import zlib
from typing import Any

HEADER_BYTES = 8192
SLOTS = 32
THREAD_BYTES = 256
NODE_BYTES = 1760

STATE = struct.Struct("<BBxxIIII")
"""The phase, whether the thread is inside its node, the pass, the node, its position, the total."""
PHASES = (None, "forward", "backward", "optimizer")
IN_NODE_OFFSET = 1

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


def block(fields: dict[str, Any], room: int) -> bytes:
    length = room
    while len(body := json.dumps(_shortened(fields, length)).encode()) > room - _PREFIX.size:
        length = length * 2 // 3
    return _PREFIX.pack(len(body), zlib.crc32(body)) + body


def read_block(content: bytes, offset: int) -> dict[str, Any] | None:
    """`None` if nothing was ever written there."""
    try:
        length, checksum = _PREFIX.unpack_from(content, offset)
    except struct.error:
        raise TornBlock from None
    body = content[offset + _PREFIX.size : offset + _PREFIX.size + length]
    if zlib.crc32(body) != checksum or len(body) != length:
        raise TornBlock
    fields: dict[str, Any] | None = json.loads(body) if body else None
    return fields
