"""Small files that would expand, and real traces that look like them."""

import gzip
import json
import sys

import pytest
import torch

import autograd_magic as am
from autograd_magic._model import files, limits
from tests.model.documents import LONG_LOOP, packed, sample, with_graph
from tests.support.oracles import traced
from tests.support.outputs import export_all
from tests.support.process import run_script

MARK = b'{"format":"autograd_magic.trace","version":1,"strings":['


def bomb(start, piece, megabytes):
    return gzip.compress(start) + gzip.compress(piece * (2**20 // len(piece))) * megabytes


def with_entries(**entries):
    return packed({**sample(), **entries})


BOMBS = {
    "bytes of text": lambda: bomb(MARK, b" ", 3000),
    "lacks the mark": lambda: bomb(b'{"a":[', b"[],", 30),
    "lists and objects, which": lambda: bomb(MARK, b"[],", 30),
    "lists and objects than": lambda: MARK + b"{}," * 5_000_000,
    "values": lambda: bomb(MARK, b"0.5,", 50),
    "keys": lambda: bomb(MARK, b'{"":0},', 5),
    "nested too deeply": lambda: bomb(MARK, b"[", 1),
    "thousands of digits": lambda: bomb(MARK, b"9", 20),
    "passes": lambda: with_entries(passes=with_graph(1)["passes"] * 11_000),
    "nodes": lambda: packed(with_graph(30_000)),
    "dimensions": lambda: packed(
        {**with_graph(1000), "specs": [{**sample()["specs"][0], "shape": [1] * 10_000}] * 2}
    ),
    "sources and messages": lambda: with_entries(
        sources=dict.fromkeys(map(str, range(20_000)), ""), notices=["x" * 1000] * 100
    ),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on memory")
def test_bombs_are_refused_by_name_in_little_memory(tmp_path):
    for cause, make in BOMBS.items():
        (tmp_path / cause).write_bytes(make())
    with (tmp_path / "not enough memory").open("wb") as sparse:
        sparse.truncate(2**30)
    script = f"""
        import resource
        import autograd_magic as am
        resource.setrlimit(resource.RLIMIT_AS, (400 << 20, 400 << 20))
        for cause in {[*BOMBS, "not enough memory"]!r}:
            try:
                am.load(cause)
            except am.TraceFileError as error:
                assert cause in str(error).partition(":")[2], error
            else:
                raise AssertionError(cause)
    """
    run_script(tmp_path, script)


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("start_ns", 2**63, "64 bits"),
        ("saved_bytes", 1e300, "64 bits"),
        ("duration_ns", float("nan"), "a whole number"),
        ("grad_norm", 10**400, "64 bits"),
        ("grad_norm", -1.0, "zero or more"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_number_that_nothing_measures_is_located(tmp_path, column, value, cause):
    (tmp_path / "in").write_bytes(packed(with_graph(1, **{column: [value]})))
    with pytest.raises(am.TraceFileError, match=rf"nodes\.{column}\[0\] should be .*{cause}"):
        am.load(tmp_path / "in")


def test_the_range_of_dropped_norms_is_finite(tmp_path):
    document = json.loads(gzip.decompress(LONG_LOOP.read_bytes()))
    document["dropped"][0]["least_grad_norm"] = "nan"
    (tmp_path / "in").write_bytes(packed(document))
    with pytest.raises(am.TraceFileError, match=r"dropped\[0\].least_grad_norm should be a finite"):
        am.load(tmp_path / "in")


def test_punctuation_in_a_string_counts_for_nothing(tmp_path):
    error = '\\"' + "[:," * 3_000_000 + "\\"
    (tmp_path / "in").write_bytes(with_entries(error=error))
    assert am.load(tmp_path / "in").error == error


def test_gzip_members_are_one_text(tmp_path):
    text = json.dumps(sample()).encode()
    members = (gzip.compress(text[at : at + 7]) for at in range(0, len(text), 7))
    (tmp_path / "in").write_bytes(b"".join(members))
    assert len(am.load(tmp_path / "in").passes[0].nodes) == 4


def test_shared_texts_and_shapes_do_not_multiply_in_exports(tmp_path):
    document = with_graph(300, [(at, at + 1) for at in range(299)], module=[0] * 300)
    document["strings"][0] = document["locations"][0]["text"] = "a." * 500_000
    document["specs"][1]["shape"] = [2**62] * 10_000
    (tmp_path / "in").write_bytes(packed(document))
    export_all(am.load(tmp_path / "in"), tmp_path)
    for suffix in ("html", "md", "svg", "dot", "perfetto.json"):
        assert (tmp_path / f"out.{suffix}").stat().st_size < 400_000


def test_a_real_graph_that_packs_well_needs_no_allowance(tmp_path, monkeypatch):
    """The worst case: no node has times, and only one column of edges counts upwards."""
    leaves = [torch.ones(1, requires_grad=True) for _ in range(10_000)]
    trace = traced(lambda: torch.autograd.grad(torch.cat(leaves).sum(), leaves[0]))
    (tmp_path / "in").write_bytes(gzip.compress(files.to_json(trace), 9))
    for name, limit in list(vars(limits).items()):
        if isinstance(limit, limits.Limit):
            monkeypatch.setattr(limits, name, limits.Limit(limit.noun, 0, limit.per_byte))
    assert len(am.load(tmp_path / "in").passes[0].nodes) == 10_002


def test_what_would_be_taken_for_a_bomb_is_saved_so_that_it_opens(tmp_path):
    (tmp_path / "in").write_text(json.dumps(with_graph(30_000)))
    am.load(tmp_path / "in").save(tmp_path / "out.json.gz")
    assert len(am.load(tmp_path / "out.json.gz").passes[0].nodes) == 30_000


def test_a_saved_trace_opens_past_the_limit_on_files(tmp_path, monkeypatch):
    (tmp_path / "in").write_bytes(packed(sample()))
    am.load(tmp_path / "in").save(tmp_path / "out.json")
    monkeypatch.setattr(files, "MAX_DOCUMENT_BYTES", 100)
    assert len(am.load(tmp_path / "out.json").passes) == 1
