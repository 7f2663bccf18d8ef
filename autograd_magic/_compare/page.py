"""A comparison as HTML that needs no script."""

from functools import partial
from html import escape

from .._model import TraceData
from .._render.legible import legible
from .._render.static_html import picture_html
from .pictures import draw_coloured_graph, draw_errors
from .traces import TraceComparison
from .words import Section, Side, headline, module_rows, sections

_MOST_NODES_DRAWN = 20_000
_CELL = 'style="text-align:left;vertical-align:top;padding:3px 14px 3px 0;background:none"'


def _row(*cells: str, tag: str = "td") -> str:
    return (
        f'<tr style="background:none">{"".join(f"<{tag} {_CELL}>{x}</{tag}>" for x in cells)}</tr>'
    )


def _side(side: Side) -> str:
    what, line = escape(side.what), escape("\n".join(side.lines))
    return f'<b>{what}</b><br><code style="white-space:pre-wrap">{line}</code>'


def _section(section: Section) -> str:
    rows = _row("a", "b", tag="th") + "".join(_row(*map(_side, pair)) for pair in section.sides)
    table = f'<table style="width:100%;table-layout:fixed">{rows}</table>'
    heading, detail = escape(section.heading), escape(section.detail)
    if section.is_of_values:
        return f"<p><b>{heading}.</b> {detail}</p>{table}"
    return f"<details><summary>{heading}</summary>{table}<p>{detail}</p></details>"


def as_html(found: TraceComparison) -> str:
    parts = [f"<h3>{escape(headline(found))}</h3>"]
    parts += [f"<p>{escape(notice)}</p>" for notice in found.notices]
    said = list(sections(found))
    parts += [_section(x) for x in said if x.is_of_values]
    if (passes := found.passes) and passes.points:
        parts.append(picture_html(partial(draw_errors, passes), "The error along the graph"))
        if len(passes.a.nodes) <= _MOST_NODES_DRAWN and not passes.is_same:
            (run,) = legible(TraceData(passes=[passes.a])).passes
            parts.append(
                picture_html(partial(draw_coloured_graph, passes, run), "The graph of a, by error")
            )
    parts += [_section(x) for x in said if not x.is_of_values]
    if modules := "".join(_row(*map(escape, row)) for row in module_rows(found)):
        heads = _row("Module", "Backward time, a → b", "Saved memory, a → b", tag="th")
        parts.append(f'<table style="margin-left:0">{heads}{modules}</table>')
    return (
        f'<div class="mathjax_ignore tex2jax_ignore" style="max-width:60em">{"".join(parts)}</div>'
    )


def as_page(found: TraceComparison) -> str:
    head = '<!doctype html><meta charset="utf-8"><title>Two runs compared</title>'
    return f'{head}<body style="font:14px/1.4 system-ui,sans-serif;margin:1.5em">{as_html(found)}\n'
