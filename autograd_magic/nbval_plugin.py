"""A pytest plugin that makes nbval compare our outputs by their text alone.

pytest loads it wherever the package is installed, so it imports nothing else of ours. It touches
only outputs that carry `OUTPUT_MARK` in their metadata.
"""

import re
from typing import Any

OUTPUT_MARK = "autograd_magic"

# Our own wording has none of these, but it quotes exceptions, notices and findings.
_CHANCE = {
    r"^( *Interrupted)\b.*$": r"\1",
    r"\bIn\[\d+\]": "In[N]",
    r"\b0x[0-9a-fA-F]{6,}\b": "ADDRESS",
    r"\b\d[\d,]*(\.\d+)? ?(ns|µs|ms|s|seconds?)\b": "TIME",
    r"\b(Thread-|Dummy-|ThreadPoolExecutor-|(?:id|pid|thread|process) )\d[\d_]*": r"\1N",
}


def _steady(text: str) -> str:
    for pattern, replacement in _CHANCE.items():
        text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
    return text


def _comparable(outputs: list[Any]) -> list[Any]:
    return [
        type(output)(output, data={"text/plain": _steady(output["data"].get("text/plain", ""))})
        if OUTPUT_MARK in output.get("metadata", {})
        else output
        for output in outputs
    ]


def pytest_itemcollected(item: Any) -> None:
    if not type(item).__module__.startswith("nbval.") or not hasattr(item, "compare_outputs"):
        return
    compare = item.compare_outputs

    def compare_steady_parts(test: list[Any], ref: list[Any], **options: Any) -> Any:
        return compare(_comparable(test), _comparable(ref), **options)

    item.compare_outputs = compare_steady_parts
