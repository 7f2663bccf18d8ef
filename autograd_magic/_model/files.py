"""Trace files on disk: atomic writing, and reading that says what is wrong."""

import gzip
import io
import json
import os
import secrets
import shutil
import zlib
from pathlib import Path
from typing import Any

from .decode import decode
from .encode import FORMAT_NAME, encode
from .errors import TraceFileError
from .trace_data import TraceData

MAX_DOCUMENT_BYTES = 2**30
_TOO_LARGE = "the file holds more than 1 GiB, which is the limit for a trace"
_SIGNATURES = {
    b"\x89PNG": "a PNG picture",
    b"PK\x03\x04": "a zip archive, such as torch.save writes",
    b"\x80": "a pickle",
    b"<": "HTML or SVG",
}


def write_atomically(path: Path, content: bytes) -> None:
    """Leaves either the old file or the whole new one."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        with partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if partial.exists():
            partial.unlink()


def to_json(trace: TraceData) -> bytes:
    return json.dumps(encode(trace), separators=(",", ":"), allow_nan=False).encode() + b"\n"


def to_gzipped_json(trace: TraceData) -> bytes:
    return gzip.compress(to_json(trace), compresslevel=6, mtime=0)


def read_trace(path: Path) -> TraceData:
    try:
        return decode(_parse(_content(path)))
    except TraceFileError as error:
        raise TraceFileError(f"Cannot load {path}: {error}.") from None


def _content(path: Path) -> bytes:
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise TraceFileError(_TOO_LARGE)
    content = path.read_bytes()
    # Judged by content, since browsers unpack downloads without renaming them.
    if not content.startswith(b"\x1f\x8b"):
        return content
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_DOCUMENT_BYTES + 1)
    except EOFError:
        raise TraceFileError("the file is truncated: its gzip stream ends early") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise TraceFileError(f"the file's gzip stream is damaged ({error})") from None
    if len(content) > MAX_DOCUMENT_BYTES:
        raise TraceFileError(_TOO_LARGE)
    return content


def _parse(content: bytes) -> Any:
    for signature, kind in _SIGNATURES.items():
        if content.startswith(signature):
            raise TraceFileError(
                f"not an autograd_magic trace: it is {kind}. Only .json and .json.gz files load"
            )
    try:
        document = content.decode(json.detect_encoding(content), "surrogatepass").strip()
    except UnicodeDecodeError as error:
        if error.end >= len(content) and FORMAT_NAME.encode() in content[:200]:
            raise TraceFileError("the file is truncated: it ends inside a character") from None
        raise TraceFileError(
            f"not an autograd_magic trace: byte {error.start} is not {error.encoding} text"
        ) from None
    if not document:
        raise TraceFileError("the file is empty")
    try:
        return json.loads(document)
    except json.JSONDecodeError as error:
        raise TraceFileError(_explain(error)) from None
    except (RecursionError, ValueError) as error:
        raise TraceFileError(f"not an autograd_magic trace: {error}") from None


def _explain(error: json.JSONDecodeError) -> str:
    if not error.doc.startswith("{"):
        return "not an autograd_magic trace: it is not a JSON object"
    unread = error.doc[error.pos :]
    if error.msg.startswith("Unterminated") or not any(mark in unread for mark in "]}"):
        return f"the file is truncated: its JSON ends early, after {len(error.doc):,} characters"
    return f"the file is damaged: {error.msg} at line {error.lineno}, column {error.colno}"
