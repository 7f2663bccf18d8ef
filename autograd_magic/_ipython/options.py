"""The magics' options: parsing, checking before anything runs, and the help text."""

import argparse
import keyword
import re
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from IPython.core.error import UsageError

# Not shlex, which would eat the backslashes of a Windows path.
_WORD = re.compile(r"""\s*((?:"[^"]*"|'[^']*'|\S)+)""")
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'""")


def _variable_name(text: str) -> str:
    if not text.isidentifier() or keyword.iskeyword(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a variable name")
    return text


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")


def _kinds(text: str) -> frozenset[str]:
    from .._model.kinds import checked_kinds

    try:
        return checked_kinds(text.split(","))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error).rstrip(".")) from None


def _place_to_save(text: str) -> Path:
    from .._render.exports import exporter_for

    path = Path(text).expanduser().absolute()  # The cell may change the working directory.
    try:
        exporter_for(path)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {str(path.parent)!r}")
    return path


class Options(argparse.ArgumentParser):
    def __init__(self, magic: str) -> None:
        super().__init__(
            prog=magic,
            add_help=False,
            allow_abbrev=False,
            usage=argparse.SUPPRESS,
            formatter_class=lambda prog: argparse.HelpFormatter(prog, width=88),
        )
        self.color = False  # Python 3.14 would put a terminal's colours into the docstrings.

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{self.prog}: {message}. See {self.prog}? for the options.")

    def split(self, line: str) -> tuple[argparse.Namespace, str]:
        """The options at the start of the line, and the rest of it exactly as typed."""
        words: list[str] = []
        position, wants_value = 0, False
        while (match := _WORD.match(line, position)) and (wants_value or match[1][0] == "-"):
            position = match.end()
            if match[1] == "--":
                break
            words.append(_QUOTED.sub(lambda quoted: quoted[1] or quoted[2] or "", match[1]))
            action = None if wants_value else self._option_string_actions.get(words[-1])
            wants_value = action is not None and action.nargs != 0
        options = self.parse_args(words)
        if getattr(options, "isolate", False) and options.break_at:
            self.error("--break-at cannot be used with --isolate, whose child has no prompt")
        return options, line[position:].strip()

    def parse_line(self, line: str) -> argparse.Namespace:
        options, rest = self.split(line)
        if rest and not rest.startswith("#"):
            self.error(f"unrecognized arguments: {rest}")
        return options


def _with_output(magic: str, what: str) -> Options:
    parser = Options(magic)
    parser.add_argument(
        "-o", dest="output", metavar="NAME", type=_variable_name, help=f"Bind {what} to NAME."
    )
    return parser


def trace_options(magic: str) -> Options:
    parser = _with_output(magic, "the Trace, also if the cell raises or is interrupted,")
    parser.add_argument("--quiet", action="store_true", help="Show nothing but the cell's output.")
    parser.add_argument(
        "--light",
        action="store_true",
        help="Record the graph, times, threads, devices and lines only. Reads no tensor's values.",
    )
    parser.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=_seconds,
        help="Stop safely when the cell has run that long, and raise a TimeoutError.",
    )
    parser.add_argument(
        "--break-at",
        metavar="WHAT",
        help="Open the debugger before a node: by name, pattern (Mm*), module, class, line or nan.",
    )
    parser.add_argument(
        "--same-thread", action="store_true", help="Keep device nodes on the calling thread."
    )
    parser.add_argument(
        "--isolate",
        action="store_true",
        help="Run in a child process, and bring back only the output and the trace.",
    )
    parser.add_argument(
        "--mute",
        metavar="KINDS",
        type=_kinds,
        action="extend",
        help="Leave out findings of these kinds, separated by commas.",
    )
    parser.add_argument(
        "--widget", action="store_true", help="Show the live ipywidget instead of the saved view."
    )
    parser.add_argument(
        "--save",
        metavar="PATH",
        type=_place_to_save,
        help="Save the trace, in the format that the suffix names.",
    )
    return parser


def threads_options() -> Options:
    parser = _with_output("%autograd_threads", "the list of threads")
    parser.add_argument(
        "--live", action="store_true", help="Keep the list updating, also while other cells run."
    )
    return parser
