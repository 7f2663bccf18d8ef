"""Seeded random programs give the same results traced and untraced."""

import contextlib
import random
import warnings
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import autograd_magic as am
from tests.support.oracles import bits, hooks_on, process_state


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, gradient):
        return 3 * ctx.saved_tensors[0] ** 2 * gradient


def assign_row(a, b):
    a[1] = b[0]
    return a


def with_hook(a, b):
    hooked = a.clone()  # Torch itself segfaults on a hook for a view whose base has changed.
    hooked.register_hook(lambda gradient: None if gradient is None else gradient * 2)
    return hooked


def retaining(a, b):
    a.retain_grad()
    return a


OPS = [
    lambda a, b: a + b,
    lambda a, b: a * b,
    lambda a, b: a @ b,
    lambda a, b: a.tanh(),
    lambda a, b: a.sqrt(),
    lambda a, b: a.t(),
    lambda a, b: a.reshape(9).view(3, 3),
    lambda a, b: a[0].expand(3, 3),
    lambda a, b: torch.stack(a.unbind()[::-1]),
    lambda a, b: a.chunk(3)[0] + b,
    lambda a, b: a.clone().mul_(b),
    lambda a, b: a.add_(b),
    lambda a, b: a.relu_(),
    lambda a, b: a.detach() * b,
    lambda a, b: F.dropout(a, 0.3),
    lambda a, b: F.softmax(a),
    lambda a, b: a.bfloat16().exp().float(),
    lambda a, b: torch.complex(a, b).abs(),
    lambda a, b: Cube.apply(a),
    lambda a, b: checkpoint(lambda x: F.dropout(x.sin()), a, use_reentrant=True),
    lambda a, b: checkpoint(lambda x, y: F.dropout(x * y), a, b, use_reentrant=False),
    assign_row,
    with_hook,
    retaining,
]


def run_program(seed):
    """Returns all that a user could observe, and the tensors that the program made."""
    chance = random.Random(seed)
    torch.manual_seed(seed)
    net = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
    leaves = [torch.randn(3, 3, requires_grad=True) for _ in range(3)]
    optimizer = torch.optim.Adam([*leaves, *net.parameters()])
    values, errors = list(leaves), []

    def recent():
        return chance.choice(values[-4:] if chance.random() < 0.7 else values)

    def differentiate():
        roots = [recent().sum() for _ in range(chance.randint(1, 2))]
        keep = chance.choice([{}, {"retain_graph": True}, {"create_graph": True}])
        if chance.random() < 0.3:
            found = torch.autograd.grad(roots, leaves, allow_unused=True, **keep)
            values.extend(gradient for gradient in found if gradient is not None)
        else:
            torch.autograd.backward(roots, inputs=chance.choice([None, None, leaves[:1]]), **keep)

    actions = [
        lambda: values.append(chance.choice(OPS)(recent(), recent())),
        lambda: values.append(net(recent())),
        differentiate,
        optimizer.step,
        optimizer.zero_grad,
    ]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for action in chance.choices(actions, weights=(28, 3, 6, 1, 1), k=40):
            try:
                action()
            except RuntimeError as error:
                errors.append(str(error))
        tensors = [*values, *net.parameters(), *net.buffers()]
        state = [(bits(tensor), bits(tensor.grad), tensor._version) for tensor in tensors]
    warned = [(str(w.message), w.filename, w.lineno) for w in caught]
    optimizer.zero_grad()
    return (state, errors, warned, bits(torch.get_rng_state())), values


def nodes_behind(tensors):
    found = set()
    for tensor in tensors:
        with contextlib.suppress(RuntimeError):
            found.add(tensor.grad_fn)
    pending = list(found := found - {None})
    while pending:
        children = {child for child, _ in pending.pop().next_functions} - found - {None}
        found |= children
        pending += children
    return found


def survivors(values):
    """Which of the tensors outlive the list. Some do untraced too, through torch's own cycles."""
    references = [weakref.ref(value) for value in values]
    values.clear()
    torch.ones((), requires_grad=True).backward()  # A failed pass leaves tasks in the queue.
    return [reference() is not None for reference in references]


@pytest.fixture(autouse=True)
def repeated_warnings():
    run_program(0)  # For the imports that an optimizer makes.
    torch.set_warn_always(True)
    yield
    torch.set_warn_always(False)


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_traced_and_untraced_runs_are_identical(first_seed):
    statuses = set()
    for seed in range(first_seed, first_seed + 50):
        expected, plain_values = run_program(seed)
        before = process_state()
        with am.record(light=seed % 5 == 0) as recording:
            observed, values = run_program(seed)
        assert observed == expected, seed
        assert process_state() == before, seed
        assert not any(hooks_on(node) or node.metadata for node in nodes_behind(values)), seed
        assert not [n for n in recording.trace.notices if "Could not" in n], seed
        assert sum(survivors(values)) <= sum(survivors(plain_values)), seed
        statuses |= {run.status for run in recording.trace.passes}
    assert statuses == {"completed", "failed"}
