"""A report to paste into an issue or a forum post."""

import re

from .._model import TraceData
from .text import as_text


def _fenced(text: str) -> str:
    """A code block, with a fence longer than any run of backticks inside it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def as_markdown(trace: TraceData) -> str:
    versions = "\n".join(f"{key}: {value}" for key, value in trace.environment.items() if value)
    report = as_text(trace, view="timeline", measured=True)
    return f"# Backward trace\n\n{_fenced(report)}\n\n## Environment\n\n{_fenced(versions)}\n"
