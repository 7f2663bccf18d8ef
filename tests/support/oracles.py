"""Independent answers to compare a trace with."""

import contextlib
import gc
import signal
import sys
import threading
from collections import Counter

import torch

import autograd_magic as am
from autograd_magic._torch.live_pass import current_pass
from autograd_magic._torch.patches import Patch


def traced(step, **options):
    with am.record(**options) as recording:
        step()
    return recording.trace


def named(run, name):
    """The one node whose name, or parameter's name, this is."""
    (node,) = [node for node in run.nodes if name in (node.name, node.parameter)]
    return node


def fingerprints(names, edges):
    """A multiset of hashes, one for each node, each covering all of the graph below it."""
    children, waiting = [[] for _ in names], [0] * len(names)
    for source, target in edges:
        children[source].append(target)
        waiting[target] += 1
    order = [index for index, count in enumerate(waiting) if not count]
    for index in order:
        for child in children[index]:
            waiting[child] -= 1
            if not waiting[child]:
                order.append(child)
    hashes = {}
    for index in reversed(order):
        hashes[index] = hash((names[index], *(hashes[child] for child in children[index])))
    return Counter(hashes.values())


def walked(tensor):
    """Depth first, where the product goes breadth first."""
    index, edges, stack = {tensor.grad_fn: 0}, [], [tensor.grad_fn]
    while stack:
        node = stack.pop()
        for child, _ in node.next_functions:
            if child is not None:
                if child not in index:
                    index[child] = len(index)
                    stack.append(child)
                edges.append((index[node], index[child]))
    return len(edges), fingerprints([node.name() for node in index], edges)


def recorded(run):
    return len(run.edges), fingerprints([node.name for node in run.nodes], run.edges)


def profiled_order(profile):
    prefix = "autograd::engine::evaluate_function: "
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return [event.name().removeprefix(prefix) for event in events if prefix in event.name()]


def recorded_order(trace):
    nodes = [node for run in trace.passes for node in run.nodes if node.ran]
    return [node.name for node in sorted(nodes, key=lambda node: node.start_ns)]


def bits(tensor):
    if tensor is None:
        return None
    data = tensor.detach().to_dense().resolve_conj().cpu()
    raw = data.reshape(-1).clone(memory_format=torch.contiguous_format).view(torch.uint8)
    return tensor.dtype, tensor.layout, data.shape, data.stride(), bytes(raw.tolist())


def patched_state():
    """What stands in each place that the table of patches names."""
    found = {}
    for patch in Patch:
        with contextlib.suppress(KeyError, AttributeError):  # Not imported, or not in this torch.
            value = patch.read()
            found[patch.name] = list(value) if isinstance(value, list) else value
    return found


def process_state():
    """Everything that a recording could leave changed."""
    return {
        **patched_state(),
        "modes": torch._C._len_torch_function_stack(),
        "recursion": sys.getrecursionlimit(),
        "tracers": (sys.gettrace(), sys.getprofile()),
        "threads": set(threading.enumerate()),
        "sigint": signal.getsignal(signal.SIGINT),
        "pass": current_pass(),
        "collecting": (gc.isenabled(), gc.get_threshold()),
    }


def hooks_on(node):
    """How many Python hooks the node has, found through the dictionaries that they share."""
    count = 0
    for register in (node.register_prehook, node.register_hook):
        handle = register(lambda *_: None)
        count += len(handle.hooks_dict_ref()) - 1
        handle.remove()
    return count
