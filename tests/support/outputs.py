"""Pushes a trace through everything that shows it."""

import json
import re
from xml.etree import ElementTree

SUFFIXES = ("json", "json.gz", "html", "md", "svg", "png", "dot", "perfetto.json")
PLOTS = ("graph", "timeline", "gradients", "memory")
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def as_a_kernel_sends(content):
    """Strictly: ZeroMQ carries UTF-8, and a browser's JSON has no NaN."""
    return json.dumps(content, ensure_ascii=False, allow_nan=False).encode()


def print_all(trace):
    texts = [str(trace), repr(trace), *(str(finding.location) for finding in trace.findings)]
    for run in trace.passes:
        texts += [repr(run), repr(run.nodes), repr(run.handoffs[:20]), repr((run.saved or [])[:20])]
    as_a_kernel_sends([texts, trace._repr_mimebundle_()])
    assert not CONTROL_CHARACTER.search("".join(texts))


def open_widget(trace):
    widget = trace.widget()
    try:
        as_a_kernel_sends([widget.get_state(), widget._repr_mimebundle_(), repr(widget.node)])
    finally:
        widget.close()


def plot_all(trace):
    for name in PLOTS:
        getattr(trace.plot, name)().draw_without_rendering()


def export_all(trace, folder):
    for suffix in SUFFIXES:
        trace.save(folder / f"out.{suffix}")
    ElementTree.parse(folder / "out.svg")
    as_a_kernel_sends(json.loads((folder / "out.perfetto.json").read_bytes()))


def show_everywhere(trace, folder):
    print_all(trace)
    open_widget(trace)
    as_a_kernel_sends(repr(trace.to_dataframe()))
    plot_all(trace)
    export_all(trace, folder)
