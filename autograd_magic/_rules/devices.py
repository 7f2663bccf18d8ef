"""`device-mismatch`: an op whose operands live on different devices."""

from collections import Counter

from .._model.evidence.failures import Failure, MixedDevices, Operand
from .._model.evidence.history import History
from .._model.evidence.topics import Topic
from .registry import Rank, Rule, declare
from .wording import Draft, in_module, joined, line, named, shape

KIND = declare("device-mismatch", Rank.EXCEPTION)
_MOST_OPERANDS = 4


class Devices(Rule):
    kinds = (KIND,)
    needs = Topic.FAILURES, Topic.LINEAGE

    def explain(self, failure: Failure, history: History) -> Draft | None:
        return _mixed(failure) if isinstance(failure, MixedDevices) else None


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


def _mixed(failure: MixedDevices) -> Draft:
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
    return Draft(KIND, "error", failure.location, message, fix, related)
