"""A pytest plugin that makes nbval compare our outputs by their text alone.

pytest loads it wherever the package is installed, so it imports nothing else of ours. It touches
only our own outputs: those with `OUTPUT_MARK` in their metadata, the table of threads and
post-mortems.
"""

import re
from typing import Any

OUTPUT_MARK = "autograd_magic"
PROGRESS_MARK = "autograd_magic_progress"
"""Of the outputs that are not compared at all."""

_THREAD_TABLE = re.compile("Id +Name +OS name +Role ")
_VALUES = re.compile(r"\n\nGradients that reached the leaves:(\n.+)*")
_POSTMORTEM = re.compile(r"(?s)(The kernel died .*?)\n\nFor a bug report:")

# A release may word these better, and that is not to fail the notebooks saved by an earlier one.
_PROSE = {
    r"^((?:Error|Warning|Note) \[.*)(\n.+)*": r"\1",
    r"\n\n(No finding|No error or warning|The loss did not plainly fall)\b.*(\n.+)*": "",
}
# Our own wording has none of these, but it quotes exceptions, notices and findings.
_CHANCE = {
    r"^( *Interrupted)\b.*$": r"\1",
    r"\b\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\b": "DATE",
    r"\bIn\[\d+\]": "In[N]",
    r"\b0x[0-9a-fA-F]{6,}\b": "ADDRESS",
    r"\b\d[\d,]*(\.\d+)? ?(ns|µs|ms|s|seconds?)\b": "TIME",
    r"\b(Thread-|Dummy-|ThreadPoolExecutor-|(?:id|pid|thread|process) )\d[\d_]*": r"\1N",
}


def _steady(text: str) -> str:
    for pattern, replacement in (_PROSE | _CHANCE).items():
        text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
    return text


def _steady_threads(text: str) -> str:
    """Of `%autograd_threads`: what each thread ran, and what would hold up exit."""
    table, _, remarks = text.partition("\n\n")
    rows = [re.split(" {2,}", line.strip()) for line in table.splitlines()]
    ran = [
        f"{row[3]}: {row[-1]}" for row in rows[1:] if len(row) == len(rows[0]) and row[-1] != "-"
    ]
    blockers = [line for line in remarks.splitlines() if "hold up exit" in line]
    return "\n".join(sorted(ran) + sorted(re.sub(r"\d+", "N", line) for line in blockers))


def _steady_text(output: Any) -> str | None:
    """`None` for an output that is not ours."""
    text = output.get("data", {}).get("text/plain", "")
    if OUTPUT_MARK in output.get("metadata", {}):
        return _steady(text)
    if postmortem := _POSTMORTEM.match(text):
        return _steady(postmortem[1])
    return _steady_threads(text) if _THREAD_TABLE.match(text) else None


def _has_values(outputs: list[Any]) -> bool:
    return any(_VALUES.search(x.get("data", {}).get("text/plain", "")) for x in outputs)


def _comparable(outputs: list[Any], with_values: bool = True) -> list[Any]:
    outputs = [x for x in outputs if PROGRESS_MARK not in x.get("metadata", {})]
    is_traced = any(OUTPUT_MARK in output.get("metadata", {}) for output in outputs)
    steady = []
    for output in outputs:
        if (text := _steady_text(output)) is not None:
            output = type(output)(
                output, data={"text/plain": text if with_values else _VALUES.sub("", text)}
            )
        elif is_traced and output.get("ename") in ("KeyboardInterrupt", "TimeoutError"):
            output = type(output)(output, evalue="")  # It says how far the pass had got.
        elif is_traced and output.get("ename") == "ChildProcessError":
            output = type(output)(output, evalue=_steady(output["evalue"]))
        steady.append(output)
    return steady


def pytest_itemcollected(item: Any) -> None:
    if not type(item).__module__.startswith("nbval.") or not hasattr(item, "compare_outputs"):
        return
    compare = item.compare_outputs

    def compare_steady_parts(test: list[Any], ref: list[Any], **options: Any) -> Any:
        # A notebook that an earlier release saved has no values, and is not to fail for that.
        return compare(_comparable(test, _has_values(ref)), _comparable(ref), **options)

    item.compare_outputs = compare_steady_parts
