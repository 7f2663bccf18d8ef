"""Adds what held the memory to the finding that it ran out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from torch import nn

from .._model import Finding, TraceData
from .._model.memory import CATEGORIES, Memory
from .._render import words
from .._render.memory import largest_modules, origin, shares
from .._torch.error_messages import OF_THE_HOST
from .._torch.saved import identified_blocks
from .._torch.tensors import unwatched

_MOST_LINES = 3


def weights_of(models: Sequence[nn.Module]) -> dict[str, int]:
    sizes: dict[str, dict[int, int]] = {"parameters": {}, "gradients": {}}
    with unwatched():
        for weight in (x for model in models for x in model.parameters()):
            for name, tensor in zip(sizes, (weight, weight.grad), strict=True):
                blocks = () if tensor is None else identified_blocks(tensor)
                sizes[name] |= {identity: block.nbytes() for identity, block in blocks}
    return {name: sum(blocks.values()) for name, blocks in sizes.items()}


def _followed(finding: Finding, trace: TraceData, memory: Memory, time: int) -> Finding:
    is_listed = memory.listed_ns[0] <= time <= memory.listed_ns[1]
    holdings, sizes = memory.by_line(time) if is_listed else [], Counter[str]()
    for each in holdings:
        sizes[each.category] += each.nbytes
    if not is_listed:
        level = max(x for x in memory.levels if x[0] <= time)
        sizes.update(dict(zip(CATEGORIES, level[1:], strict=True)))
    message = f"{finding.message} {words.size(sizes.total())} was held: {shares(sizes)}."
    largest = [x for x in holdings if x.location][:_MOST_LINES]
    related = {
        f"holds {words.size(x.nbytes)}, {x.category}": x.location for x in largest if x.location
    }
    if holdings:
        most = holdings[0]
        parts = "".join(f", with {x}" for x in largest_modules(most)[:1])
        message += f" The most was {words.size(most.nbytes)} {origin(most, trace)}{parts}."
    fix = " ".join([*map(str, memory.advice[:2]), finding.fix])
    return replace(finding, message=message, fix=fix, related={**finding.related, **related})


def with_holders(
    finding: Finding, trace: TraceData, weights: dict[str, int], failed_at: int | None
) -> Finding:
    if trace.memory:
        on_devices = (x for name, x in trace.memory.items() if name != "cpu")
        is_host = OF_THE_HOST.search(trace.error or "") and "cpu" in trace.memory
        memory = trace.memory["cpu"] if is_host else next(on_devices, trace.memory.get("cpu"))
        assert memory is not None
        return _followed(finding, trace, memory, failed_at or memory.levels[-1][0])
    failed = next((run for run in trace.passes if run.status == "failed"), None)
    known = weights | {"saved": sum(x.nbytes for x in (failed.saved if failed else None) or ())}
    held = f" Known to be held: {shares(known)}." if any(known.values()) else ""
    fix = f"{finding.fix} Trace with --memory to see all that held it, and what would help."
    return replace(finding, message=finding.message + held, fix=fix)
