"""A report to paste into an issue or a forum post."""

from .._model import TraceData
from .._model.words import fenced
from .text import as_text


def as_markdown(trace: TraceData) -> str:
    versions = "\n".join(f"{key}: {value}" for key, value in trace.environment.items() if value)
    report = as_text(trace, view="timeline", measured=True)
    return f"# Backward trace\n\n{fenced(report)}\n\n## Environment\n\n{fenced(versions)}\n"
