"""Drives a real ipykernel."""

import ast
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec

from tests.support.needs import need
from tools.prerequisites import COMPILER

ROOT = Path(__file__).parents[2]
PATIENCE = 180


def skip_if_devices_cannot_be_simulated(error):
    if found := re.search(r"Cannot simulate devices: torch \S+ lacks what they need", error):
        pytest.skip(found[0])
    if re.search(r"Cannot simulate devices: .*C\+\+ compiler", error):
        need(COMPILER)


@dataclass
class Result:
    reply: dict = field(default_factory=dict)
    messages: list = field(default_factory=list)

    def contents(self, kind):
        return [m["content"] for m in self.messages if m["msg_type"] == kind]

    @property
    def ok(self):
        return self.reply["status"] == "ok"

    @property
    def error(self):
        return self.reply.get("ename")

    @property
    def stdout(self):
        return "".join(c["text"] for c in self.contents("stream") if c["name"] == "stdout")

    @property
    def stderr(self):
        return "".join(c["text"] for c in self.contents("stream") if c["name"] == "stderr")

    @property
    def value(self):
        results = self.contents("execute_result")
        return results[-1]["data"]["text/plain"] if results else None

    @property
    def displays(self):
        return [c["data"] for c in self.contents("display_data")]

    @property
    def text(self):
        return "\n".join(data.get("text/plain", "") for data in self.displays)

    @property
    def traceback(self):
        lines = [line for c in self.contents("error") for line in c["traceback"]]
        return re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(lines))


class Kernel:
    def __init__(self, **launch):
        self.manager = KernelManager()
        self.manager._kernel_spec = KernelSpec(
            argv=[sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"],
            language="python",
        )
        self.manager.start_kernel(**launch)
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(PATIENCE)
        self.check(f"import sys; sys.path.insert(0, {str(ROOT)!r})")

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def run(self, code, on_message=None, on_input=None):
        """`on_message` sees each output as it arrives; `on_input` answers prompts."""
        assert self.manager.is_alive(), "the kernel has died"
        result = Result()

        def collect(message):
            result.messages.append(message)
            if on_message:
                on_message(message)

        def answer(message):
            self.client.input(on_input(message["content"]["prompt"]))

        result.reply = self.client.execute_interactive(
            code,
            output_hook=collect,
            stdin_hook=answer,
            allow_stdin=on_input is not None,
            stop_on_error=False,
            timeout=PATIENCE,
        )["content"]
        return result

    def check(self, code, **hooks):
        result = self.run(code, **hooks)
        skip_if_devices_cannot_be_simulated(result.traceback)
        assert result.ok, result.traceback or result.stderr
        return result

    def eval(self, expression):
        return ast.literal_eval(self.check(f"print(repr({expression}))").stdout)


PRELUDE = """\
%load_ext autograd_magic
import torch
from torch import nn
import autograd_magic as am
"""


def interrupt_on(kernel, marker):
    """For `on_message`: presses Stop when the cell prints the marker."""

    def on_message(message):
        if message["msg_type"] == "stream" and marker in message["content"]["text"]:
            kernel.manager.interrupt_kernel()

    return on_message
