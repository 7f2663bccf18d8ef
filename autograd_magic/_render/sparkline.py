"""A loss curve the size of a word."""

import math
from collections.abc import Sequence

_WIDTH, _HEIGHT = 140, 24


def sparkline(losses: Sequence[float | None]) -> str:
    """As HTML, with the latest value. A red bar marks the first that is not finite."""
    known = [(at, loss) for at, loss in enumerate(losses) if loss is not None]
    finite = [pair for pair in known if math.isfinite(pair[1])]
    if len(known) < 2:
        return ""
    low, high = (pick((loss for _, loss in finite), default=0.0) for pick in (min, max))
    across, span = (_WIDTH - 2) / (len(losses) - 1), (high - low) or 1
    points = " ".join(
        f"{1 + at * across:.1f},{2 + (_HEIGHT - 4) * ((high - loss) / span):.1f}"
        for at, loss in finite
    )
    spoiled = [at for at, loss in known if not math.isfinite(loss)][:1]
    bars = "".join(
        f'<path d="M{1 + at * across:.1f} 0v{_HEIGHT}" stroke="#d55e00"/>' for at in spoiled
    )
    return (
        f'<svg width="{_WIDTH}" height="{_HEIGHT}" role="img" aria-label="The loss so far" '
        f'style="vertical-align:middle" stroke-width="1.5"><polyline points="{points}" fill="none" '
        f'stroke="#0072b2"/>{bars}</svg> loss {known[-1][1]:.4g} · '
    )
