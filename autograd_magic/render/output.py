"""A notebook's output: our own type, self-contained HTML, and text."""

from typing import Any

from ..analysis.folding import Folding
from ..model import TraceData
from .boxes import main_pass
from .static_html import static_html
from .text import as_text


def notebook_output(trace: TraceData, view: str | None) -> dict[str, Any]:
    folding = Folding(main_pass(trace)) if trace.passes else None
    return {"text/html": static_html(trace, folding, view), "text/plain": as_text(trace, view=view)}
