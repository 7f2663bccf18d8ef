"""Writes the kinds into docs/findings.md, from their examples: `python -m tools.findings_page`."""

import re
from pathlib import Path

from autograd_magic._rules import KINDS

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "findings.md"
EXAMPLES = ROOT / "tests" / "rules" / "examples"
BLAME = "# reported here"

_GENERATED = re.compile(r"(?s)(<!-- From tests/rules/examples.*?-->\n).*(<!-- End of the kinds)")


def section(kind: str) -> str:
    return (EXAMPLES / f"{kind}.md").read_text(encoding="utf-8")


def cells(kind: str) -> tuple[str, str]:
    """The faulty and the repaired cell, which are the two sides of the section's diff."""
    (diff,) = re.findall(r"(?s)```diff\n(.*?)```", section(kind))
    lines = diff.splitlines()
    faulty, repaired = ("\n".join(x[1:] for x in lines if x[:1] != other) for other in "+-")
    return faulty, repaired


def page() -> str:
    index = " · ".join(f"[`{kind}`](#{kind})" for kind in KINDS)
    sections = "".join(f"\n### `{kind}`\n\n{section(kind)}" for kind in KINDS)
    text, count = _GENERATED.subn(
        lambda match: f"{match[1]}\n{index}\n{sections}\n{match[2]}",
        PAGE.read_text(encoding="utf-8"),
    )
    if not count:
        raise ValueError(f"{PAGE.name} has lost the comments around its kinds.")
    return text


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
