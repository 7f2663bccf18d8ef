"""The sentences about memory, which the text, the viewer and a finding share."""

from collections.abc import Iterator

from .._model import TraceData
from .._model.memory import Holding, Memory
from .._model.text import legible_name
from . import words

LABELS = {
    "parameters": "parameters",
    "gradients": "gradients",
    "optimizer": "optimizer state",
    "saved": "saved for backward",
    "other": "other",
}
_MOST_MODULES, _LARGE_SHARE, _NEGLIGIBLE = 3, 0.1, 0.001
_PHASES = {"forward": "the forward pass", "backward": "backward", "optimizer": "the update"}


def peak_sentence(device: str, memory: Memory, trace: TraceData) -> str:
    start = f"Memory on {words.device(device)} peaked at {words.size(memory.peak_bytes)}"
    if memory.phase is None:
        return f"{start}, all of which was there before."
    place = [memory.module, words.place(memory.location, trace) if memory.location else None]
    where = f" ({', '.join(filter(None, place))})" if any(place) else ""
    rise, before = (
        words.size(x) for x in (memory.peak_bytes - memory.start_bytes, memory.start_bytes)
    )
    return f"{start} in {_PHASES[memory.phase]}{where}: {rise} above the {before} at the start."


def allocator_sentence(memory: Memory) -> str | None:
    if (rest := memory.unexplained_bytes) is None:
        return None
    used, reserved = words.size(memory.allocator_bytes), words.size(memory.reserved_bytes)
    said = f"The allocator had then handed out {used} of the {reserved} that it had reserved."
    return f"{said} {words.size(rest)} is unexplained." if rest > 0 else said


def shares(sizes: dict[str, int]) -> str:
    ranked = sorted(sizes.items(), key=lambda entry: -entry[1])
    return ", ".join(f"{words.size(x)} {LABELS[name]}" for name, x in ranked if x) or "nothing"


def origin(holding: Holding, trace: TraceData) -> str:
    return "from before" if holding.is_old else f"made at {words.place(holding.location, trace)}"


def largest_modules(holding: Holding) -> list[str]:
    """Of a line that runs a whole model, and so says little."""
    if holding.is_old or len(holding.modules) < 2:
        return []
    large = [x for x in holding.modules[:_MOST_MODULES] if x[1] >= _LARGE_SHARE * holding.nbytes]
    return [f"{words.size(nbytes)} in {legible_name(name)}" for name, nbytes in large]


def memory_lines(trace: TraceData, most: int) -> Iterator[str]:
    highest = max((x.peak_bytes for x in trace.memory.values()), default=0)
    for device, memory in list(trace.memory.items())[:most]:
        yield peak_sentence(device, memory, trace)
        if memory.peak_bytes < _NEGLIGIBLE * highest:  # As an optimizer's counters on the host.
            continue
        yield f"  Then: {shares(memory.at_peak)}."
        yield from (f"  {x}" for x in [allocator_sentence(memory)] if x)
        for each in memory.by_line()[:most]:
            text = each.location and each.location.text
            code = f": {words.shortened(text, 70)}" if text else ""
            yield f"  {words.size(each.nbytes):>9}  {each.category}, {origin(each, trace)}{code}"
            if each.nbytes >= _LARGE_SHARE * memory.peak_bytes:
                yield from (f"{'':15}{part}" for part in largest_modules(each))
        for advice in memory.advice[:most]:
            yield f"  {advice}" + (
                f" ({words.place(advice.location, trace)})" if advice.location else ""
            )
