"""What a comparison finds."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .._model import Node, Pass

Kind = Literal[
    "forward", "gradient", "weights", "batch", "random state", "only in a", "only in b",
    "shape", "dtype", "device",
]  # fmt: skip
CAUSES = ("weights", "batch", "random state")


@dataclass(frozen=True)
class Difference:
    """A place where two runs differ. `a` or `b` is `None` where only the other has an op."""

    kind: Kind
    a: Node | None
    b: Node | None
    relative_error: float | None = None
    """The norm of the difference over that of `a`'s tensor, estimated."""
    cosine: float | None = None
    detail: str = ""

    def __repr__(self) -> str:
        error = "" if self.relative_error is None else f", relative error {self.relative_error:.2g}"
        return f"<Difference {self.kind}: {self.a!r} and {self.b!r}{error}>"


class Point(NamedTuple):
    """Of the error along the graph."""

    node: Node
    forward: float | None
    gradient: float | None


@dataclass
class PassComparison:
    a: Pass
    b: Pass
    tolerance: float
    has_values: bool
    differences: list[Difference] = field(default_factory=list)
    points: list[Point] = field(default_factory=list)
    modules: dict[str, str] = field(default_factory=dict)
    """The first trace's name for each of the second's."""
    crossings: list[tuple[Node, float]] = field(default_factory=list)
    """Where rounding moved values across a kink, with the error that it gave the gradient."""
    is_related: bool = True

    @property
    def is_same(self) -> bool:
        """Other ops that reach the same values are the same, where there are values to tell by."""
        grave = (*CAUSES, "forward", "gradient")
        found = [x for x in self.differences if x.kind in grave or not self.has_values]
        return self.is_related and not found
