"""The sentences of a comparison, shared by its text and its page."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from .._analysis.ops import op_name
from .._model import Location, Node
from .._model.text import legible_message, legible_name
from .._render import words
from .results import CAUSES, Difference
from .traces import TraceComparison

_MOST_SHOWN = 3
_MOST_MODULES = 8
_HEADINGS = {
    "forward": "The first op whose inputs agree and whose result does not",
    "gradient": "The first backward that is given the same gradient and sends another",
    "weights": "The weights differ{}",
    "batch": "The batch differs{}, or another input that has no gradient",
    "random state": "The random state differs{}",
    "only in a": "Only in a",
    "only in b": "Only in b",
    "shape": "Shapes that changed",
    "dtype": "Types that changed",
    "device": "Devices that changed",
}


class Side(NamedTuple):
    what: str
    lines: list[str]
    """The user's, and then a library's."""


class Section(NamedTuple):
    heading: str
    detail: str
    sides: list[tuple[Side, Side]]
    is_of_values: bool


def headline(found: TraceComparison) -> str:
    passes = found.passes
    if passes is None or not passes.is_related:
        return "The two runs cannot be compared op by op."
    if found.is_same:
        within = (
            f", to within {passes.tolerance:.0e}"
            if passes.has_values
            else " in all that was compared"
        )
        return f"The two runs agree{within}."
    return f"The two runs part at step {found.step:,}." if found.step else "The two runs differ."


def _side(node: Node | None) -> Side:
    if node is None:
        return Side("no such op", [])
    what = node.parameter or op_name(node.name) + (f" in {node.module}" if node.module else "")
    places = filter(None, [node.location, node.library_location])
    lines = (f"{at}: {words.shortened(at.text, 100)}" if at.text else str(at) for at in places)
    return Side(legible_name(what), [legible_message(line) for line in lines])


def _size(difference: Difference) -> str:
    error, cosine = difference.relative_error, difference.cosine
    if error is None:
        return ""
    if error == float("inf"):
        return "One side has NaN or Inf."
    return f"Relative error {error:.2g}" + ("." if cosine is None else f", cosine {cosine:.2f}.")


def _update_before(found: TraceComparison) -> Location | None:
    """The second trace's last one before the pass that is shown."""
    number = found.passes.b.number if found.passes else 0
    earlier = (x for x in reversed(found.b.steps) if (x.pass_number or number) < number)
    return next((x.location for x in earlier), None)


def sections(found: TraceComparison) -> Iterator[Section]:
    differences = found.passes.differences if found.passes and found.passes.is_related else []
    for kind, count in Counter(x.kind for x in differences).items():
        own = [x for x in differences if x.kind == kind]
        heading, is_first = _HEADINGS[kind], kind in ("forward", "gradient", *CAUSES)
        if kind in CAUSES:
            is_later = found.passes is not None and found.passes.a is not found.a.passes[0]
            update = _update_before(found) if kind == "weights" else None
            heading = heading.format(
                f" after the update at {update}" if update else "" if is_later else " to begin with"
            )
        shown = own[: 1 if is_first else _MOST_SHOWN]
        more = f"And {count - len(shown):,} more." if count > len(shown) else ""
        parts = _size(own[0]), legible_message(own[0].detail), more
        sides = [(_side(x.a), _side(x.b)) for x in shown]
        yield Section(heading, " ".join(filter(None, parts)), sides, is_first)


def module_rows(found: TraceComparison) -> list[tuple[str, str, str]]:
    """The largest changes in time and in saved memory."""
    by_memory = sorted(found.modules, key=lambda x: -abs(x.saved_bytes[0] - x.saved_bytes[1]))
    changed = [x for x in by_memory if x.saved_bytes[0] != x.saved_bytes[1]][: _MOST_MODULES // 2]
    return [
        (
            legible_name(x.module),
            " → ".join(map(words.duration, x.time_ns)),
            " → ".join(map(words.size, x.saved_bytes)),
        )
        for x in list(dict.fromkeys([*changed, *found.modules]))[:_MOST_MODULES]
    ]


def as_text(found: TraceComparison, measured: bool) -> str:
    """Without `measured` it is the same on every run."""
    parts = [headline(found)]
    for heading, detail, sides, is_of_values in sections(found):
        lines = [f"{heading}:"]
        for pair in sides:
            for name, side in zip("ab", pair, strict=True):
                if is_of_values or side != _side(None):
                    lines.append(f"  {name}: {', '.join([side.what, *side.lines[:1]])}")
                    lines += [f"     in {line}" for line in side.lines[1:]]
        parts.append("\n".join([*lines, *([f"  {detail}"] if detail else [])]))
    if measured and (rows := module_rows(found)):
        lines = [f"  {time:>22}  {saved:>22}  {module}" for module, time, saved in rows]
        parts.append("\n".join(["Backward time and saved memory by module, a → b:", *lines]))
    return "\n\n".join([*parts, *found.notices])
