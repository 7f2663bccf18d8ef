"""Which library a native thread works for, read from its stack. Linux only.

Thread pools have no names of their own: they inherit their creator's.
"""

import bisect
import struct
import time
from pathlib import Path

_STACK_BYTES = 16_384


def _code_mappings() -> list[tuple[int, int, str]]:
    mappings = []
    for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
        span, permissions, *rest = line.split(maxsplit=5)
        if "x" in permissions and len(rest) == 4:
            start, end = (int(address, 16) for address in span.split("-"))
            mappings.append((start, end, Path(rest[3]).name))
    return mappings


def _addresses_on_stack(native_id: int, deadline: float) -> list[int]:
    # Only a waiting thread shows its registers, and a pool's spin for a while after their work.
    while len(registers := Path(f"/proc/self/task/{native_id}/syscall").read_text().split()) < 3:
        if time.monotonic() > deadline:
            return []
        time.sleep(0.005)
    stack_pointer, counter = (int(register, 16) for register in registers[-2:])
    with open("/proc/self/mem", "rb", buffering=0) as memory:
        memory.seek(stack_pointer)
        stack = memory.read(_STACK_BYTES)
    whole = len(stack) - len(stack) % struct.calcsize("P")
    return [counter, *(word for (word,) in struct.iter_unpack("P", stack[:whole]))]


def libraries_on_stack(native_id: int, deadline: float) -> list[str]:
    """File names, innermost first. Empty where they cannot be read."""
    try:
        addresses, mappings = _addresses_on_stack(native_id, deadline), _code_mappings()
    except (OSError, ValueError, OverflowError):
        return []
    found: dict[str, None] = {}
    for address in addresses:
        start, end, name = mappings[bisect.bisect(mappings, (address,)) - 1]
        if start <= address < end:
            found[name] = None
    return list(found)
