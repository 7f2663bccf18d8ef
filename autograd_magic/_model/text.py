"""Makes any string safe to show: Python allows what UTF-8, XML and terminals do not."""

import zlib
from itertools import chain

MAX_NAME_LENGTH = 500
MAX_MESSAGE_LENGTH = 20_000

_UNSHOWABLE = chain(
    range(0x20),
    range(0x7F, 0xA0),
    range(0x2028, 0x202F),  # These and the next break the line, or reverse the rest of it.
    range(0x2066, 0x206A),
    range(0xD800, 0xE000),
    (0xFFFE, 0xFFFF),
)
_IN_A_NAME = {code: ascii(chr(code))[1:-1] for code in _UNSHOWABLE}
_IN_A_MESSAGE = {code: escape for code, escape in _IN_A_NAME.items() if chr(code) not in "\n\t"}


def legible_name(name: str) -> str:
    """The name as one bounded line, with Python's escapes for what cannot be shown."""
    return _legible(name, _IN_A_NAME, MAX_NAME_LENGTH)


def legible_message(message: str) -> str:
    """Like `legible_name`, but the result may be longer, and keeps its lines and tabs."""
    return _legible(message.replace("\r\n", "\n"), _IN_A_MESSAGE, MAX_MESSAGE_LENGTH)


def _legible(text: str, escapes: dict[int, str], most: int) -> str:
    if len(text) <= most and len(shown := text.translate(escapes)) <= most:
        return shown
    # The checksum keeps apart two names that differ only in the part left out.
    mark = f"…{zlib.crc32(text.encode(errors='surrogatepass')):08x}…"
    half = (most - len(mark)) // 2
    return text[:half].translate(escapes)[:half] + mark + text[-half:].translate(escapes)[-half:]
