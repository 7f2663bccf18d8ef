"""Strings that Python allows as names, and that something downstream would take for more."""

MARKUP = "</script><img src=x onerror=alert(1)><!--"
ODD_NAMES = [
    "",
    " ",
    "lone\udcff\ud800",
    "\udc80",
    "nul\0here",
    "\x1b[2J\x07\x08\x7f\x85\ufffe\u202e\u2028",
    "two\nlines\r\n\ttab",
    r"$\nosuchcommand{$ $$ \(x\)",
    "\"quoted\" 'twice' \\",
    MARKUP,
    "]]> &amp; ``` # *bold* [a](b) |",
    "{0} {x} %s %(y)d \\1",
    "__proto__",
    "constructor",
    "größe 层 \U0001f525",
    "...",
    "1.2.3",
    "x" * 100_000,
    "a." * 5000,
]
