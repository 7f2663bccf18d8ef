"""Phrases that several messages share."""

from .records import Location


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def place(location: Location, main_file: str | None) -> str:
    return f"line {location.line}" if location.file == main_file else str(location)


def timeout_error(seconds: float, stop_message: str) -> TimeoutError:
    return TimeoutError(f"Timed out after {seconds:g} s. {stop_message}".rstrip())
