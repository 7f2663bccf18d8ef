"""`device-mismatch`: an op whose operands live on different devices."""

from collections import Counter

from .._model import Finding
from .._model.evidence.failures import MixedDevices, Operand
from .wording import finding, in_module, joined, line, named, shape

_MOST_OPERANDS = 4


def _stray(operands: tuple[Operand, ...]) -> Operand:
    """What stayed on the CPU, or else what is in the minority. A CPU scalar may go anywhere."""
    counts = Counter(operand.spec.device for operand in operands)
    return min(
        operands,
        key=lambda x: (
            x.spec.device == "cpu" and x.spec.shape == (),
            x.spec.device != "cpu",
            counts[x.spec.device],
            x.is_parameter,
        ),
    )


def mixed_devices(failure: MixedDevices) -> Finding:
    stray = _stray(failure.operands)
    others = [x for x in failure.operands if x.spec.device != stray.spec.device]
    device = next((x for x in others if x.spec.device != "cpu"), others[0]).spec.device
    shown = failure.operands
    if len(shown) > _MOST_OPERANDS:
        shown = stray, *others[: _MOST_OPERANDS - 1]
    parts = [f"{named(x.name, 'a tensor')} {shape(x.spec.shape)} on {x.spec.device}" for x in shown]
    message = (
        f"`{failure.op}`{in_module(failure.module)} was given {joined(parts)}. The one on "
        f"{stray.spec.device} comes from {line(stray.made_at, failure.location)}."
    )
    if stray.is_parameter:
        fix = (
            f'Move its module with .to("{device}"). A layer in a plain list or made inside '
            "forward() does not move with the model: make it an attribute or use nn.ModuleList."
        )
    else:
        fix = (
            f'Create it with device="{device}", or assign the result of .to("{device}"). If it '
            "belongs to a module, register_buffer() makes it move along."
        )
    related = [(f"made on {stray.spec.device}", stray.made_at)]
    return finding("device-mismatch", "error", failure.location, message, fix, related)
