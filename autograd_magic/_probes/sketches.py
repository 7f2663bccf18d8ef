"""Sketches each forward result and each gradient, so that two runs can be compared."""

import zlib
from collections.abc import Sequence
from functools import partial
from types import FrameType

import torch
from torch import Tensor
from torch.nn import Parameter

from .._analysis.ops import is_view_or_copy, keeps_order
from .._model.evidence.topics import Topic
from .._model.sketches import SCALER, WEIGHTS, as_text
from .._torch.calls import Call
from .._torch.creation import sequence_number_of
from .._torch.device_time import is_capturing_graph
from .._torch.gradients import updates_running_statistics
from .._torch.graph import RawNode
from .._torch.live_pass import Gradients, PassWatcher
from .._torch.op_kinds import Op
from .._torch.patches import Patch
from .._torch.scalers import scale_of
from .._torch.sketching import packed, sketch
from .._torch.tensor_identity import is_readable, revive, version
from .._torch.tensors import unwatched
from .._torch.transfers import current_stream
from .calls import Calls
from .inspector import OpInspector
from .probe import Context, OpenPass, Probe
from .tags import Tag

Texts = list[str | None]
OfNode = dict[str, Texts]

_MAY_DRAW = ("dropout", "attention", "rrelu", "gumbel", "lstm", "gru", "rnn", "normal", "bernoulli")
_MOST_GIVEN = 8
_KEPT_FOR_ITERATIONS = 2
"""A generator's forward pass may come before its critic's step."""


def _random_state(device: torch.device) -> int:
    backend = torch.get_device_module(device) if device.type in ("cuda", "xpu") else None
    state = backend.get_rng_state(device) if backend else torch.get_rng_state()
    return zlib.crc32(state.numpy().tobytes())


