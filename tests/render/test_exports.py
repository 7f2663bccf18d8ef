import io
import json
import re
from xml.etree import ElementTree

import pytest
from PIL import Image

from tests.render import examples
from tests.support.capabilities import OTHERS_DEPRECATIONS
from tests.support.process import run_script

SUFFIXES = [".html", ".md", ".dot", ".svg", ".png", ".perfetto.json"]
TRACES = {
    "five nodes": examples.five_nodes,
    "light": lambda: examples.five_nodes(light=True),
    "failed": examples.failed,
    "nested": examples.checkpointed_steps,
    "awkward names": examples.awkward_names,
    "unrecorded": examples.unrecorded,
    "no backward": examples.no_backward,
}


def saved(trace, folder, suffix):
    trace.save(folder / f"trace{suffix}")
    return (folder / f"trace{suffix}").read_bytes()


@pytest.mark.filterwarnings("error", OTHERS_DEPRECATIONS)
@pytest.mark.parametrize("name", TRACES)
def test_every_format_is_well_formed(name, tmp_path):
    files = {suffix: saved(TRACES[name](), tmp_path, suffix) for suffix in SUFFIXES}
    assert Image.open(io.BytesIO(files[".png"])).format == "PNG"
    assert ElementTree.fromstring(files[".svg"]).tag.endswith("svg")
    assert json.loads(files[".perfetto.json"])["traceEvents"]
    assert files[".html"].startswith(b"<!doctype html>")
    assert b"torch: " in files[".md"]
    outside_strings = re.sub(rb'"(\\.|[^"\\])*"', b"", files[".dot"])
    assert outside_strings.count(b"{") == outside_strings.count(b"}")
    assert not re.search(rb'["<$]', outside_strings)


def test_dot_has_every_node_and_edge(tmp_path):
    trace = examples.workload("gpt")
    dot = saved(trace, tmp_path, ".dot").decode()
    edges = [(int(a), int(b)) for a, b in re.findall(r"p0n(\d+) -> p0n(\d+)", dot)]
    assert edges == trace.passes[0].edges
    assert len(re.findall(r"^p0n\d+ \[", dot, re.MULTILINE)) == len(trace.passes[0].nodes)


def test_markdown_keeps_backticks_inside_its_fence(tmp_path):
    report = saved(examples.awkward_names(), tmp_path, ".md").decode()
    assert examples.AWKWARD in report.split("````")[1]


def test_the_page_for_gpt_is_small(tmp_path):
    assert len(saved(examples.workload("gpt"), tmp_path, ".html")) < 400_000


def test_perfetto_flows_join_slices_on_different_threads(two_devices, tmp_path):
    events = json.loads(saved(two_devices, tmp_path, ".perfetto.json"))["traceEvents"]
    names = [event["args"]["name"] for event in events if event["name"] == "thread_name"]
    assert sum("simulated" in name for name in names) == 2
    starts, ends = ([event for event in events if event["ph"] == kind] for kind in "sf")
    assert len(starts) == len(two_devices.passes[0].handoffs) > 0
    slices = [event for event in events if event["ph"] == "X"]
    for start, end in zip(starts, ends, strict=True):
        assert start["id"] == end["id"]
        assert start["tid"] != end["tid"]
        for at in (start, end):
            assert any(
                s["tid"] == at["tid"] and 0 <= at["ts"] - s["ts"] <= s["dur"] for s in slices
            )


@pytest.mark.parametrize("suffix", [".md", ".dot", ".perfetto.json"])
def test_a_long_loop_says_what_was_dropped(suffix, tmp_path):
    text = saved(examples.long_loop(), tmp_path, suffix).decode()
    assert all(gap in text for gap in examples.LONG_LOOP_GAPS)
    expected = {
        ".md": "10,000 backward passes · 202 kept in full: 808 nodes",
        ".dot": "Pass 7,310: backward()",
        ".perfetto.json": '"number": 7310',
    }
    assert expected[suffix] in text


def test_a_long_loop_in_the_dataframe_and_the_timeline():
    trace = examples.long_loop()
    frame = trace.to_dataframe()
    first_nan = frame[frame.grad_is_nan].iloc[0]
    assert (first_nan.pass_index, first_nan.pass_number) == (101, 7310)
    legend = trace.plot.timeline().axes[0].get_legend()
    assert "9,798 passes not kept" in [text.get_text() for text in legend.get_texts()]


def test_the_dataframe_tells_nan_from_unmeasured():
    frame = examples.odd_gradients().to_dataframe().set_index("parameter")
    assert frame.loc["dead", "grad_norm"] == 0
    assert frame.loc["broken", "grad_is_nan"]
    light = examples.five_nodes(light=True).to_dataframe()
    assert light[["grad_norm", "grad_is_nan", "saved_bytes"]].isna().all(axis=None)
    assert (
        light.duration_ns.tolist() == examples.five_nodes(light=True).passes[0].columns.duration_ns
    )


def test_a_saved_trace_is_drawn_without_torch_ipython_or_pyplot(tmp_path):
    examples.five_nodes().save(tmp_path / "trace.json")
    script = f"""
        import sys, autograd_magic as am
        trace = am.load("trace.json")
        for suffix in {SUFFIXES}:
            trace.save("copy" + suffix)
        print([name for name in ("torch", "IPython", "matplotlib.pyplot") if name in sys.modules])
    """
    assert run_script(tmp_path, script).stdout == "[]\n"
