"""How many of the test cells are answered: `python -m benchmarks.findings_score`."""

from tests.rules.cells.batches import BATCHES
from tests.rules.running import given_cases, run

SETS = {"tests/cases": given_cases(), **BATCHES}


def main() -> None:
    for name, cells in SETS.items():
        missed = [cell for cell in cells if not run(cell).answers(cell)]
        scores = []
        for label, is_faulty in (("faults named", True), ("healthy cells quiet", False)):
            total = sum(bool(cell.kinds) == is_faulty for cell in cells)
            wrong = sum(bool(cell.kinds) == is_faulty for cell in missed)
            scores.append(f"{total - wrong} of {total} {label}")
        print(f"{name}: {', '.join(scores)}", *(cell.name for cell in missed), sep="\n  ")


if __name__ == "__main__":
    main()
