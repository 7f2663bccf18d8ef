"""The graph for Graphviz: every node of every pass, in clusters by module."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from textwrap import wrap

from .._analysis.gaps import gaps
from .._analysis.ops import node_name
from .._model import Node, Pass, TraceData
from . import summary, words

_MAX_GAPS = 100
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


def _quoted(*lines: str | None) -> str:
    short = (words.shortened(line, words.MAX_FOR_EACH_NODE) for line in lines if line)
    return '"' + "\\n".join(line.translate(_ESCAPES) for line in short) + '"'


def as_dot(trace: TraceData) -> str:
    numbers = {run: number for number, run in enumerate(trace.passes)}
    headline = wrap(summary.headline(trace, measured=True), words.MAX_FOR_EACH_NODE)
    title = _quoted(*headline, *map(summary.gap_label, gaps(trace)[:_MAX_GAPS]))
    lines = [
        "digraph backward {",
        f"label={title}; labelloc=t; fontname=Helvetica;",
        "node [shape=box, style=rounded, fontname=Helvetica, fontsize=10];",
        "edge [fontname=Helvetica, fontsize=8];",
    ]
    for run, number in numbers.items():
        lines += _one_pass(run, f"p{number}", trace)
        if run.parent is not None and run.parent_node is not None:
            caller = f"p{numbers[run.parent]}n{run.parent_node}"
            roots = dict.fromkeys(run.roots)
            lines += [f"{caller} -> p{number}n{root} [style=dashed];" for root in roots]
    return "\n".join([*lines, "}\n"])


def _one_pass(run: Pass, prefix: str, trace: TraceData) -> Iterator[str]:
    modules: dict[str | None, list[str]] = defaultdict(list)
    for node in run.nodes:
        stopped = ', color="#d55e00", penwidth=3' if node.index == run.stopped_at else ""
        idle = ', style="rounded,dashed"' if node.ran is False else ""
        label = _label(node, trace)
        modules[node.module].append(f"{prefix}n{node.index} [label={label}{stopped}{idle}];")
    yield f"subgraph cluster_{prefix} {{"
    yield f"label={_quoted(f'{summary.numbered_label(run, trace)}, {run.status}')};"
    if not run.nodes:  # Graphviz leaves out a cluster with nothing in it.
        yield f"{prefix} [shape=plaintext, label={_quoted(summary.NOT_RECORDED)}];"
    yield from modules.pop(None, [])
    for number, (module, nodes) in enumerate(modules.items()):
        yield f"subgraph cluster_{prefix}m{number} {{ label={_quoted(module)}; color=gray;"
        yield from [*nodes, "}"]
    yield "}"

    @cache  # One op can use one tensor a million times.
    def arrow(edge: tuple[int, int], slot: int) -> str:
        label = _quoted(words.edge_shape(run, edge[1], slot))
        return f"{prefix}n{edge[0]} -> {prefix}n{edge[1]} [label={label}];"

    yield from map(arrow, run.edges, run.edge_slots)


def _label(node: Node, trace: TraceData) -> str:
    return _quoted(
        node_name(node.name),
        node.parameter,
        words.place(node.location, trace) if node.location else None,
        "did not run" if node.ran is False else words.duration(node.duration_ns),
        words.device(node.device) if node.device and node.device != "cpu" else None,
    )
