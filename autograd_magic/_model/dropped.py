"""What is left of the passes whose detail a long loop dropped."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DroppedPasses:
    """A range of dropped passes. See `docs/python-api.md` for each attribute."""

    first: int
    last: int
    count: int
    unfinished: int
    nonfinite: int
    nodes: int
    start_ns: int
    end_ns: int
    duration_ns: int
    least_grad_norm: float | None
    greatest_grad_norm: float | None


def joined(a: DroppedPasses, b: DroppedPasses) -> DroppedPasses:
    ends = a.least_grad_norm, a.greatest_grad_norm, b.least_grad_norm, b.greatest_grad_norm
    norms = [norm for norm in ends if norm is not None]
    return DroppedPasses(
        first=min(a.first, b.first),
        last=max(a.last, b.last),
        count=a.count + b.count,
        unfinished=a.unfinished + b.unfinished,
        nonfinite=a.nonfinite + b.nonfinite,
        nodes=a.nodes + b.nodes,
        start_ns=min(a.start_ns, b.start_ns),
        end_ns=max(a.end_ns, b.end_ns),
        duration_ns=a.duration_ns + b.duration_ns,
        least_grad_norm=min(norms, default=None),
        greatest_grad_norm=max(norms, default=None),
    )
