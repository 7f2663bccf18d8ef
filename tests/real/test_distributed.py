"""Two gloo ranks under `torchrun`, on this machine's loopback."""

import json
import os
import socket
import subprocess
import sys

import pytest
import torch

import autograd_magic as am
from tests.real.running import lines_of, modules_of, nodes_of, phases_of
from tests.support.capabilities import unexpected
from tests.support.kernel import PATIENCE, ROOT

pytestmark = pytest.mark.skipif(not torch.distributed.is_available(), reason="no torch.distributed")

LAST_LAYER = {
    "ddp": "model.module.2",
    "ddp with bucket views": "model.module.2",
    "fsdp2": "model.2",
    "fsdp1": "model.2",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    done = subprocess.run(
        [*torchrun, "--master-addr=127.0.0.1", f"--master-port={port}", "-m", "tests.real.ranks"],
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": loopback},
    )
    assert done.returncode == 0, done.stderr
    return folder


def reports(folder, name):
    return [json.loads((folder / f"report-{rank}.json").read_text())[name] for rank in (0, 1)]


@pytest.mark.parametrize("name", LAST_LAYER)
def test_each_rank_has_its_own_trace_and_the_same_bits(folder, name):
    norms = []
    for rank, report in enumerate(reports(folder, name)):
        trace = am.load(folder / f"{name}-{rank}.json")
        assert report["is_identical"]
        assert trace.environment["rank"] == str(rank)
        assert (trace.findings, unexpected(trace.notices)) == ([], [])
        assert phases_of(trace) == ["forward", "backward", "Adam"] * 3
        assert "out = super().forward(x)" in lines_of(trace)
        assert LAST_LAYER[name] in modules_of(trace)
        leaves = [node for node in nodes_of(trace) if node.name.endswith("AccumulateGrad")]
        assert LAST_LAYER[name] in {leaf.module for leaf in leaves}
        assert all(leaf.parameter and leaf.grad_norm for leaf in leaves)
        norms.append(leaves[0].grad_norm)
    assert norms[0] != norms[1]


def test_a_ranks_trace_opens_in_a_notebook(folder, notebook):
    result = notebook.kernel.check(f"am.load({str(folder / 'fsdp2-1.json')!r})")
    assert "3 backward passes" in result.value + result.text
    assert "data-autograd" in json.dumps([message["content"] for message in result.messages])


def test_a_stop_under_ddp_is_undone_on_its_rank_and_says_that_the_other_is_left_waiting(folder):
    other, stopped = reports(folder, "ddp")
    assert (stopped["status"], stopped["gradients"]) == ("interrupted", "restored")
    assert "restart the whole group" in stopped["message"]
    assert (other["status"], other["message"].partition(":")[0]) == ("failed", "RuntimeError")


@pytest.mark.parametrize("name", ["ddp with bucket views", "fsdp1", "fsdp2"])
def test_a_pass_that_cannot_be_undone_runs_to_its_end_on_both_ranks(folder, name):
    other, stopped = reports(folder, name)
    assert (other["gradients"], other["message"]) == ("whole", None)
    assert (stopped["gradients"], stopped["status"]) == ("whole", "completed")
    assert stopped["message"].startswith("KeyboardInterrupt: The backward pass ran to its end")
    assert "this rank only" in stopped["message"]


def test_a_stop_after_a_step_is_not_called_safe_for_the_group(folder):
    assert all("this rank only" in message for message in reports(folder, "step"))
