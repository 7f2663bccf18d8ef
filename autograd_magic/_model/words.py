"""Phrases that several messages share."""

import re

from .records import Location


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def fenced(text: str) -> str:
    """A code block, with a fence longer than any run of backticks inside it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def place(location: Location, main_file: str | None) -> str:
    return f"line {location.line}" if location.file == main_file else str(location)


def timeout_error(seconds: float, stop_message: str) -> TimeoutError:
    return TimeoutError(f"Timed out after {seconds:g} s. {stop_message}".rstrip())