class Sketches(Probe):
    provides = Topic.SKETCHES
    needs = Topic.LINEAGE, Topic.CALLS
    reads_values = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        context.probe(OpInspector).lineage.on_node = self._node_made
        context.probe(Calls).after(Patch.SCALED_LOSSES, self._loss_scaled)
        self._forward: list[dict[tuple[int, str], OfNode]] = [{}]
        """By each node's sequence number and name, for the latest iterations."""
        self._given: dict[tuple[int, int | None], Texts] = {}
        self._random_states: dict[torch.device, int] = {}

    def _put(self, tensor: Tensor | None, texts: Texts, at: int) -> None:
        texts += [None] * (at + 1 - len(texts))
        found = sketch(tensor) if tensor is not None and is_readable(tensor) else None
        if isinstance(found, Tensor):
            keep = partial(_keep, texts, at)
            self._context.readings.bring(found, keep, current_stream(found.device))
        elif found is not None:
            texts[at] = as_text(found)

    def _of(self, node: RawNode) -> OfNode:
        key = sequence_number_of(node), node.name()
        known = next((table[key] for table in self._forward if key in table), None)
        return self._forward[0].setdefault(key, {}) if known is None else known

    def _note_value(self, tensor: Tensor) -> OfNode | None:
        try:
            node = tensor.grad_fn
        except RuntimeError:  # A view that may no longer be differentiated.
            return None
        if node is None:
            return None
        entry = self._of(node)
        values = entry.setdefault("value", [])
        if tensor.output_nr >= len(values) or values[tensor.output_nr] is None:
            self._put(tensor, values, tensor.output_nr)
        return entry

    def _node_made(self, op: Op, result: Tensor, inputs: Sequence[Tag], frame: FrameType) -> None:
        if not is_readable(result) or (not result.is_cpu and is_capturing_graph()):
            return
        with unwatched():
            if len(inputs) == 1 and self._only_reshapes(result, inputs[0]):
                return
            entry = self._note_value(result)
            if entry is None or len(entry["value"]) > 1:  # Its first result has told the rest.
                return
            for tag in inputs:
                operand = revive(tag)
                if operand is None or operand is result or not is_readable(operand):
                    continue
                is_statistic = op.key == "batch_norm" and operand.dim() == 1 and not tag.leaf
                if is_statistic and result.grad_fn and updates_running_statistics(result.grad_fn):
                    continue  # It writes to its running statistics, and does not use them.
                if not operand.requires_grad and len(entry.get("given", ())) < _MOST_GIVEN:
                    self._note_given(entry, tag, operand, is_statistic)
                elif not tag.leaf and self._is_of_unseen_op(tag, operand):
                    self._note_value(operand)
            if any(word in op.key for word in _MAY_DRAW):
                self._note_draw(entry, "drew", result.device)
            elif "given" in entry:
                self._note_draw(entry, "drawn_before", result.device)

    def _loss_scaled(self, call: Call) -> None:
        if isinstance(loss := call.result, Tensor) and scale_of(call.subject) is not None:
            with unwatched():
                if loss.grad_fn is not None:
                    self._of(loss.grad_fn)["made_by"] = [SCALER]

    def _only_reshapes(self, result: Tensor, source: Tag) -> bool:
        """Then it has the sketch of its operand, which has one of its own."""
        operand = revive(source)
        if operand is None or operand is result or not source.op or source.taint is not None:
            return False
        node = result.grad_fn
        if node is None or not keeps_order(node.name()):
            return False
        return node.next_functions[0][0] is operand.grad_fn

    @staticmethod
    def _is_of_unseen_op(tag: Tag, operand: Tensor) -> bool:
        """As the result of a custom Function is, or of compiled code."""
        return not tag.op or bool(tag.taint and tag.taint.cuts)

    def _note_given(self, entry: OfNode, tag: Tag, operand: Tensor, is_weight: bool) -> None:
        key = tag.order, version(operand)
        for name in ("given", "given_by", "given_at"):
            entry.setdefault(name, [])
        if not operand.is_cpu or key not in self._given:
            self._put(operand, entry["given"], len(entry["given"]))
            self._given[key] = entry["given"][-1:]
        else:
            entry["given"] += self._given[key]
        is_weight |= tag.leaf is not None and tag.leaf.evidence.is_parameter
        at = tag.site.location
        entry["given_by"].append(WEIGHTS if is_weight else tag.op)
        entry["given_at"].append((f"{at}: {at.text}" if at.text else str(at)) if at else None)

    def _note_draw(self, entry: OfNode, key: str, device: torch.device) -> None:
        before, state = self._random_states.get(device), _random_state(device)
        self._random_states[device] = state
        if state != before:
            entry[key] = [f"{state:08x}"]

    def start(self) -> None:
        with unwatched():
            self._random_states[torch.device("cpu")] = _random_state(torch.device("cpu"))

    def pass_begins(self, opened: OpenPass) -> PassWatcher:
        graph, entries = opened.described.live.graph, []
        with unwatched():
            for root in opened.described.live.call.roots:
                if isinstance(root, Tensor) and is_readable(root):
                    self._note_value(root)
            for key in zip(graph.sequence_numbers, graph.names, strict=True):
                entries.append(dict(next((x[key] for x in self._forward if key in x), {})))
            for index, leaf in graph.leaves.items():
                self._put(leaf, entries[index].setdefault("value", []), 0)
                tag = None if isinstance(leaf, Parameter) else self._context.tags.of(leaf)
                if tag is not None and tag.site.location is not None:
                    entries[index]["made_by"] = [tag.op]
        opened.run.columns.sketches = list(entries)
        return _Watcher(self, opened, entries)

    def of_gradients(self, gradients: Gradients) -> Texts:
        texts: Texts = []
        with unwatched():
            for at, gradient in enumerate(gradients):
                self._put(gradient, texts, at)
        return texts

    def pass_ended(self, opened: OpenPass) -> None:
        if opened.ends_iteration:
            self._forward, self._given = [{}, *self._forward[: _KEPT_FOR_ITERATIONS - 1]], {}

    def close(self) -> None:
        self._forward, self._given = [{}], {}


def _keep(texts: Texts, at: int, numbers: Tensor) -> None:
    texts[at] = as_text(packed(numbers.numpy()))


class _Watcher(PassWatcher):
    def __init__(self, probe: Sketches, opened: OpenPass, entries: list[OfNode]) -> None:
        self._probe, self._entries, self._graph = probe, entries, opened.described.live.graph
        self._custom = set(self._graph.custom_nodes())
        names = opened.run.columns.name
        # A view's gradient is that of its operand in another shape, and is never compared.
        self._skipped = {at for at, name in enumerate(names) if is_view_or_copy(name)}
        self.before_node = self._node_begins
        self.after_node = self._node_ends if self._custom else None

    def _node_begins(self, index: int, gradients: Gradients) -> None:
        if index not in self._skipped:
            self._entries[index]["grad"] = self._probe.of_gradients(gradients)

    def _node_ends(self, index: int, gradients: Gradients) -> None:
        """What the user's own backward sends is needed apart from what other nodes add to it."""
        if index in self._custom:
            children = self._graph.nodes[index].next_functions
            sent = [x for (child, _), x in zip(children, gradients, strict=False) if child]
            self._entries[index]["sent"] = self._probe.of_gradients(sent)
