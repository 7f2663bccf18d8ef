"""The display without scripts: tables and PNG pictures, which every sanitiser lets through."""

import base64
import re
from collections.abc import Callable, Iterator
from functools import partial
from html import escape
from itertools import islice
from typing import TYPE_CHECKING

from .._analysis.foldings import Foldings
from .._analysis.lanes import working_threads
from .._analysis.thread_activity import explain_threads
from .._analysis.totals import line_totals
from .._model import Finding, Location, Pass, TraceData
from . import summary, words
from .memory import memory_lines

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LISTED = 8
_MAX_HOLDINGS = 3
_LEFT = 'style="text-align:left;padding:2px 12px 2px 0"'
_RIGHT = 'style="text-align:right;padding:2px 0 2px 12px;white-space:nowrap"'


def static_html(
    trace: TraceData, foldings: Foldings, run: Pass | None, view: str | None = None
) -> str:
    """The trace as HTML. `run` is the pass to draw, if one can be drawn."""
    outcomes = {
        f"{summary.pass_label(run, trace)}. {outcome}": None
        for run in trace.passes
        if (outcome := summary.outcome(run, trace))
    }
    parts = [
        f"<p><b>{escape(summary.headline(trace, measured=True))}</b></p>",
        *(_finding(finding, trace) for finding in trace.findings),
        *map(_paragraph, trace.coverage),
        *map(_paragraph, [*islice(outcomes, _MAX_LISTED), *summary.remarks(trace)]),
    ]
    if trace.memory:
        from .plots.memory import draw_levels

        parts.append(picture_html(lambda: draw_levels(trace), "Memory over time, by category"))
        listed = escape("\n".join(memory_lines(trace, _MAX_HOLDINGS)))
        parts.append(f'<pre style="white-space:pre-wrap">{listed}</pre>')
    if run is not None:
        parts += _pictures(trace, foldings, run, view)
    elif trace.passes:
        parts.append(_paragraph(f"The graph is too large to draw here. {summary.SEE_ALL}"))
    if any(run.nodes for run in trace.passes):
        parts.append(_slowest_lines(trace))
    # The classes keep MathJax from reading a "$" in the user's code as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _paragraph(text: str) -> str:
    return f"<p>{_prose(text)}</p>"


def _prose(text: str) -> str:
    return re.sub(r"`([^`\n]+)`", r"<code>\1</code>", escape(text))


def _line(location: Location | None, trace: TraceData) -> str:
    code = location and location.text and words.shortened(location.text, 100)
    return escape(words.place(location, trace)) + (f": <code>{escape(code)}</code>" if code else "")


def _finding(finding: Finding, trace: TraceData) -> str:
    title = f"<b>{escape(finding.severity.capitalize())}: {escape(finding.kind)}</b>"
    lines = [
        title + (f" at {_line(finding.location, trace)}" if finding.location else ""),
        *(f"in {x}" for x in [summary.pass_of(finding, trace)] if x),
        _prose(finding.message),
        *(f"{escape(label)}: {_line(at, trace)}" for label, at in finding.related.items()),
        f"<b>Fix:</b> {_prose(finding.fix)}",
    ]
    return f'<blockquote style="white-space:pre-wrap">{"<br>".join(lines)}</blockquote>'


def _pictures(trace: TraceData, foldings: Foldings, run: Pass, view: str | None) -> Iterator[str]:
    from .plots.graph import draw_pass
    from .plots.timeline import draw_timeline

    def timeline() -> str:
        return picture_html(lambda: draw_timeline(trace), "What each thread ran, over time")

    graph = _paragraph(summary.NOT_RECORDED)
    if run.nodes:
        draw = partial(draw_pass, trace, foldings, run)
        which = f". {summary.numbered_label(run, trace)}" if len(trace.passes) > 1 else ""
        graph = picture_html(draw, escape(f"The backward graph, folded by module{which}"))
    elif len(trace.passes) > 1:
        graph = _paragraph(summary.numbered_label(run, trace)) + graph
    if view == "timeline":
        yield from [timeline(), *map(_paragraph, explain_threads(trace)), graph]
    elif len(trace.passes) == 1 and len(working_threads(trace)) == 1:
        yield graph  # One plain lane would double the time to draw, and say little.
    else:
        yield from [graph, timeline()]


def picture_html(draw: Callable[[], "Axes"], description: str) -> str:
    from .plots.canvas import rendered

    source = "data:image/png;base64," + base64.b64encode(rendered(draw)).decode()
    return f'<p><img alt="{description}" style="max-width:100%" src="{source}"></p>'


def _cells(tag: str, texts: list[str]) -> str:
    return "".join(f"<{tag} {_RIGHT}>{text}</{tag}>" for text in texts)


def _slowest_lines(trace: TraceData) -> str:
    totals = dict(islice(line_totals(trace).items(), _MAX_LISTED))
    on_device = any(total.device_ns is not None for total in totals.values())
    heads = [*(["Host time", "Device time"] if on_device else ["Time"]), "Nodes", "Saved"]
    rows = [f"<th {_LEFT}>Slowest lines in backward</th>{_cells('th', heads)}"]
    for line, total in totals.items():
        cells = [
            words.duration(total.host_ns),
            *[words.duration(total.device_ns)] * on_device,
            f"{total.nodes:,}",
            words.size(total.saved_bytes),
        ]
        rows.append(f"<td {_LEFT}>{_line(line, trace)}</td>{_cells('td', cells)}")
    return f"<table><tr>{'</tr><tr>'.join(rows)}</tr></table>"
